//! What frames do to the accounts of a pair of ranks.

use serde::{Deserialize, Serialize};

use super::Frame;

/// Sums over some frames from one rank to another. They wrap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Traffic {
    /// The frames that are [counted](Frame::is_counted).
    pub counted: u32,
    /// For each [`Pool`](crate::types::Pool), the credit that has paid for them, and that which they hand back.
    pub paid: [u32; 2],
    pub refunded: [u32; 2],
}

impl Traffic {
    pub fn of(frame: &Frame) -> Self {
        let mut traffic = Self::default();
        traffic.add(frame);
        traffic
    }

    pub fn add(&mut self, frame: &Frame) {
        let add = |sum: &mut u32, amount| *sum = sum.wrapping_add(amount);
        add(&mut self.counted, frame.is_counted().into());
        frame
            .paid_from()
            .inspect(|&pool| add(&mut self.paid[pool as usize], pool.price(frame.payload_bytes())));
        frame.refund().inspect(|&(pool, amount)| add(&mut self.refunded[pool as usize], amount));
    }

    /// What is left without `some` of its frames.
    pub fn without(self, some: Self) -> Self {
        let less =
            |all: [u32; 2], some: [u32; 2]| [0, 1].map(|pool| all[pool].wrapping_sub(some[pool]));
        let (paid, refunded) = (less(self.paid, some.paid), less(self.refunded, some.refunded));
        Self { counted: self.counted.wrapping_sub(some.counted), paid, refunded }
    }
}
