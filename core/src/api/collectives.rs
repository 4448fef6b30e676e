//! Every collective, in its blocking and its two non-blocking forms.
//!
//! A non-blocking call takes its place among the group's calls when it is started, and pairs with the
//! blocking form on other ranks. Its buffers are owned by its request, or borrowed by a scope.

use core::any::Any;

use bytemuck::Pod;

use super::{Communicator, Request, Scope, arguments::Draft};
use crate::{
    op::Operator,
    prelude::*,
    runtime::{BoundRequest, Completion},
};

/// Defines all forms of each. A call is in place on `data`, or from an `input` into an `output`.
macro_rules! collectives {
    ($($(#[$doc:meta])* $blocking:ident, $start:ident = $collective:ident $arguments:tt;)*) => {$(
        collectives!(@one [$(#[$doc])*] $blocking $start $collective $arguments);
    )*};
    (@one [$($doc:tt)*] $blocking:ident $start:ident $collective:ident
        (data $(, op: $op:ident)? $(, root: $root:ident)?)) => {
        impl Communicator {
            $($doc)*
            #[track_caller]
            pub fn $blocking<T>(
                &self, data: &mut (impl BufferMut<Element = T> + ?Sized),
                $($op: impl Operator<T>,)? $($root: usize,)?
            ) -> Result<()> {
                let draft = Draft::in_place(Collective::$collective, data);
                self.submit(draft $(.reducing(&$op))? $(.rooted($root))?)
            }

            #[doc = concat!("Starts [`Self::", stringify!($blocking), "`]. The request hands back `data`.")]
            #[track_caller]
            pub fn $start<B: BufferMut + Send + 'static>(
                &self, data: B, $($op: impl Operator<B::Element> + 'static,)? $($root: usize,)?
            ) -> Result<Request<B>> {
                self.launch_call(data, ($($op,)?), |data, ($($op,)?)| {
                    Draft::in_place(Collective::$collective, data) $(.reducing($op))? $(.rooted($root))?
                })
            }
        }

        impl<'env> Scope<'env> {
            #[doc = concat!("Starts [`Communicator::", stringify!($blocking), "`].")]
            #[track_caller]
            pub fn $start<T>(
                &mut self, data: &'env mut (impl BufferMut<Element = T> + ?Sized),
                $($op: &'env impl Operator<T>,)? $($root: usize,)?
            ) -> Result<()> {
                self.start_call(Draft::in_place(Collective::$collective, data) $(.reducing($op))? $(.rooted($root))?)
            }
        }
    };
    (@one [$($doc:tt)*] $blocking:ident $start:ident $collective:ident
        (input, output $(, counts: $counts:ident)? $(, op: $op:ident)? $(, root: $root:ident)?)) => {
        impl Communicator {
            $($doc)*
            #[track_caller]
            pub fn $blocking<T>(
                &self,
                input: &(impl Buffer<Element = T> + ?Sized),
                output: &mut (impl BufferMut<Element = T> + ?Sized),
                $($counts: &[usize],)? $($op: impl Operator<T>,)? $($root: usize,)?
            ) -> Result<()> {
                let draft = Draft::between(Collective::$collective, input, output);
                self.submit(draft $(.counted($counts, $counts))? $(.reducing(&$op))? $(.rooted($root))?)
            }

            #[doc = concat!("Starts [`Self::", stringify!($blocking), "`]. The request hands back `(input, output)`.")]
            #[track_caller]
            pub fn $start<I: Buffer + Send + 'static, O: BufferMut<Element = I::Element> + Send + 'static>(
                &self, input: I, output: O,
                $($counts: &[usize],)? $($op: impl Operator<I::Element> + 'static,)? $($root: usize,)?
            ) -> Result<Request<(I, O)>> {
                let extras = ($($counts.to_vec(),)? $($op,)?);
                self.launch_call((input, output), extras, |(input, output), ($($counts,)? $($op,)?)| {
                    Draft::between(Collective::$collective, input, output)
                        $(.counted($counts, $counts))? $(.reducing($op))? $(.rooted($root))?
                })
            }
        }

        impl<'env> Scope<'env> {
            #[doc = concat!("Starts [`Communicator::", stringify!($blocking), "`].")]
            #[track_caller]
            pub fn $start<T>(
                &mut self,
                input: &'env (impl Buffer<Element = T> + ?Sized),
                output: &'env mut (impl BufferMut<Element = T> + ?Sized),
                $($counts: &'env [usize],)? $($op: &'env impl Operator<T>,)? $($root: usize,)?
            ) -> Result<()> {
                let draft = Draft::between(Collective::$collective, input, output);
                self.start_call(draft $(.counted($counts, $counts))? $(.reducing($op))? $(.rooted($root))?)
            }
        }
    };
}

collectives! {
    /// Replaces `data` with the element-wise reduction of all ranks' `data`.
    ///
    /// Every rank gets the same bits.
    allreduce, iallreduce = Allreduce(data, op: op);
    /// Like [`allreduce`](Self::allreduce), from `input` into an `output` of the same length.
    allreduce_into, iallreduce_into = Allreduce(input, output, op: op);
    /// Replaces the root's `data` with the reduction of all ranks'. The others' stays as it is.
    reduce, ireduce = Reduce(data, op: op, root: root);
    /// Like [`reduce`](Self::reduce), from `input` into the root's `output` of the same length.
    /// Other ranks' `output` is ignored, and may be empty.
    reduce_into, ireduce_into = Reduce(input, output, op: op, root: root);
    /// Cuts `input` into a block for each rank, as long as `output`, and gives rank `i` the
    /// reduction of all ranks' block `i`.
    reduce_scatter, ireduce_scatter = ReduceScatter(input, output, op: op);
    /// Like [`reduce_scatter`](Self::reduce_scatter), where block `i` has `counts[i]` elements.
    reduce_scatterv, ireduce_scatterv = ReduceScatterv(input, output, counts: counts, op: op);
    /// Replaces `data` with the reduction of the `data` of this rank and all lower ones.
    scan, iscan = Scan(data, op: op);
    /// Replaces `data` with the reduction of all lower ranks' `data`. Rank 0's stays as it is.
    exscan, iexscan = Exscan(data, op: op);
    /// Replaces `data` with the root's.
    broadcast, ibroadcast = Broadcast(data, root: root);
    /// Fills `output` with all ranks' `input`, in rank order.
    allgather, iallgather = Allgather(input, output);
    /// Like [`allgather`](Self::allgather), where rank `i` brings `counts[i]` elements.
    allgatherv, iallgatherv = Allgatherv(input, output, counts: counts);
    /// Fills the root's `output` with all ranks' `input`, in rank order. Other ranks' `output` is
    /// ignored, and may be empty.
    gather, igather = Gather(input, output, root: root);
    /// Like [`gather`](Self::gather), where rank `i` brings `counts[i]` elements. Other ranks than
    /// the root may pass no `counts`.
    gatherv, igatherv = Gatherv(input, output, counts: counts, root: root);
    /// Cuts the root's `input` into a block for each rank, and puts each rank's in its `output`.
    /// Other ranks' `input` is ignored, and may be empty.
    scatter, iscatter = Scatter(input, output, root: root);
    /// Like [`scatter`](Self::scatter), where rank `i` gets `counts[i]` elements. Other ranks than
    /// the root may pass no `counts`.
    scatterv, iscatterv = Scatterv(input, output, counts: counts, root: root);
    /// Cuts `input` and `output` into a block for each rank. Block `j` of rank `i`'s `input` becomes
    /// block `i` of rank `j`'s `output`.
    alltoall, ialltoall = Alltoall(input, output);
}

impl Communicator {
    /// Like [`alltoall`](Self::alltoall), where this rank sends rank `i` `send_counts[i]` elements
    /// and gets `recv_counts[i]` from it.
    #[track_caller]
    pub fn alltoallv<T>(
        &self,
        input: &(impl Buffer<Element = T> + ?Sized),
        send_counts: &[usize],
        output: &mut (impl BufferMut<Element = T> + ?Sized),
        recv_counts: &[usize],
    ) -> Result<()> {
        let draft = Draft::between(Collective::Alltoallv, input, output);
        self.submit(draft.counted(send_counts, recv_counts))
    }

    /// Starts [`Self::alltoallv`]. The request hands back `(input, output)`.
    #[track_caller]
    pub fn ialltoallv<
        I: Buffer + Send + 'static,
        O: BufferMut<Element = I::Element> + Send + 'static,
    >(
        &self,
        input: I,
        send_counts: &[usize],
        output: O,
        recv_counts: &[usize],
    ) -> Result<Request<(I, O)>> {
        let counts: [Vec<usize>; 2] = [send_counts.into(), recv_counts.into()];
        self.launch_call((input, output), counts, |(input, output), [sent, received]| {
            Draft::between(Collective::Alltoallv, input, output).counted(sent, received)
        })
    }

    /// Returns once every rank has entered.
    #[track_caller]
    pub fn barrier(&self) -> Result<()> {
        self.barrier_of::<u8>()
    }

    /// Starts [`Self::barrier`]. The request ends once every rank has entered.
    #[track_caller]
    pub fn ibarrier(&self) -> Result<Request<()>> {
        self.launch_call((), (), |(), ()| Draft::in_place(Collective::Barrier, &mut [0_u8; 0]))
    }

    /// A barrier that is part of the call which exchanges elements of type `T`.
    #[track_caller]
    pub(super) fn barrier_of<T: Pod>(&self) -> Result<()> {
        self.submit(Draft::in_place(Collective::Barrier, &mut [] as &mut [T]))
    }

    /// Like [`broadcast`](Self::broadcast), where only the root knows the length. It takes two
    /// calls: one for the length, one for the data.
    #[track_caller]
    pub fn broadcast_vec<T: Pod>(&self, data: &mut Vec<T>, root: usize) -> Result<()> {
        let mut length = [Length(data.len() as u64)];
        self.broadcast(&mut length, root)?;
        let length = usize::try_from(length[0].0).unwrap_or(usize::MAX);
        if data.try_reserve_exact(length.saturating_sub(data.len())).is_err() {
            let rank = self.in_job(self.rank);
            let message = format!("rank {rank} has no memory for {length} elements");
            return Err(self.rejected(Error::new(ErrorKind::Io, [rank], message)));
        }
        data.resize(length, T::zeroed());
        self.broadcast(data, root)
    }

    /// Starts a call on `buffers`, which the request hands back, and on `extras`, which it drops.
    #[track_caller]
    fn launch_call<B: Any + Send, X: Any + Send>(
        &self,
        buffers: B,
        extras: X,
        draft: impl for<'a> FnOnce(&'a mut B, &'a X) -> Draft<'a>,
    ) -> Result<Request<B>> {
        self.launch(
            (buffers, extras),
            |(buffers, extras)| self.bind_call(draft(buffers, extras)).map(BoundRequest::Call),
            |completion: Completion| completion.unpack::<(B, X)>().map(|((buffers, _), _)| buffers),
        )
    }
}

impl<'env> Scope<'env> {
    /// Starts [`Communicator::alltoallv`].
    #[track_caller]
    pub fn ialltoallv<T>(
        &mut self,
        input: &'env (impl Buffer<Element = T> + ?Sized),
        send_counts: &'env [usize],
        output: &'env mut (impl BufferMut<Element = T> + ?Sized),
        recv_counts: &'env [usize],
    ) -> Result<()> {
        self.start_call(
            Draft::between(Collective::Alltoallv, input, output).counted(send_counts, recv_counts),
        )
    }

    /// Starts [`Communicator::barrier`].
    #[track_caller]
    pub fn ibarrier(&mut self) -> Result<()> {
        self.start_call(Draft::in_place(Collective::Barrier, &mut [0_u8; 0]))
    }

    #[track_caller]
    fn start_call(&mut self, draft: Draft<'env>) -> Result<()> {
        self.start(self.comm.bind_call(draft).map(BoundRequest::Call), false)
    }
}
