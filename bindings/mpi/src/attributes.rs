//! Values that a program attaches to communicators and datatypes.

use std::sync::{
    OnceLock,
    atomic::{AtomicI32, Ordering},
};

use crate::{
    calls::LARGEST_TAG,
    errors::codes,
    handles::{Held, object},
    prelude::*,
};

/// The kind of a value that C has set. MPICH's Fortran library has others, for integers.
const POINTER: c_int = 0;

type Copy =
    unsafe extern "C-unwind" fn(c_int, c_int, usize, usize, *mut usize, *mut c_int) -> c_int;
type Delete = unsafe extern "C-unwind" fn(c_int, c_int, usize, usize) -> c_int;
type CopyProxy = unsafe extern "C-unwind" fn(
    usize,
    c_int,
    c_int,
    usize,
    c_int,
    usize,
    *mut usize,
    *mut c_int,
) -> c_int;
type DeleteProxy = unsafe extern "C-unwind" fn(usize, c_int, c_int, c_int, usize, usize) -> c_int;

/// What attributes can be attached to.
pub trait Attributed: Object {
    fn attributes(&self) -> &Attributes;
}

pub struct Keyval {
    /// The [`Object::NAME`] of what it is for.
    target: &'static str,
    copy: Address,
    delete: Address,
    state: Address,
    /// What calls the two functions if they are Fortran's.
    proxies: OnceLock<(CopyProxy, DeleteProxy)>,
}

impl Object for Keyval {
    object!(Keyval, "attribute key", MPI_KEYVAL_INVALID, MPI_ERR_KEYVAL);
    const MUST_BE_FREED: bool = false;
}

impl Keyval {
    fn of<T: Object>(handle: c_int) -> Result<Ref<Self>> {
        let keyval = Self::find(handle)?;
        ensure!(keyval.target == T::NAME, MPI_ERR_KEYVAL, "the key is that of a {}", keyval.target);
        Ok(keyval)
    }
}

struct Attribute {
    keyval: Held<Keyval>,
    value: usize,
    kind: c_int,
}

impl Attribute {
    /// C sees a Fortran integer as a pointer to it.
    fn seen_as(&self, kind: c_int) -> usize {
        match kind == POINTER && self.kind != POINTER {
            true => (&raw const self.value).expose_provenance(),
            false => self.value,
        }
    }

    fn copy(&self, object: c_int) -> Result<Option<Self>> {
        let (keyval, mut value, mut flag) = (&self.keyval.0, 0, 0);
        let (key, state, result) = (keyval.handle, keyval.state.0, (&raw mut value, &raw mut flag));
        // SAFETY: the program has passed them as such functions.
        Error::check(unsafe {
            match (keyval.copy.function::<Copy>(), keyval.proxies.get()) {
                (None, _) => MPI_SUCCESS,
                (Some(copy), None) => {
                    copy(object, key, state, self.seen_as(POINTER), result.0, result.1)
                }
                (_, Some((proxy, _))) => proxy(
                    keyval.copy.0,
                    object,
                    key,
                    state,
                    self.kind,
                    self.value,
                    result.0,
                    result.1,
                ),
            }
        })?;
        let kind = if keyval.proxies.get().is_some() { self.kind } else { POINTER };
        Ok((flag != 0).then(|| Self { keyval: self.keyval.clone(), value, kind }))
    }

    fn delete(&self, object: c_int) -> Result<()> {
        let keyval = &self.keyval.0;
        let (key, state) = (keyval.handle, keyval.state.0);
        // SAFETY: the program has passed them as such functions.
        Error::check(unsafe {
            match (keyval.delete.function::<Delete>(), keyval.proxies.get()) {
                (None, _) => MPI_SUCCESS,
                (Some(delete), None) => delete(object, key, self.seen_as(POINTER), state),
                (_, Some((_, proxy))) => {
                    proxy(keyval.delete.0, object, key, self.kind, self.value, state)
                }
            }
        })
    }
}

/// In the order in which they were set. The program's functions may use them, so those run without the lock.
#[derive(Default)]
pub struct Attributes(Mutex<Vec<Arc<Attribute>>>);

impl Attributes {
    fn find(&self, key: c_int) -> Option<Arc<Attribute>> {
        lock(&self.0).iter().find(|attribute| attribute.keyval.0.handle == key).cloned()
    }

    fn delete(&self, object: c_int, key: c_int) -> Result<()> {
        let Some(attribute) = self.find(key) else { return Ok(()) };
        attribute.delete(object)?;
        lock(&self.0).retain(|other| !Arc::ptr_eq(other, &attribute));
        Ok(())
    }

    /// Deletes all, the newest first.
    pub fn clear(&self, object: c_int) -> Result<()> {
        let newest = || lock(&self.0).last().map(|attribute| attribute.keyval.0.handle);
        std::iter::from_fn(newest).try_for_each(|key| self.delete(object, key))
    }

    /// Those of a duplicate of `object`.
    pub fn copy(&self, object: c_int) -> Result<Self> {
        let originals = lock(&self.0).clone();
        let copies = originals.iter().filter_map(|attribute| attribute.copy(object).transpose());
        Ok(Self(Mutex::new(copies.map(|copy| copy.map(Arc::new)).collect::<Result<_>>()?)))
    }
}

pub fn create_keyval<T: Object>(
    copy: Address,
    delete: Address,
    key: Out<c_int>,
    state: Address,
) -> Result<()> {
    Keyval { target: T::NAME, copy, delete, state, proxies: OnceLock::new() }.publish(key)
}

pub fn free_keyval(key: Out<c_int>) -> Result<()> {
    Keyval::free(key)
}

pub fn keyval_set_proxy(keyval: Ref<Keyval>, copy: Address, delete: Address) -> Result<()> {
    // SAFETY: MPICH's Fortran library passes such functions.
    let proxies = unsafe { (copy.required()?, delete.required()?) };
    keyval.proxies.get_or_init(|| proxies);
    Ok(())
}

pub fn set<T: Attributed>(object: Ref<T>, key: c_int, value: Address) -> Result<()> {
    set_as(object, key, value, POINTER)
}

pub fn set_as<T: Attributed>(
    object: Ref<T>,
    key: c_int,
    Address(value): Address,
    kind: c_int,
) -> Result<()> {
    let keyval = Held::new(Keyval::of::<T>(key)?);
    object.attributes().delete(object.handle, key)?;
    lock(&object.attributes().0).push(Arc::new(Attribute { keyval, value, kind }));
    Ok(())
}

pub fn get<T: Attributed>(
    object: Ref<T>,
    key: c_int,
    value: Address,
    flag: Out<c_int>,
) -> Result<()> {
    get_as(object, key, value, flag, POINTER)
}

pub fn get_as<T: Attributed>(
    object: Ref<T>,
    key: c_int,
    value: Address,
    flag: Out<c_int>,
    kind: c_int,
) -> Result<()> {
    let value: Out<usize> = value.out("value")?;
    let found = match object.attributes().find(key) {
        Some(attribute) => Some(attribute.seen_as(kind)),
        None if T::NULL == MPI_COMM_NULL && (MPI_TAG_UB..=MPI_APPNUM + 1).contains(&key) => {
            Some(predefined(key))
        }
        None => Keyval::of::<T>(key).map(|_| None)?,
    };
    flag.set(found.is_some()).and(found.map_or(Ok(()), |found| value.set(found)))
}

/// C gets a pointer to the number. Fortran, whose keys are greater by one, gets the number.
fn predefined(key: c_int) -> usize {
    static CONSTANTS: [AtomicI32; 4] = [
        AtomicI32::new(LARGEST_TAG),
        AtomicI32::new(MPI_PROC_NULL),
        AtomicI32::new(MPI_ANY_SOURCE),
        AtomicI32::new(0),
    ];
    static UNIVERSE_SIZE: AtomicI32 = AtomicI32::new(0);
    UNIVERSE_SIZE.store(world::job().size() as c_int, Ordering::Relaxed);
    let is_fortran = (key - MPI_TAG_UB) % 2 == 1;
    let number = match key - c_int::from(is_fortran) {
        MPI_TAG_UB => &CONSTANTS[0],
        MPI_HOST => &CONSTANTS[1],
        MPI_IO => &CONSTANTS[2],
        MPI_UNIVERSE_SIZE => &UNIVERSE_SIZE,
        MPI_LASTUSEDCODE => &codes::LAST_USED,
        _ => &CONSTANTS[3],
    };
    if is_fortran {
        number.load(Ordering::Relaxed) as usize
    } else {
        number.as_ptr().expose_provenance()
    }
}

pub fn delete<T: Attributed>(object: Ref<T>, key: c_int) -> Result<()> {
    Keyval::of::<T>(key).and_then(|_| object.attributes().delete(object.handle, key))
}

pub fn dup_fn(
    _object: c_int,
    _key: c_int,
    _state: Address,
    value: Address,
    copy: Address,
    flag: Out<c_int>,
) -> Result<()> {
    copy.out::<Address>("copy")?.set(value).and(flag.set(true))
}
