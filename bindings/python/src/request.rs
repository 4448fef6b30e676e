//! A non-blocking call, for which any number of threads may wait any number of times.

use std::{
    mem,
    sync::{Condvar, Mutex, MutexGuard, PoisonError},
    thread,
    thread::ThreadId,
    time::Duration,
};

use pyo3::prelude::*;
use rankwise::{Error, Result, Status};
use rankwise_core::api::Canceller;

use crate::waiting::{raise, released};

/// How often a thread looks at several requests, for one of which another is waiting.
const GLANCE: Duration = Duration::from_micros(200);
/// How often it runs signal handlers while another waits for its only request.
const SIGNAL_PERIOD: Duration = Duration::from_millis(100);

/// A message's peer, tag and length.
pub type Envelope = (usize, u32, usize);

pub fn envelope(status: Status) -> Envelope {
    (status.peer, status.tag, status.len)
}

#[pyclass(frozen, module = "rankwise._native")]
pub struct Request {
    state: Mutex<State>,
    given_back: Condvar,
    /// Apart from `state`, since it is held while the driver is visited.
    cancellation: Mutex<Cancellation>,
    is_receive: bool,
}

enum Cancellation {
    /// For a receive that has not ended.
    Possible(Canceller),
    Impossible,
    /// It has been taken back, but not collected yet.
    Done,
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
        let cancellation = Mutex::new(match is_receive {
            true => Cancellation::Possible(request.canceller()),
            false => Cancellation::Impossible,
        });
        let state = Mutex::new(State::Running(request));
        Self { state, given_back: Condvar::new(), cancellation, is_receive }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn cancellation(&self) -> MutexGuard<'_, Cancellation> {
        self.cancellation.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn take(&self) -> Option<rankwise::Request<Status>> {
        let mut state = self.state();
        match mem::replace(&mut *state, State::Taken(thread::current().id())) {
            State::Running(request) => return Some(request),
            other => *state = other,
        }
        None
    }

    fn give_back(&self, state: State) {
        *self.state() = state;
        self.given_back.notify_all();
    }

    fn wait_while_taken(&self, patience: Duration) {
        let is_taken = |state: &mut State| matches!(state, State::Taken(_));
        drop(self.given_back.wait_timeout_while(self.state(), patience, is_taken));
    }

    fn is_taken_by_this_thread(&self) -> bool {
        matches!(*self.state(), State::Taken(by) if by == thread::current().id())
    }

    fn end(&self, outcome: Result<Status>) {
        // A canceller holds the group, and leaving that can wait, so it is dropped without a lock.
        let cancellation = mem::replace(&mut *self.cancellation(), Cancellation::Impossible);
        let is_cancelled = matches!(cancellation, Cancellation::Done);
        self.give_back(State::Ended(if is_cancelled { Ok(None) } else { outcome.map(Some) }));
    }

    /// Takes it back if it is a receive that no message has matched.
    fn withdraw(&self) -> Result<()> {
        let mut cancellation = self.cancellation();
        if let Cancellation::Possible(canceller) = &*cancellation
            && canceller.cancel()?
        {
            *cancellation = Cancellation::Done;
        }
        Ok(())
    }

    /// One that has is collected, which writes back an output that went through a copy.
    fn has_ended(&self) -> bool {
        let is_due = matches!(&*self.state(), State::Running(request) if request.test());
        if is_due && let Some(request) = self.take() {
            self.end(request.wait());
        }
        self.outcome().is_some()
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
        released(py, || self.withdraw())?;
        // A signal handler leaves the rest to the wait that it has interrupted.
        if self.is_taken_by_this_thread() && matches!(*self.cancellation(), Cancellation::Done) {
            return Ok(true);
        }
        self.wait(py).map(|_| matches!(self.outcome(), Some(Ok(None))))
    }
}

#[pyfunction]
pub fn wait_any(py: Python<'_>, requests: Vec<Py<Request>>) -> PyResult<usize> {
    settle(py, &requests.iter().map(Py::get).collect::<Vec<_>>())
}

/// Returns the index of one of `requests` that has ended.
fn settle(py: Python<'_>, requests: &[&Request]) -> PyResult<usize> {
    if requests.iter().any(|request| request.is_taken_by_this_thread()) {
        return raise(
            py,
            Err(Error::invalid(
                "a signal handler cannot wait for the request that it has interrupted",
            )),
        );
    }
    loop {
        if let Some(index) = released(py, || try_settle(requests))? {
            return Ok(index);
        }
        py.check_signals()?;
    }
}

fn try_settle(requests: &[&Request]) -> Result<Option<usize>> {
    if let Some(index) = requests.iter().position(|request| request.outcome().is_some()) {
        return Ok(Some(index));
    }
    let (mut indices, mut running): (Vec<usize>, Vec<_>) =
        (0..requests.len()).filter_map(|index| Some((index, requests[index].take()?))).unzip();
    let is_one_job = running.iter().all(|request| request.is_of_same_job(&running[0]));
    // One that another thread has taken may end first, and would not end this wait.
    let may_wait = is_one_job
        && (requests.iter().all(|request| request.is_taken_by_this_thread())
            || running.iter().any(|request| request.test()));
    let ended = may_wait.then(|| rankwise::Request::wait_any(&mut running)).flatten();
    let ended = ended.map(|(at, outcome)| (indices.remove(at), outcome));
    for (index, request) in indices.into_iter().zip(running) {
        requests[index].give_back(State::Running(request));
    }
    match ended {
        Some((index, outcome)) => {
            requests[index].end(outcome);
            Ok(Some(index))
        }
        None if is_one_job => {
            match requests {
                // To the simulator, a thread that polls is a run that cannot be repeated.
                [only] => only.wait_while_taken(SIGNAL_PERIOD),
                _ => thread::sleep(GLANCE),
            }
            Ok(None)
        }
        None => Err(Error::invalid("wait_any takes the requests of one job")),
    }
}
