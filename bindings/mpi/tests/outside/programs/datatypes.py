"""Makes seeded random datatypes, and prints their bounds and the order in which they pack bytes."""

import random
import zlib

from mpi4py import MPI

rng = random.Random(1)
MEMORY = random.Random(2).randbytes(1 << 22)
PRIMITIVES = [
    MPI.CHAR,
    MPI.SHORT,
    MPI.INT,
    MPI.DOUBLE,
    MPI.C_FLOAT_COMPLEX,
    MPI.DOUBLE_INT,
    MPI.SHORT_INT,
]


def some(count, least, most, unit=1):
    return [rng.randint(least, most) * unit for _ in range(count)]


def draw(depth):
    """A datatype, and how it was made."""
    if depth == 0:
        return (old := rng.choice(PRIMITIVES)), old.typestr
    (old, story), count, order = (
        draw(depth - 1),
        rng.randint(1, 3),
        rng.choice([MPI.ORDER_C, MPI.ORDER_FORTRAN]),
    )
    others = [draw(rng.randrange(depth)) for _ in range(count - 1)]
    grid = some(2, 1, 3)
    ways = rng.choices([MPI.DISTRIBUTE_BLOCK, MPI.DISTRIBUTE_CYCLIC], k=2)
    blocks = [
        MPI.DISTRIBUTE_DFLT_DARG if way == MPI.DISTRIBUTE_BLOCK else rng.randint(1, 3)
        for way in ways
    ]
    # Each rank of a darray gets a whole block: without one, MPICH's true lower bound is too low.
    name, *arguments = rng.choice([
        ("contiguous", count),
        ("vector", count, rng.randint(1, 3), rng.randint(-4, 4)),
        ("hvector", count, rng.randint(1, 3), 8 * rng.randint(-9, 9)),
        ("indexed", some(count, 1, 2) + [0], some(count + 1, -4, 4)),
        ("hindexed", some(count, 1, 2), some(count, -9, 9, 8)),
        ("indexed_block", rng.randint(1, 2), some(count, -4, 4)),
        ("hindexed_block", rng.randint(1, 2), some(count, -9, 9, 8)),
        ("resized", 8 * rng.randint(-2, 2), 4 * rng.randint(2, 18)),
        ("subarray", some(2, 4, 5), some(2, 1, 2), some(2, 0, 2), order),
        ("darray", grid[0] * grid[1], rng.randrange(grid[0] * grid[1]), some(2, 9, 11), ways, blocks, grid, order),
        ("struct", some(count, 1, 2), some(count, -9, 9, 8)),
    ])  # fmt: skip
    if name == "struct":
        story = " + ".join([story, *(made for _, made in others)])
        return MPI.Datatype.Create_struct(
            *arguments, [old, *(new for new, _ in others)]
        ), f"struct{arguments}({story})"
    return getattr(old, f"Create_{name}")(*arguments), f"{name}{arguments}({story})"


for _ in range(3000):
    datatype, story = draw(rng.randint(1, 3))
    digest = None
    if (
        datatype.size
        and abs(datatype.true_lb) + datatype.true_extent + abs(datatype.extent)
        < len(MEMORY) // 2
    ):
        packed = bytearray(2 * datatype.size)
        middle = MPI.buffer.fromaddress(
            MPI.buffer(MEMORY).address + len(MEMORY) // 2, 2 * datatype.extent
        )
        datatype.Commit().Pack(middle, packed, 0, MPI.COMM_SELF)
        digest = zlib.crc32(packed)
    print(
        story, datatype.size, datatype.Get_extent(), datatype.Get_true_extent(), digest
    )

for ranks in range(1, 400):
    print(ranks, [MPI.Compute_dims(ranks, dimensions) for dimensions in (1, 2, 3, 4)])

# MPI_LB and MPI_UB have left the standard, but old programs use them.
lower, upper = map(MPI.Datatype.fromhandle, (0x4C000010, 0x4C000011))
for offsets, fields in [
    ([0, 4], [upper]),
    ([0, 8], [lower]),
    ([0, 2, 30], [lower, upper]),
]:
    marked = MPI.Datatype.Create_struct(
        [1] * len(offsets), offsets, [MPI.DOUBLE, *fields]
    )
    print(offsets, marked.Get_extent())
