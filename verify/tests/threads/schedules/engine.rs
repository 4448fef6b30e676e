//! An engine that joins a real host to its peers by queues in memory.

use std::{collections::VecDeque, sync::Arc};

use rankwise_core::{
    Rank,
    endpoint::Limits,
    frame::Frame,
    host::{Host, Output},
};
use shuttle::sync::{Condvar, Mutex};

use super::relay::{Bell, Demand, Engine};
use crate::bugs::Bug;

/// A thread that never blocks would otherwise run for ever under PCT, as on no operating system.
const STEPS_PER_TIME_SLICE: u32 = 64;

/// Where one rank's frames arrive, and its bell.
#[derive(Default)]
pub struct Inbox {
    contents: Mutex<Contents>,
    changed: Condvar,
}

#[derive(Default)]
struct Contents {
    frames: VecDeque<(Rank, Frame, Vec<u8>)>,
    has_rung: bool,
    has_sleeper: bool,
}

impl Inbox {
    fn change(&self, change: impl FnOnce(&mut Contents)) {
        change(&mut self.contents.lock().unwrap());
        self.changed.notify_one();
    }
}

impl Bell for Arc<Inbox> {
    fn ring(&self) {
        self.change(|inbox| {
            inbox.has_rung |= inbox.has_sleeper || !Bug::BellNotSticky.is_planted()
        });
    }
}

pub struct QueueEngine {
    pub host: Host,
    rank: Rank,
    inboxes: Vec<Arc<Inbox>>,
    steps: u32,
}

impl QueueEngine {
    pub fn new(rank: Rank, inboxes: Vec<Arc<Inbox>>) -> Self {
        // A few elements are then enough to need a grant, and so the receiver's attention.
        let limits = Limits { eager_bytes: 64, ..Limits::default() };
        Self { host: Host::new(rank, inboxes.len(), limits), rank, inboxes, steps: 0 }
    }

    fn write(&mut self) {
        while let Some(output) = self.host.poll() {
            let Output::Send { to, frame, payload } = output else { continue };
            let mut bytes = Vec::new();
            if let Some(ticket) = payload {
                self.host.payload(ticket).for_each(|piece| bytes.extend_from_slice(piece));
                self.host.handle_sent(ticket);
            }
            self.inboxes[to].change(|inbox| inbox.frames.push_back((self.rank, frame, bytes)));
        }
    }

    /// Takes in one frame, if there is one. As on a real poll, any look uses up a ring of the bell.
    fn read(&mut self) -> bool {
        let mut inbox = self.inboxes[self.rank].contents.lock().unwrap();
        inbox.has_rung = false;
        let Some((from, frame, bytes)) = inbox.frames.pop_front() else { return false };
        drop(inbox);
        let mut intake = self.host.receive(from, &frame);
        self.host.feed(&mut intake, &bytes);
        self.host.finish(intake);
        self.write();
        true
    }
}

impl Engine for QueueEngine {
    fn flush(&mut self) {
        self.write();
        if Bug::NewsDropped.is_planted() {
            self.host.take_news();
        }
        self.steps += 1;
        if self.steps.is_multiple_of(STEPS_PER_TIME_SLICE) {
            shuttle::thread::yield_now();
        }
    }

    fn glance(&mut self) {
        while self.read() {}
    }

    fn work(&mut self, _may_spin: bool) -> bool {
        self.read()
    }

    fn sleep(&mut self) {
        let Inbox { contents, changed } = &*self.inboxes[self.rank];
        let mut inbox = contents.lock().unwrap();
        inbox.has_sleeper = true;
        let is_quiet = |inbox: &mut Contents| inbox.frames.is_empty() && !inbox.has_rung;
        inbox = changed.wait_while(inbox, is_quiet).unwrap();
        (inbox.has_sleeper, inbox.has_rung) = (false, false);
    }

    fn take_news(&mut self) -> bool {
        self.host.take_news()
    }

    fn take_chores(&mut self) -> Option<impl FnOnce() + use<>> {
        self.host.take_chores().map(|chores| move || chores.run())
    }

    fn demand(&self) -> Demand {
        match self.host.is_running() {
            true if self.host.has_wakers() => Demand::Now,
            true => Demand::Soon,
            false => Demand::None,
        }
    }
}
