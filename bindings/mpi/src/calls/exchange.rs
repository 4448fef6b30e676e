//! A collective in which every block goes straight to the rank that needs it: one between two groups, or among
//! neighbours.

use rankwise_core::{
    Collective, Communicator,
    api::{RawTask, RawType},
    types::{Filter, Tag},
};

use super::{
    Data, Operation, Parts, Scratch,
    operation::Work,
    transfer::{Transfer, check_room},
};
use crate::{ops, prelude::*};

/// A tag has this many bits for a channel, which tells two messages of a call between the same ranks apart.
const CHANNEL_BITS: u32 = 11;
/// And this many for a hash of the kind of call, so that no rank takes the data of another kind.
const KIND_BITS: u32 = 6;
/// Greater ones are for the making of communicators.
const TAGS: u32 = 1 << 31;

type Ending = Box<dyn Fn() -> Result<()> + Send + Sync>;

pub struct Exchange {
    comm: Ref<Comm>,
    /// How many the communicator has had before, so that one which a rank refuses pairs with no later one.
    number: u32,
    receives: Vec<Transfer>,
    sends: Vec<Transfer>,
    /// What receives land in if not the program's memory, and what is done with it once all have.
    ending: Option<(Arc<Scratch>, Ending)>,
}

impl Exchange {
    /// `op` is the handle of its operator, or else 0.
    pub fn new(comm: &Ref<Comm>, collective: Collective, op: c_int) -> Self {
        // The handles of a program's own operators differ from rank to rank.
        let op = ops::predefined(op).map_or(0, |operation| operation as u32);
        let number =
            (comm.next_number() << KIND_BITS) + (collective as u32 + 17 * op) % (1 << KIND_BITS);
        Self { comm: comm.clone(), number, receives: Vec::new(), sends: Vec::new(), ending: None }
    }

    fn tag(&self, channel: usize) -> Tag {
        Tag::collective(
            ((self.number << CHANNEL_BITS) + channel as u32 % (1 << CHANNEL_BITS)) % TAGS,
        )
    }

    /// `peer` is as the program numbers it.
    pub fn send(&mut self, data: Data, peer: usize, channel: usize) {
        self.sends.push(Transfer::send(
            data,
            self.comm.peers.start + peer,
            self.tag(channel),
            false,
        ));
    }

    pub fn receive(&mut self, data: Data, peer: usize, channel: usize) {
        let filter =
            Filter { peer: Some(self.comm.peers.start + peer), tag: Some(self.tag(channel)) };
        self.receives.push(Transfer::receive(data, filter));
    }

    /// Sends block `i` to peer `i`.
    pub fn send_each(&mut self, blocks: impl IntoIterator<Item = Data>) {
        blocks
            .into_iter()
            .zip(0..self.comm.peers.len())
            .for_each(|(data, peer)| self.send(data, peer, 0));
    }

    pub fn receive_each(&mut self, blocks: impl IntoIterator<Item = Data>) {
        blocks.into_iter().enumerate().for_each(|(peer, data)| self.receive(data, peer, 0));
    }

    pub fn end_with(
        &mut self,
        scratch: Scratch,
        ending: impl Fn() -> Result<()> + Send + Sync + 'static,
    ) {
        self.ending = Some((Arc::new(scratch), Box::new(ending)));
    }

    pub fn into_operation(self) -> Result<Operation> {
        let comm = self.comm.clone();
        Work::Exchange(Box::new(self)).on(comm)
    }

    pub fn launch(&self, core: &Communicator) -> Result<Parts> {
        let scratch = self.ending.as_ref().map(|(scratch, _)| scratch);
        let post = |transfer: &Transfer| {
            let (op, data) = transfer.raw()?;
            Ok(core.start_raw(RawType::of::<u8>(), RawTask::Message(op, data), scratch.cloned())?)
        };
        self.receives.iter().chain(&self.sends).map(post).collect()
    }

    /// See [`Operation::absorb`].
    pub fn absorb(&self, index: usize, sender: impl Fn() -> usize, bytes: usize) -> Result<()> {
        let Some(receive) = self.receives.get(index) else { return Ok(()) };
        check_room(&sender, bytes, receive.data.bytes())?;
        let due = receive.data.bytes();
        ensure!(
            bytes == due,
            MPI_ERR_NOT_SAME,
            "rank {} sent {bytes} bytes, but {due} are expected",
            sender()
        );
        self.ending.as_ref().filter(|_| index == 0).map_or(Ok(()), |(_, ending)| ending())
    }
}
