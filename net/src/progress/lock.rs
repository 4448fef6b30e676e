//! How threads take turns at driving one engine.
//!
//! Whoever holds the lock drives for everyone. A caller that finds it taken becomes a *contender*, and
//! the holder steps aside and *follows*: it sleeps until there is news or the next one leaves. So a lone
//! caller pays for one lock and wakes nobody. The background thread drives only while something is
//! running and no caller is.

use std::{
    sync::{PoisonError, TryLockError},
    time::Duration,
};

use rankwise_core::runtime::Patience;

use super::sync::{AtomicBool, AtomicUsize, Condvar, Mutex, MutexGuard, Ordering, fence};

/// How often the background thread looks for notices and pings while nothing is running.
pub(crate) const LONG_NAP: Duration = Duration::from_millis(25);
/// How often it looks whether it is needed while something is. Callers need not wake it meanwhile.
pub(crate) const SHORT_NAP: Duration = Duration::from_micros(250);
/// Each look takes the core from a caller, so naps double up to this while callers keep driving.
const LONGEST_SHORT_NAP: Duration = Duration::from_millis(4);
/// It goes back to long naps after this many callers in a row have left nothing running.
const CALM_VISITS: u32 = 64;

/// What the threads drive.
pub(crate) trait Engine {
    /// Sets going what a step has started.
    fn flush(&mut self);

    /// Takes in what has arrived, and looks at the clock.
    fn glance(&mut self);

    /// Moves what can be moved. False if it is time to sleep, which with `may_spin` is not at once.
    fn work(&mut self, may_spin: bool) -> bool;

    /// Blocks until something arrives or is due, or until the [`Doorbell`] rings or has rung.
    fn sleep(&mut self);

    /// Whether anything that a caller may be waiting for has happened since this was last asked.
    fn take_wakeup(&mut self) -> bool;

    /// What has to be done, as a result, without the lock. It does not unwind.
    fn take_callbacks(&mut self) -> Option<impl FnOnce() + use<Self>>;

    /// How badly it needs driving once its callers have gone.
    fn demand(&self) -> Demand;
}

/// Ends an engine's sleep from another thread.
pub(crate) trait Doorbell {
    fn ring(&self);
}

/// What the background thread is asked for, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Demand {
    /// Nothing is running.
    None,
    /// Something is, and its caller may well be back in a moment.
    Soon,
    /// A task is waiting to be woken.
    Now,
}

/// A thread has panicked while driving, so the engine is never used again.
#[derive(Debug)]
pub(crate) struct Broken;

impl<T> From<PoisonError<T>> for Broken {
    fn from(_: PoisonError<T>) -> Self {
        Self
    }
}

pub(crate) struct ProgressLock<E, B> {
    locked: Mutex<Locked<E>>,
    /// How many threads are about to take the lock. While any is, its holder steps aside.
    contenders: AtomicUsize,
    /// The holder is in [`Engine::sleep`], or about to be.
    is_asleep: AtomicBool,
    bell: B,
    followers: Condvar,
    /// The background thread takes short naps. Written only under the lock.
    is_alert: AtomicBool,
    /// What it has been asked for since it last looked; `None` tells it to end.
    request: Mutex<Option<Demand>>,
    requested: Condvar,
}

struct Locked<E> {
    engine: E,
    followers: usize,
    /// How often followers have been called back.
    round: u64,
    /// A caller has driven since the background thread last looked.
    was_driven: bool,
    calm_visits: u32,
}

type Guard<'a, E> = MutexGuard<'a, Locked<E>>;

impl<E: Engine, B: Doorbell> ProgressLock<E, B> {
    pub fn new(engine: E, bell: B) -> Self {
        let locked = Locked { engine, followers: 0, round: 0, was_driven: false, calm_visits: 0 };
        Self {
            locked: Mutex::new(locked),
            contenders: AtomicUsize::new(0),
            is_asleep: AtomicBool::new(false),
            bell,
            followers: Condvar::new(),
            is_alert: AtomicBool::new(false),
            request: Mutex::new(Some(Demand::None)),
            requested: Condvar::new(),
        }
    }

    /// Tries `step` on the calling thread until it returns true, for as long as `patience` says.
    #[inline]
    pub fn drive(
        &self,
        patience: Patience,
        mut step: impl FnMut(&mut E) -> bool,
    ) -> Result<(), Broken> {
        let _on_panic = WakeOnPanic(&self.followers);
        let mut guard = self.enter()?;
        if patience == Patience::Glance {
            guard.was_driven = true;
            guard.engine.glance();
        }
        loop {
            let is_done = step(&mut guard.engine);
            guard.engine.flush();
            if is_done || patience != Patience::Endless {
                self.leave(guard);
                return Ok(());
            }
            guard = self.await_wakeup(guard)?;
        }
    }

    /// The life of the background thread, until [`Self::dismiss`].
    pub fn stand_by(&self) -> Result<(), Broken> {
        let mut short_nap = SHORT_NAP;
        while let Some(demand) = self.nap(short_nap)? {
            // A caller that holds the lock or wants it drives, and asks again as it leaves.
            let has_helped = self.contenders.load(Ordering::Relaxed) == 0
                && match self.locked.try_lock() {
                    Ok(guard) => self.take_over(guard, demand),
                    Err(TryLockError::WouldBlock) => false,
                    Err(TryLockError::Poisoned(_)) => return Err(Broken),
                };
            let is_new = has_helped || demand > Demand::None;
            short_nap = if is_new { SHORT_NAP } else { LONGEST_SHORT_NAP.min(2 * short_nap) };
        }
        Ok(())
    }

    /// Has the background thread end, as soon as nothing is running.
    pub fn dismiss(&self) {
        *self.request.lock().unwrap_or_else(PoisonError::into_inner) = None;
        self.requested.notify_one();
    }

    #[inline(always)]
    fn enter(&self) -> Result<Guard<'_, E>, Broken> {
        if let Ok(guard) = self.locked.try_lock() {
            return Ok(guard);
        }
        self.contenders.fetch_add(1, Ordering::Relaxed);
        // With the fence in `sleep`: either the holder sees this contender, or this sees it asleep.
        fence(Ordering::SeqCst);
        if self.is_asleep.load(Ordering::Relaxed) {
            self.bell.ring();
        }
        let guard = self.locked.lock();
        self.contenders.fetch_sub(1, Ordering::Relaxed);
        Ok(guard?)
    }

    /// Drives, or lets another, until a step may find something new.
    #[inline]
    fn await_wakeup<'a>(&'a self, mut guard: Guard<'a, E>) -> Result<Guard<'a, E>, Broken> {
        // Steps that always make news would otherwise keep the lock for ever. The news can wait.
        if self.contenders.load(Ordering::Relaxed) > 0 {
            return self.follow(guard);
        }
        loop {
            if guard.engine.take_wakeup() {
                self.call_followers(&mut guard);
                let Some(callbacks) = guard.engine.take_callbacks() else { return Ok(guard) };
                drop(guard);
                callbacks();
                return self.enter();
            }
            if self.contenders.load(Ordering::Relaxed) > 0 {
                return self.follow(guard);
            }
            guard.was_driven = true;
            if !guard.engine.work(true) {
                self.is_alert.store(false, Ordering::Relaxed);
                self.sleep(&mut guard);
            }
        }
    }

    fn follow<'a>(&'a self, mut guard: Guard<'a, E>) -> Result<Guard<'a, E>, Broken> {
        let round = guard.round;
        guard.followers += 1;
        while guard.round == round {
            guard = self.followers.wait(guard)?;
        }
        self.contenders.fetch_sub(1, Ordering::Relaxed);
        Ok(guard)
    }

    /// Makes contenders of all followers, so that each gets the lock before anyone settles down with it.
    #[inline]
    fn call_followers(&self, guard: &mut Guard<'_, E>) {
        if guard.followers > 0 {
            self.contenders.fetch_add(std::mem::take(&mut guard.followers), Ordering::Relaxed);
            guard.round += 1;
            self.followers.notify_all();
        }
    }

    fn sleep(&self, guard: &mut Guard<'_, E>) {
        self.is_asleep.store(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        if self.contenders.load(Ordering::Relaxed) == 0 {
            guard.engine.sleep();
        }
        self.is_asleep.store(false, Ordering::Relaxed);
    }

    #[inline(always)]
    fn leave(&self, mut guard: Guard<'_, E>) {
        self.call_followers(&mut guard);
        let (demand, was_alert) = (guard.engine.demand(), self.is_alert.load(Ordering::Relaxed));
        if demand > Demand::None || was_alert {
            guard.calm_visits = if demand > Demand::None { 0 } else { guard.calm_visits + 1 };
            self.is_alert.store(guard.calm_visits < CALM_VISITS, Ordering::Relaxed);
        }
        let must_alert = demand == Demand::Soon && !was_alert;
        // The background thread then takes a short nap first, in which this caller may come back.
        guard.was_driven |= must_alert;
        let callbacks = guard.engine.take_callbacks();
        drop(guard);
        if demand == Demand::Now || must_alert {
            self.request_help(demand);
        }
        callbacks.into_iter().for_each(|callbacks| callbacks());
    }

    fn request_help(&self, demand: Demand) {
        if let Some(asked) = &mut *self.request.lock().unwrap_or_else(PoisonError::into_inner) {
            *asked = demand.max(*asked);
        }
        self.requested.notify_one();
    }

    /// Returns what it has been asked for, or `None` if it is to end.
    fn nap(&self, short: Duration) -> Result<Option<Demand>, Broken> {
        let mut request = self.request.lock()?;
        if *request == Some(Demand::None) {
            let nap = if self.is_alert.load(Ordering::Relaxed) { short } else { LONG_NAP };
            request = self.requested.wait_timeout(request, nap)?.0;
        }
        Ok(request.as_mut().map(|asked| std::mem::replace(asked, Demand::None)))
    }

    /// Returns whether anything needed it.
    fn take_over(&self, mut guard: Guard<'_, E>, asked: Demand) -> bool {
        let _on_panic = WakeOnPanic(&self.followers);
        // Taking over from a caller that keeps coming back would only make it wait for the lock.
        let was_driven = std::mem::take(&mut guard.was_driven);
        if was_driven && asked != Demand::Now && self.is_alert.load(Ordering::Relaxed) {
            return false;
        }
        let is_needed = guard.engine.demand() > Demand::None;
        guard.engine.glance();
        while !guard.engine.take_wakeup()
            && guard.engine.demand() > Demand::None
            && self.contenders.load(Ordering::Relaxed) == 0
        {
            if !guard.engine.work(false) {
                self.sleep(&mut guard);
            }
        }
        let goes_on = guard.engine.demand() > Demand::None;
        self.is_alert.store(goes_on, Ordering::Relaxed);
        // A caller on the fast path never drives, and would lose the lock again after each command.
        let is_displaced = self.contenders.load(Ordering::Relaxed) > 0;
        self.leave(guard);
        if goes_on && !is_displaced {
            self.request_help(Demand::Soon);
        }
        is_needed
    }
}

/// A panic poisons the lock, which followers find out only if they are woken.
struct WakeOnPanic<'a>(&'a Condvar);

impl Drop for WakeOnPanic<'_> {
    #[inline]
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.notify_all();
        }
    }
}
