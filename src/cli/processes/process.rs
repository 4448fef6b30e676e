//! One rank's process: what it says, what it writes, and how it ends.

use std::{
    io::{self, PipeReader, Read},
    os::{
        fd::{AsFd, BorrowedFd},
        unix::process::ExitStatusExt,
    },
    process::ExitStatus,
    sync::Arc,
    time::Duration,
};

use rankwise_net::forwarding::protocol::{FromRank, Hello};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::{Errno, ioctl_fionbio},
    process::{Pid, Signal, WaitOptions, kill_process, kill_process_group, waitpid},
};

use super::link::Link;
use crate::cli::launch::process::{End, RankProcess};

/// It serves one run, or each of many with a fork of its own.
pub struct Process {
    child: RankProcess,
    /// Standard output and standard error, until they are closed.
    pipes: [Option<PipeReader>; 2],
    /// What it has written to those, and what has not been passed on.
    pub output: [Vec<u8>; 2],
    /// It stays when the process has hung up, for the commands that came before.
    pub link: Option<Arc<Link>>,
    has_hung_up: bool,
    /// These are of the run at hand.
    pub hello: Option<Hello>,
    pub end: Option<End>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Killing {
    /// Later forks can still serve, unless it is in the middle of a message.
    OnlyThisRun,
    ForGood,
    /// It is only stopped in its debugger.
    ByTheUser,
}

pub enum News {
    Nothing,
    Message(FromRank),
    /// The other descriptor that it was to watch can be read.
    Other,
}

impl Process {
    pub fn new(child: RankProcess, pipes: [Option<PipeReader>; 2]) -> io::Result<Self> {
        pipes.iter().flatten().try_for_each(|pipe| ioctl_fionbio(pipe, true))?;
        let (output, link, has_hung_up, hello, end) = Default::default();
        Ok(Self { child, pipes, output, link, has_hung_up, hello, end })
    }

    /// That which makes the calls, which may be a fork or a wrapper's child.
    pub fn pid(&self) -> Pid {
        self.hello.and_then(|hello| Pid::from_raw(hello.pid as i32)).unwrap_or(self.child.pid)
    }

    pub fn connect(&mut self, link: Arc<Link>) {
        self.link.insert(link).begin_run();
    }

    pub fn is_connected(&self) -> bool {
        self.link.is_some() && !self.has_hung_up
    }

    /// Has its next fork begin, if it has one.
    pub fn restart(&mut self) -> bool {
        let Some(link) = self.link.as_ref().filter(|_| !self.child.has_ended) else { return false };
        link.begin_run();
        (self.hello, self.end) = (None, None);
        true
    }

    /// Waits for at most `patience`. It returns early if there is output, or an end.
    pub fn receive(
        &mut self,
        patience: Duration,
        other: Option<BorrowedFd<'_>>,
    ) -> io::Result<News> {
        let link = self.link.as_deref().filter(|_| !self.has_hung_up);
        if let Some(message) = link.and_then(Link::take_from_backlog) {
            return self.take(message);
        }
        // The socket comes first, so that what was written before a message is seen with it.
        let [output, errors] = self.pipes.each_ref().map(|pipe| pipe.as_ref().map(AsFd::as_fd));
        let [has_message, has_output, has_errors, has_other] =
            readable([link.map(AsFd::as_fd), output, errors, other], patience)?;
        if has_output || has_errors {
            self.read_output();
        }
        match self.link.as_ref().filter(|_| has_message).map(|link| link.receive()) {
            Some(Ok(message)) => return self.take(message),
            Some(Err(error)) if error.kind() == io::ErrorKind::OutOfMemory => return Err(error),
            Some(Err(_)) => self.has_hung_up = true,
            None => {}
        }
        if !self.is_connected() {
            self.reap(self.has_hung_up && self.pipes.iter().all(Option::is_none))?;
        }
        Ok(if has_other { News::Other } else { News::Nothing })
    }

    fn take(&mut self, message: FromRank) -> io::Result<News> {
        match message {
            FromRank::Hello(hello) => self.hello = Some(hello),
            FromRank::Ended(status) => {
                self.link.iter().for_each(|link| link.end_run());
                self.end = Some(ExitStatus::from_raw(status).into());
                self.read_output();
            }
            other => return Ok(News::Message(other)),
        }
        Ok(News::Nothing)
    }

    /// It takes at most what a pipe holds, so that a flood cannot keep it here.
    pub fn read_output(&mut self) {
        for (pipe, output) in self.pipes.iter_mut().zip(&mut self.output) {
            const MOST_BYTES: usize = 1 << 20;
            let read = pipe.as_ref().map(|pipe| pipe.take(MOST_BYTES as u64).read_to_end(output));
            pipe.take_if(|_| matches!(read, Some(Ok(bytes)) if bytes < MOST_BYTES));
        }
    }

    fn reap(&mut self, waits: bool) -> io::Result<()> {
        let options = if waits { WaitOptions::empty() } else { WaitOptions::NOHANG };
        if !self.child.has_ended
            && let Some((_, status)) =
                rustix::io::retry_on_intr(|| waitpid(Some(self.child.pid), options))?
        {
            (self.child.has_ended, self.end) = (true, Some(status.into()));
            self.read_output();
        }
        Ok(())
    }

    /// Returns when the run's process has ended.
    pub fn kill(&mut self, how: Killing) -> io::Result<()> {
        let has_later_forks =
            how == Killing::OnlyThisRun && self.hello.is_some_and(|hello| hello.is_fork);
        // It fails only if the process is gone.
        let _ = match self.hello {
            _ if self.child.has_ended || self.end.is_some() && has_later_forks => return Ok(()),
            Some(_) if how == Killing::ByTheUser => kill_process(self.pid(), Signal::TRAP),
            _ if has_later_forks => kill_process(self.pid(), Signal::KILL),
            _ if self.child.has_own_group => kill_process_group(self.child.pid, Signal::KILL),
            _ => kill_process(self.pid(), Signal::KILL)
                .and(kill_process(self.child.pid, Signal::KILL)),
        };
        if !has_later_forks {
            self.link.iter().for_each(|link| link.hang_up());
            self.has_hung_up = true;
            return self.reap(true);
        }
        while self.end.is_none() {
            self.receive(Duration::from_millis(10), None)?;
        }
        Ok(())
    }
}

fn readable<const N: usize>(
    files: [Option<BorrowedFd<'_>>; N],
    patience: Duration,
) -> io::Result<[bool; N]> {
    let open = files.iter().flatten();
    let mut polled = Vec::from_iter(open.map(|file| PollFd::new(file, PollFlags::IN)));
    match poll(&mut polled, Timespec::try_from(patience).ok().as_ref()) {
        Ok(_) | Err(Errno::INTR) => {}
        Err(error) => return Err(error.into()),
    }
    let mut are_ready = polled.iter().map(|file| !file.revents().is_empty());
    Ok(files.map(|file| file.is_some() && are_ready.next() == Some(true)))
}
