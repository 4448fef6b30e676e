//! What a simulated process and its simulator say to each other, on a Unix socket.

use std::{
    io::{self, Read, Write},
    path::PathBuf,
    time::Duration,
};

use rankwise_core::{
    Rank,
    op::{Operation, Reduction, Side},
    runtime::{Detached, DetachedReply, Workers},
    types::Element,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
pub use serde_bytes::ByteBuf;

/// Holds an [`Invitation`] as JSON.
pub const VARIABLE: &str = "RANKWISE_SIMULATOR";
/// Its last part changes with anything in this file, or in the commands.
pub const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "/1");

/// Tells a process that it is simulated.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Invitation {
    pub version: String,
    pub socket: PathBuf,
    pub rank: Rank,
    pub size: usize,
    pub mode: Mode,
    /// The process whose children may serve many runs, each with a fork of their own.
    pub forks_under: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub enum Mode {
    Simulate { measures_compute: bool },
    Hunt,
    Verify { finds_leaks: bool },
}

/// A process first sends its rank, and then these.
#[derive(Deserialize, Serialize)]
pub enum FromRank {
    Hello(Hello),
    Command(Box<Forwarded>),
    /// The answer to [`ToRank::Fold`], unless the operator has panicked.
    Folded(Option<ByteBuf>),
    /// Why it is about to fail.
    Problem(String, Stack),
    /// The function that it must call before it exits, if there is one.
    MustCall(Option<String>),
    /// A fork has ended, with this status of `waitpid`.
    Ended(i32),
}

#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Hello {
    pub pid: u32,
    pub is_fork: bool,
    /// In a hunt: it has sockets of its own, and so may notice a crash without a call.
    pub has_sockets: bool,
    pub timeout: Duration,
    pub tagged_credit: u32,
}

#[derive(Deserialize, Serialize)]
pub struct Forwarded {
    pub thread: u32,
    /// Whether another thread may make a call while this one waits.
    pub has_threads: bool,
    /// How long it has computed since its last command.
    pub compute: Duration,
    pub command: Detached,
    /// One for each request that the command starts.
    pub attachments: Vec<Attachment>,
    pub stack: Stack,
}

impl Forwarded {
    /// A process with one thread goes on at once after a command whose reply it knows.
    pub fn needs_answer(&self) -> bool {
        use Detached::*;
        self.has_threads
            || !matches!(self.command, Start(_) | Free(_) | Join(..) | SetName(..) | Leave(_))
    }
}

/// What a detached request lacks.
#[derive(Default, Deserialize, Serialize)]
pub struct Attachment {
    /// The process's name for the request, from 1. Its commands have that as the request's key.
    pub number: u64,
    pub timeout: Option<Duration>,
    pub input: Option<ByteBuf>,
    /// What a call's output holds if that is also its input, and its length.
    pub output: Option<(ByteBuf, usize)>,
    pub operator: Option<Operator>,
}

#[derive(Deserialize, Serialize)]
pub enum Operator {
    BuiltIn(Operation, Element),
    /// Only the process can run it.
    Own(Reduction),
}

/// Where a call is made, innermost first.
pub type Stack = Vec<StackFrame>;

#[derive(Clone, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub enum StackFrame {
    Source {
        file: String,
        line: u32,
    },
    /// An address within a program or a library, as its debug information has it.
    Code {
        object: String,
        address: u64,
    },
}

#[derive(Deserialize, Serialize)]
pub enum ToRank {
    /// A run begins.
    Go,
    /// The answer to [`Hello`], with each rank's host if ranks share any.
    Welcome(Option<Vec<u64>>),
    Answer(Answer),
    /// Has the operator of a request reduce `incoming` into `own`.
    Fold {
        number: u64,
        own: ByteBuf,
        incoming: ByteBuf,
        side: Side,
    },
}

#[derive(Deserialize, Serialize)]
pub struct Answer {
    pub thread: u32,
    pub reply: DetachedReply,
    /// As a mailbox's command has left them.
    pub workers: Option<Workers>,
    /// The requests that are over, each with what it has got.
    pub results: Vec<(u64, ByteBuf)>,
}

/// Writes a message behind its length.
pub fn send(mut socket: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut bytes = postcard::to_extend(message, vec![0; 8]).map_err(io::Error::other)?;
    let length = bytes.len() as u64 - 8;
    bytes[..8].copy_from_slice(&length.to_le_bytes());
    socket.write_all(&bytes)
}

/// It reads no further than the message, so that a fork can take over the socket.
pub fn receive<T: DeserializeOwned>(mut socket: impl Read) -> io::Result<T> {
    let (mut length, mut bytes) = ([0; 8], Vec::new());
    socket.read_exact(&mut length)?;
    let length = u64::from_le_bytes(length) as usize;
    bytes.try_reserve_exact(length)?;
    bytes.resize(length, 0);
    socket.read_exact(&mut bytes)?;
    postcard::from_bytes(&bytes).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}
