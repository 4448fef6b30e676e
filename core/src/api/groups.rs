//! Makes new groups.
//!
//! Members agree on a name for the group, join it, and then meet in a barrier. So no frame of a group
//! reaches a rank that has yet to join it.

use xxhash_rust::xxh32::xxh32;

use super::{Communicator, communicator::Membership};
use crate::{plan::Chooser, prelude::*, runtime::Command};

impl Communicator {
    /// A new group of the same ranks, whose traffic never mixes with this one's.
    ///
    /// All ranks call this together.
    #[track_caller]
    pub fn dup(&self) -> Result<Self> {
        let plain = self.with_default_algorithms();
        let mut name = [DupWord(self.propose()?.0)];
        plain.broadcast(&mut name, 0)?;
        let twin = self.join(GroupId(name[0].0), self.rank, self.membership.members.clone())?;
        plain.barrier_of::<DupWord>().map(|()| twin)
    }

    /// A new group of the ranks that pass the same `color`, numbered by `key` and then by rank.
    ///
    /// All ranks call this together.
    #[track_caller]
    pub fn split(&self, color: u32, key: i64) -> Result<Self> {
        let plain = self.with_default_algorithms();
        let own = [SplitWord(color.into()), SplitWord(key as u64), self.propose()?];
        let mut all = vec![own; self.size()];
        plain.allgather(&own, all.as_flattened_mut())?;
        let mut ranks: Vec<usize> = (0..all.len()).filter(|&at| all[at][0].0 == own[0].0).collect();
        ranks.sort_by_key(|&rank| all[rank][1].0 as i64);
        let part = self.join_with(GroupId(all[ranks[0]][2].0), &ranks)?;
        drop((all, ranks));
        plain.barrier_of::<SplitWord>().map(|()| part)
    }

    /// A new group of `ranks`, numbered in that order.
    ///
    /// Only those ranks call this, all with the same list. The others hear of it only if it
    /// fails, which like any error ends this group.
    #[track_caller]
    pub fn subgroup(&self, ranks: &[usize]) -> Result<Self> {
        self.subgroup_tagged(ranks, Tag::SUBGROUP)
    }

    /// The same by messages with `tag`, so that threads can make several at once.
    #[doc(hidden)]
    #[track_caller]
    pub fn subgroup_tagged(&self, ranks: &[usize], tag: Tag) -> Result<Self> {
        self.check_members(ranks)?;
        let name = self.meet(ranks, tag, self.propose()?)?;
        let subgroup = self.join_with(GroupId(name.0), ranks)?;
        self.meet(ranks, tag, name).map(|_| subgroup)
    }

    /// Joins a group of `ranks`, even if this one has failed. The caller sees to it that all pass the
    /// same `number`, which no other group has, and that none makes a call before all have joined.
    #[doc(hidden)]
    pub fn join_numbered(&self, number: u64, ranks: &[usize]) -> Result<Self> {
        self.check_members(ranks)?;
        self.join_with(GroupId::numbered(number), ranks)
    }

    #[track_caller]
    fn check_members(&self, ranks: &[usize]) -> Result<()> {
        let mut sorted = ranks.to_vec();
        sorted.sort_unstable();
        let problem = match (sorted.last(), sorted.windows(2).find(|pair| pair[0] == pair[1])) {
            (Some(&last), _) if last >= self.size() => {
                format!("rank {last} is not one of the {} ranks", self.size())
            }
            (_, Some(pair)) => format!("rank {} is listed twice", pair[0]),
            _ if !ranks.contains(&self.rank) => {
                format!("only members call it, and rank {} is not listed", self.rank)
            }
            _ => return Ok(()),
        };
        Err(self.refuse(format!("subgroup: {problem}")))
    }

    /// A dissemination barrier among `ranks`, which also finds the least of their proposals.
    #[track_caller]
    fn meet(&self, ranks: &[usize], tag: Tag, mut least: SplitWord) -> Result<SplitWord> {
        let digest = SplitWord(xxh32(bytemuck::cast_slice(ranks), 0).into());
        let (circle, seat) = (Group::new(ranks.len(), 0), self.seat_among(ranks));
        for distance in circle.doublings() {
            let (to, from) =
                (ranks[circle.ahead(seat, distance)], ranks[circle.behind(seat, distance)]);
            let (said, mut heard) = ([digest, least], [digest, least]);
            let receive = self.receiving(&mut heard, Filter { peer: Some(from), tag: Some(tag) });
            self.exchange(receive, Some(self.sending(&said, to, tag)))?;
            if heard[0].0 != digest.0 {
                let pair = self.membership.members.all_in_job([from, self.rank]);
                let message = format!("subgroup: {} list other members", Error::name_ranks(&pair));
                return Err(self.fail(Error::new(ErrorKind::Mismatch, pair, message)));
            }
            least = SplitWord(least.0.min(heard[1].0));
        }
        Ok(least)
    }

    fn seat_among(&self, ranks: &[usize]) -> usize {
        ranks.iter().take_while(|&&rank| rank != self.rank).count()
    }

    fn propose(&self) -> Result<SplitWord> {
        self.driver().ask(Command::ProposeGroup).map(|GroupId(name)| SplitWord(name))
    }

    pub(super) fn join_with(&self, name: GroupId, ranks: &[usize]) -> Result<Self> {
        let members = self.membership.members.select(ranks.iter().copied());
        self.join(name, self.seat_among(ranks), members)
    }

    fn join(&self, group: GroupId, rank: usize, members: Members) -> Result<Self> {
        let chooser = match members.size() == self.size() {
            true => self.chooser.clone(),
            false => Arc::new(self.chooser.for_group(&members)),
        };
        self.join_choosing(group, rank, members, chooser)
    }

    pub(super) fn join_choosing(
        &self,
        group: GroupId,
        rank: usize,
        members: Members,
        chooser: Arc<Chooser>,
    ) -> Result<Self> {
        let driver = self.membership.driver.clone();
        driver.ask::<()>(Command::Join(group, members.clone()))?;
        let options = Options { site: None, ..self.options };
        let membership = Arc::new(Membership { driver, group, members, is_newcomer: false });
        Ok(Self { rank, chooser, options, membership })
    }
}
