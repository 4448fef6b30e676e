//! Workers that send each other items until none is left.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Barrier,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use rankwise::{
    Communicator, ErrorKind, Mailbox, Result, Worker,
    op::Sum,
    sim::{Cluster, Fault},
};

use crate::{
    drivers::{Job, TCP, blame, drivers, message},
    reference::scramble,
};

/// Grows a binary tree of `depth` levels over all workers, and returns the nodes that each saw, in order.
fn grow_tree(comm: &Communicator, workers: usize, depth: u32) -> Result<Vec<Vec<usize>>> {
    let mut mailbox = Mailbox::new(comm, vec![Vec::new(); workers])?;
    mailbox.on(4, |seen, worker, node: usize| {
        seen.push(node);
        for child in [2 * node, 2 * node + 1].into_iter().filter(|child| child.ilog2() < depth) {
            worker.send(scramble(0, child) as usize % worker.addresses(), 4, child);
        }
    });
    mailbox.run(|_, worker| {
        if worker.address() + 1 == worker.addresses() {
            worker.send(0, 4, 1_usize);
        }
        false
    })?;
    Ok(mailbox.into_states())
}

#[test]
fn every_item_is_handled_once_however_many_workers_each_rank_has() {
    for driver in drivers() {
        for job in [Job::of(1), Job::of(2), Job::of(5), Job::of(3).cramped()] {
            let results = job.run(driver, |comm| grow_tree(comm, 1 + (comm.rank() + 1) % 3, 13));
            let mut nodes: Vec<usize> =
                results.into_iter().flat_map(Result::unwrap).flatten().collect();
            nodes.sort_unstable();
            assert!(nodes.into_iter().eq(1..1 << 13), "{job:?} on {driver:?}");
        }
    }
}

#[test]
fn simulated_workers_are_deterministic() {
    let run = |seed| {
        let report =
            Cluster::new(9).seed(seed).fault(Fault::Reorder).run(|comm| grow_tree(comm, 3, 10));
        (report.results, report.digest)
    };
    assert!(run(1) == run(1) && run(1).0 != run(2).0);
}

#[test]
fn items_stay_in_order_and_a_slow_handler_holds_their_source_back() {
    const ITEMS: u64 = 40_000;
    for driver in drivers() {
        let handled = AtomicU64::new(0);
        let results = Job::of(2).run(driver, |comm| {
            let mut mailbox = Mailbox::new(comm, [(0, 0)])?;
            mailbox.on(0, |_, _, item: [u64; 128]| {
                assert_eq!(item[0], handled.fetch_add(1, Ordering::Relaxed));
                std::hint::black_box(
                    (0..2000).map(|nth| scramble(nth, nth)).fold(0, u64::wrapping_add),
                );
            });
            mailbox.run(|(sent, greatest_lead), worker| {
                if worker.address() == 0 {
                    worker.send(1, 0, [*sent; 128]);
                    *sent += 1;
                    *greatest_lead = (*sent - handled.load(Ordering::Relaxed)).max(*greatest_lead);
                }
                worker.address() == 0 && *sent < ITEMS
            })?;
            Ok(mailbox.states()[0].1)
        });
        // Of 40 MiB, 4 wait at each end and 1 is on its way.
        assert!(*results[0].as_ref().unwrap() < 10 << 10, "{driver:?}: {results:?}");
        assert_eq!(handled.into_inner(), ITEMS);
    }
}

#[test]
fn a_notice_interrupts_work_that_would_never_end() {
    const HOP: u32 = 0;
    const STOP: u32 = 1;
    let results = Job::of(3).everywhere(|comm| {
        let mut mailbox = Mailbox::new(comm, [0, 0])?;
        mailbox.on(STOP, |stops, _, (): ()| *stops += 1).on(HOP, |stops, worker, hops: u32| {
            if hops == 30 {
                worker.notify_all(STOP, ());
            }
            if *stops == 0 {
                worker.send((worker.address() + 1) % worker.addresses(), HOP, hops + 1);
            }
        });
        mailbox.run(|stops, worker| {
            if worker.address() == 0 {
                worker.send(0, HOP, 0_u32);
            }
            worker.address() == 3 && *stops == 0
        })?;
        Ok(mailbox.into_states())
    });
    assert_eq!(results, [[1, 1]; 3]);
}

#[test]
fn runs_do_not_mix_with_each_other_or_with_collectives() {
    Job::of(4).everywhere(|comm| {
        let mut mailbox = Mailbox::new(comm, [(0_u32, 0)])?;
        mailbox.on(0, |(run, count), _, sent_in: u32| {
            assert_eq!(sent_in, *run);
            *count += 1;
        });
        assert_eq!((mailbox.addresses(), mailbox.addresses_of(3)?), (4, 3..4));
        for run in 0..30 {
            let pending = comm.iallreduce([run], Sum)?;
            mailbox.states_mut()[0] = (run, 0);
            mailbox.run(|_, worker| (0..4).map(|to| worker.send(to, 0, run)).count() == 0)?;
            assert_eq!((mailbox.states()[0], pending.wait()?), ((run, 4), [4 * run]));
        }
        Ok(())
    });
}

#[test]
fn a_mistake_ends_the_run_on_every_rank() {
    type Mistake = fn(&mut Worker);
    let mistakes: [(&str, Mistake); 3] = [
        ("address 6 is not one of the 6", |worker| worker.send(6, 0, 0_u8)),
        ("tag 1 has no handler", |worker| worker.notify_all(1, 0_u8)),
        ("for items of u8, not i32", |worker| worker.send(0, 0, 0)),
    ];
    for driver in drivers() {
        for (cause, mistake) in mistakes {
            let results = Job::of(3).run(driver, |comm| {
                let mut mailbox = Mailbox::new(comm, [(), ()])?;
                mailbox
                    .on(0, |(), _, _: u8| {})
                    .run(|(), worker| (worker.address() == 3).then(|| mistake(worker)).is_some())
            });
            assert!(results.iter().all(|result| message(result).contains(cause)), "{results:?}");
            assert_eq!(blame(&results[0]), Some((ErrorKind::Mismatch, &[1][..])));
            assert_eq!(blame(&results[1]), Some((ErrorKind::InvalidArgument, &[][..])));
        }
        let results = Job::of(2).run(driver, |comm| {
            let mut mailbox = Mailbox::new(comm, [()])?;
            match comm.rank() {
                0 => mailbox
                    .on(0, |(), _, _: i32| {})
                    .run(|(), worker| (worker.send(1, 0, 1), false).1),
                _ => mailbox.on(0, |(), _, _: f32| unreachable!()).run(|(), _| false),
            }
        });
        assert!(results.iter().all(|result| message(result).contains("no handler here takes")));
        let results = Job::of(1).run(driver, |comm| Mailbox::<()>::new(comm, []).map(drop));
        assert!(message(&results[0]).contains("1 to 1024 workers"));
    }
}

#[test]
fn the_panic_of_a_worker_goes_on_in_its_caller_and_is_a_lost_rank_to_the_others() {
    let both_have_ended = Barrier::new(2);
    let results = Job::of(2).run(TCP, |comm| {
        let mut mailbox = Mailbox::new(comm, [(), ()])?;
        let run = || mailbox.run(|(), worker| worker.address() == 3 && panic!("on purpose"));
        let outcome = catch_unwind(AssertUnwindSafe(run));
        both_have_ended.wait();
        outcome.map_or_else(
            |panic| Ok(panic.downcast_ref::<&str>().copied()),
            |ran| ran.map(|()| None),
        )
    });
    assert_eq!(blame(&results[0]), Some((ErrorKind::PeerLost, &[1][..])));
    assert_eq!(results[1], Ok(Some("on purpose")));
}

#[test]
fn a_crash_at_any_time_is_named_by_all() {
    for micros in (0..400).step_by(7) {
        let crash = Fault::Crash { rank: 3, at: Duration::from_micros(micros) };
        let report =
            Cluster::new(6).fault(crash).fault(Fault::Reorder).run(|comm| grow_tree(comm, 2, 9));
        for error in report.results.iter().filter_map(|result| result.as_ref().err()) {
            assert_eq!((error.kind(), error.ranks()), (ErrorKind::PeerLost, &[3][..]), "{micros}");
        }
        assert!(micros > 50 || report.results.iter().all(Result::is_err));
    }
}

#[test]
fn a_rank_that_is_busy_for_longer_than_the_timeout_is_no_error() {
    let report = Cluster::new(2).timeout(Duration::from_millis(1)).run(|comm| {
        let mut mailbox = Mailbox::new(comm, [0_u32])?;
        mailbox.on(0, |_, worker, left: u32| {
            left.checked_sub(1).into_iter().for_each(|left| worker.send(1, 0, left))
        });
        mailbox.run(|_, worker| (worker.send(1, 0, 30_000_u32), false).1)
    });
    assert_eq!(report.results, [Ok(()), Ok(())]);
    assert!(report.time > Duration::from_millis(3));
}
