//! The signals that the launcher catches.

use std::{io, mem, ptr, sync::mpsc::Sender, thread};

use rustix::process::Signal;
use signal_hook::{
    iterator::{SignalsInfo, exfiltrator::WithRawSiginfo},
    low_level,
};

use super::supervisor::Event;

/// Each stays ignored if it is so at the start, as under `nohup`, and the ranks inherit that.
const PASSED_ON: [Signal; 8] = [
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::TERM,
    Signal::USR1,
    Signal::USR2,
    Signal::TSTP,
    Signal::WINCH,
];

#[derive(Clone, Copy, PartialEq)]
pub struct Received {
    pub signal: Signal,
    /// Whether a key raised it, in all of the launcher's process group.
    pub is_from_terminal: bool,
}

impl From<Signal> for Received {
    fn from(signal: Signal) -> Self {
        Self { signal, is_from_terminal: false }
    }
}

pub fn watch(events: Sender<Event>) -> io::Result<()> {
    let passed_on = PASSED_ON.into_iter().filter(|&signal| !is_ignored(signal));
    let watched = passed_on.chain([Signal::CHILD, Signal::CONT]).map(Signal::as_raw);
    let mut signals = SignalsInfo::<WithRawSiginfo>::new(watched)?;
    thread::Builder::new().spawn(move || {
        let mut received = signals.forever().filter_map(|info| {
            let signal = Signal::from_named_raw(info.si_signo)?;
            let has_key = matches!(signal, Signal::INT | Signal::QUIT | Signal::TSTP);
            // SAFETY: the field is a plain integer, which these signals set: to 0 without a sender.
            let is_from_terminal = has_key && unsafe { info.si_pid() } == 0 && !is_from_kill(&info);
            Some(Received { signal, is_from_terminal })
        });
        received.try_for_each(|received| events.send(Event::Signal(received)))
    })?;
    Ok(())
}

/// On Linux, a sender outside the launcher's container has no number either.
fn is_from_kill(info: &libc::siginfo_t) -> bool {
    cfg!(target_os = "linux") && info.si_code <= 0
}

/// Stops the launcher as `received` would have, and returns when it is continued.
pub fn stop_launcher(received: Received) {
    if !received.is_from_terminal {
        let _ = low_level::raise(libc::SIGSTOP);
        return;
    }
    // Unlike SIGSTOP, this does nothing where there is no shell that could continue the job.
    // SAFETY: all zeros is the default action, and the earlier one is put back as it was.
    unsafe {
        let mut handler: libc::sigaction = mem::zeroed();
        libc::sigaction(libc::SIGTSTP, &mem::zeroed(), &mut handler);
        libc::raise(libc::SIGTSTP);
        libc::sigaction(libc::SIGTSTP, &handler, ptr::null_mut());
    }
}

pub fn is_ignored(signal: Signal) -> bool {
    // SAFETY: all zeros is a valid action, and this call only fills it in.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal.as_raw(), ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

pub fn name(signal: i32) -> String {
    low_level::signal_name(signal).map_or_else(|| format!("signal {signal}"), String::from)
}
