//! What calls take from the heap, in all threads of a process whose ranks are threads.
#![cfg(target_os = "linux")]

#[path = "../../tests/suite/port.rs"]
mod port;

use std::{
    alloc::{GlobalAlloc, Layout, System},
    backtrace::Backtrace,
    fs,
    sync::{
        Barrier, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

use port::{Port, on_threads};
use rankwise_core::{Communicator, Result, op::Sum};
use rankwise_net::Transport;

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);
static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);
static PEAK_BYTES: AtomicUsize = AtomicUsize::new(0);
/// Has the next allocation say where it is.
static IS_TRACED: AtomicBool = AtomicBool::new(false);
/// The counts are the process's, so tests take turns.
static TURN: Mutex<()> = Mutex::new(());

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: `System` does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Relaxed);
        let live_bytes = LIVE_BYTES.fetch_add(layout.size(), Relaxed) + layout.size();
        PEAK_BYTES.fetch_max(live_bytes, Relaxed);
        if IS_TRACED.swap(false, Relaxed) {
            let trace = Backtrace::force_capture().to_string();
            eprintln!("{} bytes are allocated at\n{trace}", layout.size());
        }
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        LIVE_BYTES.fetch_sub(layout.size(), Relaxed);
        // SAFETY: as above.
        unsafe { System.dealloc(memory, layout) }
    }
}

/// It gets two buffers of one length, and the length of one rank's block.
type Call = fn(&Communicator, &[f32], &mut [f32], usize) -> Result<()>;

const CALLS: [(&str, Call); 5] = [
    ("allreduce", |comm, _, data, _| comm.allreduce(data, Sum)),
    ("broadcast", |comm, _, data, _| comm.broadcast(data, 0)),
    ("allgather", |comm, input, output, block| comm.allgather(&input[..block], output)),
    ("reduce-scatter", |comm, input, output, block| {
        comm.reduce_scatter(input, &mut output[..block], Sum)
    }),
    ("alltoall", |comm, input, output, _| comm.alltoall(input, output)),
];

/// More than a sender's credits, so that their return is included.
const CALLS_A_ROUND: usize = 600;
/// Pools grow with how far one rank gets ahead of another, which is chance, so the warm-up may be long.
const MOST_ROUNDS: usize = 8;

/// The allocations of all ranks in the first round that has none, or else in the last.
fn after_warm_up(comm: &Communicator, gate: &Barrier, call: Call, block: usize) -> usize {
    let input = vec![1.0; block * comm.size()];
    let mut output = input.clone();
    let count = || {
        gate.wait();
        let count = ALLOCATIONS.load(Relaxed);
        // All ranks must come to the same verdict, even if a background thread allocates just now.
        static AGREED: AtomicUsize = AtomicUsize::new(0);
        AGREED.fetch_max(count, Relaxed);
        gate.wait();
        AGREED.load(Relaxed)
    };
    let mut round = || {
        let before = count();
        (0..CALLS_A_ROUND).for_each(|_| call(comm, &input, &mut output, block).unwrap());
        count() - before
    };
    if (1..MOST_ROUNDS).any(|_| round() == 0) {
        return 0;
    }
    let allocations = round();
    if allocations > 0 {
        IS_TRACED.fetch_or(comm.rank() == 0, Relaxed);
        round();
        IS_TRACED.store(false, Relaxed);
    }
    allocations
}

#[test]
fn a_repeated_small_call_allocates_nothing() {
    let _turn = TURN.lock();
    let mut findings = Vec::new();
    for transport in [Transport::Shm, Transport::Tcp] {
        for size in [2, 4] {
            let (port, gate) = (Port::reserve(), Barrier::new(size));
            let cases = || CALLS.into_iter().flat_map(|call| [(call, 1), (call, 1024 / size)]);
            let by_rank = on_threads(size, |rank| {
                let comm = port.builder(rank, size).transport(transport).init().unwrap();
                let count = |((_, call), block)| after_warm_up(&comm, &gate, call, block);
                cases().map(count).collect::<Vec<_>>()
            });
            for (((name, _), block), count) in cases().zip(&by_rank[0]).filter(|case| *case.1 > 0) {
                let bytes = 4 * block * size;
                findings.push(format!("{name} of {bytes} B, {size} ranks, {transport}: {count}"));
            }
        }
    }
    assert!(findings.is_empty(), "allocations in {CALLS_A_ROUND} calls: {findings:#?}");
}

/// Each ring counts twice, once for each rank that maps it.
fn mapped_ring_bytes() -> usize {
    let bytes = |line: &str| {
        let mut ends = line.split(['-', ' ']).map(|at| usize::from_str_radix(at, 16).unwrap());
        let start = ends.next().unwrap();
        ends.next().unwrap() - start
    };
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    maps.lines().filter(|line| line.contains("/memfd:")).map(bytes).sum()
}

#[test]
#[ignore = "it needs 4 GiB"]
fn an_allreduce_of_a_gibibyte_takes_under_32_mebibytes_a_rank() {
    let _turn = TURN.lock();
    let buffers: Vec<_> = (0..4).map(|_| Mutex::new(vec![0.0_f32; 1 << 28])).collect();
    for (transport, size) in [Transport::Shm, Transport::Tcp].map(|t| [(t, 2), (t, 4)]).concat() {
        let (port, gate) = (Port::reserve(), Barrier::new(size));
        let before = LIVE_BYTES.load(Relaxed);
        PEAK_BYTES.store(before, Relaxed);
        let rings = on_threads(size, |rank| {
            let data = &mut buffers[rank].lock().unwrap()[..];
            data.fill(1.0);
            let comm = port.builder(rank, size).transport(transport).init().unwrap();
            comm.allreduce(data, Sum).unwrap();
            let rings = mapped_ring_bytes();
            gate.wait();
            assert!(data.iter().all(|&sum| sum == size as f32));
            rings
        });
        let rings = rings.into_iter().max().unwrap() / size;
        let heap = (PEAK_BYTES.load(Relaxed) - before) / size;
        println!("{transport}, {size} ranks: {heap} B of heap and {rings} B of rings a rank");
        assert!(heap + rings < 32 << 20);
    }
}
