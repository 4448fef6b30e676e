//! Waits for a job, passes on signals, and ends it in stages.

use std::{
    io, mem,
    sync::mpsc::Receiver,
    thread,
    time::{Duration, Instant},
};

use rustix::process::Signal;

use super::{
    Job, process::End, ranks::Ranks, relay::Relay, signals, signals::Received, starter::Starter,
};
use crate::cli::{Failure, Outcome};

/// How long the others get to report a failed rank and end by themselves, and a reader after a signal.
const REPORTING_TIME: Duration = Duration::from_secs(2);
/// How long to wait for descendants that SIGKILL does not end.
const GIVE_UP_TIME: Duration = Duration::from_secs(5);
/// No signal tells of a grandchild's end, so the launcher looks this often while the job ends.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A signal that comes again this soon counts once: `timeout` signals its child, then its group.
const BURST: Duration = Duration::from_millis(20);

pub enum Event {
    Signal(Received),
    /// The stream of this name takes no more.
    WriteFailed(&'static str, io::Error),
    /// All that the ranks wrote to one file has been passed on.
    Drained,
}

/// Each stage but the first lasts until a deadline.
#[derive(Clone, Copy)]
enum Stage {
    Running,
    /// A rank has failed, or all have ended.
    Reporting(Instant),
    /// The processes have been told to end.
    Grace(Instant),
    Killing(Instant),
}

/// Why the job has not run to its end.
enum Cause {
    Ranks(String),
    Output(String),
    Signal(Signal),
    ReaderGone,
}

pub struct Supervisor<'a> {
    job: &'a Job,
    starter: Starter<'a>,
    ranks: Ranks,
    relay: Relay,
    stage: Stage,
    cause: Option<Cause>,
    failures: Vec<End>,
    has_success: bool,
    was_interrupted: bool,
    /// When a signal to end first came.
    signalled_at: Option<Instant>,
}

impl<'a> Supervisor<'a> {
    pub fn new(job: &'a Job, starter: Starter<'a>, ranks: Ranks, relay: Relay) -> Self {
        Self {
            job,
            starter,
            ranks,
            relay,
            stage: Stage::Running,
            cause: None,
            failures: Vec::new(),
            has_success: false,
            was_interrupted: false,
            signalled_at: None,
        }
    }

    pub fn run(mut self, events: &Receiver<Event>) -> Outcome {
        while self.advance() {
            let is_running = matches!(self.stage, Stage::Running);
            self.wait(events, if is_running { Duration::MAX } else { POLL_INTERVAL });
        }
        // A slow reader is waited for, as by any command, unless a signal says otherwise.
        self.relay.drain();
        let start = Instant::now();
        while !self.relay.is_drained()
            && self.signalled_at.is_none_or(|at| at.max(start).elapsed() < REPORTING_TIME)
        {
            self.wait(events, POLL_INTERVAL);
        }
        self.outcome()
    }

    /// Does what is due, and says whether any process is left to wait for.
    fn advance(&mut self) -> bool {
        self.reap();
        let (now, have_ended) = (Instant::now(), self.ranks.have_ended());
        if have_ended && self.ranks.are_gone() {
            return false;
        }
        let has_members = self.ranks.running().any(|nth| self.starter.is_member(nth));
        match self.stage {
            // A newcomer was admitted at the last moment.
            Stage::Reporting(_) if has_members && self.cause.is_none() => {
                self.stage = Stage::Running
            }
            // What is left may be a filter that has yet to write a rank's last output, or a newcomer that nobody will admit.
            Stage::Running if !has_members => self.stage = Stage::Reporting(now + REPORTING_TIME),
            Stage::Reporting(_) if have_ended && self.cause.is_some() => {
                self.terminate(Signal::TERM.into())
            }
            Stage::Reporting(deadline) if now >= deadline => self.terminate(Signal::TERM.into()),
            Stage::Reporting(_) => {}
            Stage::Running => {}
            Stage::Grace(deadline) if now >= deadline => self.kill(),
            Stage::Grace(_) => self.ranks.terminate_orphans(),
            Stage::Killing(deadline) if now >= deadline && have_ended => return false,
            Stage::Killing(_) => self.ranks.signal_all(Signal::KILL),
        }
        true
    }

    fn reap(&mut self) {
        let mut ends = self.ranks.reap();
        // The end of newcomers that nobody is left to admit is no news.
        ends.retain(|&(_, nth)| {
            matches!(self.stage, Stage::Running) || self.starter.is_member(nth)
        });
        self.has_success |=
            ends.iter().any(|&(end, nth)| end.is_success() && self.starter.is_member(nth));
        ends.retain(|(end, _)| !end.is_success());
        // Among ranks that end together, one that was killed is the likelier cause.
        ends.sort();
        for (end, nth) in ends {
            self.failures.push(end);
            if self.cause.is_some() {
                continue;
            }
            if !self.job.survives {
                self.cause = Some(Cause::Ranks(format!("rank {nth} failed first: it {end}")));
                self.stage = Stage::Reporting(Instant::now() + REPORTING_TIME);
                continue;
            }
            let has_members = self.ranks.running().any(|nth| self.starter.is_member(nth));
            let sequel = match has_members.then(|| self.starter.replace(nth, &mut self.ranks)) {
                Some(Ok(true)) => "; a newcomer takes its place".into(),
                Some(Err(error)) => format!("; no newcomer can be started: {error}"),
                _ => String::new(),
            };
            self.relay.report(&format!("{} {end}{sequel}", self.starter.name(nth)));
        }
    }

    /// Handles the next events, if any come within `timeout`.
    fn wait(&mut self, events: &Receiver<Event>, timeout: Duration) {
        let mut signals: Vec<Received> = Vec::new();
        let first = events.recv_timeout(timeout).ok();
        for event in first.into_iter().chain(events.try_iter()) {
            match event {
                Event::Signal(Received { signal: Signal::CHILD, .. }) => {}
                Event::Signal(Received { signal: Signal::CONT, .. }) => {
                    signals.retain(|earlier| earlier.signal != Signal::TSTP);
                }
                Event::Signal(received) => {
                    if signals.iter().all(|earlier| earlier.signal != received.signal) {
                        signals.push(received);
                        thread::sleep(BURST);
                    }
                }
                Event::WriteFailed(stream, error) => self.handle_write_failure(stream, &error),
                Event::Drained => self.relay.handle_drained(),
            }
        }
        signals.into_iter().for_each(|received| self.handle_signal(received));
    }

    fn handle_signal(&mut self, received: Received) {
        match received.signal {
            Signal::USR1 | Signal::USR2 => self.ranks.notify(received),
            Signal::WINCH => {
                self.relay.resize();
                self.ranks.notify(received);
            }
            Signal::TSTP => self.suspend(received),
            Signal::INT if mem::replace(&mut self.was_interrupted, true) => self.kill(),
            signal => {
                self.cause.get_or_insert(Cause::Signal(signal));
                self.signalled_at.get_or_insert_with(Instant::now);
                self.terminate(received);
            }
        }
    }

    fn handle_write_failure(&mut self, stream: &str, error: &io::Error) {
        self.cause.get_or_insert_with(|| match error.kind() {
            io::ErrorKind::BrokenPipe if stream == "standard output" => Cause::ReaderGone,
            _ => Cause::Output(format!("cannot write to {stream}: {error}")),
        });
        if let Stage::Running = self.stage {
            // Or else a rank could see another go before its own signal came, and report that.
            self.ranks.signal_all(Signal::STOP);
            self.terminate(Signal::TERM.into());
            self.ranks.signal_all(Signal::CONT);
        }
    }

    fn terminate(&mut self, received: Received) {
        self.ranks.terminate(received);
        if let Stage::Running | Stage::Reporting(_) = self.stage {
            self.stage = Stage::Grace(Instant::now() + self.job.grace);
        }
    }

    fn kill(&mut self) {
        self.ranks.signal_all(Signal::KILL);
        self.stage = Stage::Killing(Instant::now() + GIVE_UP_TIME);
    }

    fn suspend(&mut self, received: Received) {
        let start = Instant::now();
        self.ranks.suspend(received);
        signals::stop_launcher(received);
        self.ranks.signal_all(Signal::CONT);
        if let Stage::Reporting(deadline) | Stage::Grace(deadline) = &mut self.stage {
            *deadline += start.elapsed();
        }
    }

    fn outcome(self) -> Outcome {
        let first_failure = self.failures.first().copied();
        let (message, end) = match self.cause {
            None if self.has_success => return Ok(()),
            None => ("every rank has failed".into(), first_failure),
            Some(Cause::ReaderGone) if !self.job.preserves_status => {
                return Err(Failure::ReaderGone);
            }
            Some(Cause::ReaderGone) => ("the output was closed".into(), Some(Signal::PIPE.into())),
            Some(Cause::Ranks(message)) => (message, first_failure),
            Some(Cause::Output(message)) => (message, None),
            Some(Cause::Signal(signal)) => (
                format!("stopped by {}", signals::name(signal.as_raw())),
                first_failure.or(Some(signal.into())),
            ),
        };
        Err(match end.filter(|_| self.job.preserves_status) {
            Some(end) => Failure::Status(message, end.status()),
            None => Failure::Job(message),
        })
    }
}
