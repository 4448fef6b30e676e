//! The flight record: what a rank was doing when something failed, as a file of JSON.

use std::{
    fs, io,
    path::PathBuf,
    time::{SystemTime, UNIX_EPOCH},
};

use rankwise_core::{Rank, proto::GroupRecord};
use serde::{Deserialize, Serialize};

/// Goes up whenever a reader of the last format could misread a record.
pub const FORMAT: u32 = 1;
/// How many groups a record keeps that have failed and been dropped, the latest first.
const MOST_DROPPED_GROUPS: usize = 64;

/// One rank's record. All ranks in it have the job's numbers, but see [`Self::has_job_numbers`].
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Record {
    /// See [`FORMAT`].
    pub format: u32,
    /// Tells this job's records from older ones in the same folder.
    pub job: String,
    /// Whose it is.
    pub rank: Rank,
    /// How many ranks the job has had.
    pub size: usize,
    /// When it was written, in milliseconds since 1970.
    pub written_ms: u64,
    /// Whether the ranks in its texts have the job's numbers too, and not their group's as they once had.
    #[serde(default)]
    pub has_job_numbers: bool,
    /// The groups that the rank was in.
    pub groups: Vec<Group>,
}

/// One group, as one rank saw it.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Group {
    /// The same on all members; `"0"` is the whole job.
    pub id: String,
    /// What the rank had named it.
    pub name: Option<String>,
    /// How many members it has.
    pub size: usize,
    /// Who they are, unless they are the job's first `size` ranks in order.
    pub members: Option<Vec<Rank>>,
    /// How many collective calls the rank had begun in it.
    pub calls_made: u64,
    /// The last of those, oldest first.
    pub last_calls: Vec<Call>,
    /// What had not ended.
    pub waits: Vec<Wait>,
    /// Why it failed, if it did.
    pub error: Option<Failure>,
}

/// A collective call.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Call {
    /// How many came before it.
    pub number: u64,
    /// Its collective, type, length, operator, root and algorithm.
    pub what: String,
}

/// A call, send or receive that had not ended.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Wait {
    /// Its number, if it is a collective call.
    pub call: Option<u64>,
    /// What it is.
    pub what: String,
    /// Whom it was waiting for.
    pub ranks: Vec<Rank>,
    /// Where the program made it, if that is known.
    pub site: Option<String>,
}

/// An error.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Failure {
    /// The name of its `ErrorKind`.
    pub kind: String,
    /// The ranks at fault.
    pub ranks: Vec<Rank>,
    /// Its text.
    pub message: String,
}

/// Where one rank writes its record.
#[derive(Debug)]
pub(crate) struct Recorder {
    pub folder: PathBuf,
    pub job: u64,
    pub rank: Rank,
    /// The groups that had failed at the last write. The program may have dropped them since.
    pub failed: Vec<Group>,
}

impl Recorder {
    /// Replaces this rank's file in one step, so that a rank which is killed leaves no half of one.
    pub fn write(&mut self, size: usize, current: &[GroupRecord]) -> io::Result<PathBuf> {
        let mut groups: Vec<Group> = current.iter().map(Group::from).collect();
        self.failed.retain(|earlier| groups.iter().all(|group| group.id != earlier.id));
        groups.extend(self.failed.drain(..).take(MOST_DROPPED_GROUPS));
        self.failed = groups.iter().filter(|group| group.error.is_some()).cloned().collect();
        let since_1970 = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let record = Record {
            format: FORMAT,
            job: format!("{:016x}", self.job),
            rank: self.rank,
            size,
            written_ms: since_1970.as_millis() as u64,
            has_job_numbers: true,
            groups,
        };
        let path = self.folder.join(format!("rank-{}.json", self.rank));
        let draft = path.with_extension("partial");
        fs::write(&draft, serde_json::to_vec_pretty(&record)?)?;
        fs::rename(&draft, &path).map(|()| path)
    }
}

impl From<&GroupRecord> for Group {
    fn from(record: &GroupRecord) -> Self {
        let (members, size) = (&record.members, record.members.size());
        let calls = record.last_calls.iter().map(|(number, signature)| Call {
            number: *number,
            what: signature.map_or("a call with wrong arguments".into(), |call| call.to_string()),
        });
        let waits = record.waits.iter().map(|wait| Wait {
            call: wait.call,
            what: wait.what.clone(),
            ranks: members.all_in_job(wait.peers.iter().copied()),
            site: wait.options.site.as_deref().map(Into::into),
        });
        Self {
            id: format!("{:x}", record.group.0),
            name: record.name.clone(),
            size,
            members: members
                .is_renumbered()
                .then(|| (0..size).map(|rank| members.in_job(rank)).collect()),
            calls_made: record.calls_made,
            last_calls: calls.collect(),
            waits: waits.collect(),
            error: record.error.as_ref().map(|error| Failure {
                kind: format!("{:?}", error.kind()),
                ranks: error.job_ranks().to_vec(),
                message: error.to_string(),
            }),
        }
    }
}
