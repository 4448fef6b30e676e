//! Flight records.

use std::{fs, path::Path};

use rankwise_net::flight::{FORMAT, Record};

use crate::{
    channels,
    job::{Job, SHORT_TIMEOUT},
    orders::{Call, Order, Way},
};

/// A job, and a folder for it that does not exist yet.
fn recording(size: usize, timeout: &str, test: impl Fn(&mut Job, &Path)) {
    for transport in channels::all() {
        let parent = tempfile::tempdir().unwrap();
        let folder = parent.path().join("flight records");
        let settings =
            [("RANKWISE_TIMEOUT", timeout), ("RANKWISE_FLIGHT_DIR", folder.to_str().unwrap())];
        test(&mut Job::joined(transport, size, &settings), &folder);
    }
}

fn read(folder: &Path, rank: usize) -> Record {
    serde_json::from_slice(&fs::read(folder.join(format!("rank-{rank}.json"))).unwrap()).unwrap()
}

#[test]
fn a_timeout_leaves_each_ranks_last_calls_and_whom_it_waited_for() {
    recording(3, SHORT_TIMEOUT.1, |job, folder| {
        for _ in 0..70 {
            job.succeed(&job.all(), &Order::Call(Call::Barrier), &[]);
        }
        job.stop(1);
        job.tell(&[0, 2], &Order::Call(Call::SumBy("allgather".into(), 5)));
        job.expect_error(&[0, 2], "Timeout", &[1]);

        assert_eq!(fs::read_dir(folder).unwrap().count(), 2);
        assert_eq!(read(folder, 0).job, read(folder, 2).job);
        for rank in [0, 2] {
            let record = read(folder, rank);
            assert_eq!((record.format, record.rank, record.size), (FORMAT, rank, 3));
            let [group] = &record.groups[..] else { panic!("{record:?}") };
            let last = group.last_calls.last().unwrap();
            assert_eq!((group.calls_made, group.last_calls.len(), last.number), (71, 64, 70));
            assert_eq!(last.what, "allreduce(5 x f32, Sum, allgather)");
            assert_eq!(group.waits[0].call, Some(70));
            assert!(group.waits[0].ranks.contains(&1), "{group:?}");
            assert_eq!(group.error.as_ref().unwrap().ranks, [1]);
        }
    });
}

#[test]
fn a_record_has_the_jobs_numbers_even_in_a_shrunken_group() {
    recording(4, "1h", |job, folder| {
        job.kill(0);
        job.succeed(&[1, 2, 3], &Order::Shrink, &[1, 2, 3]);
        job.kill(2);
        job.tell(&[1, 3], &Order::Call(Call::Barrier));
        job.expect_error(&[1, 3], "PeerLost", &[1]);
        let group = read(folder, 3).groups.pop().unwrap();
        assert_eq!((group.members, group.error.unwrap().ranks), (Some(vec![1, 2, 3]), vec![2]));
    });
}

#[test]
fn a_healthy_job_writes_nothing() {
    recording(3, "1h", |job, folder| {
        job.succeed(&job.all(), &Order::Call(Call::Sum(1)), &[3]);
        job.tell(&job.all(), &Order::Leave(Way::Return));
        (0..3).for_each(|rank| assert_eq!(job.wait(rank), Some(0)));
        assert_eq!(fs::read_dir(folder).unwrap().count(), 0);
    });
}

#[test]
fn a_folder_that_has_gone_does_not_hide_the_error() {
    recording(2, "1h", |job, folder| {
        fs::remove_dir(folder).unwrap();
        job.kill(1);
        job.tell(&[0], &Order::Call(Call::Barrier));
        job.expect_error(&[0], "PeerLost", &[1]);
    });
}
