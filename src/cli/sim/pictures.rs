//! The flags for pictures of a simulation.

use std::path::PathBuf;

use rankwise::sim::Report;

use crate::cli::{Failure, Outcome, output::Output};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Write every call and message as a trace for ui.perfetto.dev
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Draw a timeline
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
}

pub struct Pictures {
    perfetto: Option<Output>,
    plot: Option<Output>,
}

impl Arguments {
    pub fn are_wanted(&self) -> bool {
        self.trace.is_some() || self.plot.is_some()
    }

    pub fn check(&self) -> Outcome<Pictures> {
        if self.trace.is_some() && self.trace == self.plot {
            return Err(Failure::Usage("--trace and --plot need a file each".into()));
        }
        let perfetto = Output::optional("trace", self.trace.as_deref())?;
        Ok(Pictures { perfetto, plot: Output::optional("plot", self.plot.as_deref())? })
    }
}

impl Pictures {
    pub fn write(&self, report: &Report<()>) -> Outcome {
        let Some(trace) = &report.trace else { return Ok(()) };
        self.plot.iter().try_for_each(|output| output.fill(|file| trace.write_svg(file)))?;
        self.perfetto.iter().try_for_each(|output| output.fill(|file| trace.write_perfetto(file)))
    }
}
