//! Makes a caller's stream wait, on a word of pinned memory, until the host lets it go on.
//!
//! A call into the driver that waits for all streams may then block the thread that drives the request. So a
//! watchdog, which never calls the driver, lets the stream go on when that thread has been silent for too long.

use std::{
    collections::BTreeMap,
    ptr, slice,
    sync::{
        Arc, Condvar, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU32, AtomicUsize, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use cudarc::driver::sys;

use super::text;
use crate::device::Fallible;

const WORDS_AT_ONCE: usize = 1024;

/// How many streams of this process are held.
static HELD: AtomicUsize = AtomicUsize::new(0);

/// Whether a wait for the whole device could be a wait for ourselves.
pub(super) fn any_stream_is_held() -> bool {
    HELD.load(Ordering::Relaxed) > 0
}

/// Those of one rank.
#[derive(Default)]
pub(super) struct Semaphores(Option<Arc<Shared>>);

struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    /// A word only ever grows, so it can be used again before a stream has looked at it. For the same reason it is never freed.
    free: Vec<&'static AtomicU32>,
    /// By serial number, each with its timeout.
    held: BTreeMap<u64, (&'static AtomicU32, Duration)>,
    serial: u64,
    last_heartbeat: Instant,
    has_expired: bool,
    is_dropped: bool,
}

/// Dropping it lets its stream go on.
pub(super) struct Semaphore {
    shared: Arc<Shared>,
    serial: u64,
}

impl Semaphores {
    /// # Safety
    ///
    /// `stream` must be a live one of the current context.
    pub unsafe fn hold(&mut self, stream: sys::CUstream, timeout: Duration) -> Fallible<Semaphore> {
        let shared = self.0.take().map_or_else(Shared::watched, Ok)?;
        self.0 = Some(shared.clone());
        let free = shared.state().free.pop();
        let word = match free {
            Some(word) => word,
            None => allocate().map(|words| {
                shared.state().free.extend(&words[1..]);
                &words[0]
            })?,
        };
        let next = word.load(Ordering::Relaxed).wrapping_add(1);
        let serial = shared.state().hold(word, timeout);
        let semaphore = Semaphore { shared, serial };
        semaphore.shared.changed.notify_one();
        let at_least = sys::CUstreamWaitValue_flags::CU_STREAM_WAIT_VALUE_GEQ as u32;
        // SAFETY: the device sees the word at the same address, for as long as the context lasts.
        unsafe { sys::cuStreamWaitValue32_v2(stream, word.as_ptr() as u64, next, at_least) }
            .result()
            .map(|()| semaphore)
            .map_err(text)
    }

    pub fn holds_a_stream(&self) -> bool {
        self.0.as_ref().is_some_and(|shared| !shared.state().held.is_empty())
    }

    /// False if the watchdog has let a stream go since the last.
    pub fn heartbeat(&self) -> bool {
        self.0.as_ref().is_none_or(|shared| {
            let mut state = shared.state();
            state.last_heartbeat = Instant::now();
            !std::mem::take(&mut state.has_expired)
        })
    }
}

impl Drop for Semaphores {
    fn drop(&mut self) {
        if let Some(shared) = &self.0 {
            shared.state().is_dropped = true;
            shared.changed.notify_one();
        }
    }
}

impl Shared {
    fn watched() -> Fallible<Arc<Self>> {
        let state = State {
            free: Vec::new(),
            held: BTreeMap::new(),
            serial: 0,
            last_heartbeat: Instant::now(),
            has_expired: false,
            is_dropped: false,
        };
        let shared = Arc::new(Self { state: Mutex::new(state), changed: Condvar::new() });
        let watched = shared.clone();
        let watchdog =
            thread::Builder::new().name("rankwise-streams".into()).spawn(move || watched.watch());
        watchdog.map(|_| shared).map_err(|error| format!("no thread can be started: {error}"))
    }

    fn watch(&self) {
        let mut state = self.state();
        while !state.is_dropped {
            let most_urgent =
                state.held.iter().map(|(&serial, &(_, timeout))| (timeout, serial)).min();
            let (timeout, serial) = most_urgent.unwrap_or((Duration::MAX, 0));
            match timeout.checked_sub(state.last_heartbeat.elapsed()) {
                Some(rest) => {
                    state = self
                        .changed
                        .wait_timeout(state, rest)
                        .unwrap_or_else(PoisonError::into_inner)
                        .0
                }
                None => state.has_expired |= state.release(serial),
            }
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn hold(&mut self, word: &'static AtomicU32, timeout: Duration) -> u64 {
        HELD.fetch_add(1, Ordering::Relaxed);
        (self.serial, self.last_heartbeat) = (self.serial + 1, Instant::now());
        self.held.insert(self.serial, (word, timeout));
        self.serial
    }

    fn release(&mut self, serial: u64) -> bool {
        let Some((word, _)) = self.held.remove(&serial) else { return false };
        word.fetch_add(1, Ordering::Release);
        self.free.push(word);
        HELD.fetch_sub(1, Ordering::Relaxed);
        true
    }
}

impl Drop for Semaphore {
    fn drop(&mut self) {
        self.shared.state().release(self.serial);
    }
}

fn allocate() -> Fallible<&'static [AtomicU32]> {
    let (mut start, bytes) = (ptr::null_mut(), WORDS_AT_ONCE * size_of::<AtomicU32>());
    // SAFETY: it writes one address.
    unsafe { sys::cuMemHostAlloc(&mut start, bytes, sys::CU_MEMHOSTALLOC_DEVICEMAP) }
        .result()
        .map_err(text)?;
    // SAFETY: the memory is that long and aligned. It lasts as long as the context, which outlives its users.
    unsafe {
        start.write_bytes(0, bytes);
        Ok(slice::from_raw_parts(start.cast(), WORDS_AT_ONCE))
    }
}
