//! The flags that describe a simulated cluster.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    time::Duration,
};

use rankwise::sim::{Cluster, Fault, Topology};

use crate::cli::{Failure, Outcome, units};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// switch, hosts[:8], fat-tree[:32[:2]], fat-tree3[:16[:16]], dragonfly[:4[:8]], rail[:8[:32]], torus[:8x8x4], or a TOML file [default: switch]
    #[arg(long, value_name = "PRESET|FILE")]
    topology: Option<PathBuf>,
    /// The time that an empty message takes between two nearest hosts [default: 2us, or the topology's]
    #[arg(long, value_name = "TIME", value_parser = units::duration)]
    latency: Option<Duration>,
    /// The speed of a link between hosts and switches [default: 100Gbps, or the topology's]
    #[arg(long, value_name = "SPEED", value_parser = units::bandwidth)]
    bandwidth: Option<f64>,
    /// Like reorder, loss:1%, crash:3@10us or partition:0..3@1ms..2s; may be repeated
    #[arg(long, value_name = "SPEC")]
    fault: Vec<Fault>,
    /// How long a call may go without progress, in virtual time
    #[arg(long, value_name = "TIME", value_parser = units::duration, default_value = "10m")]
    timeout: Duration,
    /// Reduce in the one fixed order, as RANKWISE_REPRODUCIBLE has a real job do
    #[arg(long)]
    reproducible: bool,
    /// Choose algorithms by this table, as RANKWISE_TUNING has a real job do
    #[arg(long, value_name = "FILE")]
    tuning: Option<PathBuf>,
}

impl Arguments {
    pub fn topology(&self) -> Outcome<Topology> {
        let Some(path) = &self.topology else { return Ok(Topology::default()) };
        let text = path.to_string_lossy();
        // A word that is neither is more likely a mistyped preset than a missing file.
        if Topology::is_preset(&text) || !(path.exists() || text.contains(['.', '/'])) {
            return text
                .parse()
                .map_err(|error| Failure::Usage(format!("--topology {text}: {error}")));
        }
        Ok(Topology::load(path)?)
    }

    /// Ranks that are processes choose their algorithms themselves, by these.
    pub fn variables(&self) -> Vec<(&'static str, OsString)> {
        let tuning = self.tuning.iter().map(|path| path.canonicalize().unwrap_or(path.clone()));
        let tuning = tuning.map(|path| ("RANKWISE_TUNING", path.into()));
        tuning.chain(self.reproducible.then(|| ("RANKWISE_REPRODUCIBLE", "1".into()))).collect()
    }

    /// Whether `path` is the topology's file.
    pub fn is_read_from(&self, path: &Path) -> bool {
        let real = |path: &Path| path.canonicalize().ok();
        self.topology.as_deref().and_then(real).is_some_and(|own| Some(own) == real(path))
    }

    pub fn build(&self, ranks: usize) -> Outcome<Cluster> {
        // A mistyped variable would otherwise pass in silence.
        let _ = rankwise::Builder::from_env()?;
        let cluster = Cluster::new(ranks).topology(self.topology()?);
        let cluster = cluster.reproducible(self.reproducible).timeout(self.timeout);
        let cluster = self.latency.into_iter().fold(cluster, Cluster::latency);
        let cluster = self.bandwidth.into_iter().fold(cluster, Cluster::bandwidth);
        let cluster = self.tuning.iter().fold(cluster, Cluster::tuning);
        Ok(self.fault.iter().copied().fold(cluster, Cluster::fault))
    }
}
