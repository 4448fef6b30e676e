use std::{str::FromStr, time::Duration};

use rankwise_core::Error;

/// Bad luck to inject into a simulation. Whatever is random in it comes from the seed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// Delays each frame by up to this long, keeping the order within each link. `jitter:5us`
    Jitter(Duration),
    /// Delays frames so that they overtake each other, even within one link. `reorder`
    Reorder,
    /// Kills a rank, unless it has finished by then. `crash:3@10us`
    Crash {
        /// Which.
        rank: usize,
        /// When, in virtual time.
        at: Duration,
    },
}

impl FromStr for Fault {
    type Err = Error;

    fn from_str(spec: &str) -> Result<Self, Error> {
        let time = |text: &str| humantime::parse_duration(text.trim()).ok();
        let fault = match spec.trim().split_once(':') {
            None => (spec.trim() == "reorder").then_some(Self::Reorder),
            Some(("jitter", most)) => time(most).map(Self::Jitter),
            Some(("crash", victim)) => victim.split_once('@').and_then(|(rank, at)| {
                Some(Self::Crash { rank: rank.trim().parse().ok()?, at: time(at)? })
            }),
            Some(_) => None,
        };
        fault.ok_or_else(|| {
            Error::invalid("a fault is reorder, jitter:TIME or crash:RANK@TIME, like crash:3@10us")
        })
    }
}
