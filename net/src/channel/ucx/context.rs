//! UCX's context: its configuration and the devices that it has opened.

use std::{env, ffi::CString, ptr};

use super::api::{self, Api, ContextAttr, FirstField, Handle, Status};

pub(super) struct Context {
    pub api: &'static Api,
    pub handle: Handle,
}

impl Context {
    /// Each of `defaults` is a setting without its `UCX_`, and holds unless the environment has that.
    pub fn new(api: &'static Api, defaults: &[(&str, &str)]) -> Result<Self, Status> {
        let (mut config, mut handle) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: both names may be null.
        unsafe { (api.ucp_config_read)(ptr::null(), ptr::null(), &mut config) }.check()?;
        for &(name, value) in defaults {
            if env::var_os(format!("UCX_{name}")).is_none()
                && let (Ok(name), Ok(value)) = (CString::new(name), CString::new(value))
            {
                // SAFETY: it copies both strings.
                unsafe { (api.ucp_config_modify)(config, name.as_ptr(), value.as_ptr()) };
            }
        }
        let (features, (major, minor)) =
            (FirstField::new(api::FEATURE_AM | api::FEATURE_WAKEUP), api::VERSION);
        // SAFETY: the context copies the configuration, which is not used again.
        let status = unsafe {
            let status = (api.ucp_init_version)(major, minor, &features, config, &mut handle);
            (api.ucp_config_release)(config);
            status
        };
        status.check().map(|()| Self { api, handle })
    }

    /// Whether this build of UCX can send from CUDA memory, and receive into it.
    pub fn has_cuda(&self) -> bool {
        let mut attr = ContextAttr { field_mask: ContextAttr::MEMORY_TYPES, ..Default::default() };
        // SAFETY: it writes only the field that is asked for.
        unsafe { (self.api.ucp_context_query)(self.handle, &mut attr) };
        // Older versions need the memory's context to be current on whichever thread makes progress.
        attr.memory_types & 1 << api::MEMORY_TYPE_CUDA != 0 && self.api.version() >= (1, 19)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: a worker owns its context, and is destroyed first.
        unsafe { (self.api.ucp_cleanup)(self.handle) }
    }
}
