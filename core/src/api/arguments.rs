//! Checks a call's arguments and turns them into a [`BoundCall`].

use super::Communicator;
use crate::{
    op::{Conversion, Operation, Operator, Reducer, Reduction},
    plan::{Algorithm, Call, Form, Layout, Offsets},
    prelude::*,
    runtime::{BoundCall, Command},
};

/// A call as the user made it, with its types erased.
pub(super) struct Draft<'a> {
    pub collective: Collective,
    pub element: Element,
    pub element_bytes: usize,
    pub reducer: Option<&'a dyn Reducer>,
    pub root: Rank,
    pub in_place: bool,
    pub input: Memory<&'a [u8]>,
    pub output: Memory<&'a mut [u8]>,
    /// The elements of the input and of the output.
    pub lengths: [usize; 2],
    /// A `v` form's counts for the input and for the output.
    pub counts: Option<[&'a [usize]; 2]>,
}

impl<'a> Draft<'a> {
    #[inline(always)]
    pub fn in_place<B: BufferMut + ?Sized>(collective: Collective, data: &'a mut B) -> Self {
        let lengths = [data.element_count(); 2];
        Self {
            collective,
            element: Element::of::<B::Element>(),
            element_bytes: size_of::<B::Element>(),
            reducer: None,
            root: 0,
            in_place: true,
            input: Memory::Absent,
            output: data.memory_mut(),
            lengths,
            counts: None,
        }
    }

    #[inline(always)]
    pub fn between<T>(
        collective: Collective,
        input: &'a (impl Buffer<Element = T> + ?Sized),
        output: &'a mut (impl BufferMut<Element = T> + ?Sized),
    ) -> Self {
        let lengths = [input.element_count(), output.element_count()];
        Self {
            in_place: false,
            input: input.memory(),
            lengths,
            ..Self::in_place(collective, output)
        }
    }

    #[inline]
    pub fn reducing<T>(self, op: &'a impl Operator<T>) -> Self {
        Self { reducer: Some(op.reducer()), ..self }
    }

    #[inline]
    pub fn rooted(self, root: Rank) -> Self {
        Self { root, ..self }
    }

    #[inline]
    pub fn counted(self, input: &'a [usize], output: &'a [usize]) -> Self {
        Self { counts: Some([input, output]), ..self }
    }

    #[inline(always)]
    fn head(&self) -> Head<'a> {
        let Self { collective, element, reducer, root, in_place, .. } = *self;
        Head { collective, element, reducer, root, in_place }
    }

    #[inline(always)]
    fn reduction(&self) -> Reduction {
        let plain =
            Reduction { operation: Operation::None, conversion: Conversion::None, record: 1 };
        self.reducer.map_or(plain, Reducer::reduction)
    }

    /// The bytes of one record.
    #[inline(always)]
    fn width(&self, record: usize) -> Result<u32, String> {
        let width = self.element_bytes.checked_mul(record).and_then(|bytes| bytes.try_into().ok());
        width.filter(|&width| width > 0).ok_or_else(|| {
            format!(
                "an element or record has 1 byte to 4 GiB, not {record} x {} bytes",
                self.element_bytes
            )
        })
    }

    /// Whether the call is on device memory. A buffer that is empty or ignored may be anywhere.
    #[inline(always)]
    fn is_on_device(&self, rank: Rank, operation: Operation) -> Result<bool, String> {
        match [self.input.device(), self.output.device()] {
            [None, None] => Ok(false),
            spans => self.check_spans(spans, rank, operation).map(|()| true),
        }
    }

    #[inline(never)]
    fn check_spans(
        &self,
        spans: [Option<&DeviceSpan>; 2],
        rank: Rank,
        operation: Operation,
    ) -> Result<(), String> {
        let holders: [Holders; 2] = self.collective.holders().into();
        for side in usize::from(self.in_place)..2 {
            let is_ignored = holders[side] == Holders::Root && rank != self.root;
            let problem = match spans[side] {
                None if is_ignored || self.lengths[side] == 0 => continue,
                None => "one buffer is on a device and the other is not",
                Some(span) if !span.queue().has_buffer() => {
                    "a buffer and its stream are in different contexts"
                }
                Some(span)
                    if Some(span.bytes()) != self.lengths[side].checked_mul(self.element_bytes) =>
                {
                    "a buffer is not as long as it says"
                }
                Some(_) => continue,
            };
            return Err(problem.into());
        }
        let is_misaligned = |span: &&DeviceSpan| {
            span.bytes() > 0 && !span.address().is_multiple_of(self.element_bytes as u64)
        };
        match spans.map(|span| span.map(DeviceSpan::queue)) {
            [Some(input), Some(output)] if !input.agrees_with(output) => {
                Err("the input and the output name different streams".into())
            }
            _ if matches!(spans, [Some(input), Some(output)] if input.overlaps(output)) => {
                Err("the input overlaps the output".into())
            }
            _ if matches!(operation, Operation::Commutative | Operation::Ordered) => {
                Err("a closure cannot run on a device; use a built-in operator, or host memory"
                    .into())
            }
            // The device has only the core's own kernels, and picks them by the call's element.
            _ if self.reducer.is_some_and(|reducer| {
                reducer.kernel_for() != Some((self.element, self.element_bytes))
            }) =>
            {
                Err(format!("a device has no {operation:?} for this type; use host memory"))
            }
            // A kernel would fault, and take the whole context down.
            _ if operation != Operation::None && spans.iter().flatten().any(is_misaligned) => {
                Err(format!(
                    "on a device, a buffer to reduce must be aligned to its {}-byte elements",
                    self.element_bytes
                ))
            }
            _ => Ok(()),
        }
    }

    /// Checks the root and all lengths. Returns the records in all blocks, or `None` for a `v` form.
    #[inline(always)]
    fn even_count(&self, rank: Rank, size: usize, record: usize) -> Result<Option<usize>, String> {
        if self.root >= size {
            return Err(format!("root {} is not one of the {size} ranks", self.root));
        }
        let holders: [Holders; 2] = self.collective.holders().into();
        let (wholes, own) = match self.counts {
            Some([[], []]) if self.collective.has_root() && rank != self.root => return Ok(None),
            Some([input, output]) => ([total(input, size)?, total(output, size)?], input[rank]),
            None => match holders.iter().position(|&holders| holders == Holders::Owner) {
                Some(side) => ([self.lengths[side].saturating_mul(size); 2], self.lengths[side]),
                None => ([self.lengths[0]; 2], self.lengths[0]),
            },
        };
        for (side, name) in ["input", "output"].into_iter().enumerate() {
            let due = match holders[side] {
                Holders::Root if rank != self.root => continue,
                Holders::Owner => own,
                _ => wholes[side],
            };
            if self.lengths[side] != due {
                let reason = match (self.counts, holders[side]) {
                    (Some(_), Holders::Owner) => format!("the count of rank {rank} is {due}"),
                    (Some(_), _) => format!("its counts add up to {due}"),
                    _ if !holders.contains(&Holders::Owner) => format!("the input has {due}"),
                    _ => format!("{size} ranks x {own} make {due}"),
                };
                return Err(format!(
                    "the {name} has {} elements, but {reason}",
                    self.lengths[side]
                ));
            }
        }

        if self.counts.is_some() {
            return Ok(None);
        }
        if self.collective == Collective::Alltoall && !own.is_multiple_of(size) {
            return Err(format!("{own} elements cannot be shared evenly among {size} ranks"));
        }
        in_records(own, record).and(in_records(wholes[0], record)).map(Some)
    }

    /// Lays out the blocks of a `v` form in whole records.
    fn uneven_layout(&self, rank: Rank, size: usize, record: usize) -> Result<Layout, String> {
        let Some([input @ [_, ..], output]) = self.counts else {
            let own = self.lengths[usize::from(self.collective == Collective::Scatterv)];
            let counts = (0..size).map(|other| if other == rank { own } else { 0 });
            return Ok(Layout::Uneven(Offsets::of(counts)));
        };
        input.iter().try_for_each(|&count| in_records(count, record).map(drop))?;
        let offsets = |counts: &[usize]| Offsets::of(counts.iter().map(|count| count / record));
        match self.collective {
            Collective::Alltoallv if input[rank] != output[rank] => Err(format!(
                "rank {rank} sends itself {} elements, but expects {}",
                input[rank], output[rank]
            )),
            Collective::Alltoallv => {
                Ok(Layout::Pairwise { input: offsets(input), output: offsets(output) })
            }
            _ => Ok(Layout::Uneven(offsets(input))),
        }
    }

    /// Where each block of a gatherv or a scatterv has a message of its own, only the root needs all counts.
    fn rooted_layout(&self, offsets: Offsets, algorithm: &Algorithm) -> Result<Layout, String> {
        match self.counts {
            _ if *algorithm
                == *Algorithm::named(self.collective, "linear").expect("it is built in") =>
            {
                Ok(Layout::Pairwise { input: offsets.clone(), output: offsets })
            }
            Some([[], []]) => {
                Err(format!("{} needs the counts on every rank; use linear", algorithm.name()))
            }
            _ => Ok(Layout::Uneven(offsets)),
        }
    }
}

#[inline(always)]
fn in_records(count: usize, record: usize) -> Result<usize, String> {
    match record {
        1 => Ok(count),
        2.. if count.is_multiple_of(record) => Ok(count / record),
        _ => Err(format!("{count} elements are no whole number of records of {record}")),
    }
}

fn total(counts: &[usize], size: usize) -> Result<usize, String> {
    if counts.len() != size {
        return Err(format!("there are {} counts, but {size} ranks", counts.len()));
    }
    let sum = counts.iter().try_fold(0_usize, |sum, &count| sum.checked_add(count));
    sum.ok_or_else(|| format!("the counts add up to more than {}", usize::MAX))
}

/// What goes from a [`Draft`] into its call as it is.
#[derive(Clone, Copy)]
struct Head<'a> {
    collective: Collective,
    element: Element,
    reducer: Option<&'a dyn Reducer>,
    root: Rank,
    in_place: bool,
}

/// What the checks of a [`Draft`] have found.
#[derive(Clone, Copy)]
struct Checked {
    reduction: Reduction,
    width: u32,
    algorithm: &'static Algorithm,
    on_device: bool,
}

impl Communicator {
    #[track_caller]
    pub(super) fn submit(&self, mut draft: Draft<'_>) -> Result<()> {
        // The usual call is put together in one go. Moving its parts from one result to the next
        // would take longer than a small message does.
        let reduction = draft.reduction();
        if let (Memory::Absent | Memory::Host(_), Memory::Host(_)) = (&draft.input, &draft.output)
            && let Ok(Some(count)) = draft.even_count(self.rank, self.size(), reduction.record)
            && let Ok(checked) = self.check(&draft, reduction, count)
        {
            let input = if let Memory::Host(input) = draft.input { Some(input) } else { None };
            let (head, only_reads) = (draft.head(), self.only_reads(&draft));
            let Memory::Host(output) = &mut draft.output else { unreachable!("it is on the host") };
            let (input, output) =
                if only_reads { (Some(&**output), None) } else { (input, Some(&mut **output)) };
            let memory = (
                input.map_or(Memory::Absent, Memory::Host),
                output.map_or(Memory::Absent, Memory::Host),
            );
            return self.driver().ask(Command::Call(self.assemble(
                head,
                checked,
                Layout::Even(count),
                memory,
            )));
        }
        self.submit_other(draft)
    }

    #[inline(never)]
    #[track_caller]
    fn submit_other(&self, draft: Draft<'_>) -> Result<()> {
        match self.bind_call(draft) {
            Ok(bound) => self.driver().ask(Command::Call(bound)),
            Err(error) => Err(self.rejected(error)),
        }
    }

    /// The call that an allreduce of `data` would be.
    pub(crate) fn allreduce_call<T: bytemuck::Pod>(
        &self,
        data: &mut [T],
        op: &impl Operator<T>,
    ) -> Result<Call> {
        self.bind_call(Draft::in_place(Collective::Allreduce, data).reducing(op))
            .map(|bound| bound.call)
    }

    pub(super) fn bind_call<'a>(&self, draft: Draft<'a>) -> Result<BoundCall<'a>> {
        let (collective, reduction, (rank, size)) =
            (draft.collective, draft.reduction(), (self.rank, self.size()));
        let invalid = |problem| Error::invalid(format!("{collective}: {problem}"));
        draft.width(reduction.record).map_err(invalid)?;
        let layout = match draft.even_count(rank, size, reduction.record).map_err(invalid)? {
            Some(count) => Layout::Even(count),
            None => draft.uneven_layout(rank, size, reduction.record).map_err(invalid)?,
        };
        let checked = self.check(&draft, reduction, layout.agreed_count())?;
        let layout = match layout {
            Layout::Uneven(offsets) if collective.has_root() => {
                draft.rooted_layout(offsets, checked.algorithm).map_err(invalid)?
            }
            layout => layout,
        };
        let head = draft.head();
        let memory = match self.only_reads(&draft) {
            true => (draft.output.into_shared(), Memory::Absent),
            false => (draft.input, draft.output),
        };
        Ok(self.assemble(head, checked, layout, memory))
    }

    /// For a call that has `count` records in all blocks.
    #[inline(always)]
    fn check(&self, draft: &Draft<'_>, reduction: Reduction, count: usize) -> Result<Checked> {
        let (collective, Reduction { operation, conversion, record }) =
            (draft.collective, reduction);
        let invalid = |problem| Error::invalid(format!("{collective}: {problem}"));
        let width = draft.width(record).map_err(invalid)?;
        let bytes = count.checked_mul(conversion.working_width(width));
        let bytes = bytes.filter(|&bytes| isize::try_from(bytes).is_ok()).ok_or_else(|| {
            invalid(format!("{count} elements are more than any buffer can hold"))
        })?;
        let algorithm = self.chooser.choose(collective, operation, bytes)?;
        let on_device = draft.is_on_device(self.rank, operation).map_err(invalid)?;
        Ok(Checked { reduction, width, algorithm, on_device })
    }

    /// Whether the call is in place, on a rank that takes nothing away.
    #[inline(always)]
    fn only_reads(&self, draft: &Draft<'_>) -> bool {
        let group = Group::new(self.size(), draft.root);
        draft.in_place && draft.collective.holders().1.blocks_of(self.rank, group, 1).is_empty()
    }

    #[inline(always)]
    fn assemble<'a>(
        &self,
        Head { collective, element, reducer, root, in_place }: Head<'a>,
        Checked { reduction, width, algorithm, on_device }: Checked,
        layout: Layout,
        (input, output): (Memory<&'a [u8]>, Memory<&'a mut [u8]>),
    ) -> BoundCall<'a> {
        let Reduction { operation, conversion, record } = reduction;
        let (form, element) =
            (Form { in_place, conversion }, if record == 1 { element } else { Element::Other });
        let call = Call {
            collective,
            algorithm,
            root,
            form,
            on_device,
            element,
            width,
            operation,
            layout,
        };
        BoundCall {
            group: self.group(),
            call,
            options: self.options.clone(),
            input,
            output,
            reducer,
        }
    }
}
