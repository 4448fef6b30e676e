//! What all of a rank's calls share: its peers, their credit, and the queue of actions.

use alloc::{collections::VecDeque, vec::Vec};

use super::{Action, Limits, Token, Unhashed};
use crate::{
    Rank,
    frame::{Frame, Header},
};

#[derive(Clone, Debug, Hash)]
pub(super) struct Port {
    pub limits: Limits,
    /// The ranks dealt with so far, sorted.
    peers: Vec<Peer>,
    /// The index of the one looked up last.
    latest: Unhashed<usize>,
    /// Those that will send no more, sorted.
    closed: Vec<Rank>,
    actions: VecDeque<Action>,
}

/// A peer's credit is always in one of four places: with the sender, on its way in a frame, held
/// by a staged payload, or owed. So staging never exceeds [`Limits::credits`].
#[derive(Clone, Debug, Hash)]
struct Peer {
    rank: Rank,
    /// What this rank may still spend on eager frames to the peer.
    credits: u32,
    /// What the peer's staged payloads cost.
    held: u32,
    /// What the peer has spent, and is due back.
    owed: u32,
}

impl Port {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            peers: Vec::new(),
            latest: Unhashed(0),
            closed: Vec::new(),
            actions: VecDeque::new(),
        }
    }

    #[inline]
    pub fn act(&mut self, action: Action) {
        self.actions.push_back(action);
    }

    #[inline]
    pub fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// Makes sure that the driver has been asked for a link to `rank`.
    #[inline]
    pub fn meet(&mut self, rank: Rank) {
        self.peer(rank);
    }

    pub fn known_peers(&self) -> impl Iterator<Item = Rank> {
        self.peers.iter().map(|peer| peer.rank)
    }

    pub fn close(&mut self, rank: Rank) {
        if let Err(index) = self.closed.binary_search(&rank) {
            self.closed.insert(index, rank);
        }
    }

    pub fn closed(&self) -> &[Rank] {
        &self.closed
    }

    /// Sends a frame that needs no credit and has no payload.
    pub fn send_control(&mut self, to: Rank, frame: Frame) {
        if self.closed.binary_search(&to).is_err() {
            self.act(Action::Send { to, frame, payload: None });
        }
    }

    /// Sends a frame about a message, and with it the credit that `to` is owed.
    #[inline]
    pub fn send_message(&mut self, to: Rank, header: Header, payload: Option<Token>) {
        let credits = core::mem::take(&mut self.peer(to).owed);
        self.act(Action::Send { to, frame: Frame::Message(Header { credits, ..header }), payload });
    }

    /// Pays for an eager frame of `bytes`, if the credit suffices.
    #[inline]
    pub fn spend(&mut self, to: Rank, bytes: usize) -> bool {
        let peer = self.peer(to);
        peer.credits.checked_sub(Limits::price(bytes)).map(|left| peer.credits = left).is_some()
    }

    #[inline]
    pub fn refund(&mut self, from: Rank, credits: u32) {
        let peer = self.peer(from);
        peer.credits = peer.credits.saturating_add(credits);
    }

    /// Accounts for an eager payload. False if its sender cannot have had the credit.
    #[inline]
    pub fn hold(&mut self, from: Rank, bytes: usize) -> bool {
        let most = self.limits.credits;
        let peer = self.peer(from);
        let held = peer.held.saturating_add(Limits::price(bytes));
        (held <= most).then(|| peer.held = held).is_some()
    }

    /// Notes that a held payload takes up no more staging.
    #[inline]
    pub fn release(&mut self, from: Rank, bytes: usize) {
        let half = self.limits.credits / 2;
        let peer = self.peer(from);
        peer.held -= Limits::price(bytes);
        peer.owed += Limits::price(bytes);
        if peer.owed > half {
            let credits = core::mem::take(&mut peer.owed);
            self.send_control(from, Frame::Credit(credits));
        }
    }

    pub fn holds_nothing(&self) -> bool {
        self.peers.iter().all(|peer| peer.held == 0)
    }

    pub fn credits(&self, rank: Rank) -> (u32, u32) {
        let peer = self.peers.iter().find(|peer| peer.rank == rank);
        peer.map_or((self.limits.credits, 0), |peer| (peer.credits, peer.owed))
    }

    #[inline(always)]
    fn peer(&mut self, rank: Rank) -> &mut Peer {
        if self.peers.get(self.latest.0).is_none_or(|peer| peer.rank != rank) {
            self.latest.0 = self.find_or_add(rank);
        }
        &mut self.peers[self.latest.0]
    }

    fn find_or_add(&mut self, rank: Rank) -> usize {
        self.peers.binary_search_by_key(&rank, |peer| peer.rank).unwrap_or_else(|at| {
            self.peers.insert(at, Peer { rank, credits: self.limits.credits, held: 0, owed: 0 });
            self.actions.push_back(Action::Connect(rank));
            at
        })
    }
}
