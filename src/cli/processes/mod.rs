//! Real processes as the ranks of a simulation or of a search. Those that go on at one virtual time run
//! together, and are heard in a fixed order.

mod activity;
mod arguments;
mod calls;
mod endings;
mod launcher;
mod link;
mod output;
mod process;
mod sites;
pub mod threads;
mod waiting;

use std::{
    ffi::OsString,
    mem,
    os::unix::net::UnixListener,
    time::{Duration, Instant},
};

use indicatif::ProgressBar;
use rankwise::{
    Error, ErrorKind,
    sim::{Cluster, Report},
};
use rankwise_core::{
    Rank, Result,
    runtime::{DetachedReply, Reply},
    types::Limits,
};
use rankwise_net::forwarding::protocol::{Answer, FromRank, Mode, ToRank};
use rankwise_sim::shared::{CallSite, Programs, Yield};

pub use self::arguments::{Arguments, Subject};
use self::{
    calls::Calls,
    endings::Loss,
    launcher::Launcher,
    output::Output,
    process::{Killing, Process},
    sites::Sites,
};
use crate::cli::{Failure, Outcome, memory, replay::Guide, report, units::show_bytes};

/// In virtual time, between two looks at a rank that is outside a call.
const LEAST_PAUSE: Duration = Duration::from_micros(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(1);
/// Once a rank is lost, one that stays outside a call for this long is ended, as a launcher would do.
const ABANDON_AFTER: Duration = Duration::from_millis(200);
/// A job is stopped when less memory than this is left.
const RESERVE_BYTES: f64 = 200e6;
const MEMORY_CHECK_INTERVAL: Duration = Duration::from_millis(200);
const KEPT_ERROR_BYTES: usize = 2048;

pub struct Processes {
    size: usize,
    ranks: Vec<RankState>,
    /// Only while ranks are joining.
    listener: Option<UnixListener>,
    hosts: Option<Vec<u64>>,
    sites: Sites,
    output: Output,
    losses: Vec<Loss>,
    /// How often a rank has been let go on.
    turns: u64,
    has_forked: bool,
    /// Several threads of one rank have started requests, in an order that is never varied.
    pub has_racing_threads: bool,
    /// Why the same command might give another run.
    pub irregularity: Option<String>,
    /// What has gone wrong here, and not in the program. It ends the run.
    failure: Option<Failure>,
    memory_checked_at: Instant,
    launcher: Launcher,
}

struct RankState {
    process: Process,
    calls: Calls,
    is_welcomed: bool,
    /// It has been let go on, and has yet to be heard.
    is_running: bool,
    /// A thread other than its first sleeps for long.
    has_timekeeper: bool,
    /// For how long it has been outside a call, and the job's turns at the last look.
    outside: Option<(Duration, u64)>,
    /// See [`FromRank::Problem`] and [`FromRank::MustCall`].
    problem: Option<(String, CallSite)>,
    must_call: Option<String>,
    is_mpi: bool,
    /// The end of its standard error.
    last_errors: Vec<u8>,
}

impl RankState {
    fn new(process: Process) -> Self {
        let (calls, is_welcomed, is_running, has_timekeeper, is_mpi) = Default::default();
        let (outside, problem, must_call, last_errors) = Default::default();
        Self {
            process,
            calls,
            is_welcomed,
            is_running,
            has_timekeeper,
            outside,
            problem,
            must_call,
            is_mpi,
            last_errors,
        }
    }
}

/// How a program is to be run.
pub struct Settings {
    pub ranks: usize,
    pub mode: Mode,
    /// Whether it is run many times. Only the last run's output is then shown.
    pub is_repeated: bool,
    pub variables: Vec<(&'static str, OsString)>,
}

impl Processes {
    pub fn new(arguments: &Arguments, settings: Settings, bar: &ProgressBar) -> Outcome<Self> {
        let Settings { ranks: size, mode, is_repeated, variables } = settings;
        // A mistyped setting is reported once, not by every rank.
        let _ = rankwise::Builder::from_env()?;
        let launcher = Launcher::new(arguments, size, mode, is_repeated, variables)?;
        if arguments.debug.is_some() {
            bar.finish_and_clear();
        }
        let (output, memory_checked_at) = (Output::new(bar.clone(), is_repeated), Instant::now());
        let (ranks, listener, hosts, sites, losses) = Default::default();
        let (turns, has_forked, has_racing_threads, irregularity, failure) = Default::default();
        Ok(Self {
            size,
            ranks,
            listener,
            hosts,
            sites,
            output,
            losses,
            turns,
            has_forked,
            has_racing_threads,
            irregularity,
            failure,
            memory_checked_at,
            launcher,
        })
    }

    /// Has all ranks come as far as joining, unless they are there. Returns `cluster` with their settings.
    pub fn prepare(&mut self, cluster: &Cluster) -> Outcome<Cluster> {
        self.hosts = cluster.hosts()?;
        if self.ranks.is_empty() || self.ranks.iter().any(|rank| rank.is_welcomed) {
            self.start()?;
        }
        let (hello, usual) =
            (self.ranks.iter().find_map(|rank| rank.process.hello), Limits::default());
        let (timeout, credit) =
            hello.map_or((usual.timeout, usual.tagged_credit), |it| (it.timeout, it.tagged_credit));
        let timeout = if timeout == usual.timeout { Duration::MAX } else { timeout };
        Ok(cluster.clone().adapted(timeout, credit))
    }

    /// Makes one run, in which the ranks that have a guide follow that.
    pub fn simulate(&mut self, cluster: &Cluster, guides: Vec<Guide>) -> Outcome<Report<()>> {
        let cluster = self.prepare(cluster)?;
        self.ranks.iter_mut().zip(guides).for_each(|(rank, guide)| rank.calls.guide = Some(guide));
        let mut report = cluster.run_programs(self)?;
        self.take_failure()?;
        report.results = self.results();
        let strayed = self
            .ranks
            .iter()
            .position(|it| it.calls.guide.as_ref().is_some_and(Guide::has_strayed));
        strayed.into_iter().for_each(|rank| {
            self.note_irregularity(format!(
                "rank {rank} has made other calls than in the recording"
            ))
        });
        Ok(report)
    }

    /// Has later runs start their processes afresh. Returns whether any run has had forks, which share what
    /// the program has done before, and so may each clean up the same thing.
    pub fn stop_forking(&mut self) -> Outcome<bool> {
        self.launcher.stop_forking();
        for rank in &mut self.ranks {
            rank.process.kill(Killing::ForGood)?;
            rank.is_welcomed = true;
        }
        Ok(mem::take(&mut self.has_forked))
    }

    /// Ends the ranks' output, and warns if runs may have differed by chance.
    pub fn finish_search(&mut self) -> Outcome {
        self.finish()?;
        if let Some(why) = &self.irregularity {
            report(&format!("runs may not be repeatable: {why}"));
        }
        Ok(())
    }

    fn take_failure(&mut self) -> Outcome {
        self.failure.take().map_or(Ok(()), Err)
    }

    /// Ends the ranks' output.
    pub fn finish(&mut self) -> Outcome {
        self.output.finish()?;
        self.take_failure()
    }

    fn start(&mut self) -> Outcome {
        self.output.forget();
        self.losses.clear();
        let (is_first, mut old) = (self.ranks.is_empty(), mem::take(&mut self.ranks).into_iter());
        for rank in 0..self.size {
            let mut fork = old.next().map(|old| old.process);
            fork.iter_mut().try_for_each(|process| process.kill(Killing::OnlyThisRun))?;
            let process = match fork.take_if(Process::restart) {
                Some(process) => process,
                None => self.spawn(rank)?,
            };
            self.ranks.push(RankState::new(process));
            if is_first && rank == 0 {
                self.check_fit()?;
            }
        }
        for rank in 0..self.size {
            self.output.bar.set_message(if is_first {
                format!("starting rank {rank}")
            } else {
                String::new()
            });
            self.await_hello(rank, false)?;
        }
        self.listener = None;
        self.has_forked |=
            self.ranks.iter().any(|rank| rank.process.hello.is_some_and(|it| it.is_fork));
        let is_idle = |rank: &RankState| {
            rank.process.hello.is_none() && rank.process.end.is_some_and(|end| end.is_success())
        };
        if self.ranks.iter().all(is_idle) {
            self.output.finish()?;
            let message = "no rank has called rankwise; for an MPI program add --mpi, and in PyTorch use the backend \"rankwise\"";
            return Err(Failure::Usage(message.into()));
        }
        Ok(())
    }

    fn spawn(&mut self, rank: Rank) -> Outcome<Process> {
        if self.listener.is_none() {
            self.listener = Some(self.launcher.listen()?);
        }
        self.launcher.spawn(rank)
    }

    /// Judges by what the first rank takes until it joins. A few ranks start together, which is quicker.
    fn check_fit(&mut self) -> Outcome {
        if self.size <= 8 {
            return Ok(());
        }
        self.await_hello(0, true)?;
        let each = activity::own_memory(self.ranks[0].process.pid());
        let remedy = format!("each rank takes {} to start, so use fewer", show_bytes(each));
        memory::require((each * (self.size as u64 - 1)) as f64 + RESERVE_BYTES, &remedy)
    }

    fn handle(&mut self, rank: Rank, message: FromRank) {
        let own = &mut self.ranks[rank];
        match message {
            FromRank::Command(forwarded) => {
                if !forwarded.attachments.is_empty() {
                    self.has_racing_threads |=
                        *own.calls.first_starter.get_or_insert(forwarded.thread)
                            != forwarded.thread;
                }
                own.calls.add(*forwarded, &mut self.sites, self.launcher.mode());
            }
            FromRank::Problem(problem, stack) => {
                own.problem.get_or_insert((problem, self.sites.number(stack)));
            }
            FromRank::MustCall(function) => (own.must_call, own.is_mpi) = (function, true),
            FromRank::Hello(_) | FromRank::Folded(_) | FromRank::Ended(_) => {}
        }
    }

    fn pass_output_on(&mut self, rank: Rank) -> Outcome {
        let own = &mut self.ranks[rank];
        own.last_errors.extend(&own.process.output[1]);
        own.last_errors.drain(..own.last_errors.len().saturating_sub(KEPT_ERROR_BYTES));
        let mut streams =
            (0..).zip(mem::take(&mut own.process.output)).filter(|(_, it)| !it.is_empty());
        Ok(streams.try_for_each(|(stream, bytes)| self.output.write(stream, bytes))?)
    }

    fn note_irregularity(&mut self, irregularity: String) {
        self.irregularity.get_or_insert(irregularity);
    }

    fn try_or_keep<T>(&mut self, work: impl FnOnce(&mut Self) -> Outcome<T>) -> Option<T> {
        let outcome = self.failure.is_none().then(|| work(self))?;
        outcome.map_err(|failure| self.failure = Some(failure)).ok()
    }

    fn check_memory(&mut self) -> Outcome {
        if self.memory_checked_at.elapsed() < MEMORY_CHECK_INTERVAL {
            return Ok(());
        }
        self.memory_checked_at = Instant::now();
        self.output.bar.set_message(format!("{} calls", self.turns));
        memory::require(RESERVE_BYTES, "").map_err(|_| {
            let used = self.ranks.iter().map(|rank| activity::own_memory(rank.process.pid())).sum();
            Failure::Job(format!(
                "memory has run out, with {} in the ranks; use fewer",
                show_bytes(used)
            ))
        })
    }

    /// Lets `rank` go on if `reply` ends a thread's command, and returns what it does next.
    fn advance(&mut self, rank: Rank, reply: Result<Reply>) -> Outcome<Yield> {
        self.check_memory()?;
        let own = &mut self.ranks[rank];
        if mem::take(&mut own.is_running) {
            self.await_calm(rank)?;
            return self.next_of(rank);
        }
        let answered = own.calls.threads.take_reply(reply);
        if let Some((time, turns)) = own.outside {
            self.await_return(rank, turns != self.turns, pause_after(time))?;
        } else if own.calls.has_threads
            && own.process.end.is_none()
            && self.receive(rank, Duration::ZERO)?
        {
            self.note_late_caller(rank);
        }
        let own = &mut self.ranks[rank];
        let message = match (mem::replace(&mut own.is_welcomed, true), answered) {
            (false, _) => ToRank::Welcome(self.hosts.clone()),
            (_, Some((thread, caller))) => {
                let (reply, workers) =
                    (caller.reply.unwrap_or(DetachedReply::Done), caller.workers);
                let results =
                    own.process.link.iter().flat_map(|link| link.take_results()).collect();
                own.calls.note_reply(&reply);
                ToRank::Answer(Answer { thread, reply, workers, results })
            }
            _ => return self.next_of(rank),
        };
        own.process.link.iter().for_each(|link| link.send(&message));
        self.turns += 1;
        // A loop of polls must be seen as one, or it would never count as stuck.
        if let ToRank::Answer(Answer {
            reply: DetachedReply::Pending | DetachedReply::Time(_),
            ..
        }) = message
        {
            self.await_calm(rank)?;
            return self.next_of(rank);
        }
        own.is_running = true;
        Ok(Yield::Running)
    }

    fn next_of(&mut self, rank: Rank) -> Outcome<Yield> {
        let own = &mut self.ranks[rank];
        let time = own.outside.take().map_or(Duration::ZERO, |(time, _)| time);
        let may_call =
            own.calls.has_threads && !matches!(self.launcher.mode(), Mode::Verify { .. });
        let (link, threads) = (own.process.link.as_ref(), &mut own.calls.threads);
        if let Some(next) = link.and_then(|link| threads.next_posted(link)) {
            return Ok(next);
        }
        if own.process.end.is_some() {
            self.pass_output_on(rank)?;
            return Ok(self.conclude_rank(rank));
        }
        if let Some(next) = link.and_then(|link| threads.next(link, may_call)) {
            return Ok(next);
        }
        if time > ABANDON_AFTER && !self.losses.is_empty() {
            let message = format!(
                "rank {rank} was ended, as it waits outside a call for a rank that is lost"
            );
            self.kill(rank, Error::new(ErrorKind::PeerLost, [rank], message));
            return Ok(Yield::Fail);
        }
        own.outside = Some((time + pause_after(time), self.turns));
        Ok(Yield::Outside(pause_after(time)))
    }
}

/// For a rank that has been outside a call for `time`.
fn pause_after(time: Duration) -> Duration {
    time.clamp(LEAST_PAUSE, LONGEST_PAUSE)
}

// SAFETY: a rank's threads keep what its command borrows until they take the reply, or the next run begins.
unsafe impl Programs for Processes {
    fn resume(&mut self, rank: Rank, reply: Result<Reply>) -> Yield {
        self.try_or_keep(|own| own.advance(rank, reply)).unwrap_or(Yield::Fail)
    }

    fn kill(&mut self, rank: Rank, cause: Error) {
        self.losses.push(Loss { rank, problem: cause.to_string(), cause: Some(cause) });
        self.try_or_keep(|own| {
            let RankState { process, is_welcomed, is_running, .. } = &mut own.ranks[rank];
            *is_welcomed = true;
            process.kill(match (own.launcher.is_debugged(rank), *is_running) {
                (true, _) => Killing::ByTheUser,
                (_, true) => Killing::ForGood,
                _ => Killing::OnlyThisRun,
            })?;
            // How far it has come since it was last heard is a matter of chance.
            if *is_running { Ok(()) } else { own.pass_output_on(rank) }
        });
    }

    fn late_callers(&mut self) -> Vec<Rank> {
        self.try_or_keep(Self::await_late_callers).unwrap_or_default()
    }

    fn locate(&self, site: CallSite) -> Option<String> {
        self.sites.locate(site)
    }
}
