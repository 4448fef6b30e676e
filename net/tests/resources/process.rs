//! Ranks as processes. Each is this very program, running one ignored test.

use std::{
    env,
    fmt::{Debug, Display},
    fs, io,
    io::{BufRead, BufReader, Write},
    process::{Child, Command, Stdio},
    str::FromStr,
    thread,
    time::{Duration, Instant},
};

use rankwise_core::{Communicator, Result};
use rankwise_net::Builder;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

use crate::{channels, port::Port};

const IS_RANK: &str = "TEST_IS_RANK";
const MARK: &str = "report: ";

/// Joins the job and runs `body`, unless no test has started this process as a rank.
pub fn as_rank(body: impl FnOnce(&Communicator) -> Result<()>) {
    as_prepared_rank(|| {}, body);
}

/// An error is reported. The rank then stays in its job, to be looked at, until its input ends.
pub fn as_prepared_rank(prepare: impl FnOnce(), body: impl FnOnce(&Communicator) -> Result<()>) {
    if is_rank() {
        prepare();
        let comm = Builder::from_env().and_then(Builder::init);
        if let Err(error) = comm.as_ref().map_err(Clone::clone).and_then(body) {
            report(format_args!("{:?} {:?}: {error}", error.kind(), error.ranks()));
        }
        io::stdin().lines().for_each(drop);
    }
}

/// Whether a test has started this process.
pub fn is_rank() -> bool {
    env::var_os(IS_RANK).is_some()
}

/// Waits until the test lets this rank [go on](Rank::go_on).
pub fn pause() {
    io::stdin().read_line(&mut String::new()).unwrap();
}

/// Gives the test one line.
pub fn report(line: impl Display) {
    println!("{MARK}{line}");
}

/// What the test has [set](Job::set).
pub fn setting<T: FromStr<Err: Debug>>(name: &str) -> Option<T> {
    env::var(name).ok().map(|value| value.parse().unwrap())
}

pub struct Job {
    commands: Vec<Command>,
    _port: Port,
}

impl Job {
    pub fn of(size: usize, test: &str) -> Self {
        let port = Port::reserve();
        let command = |rank: usize| {
            let mut command = Command::new(env::current_exe().unwrap());
            command.args(["--exact", test, "--ignored", "--nocapture"]);
            command.env_clear().env("RANK", rank.to_string());
            command.stdin(Stdio::piped()).stdout(Stdio::piped());
            command
        };
        let number = port.number;
        (Self { commands: (0..size).map(command).collect(), _port: port })
            .set(IS_RANK, 1)
            .set("WORLD_SIZE", size)
            .set("MASTER_ADDR", "127.0.0.1")
            .set("MASTER_PORT", number)
            .set("RANKWISE_TIMEOUT", "60s")
    }

    pub fn set(self, name: &str, value: impl Display) -> Self {
        (0..self.commands.len()).fold(self, |job, rank| job.set_on(rank, name, &value))
    }

    pub fn over(self, channel: &str) -> Self {
        channels::variables(channel)
            .into_iter()
            .fold(self, |job, (name, value)| job.set(name, value))
    }

    pub fn set_on(mut self, rank: usize, name: &str, value: impl Display) -> Self {
        self.commands[rank].env(name, value.to_string());
        self
    }

    pub fn start(&mut self) -> Vec<Rank> {
        let start = |command: &mut Command| {
            let mut child = command.spawn().unwrap();
            Rank { output: BufReader::new(child.stdout.take().unwrap()), child }
        };
        self.commands.iter_mut().map(start).collect()
    }

    /// The first report of each rank. All must then end well.
    pub fn run(&mut self) -> Vec<String> {
        let mut ranks = self.start();
        let reports = reports(&mut ranks);
        ranks.iter_mut().for_each(|rank| drop(rank.child.stdin.take()));
        for rank in &mut ranks {
            assert!(rank.child.wait().unwrap().success(), "{reports:?}");
        }
        reports
    }
}

/// The next report of each.
pub fn reports(ranks: &mut [Rank]) -> Vec<String> {
    let next = |rank: &mut Rank| {
        let mut lines = (&mut rank.output).lines().map(Result::unwrap);
        let report = lines.find_map(|line| Some(line.split_once(MARK)?.1.to_owned()));
        report.unwrap_or_else(|| panic!("a rank has ended early: {:?}", rank.child.wait()))
    };
    ranks.iter_mut().map(next).collect()
}

/// Dropping it kills it.
pub struct Rank {
    child: Child,
    output: BufReader<std::process::ChildStdout>,
}

/// Memory that a process shares with others.
#[derive(Debug)]
pub struct Mapping {
    pub bytes: usize,
    pub inode: u64,
    pub path: String,
}

impl Rank {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Ends its [`pause`].
    pub fn go_on(&mut self) {
        writeln!(self.child.stdin.as_mut().unwrap()).unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Returns once all its threads have stopped.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        waitid(WaitId::Pid(Pid::from_child(&self.child)), WaitIdOptions::STOPPED).unwrap();
    }

    /// Its exit status, if it exits within `timeout`.
    #[allow(dead_code, reason = "the tests of exits share this file")]
    pub fn status_within(&mut self, timeout: Duration) -> Option<i32> {
        let start = Instant::now();
        while self.child.try_wait().unwrap().is_none() && start.elapsed() < timeout {
            thread::sleep(Duration::from_millis(10));
        }
        self.child.try_wait().unwrap()?.code()
    }

    pub fn shared_mappings(&self) -> Vec<Mapping> {
        let maps = fs::read_to_string(format!("/proc/{}/maps", self.id())).unwrap();
        let parse = |line: &str| {
            let fields: Vec<&str> = line.split_whitespace().collect();
            let (start, end) = fields[0].split_once('-').unwrap();
            let [start, end] = [start, end].map(|at| usize::from_str_radix(at, 16).unwrap());
            let (inode, path) = (fields[4].parse().unwrap(), fields[5..].join(" "));
            fields[1].ends_with('s').then_some(Mapping { bytes: end - start, inode, path })
        };
        maps.lines().filter_map(parse).collect()
    }
}

impl Drop for Rank {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
