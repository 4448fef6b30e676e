"""Each collective's arguments, and what it does with them.

These only describe a call. `Communicator` makes two methods of each.
"""

from collections.abc import Sequence
from typing import Literal, TypeAlias

Array: TypeAlias = object
"""A buffer, like a NumPy array, or anything with a `__cuda_array_interface__`."""

Op: TypeAlias = Literal[
    "sum", "prod", "min", "max", "avg", "bitand", "bitor", "bitxor", "sum_in_f32"
]
Counts: TypeAlias = Sequence[int]

# The collective, its data or its input and output, the operator, the root, and the
# counts for the input and for the output.
Call: TypeAlias = tuple[
    str, tuple[Array, ...], Op | None, int, tuple[Counts, Counts] | None
]


def allreduce(data: Array, op: Op = "sum") -> Call:
    """Replaces `data` with the reduction of all ranks'. All get the same bits."""
    return "allreduce", (data,), op, 0, None


def allreduce_into(input: Array, output: Array, op: Op = "sum") -> Call:
    """Like `allreduce`, from `input` into an `output` of the same length."""
    return "allreduce", (input, output), op, 0, None


def reduce(data: Array, op: Op = "sum", *, root: int) -> Call:
    """Replaces the root's `data` with the reduction of all. The others' stays."""
    return "reduce", (data,), op, root, None


def reduce_into(input: Array, output: Array, op: Op = "sum", *, root: int) -> Call:
    """Like `reduce`, into the root's `output`. The others' may be None."""
    return "reduce", (input, output), op, root, None


def scan(data: Array, op: Op = "sum") -> Call:
    """Replaces `data` with the reduction of this rank's and all lower ranks'."""
    return "scan", (data,), op, 0, None


def exscan(data: Array, op: Op = "sum") -> Call:
    """Replaces `data` with the reduction of all lower ranks'. Rank 0's stays."""
    return "exscan", (data,), op, 0, None


def reduce_scatter(input: Array, output: Array, op: Op = "sum") -> Call:
    """Gives rank i the reduction of block i of all ranks' `input`."""
    return "reduce-scatter", (input, output), op, 0, None


def reduce_scatterv(
    input: Array, output: Array, counts: Counts, op: Op = "sum"
) -> Call:
    """Like `reduce_scatter`, where block i has `counts[i]` elements."""
    return "reduce-scatterv", (input, output), op, 0, (counts, counts)


def broadcast(data: Array, root: int) -> Call:
    """Replaces `data` with the root's, which may be read-only."""
    return "broadcast", (data,), None, root, None


def allgather(input: Array, output: Array) -> Call:
    """Fills `output` with all ranks' `input`, in rank order."""
    return "allgather", (input, output), None, 0, None


def allgatherv(input: Array, output: Array, counts: Counts) -> Call:
    """Like `allgather`, where rank i brings `counts[i]` elements."""
    return "allgatherv", (input, output), None, 0, (counts, counts)


def gather(input: Array, output: Array, root: int) -> Call:
    """Fills the root's `output` with all ranks' `input`. The others' may be None."""
    return "gather", (input, output), None, root, None


def gatherv(input: Array, output: Array, counts: Counts, root: int) -> Call:
    """Like `gather`, where rank i brings `counts[i]`. Off the root, `[]` will do."""
    return "gatherv", (input, output), None, root, (counts, counts)


def scatter(input: Array, output: Array, root: int) -> Call:
    """Gives rank i block i of the root's `input`. The others' may be None."""
    return "scatter", (input, output), None, root, None


def scatterv(input: Array, output: Array, counts: Counts, root: int) -> Call:
    """Like `scatter`, where rank i gets `counts[i]`. Off the root, `[]` will do."""
    return "scatterv", (input, output), None, root, (counts, counts)


def alltoall(input: Array, output: Array) -> Call:
    """Makes block j of rank i's `input` block i of rank j's `output`."""
    return "alltoall", (input, output), None, 0, None


def alltoallv(
    input: Array, send_counts: Counts, output: Array, recv_counts: Counts
) -> Call:
    """Like `alltoall`, with how many elements go to and come from each rank."""
    return "alltoallv", (input, output), None, 0, (send_counts, recv_counts)


def barrier() -> Call:
    """Ends once every rank has entered."""
    return "barrier", (), None, 0, None
