//! Maps a plan's blocks to ranges of elements, one slice at a time.

use core::hash::{Hash, Hasher};

use super::Call;
use crate::{
    plan::{Effect, Layout, Plan, Signature, Space, Span, Step},
    prelude::*,
};

/// One of the three buffers of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Store {
    /// The caller's, read only.
    Input,
    /// The caller's.
    Output,
    /// The driver's, [`Geometry::scratch_len`] elements long.
    Scratch,
}

/// Consecutive elements of one buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Run {
    pub store: Store,
    pub start: usize,
    pub len: usize,
}

/// One step of a call of one slice, worked out ahead.
#[derive(Clone, Debug)]
pub struct CachedStep {
    pub step: Step,
    /// The bytes of its span.
    pub bytes: usize,
    /// Where its span lies, if in one piece.
    pub place: Option<Extent>,
    /// The same for what a local step reads.
    pub source: Option<Extent>,
    /// The same for the input's blocks of the span's numbers, if a receive reduces with those.
    pub own: Option<Range<usize>>,
}

/// Bytes of one buffer.
pub type Extent = (Store, Range<usize>);

/// A call together with its plan, cut into slices.
///
/// Slice `k` is the `k`th stretch of every block. The plan runs on each slice independently, so an
/// element meets the same operands in the same order however the call is sliced.
#[derive(Clone, Debug)]
pub struct Geometry {
    pub call: Call,
    pub plan: Plan,
    /// This rank as its group numbers it, and how many that has.
    pub rank: Rank,
    pub ranks: usize,
    /// In an even layout, the length of a short block and how many have one element more.
    short_len: usize,
    long_blocks: usize,
    slice_len: usize,
    /// How many slices there are, at least one, and how many may be open at once.
    pub slices: u32,
    pub window: u32,
    /// The elements in one block's place in scratch.
    slot_len: usize,
    /// The slots of one open slice, and where each space's begin among them.
    slots: usize,
    first_slot: [u32; Space::COUNT],
    /// The elements of scratch that the driver must supply.
    pub scratch_len: usize,
    /// One for each step, or none.
    pub cached_steps: Vec<CachedStep>,
}

impl Geometry {
    /// Slices `call` for `rank` of a group of `size`. All ranks arrive at the same slice length.
    pub fn new(call: Call, plan: Plan, rank: Rank, size: usize, limits: &Limits) -> Self {
        let blocks = plan.blocks() as usize;
        let count = call.layout.agreed_count();
        let (short_len, long_blocks) = (count / blocks, count % blocks);
        let longest = match &call.layout {
            Layout::Even(_) => short_len + usize::from(long_blocks > 0),
            Layout::Uneven(offsets) => offsets.longest(),
            Layout::Pairwise { input, output } => input.longest().max(output.longest()),
        };
        let limits = if call.on_device { limits.on_device() } else { *limits };
        let (slice_bytes, window) = call.algorithm.slicing(&call, size, blocks, &limits);
        let slice_len = (slice_bytes / call.working_width()).max(1);
        // Slices are numbered in 32 bits, so a block of terabytes gets longer ones.
        let slice_len = slice_len.max(longest.div_ceil(u32::MAX as usize));
        let slices = longest.div_ceil(slice_len).max(1) as u32;

        let mut slots = 0;
        let mut first_slot = [0; Space::COUNT];
        for space in [Space::Work, Space::Spare, Space::Exchange] {
            first_slot[space as usize] = slots as u32;
            slots += plan.scratch(space).len();
        }
        let (window, slot_len) = (window.min(slices), slice_len.min(longest));
        Self {
            call,
            plan,
            rank,
            ranks: size,
            short_len,
            long_blocks,
            slice_len,
            slices,
            window,
            slot_len,
            slots,
            first_slot,
            scratch_len: window as usize * slots * slot_len,
            cached_steps: Vec::new(),
        }
    }

    /// Works out each step once and for all, if the call is so short that this is most of its cost.
    #[inline]
    pub fn prepare_for_repeats(&mut self) {
        const MOST_STEPS: usize = 64;
        if self.cached_steps.is_empty()
            && self.slices == 1
            && (1..=MOST_STEPS).contains(&self.plan.step_count())
        {
            self.cache_steps();
        }
    }

    fn cache_steps(&mut self) {
        let cached = |step: Step| CachedStep {
            step,
            bytes: self.len(step.span(), 0) * self.call.working_width(),
            place: self.in_one_piece(step.span()),
            source: step.accesses().0.and_then(|span| self.in_one_piece(span)),
            own: match step {
                Step::Recv { into, effect: Effect::FoldWithInput(_), .. } => {
                    self.in_one_piece(into.within(Space::Input)).map(|(_, bytes)| bytes)
                }
                _ => None,
            },
        };
        self.cached_steps = self.plan.steps().map(cached).collect();
    }

    fn in_one_piece(&self, span: Span) -> Option<Extent> {
        let mut places = self.runs(span, 0).map(|run| (run.store, self.bytes_of(run)));
        let first = places.next()?;
        places.try_fold(first, |(store, bytes), next| {
            (next.0 == store && next.1.start == bytes.end)
                .then_some((store, bytes.start..next.1.end))
        })
    }

    #[inline(always)]
    pub fn step(&self, index: u32) -> Step {
        match self.cached(index) {
            Some(cached) => cached.step,
            None => self.plan.step(index),
        }
    }

    /// What has been worked out about a step, if anything.
    #[inline(always)]
    pub fn cached(&self, step: u32) -> Option<&CachedStep> {
        self.cached_steps.get(step as usize)
    }

    pub fn terms(&self) -> usize {
        self.call.terms(self.rank, self.ranks)
    }

    /// Which of the window's places an open slice takes.
    #[inline(always)]
    pub fn lane(&self, slice: u32) -> usize {
        (if slice < self.window { slice } else { slice % self.window }) as usize
    }

    /// What the other ranks' calls must equal.
    pub fn signature(&self) -> Signature {
        Signature { slice: self.slice_len as u32, ..self.call.signature() }
    }

    /// The elements of `span` in all slices together.
    pub fn whole_len(&self, span: Span) -> usize {
        span.numbers(self.plan.blocks()).map(|number| self.block_len(span.space, number)).sum()
    }

    /// The elements in one slice of `span`.
    #[inline]
    pub fn len(&self, span: Span, slice: u32) -> usize {
        match self.call.layout {
            Layout::Even(_) if self.long_blocks == 0 => {
                span.count as usize * self.cut(self.short_len, slice)
            }
            _ => self.ragged_len(span, slice),
        }
    }

    fn ragged_len(&self, span: Span, slice: u32) -> usize {
        if !matches!(self.call.layout, Layout::Even(_)) {
            return self.runs(span, slice).map(|run| run.len).sum();
        }
        let blocks = self.plan.blocks();
        let long_before = |number: u32| {
            (number / blocks) as usize * self.long_blocks
                + ((number % blocks) as usize).min(self.long_blocks)
        };
        let long = long_before(span.first + span.count) - long_before(span.first);
        let short = span.count as usize - long;
        short * self.cut(self.short_len, slice) + long * self.cut(self.short_len + 1, slice)
    }

    /// Where one slice of `span` lies: a run for each block, empty ones included.
    #[inline]
    pub fn runs(&self, span: Span, slice: u32) -> impl Iterator<Item = Run> + Clone {
        (0..span.count).map(move |index| self.run(span, index, slice))
    }

    /// Where one slice of the block that comes `index`th in `span` lies.
    #[inline]
    pub fn run(&self, span: Span, index: u32, slice: u32) -> Run {
        let (space, number) = (span.space, span.number(index, self.plan.blocks()));
        let role = self.plan.role();
        let whole = self.block_len(space, number);
        let len = self.cut(whole, slice);
        let callers = |store, first_block| {
            let block = self.offset(space, number) - self.offset(space, first_block);
            Run { store, start: block + whole.min(slice as usize * self.slice_len), len }
        };
        match space {
            Space::Input => callers(Store::Input, role.input.start),
            Space::Output => callers(Store::Output, role.output.start),
            Space::Work if role.works_in_output(number) => {
                callers(Store::Output, role.output.start)
            }
            _ => {
                let slot =
                    self.first_slot[space as usize] + number - self.plan.scratch(space).start;
                let start = (self.lane(slice) * self.slots + slot as usize) * self.slot_len;
                Run { store: Store::Scratch, start, len }
            }
        }
    }

    /// The bytes of `run` within its buffer.
    #[inline]
    pub fn bytes_of(&self, run: Run) -> Range<usize> {
        let is_scratch = run.store == Store::Scratch;
        let width = if is_scratch { self.call.working_width() } else { self.call.width as usize };
        run.start * width..(run.start + run.len) * width
    }

    /// How much of a block of `whole` elements falls into `slice`.
    #[inline]
    fn cut(&self, whole: usize, slice: u32) -> usize {
        whole.saturating_sub(slice as usize * self.slice_len).min(self.slice_len)
    }

    #[inline]
    fn block_len(&self, space: Space, number: u32) -> usize {
        let blocks = self.plan.blocks();
        let block = if number < blocks { number } else { number % blocks };
        self.offset(space, block + 1) - self.offset(space, block)
    }

    #[inline]
    fn offset(&self, space: Space, block: u32) -> usize {
        match &self.call.layout {
            Layout::Even(_) => {
                block as usize * self.short_len + (block as usize).min(self.long_blocks)
            }
            Layout::Pairwise { input, .. } if space == Space::Input => input.start(block),
            Layout::Uneven(offsets) | Layout::Pairwise { output: offsets, .. } => {
                offsets.start(block)
            }
        }
    }
}

// On one rank, everything else follows from the call.
impl Hash for Geometry {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.call.hash(state);
    }
}
