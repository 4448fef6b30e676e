//! Holds requests back until they may start: a pure machine.

use crate::prelude::*;

/// What a group starts in order. The two never wait for each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs)]
pub enum Sequence {
    Calls,
    Messages,
}

/// A request on device memory waits until the device has done the work that was queued before it. A call also
/// waits until its group's last call on the device has ended, which bounds staging. What must not overtake
/// either waits behind it. So to the endpoint, and to the peers, the program has only been late.
///
/// Each item comes with its request, if that is on device memory.
#[derive(Clone, Debug, Hash)]
pub struct StartQueue<T> {
    /// None is empty.
    sequences: BTreeMap<(GroupId, Sequence), Waiting<T>>,
    device_calls: BTreeMap<GroupId, RequestId>,
}

type Waiting<T> = VecDeque<(Option<RequestId>, T)>;

impl<T> Default for StartQueue<T> {
    fn default() -> Self {
        Self { sequences: BTreeMap::new(), device_calls: BTreeMap::new() }
    }
}

impl<T> StartQueue<T> {
    pub fn is_empty(&self) -> bool {
        self.sequences.is_empty()
    }

    /// Whether the next item of that sequence must be pushed, even if it is not on device memory.
    pub fn holds(&self, group: GroupId, sequence: Sequence) -> bool {
        self.sequences.contains_key(&(group, sequence))
    }

    pub fn push(
        &mut self,
        group: GroupId,
        sequence: Sequence,
        on_device: Option<RequestId>,
        item: T,
    ) {
        self.sequences.entry((group, sequence)).or_default().push_back((on_device, item));
    }

    /// The next item to start. One that `is_doomed` fails without touching its memory, and so waits for nothing.
    pub fn poll(
        &mut self,
        is_doomed: impl Fn(GroupId, Sequence) -> bool,
        mut is_ready: impl FnMut(RequestId) -> bool,
    ) -> Option<(GroupId, T)> {
        let (group, sequence) =
            self.sequences.iter().find_map(|(&(group, sequence), waiting)| {
                let may_start = waiting[0].0.is_none_or(|request| {
                    is_doomed(group, sequence)
                        || self.has_turn(group, sequence) && is_ready(request)
                });
                may_start.then_some((group, sequence))
            })?;
        let (on_device, item) = self.remove(group, sequence, 0)?;
        if let (Sequence::Calls, Some(request)) = (sequence, on_device) {
            self.device_calls.entry(group).or_insert(request);
        }
        Some((group, item))
    }

    /// A request has completed.
    pub fn handle_end(&mut self, request: RequestId) {
        if self.device_calls.get(&request.group) == Some(&request) {
            self.device_calls.remove(&request.group);
        }
    }

    /// The requests that wait only for the device.
    pub fn awaited(&self) -> impl Iterator<Item = RequestId> {
        let firsts = self.sequences.iter().filter(|(key, _)| self.has_turn(key.0, key.1));
        firsts.filter_map(|(_, waiting)| waiting[0].0)
    }

    /// The message whose `key`, which must grow along the sequence, is that of `request`; and its place.
    pub(super) fn find_message(
        &mut self,
        request: RequestId,
        key: impl Fn(&T) -> u64,
    ) -> Option<(usize, &mut T)> {
        let waiting = self.sequences.get_mut(&(request.group, Sequence::Messages))?;
        let index = waiting.binary_search_by_key(&request.key, |(_, item)| key(item)).ok()?;
        Some((index, &mut waiting[index].1))
    }

    pub(super) fn remove(
        &mut self,
        group: GroupId,
        sequence: Sequence,
        index: usize,
    ) -> Option<(Option<RequestId>, T)> {
        let waiting = self.sequences.get_mut(&(group, sequence))?;
        let removed = waiting.remove(index);
        if waiting.is_empty() {
            self.sequences.remove(&(group, sequence));
        }
        removed
    }

    fn has_turn(&self, group: GroupId, sequence: Sequence) -> bool {
        sequence == Sequence::Messages || !self.device_calls.contains_key(&group)
    }
}
