//! The C interface. `include/rankwise.h` is generated from it, comments and all.
//!
//! # Safety
//!
//! One contract covers every function, so none repeats it. A pointer is null or valid: a handle has not
//! been freed, and a buffer or a list is as long as the call says until that has ended.

#![allow(non_camel_case_types, clippy::missing_safety_doc, clippy::too_many_arguments)]

mod arguments;
mod collectives;
mod errors;
mod groups;
mod messages;
mod operators;
mod requests;
mod types;
