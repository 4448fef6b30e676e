//! The socket to one rank's process, and the memory that stands for that of its requests.

use std::{
    collections::VecDeque,
    io, mem,
    net::Shutdown,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::net::UnixStream,
    },
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
};

use rankwise_core::{
    op::{self, Panic, Reducer, Reduction, Side},
    runtime::{BoundCall, BoundMessage, BoundRequest, DetachedRequest, Owned, Storage},
    types::{Memory, MessageOp, Options},
};
use rankwise_net::forwarding::protocol::{self, Attachment, ByteBuf, FromRank, Operator, ToRank};

pub struct Link {
    socket: UnixStream,
    /// What has come while an operator was being waited for.
    backlog: Mutex<VecDeque<FromRank>>,
    /// Of the requests that are over, until the next answer takes them along.
    results: Mutex<Vec<(u64, ByteBuf)>>,
    /// Between two runs, nobody is there to answer.
    is_in_run: AtomicBool,
}

impl Link {
    pub fn new(socket: UnixStream) -> Arc<Self> {
        let (backlog, results, is_in_run) = Default::default();
        Arc::new(Self { socket, backlog, results, is_in_run })
    }

    pub fn begin_run(&self) {
        self.take_results();
        self.is_in_run.store(true, Ordering::Relaxed);
        self.send(&ToRank::Go);
    }

    pub fn end_run(&self) {
        self.is_in_run.store(false, Ordering::Relaxed);
    }

    pub fn hang_up(&self) {
        let _ = self.socket.shutdown(Shutdown::Both);
    }

    /// If the process has gone, the next receive says so.
    pub fn send(&self, message: &ToRank) {
        if self.is_in_run.load(Ordering::Relaxed) {
            let _ = protocol::send(&self.socket, message);
        }
    }

    pub fn receive(&self) -> io::Result<FromRank> {
        protocol::receive(&self.socket)
    }

    pub fn take_from_backlog(&self) -> Option<FromRank> {
        lock(&self.backlog).pop_front()
    }

    pub fn take_results(&self) -> Vec<(u64, ByteBuf)> {
        mem::take(&mut lock(&self.results))
    }

    /// Gives a request its memory here.
    pub fn bind(self: &Arc<Self>, request: DetachedRequest, attachment: Attachment) -> Owned {
        let Attachment { number, timeout, input, output, operator } = attachment;
        let has_output = output.is_some();
        let (contents, length) = output.unwrap_or_default();
        let mut output = contents.into_vec();
        output.resize(length, 0);
        let (built_in, reduction) = match operator {
            Some(Operator::BuiltIn(operation, element)) => (op::built_in(operation, element), None),
            Some(Operator::Own(reduction)) => (None, Some(reduction)),
            None => (None, None),
        };
        let operator =
            reduction.map(|reduction| RemoteOperator { link: self.clone(), number, reduction });
        let buffers = Buffers { link: self.clone(), number, input, output, operator };
        let options = Options { timeout, site: None };
        let owned = Owned::new(buffers, |Buffers { input, output, operator, .. }| {
            let input = input.as_deref().map(Vec::as_slice);
            Ok(match request {
                DetachedRequest::Call(group, call) => {
                    let input = input.map_or(Memory::Absent, Memory::Host);
                    let output =
                        if has_output { Memory::Host(&mut output[..]) } else { Memory::Absent };
                    let reducer = operator.as_ref().map(|own| own as _).or(built_in);
                    BoundRequest::Call(BoundCall { group, call, options, input, output, reducer })
                }
                DetachedRequest::Message(group, op) => {
                    let storage = match op {
                        MessageOp::Send { .. } => Storage::Source(input.unwrap_or_default()),
                        MessageOp::Receive { .. } => Storage::Growing(output),
                        MessageOp::Probe(_) | MessageOp::MatchedProbe(..) => Storage::None,
                    };
                    BoundRequest::Message(BoundMessage { group, op, options, storage })
                }
            })
        });
        owned.expect("nothing in it fails")
    }
}

impl AsFd for Link {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

struct Buffers {
    link: Arc<Link>,
    number: u64,
    input: Option<ByteBuf>,
    output: Vec<u8>,
    operator: Option<RemoteOperator>,
}

/// So a result goes back in one way, whether its request is blocking, waited for or freed.
impl Drop for Buffers {
    fn drop(&mut self) {
        lock(&self.link.results).push((self.number, mem::take(&mut self.output).into()));
    }
}

struct RemoteOperator {
    link: Arc<Link>,
    number: u64,
    reduction: Reduction,
}

impl Reducer for RemoteOperator {
    fn reduction(&self) -> Reduction {
        self.reduction
    }

    fn fold(&self, own: &mut [u8], incoming: &[u8], side: Side) -> Result<(), Panic> {
        let (number, incoming) = (self.number, ByteBuf::from(incoming));
        self.link.send(&ToRank::Fold { number, own: ByteBuf::from(&*own), incoming, side });
        while self.link.is_in_run.load(Ordering::Relaxed)
            && let Ok(message) = self.link.receive()
        {
            match message {
                FromRank::Folded(Some(folded)) => {
                    own.copy_from_slice(&folded);
                    return Ok(());
                }
                FromRank::Folded(None) => break,
                FromRank::Ended(_) => self.link.end_run(),
                _ => {}
            }
            lock(&self.link.backlog).push_back(message);
        }
        Err(Box::new("the operator has failed"))
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
