//! Operations that go on while the program does something else.

mod communication;
pub mod completion;
pub mod generalized;

pub use self::communication::Communication;
use self::{completion::Requests, generalized::Generalized};
use crate::{handles::object, prelude::*};

#[expect(clippy::large_enum_variant, reason = "nearly all are the larger")]
pub enum Request {
    Communication(Communication),
    Generalized(Generalized),
}

impl Object for Request {
    object!(Request, "request", MPI_REQUEST_NULL, MPI_ERR_REQUEST);
}

pub fn start(handle: Out<c_int>) -> Result<()> {
    match &*Request::find(handle.get())? {
        Request::Communication(communication) => communication.restart(),
        Request::Generalized(_) => {
            fail!(MPI_ERR_REQUEST, "a generalized request cannot be started")
        }
    }
}

pub fn startall(requests: Requests) -> Result<()> {
    (0..requests.count).try_for_each(|index| start(requests.handles.at(index)?))
}

pub fn cancel(handle: Out<c_int>) -> Result<()> {
    match &*Request::find(handle.get())? {
        Request::Communication(communication) => communication.cancel(),
        Request::Generalized(generalized) => generalized.cancel(),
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
    }
}
