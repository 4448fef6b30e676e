//! The part of UCP's C interface that the channel uses, loaded at run time.
//!
//! A structure's `field_mask` says which fields are set, so those that newer versions add may be missing.

use std::{
    ffi::{CStr, c_char, c_int, c_uint, c_void},
    fmt,
    sync::LazyLock,
};

use libloading::Library;

use crate::os::signals;

/// The oldest version that has been tried. Newer ones keep its ABI.
pub(super) const VERSION: (c_uint, c_uint) = (1, 13);

/// Any of UCX's objects.
pub(super) type Handle = *mut c_void;

/// `ucs_status_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub(super) struct Status(i8);

impl Status {
    pub const OK: Self = Self(0);
    pub const IN_PROGRESS: Self = Self(1);

    /// What a non-blocking call has returned in place of a request, if it has.
    pub fn instead_of(request: Handle) -> Option<Self> {
        matches!(request as isize, -100..=0).then_some(Self(request as isize as i8))
    }

    pub fn check(self) -> Result<(), Self> {
        if self == Self::OK { Ok(()) } else { Err(self) }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let api = Api::load().or(Err(fmt::Error))?;
        // SAFETY: it takes any number, and returns a static string.
        f.write_str(&unsafe { CStr::from_ptr((api.ucs_status_string)(*self)) }.to_string_lossy())
    }
}

pub(super) const FEATURE_WAKEUP: u64 = 1 << 4;
pub(super) const FEATURE_AM: u64 = 1 << 6;
pub(super) const THREAD_MODE_SERIALIZED: c_uint = 1;
pub(super) const ERR_HANDLING_MODE_PEER: c_uint = 1;
pub(super) const EP_CLOSE_FLAG_FORCE: u32 = 1 << 0;
pub(super) const AM_FLAG_WHOLE_MSG: u32 = 1 << 0;
pub(super) const AM_SEND_FLAG_EAGER: u32 = 1 << 1;
pub(super) const AM_SEND_FLAG_RNDV: u32 = 1 << 2;
pub(super) const AM_RECV_ATTR_FLAG_RNDV: u64 = 1 << 17;
pub(super) const DATATYPE_BYTES: u64 = 1 << 3;
pub(super) const DATATYPE_IOV: u64 = 2;
pub(super) const MEMORY_TYPE_HOST: c_uint = 0;
pub(super) const MEMORY_TYPE_CUDA: c_uint = 1;

/// `ucp_params_t`, and `ucp_worker_params_t`, up to their first field.
#[repr(C)]
pub(super) struct FirstField<T> {
    field_mask: u64,
    value: T,
    /// UCX may copy the whole structure, whatever the mask says.
    rest: [u64; 32],
}

impl<T> FirstField<T> {
    pub fn new(value: T) -> Self {
        Self { field_mask: 1, value, rest: [0; _] }
    }
}

/// `ucp_context_attr_t`.
#[derive(Default)]
#[repr(C)]
pub(super) struct ContextAttr {
    pub field_mask: u64,
    pub request_size: usize,
    pub thread_mode: c_uint,
    pub memory_types: u64,
}

impl ContextAttr {
    pub const MEMORY_TYPES: u64 = 1 << 2;
}

/// `ucp_ep_params_t`.
#[repr(C)]
pub(super) struct EndpointParams {
    pub field_mask: u64,
    pub address: *const u8,
    pub err_mode: c_uint,
    pub err_handler: unsafe extern "C" fn(*mut c_void, Handle, Status),
    pub err_handler_arg: *mut c_void,
    pub rest: [u64; 16],
}

impl EndpointParams {
    pub const FIELDS: u64 = 0b111;
}

/// `ucp_am_handler_param_t`.
#[repr(C)]
pub(super) struct HandlerParams {
    pub field_mask: u64,
    pub id: c_uint,
    pub flags: u32,
    pub callback:
        unsafe extern "C" fn(*mut c_void, *const u8, usize, Handle, usize, &u64) -> Status,
    pub arg: *mut c_void,
}

impl HandlerParams {
    pub const FIELDS: u64 = 0b1111;
}

/// `ucp_request_param_t`.
#[derive(Default)]
#[repr(C)]
pub(super) struct RequestParams {
    pub field_mask: u32,
    pub flags: u32,
    pub request: Handle,
    pub callback: *const c_void,
    pub datatype: u64,
    pub user_data: *mut c_void,
    pub reply_buffer: *mut c_void,
    pub memory_type: c_uint,
    pub rest: [u64; 8],
}

impl RequestParams {
    /// The callback, its data, and the flags.
    pub const COMPLETION_FIELDS: u32 = 1 << 1 | 1 << 2 | 1 << 4;
    pub const DATATYPE: u32 = 1 << 3;
    pub const MEMORY_TYPE: u32 = 1 << 6;
}

macro_rules! functions {
    ($(fn $name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        pub(super) struct Api {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            /// Never unloaded, as it patches the C library.
            _library: Library,
        }

        impl Api {
            fn bind(library: Library) -> Result<Self, libloading::Error> {
                // SAFETY: these are the types that `ucp.h` declares.
                unsafe { Ok(Self { $($name: *library.get(stringify!($name))?,)* _library: library }) }
            }
        }
    };
}

functions! {
    fn ucs_status_string(Status) -> *const c_char;
    fn ucp_get_version(&mut c_uint, &mut c_uint, &mut c_uint);
    fn ucp_config_read(*const c_char, *const c_char, &mut Handle) -> Status;
    fn ucp_config_modify(Handle, *const c_char, *const c_char) -> Status;
    fn ucp_config_release(Handle);
    fn ucp_init_version(c_uint, c_uint, &FirstField<u64>, Handle, &mut Handle) -> Status;
    fn ucp_context_query(Handle, &mut ContextAttr) -> Status;
    fn ucp_cleanup(Handle);
    fn ucp_worker_create(Handle, &FirstField<c_uint>, &mut Handle) -> Status;
    fn ucp_worker_destroy(Handle);
    fn ucp_worker_get_address(Handle, &mut *mut u8, &mut usize) -> Status;
    fn ucp_worker_release_address(Handle, *mut u8);
    fn ucp_worker_set_am_recv_handler(Handle, &HandlerParams) -> Status;
    fn ucp_worker_progress(Handle) -> c_uint;
    fn ucp_worker_get_efd(Handle, &mut c_int) -> Status;
    fn ucp_worker_arm(Handle) -> Status;
    fn ucp_ep_create(Handle, &EndpointParams, &mut Handle) -> Status;
    fn ucp_ep_flush_nbx(Handle, &RequestParams) -> Handle;
    fn ucp_ep_close_nbx(Handle, &RequestParams) -> Handle;
    fn ucp_am_send_nbx(Handle, c_uint, *const u8, usize, *const u8, usize, &RequestParams) -> Handle;
    fn ucp_am_recv_data_nbx(Handle, Handle, *const u8, usize, &RequestParams) -> Handle;
    fn ucp_am_data_release(Handle, Handle);
    fn ucp_request_free(Handle);
}

impl Api {
    /// Loads the library if this is the first call. The error completes "UCX ...".
    pub fn load() -> Result<&'static Self, &'static str> {
        static API: LazyLock<Result<Api, String>> = LazyLock::new(Api::open);
        API.as_ref().map_err(String::as_str)
    }

    pub fn version(&self) -> (c_uint, c_uint) {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: it only writes the three numbers.
        unsafe { (self.ucp_get_version)(&mut major, &mut minor, &mut 0) };
        (major, minor)
    }

    fn open() -> Result<Self, String> {
        // SAFETY: of all that its constructors do, only the signal handlers concern the program.
        let library = signals::keeping_handlers(|| unsafe { Library::new("libucp.so.0") });
        let api = library.and_then(Self::bind).map_err(|error| {
            let cause = std::error::Error::source(&error).unwrap_or(&error);
            format!("cannot be loaded ({cause})")
        })?;
        let (major, minor) = api.version();
        if (major, minor) < VERSION {
            return Err(format!(
                "is {major}.{minor}, and must be {}.{} or later",
                VERSION.0, VERSION.1
            ));
        }
        Ok(api)
    }
}
