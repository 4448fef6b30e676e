//! Starts the processes of simulated ranks, and sees to it that none outlives the command.

use std::{
    env,
    ffi::OsString,
    io,
    os::unix::net::UnixListener,
    path::PathBuf,
    process::{self, Command, Stdio},
    sync::{Arc, Mutex, PoisonError},
    thread,
};

use rankwise_net::forwarding::protocol::{Invitation, Mode, VARIABLE, VERSION};
use rustix::process::Signal;
use signal_hook::{iterator::Signals, low_level};
use socket2::Socket;
use tempfile::TempDir;

use super::{Arguments, process::Process};
use crate::cli::{
    Failure, Outcome,
    launch::{
        self,
        process::{FileLimit, RankProcess, Setup},
        ranks::Ranks,
        signals, terminal,
    },
    mpi,
};

/// A socket and two pipes.
const FILES_PER_RANK: usize = 3;
/// If there are enough: those by which a rank's children die with the command.
const SPARE_FILES_PER_RANK: usize = 2;

/// Where the user has not set them. They have output come when it is written, sets keep their order, and threads
/// sleep while they have no work.
const VARIABLES: [(&str, &str); 5] = [
    ("PYTHONUNBUFFERED", "1"),
    ("GFORTRAN_UNBUFFERED_PRECONNECTED", "y"),
    ("PYTHONHASHSEED", "0"),
    ("OMP_WAIT_POLICY", "passive"),
    ("OPENBLAS_THREAD_TIMEOUT", "4"),
];

/// Dropping it kills all descendants, and then removes the folders.
type Remains = Mutex<Option<(Ranks, Vec<TempDir>)>>;

pub struct Launcher {
    template: Command,
    invitation: Invitation,
    /// The rank that runs under a debugger, and the words that start that.
    debugger: Option<(usize, Vec<OsString>)>,
    /// Whether this is one of many runs, so that no rank can have standard input.
    is_repeated: bool,
    file_limit: FileLimit,
    port: (Socket, u16),
    remains: Arc<Remains>,
}

impl Launcher {
    pub fn new(
        arguments: &Arguments,
        ranks: usize,
        mode: Mode,
        is_repeated: bool,
        variables: Vec<(&str, OsString)>,
    ) -> Outcome<Self> {
        let file_limit = FileLimit::raise();
        check_size(ranks, file_limit)?;
        let debugger = debugger(arguments, ranks, is_repeated)?;
        let mut template = Command::new(&arguments.program[0]);
        template.args(&arguments.program[1..]).envs(variables);
        template.envs(VARIABLES.into_iter().filter(|(name, _)| env::var_os(name).is_none()));
        let links = arguments.mpi.then(|| mpi::preload(&mut template)).transpose()?;
        let folder = tempfile::Builder::new().prefix("rankwise-").tempdir()?;
        let invitation = Invitation {
            version: VERSION.into(),
            socket: folder.path().join("socket"),
            rank: 0,
            size: ranks,
            mode,
            forks_under: is_repeated.then(process::id),
        };
        let remains =
            Arc::new(Mutex::new(Some((Ranks::new(), links.into_iter().chain([folder]).collect()))));
        clean_up_on_signals(remains.clone(), debugger.is_some())?;
        let port = launch::reserve_port()?;
        Ok(Self { template, invitation, debugger, is_repeated, file_limit, port, remains })
    }

    pub fn mode(&self) -> Mode {
        self.invitation.mode
    }

    pub fn stop_forking(&mut self) {
        self.invitation.forks_under = None;
    }

    pub fn is_debugged(&self, rank: usize) -> bool {
        self.debugger.as_ref().is_some_and(|(own, _)| *own == rank)
    }

    pub fn listen(&self) -> Outcome<UnixListener> {
        let path: &PathBuf = &self.invitation.socket;
        let _ = std::fs::remove_file(path);
        UnixListener::bind(path).map_err(|error| {
            Failure::Usage(format!(
                "cannot listen at {path:?}: {error}; set TMPDIR to a short path"
            ))
        })
    }

    pub fn spawn(&self, rank: usize) -> Outcome<Process> {
        let ranks = self.invitation.size;
        let mut command = match self.debugger.as_ref().filter(|_| self.is_debugged(rank)) {
            None => launch::rank_command(&self.template, rank, ranks, self.port.1),
            Some((_, words)) => {
                let mut template = Command::new(&words[0]);
                template.args(&words[1..]).arg(self.template.get_program());
                template.args(self.template.get_args());
                template.envs(
                    self.template.get_envs().filter_map(|(name, value)| Some((name, value?))),
                );
                launch::rank_command(&template, rank, ranks, self.port.1)
            }
        };
        let invitation = serde_json::to_string(&Invitation { rank, ..self.invitation.clone() });
        command.env(VARIABLE, invitation.map_err(Failure::job)?);
        let reader = self.debugger.as_ref().map_or(0, |(own, _)| *own);
        let has_input = rank == reader && !self.is_repeated;
        command.stdin(if has_input { Stdio::inherit() } else { Stdio::null() });
        let mut pipes = [None, None];
        if !self.is_debugged(rank) {
            let [(output, to_output), (errors, to_errors)] = [io::pipe()?, io::pipe()?];
            command.stdout(to_output).stderr(to_errors);
            pipes = [Some(output), Some(errors)];
        }
        let setup = Setup {
            cores: None,
            file_limit: self.file_limit,
            has_own_group: !(has_input && terminal::is_standard_input()),
            has_files: self.file_limit.allows((FILES_PER_RANK + SPARE_FILES_PER_RANK) * ranks),
        };
        let named = Command::new(command.get_program());
        let child = RankProcess::spawn(command, &setup);
        Ok(Process::new(child.map_err(|error| launch::cannot_start(&named, &error))?, pipes)?)
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        clean_up(&self.remains);
    }
}

fn check_size(ranks: usize, file_limit: FileLimit) -> Outcome {
    let (most, files) = (launch::MOST_RANKS, FILES_PER_RANK * ranks);
    if ranks > most {
        return Err(Failure::Usage(format!(
            "one machine runs at most {most} processes, not {ranks}"
        )));
    }
    file_limit.allows(files).then_some(()).ok_or_else(|| {
        Failure::Usage(format!(
            "{ranks} processes need about {} descriptors; use fewer ranks, or raise `ulimit -Hn`",
            files + 64
        ))
    })
}

fn debugger(
    arguments: &Arguments,
    ranks: usize,
    is_repeated: bool,
) -> Outcome<Option<(usize, Vec<OsString>)>> {
    let Some(rank) = arguments.debug else { return Ok(None) };
    let problem = match shlex::split(&arguments.debugger).filter(|words| !words.is_empty()) {
        _ if rank >= ranks => {
            format!("--debug: there is no rank {rank}: ranks are 0..{}", ranks - 1)
        }
        _ if is_repeated => "--debug takes one run; name it with --replay".into(),
        None => "--debugger takes a command, like 'gdb --args'".into(),
        Some(words) => return Ok(Some((rank, words.into_iter().map(Into::into).collect()))),
    };
    Err(Failure::Usage(problem))
}

fn clean_up(remains: &Remains) {
    *remains.lock().unwrap_or_else(PoisonError::into_inner) = None;
}

fn clean_up_on_signals(remains: Arc<Remains>, has_debugger: bool) -> io::Result<()> {
    let endings = [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM].into_iter();
    let endings = endings.filter(|&signal| !signals::is_ignored(signal));
    let mut signals = Signals::new(endings.map(Signal::as_raw))?;
    thread::Builder::new().spawn(move || {
        // Ctrl-C is then meant for the debugger.
        let is_ours = |signal: &i32| !has_debugger || *signal != libc::SIGINT;
        for signal in signals.forever().filter(is_ours) {
            // The lock is kept, so that the command cannot end in its own way meanwhile.
            let mut remains = remains.lock().unwrap_or_else(PoisonError::into_inner);
            *remains = None;
            let _ = low_level::emulate_default_handler(signal);
        }
    })?;
    Ok(())
}
