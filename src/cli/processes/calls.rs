//! Follows the commands of one rank's run, and their replies.

use std::{collections::HashMap, time::Duration};

use rankwise_core::{
    Error,
    runtime::{Detached, DetachedReply},
};
use rankwise_net::forwarding::protocol::{Forwarded, Mode};
use rankwise_sim::shared::CallSite;

use super::{
    sites::Sites,
    threads::{Caller, Step, Threads},
};
use crate::cli::replay::Guide;

/// A rank that has read the clock more often than this in a row is taken to do nothing else.
const LONG_LOOP: u64 = 1000;
const SPIN: Duration = Duration::from_micros(5);

#[derive(Default)]
pub struct Calls {
    pub threads: Threads,
    /// Whether another thread may be running while one is in a command.
    pub has_threads: bool,
    pub last_site: CallSite,
    /// Its last error, unless it has been in an agreement since.
    pub error: Option<Error>,
    /// The first thread that has started a request.
    pub first_starter: Option<u32>,
    pub guide: Option<Guide>,
    /// For a wait on a thread of a library, which says nothing about the program.
    start_sites: HashMap<u64, CallSite>,
    /// Its last poll has found nothing.
    has_polled: bool,
    clock_readings: u64,
}

impl Calls {
    pub fn add(&mut self, forwarded: Forwarded, sites: &mut Sites, mode: Mode) {
        let needs_answer = forwarded.needs_answer();
        let Forwarded { thread, has_threads, mut compute, command, attachments, stack } = forwarded;
        let start_site = match command {
            Detached::Wait(request) | Detached::Free(request) => {
                self.start_sites.remove(&request.key)
            }
            _ => None,
        };
        let mut caller = Caller::default();
        let own_site = Some(sites.number(stack)).filter(|&site| site != CallSite::Unknown);
        caller.site = own_site.or(start_site).unwrap_or_default();
        if caller.site != CallSite::Unknown {
            self.last_site = caller.site;
        }
        if let (Detached::Start(_), [started]) = (&command, &attachments[..]) {
            self.start_sites.insert(started.number, caller.site);
        }
        let reads_clock = matches!(command, Detached::Now) && compute.is_zero();
        self.clock_readings = if reads_clock { self.clock_readings + 1 } else { 0 };
        // The checker has its own way to end such a loop.
        if !matches!(mode, Mode::Verify { .. }) {
            compute += Duration::from_nanos(self.clock_readings.saturating_sub(LONG_LOOP).pow(2));
        }
        // What lies between the polls of a loop that only polls is a part of its wait.
        if self.has_polled && compute < SPIN {
            compute = Duration::ZERO;
        }
        caller.steps.extend((!compute.is_zero()).then_some(Step::Compute(compute)));
        match &mut self.guide {
            Some(guide) => guide.steer(command, attachments, &mut caller),
            None => caller.steps.push_back(Step::Command(command, attachments)),
        }
        self.has_threads = has_threads;
        self.threads.add(needs_answer.then_some(thread), caller);
    }

    pub fn note_reply(&mut self, reply: &DetachedReply) {
        self.has_polled = matches!(reply, DetachedReply::Pending);
        match reply {
            DetachedReply::Failed(error) => self.error = Some(error.clone()),
            DetachedReply::Decision(_) => self.error = None,
            _ => {}
        }
    }
}
