//! Runs a test's body as a job on each of the paths.

use std::{env, process::Command, sync::Arc, thread, time::Duration};

use bytemuck::Pod;
use rankwise_core::{Communicator, Result, op::Operator, types::Limits};
use rankwise_gpu::{
    DeviceMut, DeviceRef,
    carrier::Path,
    cudarc::driver::{CudaSlice, CudaStream, DevicePtr, DevicePtrMut, result},
    plane::take_slowest_path,
};
use rankwise_net::{Builder, Transport};

use crate::{
    port::{Port, on_threads},
    reference::Case,
};

/// Those that need no UCX.
pub const PATHS: [Path; 3] = [Path::Direct, Path::Mapped, Path::Link];

const JOB_VARIABLE: &str = "DEVICE_TEST_JOB";

/// One rank of a job.
pub struct Rank {
    pub comm: Communicator,
    pub stream: Arc<CudaStream>,
}

/// Runs `body` on every rank: as threads, or for [`Path::Mapped`] or if `apart`, as processes that
/// each run the calling test again. Returns how many ranks ended without success.
pub fn run(
    path: Path,
    ranks: usize,
    apart: bool,
    body: impl Fn(&Rank) -> Result<()> + Sync,
) -> usize {
    let job = format!("{path:?} {ranks}");
    let be = |builder: Builder| {
        // A megabyte a slice on the device, so that modest buffers take several.
        let limits =
            Limits { slice_bytes: 4096, timeout: Duration::from_secs(120), ..Limits::default() };
        let transport = match path {
            Path::Direct | Path::Mapped => Transport::Auto,
            Path::DeviceLink => Transport::Ucx,
            Path::Link => Transport::Tcp,
        };
        // Before any rank can hold a stream, as `cudarc` waits for all of them here.
        let stream = rankwise_gpu::context().unwrap().new_stream().unwrap();
        let comm = builder.limits(limits).transport(transport).init().unwrap();
        body(&Rank { comm, stream }).unwrap_or_else(|error| panic!("{job}: {error:?}"));
        assert!(take_slowest_path().is_none_or(|taken| taken == path), "{job} fell back");
    };
    if let Ok(wanted) = env::var(JOB_VARIABLE) {
        if wanted == job {
            be(Builder::from_env().unwrap());
            std::process::exit(0);
        }
        return 0;
    }
    let port = Port::reserve();
    if path != Path::Mapped && !apart {
        on_threads(ranks, |rank| be(port.builder(rank, ranks)));
        return 0;
    }
    let spawn = |rank: usize| {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args([thread::current().name().unwrap(), "--exact", "--ignored", "--nocapture"]);
        command
            .env(JOB_VARIABLE, &job)
            .env("MASTER_ADDR", "127.0.0.1")
            .stdout(std::process::Stdio::null());
        let numbers = [("RANK", rank), ("WORLD_SIZE", ranks), ("MASTER_PORT", port.number.into())];
        command.envs(numbers.map(|(name, number)| (name, number.to_string()))).spawn().unwrap()
    };
    let children: Vec<_> = (0..ranks).map(spawn).collect();
    children
        .into_iter()
        .filter_map(|mut child| (!child.wait().unwrap().success()).then_some(()))
        .count()
}

/// Whether this process is one rank of one job, and skips the test's others.
pub fn is_child() -> bool {
    env::var_os(JOB_VARIABLE).is_some()
}

pub fn be_killed_soon() {
    let kill = format!("sleep 0.2; kill -9 {}", std::process::id());
    thread::spawn(|| Command::new("sh").arg("-c").arg(kill).status());
}

/// Runs `body` at each of `sizes` on every path.
pub fn on_every_path(
    sizes: impl IntoIterator<Item = usize>,
    body: impl Fn(&Rank) -> Result<()> + Sync,
) {
    for (ranks, path) in sizes.into_iter().flat_map(|ranks| PATHS.map(|path| (ranks, path))) {
        assert_eq!(run(path, ranks, false, &body), 0, "{path:?}, {ranks} ranks");
    }
}

impl Rank {
    /// Copies `data` to memory that peers can map, or else to the stream-ordered pool's.
    pub fn upload<T: Pod>(&self, data: &[T], is_mappable: bool) -> CudaSlice<u8> {
        let bytes: &[u8] = bytemuck::cast_slice(data);
        if !is_mappable || bytes.is_empty() {
            return self.stream.clone_htod(bytes).unwrap();
        }
        // SAFETY: the allocation is that long, belongs to the slice alone, and is filled next.
        let mut buffer = unsafe {
            self.stream.upgrade_device_ptr(result::malloc_sync(bytes.len()).unwrap(), bytes.len())
        };
        self.stream.memcpy_htod(bytes, &mut buffer).unwrap();
        buffer
    }

    /// What [`Case::call`] gives on device buffers.
    pub fn call<T: Pod>(
        &self,
        comm: &Communicator,
        case: Case,
        is_mappable: bool,
        value: impl Fn(usize, usize) -> T,
        op: impl Operator<T>,
    ) -> Result<Vec<T>> {
        let stream = &self.stream;
        case.call_by(comm.rank(), value, |input, padded, output| {
            let (source, mut target) =
                (self.upload(input, is_mappable), self.upload(padded, is_mappable));
            let start = target.device_ptr_mut(stream).0 + (output.start * size_of::<T>()) as u64;
            // SAFETY: both lie within the buffers above, which only this stream uses.
            let (from, mut into) = unsafe {
                (
                    DeviceRef::from_raw(source.device_ptr(stream).0, input.len(), stream),
                    DeviceMut::from_raw(start, output.len(), stream),
                )
            };
            case.invoke(comm, &from, &mut into, op)?;
            stream.memcpy_dtoh(&source, bytemuck::cast_slice_mut::<T, u8>(input)).unwrap();
            stream.memcpy_dtoh(&target, bytemuck::cast_slice_mut::<T, u8>(padded)).unwrap();
            stream.synchronize().unwrap();
            Ok(())
        })
    }

    /// Asserts that the device gives the bits that the host gives.
    #[track_caller]
    pub fn matches_host<T: Pod>(
        &self,
        comm: &Communicator,
        case: Case,
        is_mappable: bool,
        value: impl Fn(usize, usize) -> T,
        op: impl Operator<T>,
    ) -> Result<()> {
        let (device, host) =
            (self.call(comm, case, is_mappable, &value, &op)?, case.call(comm, &value, &op)?);
        let (device, host): (&[u8], &[u8]) =
            (bytemuck::cast_slice(&device), bytemuck::cast_slice(&host));
        let first = device.iter().zip(host).position(|(device, host)| device != host);
        assert_eq!(
            first,
            None,
            "{case:?} of {}, {:?}",
            std::any::type_name::<T>(),
            op.reducer().reduction()
        );
        Ok(())
    }
}
