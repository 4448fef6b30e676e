//! Whatever else connects takes no rank's place, and uses up nothing.

use std::{
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    thread,
};

use rankwise_core::ErrorKind;
use rankwise_net::{
    bootstrap::{Claim, Client, Verdict},
    channel::{Credentials, Key, LinkHandshake, Nonce},
};

use crate::{blame, count_ranks, dial, message, port::Port, process, process::Rank, wait_for};

/// More connections to `port` than a rank with 64 descriptors could keep.
fn crowd(port: u16) -> Vec<TcpStream> {
    let sayings: [&[u8]; 5] = [b"", b"r", b"rankwise", b"GET / HTTP/1.1\r\n\r\n", &[0xff; 4096]];
    let stranger = |saying| {
        let mut stream = dial(port);
        // It may have been hung up on already.
        let _ = stream.write_all(saying);
        stream
    };
    sayings.into_iter().cycle().take(150).map(stranger).collect()
}

#[test]
fn crowds_at_the_door_and_at_a_link_listener_keep_no_rank_out() {
    let (port, links) = (Port::reserve(), Port::reserve());
    let rank = |rank| Rank::by_hand(rank, 2, &port).set(process::OPEN_FILES, 64);
    let rank_0 = rank(0).set("RANKWISE_PORTS", links.number).start();
    let _crowds = [crowd(port.number), crowd(links.number)];
    assert_eq!([rank(1).start().outcome(), rank_0.outcome()], ["1: 2", "0: 2"]);
}

#[test]
fn too_few_descriptors_for_the_job_are_named() {
    let port = Port::reserve();
    let start = |rank| Rank::by_hand(rank, 32, &port).set(process::OPEN_FILES, 16).start();
    let outcome = start(0).outcome();
    assert!(outcome.contains("RLIMIT_NOFILE) is 16") && outcome.contains("31 conn"), "{outcome}");
    for limit in 3..5 {
        let outcome = Rank::new().set(process::OPEN_FILES, limit).start().outcome();
        assert!(outcome.contains("ulimit -n"), "{outcome}");
    }
}

#[test]
fn job_after_job_leaves_no_descriptor_or_thread_behind() {
    let port = Port::reserve();
    let rank = |rank| Rank::by_hand(rank, 2, &port).set(process::OPEN_FILES, 64);
    let ranks = [0, 1].map(|index| rank(index).set(process::JOBS, 500));
    assert_eq!(process::run(ranks), ["0: 2", "1: 2"]);
}

#[test]
fn a_server_that_is_not_rank_0_is_named() {
    let (server, port) = (TcpListener::bind("127.0.0.1:0").unwrap(), Port::reserve());
    let builder = port.builder(1, 2).master_port(server.local_addr().unwrap().port());
    let client = thread::spawn(|| count_ranks(builder));
    let mut stream = server.accept().unwrap().0;
    stream.write_all(b"SSH-2.0-Something\r\n").unwrap();
    assert_eq!(blame(&client.join().unwrap()), Some((ErrorKind::Protocol, &[0][..])));
}

/// Joins as rank 1 of 2, so that the test can do as it likes afterwards.
fn join_by_hand(port: &Port, links: &TcpListener) -> (Nonce, u16) {
    let claim = Claim {
        rank: 1,
        size: 2,
        address: links.local_addr().unwrap(),
        locality: Default::default(),
        patience_ms: u64::MAX,
    };
    let (mut stream, mut out, mut buffer) = (dial(port.number), Vec::new(), [0; 512]);
    let mut client =
        Client::new(&Credentials::new(Key::default(), "", 0), &claim, &[0; 32], &mut out);
    wait_for(|| {
        stream.write_all(&std::mem::take(&mut out)).unwrap();
        let count = stream.read(&mut buffer).unwrap();
        match client.handle_bytes(&buffer[..count], &mut out).unwrap()? {
            Verdict::Welcome { nonce, addresses, .. } => Some((nonce, addresses[0].port())),
            other => panic!("{other:?}"),
        }
    })
}

#[test]
fn a_link_is_answered_only_if_its_greeting_is_genuine_and_new() {
    let (port, links) = (Port::reserve(), TcpListener::bind("127.0.0.1:0").unwrap());
    let builder = port.builder(0, 2);
    let rank_0 = thread::spawn(|| count_ranks(builder));
    let (nonce, port) = join_by_hand(&port, &links);
    let greet = |key: Key| LinkHandshake::new(key.for_job(&nonce), nonce, 1, 2).greet(0, 1);
    let ((forged, _), (genuine, answer)) =
        (greet(Key::from_token(b"guess")), greet(Key::default()));
    let answers = [forged, genuine, genuine].map(|greeting| {
        let (mut stream, mut heard) = (dial(port), [0; 32]);
        stream.write_all(&greeting).unwrap();
        (stream.read_exact(&mut heard).is_ok() && answer.matches(&heard), stream)
    });
    assert_eq!(answers.each_ref().map(|(is_answered, _)| *is_answered), [false, true, false]);
    drop((answers, links));
    assert!(rank_0.join().unwrap().is_err());
}

#[test]
fn nothing_is_taken_from_a_listener_that_answers_wrongly() {
    let (port, links) = (Port::reserve(), TcpListener::bind("127.0.0.1:0").unwrap());
    let builder = port.builder(0, 2);
    let rank_0 = thread::spawn(|| count_ranks(builder));
    join_by_hand(&port, &links);
    let (mut stream, mut greeting) = (links.accept().unwrap().0, [0; 44]);
    stream.read_exact(&mut greeting).unwrap();
    stream.write_all(&greeting[12..]).unwrap();
    let result = rank_0.join().unwrap();
    assert_eq!(blame(&result), Some((ErrorKind::Protocol, &[1][..])));
    assert!(message(&result).contains("proof of identity"), "{result:?}");
}
