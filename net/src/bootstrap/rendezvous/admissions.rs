//! Joining, on the members of a group that grows.
//!
//! Meanwhile each tries to listen at the job's port, and one on each host succeeds. So it takes no rank 0.

use std::{
    net::SocketAddr,
    thread,
    time::{Duration, Instant},
};

use rankwise_core::{
    Error, ErrorKind, Rank, Result,
    runtime::{Applicant, Applicants, Newcomer},
    types::{GroupId, Members},
};

use super::{
    ADMISSIONS_LISTENER, Rendezvous,
    listener::Listener,
    localise,
    pending::{PendingClients, cannot_accept},
    server::listen_for_links,
};
use crate::{
    bootstrap::handshake::{Claim, Placement, Verdict},
    channel::{JobInfo, Locality, Nonce},
    os::EVERYWHERE,
};

pub(crate) struct Admissions {
    rendezvous: Rendezvous,
    /// `MASTER_ADDR` and `MASTER_PORT`, or why there are none to listen at.
    place: Result<(String, u16)>,
    nonce: Nonce,
    /// Of every rank that the job has had. A world of one has none at first.
    pub addresses: Vec<SocketAddr>,
    pub localities: Vec<Locality>,
    uses_ucx: bool,
    pending: Option<PendingClients>,
    /// The applicants at this rank that have a number.
    numbered: Vec<(Rank, Claim)>,
}

impl Admissions {
    pub fn new(
        rendezvous: Rendezvous,
        place: Result<(String, u16)>,
        job_info: Option<&JobInfo>,
        uses_ucx: bool,
    ) -> Self {
        let (nonce, addresses, localities) = job_info
            .map(|job| (job.nonce, job.addresses.clone(), job.localities.clone()))
            .unwrap_or_default();
        let (pending, numbered) = Default::default();
        Self { rendezvous, place, nonce, addresses, localities, uses_ucx, pending, numbered }
    }

    /// Makes a job of a world of one, unless this is one already.
    pub fn found_job(&mut self) -> Result<Option<JobInfo>> {
        if !self.addresses.is_empty() {
            return Ok(None);
        }
        let (host, _) = self.place.as_ref().map_err(Error::clone)?;
        let (listener, own, _) = listen_for_links(&self.rendezvous, &Listener::at(host, 0)?)?;
        self.nonce = self.rendezvous.draw()?;
        (self.addresses, self.localities) = (vec![own], vec![self.rendezvous.locality]);
        let (nonce, addresses, localities) =
            (self.nonce, self.addresses.clone(), self.localities.clone());
        Ok(Some(JobInfo {
            key: self.rendezvous.token.for_job(&nonce),
            nonce,
            addresses,
            localities,
            listener,
        }))
    }

    /// Serves callers for `time`, and notes in `found` who is waiting then.
    pub fn listen(&mut self, time: Duration, found: &mut Applicants) -> Result<()> {
        let deadline = Instant::now() + time;
        let place = self.place.clone()?;
        let mut pending = match self.pending.take().map_or_else(|| self.open(place), Ok) {
            Ok(pending) => pending,
            // Most likely another member has the port.
            Err(error) => {
                found.remark = Some(error.to_string());
                thread::sleep(time);
                return Ok(());
            }
        };
        while pending.serve(deadline).map(|_| Instant::now() < deadline)? {}
        for claim in pending.claims() {
            let Some(problem) = self.objection_to(&claim) else {
                found.waiting.push(self.applicant(claim));
                continue;
            };
            let refusal = Error::new(ErrorKind::Mismatch, [], format!("this newcomer {problem}"));
            pending.dismiss(&Verdict::Refusal(refusal), |other| other == claim);
        }
        found.remark = pending.last_rejected.map(|(from, rejection)| {
            format!("a caller from {} was turned away, as it {rejection}", from.ip().to_canonical())
        });
        (found.is_listening, self.pending) = (true, Some(pending));
        Ok(())
    }

    /// Notes where `newcomers` are.
    pub fn introduce(&mut self, newcomers: &[Newcomer]) -> Result<()> {
        self.numbered.clear();
        for (rank, applicant) in newcomers {
            let contact = postcard::from_bytes::<(Rank, Claim)>(&applicant.contact).ok();
            let (sponsor, claim) = contact
                .filter(|&(sponsor, _)| sponsor < self.addresses.len())
                .ok_or_else(|| {
                Error::new(ErrorKind::Protocol, [], "grow: a newcomer's address makes no sense")
            })?;
            let (size, own) =
                (self.addresses.len().max(rank + 1), self.addresses[self.rendezvous.rank]);
            // Nothing listens at port 0, so a number that was given in vain counts as dead.
            self.addresses.resize(size, SocketAddr::new(own.ip(), 0));
            self.localities.resize(size, Locality::default());
            self.addresses[*rank] = localise(claim.address, self.addresses[sponsor]);
            self.localities[*rank] = claim.locality;
            self.numbered.extend((sponsor == self.rendezvous.rank).then_some((*rank, claim)));
        }
        Ok(())
    }

    pub fn welcome(&mut self, group: GroupId, members: &Members) {
        let Some(pending) = &mut self.pending else { return };
        let members = Vec::from_iter((0..members.size()).map(|member| members.in_job(member)));
        let (nonce, has_ucx) = (self.nonce, self.uses_ucx);
        let mut localities =
            vec![Locality { has_ucx, ..Locality::default() }; self.localities.len()];
        members
            .iter()
            .for_each(|&rank| localities[rank] = Locality { has_ucx, ..self.localities[rank] });
        for (rank, claim) in self.numbered.drain(..) {
            // A rank that this one reaches on its own host is, for a newcomer elsewhere, where it has called.
            let is_elsewhere = !claim.address.ip().is_loopback();
            let for_it = |&address: &SocketAddr| match is_elsewhere && address.ip().is_loopback() {
                true => SocketAddr::new(EVERYWHERE, address.port()),
                false => address,
            };
            let (addresses, localities) =
                (self.addresses.iter().map(for_it).collect(), localities.clone());
            let placement = Placement { rank, group, members: members.clone() };
            pending.dismiss(
                &Verdict::Admission { nonce, addresses, localities, placement },
                |other| other == claim,
            );
        }
    }

    pub fn close(&mut self) {
        self.pending.take().iter_mut().for_each(|pending| pending.listener.close());
    }

    /// Where another host has that address, it listens at its own.
    fn open(&self, (host, port): (String, u16)) -> Result<PendingClients> {
        let own = self.addresses[self.rendezvous.rank].ip().to_string();
        let mut listener =
            Listener::at(&host, port).or_else(|error| Listener::at(&own, port).or(Err(error)))?;
        listener.number = ADMISSIONS_LISTENER;
        PendingClients::new(&self.rendezvous, listener).map_err(|error| cannot_accept(&error))
    }

    /// It completes "this newcomer ...".
    fn objection_to(&self, claim: &Claim) -> Option<&'static str> {
        if claim.locality.tuning != self.rendezvous.locality.tuning {
            return Some("has another tuning table than the job; give it the same RANKWISE_TUNING");
        }
        (self.uses_ucx && !claim.locality.has_ucx).then_some("does not use UCX, but the job does")
    }

    fn applicant(&self, claim: Claim) -> Applicant {
        let contact =
            postcard::to_stdvec(&(self.rendezvous.rank, claim)).expect("a vector takes any claim");
        Applicant {
            number: None,
            host: Some(claim.locality.host).filter(|&host| host != 0),
            contact,
        }
    }
}
