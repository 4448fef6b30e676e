//! Ends each communicator with a barrier that nobody waits for before `MPI_Finalize`.
//!
//! That brings out calls which differ though no rank has waited for another, such as broadcasts with two roots.
//! It also keeps a rank in the group until all have freed it, so that what is pending there can complete.

use std::{collections::VecDeque, sync::atomic::Ordering};

use rankwise_core::{ErrorKind, Request};
use rankwise_net::forwarding;

use crate::prelude::*;

/// Oldest first.
static BARRIERS: Mutex<VecDeque<Request<()>>> = Mutex::new(VecDeque::new());

/// Also reports a mismatch in a communicator that was closed before.
pub fn close(comm: &Comm) -> Result<()> {
    if comm.core.size() == 1 || comm.is_closed.swap(true, Ordering::Relaxed) {
        return Ok(());
    }
    let barrier = forwarding::hidden(|| comm.core.ibarrier())?;
    // It has failed already, and the program has been told.
    if comm.has_reported.load(Ordering::Relaxed) {
        return Ok(());
    }
    let mut barriers = lock(&BARRIERS);
    barriers.push_back(barrier);
    while barriers.len() > KEPT
        && let Some(oldest) = barriers.pop_front_if(|oldest| oldest.test())
    {
        judge(oldest.wait())?;
    }
    Ok(())
}

/// So many are kept without a look. Most programs never free more, and so never poll here.
const KEPT: usize = 16;

pub fn close_all() -> Result<()> {
    Comm::table().all().iter().try_for_each(|comm| close(comm))?;
    close(&*Comm::find(MPI_COMM_WORLD)?)?;
    std::mem::take(&mut *lock(&BARRIERS)).into_iter().try_for_each(|barrier| judge(barrier.wait()))
}

/// Survivors that have come this far have recovered from a loss, or did not need the rank.
pub fn judge(met: rankwise_core::Result<()>) -> Result<()> {
    match met {
        Err(error) if matches!(error.kind(), ErrorKind::PeerLost | ErrorKind::Aborted) => Ok(()),
        met => Ok(met?),
    }
}
