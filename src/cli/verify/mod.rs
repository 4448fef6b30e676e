mod program;

use std::{ops::RangeInclusive, time::Instant};

use rankwise::{Algorithm, Collective, verify::Verdict};
use rankwise_check::{
    cluster,
    cluster::{Depth, Search},
    program::Schedule,
    prove,
};
use rankwise_core::{plan::Form, types::Group};
use serde_json::{Value, json};

use crate::cli::{
    Failure, Outcome, memory,
    processes::{self, Subject},
    progress,
    table::{Column, Table},
    units,
};

/// Run a program with every outcome of every race, or prove a collective's algorithms
#[derive(clap::Args)]
pub struct Arguments {
    /// The collective; `rankwise list` shows them [default: each in turn]
    collective: Option<Collective>,
    /// How many ranks: N, or A..B with B included [default: 2..16, or 2..4 with --model]
    #[arg(long, short = 'n', value_parser = units::rank_range)]
    ranks: Option<RangeInclusive<usize>>,
    /// The algorithm [default: each in turn]
    #[arg(long)]
    algorithm: Option<String>,
    /// The root, where there is one [default: each up to 16 ranks, else 0; the last with --model]
    #[arg(long)]
    root: Option<usize>,
    /// Model-check the real endpoint running each algorithm, at up to 4 ranks
    #[arg(long)]
    model: bool,
    /// Add the scenarios that are usually checked at one rank fewer
    #[arg(long, requires = "model")]
    deep: bool,
    /// Give up as incomplete after this many runs of a program [default: 10000], or states with --model
    #[arg(long, value_name = "COUNT")]
    budget: Option<usize>,
    /// Let up to this many ranks of the program crash, before or in any call
    #[arg(long, value_name = "COUNT", requires = "program", default_value_t = 0)]
    crashes: usize,
    /// Do not report MPI's communicators, datatypes and the like that the program does not free
    #[arg(long, requires = "program")]
    allow_leaks: bool,
    /// Make only the one run of the program that a finding has printed
    #[arg(long, value_name = "RUN", requires = "program")]
    replay: Option<Schedule>,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    processes: processes::Arguments,
}

const PROOF_COLUMNS: &[Column] = &[
    ("collective", -15, "collective"),
    ("algorithm", -20, "algorithm"),
    ("ranks", 7, "ranks"),
    ("steps", 9, "steps"),
    ("messages", 9, "messages"),
    ("seconds", 7, "seconds"),
    ("verdict", -7, "verdict"),
];

const MODEL_COLUMNS: &[Column] = &[
    ("collective", -15, "collective"),
    ("algorithm", -20, "algorithm"),
    ("ranks", 7, "ranks"),
    ("scenarios", 9, "scenarios"),
    ("states", 9, "states"),
    ("seconds", 7, "seconds"),
    ("verdict", -7, "verdict"),
];

/// One line of the output.
struct Claim {
    collective: Collective,
    algorithm: &'static Algorithm,
    ranks: usize,
}

/// What became of a claim, and what is in the way if it is not proved.
struct Finding {
    verdict: &'static str,
    figures: Value,
    problem: Option<String>,
}

pub fn run(arguments: &Arguments) -> Outcome {
    let Arguments { algorithm, root, model, budget, .. } = arguments;
    let problem = match arguments.processes.subject(arguments.collective)? {
        Subject::Program if algorithm.is_some() || root.is_some() || *model => {
            "--algorithm, --root and --model are for a collective"
        }
        Subject::Program => return program::run(arguments),
        Subject::BuiltIn(_) if budget.is_some() && !model => "--budget needs --model, or a program",
        Subject::BuiltIn(named) if named.is_empty() && algorithm.is_some() => {
            "--algorithm needs a collective"
        }
        Subject::BuiltIn(named) if named.is_empty() => {
            return prove_all(arguments, Collective::ALL);
        }
        Subject::BuiltIn(named) => return prove_all(arguments, &named),
    };
    Err(Failure::Usage(problem.into()))
}

fn prove_all(arguments: &Arguments, collectives: &[Collective]) -> Outcome {
    let claims = claims(arguments, collectives)?;
    let bar = progress::bar(claims.len() as u64, "claims");
    let mut table =
        Table::new(if arguments.model { MODEL_COLUMNS } else { PROOF_COLUMNS }, arguments.json);
    let mut problems = Vec::new();
    for claim @ &Claim { collective, algorithm, ranks } in &claims {
        let title = format!("{collective} {} at {ranks} ranks", algorithm.name());
        bar.set_message(title.clone());
        let start = Instant::now();
        let finding = match arguments.root {
            _ if !algorithm.serves(collective) => Finding::not_applicable(),
            Some(root) if collective.has_root() && root >= ranks => Finding::not_applicable(),
            _ if arguments.model => {
                claim.model_check(arguments, &|doing| bar.set_message(format!("{title}: {doing}")))
            }
            root => claim.prove(root),
        };
        let mut row = json!({
            "collective": collective.name(),
            "algorithm": algorithm.name(),
            "ranks": ranks,
            "verdict": finding.verdict,
            "seconds": start.elapsed().as_secs_f64(),
        });
        for (name, figure) in finding.figures.as_object().into_iter().flatten() {
            row[name] = figure.clone();
        }
        bar.suspend(|| table.row(&row))?;
        bar.inc(1);
        problems.extend(finding.problem.map(|problem| format!("{title}: {problem}")));
    }
    bar.finish_and_clear();
    if problems.is_empty() { Ok(()) } else { Err(Failure::Job(problems.join("\n"))) }
}

fn claims(arguments: &Arguments, collectives: &[Collective]) -> Outcome<Vec<Claim>> {
    let ranks = arguments.ranks.clone().unwrap_or(if arguments.model { 2..=4 } else { 2..=16 });
    if arguments.model && *ranks.end() > cluster::MOST_RANKS {
        return Err(Failure::Usage(format!("--model takes 1 to {} ranks", cluster::MOST_RANKS)));
    }
    if let Some(root) = arguments.root.filter(|root| root >= ranks.end()) {
        return Err(Failure::Usage(format!("root {root} is not one of {} ranks", ranks.end())));
    }
    let mut claims = Vec::new();
    for &collective in collectives {
        let algorithms: Vec<_> = match &arguments.algorithm {
            Some(name) => vec![Algorithm::named(collective.regular(), name)?],
            None => Algorithm::of(collective).collect(),
        };
        for algorithm in algorithms {
            check_memory(algorithm, *ranks.end())?;
            claims.extend(ranks.clone().map(|ranks| Claim { collective, algorithm, ranks }));
        }
    }
    Ok(claims)
}

impl Claim {
    fn prove(&self, root: Option<usize>) -> Finding {
        let roots = match root {
            _ if !self.collective.has_root() => 0..=0,
            Some(root) => root..=root,
            None => 0..=if self.ranks <= 16 { self.ranks - 1 } else { 0 },
        };
        let proofs =
            roots.map(|root| prove(self.collective, self.algorithm, Group::new(self.ranks, root)));
        match proofs.collect::<Result<Vec<_>, _>>() {
            Ok(proofs) => {
                let figures = json!({ "steps": proofs[0].steps, "messages": proofs[0].messages, "roots": proofs.len() });
                Finding { verdict: "proved", figures, problem: None }
            }
            Err(why) => {
                Finding { verdict: "refuted", figures: Value::Null, problem: Some(why.to_string()) }
            }
        }
    }

    fn model_check(&self, arguments: &Arguments, show: &dyn Fn(String)) -> Finding {
        let root =
            if self.collective.has_root() { arguments.root.unwrap_or(self.ranks - 1) } else { 0 };
        let depth = if arguments.deep { Depth::Deep } else { Depth::Usual };
        let scenarios = cluster::scenarios(
            self.collective,
            self.algorithm,
            Group::new(self.ranks, root),
            depth,
        );
        let (mut verdict, mut problem, mut states) = ("proved", None, 0);
        let budget = arguments.budget.unwrap_or(Search::default().budget);
        for scenario in &scenarios {
            let name = &scenario.name;
            let progress = |states| show(format!("{name}, {states} states"));
            match (Search { budget, progress: &progress, ..Search::default() }).run(scenario) {
                Verdict::Proved(coverage) => states += coverage.states,
                Verdict::Incomplete(coverage) => {
                    states += coverage.states;
                    (verdict, problem) =
                        ("incomplete", Some(format!("{name:?} is incomplete; raise --budget")));
                }
                refuted => {
                    (verdict, problem) = ("refuted", Some(format!("{name:?} is {refuted}")));
                    break;
                }
            }
        }
        Finding {
            verdict,
            figures: json!({ "scenarios": scenarios.len(), "states": states }),
            problem,
        }
    }
}

impl Finding {
    fn not_applicable() -> Self {
        Self { verdict: "not-applicable", figures: Value::Null, problem: None }
    }
}

fn check_memory(algorithm: &Algorithm, ranks: usize) -> Outcome {
    // Measured, rounded up, and doubled for the two forms that are proved at once.
    const STEP_BYTES: f64 = 300.0;
    const BLOCK_BYTES: f64 = 200.0;
    let collective = algorithm.collective();
    let form = Form::all(collective).next().unwrap_or_default();
    let is_cut = algorithm.plan(collective, form, 0, Group::new(16, 0))?.blocks() > 2;
    let blocks = ranks as f64 * if is_cut { ranks as f64 } else { 1.0 };
    let bytes =
        memory::total_steps(collective, algorithm, ranks) * STEP_BYTES + blocks * BLOCK_BYTES;
    memory::require(bytes, &format!("prove {} at fewer ranks", algorithm.name()))
}
