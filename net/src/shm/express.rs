//! The rings, as a sprint uses them.

use rankwise_core::{
    Rank,
    driver::CallStep,
    frame::Header,
    host::{Express, Host},
};

use super::Neighbours;
use crate::waiting::Waiting;

impl Neighbours {
    /// Takes the step of a blocking call. Returns whether the call has ended, and whether a ring was read.
    #[inline(always)]
    pub fn sprint(
        &mut self,
        step: &mut CallStep<'_, '_>,
        host: &mut Host,
        waiting: &mut Waiting,
    ) -> (bool, bool) {
        let mut rings = Rings { neighbours: self, waiting, has_read: false };
        (step.take_with(host, &mut rings), rings.has_read)
    }
}

struct Rings<'a> {
    neighbours: &'a mut Neighbours,
    waiting: &'a mut Waiting,
    has_read: bool,
}

impl Express for Rings<'_> {
    #[inline(always)]
    fn send(&mut self, to: Rank, header: &Header, fill: impl FnOnce(&mut [u8])) -> bool {
        let Some(outlet) = self.neighbours.outlet(to) else { return false };
        let is_sent = outlet.push_whole(header, fill);
        outlet.wake_consumer();
        is_sent
    }

    #[inline(always)]
    fn receive(&mut self, from: Rank, header: &Header, land: impl FnOnce(&[u8])) -> Option<u32> {
        let inlet = self.neighbours.inlet(from)?;
        self.has_read = true;
        if self.waiting.briefly(|| inlet.has_chunk()) {
            inlet.take_whole(header, land)
        } else {
            None
        }
    }
}
