//! Runs one schedule at a time: to shorten a counterexample, to print it, and to replay it.

use rankwise_core::Rank;
use rustc_hash::FxHashSet;

use super::{
    explore::alarms,
    process::{Choice, InFlightId},
    scenario::Fault,
    system::{Move, State, System},
    verdict::Counterexample,
};
use crate::prover::{Flaw, Refutation};

/// Separates what happens in a step from what follows from it. Only the first part is replayed.
const THEN: &str = ", and so ";

pub(crate) type Step = (Rank, Choice);

pub(crate) struct Stage<'a> {
    pub(super) system: System<'a>,
    /// A run that has not ended after this many steps is left to the search and its budget.
    pub longest_run: usize,
}

/// One schedule, as far as it has got.
#[derive(Default)]
struct Run {
    state: State,
    /// Each step with the state before it.
    taken: Vec<(State, Step)>,
    seen: FxHashSet<State>,
    /// How many of the steps were wanted ones.
    matched: usize,
    /// The timers that have yet to fire in a stall.
    alarms: Vec<Step>,
}

impl Stage<'_> {
    /// Turns steps that lead to a flaw into a counterexample from which no step can be left out.
    pub(super) fn tell(&mut self, steps: Vec<Step>) -> Counterexample {
        let (mut run, outcome) = self.play(&steps);
        let mut refutation =
            outcome.expect_err("the steps that led the search to a flaw do so again");
        let mut index = run.taken.len().min(500);
        while index > 0 {
            index -= 1;
            let mut steps: Vec<Step> = run.taken.iter().map(|&(_, step)| step).collect();
            steps.remove(index);
            if let (shorter, Err(same)) = self.play(&steps)
                && same.flaw() == refutation.flaw()
                && shorter.taken.len() < run.taken.len()
            {
                (run, refutation) = (shorter, same);
                index = index.min(run.taken.len());
            }
        }
        let steps = run.taken.iter().map(|&(state, step)| self.narrate(state, step)).collect();
        Counterexample::new(steps, refutation)
    }

    /// Follows the numbered lines of `story` as far as they apply, then runs to the end. Returns
    /// how many applied.
    pub fn retell(&mut self, story: &str) -> Result<usize, Counterexample> {
        let lines = story.lines().filter_map(|line| line.trim().split_once(". "));
        let lines = lines.filter(|(number, _)| number.parse::<usize>().is_ok());
        let wanted: Vec<&str> =
            lines.map(|(_, line)| line.split(THEN).next().unwrap_or(line)).collect();
        if wanted.is_empty() && !story.is_empty() {
            return Err(Counterexample::misuse("the story has no numbered steps"));
        }
        let (run, outcome) =
            self.follow(&wanted, |stage, state, step, &line| stage.describe(state, step) == line);
        let matched = run.matched;
        outcome
            .map(|()| matched)
            .map_err(|_| self.tell(run.taken.into_iter().map(|(_, step)| step).collect()))
    }

    fn play(&mut self, steps: &[Step]) -> (Run, Result<(), Refutation>) {
        self.follow(steps, |_, _, step, &wanted| step == wanted)
    }

    /// Takes each wanted step that is possible when its turn comes, and then any, until the end.
    fn follow<W>(
        &mut self,
        wanted: &[W],
        is_match: impl Fn(&Self, State, Step, &W) -> bool,
    ) -> (Run, Result<(), Refutation>) {
        let state = self.system.start();
        let mut run = Run { state, seen: FxHashSet::from_iter([state]), ..Run::default() };
        let mut wanted = wanted.iter();
        while run.taken.len() < self.longest_run {
            let possible = self.possible(&mut run);
            let matching =
                |wanted| possible.iter().find(|&&step| is_match(self, run.state, step, wanted));
            let matched = wanted.find_map(matching);
            run.matched += usize::from(matched.is_some());
            let next = matched.or(possible.iter().find(|step| step.1 != Choice::Strike));
            let outcome = match next {
                Some(&step) => self.take(&mut run, step).map(|()| false),
                None => self.system.judge(run.state).map(|()| true),
            };
            if outcome != Ok(false) {
                return (run, outcome.map(|_| ()));
            }
        }
        (run, Ok(()))
    }

    fn possible(&self, run: &mut Run) -> Vec<Step> {
        if let Some(&alarm) = run.alarms.first() {
            return vec![alarm];
        }
        let choices = |rank: Rank| {
            self.system.choices(run.state[rank]).into_iter().map(move |choice| (rank, choice))
        };
        let mut steps: Vec<Step> = (0..self.system.context.size()).flat_map(choices).collect();
        if steps.iter().all(|step| step.1 == Choice::Strike) {
            steps.extend(alarms(&self.system, run.state).first());
        }
        steps
    }

    fn take(&mut self, run: &mut Run, step @ (rank, choice): Step) -> Result<(), Refutation> {
        if choice == Choice::Alarm {
            if run.alarms.is_empty() {
                run.alarms = alarms(&self.system, run.state);
            }
            run.alarms.remove(0);
        }
        run.taken.push((run.state, step));
        let made = self.system.step(run.state[rank], choice).map_err(|flaw| (*flaw).clone())?;
        run.state = self.system.after(run.state, rank, made);
        if run.alarms.is_empty() && !run.seen.insert(run.state) {
            let since =
                run.taken.iter().position(|&(state, _)| state == run.state).unwrap_or(0) + 1;
            let explanation = format!("the steps from {since} on can repeat for ever");
            return Err(Refutation::new(Flaw::Livelock, explanation));
        }
        Ok(())
    }

    fn narrate(&mut self, state: State, step @ (rank, choice): Step) -> String {
        let what = self.describe(state, step);
        let Ok(Move { target, sent }) = self.system.step(state[rank], choice) else { return what };
        let calls = |site| {
            let running = self.system.node(site).calls.running.iter();
            running.map(|(&call, memory)| (call, memory.signature)).collect::<Vec<_>>()
        };
        let (before, after) = (calls(state[rank]), calls(target));
        let mut sequels = Vec::new();
        for (call, signature) in after.iter().filter(|call| !before.contains(call)) {
            sequels.extend(signature.map(|signature| format!("starts call {call}, {signature}")));
        }
        for packet in self.system.packets(sent) {
            sequels.extend(packet.frame().map(|frame| format!("sends rank {} {frame}", packet.to)));
        }
        let process = self.system.node(target);
        let ending = if process.calls.has_failed { "fails" } else { "ends" };
        let ended = before.iter().filter(|call| choice != Choice::Strike && !after.contains(call));
        sequels.extend(ended.map(|(call, _)| format!("{ending} call {call}")));
        if choice == Choice::Proceed && (process.node.is_none() || process.calls.has_returned) {
            sequels.push("returns".into());
        }
        if sequels.is_empty() { what } else { format!("{what}{THEN}{}", sequels.join("; ")) }
    }

    fn describe(&self, state: State, (rank, choice): Step) -> String {
        let packet = |id: InFlightId| {
            let in_flight = &self.system.context.in_flight[id as usize];
            match in_flight.frame() {
                Some(frame) => format!("{frame} from rank {}", in_flight.from),
                None => format!("word that rank {} is gone", in_flight.from),
            }
        };
        let what = match (choice, self.system.context.scenario.fault) {
            (Choice::Proceed, _) => "goes on".into(),
            (Choice::Inline(room, _), _) => {
                let at_hand: String =
                    choice.arrivals().map(|id| format!(" and {}", packet(id))).collect();
                format!("goes on by the fast path, with room for {room} frames{at_hand}")
            }
            (Choice::Deliver(id), _) => format!("gets {}", packet(id)),
            (Choice::Staged(id), _) => format!("has staged {}", packet(id)),
            (Choice::Done(token), _) => {
                let live = self.system.node(state[rank]).node.as_ref();
                let step = live
                    .and_then(|live| live.endpoint.task(token))
                    .map(|task| task.step.to_string());
                let (index, step) = (token.step, step.unwrap_or_default());
                format!(
                    "completes step {index} (call {}, slice {}: {step})",
                    token.call.number, token.slice
                )
            }
            (Choice::Strike, Fault::Crash(_)) => "crashes".into(),
            (Choice::Strike, Fault::Freeze(_)) => "freezes".into(),
            (Choice::Strike | Choice::Alarm, _) => "hears its timer".into(),
        };
        format!("rank {rank} {what}")
    }
}
