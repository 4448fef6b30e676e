//! The loop that drives an endpoint over its links.

use std::{
    thread,
    time::{Duration, Instant},
};

use rankwise_core::{
    Error,
    driver::Job,
    host::{Host, Outcome, Output, Queue},
};

use crate::mesh::Mesh;

/// How long to look for news before sleeping. Waking up costs more than a message takes.
const SPIN: Duration = Duration::from_millis(2);
/// The same in a call on device memory, where a peer may be waiting for its turn on the device.
const DEVICE_SPIN: Duration = Duration::from_millis(20);
/// While spinning on few links, one look in this many is for new links and for room to write.
const LOOKS_PER_POLL: u32 = 8;
/// How long to sleep at a time while a device works, as its finishing wakes nobody.
const DEVICE_NAP: Duration = Duration::from_millis(1);
/// How long a rank that has failed tries to tell its peers.
const NOTICE_PATIENCE: Duration = Duration::from_millis(500);

pub(crate) struct Engine {
    host: Host,
    mesh: Mesh,
    epoch: Instant,
    outcome: Option<Outcome>,
    timeout: Duration,
    /// How long closing may wait for peers to take what was sent.
    linger: Duration,
}

impl Engine {
    pub fn new(host: Host, mesh: Mesh, timeout: Duration) -> Self {
        Self { host, mesh, epoch: Instant::now(), outcome: None, timeout, linger: timeout }
    }

    /// Runs one call to its end.
    ///
    /// # Safety
    ///
    /// If this unwinds, the engine must not be used again.
    pub unsafe fn run(&mut self, job: Job<'_>) -> Outcome {
        if let Some(span) = job.output.device().or(job.input.device()) {
            self.await_queue(span.queue());
        }
        let spin = if job.call.on_device { DEVICE_SPIN } else { SPIN };
        // SAFETY: this returns only once the call has finished; unwinding is the caller's care.
        unsafe { self.host.start(job) };
        let (mut idle_since, mut looks) = (None, 0_u32);
        loop {
            if self.step() {
                idle_since = None;
            }
            if let Some(outcome) = self.outcome.take() {
                if !matches!(outcome, Ok(Ok(()))) {
                    self.deliver_notices();
                }
                return outcome;
            }
            looks += 1;
            if self.mesh.has_few_links() && looks < LOOKS_PER_POLL {
                continue;
            }
            looks = 0;
            if self.mesh.wait(Some(Duration::ZERO), &mut self.host) {
                continue;
            }
            if idle_since.get_or_insert_with(Instant::now).elapsed() < spin {
                // Where ranks outnumber cores, the one that is awaited may need this core.
                thread::yield_now();
            } else {
                self.sleep();
            }
        }
    }

    pub fn reject(&mut self, error: &Error) {
        self.host.endpoint().reject(error);
        self.deliver_notices();
    }

    /// Delivers what has been sent, then says goodbye.
    pub fn close(&mut self) {
        let deadline = Instant::now() + self.linger;
        // Only control frames can be left, and no call depends on those.
        self.work_until(deadline.min(Instant::now() + NOTICE_PATIENCE), Mesh::is_flushed);
        self.mesh.say_goodbye();
        self.work_until(deadline, Mesh::is_delivered);
    }

    /// A rank enters a call only when the work queued before it is done. Until then its peers see
    /// that it is the late one, and none of its work or theirs can get stuck behind the caller's.
    fn await_queue(&mut self, queue: &dyn Queue) {
        let start = Instant::now();
        while !queue.is_drained() && !self.host.endpoint().has_failed() {
            if start.elapsed() >= self.timeout {
                return self.host.give_up_on_device(self.timeout);
            }
            self.step();
            let nap = if start.elapsed() < DEVICE_SPIN { Duration::ZERO } else { DEVICE_NAP };
            self.mesh.wait(Some(nap), &mut self.host);
        }
    }

    /// Writes and reads once where that is possible, and returns whether anything moved.
    fn step(&mut self) -> bool {
        let has_written = self.write();
        if self.outcome.is_some() {
            return true;
        }
        let has_read = self.mesh.read(&mut self.host);
        if has_read {
            self.write();
        }
        has_written || has_read
    }

    fn write(&mut self) -> bool {
        self.drain();
        let mut has_written = false;
        for nth in 0..self.mesh.unflushed() {
            has_written |= self.mesh.flush(nth, &mut self.host);
            // Should the call have failed, its payloads must go before the next write.
            self.drain();
        }
        has_written
    }

    fn drain(&mut self) {
        while let Some(output) = self.host.poll() {
            match output {
                Output::Connect(rank) => self.mesh.connect(rank, &mut self.host),
                Output::Send { to, frame, payload } => self.mesh.send(to, &frame, payload),
                Output::Finished { call, outcome } => {
                    if !matches!(outcome, Ok(Ok(()))) {
                        self.mesh.forget(call);
                    }
                    self.outcome = Some(outcome);
                }
            }
        }
    }

    fn sleep(&mut self) {
        let now = self.epoch.elapsed();
        self.host.endpoint().handle_tick(now);
        if !self.step() {
            let due = self.host.endpoint().poll_timeout().map(|due| due.saturating_sub(now));
            self.mesh
                .wait(if self.host.is_busy() { Some(DEVICE_NAP) } else { due }, &mut self.host);
        }
    }

    fn deliver_notices(&mut self) {
        self.linger = self.linger.min(NOTICE_PATIENCE);
        self.work_until(Instant::now() + NOTICE_PATIENCE, Mesh::is_flushed);
    }

    fn work_until(&mut self, deadline: Instant, is_done: fn(&Mesh) -> bool) {
        // An acknowledgement wakes nobody, so the wait is cut into naps.
        let mut nap = Duration::from_millis(1);
        loop {
            let has_moved = self.step();
            if is_done(&self.mesh) || Instant::now() >= deadline {
                return;
            }
            if !has_moved {
                self.mesh.wait(Some(nap), &mut self.host);
                nap = (2 * nap).min(Duration::from_millis(20));
            }
        }
    }
}
