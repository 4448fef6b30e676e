//! Starts the ranks of a job on this machine, and sees all of them end.

mod descendants;
mod lines;
pub mod process;
pub mod ranks;
mod relay;
pub mod signals;
mod starter;
mod supervisor;
pub mod terminal;

use std::{
    ffi::OsString,
    fs, io,
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    process::{Command, Stdio},
    sync::mpsc,
    time::Duration,
};

use socket2::{Domain, Socket, Type};

use self::{ranks::Ranks, relay::Channels, starter::Starter, supervisor::Supervisor};
use crate::cli::{Failure, Outcome, mpi, units};

/// More processes than this on one machine are a typing mistake.
pub const MOST_RANKS: usize = 4096;
const DEFAULT_GRACE: Duration = Duration::from_secs(2);
/// Longer ones are cut to this, so that adding one to the clock cannot overflow.
const LONGEST_GRACE: Duration = Duration::from_secs(365 * 86_400);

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
    /// Start a newcomer for each rank that fails, up to this many, for `grow` to admit; implies --survive
    #[arg(long, value_name = "COUNT")]
    respawn: Option<usize>,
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
        survives: arguments.survive || arguments.respawn.is_some(),
        respawns: arguments.respawn.unwrap_or(0),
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
    /// How many of those that fail are replaced.
    respawns: usize,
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
            respawns: 0,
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
        let (mut channels, mut ranks) = (Channels::new(self.ranks)?, Ranks::new());
        let mut starter = Starter::new(self, template, port)?;
        for rank in 0..self.ranks {
            starter.start(rank, &mut channels, &mut ranks)?;
        }
        Supervisor::new(self, starter, ranks, channels.relay(&sender)?).run(&events)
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

/// A free port. While it is bound but not listening, the system deals it to nobody else, yet
/// rank 0 can listen on it.
pub fn reserve_port() -> io::Result<(Socket, u16)> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into())?;
    socket.set_reuse_address(true)?;
    let port = socket.local_addr()?.as_socket().map_or(0, |address| address.port());
    Ok((socket, port))
}
