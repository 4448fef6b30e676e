//! The memory of one running call.

use alloc::{collections::TryReserveError, vec::Vec};
use core::ptr::NonNull;

use crate::{
    buffer::Memory,
    call::{Geometry, Run, Store},
    endpoint::Task,
    op::{Panic, Reducer},
    schedule::{Effect, Side, Space, Step},
};

/// Copying and reducing by turns, this much at a time, keeps the copy in the nearest cache.
const STRIDE_BYTES: usize = 16 << 10;

pub(super) struct Binding {
    pub panic: Option<Panic>,
    has_data: bool,
    input: NonNull<[u8]>,
    output: NonNull<[u8]>,
    reducer: Option<NonNull<dyn Reducer>>,
    scratch: Vec<u8>,
}

// SAFETY: the pointers stand for `&[u8]`, `&mut [u8]` and `&dyn Reducer`, which are all `Send`.
unsafe impl Send for Binding {}

/// The three buffers and the operator, borrowed for one step.
struct View<'a> {
    input: &'a [u8],
    output: &'a mut [u8],
    scratch: &'a mut [u8],
    reducer: Option<&'a dyn Reducer>,
}

/// How far a payload has landed: in which of its blocks, and how many bytes into that.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Cursor {
    block: u32,
    offset: usize,
}

impl Binding {
    /// # Safety
    ///
    /// The borrows must last for as long as the binding is used.
    pub unsafe fn new(
        input: Memory<&[u8]>,
        output: Memory<&mut [u8]>,
        reducer: Option<&dyn Reducer>,
        scratch: Vec<u8>,
    ) -> Self {
        let has_data = !matches!((&input, &output), (Memory::Absent, Memory::Absent));
        let input = if let Memory::Host(bytes) = input { bytes } else { &[] };
        let output = if let Memory::Host(bytes) = output { bytes } else { &mut [] };
        // SAFETY: only the lifetime changes, and the caller answers for that.
        let reducer: Option<&'static dyn Reducer> = unsafe { core::mem::transmute(reducer) };
        let (input, output, reducer) = (input.into(), output.into(), reducer.map(NonNull::from));
        Self { panic: None, has_data, input, output, reducer, scratch }
    }

    pub fn reserve_scratch(&mut self, geometry: &Geometry) -> Result<(), TryReserveError> {
        let bytes = geometry.scratch_len().saturating_mul(geometry.call().working_width());
        if self.has_data && bytes > self.scratch.len() {
            self.scratch.try_reserve_exact(bytes - self.scratch.len())?;
            self.scratch.resize(bytes, 0);
        }
        Ok(())
    }

    pub fn take_scratch(&mut self) -> Vec<u8> {
        core::mem::take(&mut self.scratch)
    }

    pub fn has_data(&self) -> bool {
        self.has_data
    }

    /// The bytes that a send reads.
    #[inline]
    pub fn pieces<'a>(&'a self, task: Task<'a>) -> impl Iterator<Item = &'a [u8]> {
        // SAFETY: the borrows last (see `new`), and writing through them needs `&mut self`.
        let (input, output) = unsafe { (self.input.as_ref(), self.output.as_ref()) };
        task.geometry.runs(task.step.span(), task.slice).map(move |run| {
            let buffer = match run.store {
                Store::Input => input,
                Store::Output => output,
                Store::Scratch => &self.scratch[..],
            };
            &buffer[task.geometry.bytes_of(run)]
        })
    }

    /// Where the next bytes of a payload go, if they need only be copied there.
    #[inline]
    pub fn room(&mut self, task: Task<'_>, cursor: &mut Cursor) -> Option<&mut [u8]> {
        let Step::Recv { effect: Effect::Copy, .. } = task.step else { return None };
        let run = cursor.seek(task).filter(|_| self.has_data)?;
        let bytes = task.geometry.bytes_of(run);
        Some(&mut self.view().into_writable(run.store)[bytes.start + cursor.offset..bytes.end])
    }

    /// Lands whole elements of a receive's payload.
    #[inline]
    pub fn land(
        &mut self,
        task: Task<'_>,
        cursor: &mut Cursor,
        mut bytes: &[u8],
    ) -> Result<(), Panic> {
        let (Step::Recv { into, effect, .. }, true) = (task.step, self.has_data) else {
            return Ok(());
        };
        while !bytes.is_empty()
            && let Some(run) = cursor.seek(task)
        {
            let range = task.geometry.bytes_of(run);
            let (now, later) = bytes.split_at(bytes.len().min(range.len() - cursor.offset));
            let view = self.view();
            let (input, reducer) = (view.input, view.reducer);
            let own = match effect {
                Effect::FoldWithInput(_) => {
                    let run =
                        task.geometry.run(into.within(Space::Input), cursor.block, task.slice);
                    &input[task.geometry.bytes_of(run)][cursor.offset..][..now.len()]
                }
                _ => &[],
            };
            let target = &mut view.into_writable(run.store)[range][cursor.offset..][..now.len()];
            combine(effect, reducer, target, own, now, task.geometry.call().working_width())?;
            cursor.advance(now.len());
            bytes = later;
        }
        Ok(())
    }

    /// Carries out a local step.
    pub fn apply(&mut self, task: Task<'_>) -> Result<(), Panic> {
        let (Step::Local { from, into, effect }, true) = (task.step, self.has_data) else {
            return Ok(());
        };
        let Task { geometry, slice, .. } = task;
        let (size, terms) = (geometry.ranks(), geometry.terms());
        let mut inputs = geometry.runs(into.within(Space::Input), slice);
        for (source, target) in geometry.runs(from, slice).zip(geometry.runs(into, slice)) {
            let view = self.view();
            let (input, reducer) = (view.input, view.reducer);
            if source == target && effect == Effect::Export {
                let sums = &mut view.into_writable(target.store)[geometry.bytes_of(target)];
                reducer.inspect(|reducer| reducer.divide(sums, terms));
                continue;
            }
            let own = matches!(effect, Effect::FoldWithInput(_)).then(|| inputs.next()).flatten();
            let own = own.map_or(&[][..], |run| &input[geometry.bytes_of(run)]);
            let (source, target) = view.into_pair(source, target, geometry);
            match (effect, reducer) {
                (Effect::Import, Some(reducer)) => reducer.widen(source, target, size),
                (Effect::Export, Some(reducer)) => reducer.narrow(source, target, size, terms),
                _ => {
                    combine(effect, reducer, target, own, source, geometry.call().working_width())?
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn view(&mut self) -> View<'_> {
        // SAFETY: the borrows last (see `new`), and `&mut self` excludes any other use of them.
        let (input, output) = unsafe { (self.input.as_ref(), self.output.as_mut()) };
        // SAFETY: as above.
        let reducer = self.reducer.map(|reducer| unsafe { reducer.as_ref() });
        View { input, output, scratch: &mut self.scratch, reducer }
    }
}

impl<'a> View<'a> {
    #[inline]
    fn into_writable(self, store: Store) -> &'a mut [u8] {
        if store == Store::Output { self.output } else { self.scratch }
    }

    /// The bytes of two runs that do not overlap, the second of them writable.
    fn into_pair(self, source: Run, target: Run, geometry: &Geometry) -> (&'a [u8], &'a mut [u8]) {
        let (from, into) = (geometry.bytes_of(source), geometry.bytes_of(target));
        let (readable, writable): (&[u8], _) = match (source.store, target.store) {
            (Store::Input, store) => (self.input, self.into_writable(store)),
            (Store::Output, Store::Scratch) => (self.output, self.scratch),
            (Store::Scratch, Store::Output) => (self.scratch, self.output),
            (_, store) if from.start < into.start => {
                let (low, high) = self.into_writable(store).split_at_mut(into.start);
                return (&low[from], &mut high[..into.len()]);
            }
            (_, store) => {
                let (low, high) = self.into_writable(store).split_at_mut(from.start);
                return (&high[..from.len()], &mut low[into]);
            }
        };
        (&readable[from], &mut writable[into])
    }
}

impl Cursor {
    /// Moves past full blocks, and returns the run of the first that has room.
    #[inline]
    fn seek(&mut self, task: Task<'_>) -> Option<Run> {
        let width = task.geometry.call().working_width();
        let span = task.step.span();
        while self.block < span.count {
            let run = task.geometry.run(span, self.block, task.slice);
            if self.offset < run.len * width {
                return Some(run);
            }
            *self = Self { block: self.block + 1, offset: 0 };
        }
        None
    }

    #[inline]
    pub fn advance(&mut self, bytes: usize) {
        self.offset += bytes;
    }
}

/// Does what `effect` says to `target`. `own` is the input's operand, if the effect has one.
#[inline]
fn combine(
    effect: Effect,
    reducer: Option<&dyn Reducer>,
    target: &mut [u8],
    own: &[u8],
    incoming: &[u8],
    width: usize,
) -> Result<(), Panic> {
    let fold = |target: &mut [u8], incoming, side: Side| {
        reducer.map_or(Ok(()), |reducer| reducer.fold(target, incoming, side))
    };
    match effect {
        Effect::Fold(side) => fold(target, incoming, side),
        Effect::FoldWithInput(side) => {
            let stride = STRIDE_BYTES.next_multiple_of(width);
            let operands = own.chunks(stride).zip(incoming.chunks(stride));
            target.chunks_mut(stride).zip(operands).try_for_each(|(target, (own, incoming))| {
                target.copy_from_slice(own);
                fold(target, incoming, side)
            })
        }
        Effect::Copy | Effect::Import | Effect::Export => {
            target.copy_from_slice(incoming);
            Ok(())
        }
    }
}
