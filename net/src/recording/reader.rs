//! Reads one rank's file.

use std::{fs, path::Path};

use rankwise_core::{Error, Rank, Result};
use serde::de::DeserializeOwned;

use super::format::{Checkpoint, Entry, FORMAT, Header, LABEL_BYTES, Label, MAGIC};

pub struct Recording {
    pub job: u64,
    pub rank: Rank,
    pub size: usize,
    pub tagged_credit: u32,
    /// What has come before the entries.
    pub start: Checkpoint,
    pub entries: Vec<Entry>,
}

impl Recording {
    pub fn read(path: &Path) -> Result<Self> {
        let parsed = fs::read(path).map_err(|error| error.to_string()).and_then(|all| parse(&all));
        parsed.map_err(|problem| Error::invalid(format!("cannot read {path:?}: {problem}")))
    }
}

fn parse(bytes: &[u8]) -> Result<Recording, String> {
    let (header, halves) = (bytes.split_at_checked(size_of::<Header>()))
        .filter(|(header, _)| header.starts_with(&MAGIC))
        .ok_or("it is no recording")?;
    let Header { format, job, rank, size, half_bytes, tagged_credit, .. } =
        bytemuck::pod_read_unaligned(header);
    let [format, rank, size, half_bytes, tagged_credit] =
        [format, rank, size, half_bytes, tagged_credit].map(u64::from_le);
    if format != FORMAT {
        return Err(format!("it has format {format}, and this release reads {FORMAT}; upgrade"));
    }
    let halves = halves
        .chunks(half_bytes.max(1) as usize)
        .take(2)
        .filter_map(|half| parse_half(half).transpose());
    let mut halves: Vec<_> = halves.collect::<Result<_, _>>()?;
    halves.sort_by_key(|(checkpoint, _)| checkpoint.lap);
    let whole = halves.into_iter().reduce(|(start, mut entries), (_, later)| {
        entries.extend(later);
        (start, entries)
    });
    let (start, entries) = whole.ok_or("it is empty")?;
    let (rank, size, tagged_credit) = (rank as Rank, size as usize, tagged_credit as u32);
    Ok(Recording { job, rank, size, tagged_credit, start, entries })
}

fn parse_half(mut half: &[u8]) -> Result<Option<(Checkpoint, Vec<Entry>)>, String> {
    let Some(checkpoint) = next(&mut half)? else { return Ok(None) };
    let entries = std::iter::from_fn(|| next(&mut half).transpose());
    Ok(Some((checkpoint, entries.collect::<Result<_, _>>()?)))
}

fn next<T: DeserializeOwned>(half: &mut &[u8]) -> Result<Option<T>, String> {
    let damaged = || String::from("it is damaged, or was cut short");
    let (own_label, rest) = match half.split_first_chunk::<LABEL_BYTES>() {
        Some((own_label, rest)) => (u64::from_le_bytes(*own_label), rest),
        None => return Err(damaged()),
    };
    if own_label == 0 {
        return Ok(None);
    }
    let (bytes, rest) = (rest.split_at_checked(own_label as u32 as usize))
        .filter(|(bytes, _)| {
            bytes.iter().copied().fold(Label::default(), Label::with).bits() == own_label
        })
        .ok_or_else(damaged)?;
    *half = rest;
    let unknown = |_| {
        String::from(
            "it has a call that this release does not know, or an algorithm that is not built in",
        )
    };
    postcard::from_bytes(bytes).map(Some).map_err(unknown)
}
