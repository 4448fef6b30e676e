//! Waits and tests.

use std::{cell::Cell, thread, time::Duration};

use rankwise_core::types::RequestId;
use smallvec::SmallVec;

use super::{Communication, Request};
use crate::{arguments::conversions, calls::Outcome, prelude::*, status::Statuses};

/// How long a wait sleeps between two looks at a generalized request.
const NAP: Duration = Duration::from_micros(50);

/// A list that is usually short enough for the stack.
type Few<T> = SmallVec<[T; 8]>;

#[derive(Clone, Copy)]
pub struct Requests {
    pub(super) count: usize,
    pub(super) handles: Array<c_int>,
}

conversions! {
    [] (c_int, *mut c_int) => Requests, |(count, handles), name| {
        // SAFETY: the caller answers for it.
        Ok(Requests { count: Count::of(count.into(), name)?, handles: unsafe { Array::from_c(handles, "requests")? } })
    };
}

/// Of the polls that fail in a row, one in so many offers the core.
const POLLS_PER_YIELD: u32 = 16;

/// Passes on whether a poll has succeeded. If many do not, the rank that they wait for may need this core.
pub fn polled(has_succeeded: bool) -> bool {
    thread_local!(static FAILURES: Cell<u32> = const { Cell::new(0) });
    FAILURES.set(if has_succeeded { 0 } else { FAILURES.get() + 1 });
    if FAILURES.get() == POLLS_PER_YIELD {
        FAILURES.set(0);
        thread::yield_now();
    }
    has_succeeded
}

/// A request that is neither null nor inactive.
struct Active {
    index: usize,
    request: Ref<Request>,
    /// The program's, if that is to be freed or made inactive.
    handle: Option<Out<c_int>>,
}

impl Request {
    /// `None` for one that is null or inactive.
    #[inline(always)]
    fn if_active(handle: c_int) -> Result<Option<Ref<Self>>> {
        if handle == MPI_REQUEST_NULL {
            return Ok(None);
        }
        let request = Self::find(handle)?;
        let is_idle =
            matches!(&*request, Self::Communication(own) if own.is_persistent && !own.is_active());
        Ok((!is_idle).then_some(request))
    }
}

impl Active {
    fn communication(&self) -> Option<&Communication> {
        if let Request::Communication(communication) = &*self.request {
            Some(communication)
        } else {
            None
        }
    }

    fn is_complete(&self) -> bool {
        match &*self.request {
            Request::Communication(communication) => communication.pending().is_none(),
            Request::Generalized(generalized) => generalized.is_complete(),
            Request::Sent => true,
        }
    }

    fn wait(&self) {
        match &*self.request {
            Request::Communication(communication) => communication.wait(),
            Request::Generalized(generalized) => {
                while !generalized.is_complete() {
                    thread::sleep(NAP)
                }
            }
            Request::Sent => {}
        }
    }

    #[inline(always)]
    fn finish(&self) -> Outcome {
        let (outcome, freed) = match (&*self.request, self.handle) {
            (Request::Communication(own), Some(_)) if own.is_persistent => {
                own.deactivate();
                (own.outcome(), Ok(()))
            }
            (Request::Communication(own), handle) => {
                (own.outcome(), handle.map_or(Ok(()), Request::free))
            }
            (Request::Generalized(own), handle) => {
                (own.outcome(), handle.map_or(Ok(()), |handle| own.free(handle)))
            }
            (Request::Sent, handle) => {
                (Outcome::FINE, handle.map_or(Ok(()), |handle| handle.set(MPI_REQUEST_NULL)))
            }
        };
        Outcome { result: outcome.result.and(freed), ..outcome }
    }
}

/// The active requests of one call.
struct List(Few<Active>);

impl List {
    /// Unless it `takes` them, those that complete stay as they are.
    #[inline(always)]
    fn new(requests: Requests, takes: bool) -> Result<Self> {
        let mut list = Self(Few::with_capacity(requests.count));
        for index in 0..requests.count {
            let handle = requests.handles.at(index)?;
            if let Some(request) = Request::if_active(handle.get())? {
                list.0.push(Active { index, request, handle: takes.then_some(handle) });
            }
        }
        Ok(list)
    }

    #[inline(always)]
    fn viewing(requests: Requests) -> Result<Self> {
        Self::new(requests, false)
    }

    #[inline(always)]
    fn taking(requests: Requests) -> Result<Self> {
        Self::new(requests, true)
    }

    #[inline(always)]
    fn single(request: c_int, handle: Option<Out<c_int>>) -> Result<Self> {
        Ok(Self(
            Request::if_active(request)?
                .map(|request| Active { index: 0, request, handle })
                .into_iter()
                .collect(),
        ))
    }

    fn pending(&self) -> (Few<&Communication>, Few<RequestId>) {
        let communications = self.0.iter().filter_map(Active::communication);
        communications
            .filter_map(|communication| Some((communication, communication.pending()?)))
            .unzip()
    }

    fn complete(&self) -> impl Iterator<Item = &Active> {
        self.0.iter().filter(|active| active.is_complete())
    }

    /// Takes in all that has ended.
    fn tested(&self) -> Result<&Self> {
        while let (owners, parts) = self.pending()
            && !parts.is_empty()
            && let ended = world::job().test_some_raw(&parts)?
            && ended.into_iter().filter(|&index| owners[index].wait_for_part()).count() > 0
        {
        }
        Ok(self)
    }

    /// The same up to the first that has not ended. That leaves the checker fewer outcomes to try.
    fn tested_in_order(&self) -> Result<&Self> {
        for communication in self.0.iter().filter_map(Active::communication) {
            while let Some(part) = communication.pending() {
                if world::job().test_some_raw(&[part])?.is_empty() {
                    return Ok(self);
                }
                communication.wait_for_part();
            }
        }
        Ok(self)
    }

    fn after_any(&self) -> Result<&Self> {
        while !self.0.is_empty() && self.complete().next().is_none() {
            let (owners, parts) = self.pending();
            if parts.len() == self.0.len() {
                owners[world::job().wait_any_raw(&parts)?].wait_for_part();
            } else {
                thread::sleep(NAP);
                self.tested()?;
            }
        }
        Ok(self)
    }

    fn after_all(&self) -> &Self {
        self.0.iter().for_each(Active::wait);
        self
    }

    /// Finishes the first that is complete. A test has a `flag`, here and below.
    fn finish_any(
        &self,
        index: Option<Out<c_int>>,
        flag: Option<Out<c_int>>,
        status: Statuses,
    ) -> Result<()> {
        let first = self.complete().next();
        index.map(|index| index.set_number(first.map(|first| first.index))).transpose()?;
        flag.map(|flag| flag.set(polled(first.is_some() || self.0.is_empty()))).transpose()?;
        if self.0.is_empty() {
            status.set_empty(0);
        }
        first.map_or(Ok(()), |first| first.finish().deliver(status, 0))
    }

    fn finish_all(&self, count: usize, flag: Option<Out<c_int>>, statuses: Statuses) -> Result<()> {
        let is_complete = flag.is_none() || polled(self.0.iter().all(Active::is_complete));
        flag.map(|flag| flag.set(is_complete)).transpose()?;
        if !is_complete {
            return Ok(());
        }
        (0..count).for_each(|index| statuses.set_empty(index));
        finish_each(self.0.iter().map(|active| (active.index, active)), statuses)
    }

    fn finish_some(
        &self,
        count: Out<c_int>,
        indices: Array<c_int>,
        statuses: Statuses,
    ) -> Result<()> {
        let complete: Few<&Active> = self.complete().collect();
        polled(!complete.is_empty());
        indices.write(complete.iter().map(|active| active.index as c_int))?;
        count.set_number((!self.0.is_empty()).then_some(complete.len()))?;
        finish_each(complete.into_iter().enumerate(), statuses)
    }
}

/// Each comes with the index of its status.
fn finish_each<'a>(
    complete: impl Iterator<Item = (usize, &'a Active)>,
    statuses: Statuses,
) -> Result<()> {
    let mut first = Ok(());
    for (index, active) in complete {
        let result = active.finish().deliver(statuses, index);
        statuses.set_error(
            index,
            result.as_ref().map_or_else(|error| error.code("a request"), |()| MPI_SUCCESS),
        );
        first = first.and(result);
    }
    first.map_err(Error::in_status)
}

pub fn wait(handle: Out<c_int>, status: Statuses) -> Result<()> {
    let Some(request) = Request::if_active(handle.get())? else {
        status.set_empty(0);
        return Ok(());
    };
    let active = Active { index: 0, request, handle: Some(handle) };
    active.wait();
    active.finish().deliver(status, 0)
}

pub fn test(handle: Out<c_int>, flag: Out<c_int>, status: Statuses) -> Result<()> {
    List::single(handle.get(), Some(handle))?.tested()?.finish_any(None, Some(flag), status)
}

pub fn request_get_status(handle: c_int, flag: Out<c_int>, status: Statuses) -> Result<()> {
    List::single(handle, None)?.tested()?.finish_any(None, Some(flag), status)
}

pub fn waitany(requests: Requests, index: Out<c_int>, status: Statuses) -> Result<()> {
    List::taking(requests)?.after_any()?.finish_any(Some(index), None, status)
}

pub fn testany(
    requests: Requests,
    index: Out<c_int>,
    flag: Out<c_int>,
    status: Statuses,
) -> Result<()> {
    List::taking(requests)?.tested()?.finish_any(Some(index), Some(flag), status)
}

pub fn request_get_status_any(
    requests: Requests,
    index: Out<c_int>,
    flag: Out<c_int>,
    status: Statuses,
) -> Result<()> {
    List::viewing(requests)?.tested()?.finish_any(Some(index), Some(flag), status)
}

pub fn waitall(requests: Requests, statuses: Statuses) -> Result<()> {
    List::taking(requests)?.after_all().finish_all(requests.count, None, statuses)
}

pub fn testall(requests: Requests, flag: Out<c_int>, statuses: Statuses) -> Result<()> {
    List::taking(requests)?.tested_in_order()?.finish_all(requests.count, Some(flag), statuses)
}

pub fn request_get_status_all(
    requests: Requests,
    flag: Out<c_int>,
    statuses: Statuses,
) -> Result<()> {
    List::viewing(requests)?.tested_in_order()?.finish_all(requests.count, Some(flag), statuses)
}

pub fn waitsome(
    requests: Requests,
    count: Out<c_int>,
    indices: Array<c_int>,
    statuses: Statuses,
) -> Result<()> {
    List::taking(requests)?.after_any()?.tested()?.finish_some(count, indices, statuses)
}

pub fn testsome(
    requests: Requests,
    count: Out<c_int>,
    indices: Array<c_int>,
    statuses: Statuses,
) -> Result<()> {
    List::taking(requests)?.tested()?.finish_some(count, indices, statuses)
}

pub fn request_get_status_some(
    requests: Requests,
    count: Out<c_int>,
    indices: Array<c_int>,
    statuses: Statuses,
) -> Result<()> {
    List::viewing(requests)?.tested()?.finish_some(count, indices, statuses)
}
