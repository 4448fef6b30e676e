//! The textbook network: `n` bytes take latency + `n` / bandwidth, through one full-duplex port a
//! rank. Only payloads take up a port; a bare frame takes the latency alone.

use std::collections::HashMap;

use rand_chacha::{
    ChaCha8Rng,
    rand_core::{Rng, SeedableRng},
};
use rankwise_core::Rank;

use crate::{
    Cluster, Fault,
    agenda::{Time, time_of},
};

/// Reordering delays a frame by at least up to this, so that it works on an instant network too.
const LEAST_SHUFFLE: Time = 1_000_000;

pub(crate) struct Network {
    latency: Time,
    picoseconds_per_byte: f64,
    ports: Vec<Port>,
    random: ChaCha8Rng,
    jitter: Time,
    reorders: bool,
    /// Under jitter, when the last frame of each link arrives, so that none overtakes it.
    last_on_link: HashMap<(Rank, Rank), Time>,
}

#[derive(Clone, Copy, Default)]
struct Port {
    sending_until: Time,
    receiving_until: Time,
    /// When the last of the frames that this rank has sent arrives.
    last_arrival: Time,
}

impl Network {
    pub fn new(cluster: &Cluster) -> Self {
        let jitters = cluster.faults.iter().filter_map(|fault| match fault {
            Fault::Jitter(most) => Some(time_of(*most)),
            _ => None,
        });
        Self {
            latency: time_of(cluster.latency),
            picoseconds_per_byte: 8e12 / cluster.bits_per_second,
            ports: vec![Port::default(); cluster.ranks],
            random: ChaCha8Rng::seed_from_u64(cluster.seed),
            jitter: jitters.max().unwrap_or(0),
            reorders: cluster.faults.contains(&Fault::Reorder),
            last_on_link: HashMap::new(),
        }
    }

    /// Queues `bytes` at the port of `from`, and returns when they begin to leave it.
    pub fn queue(&mut self, now: Time, from: Rank, bytes: usize) -> Time {
        if bytes == 0 {
            return now;
        }
        let start = now.max(self.ports[from].sending_until);
        self.ports[from].sending_until = start + self.time_on_wire(bytes);
        start
    }

    /// For `bytes` that begin to leave `now`: when they have left, and when they have arrived.
    pub fn transmit(&mut self, now: Time, from: Rank, to: Rank, bytes: usize) -> (Time, Time) {
        let on_wire = self.time_on_wire(bytes);
        let mut arrival = now + self.latency;
        if bytes > 0 {
            arrival = arrival.max(self.ports[to].receiving_until) + on_wire;
            self.ports[to].receiving_until = arrival;
        }
        if self.jitter > 0 {
            arrival += self.up_to(self.jitter);
            let last = self.last_on_link.entry((from, to)).or_default();
            arrival = arrival.max(*last);
            *last = arrival;
        }
        if self.reorders {
            arrival += self.up_to((4 * (self.latency + on_wire)).max(LEAST_SHUFFLE));
        }
        let port = &mut self.ports[from];
        port.last_arrival = port.last_arrival.max(arrival);
        (now + on_wire, arrival)
    }

    /// When peers learn that `rank` has gone: after everything that it sent.
    pub fn closure_arrival(&self, now: Time, rank: Rank) -> Time {
        (now + self.latency).max(self.ports[rank].last_arrival)
    }

    fn time_on_wire(&self, bytes: usize) -> Time {
        (bytes as i64 as f64 * self.picoseconds_per_byte + 0.5) as i64 as Time
    }

    /// Scaled by hand, as only the generator's raw stream is the same in all its versions.
    fn up_to(&mut self, most: Time) -> Time {
        (most * Time::from(self.random.next_u32())) >> 32
    }
}
