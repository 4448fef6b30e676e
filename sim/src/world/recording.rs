//! What is noted of a simulation as it runs: the digest, the critical path, the trace and failures.

use std::ops::Range;

use rankwise_core::{
    Error, Rank,
    proto::{GroupRecord, Wait},
    wire::{Frame, Move},
};

use super::{
    World,
    packets::has_data,
    report::{CriticalPath, GroupFailure, Report},
    watchdog::DIAGNOSIS,
};
use crate::{
    channel::Transit,
    topology::{Fault, Time, duration_of, time_of},
    trace::{Flight, Mark, Span},
};

/// The sums of the chain of events that leads to one. That of the last is the critical path.
#[derive(Clone, Copy, Default)]
pub(super) struct Chain {
    frames: u32,
    /// In a trace, one more than the number of its last flight.
    flight: u32,
    latency: u64,
    transfer: u64,
    work: u64,
}

impl Chain {
    #[inline]
    pub fn working(self, time: Time) -> Self {
        Self { work: self.work.saturating_add(time as u64), ..self }
    }

    #[inline]
    pub fn having_left(self, on_wire: u64) -> Self {
        Self { transfer: self.transfer.saturating_add(on_wire), ..self }
    }

    #[inline]
    pub fn having_arrived(self, transit: &Transit) -> Self {
        let latency = self.latency.saturating_add(transit.latency);
        Self {
            frames: self.frames.saturating_add(1),
            latency,
            ..self.having_left(transit.transfer)
        }
    }

    fn last_flight(self) -> Option<u32> {
        self.flight.checked_sub(1)
    }
}

impl World<'_> {
    /// Returns the chain that leads to a frame which is issued now, and leaves `during` that time.
    #[inline]
    pub(super) fn record_flight(
        &mut self,
        from: Rank,
        to: Rank,
        frame: &Frame,
        during: Range<Time>,
    ) -> Chain {
        let Some(trace) = &mut self.tally.trace else { return self.chain };
        let issued = duration_of(self.queue.now());
        if !trace.has_room(issued) {
            return Chain { flight: 0, ..self.chain };
        }
        let flight = Flight {
            from: from as u32,
            to: to as u32,
            name: trace.number(name_of(frame)),
            bytes: has_data(frame).then(|| frame.payload_bytes()),
            issued,
            departed: duration_of(during.start),
            left: duration_of(during.end),
            arrived: None,
            cause: self.chain.last_flight(),
        };
        trace.flights.push(flight);
        Chain { flight: trace.flights.len() as u32, ..self.chain }
    }

    #[inline]
    pub(super) fn record_arrival(&mut self, from: Rank, to: Rank, frame: &Frame, chain: Chain) {
        let mut detail = from as u64;
        if let Frame::Message(header) = frame {
            detail ^= (u64::from(header.id.nth) << 24) ^ (u64::from(header.id.slice) << 44);
        }
        self.mix_into_digest(2, to, detail);
        if self.cluster.notes_failures && matches!(frame, Frame::Failed { .. }) {
            self.notices.insert((from, to));
        }
        if has_data(frame) {
            self.tally.messages += 1;
            self.tally.bytes = self.tally.bytes.saturating_add(frame.payload_bytes() as u64);
        }
        if let (Some(trace), Some(flight)) = (&mut self.tally.trace, chain.last_flight()) {
            trace.flights[flight as usize].arrived.get_or_insert(duration_of(self.queue.now()));
        }
    }

    /// The program of `rank` begins to compute, or else to wait.
    #[inline]
    pub(super) fn open_span(&mut self, rank: Rank, is_computing: bool) {
        let (Some(trace), Some(runtime)) = (&mut self.tally.trace, &mut self.nodes[rank].runtime)
        else {
            return;
        };
        let start = duration_of(self.queue.now());
        if trace.has_room(start) {
            let waits = runtime.endpoint.flight_record().into_iter().flat_map(|group| group.waits);
            let name = match waits.last() {
                _ if is_computing => trace.number("compute"),
                Some(wait) => trace.number(&wait.what),
                None => trace.number("wait"),
            };
            self.notes[rank].0 = Some(trace.spans.len());
            trace.spans.push(Span { rank, start, end: start, name, is_computing });
        }
    }

    #[inline]
    pub(super) fn close_span(&mut self, rank: Rank) {
        if let Some(trace) = &mut self.tally.trace
            && let Some(span) = self.notes[rank].0.take()
        {
            trace.spans[span].end = duration_of(self.queue.now());
        }
    }

    pub(super) fn record_departure(&mut self, rank: Rank) {
        self.mix_into_digest(3, rank, 0);
        self.close_span(rank);
    }

    /// Notes the groups of `rank` that have failed since it was last looked at.
    #[inline]
    pub(super) fn note_failures(&mut self, rank: Rank) {
        let (Some((_, noted)), Some(runtime)) =
            (self.notes.get_mut(rank), &mut self.nodes[rank].runtime)
        else {
            return;
        };
        if std::mem::replace(noted, runtime.endpoint.failures()) == *noted {
            return;
        }
        for group in runtime.endpoint.flight_record() {
            let Some(error) = group.error else { continue };
            let in_job = error.job_ranks().iter().copied().filter(|&rank| rank < self.nodes.len());
            let in_job = Error::new(error.kind(), in_job, error.to_string());
            let has_left_unheard = |named: &Rank| {
                self.nodes[*named].runtime.is_none() && !self.notices.contains(&(*named, rank))
            };
            let left_unheard = in_job.ranks().iter().copied().filter(has_left_unheard).collect();
            let is_for_anyone = |wait: &Wait| wait.call.is_none() && wait.peers.is_empty();
            let is_blind = group.waits.iter().any(is_for_anyone);
            let is_absent = |named: &Rank| {
                let runtime = self.nodes[*named].runtime.as_ref();
                let groups = runtime.map(|runtime| runtime.endpoint.flight_record());
                let waits_here = |theirs: &GroupRecord| {
                    theirs.group == group.group && !theirs.waits.iter().all(is_for_anyone)
                };
                groups.is_some_and(|groups| !groups.iter().any(waits_here))
            };
            let absent = in_job.ranks().iter().copied().filter(is_absent).collect();
            let now = self.queue.now();
            let follows_a_thaw =
                self.network.outages.end_within(now.saturating_sub(time_of(DIAGNOSIS))..=now);

            if let Some(trace) = &mut self.tally.trace {
                let (at, what) = (duration_of(self.queue.now()), format!("{error:?}"));
                trace.marks.push(Mark { rank, at, fault: None, what });
            }
            let failure = GroupFailure {
                rank,
                error: in_job,
                is_blind,
                absent,
                left_unheard,
                follows_a_thaw,
            };
            self.tally.evidence.failures.push(failure);
        }
    }

    #[inline]
    pub(super) fn mix_into_digest(&mut self, kind: u64, rank: Rank, detail: u64) {
        const ODD_CONSTANT: u64 = 0x9e37_79b9_7f4a_7c15;
        for word in [self.queue.now() as u64, kind << 32 | rank as u64, detail] {
            let mixed = (self.tally.digest ^ word).wrapping_mul(ODD_CONSTANT);
            self.tally.digest = mixed ^ (mixed >> 29);
        }
    }

    pub(super) fn into_report(mut self) -> Report<()> {
        let (time, chain) = (duration_of(self.queue.now()), self.chain);
        let [latency, transfer, work] =
            [chain.latency, chain.transfer, chain.work].map(|sum| duration_of(sum.into()));
        let waiting = time.saturating_sub(latency + transfer + work);
        if let Some(trace) = &mut self.tally.trace {
            (trace.end, trace.last_critical) = (time, chain.last_flight());
            trace.faults.clone_from(&self.faults);
            let row = |rank: Rank| self.network.places.of(rank);
            trace.spans.iter_mut().for_each(|span| span.rank = row(span.rank));
            trace.marks.iter_mut().for_each(|mark| mark.rank = row(mark.rank));
            for flight in &mut trace.flights {
                [flight.from, flight.to] =
                    [flight.from, flight.to].map(|rank| row(rank as Rank) as u32);
            }
            for fault in &self.faults {
                if let Fault::Crash { rank, at }
                | Fault::Freeze { rank, at, .. }
                | Fault::Restart { rank, at } = *fault
                    && at
                        <= duration_of(
                            self.nodes[self.network.places.occupant(rank)]
                                .moved_at
                                .max(self.nodes[rank].moved_at),
                        )
                {
                    let what = fault.to_string();
                    trace.marks.push(Mark { rank, at, fault: Some(*fault), what });
                }
            }
        }
        let critical_path =
            CriticalPath { frames: chain.frames.into(), latency, transfer, work, waiting };
        let busiest_link = self.network.busiest_link();
        Report { time, busiest_link, critical_path, ..self.tally }
    }
}

fn name_of(frame: &Frame) -> &'static str {
    match frame {
        Frame::Message(header) => match header.kind {
            Move::Eager | Move::Granted => "data",
            Move::Ask => "request to send",
            Move::Grant => "grant",
        },
        Frame::Tagged(_) | Frame::Fragment { .. } => "tagged data",
        Frame::Announce(_) => "request to send",
        Frame::Accept { .. } => "grant",
        Frame::Credit(..) => "credit",
        Frame::Ack(_) => "acknowledgement",
        Frame::Device { .. } => "device note",
        Frame::Agreement { .. } => "agreement",
        Frame::Enlist | Frame::Goodbye | Frame::Left { .. } => "membership",
        Frame::Crashed(_) | Frame::Failed { .. } => "failure notice",
        _ => "diagnosis",
    }
}
