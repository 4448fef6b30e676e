//! What a simulated rank can say to its simulator.

use pyo3::prelude::*;
use rankwise_net::forwarding;

use crate::waiting::released;

#[pyfunction]
pub fn compute(py: Python<'_>, seconds: f64) -> PyResult<()> {
    released(py, || forwarding::compute_seconds(seconds))
}

#[pyfunction]
pub fn now(py: Python<'_>) -> Option<f64> {
    py.detach(forwarding::now).map(|time| time.as_secs_f64())
}

#[pyfunction]
pub fn offer_forks() {
    forwarding::offer_forks();
}
