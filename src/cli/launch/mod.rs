//! Starts the ranks of a job on this machine, and sees all of them end.

mod descendants;
mod lines;
pub mod process;
pub mod ranks;
mod relay;
pub mod signals;
mod supervisor;
pub mod terminal;

use std::{
    env,
    ffi::OsString,
    fs, io,
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    process::{Command, Stdio},
    sync::mpsc,
    time::Duration,
};

use socket2::{Domain, Socket, Type};

use self::{
    process::{FileLimit, Setup},
    ranks::Ranks,
    relay::Channels,
    supervisor::Supervisor,
};
use crate::cli::{Failure, Outcome, mpi, units};

/// More processes than this on one machine are a typing mistake.
pub const MOST_RANKS: usize = 4096;
const DEFAULT_GRACE: Duration = Duration::from_secs(2);
/// Longer ones are cut to this, so that adding one to the clock cannot overflow.
const LONGEST_GRACE: Duration = Duration::from_secs(365 * 86_400);
/// Two for a rank's output, and two by which its process group dies with the launcher.
const FILES_PER_RANK: usize = 4;

/// Run a program as several ranks on this machine
#[derive(clap::Args)]
pub struct Arguments {
    /// How many ranks
    #[arg(long, short = 'n', value_parser = units::ranks)]
    ranks: usize,
    /// Have a program that was built against MPICH load our MPI library instead
    #[arg(long)]
    mpi: bool,
    /// Have each rank note its calls in this folder, for `rankwise replay`
    #[arg(long, value_name = "DIR")]
    record: Option<PathBuf>,
    /// Let the others go on when a rank fails, and succeed if any rank does
    #[arg(long)]
    survive: bool,
    /// How long processes get to clean up between a signal to end and SIGKILL [default: 2s]
    #[arg(long, value_name = "TIME", value_parser = units::duration, allow_hyphen_values = true)]
    grace: Option<Duration>,
    /// Exit with the status of the rank that failed first, or 128 plus its signal [default: 1]
    #[arg(long)]
    preserve_status: bool,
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
    if let Some(folder) = &arguments.record {
        let made = fs::create_dir_all(folder).and_then(|()| fs::canonicalize(folder));
        let refusal = |error| Failure::Usage(format!("--record: cannot make {folder:?}: {error}"));
        command.env("RANKWISE_RECORD", made.map_err(refusal)?);
    }
    let _links = arguments.mpi.then(|| mpi::preload(&mut command)).transpose()?;
    let job = Job {
        ranks: arguments.ranks,
        binds_cores: !arguments.no_bind,
        survives: arguments.survive,
        grace: arguments.grace.unwrap_or(DEFAULT_GRACE).min(LONGEST_GRACE),
        preserves_status: arguments.preserve_status,
    };
    job.run(&command)
}

pub struct Job {
    ranks: usize,
    /// Whether each rank gets an equal, consecutive share of the cores, if there are enough.
    binds_cores: bool,
    /// Whether the others go on when a rank fails.
    survives: bool,
    /// The time between a signal to end and SIGKILL.
    grace: Duration,
    preserves_status: bool,
}

impl Job {
    pub fn new(ranks: usize) -> Self {
        Self {
            ranks,
            binds_cores: true,
            survives: false,
            grace: DEFAULT_GRACE,
            preserves_status: false,
        }
    }

    pub fn run(&self, template: &Command) -> Outcome {
        if self.ranks > MOST_RANKS {
            let message =
                format!("one machine runs at most {MOST_RANKS} ranks; try `rankwise sim`");
            return Err(Failure::Usage(message));
        }
        // A mistyped setting is reported once, not by every rank.
        let _ = rankwise::Builder::from_env()?;
        let (sender, events) = mpsc::channel();
        signals::watch(sender.clone())?;
        let (_reservation, port) = reserve_port()?;
        let identity = identity()?;
        let cores = process::cores().filter(|cores| self.binds_cores && cores.len() >= self.ranks);
        let file_limit = FileLimit::raise();
        // A job that leaves no descriptors to spare still runs, and writes its output directly.
        let has_files = file_limit.allows(FILES_PER_RANK * self.ranks);
        let mut channels = Channels::new(self.ranks)?;
        let mut ranks = Ranks::new();
        for rank in 0..self.ranks {
            let mut command = rank_command(template, rank, self.ranks, port);
            command.envs(identity.clone());
            if has_files {
                channels.connect(&mut command)?;
            }
            let setup = Setup {
                cores: cores.as_ref().and_then(|all| all.chunks(all.len() / self.ranks).nth(rank)),
                file_limit,
                // Only the process group that a shell puts in the foreground may read its terminal.
                has_own_group: rank > 0 || !terminal::is_standard_input(),
                has_files,
            };
            ranks.spawn(command, &setup).map_err(|error| cannot_start(template, &error))?;
        }
        Supervisor::new(self, ranks, channels.relay(&sender)?).run(&events)
    }
}

/// `template`, with the variables that make it one rank.
pub fn rank_command(template: &Command, rank: usize, ranks: usize, port: u16) -> Command {
    let mut command = Command::new(template.get_program());
    command.args(template.get_args());
    command.envs(template.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command.stdin(if rank == 0 { Stdio::inherit() } else { Stdio::null() });
    command.env("MASTER_ADDR", Ipv4Addr::LOCALHOST.to_string());
    // Should torchrun have started this launcher, its store is not at our port.
    command.env_remove("TORCHELASTIC_USE_AGENT_STORE");
    let numbers = [
        ("MASTER_PORT", port.into()),
        ("RANK", rank),
        ("LOCAL_RANK", rank),
        ("WORLD_SIZE", ranks),
        ("LOCAL_WORLD_SIZE", ranks),
    ];
    command.envs(numbers.map(|(name, number)| (name, number.to_string())));
    command
}

pub fn cannot_start(template: &Command, error: &io::Error) -> Failure {
    let message = format!("cannot start {:?}: {error}", template.get_program());
    match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied => Failure::Usage(message),
        _ => Failure::Job(message),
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

/// A free port. While it is bound but not listening, the system deals it to nobody else, yet
/// rank 0 can listen on it.
pub fn reserve_port() -> io::Result<(Socket, u16)> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into())?;
    socket.set_reuse_address(true)?;
    let port = socket.local_addr()?.as_socket().map_or(0, |address| address.port());
    Ok((socket, port))
}
