//! Starts the ranks of a job on this machine, and sees all of them end.

mod process;

use std::{
    env,
    ffi::OsString,
    io,
    net::{Ipv4Addr, SocketAddr},
    process::{Command, Stdio},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use signal_hook::{
    consts::{SIGCHLD, SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM},
    iterator::Signals,
};
use socket2::{Domain, Socket, Type};

use self::process::RankProcess;
use crate::cli::{Failure, Outcome, units};

/// More processes than this on one machine are a typing mistake.
const MOST_RANKS: usize = 4096;
/// How long ranks get to end by themselves, and then again after being asked to.
const GRACE: Duration = Duration::from_secs(2);

/// Run a program as several ranks on this machine
#[derive(clap::Args)]
pub struct Arguments {
    /// How many ranks
    #[arg(long, short = 'n', value_parser = units::ranks)]
    ranks: usize,
    /// Let the others go on when a rank fails, and succeed if any rank does
    #[arg(long)]
    survive: bool,
    /// Let every rank use all cores [default: each gets an equal share, if there are enough]
    #[arg(long)]
    no_bind: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

pub fn run(arguments: &Arguments) -> Outcome {
    let mut command = Command::new(&arguments.command[0]);
    command.args(&arguments.command[1..]);
    Job { ranks: arguments.ranks, binds_cores: !arguments.no_bind, survives: arguments.survive }
        .run(&command)
}

pub struct Job {
    pub ranks: usize,
    /// Whether each rank gets an equal, consecutive share of the cores, if there are enough.
    pub binds_cores: bool,
    /// Whether the others go on when a rank fails.
    pub survives: bool,
}

impl Job {
    pub fn run(&self, template: &Command) -> Outcome {
        if self.ranks > MOST_RANKS {
            let message =
                format!("one machine runs at most {MOST_RANKS} ranks; try `rankwise sim`");
            return Err(Failure::Usage(message));
        }
        // A mistyped setting is reported once, not by every rank.
        let _ = rankwise::Builder::from_env()?;
        let signals = watch_signals()?;
        let (_reservation, port) = reserve_port()?;
        let identity = identity()?;
        let cores = process::cores().filter(|cores| self.binds_cores && cores.len() >= self.ranks);
        let mut processes = Vec::new();
        for rank in 0..self.ranks {
            let mut command = Command::new(template.get_program());
            command.args(template.get_args()).stdin(Stdio::null());
            command.env("MASTER_ADDR", Ipv4Addr::LOCALHOST.to_string());
            command.envs(identity.clone());
            // Should torchrun have started this launcher, its store is not at our port.
            command.env_remove("TORCHELASTIC_USE_AGENT_STORE");
            let numbers = [
                ("MASTER_PORT", port.into()),
                ("RANK", rank),
                ("LOCAL_RANK", rank),
                ("WORLD_SIZE", self.ranks),
                ("LOCAL_WORLD_SIZE", self.ranks),
            ];
            command.envs(numbers.map(|(name, number)| (name, number.to_string())));
            let share = cores.as_ref().and_then(|all| all.chunks(all.len() / self.ranks).nth(rank));
            processes.push(RankProcess::spawn(command, share).map_err(|error| {
                let message = format!("cannot start {:?}: {error}", template.get_program());
                match error.kind() {
                    io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied => {
                        Failure::Usage(message)
                    }
                    _ => Failure::Job(message),
                }
            })?);
        }
        supervise(&mut processes, &signals, self.survives)
    }
}

/// Waits for all ranks. Once one has failed or a signal has come, the rest are ended in stages.
fn supervise(
    processes: &mut [RankProcess],
    signals: &mpsc::Receiver<i32>,
    survives: bool,
) -> Outcome {
    let (mut problem, mut lost) = (None, 0);
    let mut escalation: Option<(Instant, i32)> = None;
    loop {
        let mut failures = Vec::new();
        for (rank, process) in processes.iter_mut().enumerate() {
            failures.extend(process.poll()?.filter(|end| !end.is_success()).map(|end| (end, rank)));
        }
        lost += failures.len();
        if survives && problem.is_none() {
            for (end, rank) in failures.drain(..) {
                let line = format!("rankwise: rank {rank} {end}\n");
                eprint!("{line}");
            }
            problem = (lost == processes.len()).then(|| "every rank has failed".into());
        }
        // Among ranks that end together, one that was killed is the likelier cause.
        if let (None, Some((end, rank))) = (&problem, failures.into_iter().min()) {
            problem = Some(format!("rank {rank} failed first: it {end}"));
            escalation = Some((Instant::now() + GRACE, SIGTERM));
        }
        if processes.iter().all(RankProcess::has_ended) {
            return problem.map_or(Ok(()), |problem| Err(Failure::Job(problem)));
        }
        let patience = escalation.map(|(at, _)| at.saturating_duration_since(Instant::now()));
        let signal = match signals.recv_timeout(patience.unwrap_or(Duration::MAX)) {
            Ok(SIGCHLD) => continue,
            Ok(signal) => {
                problem
                    .get_or_insert_with(|| format!("stopped by {}", process::signal_name(signal)));
                signal
            }
            Err(RecvTimeoutError::Timeout) => escalation.map_or(SIGKILL, |(_, signal)| signal),
            Err(RecvTimeoutError::Disconnected) => SIGKILL,
        };
        processes.iter().for_each(|process| process.signal(signal));
        escalation = Some((Instant::now() + GRACE, SIGKILL));
    }
}

/// A random job id and token, where the user has given none.
fn identity() -> io::Result<Vec<(&'static str, String)>> {
    let mut variables = Vec::new();
    for (name, bytes) in [("RANKWISE_JOB", 8), ("RANKWISE_TOKEN", 32)] {
        if env::var_os(name).is_none_or(|value| value.to_string_lossy().trim().is_empty()) {
            let mut random = vec![0; bytes];
            getrandom::fill(&mut random).map_err(io::Error::other)?;
            variables.push((name, random.iter().map(|byte| format!("{byte:02x}")).collect()));
        }
    }
    Ok(variables)
}

fn watch_signals() -> io::Result<mpsc::Receiver<i32>> {
    let mut signals = Signals::new([SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT])?;
    let (sender, receiver) = mpsc::channel();
    thread::Builder::new()
        .spawn(move || signals.forever().try_for_each(|signal| sender.send(signal)))?;
    Ok(receiver)
}

/// A free port. While it is bound but not listening, the system deals it to nobody else, yet
/// rank 0 can listen on it.
fn reserve_port() -> io::Result<(Socket, u16)> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into())?;
    socket.set_reuse_address(true)?;
    let port = socket.local_addr()?.as_socket().map_or(0, |address| address.port());
    Ok((socket, port))
}
