//! Random programs: the search with its reduction, against one without, and against real endpoints.

use std::{collections::BTreeSet, sync::Mutex, time::Duration};

use proptest::{
    prelude::Rng,
    test_runner::{RngAlgorithm, TestRng},
};
use rankwise_check::Explorer;
use rankwise_core::{
    Communicator, Rank, Request, Result, Status,
    api::{RawBuffer, RawType},
    op::Sum,
    types::{Contents, Element, Filter, MessageOp, Tag},
};
use rankwise_sim::{Cluster, Hunt};
use verify::summarise;

use super::unreduced;

#[derive(Clone, Copy, Debug)]
pub enum Line {
    /// The length of a message is the number of its line.
    Send {
        peer: Rank,
        tag: u32,
        is_synchronous: bool,
        waits: bool,
    },
    Receive {
        filter: Filter,
        waits: bool,
    },
    Probe(Filter),
    Iprobe(Filter),
    /// These four are about the oldest request.
    Wait,
    Test,
    TestUntilComplete,
    Cancel,
    WaitAny,
    Barrier,
    Broadcast(Rank),
    Reduce(Rank),
    /// Skips the next line if the last thing that the rank has seen is odd.
    Branch,
}

impl Line {
    fn is_call(&self) -> bool {
        matches!(self, Self::Barrier | Self::Broadcast(_) | Self::Reduce(_))
    }
}

/// All that a rank has seen.
pub type Log = Vec<usize>;
/// A crashed rank has none.
pub type Outcome = Vec<Option<Log>>;
pub const ERROR: usize = 999;
pub const NOTHING: usize = 0;

pub fn code(sender: Rank, line: usize) -> usize {
    1 + sender + 10 * line
}

/// Sends and receives come in pairs, and calls on all ranks, until a few lines change places.
fn scripts(seed: u16, fewest_pairs: usize) -> Vec<Vec<Line>> {
    let mut rng = TestRng::from_seed(
        RngAlgorithm::ChaCha,
        &std::array::from_fn::<_, 32, _>(|at| seed.to_le_bytes()[at % 2]),
    );
    let mut below = |bound: usize| rng.next_u32() as usize % bound;
    let ranks = 2 + below(3);
    let mut scripts = vec![Vec::new(); ranks];
    for _ in 0..fewest_pairs + below(3) {
        let (to, tag) = (below(ranks).min(below(ranks)), below(4) as u32 / 3);
        let from = (to + 1 + below(ranks - 1)) % ranks;
        let filter = Filter {
            peer: Some(from).filter(|_| below(3) == 0),
            tag: Some(Tag::from(tag)).filter(|_| below(4) > 0),
        };
        if below(6) == 0 {
            let call = [Line::Barrier, Line::Broadcast(from), Line::Reduce(from)][below(3)];
            scripts.iter_mut().for_each(|script| script.push(call));
            continue;
        }
        scripts[from].push(Line::Send {
            peer: to,
            tag,
            is_synchronous: below(6) == 0,
            waits: below(2) == 0,
        });
        scripts[to].extend([Line::Probe(filter), Line::Iprobe(filter)].get(below(8)));
        scripts[to].push(Line::Receive { filter, waits: below(2) == 0 });
        let extras = [
            Line::Wait,
            Line::Test,
            Line::Test,
            Line::TestUntilComplete,
            Line::Cancel,
            Line::WaitAny,
            Line::WaitAny,
        ];
        scripts[[to, to, from][below(3)]].extend(extras.get(below(12)));
    }
    for script in &mut scripts {
        if script.len() > 1 && below(3) == 0 {
            let at = below(script.len() - 1);
            if !script[at..at + 2].iter().all(Line::is_call) {
                script.swap(at, at + 1);
            }
        }
        let places = Vec::from_iter((1..script.len()).filter(|&at| !script[at].is_call()));
        if !places.is_empty() && below(4) == 0 {
            script.insert(places[below(places.len())], Line::Branch);
        }
        // A real receive or probe fails once its peer has returned.
        script.push(Line::Barrier);
    }
    scripts
}

fn perform(comm: &Communicator, script: &[Line], log: &Mutex<Log>) -> Result<()> {
    static ZEROS: [u8; 64] = [0; 64];
    let see = |value| log.lock().unwrap().push(value);
    let bytes = |bytes| Contents { element: Element::U8, width: 1, bytes };
    let (mut requests, mut are_receives) = (Vec::<Request<Status>>::new(), Vec::new());
    let finish = |is_receive: bool, status: Status| {
        see(if is_receive { code(status.peer, status.len) } else { NOTHING })
    };
    let mut lines = script.iter().copied().enumerate();
    while let Some((number, line)) = (lines.len() == 1 && !requests.is_empty())
        .then_some((0, Line::Wait))
        .or_else(|| lines.next())
    {
        let (op, data, waits) = match line {
            Line::Send { peer, tag, is_synchronous, waits } => {
                // SAFETY: they are only read.
                let data = unsafe {
                    RawBuffer::host(ZEROS.as_ptr().cast_mut(), number, RawType::of::<u8>())?
                };
                (
                    MessageOp::Send {
                        peer,
                        tag: tag.into(),
                        contents: bytes(number),
                        is_synchronous,
                    },
                    data,
                    waits,
                )
            }
            Line::Receive { filter, waits } => {
                (MessageOp::Receive { filter, room: bytes(usize::MAX) }, RawBuffer::EMPTY, waits)
            }
            Line::Probe(filter) => (MessageOp::Probe(filter), RawBuffer::EMPTY, true),
            other => {
                match other {
                    Line::Iprobe(Filter { peer, tag }) => {
                        see(comm
                            .iprobe(peer, tag.map(|tag| tag.0 as u32))?
                            .map_or(NOTHING, |found| code(found.peer, found.len)));
                    }
                    Line::Barrier => comm.barrier().map(|()| see(NOTHING))?,
                    Line::Broadcast(root) => {
                        comm.broadcast(&mut [0_u8], root).map(|()| see(NOTHING))?
                    }
                    Line::Reduce(root) => {
                        comm.reduce(&mut [0_u8], Sum, root).map(|()| see(NOTHING))?
                    }
                    Line::Branch
                        if log.lock().unwrap().last().is_some_and(|last| last % 2 == 1) =>
                    {
                        _ = lines.next()
                    }
                    Line::Branch => {}
                    _ if requests.is_empty() => {}
                    Line::Test => see(requests[0].test().into()),
                    Line::TestUntilComplete => while !requests[0].test() {},
                    Line::WaitAny => {
                        let (index, status) = Request::wait_any(&mut requests).unwrap();
                        finish(are_receives.remove(index), status?);
                        see(index);
                    }
                    Line::Cancel => match (requests.remove(0).cancel()?, are_receives.remove(0)) {
                        (Some(status), is_receive) => finish(is_receive, status),
                        (None, _) => see(NOTHING),
                    },
                    _ => finish(are_receives.remove(0), requests.remove(0).wait()?),
                }
                continue;
            }
        };
        if waits {
            finish(op.filter().is_some(), comm.exchange_raw(&mut (op, data), None)?);
        } else {
            requests.push(comm.post_raw(op, data)?);
            are_receives.push(op.filter().is_some());
        }
    }
    Ok(())
}

/// A rank stops at its first error.
fn run_rank(comm: &Communicator, scripts: &[Vec<Line>], log: &Mutex<Log>) {
    log.lock().unwrap().clear();
    if perform(comm, &scripts[comm.rank()], log).is_err() {
        log.lock().unwrap().push(ERROR);
    }
}

/// The outcomes, whether it can deadlock, and how many runs that has taken.
fn reduced(scripts: &[Vec<Line>], crashes: usize) -> (BTreeSet<Outcome>, bool, usize) {
    let (logs, mut outcomes) =
        (Vec::from_iter(scripts.iter().map(|_| Mutex::new(Log::new()))), BTreeSet::new());
    let program = |comm: &Communicator| {
        run_rank(comm, scripts, &logs[comm.rank()]);
        Ok(())
    };
    let note = |crashed: &[Rank]| {
        let logs = logs
            .iter()
            .enumerate()
            .map(|(rank, log)| (!crashed.contains(&rank)).then(|| log.lock().unwrap().clone()));
        outcomes.insert(logs.collect());
    };
    let (can_deadlock, runs) =
        Explorer::new(scripts.len()).crashes(crashes).survey(program, note).unwrap();
    (outcomes, can_deadlock, runs)
}

fn programs(count: u16, crashes: usize) -> impl Iterator<Item = (u16, Vec<Vec<Line>>)> {
    (0..count).map(move |seed| (seed, scripts(seed, if crashes > 0 { 2 } else { 4 })))
}

fn compare_searches(count: u16, crashes: usize) {
    let (mut all_outcomes, mut all_runs, mut deadlocks) = (0, 0, 0);
    for (seed, scripts) in programs(count, crashes) {
        let ((outcomes, can_deadlock, runs), (due, must_deadlock)) =
            (reduced(&scripts, crashes), unreduced::search(&scripts, crashes > 0));
        let (extra, missing) = (outcomes.difference(&due).next(), due.difference(&outcomes).next());
        assert_eq!(
            (extra, missing, can_deadlock),
            (None, None, must_deadlock),
            "seed {seed}: {scripts:?}"
        );
        (all_outcomes, all_runs, deadlocks) =
            (all_outcomes + due.len(), all_runs + runs, deadlocks + u16::from(can_deadlock));
    }
    assert!(
        (count / 10..count * 9 / 10).contains(&deadlocks) && all_outcomes > 3 * usize::from(count)
    );
    summarise(format!(
        "{count} random programs with {crashes} crashes, {deadlocks} of which can deadlock: {all_outcomes} outcomes with and \
         without the reduction, in {all_runs} runs"
    ));
}

#[test]
fn the_reduction_loses_no_outcome_and_adds_none() {
    compare_searches(1000, 0);
}

#[test]
fn nor_does_it_with_a_crash() {
    compare_searches(60, 1);
}

#[test]
#[ignore = "takes minutes"]
fn nor_in_many_more_programs() {
    compare_searches(10_000, 0);
    compare_searches(1000, 1);
}

#[test]
fn real_endpoints_show_no_other_outcome() {
    let (mut shown, mut possible) = (0, 0);
    for (seed, scripts) in programs(1000, 0) {
        let (outcomes, can_deadlock, _) = reduced(&scripts, 0);
        let program = |comm: &Communicator| {
            let log = Mutex::default();
            run_rank(comm, &scripts, &log);
            Ok(log.into_inner().unwrap())
        };
        let seen = Mutex::new(BTreeSet::new());
        let hunt = Hunt::new(Cluster::new(scripts.len()).timeout(Duration::from_secs(10)))
            .seeds(0..12)
            .fatal_faults(false);
        hunt.each_report(program, |report| {
            let outcome: Outcome =
                report.results.iter().map(|result| result.clone().ok()).collect();
            let is_stuck =
                outcome.iter().any(|log| log.as_ref().is_none_or(|log| log.contains(&ERROR)));
            assert!(
                if is_stuck { can_deadlock } else { outcomes.contains(&outcome) },
                "seed {seed}: {outcome:?} of {scripts:?}"
            );
            seen.lock().unwrap().extend((!is_stuck).then_some(outcome));
        });
        (shown, possible) = (shown + seen.into_inner().unwrap().len(), possible + outcomes.len());
    }
    assert!(shown > 1200, "the hunts have shown only {shown} outcomes");
    summarise(format!(
        "hunts of those programs have shown {shown} of their {possible} outcomes, and no other"
    ));
}
