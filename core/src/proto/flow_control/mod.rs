//! What all of a rank's groups share: its peers, their credit, and the queue of actions.

mod group_links;

pub(crate) use self::group_links::GroupLinks;
use super::{Action, CallId, Execution, Transfer, failure::Grace};
use crate::{
    plan::Site,
    prelude::*,
    proto::Unhashed,
    wire::{Frame, Header, Traffic},
};

#[derive(Clone, Debug, Default, Hash)]
pub(crate) struct Links {
    pub rank: Rank,
    pub limits: Limits,
    pub site: Unhashed<Site>,
    /// The ranks dealt with so far, sorted. They lie apart from the rest, so that a search reads little memory.
    ranks: Vec<u32>,
    peers: Vec<Peer>,
    /// The index of the one looked up last.
    latest: Unhashed<usize>,
    /// Those that will send no more, sorted.
    closed: Vec<Rank>,
    /// Those that are known to have gone without a goodbye.
    pub crashed: Vec<Rank>,
    /// The wait for word of an earlier fault, from which a peer's going may only follow.
    pub suspicion: Option<Grace>,
    /// The first loss that a group has failed of since the last `shrink`.
    pub loss: Option<Loss>,
    /// The loss that each peer had seen when it left a group, if it had seen one.
    pub causes: BTreeMap<Rank, Loss>,
    actions: VecDeque<Action>,
    pub failures: Unhashed<u64>,
    /// The calls that have just failed, kept while actions about them wait to be polled.
    pub failed_calls: Unhashed<BTreeMap<CallId, Box<Execution>>>,
}

#[derive(Clone, Debug, Hash)]
struct Peer {
    /// One for each [`Pool`].
    accounts: [Account; 2],
    /// How many of its frames are kept for calls that have not begun.
    early_frames: u32,
    /// The [counted](Frame::is_counted) frames that were sent to it, and that came from it.
    frames: [u32; 2],
}

/// Credit is always in one of four places: with the sender, on its way in a frame, held by a staged
/// payload, or owed. So staging never exceeds what the pool began with.
#[derive(Clone, Copy, Debug, Hash)]
struct Account {
    /// What this rank may still spend on frames to the peer.
    left: u32,
    /// What the peer's staged payloads cost.
    held: u32,
    /// What the peer has spent, and is due back.
    owed: u32,
}

impl Links {
    pub fn new(rank: Rank, limits: Limits, site: Site) -> Self {
        Self { rank, limits, site: Unhashed(site), ..Self::default() }
    }

    #[inline(always)]
    pub fn act(&mut self, action: Action) {
        self.actions.push_back(action);
    }

    #[inline(always)]
    pub fn poll_action(&mut self) -> Option<Action> {
        if self.actions.is_empty() && !self.failed_calls.0.is_empty() {
            self.failed_calls.0.clear();
        }
        let action = self.actions.pop_front()?;
        if let Action::Send { to, frame, .. } = &action {
            self.count(*to, frame.is_counted(), [1, 0]);
        }
        Some(action)
    }

    #[inline(always)]
    pub fn count_received(&mut self, from: Rank, frame: &Frame) {
        self.count(from, frame.is_counted(), [0, 1]);
    }

    #[inline(always)]
    fn count(&mut self, peer: Rank, is_counted: bool, [sent, received]: [i32; 2]) {
        if self.limits.detects_deadlocks && is_counted {
            let frames = &mut self.peer(peer).frames;
            *frames =
                [frames[0].wrapping_add_signed(sent), frames[1].wrapping_add_signed(received)];
        }
    }

    /// For each peer, in order: the frames that were sent to it, and that came from it.
    pub fn frame_counts(&self) -> impl Iterator<Item = (Rank, [u32; 2])> {
        let peers = self.ranks.iter().zip(&self.peers);
        peers
            .map(|(&rank, peer)| (rank as Rank, peer.frames))
            .filter(|(_, frames)| *frames != [0; 2])
    }

    /// Whether some have yet to be handed to the driver.
    pub fn has_uncounted_frames(&self) -> bool {
        self.actions
            .iter()
            .any(|action| matches!(action, Action::Send { frame, .. } if frame.is_counted()))
    }

    #[inline]
    pub fn has_actions(&self) -> bool {
        !self.actions.is_empty()
    }

    pub fn trim(&mut self) {
        self.actions.shrink_to(2);
        // Those that it observes are yet to come.
        self.peers.shrink_to(self.peers.len() + 2);
        self.ranks.shrink_to(self.ranks.len() + 2);
    }

    #[inline(always)]
    pub fn complete(&mut self, request: RequestId, result: Result<Status>) {
        self.act(Action::Complete { request, result });
    }

    /// The loss because of which `rank` has left, if that is known.
    pub fn cause_of_leaving(&self, rank: Rank) -> Option<Loss> {
        let cause = self.causes.get(&rank).copied().or(self.loss.filter(|_| rank == self.rank));
        cause.filter(|loss| loss.rank != rank)
    }

    /// The error for ranks that are gone but needed. If they left after a loss, it names that.
    pub fn absence(&self, ranks: &[Rank], message: String) -> Error {
        match ranks.iter().find_map(|&rank| self.cause_of_leaving(rank)) {
            Some(cause) => cause.passed_on(),
            None => Error::new(ErrorKind::PeerLost, ranks.iter().copied(), message),
        }
    }

    pub fn early_frames(&mut self, from: Rank) -> &mut u32 {
        &mut self.peer(from).early_frames
    }

    /// Takes back the credit of frames that never arrive.
    pub fn take_back(&mut self, to: Rank, lost: Traffic) {
        self.count(to, true, [lost.counted.wrapping_neg() as i32, 0]);
        for pool in [Pool::Collective, Pool::Tagged] {
            self.refund(to, pool, lost.paid[pool as usize]);
            self.owe(to, pool, lost.refunded[pool as usize].min(self.limits.pool(pool)));
        }
    }

    /// Makes sure that the driver has been asked for a link to `rank`.
    #[inline]
    pub fn connect(&mut self, rank: Rank) {
        self.peer(rank);
    }

    pub fn known_peers(&self) -> impl Iterator<Item = Rank> {
        self.ranks.iter().map(|&rank| rank as Rank).filter(|&rank| rank != self.rank)
    }

    pub fn close(&mut self, rank: Rank) {
        if let Err(index) = self.closed.binary_search(&rank) {
            self.closed.insert(index, rank);
        }
    }

    pub fn closed(&self) -> impl Iterator<Item = Rank> {
        self.closed.iter().copied()
    }

    #[inline]
    pub fn is_closed(&self, rank: Rank) -> bool {
        self.closed.binary_search(&rank).is_ok()
    }

    /// Sends a frame that needs no credit and has no payload.
    pub fn send_control(&mut self, to: Rank, frame: Frame) {
        if !self.is_closed(to) {
            self.act(Action::Send { to, frame, payload: None });
        }
    }

    /// Sends a frame about a message, and with it the credit that `to` is owed.
    #[inline(always)]
    pub fn send_message(&mut self, to: Rank, header: Header, payload: Option<Transfer>) {
        let credits = core::mem::take(&mut self.account(to, Pool::Collective).owed);
        self.act(Action::Send { to, frame: Frame::Message(Header { credits, ..header }), payload });
    }

    /// Asks for an announced message. Its sender may have lacked credit, so it gets what it is owed.
    pub fn accept(&mut self, from: Rank, request: RequestId, into: u64) {
        let tagged_credit = core::mem::take(&mut self.account(from, Pool::Tagged).owed);
        self.send_control(from, Frame::Accept { request, into, tagged_credit });
    }

    /// Pays for sending `bytes` unasked, if the pool suffices.
    #[inline(always)]
    pub fn spend(&mut self, to: Rank, pool: Pool, bytes: usize) -> bool {
        let account = self.account(to, pool);
        account.left.checked_sub(pool.price(bytes)).map(|left| account.left = left).is_some()
    }

    #[inline(always)]
    pub fn refund(&mut self, from: Rank, pool: Pool, amount: u32) {
        let account = self.account(from, pool);
        account.left = account.left.saturating_add(amount);
    }

    /// Accounts for a payload that came unasked. False if its sender cannot have paid for it.
    #[inline(always)]
    pub fn hold(&mut self, from: Rank, pool: Pool, bytes: usize) -> bool {
        let most = self.limits.pool(pool);
        let account = self.account(from, pool);
        let held = account.held.saturating_add(pool.price(bytes));
        (held <= most).then(|| account.held = held).is_some()
    }

    /// Notes that a held payload takes up no more staging.
    #[inline(always)]
    pub fn release(&mut self, from: Rank, pool: Pool, bytes: usize) {
        self.account(from, pool).held -= pool.price(bytes);
        self.owe(from, pool, pool.price(bytes));
    }

    #[inline(always)]
    pub fn owe(&mut self, to: Rank, pool: Pool, amount: u32) {
        let half = self.limits.pool(pool) / 2;
        let account = self.account(to, pool);
        account.owed += amount;
        if account.owed > half {
            let amount = core::mem::take(&mut account.owed);
            self.send_control(to, Frame::Credit(pool, amount));
        }
    }

    /// Pays for an eager message if there is credit and `send` sends it, with the credit that it hands back.
    #[inline(always)]
    pub fn pay_if(
        &mut self,
        to: Rank,
        pool: Pool,
        bytes: usize,
        send: impl FnOnce(Rank, u32) -> bool,
    ) -> bool {
        let (price, account) = (pool.price(bytes), self.account(to, pool));
        let refund = if pool == Pool::Collective { account.owed } else { 0 };
        let is_sent = account.left >= price && send(to, refund);
        if is_sent {
            (account.left, account.owed) = (account.left - price, account.owed - refund);
            self.count(to, true, [1, 0]);
        }
        is_sent
    }

    /// Accounts for an eager message that has landed at once, and for the `refund` that came with it.
    #[inline(always)]
    pub fn collect(&mut self, from: Rank, pool: Pool, bytes: usize, refund: u32) {
        self.count(from, true, [0, 1]);
        self.refund(from, pool, refund);
        self.owe(from, pool, pool.price(bytes));
    }

    pub fn holds_nothing(&self) -> bool {
        self.peers.iter().flat_map(|peer| peer.accounts).all(|account| account.held == 0)
    }

    pub fn balance(&self, rank: Rank, pool: Pool) -> (u32, u32) {
        let index = self.ranks.binary_search(&(rank as u32)).ok();
        let account = index.map(|index| self.peers[index].accounts[pool as usize]);
        account.map_or((self.limits.pool(pool), 0), |account| (account.left, account.owed))
    }

    #[inline(always)]
    fn account(&mut self, rank: Rank, pool: Pool) -> &mut Account {
        &mut self.peer(rank).accounts[pool as usize]
    }

    #[inline(always)]
    fn peer(&mut self, rank: Rank) -> &mut Peer {
        if self.ranks.get(self.latest.0) != Some(&(rank as u32)) {
            self.latest.0 = self.find_or_add(rank);
        }
        &mut self.peers[self.latest.0]
    }

    #[inline(never)]
    fn find_or_add(&mut self, rank: Rank) -> usize {
        self.ranks.binary_search(&(rank as u32)).unwrap_or_else(|at| {
            let full = |pool| Account { left: self.limits.pool(pool), held: 0, owed: 0 };
            let accounts = [Pool::Collective, Pool::Tagged].map(full);
            self.ranks.insert(at, rank as u32);
            self.peers.insert(at, Peer { accounts, early_frames: 0, frames: [0; 2] });
            self.actions.extend((rank != self.rank).then_some(Action::Connect(rank)));
            at
        })
    }
}
