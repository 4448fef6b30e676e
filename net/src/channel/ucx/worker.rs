//! UCX's worker: active messages to other workers, and the requests that are in flight.

use std::{
    collections::VecDeque,
    ffi::{c_uint, c_void},
    os::fd::RawFd,
    ptr,
    rc::Rc,
    slice,
};

use rustc_hash::FxHashMap;

use super::{
    api::{self, EndpointParams, FirstField, Handle, HandlerParams, RequestParams, Status},
    context::Context,
    inbox::{self, Inbox, Messages, Rendezvous},
};

const MESSAGE_ID: c_uint = 0;

/// Each request has a `T`, which owns what UCX must find unchanged until the request is over.
pub(super) struct Worker<T> {
    handle: Handle,
    in_flight: FxHashMap<Handle, T>,
    finished: VecDeque<(T, Status)>,
    /// An `Rc` for its fixed address, which the callbacks have. It is never cloned.
    inbox: Rc<Inbox>,
    pub context: Context,
}

/// A connection to another worker. It must be given to [`Worker::close`], or else lasts as long as the worker.
#[derive(PartialEq, Eq)]
pub(super) struct Endpoint(Handle);

/// The memory of a message: `ucp_dt_iov_t`s, each an address and a length.
#[derive(Default)]
pub(super) struct Pieces {
    list: Vec<[usize; 2]>,
    pub is_on_device: bool,
}

impl Pieces {
    /// Neighbours are joined, as only a single piece moves by RDMA.
    pub fn push(&mut self, address: usize, bytes: usize) {
        match self.list.last_mut() {
            _ if bytes == 0 => {}
            Some([start, length]) if *start + *length == address => *length += bytes,
            _ => self.list.push([address, bytes]),
        }
    }

    pub fn clear(&mut self) {
        self.list.clear();
        self.is_on_device = false;
    }
}

/// What UCX is told of [`Pieces`], without borrowing them.
#[derive(Clone, Copy)]
pub(super) struct Buffer {
    start: *const u8,
    count: usize,
    datatype: u64,
    is_on_device: bool,
}

impl From<&Pieces> for Buffer {
    fn from(Pieces { list, is_on_device }: &Pieces) -> Self {
        let (start, count, datatype) = match list[..] {
            [] => (ptr::null(), 0, api::DATATYPE_BYTES),
            [[address, bytes]] => (address as *const u8, bytes, api::DATATYPE_BYTES),
            _ => (list.as_ptr().cast(), list.len(), api::DATATYPE_IOV),
        };
        Self { start, count, datatype, is_on_device: *is_on_device }
    }
}

impl<T> Worker<T> {
    pub fn new(context: Context) -> Result<Self, Status> {
        let (mut handle, mode) = (ptr::null_mut(), FirstField::new(api::THREAD_MODE_SERIALIZED));
        // SAFETY: the context is open. Every use of the worker takes `&mut self`, or reads a constant.
        unsafe { (context.api.ucp_worker_create)(context.handle, &mode, &mut handle) }.check()?;
        let (in_flight, finished, inbox) = Default::default();
        let worker = Self { handle, in_flight, finished, inbox, context };
        let handler = HandlerParams {
            field_mask: HandlerParams::FIELDS,
            id: MESSAGE_ID,
            flags: api::AM_FLAG_WHOLE_MSG,
            callback: inbox::on_message,
            arg: worker.inbox_address(),
        };
        // SAFETY: the callback gets the argument that it expects.
        unsafe { (worker.context.api.ucp_worker_set_am_recv_handler)(handle, &handler) }.check()?;
        Ok(worker)
    }

    /// What another worker needs to [connect](Self::connect) to this one.
    pub fn address(&mut self) -> Result<Vec<u8>, Status> {
        let (api, mut start, mut length) = (self.context.api, ptr::null_mut(), 0);
        // SAFETY: the address is copied before it is released.
        unsafe {
            (api.ucp_worker_get_address)(self.handle, &mut start, &mut length).check()?;
            let address = slice::from_raw_parts(start, length).to_vec();
            (api.ucp_worker_release_address)(self.handle, start);
            Ok(address)
        }
    }

    /// # Safety
    ///
    /// `address` must be a worker's, as UCX reads it without a length.
    pub unsafe fn connect(&mut self, address: &[u8]) -> Result<Endpoint, Status> {
        let params = EndpointParams {
            field_mask: EndpointParams::FIELDS,
            address: address.as_ptr(),
            // Only in this mode can an endpoint be closed by force.
            err_mode: api::ERR_HANDLING_MODE_PEER,
            err_handler: inbox::on_failure,
            err_handler_arg: self.inbox_address(),
            rest: [0; _],
        };
        let mut handle = ptr::null_mut();
        // SAFETY: the caller answers for the address.
        let status = unsafe { (self.context.api.ucp_ep_create)(self.handle, &params, &mut handle) };
        status.check().map(|()| Endpoint(handle))
    }

    /// # Safety
    ///
    /// `header` and `data` must stay as they are until `owner` has [finished](Self::take_finished).
    pub unsafe fn send(
        &mut self,
        to: &Endpoint,
        (header, data): (*const [u8], Buffer),
        is_eager: bool,
        owner: T,
    ) {
        let flags = if is_eager { api::AM_SEND_FLAG_EAGER } else { api::AM_SEND_FLAG_RNDV };
        let (send, params) = (self.context.api.ucp_am_send_nbx, self.params(flags, Some(data)));
        // SAFETY: the caller answers for it.
        let request = unsafe {
            send(to.0, MESSAGE_ID, header.cast(), header.len(), data.start, data.count, &params)
        };
        self.track(request, owner);
    }

    /// # Safety
    ///
    /// `into` must be as long as `data`, and UCX's alone until `owner` has [finished](Self::take_finished).
    pub unsafe fn receive(&mut self, data: Rendezvous, into: Buffer, owner: T) {
        let receive = self.context.api.ucp_am_recv_data_nbx;
        let callback = inbox::on_received as *const c_void;
        let params = RequestParams { callback, ..self.params(0, Some(into)) };
        // SAFETY: the caller answers for it.
        let request =
            unsafe { receive(self.handle, data.descriptor, into.start, into.count, &params) };
        self.track(request, owner);
    }

    pub fn decline(&mut self, data: Rendezvous) {
        // SAFETY: a descriptor is used once, as this takes it.
        unsafe { (self.context.api.ucp_am_data_release)(self.handle, data.descriptor) }
    }

    /// `owner` finishes once all that was sent has reached the other end.
    pub fn flush(&mut self, endpoint: &Endpoint, owner: T) {
        // SAFETY: the endpoint is open.
        let request =
            unsafe { (self.context.api.ucp_ep_flush_nbx)(endpoint.0, &self.params(0, None)) };
        self.track(request, owner);
    }

    /// Has the endpoint's requests fail, without waiting for the other end.
    pub fn close(&mut self, endpoint: Endpoint, owner: T) {
        // Its handle may be given to the next one.
        self.inbox.failures.borrow_mut().retain(|&(failed, _)| failed != endpoint.0);
        let params = self.params(api::EP_CLOSE_FLAG_FORCE, None);
        // SAFETY: the endpoint is open, and this takes it.
        let request = unsafe { (self.context.api.ucp_ep_close_nbx)(endpoint.0, &params) };
        self.track(request, owner);
    }

    /// Moves what can be moved, and swaps the empty `messages` for those that have come. False if nothing moved.
    pub fn progress(&mut self, messages: &mut Messages) -> bool {
        // SAFETY: the inbox is not borrowed.
        let has_moved = unsafe { (self.context.api.ucp_worker_progress)(self.handle) } > 0;
        std::mem::swap(messages, &mut self.inbox.messages.borrow_mut());
        for (request, status) in self.inbox.completions.borrow_mut().drain(..) {
            self.finished.extend(self.in_flight.remove(&request).map(|owner| (owner, status)));
            // SAFETY: it is over, and is reported once.
            unsafe { (self.context.api.ucp_request_free)(request) };
        }
        has_moved
    }

    pub fn take_finished(&mut self) -> Option<(T, Status)> {
        self.finished.pop_front()
    }

    /// An endpoint that has failed, only to be compared with others, and why.
    pub fn take_failure(&mut self) -> Option<(Endpoint, Status)> {
        self.inbox.failures.borrow_mut().pop().map(|(handle, status)| (Endpoint(handle), status))
    }

    pub fn in_flight(&self) -> impl Iterator<Item = &T> {
        self.in_flight.values()
    }

    /// A descriptor that becomes readable when there is progress to make, or `None` if there is some now.
    pub fn arm(&mut self) -> Option<RawFd> {
        let (api, mut descriptor) = (self.context.api, -1);
        let is_idle = self.finished.is_empty() && self.inbox.completions.borrow().is_empty();
        // SAFETY: the context has the wakeup feature.
        let is_armed = is_idle
            && unsafe {
                (api.ucp_worker_get_efd)(self.handle, &mut descriptor) == Status::OK
                    && (api.ucp_worker_arm)(self.handle) == Status::OK
            };
        is_armed.then_some(descriptor)
    }

    fn params(&self, flags: u32, buffer: Option<Buffer>) -> RequestParams {
        // UCX has to find out for itself which kind of device memory it is.
        let fields = match buffer {
            None => 0,
            Some(Buffer { is_on_device: true, .. }) => RequestParams::DATATYPE,
            Some(_) => RequestParams::DATATYPE | RequestParams::MEMORY_TYPE,
        };
        RequestParams {
            field_mask: RequestParams::COMPLETION_FIELDS | fields,
            flags,
            callback: inbox::on_done as *const c_void,
            user_data: self.inbox_address(),
            datatype: buffer.map_or(0, |buffer| buffer.datatype),
            memory_type: api::MEMORY_TYPE_HOST,
            ..RequestParams::default()
        }
    }

    fn track(&mut self, request: Handle, owner: T) {
        match Status::instead_of(request) {
            Some(status) => self.finished.push_back((owner, status)),
            None => _ = self.in_flight.insert(request, owner),
        }
    }

    fn inbox_address(&self) -> *mut c_void {
        Rc::as_ptr(&self.inbox).cast_mut().cast()
    }
}

impl<T> Drop for Worker<T> {
    fn drop(&mut self) {
        // SAFETY: nothing uses it again. The inbox, the owners and the context are dropped after it.
        unsafe { (self.context.api.ucp_worker_destroy)(self.handle) }
    }
}
