//! The suite on a real GPU. Without one these tests are ignored; see docs/gpu.md.

mod jobs;
#[path = "../../../tests/suite/port.rs"]
mod port;
#[allow(dead_code)]
#[path = "../../../tests/suite/reference.rs"]
mod reference;
mod requests;
mod together;
mod ucx;

use std::time::Duration;

use jobs::{PATHS, on_every_path};
use port::{Port, on_threads};
use rankwise_core::{
    Collective, ErrorKind, bf16, f8e4m3, f8e5m2, f16, op,
    op::{Avg, BitAnd, BitOr, BitXor, Max, Min, Prod, Sum, SumInF32},
};
use rankwise_gpu::{DeviceMut, DeviceRef, carrier::Path, cudarc::driver::sys};
use reference::{Case, awkward, every_algorithm, scramble};

fn allreduce(ranks: usize, count: usize) -> Case {
    Case { collective: Collective::Allreduce, ranks, root: 0, count, is_in_place: true }
}

#[test]
#[ignore = "needs a GPU"]
fn everything_matches_the_reference_and_the_cpus_bits() {
    on_every_path(2..=4, |rank| {
        let ranks = rank.comm.size();
        for (collective, algorithm) in every_algorithm() {
            let comm = &rank.comm.using(algorithm);
            let has_both_forms = matches!(collective, Collective::Allreduce | Collective::Reduce);
            for is_in_place in [true, false].into_iter().take(1 + usize::from(has_both_forms)) {
                for (turn, count) in [0, 1, ranks - 1, 37, 300_007].into_iter().enumerate() {
                    let root = if collective.has_root() { turn % ranks } else { 0 };
                    let case = Case { collective, ranks, root, count, is_in_place };
                    // Ranks differ in their allocator, so that loans and staging meet in one call.
                    let is_mappable = (comm.rank() + turn).is_multiple_of(2);
                    let sums = rank.call(comm, case, is_mappable, scramble, Sum)?;
                    assert!(
                        sums == case.expected(comm.rank(), scramble, u64::wrapping_add),
                        "{algorithm:?}, {case:?}"
                    );
                    if collective.reduces() && count > 30 {
                        rank.matches_host(comm, case, !is_mappable, awkward, Avg)?;
                        rank.matches_host(
                            comm,
                            case,
                            is_mappable,
                            |rank, index| bf16::from_f32(awkward(rank, index)),
                            Avg,
                        )?;
                    }
                }
            }
        }
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU"]
fn every_operator_on_every_type_gives_the_cpus_bits() {
    on_every_path([3], |rank| {
        macro_rules! check {
            ([$($type:ty),*] $operators:tt) => { $(check!($type, $operators);)* };
            ($type:ty, [$($op:expr),*]) => {
                // Any bits at all: NaNs, infinities and subnormals among them.
                let value = |rank: usize, index: usize| -> $type {
                    let words = [scramble(rank, index).wrapping_mul(scramble(index, rank)).rotate_left(17), scramble(index, rank)];
                    let bytes = [bytemuck::bytes_of(&words), &[0; 16], &[0, 0, 0, 0x80, 0, 0, 0, 0x80, 0, 0, 0, 0, 0, 0, 0, 0]][(index >> rank) % 7 / 5 * (1 + rank % 2)];
                    bytemuck::pod_read_unaligned(&bytes[..size_of::<$type>()])
                };
                $(for count in [67, 70_001] {
                    rank.matches_host(&rank.comm, allreduce(3, count), true, value, $op)?;
                })*
            };
        }
        check!([i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, u128, usize] [Sum, Prod, Min, Max, BitAnd, BitOr, BitXor]);
        check!([f32, f64] [Sum, Prod, Min, Max, Avg]);
        check!([f16, bf16, f8e4m3, f8e5m2] [Sum, Prod, Min, Max, Avg, SumInF32]);
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU"]
fn views_may_start_anywhere_and_differently_on_each_rank() {
    on_every_path([2], |jobs::Rank { comm, stream }| {
        for count in [1, 7, 9, 1025] {
            for start in (0..64).map(|both| [both / 8, both % 8][comm.rank()]) {
                let mut buffer = stream.clone_htod(&vec![bf16::ONE; count + 16]).unwrap();
                comm.allreduce(
                    &mut DeviceMut::new(&mut buffer.slice_mut(start..start + count), stream),
                    Sum,
                )?;
                let due = (0..count + 16).map(|index| {
                    bf16::from_f32(if (start..start + count).contains(&index) { 2.0 } else { 1.0 })
                });
                assert!(
                    stream.clone_dtoh(&buffer).unwrap().into_iter().eq(due),
                    "{count} from {start}"
                );
            }
        }
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU"]
fn buffers_that_are_freed_and_allocated_again_are_never_read_stale() {
    on_every_path([2], |rank| {
        for round in 0..80 {
            let value = |rank: usize, _| (round * 10 + rank) as f32;
            let sums = rank.call(
                &rank.comm,
                allreduce(2, (1 + round / 10 % 3) << 20),
                round % 10 >= 4,
                value,
                Sum,
            )?;
            assert!(sums.iter().all(|&sum| sum == (round * 20 + 1) as f32), "round {round}");
        }
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU"]
fn a_call_sees_the_work_queued_before_it() {
    on_every_path([2], |rank| {
        let (stream, bytes) = (&rank.stream, 64 << 20);
        let (mut data, mut filler) =
            (rank.upload(&vec![0_u8; bytes], true), rank.upload(&vec![0_u8; bytes], true));
        let ones = rank.upload(&vec![1_u8; bytes], true);
        // Some milliseconds of work, of which only the last copy makes the data right.
        (0..100 * rank.comm.rank()).for_each(|_| stream.memcpy_dtod(&ones, &mut filler).unwrap());
        stream.memcpy_dtod(&ones, &mut data).unwrap();
        rank.comm.allreduce(&mut DeviceMut::new(&mut data, stream), Sum)?;
        assert!(stream.clone_dtoh(&data).unwrap().iter().all(|&sum| sum == 2));
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU"]
fn an_error_that_cudarc_has_kept_from_elsewhere_fails_no_call_and_stays_the_callers() {
    on_every_path([2], |rank| {
        let mut data = rank.upload(&[1_u8], true);
        let mut buffer = DeviceMut::new(&mut data, &rank.stream);
        rank.stream.context().record_err(sys::CUresult::CUDA_ERROR_INVALID_VALUE.result());
        rank.comm.allreduce(&mut buffer, Sum)?;
        assert!(rank.stream.context().check_err().is_err());
        assert_eq!(rank.stream.clone_dtoh(&data).unwrap(), [2]);
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU and 20 GiB"]
fn lengths_beyond_32_bits_are_reduced_whole() {
    const COUNT: usize = (1 << 32) + 24;
    let failed = jobs::run(Path::Direct, 2, false, |jobs::Rank { comm, stream }| {
        let mut data = stream.alloc_zeros::<u8>(COUNT).unwrap();
        let marks = [0, (1 << 31) - 1, 1 << 31, (1 << 32) - 1, 1 << 32, COUNT - 1];
        marks.iter().for_each(|&at| {
            stream.memcpy_htod(&[1 + comm.rank() as u8], &mut data.slice_mut(at..=at)).unwrap()
        });
        comm.allreduce(&mut DeviceMut::new(&mut data, stream), Sum)?;
        assert_eq!(marks.map(|at| stream.clone_dtoh(&data.slice(at..=at)).unwrap()[0]), [3; 6]);
        Ok(())
    });
    assert_eq!(failed, 0);
}

#[test]
#[ignore = "needs a GPU"]
fn what_cannot_run_on_a_device_is_a_clear_error() {
    let failed = jobs::run(Path::Direct, 1, false, |jobs::Rank { comm, stream }| {
        let (input, mut output) =
            (stream.clone_htod(&[1_u32]).unwrap(), stream.clone_htod(&[1_u32]).unwrap());
        let (other, mut output) = (stream.fork().unwrap(), DeviceMut::new(&mut output, stream));
        for (result, text) in [
            (
                comm.allreduce(&mut output, op::commutative(u32::max)),
                "a closure cannot run on a device",
            ),
            (comm.allreduce_into(&[1], &mut output, Sum), "one buffer is on a device"),
            (
                comm.allreduce_into(&DeviceRef::new(&input, &other), &mut output, Sum),
                "different streams",
            ),
        ] {
            let error = result.unwrap_err();
            assert!(
                error.kind() == ErrorKind::InvalidArgument && error.to_string().contains(text),
                "{error}"
            );
        }
        Ok(())
    });
    assert_eq!(failed, 0);
}

#[test]
#[ignore = "needs a GPU"]
fn a_peer_that_goes_in_mid_call_is_named_and_the_device_still_works() {
    for (ranks, path) in (2..=4).flat_map(|ranks| PATHS.map(|path| (ranks, path))) {
        // A thread cannot be killed, so there the peer leaves while the others are in the call.
        let is_killed = path != Path::Direct;
        let failed = jobs::run(path, ranks, is_killed, |rank @ jobs::Rank { comm, stream }| {
            let mut data = rank.upload(&vec![0_u8; 64 << 20], comm.rank() < 2);
            let mut call = || comm.allreduce(&mut DeviceMut::new(&mut data, stream), Sum);
            call()?;
            if comm.rank() == 1 && !is_killed {
                return Ok(());
            } else if comm.rank() == 1 {
                jobs::be_killed_soon();
            }
            let error = std::iter::repeat_with(call).find_map(Result::err).unwrap();
            assert_eq!((error.kind(), error.ranks()), (ErrorKind::PeerLost, &[1][..]), "{error}");
            assert!(stream.clone_dtoh(&data).is_ok());
            Ok(())
        });
        assert!(
            failed == usize::from(is_killed) || jobs::is_child(),
            "{path:?}, {ranks} ranks: {failed} failed"
        );
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_rank_whose_stream_is_stuck_is_named_while_it_still_is() {
    let (port, timed_out) = (Port::reserve(), std::sync::Barrier::new(3));
    let gate = std::sync::Mutex::new(());
    extern "C" fn wait_for(gate: *mut std::ffi::c_void) {
        // SAFETY: it points to the mutex above, which outlives the stream's work.
        drop(unsafe { &*gate.cast::<std::sync::Mutex<()>>() }.lock());
    }
    let errors = on_threads(3, |rank| {
        let stream = rankwise_gpu::context().unwrap().new_stream().unwrap();
        let mut data = stream.clone_htod(&[1_u32; 1000]).unwrap();
        let mut data = DeviceMut::new(&mut data, &stream);
        let comm = port.builder(rank, 3).timeout(Duration::from_secs(3)).init().unwrap();
        comm.allreduce(&mut data, Sum).unwrap();
        timed_out.wait();
        let shut = (rank == 2).then(|| gate.lock().unwrap());
        if rank == 2 {
            let gate = (&raw const gate).cast_mut().cast();
            // SAFETY: the function calls no CUDA, and the stream is waited for below.
            unsafe { sys::cuLaunchHostFunc(stream.cu_stream(), Some(wait_for), gate) }
                .result()
                .unwrap();
        }
        let error = comm.allreduce(&mut data, Sum).unwrap_err();
        timed_out.wait();
        drop(shut);
        stream.synchronize().unwrap();
        error
    });
    assert!(
        errors.iter().all(|error| (error.kind(), error.ranks()) == (ErrorKind::Timeout, &[2])),
        "{errors:?}"
    );
}

#[test]
#[ignore = "needs a GPU"]
fn the_default_stream_works_and_host_memory_does_not_pair_with_device_memory() {
    on_every_path([2], |jobs::Rank { comm, stream }| {
        let stream = &stream.context().default_stream();
        let (own, mut all) = (
            stream.clone_htod(&[comm.rank() as u32]).unwrap(),
            stream.clone_htod(&[9_u32; 2]).unwrap(),
        );
        let own = DeviceRef::new(&own, stream);
        if comm.rank() == 0 {
            comm.gather(&own, &mut DeviceMut::new(&mut all, stream), 0)?;
            assert_eq!(stream.clone_dtoh(&all).unwrap(), [0, 1]);
        } else {
            comm.gather(&own, &mut [9; 2], 0)?;
        }
        let mixed = match comm.rank() {
            0 => comm.allreduce(&mut DeviceMut::new(&mut all, stream), Sum),
            _ => comm.allreduce(&mut [0_u32; 2], Sum),
        };
        assert!(mixed.is_err_and(|error| error.kind() == ErrorKind::Mismatch
            && error.to_string().contains("on a device")));
        Ok(())
    });
}
