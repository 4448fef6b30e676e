//! Real runtimes in one thread, whose links hold each frame until it is taken.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use rankwise_core::{
    Communicator, Error, Rank, Result,
    plan::{Chooser, Preferences, Site},
    proto::Event,
    runtime::{Caller, Channel, Command, Driver, Parser, Patience, PayloadId, Reply, Runtime},
    types::Limits,
    wire,
    wire::Frame,
};

pub const RANKS: usize = 3;

/// So tight that a hundred bytes need slices, grants and fragments.
const LIMITS: Limits = Limits {
    slice_bytes: 48,
    window: 2,
    scratch_bytes: 1 << 10,
    eager_bytes: 24,
    credits: 4,
    tagged_credit: 512,
    announcements: 2,
    timeout: Duration::from_secs(2),
    detects_deadlocks: true,
};

/// A frame with its payload.
#[derive(Clone)]
pub struct Packet {
    pub from: Rank,
    pub to: Rank,
    pub bytes: Vec<u8>,
}

struct Stepper(Mutex<Runtime>);

// SAFETY: it is never patient.
unsafe impl Driver for Stepper {
    fn execute(&self, command: &mut Command<'_>, _: Caller) -> Result<Reply> {
        assert_ne!(command.patience(), Patience::Endless, "only non-blocking calls are made");
        let mut runtime = self.0.lock().map_err(|_| Error::invalid("the runtime has panicked"))?;
        // SAFETY: only what blocks keeps a borrow, or uses the channel.
        unsafe { runtime.execute(command, &mut Sent::default()) }.unwrap_or(Ok(Reply::Pending))
    }
}

/// What one runtime has sent, which must be well formed whatever it was told.
#[derive(Default)]
struct Sent(Vec<(Rank, Vec<u8>)>);

impl Channel for Sent {
    fn connect(&mut self, peer: Rank, _: &mut Runtime) {
        assert!(peer < RANKS);
    }

    fn send(&mut self, to: Rank, frame: Frame, payload: Option<PayloadId>, runtime: &mut Runtime) {
        let mut bytes = Vec::new();
        wire::encode(&frame, &mut bytes);
        wire::decode(&mut &bytes[..]).expect("a runtime sent what no peer can read");
        let length = bytes.len() + frame.payload_bytes();
        if let Some(id) = payload {
            runtime.payload(id).for_each(|piece| bytes.extend_from_slice(piece));
            if !runtime.is_live(id) {
                return runtime.handle(Event::Unsent(to, &frame));
            }
            runtime.handle_sent(id);
        }
        assert_eq!(bytes.len(), length, "the payload of {frame}");
        self.0.push((to, bytes));
    }

    fn cancel(&mut self, _: &mut Runtime) {}
}

pub struct Job {
    pub comms: [Communicator; RANKS],
    pub in_flight: VecDeque<Packet>,
    pub sent: Vec<Vec<u8>>,
    drivers: [Arc<Stepper>; RANKS],
    /// By receiver, then sender. `None` once it has closed.
    links: [[Option<Parser>; RANKS]; RANKS],
    now: Duration,
}

impl Job {
    pub fn new() -> Self {
        let chooser = Arc::new(Chooser::new(RANKS, Preferences::default()));
        let drivers: [_; RANKS] = std::array::from_fn(|rank| {
            Arc::new(Stepper(Mutex::new(Runtime::new(rank, RANKS, LIMITS, Site::default()))))
        });
        let comm = |rank| Communicator::new(rank, chooser.clone(), drivers[rank].clone() as _);
        Self {
            comms: std::array::from_fn(comm),
            in_flight: VecDeque::new(),
            sent: Vec::new(),
            drivers,
            links: std::array::from_fn(|to| {
                std::array::from_fn(|from| (from != to).then(Parser::compressing))
            }),
            now: Duration::ZERO,
        }
    }

    pub fn runtime(&self, rank: Rank) -> MutexGuard<'_, Runtime> {
        self.drivers[rank].0.lock().unwrap()
    }

    /// Begins a command that would block, and never looks at its reply.
    pub fn begin(&self, rank: Rank, mut command: Command<'static>) -> Command<'static> {
        // SAFETY: it borrows nothing.
        unsafe { self.runtime(rank).execute(&mut command, &mut Sent::default()) };
        command
    }

    /// Takes what the runtimes have to send.
    pub fn drain(&mut self) {
        for from in 0..RANKS {
            let mut sent = Sent::default();
            self.runtime(from).dispatch(&mut sent);
            for (to, bytes) in sent.0 {
                assert!(to < RANKS && to != from);
                self.sent.push(bytes.clone());
                self.in_flight.push_back(Packet { from, to, bytes });
            }
        }
    }

    /// Appends `bytes` to the stream between two ranks, as a socket would deliver them.
    pub fn deliver(&mut self, from: Rank, to: Rank, bytes: &[u8]) {
        let Some(parser) = &mut self.links[to][from] else { return };
        let mut runtime = self.drivers[to].0.lock().unwrap();
        let expected = parser.expected();
        parser.read_in_place(0, &mut runtime, |room| {
            (0, assert!(room.len() <= expected, "a read would overshoot the payload"))
        });
        if let Err(garbled) = parser.parse(from, bytes, &mut runtime) {
            runtime.handle(Event::Abort(garbled.error(from, to)));
            drop(runtime);
            self.close(from, to);
        }
    }

    pub fn close(&mut self, from: Rank, to: Rank) {
        if let Some(parser) = self.links[to][from].take() {
            self.runtime(to).handle_closed(from, parser.is_mid_payload());
        }
    }

    pub fn pass_time(&mut self, time: Duration) {
        self.now += time;
        for rank in 0..RANKS {
            let mut runtime = self.runtime(rank);
            runtime.now = self.now;
            runtime.handle(Event::Tick(self.now));
            runtime.endpoint.poll_timeout();
        }
    }
}
