//! The commonest calls on plain numbers in a row in host memory, which are spared an [`Operation`](super::Operation).
//!
//! Each returns the result if it has made the call, and does just what the general form would. Anything else,
//! bad arguments too, is left to that.

use std::slice;

use rankwise_core::{
    Collective,
    api::RawType,
    op::Reducer,
    runtime::Storage,
    types::{Contents, Element, MessageOp},
};
use rankwise_gpu::cuda::foreign::is_on_device;

use super::{
    Blocks, Buffer, Outcome,
    buffers::FIRST_PAGE,
    point_to_point::{check_tag, filter},
    reductions::Operands,
};
use crate::{
    ops,
    prelude::*,
    requests::{Communication, Request, SENT},
    status::Statuses,
};

type Attempt = Option<Result<()>>;

/// Bytes that are not empty. The standard keeps them valid during the call.
#[derive(Clone, Copy)]
struct Run {
    start: Address,
    bytes: usize,
    element: Element,
}

impl Run {
    #[inline(always)]
    fn new(start: Address, count: i64, kind: RawType, times: usize) -> Option<Self> {
        let bytes = u32::try_from(count).ok()? as usize * kind.width as usize;
        let bytes =
            bytes.checked_mul(times).filter(|&bytes| (1..=isize::MAX as usize).contains(&bytes))?;
        (start.0 >= FIRST_PAGE && start.0 != MPI_IN_PLACE && !is_on_device(start.0 as u64))
            .then_some(Self { start, bytes, element: kind.element })
    }

    /// `times` such buffers in a row.
    #[inline(always)]
    fn of(Buffer { address, count, datatype }: Buffer, times: usize) -> Option<Self> {
        let layout = &Datatype::predefined(datatype)?.layout;
        let kind = RawType { element: layout.signature.element(), width: layout.size() as u32 };
        let is_plain = layout.map.as_run() == Some(0..layout.extent)
            && !matches!(kind.element, Element::Mixed(_));
        Self::new(address, count, kind, times).filter(|_| is_plain)
    }

    #[inline(always)]
    fn is_apart_from(self, other: Self) -> bool {
        let (Address(own), Address(others)) = (self.start, other.start);
        own.abs_diff(others) >= if own < others { self.bytes } else { other.bytes }
    }

    #[inline(always)]
    fn read<'a>(self) -> &'a [u8] {
        // SAFETY: see the type. The callers have it apart from what they write.
        unsafe { slice::from_raw_parts(self.start.pointer(), self.bytes) }
    }

    #[inline(always)]
    fn write<'a>(self) -> &'a mut [u8] {
        // SAFETY: as above.
        unsafe { slice::from_raw_parts_mut(self.start.pointer(), self.bytes) }
    }

    #[inline(always)]
    fn sending<'a>(self, dest: c_int, tag: c_int, comm: &Comm) -> Option<(MessageOp, Storage<'a>)> {
        let (peer, tag) =
            (comm.peer(Some(dest).filter(|&dest| dest >= 0)?).ok()?, check_tag(tag).ok()?.into());
        let contents = Contents { element: self.element, width: 1, bytes: self.bytes };
        Some((
            MessageOp::Send { peer, tag, contents, is_synchronous: false },
            Storage::Source(self.read()),
        ))
    }

    #[inline(always)]
    fn receiving<'a>(
        self,
        source: c_int,
        tag: c_int,
        comm: &Comm,
    ) -> Option<(MessageOp, Storage<'a>)> {
        let room = Contents { element: self.element, width: 1, bytes: usize::MAX };
        Some((
            MessageOp::Receive { filter: filter(source, tag, comm).ok()??, room },
            Storage::Target(self.write()),
        ))
    }

    #[inline(always)]
    fn receive(
        self,
        source: c_int,
        tag: c_int,
        send: Option<(MessageOp, Storage<'_>)>,
        comm: &Ref<Comm>,
        status: Statuses,
    ) -> Attempt {
        let ended = comm.core.exchange_on_slices(self.receiving(source, tag, comm)?, send);
        Some(Outcome::of_receive(ended, self.bytes, None, comm).deliver(status, 0))
    }
}

#[inline(always)]
pub fn send(buffer: Buffer, dest: c_int, tag: c_int, comm: Ref<Comm>) -> Attempt {
    let send = Run::of(buffer, 1)?.sending(dest, tag, &comm)?;
    Some(comm.core.exchange_on_slices(send, None).map(drop).map_err(Error::from))
}

/// Only for a send that is over at once.
#[inline(always)]
pub fn isend(
    buffer: Buffer,
    dest: c_int,
    tag: c_int,
    comm: Ref<Comm>,
    request: Out<c_int>,
) -> Attempt {
    comm.core
        .try_send_raw(Run::of(buffer, 1)?.sending(dest, tag, &comm)?)
        .then(|| request.set(SENT))
}

#[inline(always)]
pub fn recv(
    buffer: Buffer,
    source: c_int,
    tag: c_int,
    comm: Ref<Comm>,
    status: Statuses,
) -> Attempt {
    Run::of(buffer, 1)?.receive(source, tag, None, &comm, status)
}

#[inline(always)]
pub fn irecv(
    buffer: Buffer,
    source: c_int,
    tag: c_int,
    comm: Ref<Comm>,
    request: Out<c_int>,
) -> Attempt {
    let room = Run::of(buffer, 1)?;
    let (op, storage) = room.receiving(source, tag, &comm)?;
    // SAFETY: the standard keeps the buffer valid until the request has ended.
    let part = unsafe { comm.core.post_on_slice(op, storage) };
    let started = |part| Request::Communication(Communication::receiving(comm, room.bytes, part));
    Some(part.map_err(Error::from).and_then(|part| started(part).publish(request)))
}

#[inline(always)]
#[expect(clippy::too_many_arguments, reason = "they are MPI's")]
pub fn sendrecv(
    input: Buffer,
    dest: c_int,
    send_tag: c_int,
    output: Buffer,
    source: c_int,
    receive_tag: c_int,
    comm: Ref<Comm>,
    status: Statuses,
) -> Attempt {
    let (input, output) = (Run::of(input, 1)?, Run::of(output, 1)?);
    let send = input.is_apart_from(output).then(|| input.sending(dest, send_tag, &comm))??;
    output.receive(source, receive_tag, Some(send), &comm, status)
}

/// In place, unless there is an `input`.
#[inline(always)]
fn call(
    collective: (Collective, usize),
    kind: (RawType, Option<&dyn Reducer>),
    (input, output): (Option<Run>, Option<Run>),
    comm: &Comm,
) -> Attempt {
    (!comm.is_inter() && input.zip(output).is_none_or(|(one, other)| one.is_apart_from(other)))
        .then_some(())?;
    let (input, output) = (input.map(Run::read), output.map_or(&mut [][..], Run::write));
    Some(comm.core.call_on_slices(collective, kind, input, output).map_err(Error::from))
}

#[inline(always)]
fn as_bytes(element: Element) -> (RawType, Option<&'static dyn Reducer>) {
    (RawType { element, width: 1 }, None)
}

#[inline(always)]
fn root_of(root: c_int, comm: &Comm) -> Option<usize> {
    usize::try_from(root).ok().filter(|&root| root < comm.size())
}

#[inline(always)]
pub fn barrier(comm: Ref<Comm>) -> Attempt {
    call((Collective::Barrier, 0), as_bytes(Element::Bytes), (None, None), &comm)
}

#[inline(always)]
pub fn bcast(buffer: Buffer, root: c_int, comm: Ref<Comm>) -> Attempt {
    let data = Run::of(buffer, 1)?;
    call(
        (Collective::Broadcast, root_of(root, &comm)?),
        as_bytes(data.element),
        (None, Some(data)),
        &comm,
    )
}

/// From `inputs` blocks, to one from each rank.
#[inline(always)]
fn collect(
    collective: (Collective, usize),
    send: Buffer,
    inputs: usize,
    receive: Blocks,
    comm: &Comm,
) -> Attempt {
    let Blocks::Even(receive) = receive else { return None };
    ((send.count, send.datatype) == (receive.count, receive.datatype)).then_some(())?;
    let (input, output) = (Run::of(send, inputs)?, Run::of(receive, comm.size())?);
    call(collective, as_bytes(input.element), (Some(input), Some(output)), comm)
}

#[inline(always)]
pub fn gather(send: Buffer, receive: Blocks, root: c_int, comm: Ref<Comm>) -> Attempt {
    let collective @ (_, root) = (Collective::Gather, root_of(root, &comm)?);
    if comm.rank() == root {
        return collect(collective, send, 1, receive, &comm);
    }
    let own = Run::of(send, 1)?;
    call(collective, as_bytes(own.element), (Some(own), None), &comm)
}

#[inline(always)]
pub fn allgather(send: Buffer, receive: Blocks, comm: Ref<Comm>) -> Attempt {
    collect((Collective::Allgather, 0), send, 1, receive, &comm)
}

#[inline(always)]
pub fn alltoall(send: Blocks, receive: Blocks, comm: Ref<Comm>) -> Attempt {
    let Blocks::Even(send) = send else { return None };
    collect((Collective::Alltoall, 0), send, comm.size(), receive, &comm)
}

/// From `inputs` times the count. A rank that gets no result only reads what it brings.
#[inline(always)]
fn reduction(
    collective: (Collective, usize),
    operands: Operands,
    inputs: usize,
    gets_result: bool,
    comm: &Comm,
) -> Attempt {
    let Operands { send, receive, count, datatype, op } = operands;
    let (reducer, kind) = ops::bind_plain(op, datatype)?;
    let run = |start, times| Run::new(start, count, kind, times);
    let buffers = match send.0 {
        _ if !gets_result => (None, run(send, 1)?),
        MPI_IN_PLACE if collective.0 != Collective::ReduceScatter => (None, run(receive, 1)?),
        _ => (Some(run(send, inputs)?), run(receive, 1)?),
    };
    call(collective, (kind, Some(reducer)), (buffers.0, Some(buffers.1)), comm)
}

#[inline(always)]
pub fn allreduce(operands: Operands, comm: Ref<Comm>) -> Attempt {
    reduction((Collective::Allreduce, 0), operands, 1, true, &comm)
}

#[inline(always)]
pub fn reduce(operands: Operands, root: c_int, comm: Ref<Comm>) -> Attempt {
    let root = root_of(root, &comm)?;
    reduction((Collective::Reduce, root), operands, 1, comm.rank() == root, &comm)
}

#[inline(always)]
pub fn reduce_scatter_block(operands: Operands, comm: Ref<Comm>) -> Attempt {
    reduction((Collective::ReduceScatter, 0), operands, comm.size(), true, &comm)
}
