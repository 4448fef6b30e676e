//! The memory of one send or receive.

use alloc::vec::Vec;
use core::ptr::NonNull;

use bytemuck::Pod;

use crate::letter::Page;

/// Where a letter's bytes come from or go to.
pub enum Storage<'a> {
    /// Nowhere, for a probe.
    None,
    /// What a send reads.
    Source(&'a [u8]),
    /// Where a receive writes.
    Target(&'a mut [u8]),
    /// The same, for a letter of any length.
    Growing(&'a mut dyn Growing),
}

/// A buffer that takes on the length of its letter.
pub trait Growing {
    /// Its bytes, after it has been made `bytes` long. `None` if there is no memory for that.
    fn with_length(&mut self, bytes: usize) -> Option<&mut [u8]>;
}

impl<T: Pod> Growing for Vec<T> {
    fn with_length(&mut self, bytes: usize) -> Option<&mut [u8]> {
        let length = bytes.checked_div(size_of::<T>())?;
        self.try_reserve_exact(length.saturating_sub(self.len())).ok()?;
        self.resize(length, T::zeroed());
        Some(bytemuck::cast_slice_mut(self))
    }
}

/// A [`Storage`] without its lifetime.
pub(super) enum Pouch {
    None,
    Source(NonNull<[u8]>),
    Target(NonNull<[u8]>),
    Growing(NonNull<dyn Growing>),
}

// SAFETY: the pointers stand for borrowed bytes, or for a borrowed `Vec` of plain data.
unsafe impl Send for Pouch {}

impl Pouch {
    /// # Safety
    ///
    /// The borrow must last for as long as the pouch is used.
    pub unsafe fn new(storage: Storage<'_>) -> Self {
        // SAFETY: only the lifetime changes, and the caller answers for that.
        match unsafe { core::mem::transmute::<Storage<'_>, Storage<'static>>(storage) } {
            Storage::None => Self::None,
            Storage::Source(bytes) => Self::Source(bytes.into()),
            Storage::Target(bytes) => Self::Target(bytes.into()),
            Storage::Growing(buffer) => Self::Growing(buffer.into()),
        }
    }

    /// The bytes of a page that is to be sent.
    #[inline]
    pub fn read(&self, page: Page) -> Option<&[u8]> {
        let Self::Source(bytes) = self else { return None };
        // SAFETY: the borrow lasts (see `new`).
        unsafe { bytes.as_ref() }.get(page.offset..page.offset + page.bytes)
    }

    /// Where a page is to land. `None` if there is no memory for its letter.
    #[inline]
    pub fn room(&mut self, page: Page) -> Option<&mut [u8]> {
        let whole = match self {
            // SAFETY: the borrow lasts (see `new`), and `&mut self` excludes any other use of it.
            Self::Target(bytes) => unsafe { bytes.as_mut() },
            // SAFETY: as above.
            Self::Growing(buffer) => unsafe { buffer.as_mut() }.with_length(page.total)?,
            Self::None | Self::Source(_) => return None,
        };
        whole.get_mut(page.offset..page.offset + page.bytes)
    }
}
