//! One rank of an agreement, and the bugs that can be planted around it.

use rankwise_check::search::Shared;
use rankwise_core::{
    Rank,
    proto::{Agreement, Effect},
    types::{GroupId, Members},
    wire::{Decision, Note, Vote, Word},
};

/// The one rank whose flag is not set.
pub const DISSENTER: Rank = 1;

#[derive(Clone, Copy, PartialEq)]
pub enum Bug {
    AcceptedProposalsIgnored,
    NoAcceptRound,
    SilenceTakenForDeath,
    MuteWhenFinished,
    DecisionsNeverGrowOld,
}

#[derive(Clone, Debug, Hash)]
pub struct Packet {
    pub from: Rank,
    pub to: Rank,
    pub note: Note,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Event {
    Enter,
    Deliver(Shared<Packet>),
    NoticeDeath(Rank),
    Alarm,
}

#[derive(Clone, Hash)]
pub struct Member {
    rank: Rank,
    size: usize,
    agreement: Agreement,
    pub has_entered: bool,
    /// What its program has been told: a decision, or `None` for an error.
    pub ends: Vec<Option<Decision>>,
    /// A bit for each rank whose death it has noticed.
    pub mourned: u8,
}

/// What a rank does in answer to an event.
#[derive(Clone, Default)]
pub struct Answer {
    pub sent: Vec<Shared<Packet>>,
    /// A bit for each rank that is dropped by a proposal which it has just accepted.
    pub would_drop: u8,
}

impl Answer {
    fn note_accepted(&mut self, proposal: &Decision) {
        proposal.lost.iter().for_each(|rank| self.would_drop |= 1 << rank);
    }
}

impl Member {
    pub fn new(rank: Rank, size: usize) -> Self {
        let agreement = Agreement::new(rank, Members::all(size));
        Self { rank, size, agreement, has_entered: false, ends: Vec::new(), mourned: 0 }
    }

    pub fn has_ended(&self) -> bool {
        !self.ends.is_empty()
    }

    pub fn decision(&self) -> Option<&Decision> {
        self.ends.first()?.as_ref()
    }

    pub fn take(&mut self, event: &Event, bug: Option<Bug>) -> Answer {
        match event {
            Event::Enter => {
                let name = GroupId::proposed_by(self.rank, 1);
                self.has_entered = true;
                self.agreement.enter(
                    Vote { flags: (self.rank != DISSENTER).into(), shrinks: true, name },
                    &[],
                );
            }
            Event::Deliver(_) if bug == Some(Bug::MuteWhenFinished) && self.has_ended() => {}
            Event::Deliver(packet) => self.agreement.handle_note(packet.from, &packet.note),
            Event::NoticeDeath(rank) => {
                self.mourned |= 1 << rank;
                self.agreement.handle_death(*rank);
            }
            Event::Alarm if bug == Some(Bug::SilenceTakenForDeath) => {
                let others = (0..self.size).filter(|&rank| rank != self.rank);
                others.for_each(|rank| self.agreement.handle_death(rank));
            }
            Event::Alarm => self.agreement.handle_alarm(),
        }
        let mut answer = self.carry_out_effects(bug);
        // A rank prepares nothing for a proposal that drops itself, but accepts that like any other.
        if let Event::Deliver(packet) = event
            && let Word::Propose(proposal) = &packet.note.word
            && answer.sent.iter().any(|reply| reply.note.word == Word::Accept)
        {
            answer.note_accepted(proposal);
        }
        answer
    }

    fn carry_out_effects(&mut self, bug: Option<Bug>) -> Answer {
        let mut answer = Answer::default();
        while let Some(effect) = self.agreement.poll_effect() {
            match effect {
                Effect::Send(to, mut note) => {
                    self.tamper(to, &mut note, bug);
                    answer.sent.push(Shared::new(Packet { from: self.rank, to, note }));
                }
                Effect::Prepare(proposal) => answer.note_accepted(&proposal),
                Effect::End(result) => self.ends.push(result.ok()),
            }
        }
        answer
    }

    fn tamper(&mut self, to: Rank, note: &mut Note, bug: Option<Bug>) {
        match (bug, &mut note.word) {
            (Some(Bug::AcceptedProposalsIgnored), Word::Report(report)) => report.accepted = None,
            (Some(Bug::NoAcceptRound), Word::Propose(proposal)) => {
                note.word = Word::Decide(proposal.clone());
                self.agreement.handle_note(to, &Note { word: Word::Accept, ..note.clone() });
            }
            (Some(Bug::DecisionsNeverGrowOld), Word::Decide(_)) => note.ballot = u64::MAX,
            _ => {}
        }
    }
}
