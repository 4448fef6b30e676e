//! The shipped `grow`, as a program of three members and a newcomer, under a crash of any at any point.
//!
//! A driver stands in for the listener: a member tells the newcomer its verdict by a message.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use rankwise_check::{Explorer, Flaw, cluster::Verdict};
use rankwise_core::{
    Communicator, MAX_RANKS, Rank, Result,
    plan::{Chooser, Preferences, Site},
    runtime::{Admission, Applicant, Applicants, Caller, Command, Driver, Reply, Welcome},
    types::{GroupId, Members},
};
use verify::summarise;

use super::{proof, refutation};

const NEWCOMER: Rank = 3;

#[derive(Clone, Copy, PartialEq)]
enum Bug {
    WelcomesOnJoining,
    OverlooksFailures,
}

struct Member {
    inner: Arc<dyn Driver>,
    /// To the newcomer, if it has called here.
    line: Option<Communicator>,
    has_answered: AtomicBool,
    has_shrunk: AtomicBool,
    bug: Option<Bug>,
}

impl Member {
    /// No words are a hang-up.
    fn answer(&self, words: &[u64]) {
        if let Some(line) = self.line.as_ref().filter(|_| !self.has_answered.swap(true, Relaxed)) {
            let _ = line.send(words, 1, 0);
        }
    }

    fn welcome(&self, group: GroupId, members: &Members) {
        let ranks = (0..members.size()).map(|member| members.in_job(member) as u64);
        self.answer(&Vec::from_iter([group.0].into_iter().chain(ranks)));
    }
}

// SAFETY: the other driver answers for it.
unsafe impl Driver for Member {
    fn execute(&self, command: &mut Command<'_>, caller: Caller) -> Result<Reply> {
        match command {
            Command::Admission(Admission::Listen(_)) => {
                let applicant = |_| Applicant { number: None, host: None, contact: Vec::new() };
                let waiting = self.line.iter().map(applicant).collect();
                return Ok(Reply::Applicants(
                    Applicants { waiting, next_number: NEWCOMER, ..Default::default() }.into(),
                ));
            }
            Command::Admission(Admission::Welcome(group, members)) => self.welcome(*group, members),
            Command::Admission(Admission::Close) => self.answer(&[]),
            Command::Join(group, members)
                if self.bug == Some(Bug::WelcomesOnJoining)
                    && members.in_group(NEWCOMER).is_some() =>
            {
                self.welcome(*group, members);
            }
            Command::Agree { shrinks, .. } => self.has_shrunk.store(*shrinks, Relaxed),
            _ => {}
        }
        let mut reply = self.inner.execute(command, caller)?;
        if let Reply::Decision(decision) = &mut reply
            && self.bug == Some(Bug::OverlooksFailures)
            && !self.has_shrunk.load(Relaxed)
        {
            (decision.flags, decision.lost) = (u64::MAX, Vec::new());
        }
        Ok(reply)
    }
}

/// The size of the grown group, if this rank has got one.
fn grow(world: &Communicator, sponsor: Rank, bug: Option<Bug>) -> Result<Option<usize>> {
    let (rank, inner) = (world.rank(), world.shared_driver());
    let line =
        [sponsor, NEWCOMER].contains(&rank).then(|| world.join_numbered(1, &[sponsor, NEWCOMER]));
    let grown = match (line.transpose()?, rank) {
        (Some(line), NEWCOMER) => {
            let words = line.recv_vec::<u64>(0, 0).map(|(words, _)| words).unwrap_or_default();
            let Some((&group, ranks)) = words.split_first() else { return Ok(None) };
            let members = Members::all(MAX_RANKS).select(ranks.iter().map(|&rank| rank as Rank));
            inner.ask::<()>(Command::Join(GroupId(group), members.clone()))?;
            let welcome = Welcome { rank, group: GroupId(group), members, site: Site::default() };
            Communicator::of_newcomer(welcome, Preferences::default(), inner)
        }
        (line, _) => {
            let (has_answered, has_shrunk) = Default::default();
            let driver = Arc::new(Member { inner, line, has_answered, has_shrunk, bug });
            let world =
                Communicator::new(rank, Chooser::new(4, Preferences::default()).into(), driver);
            let Ok(grown) = world.join_numbered(2, &[0, 1, 2])?.grow(1) else { return Ok(None) };
            grown
        }
    };
    assert_eq!(grown.is_newcomer(), grown.rank() + 1 == grown.size());
    // It would be a deadlock if any member of the group did not come.
    grown.agree(grown.barrier().is_ok())?;
    Ok(Some(grown.size()))
}

fn check(sponsor: Rank, bug: Option<Bug>) -> Verdict {
    Explorer::new(4).crashes(1).run_and_check(
        |world| grow(world, sponsor, bug),
        |results| {
            let members = Vec::from_iter(results[..NEWCOMER].iter().flatten());
            let is_unanimous = members.iter().all(|size| *size == members[0]);
            // Only the death of its sponsor may leave the newcomer out.
            let is_whole =
                members[0].is_some() && results[NEWCOMER].is_none_or(|size| size == *members[0]);
            let is_excused = results[sponsor].is_none() && results[NEWCOMER] == Some(None);
            (is_unanimous && (is_whole || is_excused))
                .then_some(())
                .ok_or(format!("the groups are {results:?}"))
        },
    )
}

#[test]
fn all_get_one_group_whoever_crashes() {
    for sponsor in 0..3 {
        let verdict = check(sponsor, None);
        summarise(format!("grow of 3 by 1 that calls at rank {sponsor}, with a crash: {verdict}"));
        proof(verdict);
    }
}

#[test]
fn bugs_in_growing_are_refuted() {
    refutation(check(1, Some(Bug::WelcomesOnJoining)), Flaw::WrongResult, "the groups are");
    refutation(check(1, Some(Bug::OverlooksFailures)), Flaw::WrongResult, "the groups are");
}
