import ctypes
import json
import sys
import time
from threading import Barrier

import numpy as np
import pytest
import rankwise
from jobs import PATIENCE, finish, processes, threads
from programs import cuda_driver as cuda
from programs.cuda_driver import OnGpu, ask, use_gpu

pytestmark = pytest.mark.skipif(not cuda.IS_USABLE, reason="needs a GPU")
on_the_stand_in = pytest.mark.skipif(not cuda.IS_STAND_IN, reason="needs the stand-in")


def every_collective(comm, dtype, place):
    """The arrays of all calls at 3 ranks, each made by `place`."""
    me, arrays = comm.rank, []
    counts, is_root = [0, 70, 3], me == 1

    def own(count):
        values = (np.arange(count) * 7 + 13 * me) % 11 / 3
        arrays.append(place(values.astype(dtype)))
        return arrays[-1]

    comm.broadcast(own(100), 1)
    comm.allgatherv(own(counts[me]), own(73), counts)
    comm.gather(own(5), own(15) if is_root else None, 1)
    comm.scatterv(own(73) if is_root else None, own(counts[me]), counts, 1)
    comm.alltoall(own(99), own(99))
    if np.dtype(dtype).kind != "U":
        comm.allreduce(own(0))
        comm.allreduce(own(1001))
        comm.reduce_into(own(1001), own(1001) if is_root else None, root=1)
        comm.reduce_scatterv(own(73), own(counts[me]), counts)
        comm.exscan(own(1001))
    return arrays


@pytest.mark.parametrize("transport", ["auto", "tcp"])
@pytest.mark.parametrize("dtype", ["?", "i1", "u8", "f2", "f4", "c8", "c16", "U3"])
def test_cuda_arrays_get_the_bits_that_numpy_arrays_get(dtype, transport):
    def program(comm):
        use_gpu(0)
        on_gpu = every_collective(comm, dtype, OnGpu)
        on_host = every_collective(comm, dtype, np.copy)
        return [a.get().tobytes() for a in on_gpu] == [a.tobytes() for a in on_host]

    assert threads(3, program, transport=transport) == [True] * 3


@pytest.mark.parametrize("stream", [None, 1, 2, "own"])
def test_a_call_sees_the_work_on_the_stream_that_the_array_names(stream):
    def program(comm):
        use_gpu(0)
        handle = ask("cuStreamCreate", 1) if stream == "own" else stream
        data = OnGpu(np.zeros(1000, np.uint8), handle)
        data.fill_late(1, micros=200_000 * comm.rank)
        comm.allreduce(data)
        return set(data.get().tobytes())

    assert threads(2, program) == [{2}, {2}]


@pytest.mark.parametrize("streams", [(None, "own"), ("own", None)])
def test_an_array_without_a_stream_may_stand_beside_one_that_names_one(streams):
    def program(comm):
        use_gpu(0)
        handles = [stream and ask("cuStreamCreate", 1) for stream in streams]
        own, sums = (OnGpu(np.ones(1000, np.uint8), handle) for handle in handles)
        (own if own.stream else sums).fill_late(3, micros=200_000)
        comm.allreduce_into(own, sums)
        return set(sums.get().tobytes())

    assert threads(2, program) == [{6 if streams[0] else 2}] * 2


def test_a_call_on_the_per_thread_stream_does_not_wait_for_other_streams():
    libc, semaphore = ctypes.CDLL(None), ctypes.create_string_buffer(64)
    libc.sem_init(semaphore, 0, 0)

    def program(comm):
        use_gpu(0)
        data = OnGpu(np.ones(1000), 2)
        # The first call may wait for the whole device.
        comm.allreduce(data)
        comm.barrier()
        stalled = ctypes.c_void_p(ask("cuStreamCreate", 0))
        cuda.call("cuLaunchHostFunc", stalled, libc.sem_wait, semaphore)
        try:
            comm.allreduce(data)
            comm.barrier()
        finally:
            libc.sem_post(semaphore)
            # Or else a late `sem_wait` writes to the semaphore after it is freed.
            cuda.call("cuStreamSynchronize", stalled)
        return data.get()[0]

    assert threads(2, program) == [4, 4]


def test_requests_and_messages_take_cuda_arrays():
    def program(comm):
        use_gpu(0)
        peer = 1 - comm.rank
        ones, room, both = (OnGpu(np.full(100_000, x)) for x in [1.0, 0.0, 3.0])
        on_host = np.zeros(100_000)
        rankwise.wait_all(
            [
                comm.iallreduce_into(both, both),
                comm.isend(ones, peer, 0),
                comm.isend(np.full(100_000, 2.0), peer, 0),
                comm.irecv(on_host, peer, 0),
                comm.irecv(room, peer, 0),
            ]
        )
        return [set(array) for array in [on_host, room.get(), both.get()]]

    assert threads(2, program) == [[{1}, {2}, {6}]] * 2


@pytest.mark.parametrize("stream", [None, 2, "own"])
def test_later_work_on_the_stream_sees_a_stream_ordered_call(stream):
    def program(comm):
        use_gpu(0)
        handle = ask("cuStreamCreate", 1) if stream == "own" else stream
        data = OnGpu(np.zeros(1000, np.uint8), handle)
        data.fill_late(1, micros=200_000)
        request = comm.iallreduce(rankwise.StreamOrdered(data))
        seen = set(data.get().tobytes())
        request.wait()
        return seen

    # Ranks that shared the default stream would wait for each other.
    ranks = 2 if stream else 1
    assert threads(ranks, program) == [{ranks}] * ranks


@on_the_stand_in
def test_a_stream_goes_on_and_its_call_fails_if_the_driver_blocks_the_rank():
    def program(comm):
        ask("cuCtxCreate_v2", 0, 0)
        data = OnGpu(np.ones(1000), ask("cuStreamCreate", 1))
        if comm.rank == 1:
            cuda.call("standInSynchroniseInAllocations")
        else:
            # So its own timeout comes later than the other's stream is let go.
            time.sleep(1)
        request = comm.iallreduce(rankwise.StreamOrdered(data))
        data.fill_late(0, micros=0)
        data.get()
        request.wait()

    errors = threads(2, program, timeout=3)
    assert [(type(e), e.ranks) for e in errors] == [(rankwise.TimeoutError, [1])] * 2


def test_an_input_within_its_output_is_copied_on_the_stream_of_the_call():
    def program(comm):
        use_gpu(0)
        whole = OnGpu(np.zeros(2000, np.uint8), ask("cuStreamCreate", 0))
        own = altered(
            OnGpu(np.zeros(1000, np.uint8)),
            data=(whole.address + 1000 * comm.rank, False),
        )
        comm.barrier()
        requests = []
        for byte in [1, 2]:
            whole.fill_late(byte + 10 * comm.rank, micros=100_000)
            requests.append(comm.iallgather(own, rankwise.StreamOrdered(whole)))
        seen = whole.get()[::1000].tolist()
        rankwise.wait_all(requests)
        return seen

    assert threads(2, program) == [[2, 12]] * 2


def test_an_empty_stream_ordered_output_keeps_later_work_off_the_input():
    def program(comm):
        use_gpu(0)
        stream, counts = ask("cuStreamCreate", 1), [0, 1000]
        own = OnGpu(np.full(1000, 5, np.uint8), stream)
        sums = OnGpu(np.zeros(counts[comm.rank], np.uint8), stream)
        own.fill_late(5, micros=200_000 * comm.rank)
        request = comm.ireduce_scatterv(own, rankwise.StreamOrdered(sums), counts)
        own.fill_late(0, micros=0)
        request.wait()
        return set(sums.get().tobytes())

    assert threads(2, program) == [set(), {10}]


def test_an_array_may_be_in_a_context_that_is_not_the_primary_one():
    def program(comm):
        ask("cuCtxCreate_v2", 0, 0)
        data = OnGpu(np.ones(1000))
        comm.allreduce(OnGpu(np.ones(0)))
        comm.allreduce(data)
        return data.get()[0]

    assert threads(2, program) == [2, 2]


@on_the_stand_in
def test_a_context_that_has_faulted_is_named_on_all_ranks():
    def program(comm):
        ask("cuCtxCreate_v2", 0, 0)
        data = OnGpu(np.ones(1000))
        comm.allreduce(data)
        comm.barrier()
        if comm.rank == 1:
            cuda.call("standInBreakContext")
        comm.allreduce(data)

    errors = threads(2, program)
    assert [error.ranks for error in errors] == [[1], [1]]
    assert "ILLEGAL_ADDRESS" in str(errors[0])


@pytest.mark.parametrize("chosen", [None, "the last"])
def test_a_thread_keeps_its_choice_of_gpu(chosen):
    def program(comm):
        use_gpu(0)
        own, data = OnGpu(np.full(comm.rank, 2.0)), OnGpu(np.ones(1))
        context = use_gpu(chosen and cuda.gpu_count() - 1)
        comm.allgatherv(own, data, [0, 1])
        comm.allreduce(data)
        after_a_call = ask("cuCtxGetCurrent")
        comm.close()
        assert after_a_call == ask("cuCtxGetCurrent") == context
        use_gpu(0)
        return data.get()[0]

    assert threads(2, program) == [4, 4]


def altered(array, **changes):
    array.__cuda_array_interface__.update(changes)
    return array


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda c, a: c.allreduce_into(np.ones(4), a), "one buffer is on a device"),
        (lambda c, a: c.allreduce(altered(a, data=(8, False))), "no usable GPU memory"),
        (lambda c, a: c.allreduce(altered(a, data=(a.address, True))), "read-only"),
        (
            lambda c, a: c.allreduce(
                altered(a, data=(a.address + 4, False), shape=(3,))
            ),
            "aligned to its 8-byte elements",
        ),
    ],
)
def test_a_wrong_array_is_refused_and_fails_the_peers_call(call, complaint):
    def program(comm):
        use_gpu(0)
        data = OnGpu(np.ones(4))
        return call(comm, data) if comm.rank else comm.allreduce(data)

    peer, own = threads(2, program)
    assert isinstance(own, rankwise.InvalidArgumentError)
    assert (type(peer), peer.ranks) == (rankwise.MismatchError, [1])
    assert complaint in str(own)


@on_the_stand_in
@pytest.mark.parametrize("transport", ["auto", "tcp"])
def test_repeated_calls_allocate_nothing_and_a_failed_job_frees_all(transport):
    together = Barrier(2, timeout=PATIENCE)

    def program(comm):
        use_gpu(0)
        data = OnGpu(np.ones(1000, np.float16))
        comm.allreduce(data, "avg")
        together.wait()
        before = ask("standInCostlyCalls")
        for _ in range(100):
            comm.allreduce(data, "avg")
        costly_calls = ask("standInCostlyCalls") - before
        together.wait()
        with pytest.raises(rankwise.MismatchError):
            comm.allreduce(data, ["min", "max"][comm.rank])
        data.free()
        return costly_calls

    regions = ask("standInRegions")
    assert threads(2, program, transport=transport) == [0, 0]
    assert ask("standInRegions") == regions


@on_the_stand_in
def test_a_mapping_that_lies_idle_is_closed_and_opened_again():
    assert processes(2, "idle_mappings.py") == {0: [1, 4, 4], 1: [1, 4, 4]}


@on_the_stand_in
@pytest.mark.parametrize("device", ["cuda", "cuda-pool"])
@pytest.mark.parametrize("fault", ["REFUSES", "GARBLES"])
def test_memory_that_cannot_be_mapped_goes_over_tcp(device, fault, monkeypatch):
    def row():
        bench = ["bench", "allreduce", "-n", 2, "--bytes", "4KiB", "--device", device]
        found = json.loads(
            finish(sys.executable, "-m", "rankwise", *bench, "--json").stdout
        )
        return found["transport"], found["wrong"]

    assert row() == ("cuda-ipc", 0)
    monkeypatch.setenv(f"STAND_IN_{fault}_IPC", "1")
    assert row() == ("tcp", 0)
