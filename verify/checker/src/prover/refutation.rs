use std::fmt;

/// What sort of thing is wrong with an algorithm or a machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Flaw {
    /// What was to be checked makes no sense, or is beyond a stated limit.
    Malformed,
    /// A send has no receive, or a receive no send.
    Unmatched,
    /// A message may be longer or shorter than the blocks that it lands on.
    Lengths,
    /// Steps wait for each other for ever.
    Deadlock,
    /// Two steps that touch one block, one of them writing, may run in either order.
    Race,
    /// A block is read, or left as a result, before anything was put there.
    Undefined,
    /// A result lacks some rank's contribution.
    Dropped,
    /// A result has some rank's contribution more than once.
    Twice,
    /// A result has data that belongs elsewhere.
    Misplaced,
    /// A reduction does not keep the order that the algorithm claims.
    OutOfOrder,
    /// Ranks reduce in different orders, so that their float bits may differ.
    Disagreement,
    /// More memory is used than its bound allows.
    Overrun,
    /// Ranks can go on for ever without finishing.
    Livelock,
    /// At the end a message has not been received or a receive not waited for; or a frame, a staged payload or
    /// some credit is unaccounted for.
    Leftover,
    /// A call or function fails without cause, or blames the wrong rank.
    WrongError,
    /// Data from a different call is used, or calls that differ all succeed.
    Unnoticed,
    /// A function panics.
    Panic,
    /// A function's result depends on the schedule, or on something outside its calls.
    Nondeterministic,
    /// The check of a function's results has found fault with them.
    WrongResult,
    /// A process exits with a failure, or breaks a rule of MPI.
    Failure,
}

/// Why something could not be proved.
#[derive(Clone, PartialEq, Eq, Hash, derive_more::Debug)]
#[debug("{flaw:?}: {explanation}")]
#[derive(derive_more::Display)]
#[display("{explanation}")]
pub struct Refutation {
    flaw: Flaw,
    explanation: String,
}

impl Refutation {
    #[doc(hidden)]
    pub fn new(flaw: Flaw, explanation: impl Into<String>) -> Self {
        Self { flaw, explanation: explanation.into() }
    }

    pub(crate) fn disagreement() -> Self {
        Self::new(Flaw::Disagreement, "is reduced in another order than on another rank")
    }

    /// Names the subject of an explanation that began with its verb.
    pub(crate) fn within(self, subject: impl fmt::Display) -> Self {
        Self::new(self.flaw, format!("{subject} {}", self.explanation))
    }

    /// What sort of thing is wrong.
    pub fn flaw(&self) -> Flaw {
        self.flaw
    }
}

impl std::error::Error for Refutation {}
