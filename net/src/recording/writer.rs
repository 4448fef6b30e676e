//! Appends entries to a mapped file, so that they outlast the process however it ends.

use std::{
    fs::{self, File},
    io,
    ops::Range,
    path::Path,
    sync::atomic::{Ordering, compiler_fence},
    time::Instant,
};

use memmap2::{MmapMut, MmapOptions};
use serde::Serialize;

use super::format::{Checkpoint, Entry, Event, Header, LABEL_BYTES, label};
use crate::os::system;

/// The file grows in steps of this.
const STEP_BYTES: usize = 256 << 10;

pub(super) struct Writer {
    file: File,
    map: MmapMut,
    half_bytes: usize,
    /// How much of the mapping the file has.
    length: usize,
    /// What is left of the half at hand.
    room: Range<usize>,
    last_time: Instant,
    failed_polls: u64,
    pub state: Checkpoint,
    /// It has met an error, and notes no more.
    is_broken: bool,
}

impl Writer {
    pub fn create(path: &Path, header: Header) -> io::Result<Self> {
        // Another process may still have the old one mapped.
        let _ = fs::remove_file(path);
        let file = File::options().read(true).write(true).create_new(true).open(path)?;
        let half_bytes = u64::from_le(header.half_bytes) as usize;
        // SAFETY: the file is new, and only this writes it. Nothing is touched beyond its length.
        let map =
            unsafe { MmapOptions::new().len(size_of::<Header>() + 2 * half_bytes).map_mut(&file)? };
        let (state, last_time) =
            (Checkpoint::new(u64::from_le(header.size) as usize), Instant::now());
        let (length, room, failed_polls, is_broken) = Default::default();
        let mut writer =
            Self { file, map, half_bytes, length, room, last_time, failed_polls, state, is_broken };
        writer.grow()?;
        writer.map[..size_of::<Header>()].copy_from_slice(bytemuck::bytes_of(&header));
        writer.begin_half().map(|()| writer)
    }

    /// Counts a poll that has found nothing, and says whether to note it.
    #[inline]
    pub fn count_failed_poll(&mut self) -> bool {
        self.failed_polls += 1;
        self.failed_polls.is_power_of_two()
    }

    #[inline]
    pub fn note(&mut self, event: Event, is_failed_poll: bool) {
        let now = Instant::now();
        let nanoseconds = (now - std::mem::replace(&mut self.last_time, now)).as_nanos() as u64;
        let entry = Entry { nanoseconds, failed_polls: self.failed_polls, event };
        if !self.append(&entry) {
            self.append_with_more_room(&entry);
        }
        self.failed_polls *= u64::from(is_failed_poll);
        self.state.apply(entry.event);
    }

    /// False if there is no room for it.
    #[inline]
    fn append(&mut self, item: &impl Serialize) -> bool {
        let Some((own_label, rest)) =
            self.map[self.room.start..self.room.end.min(self.length)].split_first_chunk_mut()
        else {
            return false;
        };
        let Ok(length) = postcard::to_slice(item, rest).map(|bytes| bytes.len()) else {
            return false;
        };
        let (bytes, rest) = rest.split_at_mut(length);
        let Some(next_label) = rest.first_chunk_mut::<LABEL_BYTES>() else { return false };
        *next_label = [0; LABEL_BYTES];
        // The label comes last, so that a kill leaves the entry whole or absent.
        compiler_fence(Ordering::Release);
        *own_label = label(bytes).to_le_bytes();
        self.room.start += LABEL_BYTES + length;
        true
    }

    /// A job goes on without its recording.
    #[cold]
    fn append_with_more_room(&mut self, entry: &Entry) {
        let mut attempt = || {
            if !self.is_broken && !self.append_growing(entry)? {
                self.state.lap += 1;
                self.begin_half()?;
                self.append_growing(entry)?.then_some(()).ok_or_else(too_small)?;
            }
            io::Result::Ok(())
        };
        if let Err(error) = attempt() {
            eprintln!("rankwise: the recording ends here: {error}");
            (self.is_broken, self.room) = (true, 0..0);
        }
    }

    /// False if the half is full.
    fn append_growing(&mut self, item: &impl Serialize) -> io::Result<bool> {
        while !self.append(item) {
            if self.length >= self.room.end {
                return Ok(false);
            }
            self.grow()?;
        }
        Ok(true)
    }

    fn grow(&mut self) -> io::Result<()> {
        let length = self.map.len().min(self.length + STEP_BYTES);
        system::allocate(&self.file, self.length..length).map(|()| self.length = length)
    }

    fn begin_half(&mut self) -> io::Result<()> {
        let start = size_of::<Header>() + self.state.lap as usize % 2 * self.half_bytes;
        self.room = start..start + self.half_bytes;
        if let Some(old_label) = self.map[..self.length].get_mut(start..start + LABEL_BYTES) {
            old_label.fill(0);
        }
        compiler_fence(Ordering::Release);
        self.append_growing(&self.state.clone())?.then_some(()).ok_or_else(too_small)
    }
}

fn too_small() -> io::Error {
    io::Error::other("the open requests and groups fill it; raise RANKWISE_RECORD_BYTES")
}
