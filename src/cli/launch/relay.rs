//! Carries the ranks' output to the launcher's, with a thread for each file that it goes to.

use std::{
    fs::File,
    io,
    io::{IsTerminal, PipeReader, PipeWriter, Read, Write},
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::fs::MetadataExt,
    },
    sync::{Arc, mpsc::Sender},
    thread,
    time::{Duration, Instant},
};

use rustix::{
    event::{PollFd, PollFlags, poll},
    io::ioctl_fionbio,
};

use super::{
    lines::{Lines, MOST_KEPT_BYTES},
    supervisor::Event,
    terminal,
};

/// All users of a system share a few thousand pseudo-terminals.
const MOST_TERMINALS: usize = 256;
/// How long a line that a rank's buffer has cut waits for its end: in a log, for good.
const BLOCK_DELAY_IN_FILE: Duration = Duration::from_secs(365 * 86_400);
/// A pipe's reader may be waiting for it.
const BLOCK_DELAY_IN_PIPE: Duration = Duration::from_secs(2);

/// One of the launcher's standard streams, and the channels that feed it.
struct Stream {
    name: &'static str,
    file: File,
    is_terminal: bool,
    sources: Vec<File>,
}

/// The channels of a job that is being started.
pub struct Channels {
    /// Standard output, then standard error unless it is the same file. In that case a rank has one
    /// channel for both, which keeps their order.
    streams: Vec<Stream>,
    ranks: usize,
}

impl Channels {
    pub fn new(ranks: usize) -> io::Result<Self> {
        let output = Stream::new("standard output", io::stdout().as_fd())?;
        let error = Stream::new("standard error", io::stderr().as_fd())?;
        let id = |stream: &Stream| stream.file.metadata().map(|file| (file.dev(), file.ino()));
        let streams = if id(&output)? == id(&error)? { vec![output] } else { vec![output, error] };
        Ok(Self { streams, ranks })
    }

    /// The standard output and error for a rank.
    pub fn open(&mut self) -> io::Result<[OwnedFd; 2]> {
        let output = self.streams[0].open_channel(self.ranks)?;
        let error = match self.streams.get_mut(1) {
            Some(stream) => stream.open_channel(self.ranks)?,
            None => output.try_clone()?,
        };
        Ok([output, error])
    }

    pub fn relay(mut self, events: &Sender<Event>) -> io::Result<Relay> {
        let (source, reports) = io::pipe()?;
        ioctl_fionbio(&reports, true)?;
        let error = self.streams.len() - 1;
        self.streams[error].add_source(source.into())?;
        let (end, running) = io::pipe()?;
        let streams: Vec<_> = self.streams.into_iter().map(Arc::new).collect();
        for stream in &streams {
            let (stream, end, events) = (stream.clone(), end.try_clone()?, events.clone());
            thread::Builder::new().spawn(move || {
                stream.copy(&end, &events);
                events.send(Event::Drained)
            })?;
        }
        Ok(Relay { undrained: streams.len(), streams, reports, running: Some(running) })
    }
}

pub struct Relay {
    streams: Vec<Arc<Stream>>,
    /// The launcher's own channel to standard error.
    reports: PipeWriter,
    /// Closing it tells the threads that no more will be written.
    running: Option<PipeWriter>,
    undrained: usize,
}

impl Relay {
    /// Puts a line of the launcher's between those of the ranks.
    pub fn report(&mut self, message: &str) {
        let _ = self.reports.write_all(format!("rankwise: {message}\n").as_bytes());
    }

    /// Gives the ranks' terminals the size that the launcher's has now.
    pub fn resize(&self) {
        for stream in self.streams.iter().filter(|stream| stream.is_terminal) {
            stream.sources.iter().for_each(|source| terminal::copy_size(&stream.file, source));
        }
    }

    /// Has each thread pass on what is left, and then send [`Event::Drained`].
    pub fn drain(&mut self) {
        self.running = None;
    }

    pub fn handle_drained(&mut self) {
        self.undrained -= 1;
    }

    pub fn is_drained(&self) -> bool {
        self.undrained == 0
    }
}

impl Stream {
    fn new(name: &'static str, fd: BorrowedFd) -> io::Result<Self> {
        let file = File::from(fd.try_clone_to_owned()?);
        Ok(Self { name, is_terminal: file.is_terminal(), file, sources: Vec::new() })
    }

    /// What one of `ranks` ranks is to write to. It is a terminal if the stream is one.
    fn open_channel(&mut self, ranks: usize) -> io::Result<OwnedFd> {
        let (source, channel) = if self.is_terminal {
            // A lone rank has the terminal to itself, as a pager or a full-screen debugger needs.
            let is_shared = (2..=MOST_TERMINALS).contains(&ranks);
            match is_shared.then(|| terminal::open_like(&self.file)) {
                Some(Ok(ends)) => ends,
                _ => return Ok(self.file.try_clone()?.into()),
            }
        } else {
            io::pipe().map(|(reader, writer)| (reader.into(), writer.into()))?
        };
        self.add_source(source)?;
        Ok(channel)
    }

    fn add_source(&mut self, source: OwnedFd) -> io::Result<()> {
        ioctl_fionbio(&source, true)?;
        self.sources.push(source.into());
        Ok(())
    }

    /// Copies until `end` is closed and the sources are empty.
    fn copy(&self, end: &PipeReader, events: &Sender<Event>) {
        let is_file = self.file.metadata().is_ok_and(|file| file.is_file());
        let block_delay = if is_file { BLOCK_DELAY_IN_FILE } else { BLOCK_DELAY_IN_PIPE };
        let mut lines = Lines::new(self.sources.len(), block_delay);
        let (mut input, mut output) = (vec![0; MOST_KEPT_BYTES], Vec::new());
        let mut has_failed = false;
        while !lines.is_finished() {
            let (ready, is_ending) = self.wait(&lines, end);
            for index in ready {
                match (&self.sources[index]).read(&mut input) {
                    Ok(count @ 1..) => lines.handle_bytes(index, &input[..count], Instant::now()),
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock && !is_ending => {}
                    // A pseudo-terminal ends with an error.
                    Ok(0) | Err(_) => lines.handle_end(index),
                }
            }
            lines.poll_output(&mut output, Instant::now());
            // After a failure the rest is dropped, so that ranks can clean up without write errors.
            if !has_failed && let Err(error) = self.write(&output) {
                has_failed = true;
                // When a terminal hangs up, it is for SIGHUP to end the job or not.
                if !self.is_terminal {
                    let _ = events.send(Event::WriteFailed(self.name, error));
                }
            }
            output.clear();
        }
    }

    /// Which sources to read, once there are any or `lines` is due, and whether `end` is closed.
    fn wait(&self, lines: &Lines, end: &PipeReader) -> (Vec<usize>, bool) {
        let wanted: Vec<usize> = (0..self.sources.len()).filter(|&it| lines.wants(it)).collect();
        let fds = wanted.iter().map(|&index| self.sources[index].as_fd()).chain([end.as_fd()]);
        let mut fds: Vec<_> = fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let timeout = lines.poll_timeout().map(|at| at.saturating_duration_since(Instant::now()));
        // After a signal nothing is ready, and the caller asks again.
        let _ = poll(&mut fds, timeout.and_then(|timeout| timeout.try_into().ok()).as_ref());
        let is_ready = |fd: &PollFd| !fd.revents().is_empty();
        let is_ending = fds.last().is_some_and(is_ready);
        let ready = wanted.into_iter().zip(&fds).filter(|(_, fd)| is_ending || is_ready(fd));
        (ready.map(|(index, _)| index).collect(), is_ending)
    }

    /// Another user of the file may have made it non-blocking.
    fn write(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            match (&self.file).write(bytes) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(count) => bytes = &bytes[count..],
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    let _ = poll(&mut [PollFd::new(&self.file, PollFlags::OUT)], None);
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
