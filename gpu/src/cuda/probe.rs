//! Tries a peer's memory before it is trusted. Behind an IOMMU, reads over PCIe can go wrong with no error.

use cudarc::driver::sys;
use rankwise_core::{op::Operation, types::Element};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Cuda, ipc::Export, text};
use crate::device::{DeviceApi, Fallible, Work};

const BYTES: usize = 64 << 10;

/// What the probe of a process holds.
fn pattern(process: u64) -> Vec<u8> {
    let word = |index: usize| xxh3_64_with_seed(&index.to_le_bytes(), process).to_le_bytes();
    (0..BYTES / 8).flat_map(word).collect()
}

impl Cuda {
    /// The address of this rank's probe, for peers to read.
    pub(super) fn own_probe(&mut self) -> Fallible<u64> {
        if let Some(address) = self.probe {
            return Ok(address);
        }
        let (address, pattern) = (self.allocate(BYTES, false)?, pattern(self.sharing.process()));
        // SAFETY: both have that many bytes, and the copy ends before `pattern` is dropped.
        let copied = unsafe {
            sys::cuMemcpyHtoDAsync_v2(
                address,
                pattern.as_ptr().cast(),
                BYTES,
                self.stream.cu_stream(),
            )
        };
        copied.result().map_err(text).and(self.stream.wait())?;
        Ok(*self.probe.insert(address))
    }

    /// Whether a kernel here reads the right bytes from the `probe` of `process`. That is tried once.
    pub(super) fn trusts(&mut self, process: u64, probe: &Export) -> bool {
        if let Some(&verdict) = self.trusted.get(&process) {
            return verdict;
        }
        let problem = match probe.visit(|there| self.fetch(there)).map_err(text).flatten() {
            Ok(found) if found == pattern(process) => None,
            Ok(_) => Some(
                "a test pattern in it arrives wrong; see whether the IOMMU or ACS is on".into(),
            ),
            Err(problem) => Some(problem),
        };
        problem.iter().for_each(|problem| tracing::warn!("cannot map a peer's memory: {problem}"));
        *self.trusted.entry(process).or_insert(problem.is_none())
    }

    fn fetch(&mut self, there: u64) -> Fallible<Vec<u8>> {
        let into = self.probe_copy.map_or_else(|| self.allocate(BYTES, true), Ok)?;
        self.probe_copy = Some(into);
        let kind = (Element::U8, Operation::BitOr);
        // SAFETY: a probe has that many bytes and is never written again, and the kernel is waited for.
        unsafe {
            self.enqueue(Work::Fold { kind, own: there, incoming: there, into, count: BYTES })
        }?;
        self.stream.wait()?;
        Ok(self.pinned(into).into())
    }
}
