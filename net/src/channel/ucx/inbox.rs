//! What UCX's callbacks report. They only take notes, so no code of a program runs inside UCX.

use std::{cell::RefCell, ffi::c_void, ops::Range, slice};

use super::api::{AM_RECV_ATTR_FLAG_RNDV, Handle, Status};

#[derive(Default)]
pub(super) struct Inbox {
    pub messages: RefCell<Messages>,
    /// Requests that are over.
    pub completions: RefCell<Vec<(Handle, Status)>>,
    /// Endpoints that have failed.
    pub failures: RefCell<Vec<(Handle, Status)>>,
}

/// Active messages that have arrived.
#[derive(Default)]
pub(super) struct Messages {
    bytes: Vec<u8>,
    list: Vec<(Range<usize>, Option<Rendezvous>)>,
}

/// Data that waits at its sender, until it is received or declined.
pub(super) struct Rendezvous {
    pub descriptor: Handle,
    pub bytes: usize,
}

impl Messages {
    /// The header of each, followed by its data unless that comes by a rendezvous.
    pub fn drain(&mut self, mut take: impl FnMut(&[u8], Option<Rendezvous>)) {
        self.list.drain(..).for_each(|(range, rendezvous)| take(&self.bytes[range], rendezvous));
        self.bytes.clear();
    }
}

/// # Safety
///
/// A callback's argument is the address of its worker's inbox, which outlives the worker.
unsafe fn inbox<'a>(argument: *mut c_void) -> &'a Inbox {
    // SAFETY: as above.
    unsafe { &*argument.cast() }
}

pub(super) unsafe extern "C" fn on_message(
    argument: *mut c_void,
    header: *const u8,
    header_bytes: usize,
    data: Handle,
    bytes: usize,
    attributes: &u64,
) -> Status {
    // SAFETY: see `inbox`.
    let Messages { bytes: kept, list } = &mut *unsafe { inbox(argument) }.messages.borrow_mut();
    let (start, is_eager) = (kept.len(), attributes & AM_RECV_ATTR_FLAG_RNDV == 0);
    for (from, bytes) in [(header, header_bytes), (data.cast(), if is_eager { bytes } else { 0 })] {
        if bytes > 0 {
            // SAFETY: UCX lends the header and eager data until this returns.
            kept.extend_from_slice(unsafe { slice::from_raw_parts(from, bytes) });
        }
    }
    list.push((start..kept.len(), (!is_eager).then_some(Rendezvous { descriptor: data, bytes })));
    if is_eager { Status::OK } else { Status::IN_PROGRESS }
}

pub(super) unsafe extern "C" fn on_done(request: Handle, status: Status, argument: *mut c_void) {
    // SAFETY: see `inbox`.
    unsafe { inbox(argument) }.completions.borrow_mut().push((request, status));
}

pub(super) unsafe extern "C" fn on_received(
    request: Handle,
    status: Status,
    _bytes: usize,
    argument: *mut c_void,
) {
    // SAFETY: see `inbox`.
    unsafe { on_done(request, status, argument) }
}

pub(super) unsafe extern "C" fn on_failure(
    argument: *mut c_void,
    endpoint: Handle,
    status: Status,
) {
    // SAFETY: see `inbox`.
    unsafe { inbox(argument) }.failures.borrow_mut().push((endpoint, status));
}
