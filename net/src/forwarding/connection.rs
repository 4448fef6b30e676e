//! Reaches the simulator. For a search, the process stays behind and forks once for each run.

use std::{
    io,
    os::unix::{net::UnixStream, process::parent_id},
    sync::{Mutex, PoisonError},
};

use super::{
    invitation,
    protocol::{FromRank, Invitation, ToRank, receive, send},
};
use crate::os::{forking, forking::Side, introspection, system};

/// From when a run has begun until the driver takes it, with whether this process is a fork.
static EARLY: Mutex<Option<(UnixStream, bool)>> = Mutex::new(None);

/// Has all runs of a search share what this process has done so far, if that is safe. It is called by `init`
/// at the latest, and earlier by a binding whose programs start threads before that.
pub fn offer_forks() {
    let Ok(Some(invitation)) = invitation() else { return };
    let mut early = EARLY.lock().unwrap_or_else(PoisonError::into_inner);
    if early.is_none() && super::DRIVER.get().is_none() && may_fork(invitation) {
        // If it fails, so will joining.
        *early = connect(invitation).and_then(serve_runs).ok();
    }
}

pub(super) fn take(invitation: &Invitation) -> io::Result<(UnixStream, bool)> {
    let early = EARLY.lock().unwrap_or_else(PoisonError::into_inner).take();
    early.map_or_else(|| Ok((await_run(connect(invitation)?)?, false)), Ok)
}

/// A wrapper would see only the last run's end, and runs would share a file's position or a child.
fn may_fork(invitation: &Invitation) -> bool {
    invitation.forks_under == Some(parent_id())
        && introspection::open_files().is_some_and(|kinds| kinds.is_empty())
        && !forking::has_children()
}

fn connect(invitation: &Invitation) -> io::Result<UnixStream> {
    let socket = UnixStream::connect(&invitation.socket)?;
    send(&socket, &invitation.rank).map(|()| socket)
}

/// What the last run has left unread is dropped.
fn await_run(socket: UnixStream) -> io::Result<UnixStream> {
    while !matches!(receive(&socket)?, ToRank::Go) {}
    Ok(socket)
}

/// Returns in each fork, or else at once if this process has threads that a fork would lack.
fn serve_runs(socket: UnixStream) -> io::Result<(UnixStream, bool)> {
    let mut may_have_threads = system::may_have_threads();
    loop {
        match forking::fork(std::mem::take(&mut may_have_threads))? {
            Side::Child => match await_run(socket) {
                Ok(socket) => return Ok((socket, true)),
                Err(_) => forking::exit_at_once(),
            },
            Side::Parent(child) => {
                if send(&socket, &FromRank::Ended(forking::wait(child)?)).is_err() {
                    forking::exit_at_once()
                }
            }
            Side::Unforked => return Ok((await_run(socket)?, false)),
        }
    }
}
