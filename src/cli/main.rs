//! The `rankwise` command.

mod bench;
mod calibrate;
mod cluster;
mod diagnose;
mod explain;
mod hunt;
mod launch;
mod list;
mod memory;
#[cfg(feature = "cuda")]
mod on_gpu;
mod output;
mod plot;
mod progress;
mod sim;
mod table;
mod tune;
mod units;
mod verify;
mod workload;

use std::{fmt, io, process::ExitCode};

use clap::{Parser, error::ErrorKind as ClapErrorKind};
use rankwise::ErrorKind;

/// Collective communication: simulate it, prove it, measure it, run it.
#[derive(Parser)]
#[command(name = "rankwise", version)]
enum Command {
    Sim(sim::Arguments),
    Hunt(hunt::Arguments),
    Explain(explain::Arguments),
    Verify(verify::Arguments),
    Bench(bench::Arguments),
    Tune(tune::Arguments),
    Calibrate(calibrate::Arguments),
    Run(launch::Arguments),
    Diagnose(diagnose::Arguments),
    List(list::Arguments),
}

/// Why the command ends without success.
enum Failure {
    /// The user asked for something that is not allowed.
    Usage(String),
    /// A job failed, a result was wrong, or a proof was refuted.
    Job(String),
    /// Whoever read the output has stopped, as `head` does.
    ReaderGone,
}

type Outcome<T = ()> = Result<T, Failure>;

impl Failure {
    fn job(message: impl fmt::Display) -> Self {
        Self::Job(message.to_string())
    }
}

impl From<rankwise::Error> for Failure {
    fn from(error: rankwise::Error) -> Self {
        match error.kind() {
            ErrorKind::InvalidArgument => Self::Usage(error.to_string()),
            _ => Self::job(error),
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::BrokenPipe { Self::ReaderGone } else { Self::job(error) }
    }
}

fn main() -> ExitCode {
    let outcome = Command::try_parse().map_err(usage).and_then(|command| match command {
        Command::Sim(arguments) => sim::run(&arguments),
        Command::Hunt(arguments) => hunt::run(&arguments),
        Command::Explain(arguments) => explain::run(&arguments),
        Command::Verify(arguments) => verify::run(&arguments),
        Command::Bench(arguments) => bench::run(&arguments),
        Command::Tune(arguments) => tune::run(&arguments),
        Command::Calibrate(arguments) => calibrate::run(&arguments),
        Command::Run(arguments) => launch::run(&arguments),
        Command::Diagnose(arguments) => diagnose::run(&arguments),
        Command::List(arguments) => list::run(&arguments),
    });
    let (message, status) = match outcome {
        Ok(()) | Err(Failure::ReaderGone) => return ExitCode::SUCCESS,
        Err(Failure::Job(message)) => (message, 1),
        Err(Failure::Usage(message)) => (message, 2),
    };
    // In one piece, as other ranks may be writing to the same terminal.
    let line = format!("rankwise: {message}\n");
    eprint!("{line}");
    ExitCode::from(status)
}

/// Boils clap's report down to one line that says what is allowed.
fn usage(error: clap::Error) -> Failure {
    use ClapErrorKind::*;
    if matches!(
        error.kind(),
        DisplayHelp | DisplayVersion | DisplayHelpOnMissingArgumentOrSubcommand
    ) {
        error.exit();
    }
    let report = error.to_string();
    let complaint = report.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
    let complaint = complaint.split_whitespace().collect::<Vec<_>>().join(" ");
    let top = <Command as clap::CommandFactory>::command();
    let command = std::env::args_os().nth(1).and_then(|name| top.find_subcommand(name));
    let allowed: Vec<String> = match (error.kind(), command) {
        (UnknownArgument, Some(command)) => {
            let flags = command.get_arguments().filter(|flag| !flag.is_hide_set());
            flags.filter_map(|flag| Some(format!("--{}", flag.get_long()?))).collect()
        }
        (UnknownArgument | InvalidSubcommand, None) => {
            top.get_subcommands().map(|command| command.get_name().into()).collect()
        }
        _ => return Failure::Usage(complaint),
    };
    Failure::Usage(format!("{complaint}; use {}", allowed.join(", ")))
}
