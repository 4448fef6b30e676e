//! Joining, on every rank but 0, and on a newcomer.

use std::{
    io,
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    time::{Duration, Instant},
};

use rankwise_core::{Error, ErrorKind, Result};

use super::{
    ADMISSIONS_LISTENER, Rendezvous, RootAddress, advertisement::Advertisement, listener, localise,
};
use crate::{
    bootstrap::handshake::{Claim, Client, Placement, Rejection, Verdict},
    channel::JobInfo,
    os::{EVERYWHERE, descriptors, network, refusal, sockets},
};

/// How long after the deadline rank 0 still gets to say who is missing.
const GRACE: Duration = Duration::from_millis(500);
/// How long to wait for a challenge at an address from a store, which may be anybody's by now.
const STALE_PATIENCE: Duration = Duration::from_secs(3);

type Joined = (JobInfo, Option<Placement>);

/// Why an attempt to join came to nothing.
enum AttemptError {
    /// Another attempt may do better.
    Passing(String),
    Final(Error),
}

impl From<Error> for AttemptError {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}

/// Rank 0 may start later than this rank, and its name may resolve later still.
pub(super) fn visit(rendezvous: &Rendezvous, root_address: &RootAddress) -> Result<Joined> {
    let (visit, mut last_problem) = (Attempt { rendezvous, root_address }, String::new());
    let outcome = rendezvous.deadline.retry(|| match visit.try_each_address() {
        Ok(job_info) => Ok(Ok(job_info)),
        Err(AttemptError::Final(error)) => Ok(Err(error)),
        Err(AttemptError::Passing(problem)) => {
            if problem != last_problem {
                tracing::debug!(problem, "rank 0 is not there yet");
                last_problem = problem;
            }
            Err(())
        }
    });
    outcome.unwrap_or_else(|()| {
        let settings =
            if visit.is_fixed() { "MASTER_ADDR and MASTER_PORT" } else { "RANKWISE_INTERFACE" };
        let timeout = rendezvous.deadline.timeout;
        let due =
            if rendezvous.is_newcomer() { "its members call grow" } else { "rank 0 has started" };
        let what = format!("{last_problem}, for {timeout:?}; check {settings}, and that {due}");
        Err(visit.failure(ErrorKind::Timeout, 0, &what))
    })
}

struct Attempt<'a> {
    rendezvous: &'a Rendezvous,
    root_address: &'a RootAddress,
}

impl Attempt<'_> {
    fn is_fixed(&self) -> bool {
        matches!(self.root_address, RootAddress::Fixed { .. })
    }

    fn failure(&self, kind: ErrorKind, culprit: usize, what: &str) -> Error {
        let place = match self.root_address {
            RootAddress::Fixed { host, port } => format!(" at {host}:{port}"),
            _ => String::new(),
        };
        if self.rendezvous.is_newcomer() {
            return Error::new(
                kind,
                [],
                format!("this newcomer was not admitted to the job{place}: {what}"),
            );
        }
        let rank = self.rendezvous.rank;
        Error::new(kind, [culprit], format!("rank {rank} could not join rank 0{place}: {what}"))
    }

    fn try_each_address(&self) -> Result<Joined, AttemptError> {
        let (listener_id, addresses) = self.look_up()?;
        let mut problems = Vec::new();
        for address in addresses {
            match self.call(listener_id, address) {
                Err(AttemptError::Passing(problem)) => {
                    problems.push(format!("{address}: {problem}"))
                }
                outcome => return outcome,
            }
        }
        Err(AttemptError::Passing(problems.join(", ")))
    }

    /// The listener's number, and where it may be.
    fn look_up(&self) -> Result<(u64, Vec<SocketAddr>), AttemptError> {
        let Advertisement { listener_id, port, mut addresses } = match self.root_address {
            RootAddress::Fixed { host, port } => {
                let addresses = sockets::resolve(host, *port);
                let listener_id =
                    if self.rendezvous.is_newcomer() { ADMISSIONS_LISTENER } else { 0 };
                return Ok((listener_id, addresses.map_err(|error| self.attempt_error(&error))?));
            }
            RootAddress::Known(advertisement, _) => advertisement.clone(),
            RootAddress::Store(store) => {
                let key = self.rendezvous.store_key();
                let value = (store.get(&key)).map_err(|error| {
                    refusal(self.rendezvous.rank, "read the job's store", &error)
                })?;
                (value.and_then(|value| Advertisement::parse(&value))).ok_or_else(|| {
                    AttemptError::Passing(format!("the store has no address at {key:?}"))
                })?
            }
        };
        network::sort_by_promise(&mut addresses);
        Ok((listener_id, addresses.into_iter().map(|ip| SocketAddr::new(ip, port)).collect()))
    }

    fn attempt_error(&self, error: &io::Error) -> AttemptError {
        if descriptors::is_exhaustion(error) {
            return refusal(self.rendezvous.rank, "call rank 0", error).into();
        }
        AttemptError::Passing(error.to_string())
    }

    fn call(&self, listener_id: u64, address: SocketAddr) -> Result<Joined, AttemptError> {
        let Rendezvous { rank, size, locality, ref network, deadline, ref token, .. } =
            *self.rendezvous;
        let dialled = sockets::dial(address, deadline.time_left())
            .and_then(|stream| Ok((stream.local_addr()?, stream.peer_addr()?, stream)));
        let (here, there, mut stream) = dialled.map_err(|error| self.attempt_error(&error))?;

        let (listener, address) = network.listen(rank, self.link_address(here, there))?;
        let patience_ms = deadline.time_left().as_millis() as u64;
        let claim = Claim { rank, size, address, locality, patience_ms };
        let (nonce, mut addresses, localities, placement) =
            match self.shake_hands(&mut stream, listener_id, &claim)? {
                Verdict::Welcome { nonce, addresses, localities } => {
                    (nonce, addresses, localities, None)
                }
                Verdict::Admission { nonce, addresses, localities, placement } => {
                    (nonce, addresses, localities, Some(placement))
                }
                Verdict::Refusal(error) => return Err(error.into()),
            };
        addresses.iter_mut().for_each(|address| *address = localise(*address, there));
        Ok((
            JobInfo { key: token.for_job(&nonce), nonce, addresses, localities, listener },
            placement,
        ))
    }

    /// The address that reaches rank 0 is the one most likely to reach the others too. On rank 0's
    /// own host it says nothing, so a rank there listens as widely as rank 0 does.
    fn link_address(&self, here: SocketAddr, there: SocketAddr) -> SocketAddr {
        let is_beside_rank_0 = here.ip().is_loopback() || here.ip() == there.ip();
        let is_listener_wide = match self.root_address {
            RootAddress::Fixed { host, .. } => listener::is_everywhere(host),
            _ => !there.ip().is_loopback(),
        };
        let wide = (is_beside_rank_0 && is_listener_wide).then_some(EVERYWHERE);
        self.rendezvous.network.chosen(here.ip()).or(wide).map_or(here, |ip| SocketAddr::new(ip, 0))
    }

    fn shake_hands(
        &self,
        stream: &mut TcpStream,
        listener_id: u64,
        claim: &Claim,
    ) -> Result<Verdict, AttemptError> {
        let (rendezvous, mut out, mut buffer) = (self.rendezvous, Vec::new(), [0; 4096]);
        let mut client =
            Client::new(&rendezvous.credentials(listener_id), claim, &rendezvous.draw()?, &mut out);
        let mut encryption = rendezvous.encryption(true)?;
        loop {
            let is_committed = self.is_fixed() || client.has_proved();
            let until = rendezvous.deadline.at + GRACE;
            let until =
                if is_committed { until } else { until.min(Instant::now() + STALE_PATIENCE) };
            let said = encryption.encrypt(std::mem::take(&mut out));
            let heard = said.and_then(|bytes| stream.write_all(&bytes)).and_then(|()| {
                sockets::before(until, |timeout| {
                    stream.set_read_timeout(timeout).and_then(|()| stream.read(&mut buffer))
                })
            });
            let count = match heard.map_err(|error| error.kind()) {
                Ok(count @ 1..) => count,
                Err(io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut) if is_committed => {
                    let what = format!("no answer within {:?}", rendezvous.deadline.timeout);
                    return Err(self.failure(ErrorKind::Timeout, 0, &what).into());
                }
                // The member has died, or had enough newcomers.
                _ if rendezvous.is_newcomer() => {
                    return Err(AttemptError::Passing(
                        "a member hung up, having had too few newcomers or enough".into(),
                    ));
                }
                _ if client.is_admitted() => {
                    return Err(self.failure(ErrorKind::PeerLost, 0, "it hung up").into());
                }
                // The listener was crowded, or was that of the job before.
                _ => return Err(AttemptError::Passing("no answer".into())),
            };
            let heard = encryption.decrypt(&buffer[..count], &mut out);
            match heard.and_then(|heard| client.handle_bytes(&heard, &mut out)) {
                Ok(None) => {}
                Ok(Some(verdict)) => return Ok(verdict),
                Err(rejection) => {
                    // TLS's alert tells rank 0 why this rank does not come.
                    let _ =
                        encryption.encrypt(Vec::new()).and_then(|alert| stream.write_all(&alert));
                    return Err(self.rejected(rejection, client.has_proved()));
                }
            }
        }
    }

    fn rejected(&self, rejection: Rejection, has_proved: bool) -> AttemptError {
        let what = format!("what listens there {rejection}");
        match rejection {
            Rejection::Listener if self.rendezvous.is_newcomer() => {
                AttemptError::Passing("the job there is still starting".into())
            }
            Rejection::Stranger | Rejection::Listener | Rejection::Version(_)
                if !self.is_fixed() && !has_proved =>
            {
                AttemptError::Passing(what)
            }
            Rejection::Stranger if !self.rendezvous.is_newcomer() => self
                .failure(ErrorKind::Protocol, 0, "what listens there is not rank 0 of this job")
                .into(),
            _ => self.failure(ErrorKind::Mismatch, self.rendezvous.rank, &what).into(),
        }
    }
}
