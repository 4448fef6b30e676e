//! A fault as text.

use std::{fmt, str::FromStr, time::Duration};

use rankwise_core::Error;
use rankwise_settings::units::{duration, show_duration};

use super::{Chance, Fault};

const USUAL_RETRY: Duration = Duration::from_millis(1);

/// Each kind's name, the rest of its form, and an example of that.
const FORMS: [(&str, &str, &str); 21] = [
    ("reorder", "", ""),
    ("jitter", ":TIME", ":5us"),
    ("loss", ":PERCENT[:RETRY]", ":1%"),
    ("duplicate", ":PERCENT", ":1%"),
    ("corrupt", ":PERCENT", ":0.1%"),
    ("slow-link", ":RANK:TIMES", ":3:10"),
    ("straggler", ":RANK:TIME", ":3:50us"),
    ("freeze", ":RANK@TIME[..TIME]", ":3@10us..2s"),
    ("crash", ":RANK@TIME", ":3@10us"),
    ("restart", ":RANK@TIME", ":3@10us"),
    ("reset", ":RANK@TIME", ":3@10us"),
    ("partition", ":RANK[..RANK]@TIME[..TIME]", ":0..3@10us..2s"),
    ("one-way", ":RANK[..RANK]@TIME[..TIME]", ":0..3@10us..2s"),
    ("clog", "@TIME..TIME", "@10us..1ms"),
    ("cramped", "", ""),
    ("stream", "", ""),
    ("rendezvous", "", ""),
    ("pauses", ":TIME", ":5us"),
    ("link-down", ":NAME:NAME[@TIME[..TIME]]", ":leaf0:spine1@10us"),
    ("switch-down", ":NAME[@TIME[..TIME]]", ":spine1@10us..2s"),
    ("slow-cable", ":NAME:NAME:TIMES", ":leaf0:spine1:10"),
];

impl Fault {
    /// Whether its text begins with the name `kind`.
    pub(crate) fn is_of(self, kind: &str) -> bool {
        self.to_string().split([':', '@']).next() == Some(kind)
    }

    pub(crate) fn check_kind(kind: &str) -> Result<(), Error> {
        let names = FORMS.map(|(name, ..)| name);
        let unknown =
            || Error::invalid(format!("no fault is named {kind:?}; use {}", names.join(", ")));
        names.contains(&kind).then_some(()).ok_or_else(unknown)
    }
}

impl FromStr for Fault {
    type Err = Error;

    fn from_str(spec: &str) -> Result<Self, Error> {
        let (what, when) =
            spec.split_once('@').map_or((spec, None), |(what, when)| (what, Some(when)));
        let words: Vec<&str> = what.split(':').map(str::trim).collect();
        parse(&words, when).ok_or_else(|| {
            Error::invalid(match FORMS.iter().find(|(name, ..)| *name == words[0]) {
                Some((name, "", _)) => format!("nothing follows {name}"),
                Some((name, form, example)) => format!("write {name}{form}, like {name}{example}"),
                None => {
                    let forms = FORMS.map(|(name, form, _)| format!("{name}{form}"));
                    format!("a fault is one of {}", forms.join(", "))
                }
            })
        })
    }
}

fn parse(words: &[&str], when: Option<&str>) -> Option<Fault> {
    let time = |text: &str| duration(text).ok();
    let period = match when.map(|when| when.split_once("..").ok_or(when)) {
        None => None,
        Some(Ok((at, until))) => Some((time(at)?, Some(time(until)?))),
        Some(Err(at)) => Some((time(at)?, None)),
    };
    Some(match (words, period) {
        (["reorder"], None) => Fault::Reorder,
        (["cramped"], None) => Fault::Cramped,
        (["stream"], None) => Fault::Stream,
        (["rendezvous"], None) => Fault::Rendezvous,
        (["pauses", most], None) => Fault::Pauses(time(most)?),
        (["jitter", most], None) => Fault::Jitter(time(most)?),
        (["loss", share], None) => Fault::Loss { chance: chance(share)?, retry: USUAL_RETRY },
        (["loss", share, retry], None) => {
            Fault::Loss { chance: chance(share)?, retry: time(retry)? }
        }
        (["duplicate", share], None) => Fault::Duplicate(chance(share)?),
        (["corrupt", share], None) => Fault::Corrupt(chance(share)?),
        (["slow-link", rank, times], None) => Fault::SlowLink {
            rank: rank.parse().ok()?,
            times: times.trim_end_matches('x').parse().ok()?,
        },
        (["straggler", rank, delay], None) => {
            Fault::Straggler { rank: rank.parse().ok()?, delay: time(delay)? }
        }
        (["crash", rank], Some((at, None))) => Fault::Crash { rank: rank.parse().ok()?, at },
        (["restart", rank], Some((at, None))) => Fault::Restart { rank: rank.parse().ok()?, at },
        (["reset", rank], Some((at, None))) => Fault::Reset { rank: rank.parse().ok()?, at },
        (["freeze", rank], Some((at, until))) => {
            Fault::Freeze { rank: rank.parse().ok()?, at, until }
        }
        ([kind @ ("partition" | "one-way"), ranks], Some((at, until))) => {
            let (first, last) = ranks.split_once("..").unwrap_or((ranks, ranks));
            let (first, last) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
            Fault::Partition { first, last, one_way: *kind == "one-way", at, until }
        }
        (["clog"], Some((at, Some(until)))) => Fault::Clog { at, until },
        (["link-down", one, other], period) => {
            let (at, until) = period.unwrap_or_default();
            Fault::LinkDown { ends: [one.parse().ok()?, other.parse().ok()?], at, until }
        }
        (["switch-down", name], period) => {
            let (at, until) = period.unwrap_or_default();
            Fault::SwitchDown { switch: name.parse().ok()?, at, until }
        }
        (["slow-cable", one, other, times], None) => Fault::SlowCable {
            ends: [one.parse().ok()?, other.parse().ok()?],
            times: times.trim_end_matches('x').parse().ok()?,
        },
        _ => return None,
    })
}

/// The sign is required, as `0.5` could be a share or a percentage.
fn chance(text: &str) -> Option<Chance> {
    let percent: f64 = text.strip_suffix('%')?.trim().parse().ok()?;
    (percent == 0.0 || (1e-4..=100.0).contains(&percent)).then(|| Chance::percent(percent))
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let period = |at, until: Option<Duration>| match until {
            Some(until) => format!("@{}..{}", show_duration(at), show_duration(until)),
            None => format!("@{}", show_duration(at)),
        };
        match *self {
            Self::Reorder => f.write_str("reorder"),
            Self::Cramped => f.write_str("cramped"),
            Self::Stream => f.write_str("stream"),
            Self::Rendezvous => f.write_str("rendezvous"),
            Self::Pauses(most) => write!(f, "pauses:{}", show_duration(most)),
            Self::Jitter(most) => write!(f, "jitter:{}", show_duration(most)),
            Self::Loss { chance, retry } => write!(f, "loss:{chance}:{}", show_duration(retry)),
            Self::Duplicate(chance) => write!(f, "duplicate:{chance}"),
            Self::Corrupt(chance) => write!(f, "corrupt:{chance}"),
            Self::SlowLink { rank, times } => write!(f, "slow-link:{rank}:{times}"),
            Self::Straggler { rank, delay } => {
                write!(f, "straggler:{rank}:{}", show_duration(delay))
            }
            Self::Crash { rank, at } => write!(f, "crash:{rank}{}", period(at, None)),
            Self::Restart { rank, at } => write!(f, "restart:{rank}{}", period(at, None)),
            Self::Reset { rank, at } => write!(f, "reset:{rank}{}", period(at, None)),
            Self::Freeze { rank, at, until } => write!(f, "freeze:{rank}{}", period(at, until)),
            Self::Partition { first, last, one_way, at, until } => {
                let kind = if one_way { "one-way" } else { "partition" };
                write!(f, "{kind}:{first}..{last}{}", period(at, until))
            }
            Self::LinkDown { ends: [one, other], at, until } => {
                write!(f, "link-down:{one}:{other}{}", period(at, until))
            }
            Self::SwitchDown { switch, at, until } => {
                write!(f, "switch-down:{switch}{}", period(at, until))
            }
            Self::SlowCable { ends: [one, other], times } => {
                write!(f, "slow-cable:{one}:{other}:{times}")
            }
            Self::Clog { at, until } => write!(f, "clog{}", period(at, Some(until))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_example_reads_back_from_what_it_prints_as() {
        for (name, _, example) in FORMS {
            let fault: Fault = format!("{name}{example}").parse().unwrap();
            assert!(fault.to_string().starts_with(name));
            assert_eq!(fault.to_string().parse(), Ok(fault));
        }
    }

    #[test]
    fn a_malformed_fault_is_shown_its_form() {
        for spec in ["loss:0.5", "loss:101%", "loss", "loss:1%@2us"] {
            assert!(spec.parse::<Fault>().unwrap_err().to_string().contains("like loss:1%"));
        }
    }
}
