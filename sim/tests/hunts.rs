//! A hunt finds each kind of bug in a user's function, and shrinks it.

use std::time::Duration;

use rankwise_core::{ANY_PEER, Communicator, ErrorKind, Result, op::Sum};
use rankwise_sim::{Cluster, Fault, Hunt};

fn hunt() -> Hunt {
    Hunt::new(Cluster::new(9).timeout(Duration::from_secs(5))).seeds(0..200)
}

fn count(comm: &Communicator) -> Result<usize> {
    let mut count = [1];
    comm.allreduce(&mut count, Sum).map(|()| count[0])
}

#[test]
fn a_sound_function_passes_though_many_of_its_calls_fail() {
    let program = |comm: &Communicator| count(comm).map(|count| assert_eq!(count, comm.size()));
    let hunted = hunt().run(program).unwrap();
    assert!(hunted.seeds == 200 && (20..150).contains(&hunted.with_errors), "{hunted:?}");
    assert_eq!(hunt().fatal_faults(false).run(program).unwrap().with_errors, 0);
}

#[test]
fn sends_that_need_a_buffer_are_found_as_a_deadlock_and_can_be_run_again() {
    let swap = |comm: &Communicator| match comm.rank() {
        rank @ (0 | 1) if comm.size() > 1 => comm
            .send(&[0_u8], 1 - rank, 0)
            .and_then(|()| comm.recv(&mut [0_u8], 1 - rank, 0).map(drop)),
        _ => Ok(()),
    };
    let finding = hunt().run(swap).unwrap_err();
    assert!(matches!(
        (finding.ranks(), finding.faults()),
        (2, [Fault::Cramped | Fault::Rendezvous])
    ));
    assert!(finding.problem().contains("rank 1 waits for rank 0"), "{finding}");
    assert!(finding.to_string().contains("' cargo test -p rankwise-sim"), "{finding}");
    assert!(finding.on(&Cluster::new(9)).run(swap).deadlock.is_some());
}

#[test]
fn a_swallowed_error_is_found_by_a_check_across_ranks() {
    let careless = |comm: &Communicator| Ok(count(comm).unwrap_or(0));
    let finding = hunt().run_and_check(careless, |report| match report.results.contains(&Ok(0)) {
        true => Err("a count is 0".into()),
        false => Ok(()),
    });
    let finding = finding.unwrap_err();
    assert_eq!(
        (finding.ranks(), finding.faults().len(), finding.problem()),
        (2, 1, "a count is 0")
    );
}

#[test]
fn an_error_that_no_fault_explains_is_found() {
    let quits = |comm: &Communicator| if comm.rank() == 2 { Ok(0) } else { count(comm) };
    let finding = hunt().run(quits).unwrap_err();
    assert!(
        finding.ranks() == 3
            && finding.faults().is_empty()
            && finding.problem().contains("PeerLost")
    );

    // Here a fault has struck, but the error names another rank.
    let misnames = |comm: &Communicator| {
        let twin = comm.dup()?;
        count(comm).inspect_err(|_| twin.abort())
    };
    assert!(hunt().run(misnames).unwrap_err().problem().contains("no fault explains"));
}

#[test]
fn polling_for_a_rank_that_is_frozen_is_found_as_a_hang() {
    let polls = |comm: &Communicator| {
        comm.barrier()?;
        if comm.rank() == 1 {
            return comm.send(&[0_u8], 0, 0);
        }
        if comm.rank() == 0 && comm.size() > 1 {
            while comm.iprobe(ANY_PEER, 0)?.is_none() {}
            comm.recv(&mut [0_u8], 1, 0)?;
        }
        Ok(())
    };
    let finding = hunt().run(polls).unwrap_err();
    assert!(finding.ranks() == 2 && finding.problem().contains("for ever"), "{finding}");
}

#[test]
fn a_cluster_that_is_set_up_wrongly_is_no_clean_hunt() {
    let finding = Hunt::new(Cluster::new(0)).run(count).unwrap_err();
    assert!(finding.to_string().ends_with("ranks, not 0"));
    assert_eq!(
        finding.on(&Cluster::new(1)).run(count).results[0].as_ref().unwrap_err().kind(),
        ErrorKind::InvalidArgument
    );
}

#[test]
fn a_fault_that_strikes_nobody_excuses_nothing() {
    let quits = |comm: &Communicator| if comm.rank() == 2 { Ok(0) } else { count(comm) };
    for fault in ["freeze:2@1000h", "one-way:0@1000h", "partition:0..7@0s..1h", "crash:2@1000h"] {
        let hunt = Hunt::new(Cluster::new(8).fault(fault.parse().unwrap()));
        assert!(hunt.fatal_faults(false).seeds(0..5).run(quits).is_err(), "{fault}");
    }
    assert!(hunt().seeds(3..3).run(count).unwrap_err().problem().contains("no seeds"));
}

#[test]
fn a_right_program_passes_however_its_length_and_the_timeout_compare() {
    let second = std::time::Duration::from_secs(1);
    let long = |comm: &Communicator| {
        (0..30).try_for_each(|_| {
            rankwise_sim::compute(second);
            count(comm).map(drop)
        })
    };
    Hunt::new(Cluster::new(2).timeout(10 * second)).seeds(0..200).run(long).unwrap();
    for timeout in [second / 100, std::time::Duration::MAX] {
        Hunt::new(Cluster::new(5).timeout(timeout)).seeds(0..400).run(count).unwrap();
    }
}

#[test]
fn repeated_calls_are_right_over_streams_that_are_cut_anywhere() {
    let repeats = |comm: &Communicator| {
        for nth in 0..6 {
            let mut data = vec![nth; [3, 3, 3, 3, 3, 5000][nth]];
            comm.allreduce(&mut data, Sum)?;
            assert!(data.iter().all(|&sum| sum == nth * comm.size()));
        }
        Ok(())
    };
    let cluster = Cluster::new(4).timeout(Duration::from_secs(5)).fault(Fault::Stream);
    let hunted = Hunt::new(cluster).seeds(0..300).run(repeats).unwrap();
    assert!(hunted.with_errors > 0);
}

fn harmless(ranks: usize) -> Hunt {
    Hunt::new(Cluster::new(ranks)).seeds(0..200).fatal_faults(false)
}

#[test]
fn a_deadlock_shows_its_cycle_its_call_sites_and_a_near_miss() {
    let line = line!() + 3;
    let report = Cluster::new(2).run(|comm| {
        comm.send(&[1.5_f32], 1 - comm.rank(), 7)?;
        comm.recv(&mut [0.0_f32], 1 - comm.rank(), 8)
    });
    let text = report.deadlock.unwrap().to_string();
    for part in [
        ": 0 → 1 → 0\n".into(),
        format!(
            "rank 0 waits for rank 1 in a receive from rank 1 with tag 8 at {}:{line}\n",
            file!()
        ),
        "the 1 x f32 that rank 1 has sent with tag 7; a near miss, as it waits for tag 8".into(),
    ] {
        assert!(text.contains(&part), "{text}");
    }
}

#[test]
fn a_collective_that_must_not_wait_for_its_peers_is_found_unless_that_fault_is_left_out() {
    let crossed = |comm: &Communicator| {
        let twin = comm.dup()?;
        let (first, second) = if comm.rank() == 0 { (comm, &twin) } else { (&twin, comm) };
        first.broadcast(&mut [0_u8], comm.rank())?;
        second.broadcast(&mut [0_u8], 1 - comm.rank())
    };
    assert_eq!(harmless(2).run(crossed).unwrap_err().faults(), [Fault::Rendezvous]);
    harmless(2).without("rendezvous").run(crossed).unwrap();
    assert!(
        harmless(2)
            .without("luck")
            .run(crossed)
            .unwrap_err()
            .problem()
            .contains("no fault is named \"luck\"")
    );
}

#[test]
fn results_that_differ_between_schedules_are_found_without_an_assertion() {
    let first_sender = |comm: &Communicator| {
        if comm.rank() > 0 {
            return comm.send(&[0_u8], 0, 0).map(|()| Vec::new());
        }
        (1..comm.size()).map(|_| Ok(comm.recv(&mut [0_u8], ANY_PEER, 0)?.peer)).collect()
    };
    let is_quick = |comm: &Communicator| {
        let request = comm.ibarrier()?;
        let is_done = request.test();
        request.wait().map(|()| is_done)
    };
    harmless(3).run(first_sender).unwrap();
    for finding in
        [harmless(3).run_and_compare(first_sender), harmless(2).run_and_compare(is_quick)]
    {
        assert!(finding.unwrap_err().problem().contains("under another schedule"));
    }
    Hunt::new(Cluster::new(3)).seeds(0..200).run_and_compare(|comm| comm.barrier()).unwrap();
}

#[test]
fn messages_and_receives_that_are_left_over_are_found_on_request() {
    let leaves = |waits: Option<bool>| {
        move |comm: &Communicator| {
            let send = comm.isend([0_u8], comm.rank(), 3)?;
            let receive = waits.map(|_| comm.irecv([0_u8], ANY_PEER, 3)).transpose()?;
            receive.filter(|_| waits == Some(true)).map(|receive| receive.wait()).transpose()?;
            send.wait().map(drop)
        }
    };
    let problem =
        |waits| harmless(2).leftovers(true).run(leaves(waits)).unwrap_err().problem().to_owned();
    assert!(problem(None).contains(
        "does not receive the 1 x u8 that rank 0 has sent with tag 3 at sim/tests/hunts.rs:"
    ));
    assert!(
        problem(Some(false))
            .contains("never waits for a receive from any rank with tag 3 at sim/tests/hunts.rs:")
    );
    harmless(2).leftovers(true).run(leaves(Some(true))).unwrap();
    harmless(2).run(leaves(Some(false))).unwrap();
}
