//! One TCP connection: the bytes that go out on it, and the frames that come in.

use std::{
    io,
    io::{IoSlice, Read, Write},
    net::Shutdown,
    time::Instant,
};

use mio::net::TcpStream;
use rankwise_core::{
    Rank,
    proto::LinkCursor,
    runtime::{Garbled, Runtime, Stream},
};

use super::handshake::{Answer, Greeting};
use crate::{
    channel::{Session, Undecryptable},
    os::{CloseOnFork, is_cut_off, sockets::Sender, system, uninterrupted, would_block},
};

/// How much is read beyond what is known to be payload. Small frames so take one system call, and
/// of a large payload only this much is copied twice.
const LOOKAHEAD_BYTES: usize = 8 << 10;

pub(crate) struct Link {
    pub stream: CloseOnFork<TcpStream>,
    pub peer: Rank,
    is_dialled: bool,
    /// That of its greeting; 0 until there is one.
    pub serial: u64,
    pub is_connecting: bool,
    /// Readiness is reported on change only, so it is remembered until the socket says otherwise.
    pub is_readable: bool,
    pub is_writable: bool,
    /// Its end has been announced, which happens only once.
    pub is_ending: bool,
    /// What must come before any frame on a link that this rank has dialled.
    answer: Option<Answer>,
    /// The start of an answer whose end has not come.
    unparsed: Vec<u8>,
    /// What all goes through after the greeting and the answer, if the job is encrypted.
    tls: Option<Box<Session>>,
    pub cursor: LinkCursor,
    pub opened: Instant,
}

/// Why nothing more will be read from a link.
pub(crate) enum End {
    Closed,
    /// The network has given up on the peer, which may well be alive.
    CutOff(io::Error),
    Garbled(Garbled),
}

impl From<Undecryptable> for End {
    fn from(_: Undecryptable) -> Self {
        Self::Garbled(Garbled("TLS record"))
    }
}

impl Link {
    /// A link on which `peer` has greeted this rank with a `serial` number, or else one that this rank is dialling.
    pub fn new(stream: CloseOnFork<TcpStream>, peer: Rank, serial: Option<u64>) -> Self {
        let is_dialled = serial.is_none();
        Self {
            stream,
            peer,
            is_dialled,
            serial: serial.unwrap_or(0),
            is_connecting: is_dialled,
            is_readable: !is_dialled,
            is_writable: !is_dialled,
            is_ending: false,
            answer: None,
            unparsed: Vec::new(),
            tls: None,
            cursor: LinkCursor::default(),
            opened: Instant::now(),
        }
    }

    /// Whether frames have to wait for the peer's part of TLS's handshake.
    pub fn is_handshaking(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.is_handshaking())
    }

    pub fn encrypt(&mut self, answer: &Answer) -> io::Result<()> {
        let tls = self.tls.insert(Box::new(Session::new(&answer.secret, self.is_dialled)?));
        tls.flush(&mut Sender(&self.stream))
    }

    pub fn write(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        match &mut self.tls {
            Some(tls) => tls.write(slices, &mut Sender(&self.stream)),
            None => system::send(&self.stream, slices),
        }
    }

    /// Whether the dial has got through.
    pub fn is_connected(&self) -> io::Result<bool> {
        if let Some(error) = self.stream.take_error()? {
            return Err(error);
        }
        match self.stream.peer_addr() {
            Err(error) if error.kind() == io::ErrorKind::NotConnected => Ok(false),
            // Dialling a local port that nobody holds can connect a socket to itself.
            Ok(there) if there == self.stream.local_addr()? => {
                Err(io::ErrorKind::ConnectionRefused.into())
            }
            other => other.map(|_| true),
        }
    }

    pub fn greet(
        &mut self,
        (greeting, answer): (Greeting, Answer),
        encrypts: bool,
    ) -> io::Result<()> {
        (self.is_connecting, self.serial) = (false, answer.serial);
        self.stream.write_all(&greeting)?;
        if encrypts {
            self.encrypt(&answer)?;
        }
        self.answer = Some(answer);
        Ok(())
    }

    /// After a failed write: has reading go on to the end, as what the peer has written still counts.
    pub fn break_off(&mut self) {
        let _ = self.stream.shutdown(Shutdown::Both);
        (self.is_writable, self.is_readable, self.is_ending) = (false, true, true);
    }

    /// Makes one read of the answer, and of nothing beyond it. False if nothing had come.
    #[cold]
    fn read_answer(&mut self) -> Result<bool, End> {
        let bytes = &mut [0; Answer::BYTES][self.unparsed.len()..];
        let Some(count) = self.read(bytes)? else { return Ok(false) };
        self.unparsed.extend_from_slice(&bytes[..count]);
        if count == bytes.len() {
            let heard = std::mem::take(&mut self.unparsed);
            self.answer
                .take_if(|answer| answer.matches(&heard))
                .ok_or(End::Garbled(Garbled("proof of identity")))?;
        }
        Ok(true)
    }

    /// Makes one read and hands `runtime` what came. False if nothing had.
    pub fn read_frames(
        &mut self,
        buffer: &mut [u8],
        frames: &mut Stream,
        runtime: &mut Runtime,
    ) -> Result<bool, End> {
        if self.answer.is_some() {
            return self.read_answer();
        }
        let (stream, readiness) = (&mut *self.stream, (&mut self.is_readable, self.is_ending));
        if let Some(tls) = &mut self.tls {
            let Some(count) = read(stream, readiness, buffer)? else { return Ok(false) };
            let parse =
                |plain: &[u8]| frames.parse(&mut self.cursor, plain, runtime).map_err(End::Garbled);
            tls.decrypt(&buffer[..count], parse)?;
            // A part of the handshake always fits. If the link is broken, a read will say so.
            if !tls.is_mid_write() {
                let _ = tls.flush(&mut Sender(stream));
            }
            return Ok(true);
        }
        let direct = frames.read_in_place(&mut self.cursor, LOOKAHEAD_BYTES, runtime, |room| {
            let outcome = read(stream, readiness, room);
            (if let Ok(Some(count)) = outcome { count } else { 0 }, outcome)
        });
        if let Some(outcome) = direct {
            return outcome.map(|count| count.is_some());
        }
        let wanted = frames.parser.expected().saturating_add(LOOKAHEAD_BYTES).min(buffer.len());
        let Some(count) = self.read(&mut buffer[..wanted])? else { return Ok(false) };
        frames
            .parse(&mut self.cursor, &buffer[..count], runtime)
            .map(|()| true)
            .map_err(End::Garbled)
    }

    fn read(&mut self, into: &mut [u8]) -> Result<Option<usize>, End> {
        read(&mut self.stream, (&mut self.is_readable, self.is_ending), into)
    }
}

/// How many bytes came, or `None` if there were none yet.
fn read(
    stream: &mut TcpStream,
    (is_readable, is_ending): (&mut bool, bool),
    into: &mut [u8],
) -> Result<Option<usize>, End> {
    match uninterrupted(|| stream.read(into)) {
        Ok(count @ 1..) => {
            // A short read has emptied the socket, and what comes next is announced anew.
            *is_readable = count == into.len() || is_ending;
            Ok(Some(count))
        }
        Err(error) if would_block(&error) => {
            *is_readable = false;
            Ok(None)
        }
        Err(error) if is_cut_off(&error) => Err(End::CutOff(error)),
        _ => Err(End::Closed),
    }
}
