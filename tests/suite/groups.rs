//! New groups, and two groups that talk to each other.

use std::{thread, time::Duration};

use rankwise::{ANY_PEER, Communicator, ErrorKind, Result, op::Sum};

use crate::drivers::{Job, blame, drivers, message, real_drivers};

/// The members of `group`, by their numbers in `world`.
fn members(group: &Communicator, world: &Communicator) -> Result<Vec<usize>> {
    let mut all = vec![0; group.size()];
    group.allgather(&[world.rank()], &mut all)?;
    assert_eq!(all[group.rank()], world.rank());
    Ok(all)
}

#[test]
fn split_groups_by_color_and_numbers_by_key_then_rank() {
    let results = Job::of(7).everywhere(|comm| {
        let half = comm.split(comm.rank() as u32 % 2, -(comm.rank() as i64 / 4))?;
        let quarter = half.split(u32::from(half.rank() < 2) * u32::MAX, 0)?;
        Ok((members(&half, comm)?, members(&quarter, comm)?))
    });
    assert_eq!(results[0], (vec![4, 6, 0, 2], vec![0, 2]));
    assert_eq!(results[1], (vec![5, 1, 3], vec![5, 1]));
    assert_eq!(results[3], (vec![5, 1, 3], vec![3]));
}

#[test]
fn a_subgroup_is_made_by_its_members_alone() {
    let results = Job::of(6).everywhere(|comm| {
        let lists = [&[4, 1, 3][..], &[3, 0], &[4, 1, 3], &[2]];
        let own = lists.into_iter().filter(|list| list.contains(&comm.rank()));
        own.map(|list| members(&comm.subgroup(list)?, comm)).collect::<Result<Vec<_>>>()
    });
    assert_eq!(results[3], [vec![4, 1, 3], vec![3, 0], vec![4, 1, 3]]);
    assert_eq!((&results[2][..], results[5].len()), (&[vec![2]][..], 0));
}

#[test]
fn traffic_of_different_groups_never_mixes() {
    Job::of(4).cramped().everywhere(|comm| {
        let groups = [comm.dup()?, comm.dup()?, comm.split(0, -(comm.rank() as i64))?];
        let mut started = Vec::new();
        // The same call numbers and tags in each group, begun in another order on each rank.
        for nth in (0..3).map(|turn| (turn + comm.rank()) % 3) {
            let (group, data) = (&groups[nth], vec![nth + 1; 40]);
            let send = group.isend(data.clone(), (group.rank() + 1) % 4, 0)?;
            started.push((
                nth + 1,
                group.iallreduce(data, Sum)?,
                send,
                group.irecv_vec::<usize>(ANY_PEER, 0)?,
            ));
        }
        for (value, sum, send, receive) in started {
            assert_eq!((sum.wait()?, receive.wait()?.0), (vec![4 * value; 40], send.wait()?));
        }
        Ok(())
    });
}

#[test]
fn threads_use_different_groups_at_once() {
    for driver in real_drivers() {
        let results = Job::of(3).run(driver, |comm| {
            let groups = (0..4).map(|_| comm.dup()).collect::<Result<Vec<_>>>()?;
            let work = |nth: usize, group: Communicator| {
                (0..100).try_for_each(|round| {
                    let mut data = vec![nth + round; if round % 10 == 0 { 50_000 } else { 3 }];
                    group.allreduce(&mut data, Sum)?;
                    assert!(data.iter().all(|&sum| sum == 3 * (nth + round)));
                    Ok(())
                })
            };
            thread::scope(|scope| {
                let threads: Vec<_> = groups
                    .into_iter()
                    .enumerate()
                    .map(|(nth, group)| scope.spawn(move || work(nth, group)))
                    .collect();
                threads.into_iter().try_for_each(|thread| thread.join().unwrap())
            })
        });
        assert_eq!(results, [Ok(()), Ok(()), Ok(())]);
    }
}

#[test]
fn a_failure_in_one_group_leaves_the_others_working() {
    for driver in drivers() {
        // Small socket buffers, so that the failure finds a payload half written.
        let job = Job { socket_buffer_bytes: Some(4096), ..Job::of(3) };
        let results = job.run(driver, |comm| {
            let reversed = comm.split(0, -(comm.rank() as i64))?;
            let large = (comm.rank() != 1)
                .then(|| reversed.isend(vec![0_u8; 8 << 20], 2 - reversed.rank(), 0))
                .transpose()?;
            let _receive =
                (comm.rank() != 1).then(|| reversed.irecv_vec::<u8>(ANY_PEER, 0)).transpose()?;
            comm.barrier()?;
            let failed = reversed.broadcast(&mut [0], if comm.rank() == 0 { 9 } else { 2 });
            drop(large);
            let mut sums = vec![1; 100_000];
            comm.allreduce(&mut sums, Sum)?;
            Ok((failed.unwrap_err().ranks().to_vec(), sums[99_999]))
        });
        assert_eq!(results, [Ok((vec![], 3)), Ok((vec![2], 3)), Ok((vec![2], 3))], "{driver:?}");
    }
}

#[test]
fn a_lost_rank_is_named_by_its_number_in_the_group() {
    for driver in drivers() {
        for leaves_the_job in [false, true] {
            let results = Job::of(3).run(driver, |comm| {
                let reversed = comm.split(0, -(comm.rank() as i64))?;
                let result = if comm.rank() == 0 { Ok(()) } else { reversed.barrier() };
                drop(reversed);
                if !leaves_the_job {
                    comm.barrier()?;
                }
                result
            });
            for result in &results[1..] {
                assert_eq!(blame(result), Some((ErrorKind::PeerLost, &[2][..])), "{driver:?}");
            }
        }
    }
}

#[test]
fn a_rank_that_leaves_a_group_is_noticed_by_one_that_has_waited_long() {
    type Call = fn(&Communicator) -> Result<()>;
    let calls: [Call; 3] = [
        Communicator::barrier,
        |group| group.recv(&mut [0], 0, 0).map(drop),
        |group| group.send(&vec![0; 100_000], 0, 0),
    ];
    for call in calls {
        let report = rankwise::sim::Cluster::new(2).run(|comm| {
            let group = comm.dup()?;
            let result = match comm.rank() {
                0 => (0..2000).try_for_each(|_| comm.iprobe(0, 0).map(drop)),
                _ => call(&group),
            };
            drop(group);
            comm.barrier().and(result)
        });
        assert_eq!(blame(&report.results[1]), Some((ErrorKind::PeerLost, &[0][..])));
        assert!((1..4).contains(&report.time.as_secs()), "{:?}", report.time);
    }
}

#[test]
fn a_wrong_list_of_members_is_an_error() {
    for driver in drivers() {
        for (list, cause) in
            [(&[0, 5][..], "rank 5 is not one"), (&[0, 0], "twice"), (&[], "not listed")]
        {
            let results = Job::of(1).run(driver, |comm| comm.subgroup(list).map(drop));
            assert!(message(&results[0]).contains(cause), "{results:?}");
        }
        let job = Job::of(2).timeout(Duration::from_secs(5));
        for result in
            job.run(driver, |comm| comm.subgroup(&[comm.rank(), 1 - comm.rank()]).map(drop))
        {
            assert_eq!(blame(&result), Some((ErrorKind::Mismatch, &[0, 1][..])));
        }
    }
}

#[test]
fn one_rank_broadcasts_to_every_rank_of_another_group() {
    let sides = [&[5, 0][..], &[1, 4, 2]];
    let results = Job::of(6).everywhere(|comm| {
        let Some(side) = sides.iter().position(|side| side.contains(&comm.rank())) else {
            return Ok((0, 0, Vec::new()));
        };
        let inter = comm.intercommunicator(sides[side], sides[1 - side])?;
        let mut data = vec![comm.rank(); 100_000];
        for from in 0..2 {
            if side != from {
                inter.broadcast_from_remote(&mut data, 1)?;
            } else if inter.local().rank() == 1 {
                inter.broadcast_to_remote(&vec![100 + comm.rank(); 100_000])?;
            }
        }
        match (side, inter.local().rank()) {
            (0, 1) => assert_eq!(inter.recv(&mut [0_u8], ANY_PEER, 3)?.peer, 2),
            (1, 2) => inter.send(&[7_u8], 1, 3)?,
            _ => {}
        }
        Ok((data[99_999], inter.remote_size(), members(&inter.merged()?, comm)?))
    });
    let merged = vec![1, 4, 2, 5, 0];
    assert_eq!((&results[5], &results[2]), (&(104, 3, merged.clone()), &(100, 2, merged)));
}

#[test]
fn a_broadcast_between_groups_checks_its_length() {
    for driver in drivers() {
        let results = Job::of(3).run(driver, |comm| match comm.rank() {
            0 => comm.intercommunicator(&[0], &[1, 2])?.broadcast_to_remote(&[1; 3]),
            _ => comm.intercommunicator(&[1, 2], &[0])?.broadcast_from_remote(&mut [0; 4], 0),
        });
        for result in &results[1..] {
            assert_eq!(blame(result), Some((ErrorKind::Mismatch, &[0, 1][..])), "{results:?}");
        }
    }
}
