//! Runs a program again and again, each time with one more choice changed.

use std::collections::{BTreeSet, VecDeque};

use indexmap::IndexMap;
use rankwise_core::{Error, Rank};
use rankwise_sim::shared::CallSite;
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::{
    findings::{self, Finding, tell},
    races::{Alternative, Kind, Races},
    run::{Ending, Record, Reductions, Run, Subject},
    schedule::{Choice, Deviation, Guide, Schedule},
    trace::{Decision, LoopId},
};
use crate::{
    cluster::{Counterexample, Coverage, Verdict},
    prover::{Flaw, Refutation},
};

pub const MOST_RANKS: usize = 64;
/// How many marks a story is tried without.
const MOST_SIMPLIFICATIONS: usize = 32;

/// What to search, and for how long.
#[derive(Clone, Debug)]
pub struct Bounds {
    pub ranks: usize,
    pub crashes: usize,
    pub states: usize,
    pub runs: usize,
}

impl Bounds {
    pub fn of(ranks: usize) -> Self {
        Self { ranks, crashes: 0, states: 10_000_000, runs: usize::MAX }
    }
}

/// A run that differs from its parent by one deviation. The first has neither.
struct Branch {
    parent: usize,
    deviation: Option<Deviation>,
    depth: u32,
    in_loop: Option<LoopChange>,
}

/// A choice at one poll that only changes how often its loop goes round. In an endless loop each is tried once.
type LoopChange = (LoopId, CallSite, Option<Choice>);

pub struct Search<'a> {
    subject: &'a mut dyn Subject,
    bounds: Bounds,
    reductions: Reductions,
    branches: Vec<Branch>,
    /// The branches that have yet to run, by kind, each with how many of that kind have run.
    frontier: IndexMap<Kind, (VecDeque<usize>, usize), FxBuildHasher>,
    /// The decisions that a branch puts off, each by the branch that first met it.
    races: FxHashSet<(usize, usize)>,
    endless_loops: FxHashSet<LoopId>,
    tried_in_loops: FxHashSet<LoopChange>,
    pub coverage: Coverage,
}

impl<'a> Search<'a> {
    pub fn new(subject: &'a mut dyn Subject, bounds: Bounds) -> Result<Self, Error> {
        if !(1..=MOST_RANKS).contains(&bounds.ranks) {
            return Err(Error::invalid(format!(
                "the explorer takes 1 to {MOST_RANKS} ranks, not {}",
                bounds.ranks
            )));
        }
        let (reductions, frontier, races, endless_loops, tried_in_loops, coverage) =
            Default::default();
        let branches = vec![Branch { parent: 0, deviation: None, depth: 0, in_loop: None }];
        Ok(Self {
            subject,
            bounds,
            reductions,
            branches,
            frontier,
            races,
            endless_loops,
            tried_in_loops,
            coverage,
        })
    }

    /// Searches until a finding or the end of the budget. `progress` is called after each run.
    pub fn explore(&mut self, mut progress: impl FnMut()) -> Verdict {
        let first = self.make(Guide::default());
        if let Some(counterexample) = self.judge(&first) {
            return verdict_of(counterexample);
        }
        let mut next = Some(0);
        while let Some(branch) = next {
            let record = self.run_branch(branch);
            let repeated = (0..self.bounds.ranks)
                .find(|&rank| branch == 0 && record.digests[rank] != first.digests[rank]);
            if let Some(rank) = repeated {
                let explanation = format!(
                    "the program is not deterministic: rank {rank} acts differently when given the same answers"
                );
                return Verdict::Refuted(Counterexample::new(
                    Vec::new(),
                    Refutation::new(Flaw::Nondeterministic, explanation),
                ));
            }
            if let Some(counterexample) = self.judge(&record) {
                return verdict_of(counterexample);
            }
            progress();
            if self.coverage.states > self.bounds.states || self.coverage.runs >= self.bounds.runs {
                break;
            }
            next = self.next_branch();
        }
        self.conclude()
    }

    /// Makes every run, whatever it finds, and returns whether any can deadlock. After each that is not
    /// redundant, `note` is told which ranks have crashed.
    pub fn survey(&mut self, mut note: impl FnMut(&[Rank])) -> bool {
        let (mut next, mut can_deadlock) = (Some(0), false);
        while let Some(branch) = next {
            let record = self.run_branch(branch);
            if !matches!(record.ending, Ending::Redundant) {
                note(&Vec::from_iter(
                    (0..self.bounds.ranks).filter(|&rank| record.trace.has_crashed(rank)),
                ));
                can_deadlock |= !matches!(record.ending, Ending::Finished)
                    || self.unbuffered_deadlock(&record).is_some();
            }
            next = self.next_branch();
        }
        can_deadlock
    }

    /// Makes the plainest run, to compare results with, and then that of `schedule`. Returns all steps of that.
    pub fn replay(&mut self, schedule: &Schedule) -> (Vec<String>, Result<(), Counterexample>) {
        if !schedule.0.is_empty() {
            let plainest = self.make(Guide::default());
            findings::judge(&plainest, self.subject);
        }
        self.follow(schedule)
    }

    /// The same without the plainest run.
    pub fn follow(&mut self, schedule: &Schedule) -> (Vec<String>, Result<(), Counterexample>) {
        let crashes = schedule.0.values().filter(|mark| matches!(mark, Choice::Crash { .. }));
        self.bounds.crashes = self.bounds.crashes.max(crashes.count());
        let record = self.make(Guide { marks: schedule.clone(), ..Guide::default() });
        let outcome = self.find(&record).map_or(Ok(()), |(counterexample, _)| Err(counterexample));
        (tell(&record.trace, None, self.subject), outcome)
    }

    fn make(&mut self, guide: Guide) -> Record {
        Run::make(self.subject, &mut self.reductions, self.bounds.ranks, self.bounds.crashes, guide)
    }

    /// Makes the run of a branch, and adds those that come of it.
    fn run_branch(&mut self, branch: usize) -> Record {
        // Each branch on the way from the first, with its deviation, last first.
        let path = Vec::from_iter(std::iter::successors(Some(branch), |&at| {
            (at > 0).then(|| self.branches[at].parent)
        }));
        let deviations = Vec::from_iter(path.iter().filter_map(|&at| self.branches[at].deviation));
        let record = self.make(Guide { deviations: deviations.clone(), ..Guide::default() });
        let (decisions, last) =
            (&record.trace.decisions, deviations.first().map(|last| last.decision));
        let shared_time =
            last.and_then(|last| decisions.get(last)).map_or(0, |decision| decision.time);
        self.coverage.runs += 1;
        self.coverage.states += record.trace.time - shared_time;
        self.endless_loops.extend(record.endless_loops.iter().map(|&(id, _)| id));
        // Where it has let a loop spin for ever, its parent has the same future. Only polls on the way are new.
        let spun = record.endless_loops.iter().find(|&&(_, decision)| Some(decision) == last);
        let mut sites = FxHashSet::default();
        let mut is_new = |index: usize, decision: &Decision| {
            spun.is_none_or(|&(id, start)| {
                index > start && decision.in_loop == Some(id) && sites.insert(decision.site)
            })
        };
        let races = Races::new(&record.trace);
        for (index, decision) in decisions.iter().enumerate() {
            if !is_new(index, decision) {
                continue;
            }
            let owner = path[deviations.partition_point(|deviation| deviation.decision >= index)];
            let race = races.race(decision).filter(|_| self.races.insert((owner, index)));
            let others = (owner == branch).then(|| races.others(decision)).into_iter().flatten();
            for alternative in race.into_iter().chain(others) {
                self.add_branch(owner, index, decision, alternative);
            }
        }
        record
    }

    fn add_branch(&mut self, parent: usize, index: usize, at: &Decision, other: Alternative) {
        let Alternative { choice, kind } = other;
        // Where a loop has begun to spin, it still matters which of its polls succeeds.
        let is_spin =
            at.choices.last() == Some(&Choice::Pending) && at.taken != Some(Choice::Pending);
        let in_loop = at.in_loop.filter(|_| !is_spin || choice == Some(Choice::Pending));
        self.frontier.entry(kind).or_default().0.push_back(self.branches.len());
        self.branches.push(Branch {
            parent,
            deviation: Some(Deviation { decision: index, choice, digest: at.digest }),
            depth: self.branches[parent].depth + 1,
            in_loop: in_loop.map(|id| (id, at.site, choice)),
        });
        self.coverage.states += 1;
    }

    fn is_needed(&self, branch: usize) -> bool {
        self.branches[branch].in_loop.is_none_or(|change @ (id, ..)| {
            !(self.endless_loops.contains(&id) && self.tried_in_loops.contains(&change))
        })
    }

    /// The oldest of the kind that has been tried least.
    fn next_branch(&mut self) -> Option<usize> {
        loop {
            let open = self.frontier.iter_mut().filter(|(_, (branches, _))| !branches.is_empty());
            let (_, (branches, tries)) =
                open.min_by_key(|(kind, (_, tries))| (*tries, !kind.crosses_rounds))?;
            let branch = branches.pop_front()?;
            *tries += 1;
            if self.is_needed(branch) {
                self.tried_in_loops.extend(self.branches[branch].in_loop);
                return Some(branch);
            }
        }
    }

    fn conclude(&mut self) -> Verdict {
        let left = self
            .frontier
            .values()
            .flat_map(|(branches, _)| branches)
            .filter(|&&branch| self.is_needed(branch));
        let depth = left.map(|&branch| self.branches[branch].depth as usize - 1).min();
        let sites = |which: fn(usize) -> bool| {
            FxHashSet::from_iter(
                self.frontier
                    .iter()
                    .filter(|(_, (_, tries))| which(*tries))
                    .map(|(kind, _)| kind.site),
            )
            .len()
        };
        let (racing_sites, varied_sites) = (sites(|_| true), sites(|tries| tries > 0));
        let loops = self.endless_loops.iter().filter_map(|id| self.subject.locate(id.site));
        let endless_loops = loops.collect::<BTreeSet<_>>().into_iter().collect();
        let coverage =
            Coverage { depth, racing_sites, varied_sites, endless_loops, ..self.coverage.clone() };
        if depth.is_none() && coverage.states <= self.bounds.states {
            Verdict::Proved(coverage)
        } else {
            Verdict::Incomplete(coverage)
        }
    }

    /// The shortest story that it finds of what is wrong with a run.
    fn judge(&mut self, record: &Record) -> Option<Counterexample> {
        let (mut best, mut fewest) = self.find(record)?;
        for step in Vec::from_iter(fewest.0.keys().copied().take(MOST_SIMPLIFICATIONS)) {
            let mut marks = fewest.clone();
            marks.0.remove(&step);
            let simpler = self.make(Guide { marks, ..Guide::default() });
            let is_better = |(other, marks): &Told| {
                other.flaw() == best.flaw() && marks.0.len() < fewest.0.len()
            };
            (best, fewest) = self.find(&simpler).filter(is_better).unwrap_or((best, fewest));
        }
        Some(best)
    }

    fn find(&mut self, record: &Record) -> Option<Told> {
        let finding = findings::judge(record, self.subject);
        finding
            .map(|finding| self.tell(record, finding))
            .or_else(|| self.unbuffered_deadlock(record))
    }

    /// One that needs a polling loop to be endless takes a run in which that is seen.
    fn unbuffered_deadlock(&mut self, record: &Record) -> Option<Told> {
        let mut bounded = Vec::new();
        loop {
            let finding = findings::without_buffering(record, &bounded, self.subject)?;
            if finding.spins.is_empty() {
                return Some(self.tell(record, finding));
            }
            let (mut marks, known) = (marks_of(record), marks_of(record));
            marks.0.extend(finding.spins.iter().map(|&step| (step, Choice::Pending)));
            let rerun = self.make(Guide { marks, ..Guide::default() });
            let confirmed =
                (marks_of(&rerun) != known).then(|| self.unbuffered_deadlock(&rerun)).flatten();
            if confirmed.is_some() {
                return confirmed;
            }
            bounded.extend(finding.spins);
        }
    }

    fn tell(&self, record: &Record, finding: Finding) -> Told {
        let (steps, marks) =
            (tell(&record.trace, Some(&finding.last_steps), self.subject), marks_of(record));
        let (schedule, runs) = (marks.to_string(), self.coverage.runs.max(1));
        (Counterexample { schedule, runs, ..Counterexample::new(steps, finding.refutation) }, marks)
    }
}

/// A finding as a story, and the marks in that.
type Told = (Counterexample, Schedule);

fn marks_of(record: &Record) -> Schedule {
    let marked = record.trace.decisions.iter().filter(|decision| decision.is_marked);
    Schedule(marked.filter_map(|decision| Some((decision.step, decision.taken?))).collect())
}

pub(super) fn verdict_of(counterexample: Counterexample) -> Verdict {
    match counterexample.flaw() {
        Flaw::Malformed => Verdict::Refused(Error::invalid(counterexample.refutation.to_string())),
        _ => Verdict::Refuted(counterexample),
    }
}
