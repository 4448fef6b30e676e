//! `bench` with its buffers on a GPU.

use std::sync::Arc;

use rankwise::{
    Communicator, cuda,
    cuda::{
        DeviceMut,
        cudarc::driver::{CudaSlice, CudaStream, DriverError, result},
    },
};
use rankwise_gpu::{carrier::Path, plane::take_slowest_path};

use crate::cli::{
    Failure, Outcome,
    bench::{Measurement, time_us},
    workload::Workload,
};

pub fn measure(comm: &Communicator, workload: &Workload, is_pooled: bool) -> Outcome<Measurement> {
    let stream = cuda::context()?.new_stream().map_err(Failure::job)?;
    let (input, output) = workload.buffers(comm.rank());
    let mut input = upload(&stream, &input, is_pooled).map_err(Failure::job)?;
    let mut output = upload(&stream, &output, is_pooled).map_err(Failure::job)?;
    let input = DeviceMut::new(&mut input, &stream);

    workload.call(comm, &input, &mut DeviceMut::new(&mut output, &stream))?;
    let wrong =
        workload.count_wrong(comm.rank(), &stream.clone_dtoh(&output).map_err(Failure::job)?);
    let mut output = DeviceMut::new(&mut output, &stream);
    let time_us = time_us(comm, || workload.call(comm, &input, &mut output))?;
    let transport = match take_slowest_path() {
        Some(Path::DeviceLink) => "cuda-ucx",
        Some(Path::Link) if comm.transport().ends_with("ucx") => "ucx",
        Some(Path::Link) => "tcp",
        Some(Path::Mapped) => "cuda-ipc",
        Some(Path::Direct) | None => "none",
    };
    Ok(Measurement { wrong, time_us, transport })
}

fn upload(
    stream: &Arc<CudaStream>,
    data: &[f32],
    is_pooled: bool,
) -> Result<CudaSlice<f32>, DriverError> {
    if is_pooled || data.is_empty() {
        return stream.clone_htod(data);
    }
    // SAFETY: the allocation has room for `data`, belongs to the slice alone, and is filled next.
    let mut buffer =
        unsafe { stream.upgrade_device_ptr(result::malloc_sync(size_of_val(data))?, data.len()) };
    stream.memcpy_htod(data, &mut buffer)?;
    Ok(buffer)
}
