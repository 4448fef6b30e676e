use std::{collections::BTreeSet, fmt};

use rankwise_core::Error;

use crate::{Flaw, Refutation};

/// How a search ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[must_use]
pub enum Verdict {
    /// Every schedule was covered, and none goes wrong.
    Proved(Coverage),
    /// The budget ran out first. None of the schedules seen goes wrong.
    Incomplete(Coverage),
    /// This schedule goes wrong.
    Refuted(Counterexample),
    /// What was asked is beyond a stated limit, so nothing is known.
    Refused(Error),
}

impl Verdict {
    /// Whether every schedule was covered, and none goes wrong.
    pub fn is_proved(&self) -> bool {
        matches!(self, Self::Proved(_))
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Proved(coverage) => write!(f, "proved, in {} states", coverage.states),
            Self::Incomplete(coverage) => write!(f, "incomplete after {} states", coverage.states),
            Self::Refused(error) => write!(f, "refused: {error}"),
            Self::Refuted(counterexample) => write!(f, "refuted:\n{counterexample}"),
        }
    }
}

/// How much a search has seen.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Coverage {
    /// The distinct states visited: those of the whole job, and those of single ranks.
    pub states: usize,
    #[doc(hidden)]
    pub met: BTreeSet<HardCase>,
}

/// Something that a search must run into for its verdict to mean much.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HardCase {
    /// Data came before its receive, and was staged.
    EarlyFrame,
    /// A frame came for a call that had not begun, while an earlier one ran.
    NextCallsFrame,
    /// A frame overtook an earlier message of the same sender.
    Overtaking,
    /// A small message had to ask, for lack of credit.
    ExhaustedCredit,
    /// Credit came back in a frame of its own.
    ReturnedCredit,
    /// A large message was granted.
    Grant,
    /// A slice took over the scratch of an earlier one.
    ReusedLane,
    /// A call ended in an error.
    Error,
}

/// A schedule that goes wrong, shown as a numbered story of which rank did what.
#[derive(Clone)]
pub struct Counterexample {
    pub(super) steps: Vec<String>,
    pub(super) refutation: Refutation,
}

impl Counterexample {
    pub(super) fn misuse(explanation: impl Into<String>) -> Self {
        Self { steps: Vec::new(), refutation: Refutation::new(Flaw::Malformed, explanation) }
    }

    /// What sort of thing goes wrong.
    pub fn flaw(&self) -> Flaw {
        self.refutation.flaw()
    }

    /// The steps that lead there.
    pub fn steps(&self) -> &[String] {
        &self.steps
    }
}

impl fmt::Display for Counterexample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (number, step) in (1..).zip(&self.steps) {
            writeln!(f, "{number:3}. {step}")?;
        }
        write!(f, "{:?}", self.refutation)
    }
}

impl fmt::Debug for Counterexample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{self}")
    }
}

impl std::error::Error for Counterexample {}
