//! What a relay between two ranks can see and alter, with encryption and without, and what it cannot break by resets.
//!
//! Ranks dial addresses of their own choice. So this executable has its own `connect`, which turns each
//! dial to the same port of 127.0.0.2, and starts a relay there.
#![cfg(target_os = "linux")]

#[allow(dead_code)]
#[path = "../../tests/suite/channels.rs"]
mod channels;
#[path = "../../tests/suite/port.rs"]
mod port;

use std::{
    cell::Cell,
    ffi::c_int,
    io,
    io::{Read, Write},
    net::{Ipv4Addr, Shutdown, TcpListener, TcpStream},
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU16, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use port::{Port, on_threads};
use rankwise_core::{Communicator, ErrorKind, Result, op::Sum};
use rankwise_net::Builder;
use socket2::SockRef;

const RELAY: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);
const SECRET: &[u8] = b"the weights of the model, ";
const REPEATS: usize = 20_000;

/// All that has passed in this job, in any direction, and the place in that of a bit to flip.
static TRAFFIC: Mutex<(Vec<u8>, Option<usize>)> = Mutex::new((Vec::new(), None));

/// If the relay resets connections: after how long, and how many it has. It then keeps no traffic.
static RESETS: Mutex<Option<(Duration, usize)>> = Mutex::new(None);

static JOINING_PORT: AtomicU16 = AtomicU16::new(0);

thread_local! {
    static IS_RELAY: Cell<bool> = const { Cell::new(false) };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn connect(socket: c_int, to: *const libc::sockaddr, length: u32) -> c_int {
    // SAFETY: the caller passes an address, and its family says of which type.
    let mut ipv4 = unsafe {
        ((*to).sa_family == libc::AF_INET as u16).then(|| *to.cast::<libc::sockaddr_in>())
    };
    if let Some(address) = ipv4.as_mut().filter(|_| !IS_RELAY.get()) {
        start_relay(u16::from_be(address.sin_port));
        address.sin_addr.s_addr = RELAY.to_bits().to_be();
    }
    let to = ipv4.as_ref().map_or(to, |address| (&raw const *address).cast());
    // SAFETY: this is `connect`, for which the caller answers.
    unsafe { libc::syscall(libc::SYS_connect, socket, to, length) as c_int }
}

/// For one connection.
fn start_relay(port: u16) {
    let listener = loop {
        // The one for the last dial may not have let go yet.
        if let Ok(listener) = TcpListener::bind((RELAY, port)) {
            break listener;
        }
    };
    thread::spawn(move || {
        IS_RELAY.set(true);
        let near = listener.accept().unwrap().0;
        drop(listener);
        let Ok(far) = TcpStream::connect((Ipv4Addr::LOCALHOST, port)) else { return };
        let life = RESETS
            .lock()
            .unwrap()
            .filter(|_| port != JOINING_PORT.load(Relaxed))
            .map(|(life, _)| life);
        let (ends, deadline) = ([&near, &far], life.map(|life| Instant::now() + life));
        let are_cut = on_threads(2, |way| pass_on(ends[way], ends[1 - way], deadline));
        if are_cut.contains(&true) {
            ends.into_iter()
                .for_each(|end| SockRef::from(end).set_linger(Some(Duration::ZERO)).unwrap());
            RESETS.lock().unwrap().iter_mut().for_each(|(_, count)| *count += 1);
        }
    });
}

/// Returns whether it has stopped because of the `deadline`.
fn pass_on(mut from: &TcpStream, mut to: &TcpStream, deadline: Option<Instant>) -> bool {
    let (mut buffer, is_late) =
        (vec![0; 1 << 16], || deadline.is_some_and(|at| Instant::now() >= at));
    let nap = deadline.map(|_| Duration::from_millis(5));
    let _ = to.set_nodelay(true).and(from.set_read_timeout(nap));
    loop {
        let count = match from.read(&mut buffer) {
            _ if is_late() => return true,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => continue,
            Ok(count @ 1..) => count,
            _ => break,
        };
        let mut traffic = TRAFFIC.lock().unwrap();
        let flipped = traffic.1.and_then(|place| place.checked_sub(traffic.0.len()));
        flipped.filter(|&at| at < count).inspect(|&at| buffer[at] ^= 0x10);
        traffic.0.extend_from_slice(&buffer[..if deadline.is_some() { 0 } else { count }]);
        drop(traffic);
        if to.write_all(&buffer[..count]).is_err() {
            break;
        }
    }
    let _ = to.shutdown(Shutdown::Write);
    false
}

/// One job at a time has the relay.
fn begin_job(flipped: Option<usize>, life: Option<Duration>) -> (MutexGuard<'static, ()>, Port) {
    static ALONE: Mutex<()> = Mutex::new(());
    let (alone, port) = (ALONE.lock().unwrap_or_else(PoisonError::into_inner), Port::reserve());
    (*TRAFFIC.lock().unwrap(), *RESETS.lock().unwrap()) =
        ((Vec::new(), flipped), life.map(|life| (life, 0)));
    JOINING_PORT.store(port.number, Relaxed);
    (alone, port)
}

fn join(builder: Builder, channel: &str) -> Result<Communicator> {
    let mut settings = channels::settings(channel).into_iter();
    settings.try_fold(builder, |it, (name, value)| it.setting(name, &value))?.init()
}

/// Broadcasts the secret. Returns whether each rank has got it, and what the relay has seen.
fn relayed(channel: &str, flipped: Option<usize>) -> (Vec<Result<bool>>, Vec<u8>) {
    let (_alone, port) = begin_job(flipped, None);
    // A bit of a length leaves its reader waiting.
    let timeout = Duration::from_secs(if flipped.is_some_and(|at| at < 10_000) { 1 } else { 20 });
    let results = on_threads(2, |rank| {
        let comm = join(port.builder(rank, 2).timeout(timeout), channel)?;
        let mut data = if rank == 0 { SECRET } else { &[0; SECRET.len()] }.repeat(REPEATS);
        comm.broadcast(&mut data, 0)?;
        Ok(data == SECRET.repeat(REPEATS))
    });
    (results, TRAFFIC.lock().unwrap().0.clone())
}

#[test]
fn a_relay_sees_the_payload_and_the_joining_only_without_encryption() {
    for (channel, is_seen) in [("tcp", true), ("tls", false)] {
        let (results, traffic) = relayed(channel, None);
        assert_eq!(results, [Ok(true), Ok(true)]);
        assert!(traffic.len() > REPEATS * SECRET.len(), "{channel} went around the relay");
        for text in [SECRET, b"rankwise"] {
            assert_eq!(
                traffic.windows(text.len()).any(|bytes| bytes == text),
                is_seen,
                "{channel}"
            );
        }
    }
}

#[test]
fn a_bit_that_it_flips_in_a_payload_is_an_error_only_with_encryption() {
    assert_eq!(relayed("tcp", Some(100_000)).0[1], Ok(false));
    for place in [20_000, 100_000, 500_000] {
        let error = relayed("tls", Some(place)).0.remove(1).unwrap_err();
        assert_eq!(error.ranks(), [0], "{error}");
        // The bit may be one of a record's length, as the records' places differ from run to run.
        assert!(matches!(error.kind(), ErrorKind::Protocol | ErrorKind::Timeout), "{error}");
    }
}

#[test]
fn a_bit_that_it_flips_while_ranks_join_and_link_never_reaches_a_result() {
    let outcomes = (0..3500).step_by(233).flat_map(|place| relayed("tls", Some(place)).0);
    let outcomes = Vec::from_iter(outcomes);
    assert!(!outcomes.contains(&Ok(false)) && outcomes.iter().any(Result::is_err), "{outcomes:?}");
}

/// Makes calls of all kinds and lengths, and checks them, until the relay has made so many `resets`.
fn outlive(channel: &str, life: Duration, resets: usize) {
    let (_alone, port) = begin_job(None, Some(life));
    let outcomes = on_threads(3, |rank| -> Result<()> {
        let comm = join(port.builder(rank, 3), channel)?;
        for round in 0_u64.. {
            let length = [1, 700, 9000, 50_000, 300_000][round as usize % 5];
            let data = |rank: usize| {
                Vec::from_iter((0..length).map(|at| (at + round) * (rank as u64 + 1)))
            };
            let (send, mut got) = (comm.isend(data(rank), (rank + 1) % 3, 0)?, data(rank));
            comm.allreduce(&mut got, Sum)?;
            assert!(got == data(5), "the sum of round {round}");
            comm.recv(&mut got, (rank + 2) % 3, 0)?;
            assert!(got == data((rank + 2) % 3), "the message of round {round}");
            (got, _) = (data(rank), send.wait()?);
            comm.broadcast(&mut got, round as usize % 3)?;
            assert!(got == data(round as usize % 3), "the broadcast of round {round}");
            let is_enough = RESETS.lock().unwrap().is_some_and(|(_, count)| count >= resets);
            if comm.agree(is_enough)?.flag {
                println!("{channel}: {round} rounds");
                break;
            }
        }
        Ok(())
    });
    assert_eq!(outcomes, [Ok(()), Ok(()), Ok(())], "{channel}");
}

#[test]
fn calls_give_right_results_while_it_resets_every_connection() {
    ["tcp", "tls"].into_iter().for_each(|channel| outlive(channel, Duration::from_millis(100), 60));
}

#[test]
#[ignore = "takes two minutes"]
fn they_do_so_for_a_minute() {
    ["tcp", "tls"]
        .into_iter()
        .for_each(|channel| outlive(channel, Duration::from_millis(100), 3 * 600));
}
