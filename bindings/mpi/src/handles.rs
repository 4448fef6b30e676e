//! The integers by which a program names objects.

use std::{borrow::Cow, ops::Deref};

use crate::{arguments::conversions, misuse, prelude::*};

/// A handle has these bits, its kind's, a generation and an index. None of MPICH's constants has both.
const ALLOCATED: u32 = 0xC000_0000;
const INDEX_BITS: u32 = 22;
/// A freed handle stays invalid until its slot has been used this often.
const GENERATIONS: u32 = 16;

/// Something that has handles.
pub trait Object: Sized + Send + Sync + 'static {
    const NAME: &str;
    const NULL: c_int;
    /// The bits that tell its handles from others.
    const KIND: c_int = Self::NULL;
    /// The error class of a bad one.
    const INVALID: c_int;
    /// Whether one that is left at the end counts as a leak.
    const MUST_BE_FREED: bool = true;

    fn table() -> &'static Table<Self>;

    fn predefined(_handle: c_int) -> Option<&'static Arc<Self>> {
        None
    }

    #[inline(always)]
    fn find(handle: c_int) -> Result<Ref<Self>> {
        let object = match Self::predefined(handle) {
            Some(object) => Cow::Borrowed(object),
            None => Cow::Owned(Self::table().get(handle)?),
        };
        Ok(Ref { handle, object })
    }

    /// Gives the program a handle for it.
    #[inline(always)]
    fn publish(self, handle: Out<c_int>) -> Result<()> {
        let number = Self::table().insert(Arc::new(self))?;
        misuse::note_made::<Self>(number);
        handle.set(number)
    }

    /// Gives up the program's handle. The object lasts for as long as it is in use.
    fn free(handle: Out<c_int>) -> Result<()> {
        ensure!(
            Self::predefined(handle.get()).is_none(),
            Self::INVALID,
            "a predefined {} cannot be freed",
            Self::NAME
        );
        Self::table().release(handle.get())?;
        misuse::note_freed(handle.get());
        handle.set(Self::NULL)
    }
}

/// The items of [`Object`] that every kind has.
macro_rules! object {
    ($type:ty, $name:literal, $null:expr, $invalid:expr) => {
        const NAME: &str = $name;
        const NULL: c_int = $null;
        const INVALID: c_int = $invalid;

        #[inline]
        fn table() -> &'static Table<Self> {
            static TABLE: Table<$type> = Table::new();
            &TABLE
        }
    };
}
pub(crate) use object;

/// An object, with the handle that it was found by.
pub struct Ref<T: 'static> {
    pub handle: c_int,
    /// Predefined ones need no counting.
    object: Cow<'static, Arc<T>>,
}

impl<T> Clone for Ref<T> {
    fn clone(&self) -> Self {
        Self { handle: self.handle, object: self.object.clone() }
    }
}

impl<T> Deref for Ref<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.object
    }
}

conversions! {
    [T: Object] c_int => Ref<T>, |handle, _| T::find(handle);
    [T: Object] c_int => Option<Ref<T>>, |handle, _| (handle != T::NULL).then(|| T::find(handle)).transpose();
}

/// A [`Ref`] whose handle stays valid, since it will be shown to the program again.
pub struct Held<T: Object>(pub Ref<T>);

impl<T: Object> Held<T> {
    pub fn new(object: Ref<T>) -> Self {
        T::table().retain(object.handle);
        Self(object)
    }
}

impl<T: Object> Clone for Held<T> {
    fn clone(&self) -> Self {
        Self::new(self.0.clone())
    }
}

impl<T: Object> Drop for Held<T> {
    fn drop(&mut self) {
        // That of a predefined one is not in the table.
        let _ = T::table().release(self.0.handle);
    }
}

/// The objects of one kind.
pub struct Table<T>(Mutex<Slots<T>>);

struct Slots<T> {
    slots: Vec<Slot<T>>,
    vacant: Vec<usize>,
}

struct Slot<T> {
    handle: c_int,
    holders: usize,
    object: Option<Arc<T>>,
}

impl<T> Slots<T> {
    #[inline]
    fn find(&mut self, handle: c_int) -> Option<&mut Slot<T>> {
        self.slots
            .get_mut(index_of(handle))
            .filter(|slot| slot.handle == handle && slot.holders > 0)
    }
}

fn index_of(handle: c_int) -> usize {
    handle as usize % (1 << INDEX_BITS)
}

impl<T: Object> Table<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(Slots { slots: Vec::new(), vacant: Vec::new() }))
    }

    fn get(&self, handle: c_int) -> Result<Arc<T>> {
        let object = lock(&self.0).find(handle).and_then(|slot| slot.object.clone());
        object.ok_or_else(|| invalid::<T>(handle))
    }

    fn insert(&self, object: Arc<T>) -> Result<c_int> {
        let Slots { slots, vacant } = &mut *lock(&self.0);
        let index = vacant.pop().unwrap_or(slots.len());
        if index == slots.len() {
            ensure!(
                index < 1 << INDEX_BITS,
                MPI_ERR_NO_MEM,
                "{index} {}s have not been freed",
                T::NAME
            );
            slots.push(Slot { handle: 0, holders: 0, object: None });
        }
        let generation = ((slots[index].handle as u32 >> INDEX_BITS) + 1) % GENERATIONS;
        let handle = (ALLOCATED | generation << INDEX_BITS | index as u32) as c_int | T::KIND;
        slots[index] = Slot { handle, holders: 1, object: Some(object) };
        Ok(handle)
    }

    pub fn all(&self) -> Vec<Arc<T>> {
        lock(&self.0).slots.iter().filter_map(|slot| slot.object.clone()).collect()
    }

    /// It then takes one more release to make `handle` invalid.
    pub fn retain(&self, handle: c_int) {
        lock(&self.0).find(handle).into_iter().for_each(|slot| slot.holders += 1);
    }

    /// Returns the object if that was the last, so that it is dropped outside the lock.
    pub fn release(&self, handle: c_int) -> Result<Option<Arc<T>>> {
        let mut slots = lock(&self.0);
        let slot = slots.find(handle).ok_or_else(|| invalid::<T>(handle))?;
        slot.holders -= 1;
        let is_last = slot.holders == 0;
        let object = slot.object.take_if(|_| is_last);
        slots.vacant.extend(is_last.then(|| index_of(handle)));
        Ok(object)
    }
}

#[cold]
fn invalid<T: Object>(handle: c_int) -> Error {
    let message = match handle == T::NULL {
        true => format!("the {} is null", T::NAME),
        false => format!("{handle:#x} is no {}, or one that has been freed", T::NAME),
    };
    Error::new(T::INVALID, message)
}
