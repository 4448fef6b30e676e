//! The bugs that every MPI course shows, each with its whole story.

use rankwise_check::{Explorer, Flaw};
use rankwise_core::{ANY_PEER, Communicator, Request, Result, op::Sum};

use super::{proof, refutation};

/// The story must be this one, but for the lines of its sites, and must replay.
#[track_caller]
fn tells<T: PartialEq + std::fmt::Debug>(
    ranks: usize,
    program: impl Fn(&Communicator) -> Result<T>,
    flaw: Flaw,
    due: &str,
) {
    let story = refutation(Explorer::new(ranks).run(&program), flaw, "").to_string();
    let mut parts = story.split(concat!(" at ", file!(), ":"));
    let first = parts.next().unwrap().to_owned();
    let bare = parts.fold(first, |text, part| {
        text + " @" + part.trim_start_matches(|sign: char| sign.is_ascii_digit())
    });
    let lines = |text: &str| Vec::from_iter(text.trim().lines().map(|line| line.trim().to_owned()));
    assert!(lines(&bare) == lines(due), "it is\n{bare}");
    assert_eq!(Explorer::new(ranks).replay(&story, &program).unwrap_err().to_string(), story);
}

#[test]
fn head_to_head_sends() {
    let program = |comm: &Communicator| {
        comm.send(&[1_u8], 1 - comm.rank(), 0)?;
        comm.recv(&mut [0_u8], 1 - comm.rank(), 0)
    };
    tells(
        2,
        program,
        Flaw::Deadlock,
        "
        1. rank 0 makes a send to rank 1 with tag 0 @
        2. rank 1 makes a send to rank 0 with tag 0 @
        Deadlock: 0 → 1 → 0
          rank 0 waits for rank 1 in a send to rank 1 with tag 0 @
          rank 1 waits for rank 0 in a send to rank 0 with tag 0 @
          this happens if sends and collectives wait for their peers, as any of them may",
    );
    proof(
        Explorer::new(2)
            .run(|comm| comm.sendrecv(&[1_u8], 1 - comm.rank(), 0, &mut [0_u8], ANY_PEER, 0)),
    );
}

#[test]
fn a_wildcard_race() {
    let program = |comm: &Communicator| match comm.rank() {
        0 => {
            comm.recv(&mut [0_u8], ANY_PEER, 0).and_then(|_| comm.recv(&mut [0_u8], 2, 0)).map(drop)
        }
        _ => comm.send(&[1_u8], 0, 0),
    };
    tells(3, program, Flaw::Deadlock, "
        1. rank 0 makes a receive from any rank with tag 0 @
        2. rank 2 makes a send to rank 0 with tag 0 @
        3. rank 2 returns
        4. rank 0 gets the 1 x u8 that rank 2 has sent with tag 0 in a receive from any rank with tag 0 @ [0.0=from2]
        5. rank 0 makes a receive from rank 2 with tag 0 @
        Deadlock: 0 → 2
          rank 0 waits for rank 2 in a receive from rank 2 with tag 0 @; rank 2 has returned
          rank 0 does not receive the 1 x u8 that rank 1 has sent with tag 0 @");
}

#[test]
fn a_wildcard_that_matches_across_a_barrier() {
    let program = |comm: &Communicator| {
        if comm.rank() == 0 {
            let early = comm.irecv([0_u8], ANY_PEER, 0)?;
            comm.barrier()?;
            comm.recv(&mut [0_u8], ANY_PEER, 0)?;
            assert!(early.wait()?.1.peer == 1, "a message from after the barrier came first");
        } else if comm.rank() == 1 {
            let send = comm.isend([1_u8], 0, 0)?;
            comm.barrier().and(send.wait())?;
        } else {
            comm.barrier()?;
            comm.send(&[2_u8], 0, 0)?;
        }
        Ok(())
    };
    tells(3, program, Flaw::Panic, "
        1. rank 0 starts a receive from any rank with tag 0 @
        2. rank 0 makes call 0, barrier(dissemination) @
        3. rank 1 starts a send to rank 0 with tag 0 @
        4. rank 1 makes call 0, barrier(dissemination) @
        5. rank 2 makes call 0, barrier(dissemination) @
        6. rank 2 makes a send to rank 0 with tag 0 @
        7. rank 0 makes a receive from any rank with tag 0 @
        8. rank 0 gets the 1 x u8 that rank 2 has sent with tag 0 in a receive from any rank with tag 0 @ [0.0=from2]
        9. rank 0 gets the 1 x u8 that rank 1 has sent with tag 0 in a receive from any rank with tag 0 @
        Panic: rank 0 panics: a message from after the barrier came first");
}

#[test]
fn collectives_of_two_groups_in_crossed_order() {
    let program = |comm: &Communicator| {
        let twin = comm.dup()?;
        twin.set_name("twin");
        let (first, second) = if comm.rank() == 0 { (comm, &twin) } else { (&twin, comm) };
        first.broadcast(&mut [0_u8], comm.rank())?;
        second.broadcast(&mut [0_u8], 1 - comm.rank())
    };
    tells(
        2,
        program,
        Flaw::Deadlock,
        r#"
        1. rank 0 makes call 0, dup() @
        2. rank 1 makes call 0, dup() @
        3. rank 1 makes call 0, broadcast(1 x u8, root 1, binomial), in group "twin" @
        4. rank 0 makes call 2, broadcast(1 x u8, root 0, binomial) @
        Deadlock: 0 → 1 → 0
          rank 0 waits for rank 1 in call 2, broadcast(1 x u8, root 0, binomial) @
          rank 1 waits for rank 0 in call 0, broadcast(1 x u8, root 1, binomial), in group "twin" @
          this happens if sends and collectives wait for their peers, as any of them may"#,
    );
}

#[test]
fn a_wrong_tag() {
    let program = |comm: &Communicator| match comm.rank() {
        0 => comm.send(&[1.5_f32; 3], 1, 7),
        _ => comm.recv(&mut [0.0_f32; 3], 0, 8).map(drop),
    };
    tells(2, program, Flaw::Deadlock, "
        1. rank 0 makes a send to rank 1 with tag 7 @
        2. rank 0 returns
        3. rank 1 makes a receive from rank 0 with tag 8 @
        Deadlock: 1 → 0
          rank 1 waits for rank 0 in a receive from rank 0 with tag 8 @; rank 0 has returned
          rank 1 does not receive the 3 x f32 that rank 0 has sent with tag 7 @; a near miss, as it waits for tag 8");
}

#[test]
fn a_missing_wait() {
    let program = |comm: &Communicator| match comm.rank() {
        0 => comm.send(&[1_u8], 1, 0),
        _ => comm.irecv([0_u8], 0, 0).map(drop),
    };
    tells(2, program, Flaw::Leftover, "
        1. rank 0 makes a send to rank 1 with tag 0 @
        2. rank 1 starts a receive from rank 0 with tag 0 @
        3. rank 1 returns
        Leftover: rank 1 never waits for a receive from rank 0 with tag 0 @, which gets the 1 x u8 that rank 0 has sent with tag 0");
}

#[test]
fn a_message_that_is_never_received() {
    tells(
        2,
        |comm| if comm.rank() == 0 { comm.send(&[1_u8], 1, 3) } else { Ok(()) },
        Flaw::Leftover,
        "
        1. rank 0 makes a send to rank 1 with tag 3 @
        2. rank 1 returns
        Leftover: rank 1 does not receive the 1 x u8 that rank 0 has sent with tag 3 @",
    );
}

#[test]
fn a_collective_in_a_branch_that_depends_on_the_rank() {
    let program = |comm: &Communicator| {
        if comm.rank() > 0 { comm.reduce(&mut [1_u8], Sum, 0) } else { Ok(()) }
    };
    tells(2, program, Flaw::Deadlock, "
        1. rank 0 returns
        2. rank 1 makes call 0, reduce(1 x u8, Sum, root 0, binomial) @
        Deadlock: 1 → 0
          rank 1 waits for rank 0 in call 0, reduce(1 x u8, Sum, root 0, binomial) @; rank 0 has returned
          this happens if sends and collectives wait for their peers, as any of them may");
}

#[test]
fn a_deadlock_that_shows_only_if_a_send_does_not_wait() {
    // Rank 2 can be first at rank 0 only if rank 1 goes on before its message is received.
    let program = |comm: &Communicator| match comm.rank() {
        0 => {
            comm.recv(&mut [0_u8], ANY_PEER, 0).and_then(|_| comm.recv(&mut [0_u8], 2, 0)).map(drop)
        }
        1 => comm.send(&[1_u8], 0, 0).and_then(|()| comm.send(&[1_u8], 2, 0)),
        _ => comm.recv(&mut [0_u8], 1, 0).and_then(|_| comm.send(&[2_u8], 0, 0)),
    };
    tells(3, program, Flaw::Deadlock, "
        1. rank 0 makes a receive from any rank with tag 0 @
        2. rank 1 makes a send to rank 0 with tag 0 @
        3. rank 1 makes a send to rank 2 with tag 0 @
        4. rank 2 makes a receive from rank 1 with tag 0 @
        5. rank 2 makes a send to rank 0 with tag 0 @
        6. rank 2 returns
        7. rank 0 gets the 1 x u8 that rank 2 has sent with tag 0 in a receive from any rank with tag 0 @ [0.0=from2]
        8. rank 0 makes a receive from rank 2 with tag 0 @
        Deadlock: 0 → 2
          rank 0 waits for rank 2 in a receive from rank 2 with tag 0 @; rank 2 has returned
          rank 0 does not receive the 1 x u8 that rank 1 has sent with tag 0 @");
}

#[test]
fn a_result_that_depends_on_wait_any() {
    let program = |comm: &Communicator| {
        if comm.rank() > 0 {
            return comm.send(&[0_u8], 0, 0).map(|()| 0);
        }
        let mut requests = vec![comm.irecv([0_u8], 1, 0)?, comm.irecv([0_u8], 2, 0)?];
        let first = Request::wait_any(&mut requests).unwrap().0;
        Request::wait_all(requests).map(|_| first)
    };
    tells(
        3,
        program,
        Flaw::Nondeterministic,
        "
        1. rank 0 starts a receive from rank 1 with tag 0 @
        2. rank 0 starts a receive from rank 2 with tag 0 @
        3. rank 1 makes a send to rank 0 with tag 0 @
        4. rank 2 makes a send to rank 0 with tag 0 @
        5. rank 0 finds a receive from rank 2 with tag 0 complete @ [0.2=complete1]
        Nondeterministic: rank 0 returns 1, but 0 under another schedule",
    );
}

#[test]
fn calls_that_differ_are_found_even_if_no_rank_waits_for_the_other() {
    refutation(
        Explorer::new(2).run(|comm| comm.broadcast(&mut [0_u8], comm.rank())),
        Flaw::Unnoticed,
        "root 0",
    );
    let uneven = |comm: &Communicator| {
        comm.alltoallv(&[0_u8; 2], &[1, 1], &mut vec![0; 2 + comm.rank()], &[1 + comm.rank(), 1])
    };
    refutation(
        Explorer::new(2).run(uneven),
        Flaw::WrongError,
        "rank 0 sends 1 elements where rank 1 expects 2",
    );
    let mistyped = |comm: &Communicator| comm.sendrecv(&[0_i32], 0, 0, &mut [0.0_f32], 0, 0);
    refutation(Explorer::new(1).run(mistyped), Flaw::WrongError, "receives it as f32");
}
