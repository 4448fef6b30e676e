//! Finds the files of one job.

use std::{fs, path::Path};

use rankwise::Error;
use rankwise_core::MAX_RANKS;
use rankwise_net::recording::{Recording, format::file_name};

use crate::cli::{Failure, Outcome, memory};

/// Measured, and rounded up.
const MEMORY_PER_BYTE: f64 = 25.0;

/// Those of the job that has begun last. A world of one counts only if there is no other, as it may be a helper's.
pub fn read(folder: &Path) -> Outcome<Vec<Recording>> {
    let files = fs::read_dir(folder)
        .map_err(|error| Failure::Usage(format!("cannot read {folder:?}: {error}")))?;
    let jobs = files.flatten().filter_map(|file| {
        let name = file.file_name().into_string().ok()?;
        let size: usize = name.strip_suffix(".calls")?.rsplit_once("-of-")?.1.parse().ok()?;
        let metadata = file.metadata().ok().filter(|_| (1..=MAX_RANKS).contains(&size))?;
        Some((size > 1, metadata.modified().ok(), size))
    });
    let (.., size) = jobs.max().ok_or_else(|| {
        Failure::Usage(format!(
            "{folder:?} has no recording; make one with `rankwise run --record`"
        ))
    })?;
    let paths = Vec::from_iter((0..size).map(|rank| folder.join(file_name(rank, size))));
    let missing = Vec::from_iter((0..size).filter(|&rank| !paths[rank].exists()));
    if !missing.is_empty() {
        let missing = Error::name_ranks(&missing);
        return Err(Failure::Usage(format!(
            "{folder:?} lacks {missing} of {size}; copy the files of all hosts into it"
        )));
    }
    let bytes: u64 = paths.iter().filter_map(|path| Some(fs::metadata(path).ok()?.len())).sum();
    memory::require(bytes as f64 * MEMORY_PER_BYTE, "record with a smaller RANKWISE_RECORD_BYTES")?;
    let all: Vec<_> = paths.iter().map(|path| Recording::read(path)).collect::<Result<_, _>>()?;
    let is_odd = |(rank, own): &(usize, &Recording)| {
        (own.job, own.rank, own.size) != (all[0].job, *rank, size)
    };
    match all.iter().enumerate().find(is_odd) {
        Some((rank, _)) => Err(Failure::Usage(format!(
            "{:?} is not rank {rank} of the same job as the others",
            paths[rank]
        ))),
        None => Ok(all),
    }
}
