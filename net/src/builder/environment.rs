//! Reads a [`Builder`]'s settings from environment variables.

use std::{env, ops::RangeInclusive, time::Duration};

use rankwise_core::{Error, Result};
use rankwise_settings::units;

use super::Builder;
use crate::{
    bootstrap::{Launcher, PORT_RANGE, RankId, is_port_range},
    forwarding,
    os::environment::{number, parse, text},
    recording,
};

const JOINING_VARIABLES: [&str; 4] = ["RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"];
const OWN_VARIABLES: &str = "RANKWISE_ALGORITHM, RANKWISE_CHECKSUM, RANKWISE_DETECT_DEADLOCKS, RANKWISE_ENCRYPT, \
    RANKWISE_FLIGHT_DIR, RANKWISE_INTERFACE, RANKWISE_JOB, RANKWISE_JOIN, RANKWISE_MPI_LIBRARY, RANKWISE_PORTS, RANKWISE_RECORD, \
    RANKWISE_RECORD_BYTES, RANKWISE_REPLAY, RANKWISE_REPRODUCIBLE, RANKWISE_SHM_BYTES, RANKWISE_TIMEOUT, RANKWISE_TOKEN, \
    RANKWISE_TRANSPORT, RANKWISE_TUNING";

impl Builder {
    /// The defaults, changed by `RANK`, `WORLD_SIZE`, `MASTER_ADDR`, `MASTER_PORT` and the
    /// `RANKWISE_` variables, and by those of torchrun, `mpiexec`, `mpirun`, `srun` and Kubernetes.
    /// One that is empty counts as unset.
    pub fn from_env() -> Result<Self> {
        let mut builder = Self::new();
        builder.joining.launcher = Launcher::detect().transpose();
        if text("TORCHELASTIC_USE_AGENT_STORE").is_some_and(|value| value == "True") {
            builder.joining.torch_store_port = number("MASTER_PORT").ok().flatten();
            builder.joining.torch_is_on_one_host =
                text("LOCAL_WORLD_SIZE").is_some_and(|here| Some(here) == text("WORLD_SIZE"));
        }
        for (name, value) in env::vars_os() {
            let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
            let is_ours = name.starts_with("RANKWISE_") || JOINING_VARIABLES.contains(&&*name);
            if is_ours && !describes_a_service(&name, &value) {
                builder = builder.setting(&name, &value)?;
            }
        }
        // It counts for more than `RANK`, wherever that stands.
        builder = builder.setting("RANKWISE_JOIN", &text("RANKWISE_JOIN").unwrap_or_default())?;
        builder.joining.rank_id = builder.is_launched().then(RankId::from_env);
        builder.joining.is_explicit = false;
        builder.simulator = forwarding::invitation()?;
        Ok(builder)
    }

    /// Acts as if the variable `name` had this `value`.
    #[doc(hidden)]
    pub fn setting(self, name: &str, value: &str) -> Result<Self> {
        match value.trim() {
            "" => Ok(self),
            value => (self.with_variable(name, value))
                .map_err(|problem| Error::invalid(format!("{name}: {problem}"))),
        }
    }

    fn with_variable(self, name: &str, value: &str) -> Result<Self> {
        Ok(match name {
            "RANK" => self.rank(parse(value, "a whole number, counted from 0")?),
            "WORLD_SIZE" => self.size(parse(value, "a whole number")?),
            "MASTER_ADDR" => self.master_addr(value),
            "MASTER_PORT" => self.master_port(parse(value, "a port, from 1 to 65535")?),
            "RANKWISE_JOB" => self.job(value),
            "RANKWISE_JOIN" => self.newcomer(parse_switch(value)?),
            // For the launcher.
            "RANKWISE_ADMISSION_FILE" => Self { admission_file: Some(value.into()), ..self },
            "RANKWISE_TOKEN" => self.token(value),
            "RANKWISE_ENCRYPT" => self.encrypt(parse_switch(value)?),
            "RANKWISE_INTERFACE" => self.interface(value),
            "RANKWISE_PORTS" => self.ports(parse_ports(value)?),
            "RANKWISE_TRANSPORT" => self.transport(value.parse()?),
            "RANKWISE_TIMEOUT" => {
                let problem =
                    |_| Error::invalid(format!("{value:?} is not a time, like 2s or 10m"));
                match units::duration(value).map_err(problem)? {
                    Duration::ZERO => return Err(Error::invalid("it must be more than zero")),
                    timeout => self.timeout(timeout),
                }
            }
            "RANKWISE_REPRODUCIBLE" => self.reproducible(parse_switch(value)?),
            "RANKWISE_SHM_BYTES" => self.shm_bytes(units::bytes(value).map_err(Error::invalid)?),
            "RANKWISE_CHECKSUM" => self.checksum(parse_switch(value)?),
            "RANKWISE_DETECT_DEADLOCKS" => self.detect_deadlocks(parse_switch(value)?),
            "RANKWISE_FLIGHT_DIR" => self.flight_dir(value),
            "RANKWISE_RECORD" => self.record(value),
            "RANKWISE_RECORD_BYTES" => match units::bytes(value).map_err(Error::invalid)? {
                bytes if recording::ALLOWED_BYTES.contains(&bytes) => {
                    Self { record_bytes: Some(bytes), ..self }
                }
                _ => return Err(Error::invalid("it must be from 4 KiB to 64 GiB")),
            },
            "RANKWISE_TUNING" => {
                let builder = self.tuning(value);
                builder.tuning.clone().transpose()?;
                builder
            }
            "RANKWISE_ALGORITHM" => {
                let mut builder = self;
                builder.preferences.overlay(&value.parse()?);
                builder
            }
            // For the command, and for the simulator's hunts.
            "RANKWISE_MPI_LIBRARY" | "RANKWISE_REPLAY" | forwarding::protocol::VARIABLE => self,
            _ => {
                let names = format!("{}, {OWN_VARIABLES}", JOINING_VARIABLES.join(", "));
                return Err(Error::invalid(format!("no such setting; there are {names}")));
            }
        })
    }
}

/// Whether this is one of the variables that Kubernetes sets for each Service, under its name.
fn describes_a_service(name: &str, value: &str) -> bool {
    let is_protocol = |word: &str| ["TCP", "UDP", "SCTP"].contains(&&*word.to_ascii_uppercase());
    let words: Vec<&str> = name.split('_').collect();
    (1..words.len()).any(|suffix| match words[suffix..] {
        ["SERVICE", "HOST"] | ["SERVICE", "PORT", ..] => true,
        // Only its value tells this from `MASTER_PORT`, or from a misspelt `RANKWISE_PORTS`.
        ["PORT"] => value.split_once("://").is_some_and(|(scheme, _)| is_protocol(scheme)),
        ["PORT", port, protocol] | ["PORT", port, protocol, "PROTO" | "PORT" | "ADDR"] => {
            port.parse::<u16>().is_ok() && is_protocol(protocol)
        }
        _ => false,
    })
}

fn parse_switch(value: &str) -> Result<bool> {
    match value {
        "1" | "true" => Ok(true),
        "0" | "false" => Ok(false),
        _ => Err(Error::invalid(format!("{value:?} is not 1, true, 0 or false"))),
    }
}

fn parse_ports(value: &str) -> Result<RangeInclusive<u16>> {
    let (first, last) = value.split_once('-').unwrap_or((value, value));
    let ports = first.parse().and_then(|first| Ok(first..=last.parse()?));
    (ports.ok().filter(is_port_range))
        .ok_or_else(|| Error::invalid(format!("{value:?} is not {PORT_RANGE}")))
}
