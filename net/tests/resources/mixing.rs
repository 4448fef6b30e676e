//! Jobs in which some ranks cannot share memory.

use rankwise_core::{ErrorKind, Result};
use rankwise_net::{Builder, Transport};

use crate::{
    collectives,
    port::{Port, on_threads},
};

/// What each rank says that it uses, once all its results have been right.
fn run(
    size: usize,
    configure: impl Fn(usize, Builder) -> Builder + Sync,
) -> Vec<Result<&'static str>> {
    let port = Port::reserve();
    on_threads(size, |rank| {
        let comm = configure(rank, port.builder(rank, size)).init()?;
        for (seed, bytes) in [1, 5000, 600_000].into_iter().enumerate() {
            collectives::all(&comm, bytes, seed)?;
        }
        Ok(comm.transport())
    })
}

#[test]
fn auto_mixes_rings_with_a_rank_on_tcp() {
    for (size, on_tcp) in [(2, 1), (3, 0), (4, 2), (5, 4)] {
        let transports = run(size, |rank, builder| {
            builder.transport(if rank == on_tcp { Transport::Tcp } else { Transport::Auto })
        });
        let due = |rank| Ok(if rank == on_tcp || size == 2 { "tcp" } else { "shm+tcp" });
        assert_eq!(transports, (0..size).map(due).collect::<Vec<_>>());
    }
}

#[test]
fn required_shared_memory_names_the_rank_that_cannot_share() {
    let outcomes = run(3, |rank, builder| {
        builder.transport(if rank == 2 { Transport::Tcp } else { Transport::Shm })
    });
    let errors: Vec<_> = outcomes.into_iter().map(Result::unwrap_err).collect();
    for error in &errors[..2] {
        assert_eq!(error.kind(), ErrorKind::InvalidArgument, "{error}");
        assert!(error.to_string().contains("cannot share memory with rank 2"), "{error}");
    }
    assert_eq!(errors[2].kind(), ErrorKind::PeerLost, "{}", errors[2]);
}

#[test]
fn the_builder_caps_shared_memory() {
    for outcome in run(2, |_, builder| builder.shm_bytes(1024).transport(Transport::Shm)) {
        assert!(outcome.unwrap_err().to_string().contains("bytes of shared memory"));
    }
    assert!(run(2, |_, builder| builder.shm_bytes(1024)).iter().all(Result::is_ok));
}
