//! The groups that a rank is in.

use super::GroupState;
use crate::prelude::*;

/// A map by [`GroupId`] that has the world in place, as most events are for that.
#[derive(Clone, Debug, Default, Hash)]
pub(crate) struct Groups {
    world: Option<GroupState>,
    others: BTreeMap<GroupId, Box<GroupState>>,
}

impl Groups {
    #[inline(always)]
    pub fn get(&self, id: &GroupId) -> Option<&GroupState> {
        if *id == GroupId::WORLD {
            self.world.as_ref()
        } else {
            self.others.get(id).map(|group| &**group)
        }
    }

    #[inline(always)]
    pub fn get_mut(&mut self, id: &GroupId) -> Option<&mut GroupState> {
        if *id == GroupId::WORLD {
            self.world.as_mut()
        } else {
            self.others.get_mut(id).map(|group| &mut **group)
        }
    }

    pub fn insert(&mut self, group: GroupState) {
        match group.id() {
            GroupId::WORLD => self.world = Some(group),
            id => _ = self.others.insert(id, Box::new(group)),
        }
    }

    pub fn remove(&mut self, id: &GroupId) -> Option<GroupState> {
        if *id == GroupId::WORLD {
            self.world.take()
        } else {
            self.others.remove(id).map(|group| *group)
        }
    }

    /// In the order of their names.
    pub fn values(&self) -> impl DoubleEndedIterator<Item = &GroupState> {
        self.world.iter().chain(self.others.values().map(|group| &**group))
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut GroupState> {
        self.world.iter_mut().chain(self.others.values_mut().map(|group| &mut **group))
    }
}

impl core::ops::Index<&GroupId> for Groups {
    type Output = GroupState;

    #[inline(always)]
    fn index(&self, id: &GroupId) -> &GroupState {
        self.get(id).expect("this rank is in the group")
    }
}
