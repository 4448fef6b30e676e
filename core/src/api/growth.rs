//! Admits new processes to a running job.
//!
//! Members gather the applicants that have called at any of them, number them, and join a group with them.
//! Only once they have agreed that all did is a newcomer welcomed, so no frame of its finds a member unready.
//! If a member is lost before that, the rest begin again.

use super::{Communicator, communicator::Membership};
use crate::{
    plan::{Chooser, Preferences},
    prelude::*,
    runtime::{Admission, Applicant, Applicants, Command, Driver, Newcomer, Welcome},
};

/// Between two counts of the applicants, members listen for an eighth of their wait so far, within these bounds.
const LEAST_PAUSE: Duration = Duration::from_micros(100);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// What members agree on.
const HAS_JOINED: u64 = 1;
const MISSES_NOBODY: u64 = 2;

/// What one member tells the others at each count.
#[derive(Clone, Copy)]
struct Count {
    wanted: u64,
    waiting: u64,
    is_listening: bool,
    is_late: bool,
    next_number: u64,
    name: GroupId,
}

impl Count {
    fn words(self) -> [GrowWord; 6] {
        let Self { wanted, waiting, is_listening, is_late, next_number, name } = self;
        [wanted, waiting, is_listening.into(), is_late.into(), next_number, name.0].map(GrowWord)
    }

    fn of(words: [GrowWord; 6]) -> Self {
        let [wanted, waiting, listens, late, next_number, name] = words.map(|word| word.0);
        let (is_listening, is_late, name) = (listens != 0, late != 0, GroupId(name));
        Self { wanted, waiting, is_listening, is_late, next_number, name }
    }
}

impl Communicator {
    /// A new group of the surviving ranks, in their old order, and then `count` newcomers. All members call this.
    ///
    /// A newcomer is a process that calls `init` with `RANKWISE_JOIN=1`, and gets the same group from that.
    /// It works after an error too, and drops the members that are lost as [`shrink`](Self::shrink) does. So the
    /// group may be smaller than expected, and one that dies meanwhile may still be in it.
    ///
    /// If too few come within the timeout, all members get [`ErrorKind::Timeout`], and this group is as it was.
    #[track_caller]
    pub fn grow(&self, count: usize) -> Result<Self> {
        let grown = self.admit_despite_losses(count);
        // If the driver is broken, so is its listener.
        let _ = self.driver().ask::<()>(Command::Admission(Admission::Close));
        grown.map_err(|error| error.in_group(&self.membership.members, None))
    }

    /// Whether this is the group in which this process was admitted by [`grow`](Self::grow), and so has none of the
    /// state of the others.
    pub fn is_newcomer(&self) -> bool {
        self.membership.is_newcomer
    }

    /// For a driver whose runtime has joined the group already.
    #[doc(hidden)]
    pub fn of_newcomer(
        welcome: Welcome,
        preferences: Preferences,
        driver: Arc<dyn Driver>,
    ) -> Self {
        let Welcome { rank, group, members, site } = welcome;
        let rank = members.in_group(rank).expect("a newcomer is in its group");
        let chooser = Arc::new(Chooser::at(site, &members, preferences));
        let membership = Arc::new(Membership { driver, group, members, is_newcomer: true });
        Self { rank, chooser, options: Options::default(), membership }
    }

    #[track_caller]
    fn admit_despite_losses(&self, count: usize) -> Result<Self> {
        // In a group of their own, whose failure leaves the caller's alone.
        let (mut members, mut waited) = (self.shrink()?, Duration::ZERO);
        loop {
            let joined = members.join_applicants(count, &mut waited);
            let has_loss = joined.as_ref().is_err_and(|error| error.kind() == ErrorKind::PeerLost);
            let vote = if joined.is_ok() { HAS_JOINED } else { 0 }
                | if has_loss { 0 } else { MISSES_NOBODY };
            let (flags, lost) = members.agree_on_bits(vote)?;
            // One that has died after its vote is not among the lost.
            if !lost.is_empty() || flags & MISSES_NOBODY == 0 {
                drop(joined);
                members = members.shrink()?;
                continue;
            }
            let grown = joined?;
            if flags & HAS_JOINED == 0 {
                // Another member has had an error, and any call brings that here.
                members.barrier_of::<GrowWord>()?;
                return Err(Error::new(
                    ErrorKind::PeerLost,
                    [],
                    "grow has failed on another member",
                ));
            }
            let welcome = Admission::Welcome(grown.group(), grown.membership.members.clone());
            return self.driver().ask(Command::Admission(welcome)).map(|()| grown);
        }
    }

    #[track_caller]
    fn join_applicants(&self, count: usize, waited: &mut Duration) -> Result<Self> {
        let plain = self.with_default_algorithms();
        let (own, counts) = plain.await_applicants(count, waited)?;
        let mut next_number = counts.iter().map(|it| it.next_number).max().unwrap_or(0) as Rank;
        let mut newcomers: Vec<Newcomer> = Vec::new();
        for member in (0..counts.len()).filter(|&member| counts[member].waiting > 0) {
            for applicant in plain.share(&own, member)?.into_iter().take(count - newcomers.len()) {
                let number = applicant.number.unwrap_or(next_number);
                next_number = next_number.max(number + 1);
                newcomers.push((number, applicant));
            }
        }
        if next_number > MAX_RANKS {
            return Err(too_many());
        }
        let old = (0..self.size()).map(|member| self.in_job(member));
        let members = Members::all(MAX_RANKS).select(old.chain(newcomers.iter().map(|it| it.0)));
        let site = newcomers.iter().fold(self.chooser.site().clone(), |site, (rank, applicant)| {
            site.with_rank(*rank, applicant.host)
        });
        let introduction = Command::Admission(Admission::Introduce(newcomers));
        self.driver().ask::<()>(introduction).map_err(|error| self.rejected(error))?;
        let chooser = Arc::new(Chooser::at(site, &members, self.chooser.preferences().clone()));
        self.join_choosing(counts[0].name, self.rank, members, chooser)
    }

    /// Returns those that wait at this member, and the last count of all members.
    #[track_caller]
    fn await_applicants(
        &self,
        count: usize,
        waited: &mut Duration,
    ) -> Result<(Vec<Applicant>, Vec<Count>)> {
        let (name, mut pause) = (self.driver().ask(Command::ProposeGroup)?, Duration::ZERO);
        loop {
            let heard =
                self.driver().ask::<Box<Applicants>>(Command::Admission(Admission::Listen(pause)));
            let Applicants { waiting, is_listening, remark, next_number, timeout } =
                *heard.map_err(|error| self.rejected(error))?;
            *waited += pause;
            let own = Count {
                wanted: count as u64,
                waiting: waiting.len() as u64,
                is_listening,
                is_late: *waited >= self.options.timeout.unwrap_or(timeout),
                next_number: next_number as u64,
                name,
            };
            let mut all = vec![own.words(); self.size()];
            self.allgather(&own.words(), all.as_flattened_mut())?;
            let counts = Vec::from_iter(all.into_iter().map(Count::of));
            self.check_counts_agree(&counts)?;
            if count > MAX_RANKS {
                return Err(too_many());
            }
            let came: u64 = counts.iter().map(|it| it.waiting).sum();
            if came >= own.wanted {
                return Ok((waiting, counts));
            }
            if counts.iter().any(|it| it.is_late) {
                let is_news = is_listening || !counts.iter().any(|it| it.is_listening);
                let advice = remark.filter(|_| is_news).unwrap_or_else(|| {
                    "start each with RANKWISE_JOIN=1, and the job's MASTER_ADDR, MASTER_PORT and RANKWISE_TOKEN".into()
                });
                let message = format!(
                    "grow has waited {waited:.1?}, and {came} of {count} newcomers came; {advice}"
                );
                return Err(Error::new(ErrorKind::Timeout, [], message));
            }
            pause = (*waited / 8).clamp(LEAST_PAUSE, LONGEST_PAUSE);
        }
    }

    fn check_counts_agree(&self, counts: &[Count]) -> Result<()> {
        let Some(odd) = counts.iter().position(|it| it.wanted != counts[0].wanted) else {
            return Ok(());
        };
        let ([one, other], pair) = (
            [0, odd].map(|member| counts[member].wanted),
            [0, odd].map(|member| self.in_job(member)),
        );
        let message =
            format!("rank {} called grow({one}), but rank {} grow({other})", pair[0], pair[1]);
        Err(Error::new(ErrorKind::Mismatch, pair, message))
    }

    /// Gives all members the applicants of `root`.
    #[track_caller]
    fn share(&self, own: &[Applicant], root: Rank) -> Result<Vec<Applicant>> {
        let mut bytes = postcard::to_allocvec(own).expect("a vector takes any applicants");
        bytes.resize(bytes.len().next_multiple_of(size_of::<GrowWord>()), 0);
        let mut words = Vec::from_iter(
            bytes.as_chunks().0.iter().map(|word| GrowWord(u64::from_ne_bytes(*word))),
        );
        self.broadcast_vec(&mut words, root)?;
        postcard::from_bytes(bytemuck::cast_slice(&words)).map_err(|_| {
            let rank = self.in_job(root);
            self.fail(Error::new(
                ErrorKind::Protocol,
                [rank],
                format!("rank {rank} has sent a bad list of newcomers"),
            ))
        })
    }
}

fn too_many() -> Error {
    Error::invalid(format!("grow: a job has at most {MAX_RANKS} ranks, the lost included"))
}
