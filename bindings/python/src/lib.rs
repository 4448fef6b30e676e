//! `rankwise._native`, on which the Python package is built. `_native.pyi` describes it.

mod arguments;
mod array;
mod dtype;
mod exit;
mod fields;
mod group;
mod joining;
mod lightgbm;
mod packed;
mod plain;
mod request;
mod simulation;
mod strided;
mod waiting;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        array::Address,
        group::Group,
        joining::{is_child_of_rank, join},
        lightgbm::{attach_lightgbm, detach_lightgbm},
        request::{Request, wait_any},
        simulation::{compute, now, offer_forks},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        crate::exit::install(module.py())
    }

    #[pyfunction]
    fn command(py: Python<'_>, words: Vec<OsString>, interpreter: Vec<OsString>) -> u8 {
        py.detach(|| rankwise::cli::main(words, interpreter))
    }
}
