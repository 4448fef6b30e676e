//! Runs a scenario on a relay and its background thread, in each execution that `loom` finds.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use loom::thread::{self, JoinHandle};
use rankwise_core::driver::Patience;

use super::{
    engine::{Jobs, Outside, Pretend},
    relay::Relay,
};
use crate::bugs::{Bug, without_bugs};

#[derive(Clone)]
pub struct Stage {
    pub relay: Arc<Relay<Pretend, Arc<Outside>>>,
    pub outside: Arc<Outside>,
}

impl Stage {
    /// Runs `scenario`, then dismisses the background thread and waits for it to end.
    pub fn with_background<T>(scenario: impl FnOnce(&Self) -> T) -> T {
        let stage = Self::new();
        let background = stage.spawn(|stage| stage.relay.stand_by().unwrap());
        let outcome = scenario(&stage);
        without_bugs(|| {
            stage.relay.dismiss();
            background.join().unwrap();
        });
        outcome
    }

    pub fn new() -> Self {
        let engine = Pretend::default();
        let outside = engine.outside();
        Self { relay: Arc::new(Relay::new(engine, outside.clone())), outside }
    }

    pub fn spawn(&self, task: fn(&Self)) -> JoinHandle<()> {
        let stage = self.clone();
        thread::spawn(move || task(&stage))
    }

    pub fn visit<T>(&self, patience: Patience, step: impl Fn(&mut Pretend) -> T) -> T {
        let mut outcome = None;
        let step = |engine: &mut Pretend| outcome.replace(step(engine)).is_none();
        self.relay.drive(patience, step).unwrap();
        outcome.unwrap()
    }

    /// Starts `job` and leaves it running.
    pub fn start(&self, job: Jobs) {
        self.visit(Patience::None, |engine| engine.start(job));
    }

    /// A blocking call, which answers `answers` and returns when `job` has ended.
    pub fn call(&self, job: Jobs, answers: Jobs) {
        let mut has_ended = false;
        let step = |engine: &mut Pretend| {
            engine.start(job);
            engine.answer(answers);
            has_ended = engine.has_ended(job);
            has_ended
        };
        self.relay.drive(Patience::Endless, step).unwrap();
        assert!(has_ended, "a call has returned early");
    }
}

pub struct Claim {
    pub text: &'static str,
    /// How often a thread that could go on may be switched out. `None` is no bound.
    pub preemptions: Option<usize>,
    /// Returns whether this execution met the case that the claim is about.
    pub scenario: fn() -> bool,
}

impl Claim {
    pub fn holds(&self) {
        let (executions, telling) = self.explore();
        assert!(telling > 0, "no execution met the case of: {}", self.text);
        let bound = match self.preemptions {
            Some(most) => format!("within preemption bound {most}"),
            None => "with no bound on preemptions".into(),
        };
        verify::summarise(format_args!("{}: all {executions} loom executions {bound}", self.text));
    }

    pub fn catches(&self, bug: Bug, symptom: &str) {
        bug.is_caught(&[symptom], self.text, || self.explore());
    }

    fn explore(&self) -> (usize, usize) {
        let mut model = loom::model::Builder::new();
        // The environment could otherwise cut the search short without a word.
        (model.max_permutations, model.max_duration, model.checkpoint_file) = (None, None, None);
        (model.preemption_bound, model.max_branches) = (self.preemptions, 1000);
        let counts = Arc::new([AtomicUsize::new(0), AtomicUsize::new(0)]);
        let (shared, scenario) = (counts.clone(), self.scenario);
        model.check(move || _ = shared[usize::from(scenario())].fetch_add(1, Ordering::Relaxed));
        let [others, telling] = counts.each_ref().map(|count| count.load(Ordering::Relaxed));
        (others + telling, telling)
    }
}
