//! Checks a call's arguments and turns them into a [`Job`].

use alloc::format;

use super::Communicator;
use crate::{
    Collective, Error, Result,
    buffer::{BufferMut, Memory},
    call::{Call, Element, Layout, Operation},
    driver::Job,
    op::{Operator, Reducer},
    schedule::{Conversion, Form},
};

/// A call as the user made it, with its types erased.
pub(super) struct Draft<'a> {
    collective: Collective,
    element: Element,
    element_bytes: usize,
    reducer: Option<&'a dyn Reducer>,
    count: usize,
    output: Memory<&'a mut [u8]>,
}

impl<'a> Draft<'a> {
    #[inline]
    pub fn of<T: 'static>(collective: Collective) -> Self {
        Self {
            collective,
            element: Element::of::<T>(),
            element_bytes: size_of::<T>(),
            reducer: None,
            count: 0,
            output: Memory::Absent,
        }
    }

    #[inline]
    pub fn reducing<T: 'static>(collective: Collective, op: &'a impl Operator<T>) -> Self {
        Self { reducer: Some(op.reducer()), ..Self::of::<T>(collective) }
    }

    #[inline]
    pub fn in_place(self, data: &'a mut (impl BufferMut + ?Sized)) -> Self {
        Self { count: data.element_count(), output: data.memory_mut(), ..self }
    }
}

impl Communicator {
    pub(super) fn submit(&self, draft: Draft<'_>) -> Result<()> {
        let job = self.check(draft).inspect_err(|error| self.driver.reject(error))?;
        self.driver.run(job)
    }

    fn check<'a>(&self, draft: Draft<'a>) -> Result<Job<'a>> {
        let Draft { collective, element, element_bytes, reducer, count, output } = draft;
        let width =
            u32::try_from(element_bytes).ok().filter(|&width| width > 0).ok_or_else(|| {
                Error::invalid(format!(
                    "{collective}: an element cannot have {element_bytes} bytes"
                ))
            })?;
        let operation = reducer.map_or(Operation::None, |reducer| reducer.reduction().operation);
        let call = Call {
            collective,
            algorithm: self.chooser.choose(collective, operation, count * element_bytes)?,
            root: 0,
            form: Form { in_place: true, conversion: Conversion::None },
            element,
            width,
            operation,
            layout: Layout::Even(count),
        };
        Ok(Job { call, input: Memory::Absent, output, reducer })
    }
}
