//! Operations that go on while the program does something else.

mod communication;
pub mod completion;
pub mod generalized;

use std::sync::LazyLock;

pub use self::communication::Communication;
use self::{completion::Requests, generalized::Generalized};
use crate::{handles::object, prelude::*};

pub enum Request {
    Communication(Communication),
    Generalized(Generalized),
    /// See [`SENT`].
    Sent,
}

/// The handle of every send that was over as soon as it began.
pub const SENT: c_int = 0x6c00_0001;

impl Object for Request {
    object!(Request, "request", MPI_REQUEST_NULL, MPI_ERR_REQUEST);

    #[inline(always)]
    fn predefined(handle: c_int) -> Option<&'static Arc<Self>> {
        static REQUEST: LazyLock<Arc<Request>> = LazyLock::new(|| Arc::new(Request::Sent));
        (handle == SENT).then(|| &*REQUEST)
    }
}

pub fn start(handle: Out<c_int>) -> Result<()> {
    match &*Request::find(handle.get())? {
        Request::Communication(communication) => communication.restart(),
        Request::Generalized(_) => {
            fail!(MPI_ERR_REQUEST, "a generalized request cannot be started")
        }
        Request::Sent => fail!(MPI_ERR_REQUEST, "the request is active, or is not persistent"),
    }
}

pub fn startall(requests: Requests) -> Result<()> {
    (0..requests.count).try_for_each(|index| start(requests.handles.at(index)?))
}

pub fn cancel(handle: Out<c_int>) -> Result<()> {
    match &*Request::find(handle.get())? {
        Request::Communication(communication) => communication.cancel(),
        Request::Generalized(generalized) => generalized.cancel(),
        Request::Sent => Ok(()),
    }
}

pub fn request_free(handle: Out<c_int>) -> Result<()> {
    match &*Request::find(handle.get())? {
        Request::Communication(own) if own.is_active_collective() => {
            crate::misuse::note_error(MPI_ERR_REQUEST, || {
                "MPI_Request_free: a collective must be waited for".into()
            });
            Request::free(handle)
        }
        Request::Communication(_) => Request::free(handle),
        Request::Generalized(generalized) => generalized.free(handle),
        Request::Sent => handle.set(MPI_REQUEST_NULL),
    }
}
