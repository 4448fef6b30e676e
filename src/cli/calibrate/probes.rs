//! What two ranks find out by sending each other tagged messages, and one by reducing alone.

use std::{hint::black_box, time::Instant};

use rankwise::{
    Communicator, Result,
    op::{Operator, Sum},
    plan::Side,
};

use crate::cli::units::{median, microseconds};

/// The longest message.
pub const MOST_BYTES: usize = 16 << 20;
const TAG: u32 = 0;

/// The way between two ranks.
#[derive(Clone, Copy)]
pub struct Route {
    /// Half the round trip of a short message, with the overhead.
    pub one_way_us: f64,
    /// How long a short message keeps its sender busy.
    pub overhead_us: f64,
    /// Each way, while both are busy.
    pub bits_per_second: f64,
}

/// Measures the route between two ranks. All ranks call it, and the others stay off the network.
pub fn route(comm: &Communicator, [leader, follower]: [usize; 2]) -> Result<Route> {
    let mut found = [0.0; 3];
    if [leader, follower].contains(&comm.rank()) {
        let leads = comm.rank() == leader;
        let pair = Pair { comm, peer: if leads { follower } else { leader }, leads };
        let one_way_us = pair.one_way_us()?;
        found = [one_way_us, pair.overhead_us()?, pair.bits_per_second(one_way_us)?];
    }
    comm.broadcast(&mut found, leader)?;
    let [one_way_us, overhead_us, bits_per_second] = found;
    Ok(Route { one_way_us, overhead_us, bits_per_second })
}

/// One of two ranks that take the same steps. The times of the one that leads count.
struct Pair<'a> {
    comm: &'a Communicator,
    peer: usize,
    leads: bool,
}

impl Pair<'_> {
    fn one_way_us(&self) -> Result<f64> {
        // The first opens the link.
        self.volley(1)?;
        Ok(self.typical_us(20_000.0, || Ok(self.volley(1)?.1))? / 2.0)
    }

    fn overhead_us(&self) -> Result<f64> {
        // So few that neither the credit nor a socket's buffer runs out.
        const BURST: usize = 16;
        Ok(self.typical_us(5000.0, || Ok(self.volley(BURST)?.0))? / BURST as f64)
    }

    fn bits_per_second(&self, one_way_us: f64) -> Result<f64> {
        // Long enough to dwarf the latency, and the burst that a rate limiter lets through.
        let long_us = (100.0 * one_way_us).max(50_000.0);
        let (input, mut output) = (vec![1_u8; MOST_BYTES], vec![1_u8; MOST_BYTES]);
        let mut swap_us = |bytes: usize| {
            let (input, output) = (&input[..bytes], &mut output[..bytes]);
            let start = Instant::now();
            self.comm.sendrecv(input, self.peer, TAG, output, self.peer, TAG)?;
            self.longer_us(microseconds(start.elapsed()))
        };
        let mut bytes = 64 << 10;
        while swap_us(bytes)? < long_us && bytes < MOST_BYTES {
            bytes *= 2;
        }
        let time_us = self.typical_us(100_000.0, || swap_us(bytes))?;
        // A long message is announced and granted before it travels.
        let transfer_us = (time_us - 3.0 * one_way_us).max(time_us / 2.0);
        Ok(8e6 * bytes as f64 / transfer_us)
    }

    /// The leader sends `count` short messages and gets one back. Returns the time until they were
    /// sent, and until the answer came.
    fn volley(&self, count: usize) -> Result<(f64, f64)> {
        let send = || self.comm.send(&[0_u64], self.peer, TAG);
        let receive = || self.comm.recv(&mut [0_u64], self.peer, TAG).map(drop);
        let start = Instant::now();
        (0..count).try_for_each(|_| if self.leads { send() } else { receive() })?;
        let sent = start.elapsed();
        if self.leads { receive() } else { send() }?;
        Ok((microseconds(sent), microseconds(start.elapsed())))
    }

    /// The median of as many samples as add up to `budget_us`, within limits.
    fn typical_us(&self, budget_us: f64, mut sample: impl FnMut() -> Result<f64>) -> Result<f64> {
        const LEAST_SAMPLES: usize = 5;
        const MOST_SAMPLES: usize = 1000;
        let mut samples = (0..LEAST_SAMPLES).map(|_| sample()).collect::<Result<Vec<_>>>()?;
        let wanted = (budget_us / self.longer_us(median(samples.clone()))?) as usize;
        for _ in LEAST_SAMPLES..wanted.min(MOST_SAMPLES) {
            samples.push(sample()?);
        }
        Ok(median(samples))
    }

    /// The longer of both ranks' times, so that both decide alike.
    fn longer_us(&self, own_us: f64) -> Result<f64> {
        let mut other_us = [0.0];
        self.comm.sendrecv(&[own_us], self.peer, TAG, &mut other_us, self.peer, TAG)?;
        Ok(own_us.max(other_us[0]))
    }
}

/// How many bytes of `f32` this rank sums in a second, as a call does: a slice at a time, from a
/// buffer that has just been filled into one that is too long for the nearest caches.
pub fn reduced_bytes_per_second() -> f64 {
    const SLICE_BYTES: usize = 256 << 10;
    // As `f32`, these are ordinary numbers, near 0.01.
    let (mut own, incoming) = (vec![0x3c_u8; MOST_BYTES], vec![0x3c_u8; SLICE_BYTES]);
    let reducer = Operator::<f32>::reducer(&Sum);
    let times_us = own.chunks_mut(SLICE_BYTES).map(|slice| {
        let start = Instant::now();
        let _ = reducer.fold(black_box(slice), &incoming, Side::Right);
        microseconds(start.elapsed())
    });
    1e6 * SLICE_BYTES as f64 / median(times_us).max(0.001)
}
