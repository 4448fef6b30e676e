//! Going on after a failure, as in ULFM.

use std::{collections::BTreeSet, sync::Weak};

use super::creation::hand_out;
use crate::{groups::Group, prelude::*};

/// The job's ranks that an error or an agreement has named.
static FAILED: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());

pub fn note_failed(job_ranks: impl IntoIterator<Item = usize>) {
    lock(&FAILED).extend(job_ranks);
}

impl Comm {
    fn failed(&self) -> Vec<usize> {
        lock(&FAILED)
            .iter()
            .copied()
            .filter(|&rank| self.core.identity().1.in_group(rank).is_some())
            .collect()
    }
}

pub fn comm_revoke(comm: Ref<Comm>) -> Result<()> {
    comm.core.abort();
    lock(&comm.own_groups).iter().filter_map(Weak::upgrade).for_each(|group| group.abort());
    Ok(())
}

pub fn comm_shrink(comm: Ref<Comm>, survivors: Out<c_int>) -> Result<()> {
    hand_out(comm.derived(comm.core.shrink()?), survivors)
}

pub fn comm_agree(comm: Ref<Comm>, flag: Out<c_int>) -> Result<()> {
    // Each group of an inter-communicator has one half of the bits, and gets the other's.
    let [own, theirs] =
        [&comm.local, &comm.peers].map(|group| if group.start == 0 { 0 } else { 32 });
    let (flags, lost) = comm.core.agree_on_bits(!(u64::from(!flag.get() as u32) << own))?;
    flag.set((flags >> theirs) as c_int)?;
    let lost = comm.core.identity().1.all_in_job(lost);
    note_failed(lost.iter().copied());
    let is_known = lost.iter().all(|rank| lock(&comm.acknowledged).contains(rank));
    ensure!(is_known, MPIX_ERR_PROC_FAILED, "{} failed", rankwise_core::Error::name_ranks(&lost));
    Ok(())
}

pub fn comm_get_failed(comm: Ref<Comm>, group: Out<c_int>) -> Result<()> {
    Group::of(comm.failed()).hand_out(group)
}

pub fn comm_failure_ack(comm: Ref<Comm>) -> Result<()> {
    *lock(&comm.acknowledged) = comm.failed();
    Ok(())
}

pub fn comm_failure_get_acked(comm: Ref<Comm>, group: Out<c_int>) -> Result<()> {
    Group::of(lock(&comm.acknowledged).clone()).hand_out(group)
}
