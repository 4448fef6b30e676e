//! The bandwidth of the reduction kernels at 256 MiB, against a device-to-device copy.

use std::{error::Error, time::Instant};

use rankwise_core::{op::Operation, types::Element};
use rankwise_gpu::{
    cuda::Cuda,
    device::{DeviceApi, Work},
};

const BYTES: usize = 256 << 20;
const CALLS: usize = 200;

fn main() -> Result<(), Box<dyn Error>> {
    let context = rankwise_gpu::context()?;
    let mut device = Cuda::new(context.clone())?;
    device.begin();
    let (own, incoming, pinned) = (
        device.allocate(BYTES, false)?,
        device.allocate(BYTES, false)?,
        device.allocate(BYTES, true)?,
    );
    for (index, byte) in device.pinned_mut(pinned).iter_mut().enumerate() {
        *byte = (index % 61) as u8;
    }
    // Bytes a second, counting those read and those written.
    let mut bandwidth = |work: Work, streams: usize, calls: usize| -> Result<f64, String> {
        let mut time = |calls| {
            let start = Instant::now();
            // SAFETY: all ranges are within the allocations above, which nothing else uses.
            (0..calls).try_for_each(|_| unsafe { device.enqueue(work) })?;
            device
                .fence()
                .and_then(|()| device.pass_fence(true))
                .map(|_| start.elapsed().as_secs_f64())
        };
        time(1)?;
        Ok((streams * BYTES * calls) as f64 / time(calls)?)
    };
    for into in [own, incoming] {
        bandwidth(Work::Copy { from: pinned, into, bytes: BYTES }, 1, 1)?;
    }
    let copy = bandwidth(Work::Copy { from: incoming, into: own, bytes: BYTES }, 2, CALLS)?;
    println!("{}: a copy moves {:.0} GB/s", context.name()?, copy / 1e9);
    for (element, width) in [
        (Element::F32, 4),
        (Element::F64, 8),
        (Element::Bf16, 2),
        (Element::F16, 2),
        (Element::U8, 1),
    ] {
        for (skew, alignment) in [(0, "aligned alike"), (width, "misaligned")] {
            let (kind, count) = ((element, Operation::Sum), BYTES / width - 1);
            let fold = bandwidth(
                Work::Fold { kind, own, incoming: incoming + skew as u64, into: own, count },
                3,
                CALLS,
            )?;
            println!(
                "{element:?} sum, {alignment}: {:.0} GB/s, {:.0}% of the copy",
                fold / 1e9,
                100.0 * fold / copy
            );
        }
    }
    device.end();
    Ok(())
}
