//! An encrypted job never falls back to plain text.

use std::time::Duration;

use rankwise_core::{Error, ErrorKind};
use rankwise_net::{Builder, Transport};

use crate::port::{Port, on_threads};

const TOKEN: &str = "0123456789abcdef0123456789abcdef";

/// The errors of two ranks. Rank 0 waits for a better rank 1 until its timeout.
fn errors(set_up: impl Fn(usize, Builder) -> Builder + Sync) -> Vec<Error> {
    let port = Port::reserve();
    on_threads(2, |rank| {
        let builder = port.builder(rank, 2).timeout(Duration::from_secs(3));
        set_up(rank, builder).init().map(drop).unwrap_err()
    })
}

#[track_caller]
fn assert_says(error: &Error, kind: ErrorKind, text: &str) {
    assert!(error.kind() == kind && error.to_string().contains(text), "{error:?}");
}

#[test]
fn a_missing_token_a_short_one_and_ucx_are_refused_before_anything_is_sent() {
    let refusal = |builder: Builder| builder.encrypt(true).init().map(drop).unwrap_err();
    for (builder, text) in [
        (Builder::new(), "at least 32 bytes, and it is not set"),
        (Builder::new().token(&TOKEN[1..]), "at least 32 bytes, and it has 31"),
        (Builder::new().token(TOKEN).transport(Transport::Ucx), "does not cover UCX"),
    ] {
        assert_says(&refusal(builder), ErrorKind::InvalidArgument, text);
    }
}

#[test]
fn both_ranks_say_so_if_only_one_encrypts() {
    on_threads(2, |plain| {
        let errors = errors(|rank, builder| builder.token(TOKEN).encrypt(rank != plain));
        for (rank, kind) in [(0, ErrorKind::Timeout), (1, ErrorKind::Mismatch)] {
            let text = if rank == plain { "encrypts, while" } else { "does not encrypt, while" };
            assert_says(&errors[rank], kind, text);
        }
    });
}

#[test]
fn both_ranks_say_so_if_their_tokens_differ() {
    let errors = errors(|rank, builder| builder.token(format!("{TOKEN}{rank}")).encrypt(true));
    assert_says(&errors[0], ErrorKind::Timeout, "different RANKWISE_TOKEN");
    assert_says(&errors[1], ErrorKind::Mismatch, "different RANKWISE_TOKEN");
}
