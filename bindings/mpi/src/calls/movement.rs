//! The collectives that only move data.

use std::iter::repeat;

use rankwise_core::{Collective, api::RawType, types::Element};

use super::{
    Blocks, Buffer, Data, Operation,
    exchange::Exchange,
    operation::{Call, Work},
};
use crate::prelude::*;

/// An input, an output, and the counts of each if their blocks may differ.
type Sides = (Data, Data, Option<[Vec<usize>; 2]>);

pub fn barrier(comm: Ref<Comm>) -> Result<Operation> {
    Work::Collective(Call::new(Collective::Barrier, None, Data::EMPTY)).on(comm)
}

/// A rooted collective between two groups, in which the root does `at_root` and the other group `with_root`.
pub(super) fn between_groups(
    comm: &Ref<Comm>,
    collective: Collective,
    root: c_int,
    at_root: impl FnOnce(&mut Exchange) -> Result<()>,
    with_root: impl FnOnce(&mut Exchange, usize) -> Result<()>,
) -> Result<Operation> {
    let mut exchange = Exchange::new(comm, collective, 0);
    match root {
        MPI_PROC_NULL => {}
        MPI_ROOT => at_root(&mut exchange)?,
        _ => with_root(&mut exchange, comm.root(root)?)?,
    }
    exchange.into_operation()
}

#[inline(always)]
pub fn bcast(buffer: Buffer, root: c_int, comm: Ref<Comm>) -> Result<Operation> {
    if comm.is_inter() {
        let at_root =
            |exchange: &mut Exchange| buffer.data().map(|data| exchange.send_each(repeat(data)));
        return between_groups(&comm, Collective::Broadcast, root, at_root, |exchange, root| {
            buffer.data().map(|data| exchange.receive(data, root, 0))
        });
    }
    Work::Collective(Call {
        root: comm.root(root)?,
        ..Call::new(Collective::Broadcast, None, buffer.data()?)
    })
    .on(comm)
}

/// A call from `input` to `output`, whose types must match. With `counts` it has the second of `forms`.
#[inline(always)]
fn moving(
    forms: [Collective; 2],
    input: Data,
    output: Data,
    counts: Option<[Vec<usize>; 2]>,
) -> Result<Call> {
    let collective = forms[usize::from(counts.is_some())];
    let element = match (input.element, output.element) {
        (element, _) if output.bytes() == 0 => element,
        (_, element) if input.bytes() == 0 => element,
        (Element::Bytes, _) | (_, Element::Bytes) => Element::Bytes,
        (sent, received) if sent == received => sent,
        // Each pair of ranks may have its own types.
        _ if collective == Collective::Alltoallv => Element::Bytes,
        (sent, received) => {
            let [sent, received] = [sent, received].map(|element| element.describe(None, 1));
            fail!(MPI_ERR_TYPE, "it sends {sent}, but receives {received}");
        }
    };
    Ok(Call {
        kind: RawType { element, width: 1 },
        counts,
        ..Call::new(collective, Some(input), output)
    })
}

/// This rank's block and all blocks, with the counts of a `v` form.
#[inline(always)]
fn own_and_all(own: Buffer, all: Blocks, comm: &Comm) -> Result<Sides> {
    let (rank, size) = (comm.rank(), comm.size());
    let (whole, counts) = all.whole(size)?;
    let own = if own.is_in_place() { all.one(rank, size)?.copied() } else { own.data()? };
    check_own_block(
        own.bytes(),
        counts.as_ref().map_or(whole.bytes() / size, |counts| counts[rank]),
    )?;
    Ok((own, whole, counts.map(|counts| [counts.clone(), counts])))
}

#[inline(always)]
fn check_own_block(one: usize, other: usize) -> Result<()> {
    ensure!(
        one == other,
        MPI_ERR_COUNT,
        "this rank's block has {one} bytes in one buffer, but {other} in the other"
    );
    Ok(())
}

/// The same where only the root has all blocks.
fn at_root(own: Buffer, all: Blocks, root: usize, comm: &Comm) -> Result<Sides> {
    match comm.rank() == root {
        true => own_and_all(own, all, comm),
        false => Ok((
            own.data()?,
            Data::EMPTY,
            matches!(all, Blocks::Uneven { .. }).then(Default::default),
        )),
    }
}

pub fn gather(send: Buffer, receive: Blocks, root: c_int, comm: Ref<Comm>) -> Result<Operation> {
    if comm.is_inter() {
        let at_root = |exchange: &mut Exchange| {
            receive.each(comm.peers.len()).map(|all| exchange.receive_each(all))
        };
        return between_groups(&comm, Collective::Gather, root, at_root, |exchange, root| {
            send.data().map(|data| exchange.send(data, root, 0))
        });
    }
    let root = comm.root(root)?;
    let (own, all, counts) = at_root(send, receive, root, &comm)?;
    Work::Collective(Call {
        root,
        ..moving([Collective::Gather, Collective::Gatherv], own, all, counts)?
    })
    .on(comm)
}

pub fn scatter(send: Blocks, receive: Buffer, root: c_int, comm: Ref<Comm>) -> Result<Operation> {
    if comm.is_inter() {
        let at_root = |exchange: &mut Exchange| {
            send.each(comm.peers.len()).map(|all| exchange.send_each(all))
        };
        return between_groups(&comm, Collective::Scatter, root, at_root, |exchange, root| {
            receive.data().map(|data| exchange.receive(data, root, 0))
        });
    }
    let root = comm.root(root)?;
    let (own, all, counts) = at_root(receive, send, root, &comm)?;
    Work::Collective(Call {
        root,
        ..moving([Collective::Scatter, Collective::Scatterv], all, own, counts)?
    })
    .on(comm)
}

pub fn allgather(send: Buffer, receive: Blocks, comm: Ref<Comm>) -> Result<Operation> {
    if comm.is_inter() {
        let mut exchange = Exchange::new(&comm, Collective::Allgather, 0);
        exchange.receive_each(receive.each(comm.peers.len())?);
        exchange.send_each(repeat(send.data()?));
        return exchange.into_operation();
    }
    let (own, all, counts) = own_and_all(send, receive, &comm)?;
    Work::Collective(moving([Collective::Allgather, Collective::Allgatherv], own, all, counts)?)
        .on(comm)
}

pub fn alltoall(send: Blocks, receive: Blocks, comm: Ref<Comm>) -> Result<Operation> {
    let (rank, peers) = (comm.rank(), comm.peers.len());
    if comm.is_inter() {
        let mut exchange = Exchange::new(&comm, Collective::Alltoall, 0);
        exchange.receive_each(receive.each(peers)?);
        exchange.send_each(send.each(peers)?);
        return exchange.into_operation();
    }
    // The core copies an input that overlaps the output.
    let send = if send.is_in_place() { receive } else { send };
    let ((input, sent), (output, received)) = (send.whole(peers)?, receive.whole(peers)?);
    let own = |all: &Data, counts: &Option<Vec<usize>>| {
        counts.as_ref().map_or(all.bytes() / peers, |counts| counts[rank])
    };
    check_own_block(own(&input, &sent), own(&output, &received))?;
    let counts = sent.zip(received).map(Into::into);
    Work::Collective(moving([Collective::Alltoall, Collective::Alltoallv], input, output, counts)?)
        .on(comm)
}
