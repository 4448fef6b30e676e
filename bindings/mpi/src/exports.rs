//! The library's symbols: the generated functions, what they have in common, and the data.

#![allow(non_snake_case, non_upper_case_globals)]

use std::sync::Once;

use crate::{
    errors::handlers,
    prelude::*,
    status::{Status, Statuses},
};

#[allow(unused_unsafe, clippy::undocumented_unsafe_blocks, clippy::just_underscores_and_digits)]
mod generated {
    use super::*;

    include!(concat!(env!("OUT_DIR"), "/exports.rs"));
}

#[inline(always)]
fn enter(name: &str, comm: c_int, needs_init: bool, body: impl FnOnce() -> Result<()>) -> c_int {
    let outcome = if needs_init && !world::is_running() { Err(world::why_not()) } else { body() };
    outcome.map_or_else(|error| handlers::raise(name, comm, &error), |()| MPI_SUCCESS)
}

/// # Safety
///
/// See [`FromC::from_c`].
#[inline(always)]
unsafe fn from_c<C, T: FromC<C>>(value: C, name: &'static str) -> Result<T> {
    // SAFETY: the caller answers for it.
    unsafe { T::from_c(value, name) }
}

/// Bad arguments are left for the general form to report.
#[inline(always)]
fn attempt<T>(call: impl FnOnce() -> Result<Option<T>>) -> Option<T> {
    call().ok().flatten()
}

/// Keeps the general form's large frame away from the direct one.
#[inline(never)]
fn out_of_line(call: impl FnOnce() -> Result<()>) -> Result<()> {
    call()
}

/// A collective with bad arguments still takes its turn, lest this rank's next one pair with its peers' call.
#[inline(always)]
fn skip_on_error<T>(comm: c_int, describe: impl FnOnce() -> Result<T>) -> Result<T> {
    describe().inspect_err(|error| {
        if let Ok(comm) = Comm::find(comm) {
            comm.core.skip_raw(rankwise_core::Error::invalid(error.to_string()));
        }
    })
}

fn unsupported(name: &str, comm: c_int) -> c_int {
    let error = Error::new(MPI_ERR_UNSUPPORTED_OPERATION, "rankwise does not support this call");
    // By the standard these two kinds return their errors. Few programs look at those of files.
    if name.starts_with("MPI_File_") {
        static REPORTED: Once = Once::new();
        REPORTED.call_once(|| handlers::report(name, &error));
    } else if !name.starts_with("MPI_T_") {
        return handlers::raise(name, comm, &error);
    }
    error.code(name)
}

/// Only its address matters.
static MARKS: [c_int; 2] = [0; 2];

macro_rules! data {
    ($($name:ident: $type:ty = $value:expr;)*) => {$(
        #[unsafe(no_mangle)]
        pub static $name: $type = $value;
    )*};
}

data! {
    MPI_UNWEIGHTED: &c_int = &MARKS[0];
    MPI_WEIGHTS_EMPTY: &c_int = &MARKS[1];
    MPI_T_PVAR_ALL_HANDLES: usize = 0;
    MPIR_F08_MPI_STATUS_IGNORE_OBJ: Status = Status::EMPTY;
    MPIR_F08_MPI_STATUSES_IGNORE_OBJ: Status = Status::EMPTY;
    // For `rankwise install-mpi`, so that the header always fits the library.
    RANKWISE_MPI_HEADER: &[u8; HEADER.len()] = HEADER.first_chunk().expect("it is that long");
}

const HEADER: &[u8] = concat!(include_str!(concat!(env!("OUT_DIR"), "/mpi.h")), "\0").as_bytes();

/// MPICH's Fortran library writes these.
macro_rules! variables {
    ($($name:ident: $type:ty = $value:expr;)*) => {$(
        #[unsafe(no_mangle)]
        static mut $name: $type = $value;
    )*};
}

variables! {
    MPI_F_STATUS_IGNORE: usize = 0;
    MPI_F_STATUSES_IGNORE: usize = 0;
    MPI_F08_STATUS_IGNORE: &Status = &MPIR_F08_MPI_STATUS_IGNORE_OBJ;
    MPI_F08_STATUSES_IGNORE: &Status = &MPIR_F08_MPI_STATUSES_IGNORE_OBJ;
    MPIR_fortran_true: c_int = 1;
    MPIR_fortran_false: c_int = 0;
}
