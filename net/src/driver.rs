use std::{panic::resume_unwind, sync::Mutex};

use rankwise_core::{
    Error, ErrorKind, Result,
    driver::{Driver, Job},
};

use crate::engine::Engine;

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
        let poisoned = |_| Error::new(ErrorKind::Io, [], "an earlier call on this rank panicked");
        // SAFETY: unwinding poisons the lock, and a poisoned engine is only ever dropped.
        let outcome = unsafe { self.engine.lock().map_err(poisoned)?.run(job) };
        outcome.unwrap_or_else(|panic| resume_unwind(panic))
    }

    fn reject(&self, error: &Error) {
        if let Ok(mut engine) = self.engine.lock() {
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
