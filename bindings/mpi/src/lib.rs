//! An MPI library with MPICH's ABI, over rankwise.
//!
//! `functions.txt` lists what is exported, and which module implements it. The wrappers that the build makes of
//! it convert each argument to the type that the function takes ([`arguments`]), and pass its error to the
//! error handler. Calls that communicate only describe an [`Operation`](calls::Operation), which the wrapper
//! runs, starts or keeps, as its form asks.
//!
//! Pointers are trusted to be what the standard says: once converted, they are used without `unsafe`.

#![allow(clippy::too_many_arguments, reason = "the standard sets them")]

mod arguments;
mod attributes;
mod calls;
mod comms;
mod datatypes;
mod environment;
mod errors;
mod exports;
mod groups;
mod handles;
mod info;
mod misuse;
mod ops;
mod requests;
mod status;
mod topologies;
mod world;

#[allow(dead_code)]
mod constants {
    use std::ffi::c_int;

    include!(concat!(env!("OUT_DIR"), "/constants.rs"));
}

/// The names that nearly every file uses.
mod prelude {
    pub use std::{
        ffi::{CString, c_char, c_int, c_void},
        sync::{Arc, Mutex},
    };

    pub(crate) use crate::{
        arguments::{Address, Array, Count, FromC, Integer, Integers, Out},
        comms::Comm,
        constants::*,
        datatypes::Datatype,
        errors::{Error, Result, ensure, fail},
        handles::{Object, Ref, Table},
        world,
    };

    /// No invariant spans a lock here, so one that a C++ exception has poisoned is as good as any.
    #[inline]
    pub fn lock<T>(mutex: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
        mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }
}
