//! One run of a program: its ranks go on until all wait, and then one choice is made.

mod collectives;
mod commands;
mod failures;
mod mailbox;
mod messages;
mod reduction;
mod waits;

use std::{
    collections::VecDeque,
    hash::{BuildHasher, Hash},
    rc::Rc,
    time::Duration,
};

use rankwise_core::{
    Error, ErrorKind, Rank,
    runtime::{BoundRequest, Command, OwnedBuffers, Reply},
    types::GroupId,
};
use rankwise_sim::shared::{CallSite, Programs, Yield, at};
use rustc_hash::{FxBuildHasher, FxHashMap};

use self::{mailbox::MailboxRun, waits::PollingLoop};
pub(super) use self::{reduction::Reductions, waits::MOST_REPEATS};
use super::{
    schedule::{Choice, Guide, StepId},
    trace::{Action, Choices, Decision, LoopId, Mode, Step, Trace, Wait},
};
use crate::prover::{Flaw, Refutation};

/// A run that takes more steps than this is taken to be endless.
const MOST_STEPS: usize = 2_000_000;

/// A program that can be run again and again.
pub trait Subject: Programs {
    /// Has all ranks begin anew. None is left of the last run.
    fn start(&mut self) -> rankwise_core::Result<()>;

    /// Judges how a rank has just ended.
    fn judge_exit(&mut self, rank: Rank) -> Result<(), Refutation>;

    /// Judges a run in which all have ended well, or crashed. An error may be about one rank.
    fn conclude(&mut self, has_crashes: bool) -> Result<(), (Option<Rank>, Refutation)>;

    /// Whether one rank may make a collective call as a request, and another not. MPI forbids it.
    fn pairs_blocking_with_non_blocking(&self) -> bool {
        true
    }

    /// Whether the bytes that it sends, and not only its calls, must be the same each time.
    fn has_repeatable_data(&self) -> bool;
}

/// How a run has ended.
pub(super) enum Ending {
    /// Every rank has returned or crashed.
    Finished,
    /// These ranks wait for good.
    Stuck(Vec<(Rank, Wait, CallSite)>),
    /// Only choices are left that other runs have made.
    Redundant,
    Refuted(Option<Rank>, Refutation),
}

/// Ends a run at once.
type Flow<T = ()> = Result<T, Ending>;

/// What is left of a run.
pub(super) struct Record {
    pub trace: Trace,
    pub ending: Ending,
    /// Of all that each rank has done.
    pub digests: Vec<u64>,
    /// The polling loops that it has found to be endless, each with the decision at which it began to spin.
    pub endless_loops: Vec<(LoopId, usize)>,
    pub crashes: usize,
}

pub(super) struct Run<'a> {
    subject: &'a mut dyn Subject,
    reductions: &'a mut Reductions,
    guide: Guide,
    trace: Trace,
    ranks: Vec<RankState>,
    /// The ranks for which something has changed.
    woken: VecDeque<Rank>,
    /// Those that wait for something else than a call.
    outside: Vec<Rank>,
    /// For each step that has been put off, the choices that it had.
    asleep: FxHashMap<StepId, Choices>,
    /// Calls that differ, of which no rank can know yet.
    mismatches: Vec<[StepId; 2]>,
    endless_loops: Vec<(LoopId, usize)>,
    crashes: usize,
    most_crashes: usize,
}

#[derive(Default)]
struct RankState {
    /// The command that has no reply yet, and what it waits for.
    command: Option<Command<'static>>,
    wait: Option<Wait>,
    /// That wait has just ended.
    has_waited: bool,
    site: CallSite,
    clock: Rc<[u32]>,
    /// The memory of each request, by its step.
    memory: FxHashMap<usize, (BoundRequest<'static>, Option<OwnedBuffers>)>,
    groups: Vec<GroupId>,
    polls: PollingLoop,
    rows_of_polls: usize,
    /// How often in a row the poll at each site has failed, though it could have succeeded.
    needless_failures: FxHashMap<CallSite, usize>,
    mailboxes: FxHashMap<GroupId, MailboxRun>,
    round: u32,
    groups_proposed: u64,
    now: Duration,
    /// By how much the next look at the clock moves it.
    tick: Duration,
    digest: u64,
    /// It has had an error, and no agreement since.
    is_failing: bool,
    is_woken: bool,
    is_over: bool,
}

impl<'a> Run<'a> {
    pub fn make(
        subject: &'a mut dyn Subject,
        reductions: &'a mut Reductions,
        ranks: usize,
        most_crashes: usize,
        guide: Guide,
    ) -> Record {
        let clock: Rc<[u32]> = vec![0; ranks].into();
        let rank = |_| RankState {
            clock: clock.clone(),
            groups: vec![GroupId::WORLD],
            ..RankState::default()
        };
        let mut run = Self {
            subject,
            reductions,
            guide,
            trace: Trace::new(ranks),
            ranks: (0..ranks).map(rank).collect(),
            woken: VecDeque::new(),
            outside: Vec::new(),
            asleep: FxHashMap::default(),
            mismatches: Vec::new(),
            endless_loops: Vec::new(),
            crashes: 0,
            most_crashes,
        };
        let ending = run.play().unwrap_or_else(|ending| ending);
        (0..ranks).for_each(|rank| run.kill(rank));
        let Self { trace, ranks, endless_loops, crashes, .. } = run;
        Record {
            trace,
            ending,
            digests: ranks.iter().map(|rank| rank.digest).collect(),
            endless_loops,
            crashes,
        }
    }

    fn play(&mut self) -> Flow<Ending> {
        self.subject.start().map_err(|error| refusal(error.to_string()))?;
        for rank in 0..self.ranks.len() {
            self.wake(rank);
            self.consider_crash(rank, None)?;
        }
        loop {
            while let Some(rank) = self.woken.pop_front() {
                self.ranks[rank].is_woken = false;
                self.advance(rank)?;
            }
            let has_moved = self.choose(false)?
                || self.wake_those_outside()
                || self.raise_late_failures()
                || self.end_mailboxes()
                || self.choose(true)?
                || !std::mem::take(&mut self.guide.marks.0).is_empty();
            if !has_moved {
                return Ok(self.ending());
            }
        }
    }

    fn ending(&self) -> Ending {
        if !self.guide.deviations.is_empty() {
            return divergence();
        }
        if (0..self.ranks.len())
            .any(|rank| self.choice_points(rank).any(|(_, choices)| !choices.is_empty()))
        {
            return Ending::Redundant;
        }
        let waits = self
            .ranks
            .iter()
            .enumerate()
            .filter_map(|(rank, state)| Some((rank, state.wait.clone()?, state.site)));
        Some(Vec::from_iter(waits))
            .filter(|waits| !waits.is_empty())
            .map_or(Ending::Finished, Ending::Stuck)
    }

    fn wake(&mut self, rank: Rank) {
        if !std::mem::replace(&mut self.ranks[rank].is_woken, true) {
            self.woken.push_back(rank);
        }
    }

    fn wake_those_outside(&mut self) -> bool {
        std::mem::take(&mut self.outside).into_iter().for_each(|rank| self.wake(rank));
        !self.woken.is_empty()
    }

    fn wake_group(&mut self, group: GroupId) {
        let members = self.trace.groups[&group].members.clone();
        (0..members.size()).for_each(|member| self.wake(members.in_job(member)));
    }

    /// Takes `rank` as far as it goes without a choice.
    fn advance(&mut self, rank: Rank) -> Flow {
        loop {
            if self.run_program(rank)? {
                self.wake(rank);
                return Ok(());
            }
            let is_certain = |(step, choices): &(StepId, Choices)| {
                let names_its_peer = match self.trace.steps[rank].get(step.index) {
                    Some(_) => self.trace.filter(*step).peer.is_some(),
                    None => self.ranks[rank]
                        .wait
                        .as_ref()
                        .is_some_and(|wait| wait.items.len() == 1 && wait.mode == Mode::Block),
                };
                names_its_peer && choices.len() == 1
            };
            let Some((step, choices)) = self.open_choice_points(rank).find(is_certain) else {
                return Ok(());
            };
            self.decide(step, choices)?;
        }
    }

    /// Executes the commands of `rank` until one has to wait. True if it is to be looked at again after the others.
    fn run_program(&mut self, rank: Rank) -> Flow<bool> {
        let mut reply = Ok(Reply::Done);
        while !self.ranks[rank].is_over && self.ranks[rank].wait.is_none() {
            if let Some(mut command) = self.ranks[rank].command.take() {
                let Some(answer) = self.execute(rank, &mut command)? else {
                    self.ranks[rank].command = Some(command).filter(|_| !self.ranks[rank].is_over);
                    continue;
                };
                (reply, self.ranks[rank].has_waited) = (answer, false);
            }
            if self.ranks[rank].is_over {
                break;
            }
            match self.subject.resume(rank, std::mem::replace(&mut reply, Ok(Reply::Done))) {
                Yield::Execute(command, site) => {
                    (self.ranks[rank].command, self.ranks[rank].site) = (Some(command), site)
                }
                Yield::Compute(time) => {
                    self.ranks[rank].now = self.ranks[rank].now.saturating_add(time)
                }
                Yield::Running => return Ok(true),
                Yield::Outside(_) => {
                    self.outside.push(rank);
                    break;
                }
                Yield::Exit | Yield::Fail | Yield::Panic => {
                    self.ranks[rank].site = CallSite::Unknown;
                    self.depart(rank, Action::Exit);
                    self.subject
                        .judge_exit(rank)
                        .map_err(|flaw| Ending::Refuted(Some(rank), flaw))?;
                }
            }
            self.ranks[rank].digest = self.ranks[rank].digest.wrapping_add(1);
            self.trace.time += 1;
            if self.trace.time > MOST_STEPS {
                let site = at(self.subject.locate(self.ranks[rank].site).as_deref());
                return Err(refusal(format!(
                    "a run takes more than the {MOST_STEPS} steps that the explorer allows; \
                     rank {rank} is then in a call{site}"
                )));
            }
        }
        Ok(false)
    }

    /// The receives of `rank` that have not ended, and then its wait, each with what can happen to it.
    fn choice_points(&self, rank: Rank) -> impl Iterator<Item = (StepId, Choices)> {
        let wait = self.ranks[rank]
            .wait
            .iter()
            .map(move |wait| (self.trace.next_step(rank), self.ends_of(rank, wait)));
        self.matches_of(rank).chain(wait)
    }

    /// The same without the choices that are asleep, or that a mark rules out.
    fn open_choice_points(&self, rank: Rank) -> impl Iterator<Item = (StepId, Choices)> {
        self.choice_points(rank).filter_map(|(step, mut choices)| {
            let (asleep, mark) = (self.asleep.get(&step), self.guide.marks.0.get(&step));
            choices.retain(|choice| {
                asleep.is_none_or(|asleep| !asleep.contains(choice))
                    && mark.is_none_or(|mark| mark == choice)
            });
            (!choices.is_empty()).then_some((step, choices))
        })
    }

    /// Makes a choice for the rank that is furthest behind. One that spins in vain goes on only as a last resort.
    fn choose(&mut self, is_last_resort: bool) -> Flow<bool> {
        let mut ranks = Vec::from_iter(0..self.ranks.len());
        ranks.sort_by_key(|&rank| self.trace.steps[rank].len());
        let found = ranks.into_iter().find_map(|rank| {
            let spins = self.ranks[rank].wait.as_ref().is_some_and(|wait| wait.mode == Mode::Spin);
            self.open_choice_points(rank)
                .find(|(_, choices)| is_last_resort || !spins || choices[..] != [Choice::Pending])
        });
        let Some((step, choices)) = found else { return Ok(false) };
        self.wake(step.rank);
        self.ranks[step.rank].polls.is_in_vain |= is_last_resort;
        self.decide(step, choices).map(|()| true)
    }

    fn decide(&mut self, step: StepId, choices: Choices) -> Flow {
        let is_match = step.index < self.trace.steps[step.rank].len();
        let site = if is_match { self.trace.step(step).site } else { self.ranks[step.rank].site };
        match self.pick(step, site, choices)? {
            Some(choice) if is_match => self.end_receive(step, choice),
            Some(choice) => self.end_wait(step.rank, choice),
            None => {}
        }
        Ok(())
    }

    /// Asks the guide, and records the decision. `None` if it is put off.
    fn pick(&mut self, step: StepId, site: CallSite, choices: Choices) -> Flow<Option<Choice>> {
        let digest = self.ranks.iter().fold(0, |all: u64, rank| all.rotate_left(1) ^ rank.digest);
        let mark = self.guide.marks.0.get(&step).copied().filter(|mark| choices.contains(mark));
        let taken = match self
            .guide
            .deviations
            .pop_if(|next| next.decision == self.trace.decisions.len())
        {
            Some(next)
                if next.digest != digest
                    || next.choice.is_some_and(|own| !choices.contains(&own)) =>
            {
                return Err(divergence());
            }
            Some(next) => next.choice,
            None => mark.or(Some(choices[0])),
        };
        let is_crash_point = choices[0] == Choice::Live;
        let asleep =
            self.asleep.get(&step).filter(|_| !is_crash_point).cloned().unwrap_or_default();
        if taken.is_none() {
            self.asleep.entry(step).or_default().extend(choices.iter().copied());
        }
        let is_marked =
            taken.is_some() && (mark.is_some() || taken != Some(choices[0]) || !asleep.is_empty());
        self.trace.time += 1;
        let (time, in_loop) = (self.trace.time, None);
        self.trace.decisions.push(Decision {
            step,
            site,
            time,
            choices,
            asleep,
            taken,
            is_marked,
            in_loop,
            digest,
        });
        Ok(taken)
    }

    fn push_step(&mut self, rank: Rank, action: Action) -> StepId {
        let (id, RankState { site, clock, .. }) = (self.trace.next_step(rank), &self.ranks[rank]);
        self.trace.time += 1;
        self.trace.steps[rank].push(Step {
            site: *site,
            time: self.trace.time,
            clock: clock.clone(),
            action,
        });
        id
    }

    fn mix_into_digest(&mut self, rank: Rank, what: impl Hash) {
        self.ranks[rank].digest = FxBuildHasher.hash_one((self.ranks[rank].digest, what));
    }

    /// Nothing uses its memory from here on.
    fn kill(&mut self, rank: Rank) {
        let state = &mut self.ranks[rank];
        (state.command, state.wait) = (None, None);
        state.memory.clear();
        if !std::mem::replace(&mut state.is_over, true) {
            self.subject.kill(
                rank,
                Error::new(ErrorKind::PeerLost, [rank], format!("rank {rank} crashed")),
            );
        }
    }
}

fn refusal(explanation: String) -> Ending {
    Ending::Refuted(None, Refutation::new(Flaw::Malformed, explanation))
}

fn divergence() -> Ending {
    let explanation =
        "the program is not deterministic: it acts differently when given the same answers";
    Ending::Refuted(None, Refutation::new(Flaw::Nondeterministic, explanation))
}
