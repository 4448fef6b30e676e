//! Finds ranks that wait for each other, and words that. The checker of programs does so in the same way.

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    time::Duration,
};

use rankwise_core::{
    Error, Rank,
    types::{Contents, GroupId, Members, Tag},
};

/// Ranks of which each waits for the next, and the last for the first. None of them waits for anyone
/// who could still go on.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Deadlock {
    /// The lowest rank comes first.
    pub cycle: Vec<Waiter>,
    /// The virtual time at which the last of them stopped.
    pub since: Duration,
    /// Describes some messages that the stuck ranks have been sent, but do not receive.
    pub unreceived: Vec<String>,
}

/// A rank in a [`Deadlock`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Waiter {
    /// Its number in the whole job.
    pub rank: usize,
    /// The call in which it waits for the next.
    pub call: String,
    /// Where its program waits, like `src/main.rs:12`.
    pub site: Option<String>,
}

/// For each rank that is waiting, its calls and the ranks that each of those waits for.
pub type Waits = BTreeMap<Rank, Vec<(String, Vec<Rank>)>>;

/// Ranks of which each waits for the next, and the last for `end`.
#[allow(missing_docs)]
pub struct WaitChain {
    pub waiters: Vec<Waiter>,
    pub end: Rank,
}

/// A message that no receive has matched. Ranks have the job's numbers.
#[allow(missing_docs)]
pub struct Unreceived {
    pub from: Rank,
    pub to: Rank,
    pub tag: Tag,
    pub contents: Contents,
    /// See [`name_group`].
    pub group: String,
    pub site: Option<String>,
    /// A near miss: the receiver waits for this sender in this group, but with that tag.
    pub awaited: Option<Tag>,
}

/// How many waits or messages are shown.
const SHOWN: usize = 8;

/// Keeps only the ranks that wait for nobody else, and so wait for ever.
pub(crate) fn keep_the_stuck(waits: &mut Waits) {
    waits.retain(|_, calls| !calls.is_empty() && calls.iter().all(|(_, peers)| !peers.is_empty()));
    let mut waiters: HashMap<Rank, Vec<Rank>> = HashMap::new();
    for (&rank, calls) in &*waits {
        for &peer in calls.iter().flat_map(|(_, peers)| peers) {
            waiters.entry(peer).or_default().push(rank);
        }
    }
    let mut free: Vec<Rank> =
        waiters.keys().copied().filter(|peer| !waits.contains_key(peer)).collect();
    while let Some(rank) = free.pop() {
        let freed = waiters.remove(&rank).unwrap_or_default();
        free.extend(freed.into_iter().filter(|waiter| waits.remove(waiter).is_some()));
    }
}

impl WaitChain {
    /// Follows the first wait of each rank from the lowest on: round a cycle, or to a rank that does not wait.
    pub fn of(stuck: &Waits, site: impl Fn(Rank) -> Option<String>) -> Option<Self> {
        let (mut rank, mut waiters, mut seen) = (*stuck.keys().next()?, Vec::new(), HashMap::new());
        while let Some(calls) = stuck.get(&rank).filter(|_| !seen.contains_key(&rank)) {
            seen.insert(rank, waiters.len());
            waiters.push(Waiter { rank, call: calls[0].0.clone(), site: site(rank) });
            rank = calls[0].1[0];
        }
        let Some(&start) = seen.get(&rank) else { return Some(Self { waiters, end: rank }) };
        let mut cycle = waiters.split_off(start);
        let lowest = (0..cycle.len()).min_by_key(|&place| cycle[place].rank)?;
        cycle.rotate_left(lowest);
        Some(Self { end: cycle[0].rank, waiters: cycle })
    }
}

impl Unreceived {
    /// The first few, near misses first.
    pub fn describe_some(mut all: Vec<Self>) -> Vec<String> {
        all.sort_by_key(|message| message.awaited.is_none());
        let more = all.len().checked_sub(SHOWN + 1).map(|more| format!("and {} more", more + 1));
        all.iter().take(SHOWN).map(Self::to_string).chain(more).collect()
    }
}

/// What follows a call that is made in this group.
pub fn name_group(group: GroupId, name: Option<&str>, members: &Members) -> String {
    match name {
        Some("") => String::new(),
        Some(name) => format!(", in group {name:?}"),
        None if group == GroupId::WORLD => String::new(),
        None => {
            let ranks = members.all_in_job(0..members.size());
            format!(", in a group of {}", Error::name_ranks(&ranks))
        }
    }
}

/// Like "the 3 x f32 that rank 1 has sent with tag 7".
pub fn name_message(contents: Contents, from: Rank, Tag(tag): Tag) -> String {
    match u32::try_from(tag) {
        Ok(tag) => format!("the {contents} that rank {from} has sent with tag {tag}"),
        Err(_) => format!("the part of a collective that rank {from} has sent"),
    }
}

/// What follows a call that is made there.
pub fn at(site: Option<&str>) -> String {
    site.map(|site| format!(" at {site}")).unwrap_or_default()
}

impl fmt::Display for WaitChain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let len = self.waiters.len();
        let is_shown = |place: usize| place + 1 < SHOWN || place + 1 == len;
        for (place, waiter) in self.waiters.iter().enumerate() {
            if is_shown(place) {
                write!(f, "{} → ", waiter.rank)?;
            } else if place + 1 == SHOWN {
                f.write_str("… → ")?;
            }
        }
        write!(f, "{}", self.end)?;
        let next = self.waiters.iter().skip(1).map(|waiter| waiter.rank).chain([self.end]);
        for (place, (Waiter { rank, call, site }, next)) in
            self.waiters.iter().zip(next).enumerate()
        {
            if is_shown(place) {
                write!(
                    f,
                    "\n  rank {rank} waits for rank {next} in {call}{}",
                    at(site.as_deref())
                )?;
            } else if place + 1 == SHOWN {
                write!(f, "\n  and so on, through {} more", len - SHOWN)?;
            }
        }
        Ok(())
    }
}

impl fmt::Display for Unreceived {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { from, to, tag, contents, group, site, awaited } = self;
        let (message, site) = (name_message(*contents, *from, *tag), at(site.as_deref()));
        write!(f, "rank {to} does not receive {message}{group}{site}")?;
        awaited.iter().try_for_each(|Tag(other)| {
            write!(f, "; a near miss, as it waits for tag {}", *other as u32)
        })
    }
}

impl fmt::Display for Deadlock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let end = self.cycle.first().map_or(0, |first| first.rank);
        write!(
            f,
            "deadlock since {:?}: {}",
            self.since,
            WaitChain { waiters: self.cycle.clone(), end }
        )?;
        self.unreceived.iter().try_for_each(|message| write!(f, "\n  {message}"))
    }
}
