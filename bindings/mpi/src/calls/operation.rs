//! A communication that has been described, and can be run, started, or kept to be started often.

use rankwise_core::{
    Collective, Communicator, Request as CoreRequest, Status as CoreStatus,
    api::{RawCall, RawOp, RawTask, RawType},
};
use smallvec::SmallVec;

use super::{
    Data, buffered,
    exchange::Exchange,
    transfer::{Transfer, check_room},
};
use crate::{
    info::Info,
    prelude::*,
    requests::{Communication, Request},
    status::{Status, Statuses},
};

/// One of the core's requests, of which an operation may have several.
pub type Part = CoreRequest<CoreStatus>;
pub type Parts = SmallVec<[Part; 1]>;

pub struct Operation {
    pub comm: Ref<Comm>,
    /// What a persistent collective runs on, since ranks may start several in different orders.
    own_group: Option<Arc<Communicator>>,
    work: Work,
}

pub enum Work {
    Collective(Call),
    /// Either may be missing. A matched receive has the tag that the probe saw.
    Messages {
        receive: Option<Transfer>,
        send: Option<Transfer>,
        tag: Option<c_int>,
    },
    Buffered(Transfer),
    Exchange(Box<Exchange>),
}

impl Work {
    pub const NOTHING: Self = Self::Messages { receive: None, send: None, tag: None };

    #[inline(always)]
    pub fn on(self, comm: Ref<Comm>) -> Result<Operation> {
        Ok(Operation { comm, own_group: None, work: self })
    }
}

/// One of the core's collectives. See [`RawCall`].
pub struct Call {
    pub collective: Collective,
    pub kind: RawType,
    pub input: Option<Data>,
    pub output: Data,
    pub op: Option<RawOp>,
    pub root: usize,
    pub counts: Option<[Vec<usize>; 2]>,
}

impl Call {
    /// One that has no operator, root or counts.
    #[inline(always)]
    pub fn new(collective: Collective, input: Option<Data>, output: Data) -> Self {
        let kind = RawType { element: output.element, width: 1 };
        Self { collective, kind, input, output, op: None, root: 0, counts: None }
    }

    /// If it fails so does the peers' call, which must not pair with this rank's next one.
    #[inline(always)]
    fn raw(&self, core: &Communicator) -> Result<(RawType, RawCall)> {
        let kernel = match &self.op {
            Some(RawOp::Static(kernel)) if self.is_on_device() => kernel.kernel_for(),
            _ => None,
        };
        // A device picks its kernel by the element, so that has to be the exact one.
        let kind =
            kernel.map_or(self.kind, |(element, width)| RawType { element, width: width as u32 });
        let refuse =
            |error: &Error| _ = core.refuse_raw(rankwise_core::Error::invalid(error.to_string()));
        Ok((kind, self.in_elements_of(kind.width).inspect_err(refuse)?))
    }

    fn is_on_device(&self) -> bool {
        self.input.iter().chain([&self.output]).any(Data::is_on_device)
    }

    #[inline(always)]
    fn in_elements_of(&self, width: u32) -> Result<RawCall> {
        let input = self.input.as_ref().map(|input| input.raw(width)).transpose()?;
        let (output, op, mut counts) =
            (self.output.raw(width)?, self.op.clone(), self.counts.clone());
        counts
            .iter_mut()
            .flatten()
            .flatten()
            .for_each(|count| *count *= (self.kind.width / width) as usize);
        Ok(RawCall { collective: self.collective, input, output, op, root: self.root, counts })
    }
}

/// How an operation has ended. A truncated receive has both.
#[derive(Clone)]
pub struct Outcome {
    pub status: Status,
    pub result: Result<()>,
}

impl Outcome {
    pub const FINE: Self = Self { status: Status::NO_PEER, result: Ok(()) };

    /// That of a receive with `room` bytes. A matched one has the `tag` that its probe saw.
    #[inline(always)]
    pub fn of_receive(
        ended: rankwise_core::Result<CoreStatus>,
        room: usize,
        tag: Option<c_int>,
        comm: &Ref<Comm>,
    ) -> Self {
        let (status, result) = match ended {
            Ok(CoreStatus { peer, tag: own_tag, len, .. }) => {
                let status = Status::new(
                    comm.peer_rank(peer),
                    tag.unwrap_or(own_tag as c_int),
                    len.min(room),
                );
                (status, check_room(|| comm.in_job(peer), len, room))
            }
            Err(error) => (Status::NO_PEER, Err(error.into())),
        };
        Self { status, result: result.map_err(|error| error.on(comm)) }
    }

    #[inline(always)]
    pub fn deliver(self, statuses: Statuses, index: usize) -> Result<()> {
        statuses.set(index, self.status);
        self.result
    }
}

impl Operation {
    #[inline(always)]
    fn core(&self) -> &Communicator {
        self.own_group.as_deref().unwrap_or(&self.comm.core)
    }

    /// Any error here has failed the group, and the program is told only once.
    #[inline(always)]
    fn submit<T>(
        &self,
        call: &Call,
        make: impl FnOnce(RawType, RawCall) -> rankwise_core::Result<T>,
    ) -> Result<T> {
        let made = call.raw(self.core()).and_then(|(kind, call)| Ok(make(kind, call)?));
        if made.is_err() && self.own_group.is_none() {
            self.comm.has_reported.store(true, std::sync::atomic::Ordering::Relaxed);
        }
        made
    }

    /// The blocking form.
    #[inline(always)]
    pub fn run(self, status: Statuses) -> Result<()> {
        let ended = match &self.work {
            Work::Collective(call) => {
                return self.submit(call, |kind, mut call| self.core().call_raw(kind, &mut call));
            }
            Work::Messages { receive: Some(receive), send: Some(send), .. } => {
                self.core().exchange_raw(&mut receive.raw()?, Some(&mut send.raw()?))
            }
            Work::Messages { receive: Some(only), .. }
            | Work::Messages { send: Some(only), .. } => {
                self.core().exchange_raw(&mut only.raw()?, None)
            }
            _ => return self.run_in_parts(status),
        };
        let mut outcome = Outcome::FINE;
        self.absorb(0, ended, &mut outcome);
        outcome.deliver(status, 0)
    }

    #[inline(never)]
    fn run_in_parts(self, status: Statuses) -> Result<()> {
        let communication = Communication::started(self)?;
        communication.wait();
        communication.outcome().deliver(status, 0)
    }

    /// The non-blocking form.
    #[inline(always)]
    pub fn start(self, request: Out<c_int>) -> Result<()> {
        Request::Communication(Communication::started(self)?).publish(request)
    }

    /// The persistent form.
    pub fn persist(self, request: Out<c_int>) -> Result<()> {
        Request::Communication(Communication::persistent(self)).publish(request)
    }

    pub fn persist_collective(self, _info: Option<Ref<Info>>, request: Out<c_int>) -> Result<()> {
        let own_group = Arc::new(self.core().dup()?);
        let mut all = lock(&self.comm.own_groups);
        all.retain(|group| group.strong_count() > 0);
        all.push(Arc::downgrade(&own_group));
        drop(all);
        Self { own_group: Some(own_group), ..self }.persist(request)
    }

    /// Whether its first part is a receive, which can be cancelled.
    pub fn is_receive(&self) -> bool {
        matches!(self.work, Work::Messages { receive: Some(_), send: None, tag: None })
    }

    pub fn is_collective(&self) -> bool {
        matches!(self.work, Work::Collective(_) | Work::Exchange(_))
    }

    /// Starts its parts, receives first.
    #[inline(always)]
    pub fn launch(&self) -> Result<Parts> {
        let core = self.core();
        match &self.work {
            Work::Collective(call) => {
                let start = |kind, call| core.start_raw(kind, RawTask::Call(call), ());
                Ok([self.submit(call, start)?].into())
            }
            Work::Messages { receive: Some(receive), send: Some(send), .. } => {
                // The send may copy its data, which the receive may then overwrite.
                let (op, data) = send.raw()?;
                Ok([receive.post(core)?, core.post_raw(op, data)?].into_iter().collect())
            }
            Work::Messages { receive: Some(only), .. }
            | Work::Messages { send: Some(only), .. } => Ok([only.post(core)?].into()),
            Work::Messages { .. } => Ok(Parts::new()),
            Work::Buffered(send) => {
                buffered::post(&self.comm, send.data.bytes(), || send.post(core))
                    .map(|()| Parts::new())
            }
            Work::Exchange(exchange) => exchange.launch(core),
        }
    }

    /// Takes in how part `index` has ended. Part 0 is the last to do so.
    #[inline(always)]
    pub fn absorb(
        &self,
        index: usize,
        ended: rankwise_core::Result<CoreStatus>,
        outcome: &mut Outcome,
    ) {
        let result = match (&self.work, ended) {
            (Work::Messages { receive: Some(receive), tag, .. }, ended) if index == 0 => {
                let own = Outcome::of_receive(ended, receive.data.bytes(), *tag, &self.comm);
                outcome.status = own.status;
                own.result
            }
            (_, Err(error)) => Err(error.into()),
            (Work::Exchange(exchange), Ok(status)) if outcome.result.is_ok() => {
                exchange.absorb(index, || self.comm.in_job(status.peer), status.len)
            }
            _ => Ok(()),
        };
        if let (Ok(()), Err(error)) = (&outcome.result, result) {
            outcome.result = Err(error.on(&self.comm));
        }
    }
}
