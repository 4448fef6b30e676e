//! Appends entries to a mapped file, so that they outlast the process however it ends.

use std::{
    fs::{self, File},
    io::{self, Write},
    ops::Range,
    path::Path,
    sync::atomic::{Ordering, compiler_fence},
};

use memmap2::{MmapMut, MmapOptions};
use postcard::ser_flavors::Flavor;
use quanta::Clock;
use rankwise_core::runtime::{Detached, DetachedReply};
use serde::Serialize;

use super::format::{Checkpoint, Entry, Event, Header, LABEL_BYTES, Label};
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
    /// It reads the processor's counter where it can, in a third of the time of the system's clock.
    clock: Clock,
    last_time: u64,
    failed_polls: u64,
    /// Its waits are filled in only for a checkpoint, which saves copying each.
    state: Checkpoint,
    /// For each number of a wait: whether it is in use, and where its entry is until the next checkpoint.
    waits: Vec<Option<Option<usize>>>,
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
        let (state, clock) = (Checkpoint::new(u64::from_le(header.size) as usize), Clock::new());
        let (last_time, (length, room, failed_polls, waits, is_broken)) =
            (clock.raw(), Default::default());
        let mut writer = Self {
            file,
            map,
            half_bytes,
            length,
            room,
            clock,
            last_time,
            failed_polls,
            state,
            waits,
            is_broken,
        };
        writer.grow()?;
        writer.map[..size_of::<Header>()].copy_from_slice(bytemuck::bytes_of(&header));
        writer.begin_half().map(|()| writer)
    }

    #[inline]
    pub fn note_done(&mut self, command: &Detached, reply: &DetachedReply) {
        if matches!(reply, DetachedReply::Pending) {
            self.failed_polls += 1;
            if self.failed_polls.is_power_of_two() {
                self.note(Event::Done(command, reply));
            }
            return;
        }
        self.note(Event::Done(command, reply));
        self.failed_polls = 0;
        self.state.begin(command);
        self.state.end(command, reply);
    }

    /// Returns the number for its end.
    #[inline]
    pub fn note_begin(&mut self, command: &Detached) -> usize {
        let number = self.waits.iter().take_while(|wait| wait.is_some()).count();
        self.waits.resize(self.waits.len().max(number + 1), None);
        self.waits[number] = Some(self.note(Event::Begin(number, command)));
        self.failed_polls = 0;
        self.state.begin(command);
        number
    }

    #[inline]
    pub fn note_end(&mut self, number: usize, command: &Detached, reply: &DetachedReply) {
        self.note(Event::End(number, reply));
        (self.waits[number], self.failed_polls) = (None, 0);
        self.state.end(command, reply);
    }

    pub fn note_exit(&mut self, has_failed: bool) {
        self.note(Event::Exit { has_failed });
    }

    /// Returns where the entry is, unless the recording has ended.
    #[inline]
    fn note(&mut self, event: Event<&Detached, &DetachedReply>) -> Option<usize> {
        let now = self.clock.raw();
        let nanoseconds =
            self.clock.delta_as_nanos(std::mem::replace(&mut self.last_time, now), now);
        let entry = Entry { nanoseconds, failed_polls: self.failed_polls, event };
        self.append(&entry).or_else(|| self.append_with_more_room(&entry))
    }

    /// Returns where it is, unless there is no room for it.
    #[inline]
    fn append(&mut self, item: &impl Serialize) -> Option<usize> {
        let room = &mut self.map[self.room.start..self.room.end.min(self.length)];
        let (own_label, rest) = room.split_first_chunk_mut()?;
        let label =
            postcard::serialize_with_flavor(item, Labelling(rest, Label::default())).ok()?;
        let length = label.length as usize;
        *rest[length..].first_chunk_mut()? = [0; LABEL_BYTES];
        // The label comes last, so that a kill leaves the entry whole or absent.
        compiler_fence(Ordering::Release);
        *own_label = label.bits().to_le_bytes();
        self.room.start += LABEL_BYTES + length;
        Some(self.room.start - length)
    }

    /// A job goes on without its recording.
    #[cold]
    fn append_with_more_room(&mut self, entry: &impl Serialize) -> Option<usize> {
        let appended = (!self.is_broken).then(|| match self.append_growing(entry)? {
            Some(place) => Ok(place),
            None => {
                self.state.lap += 1;
                self.begin_half()?;
                self.append_growing(entry)?.ok_or_else(too_small)
            }
        })?;
        let give_up = |error: io::Error| {
            let _ = writeln!(io::stderr(), "rankwise: the recording ends here: {error}");
            (self.is_broken, self.room) = (true, 0..0);
        };
        appended.map_err(give_up).ok()
    }

    /// `None` if the half is full.
    fn append_growing(&mut self, item: &impl Serialize) -> io::Result<Option<usize>> {
        loop {
            match self.append(item) {
                None if self.length < self.room.end => self.grow()?,
                place => return Ok(place),
            }
        }
    }

    /// Brings the state's waits up to date.
    fn collect_waits(&mut self) {
        self.state.waits.resize(self.waits.len(), None);
        for (wait, known) in self.waits.iter_mut().zip(&mut self.state.waits) {
            let entry =
                |place: usize| postcard::from_bytes::<Entry>(&self.map[place..self.length]).ok();
            match wait.as_mut().map(|place| place.take().and_then(entry)) {
                Some(Some(Entry { event: Event::Begin(_, command), .. })) => *known = Some(command),
                Some(_) => {}
                None => *known = None,
            }
        }
    }

    fn grow(&mut self) -> io::Result<()> {
        let length = self.map.len().min(self.length + STEP_BYTES);
        system::allocate(&self.file, self.length..length).map(|()| self.length = length)
    }

    fn begin_half(&mut self) -> io::Result<()> {
        self.collect_waits();
        let start = size_of::<Header>() + self.state.lap as usize % 2 * self.half_bytes;
        self.room = start..start + self.half_bytes;
        if let Some(old_label) = self.map[..self.length].get_mut(start..start + LABEL_BYTES) {
            old_label.fill(0);
        }
        compiler_fence(Ordering::Release);
        self.append_growing(&self.state.clone())?.map(drop).ok_or_else(too_small)
    }
}

/// Writes byte by byte: fields are so short that a call to copy each would take most of the time.
struct Labelling<'a>(&'a mut [u8], Label);

impl Flavor for Labelling<'_> {
    type Output = Label;

    #[inline(always)]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        *self.0.get_mut(self.1.length as usize).ok_or(postcard::Error::SerializeBufferFull)? = byte;
        self.1 = Label::with(self.1, byte);
        Ok(())
    }

    #[inline(always)]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        bytes.iter().try_for_each(|&byte| self.try_push(byte))
    }

    fn finalize(self) -> postcard::Result<Label> {
        Ok(self.1)
    }
}

fn too_small() -> io::Error {
    io::Error::other("the open requests and groups fill it; raise RANKWISE_RECORD_BYTES")
}
