//! Joining, on rank 0.

use std::{
    net::SocketAddr,
    time::{Duration, Instant},
};

use mio::net::TcpListener;
use rankwise_core::{Error, ErrorKind, Result};

use super::{
    Rendezvous, RootAddress,
    listener::Listener,
    localise,
    pending::{Change, PendingClients, cannot_accept},
};
use crate::{
    bootstrap::handshake::{Roster, Verdict},
    channel::{JobInfo, Locality},
    os::{CloseOnFork, EVERYWHERE, descriptors, refusal},
};

/// How long a refusal is still handed to ranks that come late, so that they need not time out.
const REFUSAL_LINGER: Duration = Duration::from_millis(500);

pub(super) fn gather(rendezvous: &Rendezvous, root_address: RootAddress) -> Result<JobInfo> {
    let (listener, place) = open_listener(rendezvous, root_address)?;
    tracing::info!(listener = %listener.address, "waiting for the other ranks");
    let (for_links, own, claimed) = listen_for_links(rendezvous, &listener)?;
    let nonce = rendezvous.draw()?;
    let mut pending =
        PendingClients::new(rendezvous, listener).map_err(|error| cannot_accept(&error))?;
    let mut addresses = vec![own; rendezvous.size];
    let roster = Roster::new(rendezvous.size, claimed);
    let mut localities = vec![rendezvous.locality; rendezvous.size];
    match wait_for_all(rendezvous, &place, &mut pending, roster, &mut addresses, &mut localities) {
        Ok(claimed) => {
            pending.listener.close();
            let (key, all) = (rendezvous.token.for_job(&nonce), localities.clone());
            pending
                .dismiss(&Verdict::Welcome { nonce, addresses: claimed, localities: all }, |_| {
                    true
                });
            Ok(JobInfo { key, nonce, addresses, localities, listener: for_links })
        }
        Err(error) => {
            turn_away(rendezvous, &mut pending, &error);
            pending.listener.close();
            Err(error)
        }
    }
}

/// Also returns where that is, and what to tell clients of it.
pub(super) fn listen_for_links(
    rendezvous: &Rendezvous,
    beside: &Listener,
) -> Result<(CloseOnFork<TcpListener>, SocketAddr, SocketAddr)> {
    let chosen = rendezvous.network.chosen(beside.address.ip());
    let at = chosen.map_or(beside.address, |ip| SocketAddr::new(ip, 0));
    let (for_links, own) = rendezvous.network.listen(0, at)?;
    let mut claimed = own;
    if chosen.is_none() && !own.ip().is_loopback() {
        // Each client knows best how to reach this host.
        claimed.set_ip(EVERYWHERE);
    }
    Ok((for_links, own, claimed))
}

/// Also returns what to call the place in a message.
fn open_listener(rendezvous: &Rendezvous, root_address: RootAddress) -> Result<(Listener, String)> {
    let listener = match root_address {
        RootAddress::Fixed { host, port } => {
            return Ok((Listener::at(&host, port)?, format!("{host}:{port}")));
        }
        RootAddress::Known(_, listener) => {
            listener.ok_or_else(|| Error::invalid("PMI_RANK has changed to 0"))?
        }
        RootAddress::Store(store) => {
            let (listener, advertisement) = Listener::anywhere(rendezvous)?;
            (store.set(&rendezvous.store_key(), advertisement.to_string().as_bytes()))
                .map_err(|error| refusal(0, "write to the job's store", &error))?;
            listener
        }
    };
    let place = listener.address.to_string();
    Ok((listener, place))
}

/// Returns the addresses as claimed, and fills `addresses` with what they mean on this host.
fn wait_for_all(
    rendezvous: &Rendezvous,
    place: &str,
    pending: &mut PendingClients,
    mut roster: Roster,
    addresses: &mut [SocketAddr],
    localities: &mut [Locality],
) -> Result<Vec<SocketAddr>> {
    if pending.room < rendezvous.size - 1 {
        let attempt =
            format_args!("keep {} connections open while ranks join", rendezvous.size - 1);
        return Err(refusal(0, attempt, &descriptors::exhaustion()));
    }
    let (mut deadline, timeout) = (rendezvous.deadline.at, rendezvous.deadline.timeout);
    while Instant::now() < deadline {
        for change in pending.serve(deadline)? {
            match change {
                Change::Came { claim, via } => {
                    tracing::debug!(client = claim.rank, links_at = %claim.address, "a rank has come");
                    roster.admit(&claim)?;
                    addresses[claim.rank] = localise(claim.address, via);
                    localities[claim.rank] = claim.locality;
                    let patience = timeout.min(Duration::from_millis(claim.patience_ms));
                    deadline = deadline.min(Instant::now() + patience);
                }
                Change::Left(rank) => {
                    let message = format!("rank {rank} left before all ranks had joined");
                    return Err(Error::new(ErrorKind::PeerLost, [rank], message));
                }
            }
        }
        if let Some(claimed) = roster.addresses() {
            return Ok(claimed);
        }
    }
    let missing = roster.missing();
    let mut message =
        format!("{} did not join at {place} within {timeout:?}", Error::name_ranks(&missing));
    if let Some((from, rejection)) = pending.last_rejected {
        let from = from.ip().to_canonical();
        message += &format!("; a caller from {from} was turned away, as it {rejection}");
    }
    Err(Error::new(ErrorKind::Timeout, missing, message))
}

fn turn_away(rendezvous: &Rendezvous, pending: &mut PendingClients, error: &Error) {
    let verdict = Verdict::Refusal(error.clone());
    let (mut told, mut deadline) = (0, Instant::now() + REFUSAL_LINGER);
    loop {
        let newly_told = pending.dismiss(&verdict, |_| true);
        if newly_told > 0 {
            told += newly_told;
            deadline = Instant::now() + REFUSAL_LINGER;
        }
        deadline = deadline.min(rendezvous.deadline.at);
        if told + 1 >= rendezvous.size
            || Instant::now() >= deadline
            || pending.serve(deadline).is_err()
        {
            return;
        }
    }
}
