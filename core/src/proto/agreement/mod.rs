//! How the survivors of a failure settle on one membership, while more of them die.
//!
//! This is single-decree Paxos, in which rank `b % size` leads ballot `b`. A leader gathers reports,
//! proposes the latest proposal that any of them has accepted or else a new one, and decides when that
//! is accepted. The next takes over when a leader is dead or silent.
//!
//! A *quorum* is all ranks that are not known to be dead or, once the others have been silent for too
//! long, more than half of the whole group. So a rank that may be alive is dropped only by a majority,
//! and two sides of a partition never both go on.

mod rounds;

pub(crate) use self::rounds::Agreements;
use crate::{
    prelude::*,
    wire::{Decision, Note, Report, Vote, Word},
};

/// How long to wait for a rank that has had the whole timeout already.
const PATIENCE: Duration = Duration::from_secs(1);
/// Leaders that keep deposing each other stop after each has had this many turns.
const MOST_TURNS: u64 = 3;
const MOST_MISMATCHED: usize = 1024;

/// What an agreement asks of its rank.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Effect {
    /// Send this, and keep a link to that rank so that its death is noticed.
    Send(Rank, Note),
    /// This may be decided, so be ready for frames of its group.
    Prepare(Decision),
    /// It is over. A decision that drops this rank is an error.
    End(Result<Decision>),
}

/// One rank's side of one agreement. It can take notes before it is entered, and answers after it has ended.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Agreement {
    rank: Rank,
    members: Members,
    vote: Option<Vote>,
    dead: BTreeSet<Rank>,
    /// The ranks that a timeout has named already.
    suspects: Vec<Rank>,
    ballot: u64,
    has_reported: bool,
    accepted: Option<(u64, Decision)>,
    /// What it has heard as the ballot's leader; there are acceptors once it has proposed.
    reports: BTreeMap<Rank, Report>,
    acceptors: Option<BTreeSet<Rank>>,
    is_hurried: bool,
    /// When the present wait began, as of the first tick in it.
    since: Option<Duration>,
    outcome: Option<Result<Decision>>,
    effects: VecDeque<Effect>,
}

impl Agreement {
    pub fn new(rank: Rank, members: Members) -> Self {
        Self { rank, members, ..Self::default() }
    }

    pub fn members(&self) -> &Members {
        &self.members
    }

    /// The program takes part. Exactly one [`Effect::End`] follows.
    pub fn enter(&mut self, vote: Vote, suspects: &[Rank]) {
        (self.vote, self.suspects) = (Some(vote), suspects.to_vec());
        self.effects.extend(self.result().map(Effect::End));
        self.advance();
    }

    pub fn handle_note(&mut self, from: Rank, note: &Note) {
        match (&self.outcome, &note.word) {
            (Some(Ok(decision)), Word::Query | Word::Report(_) | Word::Propose(_)) => {
                return self.send(from, Word::Decide(decision.clone()));
            }
            (Some(_), _) => return,
            (None, Word::Decide(decision)) => return self.learn(note.ballot, decision),
            _ if note.ballot < self.ballot => return,
            _ if note.ballot > self.ballot => self.begin_ballot(note.ballot),
            _ => {}
        }
        if note.is_hurried && !core::mem::replace(&mut self.is_hurried, true) {
            self.since = None;
        }
        match &note.word {
            Word::Report(report) => {
                let is_new = self.reports.insert(from, report.clone()).is_none();
                if let Some(proposal) = self.proposal().filter(|_| is_new) {
                    self.send(from, Word::Propose(proposal.clone()));
                }
            }
            Word::Propose(proposal) => {
                self.accept(proposal.clone());
                self.send(from, Word::Accept);
            }
            Word::Accept => {
                self.acceptors.iter_mut().for_each(|acceptors| _ = acceptors.insert(from))
            }
            Word::GiveUp(error) => self.end(Err(error.clone())),
            Word::Query | Word::Decide(_) => {}
        }
        self.advance();
    }

    /// `rank` is dead, and all that it sent and that will ever arrive has arrived.
    pub fn handle_death(&mut self, rank: Rank) {
        self.dead.insert(rank);
        self.advance();
    }

    /// Tells the time. Harmless when early or repeated.
    pub fn handle_tick(&mut self, now: Duration, timeout: Duration) {
        if self.is_running() {
            let since = *self.since.get_or_insert(now);
            if now >= since.saturating_add(self.wait(timeout)) {
                self.handle_alarm();
            }
        }
    }

    /// The present wait has lasted too long.
    pub fn handle_alarm(&mut self) {
        if !self.is_running() {
            return;
        }
        self.since = None;
        if self.leader() == self.rank {
            self.conclude_phase();
        } else if self.has_waited_before() {
            self.begin_ballot(self.ballot + 1);
        } else {
            // The leader may only be giving others their time, so it is told that theirs is up.
            (self.is_hurried, self.has_reported) = (true, false);
        }
        self.advance();
    }

    pub fn poll_timeout(&self, timeout: Duration) -> Option<Duration> {
        let due = |since: Duration| since.saturating_add(self.wait(timeout));
        self.is_running().then(|| self.since.map_or(Duration::ZERO, due))
    }

    pub fn poll_effect(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    /// How it has ended for this rank, if it has.
    pub fn result(&self) -> Option<Result<Decision>> {
        Some(self.outcome.clone()?.and_then(|decision| {
            if !decision.keeps(self.rank) {
                let rank = self.members.in_job(self.rank);
                let message =
                    format!("rank {rank} was silent for too long, and the others go on without it");
                return Err(Error::new(ErrorKind::Timeout, [rank], message));
            }
            let members = decision.mismatched.iter().filter(|&&rank| rank < self.members.size());
            let ranks = self.members.all_in_job(members.copied());
            if ranks.is_empty() {
                return Ok(decision);
            }
            let names = Error::name_ranks(&ranks);
            let message = format!("some ranks called agree() and others shrink(); see {names}");
            Err(Error::new(ErrorKind::Mismatch, ranks, message))
        }))
    }

    fn is_running(&self) -> bool {
        self.vote.is_some() && self.outcome.is_none()
    }

    fn leader(&self) -> Rank {
        (self.ballot % self.members.size() as u64) as Rank
    }

    fn proposal(&self) -> Option<&Decision> {
        self.acceptors.as_ref().and(self.accepted.as_ref()).map(|(_, proposal)| proposal)
    }

    fn has_answered(&self, rank: Rank) -> bool {
        self.acceptors.as_ref().map_or(self.reports.contains_key(&rank), |all| all.contains(&rank))
    }

    /// As the leader: the ranks that have not answered in this phase, though they may be alive.
    fn silent(&self) -> impl Iterator<Item = Rank> {
        (0..self.members.size())
            .filter(|&rank| !self.has_answered(rank) && !self.dead.contains(&rank))
    }

    fn answers(&self) -> usize {
        self.acceptors.as_ref().map_or(self.reports.len(), BTreeSet::len)
    }

    /// Whether those that are waited for have had the whole timeout already.
    fn has_waited_before(&self) -> bool {
        let is_suspect = |rank| self.suspects.contains(&rank);
        let leads = self.leader() == self.rank;
        self.is_hurried
            || if leads { self.silent().all(is_suspect) } else { is_suspect(self.leader()) }
    }

    fn wait(&self, timeout: Duration) -> Duration {
        match self.has_waited_before() {
            true if self.leader() == self.rank => PATIENCE.min(timeout),
            true => 2 * PATIENCE.min(timeout),
            // A healthy rank may be in an earlier call, until that has timed out and found the silent one.
            false => timeout.saturating_add(2 * PATIENCE.min(timeout)),
        }
    }

    fn begin_ballot(&mut self, ballot: u64) {
        (self.ballot, self.has_reported, self.acceptors, self.since) = (ballot, false, None, None);
        self.reports.clear();
    }

    fn advance(&mut self) {
        let Some(vote) = self.vote.filter(|_| self.is_running()) else { return };
        while self.dead.contains(&self.leader()) && self.leader() != self.rank {
            self.begin_ballot(self.ballot + 1);
        }
        if self.ballot >= MOST_TURNS * self.members.size() as u64 {
            let message = "the ranks cannot agree, as each keeps finding another silent";
            return self.end(Err(Error::new(ErrorKind::Timeout, [], message)));
        }
        if !core::mem::replace(&mut self.has_reported, true) {
            let report = Report {
                flags: vote.flags,
                shrinks: vote.shrinks,
                accepted: self.accepted.clone(),
            };
            if self.leader() == self.rank {
                self.reports.insert(self.rank, report);
                (0..self.members.size()).for_each(|rank| self.send(rank, Word::Query));
            } else {
                self.send(self.leader(), Word::Report(report));
            }
        }
        while self.leader() == self.rank && self.is_running() && self.awaits_nobody() {
            self.conclude_phase();
        }
    }

    /// A proposal does not wait again for those that were silent, unless it keeps them.
    fn awaits_nobody(&self) -> bool {
        let proposal = self.proposal();
        let least = if proposal.is_some() { self.reports.len() } else { self.members.size() };
        let is_awaited = |rank| {
            self.reports.contains_key(&rank) || proposal.is_none_or(|proposal| proposal.keeps(rank))
        };
        self.answers() + self.dead.len() >= least && !self.silent().any(is_awaited)
    }

    /// Goes on with those that have answered, if they are a quorum.
    fn conclude_phase(&mut self) {
        let silent = self.members.all_in_job(self.silent());
        if !silent.is_empty() && 2 * self.answers() <= self.members.size() {
            let (names, answers, size) =
                (Error::name_ranks(&silent), self.answers(), self.members.size());
            let message = format!(
                "{names} may be alive, and {answers} of {size} are too few to go on without"
            );
            return self.give_up(Error::new(ErrorKind::Timeout, silent, message));
        }
        let Some(decision) = self.proposal().cloned() else { return self.propose() };
        (0..self.members.size()).for_each(|rank| self.send(rank, Word::Decide(decision.clone())));
        self.end(Ok(decision));
    }

    fn mismatched(&self) -> Vec<Rank> {
        let shrinking = self.reports.values().filter(|report| report.shrinks).count();
        let alike = |shrinks| if shrinks { shrinking } else { self.reports.len() - shrinking };
        let fewer = self.reports.iter().filter(|(_, at)| alike(at.shrinks) <= alike(!at.shrinks));
        fewer.map(|(&rank, _)| rank).take(MOST_MISMATCHED).collect()
    }

    fn propose(&mut self) {
        let Some(Vote { name, .. }) = self.vote else { return };
        let accepted = self.reports.values().filter_map(|report| report.accepted.as_ref());
        let latest =
            accepted.max_by_key(|(ballot, _)| *ballot).map(|(_, proposal)| proposal.clone());
        let is_lost = |rank: &Rank| self.dead.contains(rank) || !self.reports.contains_key(rank);
        let proposal = latest.unwrap_or_else(|| Decision {
            flags: self.reports.values().fold(u64::MAX, |all, report| all & report.flags),
            name,
            lost: (0..self.members.size()).filter(is_lost).collect(),
            mismatched: self.mismatched(),
        });
        if proposal.lost.len() > Decision::MOST_LOST {
            let message = format!("more than {} ranks are lost at once", Decision::MOST_LOST);
            let lost = self.members.all_in_job(proposal.lost);
            return self.give_up(Error::new(ErrorKind::PeerLost, lost, message));
        }
        // One from an earlier ballot may keep ranks that have not reported, and they must prepare too.
        for rank in 0..self.members.size() {
            if self.reports.contains_key(&rank) || proposal.keeps(rank) {
                self.send(rank, Word::Propose(proposal.clone()));
            }
        }
        self.accept(proposal);
        self.acceptors = Some(BTreeSet::from([self.rank]));
    }

    fn accept(&mut self, proposal: Decision) {
        self.effects.extend(proposal.keeps(self.rank).then(|| Effect::Prepare(proposal.clone())));
        (self.accepted, self.since) = (Some((self.ballot, proposal)), None);
    }

    /// Takes over what was decided in `ballot`.
    fn learn(&mut self, ballot: u64, decision: &Decision) {
        // All who accepted it have died, and the living may have settled on another since.
        if self.accepted.as_ref().is_some_and(|(later, other)| *later > ballot && other != decision)
        {
            return;
        }
        self.ballot = ballot;
        // They wait for this rank now, and the decision may never reach them otherwise.
        self.tell_reporters(&Word::Decide(decision.clone()));
        self.end(Ok(decision.clone()));
    }

    fn give_up(&mut self, error: Error) {
        self.tell_reporters(&Word::GiveUp(error.clone()));
        self.end(Err(error));
    }

    fn end(&mut self, outcome: Result<Decision>) {
        self.outcome = Some(outcome);
        (self.accepted, self.acceptors, self.since) = (None, None, None);
        self.reports.clear();
        self.effects.extend(self.vote.and(self.result()).map(Effect::End));
    }

    fn tell_reporters(&mut self, word: &Word) {
        let reporters: Vec<Rank> = self.reports.keys().copied().collect();
        reporters.into_iter().for_each(|rank| self.send(rank, word.clone()));
    }

    fn send(&mut self, to: Rank, word: Word) {
        if to != self.rank && !self.dead.contains(&to) {
            let note = Note { ballot: self.ballot, is_hurried: self.is_hurried, word };
            self.effects.push_back(Effect::Send(to, note));
        }
    }
}
