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
mod mpi;
mod output;
mod plot;
mod processes;
mod progress;
mod replay;
mod sim;
mod table;
mod tune;
mod units;
mod verify;
mod workload;

use std::{env, ffi::OsString, fmt, io, io::Write, process, sync::OnceLock};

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
    Replay(replay::Arguments),
    InstallMpi(mpi::Arguments),
    Diagnose(diagnose::Arguments),
    List(list::Arguments),
}

/// Why the command ends without success.
enum Failure {
    /// The user asked for something that is not allowed.
    Usage(String),
    /// A job failed, a result was wrong, or a proof was refuted.
    Job(String),
    /// A job failed, and the command is to exit with a rank's status.
    Status(String, u8),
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

/// What `main` was given.
static INVOCATION: OnceLock<[Vec<OsString>; 2]> = OnceLock::new();

/// Runs the command that `words` spell, the program's name first, and returns the exit status.
///
/// `interpreter` is the words that start this program, if they are more than its executable.
pub fn main(words: Vec<OsString>, interpreter: Vec<OsString>) -> u8 {
    let [words, _] = INVOCATION.get_or_init(|| [words, interpreter]);
    let parsed = Command::try_parse_from(words).map_err(|error| usage(error, words.get(1)));
    let outcome = parsed.and_then(|command| match command {
        Command::Sim(arguments) => sim::run(&arguments),
        Command::Hunt(arguments) => hunt::run(&arguments),
        Command::Explain(arguments) => explain::run(&arguments),
        Command::Verify(arguments) => verify::run(&arguments),
        Command::Bench(arguments) => bench::run(&arguments),
        Command::Tune(arguments) => tune::run(&arguments),
        Command::Calibrate(arguments) => calibrate::run(&arguments),
        Command::Run(arguments) => launch::run(&arguments),
        Command::Replay(arguments) => replay::run(&arguments),
        Command::InstallMpi(arguments) => mpi::install(&arguments),
        Command::Diagnose(arguments) => diagnose::run(&arguments),
        Command::List(arguments) => list::run(&arguments),
    });
    let (message, status) = match outcome {
        Ok(()) | Err(Failure::ReaderGone) => return 0,
        Err(Failure::Job(message)) => (message, 1),
        Err(Failure::Usage(message)) => (message, 2),
        Err(Failure::Status(message, status)) => (message, status),
    };
    report(&message);
    status
}

/// Writes a line to standard error, unless that is closed or full.
fn report(message: &str) {
    // In one piece, as other ranks may be writing to the same terminal.
    let _ = io::stderr().write_all(format!("rankwise: {message}\n").as_bytes());
}

/// This command line, with `--replay RUN` unless it has that.
fn replay_command(run: Option<&str>) -> String {
    let words = INVOCATION.get().into_iter().flat_map(|[words, _]| words);
    let mut words = Vec::from_iter(words.map(|word| word.to_string_lossy()));
    let end = words.iter().take_while(|word| *word != "--").count();
    if let Some(run) = run
        && !words[..end].iter().any(|word| word.split('=').next() == Some("--replay"))
    {
        words.splice(end..end, ["--replay".into(), run.into()]);
    }
    // Only a NUL cannot be quoted, and no argument has one.
    shlex::try_join(words.iter().map(AsRef::as_ref)).unwrap_or_default()
}

/// This same command again, for a rank to run.
fn as_rank() -> io::Result<process::Command> {
    let [words, interpreter] = INVOCATION.get_or_init(Default::default);
    let program =
        interpreter.first().cloned().map_or_else(env::current_exe, |path| Ok(path.into()));
    let mut command = process::Command::new(program?);
    command.args(interpreter.iter().skip(1)).args(words.iter().skip(1)).arg("--as-rank");
    Ok(command)
}

/// Boils clap's report down to one line that says what is allowed.
fn usage(error: clap::Error, subcommand: Option<&OsString>) -> Failure {
    use ClapErrorKind::*;
    match error.kind() {
        DisplayHelp | DisplayVersion => {
            return error.print().map_or_else(Failure::from, |()| process::exit(0));
        }
        DisplayHelpOnMissingArgumentOrSubcommand => error.exit(),
        _ => {}
    }
    let report = error.to_string();
    let complaint = report.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
    let complaint = complaint.split_whitespace().collect::<Vec<_>>().join(" ");
    let top = <Command as clap::CommandFactory>::command();
    let command = subcommand.and_then(|name| top.find_subcommand(name));
    let allowed: Vec<String> = match (error.kind(), command) {
        (UnknownArgument, Some(command)) => {
            let flags = command.get_arguments().filter(|flag| !flag.is_hide_set());
            flags.filter_map(|flag| Some(format!("--{}", flag.get_long()?))).collect()
        }
        (UnknownArgument | InvalidSubcommand, None) => {
            top.get_subcommands().map(|command| command.get_name().into()).collect()
        }
        (ValueValidation, Some(command))
            if complaint.contains("for '[")
                && command.get_positionals().any(clap::Arg::is_last_set) =>
        {
            return Failure::Usage(format!("{complaint}; or a program behind --"));
        }
        _ => return Failure::Usage(complaint),
    };
    Failure::Usage(format!("{complaint}; use {}", allowed.join(", ")))
}
