//! The collectives among the neighbours in a topology.

use rankwise_core::Collective;

use super::{Blocks, Buffer, Data, Operation, exchange::Exchange};
use crate::{prelude::*, topologies::Topology};

pub fn neighbor_allgather(send: Buffer, receive: Blocks, comm: Ref<Comm>) -> Result<Operation> {
    among_neighbours(Collective::Allgather, |count| Ok(vec![send.data()?; count]), receive, &comm)
}

pub fn neighbor_alltoall(send: Blocks, receive: Blocks, comm: Ref<Comm>) -> Result<Operation> {
    among_neighbours(Collective::Alltoall, |count| send.each(count), receive, &comm)
}

fn among_neighbours(
    collective: Collective,
    send: impl FnOnce(usize) -> Result<Vec<Data>>,
    receive: Blocks,
    comm: &Ref<Comm>,
) -> Result<Operation> {
    let (mut exchange, topology) = (Exchange::new(comm, collective, 0), Topology::of(comm)?);
    let [sources, destinations] = topology.neighbours(comm.rank());
    // Both neighbours in a short ring are one rank, and what goes out to the right comes in from the left.
    let channel =
        |direction: usize| if matches!(topology, Topology::Cartesian(_)) { direction } else { 0 };
    for (index, (data, source)) in receive.each(sources.len())?.into_iter().zip(sources).enumerate()
    {
        if let Some(source) = source {
            exchange.receive(data, source, channel(index ^ 1));
        }
    }
    for (index, (data, destination)) in
        send(destinations.len())?.into_iter().zip(destinations).enumerate()
    {
        if let Some(destination) = destination {
            exchange.send(data, destination, channel(index));
        }
    }
    exchange.into_operation()
}
