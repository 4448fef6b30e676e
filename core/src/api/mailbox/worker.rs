//! What a handler sends with: it gathers items into batches.

use core::any::{TypeId, type_name};

use bytemuck::Pod;

use crate::{prelude::*, proto::Batch};

/// A worker's unfinished batches take about this much for each tag, within the bounds below.
const BUFFER_BYTES: usize = 4 << 20;
const LEAST_BATCH_BYTES: usize = 1 << 10;
const MOST_BATCH_BYTES: usize = 32 << 10;

/// The type of the items with one tag.
#[derive(Clone, Copy)]
pub(super) struct Kind {
    pub tag: u32,
    id: TypeId,
    name: &'static str,
    element: u32,
    width: usize,
}

impl Kind {
    pub fn of<T: Pod>(tag: u32) -> Self {
        let (id, name, width) = (TypeId::of::<T>(), type_name::<T>(), size_of::<T>());
        let element = Element::ALL.iter().take_while(|&&other| other != Element::of::<T>()).count();
        Self { tag, id, name, element: element as u32, width }
    }

    fn empty_batch(self, worker: Option<usize>) -> Batch {
        Batch { worker, tag: self.tag, element: self.element, ..Batch::default() }
    }
}

/// One worker of a [`Mailbox`](super::Mailbox), as its handlers see it.
///
/// Sending never waits and returns nothing. An address that does not exist, a tag without a handler,
/// or an item of another type than its handler's ends the run in an error.
#[derive(derive_more::Debug)]
#[debug("Worker(address {address} of {})", self.addresses())]
pub struct Worker {
    address: usize,
    index: usize,
    first_addresses: Arc<[usize]>,
    kinds: Vec<Kind>,
    batch_bytes: usize,
    /// For each kind and address, one more than the index of its batch in `open`, or 0.
    places: Vec<u32>,
    /// Each with its index in `places` and its rank.
    open: Vec<(usize, Rank, Batch)>,
    /// The batches that are ready to be handed in.
    pub(super) ready: Vec<(Rank, Batch)>,
    pub(super) mistake: Option<Error>,
}

impl Worker {
    pub(super) fn new(
        rank: Rank,
        index: usize,
        first_addresses: &Arc<[usize]>,
        kinds: &[Kind],
    ) -> Self {
        let addresses = first_addresses[first_addresses.len() - 1];
        Self {
            address: first_addresses[rank] + index,
            index,
            first_addresses: first_addresses.clone(),
            kinds: kinds.to_vec(),
            batch_bytes: (BUFFER_BYTES / addresses).clamp(LEAST_BATCH_BYTES, MOST_BATCH_BYTES),
            places: alloc::vec![0; kinds.len() * addresses],
            open: Vec::new(),
            ready: Vec::new(),
            mistake: None,
        }
    }

    /// This worker's address.
    pub fn address(&self) -> usize {
        self.address
    }

    /// How many workers there are on all ranks together.
    #[inline]
    pub fn addresses(&self) -> usize {
        self.first_addresses[self.first_addresses.len() - 1]
    }

    /// Sends `item` to the worker at `address`, which may be this one.
    ///
    /// It leaves when its batch is full or this worker has nothing else to do, and at the latest after
    /// 50 ms of work. Items that one worker
    /// sends another with one tag are handled in order.
    #[inline]
    pub fn send<T: Pod>(&mut self, address: usize, tag: u32, item: T) {
        let Some(kind) = self.kind_of::<T>(tag) else { return };
        if address >= self.addresses() {
            return self
                .refuse(format!("address {address} is not one of the {}", self.addresses()));
        }
        let place = kind * self.addresses() + address;
        if self.places[place] == 0 {
            self.open_batch(kind, address, place);
        }
        let (_, rank, batch) = &mut self.open[self.places[place] as usize - 1];
        batch.bytes.extend_from_slice(bytemuck::bytes_of(&item));
        batch.count += 1;
        if batch.bytes.len().max(batch.count) >= self.batch_bytes {
            let bytes = Vec::with_capacity(batch.bytes.len() + Batch::LABEL_BYTES);
            let next = Batch { count: 0, bytes, ..*batch };
            self.ready.push((*rank, core::mem::replace(batch, next)));
        }
    }

    /// Sends `item` to every worker of every rank, this one included, to start or interrupt them.
    ///
    /// It is not held for a batch, and is handled ahead of the items that are waiting.
    pub fn notify_all<T: Pod>(&mut self, tag: u32, item: T) {
        let Some(kind) = self.kind_of::<T>(tag) else { return };
        let bytes = bytemuck::bytes_of(&item).to_vec();
        let notice = Batch { count: 1, bytes, ..self.kinds[kind].empty_batch(None) };
        self.ready.extend((0..self.first_addresses.len() - 1).map(|rank| (rank, notice.clone())));
    }

    /// Which of its rank's workers it is.
    pub(super) fn index(&self) -> usize {
        self.index
    }

    pub(super) fn has_unsent(&self) -> bool {
        !self.open.is_empty()
    }

    /// Makes every batch ready, full or not.
    pub(super) fn flush(&mut self) {
        for (place, rank, batch) in self.open.drain(..) {
            self.places[place] = 0;
            self.ready.extend((batch.count > 0).then_some((rank, batch)));
        }
    }

    /// Which handler takes `batch`.
    pub(super) fn handler_of(&mut self, batch: &Batch) -> Option<usize> {
        let found = self.kinds.iter().position(|kind| {
            (kind.tag, kind.element) == (batch.tag, batch.element)
                && kind.width.checked_mul(batch.count) == Some(batch.bytes.len())
        });
        if found.is_none() {
            let tag = batch.tag;
            self.refuse(format!(
                "another rank sent items with tag {tag} that no handler here takes"
            ));
        }
        found
    }

    #[inline]
    fn kind_of<T: Pod>(&mut self, tag: u32) -> Option<usize> {
        match self.kinds.iter().enumerate().find(|(_, kind)| kind.tag == tag) {
            Some((index, kind)) if kind.id == TypeId::of::<T>() => return Some(index),
            Some((_, Kind { name, .. })) => {
                self.refuse(format!("tag {tag} is for items of {name}, not {}", type_name::<T>()));
            }
            None => self.refuse(format!("tag {tag} has no handler")),
        }
        None
    }

    fn open_batch(&mut self, kind: usize, address: usize, place: usize) {
        let rank = self.first_addresses.partition_point(|&first| first <= address) - 1;
        let batch = self.kinds[kind].empty_batch(Some(address - self.first_addresses[rank]));
        self.open.push((place, rank, batch));
        self.places[place] = self.open.len() as u32;
    }

    #[cold]
    fn refuse(&mut self, problem: String) {
        self.mistake.get_or_insert(Error::invalid(format!("worker {}: {problem}", self.address)));
    }
}
