//! `agree` and `shrink`, with crashes at many times.

use std::{cell::RefCell, time::Duration};

use rand_chacha::{
    ChaCha8Rng,
    rand_core::{Rng, SeedableRng},
};
use rankwise_core::{Communicator, ErrorKind, Result, op::Sum};
use rankwise_sim::{Cluster, Fault, compute};

const TIMEOUT: Duration = Duration::from_secs(600);
/// Rank counts, and how many seeds each gets.
const SIZES: [(usize, u64); 7] =
    [(2, 200), (3, 600), (4, 600), (5, 400), (9, 200), (33, 30), (200, 6)];

/// Crashes up to three ranks, with the first leaders likelier than others. Returns those too.
fn unlucky(size: usize, seed: u64) -> (Cluster, Vec<usize>) {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let mut below = |bound: usize| random.next_u64() as usize % bound;
    let mut cluster = Cluster::new(size).seed(seed).timeout(TIMEOUT);
    cluster = match seed % 3 {
        0 => cluster,
        1 => cluster.fault(Fault::Jitter(Duration::from_micros(5))),
        _ => cluster.fault(Fault::Reorder),
    };
    let (mut victims, mut at) = (Vec::new(), Duration::ZERO);
    for nth in 0..=below(3.min(size - 1)) {
        let rank = if below(2) == 0 { nth } else { below(size) };
        at += Duration::from_nanos(below(30_000) as u64);
        cluster = cluster.fault(Fault::Crash { rank, at });
        victims.push(rank);
    }
    (cluster, victims)
}

fn cases() -> impl Iterator<Item = (usize, u64)> {
    SIZES.into_iter().flat_map(|(size, seeds)| (0..seeds).map(move |seed| (size, seed)))
}

/// Makes four steps that count, and notes the job's numbers of the ranks that took part in each.
fn persevere(world: &Communicator, mut note: impl FnMut(usize, Vec<u32>)) -> Result<()> {
    let (mut shrunk, mut step) = (None, 0);
    while step < 4 {
        let comm: &Communicator = shrunk.as_ref().unwrap_or(world);
        let (mut members, mut count) = (vec![0; comm.size()], [1]);
        let outcome = (comm.allgather(&[world.rank() as u32], &mut members))
            .and_then(|()| comm.allreduce(&mut count, Sum));
        if let Err(error) = &outcome {
            assert_eq!(error.kind(), ErrorKind::PeerLost, "{error}");
        }
        if comm.agree(outcome.is_ok())?.flag {
            assert_eq!(count, [comm.size()]);
            note(step, members);
            step += 1;
        } else {
            shrunk = Some(comm.shrink()?);
        }
    }
    Ok(())
}

#[test]
fn all_ranks_count_the_same_steps_with_the_same_members_and_no_survivor_waits_for_a_timeout() {
    let mut shrunken_jobs = 0;
    for (size, seed) in cases() {
        let (cluster, victims) = unlucky(size, seed);
        let (case, history) = (format!("{size} ranks, seed {seed}"), RefCell::new(Vec::new()));
        // Even a rank that crashes later must have seen what the others did.
        let report = cluster.run(|comm| {
            persevere(comm, |step, members| {
                let mut history = history.borrow_mut();
                match history.get(step) {
                    Some(first) => assert_eq!(*first, members, "{case}, step {step}"),
                    None => history.push(members),
                }
            })
        });
        let last = history.into_inner().pop().expect(&case);
        for rank in (0..size).filter(|rank| !victims.contains(rank)) {
            assert_eq!(report.results[rank], Ok(()), "{case}, rank {rank}");
            assert!(last.contains(&(rank as u32)), "{case}, rank {rank}");
        }
        assert!(report.time < Duration::from_secs(5), "{case} took {:?}", report.time);
        shrunken_jobs += usize::from(last.len() < size);
    }
    assert!(2 * shrunken_jobs > cases().count(), "most crashes came too late to matter");
}

#[test]
fn all_that_finish_an_agreement_have_the_same_one_and_it_heeds_every_survivor() {
    for (size, seed) in cases() {
        let ((cluster, victims), doubter) = (unlucky(size, seed), seed as usize % (2 * size));
        let case = format!("{size} ranks, seed {seed}");
        let report = cluster.run(|comm| {
            (0..3).map(|_| comm.agree(comm.rank() != doubter)).collect::<Result<Vec<_>>>()
        });
        let first = report.results.iter().flatten().next().expect(&case);
        for (rank, result) in report.results.iter().enumerate() {
            if result.is_ok() || !victims.contains(&rank) {
                assert_eq!(result.as_ref(), Ok(first), "{case}, rank {rank}");
            }
        }
        for consensus in first {
            assert!(consensus.lost.iter().all(|rank| victims.contains(rank)), "{case}");
            assert!(victims.contains(&doubter) || consensus.flag == (doubter >= size), "{case}");
        }
        assert!(report.time < TIMEOUT, "{case}");
    }
}

#[test]
fn a_rank_that_was_only_late_gets_the_last_messages_of_one_that_leaves_after_the_shrink() {
    let report = Cluster::new(2).timeout(TIMEOUT).run(|comm| {
        let is_late = comm.rank() == 1;
        compute(if is_late { TIMEOUT / 2 } else { Duration::ZERO });
        let failure = comm.with_timeout(TIMEOUT / 4).barrier().err().map(|error| error.kind());
        compute(if is_late { Duration::ZERO } else { TIMEOUT / 2 });
        let (comm, mut word) = (comm.shrink()?, [7]);
        if is_late {
            compute(Duration::from_secs(1));
            comm.recv(&mut word, 0, 0)?;
        } else {
            comm.send(&[8], 1, 0)?;
        }
        Result::Ok((failure, word))
    });
    assert_eq!(report.results[0], Ok((Some(ErrorKind::Timeout), [7])));
    assert_eq!(report.results[1].clone().map(|(_, word)| word), Ok([8]));
}
