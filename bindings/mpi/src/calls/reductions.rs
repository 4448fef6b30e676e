//! The collectives that take an operator.

use std::iter::repeat;

use rankwise_core::{
    Collective,
    api::{RawOp, RawType},
    op::Side,
};

use super::{
    Buffer, Data, Operation, Scratch,
    exchange::Exchange,
    movement::between_groups,
    operation::{Call, Work},
};
use crate::{arguments::conversions, misuse, ops, prelude::*};

/// The arguments that all reductions have.
#[derive(Clone, Copy)]
pub struct Operands {
    pub(super) send: Address,
    pub(super) receive: Address,
    pub(super) count: i64,
    pub(super) datatype: c_int,
    pub(super) op: c_int,
}

conversions! {
    [N: Integer] (*mut c_void, *mut c_void, N, c_int, c_int) => Operands, |(send, receive, count, datatype, op), _| {
        let [send, receive] = [send, receive].map(|start| Address(start.expose_provenance()));
        Ok(Operands { send, receive, count: count.into(), datatype, op })
    };
}

/// The same, checked.
struct Reduction {
    operands: Operands,
    datatype: Ref<Datatype>,
    op: RawOp,
    kind: RawType,
}

impl Reduction {
    #[inline(always)]
    fn new(operands: Operands) -> Result<Self> {
        let datatype = Datatype::committed(operands.datatype)?;
        let (op, kind) = ops::bind(operands.op, &datatype)?;
        Ok(Self { operands, datatype, op, kind })
    }

    #[inline(always)]
    fn data(&self, address: Address, count: i64) -> Result<Data> {
        Buffer::new(address, count, self.operands.datatype).typed(&self.datatype)
    }

    #[inline(always)]
    fn is_in_place(&self) -> bool {
        self.operands.send.0 == MPI_IN_PLACE
    }

    /// What this rank brings.
    #[inline(always)]
    fn input(&self) -> Result<Data> {
        let Operands { send, receive, count, .. } = self.operands;
        self.data(if self.is_in_place() { receive } else { send }, count)
    }

    #[inline(always)]
    fn output(&self) -> Result<Data> {
        self.data(self.operands.receive, self.operands.count)
    }

    #[inline(always)]
    fn call(self, collective: Collective, input: Option<Data>, output: Data) -> Call {
        Call { kind: self.kind, op: Some(self.op), ..Call::new(collective, input, output) }
    }

    /// One whose result is as long as its input. A rank that gets none only reads its input.
    #[inline(always)]
    fn whole(self, collective: Collective, gets_result: bool) -> Result<Call> {
        if gets_result && self.operands.count > 0 {
            misuse::note_buffers(self.operands.send, self.operands.receive);
        }
        let input = (gets_result && !self.is_in_place()).then(|| self.input()).transpose()?;
        let output = if gets_result { self.output()? } else { self.input()? };
        Ok(self.call(collective, input, output))
    }

    /// Leaves `left ⊕ right` in `right`. Both are packed.
    fn fold(&self, left: &[u8], right: &mut [u8]) -> Result<()> {
        let reducer = self
            .op
            .reducer(self.kind.element)
            .map_err(|problem| Error::new(MPI_ERR_OP, problem))?;
        reducer
            .fold(right, left, Side::Left)
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        Ok(())
    }

    /// Has `exchange` get the inputs of the remote group, and reduce them from packed position `start` on into `output`.
    fn collect(
        self,
        exchange: &mut Exchange,
        peers: usize,
        start: usize,
        output: Data,
    ) -> Result<()> {
        let bytes = self
            .datatype
            .layout
            .size()
            .saturating_mul(Count::of(self.operands.count, "the count")?);
        let scratch = Scratch::new(bytes.saturating_mul(peers))?;
        let mut all = Buffer::bytes(scratch.address(), (bytes * peers) as i64).data()?;
        all.element = self.datatype.layout.signature.element();
        exchange.receive_each((0..peers).map(|peer| all.part(peer * bytes, bytes)));
        exchange.end_with(scratch, move || {
            let input = |peer: usize| all.part(peer * bytes + start, output.bytes()).read();
            let mut result = input(peers - 1)?;
            (0..peers - 1).rev().try_for_each(|peer| self.fold(&input(peer)?, &mut result))?;
            output.write(&result)
        });
        Ok(())
    }
}

/// Each group gets `count` items of the other's reduction, from item `first` on.
fn of_remote_group(
    operands: Operands,
    first: usize,
    count: i64,
    comm: &Ref<Comm>,
) -> Result<Operation> {
    let (mut exchange, reduction) =
        (Exchange::new(comm, Collective::Allreduce, operands.op), Reduction::new(operands)?);
    exchange.send_each(repeat(reduction.data(operands.send, operands.count)?));
    let (start, output) =
        (first * reduction.datatype.layout.size(), reduction.data(operands.receive, count)?);
    reduction.collect(&mut exchange, comm.peers.len(), start, output)?;
    exchange.into_operation()
}

pub fn allreduce(operands: Operands, comm: Ref<Comm>) -> Result<Operation> {
    if comm.is_inter() {
        return of_remote_group(operands, 0, operands.count, &comm);
    }
    Work::Collective(Reduction::new(operands)?.whole(Collective::Allreduce, true)?).on(comm)
}

pub fn reduce(operands: Operands, root: c_int, comm: Ref<Comm>) -> Result<Operation> {
    if comm.is_inter() {
        let at_root = |exchange: &mut Exchange| {
            let reduction = Reduction::new(operands)?;
            reduction
                .output()
                .and_then(|output| reduction.collect(exchange, comm.peers.len(), 0, output))
        };
        let with_root = |exchange: &mut Exchange, root| {
            Reduction::new(operands)?.input().map(|data| exchange.send(data, root, 0))
        };
        return between_groups(&comm, Collective::Reduce, root, at_root, with_root);
    }
    let root = comm.root(root)?;
    Work::Collective(Call {
        root,
        ..Reduction::new(operands)?.whole(Collective::Reduce, comm.rank() == root)?
    })
    .on(comm)
}

pub fn scan(operands: Operands, comm: Ref<Comm>) -> Result<Operation> {
    comm.intra()?;
    Work::Collective(Reduction::new(operands)?.whole(Collective::Scan, true)?).on(comm)
}

pub fn exscan(operands: Operands, comm: Ref<Comm>) -> Result<Operation> {
    let gets_result = comm.intra()?.rank() > 0;
    Work::Collective(Reduction::new(operands)?.whole(Collective::Exscan, gets_result)?).on(comm)
}

pub fn reduce_scatter_block(operands: Operands, comm: Ref<Comm>) -> Result<Operation> {
    let own = Count::of(operands.count, "the count")?;
    let count = operands.count.saturating_mul(comm.size() as i64);
    scattered(Operands { count, ..operands }, own.saturating_mul(comm.rank()), own, None, comm)
}

pub fn reduce_scatter(
    send: Address,
    receive: Address,
    counts: Integers,
    datatype: c_int,
    op: c_int,
    comm: Ref<Comm>,
) -> Result<Operation> {
    let counts = counts.counts(comm.size())?;
    let sum = |counts: &[usize]| {
        counts.iter().fold(0, |sum: i64, &count| sum.saturating_add(count as i64))
    };
    let (first, own) = (sum(&counts[..comm.rank()]) as usize, counts[comm.rank()]);
    scattered(
        Operands { send, receive, count: sum(&counts), datatype, op },
        first,
        own,
        Some(counts),
        comm,
    )
}

/// This rank gets `own` items from `first` on. `operands` has the count of all.
fn scattered(
    operands: Operands,
    first: usize,
    own: usize,
    counts: Option<Vec<usize>>,
    comm: Ref<Comm>,
) -> Result<Operation> {
    if comm.is_inter() {
        return of_remote_group(operands, first, own as i64, &comm);
    }
    let reduction = Reduction::new(operands)?;
    let (input, output) = (reduction.input()?, reduction.data(operands.receive, own as i64)?);
    let elements = reduction.datatype.layout.size() / reduction.kind.width as usize;
    let counts = counts.map(|counts| Vec::from_iter(counts.iter().map(|count| count * elements)));
    let collective =
        if counts.is_some() { Collective::ReduceScatterv } else { Collective::ReduceScatter };
    let counts = counts.map(|counts| [counts.clone(), counts]);
    Work::Collective(Call { counts, ..reduction.call(collective, Some(input), output) }).on(comm)
}

pub fn reduce_local(operands: Operands) -> Result<()> {
    let reduction = Reduction::new(operands)?;
    let (left, output) =
        (reduction.data(operands.send, operands.count)?.read()?, reduction.output()?);
    let mut right = output.read()?;
    reduction.fold(&left, &mut right).and_then(|()| output.write(&right))
}
