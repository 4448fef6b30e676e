//! Graphs that every rank knows whole, and distributed ones.

use std::iter::repeat_n;

use super::{Topology, missing, place};
use crate::{
    arguments::conversions, exports::MPI_UNWEIGHTED, groups::length, info::Info, prelude::*,
};

#[derive(Clone)]
pub struct Graph {
    /// Where the edges of each rank end.
    ends: Vec<c_int>,
    edges: Vec<c_int>,
}

impl Graph {
    fn read(nodes: c_int, ends: Array<c_int>, edges: Array<c_int>) -> Result<Self> {
        let ends = ends.read(length(nodes)?)?;
        ensure!(
            [0].iter().chain(&ends).is_sorted(),
            MPI_ERR_ARG,
            "the index must not fall: {ends:?}"
        );
        let edges = edges.read(ends.last().map_or(0, |&end| end as usize))?;
        check_ranks(&edges, ends.len())?;
        Ok(Self { ends, edges })
    }

    fn of(comm: &Comm) -> Result<&Self> {
        if let Some(Topology::Graph(graph)) = &comm.topology {
            Ok(graph)
        } else {
            Err(missing("graph topology"))
        }
    }

    pub fn neighbours(&self, rank: usize) -> &[c_int] {
        &self.edges[rank.checked_sub(1).map_or(0, |before| self.ends[before] as usize)
            ..self.ends[rank] as usize]
    }
}

fn check_ranks(ranks: &[c_int], size: usize) -> Result<()> {
    match ranks.iter().find(|&&rank| rank as usize >= size) {
        Some(rank) => {
            fail!(MPI_ERR_RANK, "an edge has {rank}, which is not one of the {size} ranks")
        }
        None => Ok(()),
    }
}

/// Writes as many of `numbers` as there is `room` for.
fn write(numbers: &[c_int], room: c_int, array: Array<c_int>) -> Result<()> {
    array.write(numbers.iter().copied().take(length(room)?))
}

pub fn graph_create(
    comm: Ref<Comm>,
    nodes: c_int,
    ends: Array<c_int>,
    edges: Array<c_int>,
    _may_reorder: bool,
    made: Out<c_int>,
) -> Result<()> {
    let color = place(&comm, length(nodes)?)?.map(|_| 0);
    Topology::Graph(Graph::read(nodes, ends, edges)?).attach(&comm, color, made)
}

pub fn graph_map(
    comm: Ref<Comm>,
    nodes: c_int,
    _ends: Address,
    _edges: Address,
    rank: Out<c_int>,
) -> Result<()> {
    rank.set_number(place(&comm, length(nodes)?)?)
}

pub fn graphdims_get(comm: Ref<Comm>, nodes: Out<c_int>, edges: Out<c_int>) -> Result<()> {
    let graph = Graph::of(&comm)?;
    nodes.set_number(Some(graph.ends.len())).and(edges.set_number(Some(graph.edges.len())))
}

pub fn graph_get(
    comm: Ref<Comm>,
    most_nodes: c_int,
    most_edges: c_int,
    ends: Array<c_int>,
    edges: Array<c_int>,
) -> Result<()> {
    let graph = Graph::of(&comm)?;
    write(&graph.ends, most_nodes, ends).and(write(&graph.edges, most_edges, edges))
}

pub fn graph_neighbors_count(comm: Ref<Comm>, rank: c_int, count: Out<c_int>) -> Result<()> {
    count.set_number(Some(Graph::of(&comm)?.neighbours(comm.peer(rank)?).len()))
}

pub fn graph_neighbors(
    comm: Ref<Comm>,
    rank: c_int,
    room: c_int,
    neighbours: Array<c_int>,
) -> Result<()> {
    write(Graph::of(&comm)?.neighbours(comm.peer(rank)?), room, neighbours)
}

/// The other ends of one rank's edges in one direction.
#[derive(Clone)]
pub struct Edges {
    pub ranks: Vec<c_int>,
    weights: Option<Vec<c_int>>,
}

/// The same as the program has them.
pub struct EdgeArrays {
    count: c_int,
    ranks: Array<c_int>,
    weights: Array<c_int>,
}

conversions! {
    [] (c_int, *mut c_int, *mut c_int) => EdgeArrays, |(count, ranks, weights), _| {
        // SAFETY: the caller answers for it.
        unsafe { Ok(EdgeArrays { count, ranks: Array::from_c(ranks, "ranks")?, weights: Array::from_c(weights, "weights")? }) }
    };
}

impl EdgeArrays {
    fn weights(&self) -> Option<Array<c_int>> {
        Some(self.weights).filter(|weights| !weights.is_at(MPI_UNWEIGHTED))
    }

    fn read(&self, comm: &Comm) -> Result<Edges> {
        let ranks = self.ranks.read(length(self.count)?)?;
        check_ranks(&ranks, comm.intra()?.size())?;
        Ok(Edges {
            weights: self.weights().map(|weights| weights.read(ranks.len())).transpose()?,
            ranks,
        })
    }

    fn write(&self, edges: &Edges) -> Result<()> {
        write(&edges.ranks, self.count, self.ranks)?;
        edges
            .weights
            .as_ref()
            .zip(self.weights())
            .map_or(Ok(()), |(own, weights)| write(own, self.count, weights))
    }
}

fn distributed(comm: &Comm) -> Result<&[Edges; 2]> {
    if let Some(Topology::Distributed(edges)) = &comm.topology {
        Ok(edges)
    } else {
        Err(missing("distributed graph"))
    }
}

pub fn dist_graph_create_adjacent(
    comm: Ref<Comm>,
    incoming: EdgeArrays,
    outgoing: EdgeArrays,
    _hints: Option<Ref<Info>>,
    _may_reorder: bool,
    made: Out<c_int>,
) -> Result<()> {
    Topology::Distributed([incoming.read(&comm)?, outgoing.read(&comm)?]).attach(
        &comm,
        Some(0),
        made,
    )
}

/// Any rank may know of any edge, and tells both its ends.
pub fn dist_graph_create(
    comm: Ref<Comm>,
    count: c_int,
    sources: Array<c_int>,
    degrees: Integers,
    destinations: Array<c_int>,
    weights: Array<c_int>,
    _hints: Option<Ref<Info>>,
    _may_reorder: bool,
    made: Out<c_int>,
) -> Result<()> {
    let (sources, degrees) = (sources.read(length(count)?)?, degrees.counts(length(count)?)?);
    check_ranks(&sources, comm.size())?;
    let count = degrees.iter().sum::<usize>().try_into().unwrap_or(-1);
    let Edges { ranks, weights } =
        EdgeArrays { count, ranks: destinations, weights }.read(&comm)?;
    // A note has the direction, the other end and the weight.
    let mut notes: Vec<Vec<[c_int; 3]>> = vec![Vec::new(); comm.size()];
    let sources =
        sources.into_iter().zip(degrees).flat_map(|(source, degree)| repeat_n(source, degree));
    for (index, (source, destination)) in sources.zip(ranks).enumerate() {
        let weight = weights.as_ref().map_or(0, |weights| weights[index]);
        notes[destination as usize].push([0, source, weight]);
        notes[source as usize].push([1, destination, weight]);
    }
    let (sent, mut received) = (Vec::from_iter(notes.iter().map(Vec::len)), vec![0; comm.size()]);
    comm.core.alltoall(&sent, &mut received)?;
    let mut own = vec![[0; 3]; received.iter().sum()];
    comm.core.alltoallv(&notes.concat(), &sent, &mut own, &received)?;
    let edges = [0, 1].map(|direction| {
        let field = |field: usize| {
            own.iter().filter(|note| note[0] == direction).map(|note| note[field]).collect()
        };
        Edges { ranks: field(1), weights: weights.as_ref().map(|_| field(2)) }
    });
    Topology::Distributed(edges).attach(&comm, Some(0), made)
}

pub fn dist_graph_neighbors_count(
    comm: Ref<Comm>,
    indegree: Out<c_int>,
    outdegree: Out<c_int>,
    is_weighted: Out<c_int>,
) -> Result<()> {
    let [incoming, outgoing] = distributed(&comm)?;
    indegree
        .set_number(Some(incoming.ranks.len()))
        .and(outdegree.set_number(Some(outgoing.ranks.len())))?;
    is_weighted.set(incoming.weights.is_some() || outgoing.weights.is_some())
}

pub fn dist_graph_neighbors(
    comm: Ref<Comm>,
    incoming: EdgeArrays,
    outgoing: EdgeArrays,
) -> Result<()> {
    let edges = distributed(&comm)?;
    incoming.write(&edges[0]).and(outgoing.write(&edges[1]))
}
