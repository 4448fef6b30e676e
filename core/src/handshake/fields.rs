//! The handshake's messages as bytes. Numbers are little-endian.

use alloc::vec::Vec;
use core::net::{IpAddr, Ipv6Addr, SocketAddr};

use bytes::{Buf, BufMut, TryGetError};

use super::{Claim, Home, Nonce, Pass, Rejection, Verdict};
use crate::wire;

const MAGIC: &[u8; 8] = b"rankwise";
const ADDRESS_BYTES: usize = 16 + 2;
const HOME_BYTES: usize = 8 + 8 + 8;

/// Each side starts with the magic and its version. That much stays the same in every version.
pub(super) const PREAMBLE_BYTES: usize = MAGIC.len() + 4;
pub(super) const HELLO_BYTES: usize =
    8 + 32 + 4 + 4 + ADDRESS_BYTES + HOME_BYTES + 8 + size_of::<Nonce>();

/// The first byte of the challenge and of the admission, unless it is a rejection's.
pub(super) const GO_ON: u8 = 0;
const REJECTIONS: [(u8, Rejection); 3] =
    [(1, Rejection::Door), (2, Rejection::Job), (3, Rejection::Token)];

const WELCOME: u8 = 0;
const REFUSAL: u8 = 1;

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

pub(super) fn put_hello(pass: &Pass, claim: &Claim, nonce: &Nonce, out: &mut Vec<u8>) {
    out.put_u64_le(pass.door);
    out.put_slice(&pass.job);
    out.put_u32_le(claim.rank as u32);
    out.put_u32_le(claim.size as u32);
    put_address(claim.address, out);
    put_home(claim.home, out);
    out.put_u64_le(claim.patience_ms);
    out.put_slice(nonce);
}

pub(super) fn check_hello(pass: &Pass, mut bytes: &[u8]) -> Result<Claim, Rejection> {
    if bytes.try_get_u64_le()? != pass.door {
        return Err(Rejection::Door);
    }
    let mut bytes = bytes.strip_prefix(&pass.job).ok_or(Rejection::Job)?;
    Ok(Claim {
        rank: bytes.try_get_u32_le()? as usize,
        size: bytes.try_get_u32_le()? as usize,
        address: take_address(&mut bytes)?,
        home: take_home(&mut bytes)?,
        patience_ms: bytes.try_get_u64_le()?,
    })
}

/// No verdict for a job of `size` ranks is longer.
pub(super) fn most_verdict_bytes(size: usize) -> usize {
    8192 + (ADDRESS_BYTES + HOME_BYTES) * size
}

pub(super) fn put_verdict(verdict: &Verdict, out: &mut Vec<u8>) {
    match verdict {
        Verdict::Welcome { nonce, addresses, homes } => {
            out.put_u8(WELCOME);
            out.put_slice(nonce);
            addresses.iter().for_each(|&address| put_address(address, out));
            homes.iter().for_each(|&home| put_home(home, out));
        }
        Verdict::Refusal(error) => {
            out.put_u8(REFUSAL);
            wire::encode_error(error, out);
        }
    }
}

pub(super) fn decode_verdict(size: usize, mut bytes: &[u8]) -> Result<Verdict, Rejection> {
    match bytes.try_get_u8()? {
        WELCOME if bytes.len() == size_of::<Nonce>() + size * (ADDRESS_BYTES + HOME_BYTES) => {
            let mut nonce = Nonce::default();
            bytes.try_copy_to_slice(&mut nonce)?;
            let addresses =
                (0..size).map(|_| take_address(&mut bytes)).collect::<Result<_, _>>()?;
            let homes = (0..size).map(|_| take_home(&mut bytes)).collect::<Result<_, _>>()?;
            Ok(Verdict::Welcome { nonce, addresses, homes })
        }
        REFUSAL => {
            wire::decode_error(&mut bytes).map(Verdict::Refusal).or(Err(Rejection::Stranger))
        }
        _ => Err(Rejection::Stranger),
    }
}

fn put_home(home: Home, out: &mut Vec<u8>) {
    out.put_u64_le(home.host);
    out.put_u64_le(home.door);
    out.put_u64_le(home.tuning);
}

fn take_home(bytes: &mut &[u8]) -> Result<Home, TryGetError> {
    Ok(Home {
        host: bytes.try_get_u64_le()?,
        door: bytes.try_get_u64_le()?,
        tuning: bytes.try_get_u64_le()?,
    })
}

fn put_address(address: SocketAddr, out: &mut Vec<u8>) {
    out.put_u128_le(match address.ip() {
        IpAddr::V4(ip) => ip.to_ipv6_mapped().to_bits(),
        IpAddr::V6(ip) => ip.to_bits(),
    });
    out.put_u16_le(address.port());
}

fn take_address(bytes: &mut &[u8]) -> Result<SocketAddr, TryGetError> {
    let ip = Ipv6Addr::from_bits(bytes.try_get_u128_le()?).to_canonical();
    Ok(SocketAddr::new(ip, bytes.try_get_u16_le()?))
}
