//! Ranks find each other in any order, or say what is in the way.

use std::{
    io::Write,
    net::{TcpListener, TcpStream},
    thread,
    time::Duration,
};

use rankwise::{Builder, ErrorKind, Result, op::Sum};

use crate::{
    drivers::{blame, message},
    port::{Port, on_threads},
};

fn count_ranks(builder: Builder) -> Result<usize> {
    let mut count = [1];
    builder.init()?.allreduce(&mut count, Sum)?;
    Ok(count[0])
}

#[test]
fn a_process_alone_is_a_world_of_one() {
    assert_eq!(count_ranks(Builder::new()), Ok(1));
}

#[test]
fn one_port_serves_job_after_job_without_a_pause() {
    let port = Port::reserve();
    for _ in 0..20 {
        assert_eq!(on_threads(2, |rank| count_ranks(port.builder(rank, 2))), [Ok(2), Ok(2)]);
    }
}

#[test]
fn rank_0_may_start_last_and_be_called_by_name() {
    let port = Port::reserve();
    let results = on_threads(3, |rank| {
        thread::sleep(Duration::from_millis(if rank == 0 { 300 } else { 0 }));
        count_ranks(port.builder(rank, 3).master_addr("localhost"))
    });
    assert_eq!(results, [Ok(3), Ok(3), Ok(3)]);
}

#[test]
fn every_rank_names_the_one_that_never_starts() {
    let port = Port::reserve();
    let results =
        on_threads(2, |rank| count_ranks(port.builder(rank, 3).timeout(Duration::from_secs(2))));
    for result in &results {
        assert_eq!(blame(result), Some((ErrorKind::Timeout, &[2][..])), "{result:?}");
    }
}

#[test]
fn a_rank_claimed_twice_or_a_wrong_size_is_named() {
    for (places, named) in
        [(&[(0, 3), (1, 3), (1, 3)][..], "two processes"), (&[(0, 2), (1, 3)], "3, but")]
    {
        let port = Port::reserve();
        let joining = |index: usize| count_ranks(port.builder(places[index].0, places[index].1));
        for result in on_threads(places.len(), joining) {
            assert_eq!(blame(&result), Some((ErrorKind::Mismatch, &[1][..])), "{result:?}");
            assert!(message(&result).contains(named), "{result:?}");
        }
    }
}

#[test]
fn strangers_at_the_door_delay_nobody() {
    let port = Port::reserve();
    let results = on_threads(2, |rank| {
        let dial = || loop {
            if let Ok(stream) = TcpStream::connect(("127.0.0.1", port.number)) {
                return stream;
            }
        };
        let _strangers = (rank == 1).then(|| {
            let (silent, mut chatty) = (dial(), dial());
            chatty.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
            (silent, chatty)
        });
        count_ranks(port.builder(rank, 2))
    });
    assert_eq!(results, [Ok(2), Ok(2)]);
}

#[test]
fn a_port_that_is_taken_is_named() {
    let squatter = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = squatter.local_addr().unwrap().port();
    let result = count_ranks(Port::reserve().builder(0, 2).master_port(taken));
    assert!(message(&result).contains(&format!("listen on 127.0.0.1:{taken}")), "{result:?}");
}

#[test]
fn settings_that_make_no_job_are_refused_by_name() {
    for (builder, named) in [
        (Builder::new().rank(2).size(2), "RANK is 2"),
        (Builder::new().rank(0).size(0), "WORLD_SIZE is 0"),
        (Builder::new().size(2), "RANK is not"),
        (Builder::new().rank(1), "WORLD_SIZE is not"),
        (Builder::new().rank(1).size(2), "MASTER_ADDR"),
        (Builder::new().timeout(Duration::ZERO), "RANKWISE_TIMEOUT"),
    ] {
        let result = count_ranks(builder);
        assert_eq!(blame(&result), Some((ErrorKind::InvalidArgument, &[][..])));
        assert!(message(&result).contains(named), "{result:?}");
    }
}
