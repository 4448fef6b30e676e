//! A call that goes on while the program does something else.

use core::{
    any::Any,
    panic::Location,
    pin::Pin,
    task::{Context, Poll},
};

use super::{Communicator, communicator::Membership};
use crate::{
    prelude::*,
    runtime::{BoundRequest, Command, Completion, Driver, LONG_LIST, Owned},
};

/// A non-blocking call, which owns its buffers and hands them back as a `T`.
///
/// It advances while the program computes. It is also a [`Future`] that any executor can run. One that
/// is dropped still completes, and the last communicator of the job to be dropped waits for that.
#[must_use = "a dropped request still completes, but its result is lost"]
#[derive(derive_more::Debug)]
#[debug("Request {{ .. }}")]
pub struct Request<T> {
    membership: Arc<Membership>,
    id: RequestId,
    is_collected: bool,
    unpack: fn(Completion) -> Result<T>,
}

impl<T> Request<T> {
    /// Waits until the call has ended.
    ///
    /// # Panics
    ///
    /// If its operator has panicked, that goes on from here.
    #[track_caller]
    pub fn wait(mut self) -> Result<T> {
        self.collect(Command::Wait(self.id)).unwrap_or_else(|| Err(taken()))
    }

    /// The same, with the outcome dropped, even if that is a panic.
    pub(super) fn wait_quietly(mut self) {
        self.is_collected =
            self.driver().execute(&mut Command::Wait(self.id), Location::caller()).is_ok();
    }

    /// Its name, for [`Communicator::wait_any_raw`].
    #[doc(hidden)]
    pub fn id(&self) -> RequestId {
        self.id
    }

    /// Whether [`wait`](Self::wait) would return at once.
    #[track_caller]
    pub fn test(&self) -> bool {
        !matches!(self.driver().poll::<()>(Command::Test(self.id)), Ok(None))
    }

    /// Takes back a receive that no message has matched, and then returns `None`. For anything else
    /// this is [`wait`](Self::wait).
    #[track_caller]
    pub fn cancel(self) -> Result<Option<T>> {
        if self.canceller().cancel()? { Ok(None) } else { self.wait().map(Some) }
    }

    /// Lets one thread cancel it while another waits for it.
    #[doc(hidden)]
    pub fn canceller(&self) -> Canceller {
        Canceller { membership: self.membership.clone(), id: self.id }
    }

    /// Whether [`wait_any`](Self::wait_any) can take both.
    #[doc(hidden)]
    pub fn is_of_same_job(&self, other: &Self) -> bool {
        core::ptr::addr_eq(self.driver(), other.driver())
    }

    /// Waits until any of `requests` has ended, and removes it. Returns where it was (later ones move up) and its result,
    /// or `None` if there are no requests. They may be of different groups of one job.
    ///
    /// Of several that have ended it takes the first. While a list of over 256 is only being drained it takes
    /// the last, so that few have to move.
    #[track_caller]
    pub fn wait_any(requests: &mut Vec<Self>) -> Option<(usize, Result<T>)> {
        let (driver, last) = (requests.first()?.driver(), requests.last()?);
        let can_pop = || last.driver().ask(Command::TestWhileDraining(last.id)) == Ok(true);
        // Searching a long list for each message would take quadratic time. So as much time first goes
        // to taking in messages, by tests, unless those would cost a simulated rank its virtual time.
        let tests = if driver.has_threads() { requests.len() / LONG_LIST } else { 0 };
        if requests.len() > LONG_LIST && (can_pop() || (0..tests).any(|_| last.test()) && can_pop())
        {
            return Some((requests.len() - 1, requests.pop()?.wait()));
        }
        if let Some(index) = requests.iter().position(|one| !one.is_of_same_job(&requests[0])) {
            drop(requests.remove(index));
            return Some((index, Err(Error::invalid("wait_any takes the requests of one job"))));
        }
        let ids: Vec<RequestId> = requests.iter().map(|request| request.id).collect();
        let index = driver.ask(Command::WaitAny(&ids)).unwrap_or(0);
        Some((index, requests.remove(index).wait()))
    }

    /// Waits for all of `requests`, and returns their results in order, or else the first error.
    #[track_caller]
    pub fn wait_all(requests: impl IntoIterator<Item = Self>) -> Result<Vec<T>> {
        // All must have been started before the first is waited for.
        let requests: Vec<Self> = requests.into_iter().collect();
        // A closure would hide the caller.
        let mut results = Vec::with_capacity(requests.len());
        for request in requests {
            results.push(request.wait()?);
        }
        Ok(results)
    }

    fn driver(&self) -> &dyn Driver {
        &*self.membership.driver
    }

    /// The result, unless `command` finds it pending.
    #[track_caller]
    fn collect(&mut self, command: Command<'_>) -> Option<Result<T>> {
        if self.is_collected {
            return Some(Err(taken()));
        }
        let completion = self.driver().poll(command).transpose()?;
        self.is_collected = completion.is_ok();
        Some(completion.and_then(self.unpack))
    }
}

impl<T> Future for Request<T> {
    type Output = Result<T>;

    #[track_caller]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        // Without a thread to wake it, the task has to come back by itself.
        let has_threads = self.driver().has_threads();
        let command = Command::Poll(self.id, has_threads.then(|| context.waker().clone()));
        let result = self.collect(command);
        if result.is_none() && !has_threads {
            context.waker().wake_by_ref();
        }
        result.map_or(Poll::Pending, Poll::Ready)
    }
}

impl<T> Drop for Request<T> {
    fn drop(&mut self) {
        if !self.is_collected {
            // Failing that, the runtime keeps the buffers until it is dropped itself.
            let _ = self.driver().ask::<()>(Command::Free(self.id));
        }
    }
}

/// Cancels a [`Request`] without owning it.
pub struct Canceller {
    membership: Arc<Membership>,
    id: RequestId,
}

impl Canceller {
    /// Takes back a receive that no message has matched, and says whether it did. The request then
    /// ends as if an empty message had come.
    #[track_caller]
    pub fn cancel(&self) -> Result<bool> {
        self.membership.driver.ask(Command::Cancel(self.id))
    }
}

impl Communicator {
    /// Hands `buffers` to the runtime, and starts the request that `prepare` makes of them.
    #[track_caller]
    pub(super) fn launch<K: Any + Send, T>(
        &self,
        buffers: K,
        prepare: impl for<'a> FnOnce(&'a mut K) -> Result<BoundRequest<'a>>,
        unpack: fn(Completion) -> Result<T>,
    ) -> Result<Request<T>> {
        self.start(Owned::new(buffers, prepare), unpack)
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn start<T>(
        &self,
        owned: Result<Owned>,
        unpack: fn(Completion) -> Result<T>,
    ) -> Result<Request<T>> {
        let owned = owned.map_err(|error| self.rejected(error))?;
        let id = self.driver().ask(Command::Start(owned))?;
        Ok(Request { membership: self.membership.clone(), id, is_collected: false, unpack })
    }
}

fn taken() -> Error {
    Error::invalid("this request has already given its result")
}
