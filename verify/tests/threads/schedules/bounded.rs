//! A depth-first search of all schedules with few preemptions. `shuttle`'s own has no such bound.

use shuttle::scheduler::{Schedule, Scheduler, Task, TaskId};

pub struct Bounded {
    most_preemptions: usize,
    /// For each step of this schedule, which of how many choices it takes.
    path: Vec<(usize, usize)>,
    has_begun: bool,
    step: usize,
    preemptions: usize,
}

impl Bounded {
    pub fn new(most_preemptions: usize) -> Self {
        Self { most_preemptions, path: Vec::new(), has_begun: false, step: 0, preemptions: 0 }
    }
}

impl Scheduler for Bounded {
    fn new_execution(&mut self) -> Option<Schedule> {
        if std::mem::replace(&mut self.has_begun, true) {
            while self.path.pop_if(|(taken, choices)| *taken + 1 == *choices).is_some() {}
            self.path.last_mut()?.0 += 1;
        }
        (self.step, self.preemptions) = (0, 0);
        Some(Schedule::new(0))
    }

    fn next_task(
        &mut self,
        runnable: &[&Task],
        current: Option<TaskId>,
        is_yielding: bool,
    ) -> Option<TaskId> {
        let ids = runnable.iter().map(|task| task.id());
        let current = ids.clone().find(|&id| Some(id) == current);
        // A thread that yields must give way if it can, or its spinning would never end.
        let staying = current.filter(|_| !is_yielding || runnable.len() == 1);
        let may_switch = staying.is_none() || self.preemptions < self.most_preemptions;
        let others = ids.filter(|&id| may_switch && Some(id) != current);
        let mut choices = staying.into_iter().chain(others);

        let count = choices.clone().count();
        if self.step == self.path.len() {
            self.path.push((0, count));
        }
        let (taken, expected) = self.path[self.step];
        assert_eq!(count, expected, "the scenario depends on more than its schedule");
        self.step += 1;
        self.preemptions += usize::from(staying.is_some() && taken > 0);
        choices.nth(taken)
    }

    fn next_u64(&mut self) -> u64 {
        unreachable!("no scenario draws random numbers")
    }
}

#[test]
fn it_finds_just_the_orders_within_its_bound() {
    use std::{
        collections::BTreeSet,
        sync::{Arc, Mutex},
    };

    let orders = |most_preemptions| {
        let seen = Arc::new(Mutex::new(BTreeSet::new()));
        let shared = seen.clone();
        shuttle::Runner::new(Bounded::new(most_preemptions), Default::default()).run(move || {
            let order = shuttle::sync::Mutex::new(String::new());
            super::job::together(['a', 'b'], |name| {
                (0..2).for_each(|_| order.lock().unwrap().push(name));
            });
            shared.lock().unwrap().insert(order.into_inner().unwrap());
        });
        Vec::from_iter(seen.lock().unwrap().clone())
    };
    assert_eq!(orders(0), ["aabb"]);
    assert_eq!(orders(1), ["aabb", "abba", "bbaa"]);
    assert_eq!(orders(2), ["aabb", "abab", "abba", "baab", "bbaa"]);
    assert_eq!(orders(3), ["aabb", "abab", "abba", "baab", "baba", "bbaa"]);
}
