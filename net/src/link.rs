//! One TCP connection: its greeting, and the frames that come in on it.

use std::{
    io::{self, Read, Write},
    time::Instant,
};

use mio::net::TcpStream;
use rankwise_core::{
    Rank,
    host::{Host, Intake},
    wire::{self, Checksum, DecodeError},
};

use crate::sockets::{is_cut_off, would_block};

/// How much is read beyond what is known to be payload. Small frames so take one system call, and
/// of a large payload only this much is copied twice.
const LOOKAHEAD_BYTES: usize = 8 << 10;

/// What a dialler says first: the job's id and its own rank, each a little-endian `u64`.
#[derive(Clone, Copy)]
pub(crate) struct Greeting {
    pub job: u64,
    pub rank: Rank,
}

pub(crate) struct Link {
    pub stream: TcpStream,
    /// Unknown on an accepted link until its greeting has come.
    pub peer: Option<Rank>,
    pub is_dialled: bool,
    pub is_connecting: bool,
    /// Readiness is reported on change only, so it is remembered until the socket says otherwise.
    pub is_readable: bool,
    pub is_writable: bool,
    /// The start of a greeting or frame whose end has not come.
    unparsed: Vec<u8>,
    intake: Option<Intake>,
    /// What the payload that is arriving adds up to, and what it must, if its frame was sealed.
    checksum: Option<(Checksum, u32)>,
    /// A peer that has sealed one frame seals all.
    is_sealed: bool,
    pub opened: Instant,
}

/// Why nothing more will be read from a link.
pub(crate) enum End {
    Closed,
    /// The network has given up on the peer, which may well be alive.
    CutOff(io::Error),
    /// This field of a frame made no sense.
    Garbled(&'static str),
}

impl Link {
    /// A link that this rank dials to `peer`, or with `None`, one that it has accepted.
    pub fn new(stream: TcpStream, peer: Option<Rank>) -> Self {
        let is_dialled = peer.is_some();
        Self {
            stream,
            peer,
            is_dialled,
            is_connecting: is_dialled,
            is_readable: !is_dialled,
            is_writable: !is_dialled,
            unparsed: Vec::new(),
            intake: None,
            checksum: None,
            is_sealed: false,
            opened: Instant::now(),
        }
    }

    /// Whether a payload has begun to arrive, and not ended.
    pub fn is_mid_payload(&self) -> bool {
        self.intake.is_some()
    }

    /// Greets the peer if the dial has got through.
    pub fn finish_dial(&mut self, Greeting { job, rank }: Greeting) -> io::Result<()> {
        if let Some(error) = self.stream.take_error()? {
            return Err(error);
        }
        match self.stream.peer_addr() {
            Err(error) if error.kind() == io::ErrorKind::NotConnected => return Ok(()),
            // Dialling a local port that nobody holds can connect a socket to itself.
            Ok(there) if there == self.stream.local_addr()? => {
                return Err(io::ErrorKind::ConnectionRefused.into());
            }
            other => other?,
        };
        self.is_connecting = false;
        self.stream.write_all([job.to_le_bytes(), (rank as u64).to_le_bytes()].as_flattened())
    }

    /// Reads the greeting of an accepted link, and nothing beyond it.
    pub fn read_greeting(&mut self) -> Result<Option<Greeting>, End> {
        let mut words = [[0; 8]; 2];
        let bytes = words.as_flattened_mut();
        while self.unparsed.len() < bytes.len() {
            let Some(count) = self.read(&mut bytes[self.unparsed.len()..])? else {
                return Ok(None);
            };
            self.unparsed.extend_from_slice(&bytes[self.unparsed.len()..][..count]);
        }
        bytes.copy_from_slice(&std::mem::take(&mut self.unparsed));
        let [job, rank] = words.map(u64::from_le_bytes);
        Ok(Some(Greeting { job, rank: rank.try_into().unwrap_or(Rank::MAX) }))
    }

    /// Makes one read and hands `host` what came. False if nothing had.
    pub fn read_frames(
        &mut self,
        peer: Rank,
        buffer: &mut [u8],
        host: &mut Host,
    ) -> Result<bool, End> {
        if let Some(mut intake) = self.intake.take_if(|_| !self.is_sealed) {
            let room = host.room(&mut intake).filter(|room| room.len() > LOOKAHEAD_BYTES);
            let direct = room.map(|room| self.read(room));
            intake.advance(if let Some(Ok(Some(count))) = direct { count } else { 0 });
            self.continue_or_finish(intake, host);
            if let Some(outcome) = direct {
                return outcome.map(|count| count.is_some());
            }
        }
        let kept = self.unparsed.len();
        let expected = self.intake.as_ref().map_or(kept, Intake::remaining);
        let wanted = expected.saturating_add(LOOKAHEAD_BYTES).min(buffer.len());
        let Some(count) = self.read(&mut buffer[kept..wanted])? else { return Ok(false) };
        buffer[..kept].copy_from_slice(&self.unparsed);
        self.unparsed.clear();
        self.parse(peer, &buffer[..kept + count], host).map(|()| true)
    }

    fn parse(&mut self, peer: Rank, mut bytes: &[u8], host: &mut Host) -> Result<(), End> {
        while !bytes.is_empty() {
            let mut intake = match self.intake.take() {
                Some(intake) => intake,
                None => match wire::unseal(&mut bytes, self.is_sealed) {
                    Ok((frame, due)) => {
                        self.checksum = due.map(|due| (Checksum::default(), due));
                        self.is_sealed = due.is_some();
                        host.receive(peer, &frame)
                    }
                    Err(DecodeError::Incomplete) => break,
                    Err(DecodeError::Malformed(field)) => return Err(End::Garbled(field)),
                },
            };
            let (payload, rest) = bytes.split_at(bytes.len().min(intake.remaining()));
            if let Some((checksum, due)) = &mut self.checksum {
                checksum.update(payload);
                if payload.len() == intake.remaining() && checksum.value() != *due {
                    return Err(End::Garbled("checksum"));
                }
            }
            if !payload.is_empty() {
                host.feed(&mut intake, payload);
            }
            self.continue_or_finish(intake, host);
            bytes = rest;
        }
        self.unparsed.extend_from_slice(bytes);
        Ok(())
    }

    fn continue_or_finish(&mut self, intake: Intake, host: &mut Host) {
        if intake.remaining() == 0 {
            host.finish(intake);
        } else {
            self.intake = Some(intake);
        }
    }

    /// How many bytes came, or `None` if there were none yet.
    fn read(&mut self, into: &mut [u8]) -> Result<Option<usize>, End> {
        match self.stream.read(into) {
            Ok(count @ 1..) => {
                self.is_readable = true;
                Ok(Some(count))
            }
            Err(error) if would_block(&error) => {
                self.is_readable = error.kind() == io::ErrorKind::Interrupted;
                Ok(None)
            }
            Err(error) if is_cut_off(&error) => Err(End::CutOff(error)),
            _ => Err(End::Closed),
        }
    }
}
