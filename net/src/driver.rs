use std::{cell::Cell, panic::resume_unwind, sync::Mutex};

use rankwise_core::{
    Error, ErrorKind, Result,
    driver::{Driver, Job},
};

use crate::engine::Engine;

thread_local! {
    /// Whether this thread is in a call, and so would wait for itself if an operator made another.
    static IS_IN_CALL: Cell<bool> = const { Cell::new(false) };
}

/// Lets the calling thread drive the engine, one call at a time.
pub(crate) struct NetDriver {
    engine: Mutex<Engine>,
}

impl NetDriver {
    pub fn new(engine: Engine) -> Self {
        Self { engine: Mutex::new(engine) }
    }
}

impl Driver for NetDriver {
    fn run(&self, job: Job<'_>) -> Result<()> {
        if IS_IN_CALL.replace(true) {
            return Err(Error::invalid("an operator cannot make calls of its own"));
        }
        let poisoned = |_| Error::new(ErrorKind::Io, [], "an earlier call on this rank panicked");
        // SAFETY: unwinding poisons the lock, and a poisoned engine is only ever dropped.
        let outcome = self.engine.lock().map(|mut engine| unsafe { engine.run(job) });
        IS_IN_CALL.set(false);
        outcome.map_err(poisoned)?.unwrap_or_else(|panic| resume_unwind(panic))
    }

    fn reject(&self, error: &Error) {
        if !IS_IN_CALL.get()
            && let Ok(mut engine) = self.engine.lock()
        {
            engine.reject(error);
        }
    }
}

impl Drop for NetDriver {
    fn drop(&mut self) {
        if let Ok(engine) = self.engine.get_mut() {
            engine.close();
        }
    }
}
