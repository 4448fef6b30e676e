//! What a receive tells about its message.

use crate::{arguments::conversions, datatypes::signature::Unit, prelude::*};

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Status {
    /// The message's bytes. The lowest bit of the upper half says whether it was cancelled.
    bytes: [u32; 2],
    source: c_int,
    tag: c_int,
    error: c_int,
}

impl Status {
    /// That of an inactive request.
    pub const EMPTY: Self = Self::new(MPI_ANY_SOURCE, MPI_ANY_TAG, 0);
    /// That of a receive from `MPI_PROC_NULL`, and of all that is no receive.
    pub const NO_PEER: Self = Self::new(MPI_PROC_NULL, MPI_ANY_TAG, 0);
    pub const CANCELLED: Self = Self { bytes: [0, 1], ..Self::EMPTY };

    #[inline]
    pub const fn new(source: c_int, tag: c_int, bytes: usize) -> Self {
        Self { bytes: [bytes as u32, ((bytes >> 32) as u32) << 1], source, tag, error: MPI_SUCCESS }
    }

    fn bytes(self) -> usize {
        self.bytes[0] as usize | (self.bytes[1] as usize >> 1) << 32
    }

    fn is_cancelled(self) -> bool {
        self.bytes[1] & 1 == 1
    }

    fn with(self, bytes: usize, is_cancelled: bool) -> Self {
        let [low, high] = Self::new(0, 0, bytes).bytes;
        Self { bytes: [low, high | u32::from(is_cancelled)], ..self }
    }
}

/// Where one or several go, unless the program ignores them.
#[derive(Clone, Copy)]
pub struct Statuses(Address);

conversions! {
    [] *mut Status => Statuses, |start, _| Ok(Statuses(Address(start.expose_provenance())));
}

impl Statuses {
    pub const IGNORED: Self = Self(Address(MPI_STATUS_IGNORE));

    #[inline(always)]
    fn at(self, index: usize) -> Option<*mut Status> {
        (self.0.0 > MPI_STATUS_IGNORE).then(|| self.0.pointer::<Status>().wrapping_add(index))
    }

    /// By the standard, this leaves the field for the error as it is.
    #[inline(always)]
    pub fn set(self, index: usize, Status { bytes, source, tag, .. }: Status) {
        if let Some(status) = self.at(index) {
            // SAFETY: see `from_c`.
            unsafe { ((*status).bytes, (*status).source, (*status).tag) = (bytes, source, tag) };
        }
    }

    pub fn set_error(self, index: usize, code: c_int) {
        if let Some(status) = self.at(index) {
            // SAFETY: see `from_c`.
            unsafe { (*status).error = code };
        }
    }

    pub fn set_empty(self, index: usize) {
        self.set(index, Status::EMPTY);
        self.set_error(index, MPI_SUCCESS);
    }
}

pub fn get_count<N: Integer>(
    status: Out<Status>,
    datatype: Ref<Datatype>,
    count: Out<N>,
) -> Result<()> {
    let (bytes, size) = (status.get().bytes(), datatype.layout.size());
    count.set_number(bytes.is_multiple_of(size).then(|| bytes / size.max(1)))
}

pub fn get_elements<N: Integer>(
    status: Out<Status>,
    datatype: Ref<Datatype>,
    count: Out<N>,
) -> Result<()> {
    let signature = &datatype.layout.signature;
    count.set_number(signature.convert(status.get().bytes(), Unit::Bytes, Unit::Primitives))
}

pub fn status_set_elements(
    status: Out<Status>,
    datatype: Ref<Datatype>,
    Count(count): Count,
) -> Result<()> {
    let Some(bytes) = datatype.layout.signature.convert(count, Unit::Primitives, Unit::Bytes)
    else {
        fail!(MPI_ERR_COUNT, "no message has {count} elements of this datatype");
    };
    status.set(status.get().with(bytes, status.get().is_cancelled()))
}

pub fn test_cancelled(status: Out<Status>, flag: Out<c_int>) -> Result<()> {
    flag.set(status.get().is_cancelled())
}

pub fn status_set_cancelled(status: Out<Status>, flag: bool) -> Result<()> {
    status.set(status.get().with(status.get().bytes(), flag))
}

macro_rules! accessors {
    ($($field:ident: $get:ident, $set:ident;)*) => {$(
        pub fn $get(status: Out<Status>, $field: Out<c_int>) -> Result<()> {
            $field.set(status.get().$field)
        }

        pub fn $set(status: Out<Status>, $field: c_int) -> Result<()> {
            status.set(Status { $field, ..status.get() })
        }
    )*};
}

accessors! {
    source: status_get_source, status_set_source;
    tag: status_get_tag, status_set_tag;
    error: status_get_error, status_set_error;
}

/// A status is the same five integers in every language.
pub fn copy(from: Address, to: Address) -> Result<()> {
    let is_ignored = [from, to].contains(&Statuses::IGNORED.0);
    ensure!(!is_ignored, MPI_ERR_ARG, "MPI_STATUS_IGNORE cannot be converted");
    to.out::<Status>("to")?.set(from.out::<Status>("from")?.get())
}
