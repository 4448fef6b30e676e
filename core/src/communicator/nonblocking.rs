//! The non-blocking form of every collective.
//!
//! Each takes its place among the group's calls when it is started, and pairs with the blocking form
//! on other ranks. A buffer is anything owned, such as a `Vec`, in host memory.

use alloc::vec::Vec;
use core::any::Any;

use super::{Communicator, Draft, Request};
use crate::{
    Collective, Error, Result,
    buffer::{Buffer, BufferMut},
    driver::Job,
    host::{Ending, Errand},
    op::Operator,
};

/// Defines methods that own their buffers, the operator and the counts until the call has ended.
macro_rules! non_blocking {
    ($($name:ident = $blocking:ident: $collective:ident $form:tt
        $(, op: $op:ident)? $(, counts: $counts:ident)? $(, root: $root:ident)?;)*) => {$(
        non_blocking!(@one $name $blocking $collective $form [$($op)?] [$($counts)?] [$($root)?]);
    )*};
    (@one $name:ident $blocking:ident $collective:ident (data) [$($op:ident)?] [] [$($root:ident)?]) => {
        #[doc = concat!("Starts [`", stringify!($blocking), "`](Self::", stringify!($blocking), ").")]
        /// The request hands back `data`.
        pub fn $name<B: BufferMut + Send + 'static>(
            &self,
            data: B,
            $($op: impl Operator<B::Element> + 'static,)?
            $($root: usize,)?
        ) -> Result<Request<B>> {
            self.launch_call(data, ($($op,)?), |data, ($($op,)?)| {
                Draft::in_place(Collective::$collective, data) $(.reducing($op))? $(.rooted($root))?
            })
        }
    };
    (@one $name:ident $blocking:ident $collective:ident (input, output)
        [$($op:ident)?] [$($counts:ident)?] [$($root:ident)?]) => {
        #[doc = concat!("Starts [`", stringify!($blocking), "`](Self::", stringify!($blocking), ").")]
        /// The request hands back `(input, output)`.
        pub fn $name<I, O>(
            &self,
            input: I,
            output: O,
            $($counts: &[usize],)?
            $($op: impl Operator<I::Element> + 'static,)?
            $($root: usize,)?
        ) -> Result<Request<(I, O)>>
        where
            I: Buffer + Send + 'static,
            O: BufferMut<Element = I::Element> + Send + 'static,
        {
            let extras = ($($counts.to_vec(),)? $($op,)?);
            self.launch_call((input, output), extras, |(input, output), ($($counts,)? $($op,)?)| {
                Draft::between(Collective::$collective, input, output)
                    $(.counted($counts, $counts))? $(.reducing($op))? $(.rooted($root))?
            })
        }
    };
}

impl Communicator {
    non_blocking! {
        iallreduce = allreduce: Allreduce (data), op: op;
        iallreduce_into = allreduce_into: Allreduce (input, output), op: op;
        ireduce = reduce: Reduce (data), op: op, root: root;
        ireduce_into = reduce_into: Reduce (input, output), op: op, root: root;
        ireduce_scatter = reduce_scatter: ReduceScatter (input, output), op: op;
        ireduce_scatterv = reduce_scatterv: ReduceScatterv (input, output), op: op, counts: counts;
        iscan = scan: Scan (data), op: op;
        iexscan = exscan: Exscan (data), op: op;
        ibroadcast = broadcast: Broadcast (data), root: root;
        iallgather = allgather: Allgather (input, output);
        iallgatherv = allgatherv: Allgatherv (input, output), counts: counts;
        igather = gather: Gather (input, output), root: root;
        igatherv = gatherv: Gatherv (input, output), counts: counts, root: root;
        iscatter = scatter: Scatter (input, output), root: root;
        iscatterv = scatterv: Scatterv (input, output), counts: counts, root: root;
        ialltoall = alltoall: Alltoall (input, output);
    }

    /// Starts [`alltoallv`](Self::alltoallv). The request hands back `(input, output)`.
    pub fn ialltoallv<I, O>(
        &self,
        input: I,
        send_counts: &[usize],
        output: O,
        recv_counts: &[usize],
    ) -> Result<Request<(I, O)>>
    where
        I: Buffer + Send + 'static,
        O: BufferMut<Element = I::Element> + Send + 'static,
    {
        let counts: [Vec<usize>; 2] = [send_counts.into(), recv_counts.into()];
        self.launch_call((input, output), counts, |(input, output), [sent, received]| {
            Draft::between(Collective::Alltoallv, input, output).counted(sent, received)
        })
    }

    /// Starts [`barrier`](Self::barrier). The request ends once every rank has entered.
    pub fn ibarrier(&self) -> Result<Request<()>> {
        self.launch_call((), (), |(), ()| Draft::in_place(Collective::Barrier, &mut [0_u8; 0]))
    }

    /// Starts a call on `buffers`, which the request hands back, and on `extras`, which it drops.
    fn launch_call<B: Any + Send, X: Any + Send>(
        &self,
        buffers: B,
        extras: X,
        draft: impl for<'a> FnOnce(&'a mut B, &'a X) -> Draft<'a>,
    ) -> Result<Request<B>> {
        let unpack = |ending: Ending| ending.unpack::<(B, X)>().map(|((buffers, _), _)| buffers);
        self.launch(
            (buffers, extras),
            |(buffers, extras)| Errand::on_host(self.owned_job(draft(buffers, extras))?),
            unpack,
        )
    }
}

impl<'a> Errand<'a> {
    /// The errand of a non-blocking call.
    pub(super) fn on_host(job: Job<'a>) -> Result<Self> {
        match job.call.on_device {
            true => Err(Error::invalid(
                "a non-blocking call takes host memory; on a device, use the blocking form",
            )),
            false => Ok(Self::Call(job)),
        }
    }
}
