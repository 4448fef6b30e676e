//! How messages get from one rank's device memory to another's: a pure machine.
//!
//! A message goes in parts. A part is either *written* to the link, from pinned memory or where it lies, or
//! *lent*: the receiver reads it where it lies, or in a slot that it was packed into. Each peer
//! starts on the fastest [`Path`], and a refusal moves it down to the next.
//!
//! A loan takes three notes: the loan, its return, and a receipt. Only the receipt lets the reader
//! trust what it read, as a lender whose call fails takes its memory back without waiting.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use rankwise_core::{Rank, proto::Token};

/// The ways to a peer, fastest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Path {
    /// It is a thread of this process, and reads by address.
    Direct,
    /// It is a process on this host, and maps the memory.
    Mapped,
    /// It is elsewhere, and the link to it takes device memory.
    DeviceLink,
    /// It is elsewhere.
    Link,
}

/// What a slot of staging is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Pool {
    /// Device memory that peers can map.
    Shared,
    /// Pinned memory on its way to a link.
    Outbound,
    /// Pinned memory on its way from one.
    Inbound,
}

/// One buffer of a pool.
pub type Slot = (Pool, u32);

/// The bytes of a pool's slots, and how many it has. Indexed by [`Pool`].
pub type Capacities = [(usize, u32); 3];

/// Where data is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Place {
    Address(u64),
    Slot(Slot),
}

/// Consecutive bytes of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Part {
    /// The other rank.
    pub peer: Rank,
    /// This rank's step.
    pub token: Token,
    /// Where in the message they begin.
    pub offset: usize,
    /// How many they are.
    pub bytes: usize,
}

/// Where a part that is to be sent lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Source {
    /// Its address.
    pub address: u64,
    /// Whether another process could map it.
    pub is_mappable: bool,
}

/// Something to do. The first four go into the device's queue, in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Command {
    /// Carry out a local step.
    Apply(Token),
    /// Copy into a slot.
    Pack {
        address: u64,
        bytes: usize,
        slot: Slot,
    },
    /// Copy or reduce into a receive's blocks.
    Land {
        part: Part,
        from: Place,
    },
    /// Report, by [`Carrier::handle_fence`], when all work queued so far is done.
    Fence,
    /// Send these bytes, and report `number` sent.
    Write {
        number: u64,
        part: Part,
        from: Place,
    },
    Lend {
        number: u64,
        part: Part,
        from: Place,
        path: Path,
    },
    Return {
        to: Rank,
        number: u64,
    },
    Refuse {
        to: Rank,
        number: u64,
    },
    /// Report `number` sent too: the call must not end while its receipt is still here.
    Receipt {
        to: Rank,
        number: u64,
    },
    /// A step is done.
    Done(Token),
}

/// A part that has left the queue of those waiting.
#[derive(Clone, Copy, Debug, Hash)]
struct Outgoing {
    part: Part,
    source: Source,
    path: Path,
    slot: Option<Slot>,
    is_returned: bool,
}

impl Outgoing {
    fn place(&self) -> Place {
        let slot = self.slot.filter(|_| self.path != Path::DeviceLink);
        slot.map_or(Place::Address(self.source.address), Place::Slot)
    }
}

/// What follows from a fence.
#[derive(Clone, Copy, Debug, Hash)]
enum Sequel {
    Applied(Token),
    Packed(u64),
    Read { from: Rank, number: u64 },
    Landed(Part, Slot),
}

/// A message that is on its way, in either direction.
#[derive(Clone, Copy, Debug, Hash)]
struct Progress {
    peer: Rank,
    /// The bytes about which the peer has yet to say its last word.
    unheard: usize,
    unfinished: usize,
}

/// See the [module](self). It serves one call at a time.
#[derive(Clone, Debug, Hash)]
pub struct Carrier {
    capacities: Capacities,
    first_path: Path,
    /// The peers that have refused a faster path.
    paths: BTreeMap<Rank, Path>,
    device_links: BTreeSet<Rank>,
    next_number: u64,
    messages: BTreeMap<Token, Progress>,
    waiting: VecDeque<(Part, Source)>,
    outgoing: BTreeMap<u64, Outgoing>,
    borrowed: BTreeMap<(Rank, u64), Part>,
    taken: BTreeSet<Slot>,
    /// One for each fence that has yet to pass.
    sequels: VecDeque<Sequel>,
    commands: VecDeque<Command>,
}

impl Carrier {
    /// A carrier that tries `first_path` with every peer.
    pub fn new(capacities: Capacities, first_path: Path) -> Self {
        Self {
            capacities,
            first_path,
            paths: BTreeMap::new(),
            device_links: BTreeSet::new(),
            next_number: 0,
            messages: BTreeMap::new(),
            waiting: VecDeque::new(),
            outgoing: BTreeMap::new(),
            borrowed: BTreeMap::new(),
            taken: BTreeSet::new(),
            sequels: VecDeque::new(),
            commands: VecDeque::new(),
        }
    }

    /// The call has ended, perhaps in an error, and the device's queue has run dry.
    pub fn end(&mut self) {
        let paths = std::mem::take(&mut self.paths);
        *self = Self {
            paths,
            next_number: self.next_number,
            ..Self::new(self.capacities, self.first_path)
        };
    }

    /// The next thing to do.
    pub fn poll(&mut self) -> Option<Command> {
        while self.commands.is_empty() && self.dispatch() {}
        self.commands.pop_front()
    }

    /// Starts a local step.
    pub fn apply(&mut self, token: Token) {
        self.commands.push_back(Command::Apply(token));
        self.fence(Sequel::Applied(token));
    }

    /// Says, for the rest of the call, that the link to `peer` takes device memory.
    pub fn add_device_link(&mut self, peer: Rank) {
        self.device_links.insert(peer);
    }

    /// Starts a send. `pieces` are its consecutive stretches, none of them empty.
    pub fn send(
        &mut self,
        peer: Rank,
        token: Token,
        pieces: impl IntoIterator<Item = (Source, usize)>,
    ) {
        let mut offset = 0;
        for (source, bytes) in pieces {
            self.waiting.push_back((Part { peer, token, offset, bytes }, source));
            offset += bytes;
        }
        self.expect(peer, token, offset);
    }

    /// A message of `bytes` has begun to arrive.
    pub fn expect(&mut self, peer: Rank, token: Token, bytes: usize) {
        self.messages.insert(token, Progress { peer, unheard: bytes, unfinished: bytes });
    }

    /// A part is on loan, at `address` if it can be reached from here.
    pub fn handle_loan(&mut self, number: u64, part: Part, address: Option<u64>) {
        let Some(address) = address else {
            return self.commands.push_back(Command::Refuse { to: part.peer, number });
        };
        self.borrowed.insert((part.peer, number), part);
        self.commands.push_back(Command::Land { part, from: Place::Address(address) });
        self.fence(Sequel::Read { from: part.peer, number });
    }

    /// The peer has read a loan.
    pub fn handle_return(&mut self, number: u64) {
        let Some(outgoing) = self.outgoing.get_mut(&number).filter(|loan| !loan.is_returned) else {
            return;
        };
        outgoing.is_returned = true;
        let (part, slot) = (outgoing.part, outgoing.slot.take());
        self.free(slot);
        self.hear(part);
        self.commands.push_back(Command::Receipt { to: part.peer, number });
    }

    /// The peer cannot reach a loan.
    pub fn handle_refusal(&mut self, number: u64) {
        let Some(Outgoing { part, source, path, slot, .. }) = self.outgoing.remove(&number) else {
            return;
        };
        let slower = if path == Path::Direct { Path::Mapped } else { Path::Link };
        self.paths.insert(part.peer, slower.max(self.path(part.peer)));
        self.free(slot);
        self.waiting.push_front((part, source));
    }

    /// The lender stands by what was read.
    pub fn handle_receipt(&mut self, from: Rank, number: u64) {
        if let Some(part) = self.borrowed.remove(&(from, number)) {
            self.hear(part);
            self.finish(part);
        }
    }

    /// A slot for a written part that is arriving, or `None` until a fence has passed. As a link
    /// cannot be put off, each that is in mid-part may add one slot to the pool's capacity.
    pub fn take_inbound(&mut self) -> Option<Slot> {
        let will_free_one = self.sequels.iter().any(|sequel| matches!(sequel, Sequel::Landed(..)));
        self.take(Pool::Inbound, !will_free_one)
    }

    /// The written part that has `slot` has arrived: at `from`, or else in its place.
    pub fn handle_written(&mut self, part: Part, slot: Slot, from: Option<Place>) {
        self.hear(part);
        self.commands.extend(from.map(|from| Command::Land { part, from }));
        self.fence(Sequel::Landed(part, slot));
    }

    /// The link has taken a write or a receipt.
    pub fn handle_sent(&mut self, number: u64) {
        if let Some(Outgoing { part, slot, .. }) = self.outgoing.remove(&number) {
            self.free(slot);
            self.finish(part);
        }
    }

    /// The oldest fence has passed.
    pub fn handle_fence(&mut self) {
        match self.sequels.pop_front() {
            None => {}
            Some(Sequel::Applied(token)) => self.commands.push_back(Command::Done(token)),
            Some(Sequel::Packed(number)) => self.offer(number),
            Some(Sequel::Read { from, number }) => {
                self.commands.push_back(Command::Return { to: from, number })
            }
            Some(Sequel::Landed(part, slot)) => {
                self.free(Some(slot));
                self.finish(part);
            }
        }
    }

    /// The place and length of a write.
    pub fn written(&self, number: u64) -> Option<(Place, usize)> {
        let outgoing = self.outgoing.get(&number).filter(|it| it.path >= Path::DeviceLink)?;
        Some((outgoing.place(), outgoing.part.bytes))
    }

    /// Whether a message that has begun still needs word from `peer`.
    pub fn needs(&self, peer: Rank) -> bool {
        self.messages.values().any(|message| message.peer == peer && message.unheard > 0)
    }

    /// Whether a fence has yet to pass.
    pub fn is_busy(&self) -> bool {
        !self.sequels.is_empty()
    }

    /// Whether no message is under way and all slots are free.
    pub fn is_idle(&self) -> bool {
        self.messages.is_empty() && self.taken.is_empty() && self.outgoing.is_empty()
    }

    /// The way to `peer`, as far as is known.
    pub fn path(&self, peer: Rank) -> Path {
        match self.paths.get(&peer).copied().unwrap_or(self.first_path) {
            Path::Link if self.device_links.contains(&peer) => Path::DeviceLink,
            path => path,
        }
    }

    /// Sends off the oldest waiting part, or as much of it as fits a slot. False if it must wait.
    fn dispatch(&mut self) -> bool {
        let Some(&(mut part, source)) = self.waiting.front() else { return false };
        let path = self.path(part.peer);
        let pool = match path {
            // On a device link a slot stays empty, but bounds what the receiver has to stage.
            Path::Link | Path::DeviceLink => Some(Pool::Outbound),
            Path::Mapped if !source.is_mappable => Some(Pool::Shared),
            _ => None,
        };
        let slot = pool.and_then(|pool| self.take(pool, false));
        if slot.is_none() && pool.is_some() {
            return false;
        }
        self.waiting.pop_front();
        let room = pool.map_or(part.bytes, |pool| self.capacities[pool as usize].0);
        if part.bytes > room {
            let rest = Part { offset: part.offset + room, bytes: part.bytes - room, ..part };
            self.waiting
                .push_front((rest, Source { address: source.address + room as u64, ..source }));
            part.bytes = room;
        }
        let number = self.next_number;
        self.next_number += 1;
        let outgoing = Outgoing { part, source, path, slot, is_returned: false };
        self.outgoing.insert(number, outgoing);
        match outgoing.place() {
            Place::Slot(slot) => {
                self.commands.push_back(Command::Pack {
                    address: source.address,
                    bytes: part.bytes,
                    slot,
                });
                self.fence(Sequel::Packed(number));
            }
            Place::Address(_) => self.offer(number),
        }
        true
    }

    fn offer(&mut self, number: u64) {
        let Some(outgoing @ &Outgoing { part, path, .. }) = self.outgoing.get(&number) else {
            return;
        };
        let from = outgoing.place();
        let command = if path >= Path::DeviceLink {
            self.hear(part);
            Command::Write { number, part, from }
        } else {
            Command::Lend { number, part, from, path }
        };
        self.commands.push_back(command);
    }

    fn fence(&mut self, sequel: Sequel) {
        self.commands.push_back(Command::Fence);
        self.sequels.push_back(sequel);
    }

    fn take(&mut self, pool: Pool, may_exceed: bool) -> Option<Slot> {
        let slot = (0..).map(|index| (pool, index)).find(|slot| !self.taken.contains(slot))?;
        (may_exceed || slot.1 < self.capacities[pool as usize].1)
            .then(|| self.taken.insert(slot))
            .map(|_| slot)
    }

    fn free(&mut self, slot: Option<Slot>) {
        slot.inspect(|slot| _ = self.taken.remove(slot));
    }

    fn hear(&mut self, part: Part) {
        if let Some(message) = self.messages.get_mut(&part.token) {
            message.unheard = message.unheard.saturating_sub(part.bytes);
        }
    }

    fn finish(&mut self, part: Part) {
        let Some(message) = self.messages.get_mut(&part.token) else { return };
        message.unfinished = message.unfinished.saturating_sub(part.bytes);
        if message.unfinished == 0 {
            self.messages.remove(&part.token);
            self.commands.push_back(Command::Done(part.token));
        }
    }
}
