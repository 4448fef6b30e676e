//! Grids and graphs of ranks. No rank is ever reordered.

pub mod cartesian;
pub mod graphs;

use self::{
    cartesian::Grid,
    graphs::{Edges, Graph},
};
use crate::{comms::creation::hand_out, prelude::*};

#[derive(Clone)]
pub enum Topology {
    Cartesian(Grid),
    Graph(Graph),
    /// This rank's edges: those that come in, and those that go out.
    Distributed([Edges; 2]),
}

impl Topology {
    pub fn of(comm: &Comm) -> Result<&Self> {
        comm.topology.as_ref().ok_or_else(|| missing("topology"))
    }

    /// Those that `rank` receives from, and those that it sends to. `None` is beyond the edge of a grid.
    pub fn neighbours(&self, rank: usize) -> [Vec<Option<usize>>; 2] {
        let listed = |ranks: &[c_int]| ranks.iter().map(|&rank| Some(rank as usize)).collect();
        match self {
            Self::Cartesian(grid) => [grid.neighbours(rank), grid.neighbours(rank)],
            Self::Graph(graph) => [listed(graph.neighbours(rank)), listed(graph.neighbours(rank))],
            Self::Distributed(edges) => edges.each_ref().map(|edges| listed(&edges.ranks)),
        }
    }

    /// Makes a communicator that has it, of the ranks of `comm` that pass the same `color`.
    fn attach(self, comm: &Comm, color: Option<usize>, handle: Out<c_int>) -> Result<()> {
        let mut made = comm.intra()?.split(color.map(|color| color as u32), 0)?;
        if let Some(made) = &mut made {
            made.topology = Some(self);
        }
        hand_out(made, handle)
    }
}

fn missing(kind: &str) -> Error {
    Error::new(MPI_ERR_TOPOLOGY, format!("the communicator has no {kind}"))
}

/// This rank's number in a topology of `size` ranks, if it is part of that.
fn place(comm: &Comm, size: usize) -> Result<Option<usize>> {
    ensure!(
        size <= comm.intra()?.size(),
        MPI_ERR_ARG,
        "the topology has {size} ranks, but there are only {}",
        comm.size()
    );
    Ok(Some(comm.rank()).filter(|&rank| rank < size))
}

pub fn topo_test(comm: Ref<Comm>, kind: Out<c_int>) -> Result<()> {
    kind.set(match comm.topology {
        Some(Topology::Cartesian(_)) => MPI_CART,
        Some(Topology::Graph(_)) => MPI_GRAPH,
        Some(Topology::Distributed(_)) => MPI_DIST_GRAPH,
        None => MPI_UNDEFINED,
    })
}
