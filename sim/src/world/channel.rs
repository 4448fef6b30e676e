//! The simulator as one more [`Channel`].

use rankwise_core::{
    Rank,
    runtime::{Channel, PayloadId, Runtime},
    wire::{Compressible, Frame},
};

use super::{World, packets::Unread};
use crate::topology::Time;

/// The network, as one rank has it.
pub(super) struct SimChannel<'w, 'a> {
    world: &'w mut World<'a>,
    rank: Rank,
}

impl<'a> World<'a> {
    /// Lends `work` the runtime of a live rank, and its channel.
    #[inline]
    pub(super) fn with_channel<T>(
        &mut self,
        rank: Rank,
        work: impl FnOnce(&mut Runtime, &mut SimChannel<'_, 'a>) -> T,
    ) -> Option<T> {
        let mut runtime = self.nodes[rank].runtime.take()?;
        let mut channel = SimChannel { world: self, rank };
        let outcome = work(&mut runtime, &mut channel);
        channel.charge_for_reducing(&mut runtime);
        self.nodes[rank].runtime = Some(runtime);
        Some(outcome)
    }
}

impl SimChannel<'_, '_> {
    #[inline]
    fn charge_for_reducing(&mut self, runtime: &mut Runtime) {
        if let Some(speed) = self.world.cluster.topology.reduced_bits_per_second {
            let work = runtime.take_reduced_bytes() as f64 * 8e12 / speed;
            self.world.give_work(self.rank, work as Time);
        }
    }

    /// Goes on with the stream to a rank, whose link has become free.
    pub fn resume_writing(&mut self, to: Rank, runtime: &mut Runtime) {
        if let Some(streams) = &mut self.world.streams {
            streams.finish_frame(self.rank, to, runtime);
        }
        self.write_to(to, runtime);
    }

    /// Writes all that is left, as the rank is about to leave.
    pub fn flush(&mut self, runtime: &mut Runtime) {
        while let Some(to) =
            self.world.streams.as_ref().and_then(|streams| streams.unflushed(self.rank))
        {
            self.resume_writing(to, runtime);
        }
    }

    pub fn write_to(&mut self, to: Rank, runtime: &mut Runtime) {
        while let Some((frame, is_whole)) =
            self.world.streams.as_mut().and_then(|streams| streams.write(self.rank, to, runtime))
        {
            let unread = if is_whole { Unread::None } else { Unread::RestOfStream };
            self.world.launch(self.rank, to, frame, unread);
        }
    }
}

impl Channel for SimChannel<'_, '_> {
    fn connect(&mut self, peer: Rank, _: &mut Runtime) {
        self.world.connect(self.rank, peer);
    }

    #[inline]
    fn send(&mut self, to: Rank, frame: Frame, payload: Option<PayloadId>, runtime: &mut Runtime) {
        self.charge_for_reducing(runtime);
        let Some(streams) = &mut self.world.streams else {
            let unread = payload.map_or(Unread::None, Unread::Payload);
            return self.world.launch(self.rank, to, frame, unread);
        };
        streams.end(self.rank, to).push(frame, payload, runtime);
        self.write_to(to, runtime);
    }

    /// Without streams, a payload is looked at only once it has left.
    fn cancel(&mut self, runtime: &mut Runtime) {
        self.world.streams.iter_mut().for_each(|streams| streams.retract(self.rank, runtime));
    }

    fn has_fast_path(&self) -> bool {
        self.world.streams.is_some()
    }

    fn try_send(
        &mut self,
        to: Rank,
        header: &impl Compressible,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        let Some(streams) = &mut self.world.streams else { return false };
        let is_sent = streams.end(self.rank, to).try_send(header, fill);
        if is_sent {
            self.world.launch(self.rank, to, header.into_frame(), Unread::None);
        }
        is_sent
    }

    fn try_receive<H: Compressible, T>(
        &mut self,
        from: Rank,
        take: impl FnOnce(&H, &[u8]) -> Option<T>,
    ) -> Option<T> {
        self.world.streams.as_mut()?.end(self.rank, from).try_receive(take)
    }
}
