//! The seam through which tests plant bugs around an endpoint, from outside.

use rankwise_core::{
    Rank,
    call::{Call, Run},
    endpoint::{Action, CallId, Endpoint, Landing, Limits, Stash, Token},
    frame::{Frame, Header},
    members::GroupId,
    schedule::{Effect, Space, Step},
};

/// The elements that a token stands for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Work {
    /// What a send or a local step reads.
    pub source: Vec<Run>,
    /// What a receive or a local step writes.
    pub target: Vec<Run>,
    /// The other operand of a reduction.
    pub own: Vec<Run>,
    /// What happens at `target`.
    pub effect: Effect,
}

impl Work {
    /// What `endpoint` means by `token`, unless its call has failed.
    pub fn of(endpoint: &Endpoint, token: Token) -> Option<Self> {
        let task = endpoint.task(token)?;
        let runs = |span: Option<_>| {
            span.into_iter().flat_map(|span| task.geometry.runs(span, task.slice)).collect()
        };
        let (source, target) = task.step.accesses();
        let effect = match task.step {
            Step::Recv { effect, .. } | Step::Local { effect, .. } => effect,
            Step::Send { .. } => Effect::Copy,
        };
        let own = match effect {
            Effect::Fold(_) => target,
            Effect::FoldWithInput(_) => target.map(|span| span.within(Space::Input)),
            _ => None,
        };
        Some(Self { source: runs(source), target: runs(target), own: runs(own), effect })
    }
}

/// Stands between the checker and the endpoint of `rank`. By default it passes everything on.
#[allow(missing_docs)]
pub trait Wrapper {
    fn create(&self, rank: Rank, size: usize, limits: Limits) -> Endpoint {
        Endpoint::new(rank, size, limits)
    }

    fn start(&self, _rank: Rank, endpoint: &mut Endpoint, call: Call) -> CallId {
        endpoint.start(GroupId::WORLD, call)
    }

    fn handle_frame(
        &self,
        _rank: Rank,
        endpoint: &mut Endpoint,
        from: Rank,
        frame: &Frame,
    ) -> Landing {
        endpoint.handle_frame(from, frame)
    }

    /// What to do about a frame instead of showing it to the endpoint.
    fn reply(&self, _from: Rank, _frame: &Frame) -> Option<Action> {
        None
    }

    fn handle_staged(&self, endpoint: &mut Endpoint, from: Rank, header: &Header, stash: Stash) {
        endpoint.handle_staged(from, &Frame::Message(*header), stash);
    }

    fn handle_done(&self, endpoint: &mut Endpoint, token: Token) {
        endpoint.handle_done(token);
    }

    fn handle_closed(&self, endpoint: &mut Endpoint, peer: Rank) {
        endpoint.handle_closed(peer);
    }

    /// What becomes of one of the endpoint's actions.
    fn act(&self, _rank: Rank, _endpoint: &mut Endpoint, action: Action) -> Vec<Action> {
        vec![action]
    }

    /// Under which name a payload is kept, given one that no other payload has.
    fn stash(&self, unique: Stash) -> Stash {
        unique
    }

    fn work(&self, endpoint: &Endpoint, token: Token) -> Option<Work> {
        Work::of(endpoint, token)
    }
}

/// The endpoint as it is shipped.
pub struct Unchanged;

impl Wrapper for Unchanged {}
