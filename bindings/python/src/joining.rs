//! Joins a job.

use std::{
    io,
    sync::{mpsc, mpsc::RecvTimeoutError},
    thread,
    time::Duration,
};

use pyo3::{exceptions::PyRuntimeError, prelude::*};
use rankwise::{Builder, Store};
use rankwise_net::forwarding;

use crate::{group::Group, waiting};

const SIGNAL_INTERVAL: Duration = Duration::from_millis(100);

/// An object with `set(key, value)` and `get(key)`.
struct PythonStore(Py<PyAny>);

impl Store for PythonStore {
    fn set(&self, key: &str, value: &[u8]) -> io::Result<()> {
        attached(|py| self.0.call_method1(py, "set", (key, value)).map(drop))
    }

    fn get(&self, key: &str) -> io::Result<Option<Vec<u8>>> {
        attached(|py| self.0.call_method1(py, "get", (key,))?.extract(py))
    }
}

fn attached<T>(call: impl FnOnce(Python<'_>) -> PyResult<T>) -> io::Result<T> {
    let outcome = Python::try_attach(|py| call(py).map_err(|error| error.to_string()));
    outcome.unwrap_or_else(|| Err("Python is shutting down".into())).map_err(io::Error::other)
}

#[pyfunction]
pub fn is_child_of_rank() -> bool {
    Builder::from_env().is_ok_and(|builder| builder.is_child_of_rank())
}

#[pyfunction]
pub fn join(
    py: Python<'_>,
    settings: Vec<(String, String)>,
    store: Option<Py<PyAny>>,
) -> PyResult<Group> {
    let builder = Builder::from_env().and_then(|builder| {
        settings.iter().try_fold(builder, |builder, (name, value)| builder.setting(name, value))
    });
    let builder =
        store.map(PythonStore).into_iter().fold(waiting::raise(py, builder)?, Builder::store);
    // SAFETY: it hands on what Python raises as a value.
    let builder = unsafe { builder.interruption(waiting::is_interrupted) };

    // A simulated rank may be forked as it joins, which takes a process of one thread.
    if forwarding::mode().is_some() {
        return waiting::released(py, || builder.init()).map(Group::new);
    }
    // Joining blocks in system calls, so it gets a thread that Ctrl-C can leave behind.
    let (sender, mut receiver) = mpsc::channel();
    thread::Builder::new().spawn(move || drop(sender.send(builder.init())))?;
    loop {
        let receiver = &mut receiver;
        match py.detach(move || receiver.recv_timeout(SIGNAL_INTERVAL)) {
            Ok(joined) => return waiting::raise(py, joined).map(Group::new),
            Err(RecvTimeoutError::Timeout) => py.check_signals()?,
            Err(RecvTimeoutError::Disconnected) => {
                return Err(PyRuntimeError::new_err("joining has panicked"));
            }
        }
    }
}
