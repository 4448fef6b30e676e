//! Requests that the program completes itself.

use super::Request;
use crate::{calls::Outcome, prelude::*, status::Status};

pub struct Generalized {
    query: Address,
    free: Address,
    cancel: Address,
    state: Address,
    flags: Mutex<Flags>,
}

#[derive(Clone, Copy, Default)]
struct Flags {
    is_complete: bool,
    is_freed: bool,
    /// Fortran's functions take pointers only, and return their error in the last.
    is_fortran: bool,
}

impl Generalized {
    fn find(handle: c_int, action: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        match &*Request::find(handle)? {
            Request::Generalized(generalized) => action(generalized),
            Request::Communication(_) | Request::Sent => {
                fail!(MPI_ERR_REQUEST, "the request is not a generalized one")
            }
        }
    }

    pub fn is_complete(&self) -> bool {
        lock(&self.flags).is_complete
    }

    /// Calls one of the program's functions with the state and `argument`, if it takes one.
    fn call(&self, function: Address, argument: Option<usize>) -> Result<()> {
        // C's calling conventions let a function ignore its last arguments, and a caller its result.
        type Function = unsafe extern "C-unwind" fn(usize, usize, usize) -> c_int;
        let (is_fortran, mut code) = (lock(&self.flags).is_fortran, MPI_SUCCESS);
        let result = (&raw mut code).expose_provenance();
        // SAFETY: the program has passed it as a function of these arguments.
        let returned = unsafe {
            function
                .function()
                .map(|call: Function| call(self.state.0, argument.unwrap_or(result), result))
        };
        Error::check(returned.filter(|_| !is_fortran).unwrap_or(code))
    }

    pub fn outcome(&self) -> Outcome {
        let mut status = Status::EMPTY;
        let result = self.call(self.query, Some((&raw mut status).expose_provenance()));
        Outcome { status, result }
    }

    pub fn cancel(&self) -> Result<()> {
        let Flags { is_complete, is_fortran, .. } = *lock(&self.flags);
        let flag = c_int::from(is_complete);
        self.call(
            self.cancel,
            Some(if is_fortran { (&raw const flag).expose_provenance() } else { flag as usize }),
        )
    }

    pub fn free(&self, handle: Out<c_int>) -> Result<()> {
        let own = handle.get();
        handle.set(MPI_REQUEST_NULL).and(self.update(own, |flags| flags.is_freed = true))
    }

    /// The handle stays valid until the request is both complete and freed.
    fn update(&self, handle: c_int, change: impl FnOnce(&mut Flags)) -> Result<()> {
        let mut flags = lock(&self.flags);
        change(&mut flags);
        if flags.is_complete && flags.is_freed {
            drop(flags);
            Request::table().release(handle)?;
            crate::misuse::note_freed(handle);
            return self.call(self.free, None);
        }
        Ok(())
    }
}

pub fn grequest_start(
    query: Address,
    free: Address,
    cancel: Address,
    state: Address,
    request: Out<c_int>,
) -> Result<()> {
    Request::Generalized(Generalized { query, free, cancel, state, flags: Mutex::default() })
        .publish(request)
}

pub fn grequest_complete(handle: c_int) -> Result<()> {
    Generalized::find(handle, |request| request.update(handle, |flags| flags.is_complete = true))
}

pub fn grequest_set_lang_f77(handle: c_int) -> Result<()> {
    Generalized::find(handle, |request| request.update(handle, |flags| flags.is_fortran = true))
}
