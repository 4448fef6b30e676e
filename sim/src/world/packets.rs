//! A frame's way from one rank to another.

use rankwise_core::{
    Error, ErrorKind, Rank,
    proto::Event,
    runtime::PayloadId,
    wire::{Frame, Move},
};

use super::{SimEvent, World, cluster::Payload, recording::Chain};
use crate::{
    channel::Transit,
    topology::{NEVER, Time},
};

#[derive(Clone)]
pub(super) struct Packet {
    from: u32,
    to: u32,
    frame: Frame,
    unread: Unread,
    payload: Vec<u8>,
    transit: Transit,
    /// How long it takes to leave its sender.
    leaving: u64,
    /// What has led to its being sent.
    chain: Chain,
    state: State,
}

/// What has yet to be read from the sender, once the packet has left.
#[derive(Clone, Copy)]
pub(super) enum Unread {
    None,
    Payload(PayloadId),
    RestOfStream,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    OnItsWay,
    /// Its sender crashed, or its call failed, before it had left.
    Lost,
    /// It has got to its receiver, but an outage holds it up.
    Held,
    /// It arrives for the second time.
    Echo,
}

/// Whether a frame counts as a message, which one with data does even if that is empty.
pub(super) fn has_data(frame: &Frame) -> bool {
    match frame {
        Frame::Message(header) => matches!(header.kind, Move::Eager | Move::Granted),
        other => matches!(other, Frame::Tagged(_) | Frame::Fragment { .. }),
    }
}

impl World<'_> {
    pub(super) fn launch(&mut self, from: Rank, to: Rank, frame: Frame, unread: Unread) {
        let now = self.queue.now();
        if self.cluster.topology.overhead > 0 && has_data(&frame) {
            self.give_work(from, self.cluster.topology.overhead);
        }
        let sender = &mut self.nodes[from];
        sender.in_flight += 1;
        let ready = now.max(sender.busy_until);
        let (transit, start, left) = self.network.launch(ready, from, to, frame.payload_bytes());
        let chain = self.record_flight(from, to, &frame, start..left).working(ready - now);
        let (from, to, payload, state) = (from as u32, to as u32, Vec::new(), State::OnItsWay);
        let leaving = (left - start) as u64;
        let packet = Packet { from, to, frame, unread, payload, transit, leaving, chain, state };
        let packet = self.packets.insert(packet) as u32;
        if start == now {
            self.depart(packet);
        } else {
            self.queue.schedule(start, SimEvent::Depart(packet));
        }
    }

    pub(super) fn depart(&mut self, index: u32) {
        let Packet { from, unread, leaving, .. } = self.packets[index as usize];
        if self.nodes[from as usize].has_crashed {
            self.packets.remove(index as usize);
            return self.count_as_landed(from as Rank);
        }
        if !matches!(unread, Unread::None) {
            self.queue.schedule(self.queue.now() + Time::from(leaving), SimEvent::Sent(index));
        }
        self.hop(index);
    }

    pub(super) fn hop(&mut self, index: u32) {
        let Packet { from, to, ref frame, ref mut transit, .. } = self.packets[index as usize];
        let (from, to) = (from as Rank, to as Rank);
        if self.network.forward(self.queue.now(), transit, to, frame.payload_bytes()) {
            let trip = Time::from(transit.latency) + Time::from(transit.transfer);
            let arrival = self.network.delays.arrival(from, to, transit.tail, trip);
            self.queue.schedule(arrival, SimEvent::Arrive(index));
        } else {
            self.queue.schedule(transit.head, SimEvent::Hop(index));
        }
    }

    /// The payload is read at the last moment, so that overwriting it too soon would show.
    pub(super) fn sent(&mut self, index: u32) {
        let packet = &mut self.packets[index as usize];
        let (rank, to) = (packet.from as Rank, packet.to as Rank);
        let (node, chain) = (&mut self.nodes[rank], packet.chain.having_left(packet.leaving));
        match (packet.unread, &mut node.runtime) {
            (Unread::Payload(id), Some(runtime)) => {
                if !runtime.is_live(id) {
                    packet.state = State::Lost;
                    runtime.handle(Event::Unsent(to, &packet.frame));
                }
                if self.cluster.payload == Payload::Real {
                    packet.payload.reserve_exact(packet.frame.payload_bytes());
                }
                runtime.payload(id).for_each(|piece| packet.payload.extend_from_slice(piece));
                runtime.handle_sent(id);
            }
            (Unread::RestOfStream, _) if !node.has_crashed => {
                self.with_channel(rank, |runtime, channel| channel.resume_writing(to, runtime));
            }
            _ => return packet.state = State::Lost,
        }
        self.chain = chain;
        self.note_movement(rank);
        self.drain(rank);
    }

    pub(super) fn arrive(&mut self, index: u32) {
        let now = self.queue.now();
        let packet = &mut self.packets[index as usize];
        let (from, to, state) = (packet.from as Rank, packet.to as Rank, packet.state);
        match self.network.outages.holds_until(from, to, now) {
            _ if state == State::Lost => _ = self.packets.remove(index as usize),
            Some(NEVER) => _ = self.packets.remove(index as usize),
            None if let Some(applicant) = self.applicants.get_mut(&to) => {
                packet.state = if state == State::Echo { state } else { State::Held };
                applicant.held.push(index);
            }
            Some(release) => {
                packet.state = if state == State::Echo { state } else { State::Held };
                self.queue.schedule(release, SimEvent::Arrive(index));
            }
            None => {
                let packet = self.packets.remove(index as usize);
                self.deliver(packet);
            }
        }
        if matches!(state, State::OnItsWay | State::Lost) {
            self.count_as_landed(from);
        }
    }

    #[inline]
    fn deliver(&mut self, mut packet: Packet) {
        let (from, to) = (packet.from as Rank, packet.to as Rank);
        if packet.state == State::Echo {
            // Nothing follows the end of a link.
            if self.nodes[from].runtime.is_none() {
                return;
            }
            // Credit that comes twice has its receiver send too much.
            let has_refund = packet.frame.refund().is_some_and(|(_, amount)| amount > 0);
            self.tally
                .evidence
                .damaged_senders
                .extend([from].into_iter().chain(has_refund.then_some(to)));
        } else if let Some(delay) = self.network.damage.echo(packet.transit.latency.into()) {
            let echo = self.packets.insert(Packet { state: State::Echo, ..packet.clone() });
            self.queue.schedule(self.queue.now() + delay, SimEvent::Arrive(echo as u32));
        }
        let latency = packet.transit.latency.into();
        let streamed = self.streams.as_mut().and_then(|streams| streams.arrive(from, to, latency));
        let delay = streamed.map(|(frame, delay)| {
            packet.frame = frame;
            delay
        });
        self.record_arrival(from, to, &packet.frame, packet.chain);
        self.chain = packet.chain.having_arrived(&packet.transit);
        if has_data(&packet.frame) {
            self.note_movement(to);
        }
        match delay {
            Some(0) => return self.read(to, from, false),
            Some(delay) => return self.read_after(delay, to, from),
            None => {}
        }
        if !self.network.damage.passes(&mut packet.frame, &mut packet.payload) {
            let message = format!("a frame from rank {from} arrived at rank {to} corrupted");
            let error = Error::new(ErrorKind::Protocol, [from], message);
            self.tally.evidence.garbled.push(to);
            self.tally.evidence.damaged_senders.insert(from);
            return self.with_runtime(to, |runtime| runtime.handle(Event::Abort(error)));
        }
        self.with_runtime(to, |runtime| {
            runtime.receive_whole(from, &packet.frame, &packet.payload)
        });
    }

    pub(super) fn read(&mut self, rank: Rank, peer: Rank, may_stop: bool) {
        let stream = self.streams.as_mut().zip(self.nodes[rank].runtime.as_mut());
        if stream.is_some_and(|(streams, runtime)| streams.read(peer, rank, may_stop, runtime)) {
            let delay = self.network.latency(peer, rank) / 4;
            self.read_after(delay, rank, peer);
        }
        // It may have an acknowledgement to write.
        self.with_channel(rank, |runtime, channel| channel.write_to(peer, runtime));
        self.drain(rank);
    }

    /// Spares the links that an outage holds up, or of which an end has gone.
    pub(super) fn reset(&mut self, rank: Rank) {
        for peer in self.streams.as_ref().map(|streams| streams.peers(rank)).unwrap_or_default() {
            let (ways, mut serial) = ([(rank, peer), (peer, rank)], None);
            if ways.iter().any(|&(from, to)| {
                self.nodes[from].runtime.is_none()
                    || self.network.outages.holds_until(from, to, self.queue.now()).is_some()
            }) {
                continue;
            }
            for (from, to) in ways {
                let stream = self.streams.as_mut().zip(self.nodes[to].runtime.as_mut());
                stream.into_iter().for_each(|(streams, runtime)| streams.cut(from, to, runtime));
            }
            for (from, to) in ways {
                if let Some((streams, runtime)) =
                    self.streams.as_mut().zip(self.nodes[from].runtime.as_mut())
                {
                    let (number, frame) = streams.resume(from, to, serial, runtime);
                    serial = Some(number);
                    self.launch(from, to, frame, Unread::None);
                }
            }
            ways.into_iter().for_each(|(from, to)| self.read(to, from, false));
        }
    }

    fn read_after(&mut self, delay: Time, rank: Rank, peer: Rank) {
        let event = SimEvent::Read(rank as u32, peer as u32);
        self.queue.schedule(self.queue.now() + delay, event);
    }
}
