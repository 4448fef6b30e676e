//! Keeps a child of a rank, which inherits the rank's variables, from joining as that rank.
//!
//! A library cannot change the environment while other threads may read it, and Python's children
//! would not see the change. So a rank marks its own process, and a child looks at its ancestors.

use std::{env, ffi::OsString};

use rankwise_core::{Error, Rank, Result};

use crate::os::system;

/// With `RANK`, these say which rank of which job a process is.
const WITH_RANK: &[&str] =
    &["RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT", "RANKWISE_JOB", "TORCHELASTIC_RUN_ID"];
/// Without it, these count too.
const WITHOUT_RANK: &[&str] = &[
    "OMPI_COMM_WORLD_RANK",
    "OMPI_COMM_WORLD_SIZE",
    "PMIX_NAMESPACE",
    "PMI_RANK",
    "PMI_SIZE",
    "PMI_FD",
    "SLURM_PROCID",
    "SLURM_JOB_ID",
    "SLURM_STEP_ID",
    "JOB_COMPLETION_INDEX",
];

/// A digest of the variables that make a process one rank of one job.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct RankId(blake3::Hash);

impl RankId {
    pub fn from_env() -> Self {
        Self::new(|name| env::var_os(name))
    }

    fn new(variable: impl Fn(&str) -> Option<OsString>) -> Self {
        let has_rank = variable("RANK").is_some_and(|rank| !rank.is_empty());
        let mut hasher = blake3::Hasher::new();
        for name in WITH_RANK.iter().chain(if has_rank { &[] } else { WITHOUT_RANK }) {
            hasher.update(variable(name).unwrap_or_default().as_encoded_bytes()).update(&[0]);
        }
        Self(hasher.finalize())
    }

    /// Lets this process's descendants see that it is this rank, until it exits or calls `exec`.
    pub fn mark(self) {
        system::mark(&self.label());
    }

    /// The ancestor of this process that has joined as this rank.
    pub fn ancestor(self) -> Option<u32> {
        system::marked_ancestor(&self.label())
    }

    /// Fails if this rank, or else this newcomer, is an ancestor's.
    pub fn check(self, rank: Option<Rank>) -> Result<()> {
        let (who, more) = rank.map_or(("the newcomer".into(), "RANKWISE_JOIN=0, "), |rank| {
            (format!("rank {rank}"), "")
        });
        self.ancestor().map_or(Ok(()), |pid| {
            Err(Error::invalid(format!(
                "{who} is process {pid}, whose child this one is, and whose variables it has \
                 inherited; to work alone, set {more}RANK=0 and WORLD_SIZE=1 for it, or to join all the \
                 same, pass the rank to init"
            )))
        })
    }

    fn label(self) -> String {
        format!("rankwise-rank-{}-", &self.0.to_hex()[..32])
    }
}
