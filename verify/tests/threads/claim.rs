//! Runs a scenario in each execution that `loom` finds.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use crate::bugs::Bug;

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
