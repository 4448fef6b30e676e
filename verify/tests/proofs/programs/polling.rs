//! Loops of tests and probes.

use rankwise_check::{Explorer, Flaw};
use rankwise_core::{ANY_PEER, Communicator, Result};

use super::{proof, refutation};

/// Rank 1 sends rank 0 one message.
fn with_a_sender<T: Default>(
    receiver: impl Fn(&Communicator) -> Result<T>,
) -> impl Fn(&Communicator) -> Result<T> {
    move |comm| {
        if comm.rank() == 0 {
            receiver(comm)
        } else {
            comm.send(&[1_u8], 0, 0).map(|()| T::default())
        }
    }
}

#[test]
fn loops_that_only_poll_take_a_few_runs_however_many_there_are() {
    let ring = |comm: &Communicator| {
        for _ in 0..20 {
            let send = comm.isend([1_u8], (comm.rank() + 1) % comm.size(), 0)?;
            let from = (comm.rank() + comm.size() - 1) % comm.size();
            while comm.iprobe(from, 0)?.is_none() {}
            comm.recv(&mut [0_u8], from, 0)?;
            while !send.test() {}
        }
        Ok(())
    };
    assert!(proof(Explorer::new(4).run(ring)).runs < 10);
}

#[test]
fn a_loop_that_can_poll_for_ever_is_a_deadlock() {
    let unsent = |comm: &Communicator| {
        while comm.iprobe(ANY_PEER, 0)?.is_none() {}
        Ok(())
    };
    refutation(
        Explorer::new(2).run(unsent),
        Flaw::Deadlock,
        "rank 0 waits for rank 1 in a probe of any rank",
    );
    let head_to_head = |comm: &Communicator| {
        let send = comm.isend([1_u8], 1 - comm.rank(), 0)?;
        while !send.test() {}
        comm.recv(&mut [0_u8], ANY_PEER, 0)
    };
    let story =
        refutation(Explorer::new(2).run(head_to_head), Flaw::Deadlock, "0 → 1 → 0").to_string();
    assert_eq!(Explorer::new(2).replay(&story, head_to_head).unwrap_err().flaw(), Flaw::Deadlock);
}

#[test]
fn a_loop_that_gives_up_is_no_deadlock_and_may_end_in_any_round() {
    let patient = |comm: &Communicator| {
        let send = comm.isend([1_u8], 1 - comm.rank(), 0)?;
        let _ = (0..5).any(|_| send.test());
        comm.recv(&mut [0_u8], ANY_PEER, 0).and(send.wait())
    };
    proof(Explorer::new(2).run(patient));
    for unlucky in [Some(0), Some(1), Some(7), None] {
        let program = with_a_sender(|comm| {
            let receive = comm.irecv([0_u8], 1, 0)?;
            assert!((0..9).position(|_| receive.test()) != unlucky);
            receive.wait().map(drop)
        });
        refutation(Explorer::new(2).run(program), Flaw::Panic, "unlucky");
    }
}

#[test]
fn a_result_that_counts_the_polls_depends_on_the_schedule() {
    let program = with_a_sender(|comm| {
        let receive = comm.irecv([0_u8], 1, 0)?;
        let polls = (0..).take_while(|_| !receive.test()).count();
        receive.wait().map(|_| polls)
    });
    refutation(Explorer::new(2).run(program), Flaw::Nondeterministic, "under another schedule");
}

#[test]
fn a_sparse_exchange_with_a_non_blocking_barrier_is_proved() {
    let exchange = |comm: &Communicator| {
        let (question, mut barrier) = (comm.isend([0_u8], (comm.rank() + 1) % 3, 0)?, None);
        let (answer, mut heard) = (comm.irecv([0_u8], (comm.rank() + 1) % 3, 1)?, 0);
        while !barrier.as_ref().is_some_and(rankwise_core::Request::test) {
            if let Some(status) = comm.iprobe(ANY_PEER, 0)? {
                heard += comm.recv(&mut [0_u8], status.peer, 0)?.len;
                comm.send(&[0_u8], status.peer, 1)?;
            }
            if barrier.is_none() && answer.test() {
                barrier = Some(comm.ibarrier()?);
            }
        }
        question.wait().and(answer.wait()).map(|_| assert_eq!(heard, 1))
    };
    proof(Explorer::new(3).run(exchange));
}

#[test]
fn a_probe_of_a_rank_that_may_have_returned_is_a_finding() {
    let look =
        |comm: &Communicator| if comm.rank() == 0 { comm.iprobe(1, 0).map(drop) } else { Ok(()) };
    refutation(
        Explorer::new(2).run(look),
        Flaw::WrongError,
        "fails if rank 1 has already returned",
    );
    proof(Explorer::new(2).run(|comm| look(comm).and_then(|()| comm.barrier())));
}
