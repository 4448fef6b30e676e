//! All that a program has started on a rank, from its start until its outcome is collected.

use alloc::{boxed::Box, collections::VecDeque, vec::Vec};
use core::{any::Any, ptr::NonNull, task::Waker};

use slab::Slab;

use super::{Outcome, binding::Binding, pouch::Pouch};
use crate::{
    Result,
    endpoint::CallId,
    letter::{PostId, Status},
    members::GroupId,
    op,
};

/// Names something that has been started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handle {
    index: u32,
    /// Tells it from those that had the same place before.
    serial: u32,
}

impl Handle {
    pub(super) fn as_post(self, group: GroupId) -> PostId {
        PostId { group, key: u64::from(self.serial) << 32 | u64::from(self.index) }
    }

    pub(super) fn of_post(post: PostId) -> Self {
        Self { index: post.key as u32, serial: (post.key >> 32) as u32 }
    }
}

/// How something ended.
pub struct Ending {
    /// See [`Outcome`].
    pub outcome: Outcome,
    /// The buffers that were handed over with it, if any were.
    pub belongings: Option<Box<dyn Any + Send>>,
}

impl Ending {
    /// The belongings, which must be a `K`, and the status, unless it failed.
    ///
    /// # Panics
    ///
    /// If an operator has panicked, that goes on from here.
    pub fn unpack<K: Any>(self) -> Result<(K, Status)> {
        let status = self.outcome.unwrap_or_else(|panic| op::resume(panic))?;
        let belongings = self.belongings.and_then(|belongings| belongings.downcast().ok());
        Ok((*belongings.expect("an errand is unpacked as it was packed"), status))
    }
}

/// Runs users' code, and so is for a driver to do when it is not in the middle of anything.
#[derive(Default)]
#[must_use]
pub struct Chores {
    wakers: Vec<Waker>,
    /// The endings of requests that were dropped.
    unwanted: Vec<Ending>,
}

impl Chores {
    /// Wakes the tasks whose requests have ended, and frees what dropped requests owned.
    pub fn run(self) {
        self.wakers.into_iter().for_each(Waker::wake);
    }
}

pub(super) enum Work {
    Call(Binding),
    /// It has no memory in the host: an agreement, or a call on a device.
    Elsewhere,
    Post(GroupId, Pouch),
    Ended(Outcome),
}

/// A box whose contents are pointed into, so that it must not be moved as a `Box` meanwhile.
pub(super) struct Belongings(NonNull<dyn Any + Send>);

// SAFETY: it stands for a `Box<dyn Any + Send>`.
unsafe impl Send for Belongings {}

impl Belongings {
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

impl Drop for Belongings {
    fn drop(&mut self) {
        drop(Self(self.0).into_box());
    }
}

pub(super) struct Entry {
    serial: u32,
    pub work: Work,
    pub belongings: Option<Belongings>,
    waker: Option<Waker>,
    /// Nobody will collect it.
    is_dropped: bool,
}

#[derive(Default)]
pub(super) struct Ledger {
    entries: Slab<Entry>,
    serial: u32,
    /// The running calls, sorted.
    calls: VecDeque<(CallId, Handle)>,
    /// How many entries have not ended, and how many of those have a waker.
    pub running: usize,
    pub wakers: usize,
    pub has_news: bool,
    pub chores: Option<Chores>,
}

impl Ledger {
    #[inline(always)]
    pub fn open(&mut self, work: Work) -> Handle {
        self.serial = self.serial.wrapping_add(1);
        self.running += 1;
        let serial = self.serial;
        let entry = Entry { serial, work, belongings: None, waker: None, is_dropped: false };
        Handle { index: self.entries.insert(entry) as u32, serial }
    }

    #[inline(always)]
    pub fn open_call(&mut self, call: CallId, work: Work) -> Handle {
        let handle = self.open(work);
        match self.calls.back() {
            Some((last, _)) if *last > call => {
                let index = self.calls.partition_point(|(other, _)| *other <= call);
                self.calls.insert(index, (call, handle));
            }
            _ => self.calls.push_back((call, handle)),
        }
        handle
    }

    #[inline(always)]
    pub fn get(&self, handle: Handle) -> Option<&Entry> {
        self.entries.get(handle.index as usize).filter(|entry| entry.serial == handle.serial)
    }

    #[inline(always)]
    pub fn get_mut(&mut self, handle: Handle) -> Option<&mut Entry> {
        self.entries.get_mut(handle.index as usize).filter(|entry| entry.serial == handle.serial)
    }

    #[inline(always)]
    pub fn binding(&self, call: CallId) -> Option<&Binding> {
        let handle = self.calls[self.position(call)?].1;
        if let Work::Call(binding) = &self.get(handle)?.work { Some(binding) } else { None }
    }

    #[inline(always)]
    pub fn binding_mut(&mut self, call: CallId) -> Option<&mut Binding> {
        let handle = self.calls[self.position(call)?].1;
        if let Work::Call(binding) = &mut self.get_mut(handle)?.work { Some(binding) } else { None }
    }

    #[inline]
    pub fn pouch(&self, post: PostId) -> Option<&Pouch> {
        let work = &self.get(Handle::of_post(post))?.work;
        if let Work::Post(_, pouch) = work { Some(pouch) } else { None }
    }

    #[inline]
    pub fn pouch_mut(&mut self, post: PostId) -> Option<&mut Pouch> {
        let work = &mut self.get_mut(Handle::of_post(post))?.work;
        if let Work::Post(_, pouch) = work { Some(pouch) } else { None }
    }

    /// The send, receive or probe that `handle` names, unless that has ended.
    #[inline]
    pub fn post(&self, handle: Handle) -> Option<PostId> {
        if let Work::Post(group, _) = self.get(handle)?.work {
            Some(handle.as_post(group))
        } else {
            None
        }
    }

    #[inline(always)]
    pub fn close_call(&mut self, call: CallId) -> Option<Handle> {
        let index = self.position(call)?;
        Some(if index == 0 { self.calls.pop_front() } else { self.calls.remove(index) }?.1)
    }

    #[inline(always)]
    pub fn end(&mut self, handle: Handle, outcome: Outcome) {
        let Some(entry) = self.get_mut(handle) else { return };
        entry.work = Work::Ended(outcome);
        let (waker, is_dropped) = (entry.waker.take(), entry.is_dropped);
        self.running -= 1;
        self.has_news = true;
        if let Some(waker) = waker {
            self.wakers -= 1;
            self.chores.get_or_insert_default().wakers.push(waker);
        }
        if is_dropped {
            self.abandon(handle);
        }
    }

    #[inline]
    pub fn has_ended(&self, handle: Handle) -> bool {
        self.get(handle).is_none_or(|entry| matches!(entry.work, Work::Ended(_)))
    }

    #[inline(always)]
    pub fn collect(&mut self, handle: Handle) -> Option<Ending> {
        self.get(handle).filter(|entry| matches!(entry.work, Work::Ended(_)))?;
        let Entry { work, belongings, .. } = self.entries.remove(handle.index as usize);
        let Work::Ended(outcome) = work else { return None };
        Some(Ending { outcome, belongings: belongings.map(Belongings::into_box) })
    }

    /// Returns the waker that is no longer needed: the one it replaces, or itself.
    pub fn set_waker(&mut self, handle: Handle, waker: Waker) -> Option<Waker> {
        let has_ended = self.has_ended(handle);
        let Some(entry) = self.get_mut(handle).filter(|_| !has_ended) else { return Some(waker) };
        let replaced = entry.waker.replace(waker);
        self.wakers += usize::from(replaced.is_none());
        replaced
    }

    pub fn abandon(&mut self, handle: Handle) {
        match self.collect(handle) {
            Some(ending) => self.chores.get_or_insert_default().unwanted.push(ending),
            None => self.get_mut(handle).into_iter().for_each(|entry| entry.is_dropped = true),
        }
    }

    #[inline(always)]
    fn position(&self, call: CallId) -> Option<usize> {
        if self.calls.front()?.0 == call {
            return Some(0);
        }
        self.search(call)
    }

    #[inline(never)]
    fn search(&self, call: CallId) -> Option<usize> {
        self.calls.binary_search_by_key(&call, |&(call, _)| call).ok()
    }
}
