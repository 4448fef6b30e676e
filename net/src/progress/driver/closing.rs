//! How a rank leaves its job: when the last communicator is dropped, or else when the process exits.
//!
//! Requests that are still running must complete if the program succeeds, however late their peers
//! are, and must not hold it up if it fails. A drop seldom knows which. So the background thread does
//! the closing, the drop waits for it for a while, and an exit with status 0 waits for the rest.

use std::{
    io,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
        mpsc,
        mpsc::{Receiver, RecvTimeoutError},
    },
    thread,
    thread::JoinHandle,
    time::Duration,
};

use rankwise_core::{Error, ErrorKind, proto::Event, runtime::Patience};

use super::{Mark, NetDriver};
use crate::{
    os::{ExitHook, exit},
    progress::{
        engine::NetEngine,
        lock::{Engine, ProgressLock},
    },
};

/// How long a program that has failed, or may have, waits for its peers.
const GRACE: Duration = Duration::from_secs(2);

/// What callers, the background thread and the exit all drive.
pub(super) struct Shared {
    pub lock: ProgressLock<NetEngine, mio::Waker>,
    is_dropped: AtomicBool,
}

impl Shared {
    pub fn new(lock: ProgressLock<NetEngine, mio::Waker>) -> Arc<Self> {
        let shared = Arc::new(Self { lock, is_dropped: AtomicBool::new(false) });
        exit::register(Arc::downgrade(&shared) as _);
        shared
    }

    /// Completes what is running, and delivers what was sent. A broken engine has nothing left.
    fn close(&self) {
        let _ = self.lock.drive(Patience::Endless, |engine| !engine.runtime().is_running());
        let _ = self.lock.drive(Patience::None, |engine| {
            engine.close();
            true
        });
    }
}

impl ExitHook for Shared {
    fn on_exit(&self, has_failed: bool) {
        let mark = Mark::new(true);
        if mark.was_driving {
            return;
        }
        if self.is_dropped.load(Ordering::Relaxed) {
            if !has_failed {
                return self.close();
            }
            let _ = self.lock.drive(Patience::None, |engine| {
                engine.end_ucx();
                true
            });
            return;
        }
        let _ = self.lock.drive(Patience::None, |engine| {
            if has_failed {
                engine.linger = engine.linger.min(GRACE);
            }
            engine.runtime().handle_in_turn(Event::LeaveAll);
            engine.flush();
            // To go in the middle of a call is a crash.
            if !engine.runtime().is_running() {
                engine.close();
            }
            engine.end_ucx();
            true
        });
    }
}

/// The thread that drives while no caller does, and closes once it is dismissed.
pub(super) struct Background {
    thread: JoinHandle<()>,
    /// It disconnects when the thread ends. The lock only makes it `Sync`.
    ended: Mutex<Receiver<()>>,
}

impl Background {
    pub fn spawn(shared: Arc<Shared>) -> io::Result<Self> {
        let (running, ended) = mpsc::channel();
        let thread = thread::Builder::new().name("rankwise".into()).spawn(move || {
            let (_running, _mark) = (running, Mark::new(true));
            // Callers find out for themselves if the engine is broken.
            let _ = shared.lock.stand_by();
            shared.close();
        })?;
        Ok(Self { thread, ended: Mutex::new(ended) })
    }

    /// Waits for its end, or until `timeout` if there is one.
    fn join(self, timeout: Option<Duration>) {
        // The buffers of a dropped request can hold the last communicator, and so end up here.
        if self.thread.thread().id() == thread::current().id() {
            return;
        }
        if let (Some(timeout), Ok(ended)) = (timeout, self.ended.into_inner())
            && ended.recv_timeout(timeout) == Err(RecvTimeoutError::Timeout)
        {
            return tracing::debug!("peers are late, so leaving goes on in the background");
        }
        let _ = self.thread.join();
    }
}

impl Drop for NetDriver {
    fn drop(&mut self) {
        if !self.origin.is_here() {
            // The thread is the parent's, and its hold on the engine keeps that from being dropped.
            return std::mem::forget(self.background.take());
        }
        if thread::panicking() {
            let message = format!("rank {} panicked", self.rank);
            let _ =
                self.handle(Event::Abort(Error::new(ErrorKind::PeerLost, [self.rank], message)));
        }
        let _ = self.handle(Event::LeaveAll);
        let may_defer = exit::may_defer();
        if !may_defer {
            // Unlike the background thread, this one heeds an interruption.
            let _ = self.drive_engine(Patience::Endless, |engine| !engine.runtime().is_running());
        }
        self.shared.is_dropped.store(true, Ordering::Relaxed);
        self.shared.lock.dismiss();
        if let Some(background) = self.background.take() {
            background.join(may_defer.then_some(GRACE));
        }
    }
}
