//! All that a program has started on a rank, from its start until its outcome is collected.

use core::{any::Any, ptr::NonNull, task::Waker};

use slab::Slab;

use super::{CallBuffers, Storage};
use crate::{op, op::Panic, prelude::*};

/// How a request ended. A panic of its operator is for the caller to resume.
pub type Outcome = core::result::Result<Result<Status>, Panic>;

/// How something ended.
pub struct Completion {
    pub outcome: Outcome,
    /// The buffers that were handed over with it, if any were.
    pub buffers: Option<Box<dyn Any + Send>>,
}

impl Completion {
    /// The buffers, which must be a `K`, and the status, unless it failed.
    ///
    /// # Panics
    ///
    /// If an operator has panicked, that goes on from here.
    pub fn unpack<K: Any>(mut self) -> Result<(K, Status)> {
        let buffers = self.buffers.take().and_then(|buffers| buffers.downcast().ok());
        let status = self.status()?;
        Ok((*buffers.expect("a request is unpacked as it was packed"), status))
    }

    /// The same without the buffers.
    #[inline]
    pub fn status(self) -> Result<Status> {
        self.outcome.unwrap_or_else(|panic| op::resume(panic))
    }
}

/// Runs users' code, and so is for a driver to do when it is not in the middle of anything.
#[derive(Default)]
#[must_use]
pub struct Callbacks {
    wakers: Vec<Waker>,
    /// The completions of requests that were dropped.
    unwanted: Vec<Completion>,
}

impl Callbacks {
    /// Wakes the tasks whose requests have ended, and frees what dropped requests owned.
    ///
    /// It does not unwind: the thread may be in a call that borrows its buffers.
    pub fn run(self) {
        self.wakers.into_iter().for_each(|waker| without_unwinding(|| waker.wake()));
        self.unwanted.into_iter().for_each(|completion| without_unwinding(|| drop(completion)));
    }
}

/// The panic has been printed. Its payload is leaked, as dropping that could panic again.
fn without_unwinding(task: impl FnOnce()) {
    core::mem::forget(op::catching(task));
}

pub(super) enum Work {
    Call(CallBuffers),
    /// It has no memory in the runtime: an agreement, or a call on a device.
    Elsewhere,
    /// A send, a receive or a probe, with its timeout.
    Post(Storage<'static>, Duration),
    Ended(Outcome),
}

/// A box whose contents are pointed into, so that it must not be moved as a `Box` meanwhile.
pub struct OwnedBuffers(NonNull<dyn Any + Send>);

// SAFETY: it stands for a `Box<dyn Any + Send>`.
unsafe impl Send for OwnedBuffers {}

impl OwnedBuffers {
    /// Also returns where the contents are until [`Self::into_box`] or a drop.
    pub fn new<K: Any + Send>(contents: K) -> (Self, NonNull<K>) {
        let pointer = NonNull::from(Box::leak(Box::new(contents)));
        (Self(pointer), pointer)
    }

    pub fn into_box(self) -> Box<dyn Any + Send> {
        // SAFETY: the pointer came from a box, and is not dropped again.
        unsafe { Box::from_raw(core::mem::ManuallyDrop::new(self).0.as_ptr()) }
    }
}

impl Drop for OwnedBuffers {
    fn drop(&mut self) {
        drop(Self(self.0).into_box());
    }
}

pub(super) struct Entry {
    key: u64,
    pub work: Work,
    pub buffers: Option<OwnedBuffers>,
    waker: Option<Waker>,
    /// Nobody will collect it.
    is_dropped: bool,
}

#[derive(Default)]
pub(super) struct RequestTable {
    entries: Slab<Entry>,
    serial: u32,
    /// How many entries have not ended, and how many of those have a waker.
    pub running: usize,
    pub wakers: usize,
    pub has_wakeup: bool,
    pub callbacks: Option<Callbacks>,
}

impl RequestTable {
    /// Many a simulated rank never has more than one.
    pub fn new() -> Self {
        Self { entries: Slab::with_capacity(1), ..Self::default() }
    }

    /// The name that the next request will get: a serial number, and its place in the table.
    #[inline(always)]
    pub fn next(&self, group: GroupId) -> RequestId {
        RequestId { group, key: u64::from(self.serial) << 32 | self.entries.vacant_key() as u64 }
    }

    #[inline(always)]
    pub fn open(&mut self, group: GroupId, work: Work) -> RequestId {
        let request @ RequestId { key, .. } = self.next(group);
        (self.serial, self.running) = (self.serial.wrapping_add(1), self.running + 1);
        self.entries.insert(Entry { key, work, buffers: None, waker: None, is_dropped: false });
        request
    }

    #[inline(always)]
    pub fn get(&self, RequestId { key, .. }: RequestId) -> Option<&Entry> {
        self.entries.get(key as u32 as usize).filter(|entry| entry.key == key)
    }

    #[inline(always)]
    pub fn get_mut(&mut self, RequestId { key, .. }: RequestId) -> Option<&mut Entry> {
        self.entries.get_mut(key as u32 as usize).filter(|entry| entry.key == key)
    }

    /// That of a call which moves data.
    #[inline(always)]
    pub fn call_buffers(&self, request: RequestId) -> Option<&CallBuffers> {
        let Work::Call(buffers) = &self.get(request)?.work else { return None };
        buffers.has_data.then_some(buffers)
    }

    #[inline(always)]
    pub fn call_buffers_mut(&mut self, request: RequestId) -> Option<&mut CallBuffers> {
        if let Work::Call(buffers) = &mut self.get_mut(request)?.work {
            Some(buffers)
        } else {
            None
        }
    }

    #[inline]
    pub fn storage(&self, request: RequestId) -> Option<&Storage<'static>> {
        if let Work::Post(buffer, _) = &self.get(request)?.work { Some(buffer) } else { None }
    }

    #[inline]
    pub fn storage_mut(&mut self, request: RequestId) -> Option<&mut Storage<'static>> {
        if let Work::Post(buffer, _) = &mut self.get_mut(request)?.work {
            Some(buffer)
        } else {
            None
        }
    }

    /// That of a send, a receive or a probe. Nothing else needs to be waited for to time out.
    pub fn timeout(&self, request: RequestId) -> Duration {
        if let Some(Entry { work: Work::Post(_, timeout), .. }) = self.get(request) {
            *timeout
        } else {
            Duration::MAX
        }
    }

    #[inline(always)]
    pub fn end(&mut self, request: RequestId, outcome: Outcome) {
        let Some(entry) = self.get_mut(request) else { return };
        entry.work = Work::Ended(outcome);
        let (waker, is_dropped) = (entry.waker.take(), entry.is_dropped);
        self.running -= 1;
        self.has_wakeup = true;
        if let Some(waker) = waker {
            self.wakers -= 1;
            self.callbacks.get_or_insert_default().wakers.push(waker);
        }
        if is_dropped {
            self.abandon(request);
        }
    }

    #[inline]
    pub fn has_ended(&self, request: RequestId) -> bool {
        self.get(request).is_none_or(|entry| matches!(entry.work, Work::Ended(_)))
    }

    #[inline(always)]
    pub fn collect(&mut self, request: RequestId) -> Option<Completion> {
        self.get(request).filter(|entry| matches!(entry.work, Work::Ended(_)))?;
        let Entry { work, buffers, .. } = self.entries.remove(request.key as u32 as usize);
        let Work::Ended(outcome) = work else { return None };
        Some(Completion { outcome, buffers: buffers.map(OwnedBuffers::into_box) })
    }

    /// Returns the waker that is no longer needed: the one it replaces, or itself.
    pub fn set_waker(&mut self, request: RequestId, waker: Waker) -> Option<Waker> {
        let has_ended = self.has_ended(request);
        let Some(entry) = self.get_mut(request).filter(|_| !has_ended) else { return Some(waker) };
        let replaced = entry.waker.replace(waker);
        self.wakers += usize::from(replaced.is_none());
        replaced
    }

    pub fn abandon(&mut self, request: RequestId) {
        match self.collect(request) {
            Some(completion) => self.callbacks.get_or_insert_default().unwanted.push(completion),
            None => self.get_mut(request).into_iter().for_each(|entry| entry.is_dropped = true),
        }
    }
}
