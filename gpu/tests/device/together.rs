//! Device calls beside a rank's other doings: groups, requests, threads, other jobs and recovery.

use std::{
    sync::{mpsc, mpsc::TryRecvError},
    thread,
};

use rankwise_core::{ErrorKind, op::Sum};
use rankwise_gpu::{
    DeviceMut,
    carrier::Path,
    cudarc::driver::{CudaContext, result::ctx},
    plane::take_slowest_path,
};

use crate::{
    allreduce, jobs,
    jobs::{Rank, on_every_path},
    port::{Port, on_threads},
    reference::{awkward, scramble},
};

#[test]
#[ignore = "needs a GPU"]
fn groups_that_get_out_of_step_do_not_mix_their_calls() {
    on_every_path([4], |rank @ Rank { comm, .. }| {
        let me = comm.rank();
        let (reversed, half) = (comm.split(0, -(me as i64))?, comm.split(me as u32 % 2, 0)?);
        // The halves get out of step, and the groups' calls have the same numbers.
        for round in 0..4 {
            for group in [&reversed, &half, comm].into_iter().chain((me % 2 == 0).then_some(&half))
            {
                let case = allreduce(group.size(), 300_007);
                rank.matches_host(group, case, round % 2 == 0, awkward, Sum)?;
            }
        }
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU"]
fn other_threads_may_drive_a_device_call_and_keep_their_own_context() {
    on_every_path([3], |Rank { comm, stream }| {
        let (background, beside) = (comm.dup()?, comm.dup()?);
        thread::scope(|scope| {
            let (_until_dropped, going) = mpsc::channel::<()>();
            scope.spawn(move || {
                let mut ended = [0];
                while ended == [0] {
                    ended = [u8::from(going.try_recv() == Err(TryRecvError::Disconnected))];
                    beside.allreduce(&mut ended, Sum).unwrap();
                    assert_eq!(ctx::get_current().unwrap(), None);
                }
            });
            let case = allreduce(3, 300_007);
            for round in 0..16 {
                let streams = [stream.clone(), stream.context().per_thread_stream()];
                let rank = Rank { comm: comm.dup()?, stream: streams[round / 4 % 2].clone() };
                let group = [&rank.comm, &background][round / 2 % 2];
                let request = group.iallreduce(vec![1_u32; 1 << 18], Sum)?;
                let sums = rank.call(&rank.comm, case, round % 2 == 0, scramble, Sum)?;
                assert!(sums == case.expected(comm.rank(), scramble, u64::wrapping_add));
                assert!(request.wait()?.iter().all(|&sum| sum == 3));
            }
            Ok(())
        })
    });
}

#[test]
#[ignore = "needs a GPU"]
fn two_jobs_of_one_process_both_map_memory_whose_addresses_are_reused() {
    let failed = jobs::run(Path::Mapped, 2, true, |rank @ Rank { comm, .. }| {
        let port = Port::reserve();
        let mut number = [port.number];
        comm.broadcast(&mut number, 0)?;
        let other = port.builder(comm.rank(), 2).master_port(number[0]).init()?;
        for (round, count) in [1000, 3000, 1 << 20, 3 << 20].repeat(3).into_iter().enumerate() {
            for job in [comm, &other] {
                let sums = rank.call(job, allreduce(2, count), true, |_, _| round, Sum)?;
                assert!(sums.iter().all(|&sum| sum == 2 * round));
            }
        }
        Ok(())
    });
    assert_eq!(failed, 0);
}

#[test]
#[ignore = "needs a GPU"]
fn after_a_failed_call_other_groups_and_the_survivors_go_on() {
    on_every_path([3], |rank @ Rank { comm, stream }| {
        for round in 0..20 {
            let doomed = comm.dup()?;
            let mut data = rank.upload(&vec![0_u8; 1 << 20], round % 2 == 0);
            let mut call = || doomed.allreduce(&mut DeviceMut::new(&mut data, stream), Sum);
            call()?;
            comm.barrier()?;
            let error = thread::scope(|scope| {
                (comm.rank() == round % 3).then(|| scope.spawn(|| doomed.abort()));
                std::iter::repeat_with(call).find_map(Result::err).unwrap()
            });
            assert_eq!((error.kind(), error.ranks()), (ErrorKind::Aborted, &[round % 3][..]));
            drop(data);
            rank.matches_host(comm, allreduce(3, 70_001), true, awkward, Sum)?;
        }
        if comm.rank() == 1 {
            return Ok(());
        }
        let error = rank.call(comm, allreduce(3, 70_001), true, awkward, Sum).unwrap_err();
        assert_eq!((error.kind(), error.ranks()), (ErrorKind::PeerLost, &[1][..]), "{error}");
        rank.matches_host(&comm.shrink()?, allreduce(2, 70_001), true, awkward, Sum)
    });
}

#[test]
#[ignore = "needs two GPUs"]
fn threads_on_two_gpus_meet_over_the_link() {
    let port = Port::reserve();
    on_threads(2, |me| {
        let stream = CudaContext::new(me).unwrap().new_stream().unwrap();
        let rank = Rank { comm: port.builder(me, 2).init().unwrap(), stream };
        rank.matches_host(&rank.comm, allreduce(2, 300_007), me == 0, awkward, Sum).unwrap();
        assert_eq!(take_slowest_path(), Some(Path::Link));

        let Rank { comm, stream } = rank;
        drop(stream);
        let other = CudaContext::new(1 - me).unwrap();
        drop(comm);
        assert_eq!(ctx::get_current().unwrap(), Some(other.cu_ctx()));
    });
}
