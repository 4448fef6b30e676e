//! The memory of one running call.

use alloc::{collections::TryReserveError, vec::Vec};
use core::ptr::NonNull;

use super::copying::{copy, copy_pieces, stream};
use crate::{
    buffer::Memory,
    call::{Brief, Geometry, Place, Run, Store},
    driver::Job,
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
    #[inline(always)]
    pub unsafe fn new(job: &mut Job<'_>, scratch: Vec<u8>) -> Self {
        let has_data = !matches!((&job.input, &job.output), (Memory::Absent, Memory::Absent));
        let input = if let Memory::Host(bytes) = job.input { bytes } else { &[] };
        let output = if let Memory::Host(bytes) = &mut job.output { &mut **bytes } else { &mut [] };
        // SAFETY: only the lifetime changes, and the caller answers for that.
        let reducer: Option<&'static dyn Reducer> = unsafe { core::mem::transmute(job.reducer) };
        let (input, output, reducer) = (input.into(), output.into(), reducer.map(NonNull::from));
        Self { panic: None, has_data, input, output, reducer, scratch }
    }

    #[inline(always)]
    pub fn reserve_scratch(&mut self, geometry: &Geometry) -> Result<(), TryReserveError> {
        let bytes = geometry.scratch_len().saturating_mul(geometry.call().working_width());
        if self.has_data && bytes > self.scratch.len() { self.grow_scratch(bytes) } else { Ok(()) }
    }

    #[cold]
    fn grow_scratch(&mut self, bytes: usize) -> Result<(), TryReserveError> {
        self.scratch.try_reserve_exact(bytes - self.scratch.len())?;
        self.scratch.resize(bytes, 0);
        Ok(())
    }

    #[inline(always)]
    pub fn take_scratch(&mut self) -> Vec<u8> {
        core::mem::take(&mut self.scratch)
    }

    #[inline(always)]
    pub fn into_scratch(self) -> Vec<u8> {
        self.scratch
    }

    #[inline(always)]
    pub fn has_data(&self) -> bool {
        self.has_data
    }

    /// The bytes at one place.
    #[inline(always)]
    pub fn read(&self, (store, bytes): &Place) -> &[u8] {
        // SAFETY: the borrows last (see `new`), and writing through them needs `&mut self`.
        let (input, output) = unsafe { (self.input.as_ref(), self.output.as_ref()) };
        let buffer = match store {
            Store::Input => input,
            Store::Output => output,
            Store::Scratch => &self.scratch[..],
        };
        &buffer[bytes.clone()]
    }

    /// Fills `into` with what a send reads, from `offset` on.
    #[inline(always)]
    pub fn copy_out(&self, task: Task<'_>, offset: usize, into: &mut [u8]) {
        match task.brief.and_then(|brief| brief.place.as_ref()) {
            Some(place) => copy(&self.read(place)[offset..][..into.len()], into),
            None => copy_pieces(self.pieces(task), offset, into),
        }
    }

    /// Lands the whole payload of a receive.
    #[inline(always)]
    pub fn land_whole(&mut self, task: Task<'_>, bytes: &[u8]) -> Result<(), Panic> {
        if let (
            Some(Brief {
                step: Step::Recv { effect, .. }, place: Some((store, place)), own, ..
            }),
            true,
        ) = (task.brief, self.has_data)
            && own.is_some() == matches!(effect, Effect::FoldWithInput(_))
        {
            let view = self.view();
            let (own, reducer) =
                (own.clone().map_or(&[][..], |own| &view.input[own]), view.reducer);
            let target = &mut view.into_writable(*store)[place.clone()];
            return combine(*effect, reducer, target, own, bytes, task.geometry);
        }
        self.land(task, &mut Cursor::default(), bytes)
    }

    /// The bytes that a send reads.
    #[inline]
    pub fn pieces<'a>(&'a self, task: Task<'a>) -> impl Iterator<Item = &'a [u8]> {
        let runs = task.geometry.runs(task.step.span(), task.slice);
        runs.map(move |run| self.read(&(run.store, task.geometry.bytes_of(run))))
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
    #[inline(never)]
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
            combine_at_length(effect, reducer, target, own, now, task)?;
            cursor.advance(now.len());
            bytes = later;
        }
        Ok(())
    }

    /// Carries out a local step.
    #[inline(always)]
    pub fn apply(&mut self, task: Task<'_>) -> Result<(), Panic> {
        if let (
            Some(Brief {
                step: Step::Local { effect, .. },
                place: Some(target),
                source: Some(source),
                ..
            }),
            true,
        ) = (task.brief, self.has_data)
            && matches!(effect, Effect::Copy | Effect::Fold(_))
        {
            let view = self.view();
            let (reducer, (source, target)) =
                (view.reducer, view.into_pair(source.clone(), target.clone()));
            return combine(*effect, reducer, target, &[], source, task.geometry);
        }
        self.apply_by_runs(task)
    }

    #[inline(never)]
    fn apply_by_runs(&mut self, task: Task<'_>) -> Result<(), Panic> {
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
            let (source, target) = view.into_pair(
                (source.store, geometry.bytes_of(source)),
                (target.store, geometry.bytes_of(target)),
            );
            match (effect, reducer) {
                (Effect::Import, Some(reducer)) => reducer.widen(source, target, size),
                (Effect::Export, Some(reducer)) => reducer.narrow(source, target, size, terms),
                _ => combine_at_length(effect, reducer, target, own, source, task)?,
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn view(&mut self) -> View<'_> {
        // SAFETY: the borrows last (see `new`), and `&mut self` excludes any other use of them.
        let (input, output) = unsafe { (self.input.as_ref(), self.output.as_mut()) };
        // SAFETY: as above.
        let reducer = self.reducer.map(|reducer| unsafe { reducer.as_ref() });
        View { input, output, scratch: &mut self.scratch, reducer }
    }
}

impl<'a> View<'a> {
    #[inline(always)]
    fn into_writable(self, store: Store) -> &'a mut [u8] {
        if store == Store::Output { self.output } else { self.scratch }
    }

    /// The bytes of two places that do not overlap, the second of them writable.
    #[inline(always)]
    fn into_pair(self, (source, from): Place, (target, into): Place) -> (&'a [u8], &'a mut [u8]) {
        let (readable, writable): (&[u8], _) = match (source, target) {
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

/// Like [`combine`], but writes past the cache where that saves reading the target first.
fn combine_at_length(
    effect: Effect,
    reducer: Option<&dyn Reducer>,
    target: &mut [u8],
    own: &[u8],
    incoming: &[u8],
    task: Task<'_>,
) -> Result<(), Panic> {
    const BUFFER_BYTES: usize = 4 << 10;
    let width = task.geometry.call().working_width();
    match effect {
        Effect::Copy if task.bypasses_cache() => stream(incoming, target),
        Effect::FoldWithInput(_) if BUFFER_BYTES.is_multiple_of(width) && task.bypasses_cache() => {
            let (mut buffer, operands) =
                ([0; BUFFER_BYTES], own.chunks(BUFFER_BYTES).zip(incoming.chunks(BUFFER_BYTES)));
            for (target, (own, incoming)) in target.chunks_mut(BUFFER_BYTES).zip(operands) {
                let result = &mut buffer[..target.len()];
                combine(effect, reducer, result, own, incoming, task.geometry)?;
                stream(result, target);
            }
        }
        _ => return combine(effect, reducer, target, own, incoming, task.geometry),
    }
    Ok(())
}

/// Does what `effect` says to `target`. `own` is the input's operand, if the effect has one.
#[inline(always)]
fn combine(
    effect: Effect,
    reducer: Option<&dyn Reducer>,
    target: &mut [u8],
    own: &[u8],
    incoming: &[u8],
    geometry: &Geometry,
) -> Result<(), Panic> {
    let fold = |target: &mut [u8], incoming, side: Side| {
        reducer.map_or(Ok(()), |reducer| reducer.fold(target, incoming, side))
    };
    match effect {
        Effect::Fold(side) => fold(target, incoming, side),
        Effect::FoldWithInput(side) if target.len() <= STRIDE_BYTES => {
            copy(own, target);
            fold(target, incoming, side)
        }
        Effect::FoldWithInput(side) => {
            let stride = STRIDE_BYTES.next_multiple_of(geometry.call().working_width());
            let operands = own.chunks(stride).zip(incoming.chunks(stride));
            target.chunks_mut(stride).zip(operands).try_for_each(|(target, (own, incoming))| {
                copy(own, target);
                fold(target, incoming, side)
            })
        }
        Effect::Copy | Effect::Import | Effect::Export => {
            copy(incoming, target);
            Ok(())
        }
    }
}
