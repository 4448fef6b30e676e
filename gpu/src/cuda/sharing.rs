//! Lets peers on this host read device memory: threads by its address, processes by mapping it.

use std::{
    collections::BTreeMap,
    fs,
    sync::{
        Arc, LazyLock, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
    thread,
};

use serde::{Deserialize, Serialize};

use super::{
    Hold,
    ipc::{Export, Exports, Mappings},
};
use crate::device::Fallible;

static HERE: LazyLock<Fallible<Origin>> = LazyLock::new(Origin::find);

/// The calls that are running in this process, by context and serial number. A loan names its
/// call, not its rank: by the time it is read, the rank may have failed, freed the memory and
/// begun another.
static LENDERS: Mutex<BTreeMap<(usize, u64), Hold>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Origin {
    host: u64,
    process: u64,
}

#[derive(Serialize, Deserialize)]
struct Description {
    origin: Origin,
    address: u64,
    access: Access,
}

#[derive(Serialize, Deserialize)]
enum Access {
    During {
        call: u64,
    },
    /// The allocation, and the lender's probe.
    Through(Option<(Export, Export)>),
}

pub(super) struct Sharing {
    origin: Origin,
    context: usize,
    /// The serial number of this rank's latest call.
    call: u64,
    exports: Exports,
}

impl Sharing {
    pub fn new(context: usize) -> Fallible<Self> {
        Ok(Self { origin: HERE.clone()?, context, call: 0, exports: Exports::default() })
    }

    pub fn begin(&mut self) {
        static CALLS: AtomicU64 = AtomicU64::new(1);
        self.call = CALLS.fetch_add(1, Ordering::Relaxed);
        lenders().insert((self.context, self.call), Hold::default());
    }

    /// Refuses further loans, and waits for the kernels that read earlier ones.
    pub fn end(&mut self) {
        let hold = lenders().remove(&(self.context, self.call));
        while hold.as_ref().is_some_and(|hold| Arc::strong_count(hold) > 1) {
            thread::yield_now();
        }
    }

    pub fn is_mappable(&mut self, address: u64) -> bool {
        self.exports.around(address).is_some()
    }

    pub fn process(&self) -> u64 {
        self.origin.process
    }

    /// For a thread of this process, or else with the address of a `probe` for another process.
    pub fn lend(&mut self, address: u64, probe: Option<u64>) -> Fallible<Vec<u8>> {
        let mut export = |address| self.exports.around(address).cloned();
        let access = match probe {
            None => Access::During { call: self.call },
            // Where even staging cannot be exported, the peer refuses and the link takes over.
            Some(probe) => Access::Through(export(address).zip(export(probe))),
        };
        postcard::to_stdvec(&Description { origin: self.origin, address, access })
            .map_err(|error| error.to_string())
    }

    /// The process that `description` comes from, and its probe, if it would have to be mapped.
    pub fn probe_of(&self, description: &[u8]) -> Option<(u64, Export)> {
        match postcard::from_bytes(description).ok()? {
            Description { origin, access: Access::Through(Some((_, probe))), .. }
                if self.is_neighbour(origin) =>
            {
                Some((origin.process, probe))
            }
            _ => None,
        }
    }

    fn is_neighbour(&self, origin: Origin) -> bool {
        origin.host == self.origin.host && origin != self.origin
    }

    pub fn borrow(&self, description: &[u8], bytes: usize) -> Option<(u64, Hold)> {
        let Description { origin, address, access } = postcard::from_bytes(description).ok()?;
        match access {
            Access::During { call } if origin == self.origin => {
                Some((address, lenders().get(&(self.context, call))?.clone()))
            }
            Access::Through(Some((export, _))) if self.is_neighbour(origin) => {
                let offset = export.offset_of(address, bytes)?;
                let (start, hold) = Mappings::of(self.context).map(origin.process, export)?;
                Some((start + offset, hold))
            }
            _ => None,
        }
    }

    /// Another rank of the process that needs one of them opens it again.
    pub fn unmap_all(&self) {
        Mappings::of(self.context).close_all();
    }
}

impl Origin {
    fn find() -> Fallible<Self> {
        let process = getrandom::u64().map_err(|error| error.to_string())?;
        // Without a boot id this process is on a host of its own.
        let boot = fs::read("/proc/sys/kernel/random/boot_id");
        Ok(Self { host: boot.map_or(process, |id| xxhash_rust::xxh3::xxh3_64(&id)), process })
    }
}

fn lenders() -> MutexGuard<'static, BTreeMap<(usize, u64), Hold>> {
    LENDERS.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loan_by_address_is_good_in_its_own_context_and_during_its_own_call() {
        let [mut lender, reader, stranger] = [1, 1, 2].map(|at| Sharing::new(at).unwrap());
        lender.begin();
        let loan = lender.lend(4096, None).unwrap();
        let address = |reader: &Sharing| reader.borrow(&loan, 16).map(|(address, _)| address);
        assert_eq!([address(&reader), address(&stranger)], [Some(4096), None]);
        lender.end();
        assert_eq!(address(&reader), None);
        lender.begin();
        assert_eq!(address(&reader), None);
    }
}
