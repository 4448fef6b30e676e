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

use rankwise_core::driver::Patience;

use super::sync::{AtomicBool, AtomicUsize, Condvar, Mutex, MutexGuard, Ordering, fence};

/// How often the background thread looks for notices and roll calls while nothing is running.
pub(crate) const LONG_NAP: Duration = Duration::from_millis(25);
/// How often it looks whether it is needed while something is. Callers need not wake it meanwhile.
pub(crate) const SHORT_NAP: Duration = Duration::from_micros(250);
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

    /// Blocks until something arrives or is due, or until the [`Bell`] rings or has rung.
    fn sleep(&mut self);

    /// Whether anything that a caller may be waiting for has happened since this was last asked.
    fn take_news(&mut self) -> bool;

    /// What has to be done, as a result, without the lock. It does not unwind.
    fn take_chores(&mut self) -> Option<impl FnOnce() + use<Self>>;

    /// How badly it needs driving once its callers have gone.
    fn demand(&self) -> Demand;
}

/// Ends an engine's sleep from another thread.
pub(crate) trait Bell {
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

pub(crate) struct Relay<E, B> {
    desk: Mutex<Desk<E>>,
    /// How many threads are about to take the lock. While any is, its holder steps aside.
    contenders: AtomicUsize,
    /// The holder is in [`Engine::sleep`], or about to be.
    is_asleep: AtomicBool,
    bell: B,
    followers: Condvar,
    /// The background thread takes short naps. Written only under the lock.
    is_alert: AtomicBool,
    /// What it has been asked for since it last looked; `None` tells it to end.
    summons: Mutex<Option<Demand>>,
    summoned: Condvar,
}

struct Desk<E> {
    engine: E,
    followers: usize,
    /// How often followers have been called back.
    round: u64,
    /// A caller has driven since the background thread last looked.
    was_driven: bool,
    calm_visits: u32,
}

type Turn<'a, E> = MutexGuard<'a, Desk<E>>;

impl<E: Engine, B: Bell> Relay<E, B> {
    pub fn new(engine: E, bell: B) -> Self {
        Self {
            desk: Mutex::new(Desk {
                engine,
                followers: 0,
                round: 0,
                was_driven: false,
                calm_visits: 0,
            }),
            contenders: AtomicUsize::new(0),
            is_asleep: AtomicBool::new(false),
            bell,
            followers: Condvar::new(),
            is_alert: AtomicBool::new(false),
            summons: Mutex::new(Some(Demand::None)),
            summoned: Condvar::new(),
        }
    }

    /// Does what [`Driver::drive`](rankwise_core::driver::Driver::drive) says, on the calling thread.
    #[inline]
    pub fn drive(
        &self,
        patience: Patience,
        mut step: impl FnMut(&mut E) -> bool,
    ) -> Result<(), Broken> {
        let _on_panic = WakeOnPanic(&self.followers);
        let mut turn = self.enter()?;
        if patience == Patience::Glance {
            turn.was_driven = true;
            turn.engine.glance();
        }
        loop {
            let is_done = step(&mut turn.engine);
            turn.engine.flush();
            if is_done || patience != Patience::Endless {
                self.leave(turn);
                return Ok(());
            }
            turn = self.await_news(turn)?;
        }
    }

    /// The life of the background thread, until [`Self::dismiss`].
    pub fn stand_by(&self) -> Result<(), Broken> {
        while let Some(demand) = self.nap()? {
            // A caller that holds the lock or wants it drives, and asks again as it leaves.
            if self.contenders.load(Ordering::Relaxed) == 0 {
                match self.desk.try_lock() {
                    Ok(turn) => self.take_over(turn, demand),
                    Err(TryLockError::WouldBlock) => {}
                    Err(TryLockError::Poisoned(_)) => return Err(Broken),
                }
            }
        }
        Ok(())
    }

    /// Has the background thread end, as soon as nothing is running.
    pub fn dismiss(&self) {
        *self.summons.lock().unwrap_or_else(PoisonError::into_inner) = None;
        self.summoned.notify_one();
    }

    #[inline(always)]
    fn enter(&self) -> Result<Turn<'_, E>, Broken> {
        if let Ok(turn) = self.desk.try_lock() {
            return Ok(turn);
        }
        self.contenders.fetch_add(1, Ordering::Relaxed);
        // With the fence in `sleep`: either the holder sees this contender, or this sees it asleep.
        fence(Ordering::SeqCst);
        if self.is_asleep.load(Ordering::Relaxed) {
            self.bell.ring();
        }
        let turn = self.desk.lock();
        self.contenders.fetch_sub(1, Ordering::Relaxed);
        Ok(turn?)
    }

    /// Drives, or lets another, until a step may find something new.
    #[inline]
    fn await_news<'a>(&'a self, mut turn: Turn<'a, E>) -> Result<Turn<'a, E>, Broken> {
        // Steps that always make news would otherwise keep the lock for ever. The news can wait.
        if self.contenders.load(Ordering::Relaxed) > 0 {
            return self.follow(turn);
        }
        loop {
            if turn.engine.take_news() {
                self.call_followers(&mut turn);
                let Some(chores) = turn.engine.take_chores() else { return Ok(turn) };
                drop(turn);
                chores();
                return self.enter();
            }
            if self.contenders.load(Ordering::Relaxed) > 0 {
                return self.follow(turn);
            }
            turn.was_driven = true;
            if !turn.engine.work(true) {
                self.is_alert.store(false, Ordering::Relaxed);
                self.sleep(&mut turn);
            }
        }
    }

    fn follow<'a>(&'a self, mut turn: Turn<'a, E>) -> Result<Turn<'a, E>, Broken> {
        let round = turn.round;
        turn.followers += 1;
        while turn.round == round {
            turn = self.followers.wait(turn)?;
        }
        self.contenders.fetch_sub(1, Ordering::Relaxed);
        Ok(turn)
    }

    /// Makes contenders of all followers, so that each gets the lock before anyone settles down with it.
    #[inline]
    fn call_followers(&self, turn: &mut Turn<'_, E>) {
        if turn.followers > 0 {
            self.contenders.fetch_add(std::mem::take(&mut turn.followers), Ordering::Relaxed);
            turn.round += 1;
            self.followers.notify_all();
        }
    }

    fn sleep(&self, turn: &mut Turn<'_, E>) {
        self.is_asleep.store(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        if self.contenders.load(Ordering::Relaxed) == 0 {
            turn.engine.sleep();
        }
        self.is_asleep.store(false, Ordering::Relaxed);
    }

    #[inline(always)]
    fn leave(&self, mut turn: Turn<'_, E>) {
        self.call_followers(&mut turn);
        let (demand, was_alert) = (turn.engine.demand(), self.is_alert.load(Ordering::Relaxed));
        if demand > Demand::None || was_alert {
            turn.calm_visits = if demand > Demand::None { 0 } else { turn.calm_visits + 1 };
            self.is_alert.store(turn.calm_visits < CALM_VISITS, Ordering::Relaxed);
        }
        let chores = turn.engine.take_chores();
        drop(turn);
        if demand == Demand::Now || (demand == Demand::Soon && !was_alert) {
            self.summon(demand);
        }
        chores.into_iter().for_each(|chores| chores());
    }

    fn summon(&self, demand: Demand) {
        if let Some(asked) = &mut *self.summons.lock().unwrap_or_else(PoisonError::into_inner) {
            *asked = demand.max(*asked);
        }
        self.summoned.notify_one();
    }

    /// Returns what it has been asked for, or `None` if it is to end.
    fn nap(&self) -> Result<Option<Demand>, Broken> {
        let mut summons = self.summons.lock()?;
        if *summons == Some(Demand::None) {
            let nap = if self.is_alert.load(Ordering::Relaxed) { SHORT_NAP } else { LONG_NAP };
            summons = self.summoned.wait_timeout(summons, nap)?.0;
        }
        Ok(summons.as_mut().map(|asked| std::mem::replace(asked, Demand::None)))
    }

    fn take_over(&self, mut turn: Turn<'_, E>, asked: Demand) {
        let _on_panic = WakeOnPanic(&self.followers);
        // Taking over from a caller that keeps coming back would only make it wait for the lock.
        let was_driven = std::mem::take(&mut turn.was_driven);
        if was_driven && asked != Demand::Now && self.is_alert.load(Ordering::Relaxed) {
            return;
        }
        turn.engine.glance();
        while !turn.engine.take_news()
            && turn.engine.demand() > Demand::None
            && self.contenders.load(Ordering::Relaxed) == 0
        {
            if !turn.engine.work(false) {
                self.sleep(&mut turn);
            }
        }
        let goes_on = turn.engine.demand() > Demand::None;
        self.is_alert.store(goes_on, Ordering::Relaxed);
        self.leave(turn);
        if goes_on {
            self.summon(Demand::Soon);
        }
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
