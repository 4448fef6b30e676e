//! Turns the bytes from one peer, however they are cut up, into frames and payloads for the host.

use rankwise_core::{
    Error, ErrorKind, Rank,
    frame::{Frame, Header},
    host::{Host, Intake},
    wire::{self, Checksum, DecodeError, Shorthand},
};

/// This part of a frame made no sense.
pub(crate) struct Garbled(pub &'static str);

impl Garbled {
    pub fn error(&self, from: Rank, to: Rank) -> Error {
        let message =
            format!("a frame from rank {from} arrived at rank {to} with a bad {}", self.0);
        Error::new(ErrorKind::Protocol, [from], message)
    }
}

#[derive(Default)]
pub(crate) struct Parser {
    /// The start of a frame whose end has not come.
    unparsed: Vec<u8>,
    /// Changes places with that, so that neither is allocated again.
    joined: Vec<u8>,
    intake: Option<Intake>,
    shorthand: Option<Shorthand>,
    /// What the payload that is arriving adds up to, and what it must. A peer that has sealed one
    /// frame seals all.
    checksum: Option<(Checksum, u32)>,
}

impl Parser {
    /// For a sender that shortens its frames.
    pub fn with_shorthand() -> Self {
        Self { shorthand: Some(Shorthand::default()), ..Self::default() }
    }

    /// Whether a payload has begun to arrive, and not ended.
    pub fn is_mid_payload(&self) -> bool {
        self.intake.is_some()
    }

    /// How many more bytes are known to belong to the frame that is arriving, or likely to.
    #[inline]
    pub fn expected(&self) -> usize {
        self.intake.as_ref().map_or(self.unparsed.len(), Intake::remaining)
    }

    /// The payload that is arriving, for the caller to land itself, unless it has to be checked.
    #[inline]
    pub fn take_intake(&mut self) -> Option<Intake> {
        self.intake.take_if(|_| self.checksum.is_none())
    }

    /// Hands that back.
    #[inline]
    pub fn resume(&mut self, intake: Intake, host: &mut Host) {
        if intake.remaining() == 0 {
            host.finish(intake);
        } else {
            self.intake = Some(intake);
        }
    }

    /// Takes in the next bytes.
    pub fn parse(&mut self, peer: Rank, bytes: &[u8], host: &mut Host) -> Result<(), Garbled> {
        if self.unparsed.is_empty() {
            self.parse_whole(peer, bytes, host)
        } else {
            self.parse_joined(peer, bytes, host)
        }
    }

    /// If the two pieces are the short form of `header` but for its credits, and its whole payload,
    /// returns those credits and that payload.
    #[inline(always)]
    pub fn recognise<'a>(
        &self,
        header: &Header,
        mut first: &'a [u8],
        second: &'a [u8],
    ) -> Option<(u32, &'a [u8])> {
        let is_between_frames = self.intake.is_none() && self.unparsed.is_empty();
        let credits =
            self.shorthand.as_ref().filter(|_| is_between_frames)?.take_if(header, &mut first)?;
        let ((payload, []) | ([], payload)) = (first, second) else { return None };
        (payload.len() == header.bytes).then_some((credits, payload))
    }

    fn parse_joined(&mut self, peer: Rank, bytes: &[u8], host: &mut Host) -> Result<(), Garbled> {
        let mut joined = std::mem::replace(&mut self.unparsed, std::mem::take(&mut self.joined));
        joined.extend_from_slice(bytes);
        let parsed = self.parse_whole(peer, &joined, host);
        joined.clear();
        self.joined = joined;
        parsed
    }

    fn parse_whole(
        &mut self,
        peer: Rank,
        mut bytes: &[u8],
        host: &mut Host,
    ) -> Result<(), Garbled> {
        while !bytes.is_empty() {
            let mut intake = match self.intake.take() {
                Some(intake) => intake,
                None => match self.decode(&mut bytes) {
                    Ok(frame)
                        if self.checksum.is_none() && frame.payload_bytes() <= bytes.len() =>
                    {
                        let (payload, rest) = bytes.split_at(frame.payload_bytes());
                        host.receive_whole(peer, &frame, payload);
                        bytes = rest;
                        continue;
                    }
                    Ok(frame) => host.receive(peer, &frame),
                    Err(DecodeError::Incomplete) => {
                        self.unparsed.extend_from_slice(bytes);
                        break;
                    }
                    Err(DecodeError::Malformed(field)) => return Err(Garbled(field)),
                },
            };
            let (payload, rest) = bytes.split_at(bytes.len().min(intake.remaining()));
            if let Some((checksum, due)) = &mut self.checksum {
                checksum.update(payload);
                if payload.len() == intake.remaining() && checksum.value() != *due {
                    return Err(Garbled("checksum"));
                }
            }
            if !payload.is_empty() {
                host.feed(&mut intake, payload);
            }
            self.resume(intake, host);
            bytes = rest;
        }
        Ok(())
    }

    #[inline(always)]
    fn decode(&mut self, bytes: &mut &[u8]) -> Result<Frame, DecodeError> {
        if let Some(shorthand) = &self.shorthand
            && let Some(header) = shorthand.expand(bytes)?
        {
            return Ok(Frame::Message(header));
        }
        let (frame, due) = wire::unseal(bytes, self.checksum.is_some())?;
        self.checksum = due.map(|due| (Checksum::default(), due));
        if let (Some(shorthand), Frame::Message(header)) = (&mut self.shorthand, &frame) {
            shorthand.remember(header);
        }
        Ok(frame)
    }
}
