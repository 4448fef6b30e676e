//! A move changes one rank, so states share the others, and what a rank does is worked out once.

use std::{
    cell::RefCell,
    cmp::Ordering,
    collections::HashMap,
    hash::{Hash, Hasher},
    ops::Deref,
    rc::Rc,
};

use rankwise_check::fingerprint;

/// A value that is compared, sorted and hashed by its fingerprint.
#[derive(Clone, Debug)]
pub struct Shared<T> {
    fingerprint: u128,
    value: Rc<T>,
}

impl<T: Hash> Shared<T> {
    pub fn new(value: T) -> Self {
        Self { fingerprint: fingerprint(&value), value: Rc::new(value) }
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> Hash for Shared<T> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.fingerprint.hash(hasher);
    }
}

impl<T> Ord for Shared<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.fingerprint.cmp(&other.fingerprint)
    }
}

impl<T> PartialOrd for Shared<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> PartialEq for Shared<T> {
    fn eq(&self, other: &Self) -> bool {
        self.fingerprint == other.fingerprint
    }
}

impl<T> Eq for Shared<T> {}

/// Remembers what became of each value after each event, and what it answered.
pub struct Memo<T, E, A>(RefCell<HashMap<(u128, E), Sequel<T, A>>>);

type Sequel<T, A> = (Shared<T>, A);

impl<T: Clone + Hash, E: Eq + Hash, A: Clone> Memo<T, E, A> {
    pub fn new() -> Self {
        Self(RefCell::default())
    }

    /// `change` must depend only on the value and on `event`.
    pub fn apply(&self, value: &mut Shared<T>, event: E, change: impl FnOnce(&mut T) -> A) -> A {
        let mut known = self.0.borrow_mut();
        let (next, answer) = known.entry((value.fingerprint, event)).or_insert_with(|| {
            let mut next = T::clone(value);
            let answer = change(&mut next);
            (Shared::new(next), answer)
        });
        value.clone_from(next);
        answer.clone()
    }
}

/// A collection without order: it is kept sorted, so that equal ones hash alike.
#[derive(Clone, Hash)]
pub struct Bag<T>(Vec<T>);

impl<T: Ord> Bag<T> {
    pub fn new() -> Self {
        Self(Vec::new())
    }

    pub fn insert(&mut self, item: T) {
        self.0.insert(self.0.partition_point(|other| *other < item), item);
    }

    pub fn remove(&mut self, item: &T) {
        self.0.remove(self.0.binary_search(item).expect("only what is there is taken"));
    }

    pub fn retain(&mut self, stays: impl FnMut(&T) -> bool) {
        self.0.retain(stays);
    }
}

impl<T> Deref for Bag<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}
