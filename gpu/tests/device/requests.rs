//! Non-blocking calls, calls that are ordered by a stream, and tagged messages.

use std::{
    ffi::c_void,
    sync::{Arc, mpsc},
    time::Duration,
};

use rankwise_core::{Communicator, ErrorKind, op::Sum};
use rankwise_gpu::{
    DeviceMut, DeviceRef, DeviceVec, StreamOrdered,
    carrier::Path,
    cudarc::driver::{CudaStream, sys},
};

use crate::{
    jobs,
    jobs::{PATHS, Rank, on_every_path},
};

const COUNT: usize = 300_007;

/// Stands for a kernel that runs until this is dropped.
fn long_kernel(stream: &CudaStream) -> mpsc::Sender<()> {
    extern "C" fn run(until: *mut c_void) {
        // SAFETY: it is the box below, and this runs once.
        _ = unsafe { Box::from_raw(until.cast::<mpsc::Receiver<()>>()) }.recv();
    }
    let (running, until) = mpsc::channel();
    let until = Box::into_raw(Box::new(until)).cast();
    // SAFETY: the function calls no CUDA.
    unsafe { sys::cuLaunchHostFunc(stream.cu_stream(), Some(run), until) }.result().unwrap();
    running
}

impl Rank {
    /// Has the driver do what may wait for all streams.
    fn warm_up(&self) -> rankwise_core::Result<()> {
        let data = Arc::new(self.stream.alloc_zeros::<u32>(COUNT).unwrap());
        self.comm.iallreduce(StreamOrdered::new(&data), Sum)?.wait()?;
        self.comm.barrier()
    }
}

#[test]
#[ignore = "needs a GPU"]
fn calls_of_two_groups_run_at_once_and_may_start_in_any_order() {
    on_every_path([2, 3], |Rank { comm, stream }| {
        let (groups, ranks) = ([comm.dup()?, comm.dup()?], comm.size() as u32);
        let mut requests = Vec::new();
        for group in [comm.rank() % 2, 1 - comm.rank() % 2] {
            for value in [1, 2, 3].map(|round| 10 * round + group as u32) {
                let data = DeviceVec::new(stream.clone_htod(&vec![value; COUNT]).unwrap());
                requests.push((
                    value,
                    groups[group].iallreduce(data, Sum)?,
                    groups[group].iallreduce([value], Sum)?,
                ));
            }
        }
        for (value, on_device, on_host) in requests {
            let sums = stream.clone_dtoh(&on_device.wait()?.into_inner()).unwrap();
            assert!(sums.iter().chain(&on_host.wait()?).all(|&sum| sum == ranks * value));
        }
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU"]
fn a_call_ends_while_later_work_on_its_stream_still_runs() {
    on_every_path([2], |rank @ Rank { comm, stream }| {
        rank.warm_up()?;
        let data = DeviceVec::new(stream.clone_htod(&vec![1_u32; COUNT]).unwrap());
        let request = comm.iallreduce(data, Sum)?;
        let running = long_kernel(stream);
        let data = request.wait()?.into_inner();
        drop(running);
        assert!(stream.clone_dtoh(&data).unwrap().iter().all(|&sum| sum == 2));
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU"]
fn stream_ordered_calls_come_between_kernels_with_no_wait_on_the_host() {
    on_every_path([2, 3], |rank @ Rank { comm, stream }| {
        rank.warm_up()?;
        let ones = stream.clone_htod(&vec![1_u32; COUNT]).unwrap();
        let [mut data, mut seen] = [(); 2].map(|()| stream.alloc_zeros::<u32>(COUNT).unwrap());
        let running = long_kernel(stream);
        stream.memcpy_dtod(&ones, &mut data).unwrap();
        let data = Arc::new(data);
        let requests = [(); 3].map(|()| comm.iallreduce(StreamOrdered::new(&data), Sum).unwrap());
        stream.memcpy_dtod(&*data, &mut seen).unwrap();
        assert!(!requests[0].test());
        drop(running);
        let due = (comm.size() as u32).pow(3);
        assert!(stream.clone_dtoh(&seen).unwrap().iter().all(|&sum| sum == due));
        requests.into_iter().try_for_each(|request| request.wait().map(drop))
    });
}

/// What two stream-ordered calls fail with, once `stream` has got past them.
fn blamed(group: &Communicator, stream: &Arc<CudaStream>) -> (ErrorKind, Vec<usize>) {
    let data = Arc::new(stream.alloc_zeros::<u32>(COUNT).unwrap());
    let requests = [(); 2].map(|()| group.iallreduce(StreamOrdered::new(&data), Sum).unwrap());
    stream.synchronize().unwrap();
    let [first, second] = requests.map(|request| request.wait().unwrap_err());
    assert_eq!(first, second);
    (first.kind(), first.ranks().to_vec())
}

#[test]
#[ignore = "needs a GPU"]
fn a_peer_that_is_late_is_named_and_leaves_no_stream_stuck() {
    on_every_path([3], |rank @ Rank { comm, stream }| {
        rank.warm_up()?;
        let hasty = comm.dup()?.with_timeout(Duration::from_secs(2));
        if comm.rank() != 1 {
            assert_eq!(blamed(&hasty, stream), (ErrorKind::Timeout, vec![1]));
        }
        while hasty.iprobe(0, 0).is_ok() {
            std::thread::sleep(Duration::from_millis(10));
        }
        comm.barrier()
    });
}

#[test]
#[ignore = "needs a GPU"]
fn a_peer_that_goes_is_named_and_leaves_no_stream_stuck() {
    for path in PATHS {
        let is_killed = path != Path::Direct;
        let failed = jobs::run(path, 3, is_killed, |rank @ Rank { comm, stream }| {
            rank.warm_up()?;
            if comm.rank() != 1 {
                assert_eq!(blamed(comm, stream), (ErrorKind::PeerLost, vec![1]));
            } else if is_killed {
                jobs::be_killed_soon();
                std::thread::sleep(Duration::MAX);
            }
            Ok(())
        });
        assert!(failed == usize::from(is_killed) || jobs::is_child(), "{path:?}: {failed} failed");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn messages_go_between_any_memories_in_order_and_after_earlier_work() {
    on_every_path([2], |rank @ Rank { comm, stream }| {
        rank.warm_up()?;
        let peer = 1 - comm.rank();
        for count in [0, 3, COUNT] {
            let values = |salt: u32| Vec::from_iter((0..count as u32).map(|index| index ^ salt));
            let written = stream.clone_htod(&values(1)).unwrap();
            let [mut sent, mut received] =
                [count, count + 2].map(|len| stream.alloc_zeros::<u32>(len).unwrap());
            let (second, mut first) = (values(2), vec![0_u32; count]);
            let running = long_kernel(stream);
            stream.memcpy_dtod(&written, &mut sent).unwrap();
            stream.memset_zeros(&mut received).unwrap();
            let (from, mut into) =
                (DeviceRef::new(&sent, stream), DeviceMut::new(&mut received, stream));
            let statuses = comm.scope(|scope| {
                scope.isend(&from, peer, 0)?;
                scope.isend(&second, peer, 0)?;
                scope.irecv(&mut first, peer, 0)?;
                scope.irecv(&mut into, peer, 0)?;
                comm.barrier().map(|()| drop(running))
            })?;
            assert!(first == values(1) && statuses.iter().all(|status| status.len == count));
            assert!(stream.clone_dtoh(&received).unwrap() == [values(2), vec![0; 2]].concat());
        }
        let (long, mut short) = (vec![7_u32; COUNT], stream.alloc_zeros::<u32>(6).unwrap());
        let error = comm
            .sendrecv(
                &long,
                peer,
                1,
                &mut DeviceMut::new(&mut short.slice_mut(..5), stream),
                peer,
                1,
            )
            .unwrap_err();
        assert_eq!(
            (error.kind(), stream.clone_dtoh(&short).unwrap()),
            (ErrorKind::Mismatch, vec![7, 7, 7, 7, 7, 0])
        );
        comm.barrier()
    });
}

#[test]
#[ignore = "needs a GPU"]
fn stream_order_is_refused_for_a_message_and_for_an_input_that_is_the_output() {
    let failed = jobs::run(Path::Direct, 1, false, |Rank { comm, stream }| {
        let data = Arc::new(stream.alloc_zeros::<u32>(4).unwrap());
        let shared = || StreamOrdered::new(&data);
        for (result, text) in [
            (comm.send(&shared(), 0, 0), "only collectives"),
            (comm.allreduce_into(&shared(), &mut shared(), Sum), "overlaps"),
        ] {
            assert!(result.is_err_and(|error| error.to_string().contains(text)), "{text}");
        }
        Ok(())
    });
    assert_eq!(failed, 0);
}
