//! Segments are private, as few as the peers in use, and gone with their processes.

use std::{fs, os::unix::fs::MetadataExt};

use rankwise_core::op::Sum;

use crate::{
    collectives,
    process::{Job, Rank, as_rank, report, reports, setting},
    seccomp,
};

const PEERS: &str = "TEST_PEERS";

#[test]
#[ignore = "other tests run it, as one rank"]
fn talk_to_rank_0() {
    as_rank(|comm| {
        let peers = 1..=setting(PEERS).unwrap();
        let own: Vec<usize> = match comm.rank() {
            0 => peers.collect(),
            rank if peers.contains(&rank) => vec![0],
            _ => vec![],
        };
        for peer in own {
            comm.sendrecv(&[1_u8], peer, 0, &mut [0_u8], peer, 0)?;
        }
        report("done");
        Ok(())
    });
}

#[test]
fn there_is_a_segment_each_way_for_each_peer_in_use() {
    for peers in [0, 1, 10] {
        let mut job = Job::of(16, "segments::talk_to_rank_0").set(PEERS, peers);
        let mut ranks = job.start();
        assert_eq!(reports(&mut ranks), ["done"; 16]);
        let counts: Vec<_> = ranks.iter().map(|rank| rank.shared_mappings().len()).collect();
        for (rank, count) in counts.iter().enumerate() {
            let in_use = 2 * if rank == 0 { peers } else { usize::from(rank <= peers) };
            // To notice a crash, a rank is also linked to the two before it and the two after.
            assert!((in_use..=in_use + 8).contains(count), "{peers} peers: {counts:?}");
        }
    }
}

#[test]
#[ignore = "other tests run it, as one rank"]
fn keep_descriptors() {
    as_rank(|comm| {
        // Only root may look at the file behind a mapping once its descriptor is closed.
        seccomp::disable(libc::SYS_close, 0);
        collectives::all(comm, 5000, 0).map(|()| report("done"))
    });
}

#[test]
fn segments_have_no_name_and_are_for_their_user_alone() {
    let mut job = Job::of(4, "segments::keep_descriptors");
    let mut ranks = job.start();
    assert_eq!(reports(&mut ranks), ["done"; 4]);
    for rank in &ranks {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", rank.id())).unwrap();
        let files: Vec<_> = (descriptors.map(|entry| fs::metadata(entry.unwrap().path()).unwrap()))
            .filter(fs::Metadata::is_file)
            .collect();
        let mappings = rank.shared_mappings();
        let is_mapped = |file: &&fs::Metadata| mappings.iter().any(|at| at.inode == file.ino());
        let segments: Vec<_> = files.iter().filter(is_mapped).collect();
        assert!(!segments.is_empty(), "{mappings:?}");
        for segment in segments {
            assert_eq!((segment.nlink(), segment.mode() & 0o7777), (0, 0o600));
        }
    }
}

#[test]
#[ignore = "other tests run it, as one rank"]
fn reduce_until_killed() {
    as_rank(|comm| {
        // No two runs have the same data.
        let mut seed = [std::process::id() as usize];
        comm.broadcast(&mut seed, 0)?;
        [8, 1 << 20].into_iter().try_for_each(|bytes| collectives::all(comm, bytes, seed[0]))?;
        report("right");
        let mut data = vec![1_u8; 16 << 20];
        loop {
            comm.allreduce(&mut data, Sum)?;
        }
    });
}

fn endless_job(size: usize) -> Job {
    Job::of(size, "segments::reduce_until_killed").set("RANKWISE_TRANSPORT", "shm")
}

#[test]
fn a_killed_job_leaves_nothing_and_starts_again() {
    let mut job = endless_job(2).set("RANKWISE_JOB", "again");
    let mut earlier = Vec::new();
    for _ in 0..3 {
        let mut ranks = job.start();
        assert_eq!(reports(&mut ranks), ["right"; 2]);
        let mappings: Vec<_> = ranks.iter().flat_map(Rank::shared_mappings).collect();
        assert!(!mappings.is_empty());
        for mapping in &mappings {
            // The kernel frees such a file with the last process that holds it.
            assert!(mapping.path.starts_with("/memfd:"), "{mapping:?}");
            assert!(!earlier.contains(&mapping.inode), "{mapping:?} is used again");
        }
        earlier.extend(mappings.iter().map(|mapping| mapping.inode));
    }
}

#[test]
fn survivors_name_a_killed_rank_without_waiting_for_a_timeout() {
    for size in [2, 3] {
        let mut job = endless_job(size);
        let mut ranks = job.start();
        assert_eq!(reports(&mut ranks), vec!["right"; size]);
        ranks.pop();
        for error in reports(&mut ranks) {
            assert!(error.starts_with(&format!("PeerLost [{}]", size - 1)), "{error}");
        }
    }
}
