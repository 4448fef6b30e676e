//! The requests that the simulator has been sent, with the memory that their results are for.

use std::{collections::BTreeMap, ptr};

use rankwise_core::{
    Collective, Error, Rank, Result,
    op::{Panic, Side},
    plan::Algorithm,
    runtime::{BoundCall, BoundRequest, OwnedBuffers},
    types::{GroupId, Memory},
};

use super::{
    in_flight::Snapshot,
    protocol::{Attachment, ByteBuf, Operator, Stack},
};

pub(super) struct Pending {
    bound: BoundRequest<'static>,
    pub buffers: Option<OwnedBuffers>,
    /// Of its operator.
    pub panic: Option<Panic>,
    pub is_out_of_memory: bool,
    /// Where it was started, if its memory is watched.
    watch: Option<(Snapshot, Stack)>,
    is_freed: bool,
    /// It is the root of a broadcast, whose buffer may be shared or a constant.
    only_reads: bool,
}

#[derive(Default)]
pub(super) struct Requests {
    pending: BTreeMap<u64, Pending>,
    count: u64,
    /// This rank's number in each of its groups.
    pub ranks: BTreeMap<GroupId, Rank>,
}

/// What the program has done wrong, and where.
pub(super) type Misuse = (String, Stack);

impl Requests {
    /// Keeps a request until it is taken. With a `stack`, its memory is watched.
    pub fn add(
        &mut self,
        bound: BoundRequest<'static>,
        buffers: Option<OwnedBuffers>,
        stack: Option<&Stack>,
    ) -> Result<Attachment, Misuse> {
        let only_reads = matches!(&bound, BoundRequest::Call(BoundCall { group, call, .. })
            if call.collective == Collective::Broadcast && self.ranks.get(group) == Some(&call.root));
        let watch = stack.map(|stack| (Snapshot::of(&bound, only_reads), stack.clone()));
        let mut others = self.pending.values().filter_map(|other| other.watch.as_ref());
        if let Some((own, stack)) = &watch
            && others.any(|(other, _)| own.conflicts_with(other))
        {
            let problem = "a buffer overlaps that of a request in flight, and one of them receives";
            return Err((problem.into(), stack.clone()));
        }
        self.count += 1;
        let attachment = attachment(self.count, &bound);
        let (panic, is_out_of_memory, is_freed) = Default::default();
        let pending =
            Pending { bound, buffers, panic, is_out_of_memory, watch, is_freed, only_reads };
        self.pending.insert(self.count, pending);
        Ok(attachment)
    }

    /// Nothing uses its memory from here on.
    pub fn take(&mut self, number: u64) -> Option<Pending> {
        self.pending.remove(&number)
    }

    /// Nobody will wait for it, so the program may learn of its end in other ways.
    pub fn free(&mut self, number: u64) {
        if let Some(pending) = self.pending.get_mut(&number) {
            (pending.is_freed, pending.watch) = (true, None);
        }
    }

    /// Writes a request's result. Returns it if it has been freed, to be dropped outside the lock.
    pub fn finish(&mut self, number: u64, result: &[u8]) -> Result<Option<Pending>, Misuse> {
        let Some(pending) = self.pending.get_mut(&number) else { return Ok(None) };
        if let Some((snapshot, stack)) = pending.watch.take()
            && let Some(buffer) = snapshot.changed(&pending.bound)
        {
            let problem =
                format!("the {buffer} buffer of this request is changed while it is in flight");
            return Err((problem, stack));
        }
        pending.is_out_of_memory = !pending.only_reads && !pending.bound.unpack(result);
        let is_freed = pending.is_freed;
        Ok(is_freed.then(|| self.take(number)).flatten())
    }

    /// Runs a request's operator. `None` if that panics.
    pub fn fold(
        &mut self,
        number: u64,
        mut own: ByteBuf,
        incoming: &[u8],
        side: Side,
    ) -> Option<ByteBuf> {
        let pending = self.pending.get_mut(&number)?;
        let BoundRequest::Call(bound) = &pending.bound else { return None };
        let panic = bound.reducer?.fold(&mut own, incoming, side).err();
        pending.panic = pending.panic.take().or(panic);
        pending.panic.is_none().then_some(own)
    }
}

/// Whether the simulator can carry out this request.
pub(super) fn check(request: &BoundRequest<'_>) -> Result<()> {
    if request.is_on_device() {
        return Err(Error::invalid("a simulated process takes host memory only"));
    }
    let BoundRequest::Call(BoundCall { call, .. }) = request else { return Ok(()) };
    if !Algorithm::all().iter().any(|&built_in| ptr::eq(built_in, call.algorithm)) {
        return Err(Error::invalid(format!(
            "a simulated process cannot use the algorithm {}, which is not built in; sim::Cluster can",
            call.algorithm.name()
        )));
    }
    Ok(())
}

fn attachment(number: u64, request: &BoundRequest<'_>) -> Attachment {
    let packed = |memory: &Memory<&[u8]>| {
        (!matches!(memory, Memory::Absent)).then(|| ByteBuf::from(memory.pack()))
    };
    let [input, output] = request.memory();
    let input = packed(&input);
    let bound = match request {
        BoundRequest::Call(bound) => bound,
        BoundRequest::Message(message) => {
            let timeout = message.options.timeout;
            return Attachment { number, timeout, input, output: None, operator: None };
        }
    };
    let output = match output {
        Memory::Host(bytes) if input.is_some() => Some((ByteBuf::new(), bytes.len())),
        other => packed(&other).map(|bytes| (bytes.len(), bytes)).map(|(len, bytes)| (bytes, len)),
    };
    let operator = bound.reducer.map(|reducer| match reducer.built_in_for() {
        Some(element) => Operator::BuiltIn(reducer.reduction().operation, element),
        None => Operator::Own(reducer.reduction()),
    });
    Attachment { number, timeout: bound.options.timeout, input, output, operator }
}
