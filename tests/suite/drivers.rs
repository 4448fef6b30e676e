//! Runs a program on the simulator, and on threads joined by each channel.

use std::{fmt::Debug, time::Duration};

use rankwise::{
    Algorithm, Builder, Communicator, ErrorKind, Result,
    sim::{Cluster, Fault},
};
use rankwise_core::types::Limits;

use crate::{
    channels,
    port::{Port, on_threads},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Driver {
    Sim,
    /// The simulator, with links that carry bytes.
    Stream,
    Real(&'static str),
}

pub const TCP: Driver = Driver::Real("tcp");

pub fn real_drivers() -> impl Iterator<Item = Driver> {
    channels::all().map(Driver::Real)
}

pub fn drivers() -> impl Iterator<Item = Driver> {
    [Driver::Sim].into_iter().chain(real_drivers())
}

#[derive(Clone, Copy, Debug)]
pub struct Job {
    pub ranks: usize,
    pub algorithm: Option<&'static Algorithm>,
    pub limits: Limits,
    pub socket_buffer_bytes: Option<usize>,
}

impl Job {
    pub fn of(ranks: usize) -> Self {
        let limits = Limits { timeout: Duration::from_secs(60), ..Limits::default() };
        Self { ranks, algorithm: None, limits, socket_buffer_bytes: None }
    }

    pub fn using(self, algorithm: &'static Algorithm) -> Self {
        Self { algorithm: Some(algorithm), ..self }
    }

    pub fn timeout(self, timeout: Duration) -> Self {
        Self { limits: Limits { timeout, ..self.limits }, ..self }
    }

    /// Limits so tight that a few hundred bytes meet slicing, grants and exhausted credit.
    pub fn cramped(self) -> Self {
        Self {
            limits: Limits {
                slice_bytes: 64,
                window: 2,
                eager_bytes: 40,
                credits: 2,
                ..self.limits
            },
            ..self
        }
    }

    pub fn run<T: Send>(
        &self,
        driver: Driver,
        program: impl Fn(&Communicator) -> Result<T> + Sync,
    ) -> Vec<Result<T>> {
        let Driver::Real(channel) = driver else {
            let fault = if driver == Driver::Sim { Fault::Reorder } else { Fault::Stream };
            let cluster = Cluster::new(self.ranks).limits(self.limits).fault(fault);
            return self
                .algorithm
                .into_iter()
                .fold(cluster, Cluster::algorithm)
                .run(program)
                .results;
        };
        let port = Port::reserve();
        on_threads(self.ranks, |rank| {
            let builder = port.builder(rank, self.ranks).limits(self.limits);
            let mut settings = channels::settings(channel).into_iter();
            let builder =
                settings.try_fold(builder, |it, (name, value)| it.setting(name, &value))?;
            // The smallest rings, so that they fill and wrap.
            let is_tight = self.socket_buffer_bytes.is_some() || self.limits.credits < 8;
            let builder =
                if is_tight { builder.shm_bytes(self.ranks * (24 << 10)) } else { builder };
            let builder =
                self.socket_buffer_bytes.into_iter().fold(builder, Builder::socket_buffer_bytes);
            program(&self.algorithm.into_iter().fold(builder, Builder::algorithm).init()?)
        })
    }

    /// Each rank's result, which must be a success, and the same on every driver.
    pub fn everywhere<T: Send + Debug + PartialEq>(
        &self,
        program: impl Fn(&Communicator) -> Result<T> + Sync,
    ) -> Vec<T> {
        let on = |driver| {
            let results: Result<Vec<T>> = self.run(driver, &program).into_iter().collect();
            results.unwrap_or_else(|error| panic!("{self:?} on {driver:?}: {error:?}"))
        };
        let simulated = on(Driver::Sim);
        for driver in [Driver::Stream].into_iter().chain(real_drivers()) {
            assert!(on(driver) == simulated, "{self:?}: {driver:?} and the simulator disagree");
        }
        simulated
    }
}

/// The kind of a result's error, and the ranks that it names.
pub fn blame<T>(result: &Result<T>) -> Option<(ErrorKind, &[usize])> {
    result.as_ref().err().map(|error| (error.kind(), error.ranks()))
}

pub fn message<T>(result: &Result<T>) -> String {
    result.as_ref().err().map(ToString::to_string).unwrap_or_default()
}

pub fn bits(values: &[f32]) -> Vec<u32> {
    values.iter().map(|value| value.to_bits()).collect()
}
