//! Starts ranks as processes, with no launcher to clean up after them.

use std::{
    env,
    io::{BufRead, BufReader, Write},
    net::{Ipv4Addr, SocketAddr},
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
    sync::{
        mpsc,
        mpsc::{Receiver, RecvTimeoutError},
    },
    thread,
    time::Duration,
};

use socket2::{Domain, Socket, Type};

use crate::{
    channels,
    orders::{ANSWER, Answer, Order},
    puppet,
};

/// For the tests that wait for a timeout. The others' is an hour.
pub const SHORT_TIMEOUT: (&str, &str) = ("RANKWISE_TIMEOUT", "2s");
/// Tells a hang from a busy machine; it is no measure of speed.
const PATIENCE: Duration = Duration::from_secs(60);

/// Dropping it kills its ranks.
pub struct Job {
    name: String,
    ranks: Vec<(Child, Receiver<Answer>)>,
    _port: Socket,
}

/// Runs `test` on a new job over each transport.
pub fn on_each_transport(size: usize, settings: &[(&str, &str)], test: impl Fn(&mut Job)) {
    channels::all().for_each(|transport| test(&mut Job::joined(transport, size, settings)));
}

impl Job {
    pub fn joined(transport: &str, size: usize, settings: &[(&str, &str)]) -> Self {
        let job = Self::started(transport, size, settings);
        job.succeed(&job.all(), &Order::Join, &[]);
        job
    }

    /// Returns when all are running, so that a slow start does not count against a short timeout.
    pub fn started(transport: &str, size: usize, settings: &[(&str, &str)]) -> Self {
        // While it is bound, the system deals the port to nobody else, yet rank 0 can listen on it.
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into()).unwrap();
        socket.set_reuse_address(true).unwrap();
        let port = socket.local_addr().unwrap().as_socket().unwrap().port();
        let start = |rank: usize| {
            let mut command = Command::new(env::current_exe().unwrap());
            command.args(["puppet::obey", "--exact", "--ignored", "--nocapture"]).env_clear();
            command.envs(env::var_os("PATH").map(|path| ("PATH", path))).env(puppet::MARK, "1");
            command.env("RANK", rank.to_string()).env("WORLD_SIZE", size.to_string());
            command.env("MASTER_ADDR", "127.0.0.1").env("MASTER_PORT", port.to_string());
            command.envs(channels::variables(transport)).env("RANKWISE_TIMEOUT", "1h");
            spawn(command.envs(settings.iter().copied()))
        };
        let name = format!("{size} ranks over {transport}");
        let job = Self { name, ranks: (0..size).map(start).collect(), _port: socket };
        job.expect(&job.all(), &[]);
        job
    }

    pub fn all(&self) -> Vec<usize> {
        self.all_but(&[])
    }

    pub fn all_but(&self, others: &[usize]) -> Vec<usize> {
        (0..self.ranks.len()).filter(|rank| !others.contains(rank)).collect()
    }

    pub fn tell(&self, ranks: &[usize], order: &Order) {
        let line = serde_json::to_string(order).unwrap() + "\n";
        for &rank in ranks {
            self.ranks[rank].0.stdin.as_ref().unwrap().write_all(line.as_bytes()).unwrap();
        }
    }

    #[track_caller]
    pub fn answer(&self, rank: usize) -> Answer {
        match self.ranks[rank].1.recv_timeout(PATIENCE) {
            Ok(answer) => answer,
            Err(why) => panic!("rank {rank} of {} does not answer: {why}", self.name),
        }
    }

    #[track_caller]
    pub fn expect(&self, ranks: &[usize], values: &[usize]) {
        for &rank in ranks {
            let answer = self.answer(rank).map_err(|error| error.message);
            assert_eq!(answer.as_deref(), Ok(values), "rank {rank} of {}", self.name);
        }
    }

    #[track_caller]
    pub fn succeed(&self, ranks: &[usize], order: &Order, values: &[usize]) {
        self.tell(ranks, order);
        self.expect(ranks, values);
    }

    /// Returns the errors' messages.
    #[track_caller]
    pub fn expect_error(&self, ranks: &[usize], kind: &str, at_fault: &[usize]) -> Vec<String> {
        let mut messages = Vec::new();
        for &rank in ranks {
            match self.answer(rank) {
                Err(error) if error.kind == kind && error.ranks == at_fault => {
                    messages.push(error.message);
                }
                other => panic!("rank {rank} of {}: {other:?}, not {kind} {at_fault:?}", self.name),
            }
        }
        messages
    }

    /// Waits for the end of a process, and returns its status.
    #[track_caller]
    pub fn wait(&mut self, rank: usize) -> Option<i32> {
        let (child, answers) = &mut self.ranks[rank];
        let end = answers.recv_timeout(PATIENCE);
        assert!(matches!(end, Err(RecvTimeoutError::Disconnected)), "rank {rank}: {end:?}");
        child.wait().unwrap().code()
    }

    pub fn kill(&mut self, rank: usize) {
        let child = &mut self.ranks[rank].0;
        child.kill().and_then(|()| child.wait()).unwrap();
    }

    /// Returns when it has stopped.
    pub fn stop(&self, rank: usize) {
        let id = self.ranks[rank].0.id();
        signal(id, libc::SIGSTOP);
        // SAFETY: the status may be null.
        assert!(unsafe { libc::waitpid(id as i32, std::ptr::null_mut(), libc::WUNTRACED) } > 0);
    }

    pub fn resume(&self, rank: usize) {
        signal(self.ranks[rank].0.id(), libc::SIGCONT);
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        (0..self.ranks.len()).for_each(|rank| self.kill(rank));
    }
}

pub fn signal(process: u32, signal: i32) {
    // SAFETY: it touches no memory.
    assert_eq!(unsafe { libc::kill(process as i32, signal) }, 0);
}

fn spawn(command: &mut Command) -> (Child, Receiver<Answer>) {
    // SAFETY: `prctl` is safe after a fork. A stopped rank would otherwise outlive a killed test.
    unsafe {
        command.pre_exec(|| {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            Ok(())
        })
    };
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(child.stdout.take().unwrap()).lines().map_while(Result::ok);
    let mut answers =
        lines.filter_map(|line| Some(serde_json::from_str(line.split_once(ANSWER)?.1).unwrap()));
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || answers.try_for_each(|answer| sender.send(answer)));
    (child, receiver)
}
