//! Tagged messages.

use std::time::Duration;

use rankwise::{
    ANY_PEER, ANY_TAG, Communicator, ErrorKind, Request, Result, Strided, StridedMut, op::Sum,
    sim::Cluster,
};
use rankwise_core::types::Limits;

use crate::{
    drivers::{Driver, Job, blame, drivers, message},
    reference::scramble,
};

fn data(seed: usize, count: usize) -> Vec<u64> {
    (0..count).map(|index| scramble(seed, index)).collect()
}

#[test]
fn messages_of_every_length_go_round_a_ring() {
    for job in [1, 2, 3].map(Job::of).into_iter().chain([Job::of(3).cramped()]) {
        job.everywhere(|comm| {
            let (me, size) = (comm.rank(), comm.size());
            let (next, previous) = ((me + 1) % size, (me + size - 1) % size);
            let longest = if job.limits.slice_bytes < 1000 { 1000 } else { 300_001 };
            for count in [0, 1, 5, 8, 8192, 8193, longest] {
                let mut room = vec![0; count + 2];
                let status = comm.sendrecv(&data(me, count), next, 7, &mut room, previous, 7)?;
                assert_eq!((status.peer, status.tag, status.len), (previous, 7, count));
                assert!(room == [data(previous, count), vec![0; 2]].concat(), "{count}");
            }
            Ok(())
        });
    }
}

#[test]
fn messages_of_one_sender_never_overtake() {
    let length = |nth: usize| [1, 30, 0, 4, 200][nth % 5];
    let few = Limits { tagged_credit: 600, announcements: 3, ..Job::of(3).cramped().limits };
    for job in [Job::of(3), Job { limits: few, ..Job::of(3) }] {
        job.everywhere(|comm| {
            if comm.rank() > 0 {
                let send = |nth| comm.isend(data(nth, length(nth)), 0, u32::MAX - nth as u32 % 2);
                return Request::wait_all((0..300).map(send).collect::<Result<Vec<_>>>()?)
                    .map(drop);
            }
            let mut counts = [0; 3];
            for _ in 0..600 {
                let (found, status) = comm.recv_vec::<u64>(ANY_PEER, ANY_TAG)?;
                let nth = counts[status.peer];
                assert_eq!(
                    (found, status.tag),
                    (data(nth, length(nth)), u32::MAX - nth as u32 % 2)
                );
                counts[status.peer] += 1;
            }
            Ok(())
        });
    }
}

#[test]
fn a_receive_picks_by_peer_and_tag_and_a_probe_takes_nothing() {
    Job::of(3).everywhere(|comm| {
        assert_eq!(comm.iprobe(ANY_PEER, ANY_TAG)?, None);
        comm.barrier()?;
        if comm.rank() > 0 {
            let send = |tag| comm.isend(data(comm.rank(), 10_000 * tag as usize + 1), 0, tag);
            Request::wait_all([send(0)?, send(1)?])?;
            return comm.barrier();
        }
        for (peer, tag) in [(2, 1), (1, 1), (1, 0), (2, 0)] {
            while comm.iprobe(peer, tag)?.is_none() {}
            let status = comm.probe(peer, tag)?;
            let mut room = vec![0; status.len];
            assert_eq!(comm.recv(&mut room, peer, tag)?, status);
            assert!(room == data(peer, 10_000 * tag as usize + 1));
        }
        comm.barrier()
    });
}

#[test]
fn a_slow_receiver_holds_the_sender_back_but_not_a_collective() {
    const MESSAGE_BYTES: usize = 10_000;
    let results = Job::of(2).everywhere(|comm| {
        let send = |_| comm.isend(vec![1_u8; MESSAGE_BYTES], 1, 0);
        let sends =
            (0..if comm.rank() == 0 { 1000 } else { 0 }).map(send).collect::<Result<Vec<_>>>()?;
        (0..50).try_for_each(|_| comm.allreduce(&mut [1; 1000], Sum))?;
        let taken = sends.iter().filter(|send| send.test()).count();
        comm.barrier()?;
        if comm.rank() == 1 {
            (0..1000).try_for_each(|_| comm.recv(&mut [0_u8; MESSAGE_BYTES], 0, 0).map(drop))?;
        }
        Request::wait_all(sends).map(|_| taken)
    });
    assert_eq!(results[0], (1 << 20) / (MESSAGE_BYTES + 128));
}

#[test]
fn a_message_of_another_type_fails_the_group() {
    for (driver, count) in drivers().flat_map(|one| [(one, 4), (one, 1 << 20)]) {
        let results = Job::of(2).run(driver, |comm| match comm.rank() {
            0 => comm.send(&vec![1_i32; count], 1, 5).and_then(|()| comm.barrier()),
            _ => comm.recv_vec::<f32>(0, 5).map(drop),
        });
        for result in &results {
            assert_eq!(blame(result), Some((ErrorKind::Mismatch, &[0, 1][..])));
            let text = message(result);
            assert!(
                text.contains("receives it as f32") && text.contains(&format!("{count} x i32")),
                "{text}"
            );
        }
    }
}

#[test]
fn a_message_that_is_too_long_fails_only_its_receive() {
    for count in [4, 1 << 20] {
        Job::of(2).everywhere(|comm| {
            if comm.rank() == 0 {
                return comm.send(&vec![1_i32; count], 1, 5).and_then(|()| comm.barrier());
            }
            let mut room = [0_i32; 4];
            let result = comm.recv(&mut room[..3], 0, 5);
            assert_eq!(
                (blame(&result), room),
                (Some((ErrorKind::Mismatch, &[0, 1][..])), [1, 1, 1, 0])
            );
            let text = message(&result);
            assert!(
                text.contains("has room for only 3") && text.contains(&format!("{count} x i32")),
                "{text}"
            );
            comm.barrier()
        });
    }
}

/// In shared memory such receives stay unposted until something else happens.
#[test]
fn receives_from_a_known_peer_match_in_order_whatever_is_done_before_the_wait() {
    const LENGTHS: [usize; 4] = [1, 0, 3, 1 << 15];
    Job::of(2).everywhere(|comm| {
        let peer = 1 - comm.rank();
        for round in 0..48 {
            let sent =
                |rank: usize, nth| data(100 * round + 10 * rank + nth, LENGTHS[round / 4 % 4]);
            let unwanted = comm.irecv([0_u64], peer, 9)?;
            // Which message each gets: the first has tag 2, and the others tag 1.
            let wanted = [(Some(1), 1), (ANY_TAG, 0), (Some(1), 2)];
            let posted = wanted.map(|(tag, _)| comm.irecv_vec::<u64>(peer, tag));
            let mut posted = posted.into_iter().collect::<Result<Vec<_>>>()?;
            match round % 4 {
                0 => _ = posted[2].test(),
                1 => assert!(comm.iprobe(peer, 9)?.is_none()),
                2 => assert!(comm.irecv([0_u64], peer, 9)?.cancel()?.is_none()),
                _ => {}
            }
            for (nth, tag) in [2, 1, 1].into_iter().enumerate() {
                comm.send(&sent(comm.rank(), nth), peer, tag)?;
            }
            for (_, nth) in wanted.into_iter().rev() {
                assert_eq!(posted.pop().unwrap().wait()?.0, sent(peer, nth));
            }
            assert!(unwanted.cancel()?.is_none());
        }
        Ok(())
    });
}

/// A short queue is searched and a long one indexed, and one turns into the other.
#[test]
fn the_oldest_match_wins_however_long_the_queues_are() {
    for (count, is_posted_first) in
        [5, 17, 200].into_iter().flat_map(|count| [(count, false), (count, true)])
    {
        let tag = |nth: usize| scramble(1, nth) as u32 % 3;
        let (mut unmatched, mut receives) = (Vec::from_iter(0..count), Vec::new());
        while !unmatched.is_empty() {
            let pick = scramble(2, unmatched.len()) as usize;
            let wanted = Some(tag(unmatched[pick % unmatched.len()])).filter(|_| pick % 5 < 4);
            let oldest = unmatched.iter().position(|&nth| wanted.is_none_or(|own| own == tag(nth)));
            receives.push((
                Some(0).filter(|_| pick % 7 > 2),
                wanted,
                unmatched.remove(oldest.unwrap()),
            ));
        }
        Job::of(1).everywhere(|comm| {
            let send_all = || (0..count).try_for_each(|nth| comm.send(&[nth], 0, tag(nth)));
            (!is_posted_first).then(send_all).transpose()?;
            let posted = receives.iter().map(|&(peer, tag, _)| comm.irecv([0_usize], peer, tag));
            let posted = posted.collect::<Result<Vec<_>>>()?;
            is_posted_first.then(send_all).transpose()?;
            let got = Request::wait_all(posted)?.into_iter().map(|([nth], _)| nth);
            assert!(got.eq(receives.iter().map(|receive| receive.2)));
            Ok(())
        });
    }
}

#[test]
fn wrong_arguments_are_refused() {
    type Call = fn(&Communicator) -> Result<()>;
    let calls: [(&str, Call); 6] = [
        ("peer 1 is not one of the 1", |comm| comm.send(&[0], 1, 0)),
        ("peer 9 is not", |comm| comm.irecv([0], 9, 0).map(drop)),
        ("peer 2 is not", |comm| comm.iprobe(2, 0).map(drop)),
        ("1 byte to 4 GiB", |comm| comm.recv_vec::<()>(0, 0).map(drop)),
        ("not 0", |_| Strided::new(&[1, 2], 0, 0).map(drop)),
        ("last run has 1 of its 2", |_| Strided::new(&[1, 2, 3, 4], 2, 3).map(drop)),
    ];
    for (cause, call) in calls {
        for result in drivers().flat_map(|driver| Job::of(1).run(driver, call)) {
            assert_eq!(blame(&result), Some((ErrorKind::InvalidArgument, &[][..])));
            assert!(message(&result).contains(cause), "{result:?}");
        }
    }
}

#[test]
fn waiting_for_a_rank_that_has_left_is_an_error_but_its_messages_arrive() {
    type Call = fn(&Communicator) -> Result<()>;
    let calls: [Call; 5] = [
        |comm| comm.recv(&mut [0], 1, 0).map(drop),
        |comm| comm.recv(&mut [0], ANY_PEER, 0).map(drop),
        |comm| comm.probe(1, 0).map(drop),
        |comm| comm.send(&vec![0; 1 << 20], 1, 0),
        |comm| loop {
            comm.iprobe(1, 0)?;
        },
    ];
    for driver in drivers() {
        for call in calls {
            let results = Job::of(2).run(driver, |comm| match comm.rank() {
                1 => comm.send(&[7], 0, 1),
                _ => comm.recv(&mut [0], 1, 1).map(drop).map(|()| call(comm)).expect("it was sent"),
            });
            assert_eq!(blame(&results[0]), Some((ErrorKind::PeerLost, &[1][..])), "{driver:?}");
        }
    }
}

#[test]
fn a_timeout_names_the_rank_at_the_end_of_a_chain_of_receives() {
    let report = Cluster::new(5).timeout(Duration::from_secs(2)).run(|comm| {
        let elsewhere = comm.dup()?;
        match comm.rank() {
            // Busy for long enough, and never waiting.
            4 => (0..10_000).try_for_each(|_| elsewhere.iprobe(4, 0).map(drop)),
            rank => comm.recv(&mut [0], rank + 1, 0).map(drop),
        }
    });
    for result in &report.results[..4] {
        assert_eq!(blame(result), Some((ErrorKind::Timeout, &[4][..])), "{result:?}");
    }
}

#[test]
fn a_receive_that_nobody_waits_for_does_not_time_out() {
    let results = Job::of(2).timeout(Duration::from_secs(2)).run(Driver::Sim, |comm| {
        let stop = comm.irecv([0], 1 - comm.rank(), 0)?;
        assert!((0..10_000).all(|_| !stop.test()));
        comm.barrier()?;
        comm.send(&[1], 1 - comm.rank(), 0)?;
        stop.wait().map(|(data, _)| data)
    });
    assert_eq!(results, [Ok([1]), Ok([1])]);
}

#[test]
fn a_column_is_sent_and_broadcast_without_packing() {
    let results = Job::of(2).everywhere(|comm| {
        // Three rows of four.
        let mut matrix: Vec<usize> = (0..12).map(|cell| 100 * comm.rank() + cell).collect();
        match comm.rank() {
            0 => comm.send(&Strided::new(&matrix[3..], 1, 4)?, 1, 0)?,
            _ => _ = comm.recv(&mut StridedMut::new(&mut matrix, 1, 4)?, 0, 0)?,
        }
        comm.broadcast(&mut StridedMut::new(&mut matrix[1..], 2, 4)?, 1)?;
        Ok(matrix)
    });
    assert_eq!(results[0], [0, 101, 102, 3, 4, 105, 106, 7, 8, 109, 110, 11]);
    assert_eq!(results[1], [3, 101, 102, 103, 7, 105, 106, 107, 11, 109, 110, 111]);
}

#[test]
fn a_timeout_at_the_limit_of_unreceived_messages_says_so_on_both_sides() {
    let report = Cluster::new(2).timeout(Duration::from_secs(1)).run(|comm| {
        if comm.rank() == 1 {
            return comm.recv(&mut [0_u8], 0, 1).map(drop);
        }
        let early = (0..30_000).map(|_| comm.isend([0_u8], 1, 0)).collect::<Result<Vec<_>>>()?;
        comm.send(&[0_u8], 1, 1).map(|()| drop(early))
    });
    for result in &report.results {
        let due = "rank 0 has 16384 messages that rank 1 has yet to receive, which is the limit";
        assert!(message(result).contains(due), "{result:?}");
    }
}
