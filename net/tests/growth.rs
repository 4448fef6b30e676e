//! Newcomers join a running job.

#[allow(dead_code)]
#[path = "../../tests/suite/channels.rs"]
mod channels;
#[path = "../../tests/suite/port.rs"]
mod port;

use std::{thread, time::Duration};

use port::{Port, on_threads};
use rankwise_core::{Communicator, ErrorKind, Result, op::Sum};
use rankwise_net::Builder;

const BRIEF: Duration = Duration::from_millis(300);

/// Ranks from `size` on are newcomers.
fn builder(port: &Port, channel: &str, rank: usize, size: usize) -> Builder {
    let mut settings = channels::settings(channel).into_iter();
    let builder = port.builder(rank, size).newcomer(rank >= size);
    settings.try_fold(builder, |it, (name, value)| it.setting(name, &value)).unwrap()
}

fn count(comm: &Communicator) -> Result<usize> {
    let mut ones = vec![1; 100_000];
    comm.allreduce(&mut ones, Sum).map(|()| ones[99_999])
}

#[test]
fn newcomers_get_the_highest_ranks_of_a_group_that_works() {
    for (channel, size) in channels::all().map(|channel| (channel, 3)).chain([("tcp", 1)]) {
        let port = Port::reserve();
        let mut ranks = on_threads(size + 2, |rank| {
            let first = builder(&port, channel, rank, size).init().unwrap();
            assert_eq!(first.is_newcomer(), rank >= size);
            let grown = if rank < size { first.grow(2).unwrap() } else { first };
            assert_eq!(count(&grown), Ok(size + 2), "{channel}");
            let half = grown.split(grown.rank() as u32 % 2, 0).unwrap();
            assert!(count(&half) == Ok(half.size()) && !half.is_newcomer());
            grown.rank()
        });
        ranks[size..].sort();
        assert_eq!(ranks, Vec::from_iter(0..size + 2));
    }
}

#[test]
fn a_job_outlives_all_of_its_first_ranks_and_takes_no_more_than_it_asks_for() {
    for channel in channels::all() {
        let port = Port::reserve();
        // Rank 0 leaves whenever a newcomer has come, and the others wait for their turn.
        let ends = on_threads(6, |rank| {
            let mut comm = builder(&port, channel, rank, 2).init().unwrap();
            let mut admitted = [0];
            loop {
                comm.broadcast(&mut admitted, 0).unwrap();
                assert_eq!(count(&comm), Ok(comm.size()));
                if admitted == [4] || (comm.size(), comm.rank()) == (3, 0) {
                    return admitted[0];
                }
                (comm, admitted) = (comm.grow(1).unwrap(), [admitted[0] + 1]);
                assert_eq!(comm.size(), 3);
            }
        });
        assert_eq!(
            ends.iter().filter(|&&admitted| admitted == 4).count(),
            3,
            "{channel}: {ends:?}"
        );
    }
}

#[test]
fn a_grow_that_nobody_comes_to_times_out_and_leaves_the_group_as_it_was() {
    let port = Port::reserve();
    on_threads(3, |rank| {
        let comm = builder(&port, "tcp", rank, 3).init().unwrap();
        let error =
            comm.with_timeout(if rank == 1 { BRIEF } else { 100 * BRIEF }).grow(1).unwrap_err();
        assert_eq!((error.kind(), error.ranks()), (ErrorKind::Timeout, &[][..]));
        assert!(error.to_string().contains("0 of 1 newcomers came"), "{error}");
        let error = comm.grow(1 + rank / 2).unwrap_err();
        assert_eq!((error.kind(), error.ranks()), (ErrorKind::Mismatch, &[0, 2][..]));
        assert_eq!(count(&comm), Ok(3));
    });
}

#[test]
fn a_newcomer_that_nobody_admits_times_out_and_says_so() {
    let port = Port::reserve();
    let error = builder(&port, "tcp", 2, 2).timeout(BRIEF).init().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Timeout);
    assert!(
        error.to_string().contains("was not admitted") && error.to_string().contains("grow"),
        "{error}"
    );
    for error in [Builder::new().newcomer(true).init(), Builder::new().init().unwrap().grow(1)] {
        assert!(error.unwrap_err().to_string().contains("MASTER_PORT"));
    }
}

#[test]
fn a_newcomer_with_another_token_or_tuning_table_is_told_so_and_not_counted() {
    let (port, table) = (
        Port::reserve(),
        concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/data/tuning-format-1.toml"),
    );
    let newcomer = || builder(&port, "tcp", 1, 1);
    thread::scope(|scope| {
        let member = scope.spawn(|| count(&builder(&port, "tcp", 0, 1).init()?.grow(1)?));
        for (odd, named) in [
            (newcomer().token("guess"), "RANKWISE_TOKEN"),
            (newcomer().tuning(table), "RANKWISE_TUNING"),
        ] {
            let error = odd.init().unwrap_err();
            assert!(
                error.kind() == ErrorKind::Mismatch && error.to_string().contains(named),
                "{error}"
            );
        }
        assert_eq!(count(&newcomer().init().unwrap()), Ok(2));
        assert_eq!(member.join().unwrap(), Ok(2));
    });
}
