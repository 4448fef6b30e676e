use std::{collections::BTreeSet, fmt};

use rankwise_core::Error;

use crate::prover::{Flaw, Refutation};

/// How a search ended.
#[derive(Clone, Debug, derive_more::Display)]
#[non_exhaustive]
#[must_use]
pub enum Verdict {
    /// Every schedule was covered, and none goes wrong.
    #[display("proved, in {_0}")]
    Proved(Coverage),
    /// The budget ran out first. None of the schedules seen goes wrong.
    #[display("incomplete after {_0}")]
    Incomplete(Coverage),
    /// This schedule goes wrong.
    #[display("refuted:\n{_0}")]
    Refuted(Counterexample),
    /// What was asked is beyond a stated limit, so nothing is known.
    #[display("refused: {_0}")]
    Refused(Error),
}

impl Verdict {
    /// Whether every schedule was covered, and none goes wrong.
    pub fn is_proved(&self) -> bool {
        matches!(self, Self::Proved(_))
    }
}

/// How much a search has seen.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Coverage {
    /// The distinct states visited: those of the whole job, and those of single ranks.
    pub states: usize,
    /// How often a program was run, or 0 in a search over frames.
    pub runs: usize,
    /// If the search is incomplete: all runs were made that differ from the plainest in this many choices.
    pub depth: Option<usize>,
    /// At how many call sites there was a choice, and at how many of those one was changed.
    pub racing_sites: usize,
    /// See `racing_sites`.
    pub varied_sites: usize,
    /// Where the polling loops are that are taken to do the same however often they go round.
    pub endless_loops: Vec<String>,
    #[doc(hidden)]
    pub met: BTreeSet<HardCase>,
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { states, runs, depth, racing_sites, varied_sites, .. } = *self;
        write!(f, "{states} states")?;
        if runs > 0 {
            write!(f, " and {runs} run{}", if runs == 1 { "" } else { "s" })?;
        }
        if !self.endless_loops.is_empty() {
            let sites = self.endless_loops.join(" and ");
            write!(f, ", if it does not matter how often the loops at {sites} poll")?;
        }
        depth.map_or(Ok(()), |depth| {
            write!(f, ": a choice was changed at {varied_sites} of the {racing_sites} call sites that have one")?;
            if depth > 0 { write!(f, ", and all runs with up to {depth} changed were made") } else { Ok(()) }
        })
    }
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
    /// The fast path made a whole call.
    WholeFastPath,
    /// It handed one over to the executor.
    HandOver,
    /// A call ended in an error.
    Error,
}

/// A schedule that goes wrong, shown as a numbered story of which rank did what.
#[derive(Clone, derive_more::Debug)]
#[debug("\n{self}")]
pub struct Counterexample {
    pub(crate) steps: Vec<String>,
    pub(crate) refutation: Refutation,
    /// The choices that replay it, as text.
    pub(crate) schedule: String,
    pub(crate) runs: usize,
}

impl Counterexample {
    pub(crate) fn new(steps: Vec<String>, refutation: Refutation) -> Self {
        Self { steps, refutation, schedule: String::new(), runs: 0 }
    }

    pub(crate) fn misuse(explanation: impl Into<String>) -> Self {
        Self::new(Vec::new(), Refutation::new(Flaw::Malformed, explanation))
    }

    /// After how many runs of a program it was found.
    pub fn runs(&self) -> usize {
        self.runs
    }

    #[doc(hidden)]
    pub fn schedule(&self) -> &str {
        &self.schedule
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

impl std::error::Error for Counterexample {}
