//! Says goodbye for a process that calls `exit` without dropping its communicators, so that its peers
//! do not take it for a crash.

use std::{
    process,
    sync::{Mutex, Once, PoisonError, Weak},
};

/// Something to be done before the process ends.
pub(crate) trait Farewell: Send + Sync {
    fn bid(&self);
}

/// Each with the process that it belongs to, as a forked child has copies but not the threads.
static FAREWELLS: Mutex<Vec<(u32, Weak<dyn Farewell>)>> = Mutex::new(Vec::new());

pub(crate) fn register(farewell: Weak<dyn Farewell>) {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| crate::os::at_exit(bid_all));
    let mut farewells = FAREWELLS.lock().unwrap_or_else(PoisonError::into_inner);
    farewells.retain(|(_, farewell)| farewell.strong_count() > 0);
    farewells.push((process::id(), farewell));
}

extern "C" fn bid_all() {
    let Ok(farewells) = FAREWELLS.try_lock() else { return };
    let own = farewells.iter().filter(|(owner, _)| *owner == process::id());
    own.filter_map(|(_, farewell)| farewell.upgrade()).for_each(|farewell| farewell.bid());
}
