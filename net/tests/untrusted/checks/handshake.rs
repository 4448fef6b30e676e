//! The handshake, with bytes in place of a peer and with a conversation that they garble.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use rankwise_net::{
    bootstrap::{Claim, Client, Roster, Server, Verdict},
    channel::{Credentials, Key, LinkHandshake},
};

const SIZE: usize = 3;
const ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 1);

pub fn check(bytes: &[u8]) {
    let key = Key::from_token(b"token");
    let credentials = Credentials::new(key.clone(), "job", 0);
    let Some((&[place, piece, rank, size, addresses], rest)) = bytes.split_first_chunk() else {
        return;
    };
    let claim = Claim {
        rank: rank.into(),
        size: size.into(),
        address: ADDRESS,
        locality: Default::default(),
        patience_ms: 0,
    };
    let (nonce, out) = ([1; 32], &mut Vec::new());
    let heard = Server::new(credentials.clone(), nonce).handle_bytes(bytes, out);
    assert!(!matches!(heard, Ok(Some(_))), "a stranger was admitted");
    let heard = Client::new(&credentials, &claim, &nonce, out).handle_bytes(bytes, out);
    assert!(!matches!(heard, Ok(Some(_))), "a stranger was believed");

    // A verdict is decoded only if its MAC is right, so odd ones have to come from rank 0 itself.
    let verdict = match postcard::from_bytes(rest) {
        Ok(refusal @ Verdict::Refusal(_)) => refusal,
        _ => {
            let ranks = usize::from(addresses % 8);
            Verdict::Welcome {
                nonce,
                addresses: vec![ADDRESS; ranks],
                localities: vec![claim.locality; ranks],
            }
        }
    };
    converse(&credentials, &claim, &verdict, &mut std::iter::empty(), piece);
    let mut noise = std::iter::repeat_n(0, 2 * usize::from(place)).chain(rest.iter().copied());
    converse(&credentials, &claim, &verdict, &mut noise, piece);
    greet(&key, place, rest);
}

/// `noise` is added to all that is said, which comes in short pieces. What gets through is unchanged.
fn converse(
    credentials: &Credentials,
    claim: &Claim,
    verdict: &Verdict,
    noise: &mut dyn Iterator<Item = u8>,
    piece: u8,
) {
    let mut carry = |said: &mut Vec<u8>| -> Vec<Vec<u8>> {
        said.iter_mut().zip(&mut *noise).for_each(|(byte, noise)| *byte ^= noise);
        std::mem::take(said).chunks(1 + usize::from(piece)).map(Vec::from).collect()
    };
    let (mut up, mut down) = (Vec::new(), Vec::new());
    let mut client = Client::new(credentials, claim, &[1; 32], &mut up);
    let mut server = Server::new(credentials.clone(), [2; 32]);
    while !up.is_empty() {
        for piece in carry(&mut up) {
            match server.handle_bytes(&piece, &mut down) {
                Ok(None) => {}
                Ok(Some(proved)) => {
                    assert_eq!(proved, *claim);
                    let is_admitted = Roster::new(SIZE, ADDRESS).admit(&proved).is_ok();
                    assert_eq!(is_admitted, claim.size == SIZE && (1..SIZE).contains(&claim.rank));
                    server.conclude(verdict, &mut down);
                }
                Err(_) => break,
            }
        }
        for piece in carry(&mut down) {
            match (client.handle_bytes(&piece, &mut up), verdict) {
                (Ok(None), _) => continue,
                (Err(_), _) => {}
                (Ok(Some(Verdict::Refusal(heard))), Verdict::Refusal(said)) => {
                    assert_eq!((heard.kind(), heard.ranks()), (said.kind(), said.ranks()));
                }
                (Ok(Some(heard)), _) => assert_eq!(heard, *verdict),
            }
            return;
        }
    }
}

fn greet(key: &Key, place: u8, noise: &[u8]) {
    let handshake = |rank| LinkHandshake::new(key.clone(), [3; 32], rank, SIZE);
    let (sent, due) = handshake(1).greet(2, 1);
    let mut heard = sent;
    let garbled = heard.iter_mut().skip(usize::from(place) % sent.len());
    garbled.zip(noise).for_each(|(byte, noise)| *byte ^= noise);
    let accepted = handshake(2).accept(&heard);
    let accepted = accepted.map(|(from, answer)| (from, due.matches(answer.as_bytes())));
    assert_eq!(accepted, (heard == sent).then_some((1, true)));
    assert!(!due.matches(noise));
}
