use serde::{Deserialize, Serialize};

use bytemuck::{Pod, bytes_of, pod_read_unaligned};

use crate::prelude::*;

/// Stands for every worker of a rank, in the label of a notice.
const EVERYONE: u32 = u32::MAX;

/// Items of one tag, for one rank.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct Batch {
    /// For which of its workers; `None` is a notice to all.
    pub worker: Option<usize>,
    pub tag: u32,
    /// The number of their [`Element`](crate::types::Element).
    pub element: u32,
    pub count: usize,
    pub bytes: Vec<u8>,
}

impl Batch {
    /// What [`Self::into_message`] appends.
    pub(crate) const LABEL_BYTES: usize = size_of::<[u32; 4]>();

    /// The items, which must be of type `T`.
    pub(crate) fn items<T: Pod>(&self) -> impl Iterator<Item = T> {
        let item = |nth| pod_read_unaligned(&self.bytes[nth * size_of::<T>()..][..size_of::<T>()]);
        (0..self.count).map(item)
    }

    /// Keeps the first `count` items, and returns the rest.
    pub(crate) fn split_off(&mut self, count: usize) -> Self {
        let bytes = self.bytes.split_off(self.bytes.len() / self.count * count);
        let rest = Self { count: self.count - count, bytes, ..*self };
        self.count = count;
        rest
    }

    /// The items, then a label.
    pub fn into_message(mut self) -> Vec<u8> {
        let worker = self.worker.map_or(EVERYONE, |worker| worker as u32);
        let label = [worker, self.tag, self.element, self.count as u32];
        self.bytes.extend_from_slice(bytes_of(&label));
        self.bytes
    }

    /// `None` if the message is no batch for a rank with that many `workers`.
    pub fn from_message(mut bytes: Vec<u8>, workers: usize) -> Option<Self> {
        let end = bytes.len().checked_sub(Self::LABEL_BYTES)?;
        let [worker, tag, element, count]: [u32; 4] = pod_read_unaligned(&bytes[end..]);
        bytes.truncate(end);
        let worker = (worker != EVERYONE).then_some(worker as usize);
        let batch = Self { worker, tag, element, count: count as usize, bytes };
        worker.is_none_or(|worker| worker < workers).then_some(batch)
    }
}
