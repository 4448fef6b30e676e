//! Reads a [`Builder`]'s settings from environment variables.

use std::{env, str::FromStr, time::Duration};

use rankwise_core::{Error, Result};

use crate::Builder;

const OWN_VARIABLES: &str = "RANKWISE_ALGORITHM, RANKWISE_CHECKSUM, RANKWISE_FLIGHT_DIR, RANKWISE_REPRODUCIBLE, RANKWISE_TIMEOUT, RANKWISE_TRANSPORT";

impl Builder {
    /// The defaults, changed by `RANK`, `WORLD_SIZE`, `MASTER_ADDR`, `MASTER_PORT` and the
    /// `RANKWISE_` variables. One that is empty counts as unset.
    pub fn from_env() -> Result<Self> {
        env::vars_os().try_fold(Self::new(), |builder, (name, value)| {
            let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
            match value.trim() {
                "" => Ok(builder),
                value => (builder.with_variable(&name, value))
                    .map_err(|problem| Error::invalid(format!("{name}: {problem}"))),
            }
        })
    }

    fn with_variable(self, name: &str, value: &str) -> Result<Self> {
        Ok(match name {
            "RANK" => self.rank(parse(value, "a whole number, counted from 0")?),
            "WORLD_SIZE" => self.size(parse(value, "a whole number")?),
            "MASTER_ADDR" => self.master_addr(value),
            "MASTER_PORT" => self.master_port(parse(value, "a port, from 1 to 65535")?),
            "RANKWISE_TRANSPORT" => self.transport(value.parse()?),
            "RANKWISE_TIMEOUT" => {
                match *parse::<humantime::Duration>(value, "a time, like 2s or 10m")? {
                    Duration::ZERO => return Err(Error::invalid("it must be more than zero")),
                    timeout => self.timeout(timeout),
                }
            }
            "RANKWISE_REPRODUCIBLE" => self.reproducible(parse_switch(value)?),
            "RANKWISE_CHECKSUM" => self.checksum(parse_switch(value)?),
            "RANKWISE_FLIGHT_DIR" => self.flight_dir(value),
            "RANKWISE_ALGORITHM" => {
                let mut builder = self;
                builder.preferences.overlay(&value.parse()?);
                builder
            }
            _ if name.starts_with("RANKWISE_") => {
                return Err(Error::invalid(format!("no such setting; there are {OWN_VARIABLES}")));
            }
            _ => self,
        })
    }
}

fn parse_switch(value: &str) -> Result<bool> {
    match value {
        "1" | "true" => Ok(true),
        "0" | "false" => Ok(false),
        _ => Err(Error::invalid(format!("{value:?} is not 1, true, 0 or false"))),
    }
}

fn parse<T: FromStr>(value: &str, expected: &str) -> Result<T> {
    value.parse().map_err(|_| Error::invalid(format!("{value:?} is not {expected}")))
}
