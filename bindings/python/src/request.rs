//! A non-blocking call, for which any number of threads may wait any number of times.

use std::{
    mem,
    sync::{Mutex, MutexGuard, PoisonError},
    thread::{self, ThreadId},
    time::Duration,
};

use pyo3::prelude::*;
use rankwise::{Error, Result, Status};

use crate::waiting::{raise, released};

/// How often a thread looks at a request for which another is waiting.
const GLANCE: Duration = Duration::from_micros(200);

/// A message's peer, tag and length.
pub type Envelope = (usize, u32, usize);

pub fn envelope(status: Status) -> Envelope {
    (status.peer, status.tag, status.len)
}

#[pyclass(frozen, module = "rankwise._native")]
pub struct Request {
    state: Mutex<State>,
    is_receive: bool,
}

enum State {
    Running(rankwise::Request<Status>),
    /// A thread has taken it, to wait for it.
    Taken(ThreadId),
    /// With `None` if it was cancelled.
    Ended(Result<Option<Status>>),
}

impl Request {
    pub fn new(request: rankwise::Request<Status>, is_receive: bool) -> Self {
        Self { state: Mutex::new(State::Running(request)), is_receive }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn take(&self) -> Option<rankwise::Request<Status>> {
        let mut state = self.state();
        match mem::replace(&mut *state, State::Taken(thread::current().id())) {
            State::Running(request) => return Some(request),
            other => *state = other,
        }
        None
    }

    fn has_ended(&self) -> bool {
        match &*self.state() {
            State::Running(request) => request.test(),
            State::Taken(_) => false,
            State::Ended(_) => true,
        }
    }

    fn outcome(&self) -> Option<Result<Option<Status>>> {
        if let State::Ended(outcome) = &*self.state() { Some(outcome.clone()) } else { None }
    }
}

#[pymethods]
impl Request {
    fn wait(&self, py: Python<'_>) -> PyResult<Option<Envelope>> {
        settle(py, &[self])?;
        let status = raise(py, self.outcome().unwrap_or(Ok(None)))?;
        Ok(status.filter(|_| self.is_receive).map(envelope))
    }

    fn test(&self, py: Python<'_>) -> bool {
        py.detach(|| self.has_ended())
    }

    fn cancel(&self, py: Python<'_>) -> PyResult<bool> {
        released(py, || {
            match self.take().map(rankwise::Request::cancel) {
                Some(outcome) => *self.state() = State::Ended(outcome),
                None if self.outcome().is_some() => {}
                None => {
                    return Err(Error::invalid(
                        "a request that is being waited for cannot be cancelled",
                    ));
                }
            }
            Ok(())
        })?;
        self.wait(py).map(|_| matches!(self.outcome(), Some(Ok(None))))
    }
}

#[pyfunction]
pub fn wait_any(py: Python<'_>, requests: Vec<Py<Request>>) -> PyResult<usize> {
    settle(py, &requests.iter().map(Py::get).collect::<Vec<_>>())
}

/// Returns the index of one of `requests` that has ended.
fn settle(py: Python<'_>, requests: &[&Request]) -> PyResult<usize> {
    let is_ours = |request: &&Request| matches!(*request.state(), State::Taken(by) if by == thread::current().id());
    if requests.iter().any(is_ours) {
        return raise(
            py,
            Err(Error::invalid(
                "a signal handler cannot wait for the request that it has interrupted",
            )),
        );
    }
    loop {
        if let Some(index) = released(py, || Ok(try_settle(requests)))? {
            return Ok(index);
        }
        py.check_signals()?;
    }
}

fn try_settle(requests: &[&Request]) -> Option<usize> {
    if let Some(index) = requests.iter().position(|request| request.outcome().is_some()) {
        return Some(index);
    }
    let (mut indices, mut running): (Vec<usize>, Vec<_>) =
        (0..requests.len()).filter_map(|index| Some((index, requests[index].take()?))).unzip();
    // One that another thread has taken may end first, and would not end this wait.
    let may_wait = running.len() == requests.len() || running.iter().any(|request| request.test());
    let ended = may_wait.then(|| rankwise::Request::wait_any(&mut running)).flatten();
    let ended = ended.map(|(at, outcome)| {
        let index = indices.remove(at);
        *requests[index].state() = State::Ended(outcome.map(Some));
        index
    });
    for (index, request) in indices.into_iter().zip(running) {
        *requests[index].state() = State::Running(request);
    }
    if ended.is_none() {
        thread::sleep(GLANCE);
    }
    ended
}
