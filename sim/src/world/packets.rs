//! A frame's way from one rank to another.

use rankwise_core::{
    Error, ErrorKind, Rank,
    frame::{Frame, Move},
    host::Ticket,
};

use super::{Chain, Event, World};
use crate::{
    Payload,
    agenda::{NEVER, Time},
    network::Transit,
};

#[derive(Clone)]
pub(super) struct Packet {
    from: u32,
    to: u32,
    frame: Frame,
    ticket: Option<Ticket>,
    payload: Vec<u8>,
    transit: Transit,
    /// How long it takes to leave its sender.
    leaving: u64,
    /// What has led to its being sent.
    chain: Chain,
    state: State,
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
        other => matches!(other, Frame::Letter(_) | Frame::Page { .. }),
    }
}

impl World<'_> {
    pub(super) fn send(&mut self, from: Rank, to: Rank, frame: Frame, ticket: Option<Ticket>) {
        let now = self.agenda.now();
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
        let packet = Packet { from, to, frame, ticket, payload, transit, leaving, chain, state };
        let packet = self.packets.insert(packet) as u32;
        if start == now {
            self.depart(packet);
        } else {
            self.agenda.schedule(start, Event::Depart(packet));
        }
    }

    pub(super) fn depart(&mut self, index: u32) {
        let Packet { from, ticket, leaving, .. } = self.packets[index as usize];
        if self.nodes[from as usize].has_crashed {
            self.packets.remove(index as usize);
            return self.count_as_landed(from as Rank);
        }
        if ticket.is_some() {
            self.agenda.schedule(self.agenda.now() + Time::from(leaving), Event::Sent(index));
        }
        self.hop(index);
    }

    pub(super) fn hop(&mut self, index: u32) {
        let Packet { from, to, ref frame, ref mut transit, .. } = self.packets[index as usize];
        let (from, to) = (from as Rank, to as Rank);
        if self.network.forward(self.agenda.now(), transit, to, frame.payload_bytes()) {
            let trip = Time::from(transit.latency) + Time::from(transit.transfer);
            let arrival = self.network.delays.arrival(from, to, transit.tail, trip);
            self.agenda.schedule(arrival, Event::Arrive(index));
        } else {
            self.agenda.schedule(transit.head, Event::Hop(index));
        }
    }

    /// The payload is read at the last moment, so that overwriting it too soon would show.
    pub(super) fn sent(&mut self, index: u32) {
        let packet = &mut self.packets[index as usize];
        let rank = packet.from as Rank;
        let (Some(ticket), Some(host)) = (packet.ticket, &mut self.nodes[rank].host) else {
            packet.state = State::Lost;
            return;
        };
        if !host.is_live(ticket) {
            packet.state = State::Lost;
            host.endpoint().handle_unsent(packet.to as Rank, &packet.frame);
        }
        if self.cluster.payload == Payload::Real {
            packet.payload.reserve_exact(packet.frame.payload_bytes());
        }
        host.payload(ticket).for_each(|piece| packet.payload.extend_from_slice(piece));
        host.handle_sent(ticket);
        self.chain = packet.chain.having_left(packet.leaving);
        self.note_movement(rank);
        self.drain(rank);
    }

    pub(super) fn arrive(&mut self, index: u32) {
        let now = self.agenda.now();
        let packet = &mut self.packets[index as usize];
        let (from, to, state) = (packet.from as Rank, packet.to as Rank, packet.state);
        match self.network.outages.holds_until(from, to, now) {
            _ if state == State::Lost => _ = self.packets.remove(index as usize),
            Some(NEVER) => _ = self.packets.remove(index as usize),
            Some(release) => {
                packet.state = if state == State::Echo { state } else { State::Held };
                self.agenda.schedule(release, Event::Arrive(index));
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
            if self.nodes[from].host.is_none() {
                return;
            }
            self.tally.damaged_senders.insert(from);
        } else if let Some(delay) = self.network.damage.echo(packet.transit.latency.into()) {
            let echo = self.packets.insert(Packet { state: State::Echo, ..packet.clone() });
            self.agenda.schedule(self.agenda.now() + delay, Event::Arrive(echo as u32));
        }
        self.record_arrival(from, to, &packet.frame, packet.chain);
        self.chain = packet.chain.having_arrived(&packet.transit);
        if has_data(&packet.frame) {
            self.note_movement(to);
        }
        if !self.network.damage.passes(&mut packet.frame, &mut packet.payload) {
            let message = format!("a frame from rank {from} arrived at rank {to} corrupted");
            let error = Error::new(ErrorKind::Protocol, [from], message);
            self.tally.garbled.push(to);
            self.tally.damaged_senders.insert(from);
            return self.with_host(to, |host| host.endpoint().abort(error));
        }
        self.with_host(to, |host| {
            let mut intake = host.receive(from, &packet.frame);
            if !packet.payload.is_empty() {
                host.feed(&mut intake, &packet.payload);
            }
            host.finish(intake);
        });
    }
}
