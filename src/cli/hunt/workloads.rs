//! The programs that `hunt` runs. Each asserts its own answers, and takes its details from the seed.

use std::str::FromStr;

use rand_chacha::{
    ChaCha8Rng,
    rand_core::{Rng, SeedableRng},
};
use rankwise::{
    ANY_PEER, Algorithm, Collective, Communicator, Error, ErrorKind, Mailbox, Result, op::Sum,
    sim::Report,
};

use crate::cli::workload::Workload;

#[derive(Clone, Copy)]
pub enum Target {
    Collective(Collective),
    Shrink,
    Grow,
    Termination,
    Messages,
}

/// The ranks of the job that took part in each step that counted.
pub type History = Vec<Vec<u32>>;

const OTHERS: [(&str, Target); 4] = [
    ("shrink", Target::Shrink),
    ("grow", Target::Grow),
    ("termination", Target::Termination),
    ("messages", Target::Messages),
];

impl FromStr for Target {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let other = OTHERS.iter().find(|(known, _)| *known == name).map(|&(_, program)| program);
        let collective = || name.parse().map(Self::Collective);
        other
            .map_or_else(collective, Ok)
            .map_err(|error| format!("{error}, shrink, grow, termination, messages"))
    }
}

impl Target {
    /// The protocols come up more often than one collective does, as there is more to go wrong in them.
    pub fn all() -> Vec<Self> {
        let others = OTHERS.map(|(_, program)| program).repeat(3);
        Collective::ALL.iter().copied().map(Self::Collective).chain(others).collect()
    }

    pub fn run(self, seed: u64, comm: &Communicator) -> Result<History> {
        let mut generator = ChaCha8Rng::seed_from_u64(seed);
        let mut below = |count: usize| generator.next_u32() as usize % count;
        match self {
            Self::Collective(collective) => make_calls(comm, collective, &mut below)?,
            Self::Shrink => return persevere(comm),
            Self::Grow => return regrow(comm),
            Self::Termination => grow_tree(comm, 1 + below(3), 2 + below(7) as u32)?,
            Self::Messages => pass_round(comm, length(&mut below))?,
        }
        Ok(History::new())
    }
}

/// Mostly short, but now and then more than can be sent unasked, or than fits in a slice.
fn length(below: &mut impl FnMut(usize) -> usize) -> usize {
    let most = [4, 4, 100, 100, 100, 3000, 3000, 3000, 20_000, 100_000][below(10)];
    below(most)
}

/// A second call finds out what the first has left behind. If it is short, it is repeated until it
/// takes the fast path.
fn make_calls(
    comm: &Communicator,
    collective: Collective,
    below: &mut impl FnMut(usize) -> usize,
) -> Result<()> {
    let algorithms: Vec<_> = Algorithm::of(collective).collect();
    for most_times in [1, 4] {
        let (algorithm, bytes) = (algorithms[below(algorithms.len())], 4 * length(below));
        let root = if collective.has_root() { below(comm.size()) } else { 0 };
        let workload = Workload::new(collective, comm.size(), bytes, root);
        let workload = workload.map_err(|_| Error::invalid("the size or the root is wrong"))?;
        for _ in 0..if bytes <= 4096 { most_times } else { 1 } {
            let (wrong, name) =
                (workload.call_and_check(&comm.using(algorithm))?, algorithm.name());
            assert!(
                wrong == 0,
                "{wrong} elements are wrong after {collective} by {name} of {bytes} bytes"
            );
        }
    }
    Ok(())
}

/// Makes three steps that count, with whoever is left.
fn persevere(world: &Communicator) -> Result<History> {
    let (mut shrunk, mut history) = (None, History::new());
    // Damage to frames never stops, so it can spoil every try.
    for _ in 0..30 {
        let comm: &Communicator = shrunk.as_ref().unwrap_or(world);
        let (mut members, mut count) = (vec![0; comm.size()], [1]);
        let step = comm.allgather(&[world.rank() as u32], &mut members);
        if comm.agree(step.and_then(|()| comm.allreduce(&mut count, Sum)).is_ok())?.flag {
            assert!(count == [members.len()] && members.is_sorted(), "{count:?} from {members:?}");
            history.push(members);
            if history.len() == 3 {
                break;
            }
        } else {
            shrunk = Some(comm.shrink()?);
        }
    }
    Ok(history)
}

/// The same, but it asks for a newcomer after each loss, and tells that the history so far.
fn regrow(first: &Communicator) -> Result<History> {
    let (mut later, mut history) = (None, (!first.is_newcomer()).then(History::new));
    for _ in 0..30 {
        let comm: &Communicator = later.as_ref().unwrap_or(first);
        let step = catch_up(comm, history.as_ref()).and_then(|told| {
            let mut ranks = vec![0; comm.size()];
            comm.allgather(&[comm.rank() as u32], &mut ranks)?;
            assert!(ranks.iter().copied().eq(0..comm.size() as u32), "the members are {ranks:?}");
            Ok((told, ranks))
        });
        let consensus = comm.agree(step.is_ok())?;
        if let (true, Ok((mut told, ranks))) = (consensus.flag, step) {
            told.push(ranks);
            if history.insert(told).len() == 3 {
                break;
            }
        }
        if !consensus.flag || !consensus.lost.is_empty() {
            later = Some(match comm.grow(consensus.lost.len().min(1)) {
                // No restart has brought one.
                Err(error)
                    if error.kind() == ErrorKind::Timeout && error.job_ranks().is_empty() =>
                {
                    comm.shrink()?
                }
                grown => grown?,
            });
        }
    }
    Ok(history.unwrap_or_default())
}

/// The history of the first member, which has been there longest.
fn catch_up(comm: &Communicator, own: Option<&History>) -> Result<History> {
    let mut sizes = Vec::from_iter(own.into_iter().flatten().map(|step| step.len() as u32));
    comm.broadcast_vec(&mut sizes, 0)?;
    Ok(sizes.into_iter().map(|size| (0..size).collect()).collect())
}

/// All ranks that get to the end must have counted the same steps.
pub fn check_histories(report: &Report<History>) -> Result<(), String> {
    let mut finishers =
        (0..).zip(&report.results).filter_map(|(rank, result)| Some((rank, result.as_ref().ok()?)));
    let Some((first, its_history)) = finishers.next() else { return Ok(()) };
    finishers.find(|(_, history)| *history != its_history).map_or(Ok(()), |(rank, history)| {
        Err(format!("rank {first} went on with {its_history:?}, but rank {rank} with {history:?}"))
    })
}

/// Sends each node of a binary tree to some worker. A mailbox that ends too soon misses some.
fn grow_tree(comm: &Communicator, workers: usize, depth: u32) -> Result<()> {
    let mut mailbox = Mailbox::new(comm, vec![0_u64; workers])?;
    mailbox.on(0, |sum, worker, node: u64| {
        *sum += node;
        for child in [2 * node, 2 * node + 1].into_iter().filter(|child| child.ilog2() < depth) {
            worker.send((child * child / 3) as usize % worker.addresses(), 0, child);
        }
    });
    mailbox.run(|_, worker| {
        if worker.address() == 0 {
            worker.send(worker.addresses() - 1, 0, 1_u64);
        }
        false
    })?;
    let mut sum = [mailbox.into_states().into_iter().sum::<u64>()];
    comm.allreduce(&mut sum, Sum)?;
    assert_eq!(sum, [(1..1 << depth).sum::<u64>()], "the mailbox has lost or repeated items");
    Ok(())
}

/// Sends the next rank three messages, which must arrive whole and in order.
fn pass_round(comm: &Communicator, length: usize) -> Result<()> {
    let message = |from: usize, nth: usize| vec![(3 * from + nth) as u32; length >> (4 * nth)];
    let sends =
        (0..3).map(|nth| comm.isend(message(comm.rank(), nth), (comm.rank() + 1) % comm.size(), 0));
    let sends = sends.collect::<Result<Vec<_>>>()?;
    for nth in 0..3 {
        let mut room = vec![0_u32; length];
        let status = comm.recv(&mut room, ANY_PEER, 0)?;
        assert!(room[..status.len] == message(status.peer, nth), "message {nth} is wrong");
    }
    sends.into_iter().try_for_each(|send| send.wait().map(drop))
}
