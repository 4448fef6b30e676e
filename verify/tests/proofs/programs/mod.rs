//! Users' functions, under every schedule.

mod classics;
mod crashes;
mod growth;
mod polling;
mod random;
mod scale;
mod unreduced;

use std::cell::Cell;

use rankwise_check::{
    Explorer, Flaw,
    cluster::{Counterexample, Coverage, Verdict},
};
use rankwise_core::{
    ANY_PEER, Communicator, Datatype, Result,
    api::Mailbox,
    op::{Avg, Max, Sum, ordered},
};
use rankwise_sim::Cluster;

#[track_caller]
fn refutation(verdict: Verdict, flaw: Flaw, named: &str) -> Counterexample {
    let Verdict::Refuted(counterexample) = verdict else { panic!("{verdict}") };
    assert!(
        counterexample.flaw() == flaw && counterexample.to_string().contains(named),
        "{counterexample}"
    );
    counterexample
}

#[track_caller]
fn proof(verdict: Verdict) -> Coverage {
    let Verdict::Proved(coverage) = verdict else { panic!("{verdict}") };
    coverage
}

fn normalise(comm: &Communicator) -> Result<Vec<f32>> {
    let mut data = [comm.rank() as f32, 1.0];
    comm.allreduce(&mut data, Sum)?;
    let mut largest = [data[0].max(data[1])];
    comm.allreduce(&mut largest, Max)?;
    assert_eq!(data[1], comm.size() as f32);
    Ok(data.iter().map(|value| value / largest[0]).collect())
}

#[test]
fn a_sound_function_is_proved_at_up_to_64_ranks() {
    for ranks in [1, 2, 3, 4, 64] {
        proof(Explorer::new(ranks).run(normalise));
        proof(Explorer::new(ranks).budget(500_000).run(normalise));
    }
    assert!(matches!(Explorer::new(4).budget(50).run(normalise), Verdict::Incomplete(_)));
}

#[test]
fn a_skipped_call_is_a_deadlock_that_replays_until_it_is_mended() {
    let skipping = |comm: &Communicator| if comm.rank() == 1 { Ok(()) } else { comm.barrier() };
    let verdict = Explorer::new(3).run(skipping);
    let story = refutation(verdict, Flaw::Deadlock, "; rank 1 has returned").to_string();
    assert_eq!(Explorer::new(3).replay(&story, skipping).unwrap_err().flaw(), Flaw::Deadlock);
    assert_eq!(Explorer::new(3).replay(&story, |comm| comm.barrier()).unwrap(), 2);
}

#[test]
fn a_panic_or_an_error_is_reported_with_its_text() {
    let verdict = Explorer::new(2).run(|comm| {
        let mut total = [comm.rank() + 1];
        comm.allreduce(&mut total, Sum)?;
        assert!(total[0] != 3, "the total is {}", total[0]);
        Ok(())
    });
    refutation(verdict, Flaw::Panic, "panics: the total is 3");
    let verdict = Explorer::new(2).run(|comm| comm.allreduce(&mut vec![0_u8; comm.rank()], Sum));
    refutation(verdict, Flaw::WrongError, "ranks disagree on call 0");
}

#[test]
fn results_that_depend_on_the_schedule_are_reported() {
    // Two ranks name a root that does not exist. Whose notice reaches rank 0 first is a race.
    let racy = |comm: &Communicator| {
        let outcome = comm.broadcast(&mut [0_u8], if comm.rank() == 0 { 1 } else { 3 });
        Ok(outcome.unwrap_err().ranks().to_vec())
    };
    let story =
        refutation(Explorer::new(3).run(racy), Flaw::Nondeterministic, "under another schedule");
    assert_eq!(
        Explorer::new(3).replay(&story.to_string(), racy).unwrap_err().flaw(),
        Flaw::Nondeterministic
    );
}

#[test]
fn a_function_that_depends_on_something_else_is_not_proved() {
    let runs = Cell::new(0);
    let verdict =
        Explorer::new(2).run(|comm| comm.allreduce(&mut [runs.replace(runs.get() + 1)], Sum));
    refutation(verdict, Flaw::Nondeterministic, "acts differently");
}

#[test]
fn what_is_beyond_the_explorer_is_refused() {
    for (verdict, limit) in [
        (Explorer::new(65).run(|comm| comm.barrier()), "1 to 64 ranks"),
        (Explorer::new(0).run(|comm| comm.barrier()), "1 to 64 ranks"),
        (Explorer::new(2).run(|comm| (0..).try_for_each(|_: u64| comm.barrier())), "2000000 steps"),
    ] {
        assert!(
            matches!(&verdict, Verdict::Refused(error) if error.to_string().contains(limit)),
            "{verdict}"
        );
    }
    assert!(Explorer::new(2).replay("no story", |comm| comm.barrier()).is_err());
}

#[test]
fn a_destructor_may_make_a_call() {
    struct Guard<'a>(&'a Communicator);
    impl Drop for Guard<'_> {
        fn drop(&mut self) {
            let _ = self.0.barrier();
        }
    }
    assert!(Explorer::new(2).run(|comm| normalise(Guard(comm).0)).is_proved());
}

#[test]
fn a_story_saved_with_an_earlier_release_replays_step_by_step() {
    let story = include_str!("released-story.txt");
    let blamed = |comm: &Communicator| {
        comm.allreduce(&mut [comm.rank(); 3], Sum)?;
        let outcome = comm.broadcast(&mut [0_u8], if comm.rank() == 0 { 1 } else { 3 });
        Ok(outcome.unwrap_err().ranks().to_vec())
    };
    let retold = Explorer::new(3).replay(story, blamed).unwrap_err();
    assert_eq!(retold.to_string().lines().last(), story.lines().last());
    assert_eq!(Explorer::new(3).replay(story, |comm| blamed(comm).map(drop)).unwrap(), 27);
}

/// The explorer moves data by itself, so each result is compared with that of real endpoints.
#[test]
fn every_kind_of_call_gives_what_the_simulator_does() {
    let program = |comm: &Communicator| {
        let (me, size, mut all) = (comm.rank(), comm.size(), Vec::new());
        let own = |count: usize| Vec::from_iter((0..count).map(|at| ((me * 31 + at) as f32).sin()));
        let counts = Vec::from_iter((0..size).map(|rank| rank % 3));
        let (total, root) = (counts.iter().sum(), size / 2);
        let mut call = |len: usize, call: &dyn Fn(&mut [f32]) -> Result<()>| {
            let mut output = own(len);
            call(&mut output).map(|()| all.extend(output.into_iter().map(f32::to_bits)))
        };
        call(9, &|data| comm.allreduce(data, Sum))?;
        call(9, &|data| comm.allreduce_into(&own(9), data, Avg))?;
        call(9, &|data| comm.reduce(data, Sum, root))?;
        call(9, &|data| comm.reduce_into(&own(9), data, Sum, root))?;
        call(3, &|data| comm.scan(data, Sum))?;
        call(3, &|data| comm.exscan(data, ordered(|a: f32, b| 0.5 * a + b)))?;
        call(2, &|data| comm.reduce_scatter(&own(2 * size), data, Sum))?;
        call(counts[me], &|data| comm.reduce_scatterv(&own(total), data, &counts, Max))?;
        call(6, &|data| comm.broadcast(&mut Datatype::vector(1, 2, 1, 3)?.over(data)?, root))?;
        call(2 * size, &|data| comm.allgather(&own(2), data))?;
        call(total, &|data| comm.allgatherv(&own(counts[me]), data, &counts))?;
        call(2 * size, &|data| comm.gather(&own(2), data, root))?;
        call(total, &|data| comm.gatherv(&own(counts[me]), data, &counts, root))?;
        call(2, &|data| comm.scatter(&own(2 * size), data, root))?;
        call(counts[me], &|data| comm.scatterv(&own(total), data, &counts, root))?;
        call(2 * size, &|data| comm.alltoall(&own(2 * size), data))?;
        call(counts[me] * size, &|data| {
            comm.alltoallv(&own(total), &counts, data, &vec![counts[me]; size])
        })?;
        call(4, &|data| comm.split(me as u32 % 2, -(me as i64))?.dup()?.allreduce(data, Sum))?;
        call(4, &|data| comm.subgroup(&Vec::from_iter((0..size).rev()))?.scan(data, Sum))?;
        call(4, &|data| {
            comm.shrink()?.sendrecv(&own(3), (me + 1) % size, 0, data, ANY_PEER, 0).map(drop)
        })?;
        call(4, &|data| comm.scope(|scope| scope.iallreduce(data, &Sum)).map(drop))?;
        Ok(all)
    };
    for ranks in [1, 2, 5, 8] {
        let due = Vec::from_iter(
            Cluster::new(ranks)
                .run(program)
                .results
                .into_iter()
                .map(|result| Some(result.unwrap())),
        );
        proof(Explorer::new(ranks).run_and_check(program, |results| {
            (results == due).then_some(()).ok_or("they differ".into())
        }));
    }
}

#[test]
fn a_mailbox_is_run_with_every_order_of_batches() {
    let arrivals = |comm: &Communicator| {
        let mut mailbox = Mailbox::new(comm, [Vec::new()])?;
        mailbox.on(0, |seen: &mut Vec<usize>, _, rank| seen.push(rank));
        mailbox.run(|_, worker| {
            worker.send(0, 0, worker.address());
            false
        })?;
        Ok(mailbox.into_states().concat())
    };
    let sum = |comm: &Communicator| {
        arrivals(comm).map(|seen| {
            assert_eq!(seen.iter().sum::<usize>(), if comm.rank() == 0 { 3 } else { 0 })
        })
    };
    assert!(proof(Explorer::new(3).run(sum)).runs >= 2);
    refutation(Explorer::new(3).run(arrivals), Flaw::Nondeterministic, "under another schedule");
}

#[test]
fn a_panic_is_reported_though_a_destructor_makes_a_call() {
    struct Guard<'a>(&'a Communicator);
    impl Drop for Guard<'_> {
        fn drop(&mut self) {
            _ = self.0.barrier();
        }
    }
    let guarded = |comm: &Communicator| {
        let _guard = Guard(comm);
        assert!(comm.rank() == 0, "guarded");
        comm.recv(&mut [0_u8], 1, 0)
    };
    refutation(Explorer::new(2).run(guarded), Flaw::Panic, "guarded");
}

#[test]
fn a_nan_is_the_same_result_each_time() {
    proof(Explorer::new(2).run(|comm| comm.barrier().map(|()| f32::NAN)));
}

#[test]
fn a_story_with_a_crash_and_a_check_replays() {
    let program = |comm: &Communicator| Ok(comm.barrier().is_ok());
    let check = |met: &[Option<bool>]| match met.contains(&Some(false)) {
        true => Err("one has not met".to_owned()),
        false => Ok(()),
    };
    let verdict = Explorer::new(2).crashes(1).run_and_check(program, check);
    let story = refutation(verdict, Flaw::WrongResult, "gets an error because of").to_string();
    let replayed = Explorer::new(2).replay_and_check(&story, program, check);
    assert_eq!(replayed.unwrap_err().flaw(), Flaw::WrongResult);
}
