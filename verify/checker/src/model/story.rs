//! Runs one schedule at a time: to shorten a counterexample, to print it, and to replay it.

use rankwise_core::Rank;
use rustc_hash::FxHashSet;

use super::{
    Counterexample, Fault, Stall,
    node::{Content, Event, Packet, PacketId},
    search::alarms,
    system::{Move, State, System},
};
use crate::{Flaw, Refutation};

/// Separates what happens in a step from what follows from it. Only the first part is replayed.
const THEN: &str = ", and so ";

pub(super) type Step = (Rank, Event);

pub(super) struct Stage<'a> {
    pub system: System<'a>,
    pub stall: Stall,
    /// A run that has not ended after this many steps is left to the search and its budget.
    pub longest_run: usize,
}

/// One schedule, as far as it has got.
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
    pub fn tell(&mut self, steps: Vec<Step>) -> Counterexample {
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
        Counterexample { steps, refutation }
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
        let mut run = Run {
            state,
            taken: Vec::new(),
            seen: FxHashSet::from_iter([state]),
            matched: 0,
            alarms: Vec::new(),
        };
        let mut wanted = wanted.iter();
        while run.taken.len() < self.longest_run {
            let possible = self.possible(&mut run);
            let matching =
                |wanted| possible.iter().find(|&&step| is_match(self, run.state, step, wanted));
            let matched = wanted.find_map(matching);
            run.matched += usize::from(matched.is_some());
            let next = matched.or(possible.iter().find(|step| step.1 != Event::Strike));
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
        let events = |rank: Rank| {
            self.system.events(run.state[rank]).into_iter().map(move |event| (rank, event))
        };
        let mut steps: Vec<Step> = (0..self.system.context.size).flat_map(events).collect();
        if self.stall == Stall::FiresTimers && steps.iter().all(|step| step.1 == Event::Strike) {
            steps.extend(alarms(&self.system, run.state).first());
        }
        steps
    }

    fn take(&mut self, run: &mut Run, step @ (rank, event): Step) -> Result<(), Refutation> {
        if event == Event::Alarm {
            if run.alarms.is_empty() {
                run.alarms = alarms(&self.system, run.state);
            }
            run.alarms.remove(0);
        }
        run.taken.push((run.state, step));
        let made = self.system.step(run.state[rank], event).map_err(|flaw| (*flaw).clone())?;
        run.state = self.system.after(run.state, rank, made);
        if run.alarms.is_empty() && !run.seen.insert(run.state) {
            let since =
                run.taken.iter().position(|&(state, _)| state == run.state).unwrap_or(0) + 1;
            return Err(Refutation::new(
                Flaw::Livelock,
                format!("the steps from {since} on can repeat for ever"),
            ));
        }
        Ok(())
    }

    fn narrate(&mut self, state: State, step @ (rank, event): Step) -> String {
        let what = self.describe(state, step);
        let Ok(Move { target, sent }) = self.system.step(state[rank], event) else { return what };
        let calls = |site| {
            let live = self.system.node(site).live.iter();
            live.flat_map(|live| live.calls.iter().map(|(&call, memory)| (call, memory.signature)))
                .collect::<Vec<_>>()
        };
        let (before, after) = (calls(state[rank]), calls(target));
        let mut sequels = Vec::new();
        for (call, signature) in after.iter().filter(|call| !before.contains(call)) {
            sequels.extend(signature.map(|signature| format!("starts call {call}, {signature}")));
        }
        for packet in self.system.packets(sent) {
            if let Content::Frame(frame, ..) = &packet.content {
                sequels.push(format!("sends rank {} {frame}", packet.to));
            }
        }
        let live = self.system.node(target).live.as_ref();
        let ending = if live.is_some_and(|live| live.has_failed) { "fails" } else { "ends" };
        let ended = before.iter().filter(|call| event != Event::Strike && !after.contains(call));
        sequels.extend(ended.map(|(call, _)| format!("{ending} call {call}")));
        if event == Event::Proceed && live.is_none_or(|live| live.has_returned) {
            sequels.push("returns".into());
        }
        if sequels.is_empty() { what } else { format!("{what}{THEN}{}", sequels.join("; ")) }
    }

    fn describe(&self, state: State, (rank, event): Step) -> String {
        let packet = |id: PacketId| match &self.system.context.packets[id as usize] {
            Packet { from, content: Content::Frame(frame, ..), .. } => {
                format!("{frame} from rank {from}")
            }
            Packet { from, .. } => format!("word that rank {from} is gone"),
        };
        let what = match (event, self.system.context.fault) {
            (Event::Proceed, _) => "goes on".into(),
            (Event::Deliver(id), _) => format!("gets {}", packet(id)),
            (Event::Staged(id), _) => format!("has staged {}", packet(id)),
            (Event::Done(token), _) => {
                let live = self.system.node(state[rank]).live.as_ref();
                let step = live
                    .and_then(|live| live.endpoint.task(token))
                    .map(|task| task.step.to_string());
                let (index, step) = (token.step, step.unwrap_or_default());
                format!(
                    "completes step {index} (call {}, slice {}: {step})",
                    token.call.number, token.slice
                )
            }
            (Event::Strike, Fault::Crash(_)) => "crashes".into(),
            (Event::Strike, Fault::Freeze(_)) => "freezes".into(),
            (Event::Strike | Event::Alarm, _) => "hears its timer".into(),
        };
        format!("rank {rank} {what}")
    }
}
