//! Starts the process of a rank, and those that replace it.

use std::{env, io, os::fd::OwnedFd, path::PathBuf, process::Command};

use tempfile::TempDir;

use super::{
    Job, cannot_start, process,
    process::{FileLimit, Setup},
    rank_command,
    ranks::Ranks,
    relay::Channels,
};
use crate::cli::Outcome;

/// Two for a rank's output, and two by which its process group dies with the launcher.
const FILES_PER_RANK: usize = 4;
/// The launcher's copies of the first two, for a replacement.
const FILES_TO_RESPAWN: usize = 2;

pub struct Starter<'a> {
    job: &'a Job,
    template: &'a Command,
    port: u16,
    identity: Vec<(&'static str, String)>,
    cores: Option<Vec<usize>>,
    file_limit: FileLimit,
    /// A job that leaves no descriptors to spare still runs, and writes its output directly.
    has_files: bool,
    /// Each rank's standard output and error, if it may be replaced.
    outputs: Vec<[OwnedFd; 2]>,
    /// For each newcomer, the rank whose variables, cores and output it has.
    replaced: Vec<usize>,
    /// Where a newcomer makes a file once it has been admitted.
    admissions: Option<TempDir>,
}

impl<'a> Starter<'a> {
    pub fn new(job: &'a Job, template: &'a Command, port: u16) -> io::Result<Self> {
        let (file_limit, respawns) = (FileLimit::raise(), job.respawns > 0);
        let files_per_rank = FILES_PER_RANK + if respawns { FILES_TO_RESPAWN } else { 0 };
        Ok(Self {
            job,
            template,
            port,
            identity: identity()?,
            cores: process::cores().filter(|cores| job.binds_cores && cores.len() >= job.ranks),
            file_limit,
            has_files: file_limit.allows(files_per_rank * job.ranks),
            outputs: Vec::new(),
            replaced: Vec::new(),
            admissions: respawns.then(TempDir::new).transpose()?,
        })
    }

    pub fn start(&mut self, rank: usize, channels: &mut Channels, ranks: &mut Ranks) -> Outcome {
        let outputs = self.has_files.then(|| channels.open()).transpose()?;
        if let Some(outputs) = outputs.as_ref().filter(|_| self.job.respawns > 0) {
            self.outputs.push(copies(outputs)?);
        }
        let mut command = rank_command(self.template, rank, self.job.ranks, self.port);
        // Should a newcomer have started this launcher, these ranks are none.
        command.env_remove("RANKWISE_JOIN");
        self.spawn(command, rank, outputs, ranks)
            .map_err(|error| cannot_start(self.template, &error))
    }

    /// Starts a newcomer for the `nth` process, unless there have been enough. Returns whether it has.
    pub fn replace(&mut self, nth: usize, ranks: &mut Ranks) -> io::Result<bool> {
        if self.replaced.len() >= self.job.respawns {
            return Ok(false);
        }
        let rank = self.rank_of(nth);
        let mut command = rank_command(self.template, rank, self.job.ranks, self.port);
        let file = self.admission_file(self.job.ranks + self.replaced.len());
        command.env("RANKWISE_JOIN", "1").envs(file.map(|file| ("RANKWISE_ADMISSION_FILE", file)));
        self.spawn(command, rank, self.outputs.get(rank).map(copies).transpose()?, ranks)?;
        self.replaced.push(rank);
        Ok(true)
    }

    /// Whether the `nth` process is one of the job's first, or has been admitted.
    pub fn is_member(&self, nth: usize) -> bool {
        nth < self.job.ranks || self.admission_file(nth).is_some_and(|file| file.exists())
    }

    /// For people.
    pub fn name(&self, nth: usize) -> String {
        let kind = if nth < self.job.ranks { "" } else { "the replacement of " };
        format!("{kind}rank {}", self.rank_of(nth))
    }

    fn rank_of(&self, nth: usize) -> usize {
        nth.checked_sub(self.job.ranks).map_or(nth, |newcomer| self.replaced[newcomer])
    }

    fn admission_file(&self, nth: usize) -> Option<PathBuf> {
        Some(self.admissions.as_ref()?.path().join(nth.to_string()))
    }

    fn spawn(
        &self,
        mut command: Command,
        rank: usize,
        outputs: Option<[OwnedFd; 2]>,
        ranks: &mut Ranks,
    ) -> io::Result<()> {
        command.envs(self.identity.clone());
        if let Some([output, error]) = outputs {
            command.stdout(output).stderr(error);
        }
        let setup = Setup {
            cores: self
                .cores
                .as_ref()
                .and_then(|all| all.chunks(all.len() / self.job.ranks).nth(rank)),
            file_limit: self.file_limit,
            // Only the process group that a shell puts in the foreground may read its terminal.
            has_own_group: rank > 0 || !super::terminal::is_standard_input(),
            has_files: self.has_files,
        };
        ranks.spawn(command, &setup)
    }
}

fn copies([output, error]: &[OwnedFd; 2]) -> io::Result<[OwnedFd; 2]> {
    Ok([output.try_clone()?, error.try_clone()?])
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
