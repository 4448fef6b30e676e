//! How many runs larger programs take.

use rankwise_check::{Explorer, Flaw, cluster::Verdict};
use rankwise_core::{ANY_PEER, Communicator, Request, Result, op::Sum};
use verify::summarise;

use super::{proof, refutation};

#[test]
fn a_program_without_races_takes_one_run_at_any_size() {
    let halo = |comm: &Communicator| {
        let (left, right) =
            ((comm.rank() + comm.size() - 1) % comm.size(), (comm.rank() + 1) % comm.size());
        let mut value = [comm.rank() as f64];
        for _ in 0..100 {
            let (mut from_left, mut from_right) = ([0.0], [0.0]);
            comm.scope(|scope| {
                scope.irecv(&mut from_left, left, 0).and(scope.irecv(&mut from_right, right, 1))?;
                scope.isend(&value, right, 0).and(scope.isend(&value, left, 1))
            })?;
            value = [(from_left[0] + from_right[0]) / 2.0];
            comm.allreduce(&mut value.clone(), Sum)?;
        }
        Ok(value)
    };
    let start = std::time::Instant::now();
    assert_eq!(proof(Explorer::new(64).run(halo)).runs, 1);
    summarise(format!("a halo exchange of 100 steps at 64 ranks: 1 run, {:.1?}", start.elapsed()));
}

fn manager(comm: &Communicator) -> Result<usize> {
    if comm.rank() > 0 {
        return comm.send(&[comm.rank()], 0, 0).map(|()| 0);
    }
    (1..comm.size()).map(|_| comm.recv_vec::<usize>(ANY_PEER, 0).map(|(data, _)| data[0])).sum()
}

#[test]
fn a_manager_takes_one_run_for_each_order_of_its_workers() {
    let start = std::time::Instant::now();
    assert_eq!(proof(Explorer::new(8).run(manager)).runs, 5040);
    summarise(format!("a manager of 7 workers: 5040 runs, {:.1?}", start.elapsed()));
}

#[test]
fn a_search_that_is_cut_short_says_what_it_has_covered() {
    let verdict = Explorer::new(8).runs(100).run(manager);
    assert!(
        matches!(&verdict, Verdict::Incomplete(coverage) if coverage.runs == 100 && coverage.depth == Some(1)),
        "{verdict}"
    );
    assert!(verdict.to_string().contains("at 1 of the 1 call sites"), "{verdict}");
}

/// Each round has harmless races. After round `unguarded`, a fast rank's next message can be taken early.
fn solver(comm: &Communicator, unguarded: usize) -> Result<()> {
    let neighbours =
        [1, 4, comm.size() - 4, comm.size() - 1].map(|step| (comm.rank() + step) % comm.size());
    for round in 0..100 {
        let sends: Result<Vec<_>> =
            neighbours.iter().map(|&peer| comm.isend([round], peer, 0)).collect();
        for _ in neighbours {
            let status = comm.probe(ANY_PEER, 0)?;
            assert!(
                comm.recv_vec::<usize>(status.peer, 0)?.0 == [round],
                "round {round} has got a later message"
            );
        }
        Request::wait_all(sends?)?;
        if round != unguarded {
            comm.barrier()?;
        }
    }
    Ok(())
}

#[test]
fn a_race_in_one_of_100_rounds_is_found_in_a_few_runs() {
    for round in [0, 57, 98] {
        let verdict = Explorer::new(16).runs(100).run(|comm| solver(comm, round));
        let counterexample = refutation(verdict, Flaw::Panic, &format!("round {round} has got"));
        assert!(counterexample.steps().len() < 10, "{counterexample}");
        summarise(format!(
            "a race in round {round} of 100 at 16 ranks: found in {} runs",
            counterexample.runs()
        ));
    }
    assert!(matches!(
        Explorer::new(16).runs(10).run(|comm| solver(comm, 100)),
        Verdict::Incomplete(_)
    ));
}
