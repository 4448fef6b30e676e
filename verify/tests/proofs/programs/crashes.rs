//! Recovery code, under a crash at any point.

use rankwise_check::{Explorer, Flaw};
use rankwise_core::{Communicator, Result, op::Sum};

use super::{proof, refutation};

/// The loop of the example `elastic_training`.
fn train(world: &Communicator, agrees: bool) -> Result<()> {
    let (mut step, mut survivors) = (0, None);
    while step < 3 {
        let comm: &Communicator = survivors.as_ref().unwrap_or(world);
        let is_summed = comm.allreduce(&mut [1.0], Sum).is_ok();
        let consensus = agrees.then(|| comm.agree(is_summed)).transpose()?;
        let (counts, has_losses) =
            consensus.map_or((is_summed, false), |all| (all.flag, !all.lost.is_empty()));
        step += usize::from(counts);
        if !counts || has_losses {
            survivors = Some(comm.shrink()?);
        }
    }
    Ok(())
}

#[test]
fn a_recovery_loop_is_proved_with_its_agree_and_refuted_without() {
    proof(Explorer::new(4).crashes(1).run(|comm| train(comm, true)));
    proof(Explorer::new(3).crashes(2).run(|comm| train(comm, true)));
    proof(Explorer::new(4).run(|comm| train(comm, false)));
    let explorer = Explorer::new(4).crashes(1);
    let story =
        refutation(explorer.run(|comm| train(comm, false)), Flaw::Deadlock, "crashes in that call")
            .to_string();
    assert!(story.contains("gets an error because of rank"), "{story}");
    assert_eq!(explorer.replay(&story, |comm| train(comm, false)).unwrap_err().to_string(), story);
}

#[test]
fn a_survivor_that_gives_up_is_a_finding() {
    refutation(
        Explorer::new(2).crashes(1).run(|comm| comm.barrier()),
        Flaw::WrongError,
        "returns PeerLost",
    );
}

#[test]
fn a_call_succeeds_on_some_ranks_and_fails_on_others() {
    let alike = |results: &[Option<bool>]| match results.contains(&Some(true))
        && results.contains(&Some(false))
    {
        true => Err(format!("{results:?}")),
        false => Ok(()),
    };
    let explorer = Explorer::new(3).crashes(1);
    refutation(
        explorer.run_and_check(|comm| Ok(comm.barrier().is_ok()), alike),
        Flaw::WrongResult,
        "Some(false)",
    );
    proof(explorer.run_and_check(|comm| Ok(comm.agree(comm.barrier().is_ok())?.flag), alike));
}

#[test]
fn a_rank_that_gives_up_is_lost_to_its_other_groups() {
    let program = |comm: &Communicator| {
        let work = || {
            comm.split(comm.rank() as u32 / 2, 0)
                .and_then(|row| Ok((row, comm.split(comm.rank() as u32 % 2, 0)?)))
        };
        Ok(work().and_then(|(row, column)| row.barrier().and_then(|()| column.barrier())).is_ok())
    };
    proof(Explorer::new(4).crashes(1).run(program));
}
