//! Notes a real rank's commands, their times and their replies, for `rankwise replay`. It notes no payloads.

pub mod format;
mod reader;
mod writer;

use std::{
    fs,
    path::Path,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use rankwise_core::{
    Error, Rank, Result,
    runtime::{Caller, Command, Detached, DetachedReply, Driver, Patience, Reply, ThreadBody},
};

pub use self::reader::Recording;
use self::{
    format::{FORMAT, Header, MAGIC, file_name},
    writer::Writer,
};
use crate::os::{ExitHook, OriginProcess, exit};

pub(crate) const USUAL_BYTES: usize = 8 << 20;
pub(crate) const ALLOWED_BYTES: std::ops::RangeInclusive<usize> = 4096..=1 << 36;

/// A driver that notes what another executes.
pub(crate) struct RecordingDriver<D> {
    inner: D,
    writer: Mutex<Writer>,
    origin: OriginProcess,
}

/// Whose recording it is.
pub(crate) struct Owner {
    pub job: u64,
    pub rank: Rank,
    pub size: usize,
    pub tagged_credit: u32,
}

impl<D: Driver + 'static> RecordingDriver<D> {
    pub fn new(inner: D, folder: &Path, bytes: usize, owner: Owner) -> Result<Arc<Self>> {
        let Owner { job, rank, size, tagged_credit } = owner;
        let half_bytes = (bytes - size_of::<Header>()) / 2;
        let [format, rank_field, size_field, half_bytes, tagged_credit] =
            [FORMAT, rank as u64, size as u64, half_bytes as u64, tagged_credit.into()]
                .map(u64::to_le);
        let header = Header {
            magic: MAGIC,
            format,
            job,
            rank: rank_field,
            size: size_field,
            half_bytes,
            tagged_credit,
        };
        let path = folder.join(file_name(rank, size));
        let writer = fs::create_dir_all(folder).and_then(|()| Writer::create(&path, header));
        let writer = writer.map_err(|error| {
            Error::invalid(format!("RANKWISE_RECORD: cannot write {path:?}: {error}"))
        })?;
        let own = Arc::new(Self { inner, writer: writer.into(), origin: OriginProcess::here() });
        exit::register(Arc::downgrade(&own) as _);
        Ok(own)
    }
}

impl<D> RecordingDriver<D> {
    #[inline]
    fn writer(&self) -> MutexGuard<'_, Writer> {
        self.writer.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

// SAFETY: the other driver answers for it.
unsafe impl<D: Driver> Driver for RecordingDriver<D> {
    fn execute(&self, command: &mut Command<'_>, caller: Caller) -> Result<Reply> {
        let is_noted =
            !matches!(command, Command::Now | Command::Mailbox(..)) && self.origin.is_here();
        let Some(detached) = &(if is_noted { Detached::of(command) } else { None }) else {
            return self.inner.execute(command, caller);
        };
        let waits = command.patience() == Patience::Endless;
        let number = waits.then(|| self.writer().note_begin(detached));
        let reply = self.inner.execute(command, caller);
        match number {
            Some(number) => self.writer().note_end(number, detached, &DetachedReply::of(&reply)),
            None => self.writer().note_done(detached, &DetachedReply::of(&reply)),
        }
        reply
    }

    fn transport(&self) -> &'static str {
        self.inner.transport()
    }

    fn has_threads(&self) -> bool {
        self.inner.has_threads()
    }

    fn run_together(&self, bodies: Vec<ThreadBody<'_>>) -> Result<()> {
        self.inner.run_together(bodies)
    }
}

impl<D: Driver> ExitHook for RecordingDriver<D> {
    fn on_exit(&self, has_failed: bool) {
        if let Ok(mut writer) = self.writer.try_lock() {
            writer.note_exit(has_failed);
        }
    }
}

impl<D> Drop for RecordingDriver<D> {
    fn drop(&mut self) {
        if self.origin.is_here() {
            self.writer().note_exit(std::thread::panicking());
        }
    }
}
