//! Little shared memory means smaller rings, TCP, or an error at the start; never a signal.

use std::collections::HashMap;

use rankwise_core::op::Sum;
use rustix::process::{Resource, Rlimit, setrlimit};

use crate::{
    collectives,
    process::{Job, Rank, as_prepared_rank, report, reports, setting},
};

const CAP: &str = "RANKWISE_SHM_BYTES";
/// As `ulimit -f` sets it.
const FILE_BYTES: &str = "TEST_FILE_BYTES";
const ONES_BYTES: &str = "TEST_ONES_BYTES";

#[test]
#[ignore = "other tests run it, as one rank"]
fn make_calls() {
    let limit_files = || {
        if let current @ Some(_) = setting(FILE_BYTES) {
            setrlimit(Resource::Fsize, Rlimit { current, maximum: current }).unwrap();
        }
    };
    as_prepared_rank(limit_files, |comm| {
        let mut data = vec![1.0_f32; setting(ONES_BYTES).unwrap_or(4 << 20) / 4];
        comm.allreduce(&mut data, Sum)?;
        assert!(data.iter().all(|&sum| sum == 4.0));
        [1, 5000, 300_000].into_iter().try_for_each(|bytes| collectives::all(comm, bytes, 0))?;
        report("right");
        Ok(())
    });
}

fn job() -> Job {
    Job::of(4, "caps::make_calls")
}

/// The bytes of each segment of a job that gets all its results right.
fn segments(mut job: Job) -> Vec<usize> {
    let mut ranks = job.start();
    assert_eq!(reports(&mut ranks), ["right"; 4]);
    let mappings = ranks.iter().flat_map(Rank::shared_mappings);
    mappings.map(|at| (at.inode, at.bytes)).collect::<HashMap<_, _>>().into_values().collect()
}

#[test]
fn a_buffer_far_larger_than_the_cap_goes_through_rings_within_it() {
    for cap in [64 << 20, 1 << 20] {
        let job = job().set(CAP, cap).set(ONES_BYTES, 128 << 20).set("RANKWISE_TRANSPORT", "shm");
        let total: usize = segments(job).iter().sum();
        assert!((1..=4 * cap).contains(&total), "{total} bytes under a cap of {cap}");
    }
}

#[test]
fn any_cap_is_kept() {
    for cap in [0, 4 << 10, 100 << 10, 300 << 10] {
        let total: usize = segments(job().set(CAP, cap)).iter().sum();
        assert!(total <= 4 * cap, "{total} bytes under a cap of {cap}");
    }
}

#[test]
fn ranks_may_have_different_caps() {
    assert!(!segments(job().set_on(0, CAP, 0).set_on(1, CAP, 100 << 10)).is_empty());
}

#[test]
fn any_limit_on_files_is_kept() {
    for (limit, has_rings) in [(0, false), (4 << 10, false), (64 << 10, true), (1 << 20, true)] {
        let segments = segments(job().set(FILE_BYTES, limit));
        assert!(segments.iter().all(|&bytes| bytes <= limit), "{limit}: {segments:?}");
        assert_eq!(!segments.is_empty(), has_rings, "{limit}");
    }
}

#[test]
fn with_too_little_for_required_rings_the_error_states_what_is_enough() {
    for (limit, words_before) in [(CAP, "needs "), (FILE_BYTES, "in files of ")] {
        let job = |bytes: usize| job().set("RANKWISE_TRANSPORT", "shm").set(limit, bytes);
        let errors = job(1024).run();
        let stated = |error: &String| -> usize {
            let (_, rest) = error.split_once(words_before).expect(error);
            rest.split([' ', ';']).next().unwrap().parse().unwrap()
        };
        let enough = errors.iter().map(stated).max().unwrap();
        assert!(!segments(job(enough)).is_empty());
        assert_eq!(job(enough - 1).run(), errors);
    }
}
