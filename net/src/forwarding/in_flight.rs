//! Finds memory that a program uses while a request has it.

use std::ops::Range;

use rankwise_core::{runtime::BoundRequest, types::Memory};
use xxhash_rust::xxh3::xxh3_64;

/// A request's memory as it was at the start: what it only reads, and what it may write.
pub(super) struct Snapshot {
    /// Sorted.
    addresses: [Vec<Range<usize>>; 2],
    hashes: [u64; 2],
}

impl Snapshot {
    pub fn of(request: &BoundRequest<'_>, only_reads: bool) -> Self {
        let [mut reads, mut writes] = request.memory().map(addresses);
        if only_reads && reads.is_empty() {
            std::mem::swap(&mut reads, &mut writes);
        }
        Self { addresses: [reads, writes], hashes: hashes(request) }
    }

    /// Whether either writes what the other uses.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        let ([reads, writes], [other_reads, other_writes]) = (&self.addresses, &other.addresses);
        overlap(writes, other_writes)
            || overlap(writes, other_reads)
            || overlap(reads, other_writes)
    }

    /// Which of its buffers has changed. Results are written only at the end, so the program has done that.
    pub fn changed(&self, request: &BoundRequest<'_>) -> Option<&'static str> {
        let now = hashes(request);
        (0..2)
            .find(|&nth| now[nth] != self.hashes[nth])
            .map(|nth| if nth == 0 || self.addresses[1].is_empty() { "send" } else { "receive" })
    }
}

fn hashes(request: &BoundRequest<'_>) -> [u64; 2] {
    request.memory().map(|memory| match memory {
        Memory::Host(bytes) => xxh3_64(bytes),
        other => xxh3_64(&other.pack()),
    })
}

fn addresses(memory: Memory<&[u8]>) -> Vec<Range<usize>> {
    let mut all = match memory {
        Memory::Host(bytes) => {
            let Range { start, end } = bytes.as_ptr_range();
            Vec::from_iter(Some(start.addr()..end.addr()))
        }
        Memory::Scattered(runs) => runs.addresses(),
        Memory::Device(_) | Memory::Absent => Vec::new(),
    };
    all.retain(|range| !range.is_empty());
    all.sort_unstable_by_key(|range| range.start);
    all
}

fn overlap(mut one: &[Range<usize>], mut other: &[Range<usize>]) -> bool {
    while let ([first, rest @ ..], [other_first, other_rest @ ..]) = (one, other) {
        match (first.end <= other_first.start, other_first.end <= first.start) {
            (true, _) => one = rest,
            (_, true) => other = other_rest,
            _ => return true,
        }
    }
    false
}
