//! The memory of one running call.

use alloc::collections::TryReserveError;
use core::mem::transmute;

use super::{
    BoundCall,
    copying::{copy, copy_pieces, stream},
    packing::ScatteredBuffers,
};
use crate::{
    op::{Panic, Reducer, Side},
    plan::{CachedStep, Effect, Extent, Geometry, Run, Space, Step, Store},
    prelude::*,
    proto::Task,
};

/// Copying and reducing by turns, this much at a time, keeps the copy in the nearest cache.
const STRIDE_BYTES: usize = 16 << 10;

pub(super) struct CallBuffers {
    pub panic: Option<Panic>,
    pub has_data: bool,
    /// It has data, and all is contiguous.
    pub is_contiguous: bool,
    /// These last only as long as the call does; see [`Self::new`].
    input: &'static [u8],
    output: &'static mut [u8],
    reducer: Option<&'static dyn Reducer>,
    scattered: Option<Box<ScatteredBuffers>>,
    pub scratch: Vec<u8>,
}

/// How far a payload has landed: in which of its blocks, and how many bytes into that.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Cursor {
    block: u32,
    offset: usize,
}

impl CallBuffers {
    /// # Safety
    ///
    /// The borrows must last for as long as the buffers are used.
    #[inline(always)]
    pub unsafe fn new(bound: &mut BoundCall<'_>, scratch: Vec<u8>) -> Self {
        let has_data = !matches!((&bound.input, &bound.output), (Memory::Absent, Memory::Absent));
        let is_scattered = bound.is_scattered();
        // SAFETY: the caller answers for it.
        let scattered = is_scattered.then(|| unsafe { ScatteredBuffers::of(bound) });
        let input = if let Memory::Host(bytes) = bound.input { bytes } else { &[] };
        let output =
            if let Memory::Host(bytes) = &mut bound.output { &mut **bytes } else { &mut [] };
        type Borrows<'a> = (&'a [u8], &'a mut [u8], Option<&'a dyn Reducer>);
        // SAFETY: only the lifetime changes, and the caller answers for that.
        let (input, output, reducer) =
            unsafe { transmute::<Borrows, Borrows>((input, output, bound.reducer)) };
        let is_contiguous = has_data && !is_scattered;
        Self { panic: None, has_data, is_contiguous, input, output, reducer, scattered, scratch }
    }

    #[inline(always)]
    pub fn reserve_scratch(&mut self, geometry: &Geometry) -> Result<(), TryReserveError> {
        let bytes = geometry.scratch_len.saturating_mul(geometry.call.working_width());
        if self.has_data && bytes > self.scratch.len() { self.grow_scratch(bytes) } else { Ok(()) }
    }

    #[cold]
    fn grow_scratch(&mut self, bytes: usize) -> Result<(), TryReserveError> {
        self.scratch.try_reserve_exact(bytes - self.scratch.len())?;
        self.scratch.resize(bytes, 0);
        Ok(())
    }

    /// The bytes at one place.
    #[inline(always)]
    pub fn read(&self, (store, bytes): &Extent) -> &[u8] {
        let buffer = match store {
            Store::Input => self.input,
            Store::Output => self.output,
            Store::Scratch => &self.scratch[..],
        };
        &buffer[bytes.clone()]
    }

    /// Fills `into` with what a send reads, from `offset` on.
    #[inline(always)]
    pub fn copy_out(&self, task: Task<'_>, offset: usize, into: &mut [u8]) {
        match task.cached.and_then(|cached| cached.place.as_ref()) {
            Some(place) => copy(&self.read(place)[offset..][..into.len()], into),
            None => copy_pieces(self.pieces(task), offset, into),
        }
    }

    /// Lands the whole payload of a receive.
    #[inline(always)]
    pub fn land_whole(&mut self, task: Task<'_>, bytes: &[u8]) -> Result<(), Panic> {
        if let Some(CachedStep { step, place: Some((store, place)), own, .. }) = task.cached
            && let (Step::Recv { effect, .. }, true) = (step, self.is_contiguous)
            && own.is_some() == matches!(effect, Effect::FoldWithInput(_))
        {
            let (own, reducer) =
                (own.clone().map_or(&[][..], |own| &self.input[own]), self.reducer);
            let target = &mut self.writable(*store)[place.clone()];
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
        let run = cursor.seek(task).filter(|_| self.is_contiguous)?;
        let bytes = task.geometry.bytes_of(run);
        Some(&mut self.writable(run.store)[bytes.start + cursor.offset..bytes.end])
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
            let part = |bytes: Range<usize>| {
                bytes.start + cursor.offset..bytes.start + cursor.offset + now.len()
            };
            let own = match effect {
                Effect::FoldWithInput(_) => {
                    let run =
                        task.geometry.run(into.within(Space::Input), cursor.block, task.slice);
                    part(task.geometry.bytes_of(run))
                }
                _ => 0..0,
            };
            let (input, reducer, target) = (self.input, self.reducer, (run.store, part(range)));
            match effect {
                _ if self.is_contiguous => {
                    let target = &mut self.writable(target.0)[target.1];
                    combine_at_length(effect, reducer, target, &input[own], now, task)?;
                }
                Effect::Copy => self.store(&target, now),
                _ => self.update(&target, own, |target, own| {
                    combine(effect, reducer, target, own, now, task.geometry)
                })?,
            }
            cursor.advance(now.len());
            bytes = later;
        }
        Ok(())
    }

    #[inline(always)]
    pub fn apply(&mut self, task: Task<'_>) -> Result<(), Panic> {
        if let Some(CachedStep { step, place: Some(target), source: Some(source), .. }) =
            task.cached
            && let (Step::Local { effect, .. }, true) = (step, self.is_contiguous)
            && matches!(effect, Effect::Copy | Effect::Fold(_))
        {
            let (reducer, (source, target)) =
                (self.reducer, self.pair(source.clone(), target.clone()));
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
        let (size, terms) = (geometry.ranks, geometry.terms());
        let mut inputs = geometry.runs(into.within(Space::Input), slice);
        for (source, target) in geometry.runs(from, slice).zip(geometry.runs(into, slice)) {
            let [source, target] = [source, target].map(|run| (run.store, geometry.bytes_of(run)));
            let own = matches!(effect, Effect::FoldWithInput(_)).then(|| inputs.next()).flatten();
            let own = own.map_or(0..0, |run| geometry.bytes_of(run));
            let (input, reducer, is_in_place) =
                (self.input, self.reducer, source == target && effect == Effect::Export);
            let step = |source: &[u8], target: &mut [u8], own: &[u8]| {
                match (effect, reducer) {
                    (_, Some(reducer)) if is_in_place => reducer.divide(target, terms),
                    (Effect::Import, Some(reducer)) => reducer.widen(source, target, size),
                    (Effect::Export, Some(reducer)) => reducer.narrow(source, target, size, terms),
                    _ => return combine_at_length(effect, reducer, target, own, source, task),
                }
                Ok(())
            };
            if !self.is_contiguous {
                let source = self.load(&source);
                match effect {
                    Effect::Copy => self.store(&target, &source),
                    _ => self.update(&target, own, |target, own| step(&source, target, own))?,
                }
            } else if is_in_place {
                step(&[], &mut self.writable(target.0)[target.1], &[])?;
            } else {
                let (source, target) = self.pair(source, target);
                step(source, target, &input[own])?;
            }
        }
        Ok(())
    }

    /// Appends what a send reads, wherever that lies.
    pub fn pack(&self, task: Task<'_>, packed: &mut Vec<u8>) {
        for run in task.geometry.runs(task.step.span(), task.slice) {
            self.append(&(run.store, task.geometry.bytes_of(run)), packed);
        }
    }

    fn append(&self, extent: &Extent, packed: &mut Vec<u8>) {
        let start = packed.len();
        packed.resize(start + extent.1.len(), 0);
        if !self.scattered.as_ref().is_some_and(|all| all.pack(extent, &mut packed[start..])) {
            copy(self.read(extent), &mut packed[start..]);
        }
    }

    fn load(&self, extent: &Extent) -> Vec<u8> {
        let mut packed = Vec::new();
        self.append(extent, &mut packed);
        packed
    }

    fn store(&mut self, extent: &Extent, bytes: &[u8]) {
        if !self.scattered.as_mut().is_some_and(|all| all.unpack(extent, bytes)) {
            copy(bytes, &mut self.writable(extent.0)[extent.1.clone()]);
        }
    }

    /// Has `change` work on packed copies of `target`, and of the input's bytes `own`.
    fn update(
        &mut self,
        target: &Extent,
        own: Range<usize>,
        change: impl FnOnce(&mut [u8], &[u8]) -> Result<(), Panic>,
    ) -> Result<(), Panic> {
        let mut packed = self.load(target);
        change(&mut packed, &self.load(&(Store::Input, own))).map(|()| self.store(target, &packed))
    }

    #[inline(always)]
    fn writable(&mut self, store: Store) -> &mut [u8] {
        if store == Store::Output { self.output } else { &mut self.scratch }
    }

    /// The bytes of two places that do not overlap, the second of them writable.
    #[inline(always)]
    fn pair(&mut self, (source, from): Extent, (target, into): Extent) -> (&[u8], &mut [u8]) {
        let (readable, writable): (&[u8], _) = match (source, target) {
            (Store::Input, store) => (self.input, self.writable(store)),
            (Store::Output, Store::Scratch) => (self.output, &mut self.scratch[..]),
            (Store::Scratch, Store::Output) => (&self.scratch, &mut *self.output),
            (_, store) if from.start < into.start => {
                let (low, high) = self.writable(store).split_at_mut(into.start);
                return (&low[from], &mut high[..into.len()]);
            }
            (_, store) => {
                let (low, high) = self.writable(store).split_at_mut(from.start);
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
        let width = task.geometry.call.working_width();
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
    let width = task.geometry.call.working_width();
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
            let stride = STRIDE_BYTES.next_multiple_of(geometry.call.working_width());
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
