//! A communicator, with arguments that are checked here so that a wrong one fails the peers' call too.

use std::sync::{Arc, Mutex, PoisonError};

use pyo3::{prelude::*, pybacked::PyBackedStr, types::PyTuple};
use rankwise::{Algorithm, Collective, Communicator, Error, Result};
use rankwise_core::{
    api::{RawBuffer, RawCall, RawOp, RawTask},
    op,
};
use rankwise_settings::units;

use crate::{
    arguments::{argument, list},
    array::{Access, Array, Owner},
    dtype::Dtype,
    plain::Plain,
    request::{Envelope, Request, envelope},
    waiting::{raise, released},
};

type Any<'py> = Bound<'py, PyAny>;

#[pyclass(frozen, module = "rankwise._native")]
pub struct Group {
    /// `None` once it has been closed.
    comm: Mutex<Option<Arc<Communicator>>>,
    #[pyo3(get)]
    rank: usize,
    #[pyo3(get)]
    size: usize,
    #[pyo3(get)]
    is_newcomer: bool,
}

/// A task, with the objects whose memory it uses.
struct Prepared {
    dtype: Dtype,
    task: RawTask,
    owners: [Option<Owner>; 2],
}

impl Group {
    pub fn new(comm: Communicator) -> Self {
        Self {
            rank: comm.rank(),
            size: comm.size(),
            is_newcomer: comm.is_newcomer(),
            comm: Mutex::new(Some(Arc::new(comm))),
        }
    }

    pub fn open(&self) -> Result<Arc<Communicator>> {
        let comm = self.comm.lock().unwrap_or_else(PoisonError::into_inner).clone();
        comm.ok_or_else(|| Error::invalid("this communicator has been closed"))
    }

    /// Makes `call`, unless its `arguments` are wrong.
    fn with<A: Send, T: Send>(
        &self,
        py: Python<'_>,
        arguments: Result<A>,
        call: impl FnOnce(&Communicator, A) -> Result<T> + Send,
    ) -> PyResult<T> {
        released(py, || {
            let comm = self.open()?;
            call(&comm, arguments.map_err(|error| comm.refuse_raw(error))?)
        })
    }

    fn perform(
        &self,
        py: Python<'_>,
        waits: bool,
        prepared: Result<Prepared>,
    ) -> PyResult<Option<Request>> {
        if !waits {
            return self.with(py, prepared, |comm, Prepared { dtype, task, owners }| {
                let is_receive = matches!(task, RawTask::Receive { .. });
                Ok(Some(Request::new(comm.start_raw(dtype.raw(), task, owners)?, is_receive)))
            });
        }
        // The owners come back, as dropping them without the interpreter's lock would only defer that.
        self.with(py, prepared, |comm, Prepared { dtype, task, owners }| {
            comm.run_raw(dtype.raw(), task).map(|_| owners)
        })
        .map(|_| None)
    }
}

impl Drop for Group {
    /// Leaving waits for calls that are still running, and other threads should not.
    fn drop(&mut self) {
        let comm = self.comm.get_mut().unwrap_or_else(PoisonError::into_inner).take();
        Python::try_attach(|py| py.detach(|| drop(comm)));
    }
}

#[pymethods]
impl Group {
    fn collective(&self, waits: bool, call: &Bound<'_, PyTuple>) -> PyResult<Option<Request>> {
        let (name, buffers, op, root, counts): (Any, _, _, _, _) = call.extract()?;
        let collective = raise(call.py(), name.extract::<&str>()?.parse())?;
        let prepared = prepare(self, collective, &buffers, &op, &root, &counts)
            .map_err(|error| Error::new(error.kind(), [], format!("{collective}: {error}")));
        self.perform(call.py(), waits, prepared)
    }

    /// A blocking allreduce in place. False, with nothing done, unless `data` is native numbers in a row
    /// on the host and `op` suits them.
    fn try_allreduce(&self, data: &Any, op: &Any) -> PyResult<bool> {
        let plain = Plain::of(data).and_then(|plain| {
            let (operation, 1) = plain.dtype.operation(op.extract().ok()?).ok()? else {
                return None;
            };
            Some((op::built_in(operation, plain.dtype.raw().element)?, plain))
        });
        let Some((reducer, mut plain)) = plain else { return Ok(false) };
        let (kind, bytes) = ((plain.dtype.raw(), reducer), plain.bytes());
        released(data.py(), || {
            let comm = self.open()?;
            comm.call_on_slices((Collective::Allreduce, 0), (kind.0, Some(kind.1)), None, bytes)
        })
        .map(|()| true)
    }

    fn send(&self, waits: bool, data: &Any, peer: &Any, tag: &Any) -> PyResult<Option<Request>> {
        let prepared = message(data, Access::Read, |data| {
            Ok(RawTask::Send { data, peer: argument(peer, "peer")?, tag: argument(tag, "tag")? })
        });
        self.perform(data.py(), waits, prepared)
    }

    fn receive(&self, data: &Any, peer: &Any, tag: &Any) -> PyResult<Option<Request>> {
        let prepared = message(data, Access::Receive, |data| {
            Ok(RawTask::Receive { data, peer: argument(peer, "peer")?, tag: argument(tag, "tag")? })
        });
        self.perform(data.py(), false, prepared)
    }

    fn probe(&self, waits: bool, peer: &Any, tag: &Any) -> PyResult<Option<Envelope>> {
        let filter = argument::<Option<usize>>(peer, "peer")
            .and_then(|peer| Ok((peer, argument::<Option<u32>>(tag, "tag")?)));
        self.with(peer.py(), filter, |comm, (peer, tag)| {
            let found = if waits { Some(comm.probe(peer, tag)?) } else { comm.iprobe(peer, tag)? };
            Ok(found.map(envelope))
        })
    }

    fn split(&self, color: &Any, key: &Any) -> PyResult<Self> {
        let place = argument(color, "color").and_then(|color| Ok((color, argument(key, "key")?)));
        self.with(key.py(), place, |comm, (color, key)| comm.split(color, key).map(Self::new))
    }

    fn subgroup(&self, ranks: &Any) -> PyResult<Self> {
        let members = list(ranks, "ranks", self.size);
        self.with(ranks.py(), members, |comm, ranks| comm.subgroup(&ranks).map(Self::new))
    }

    fn join_numbered(&self, py: Python<'_>, number: u64, ranks: Vec<usize>) -> PyResult<Self> {
        released(py, || self.open()?.join_numbered(number, &ranks).map(Self::new))
    }

    fn dup(&self, py: Python<'_>) -> PyResult<Self> {
        released(py, || self.open()?.dup().map(Self::new))
    }

    fn using(&self, py: Python<'_>, collective: &str, algorithm: &str) -> PyResult<Self> {
        let algorithm = collective.parse().and_then(|parsed| Algorithm::named(parsed, algorithm));
        released(py, || Ok(Self::new(self.open()?.using(algorithm?))))
    }

    fn with_timeout(&self, py: Python<'_>, timeout: &str) -> PyResult<Self> {
        let timeout = units::duration(timeout).map_err(Error::invalid);
        released(py, || Ok(Self::new(self.open()?.with_timeout(timeout?))))
    }

    fn at(&self, py: Python<'_>, site: &str) -> PyResult<Self> {
        released(py, || Ok(Self::new(self.open()?.at(site.into()))))
    }

    fn set_name(&self, py: Python<'_>, name: &str) -> PyResult<()> {
        released(py, || self.open().map(|comm| comm.set_name(name)))
    }

    fn shrink(&self, py: Python<'_>) -> PyResult<Self> {
        released(py, || self.open()?.shrink().map(Self::new))
    }

    fn grow(&self, count: &Any) -> PyResult<Self> {
        let wanted = argument(count, "count");
        released(count.py(), || {
            // The peers wait for this rank's count, and one that is wrong fails the call on all.
            let grown = self.open()?.grow(*wanted.as_ref().unwrap_or(&usize::MAX));
            wanted.and(grown).map(Self::new)
        })
    }

    fn agree(&self, py: Python<'_>, flag: bool) -> PyResult<(bool, Vec<usize>)> {
        released(py, || self.open()?.agree(flag).map(|settled| (settled.flag, settled.lost)))
    }

    fn abort(&self, py: Python<'_>) {
        py.detach(|| self.open().iter().for_each(|comm| comm.abort()));
    }

    /// Raises `problem` here, and fails the peers' next call.
    fn refuse(&self, py: Python<'_>, problem: String) -> PyResult<()> {
        self.with(py, Err(Error::invalid(problem)), |_, ()| Ok(()))
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        let comm = self.comm.lock().unwrap_or_else(PoisonError::into_inner).take();
        py.detach(|| drop(comm));
        raise(py, Ok(()))
    }
}

fn message(
    data: &Any,
    access: Access,
    task: impl FnOnce(RawBuffer) -> Result<RawTask>,
) -> Result<Prepared> {
    let Array { buffer, dtype, owner, .. } = Array::of(data, "message", access)?;
    let dtype = dtype.ok_or_else(|| Error::invalid("a message cannot be None"))?;
    Ok(Prepared { dtype, task: task(buffer)?, owners: [Some(owner), None] })
}

fn output_access(collective: Collective, rank: usize, root: usize) -> Access {
    match collective.regular() {
        Collective::Broadcast if rank == root => Access::Keep,
        Collective::Reduce | Collective::Gather if rank != root => Access::Keep,
        Collective::Exscan if rank == 0 => Access::Keep,
        _ => Access::Write,
    }
}

/// `buffers` is `(data,)` or `(input, output)`, and `counts` is `None` or a list for each.
fn prepare(
    group: &Group,
    collective: Collective,
    buffers: &Bound<'_, PyTuple>,
    op: &Any,
    root: &Any,
    counts: &Any,
) -> Result<Prepared> {
    let root = argument(root, "root")?;
    let access = output_access(collective, group.rank, root);
    let mut buffers = buffers.iter();
    let (input, output) = match (buffers.next(), buffers.next()) {
        (None, _) => (None, Array::of(&op.py().None().into_bound(op.py()), "data", access)?),
        (Some(data), None) if data.is_none() => {
            return Err(Error::invalid("the data cannot be None"));
        }
        (Some(data), None) => (None, Array::of(&data, "data", access)?),
        (Some(input), Some(output)) => {
            (Some(Array::of(&input, "input", Access::Read)?), Array::of(&output, "output", access)?)
        }
    };
    let mut dtype = match (input.as_ref().and_then(|input| input.dtype), output.dtype) {
        (Some(one), Some(other)) if one != other => {
            return Err(Error::invalid(format!(
                "the input is of {one}, but the output of {other}"
            )));
        }
        (one, other) => one.or(other).unwrap_or(Dtype::BYTE),
    };
    if input.as_ref().is_some_and(|input| input.fields.conflict_with(&output.fields)) {
        let problem = "the fields of the input and of the output differ in type, order or offset";
        return Err(Error::invalid(format!("{problem}; convert one with astype, or view it")));
    }
    let name = collective.reduces().then(|| argument::<PyBackedStr>(op, "op")).transpose()?;
    let operation = name.map(|name| dtype.operation(&name)).transpose()?;
    let parts = operation.map_or(1, |(_, parts)| parts as usize);
    if parts > 1 {
        dtype = Dtype { kind: 'f', width: dtype.width / parts as u32 };
    }
    let in_parts = |counts: &Any| -> Result<Vec<usize>> {
        Ok(list(counts, "counts", group.size)?.iter().map(|n| n.saturating_mul(parts)).collect())
    };
    let counts = match argument::<Option<[Any; 2]>>(counts, "counts")? {
        Some([input, output]) => Some([in_parts(&input)?, in_parts(&output)?]),
        None => None,
    };
    let (input, input_owner) = input.map(|Array { buffer, owner, .. }| (buffer, owner)).unzip();
    let call = RawCall {
        collective,
        input: input.map(|input| input.subdivided(parts)),
        output: output.buffer.subdivided(parts),
        op: operation.map(|(operation, _)| RawOp::BuiltIn(operation)),
        root,
        counts,
    };
    Ok(Prepared { dtype, task: RawTask::Call(call), owners: [input_owner, Some(output.owner)] })
}
