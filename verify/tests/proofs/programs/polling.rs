//! Loops of tests and probes.

use rankwise_check::{Explorer, Flaw, cluster::Verdict};
use rankwise_core::{ANY_PEER, ANY_TAG, Communicator, Request, Result, Status, op::Max};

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
fn loops_that_only_poll_take_a_few_runs_each() {
    let ring = |comm: &Communicator| {
        for _ in 0..5 {
            let send = comm.isend([1_u8], (comm.rank() + 1) % comm.size(), 0)?;
            let from = (comm.rank() + comm.size() - 1) % comm.size();
            while comm.iprobe(from, 0)?.is_none() {}
            comm.recv(&mut [0_u8], from, 0)?;
            while !send.test() {}
        }
        Ok(())
    };
    let coverage = proof(Explorer::new(4).run(ring));
    assert!(coverage.runs < 4 * 40 && coverage.endless_loops.len() == 2, "{coverage}");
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

#[test]
fn an_endless_loop_hides_no_other_use_of_its_call_site_and_no_poll_before_it() {
    type Receive = Request<([u8; 1], Status)>;
    let two_messages = |receiver: fn(&Receive, &Receive)| {
        Explorer::new(2).run(move |comm| {
            if comm.rank() == 1 {
                return comm.send(&[1_u8], 0, 0).and(comm.send(&[1_u8], 0, 1));
            }
            let (first, second) = (comm.irecv([0_u8], 1, 0)?, comm.irecv([0_u8], 1, 1)?);
            receiver(&first, &second);
            first.wait().and(second.wait()).map(drop)
        })
    };
    let shared_helper = two_messages(|first, second| {
        let poll = |request: &Request<_>, tries| (0..tries).any(|_| request.test());
        assert!(poll(first, usize::MAX) && poll(second, 5), "gave up");
    });
    refutation(shared_helper, Flaw::Panic, "gave up");
    let slow_path = two_messages(|first, second| {
        if !(0..3).any(|_| first.test()) {
            assert!(!second.test(), "slow path");
            while !first.test() {}
        }
    });
    refutation(slow_path, Flaw::Panic, "slow path");
    let skipped_body = two_messages(|first, second| {
        let failures = [first, second].map(|one| (0..).take_while(|_| !one.test()).count());
        assert!(failures[1] > 0, "never set");
    });
    refutation(skipped_body, Flaw::Panic, "never set");
}

#[test]
fn work_that_goes_on_until_a_poll_succeeds_is_searched_to_the_budget() {
    let until_told = |comm: &Communicator| {
        let (order, mut stop) = ((comm.rank() == 1).then(|| comm.isend([0_u8], 0, 0)), [0]);
        while stop == [0] {
            stop[0] = u8::from(comm.rank() == 0 && comm.iprobe(1, 0)?.is_some());
            comm.allreduce(&mut stop, Max)?;
        }
        order.map_or_else(|| comm.recv(&mut stop, 1, 0).map(drop), |send| send?.wait().map(drop))
    };
    assert!(matches!(Explorer::new(2).runs(30).run(until_told), Verdict::Incomplete(_)));
}

#[test]
fn what_one_probe_has_seen_a_wider_one_sees_too() {
    proof(Explorer::new(3).run(|comm| {
        if comm.rank() > 0 {
            return comm.send(&[1_u8], 0, 0);
        }
        comm.probe(1, 0)?;
        let seen = comm.iprobe(ANY_PEER, ANY_TAG)?.expect("that of rank 1 is there");
        assert_eq!(comm.recv(&mut [0_u8], ANY_PEER, 0)?.peer, seen.peer);
        comm.recv(&mut [0_u8], ANY_PEER, 0).map(drop)
    }));
}
