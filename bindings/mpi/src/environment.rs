//! Versions, time, memory and addresses.

use std::{sync::LazyLock, time::Instant};

use rankwise_net::forwarding;

use crate::{info::Info, prelude::*};

pub fn get_version(version: Out<c_int>, subversion: Out<c_int>) -> Result<()> {
    version.set(MPI_VERSION).and(subversion.set(MPI_SUBVERSION))
}

pub fn get_library_version(text: Array<c_char>, len: Out<c_int>) -> Result<()> {
    let version = concat!("rankwise ", env!("CARGO_PKG_VERSION"), ", with the ABI of libmpi.so.12");
    len.set(text.write_text(version, MPI_MAX_LIBRARY_VERSION_STRING)?)
}

/// This is not the standard ABI.
pub fn abi_get_version(major: Out<c_int>, minor: Out<c_int>) -> Result<()> {
    major.set(-1).and(minor.set(-1))
}

pub fn get_processor_name(name: Array<c_char>, len: Out<c_int>) -> Result<()> {
    len.set(name.write_text(gethostname::gethostname().as_encoded_bytes(), MPI_MAX_PROCESSOR_NAME)?)
}

pub fn wtime() -> f64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    forwarding::now().unwrap_or_else(|| START.elapsed()).as_secs_f64()
}

pub fn compute(seconds: f64) -> Result<()> {
    Ok(forwarding::compute_seconds(seconds)?)
}

pub fn wtick() -> f64 {
    1e-9
}

/// It is for a profiler to replace.
pub fn pcontrol(_level: c_int) -> Result<()> {
    Ok(())
}

pub fn alloc_mem(size: i64, _info: Option<Ref<Info>>, base: Address) -> Result<()> {
    ensure!(size >= 0, MPI_ERR_ARG, "the size is negative: {size}");
    let base = base.out("baseptr")?;
    // SAFETY: it takes any size.
    let memory = unsafe { libc::malloc(size.max(1) as usize) };
    ensure!(!memory.is_null(), MPI_ERR_NO_MEM, "there is no memory for {size} bytes");
    Out::<*mut c_void>::set(base, memory)
}

pub fn free_mem(base: Address) -> Result<()> {
    // SAFETY: by the standard it has come from `alloc_mem`.
    unsafe { libc::free(base.pointer()) };
    Ok(())
}

pub fn get_address(location: Address, address: Out<i64>) -> Result<()> {
    address.set(location.0 as i64)
}

pub fn aint_add(base: i64, displacement: i64) -> i64 {
    base.wrapping_add(displacement)
}

pub fn aint_diff(first: i64, second: i64) -> i64 {
    first.wrapping_sub(second)
}

pub fn gpu_query_support(kind: c_int, is_supported: Out<c_int>) -> Result<()> {
    is_supported.set(if kind == MPIX_GPU_SUPPORT_CUDA {
        has_cuda_support()
    } else {
        has_no_support()
    })
}

pub fn has_cuda_support() -> c_int {
    rankwise_gpu::cuda::require_driver().is_ok().into()
}

pub fn has_no_support() -> c_int {
    0
}

/// Handles are the same in Fortran.
pub fn same(handle: c_int) -> c_int {
    handle
}

/// `MPI_FILE_NULL` is the only file, and is 0 in every language.
pub fn no_file() -> i64 {
    0
}
