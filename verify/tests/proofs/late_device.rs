//! The whole device plane in the simulator, on a pretend device whose work is done late.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, Mutex},
    time::Duration,
};

use bytemuck::Pod;
use rankwise_core::{
    Collective, Communicator, ErrorKind, Rank, Result, bf16,
    op::{Avg, Operator, Reducer, Side, Sum},
    runtime::{Device, DeviceContext, Marker},
    types::{Buffer, BufferMut, DeviceSpan, Element, Limits, Memory, Queue, StreamOrder},
};
use rankwise_gpu::{
    carrier::Path,
    device::{DeviceApi, Fallible, Kind, Work},
    plane::{DevicePlane, take_slowest_path},
};
use rankwise_sim::{Cluster, Fault};
use verify::summarise;

use crate::reference::{Case, awkward, every_algorithm, scramble};

/// Addresses from here on are a rank's own pinned memory.
const PINNED: u64 = 1 << 40;

/// One device's memory, which is never reused, and the fastest path that its ranks accept.
#[derive(Clone, Debug)]
struct Card {
    memory: Arc<Mutex<Vec<u8>>>,
    fastest: Path,
}

impl Card {
    fn place(&self, bytes: &[u8]) -> u64 {
        let mut memory = self.memory.lock().unwrap();
        let start = memory.len().next_multiple_of(16);
        memory.resize(start, 0);
        memory.extend(bytes);
        start as u64
    }

    fn upload<T: Pod>(&self, data: &[T]) -> OnCard<T> {
        let address = self.place(bytemuck::cast_slice(data));
        // SAFETY: the card's memory is a `Vec` whose accesses are all checked.
        OnCard(
            unsafe { DeviceSpan::new(address, size_of_val(data), Arc::new(self.clone())) },
            Default::default(),
        )
    }

    fn download<T: Pod>(&self, OnCard(span, _): &OnCard<T>) -> Vec<T> {
        self.with(span.address(), span.bytes(), |bytes| bytemuck::pod_collect_to_vec(bytes))
    }

    fn with<T>(&self, address: u64, bytes: usize, access: impl FnOnce(&mut [u8]) -> T) -> T {
        access(&mut self.memory.lock().unwrap()[address as usize..][..bytes])
    }
}

impl Queue for Card {
    fn handles(&self) -> [usize; 2] {
        [0, 0]
    }

    fn has_buffer(&self) -> bool {
        true
    }

    fn order(&self) -> StreamOrder {
        StreamOrder::Earlier
    }

    fn duplicate(&self, span: &DeviceSpan, _: bool) -> Result<DeviceSpan> {
        Ok(self.upload(&self.with(span.address(), span.bytes(), |bytes| bytes.to_vec())).0)
    }

    fn open(&self, rank: Rank, _: bool) -> Result<Box<dyn std::any::Any>> {
        Ok(Box::new(
            Box::new(Context { card: self.clone(), rank, markers: 0 }) as Box<dyn DeviceContext>
        ))
    }
}

struct Context {
    card: Card,
    rank: Rank,
    markers: usize,
}

/// A marker that is reached after so many looks.
struct Looks(u64);

impl DeviceContext for Context {
    fn new_device(&mut self) -> Result<Box<dyn Device>> {
        let (card, rank) = (self.card.clone(), self.rank);
        let device = Late {
            card,
            pinned: BTreeMap::new(),
            queue: VecDeque::new(),
            passed_fences: 0,
            looks: rank,
        };
        Ok(Box::new(DevicePlane::new(device, rank, [(96, 2), (48, 2), (48, 2)], Path::Direct)))
    }

    fn mark(&mut self, _: &dyn Queue, _: Duration) -> Result<Box<dyn Marker>> {
        self.markers += 1;
        Ok(Box::new(Looks(scramble(self.rank, self.markers) % 13)))
    }

    fn holds_a_queue(&self) -> bool {
        false
    }

    fn heartbeat(&mut self) -> Result<()> {
        Ok(())
    }

    fn read(&mut self, span: &DeviceSpan, offset: usize, into: &mut [u8]) -> Result<()> {
        self.card
            .with(span.address() + offset as u64, into.len(), |bytes| into.copy_from_slice(bytes));
        Ok(())
    }

    fn write(&mut self, span: &DeviceSpan, offset: usize, from: &[u8]) -> Result<()> {
        self.card
            .with(span.address() + offset as u64, from.len(), |bytes| bytes.copy_from_slice(from));
        Ok(())
    }
}

impl Marker for Looks {
    fn is_reached(&mut self) -> Result<bool> {
        self.0 = self.0.saturating_sub(1);
        Ok(self.0 == 0)
    }
}

/// Does queued work only when a fence is waited for, or has been looked at several times.
struct Late {
    card: Card,
    pinned: BTreeMap<u64, Vec<u8>>,
    /// `None` is a fence.
    queue: VecDeque<Option<Work>>,
    passed_fences: usize,
    looks: usize,
}

impl Late {
    fn with<T>(&mut self, address: u64, bytes: usize, access: impl FnOnce(&mut [u8]) -> T) -> T {
        match self.pinned.range_mut(..=address).next_back() {
            Some((start, slot)) => access(&mut slot[(address - start) as usize..][..bytes]),
            None => self.card.with(address, bytes, access),
        }
    }

    fn carry_out(&mut self, work: Work) {
        let kernel = |(element, _): Kind| -> (&dyn Reducer, usize, usize) {
            match element {
                Element::Bf16 => (Operator::<bf16>::reducer(&Avg), 2, 4),
                _ => (Operator::<u64>::reducer(&Sum), 8, 8),
            }
        };
        let mut read = |address, bytes| self.with(address, bytes, |bytes| bytes.to_vec());
        let (into, result) = match work {
            Work::Copy { from, into, bytes } => (into, read(from, bytes)),
            Work::Fold { kind, own, incoming, into, count } => {
                let (reducer, _, wide) = kernel(kind);
                let mut result = read(own, count * wide);
                reducer.fold(&mut result, &read(incoming, count * wide), Side::Right).unwrap();
                (into, result)
            }
            Work::Import { kind, from, into, count, ranks } => {
                let ((reducer, narrow, wide), mut result) = (kernel(kind), Vec::new());
                result.resize(count * wide, 0);
                reducer.widen(&read(from, count * narrow), &mut result, ranks);
                (into, result)
            }
            Work::Export { kind, from, into, count, ranks, terms } => {
                let ((reducer, narrow, wide), mut result) = (kernel(kind), Vec::new());
                result.resize(count * narrow, 0);
                reducer.narrow(&read(from, count * wide), &mut result, ranks, terms);
                (into, result)
            }
        };
        self.with(into, result.len(), |bytes| bytes.copy_from_slice(&result));
    }
}

impl DeviceApi for Late {
    fn begin(&mut self) {}

    fn drain(&mut self) {
        while let Some(next) = self.queue.pop_front() {
            self.passed_fences += usize::from(next.map(|work| self.carry_out(work)).is_none());
        }
    }

    fn end(&mut self) {
        self.drain();
        self.passed_fences = 0;
    }

    fn allocate(&mut self, bytes: usize, is_pinned: bool) -> Fallible<u64> {
        if !is_pinned {
            return Ok(self.card.place(&vec![0xee; bytes]));
        }
        let address = PINNED * (1 + self.pinned.len() as u64);
        self.pinned.insert(address, vec![0xee; bytes]);
        Ok(address)
    }

    fn pinned(&self, address: u64) -> &[u8] {
        &self.pinned[&address]
    }

    fn pinned_mut(&mut self, address: u64) -> &mut [u8] {
        self.pinned.get_mut(&address).unwrap()
    }

    unsafe fn enqueue(&mut self, work: Work) -> Fallible {
        self.queue.push_back(Some(work));
        Ok(())
    }

    fn fence(&mut self) -> Fallible {
        self.queue.push_back(None);
        Ok(())
    }

    fn pass_fence(&mut self, wait: bool) -> Fallible<bool> {
        if self.passed_fences > 0 {
            self.passed_fences -= 1;
            return Ok(true);
        }
        self.looks += 1;
        if !wait && !scramble(self.looks, self.looks).is_multiple_of(5) {
            return Ok(false);
        }
        while let Some(next) = self.queue.pop_front() {
            let Some(work) = next else { return Ok(true) };
            self.carry_out(work);
        }
        Ok(false)
    }

    fn is_mappable(&mut self, address: u64) -> bool {
        scramble(address as usize, 1).is_multiple_of(2)
    }

    fn lend(&mut self, address: u64, path: Path) -> Fallible<Vec<u8>> {
        Ok(if path >= self.card.fastest { address.to_le_bytes().into() } else { Vec::new() })
    }

    fn borrow(&mut self, description: &[u8], _: usize) -> Option<u64> {
        description.try_into().ok().map(u64::from_le_bytes)
    }
}

struct OnCard<T>(DeviceSpan, std::marker::PhantomData<T>);

impl<T: Pod> Buffer for OnCard<T> {
    type Element = T;

    fn element_count(&self) -> usize {
        self.0.bytes() / size_of::<T>()
    }

    fn memory(&self) -> Memory<&[u8]> {
        Memory::Device(self.0.clone())
    }
}

impl<T: Pod> BufferMut for OnCard<T> {
    fn memory_mut(&mut self) -> Memory<&mut [u8]> {
        Memory::Device(self.0.clone())
    }
}

/// What [`Case::call`] gives on the card. Its buffers are scribbled on as soon as the call returns.
fn call<T: Pod>(
    card: &Card,
    comm: &Communicator,
    case: Case,
    value: impl Fn(usize, usize) -> T,
    op: impl Operator<T>,
) -> Result<Vec<T>> {
    case.call_by(comm.rank(), value, |input, padded, output| {
        let [source, target] =
            [&*input, &*padded].map(|data| card.place(bytemuck::cast_slice(data)));
        let wrap = |address, count: usize| {
            // SAFETY: the card's memory is a `Vec` whose accesses are all checked.
            let span =
                unsafe { DeviceSpan::new(address, count * size_of::<T>(), Arc::new(card.clone())) };
            OnCard(span, Default::default())
        };
        let start = target + (output.start * size_of::<T>()) as u64;
        let result =
            case.invoke(comm, &wrap(source, input.len()), &mut wrap(start, output.len()), op);
        for (address, data) in [(source, input), (target, padded)] {
            card.with(address, size_of_val(data), |bytes| {
                bytemuck::cast_slice_mut(data).copy_from_slice(bytes);
                bytes.fill(0xdd);
            });
        }
        result
    })
}

fn cluster(ranks: usize, seed: u64) -> Cluster {
    // 256 bytes a slice on the device.
    let limits = Limits { slice_bytes: 1, window: 2, ..Limits::default() };
    Cluster::new(ranks).limits(limits).seed(seed).fault(Fault::Reorder)
}

#[test]
fn every_collective_is_right_on_every_path_when_work_is_done_late() {
    for fastest in [Path::Direct, Path::Mapped, Path::Link] {
        for ranks in 1..=5 {
            let card = Card { memory: Arc::default(), fastest };
            let report = cluster(ranks, 1).run(|comm| {
                for (collective, algorithm) in every_algorithm() {
                    for (count, is_in_place) in [(0, true), (3, false), (101, true), (101, false)] {
                        let (comm, root) = (
                            &comm.using(algorithm),
                            if collective.has_root() { ranks / 2 } else { 0 },
                        );
                        let case = Case { collective, ranks, root, count, is_in_place };
                        let due = case.expected(comm.rank(), scramble, u64::wrapping_add);
                        assert_eq!(
                            call(&card, comm, case, scramble, Sum)?,
                            due,
                            "{algorithm:?}, {case:?}"
                        );
                        let value = |rank, index| bf16::from_f32(awkward(rank, index));
                        let (device, host) =
                            (call(&card, comm, case, value, Avg)?, case.call(comm, value, Avg)?);
                        assert!(
                            device
                                .iter()
                                .map(|mean| mean.to_bits())
                                .eq(host.iter().map(|mean| mean.to_bits())),
                            "{algorithm:?}, {case:?}"
                        );
                    }
                }
                Ok(())
            });
            assert_eq!(report.results, vec![Ok(()); ranks]);
            assert_eq!(take_slowest_path(), (ranks > 1).then_some(fastest));
        }
    }
    summarise(
        "device plane, simulated (tested, not proved): every algorithm on three paths at 1 to 5 ranks",
    );
}

#[test]
fn a_crash_at_any_moment_gives_the_right_answer_or_names_the_rank() {
    let case = Case {
        collective: Collective::Allreduce,
        ranks: 3,
        root: 0,
        count: 101,
        is_in_place: true,
    };
    for fastest in [Path::Direct, Path::Mapped, Path::Link] {
        for micros in 0..400 {
            let card = Card { memory: Arc::default(), fastest };
            let crash = Fault::Crash { rank: 1, at: Duration::from_micros(micros) };
            let report =
                cluster(3, micros).fault(crash).run(|comm| call(&card, comm, case, scramble, Sum));
            for result in report.results {
                match result {
                    Ok(sums) => assert_eq!(sums, case.expected(0, scramble, u64::wrapping_add)),
                    Err(error) => {
                        assert_eq!((error.kind(), error.ranks()), (ErrorKind::PeerLost, &[1][..]))
                    }
                }
            }
        }
    }
}

/// Calls of two groups, which the ranks start in different orders, among host calls and messages of both kinds.
fn many_at_once(card: &Card, comm: &Communicator) -> Result<()> {
    let (me, ranks, groups) = (comm.rank(), comm.size(), [comm.dup()?, comm.dup()?]);
    let values = |rank: usize, salt: usize| {
        Vec::from_iter((0..70).map(|index| scramble(rank, salt + index)))
    };
    let sums = |salt| {
        (0..ranks).fold(vec![0_u64; 70], |sums, rank| {
            sums.iter()
                .zip(values(rank, salt))
                .map(|(sum, value)| sum.wrapping_add(value))
                .collect()
        })
    };
    let (next, last) = ((me + 1) % ranks, (me + ranks - 1) % ranks);
    let (mut on_device, mut on_host) = (Vec::new(), Vec::new());
    for group in [me % 2, 1 - me % 2] {
        for salt in [10 * group, 10 * group + 1] {
            on_device.push((salt, groups[group].iallreduce(card.upload(&values(me, salt)), Sum)?));
            on_host.push((salt + 5, groups[group].iallreduce(values(me, salt + 5), Sum)?));
        }
    }
    // One tag for all, so that only their order tells them apart.
    drop(groups[0].isend(card.upload(&values(me, 100)), next, 0)?);
    drop(groups[0].isend(values(me, 200), next, 0)?);
    drop(groups[0].isend(card.upload(&values(me, 300)), next, 0)?);
    assert!(groups[0].irecv(card.upload(&[0_u64]), last, 1)?.cancel()?.is_none());
    let first = groups[0].irecv(card.upload(&[0_u64; 70]), last, 0)?;
    let second = groups[0].irecv(card.upload(&[0_u64; 70]), last, 0)?;
    assert_eq!(groups[0].recv_vec::<u64>(last, 0)?.0, values(last, 300));
    assert_eq!(card.download(&second.wait()?.0), values(last, 200));
    assert_eq!(card.download(&first.wait()?.0), values(last, 100));
    for (salt, request) in on_device {
        assert_eq!(card.download(&request.wait()?), sums(salt));
    }
    for (salt, request) in on_host {
        assert_eq!(request.wait()?, sums(salt));
    }
    // Leaving comes after these, though they have yet to start.
    drop(groups[1].iallreduce(card.upload(&values(me, 0)), Sum)?);
    drop(groups[1].isend(card.upload(&values(me, 400)), next, 0)?);
    if me == 0 {
        assert_eq!(
            card.download(&groups[1].iallreduce(card.upload(&values(me, 0)), Sum)?.wait()?),
            sums(0)
        );
    } else {
        drop(groups[1].iallreduce(card.upload(&values(me, 0)), Sum)?);
    }
    assert_eq!(groups[1].recv_vec::<u64>(last, 0)?.0, values(last, 400));
    Ok(())
}

#[test]
fn requests_on_the_device_and_on_the_host_keep_their_order_or_name_a_crashed_rank() {
    for (fastest, seed) in [Path::Direct, Path::Mapped, Path::Link].into_iter().cycle().zip(0..300)
    {
        let card = Card { memory: Arc::default(), fastest };
        let ranks = 2 + seed as usize % 2;
        assert_eq!(
            cluster(ranks, seed).run(|comm| many_at_once(&card, comm)).results,
            vec![Ok(()); ranks]
        );
        let crash = Fault::Crash { rank: 1, at: Duration::from_micros(3 * seed) };
        for error in cluster(ranks, seed)
            .fault(crash)
            .run(|comm| many_at_once(&card, comm))
            .results
            .into_iter()
            .filter_map(Result::err)
        {
            assert_eq!(
                (error.kind(), error.ranks()),
                (ErrorKind::PeerLost, &[1][..]),
                "{seed}: {error}"
            );
        }
    }
}
