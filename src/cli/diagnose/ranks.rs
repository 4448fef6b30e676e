//! Sets of ranks, kept as ranges so that a thousand take one line.

use std::fmt;

use rankwise_core::Rank;

/// How many ranges a line has room for.
const SHOWN_RANGES: usize = 8;

/// The first and last rank of each range, in order.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ranks(pub Vec<[Rank; 2]>);

impl Ranks {
    /// Adds a rank that is no lower than any before it.
    pub fn push(&mut self, rank: Rank) {
        match self.0.last_mut() {
            Some([_, last]) if rank <= *last + 1 => *last = rank,
            _ => self.0.push([rank, rank]),
        }
    }

    pub fn below(size: usize) -> Self {
        Self(size.checked_sub(1).map(|last| [0, last]).into_iter().collect())
    }

    pub fn len(&self) -> usize {
        count(&self.0)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The form of a verb that has these as its subject.
    pub fn verb<'a>(&self, one: &'a str, many: &'a str) -> &'a str {
        if self.len() == 1 { one } else { many }
    }
}

fn count(ranges: &[[Rank; 2]]) -> usize {
    ranges.iter().map(|[first, last]| last - first + 1).sum()
}

impl FromIterator<Rank> for Ranks {
    fn from_iter<I: IntoIterator<Item = Rank>>(ranks: I) -> Self {
        let (mut sorted, mut set) = (Vec::from_iter(ranks), Self::default());
        sorted.sort_unstable();
        sorted.into_iter().for_each(|rank| set.push(rank));
        set
    }
}

impl fmt::Display for Ranks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_empty() {
            return f.write_str("no rank");
        }
        let (shown, rest) = self.0.split_at(self.0.len().min(SHOWN_RANGES));
        let range = |[first, last]: &[Rank; 2]| match first == last {
            true => first.to_string(),
            false => format!("{first}-{last}"),
        };
        let ranges: Vec<String> = shown.iter().map(range).collect();
        write!(f, "{} {}", self.verb("rank", "ranks"), ranges.join(", "))?;
        if rest.is_empty() { Ok(()) } else { write!(f, " and {} more", count(rest)) }
    }
}
