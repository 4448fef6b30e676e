//! The handshake's messages as bytes. A hello and a verdict are in postcard's format.

use bytes::{Buf, BufMut, TryGetError};
use rankwise_core::{MAX_RANKS, wire};
use serde::{Deserialize, Serialize};

use super::{Claim, Rejection, Verdict};
use crate::channel::{Credentials, Nonce};

pub(crate) const MAGIC: &[u8; 8] = b"rankwise";
/// Each side starts with the magic and its version. That much stays the same in every version.
pub(super) const PREAMBLE_BYTES: usize = MAGIC.len() + 4;
/// A [`Hello`] is padded to this.
pub(super) const HELLO_BYTES: usize = 160;

/// The first byte of the challenge and of the admission, unless it is a rejection's.
pub(super) const GO_ON: u8 = 0;
const REJECTIONS: [(u8, Rejection); 3] =
    [(1, Rejection::Listener), (2, Rejection::Job), (3, Rejection::Token)];

#[derive(Deserialize, Serialize)]
struct Hello {
    listener_id: u64,
    job: [u8; 32],
    claim: Claim,
    nonce: Nonce,
}

impl From<TryGetError> for Rejection {
    fn from(_: TryGetError) -> Self {
        Self::Stranger
    }
}

/// Moves bytes from `input` to `heard`, and returns them once they are `length`.
pub(super) fn gather(heard: &mut Vec<u8>, input: &mut &[u8], length: usize) -> Option<Vec<u8>> {
    let (taken, rest) = input.split_at(input.len().min(length - heard.len()));
    heard.extend_from_slice(taken);
    *input = rest;
    (heard.len() == length).then(|| core::mem::take(heard))
}

pub(super) fn put_preamble(out: &mut Vec<u8>) {
    out.put_slice(MAGIC);
    out.put_u32_le(wire::VERSION);
}

pub(super) fn check_preamble(bytes: &[u8]) -> Result<(), Rejection> {
    match bytes.strip_prefix(MAGIC).ok_or(Rejection::Stranger)?.try_get_u32_le()? {
        wire::VERSION => Ok(()),
        other => Err(Rejection::Version(other)),
    }
}

pub(super) fn put_rejection(rejection: Rejection, out: &mut Vec<u8>) {
    out.extend(REJECTIONS.iter().find(|(_, known)| *known == rejection).map(|(code, _)| code));
}

pub(super) fn check_status(status: u8) -> Result<(), Rejection> {
    match REJECTIONS.iter().find(|(code, _)| *code == status) {
        Some(&(_, rejection)) => Err(rejection),
        None if status == GO_ON => Ok(()),
        None => Err(Rejection::Stranger),
    }
}

pub(super) fn hello(credentials: &Credentials, claim: Claim, nonce: Nonce) -> Vec<u8> {
    let (&Credentials { listener_id, job, .. }, mut bytes) = (credentials, vec![0; HELLO_BYTES]);
    postcard::to_slice(&Hello { listener_id, job, claim, nonce }, &mut bytes).expect("any fits");
    bytes
}

pub(super) fn check_hello(credentials: &Credentials, bytes: &[u8]) -> Result<Claim, Rejection> {
    match postcard::from_bytes::<Hello>(bytes).or(Err(Rejection::Stranger))? {
        hello if hello.listener_id != credentials.listener_id => Err(Rejection::Listener),
        hello if hello.job != credentials.job => Err(Rejection::Job),
        hello => Ok(hello.claim),
    }
}

/// No verdict for a job of `size` ranks is longer.
pub(super) fn most_verdict_bytes(size: usize) -> usize {
    8192 + if size == 0 { 56 * MAX_RANKS } else { 51 * size }
}

pub(super) fn decode_verdict(size: usize, bytes: &[u8]) -> Result<Verdict, Rejection> {
    let fits = |verdict: &Verdict| match verdict {
        Verdict::Welcome { addresses, localities, .. } => {
            size > 0 && [addresses.len(), localities.len()] == [size; 2]
        }
        Verdict::Admission { addresses, localities, placement, .. } => {
            size == 0
                && addresses.len() == localities.len()
                && placement.members.contains(&placement.rank)
                && placement.members.iter().all(|&member| member < addresses.len())
        }
        Verdict::Refusal(_) => true,
    };
    postcard::from_bytes(bytes).ok().filter(fits).ok_or(Rejection::Stranger)
}
