use alloc::vec::Vec;

use bytemuck::{Pod, bytes_of, pod_read_unaligned};

/// Stands for every worker of a rank, in the label of a notice.
const EVERYONE: u32 = u32::MAX;

/// Items of one tag, for one rank.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Batch {
    /// For which of its workers; `None` is a notice to all.
    pub worker: Option<usize>,
    /// The items' tag.
    pub tag: u32,
    /// The number of their [`Element`](crate::call::Element).
    pub element: u32,
    /// How many there are.
    pub count: usize,
    /// The items.
    pub bytes: Vec<u8>,
}

impl Batch {
    /// What [`Self::into_letter`] appends.
    pub(super) const LABEL_BYTES: usize = size_of::<[u32; 4]>();

    /// The items, which must be of type `T`.
    pub(super) fn items<T: Pod>(&self) -> impl Iterator<Item = T> {
        let item = |nth| pod_read_unaligned(&self.bytes[nth * size_of::<T>()..][..size_of::<T>()]);
        (0..self.count).map(item)
    }

    /// Keeps the first `count` items, and returns the rest.
    pub(super) fn split_off(&mut self, count: usize) -> Self {
        let bytes = self.bytes.split_off(self.bytes.len() / self.count * count);
        let rest = Self { count: self.count - count, bytes, ..*self };
        self.count = count;
        rest
    }

    /// The items, then a label.
    pub(super) fn into_letter(mut self) -> Vec<u8> {
        let worker = self.worker.map_or(EVERYONE, |worker| worker as u32);
        self.bytes.extend_from_slice(bytes_of(&[
            worker,
            self.tag,
            self.element,
            self.count as u32,
        ]));
        self.bytes
    }

    /// `None` if the letter is no batch for a rank with that many `workers`.
    pub(super) fn from_letter(mut bytes: Vec<u8>, workers: usize) -> Option<Self> {
        let end = bytes.len().checked_sub(Self::LABEL_BYTES)?;
        let [worker, tag, element, count]: [u32; 4] = pod_read_unaligned(&bytes[end..]);
        bytes.truncate(end);
        let worker = (worker != EVERYONE).then_some(worker as usize);
        let batch = Self { worker, tag, element, count: count as usize, bytes };
        worker.is_none_or(|worker| worker < workers).then_some(batch)
    }
}
