//! Tagged messages between two ranks.

use bytemuck::Pod;

use super::{Communicator, Request};
use crate::{
    prelude::*,
    runtime::{BoundMessage, BoundRequest, Command, Completion, Storage},
};

impl Communicator {
    /// Sends `data` to `peer`, which may be this rank. It may wait until `peer` receives it.
    ///
    /// Of two messages from one rank that a receive could match, it gets the one sent first.
    #[track_caller]
    pub fn send(&self, data: &(impl Buffer + ?Sized), peer: usize, tag: u32) -> Result<()> {
        self.exchange(self.sending(data, peer, tag.into()), None).map(drop)
    }

    /// Receives a message into the start of `data`. `peer` may be [`ANY_PEER`](crate::ANY_PEER), and
    /// `tag` [`ANY_TAG`](crate::ANY_TAG).
    ///
    /// A message of another type fails the group. One that is longer than `data` fails only this receive.
    #[track_caller]
    pub fn recv(
        &self,
        data: &mut (impl BufferMut + ?Sized),
        peer: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Status> {
        self.exchange(self.receiving(data, filter(peer, tag)), None)
    }

    /// Like [`recv`](Self::recv), for a message of any length.
    #[track_caller]
    pub fn recv_vec<T: Pod>(
        &self,
        peer: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<(Vec<T>, Status)> {
        let mut data = Vec::new();
        let status = self.exchange(self.receiving_any(&mut data, filter(peer, tag)), None)?;
        Ok((data, status))
    }

    /// Sends `input` to `to` and receives `output` from `from`, both at once, so that a ring of ranks
    /// cannot deadlock.
    #[track_caller]
    pub fn sendrecv(
        &self,
        input: &(impl Buffer + ?Sized),
        to: usize,
        send_tag: u32,
        output: &mut (impl BufferMut + ?Sized),
        from: impl Into<Option<usize>>,
        recv_tag: impl Into<Option<u32>>,
    ) -> Result<Status> {
        let receive = self.receiving(output, filter(from, recv_tag));
        self.exchange(receive, Some(self.sending(input, to, send_tag.into())))
    }

    /// Starts [`send`](Self::send). The request hands back `data`.
    #[track_caller]
    pub fn isend<B: Buffer + Send + 'static>(
        &self,
        data: B,
        peer: usize,
        tag: u32,
    ) -> Result<Request<B>> {
        let unpack = |completion: Completion| completion.unpack().map(|(data, _)| data);
        self.launch(
            data,
            |data| self.sending(data, peer, tag.into()).map(BoundRequest::Message),
            unpack,
        )
    }

    /// Starts [`recv`](Self::recv). It can time out only while it is being waited for.
    #[track_caller]
    pub fn irecv<B: BufferMut + Send + 'static>(
        &self,
        data: B,
        peer: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Request<(B, Status)>> {
        let filter = filter(peer, tag);
        self.launch(
            data,
            |data| self.receiving(data, filter).map(BoundRequest::Message),
            Completion::unpack,
        )
    }

    /// Starts [`recv_vec`](Self::recv_vec).
    #[track_caller]
    pub fn irecv_vec<T: Pod + Send>(
        &self,
        peer: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Request<(Vec<T>, Status)>> {
        let filter = filter(peer, tag);
        self.launch(
            Vec::<T>::new(),
            |data| self.receiving_any(data, filter).map(BoundRequest::Message),
            Completion::unpack,
        )
    }

    /// Waits for a message, and describes it without receiving it.
    #[track_caller]
    pub fn probe(
        &self,
        peer: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Status> {
        self.exchange(self.bind(MessageOp::Probe(filter(peer, tag)), Storage::None), None)
    }

    /// Like [`probe`](Self::probe), but returns `None` at once if no message has come.
    #[track_caller]
    pub fn iprobe(
        &self,
        peer: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Option<Status>> {
        let filter = filter(peer, tag);
        self.check_peer(filter.peer).map_err(|error| self.rejected(error))?;
        self.driver().poll(Command::Probe(self.group(), filter))
    }

    /// Sends `own` to `peer`, and returns what that sends.
    #[doc(hidden)]
    pub fn swap_raw(&self, own: &[u64], peer: Rank, tag: Tag) -> Result<Vec<u64>> {
        let mut theirs = Vec::new();
        let receive = self.receiving_any(&mut theirs, Filter { peer: Some(peer), tag: Some(tag) });
        self.exchange(receive, Some(self.sending(own, peer, tag))).map(|_| theirs)
    }

    /// Carries out one or two together, unless either has wrong arguments. Returns the first's status.
    #[inline(always)]
    #[track_caller]
    pub(super) fn exchange<'a>(
        &self,
        first: Result<BoundMessage<'a>>,
        second: Option<Result<BoundMessage<'a>>>,
    ) -> Result<Status> {
        match (first, second.transpose()) {
            (Ok(first), Ok(second)) => self.driver().ask(Command::Exchange(first, second)),
            (Err(error), _) | (_, Err(error)) => Err(self.rejected(error)),
        }
    }

    pub(super) fn sending<'a, B: Buffer + ?Sized>(
        &self,
        data: &'a B,
        peer: Rank,
        tag: Tag,
    ) -> Result<BoundMessage<'a>> {
        let storage = Storage::source(data.memory())?;
        let contents = contents::<B::Element>(storage.bytes())?;
        self.bind(MessageOp::Send { peer, tag, contents, is_synchronous: false }, storage)
    }

    pub(super) fn receiving<'a, B: BufferMut + ?Sized>(
        &self,
        data: &'a mut B,
        filter: Filter,
    ) -> Result<BoundMessage<'a>> {
        let storage = Storage::target(data.memory_mut())?;
        let room = contents::<B::Element>(storage.bytes())?;
        self.bind(MessageOp::Receive { filter, room }, storage)
    }

    fn receiving_any<'a, T: Pod>(
        &self,
        data: &'a mut Vec<T>,
        filter: Filter,
    ) -> Result<BoundMessage<'a>> {
        let room = contents::<T>(usize::MAX)?;
        self.bind(MessageOp::Receive { filter, room }, Storage::Growing(data))
    }

    #[inline(always)]
    pub(super) fn bind<'a>(&self, op: MessageOp, storage: Storage<'a>) -> Result<BoundMessage<'a>> {
        self.check_peer(op.peer())?;
        Ok(BoundMessage { group: self.group(), op, options: self.options.clone(), storage })
    }

    #[inline]
    fn check_peer(&self, peer: Option<Rank>) -> Result<()> {
        match peer.filter(|&peer| peer >= self.size()) {
            Some(peer) => {
                Err(Error::invalid(format!("peer {peer} is not one of the {} ranks", self.size())))
            }
            None => Ok(()),
        }
    }
}

pub(super) fn filter(peer: impl Into<Option<usize>>, tag: impl Into<Option<u32>>) -> Filter {
    Filter { peer: peer.into(), tag: tag.into().map(Tag::from) }
}

fn contents<T: Pod>(bytes: usize) -> Result<Contents> {
    match size_of::<T>().try_into() {
        Ok(width @ 1..) => Ok(Contents { element: Element::of::<T>(), width, bytes }),
        _ => Err(Error::invalid(format!("an element has 1 byte to 4 GiB, not {}", size_of::<T>()))),
    }
}
