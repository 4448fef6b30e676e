//! Non-blocking calls on borrowed buffers.

use super::{Communicator, Request, tagged::filter};
use crate::{
    prelude::*,
    runtime::{BoundRequest, Completion, Owned},
};

/// Starts calls on buffers that stay borrowed until [`Communicator::scope`] returns.
#[derive(derive_more::Debug)]
#[debug("Scope({} requests)", requests.len())]
pub struct Scope<'env> {
    pub(super) comm: &'env Communicator,
    /// Each with whether it is a receive.
    requests: VecDeque<(Request<Status>, bool)>,
}

impl Communicator {
    /// Runs `body`, and then waits for all that it has started. Returns the statuses of its receives, in order.
    ///
    /// If `body` or a request fails, the receives that no message has matched are taken back.
    #[track_caller]
    pub fn scope<'env>(
        &'env self,
        body: impl FnOnce(&mut Scope<'env>) -> Result<()>,
    ) -> Result<Vec<Status>> {
        let (mut scope, mut statuses) =
            (Scope { comm: self, requests: VecDeque::new() }, Vec::new());
        body(&mut scope)?;
        while let Some((request, is_receive)) = scope.requests.pop_front() {
            let status = request.wait()?;
            statuses.extend(is_receive.then_some(status));
        }
        Ok(statuses)
    }
}

impl<'env> Scope<'env> {
    /// Starts [`Communicator::send`].
    #[track_caller]
    pub fn isend(
        &mut self,
        data: &'env (impl Buffer + ?Sized),
        peer: usize,
        tag: u32,
    ) -> Result<()> {
        self.start(self.comm.sending(data, peer, tag.into()).map(BoundRequest::Message), false)
    }

    /// Starts [`Communicator::recv`].
    #[track_caller]
    pub fn irecv(
        &mut self,
        data: &'env mut (impl BufferMut + ?Sized),
        peer: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<()> {
        self.start(self.comm.receiving(data, filter(peer, tag)).map(BoundRequest::Message), true)
    }

    #[track_caller]
    pub(super) fn start(
        &mut self,
        bound: Result<BoundRequest<'env>>,
        is_receive: bool,
    ) -> Result<()> {
        // SAFETY: `Communicator::scope` owns this, and waits for every request before `'env` ends.
        let owned = bound.map(|bound| unsafe { Owned::borrowing(bound) });
        let request = self.comm.start(owned, Completion::status)?;
        self.requests.push_back((request, is_receive));
        Ok(())
    }
}

impl Drop for Scope<'_> {
    fn drop(&mut self) {
        self.requests.iter().for_each(|(request, _)| _ = request.canceller().cancel());
        // There is a failure or a panic to report already.
        self.requests.drain(..).for_each(|(request, _)| request.wait_quietly());
    }
}
