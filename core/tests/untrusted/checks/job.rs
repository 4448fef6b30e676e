//! Real hosts in one thread, whose links hold each frame until it is taken.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use rankwise_core::{
    Communicator, Error, ErrorKind, Rank, Result,
    algorithms::{Chooser, Preferences},
    driver::{Driver, Patience},
    endpoint::Limits,
    host::{Host, Intake, Output},
    wire::{self, DecodeError},
};

pub const RANKS: usize = 3;

/// So tight that a hundred bytes need slices, grants and pages.
const LIMITS: Limits = Limits {
    slice_bytes: 48,
    window: 2,
    scratch_bytes: 1 << 10,
    eager_bytes: 24,
    credits: 4,
    postage: 512,
    announcements: 2,
    timeout: Duration::from_secs(2),
};

/// A frame with its payload.
#[derive(Clone)]
pub struct Packet {
    pub from: Rank,
    pub to: Rank,
    pub bytes: Vec<u8>,
}

struct Stepper(Mutex<Host>);

// SAFETY: it is never patient.
unsafe impl Driver for Stepper {
    fn drive(&self, patience: Patience, step: &mut dyn FnMut(&mut Host) -> bool) -> Result<()> {
        assert_ne!(patience, Patience::Endless, "only non-blocking calls are made");
        step(&mut *self.0.lock().map_err(|_| Error::invalid("the host has panicked"))?);
        Ok(())
    }
}

#[derive(Default)]
struct Link {
    unparsed: Vec<u8>,
    intake: Option<Intake>,
    is_closed: bool,
}

pub struct Job {
    pub comms: [Communicator; RANKS],
    pub in_flight: VecDeque<Packet>,
    pub sent: Vec<Vec<u8>>,
    drivers: [Arc<Stepper>; RANKS],
    /// By receiver, then sender.
    links: [[Link; RANKS]; RANKS],
    now: Duration,
}

impl Job {
    pub fn new() -> Self {
        let chooser = Arc::new(Chooser::new(RANKS, Preferences::default()));
        let drivers: [_; RANKS] = std::array::from_fn(|rank| {
            let mut host = Host::new(rank, RANKS, LIMITS);
            host.endpoint().enlist_lookouts();
            Arc::new(Stepper(Mutex::new(host)))
        });
        let comm = |rank| Communicator::new(rank, chooser.clone(), drivers[rank].clone() as _);
        Self {
            comms: std::array::from_fn(comm),
            in_flight: VecDeque::new(),
            sent: Vec::new(),
            drivers,
            links: Default::default(),
            now: Duration::ZERO,
        }
    }

    pub fn host(&self, rank: Rank) -> MutexGuard<'_, Host> {
        self.drivers[rank].0.lock().unwrap()
    }

    /// Takes what the hosts have to send, which must be well formed whatever they were told.
    pub fn drain(&mut self) {
        for (from, driver) in self.drivers.iter().enumerate() {
            let mut host = driver.0.lock().unwrap();
            while let Some(output) = host.poll() {
                match output {
                    Output::Connect(to) => assert!(to < RANKS),
                    Output::Retract => {}
                    Output::Send { to, frame, payload } => {
                        assert!(to < RANKS && to != from);
                        let mut bytes = Vec::new();
                        wire::encode(&frame, &mut bytes);
                        wire::decode(&mut &bytes[..]).expect("a host sent what no peer can read");
                        let length = bytes.len() + frame.payload_bytes();
                        if let Some(ticket) = payload {
                            host.payload(ticket).for_each(|piece| bytes.extend_from_slice(piece));
                            if !host.is_live(ticket) {
                                host.endpoint().handle_unsent(to, &frame);
                                continue;
                            }
                            host.handle_sent(ticket);
                        }
                        assert_eq!(bytes.len(), length, "the payload of {frame}");
                        self.sent.push(bytes.clone());
                        self.in_flight.push_back(Packet { from, to, bytes });
                    }
                }
            }
        }
    }

    /// Appends `bytes` to the stream between two ranks, as a socket would deliver them.
    pub fn deliver(&mut self, from: Rank, to: Rank, bytes: &[u8]) {
        let link = &mut self.links[to][from];
        if link.is_closed || from == to {
            return;
        }
        let mut host = self.drivers[to].0.lock().unwrap();
        let stream = [&link.unparsed, bytes].concat();
        let mut rest = &stream[..];
        while !rest.is_empty() {
            let mut intake = match link.intake.take() {
                Some(intake) => intake,
                None => match wire::unseal(&mut rest, false) {
                    Ok((frame, _)) => host.receive(from, &frame),
                    Err(DecodeError::Incomplete) => break,
                    Err(DecodeError::Malformed(field)) => {
                        host.endpoint().abort(Error::new(ErrorKind::Protocol, [from], field));
                        drop(host);
                        return self.close(from, to);
                    }
                },
            };
            let payload = rest.split_off(..rest.len().min(intake.remaining())).unwrap();
            if let Some(room) = host.room(&mut intake) {
                let room_bytes = room.len();
                assert!(room_bytes <= intake.remaining(), "a read would overshoot the payload");
            }
            if !payload.is_empty() {
                host.feed(&mut intake, payload);
            }
            match intake.remaining() {
                0 => host.finish(intake),
                _ => link.intake = Some(intake),
            }
        }
        link.unparsed = rest.to_vec();
    }

    pub fn close(&mut self, from: Rank, to: Rank) {
        let link = &mut self.links[to][from];
        if from != to && !std::mem::replace(&mut link.is_closed, true) {
            let is_cut_short = link.intake.take().is_some();
            self.host(to).handle_closed(from, is_cut_short);
        }
    }

    pub fn pass_time(&mut self, time: Duration) {
        self.now += time;
        for rank in 0..RANKS {
            let mut host = self.host(rank);
            host.set_time(self.now);
            host.endpoint().handle_tick(self.now);
            host.endpoint().poll_timeout();
        }
    }
}
