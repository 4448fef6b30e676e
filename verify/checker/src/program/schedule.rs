//! The choices that tell one run from another.

use std::{collections::BTreeMap, fmt, str::FromStr};

use rankwise_core::{Error, Rank};

/// One of the steps of a rank, counted from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StepId {
    pub rank: Rank,
    pub index: usize,
}

/// What can happen at a choice point. An `item` is an index into what is waited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Choice {
    /// A receive or a probe matches the next message of that member.
    From(u32),
    /// A receive is cancelled.
    Withdraw,
    /// A poll finds nothing.
    Pending,
    Complete {
        item: u32,
    },
    /// A non-blocking probe sees the next message of a member.
    See {
        item: u32,
        from: u32,
    },
    /// A request ends in the failure that this rank of the job has caused.
    Fail {
        item: u32,
        origin: u32,
    },
    Live,
    /// An agreement that the rank has voted in may or may not find it lost.
    Crash {
        is_noticed: bool,
    },
}

impl Choice {
    pub fn item(self) -> Option<usize> {
        match self {
            Self::Complete { item } | Self::See { item, .. } | Self::Fail { item, .. } => {
                Some(item as usize)
            }
            _ => None,
        }
    }
}

/// The choices in which a run differs from the plainest, by the steps at which they are made.
///
/// As text it is a list like `1.4=from2,0.7=pending`. A story has the same marks in brackets.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Schedule(pub(super) BTreeMap<StepId, Choice>);

/// The text of a schedule without marks.
const PLAIN: &str = "plain";

impl Schedule {
    pub(super) fn of_story(story: &str) -> Self {
        let marks =
            story.lines().filter_map(|line| line.trim_end().strip_suffix(']')?.rsplit_once('['));
        Self(marks.filter_map(|(_, mark)| parse_mark(mark)).collect())
    }
}

pub(super) fn show_mark(StepId { rank, index }: StepId, choice: Choice) -> String {
    let choice = match choice {
        Choice::From(member) => format!("from{member}"),
        Choice::Withdraw => "withdraw".into(),
        Choice::Pending => "pending".into(),
        Choice::Complete { item } => format!("complete{item}"),
        Choice::See { item, from } => format!("see{item}.{from}"),
        Choice::Fail { item, origin } => format!("fail{item}.{origin}"),
        Choice::Live => "live".into(),
        Choice::Crash { is_noticed } => format!("crash{}", u8::from(is_noticed)),
    };
    format!("{rank}.{index}={choice}")
}

fn parse_mark(mark: &str) -> Option<(StepId, Choice)> {
    let (step, choice) = mark.trim().split_once('=')?;
    let (rank, index) = step.split_once('.')?;
    let (word, numbers) =
        choice.split_at(choice.find(|sign: char| sign.is_ascii_digit()).unwrap_or(choice.len()));
    let numbers: Vec<u32> =
        numbers.split_terminator('.').map(|number| number.parse().ok()).collect::<Option<_>>()?;
    let choice = match (word, &numbers[..]) {
        ("from", &[member]) => Choice::From(member),
        ("withdraw", []) => Choice::Withdraw,
        ("pending", []) => Choice::Pending,
        ("complete", &[item]) => Choice::Complete { item },
        ("see", &[item, from]) => Choice::See { item, from },
        ("fail", &[item, origin]) => Choice::Fail { item, origin },
        ("crash", &[is_noticed]) => Choice::Crash { is_noticed: is_noticed > 0 },
        _ => return None,
    };
    Some((StepId { rank: rank.parse().ok()?, index: index.parse().ok()? }, choice))
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let marks =
            Vec::from_iter(self.0.iter().map(|(&step, &choice)| show_mark(step, choice))).join(",");
        f.write_str(if marks.is_empty() { PLAIN } else { &marks })
    }
}

impl FromStr for Schedule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let marks =
            text.split(',').filter(|_| text.trim() != PLAIN).map(parse_mark).collect::<Option<_>>();
        marks.map(Self).ok_or_else(|| {
            Error::invalid("a run to replay is like '1.4=from2,0.7=pending', or 'plain'")
        })
    }
}

/// How a run of the search leaves the one that it comes from.
#[derive(Clone, Copy, Debug)]
pub(super) struct Deviation {
    /// At which of its decisions.
    pub decision: usize,
    /// `None` puts the decision off until a choice comes up that it did not have.
    pub choice: Option<Choice>,
    /// Of all that the ranks had done by then.
    pub digest: u64,
}

/// What steers a run. Wherever it is silent, the first choice is taken.
#[derive(Clone, Debug, Default)]
pub(super) struct Guide {
    /// Last first.
    pub deviations: Vec<Deviation>,
    /// A step with a mark waits for that choice, for as long as anything else can happen.
    pub marks: Schedule,
}
