use alloc::{sync::Arc, vec::Vec};

use crate::{
    Collective, Rank, Result,
    algorithms::Algorithm,
    call::Call,
    schedule::{Form, Group, Plan},
};

/// The plans that were used last, so that a repeated call does not plan again.
#[derive(Clone, Debug, Default)]
pub(super) struct PlanCache {
    /// The most recently used first.
    entries: Vec<Entry>,
}

#[derive(Clone, Debug)]
struct Entry {
    algorithm: &'static Algorithm,
    key: (Collective, Form, Rank, Group),
    plan: Arc<Plan>,
}

impl PlanCache {
    const CAPACITY: usize = 64;

    pub fn get(&mut self, call: &Call, me: Rank, size: usize) -> Result<Arc<Plan>> {
        let group = Group::new(size, call.root);
        let key = (call.collective, call.form, me, group);
        let is_it = |entry: &Entry| core::ptr::eq(entry.algorithm, call.algorithm) && entry.key == key;
        match self.entries.iter().position(is_it) {
            Some(0) => {}
            Some(index) => self.entries[..=index].rotate_right(1),
            None => {
                let plan = Arc::new(call.algorithm.plan(call.collective, call.form, me, group)?);
                self.entries.truncate(Self::CAPACITY - 1);
                self.entries.insert(0, Entry { algorithm: call.algorithm, key, plan });
            }
        }
        Ok(self.entries[0].plan.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::call::{Element, Layout, Operation};

    #[test]
    fn the_least_recently_used_plan_is_the_one_forgotten() {
        let call = Call {
            collective: Collective::Barrier,
            algorithm: Algorithm::named(Collective::Barrier, "dissemination").unwrap(),
            root: 0,
            form: Form::default(),
            element: Element::U8,
            width: 1,
            operation: Operation::None,
            layout: Layout::Even(0),
        };
        let mut cache = PlanCache::default();
        let (kept, forgotten) = (cache.get(&call, 0, 1).unwrap(), cache.get(&call, 0, 2).unwrap());
        for size in 3..2 * PlanCache::CAPACITY {
            cache.get(&call, 0, size).unwrap();
            assert!(Arc::ptr_eq(&kept, &cache.get(&call, 0, 1).unwrap()));
        }
        assert_eq!(cache.entries.len(), PlanCache::CAPACITY);
        assert!(!Arc::ptr_eq(&forgotten, &cache.get(&call, 0, 2).unwrap()));
    }
}
