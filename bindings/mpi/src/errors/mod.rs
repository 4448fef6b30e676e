//! What goes wrong in a call, on its way to the error handler.

pub mod codes;
pub mod handlers;

use std::fmt;

use rankwise_core::ErrorKind;

use crate::{comms::recovery, prelude::*};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    /// A class, or else the code that a callback has returned.
    class: c_int,
    /// A callback's code has none.
    message: Option<String>,
    /// Whose handler gets it, if not that of the call's own communicator.
    comm: Option<Ref<Comm>>,
}

impl Error {
    #[cold]
    pub fn new(class: c_int, message: impl Into<String>) -> Self {
        Self(Box::new(Details { class, message: Some(message.into()), comm: None }))
    }

    /// What a function of the program has returned.
    pub fn check(code: c_int) -> Result<()> {
        match code {
            MPI_SUCCESS => Ok(()),
            class => Err(Self(Box::new(Details { class, message: None, comm: None }))),
        }
    }

    #[cold]
    pub fn on(mut self, comm: &Ref<Comm>) -> Self {
        self.0.comm = Some(comm.clone());
        self
    }

    /// That of a call on several requests, of which one has failed with this.
    pub fn in_status(self) -> Self {
        let message = Some(self.to_string());
        Self(Box::new(Details { class: MPI_ERR_IN_STATUS, message, ..*self.0 }))
    }

    /// A code from which `MPI_Error_string` gets the message.
    pub fn code(&self, function: &str) -> c_int {
        match &self.0.message {
            // Programs compare this one without asking for its class.
            Some(message) if self.0.class != MPI_ERR_IN_STATUS => {
                codes::remember(self.0.class, format!("{function}: {message}"))
            }
            _ => self.0.class,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message.clone().unwrap_or_else(|| codes::describe(self.0.class)))
    }
}

impl From<rankwise_core::Error> for Error {
    #[cold]
    fn from(error: rankwise_core::Error) -> Self {
        let class = match error.kind() {
            ErrorKind::InvalidArgument => MPI_ERR_ARG,
            ErrorKind::Mismatch => MPI_ERR_NOT_SAME,
            ErrorKind::PeerLost => MPIX_ERR_PROC_FAILED,
            ErrorKind::Aborted => MPIX_ERR_REVOKED,
            ErrorKind::Timeout => MPIX_ERR_TIMEOUT,
            _ => MPI_ERR_OTHER,
        };
        if class == MPIX_ERR_PROC_FAILED {
            recovery::note_failed(error.job_ranks().iter().copied());
        }
        Self::new(class, error.to_string())
    }
}

/// Returns an error of a class, with a formatted message.
macro_rules! fail {
    ($class:expr, $($message:tt)+) => {
        return Err(Error::new($class, format!($($message)+)))
    };
}

/// The same, unless a condition holds.
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        if !$condition {
            fail!($($error)+);
        }
    };
}
pub(crate) use {ensure, fail};
