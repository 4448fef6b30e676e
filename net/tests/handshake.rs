//! The handshake admits a job's own ranks however their bytes are cut up, and nobody else.

use std::net::{IpAddr, SocketAddr};

use rand_chacha::{
    ChaCha8Rng,
    rand_core::{Rng, SeedableRng},
};
use rankwise_core::{Error, ErrorKind, wire};
use rankwise_net::{
    bootstrap::{Claim, Client, Rejection, Roster, Server, Verdict},
    channel::{Credentials, Key, LinkHandshake, Locality, Nonce},
};

const TOKEN: &[u8] = b"a token that must not travel";

fn credentials() -> Credentials {
    Credentials::new(Key::from_token(TOKEN), "job", 7)
}

struct Random(ChaCha8Rng);

impl Random {
    fn new(seed: u64) -> Self {
        Self(ChaCha8Rng::seed_from_u64(seed))
    }

    fn below(&mut self, limit: usize) -> usize {
        self.0.next_u64() as usize % limit
    }

    fn bytes<const N: usize>(&mut self) -> [u8; N] {
        let mut bytes = [0; N];
        self.0.fill_bytes(&mut bytes);
        bytes
    }

    fn address(&mut self) -> SocketAddr {
        let ips = [IpAddr::from(self.bytes::<4>()), IpAddr::from(self.bytes::<16>())];
        SocketAddr::new(ips[self.below(2)], u16::from_le_bytes(self.bytes()))
    }

    fn claim(&mut self) -> Claim {
        let size = 2 + self.below(8);
        let (rank, address) = (1 + self.below(size - 1), self.address());
        Claim {
            rank,
            size,
            address,
            locality: Locality {
                host: self.0.next_u64(),
                listener_id: self.0.next_u64(),
                tuning: self.0.next_u64(),
                has_ucx: self.below(2) == 0,
            },
            patience_ms: self.0.next_u64(),
        }
    }

    fn verdict(&mut self, size: usize) -> Verdict {
        if self.below(3) == 0 {
            return Verdict::Refusal(Error::new(ErrorKind::Timeout, [size - 1], "late"));
        }
        let addresses = (0..size).map(|_| self.address()).collect();
        let addresses: Vec<_> = addresses;
        let localities = addresses.iter().map(|_| self.claim().locality).collect();
        Verdict::Welcome { nonce: self.bytes(), addresses, localities }
    }
}

/// The bytes of the two directions.
const UP: usize = 0;
const DOWN: usize = 1;

struct Talk {
    said: [Vec<u8>; 2],
    claim: Claim,
    verdict: Verdict,
    at_rank_0: Result<Option<Claim>, Rejection>,
    at_client: Result<Option<Verdict>, Rejection>,
}

/// A client with `theirs` calls on rank 0. Bytes arrive in random pieces, and `flip` is the
/// direction and number of a bit that changes on the way.
fn talk(seed: u64, theirs: &Credentials, flip: Option<(usize, usize)>) -> Talk {
    let mut random = Random::new(seed);
    let claim = random.claim();
    let verdict = random.verdict(claim.size);
    let (mut said, mut delivered) = ([Vec::new(), Vec::new()], [0, 0]);
    let mut client = Client::new(theirs, &claim, &random.bytes(), &mut said[UP]);
    let mut server = Server::new(credentials(), random.bytes());
    let (mut at_rank_0, mut at_client) = (Ok(None), Ok(None));
    while delivered != said.each_ref().map(Vec::len) {
        let way = random.below(2);
        let range = delivered[way]..said[way].len().min(delivered[way] + 1 + random.below(64));
        let mut piece = said[way][range.clone()].to_vec();
        if let Some((_, bit)) = flip.filter(|&(at, bit)| at == way && range.contains(&(bit / 8))) {
            piece[bit / 8 - range.start] ^= 1 << (bit % 8);
        }
        delivered[way] = range.end;
        if way == UP && at_rank_0 == Ok(None) {
            at_rank_0 = server.handle_bytes(&piece, &mut said[DOWN]);
            server.conclude(&verdict, &mut said[DOWN]);
        } else if way == DOWN && at_client == Ok(None) {
            at_client = client.handle_bytes(&piece, &mut said[UP]);
        }
    }
    Talk { said, claim, verdict, at_rank_0, at_client }
}

#[test]
fn claim_and_verdict_arrive_intact_and_no_secret_travels() {
    for seed in 0..500 {
        let talk = talk(seed, &credentials(), None);
        assert_eq!(talk.at_rank_0, Ok(Some(talk.claim)), "seed {seed}");
        assert_eq!(talk.at_client, Ok(Some(talk.verdict)), "seed {seed}");
        for secret in [TOKEN, Key::from_token(TOKEN).as_bytes()] {
            assert!(!talk.said.concat().windows(8).any(|bytes| bytes == &secret[..8]));
        }
    }
}

#[test]
fn both_sides_learn_of_a_wrong_token_job_or_listener() {
    let key = Key::from_token(TOKEN);
    for (theirs, rejection) in [
        (Credentials::new(Key::from_token(b"another"), "job", 7), Rejection::Token),
        (Credentials::new(Key::default(), "job", 7), Rejection::Token),
        (Credentials::new(key.clone(), "another", 7), Rejection::Job),
        (Credentials::new(key, "job", 8), Rejection::Listener),
    ] {
        for seed in 0..50 {
            let talk = talk(seed, &theirs, None);
            assert_eq!(
                (talk.at_rank_0, talk.at_client),
                (Err(rejection), Err(rejection)),
                "{seed}"
            );
        }
    }
}

#[test]
fn another_version_is_told_from_the_first_twelve_bytes() {
    let preamble = |version: u32| [&b"rankwise"[..], &version.to_le_bytes()].concat();
    let (mut random, mut out) = (Random::new(0), Vec::new());
    let heard = Server::new(credentials(), random.bytes()).handle_bytes(&preamble(999), &mut out);
    assert_eq!((heard, &out), (Err(Rejection::Version(999)), &preamble(wire::VERSION)));
    let mut client = Client::new(&credentials(), &random.claim(), &random.bytes(), &mut out);
    assert_eq!(client.handle_bytes(&preamble(999), &mut out), Err(Rejection::Version(999)));
}

#[test]
fn no_changed_bit_goes_unnoticed() {
    for seed in 0..4 {
        let honest = talk(seed, &credentials(), None);
        for way in [UP, DOWN] {
            for bit in 0..8 * honest.said[way].len() {
                let talk = talk(seed, &credentials(), Some((way, bit)));
                assert!(!matches!(talk.at_client, Ok(Some(_))), "seed {seed}, bit {bit} of {way}");
                assert!(way == DOWN || talk.at_rank_0.is_err(), "seed {seed}, bit {bit}");
            }
        }
    }
}

#[test]
fn a_replayed_proof_convinces_neither_side() {
    for seed in 0..50 {
        let (old, mut random, out) =
            (talk(seed, &credentials(), None), Random::new(!seed), &mut Vec::new());
        let mut server = Server::new(credentials(), random.bytes());
        assert_eq!(server.handle_bytes(&old.said[UP], out), Err(Rejection::Token), "seed {seed}");
        let mut client = Client::new(&credentials(), &old.claim, &random.bytes(), out);
        assert_eq!(client.handle_bytes(&old.said[DOWN], out), Err(Rejection::Token), "seed {seed}");
    }
}

#[test]
fn a_client_is_not_convinced_by_its_own_proof() {
    let (mut random, mut hello, mut challenge, mut proof) =
        (Random::new(0), vec![], vec![], vec![]);
    let mut client = Client::new(&credentials(), &random.claim(), &random.bytes(), &mut hello);
    Server::new(credentials(), random.bytes()).handle_bytes(&hello, &mut challenge).unwrap();
    client.handle_bytes(&challenge, &mut proof).unwrap();
    let reflected = [&[0], &proof[..]].concat();
    assert_eq!(client.handle_bytes(&reflected, &mut proof), Err(Rejection::Token));
}

#[test]
fn a_verdict_too_long_for_the_job_is_refused_by_its_length() {
    // The preamble, the challenge and the admission come before the length.
    let top_bit_of_length = 8 * (12 + 33 + 33) + 31;
    assert_eq!(
        talk(0, &credentials(), Some((DOWN, top_bit_of_length))).at_client,
        Err(Rejection::Stranger)
    );
}

#[test]
fn noise_after_any_honest_start_is_never_admitted() {
    for seed in 0..2000 {
        let (old, mut random, out) =
            (talk(seed, &credentials(), None), Random::new(!seed), &mut Vec::new());
        let [up, down] = old
            .said
            .map(|said| [&said[..random.below(said.len())], &random.bytes::<256>()].concat());
        assert!(
            Server::new(credentials(), random.bytes()).handle_bytes(&up, out).is_err(),
            "{seed}"
        );
        let mut client = Client::new(&credentials(), &old.claim, &random.bytes(), out);
        assert!(client.handle_bytes(&down, out).is_err(), "seed {seed}");
    }
}

#[test]
fn the_roster_takes_each_rank_once_and_only_with_the_right_size() {
    let address = Random::new(0).address();
    let claim =
        |rank, size| Claim { rank, size, address, locality: Locality::default(), patience_ms: 0 };
    let mut roster = Roster::new(3, address);
    roster.admit(&claim(2, 3)).unwrap();
    for (rank, size) in [(0, 3), (2, 3), (3, 3), (1, 2), (1, 4)] {
        assert_eq!(roster.admit(&claim(rank, size)).unwrap_err().ranks(), [rank]);
    }
    assert_eq!((roster.missing(), roster.addresses()), (vec![1], None));
    roster.admit(&claim(1, 3)).unwrap();
    assert_eq!(roster.addresses(), Some(vec![address; 3]));
}

fn handshake(token: &[u8], nonce: Nonce, me: usize, size: usize) -> LinkHandshake {
    LinkHandshake::new(Key::from_token(token).for_job(&nonce), nonce, me, size)
}

#[test]
fn a_greeting_is_good_once_and_only_where_it_was_meant() {
    let (dialler, mut acceptor) =
        (handshake(TOKEN, [1; 32], 0, 4), handshake(TOKEN, [1; 32], 1, 4));
    let (greeting, expected) = dialler.greet(1, 1);
    for (case, mut other) in [
        ("token", handshake(b"another", [1; 32], 1, 4)),
        ("job", handshake(TOKEN, [2; 32], 1, 4)),
        ("rank", handshake(TOKEN, [1; 32], 2, 4)),
        ("direction", handshake(TOKEN, [1; 32], 0, 4)),
    ] {
        assert!(other.accept(&greeting).is_none(), "another {case}");
    }
    for bit in 0..8 * greeting.len() {
        let mut changed = greeting;
        changed[bit / 8] ^= 1 << (bit % 8);
        assert!(acceptor.accept(&changed).is_none(), "bit {bit}");
    }
    let (from, answer) = acceptor.accept(&greeting).unwrap();
    assert!(from == 0 && expected.matches(answer.as_bytes()));
    assert!(acceptor.accept(&greeting).is_none(), "replayed");
    assert!(!expected.matches(&greeting[12..]), "reflected");

    let (again, expected) = dialler.greet(1, 2);
    assert!(acceptor.accept(&again).is_some() && !expected.matches(answer.as_bytes()));
}
