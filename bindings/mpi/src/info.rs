//! Lists of keys and values. No call heeds a hint, but for `MPI_Comm_split_type`.

use std::{ffi::CStr, sync::LazyLock};

use crate::{arguments::conversions, handles::object, prelude::*};

#[derive(Default)]
pub struct Info(Mutex<Vec<(CString, CString)>>);

impl Object for Info {
    object!(Info, "info object", MPI_INFO_NULL, MPI_ERR_INFO);

    fn predefined(handle: c_int) -> Option<&'static Arc<Self>> {
        static ENVIRONMENT: LazyLock<Arc<Info>> = LazyLock::new(Arc::default);
        (handle == MPI_INFO_ENV).then(|| &*ENVIRONMENT)
    }
}

impl Info {
    pub fn get(&self, key: &CStr) -> Option<CString> {
        lock(&self.0).iter().find(|(known, _)| **known == *key).map(|(_, value)| value.clone())
    }
}

pub struct Key(CString);

impl Key {
    fn new(key: CString) -> Result<Self> {
        let is_fit = (1..=MPI_MAX_INFO_KEY as usize).contains(&key.count_bytes());
        ensure!(is_fit, MPI_ERR_INFO_KEY, "a key has 1 to {MPI_MAX_INFO_KEY} bytes");
        Ok(Self(key))
    }
}

conversions! {
    // SAFETY: the caller answers for it.
    [] *mut c_char => Key, |key, name| Key::new(unsafe { CString::from_c(key, name)? });
}

pub fn info_create(info: Out<c_int>) -> Result<()> {
    Info::default().publish(info)
}

pub fn info_create_env(_argc: c_int, _argv: Address, info: Out<c_int>) -> Result<()> {
    info_create(info)
}

pub fn abi_get_info(info: Out<c_int>) -> Result<()> {
    let sizes = [c"mpi_aint_size", c"mpi_count_size", c"mpi_offset_size"]
        .map(|key| (key.into(), c"8".into()));
    Info(Mutex::new(sizes.into())).publish(info)
}

/// Only a Fortran library for the standard ABI would have set it.
pub fn abi_get_fortran_info(info: Out<c_int>) -> Result<()> {
    info.set(MPI_INFO_NULL)
}

pub fn info_dup(info: Ref<Info>, copy: Out<c_int>) -> Result<()> {
    let entries = lock(&info.0).clone();
    Info(Mutex::new(entries)).publish(copy)
}

pub fn info_free(info: Out<c_int>) -> Result<()> {
    Info::free(info)
}

pub fn info_set(info: Ref<Info>, Key(key): Key, value: CString) -> Result<()> {
    let is_fit = value.count_bytes() <= MPI_MAX_INFO_VAL as usize;
    ensure!(is_fit, MPI_ERR_INFO_VALUE, "a value has at most {MPI_MAX_INFO_VAL} bytes");
    let mut entries = lock(&info.0);
    match entries.iter_mut().find(|(known, _)| *known == key) {
        Some(entry) => entry.1 = value,
        None => entries.push((key, value)),
    }
    Ok(())
}

pub fn info_delete(info: Ref<Info>, Key(key): Key) -> Result<()> {
    ensure!(info.get(&key).is_some(), MPI_ERR_INFO_NOKEY, "there is no key {key:?}");
    lock(&info.0).retain(|(known, _)| *known != key);
    Ok(())
}

/// Says whether `key` is there, and shows its value to `found` if so.
fn look_up(
    info: &Info,
    Key(key): Key,
    flag: Out<c_int>,
    found: impl FnOnce(&[u8]) -> Result<()>,
) -> Result<()> {
    let value = info.get(&key);
    flag.set(value.is_some()).and(value.map_or(Ok(()), |value| found(value.as_bytes())))
}

pub fn info_get(
    info: Ref<Info>,
    key: Key,
    len: c_int,
    text: Array<c_char>,
    flag: Out<c_int>,
) -> Result<()> {
    ensure!(len >= 0, MPI_ERR_ARG, "valuelen is negative: {len}");
    look_up(&info, key, flag, |value| text.write_text(value, len.saturating_add(1)).map(drop))
}

pub fn info_get_string(
    info: Ref<Info>,
    key: Key,
    capacity: Out<c_int>,
    text: Array<c_char>,
    flag: Out<c_int>,
) -> Result<()> {
    look_up(&info, key, flag, |value| {
        if capacity.get() > 0 {
            text.write_text(value, capacity.get())?;
        }
        capacity.set_number(Some(value.len() + 1))
    })
}

pub fn info_get_valuelen(
    info: Ref<Info>,
    key: Key,
    len: Out<c_int>,
    flag: Out<c_int>,
) -> Result<()> {
    look_up(&info, key, flag, |value| len.set_number(Some(value.len())))
}

pub fn info_get_nkeys(info: Ref<Info>, count: Out<c_int>) -> Result<()> {
    count.set_number(Some(lock(&info.0).len()))
}

pub fn info_get_nthkey(info: Ref<Info>, index: c_int, text: Array<c_char>) -> Result<()> {
    let entries = lock(&info.0);
    let Some((key, _)) = entries.get(index as usize) else {
        fail!(MPI_ERR_ARG, "{index} is not one of the {} keys", entries.len());
    };
    text.write_text(key.as_bytes(), MPI_MAX_INFO_KEY + 1).map(drop)
}
