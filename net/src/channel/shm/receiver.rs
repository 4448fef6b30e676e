//! The receiving end of a ring.

use std::{
    sync::{Once, atomic::Ordering},
    time::Instant,
};

use mio::net::UnixStream;
use rankwise_core::{
    Rank,
    runtime::{Garbled, Parser, Runtime},
    wire::Compressible,
};

use super::{
    listener, ring,
    ring::{Chunk, Consumer, Corrupt, End},
    segment::{Segment, Word},
    selector::{CopySelector, LEAST_TIMED_BYTES, Way},
    single_copy::{RemoteProcess, State, Stretch},
};
use crate::os::CloseOnFork;

pub(super) struct RingReceiver {
    pub peer: Rank,
    /// See [`RingSender::socket`](super::sender::RingSender::socket).
    pub socket: CloseOnFork<UnixStream>,
    ring: Consumer<Segment>,
    parser: Parser,
    /// `None` unless its memory can be read.
    remote: Option<RemoteProcess>,
    selector: CopySelector,
}

impl RingReceiver {
    pub fn new(
        peer: Rank,
        socket: CloseOnFork<UnixStream>,
        segment: Segment,
        remote: Option<RemoteProcess>,
    ) -> Self {
        let remote = remote.filter(|remote| remote.read(remote.secret_address, &mut []));
        segment.word(Word::WantsSingleCopy).store(remote.is_some().into(), Ordering::Relaxed);
        let (ring, parser) = (Consumer::new(segment), Parser::compressing());
        Self { peer, socket, ring, parser, remote, selector: CopySelector::default() }
    }

    #[inline]
    pub fn has_chunk(&self) -> bool {
        self.ring.has_chunk()
    }

    pub fn is_mid_payload(&self) -> bool {
        self.parser.is_mid_payload()
    }

    /// Hands `runtime` the next chunk, straight from the ring.
    #[inline]
    pub fn read(&mut self, runtime: &mut Runtime) -> Result<(), Garbled> {
        let Self { peer, ring, parser, remote, selector, .. } = self;
        let popped = ring.pop(|memory, Chunk { inline, bulk, is_marked }| {
            let (way, bytes) = if is_marked {
                (Way::SingleCopy, parser.expected())
            } else {
                (Way::Ring, bulk.len())
            };
            let start = (bytes >= LEAST_TIMED_BYTES && remote.is_some()).then(Instant::now);
            let taken = match way {
                Way::SingleCopy => read_remote(parser, remote, inline, memory, runtime),
                Way::Ring if bulk.is_empty() => parser.parse(*peer, inline, runtime),
                Way::Ring => parser
                    .parse(*peer, inline, runtime)
                    .and_then(|()| parser.parse(*peer, bulk, runtime)),
            };
            if let Some(start) = start.filter(|_| remote.is_some()) {
                let wants_single_copy =
                    u32::from(selector.note(way, bytes, start.elapsed()) == Way::SingleCopy);
                if memory.word(Word::WantsSingleCopy).load(Ordering::Relaxed) != wants_single_copy {
                    memory.word(Word::WantsSingleCopy).store(wants_single_copy, Ordering::Relaxed);
                }
            }
            taken
        });
        let Some((parsed, frees_room)) = popped.map_err(|Corrupt| Garbled("stamp"))? else {
            return Ok(());
        };
        self.wake_producer(frees_room);
        parsed
    }

    /// See [`Channel::try_receive`](rankwise_core::runtime::Channel::try_receive).
    #[inline(always)]
    pub fn take_whole<H: Compressible, T>(
        &mut self,
        take: impl FnOnce(&H, &[u8]) -> Option<T>,
    ) -> Option<T> {
        let popped = self.ring.pop_if(
            #[inline(always)]
            |_, chunk| {
                let whole = self.parser.peek_whole(chunk.inline, chunk.bulk);
                let (header, payload) = whole.filter(|_| !chunk.is_marked)?;
                take(&header, payload)
            },
        );
        let (taken, frees_room) = popped.ok()??;
        self.wake_producer(frees_room);
        Some(taken)
    }

    #[inline(always)]
    fn wake_producer(&self, frees_room: bool) {
        if frees_room && ring::needs_wakeup(&self.ring.memory, End::Producer) {
            listener::ring(&self.socket);
        }
    }

    /// See [`ring::arm`].
    pub fn arm(&self) {
        ring::arm(&self.ring.memory, End::Consumer);
    }

    pub fn disarm(&self) {
        ring::disarm(&self.ring.memory, End::Consumer);
    }
}

fn stop_single_copies(memory: &Segment) {
    static NOTICE: Once = Once::new();
    memory.word(Word::WantsSingleCopy).store(0, Ordering::Relaxed);
    NOTICE.call_once(|| {
        tracing::info!("a peer's memory cannot be read, so its messages are copied twice")
    });
}

/// Reads a whole payload from its sender's memory.
#[inline(never)]
fn read_remote(
    parser: &mut Parser,
    remote: &mut Option<RemoteProcess>,
    stretches: &[u8],
    memory: &Segment,
    runtime: &mut Runtime,
) -> Result<(), Garbled> {
    let (state, mut incoming) =
        (memory.word(Word::SingleCopy), parser.take_incoming().ok_or(Garbled("single copy"))?);
    let total = incoming.remaining();
    let is_read = stretches
        .chunks_exact(size_of::<Stretch>())
        .map(bytemuck::pod_read_unaligned)
        .all(|mut stretch: Stretch| {
            while stretch.bytes > 0 {
                let Some((room, process)) = runtime.room(&mut incoming).zip(*remote) else {
                    return false;
                };
                let bytes = room.len().min(stretch.bytes as usize);
                if bytes == 0 || !process.read(stretch.address, &mut room[..bytes]) {
                    // What was revoked may have been unmapped, which says nothing of later single copies.
                    if State::load(state) != State::Revoked {
                        *remote = None;
                        stop_single_copies(memory);
                    }
                    return false;
                }
                incoming.advance(bytes);
                stretch.address += bytes as u64;
                stretch.bytes -= bytes as u64;
            }
            true
        });
    // After a revocation the step stays unfinished, and the notice of the failure follows.
    match is_read && incoming.remaining() == 0 {
        true if State::Returned.settle(state) => runtime.finish(incoming),
        false if State::Refused.settle(state) => {
            incoming.rewind(total);
            parser.resume(incoming, runtime);
        }
        _ => {}
    }
    Ok(())
}
