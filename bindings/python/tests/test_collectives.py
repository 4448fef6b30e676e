import array
import ctypes
import gc
import pickle
import weakref

import numpy as np
import pytest
import rankwise
from jobs import free_ports, threads

INTEGERS = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]
FLOATS = ["f2", "f4", "f8"]
ARITHMETIC = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}
BITWISE = {"bitand": np.bitwise_and, "bitor": np.bitwise_or, "bitxor": np.bitwise_xor}


def values(rank, count=6, dtype="i4"):
    return ((np.arange(count) + 2 * rank) % 5).astype(dtype)


def test_every_type_and_operator_gives_what_numpy_does():
    cases = [(t, op) for t in [*INTEGERS, "?"] for op in [*ARITHMETIC, *BITWISE]]
    cases += [(t, op) for t in FLOATS for op in ARITHMETIC]
    cases += [("c8", "sum"), ("c16", "sum")]

    def program(comm):
        for dtype, op in cases:
            inputs = [values(rank, 67, dtype) for rank in range(3)]
            inputs = [x * (1 + 2j) if x.dtype.kind == "c" else x for x in inputs]
            due = (ARITHMETIC | BITWISE)[op].reduce(inputs, dtype=dtype)
            comm.allreduce(inputs[comm.rank], op)
            assert inputs[comm.rank].tobytes() == due.tobytes(), (dtype, op)
        mean, wide = np.array([comm.rank], "f8"), np.array([2048 >> comm.rank], "f2")
        comm.allreduce(mean, "avg")
        comm.allreduce(wide, "sum_in_f32")
        return mean[0], wide[0]

    assert threads(3, program) == [(1, 3584)] * 3


@pytest.mark.parametrize("waits", [True, False])
@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_every_collective_gives_what_numpy_does(waits, transport):
    def program(comm):
        def check(name, *arguments, due, **keywords):
            """`...` stands for the output; without one, the first argument is."""
            output = np.full(len(due), -1, "i4")
            given = [output if word is ... else word for word in arguments]
            if waits:
                getattr(comm, name)(*given, **keywords)
            else:
                getattr(comm, f"i{name}")(*given, **keywords).wait()
            has_output = any(word is ... for word in arguments)
            assert (output if has_output else given[0]).tolist() == list(due), name

        me, all = comm.rank, np.array([values(rank) for rank in range(3)])
        counts, total = [4, 0, 2], all.sum(axis=0)
        even, uneven = np.s_[2 * me : 2 * me + 2], np.s_[[0, 4, 4][me] : [4, 4, 6][me]]
        joined = [*all[0, :4], *all[2, :2]]
        check("allreduce", values(me), due=total)
        check("allreduce_into", all[me], ..., "max", due=all.max(axis=0))
        check("reduce", values(me), root=1, due=total if me == 1 else all[me])
        check("reduce_into", all[me], ..., root=2, due=total if me == 2 else [])
        check("scan", values(me), due=all[: me + 1].sum(axis=0))
        check("exscan", values(me), due=all[: max(me, 1)].sum(axis=0))
        check("reduce_scatter", all[me], ..., due=total[even])
        check("reduce_scatterv", all[me], ..., counts, due=total[uneven])
        check("broadcast", values(me), 2, due=all[2])
        check("allgather", all[me], ..., due=all.flatten())
        check("allgatherv", all[me, : counts[me]], ..., np.array(counts), due=joined)
        check("gather", all[me], ..., 0, due=[] if me else all.flatten())
        check("gatherv", all[me, : counts[me]], ..., counts, 0, due=joined * (not me))
        check("scatter", all[1] if me == 1 else None, ..., 1, due=all[1, even])
        check("scatterv", all[me], ..., counts, 2, due=all[2, uneven])
        check("alltoall", all[me], ..., due=all[:, even].flatten())
        mine = [counts[me]] * 3
        check("alltoallv", all[me], counts, ..., mine, due=all[:, uneven].flatten())
        comm.barrier() if waits else comm.ibarrier().wait()

    assert threads(3, program, transport=transport) == [None] * 3


def test_all_sorts_of_buffer_are_used_where_they_lie():
    def program(comm):
        unaligned = np.frombuffer(bytearray(17), "f8", offset=1)
        unaligned[:] = 1
        ones = [unaligned, np.ones(()), np.ones((2, 3, 1)), np.ones((0, 3))]
        ones += [array.array("h", [1]), bytearray([1]), (ctypes.c_int * 2)(1, 1)]
        for data in ones:
            comm.allreduce(data)
            assert (np.asarray(data) == 2).all(), data

        records = np.array([("Oslo", comm.rank)] * 2, [("Ort", "U5"), ("n", "i2")])
        comm.broadcast(records, 1)
        text = bytearray(4)
        comm.allgather(b"ab" if comm.rank else b"cd", text)
        overlapping = np.array([10, 20]) + comm.rank
        comm.alltoall(overlapping, overlapping)
        part = np.zeros(comm.rank + 1, "c8")
        comm.reduce_scatterv(np.array([1j, 2, 3j], "c8"), part, [1, 2])
        return records["n"].tolist(), text, overlapping.tolist(), part.tolist()

    assert threads(2, program) == [
        ([1, 1], b"cdab", [10, 11], [2j]),
        ([1, 1], b"cdab", [20, 21], [4, 6j]),
    ]


class Either(ctypes.Union):
    _fields_ = (("whole", ctypes.c_int64), ("real", ctypes.c_double))


class CudaArray:
    def __init__(self, **changes):
        interface = {"shape": (2, 2), "typestr": "<f4", "data": (8, False)}
        self.__cuda_array_interface__ = {**interface, "version": 3, **changes}


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda c: c.iallreduce(np.frombuffer(bytes(32))), "read-only"),
        (lambda c: c.broadcast(bytes(32), 0), "read-only"),
        (lambda c: c.reduce(bytes(32), root=1), "read-only"),
        (lambda c: c.exscan(bytes(32)), "read-only"),
        (lambda c: c.recv(np.float64(1)), "read-only"),
        (lambda c: c.allreduce(np.ma.masked_less(np.arange(4.0), 1)), "masked"),
        (lambda c: c.broadcast(np.zeros(4, "M8[s]"), 0), "dtype 'M'"),
        (
            lambda c: c.send(np.broadcast_to(np.ones(1, ">f8"), 2**59), 0),
            "too large to copy",
        ),
        (lambda c: c.allreduce(Either()), "no operator on records of 8"),
        (lambda c: c.allreduce(np.ones(4, "g")), "no operator on float128"),
        (lambda c: c.allreduce(np.ones(4, "?"), "avg"), "no operator on bool"),
        (lambda c: c.broadcast(np.ones(4, object), 0), "Python objects"),
        (lambda c: c.broadcast(np.ones(4, "i4,O"), 0), "Python objects"),
        (lambda c: c.allreduce([1.0] * 4), "neither a buffer"),
        (lambda c: c.allreduce(None), "cannot be None"),
        (lambda c: c.allreduce(np.ones(4), "mean"), "use sum, prod"),
        (lambda c: c.allreduce(np.ones(4), np.add), "op cannot be"),
        (lambda c: c.allreduce(np.ones(4, "i8"), "avg"), "no operator on int64"),
        (lambda c: c.allreduce(np.ones(4, "c8"), "max"), "no operator on complex64"),
        (lambda c: c.allgather(np.ones(1, "f4"), np.ones(2)), "float32, but"),
        (lambda c: c.allgather(np.ones(1), np.ones(3)), "3 elements"),
        (lambda c: c.allgatherv(np.ones(1), np.ones(2), [1, -1]), "counts cannot"),
        (lambda c: c.broadcast(np.ones(4), -1), "root cannot be -1"),
        (lambda c: c.send(np.ones(4), 0, tag=2**32), "tag cannot be"),
        (lambda c: c.split(-1), "color cannot be"),
        (lambda c: c.split(2**32), "color cannot be"),
        (lambda c: c.split(0, 2**63), "key cannot be"),
        (lambda c: c.broadcast(np.ones(4), 2**32), "root 4294967296"),
        (lambda c: c.broadcast(np.ones(4), 0.0), "root cannot be 0.0"),
        (lambda c: c.broadcast(np.ones(4), np.array([0, 1])), "root cannot be"),
        (lambda c: c.send(np.ones(4), None), "peer cannot be None"),
        (lambda c: c.recv(np.ones(4), -1), "peer cannot be -1"),
        (lambda c: c.iprobe(tag="1"), "tag cannot be"),
        (lambda c: c.allgatherv(np.ones(1), np.ones(2), [1.5, 1]), "counts cannot"),
        (lambda c: c.allgatherv(np.ones(1), np.ones(2), iter([1, 1])), "counts cannot"),
        (lambda c: c.allgatherv(np.ones(1), np.ones(2), {1: 1}), "counts cannot"),
        (lambda c: c.allgatherv(np.ones(1), np.ones(2), "11"), "counts cannot"),
        (lambda c: c.allgatherv(b"", bytearray(), range(2**50)), "2 entries at most"),
        (lambda c: c.subgroup(range(2**70)), "ranks cannot be"),
        (lambda c: c.subgroup({0, 1}), "ranks cannot be"),
        (lambda c: c.allreduce(CudaArray(strides=(4,))), "not contiguous"),
        (lambda c: c.allreduce(CudaArray(typestr=">f4")), "byte order"),
        (
            lambda c: c.broadcast(CudaArray(typestr="|V4", descr=[("a", ">i4")]), 0),
            "byte order",
        ),
        (lambda c: c.allreduce(CudaArray(strides=(4, 8))), "not contiguous"),
        (lambda c: c.allreduce(CudaArray(shape="wide")), "shape cannot be"),
        (lambda c: c.allreduce(CudaArray(mask=CudaArray())), "mask"),
    ],
)
def test_a_wrong_argument_is_refused_and_fails_the_peers_call(call, complaint):
    peer, own = threads(2, lambda c: call(c) if c.rank else c.allreduce(np.ones(4)))
    assert isinstance(own, rankwise.InvalidArgumentError)
    assert isinstance(own, ValueError)
    assert (type(peer), peer.ranks) == (rankwise.MismatchError, [1])
    assert complaint in str(own)
    assert complaint in str(peer)


def test_a_flag_that_is_no_truth_votes_against():
    def program(comm):
        try:
            return comm.agree(np.ones(1 + comm.rank))
        except ValueError:
            return "refused"

    assert threads(2, program) == [(False, []), "refused"]


def test_a_cuda_array_that_cannot_be_reached_is_an_error():
    with pytest.raises(rankwise.Error, match="driver is missing|no usable GPU memory"):
        rankwise.init().allreduce(CudaArray(strides=(8, 4)))


def test_a_mismatch_names_the_odd_rank_and_can_be_pickled():
    errors = threads(
        3, lambda c: c.allreduce(np.ones(4, "i4" if c.rank == 1 else "f4"))
    )
    for error in map(pickle.loads, map(pickle.dumps, errors)):
        assert (type(error), error.ranks) == (rankwise.MismatchError, [1])


def test_a_request_keeps_its_array_until_it_has_ended_and_no_longer():
    def program(comm):
        twin, data = comm.dup(), np.ones(1 << 20)
        alive = weakref.ref(data)
        if comm.rank:
            twin.barrier()
        request = comm.iallreduce(data)
        if comm.rank == 0:
            del data
            gc.collect()
            assert not request.test()
            assert alive() is not None
            twin.barrier()
        assert request.wait() is request.wait() is None
        twin.barrier()
        return data[-1] if comm.rank else alive()

    assert threads(2, program) == [None, 2]


def test_messages_are_probed_matched_cancelled_and_awaited_in_any_order():
    def program(comm):
        if comm.rank:
            comm.send(np.arange(3), 0, tag=7)
            comm.send(np.arange(2), 0, tag=9)
            comm.barrier()
            return comm.isend(np.arange(1), 0, tag=8).wait()
        assert comm.probe() == (1, 7, 3)
        assert comm.iprobe(tag=8) is None
        room = np.full((3, 4), -1)
        assert comm.recv(room[0], 1, 7).len == 3
        assert comm.irecv(room[0], tag=1).cancel()
        requests = [comm.irecv(room[1], tag=8), comm.irecv(room[2], 1, 9)]
        assert rankwise.wait_any(requests) == 1
        comm.barrier()
        assert [status.tag for status in rankwise.wait_all(requests)] == [8, 9]
        return room.tolist()

    assert threads(2, program) == [
        [[0, 1, 2, -1], [0, -1, -1, -1], [0, 1, -1, -1]],
        None,
    ]


def test_groups_have_their_own_members_and_can_be_aborted_and_shrunk():
    def members(group, rank):
        found = np.empty(group.size, int)
        group.using("allgather", "ring").allgather(np.array(rank), found)
        return found.tolist()

    def program(comm):
        found = [members(comm.split(comm.rank % 2, -comm.rank), comm.rank)]
        if comm.rank:
            found.append(members(comm.subgroup([2, 1]), comm.rank))
        twin = comm.dup()
        comm.barrier()
        if comm.rank == 1:
            twin.abort()
        with pytest.raises(rankwise.AbortedError):
            twin.barrier()
        return found, twin.shrink().agree(comm.rank < 2)

    assert threads(3, program) == [
        ([[2, 0]], (False, [])),
        ([[1], [2, 1]], (False, [])),
        ([[2, 0], [2, 1]], (False, [])),
    ]


def test_wrong_settings_and_a_closed_communicator_are_errors():
    for settings in [
        {"timeout": 0},
        {"timeout": -1},
        {"transport": "udp"},
        {"size": 2},
    ]:
        with pytest.raises(rankwise.InvalidArgumentError, match="RANK"):
            rankwise.init(**settings)
    with rankwise.init(timeout=0.5, checksum=True) as comm:
        comm.barrier()
    with pytest.raises(rankwise.InvalidArgumentError, match="closed"):
        comm.barrier()


def test_only_the_root_needs_counts_and_a_long_message_fails_only_its_receive():
    def program(comm):
        own, whole = np.full(comm.rank + 1, comm.rank), np.zeros(3, int)
        comm.gatherv(own, whole, [] if comm.rank else [1, 2], 0)
        if comm.rank == 0:
            comm.send(whole, 1, 0)
        else:
            with pytest.raises(rankwise.MismatchError, match="room for only 2"):
                comm.recv(own, 0, 0)
            assert own.tolist() == [0, 1]
        comm.barrier()

    threads(2, program)


def test_a_wrong_count_for_grow_fails_it_on_all_ranks_at_once():
    port = free_ports(1)[0]
    errors = threads(
        2,
        lambda comm: comm.grow([1, -1][comm.rank]),
        master_addr="127.0.0.1",
        master_port=port,
    )
    assert [type(error).__name__ for error in errors] == [
        "MismatchError",
        "InvalidArgumentError",
    ]
