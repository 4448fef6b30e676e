//! Joins a [`Carrier`] to an endpoint and a [`DeviceApi`]: turns steps into addresses, and commands
//! into queued work and frames.

use std::{
    cell::Cell,
    collections::{BTreeMap, VecDeque, btree_map::Entry},
};

use rankwise_core::{
    Rank,
    plan::{Effect, Geometry, Run, Space, Span, Step, Store},
    proto::{CallId, Endpoint, Event, Landing, Task, Token, Transfer},
    runtime::{Device, DeviceFrame, Submission},
    types::DeviceSpan,
    wire,
    wire::{Frame, Header, MessageId},
};

use crate::{
    carrier::{Capacities, Carrier, Command, Part, Path, Place, Pool, Slot, Source},
    device::{DeviceApi, Fallible, Work, failure},
    note::Note,
};

/// Shared slots are large, as processes take turns on a device. Pinned ones are small, so that
/// copying, sending and reducing overlap. A slot is allocated when it is first needed.
pub const CAPACITIES: Capacities = [(32 << 20, 4), (1 << 20, 8), (1 << 20, 8)];

thread_local! {
    static SLOWEST_PATH: Cell<Option<Path>> = const { Cell::new(None) };
}

/// The slowest path on which this thread has sent since it last asked. Falling back is quiet, so
/// tests and benchmarks need this to know what they have measured.
pub fn take_slowest_path() -> Option<Path> {
    SLOWEST_PATH.take()
}

/// A [`Device`] on any [`DeviceApi`].
pub struct DevicePlane<D: DeviceApi> {
    device: D,
    rank: Rank,
    capacities: Capacities,
    carrier: Carrier,
    /// By slot, and whether it is pinned.
    slots: BTreeMap<(Slot, bool), u64>,
    /// The address and bytes of each [`Store`]. Scratch is kept from call to call.
    stores: [(u64, usize); 3],
    call: Option<CallId>,
    /// The encoded frame of each send.
    frames: BTreeMap<Token, Vec<u8>>,
    /// The step of each message that has begun to arrive.
    arriving: BTreeMap<(Rank, MessageId), Token>,
    /// The part that each inbound slot is taken by, and where that is being received.
    filling: BTreeMap<u32, (Part, Room)>,
    outgoing: VecDeque<DeviceFrame>,
}

#[derive(Clone, Copy)]
enum Room {
    Pinned(u64),
    /// The slot's twin in device memory.
    OnDevice(u64),
    InPlace(u64),
}

impl<D: DeviceApi> DevicePlane<D> {
    /// The plane of `rank`. Slots must be multiples of 16 bytes, so that no element is split.
    pub fn new(device: D, rank: Rank, capacities: Capacities, first_path: Path) -> Self {
        Self {
            device,
            rank,
            capacities,
            carrier: Carrier::new(capacities, first_path),
            slots: BTreeMap::new(),
            stores: [(0, 0); 3],
            call: None,
            frames: BTreeMap::new(),
            arriving: BTreeMap::new(),
            filling: BTreeMap::new(),
            outgoing: VecDeque::new(),
        }
    }

    fn bind(&mut self, geometry: &Geometry, buffers: [Option<DeviceSpan>; 2]) -> Fallible {
        self.device.begin();
        for (store, span) in self.stores.iter_mut().zip(buffers) {
            *store = span.map_or((0, 0), |span| (span.address(), span.bytes()));
        }
        let needed = geometry.scratch_len * geometry.call.working_width();
        let scratch = &mut self.stores[Store::Scratch as usize];
        if needed > scratch.1 {
            // Freeing the old would wait for the whole device. Doubling bounds what is kept.
            let bytes = needed.next_power_of_two();
            *scratch = (self.device.allocate(bytes, false)?, bytes);
        }
        Ok(())
    }

    fn end(&mut self) {
        self.call = None;
        self.device.end();
        self.carrier.end();
        self.frames.clear();
        self.arriving.clear();
        self.filling.clear();
        self.outgoing.clear();
    }

    fn send(&mut self, endpoint: &Endpoint, to: Rank, header: &Header, token: Token) {
        let Some(task) = endpoint.task(token) else { return };
        wire::encode(&Frame::Message(*header), self.frames.entry(token).or_default());
        let may_map = self.carrier.path(to) <= Path::Mapped;
        let pieces =
            self.stretches(task, [task.step.span()]).into_iter().map(|(count, [address])| {
                let is_mappable = may_map && self.device.is_mappable(address);
                (Source { address, is_mappable }, count * task.geometry.call.working_width())
            });
        self.carrier.send(to, token, pieces);
    }

    /// Carries out the carrier's commands, and feeds it passed fences, until it has none left.
    fn work(&mut self, endpoint: &mut Endpoint) -> Fallible {
        loop {
            while let Some(command) = self.carrier.poll() {
                self.carry_out(endpoint, command)?;
            }
            if !(self.carrier.is_busy() && self.device.pass_fence(false)?) {
                return Ok(());
            }
            self.carrier.handle_fence();
        }
    }

    fn carry_out(&mut self, endpoint: &mut Endpoint, command: Command) -> Fallible {
        if let Command::Write { part: Part { peer, .. }, .. } | Command::Receipt { to: peer, .. } =
            command
        {
            SLOWEST_PATH.set(SLOWEST_PATH.get().max(Some(self.carrier.path(peer))));
        }
        match command {
            Command::Apply(token) => {
                endpoint.task(token).map_or(Ok(()), |task| self.enqueue_local(task))?
            }
            Command::Pack { address, bytes, slot } => {
                let into = self.address_of(Place::Slot(slot))?;
                self.enqueue(Work::Copy { from: address, into, bytes })?;
            }
            Command::Land { part, from } => {
                let from = self.address_of(from)?;
                endpoint
                    .task(part.token)
                    .map_or(Ok(()), |task| self.enqueue_landing(task, part, from))?;
            }
            Command::Fence => self.device.fence()?,
            Command::Write { number, part: Part { peer, token, offset, bytes }, from } => {
                let is_on_device = matches!(from, Place::Address(_));
                let note = Note::Write { frame: &self.frames[&token], offset, is_on_device };
                self.outgoing.push_back(device_frame(peer, &note, Some((number, bytes)))?);
            }
            Command::Lend { number, part: Part { peer, token, offset, bytes }, from, path } => {
                let address = self.address_of(from)?;
                let description = &self.device.lend(address, path)?;
                let note =
                    Note::Lend { frame: &self.frames[&token], offset, bytes, number, description };
                self.outgoing.push_back(device_frame(peer, &note, None)?);
            }
            Command::Return { to, number } => {
                self.outgoing.push_back(device_frame(to, &Note::Return(number), None)?)
            }
            Command::Refuse { to, number } => {
                self.outgoing.push_back(device_frame(to, &Note::Refuse(number), None)?)
            }
            Command::Receipt { to, number } => {
                self.outgoing.push_back(device_frame(
                    to,
                    &Note::Receipt(number),
                    Some((number, 0)),
                )?);
            }
            Command::Done(token) => {
                self.frames.remove(&token);
                self.arriving.retain(|_, arriving| *arriving != token);
                endpoint.handle(Event::Done(Transfer::Step(token)));
            }
        }
        Ok(())
    }

    fn enqueue_local(&mut self, task: Task<'_>) -> Fallible {
        let Step::Local { from, into, effect } = task.step else { return Ok(()) };
        let call = &task.geometry.call;
        let (kind, ranks, terms) =
            ((call.element, call.operation), task.geometry.ranks, task.geometry.terms());
        for (count, [from, into, own]) in
            self.stretches(task, [from, into, own_operand(into, effect)])
        {
            self.enqueue(match effect {
                Effect::Copy => Work::Copy { from, into, bytes: count * call.working_width() },
                Effect::Import => Work::Import { kind, from, into, count, ranks },
                Effect::Export => Work::Export { kind, from, into, count, ranks, terms },
                Effect::Fold(_) | Effect::FoldWithInput(_) => {
                    Work::Fold { kind, own, incoming: from, into, count }
                }
            })?;
        }
        Ok(())
    }

    fn enqueue_landing(&mut self, task: Task<'_>, part: Part, from: u64) -> Fallible {
        let Step::Recv { into, effect, .. } = task.step else { return Ok(()) };
        let call = &task.geometry.call;
        let (kind, width) = ((call.element, call.operation), call.working_width());
        let mut start = 0;
        for (count, [into, own]) in self.stretches(task, [into, own_operand(into, effect)]) {
            let shared =
                start.max(part.offset)..(start + count * width).min(part.offset + part.bytes);
            if !shared.is_empty() {
                let (skipped, bytes) = ((shared.start - start) as u64, shared.len());
                let (from, into, own) =
                    (from + (shared.start - part.offset) as u64, into + skipped, own + skipped);
                self.enqueue(match effect {
                    Effect::Copy => Work::Copy { from, into, bytes },
                    _ => Work::Fold { kind, own, incoming: from, into, count: bytes / width },
                })?;
            }
            start += count * width;
        }
        Ok(())
    }

    fn enqueue(&mut self, work: Work) -> Fallible {
        // SAFETY: the ranges come from the geometry, whose buffers the communicator has checked
        // and whose steps do not conflict, or from slots and loans that the carrier holds until the
        // fence that follows. The caller's buffers stay borrowed until `end`, which waits.
        unsafe { self.device.enqueue(work) }
    }

    /// The element counts and addresses of the stretches over which all `spans` are unbroken.
    fn stretches<const N: usize>(
        &self,
        task: Task<'_>,
        spans: [Span; N],
    ) -> Vec<(usize, [u64; N])> {
        let mut merged: Vec<[Run; N]> = Vec::new();
        for index in 0..spans[0].count {
            let runs = spans.map(|span| task.geometry.run(span, index, task.slice));
            let continues = |(last, next): (&Run, &Run)| {
                (last.store, last.start + last.len) == (next.store, next.start)
            };
            match merged.last_mut() {
                _ if runs[0].len == 0 => {}
                Some(last) if last.iter().zip(&runs).all(continues) => {
                    last.iter_mut().for_each(|run| run.len += runs[0].len)
                }
                _ => merged.push(runs),
            }
        }
        let address =
            |run: Run| self.stores[run.store as usize].0 + task.geometry.bytes_of(run).start as u64;
        merged.into_iter().map(|runs| (runs[0].len, runs.map(address))).collect()
    }

    fn address_of(&mut self, place: Place) -> Fallible<u64> {
        match place {
            Place::Address(address) => Ok(address),
            Place::Slot(slot) => self.slot_address(slot, slot.0 != Pool::Shared),
        }
    }

    fn slot_address(&mut self, slot @ (pool, _): Slot, is_pinned: bool) -> Fallible<u64> {
        Ok(match self.slots.entry((slot, is_pinned)) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                *new.insert(self.device.allocate(self.capacities[pool as usize].0, is_pinned)?)
            }
        })
    }

    /// Where a part belongs, if it is only to be copied, and to one stretch.
    fn place_of(&self, task: Task<'_>, part: Part) -> Option<u64> {
        let Step::Recv { into, effect: Effect::Copy, .. } = task.step else { return None };
        let mut end = 0;
        self.stretches(task, [into]).into_iter().find_map(|(count, [address])| {
            let start = end;
            end += count * task.geometry.call.working_width();
            let skipped = part.offset.checked_sub(start)?;
            (part.offset + part.bytes <= end).then_some(address + skipped as u64)
        })
    }

    fn take_note(
        &mut self,
        endpoint: &mut Endpoint,
        from: Rank,
        note: &[u8],
        bytes: usize,
    ) -> Fallible<Option<u32>> {
        match postcard::from_bytes(note).map_err(|_| format!("rank {from} sent a garbled note"))? {
            Note::Write { frame, offset, is_on_device } => {
                if bytes > self.capacities[Pool::Inbound as usize].0 {
                    return Err(format!("rank {from} sent more than a slot holds"));
                }
                if let Some(part) = self.part(endpoint, from, frame, offset, bytes)? {
                    return self.room_for(endpoint, part, is_on_device).map(Some);
                }
            }
            Note::Lend { frame, offset, bytes, number, description } => {
                if let Some(part) = self.part(endpoint, from, frame, offset, bytes)? {
                    // Earlier fences go first, as the loan is held only until the next.
                    self.work(endpoint)?;
                    self.carrier.handle_loan(number, part, self.device.borrow(description, bytes));
                    self.work(endpoint)?;
                }
            }
            Note::Return(number) => self.carrier.handle_return(number),
            Note::Refuse(number) => self.carrier.handle_refusal(number),
            Note::Receipt(number) => self.carrier.handle_receipt(from, number),
        }
        Ok(None)
    }

    /// Shows the endpoint a message's frame when its first part comes. `None` if it is not wanted.
    fn part(
        &mut self,
        endpoint: &mut Endpoint,
        peer: Rank,
        mut frame: &[u8],
        offset: usize,
        bytes: usize,
    ) -> Fallible<Option<Part>> {
        let garbled = || format!("rank {peer} sent a part that is not within its message");
        let Ok(frame @ Frame::Message(Header { id, bytes: total, .. })) = wire::decode(&mut frame)
        else {
            return Err(garbled());
        };
        let token = match self.arriving.entry((peer, id)) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(first) => {
                let Landing::Place(Transfer::Step(token)) =
                    endpoint.handle(Event::Frame(peer, &frame))
                else {
                    return Ok(None);
                };
                self.carrier.expect(peer, token, total);
                *first.insert(token)
            }
        };
        let width = endpoint.task(token).map_or(1, |task| task.reduced_width());
        let fits = offset.checked_add(bytes).is_some_and(|end| end <= total);
        let is_whole = offset.is_multiple_of(width) && bytes.is_multiple_of(width);
        if fits && is_whole {
            Ok(Some(Part { peer, token, offset, bytes }))
        } else {
            Err(garbled())
        }
    }

    fn room_for(
        &mut self,
        endpoint: &mut Endpoint,
        part: Part,
        is_on_device: bool,
    ) -> Fallible<u32> {
        loop {
            self.work(endpoint)?;
            if let Some(slot @ (_, number)) = self.carrier.take_inbound() {
                let task = endpoint.task(part.token);
                let room = match task.and_then(|task| self.place_of(task, part)) {
                    _ if !is_on_device => Room::Pinned(self.slot_address(slot, true)?),
                    Some(address) => Room::InPlace(address),
                    None => Room::OnDevice(self.slot_address(slot, false)?),
                };
                self.filling.insert(number, (part, room));
                return Ok(number);
            }
            // Only this rank's own queue is waited for, so this cannot deadlock.
            self.device.pass_fence(true)?;
            self.carrier.handle_fence();
        }
    }

    /// Turns a device's complaint into the failure of the call.
    fn settle<T>(&self, endpoint: &mut Endpoint, outcome: Fallible<T>) -> Option<T> {
        outcome.map_err(|problem| endpoint.handle(Event::Abort(failure(self.rank, &problem)))).ok()
    }

    fn is_running(&self, endpoint: &Endpoint) -> bool {
        self.call.is_some_and(|call| endpoint.geometry(call).is_some())
    }
}

impl<D: DeviceApi> Device for DevicePlane<D> {
    fn begin(&mut self, endpoint: &mut Endpoint, call: CallId, buffers: [Option<DeviceSpan>; 2]) {
        self.call = Some(call);
        let bound = endpoint.geometry(call).map_or(Ok(()), |geometry| self.bind(geometry, buffers));
        self.settle(endpoint, bound);
    }

    fn submit(&mut self, endpoint: &mut Endpoint, submission: Submission<'_>) -> Option<u32> {
        match submission {
            Submission::Apply(token) => self.carrier.apply(token),
            Submission::Send { to, header, token, has_device_link } => {
                if has_device_link {
                    self.carrier.add_device_link(to);
                }
                self.send(endpoint, to, header, token);
            }
            Submission::Sent(device_frame) => self.carrier.handle_sent(device_frame),
            Submission::Arrived(from, note, bytes) if self.is_running(endpoint) => {
                let taken = self.take_note(endpoint, from, note, bytes);
                return self.settle(endpoint, taken).flatten();
            }
            Submission::Arrived(..) => {}
            Submission::Filled(number) => {
                let (part, room) = self.filling.remove(&number)?;
                let from = match room {
                    Room::Pinned(address) | Room::OnDevice(address) => {
                        Some(Place::Address(address))
                    }
                    Room::InPlace(_) => None,
                };
                self.carrier.handle_written(part, (Pool::Inbound, number), from);
            }
            Submission::End => self.end(),
        }
        None
    }

    fn poll(&mut self, endpoint: &mut Endpoint) -> Option<DeviceFrame> {
        if self.outgoing.is_empty() && self.is_running(endpoint) {
            let worked = self.work(endpoint);
            self.settle(endpoint, worked);
        }
        self.outgoing.pop_front()
    }

    fn is_busy(&self) -> bool {
        self.carrier.is_busy()
    }

    fn payload(&self, device_frame: u64) -> &[u8] {
        let Some((Place::Slot(slot), bytes)) = self.carrier.written(device_frame) else {
            return &[];
        };
        &self.device.pinned(self.slots[&(slot, true)])[..bytes]
    }

    fn room(&mut self, room: u32) -> Option<&mut [u8]> {
        let &(part, Room::Pinned(address)) = self.filling.get(&room)? else { return None };
        Some(&mut self.device.pinned_mut(address)[..part.bytes])
    }

    fn payload_address(&self, device_frame: u64) -> Option<u64> {
        let (Place::Address(address), _) = self.carrier.written(device_frame)? else { return None };
        Some(address)
    }

    fn room_address(&self, room: u32) -> Option<u64> {
        let (_, Room::OnDevice(address) | Room::InPlace(address)) = self.filling.get(&room)? else {
            return None;
        };
        Some(*address)
    }

    fn needs(&self, peer: Rank) -> bool {
        self.carrier.needs(peer)
    }

    fn drain(&mut self) {
        self.device.drain();
    }
}

// A simulated rank that crashes, or a panic, drops its plane in mid-call.
impl<D: DeviceApi> Drop for DevicePlane<D> {
    fn drop(&mut self) {
        if self.call.is_some() {
            self.device.end();
        }
    }
}

/// Where the other operand of `effect` is, when it lands on `into`.
fn own_operand(into: Span, effect: Effect) -> Span {
    if matches!(effect, Effect::FoldWithInput(_)) { into.within(Space::Input) } else { into }
}

fn device_frame(to: Rank, note: &Note<'_>, payload: Option<(u64, usize)>) -> Fallible<DeviceFrame> {
    Ok(DeviceFrame {
        to,
        note: postcard::to_stdvec(note).map_err(|error| error.to_string())?,
        payload,
    })
}
