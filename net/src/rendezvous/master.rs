//! Joining, on rank 0.

use std::{
    io::{self, Read},
    net::{self, IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    time::{Duration, Instant},
};

use mio::{
    Events, Interest, Poll, Token,
    net::{TcpListener, TcpStream},
};
use rankwise_core::{Error, ErrorKind, Rank, Result, wire};
use slab::Slab;

use super::{
    Meeting, Roster,
    messages::{self, Hello, Reply},
};
use crate::sockets::{self, refusal, would_block};

const DOOR: Token = Token(usize::MAX);
/// How long a refusal is still handed to ranks that come late, so that they need not time out.
const REFUSAL_LINGER: Duration = Duration::from_millis(500);

/// A connection to the rendezvous port. It may be anybody's until it has said hello.
struct Caller {
    stream: TcpStream,
    address: SocketAddr,
    heard: Vec<u8>,
    rank: Option<Rank>,
}

struct Lobby<'a> {
    meeting: &'a Meeting<'a>,
    poll: Poll,
    door: TcpListener,
    callers: Slab<Caller>,
    addresses: Vec<Option<SocketAddr>>,
    missing: usize,
    deadline: Instant,
}

pub(super) fn gather(meeting: &Meeting<'_>) -> Result<Roster> {
    let Meeting { host, port, .. } = *meeting;
    let cannot_listen = |error| {
        refusal(0, format_args!("listen on {host}:{port} (MASTER_ADDR, MASTER_PORT)"), &error)
    };
    let mut lobby = Lobby::open(meeting).map_err(cannot_listen)?;
    let (listener, own_address) = (lobby.door.local_addr())
        .and_then(|door| sockets::listen(SocketAddr::new(door.ip(), 0)))
        .and_then(|listener| listener.local_addr().map(|address| (listener, address)))
        .map_err(cannot_listen)?;
    lobby.addresses[0] = Some(own_address);

    let job =
        getrandom::u64().map_err(|error| refusal(0, "draw a job id", &io::Error::other(error)));
    match job.and_then(|job| lobby.wait_for_all().map(|()| job)) {
        Ok(job) => {
            let addresses: Vec<_> = lobby.addresses.iter().copied().flatten().collect();
            lobby.dismiss(&Reply::Welcome { job, addresses: addresses.clone() });
            Ok(Roster { job, addresses, listener })
        }
        Err(error) => {
            lobby.turn_away(&error);
            Err(error)
        }
    }
}

/// Listens on exactly the address given, or on all if given a name other than `localhost`: on its
/// own host a name often means a loopback address, which other hosts could not reach.
fn open_door(meeting: &Meeting<'_>) -> io::Result<TcpListener> {
    let is_address = meeting.host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    let candidates = if is_address || meeting.host == "localhost" {
        meeting.resolve()?
    } else {
        let everywhere = [Ipv6Addr::UNSPECIFIED.into(), Ipv4Addr::UNSPECIFIED.into()];
        everywhere.map(|ip: IpAddr| SocketAddr::new(ip, meeting.port)).to_vec()
    };
    let mut outcome = Err(io::ErrorKind::AddrNotAvailable.into());
    for address in candidates {
        outcome = sockets::listen(address);
        // With the port taken in one family, listening in the other would split the guests.
        if outcome.as_ref().err().is_none_or(|error| error.kind() == io::ErrorKind::AddrInUse) {
            break;
        }
    }
    outcome
}

impl<'a> Lobby<'a> {
    fn open(meeting: &'a Meeting<'a>) -> io::Result<Self> {
        let (poll, mut door) = (Poll::new()?, open_door(meeting)?);
        poll.registry().register(&mut door, DOOR, Interest::READABLE)?;
        Ok(Self {
            meeting,
            poll,
            door,
            callers: Slab::new(),
            addresses: vec![None; meeting.size],
            missing: meeting.size - 1,
            deadline: meeting.deadline,
        })
    }

    fn wait_for_all(&mut self) -> Result<()> {
        while self.missing > 0 {
            if Instant::now() >= self.deadline {
                let missing = (0..self.meeting.size).filter(|&rank| self.addresses[rank].is_none());
                let missing: Vec<Rank> = missing.collect();
                let Meeting { host, port, timeout, .. } = self.meeting;
                let message = format!(
                    "{} did not join at {host}:{port} within {timeout:?}",
                    Error::name_ranks(&missing)
                );
                return Err(Error::new(ErrorKind::Timeout, missing, message));
            }
            let stirred = self.wait().map_err(|error| refusal(0, "accept more ranks", &error))?;
            stirred.into_iter().try_for_each(|key| self.listen_to(key))?;
        }
        Ok(())
    }

    /// Waits, at most until the deadline, and returns the callers that have said something.
    fn wait(&mut self) -> io::Result<Vec<usize>> {
        let mut events = Events::with_capacity(256);
        let time_left = self.deadline.saturating_duration_since(Instant::now());
        match self.poll.poll(&mut events, Some(time_left)) {
            Err(error) if !would_block(&error) => return Err(error),
            _ => {}
        }
        while let Some((mut stream, address)) = sockets::accept(&self.door)? {
            let entry = self.callers.vacant_entry();
            self.poll.registry().register(&mut stream, Token(entry.key()), Interest::READABLE)?;
            entry.insert(Caller { stream, address, heard: Vec::new(), rank: None });
        }
        Ok(events.iter().map(|event| event.token().0).collect())
    }

    fn listen_to(&mut self, key: usize) -> Result<()> {
        let Some(caller) = self.callers.get_mut(key) else { return Ok(()) };
        match (caller.hear(), caller.rank) {
            (Ok(None), _) => Ok(()),
            (Ok(Some(hello)), _) => self.admit(key, &hello),
            (Err(_), Some(rank)) => {
                let message = format!("rank {rank} left before all ranks had joined");
                Err(Error::new(ErrorKind::PeerLost, [rank], message))
            }
            (Err(_), None) => {
                self.callers.remove(key);
                Ok(())
            }
        }
    }

    fn admit(&mut self, key: usize, hello: &Hello) -> Result<()> {
        let (rank, size) = (hello.rank, self.meeting.size);
        let caller = &mut self.callers[key];
        caller.rank = Some(rank);
        let problem = if hello.version != wire::VERSION {
            format!("speaks protocol {}, but rank 0 speaks {}", hello.version, wire::VERSION)
        } else if hello.size != size {
            format!("has WORLD_SIZE {}, but rank 0 has {size}", hello.size)
        } else if self.addresses.get(rank) != Some(&None) {
            "is claimed by two processes; each needs its own RANK, and each job its own port".into()
        } else {
            caller.address.set_ip(caller.address.ip().to_canonical());
            caller.address.set_port(hello.port);
            self.addresses[rank] = Some(caller.address);
            self.missing -= 1;
            let patience = self.meeting.timeout.min(Duration::from_millis(hello.patience_ms));
            self.deadline = self.deadline.min(Instant::now() + patience);
            return Ok(());
        };
        Err(Error::new(ErrorKind::Mismatch, [rank], format!("rank {rank} {problem}")))
    }

    /// Gives `reply` to every caller that has said hello, and returns how many those were.
    fn dismiss(&mut self, reply: &Reply) -> usize {
        let keys = self.callers.iter().filter_map(|(key, caller)| caller.rank.and(Some(key)));
        let keys: Vec<usize> = keys.collect();
        for &key in &keys {
            let mut caller = self.callers.remove(key);
            // A rank that has gone meanwhile is found missing by the first call that needs it.
            let _ = self.poll.registry().deregister(&mut caller.stream).and_then(|()| {
                let mut stream = net::TcpStream::from(caller.stream);
                stream.set_nonblocking(false)?;
                stream.set_write_timeout(Some(self.meeting.timeout))?;
                messages::write(&mut stream, reply)
            });
        }
        keys.len()
    }

    fn turn_away(&mut self, error: &Error) {
        let reply = Reply::refusal(error);
        self.deadline = self.deadline.min(Instant::now() + REFUSAL_LINGER);
        let mut told = 0;
        loop {
            for (_, caller) in &mut self.callers {
                caller.rank = caller.hear().ok().flatten().map(|hello| hello.rank).or(caller.rank);
            }
            told += self.dismiss(&reply);
            let is_over = told + 1 >= self.meeting.size || Instant::now() >= self.deadline;
            if is_over || self.wait().is_err() {
                return;
            }
        }
    }
}

impl Caller {
    /// Reads what has come: its hello, if that is now whole. An error if it is no rank or has gone.
    fn hear(&mut self) -> io::Result<Option<Hello>> {
        let room = (2 * Hello::MOST_BYTES).saturating_sub(self.heard.len());
        match (&self.stream).take(room as u64).read_to_end(&mut self.heard) {
            Err(error) if would_block(&error) => {}
            Err(error) => return Err(error),
            Ok(_) => return Err(io::ErrorKind::ConnectionAborted.into()),
        }
        match messages::read::<Hello>(&mut &self.heard[..], Hello::MOST_BYTES) {
            Ok(hello) if hello.is_from_rankwise() => Ok(self.rank.is_none().then_some(hello)),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
            _ => Err(io::ErrorKind::InvalidData.into()),
        }
    }
}
