use crate::{
    plan::{Algorithm, Call, Form, Hosts, Plan, Steps},
    prelude::*,
};

/// The plans that were used last, so that a repeated call does not plan again.
#[derive(Clone, Debug, Default)]
pub(crate) struct PlanCache {
    /// The most recently used first.
    entries: Vec<Entry>,
}

/// What the plans of the endpoints of one simulation have in common.
#[derive(Default)]
pub struct SharedPlans {
    /// Rank 0's, for symmetric algorithms.
    symmetric: PlanCache,
    steps: Vec<Arc<Steps>>,
}

#[derive(Clone, Debug)]
struct Entry {
    algorithm: &'static Algorithm,
    key: (Collective, Form, Rank, Group),
    plan: Plan,
}

impl PlanCache {
    const CAPACITY: usize = 64;

    /// The plan of `me`. It shares what it can with those in `common`.
    #[inline]
    pub(crate) fn get(
        &mut self,
        call: &Call,
        me: Rank,
        size: usize,
        common: Option<&mut SharedPlans>,
        hosts: &dyn Fn() -> Option<Arc<Hosts>>,
    ) -> Result<&Plan> {
        let &Call { algorithm, collective, form, root, .. } = call;
        let key = (collective, form, me, Group::new(size, root));
        let is_it = |entry: &Entry| core::ptr::eq(entry.algorithm, algorithm) && entry.key == key;
        match self.entries.iter().position(is_it) {
            Some(0) => {}
            Some(index) => self.entries[..=index].rotate_right(1),
            None => {
                let own = || {
                    let hosts = algorithm.is_node_aware().then(hosts).flatten();
                    algorithm.plan_on(hosts, collective, form, me, key.3)
                };
                let plan = match common {
                    Some(common) if algorithm.is_symmetric() => common
                        .symmetric
                        .get(call, 0, size, None, hosts)?
                        .turned(collective, form, me),
                    Some(common) => own()?.shared(&mut common.steps),
                    None => own()?,
                };
                self.entries.truncate(Self::CAPACITY - 1);
                self.entries.reserve_exact(1);
                self.entries.insert(0, Entry { algorithm, key, plan });
            }
        }
        Ok(&self.entries[0].plan)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        op::Operation,
        plan::{Direction, Layout},
        types::Element,
    };

    #[test]
    fn a_plan_that_shares_its_steps_is_the_same_plan() {
        let (mut known, mut plans) = (Vec::new(), 0);
        for (algorithm, size) in Algorithm::all().iter().flat_map(|one| [(one, 13), (one, 64)]) {
            let collective = algorithm.collective();
            for (form, me) in
                Form::all(collective).flat_map(|form| (0..size).map(move |me| (form, me)))
            {
                let own = algorithm.plan(collective, form, me, Group::new(size, 0)).unwrap();
                let shared = own.clone().shared(&mut known);
                assert!(own.steps().eq(shared.steps()), "{algorithm:?}, rank {me} of {size}");
                assert_eq!(distinct(own.peers()), distinct(shared.peers()));
                for (peer, way) in
                    (0..size).flat_map(|at| [(at, Direction::In), (at, Direction::Out)])
                {
                    assert_eq!(own.messages(peer, way), shared.messages(peer, way));
                }
                plans += usize::from(own.blocks() == 1);
            }
        }
        assert!((1..plans / 10).contains(&known.len()), "{plans} plans, {} kinds", known.len());
    }

    #[test]
    fn the_least_recently_used_plan_is_the_one_forgotten() {
        let call = Call {
            collective: Collective::Barrier,
            algorithm: Algorithm::named(Collective::Barrier, "dissemination").unwrap(),
            root: 0,
            form: Form::default(),
            on_device: false,
            element: Element::U8,
            width: 1,
            operation: Operation::None,
            layout: Layout::Even(0),
        };
        let mut cache = PlanCache::default();
        for size in 2..=2 * PlanCache::CAPACITY {
            cache.get(&call, 0, size, None, &|| None).unwrap();
            cache.get(&call, 0, 1, None, &|| None).unwrap();
        }
        let sizes: Vec<usize> = cache.entries.iter().map(|entry| entry.key.3.size()).collect();
        let recent = (PlanCache::CAPACITY + 2..=2 * PlanCache::CAPACITY).rev();
        assert_eq!(sizes, core::iter::once(1).chain(recent).collect::<Vec<_>>());
    }
}
