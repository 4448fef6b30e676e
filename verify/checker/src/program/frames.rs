//! Explores a small function of blocking collectives on real endpoints, under every order of frames. That
//! takes nothing as given, not even the algorithms.
//!
//! A function that depends only on what its calls return can be run again from the start to any
//! point. So a rank's state is just the list of those answers, which the search can copy.

use std::{
    fmt::Debug,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use rankwise_core::{
    Communicator, Error, Rank, Result,
    op::{Conversion, Reducer, Side, panic_message},
    plan::{Call, Chooser},
    runtime::{BoundCall, Caller, Command, Driver, Reply},
    types::Memory,
};
use rustc_hash::FxHashMap;

use super::{Explorer, search::verdict_of};
use crate::{
    Table,
    cluster::{Counterexample, MOST_RANKS, Next, Position, Scenario, Search, Verdict, Workload},
    prover::{Flaw, Node, Refutation, Term, Terms},
};

/// Every element of a buffer is part of every state, so long buffers would exhaust memory.
const MOST_ELEMENTS: usize = 4096;
/// Each call is reached by running the function from the start.
const MOST_CALLS: u64 = 256;

pub(super) const USUAL_STATES: usize = 500_000;
/// Every story of this search has these words.
pub(super) const STORY_SIGN: &str = " goes on";

type Function<'a, T> = &'a dyn Fn(&Communicator) -> Result<T>;

pub(super) fn explore<T: PartialEq + Debug>(
    explorer: &Explorer,
    budget: usize,
    function: Function<'_, T>,
) -> Verdict {
    let search = Search { budget, ..Search::default() };
    match prepare(explorer, function)
        .map(|(scenario, mut program)| search.explore(&scenario, &mut program))
    {
        Ok(Verdict::Refuted(counterexample)) | Err(counterexample) => verdict_of(counterexample),
        Ok(verdict) => verdict,
    }
}

pub(super) fn replay<T: PartialEq + Debug>(
    explorer: &Explorer,
    story: &str,
    function: Function<'_, T>,
) -> Result<usize, Counterexample> {
    let (scenario, mut program) = prepare(explorer, function)?;
    let search = Search::default();
    let mut stage = search.stage(&scenario, &mut program);
    // The plainest schedule gives the results that others are compared with.
    stage.retell("").and_then(|_| stage.retell(story))
}

fn prepare<'a, T>(
    explorer: &Explorer,
    function: Function<'a, T>,
) -> Result<(Scenario, Program<'a, T>), Counterexample> {
    let ranks = explorer.bounds.ranks;
    if !(1..=MOST_RANKS).contains(&ranks) {
        return Err(Counterexample::misuse(format!(
            "a story of frames has 1 to {MOST_RANKS} ranks, not {ranks}"
        )));
    }
    let scenario = Scenario::new("program", ranks, &[])
        .credits(rankwise_core::types::Limits::default().credits);
    let program = Program {
        function,
        chooser: Arc::new(Chooser::new(ranks, explorer.preferences.clone())),
        literals: Table::default(),
        answers: Table::default(),
        intents: FxHashMap::default(),
        returned: FxHashMap::default(),
        first_ending: None,
    };
    Ok((scenario, program))
}

/// A call as a function made it, or its rejection.
type Request = Result<(Call, Vec<u8>, Vec<u8>)>;

/// The value of one element, as a formula over elements that ranks brought.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Formula {
    Bytes(Vec<u8>),
    Reduced(Box<Self>, Box<Self>),
    Imported(Box<Self>),
    Exported(Box<Self>),
}

type Answer = Result<Vec<Formula>>;

struct Program<'a, T> {
    function: &'a dyn Fn(&Communicator) -> Result<T>,
    chooser: Arc<Chooser>,
    /// The distinct elements that ranks have brought.
    literals: Table<Vec<u8>>,
    /// Position `n + 1` is the `n`th of these: an earlier position and the answer given there.
    answers: Table<(Position, Arc<Answer>)>,
    /// What each rank asks for at each position.
    intents: FxHashMap<(Rank, Position), Arc<Request>>,
    returned: FxHashMap<(Rank, Position), T>,
    first_ending: Option<Vec<Position>>,
}

/// Unwinds a function that has made a call to which there is no answer yet, or another call than
/// it made at that point before.
enum Interruption {
    Unanswered(Request),
    Inconsistent,
    /// It has made a call that is no blocking collective.
    Unsupported,
}

/// A driver that gives recorded answers.
struct Replayer {
    rank: Rank,
    size: usize,
    /// Last first.
    script: Mutex<Vec<(Arc<Request>, Arc<Answer>)>>,
}

impl Replayer {
    fn script(&self) -> MutexGuard<'_, Vec<(Arc<Request>, Arc<Answer>)>> {
        self.script.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn answer(&self, request: Request) -> Arc<Answer> {
        // A destructor that makes a call must not be unwound in its turn.
        if std::thread::panicking() {
            return Arc::new(Err(Error::invalid("the explorer is unwinding this function")));
        }
        let recorded = self.script().pop();
        match recorded {
            Some((before, answer)) if *before == request => answer,
            Some(_) => resume_unwind(Box::new(Interruption::Inconsistent)),
            None => resume_unwind(Box::new(Interruption::Unanswered(request))),
        }
    }

    fn evaluate(&self, formula: &Formula, call: &Call, reducer: Option<&dyn Reducer>) -> Vec<u8> {
        let value = |formula| self.evaluate(formula, call, reducer);
        let terms = call.terms(self.rank, self.size);
        let convert = |inner, width: usize, convert: &dyn Fn(&[u8], &mut [u8])| {
            let mut converted = vec![0; width];
            convert(&value(inner), &mut converted);
            converted
        };
        match (formula, reducer) {
            (Formula::Bytes(bytes), _) => bytes.clone(),
            (Formula::Reduced(left, right), Some(reducer)) => {
                let mut own = value(left);
                reducer
                    .fold(&mut own, &value(right), Side::Right)
                    .unwrap_or_else(|panic| resume_unwind(panic));
                own
            }
            (Formula::Imported(narrow), Some(reducer)) => {
                convert(narrow, call.working_width(), &|from, into| {
                    reducer.widen(from, into, self.size)
                })
            }
            (Formula::Exported(sum), Some(reducer)) => {
                convert(sum, call.width as usize, &|from, into| {
                    if call.form.conversion == Conversion::Widen {
                        reducer.narrow(from, into, self.size, terms);
                    } else {
                        into.copy_from_slice(from);
                        reducer.divide(into, terms);
                    }
                })
            }
            (_, None) => Vec::new(),
        }
    }
}

// SAFETY: it has no runtime.
unsafe impl Driver for Replayer {
    fn execute(&self, command: &mut Command<'_>, _: Caller) -> Result<Reply> {
        let BoundCall { call, input, output, reducer, .. } =
            match std::mem::replace(command, Command::Now) {
                Command::Call(bound) if !bound.is_scattered() => bound,
                Command::Reject(_, error) => {
                    self.answer(Err(error.clone()));
                    return Err(error);
                }
                _ if std::thread::panicking() => {
                    return Err(Error::invalid("the explorer is unwinding this function"));
                }
                _ => resume_unwind(Box::new(Interruption::Unsupported)),
            };
        let input = if let Memory::Host(bytes) = input { bytes } else { &[] };
        let output = if let Memory::Host(bytes) = output { bytes } else { &mut [] };
        let answer = self.answer(Ok((call.clone(), input.to_vec(), output.to_vec())));
        let formulas = answer.as_ref().as_ref().map_err(Error::clone)?;
        for (element, formula) in output.chunks_mut(call.width as usize).zip(formulas) {
            let value = self.evaluate(formula, &call, reducer);
            element.iter_mut().zip(value).for_each(|(byte, value)| *byte = value);
        }
        Ok(Reply::Done)
    }
}

impl<T> Program<'_, T> {
    /// Runs the function up to `position`, and notes what it then asks for or returns.
    fn replay(&mut self, rank: Rank, position: Position) -> Result<(), Refutation> {
        let mut script = Vec::new();
        let mut at = position;
        while let Some((earlier, answer)) =
            at.checked_sub(1).map(|index| &self.answers[index as usize])
        {
            script.push((self.intents[&(rank, *earlier)].clone(), answer.clone()));
            at = *earlier;
        }
        let replayer =
            Arc::new(Replayer { rank, size: self.chooser.size(), script: Mutex::new(script) });
        let comm = Communicator::new(rank, self.chooser.clone(), replayer.clone());
        let inconsistent =
            || (Flaw::Nondeterministic, "acts differently when given the same answers".into());
        let (flaw, problem): (_, String) = match catch_unwind(AssertUnwindSafe(|| {
            (self.function)(&comm)
        })) {
            Ok(_) if !replayer.script().is_empty() => inconsistent(),
            Ok(Ok(value)) => return Ok(_ = self.returned.insert((rank, position), value)),
            Ok(Err(error)) => (Flaw::WrongError, format!("returns {error:?}")),
            Err(panic) => {
                match panic.downcast::<Interruption>().map(|interruption| *interruption) {
                    Ok(Interruption::Unanswered(request)) => {
                        return Ok(_ = self.intents.insert((rank, position), Arc::new(request)));
                    }
                    Ok(Interruption::Inconsistent) => inconsistent(),
                    Ok(Interruption::Unsupported) => {
                        (Flaw::Malformed, "makes a call that a story of frames cannot have".into())
                    }
                    Err(panic) => (Flaw::Panic, format!("panics: {}", panic_message(&panic))),
                }
            }
        };
        Err(Refutation::new(flaw, format!("rank {rank} {problem}")))
    }

    fn formula(&self, terms: &Terms, term: Term) -> Formula {
        let boxed = |term| Box::new(self.formula(terms, term));
        match terms.node(term) {
            Node::Undefined | Node::Turned(..) => Formula::Bytes(Vec::new()),
            Node::Brought { item, .. } => Formula::Bytes(self.literals[item as usize].clone()),
            Node::Reduced(left, right) => Formula::Reduced(boxed(left), boxed(right)),
            Node::Imported(inner) => Formula::Imported(boxed(inner)),
            Node::Exported(inner) => Formula::Exported(boxed(inner)),
        }
    }
}

impl<T: PartialEq + Debug> Workload for Program<'_, T> {
    fn next(
        &mut self,
        terms: &mut Terms,
        rank: Rank,
        position: Position,
        started: u64,
    ) -> Result<Next, Refutation> {
        if started > MOST_CALLS {
            let explanation = format!(
                "rank {rank} makes more than the {MOST_CALLS} calls that the explorer takes"
            );
            return Err(Refutation::new(Flaw::Malformed, explanation));
        }
        let key = (rank, position);
        if !self.intents.contains_key(&key) && !self.returned.contains_key(&key) {
            self.replay(rank, position)?;
        }
        let (call, input, output) = match self.intents.get(&key).map(Arc::as_ref) {
            None => return Ok(Next::Return),
            Some(Err(error)) => return Ok(Next::Reject(error.clone())),
            Some(Ok(request)) => request,
        };
        if call.on_device {
            return Err(Refutation::new(Flaw::Malformed, "the explorer takes host memory only"));
        }
        let longest = input.len().max(output.len()) / call.width as usize;
        if longest > MOST_ELEMENTS {
            let explanation = format!(
                "rank {rank} passes {longest} elements, but the explorer takes {MOST_ELEMENTS}"
            );
            return Err(Refutation::new(Flaw::Malformed, explanation));
        }
        let [input, output] = [input, output].map(|bytes| {
            let items = bytes
                .chunks(call.width as usize)
                .map(|element| self.literals.insert_full(element.to_vec()).0);
            items.map(|item| terms.term(Node::Brought { rank: 0, item: item as u32 })).collect()
        });
        Ok(Next::Call { call: call.clone(), input, output })
    }

    fn finish(
        &mut self,
        terms: &Terms,
        _: Rank,
        position: Position,
        _: u64,
        result: Result<Vec<Term>>,
    ) -> Result<Position, Refutation> {
        let answer =
            result.map(|output| output.iter().map(|&term| self.formula(terms, term)).collect());
        Ok(self.answers.insert_full((position, Arc::new(answer))).0 as Position + 1)
    }

    fn conclude(&mut self, positions: &[Position]) -> Result<(), Refutation> {
        let first = self.first_ending.get_or_insert_with(|| positions.to_vec());
        for (rank, (&usual, &here)) in
            first.iter().zip(positions).enumerate().filter(|(_, (a, b))| a != b)
        {
            let (usual, here) = (&self.returned[&(rank, usual)], &self.returned[&(rank, here)]);
            if usual != here {
                let explanation =
                    format!("rank {rank} returns {here:?}, but {usual:?} under another schedule");
                return Err(Refutation::new(Flaw::Nondeterministic, explanation));
            }
        }
        Ok(())
    }
}
