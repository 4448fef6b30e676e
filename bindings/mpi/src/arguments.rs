//! The types that C's arguments are converted to.

use std::{ffi::CStr, ptr::NonNull, slice};

use crate::prelude::*;

/// What a function takes in place of the C arguments `C`.
pub trait FromC<C>: Sized {
    /// `name` is the argument's, for errors.
    ///
    /// # Safety
    ///
    /// A pointer must be null, or what the standard asks of that argument.
    unsafe fn from_c(value: C, name: &'static str) -> Result<Self>;
}

/// Implements [`FromC`].
macro_rules! conversions {
    ($([$($generics:tt)*] $c:ty => $rust:ty, |$value:pat_param, $name:pat_param| $body:expr;)*) => {$(
        impl<$($generics)*> FromC<$c> for $rust {
            #[inline(always)]
            unsafe fn from_c($value: $c, $name: &'static str) -> Result<Self> {
                $body
            }
        }
    )*};
}
pub(crate) use conversions;

conversions! {
    [] c_int => c_int, |value, _| Ok(value);
    [] f64 => f64, |value, _| Ok(value);
    [] c_int => bool, |value, _| Ok(value != 0);
    [N: Integer] N => i64, |value, _| Ok(value.into());
    [N: Integer] N => Count, |value, name| Count::of(value.into(), name).map(Count);
    [T] *mut T => Address, |pointer, _| Ok(Address(pointer.expose_provenance()));
    [T] *mut T => Array<T>, |start, name| Ok(Array { start, name });
    [T] *mut T => Out<T>, |pointer, name| NonNull::new(pointer).map(Out).ok_or_else(|| null(name));
    [N: Integer] *mut N => Integers, |start, name| Ok(N::erase(Array { start, name }));
    [] *mut c_char => CString, |text, name| match text.is_null() {
        true => Err(null(name)),
        // SAFETY: the caller answers for its end.
        false => Ok(unsafe { CStr::from_ptr(text) }.into()),
    };
}

#[cold]
fn null(name: &str) -> Error {
    Error::new(MPI_ERR_ARG, format!("{name} is null"))
}

/// `int`, or the type that stands for it in a large-count form.
pub trait Integer: Copy + Into<i64> + TryFrom<i64> + From<c_int> {
    fn erase(array: Array<Self>) -> Integers;
}

impl Integer for c_int {
    fn erase(array: Array<Self>) -> Integers {
        Integers::Small(array)
    }
}

impl Integer for i64 {
    fn erase(array: Array<Self>) -> Integers {
        Integers::Large(array)
    }
}

/// A number that may not be negative.
#[derive(Clone, Copy)]
pub struct Count(pub usize);

impl Count {
    #[inline(always)]
    pub fn of(value: i64, name: &str) -> Result<usize> {
        ensure!(value >= 0, MPI_ERR_COUNT, "{name} is negative: {value}");
        Ok(value as usize)
    }
}

/// A pointer that is only passed on, or that points to data or to a function.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Address(pub usize);

impl Address {
    #[inline(always)]
    pub fn pointer<T>(self) -> *mut T {
        std::ptr::with_exposed_provenance_mut(self.0)
    }

    /// As a `void *` argument that really is a pointer to a result.
    pub fn out<T>(self, name: &str) -> Result<Out<T>> {
        NonNull::new(self.pointer()).map(Out).ok_or_else(|| null(name))
    }

    /// `None` if it is null.
    ///
    /// # Safety
    ///
    /// `F` must be the type of the function that it points to.
    pub unsafe fn function<F: Copy>(self) -> Option<F> {
        // SAFETY: an optional function is a pointer, and the caller answers for the rest.
        unsafe { std::mem::transmute_copy(&self.pointer::<c_void>()) }
    }

    /// # Safety
    ///
    /// As for [`Self::function`].
    pub unsafe fn required<F: Copy>(self) -> Result<F> {
        // SAFETY: the caller answers for it.
        unsafe { self.function() }.ok_or_else(|| null("the function"))
    }
}

/// Where a result goes, or an argument that is also one. Unlike references, two may be the same.
#[derive(Clone, Copy)]
pub struct Out<T>(NonNull<T>);

impl<T: Copy> Out<T> {
    #[inline(always)]
    pub fn get(self) -> T {
        // SAFETY: see `from_c`.
        unsafe { self.0.read() }
    }

    /// It cannot fail, but ends most functions.
    #[inline(always)]
    pub fn set(self, value: impl Into<T>) -> Result<()> {
        // SAFETY: see `from_c`.
        unsafe { self.0.write(value.into()) };
        Ok(())
    }
}

impl<N: Integer> Out<N> {
    /// Writes `MPI_UNDEFINED` for `None`, and for a number that does not fit.
    #[inline]
    pub fn set_number<V: TryInto<i64>>(self, value: Option<V>) -> Result<()> {
        let value = value.and_then(|value| N::try_from(value.try_into().ok()?).ok());
        self.set(value.unwrap_or(MPI_UNDEFINED.into()))
    }
}

/// Its length follows from other arguments. It may be null if that is 0.
#[derive(Clone, Copy)]
pub struct Array<T> {
    start: *mut T,
    pub name: &'static str,
}

impl<T: Copy> Array<T> {
    pub fn read(self, len: usize) -> Result<Vec<T>> {
        match len {
            0 => Ok(Vec::new()),
            // SAFETY: see `from_c`.
            _ => Ok(unsafe { slice::from_raw_parts(self.at(0)?.0.as_ptr(), len) }.to_vec()),
        }
    }

    #[inline]
    pub fn at(self, index: usize) -> Result<Out<T>> {
        // SAFETY: see `from_c`.
        NonNull::new(self.start)
            .map(|start| Out(unsafe { start.add(index) }))
            .ok_or_else(|| null(self.name))
    }

    pub fn write(self, items: impl IntoIterator<Item = T>) -> Result<()> {
        items.into_iter().enumerate().try_for_each(|(index, item)| self.at(index)?.set(item))
    }

    pub fn is_at(self, mark: &T) -> bool {
        std::ptr::eq(self.start, mark)
    }
}

impl Array<c_char> {
    /// Writes as much of `text` as fits `capacity` bytes, with a zero at the end. Returns the length of that.
    pub fn write_text(self, text: impl AsRef<[u8]>, capacity: c_int) -> Result<c_int> {
        let kept = text.as_ref().iter().take(capacity.max(1) as usize - 1);
        self.write(kept.clone().chain(&[0]).map(|&byte| byte as c_char))?;
        Ok(kept.len() as c_int)
    }
}

/// An array of either kind of [`Integer`].
#[derive(Clone, Copy)]
pub enum Integers {
    Small(Array<c_int>),
    Large(Array<i64>),
}

impl Integers {
    pub fn read(self, len: usize) -> Result<Vec<i64>> {
        match self {
            Self::Small(array) => Ok(array.read(len)?.into_iter().map(i64::from).collect()),
            Self::Large(array) => array.read(len),
        }
    }

    /// None may be negative.
    pub fn counts(self, len: usize) -> Result<Vec<usize>> {
        let (Self::Small(Array { name, .. }) | Self::Large(Array { name, .. })) = self;
        let count = |(index, value): (usize, i64)| {
            ensure!(value >= 0, MPI_ERR_COUNT, "{name}[{index}] is negative: {value}");
            Ok(value as usize)
        };
        self.read(len)?.into_iter().enumerate().map(count).collect()
    }
}
