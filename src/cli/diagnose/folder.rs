//! Finds the newest job's records among the files of a folder.

use std::{collections::BTreeMap, fs, path::Path};

use rankwise_core::{MAX_RANKS, Rank};
use rankwise_net::flight::{FORMAT, Group, Record};
use serde_json::Value;

/// Anything longer is not a record, and is not read into memory.
const MOST_FILE_BYTES: u64 = 256 << 20;

pub struct Folder {
    pub job: String,
    pub size: usize,
    pub records: BTreeMap<Rank, Record>,
    /// How many records are of earlier jobs.
    pub older: usize,
    /// The files that could not be used, and why.
    pub damaged: Vec<(String, String)>,
}

enum Problem {
    Damaged(String),
    Newer(u64),
}

impl<E: std::error::Error> From<E> for Problem {
    fn from(error: E) -> Self {
        Self::Damaged(error.to_string())
    }
}

impl Folder {
    pub fn read(path: &Path) -> Result<Self, String> {
        const ADVICE: &str = "name the folder that RANKWISE_FLIGHT_DIR named for the failed job";
        let shown = path.display();
        let entries = fs::read_dir(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let mut entries =
            entries.map_err(|error| format!("cannot read {shown}: {error}; {ADVICE}"))?;
        entries.sort_by_cached_key(fs::DirEntry::file_name);
        let (mut records, mut damaged) = (Vec::new(), Vec::new());
        for entry in entries {
            let name = entry.file_name().to_string_lossy().into_owned();
            if !(name.starts_with("rank-") && name.ends_with(".json")) {
                continue;
            }
            match read_record(&entry.path()) {
                Ok(record) => records.push(record),
                Err(Problem::Damaged(why)) => damaged.push((name, why)),
                // It may well be of the newest job, so a report without it could mislead.
                Err(Problem::Newer(format)) => {
                    return Err(format!(
                        "{name} in {shown} has format {format}, and this rankwise reads up to \
                         {FORMAT}; use the release that wrote it, or a later one"
                    ));
                }
            }
        }
        records.sort_by_key(|record| record.written_ms);
        let Some(job) = records.last().map(|newest| newest.job.clone()) else {
            return Err(match damaged.first() {
                Some((name, why)) => format!("no record in {shown} can be used; {name}: {why}"),
                None => format!("{shown} has no rank-N.json; {ADVICE}"),
            });
        };
        let older = records.extract_if(.., |at| at.job != job).count();
        // The job may have grown since some were written.
        let size = records.iter().map(|record| record.size).max().unwrap_or(0);
        let records = records.into_iter().map(|record| (record.rank, record)).collect();
        Ok(Self { job, size, records, older, damaged })
    }
}

fn read_record(path: &Path) -> Result<Record, Problem> {
    let damaged = |why: &str| Problem::Damaged(why.into());
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() || metadata.len() > MOST_FILE_BYTES {
        return Err(damaged("it is not a plain file of at most 256 MiB"));
    }
    let text = fs::read_to_string(path)?;
    let text = text.trim_start_matches('\u{feff}');
    // A later format may have other fields, so its number is looked at first.
    match serde_json::from_str::<Value>(text)?["format"].as_u64() {
        None | Some(0) => return Err(damaged("it has no format number")),
        Some(format) if format > FORMAT.into() => return Err(Problem::Newer(format)),
        Some(_) => {}
    }
    let record: Record = serde_json::from_str(text)?;
    let fits = record.size <= MAX_RANKS
        && record.rank < record.size
        && record.groups.iter().all(|group| fits_in(group, record.size));
    if fits { Ok(record) } else { Err(damaged("its ranks do not fit its size")) }
}

fn fits_in(group: &Group, size: usize) -> bool {
    let awaited = group.waits.iter().flat_map(|wait| &wait.ranks);
    let named = group.error.iter().flat_map(|error| &error.ranks);
    let mut ranks = group.members.iter().flatten().chain(awaited).chain(named);
    group.size <= size && ranks.all(|&rank| rank < size)
}
