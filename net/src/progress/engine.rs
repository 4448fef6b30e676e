//! Drives a runtime over its channels.

use std::time::{Duration, Instant};

use rankwise_core::{
    Result,
    proto::Event,
    runtime::{BoundMessage, Channel, Command, Reply, Runtime},
};

use super::{
    burst::Burst,
    driver::Mark,
    flight::Recorder,
    lock::{Demand, Engine},
};
use crate::{
    channel::{Channels, Ucx},
    os::spin_until,
};

/// How long to look for news before sleeping. Waking up costs more than a message takes.
const SPIN: Duration = Duration::from_millis(2);
/// The same in a call on device memory, where a peer may be waiting for its turn on the device.
const DEVICE_SPIN: Duration = Duration::from_millis(20);
/// Only a poll finds new links, dead peers and room to write. One is made after this many looks that
/// made no system call; dearer and vainer looks count for more.
const LOOKS_PER_POLL: u32 = 1024;
/// A rank that only sends reads this often, so that its credit is back before it runs out.
const COMMANDS_PER_READ: u32 = 32;
const READS_PER_GLANCE: u32 = 16;
const READS_AHEAD: u32 = 16;
const GLANCE_POLL: Duration = Duration::from_micros(20);
/// How long to sleep at a time while a device works, as its finishing wakes nobody.
const DEVICE_NAP: Duration = Duration::from_millis(1);
/// How often the endpoint is told the time while there is too much traffic to sleep.
const TICK: Duration = Duration::from_millis(20);
/// How often a caller that can be interrupted is woken.
const PULSE: Duration = Duration::from_millis(100);
/// How long a rank that has failed tries to tell its peers.
const NOTICE_PATIENCE: Duration = Duration::from_millis(500);

pub(crate) struct NetEngine {
    /// First, so that it is dropped before the buffers that UCX may have borrowed.
    pub channels: Channels,
    runtime: Runtime,
    epoch: Instant,
    last_tick: Duration,
    last_glance_poll: Duration,
    looks: u32,
    burst: Burst,
    /// How long closing may wait for peers to take what was sent.
    pub linger: Duration,
    recorder: Option<Recorder>,
    /// How many failures have been recorded, and whether the peers have yet to be told of one.
    failures: u64,
    owes_notices: bool,
    /// When callers were last woken to look for an interruption, if they ever are.
    pub pulse: Option<Duration>,
}

impl NetEngine {
    pub fn new(
        runtime: Runtime,
        channels: Channels,
        linger: Duration,
        recorder: Option<Recorder>,
    ) -> Self {
        let (epoch, last_tick) = (Instant::now(), Duration::ZERO);
        let mut engine = Self {
            runtime,
            channels,
            epoch,
            last_tick,
            last_glance_poll: last_tick,
            looks: 0,
            burst: Burst::default(),
            linger,
            recorder,
            failures: 0,
            owes_notices: false,
            pulse: None,
        };
        engine.work_until(Instant::now() + NOTICE_PATIENCE, Channels::is_flushed);
        engine
    }

    #[inline]
    pub fn runtime(&mut self) -> &mut Runtime {
        &mut self.runtime
    }

    /// # Safety
    ///
    /// As for [`Runtime::execute`].
    #[inline(always)]
    pub unsafe fn execute(&mut self, command: &mut Command<'_>) -> Option<Result<Reply>> {
        self.channels.holds_writes = self.channels.tcp.has_links() && self.burst.can_wait(command);
        // SAFETY: the caller answers for it.
        unsafe { self.runtime.execute(command, &mut self.channels) }
    }

    #[inline(always)]
    pub fn try_send(&mut self, message: &BoundMessage<'_>) -> bool {
        self.runtime.try_send(message, &mut self.channels)
    }

    /// Looks for new links, dead peers and room to write, and at the clock. False if there was nothing new.
    #[inline(never)]
    fn poll(&mut self) -> bool {
        self.looks = 0;
        let has_events = self.channels.wait(Some(Duration::ZERO), &mut self.runtime);
        self.tick(TICK);
        has_events
    }

    /// Delivers what has been sent, then says goodbye.
    pub fn close(&mut self) {
        let deadline = Instant::now() + self.linger;
        self.runtime.handle(Event::Goodbye);
        // Only control frames can be left. No call depends on those, so they get a short time.
        self.work_until(deadline.min(Instant::now() + NOTICE_PATIENCE), Channels::is_flushed);
        // A ring or a session gets the whole, as without it a peer would miss the goodbye and see a crash.
        self.work_until(deadline, |it| it.next_retry().is_none() && !it.tcp.is_handshaking());
        // The end of the links says that all has come, by UCX too.
        self.channels.ucx.iter_mut().for_each(|ucx| ucx.shut_down());
        self.work_until(deadline, |channels| channels.ucx.as_deref().is_none_or(Ucx::is_delivered));
        self.channels.shm = None;
        // A peer that is frozen gets what the system has taken for it, unless its link is reset meanwhile.
        self.channels.tcp.announce_closing();
        self.work_until(deadline.min(Instant::now() + NOTICE_PATIENCE), |it| {
            it.tcp.is_acknowledged()
        });
        self.channels.tcp.shut_down();
        self.end_ucx();
        self.work_until(deadline, |channels| channels.tcp.is_delivered());
    }

    /// No thread may be in UCX once the process runs that library's destructors.
    pub fn end_ucx(&mut self) {
        self.channels.ucx.take().into_iter().for_each(|ucx| ucx.end(&mut self.runtime));
    }

    /// Writes and reads once where that is possible, and returns whether anything moved.
    #[inline]
    fn step(&mut self) -> bool {
        let has_written = self.write();
        // What is for later calls is better left where it is than staged.
        let has_read = !self.runtime.has_wakeup() && self.read();
        if has_read && self.runtime.is_running() {
            self.read_ahead();
        }
        has_written | has_read
    }

    /// Completes the requests whose messages are at hand too, which is quicker than a wait for each.
    fn read_ahead(&mut self) {
        for _ in 0..READS_AHEAD {
            let has_chunk = self.channels.shm.as_ref().is_some_and(|shm| shm.has_chunk());
            if !(has_chunk && self.runtime.has_wakeup() && self.runtime.is_running() && self.read())
            {
                return;
            }
        }
    }

    #[inline]
    fn read(&mut self) -> bool {
        let has_read = self.channels.read(&mut self.runtime);
        if has_read {
            self.write();
        }
        has_read
    }

    #[inline]
    fn write(&mut self) -> bool {
        self.dispatch();
        let has_written = self.channels.write(&mut self.runtime);
        self.dispatch();
        has_written
    }

    /// Watches the rings for a few microseconds without a system call, and returns whether one has a chunk.
    #[inline]
    fn spin_on_rings(&self) -> bool {
        self.channels.shm.as_ref().is_some_and(|shm| spin_until(|| shm.has_chunk()))
    }

    #[inline]
    fn dispatch(&mut self) {
        if self.runtime.has_actions() {
            self.runtime.dispatch(&mut self.channels);
        }
        self.note_failures();
    }

    #[inline(always)]
    fn note_failures(&mut self) {
        if self.runtime.endpoint.failures() > self.failures {
            self.record_failure();
        }
    }

    #[cold]
    fn record_failure(&mut self) {
        (self.failures, self.owes_notices) = (self.runtime.endpoint.failures(), true);
        let groups = self.runtime.endpoint.flight_record();
        for (group, error) in groups.iter().filter_map(|at| Some((at.group.0, at.error.as_ref()?)))
        {
            tracing::warn!(group, kind = ?error.kind(), ranks = ?error.ranks(), job_ranks = ?error.job_ranks(), "{error}");
        }
        let size = self.runtime.endpoint.next_number();
        match self.recorder.as_mut().map(|recorder| recorder.write(size, &groups)) {
            Some(Ok(path)) => tracing::info!(?path, "wrote the flight record"),
            Some(Err(error)) => tracing::error!(%error, "cannot write the flight record"),
            None => {}
        }
    }

    /// Reads the clock, and lets the endpoint look for stalls if it has not for `interval`.
    fn tick(&mut self, interval: Duration) -> Duration {
        let now = self.epoch.elapsed();
        self.runtime.now = now;
        if self.pulse.is_some_and(|last| now >= last + PULSE) {
            self.pulse = Some(now);
            self.runtime.wake();
        }
        if now >= self.last_tick + interval {
            self.last_tick = now;
            self.channels.tcp.give_up_old_dials(&mut self.runtime);
            self.runtime.handle(Event::Tick(now));
        }
        now
    }

    /// A program may well exit on an error without dropping anything, so its peers are told first.
    #[cold]
    fn deliver_notices(&mut self) {
        self.linger = self.linger.min(NOTICE_PATIENCE);
        self.work_until(Instant::now() + NOTICE_PATIENCE, Channels::is_flushed);
    }

    fn work_until(&mut self, deadline: Instant, is_done: fn(&Channels) -> bool) {
        // An acknowledgement wakes nobody, so the wait is cut into naps.
        let mut nap = Duration::from_millis(1);
        loop {
            let has_moved = self.write() | self.read();
            if is_done(&self.channels) || Instant::now() >= deadline {
                return;
            }
            if !has_moved {
                self.channels.wait(Some(nap), &mut self.runtime);
                nap = (2 * nap).min(Duration::from_millis(20));
            }
        }
    }
}

impl Engine for NetEngine {
    #[inline(always)]
    fn flush(&mut self) {
        self.channels.waiting.reset();
        self.looks += 1;
        if self.looks >= LOOKS_PER_POLL {
            self.poll();
        }
        if self.runtime.has_actions() || !self.channels.is_flushed() {
            self.write();
        }
        self.channels.holds_writes = false;
        self.note_failures();
        self.channels.commands_since_read += 1;
        // Unposted receives do not count, as their messages are better left in the ring.
        let unposted = self.runtime.endpoint.unposted_count() as u32;
        if self.channels.commands_since_read >= COMMANDS_PER_READ + unposted {
            self.read();
        }
        if std::mem::take(&mut self.owes_notices) {
            self.deliver_notices();
        }
    }

    fn glance(&mut self) {
        let now = self.tick(TICK);
        // Rings and a few links can be read without a poll, which a program that tests in a loop is spared.
        if now >= self.last_glance_poll + GLANCE_POLL || self.channels.needs_poll() {
            self.last_glance_poll = now;
            self.channels.wait(Some(Duration::ZERO), &mut self.runtime);
        }
        // Each read takes in only so much, and a glance should leave little behind.
        for _ in 0..READS_PER_GLANCE {
            if !(self.write() | self.read()) {
                break;
            }
        }
    }

    #[inline]
    fn work(&mut self, may_spin: bool) -> bool {
        // The program waits or computes, so its next sends are not in a row with its last.
        self.burst = Burst::default();
        let has_moved = self.step();
        if has_moved {
            self.channels.waiting.reset();
        }
        let (has_links, needs_poll) = (self.channels.has_data_links(), self.channels.needs_poll());
        let has_ucx = self.channels.ucx.is_some();
        let is_busy = has_moved || self.runtime.has_wakeup();
        self.looks += match (is_busy, has_links) {
            _ if needs_poll && !self.runtime.has_wakeup() => LOOKS_PER_POLL,
            (true, false) if !has_ucx => 1,
            (true, _) => LOOKS_PER_POLL / 64,
            (false, _) if may_spin && has_ucx => LOOKS_PER_POLL / 64,
            (false, _) if may_spin => LOOKS_PER_POLL / 16,
            (false, _) => LOOKS_PER_POLL,
        };
        if self.looks >= LOOKS_PER_POLL && self.poll() {
            return true;
        }
        if is_busy || !may_spin {
            return is_busy;
        }
        if !self.channels.waiting.is_crowded() {
            let only_listens = !has_links
                && !has_ucx
                && self.channels.is_flushed()
                && !self.runtime.is_on_device();
            if if only_listens { self.spin_on_rings() } else { self.looks > 0 } {
                self.looks =
                    self.looks.saturating_sub(if only_listens { LOOKS_PER_POLL / 16 } else { 0 });
                return true;
            }
        }
        let patience = if self.runtime.is_on_device() { DEVICE_SPIN } else { SPIN };
        self.channels.waiting.offer_core(patience)
    }

    fn sleep(&mut self) {
        let now = self.tick(Duration::ZERO);
        self.write();
        self.channels.arm(true);
        if !self.step() && !self.runtime.has_wakeup() {
            let dues = [self.runtime.endpoint.poll_timeout(), self.pulse.map(|last| last + PULSE)];
            let due = dues.into_iter().flatten().min().map(|due| due.saturating_sub(now));
            let due = if self.runtime.is_busy() { Some(DEVICE_NAP) } else { due };
            self.channels.wait(due, &mut self.runtime);
            self.tick(TICK);
        }
        self.channels.arm(false);
    }

    #[inline]
    fn take_wakeup(&mut self) -> bool {
        self.runtime.take_wakeup()
    }

    #[inline]
    fn take_callbacks(&mut self) -> Option<impl FnOnce() + use<>> {
        self.runtime.take_callbacks().map(|callbacks| {
            move || {
                let _mark = Mark::new(false);
                callbacks.run();
            }
        })
    }

    #[inline]
    fn demand(&self) -> Demand {
        match self.runtime.is_running() {
            true if self.runtime.has_wakers() || self.runtime.is_on_device() => Demand::Now,
            true => Demand::Soon,
            false => Demand::None,
        }
    }
}
