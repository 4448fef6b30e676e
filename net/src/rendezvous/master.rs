//! Joining, on rank 0.

use std::{
    net::SocketAddr,
    time::{Duration, Instant},
};

use rankwise_core::{
    Error, ErrorKind, Result,
    handshake::{Home, Roll, Verdict},
};

use super::{
    Door, Meeting, Roster, Venue,
    lobby::{Lobby, News, cannot_accept},
    localise,
};
use crate::{descriptors, network::EVERYWHERE, sockets::refusal};

/// How long a refusal is still handed to ranks that come late, so that they need not time out.
const REFUSAL_LINGER: Duration = Duration::from_millis(500);

pub(super) fn gather(meeting: &Meeting, venue: Venue) -> Result<Roster> {
    let (door, place) = open_door(meeting, venue)?;
    tracing::info!(door = %door.address, "waiting for the other ranks");
    let chosen = meeting.network.chosen(door.address.ip());
    let at = chosen.map_or(door.address, |ip| SocketAddr::new(ip, 0));
    let (listener, own) = meeting.network.listen(0, at)?;
    let mut claimed = own;
    if chosen.is_none() && !own.ip().is_loopback() {
        // Each guest knows best how to reach this host.
        claimed.set_ip(EVERYWHERE);
    }

    let nonce = meeting.draw()?;
    let mut lobby = Lobby::new(meeting, door).map_err(|error| cannot_accept(&error))?;
    let mut addresses = vec![own; meeting.size];
    let roll = Roll::new(meeting.size, claimed);
    let mut homes = vec![meeting.home; meeting.size];
    match wait_for_all(meeting, &place, &mut lobby, roll, &mut addresses, &mut homes) {
        Ok(claimed) => {
            lobby.door.close();
            lobby.dismiss(&Verdict::Welcome { nonce, addresses: claimed, homes: homes.clone() });
            Ok(Roster { key: meeting.token.for_job(&nonce), nonce, addresses, homes, listener })
        }
        Err(error) => {
            turn_away(meeting, &mut lobby, &error);
            lobby.door.close();
            Err(error)
        }
    }
}

/// Also returns what to call the place in a message.
fn open_door(meeting: &Meeting, venue: Venue) -> Result<(Door, String)> {
    let door = match venue {
        Venue::Fixed { host, port } => {
            return Ok((Door::at(&host, port)?, format!("{host}:{port}")));
        }
        Venue::Known(_, door) => door.ok_or_else(|| Error::invalid("PMI_RANK has changed to 0"))?,
        Venue::Store(store) => {
            let (door, notice) = Door::anywhere(meeting)?;
            (store.set(&meeting.store_key(), notice.to_string().as_bytes()))
                .map_err(|error| refusal(0, "write to the job's store", &error))?;
            door
        }
    };
    let place = door.address.to_string();
    Ok((door, place))
}

/// Returns the addresses as claimed, and fills `addresses` with what they mean on this host.
fn wait_for_all(
    meeting: &Meeting,
    place: &str,
    lobby: &mut Lobby<'_>,
    mut roll: Roll,
    addresses: &mut [SocketAddr],
    homes: &mut [Home],
) -> Result<Vec<SocketAddr>> {
    if lobby.room < meeting.size - 1 {
        let attempt = format_args!("keep {} connections open while ranks join", meeting.size - 1);
        return Err(refusal(0, attempt, &descriptors::exhaustion()));
    }
    let (mut deadline, timeout) = (meeting.deadline.at, meeting.deadline.timeout);
    while Instant::now() < deadline {
        for news in lobby.serve(deadline)? {
            match news {
                News::Came { claim, via } => {
                    tracing::debug!(guest = claim.rank, links_at = %claim.address, "a rank has come");
                    roll.admit(&claim)?;
                    addresses[claim.rank] = localise(claim.address, via);
                    homes[claim.rank] = claim.home;
                    let patience = timeout.min(Duration::from_millis(claim.patience_ms));
                    deadline = deadline.min(Instant::now() + patience);
                }
                News::Left(rank) => {
                    let message = format!("rank {rank} left before all ranks had joined");
                    return Err(Error::new(ErrorKind::PeerLost, [rank], message));
                }
            }
        }
        if let Some(claimed) = roll.addresses() {
            return Ok(claimed);
        }
    }
    let missing = roll.missing();
    let mut message =
        format!("{} did not join at {place} within {timeout:?}", Error::name_ranks(&missing));
    if let Some((from, rejection)) = lobby.last_rejected {
        let from = from.ip().to_canonical();
        message += &format!("; a caller from {from} was turned away, as it {rejection}");
    }
    Err(Error::new(ErrorKind::Timeout, missing, message))
}

fn turn_away(meeting: &Meeting, lobby: &mut Lobby<'_>, error: &Error) {
    let verdict = Verdict::Refusal(error.clone());
    let (mut told, mut deadline) = (0, Instant::now() + REFUSAL_LINGER);
    loop {
        let newly_told = lobby.dismiss(&verdict);
        if newly_told > 0 {
            told += newly_told;
            deadline = Instant::now() + REFUSAL_LINGER;
        }
        deadline = deadline.min(meeting.deadline.at);
        if told + 1 >= meeting.size || Instant::now() >= deadline || lobby.serve(deadline).is_err()
        {
            return;
        }
    }
}
