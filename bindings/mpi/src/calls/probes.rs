//! Looks at messages before they are received.

use std::sync::LazyLock;

use rankwise_core::{
    Status as CoreStatus,
    api::RawBuffer,
    types::{Filter, MessageOp, Tag},
};

use super::{Buffer, Operation, operation::Work, point_to_point::filter, transfer::Transfer};
use crate::{
    handles::object,
    prelude::*,
    requests::completion::polled,
    status::{Status, Statuses},
};

/// One that a matched probe has set aside. `MPI_MESSAGE_NO_PROC` has `None`.
pub struct Message(Option<Matched>);

struct Matched {
    comm: Ref<Comm>,
    /// It admits only this message.
    filter: Filter,
    tag: c_int,
}

impl Object for Message {
    object!(Message, "message", MPI_MESSAGE_NULL, MPI_ERR_REQUEST);
    /// Its null is that of a request.
    const KIND: c_int = 0x3000_0000;

    fn predefined(handle: c_int) -> Option<&'static Arc<Self>> {
        static NO_PROC: LazyLock<Arc<Message>> = LazyLock::new(|| Arc::new(Message(None)));
        (handle == MPI_MESSAGE_NO_PROC).then(|| &*NO_PROC)
    }
}

fn describe(comm: &Comm, found: Option<CoreStatus>, status: Statuses) {
    let describe =
        |found: CoreStatus| Status::new(comm.peer_rank(found.peer), found.tag as c_int, found.len);
    status.set(0, found.map_or(Status::NO_PEER, describe));
}

fn await_message(comm: &Comm, probe: MessageOp) -> Result<CoreStatus> {
    Ok(comm.core.exchange_raw(&mut (probe, RawBuffer::EMPTY), None)?)
}

fn peek(comm: &Comm, Filter { peer, tag }: Filter) -> Result<Option<CoreStatus>> {
    Ok(comm.core.iprobe(peer, tag.map(|tag| tag.0 as u32))?)
}

pub fn probe(source: c_int, tag: c_int, comm: Ref<Comm>, status: Statuses) -> Result<()> {
    let found =
        filter(source, tag, &comm)?.map(|filter| await_message(&comm, MessageOp::Probe(filter)));
    describe(&comm, found.transpose()?, status);
    Ok(())
}

pub fn iprobe(
    source: c_int,
    tag: c_int,
    comm: Ref<Comm>,
    flag: Out<c_int>,
    status: Statuses,
) -> Result<()> {
    let found = filter(source, tag, &comm)?.map(|filter| peek(&comm, filter)).transpose()?;
    let has_come = !matches!(found, Some(None));
    if has_come {
        describe(&comm, found.flatten(), status);
    }
    flag.set(polled(has_come))
}

pub fn mprobe(
    source: c_int,
    tag: c_int,
    comm: Ref<Comm>,
    message: Out<c_int>,
    status: Statuses,
) -> Result<()> {
    let own_tag = Tag::matched(comm.next_match());
    let probe = |filter| await_message(&comm, MessageOp::MatchedProbe(filter, own_tag));
    let found = filter(source, tag, &comm)?.map(probe).transpose()?;
    set_aside(comm, found, own_tag, message, status)
}

pub fn improbe(
    source: c_int,
    tag: c_int,
    comm: Ref<Comm>,
    flag: Out<c_int>,
    message: Out<c_int>,
    status: Statuses,
) -> Result<()> {
    let own_tag = Tag::matched(comm.next_match());
    let Some(filter) = filter(source, tag, &comm)? else {
        return flag.set(true).and(set_aside(comm, None, own_tag, message, status));
    };
    // Another thread may take the message first.
    let claim = |seen: CoreStatus| {
        let filter = Filter { peer: Some(seen.peer), tag: Some(seen.tag.into()) };
        comm.core.post_raw(MessageOp::MatchedProbe(filter, own_tag), RawBuffer::EMPTY)?.cancel()
    };
    let found = peek(&comm, filter)?.map(claim).transpose()?.flatten();
    flag.set(polled(found.is_some()))?;
    if found.is_some() {
        set_aside(comm, found, own_tag, message, status)
    } else {
        message.set(MPI_MESSAGE_NULL)
    }
}

fn set_aside(
    comm: Ref<Comm>,
    found: Option<CoreStatus>,
    own_tag: Tag,
    message: Out<c_int>,
    status: Statuses,
) -> Result<()> {
    describe(&comm, found, status);
    let Some(CoreStatus { peer, tag, .. }) = found else { return message.set(MPI_MESSAGE_NO_PROC) };
    let filter = Filter { peer: Some(peer), tag: Some(own_tag) };
    Message(Some(Matched { comm, filter, tag: tag as c_int })).publish(message)
}

pub fn mrecv(buffer: Buffer, message: Out<c_int>) -> Result<Operation> {
    let Message(Some(Matched { comm, filter, tag })) = &*Message::find(message.get())? else {
        return message.set(MPI_MESSAGE_NULL).and(Work::NOTHING.on(Comm::find(MPI_COMM_SELF)?));
    };
    let receive = Some(Transfer::receive(buffer.data().map_err(|error| error.on(comm))?, *filter));
    Message::free(message)
        .and(Work::Messages { receive, send: None, tag: Some(*tag) }.on(comm.clone()))
}
