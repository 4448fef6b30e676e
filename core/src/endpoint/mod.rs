//! One rank as a pure state machine: events in, actions out.

mod action;
mod collectives;
mod execution;
mod failure;
mod limits;
mod messages;
mod plans;
mod port;
mod watch;

use core::time::Duration;

pub use action::{Action, CallId, Landing, Stash, Task, Token};
pub use limits::Limits;
pub use plans::PlanCache;

use self::{collectives::Collectives, port::Port};
use crate::{
    Error, Rank,
    call::{Call, Geometry},
    frame::{Frame, Header},
};

/// A rank's side of every call. It touches no payload: it names ranges, and a driver moves them.
///
/// A driver reports each event through [`start`](Self::start) or a `handle_` method, then carries
/// out what [`poll_action`](Self::poll_action) yields until that runs dry. Before it sleeps it
/// calls [`handle_tick`](Self::handle_tick), and it wakes by [`poll_timeout`](Self::poll_timeout).
#[derive(Clone, Debug, Hash)]
pub struct Endpoint {
    port: Port,
    world: Collectives,
}

impl Endpoint {
    /// Rank `rank` of `size`, before its first call.
    pub fn new(rank: Rank, size: usize, limits: Limits) -> Self {
        Self { port: Port::new(limits), world: Collectives::new(rank, size) }
    }

    /// Plans `call` ahead, sharing what can be shared with the other endpoints that use `common`.
    pub fn prepare(&mut self, call: &Call, common: &mut PlanCache) {
        self.world.prepare(call, common);
    }

    /// Starts the next call. Exactly one [`Action::Finished`] will name it.
    pub fn start(&mut self, call: Call) -> CallId {
        self.world.start(call, &mut self.port)
    }

    /// Gives up the next call, whose arguments were wrong, and makes the peers' calls fail too.
    pub fn reject(&mut self, error: &Error) {
        self.world.reject(error, &mut self.port);
    }

    /// Fails every unfinished and later call, here and on the peers.
    pub fn abort(&mut self, error: Error) {
        self.world.abort(error, &mut self.port);
    }

    /// A frame has arrived. The answer says what to do with its payload.
    pub fn handle_frame(&mut self, from: Rank, frame: &Frame) -> Landing {
        self.world.handle_frame(from, frame, &mut self.port)
    }

    /// The payload of a frame that got [`Landing::Stage`] is now whole, and kept as `stash`.
    pub fn handle_staged(&mut self, from: Rank, header: &Header, stash: Stash) {
        self.world.handle_staged(from, header, stash, &mut self.port);
    }

    /// The data of `token` has been sent, has landed or has been applied.
    pub fn handle_done(&mut self, token: Token) {
        self.world.handle_done(token, &mut self.port);
    }

    /// Nothing more will come from `peer`, and all that came has been reported whole.
    pub fn handle_closed(&mut self, peer: Rank) {
        self.port.close(peer);
        self.world.handle_closed(&mut self.port);
    }

    /// Tells the time, counted from any fixed moment. Harmless when early or repeated.
    pub fn handle_tick(&mut self, now: Duration) {
        self.world.handle_tick(now, &mut self.port);
    }

    /// When the next tick is due, as of the last one.
    pub fn poll_timeout(&self) -> Option<Duration> {
        self.world.poll_timeout(self.port.limits.timeout)
    }

    /// The next thing for the driver to do.
    #[inline]
    pub fn poll_action(&mut self) -> Option<Action> {
        self.port.poll_action()
    }

    /// The geometry of a call that has not finished.
    #[inline]
    pub fn geometry(&self, call: CallId) -> Option<&Geometry> {
        self.world.geometry(call)
    }

    /// The data that `token` stands for, or `None` if its call has failed meanwhile.
    #[inline]
    pub fn task(&self, token: Token) -> Option<Task<'_>> {
        let geometry = self.world.geometry(token.call)?;
        let step = geometry.plan().step(token.step);
        Some(Task { geometry, step, slice: token.slice })
    }

    /// Whether the next call is bound to fail.
    pub fn has_failed(&self) -> bool {
        self.world.has_failed(self.world.next_call)
    }

    /// Whether no call is running and nothing that a peer sent is kept for a later one.
    pub fn is_idle(&self) -> bool {
        self.world.is_idle() && self.port.holds_nothing()
    }

    /// The credit for sending to `peer`, and the credit that `peer` is owed.
    pub fn credits(&self, peer: Rank) -> (u32, u32) {
        self.port.credits(peer)
    }
}

/// A cache or pool: it changes no behaviour, so it does not tell one state from another.
#[derive(Clone, Debug, Default)]
struct Unhashed<T>(T);

impl<T> core::hash::Hash for Unhashed<T> {
    fn hash<H: core::hash::Hasher>(&self, _: &mut H) {}
}
