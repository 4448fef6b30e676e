"""A manager deals out work as Python objects, and then all ranks reduce arrays on a grid."""

import numpy as np
from mpi4py import MPI

comm, status, results = MPI.COMM_WORLD, MPI.Status(), {}
if comm.rank == 0:
    for task in [*range(1, 40), *[None] * (comm.size - 1)]:
        results |= comm.recv(status=status)
        comm.send(task, status.source)
else:
    comm.send({}, 0)
    while task := comm.recv(source=0):
        comm.send({task: np.sqrt(np.arange(1000 * task))}, 0)

grid = comm.Create_cart(MPI.Compute_dims(comm.size, 2), periods=[True, False])
row = grid.Sub([False, True])
values = np.sin(np.arange(50_000) + comm.rank) + 2j
row.Iallreduce(MPI.IN_PLACE, values).Wait()
lines = comm.gather(
    (grid.coords, grid.neighbor_allgather(comm.rank), float(abs(values).sum()))
)
if comm.rank == 0:
    print(
        *lines, *(f"{task} {results[task].sum()}" for task in sorted(results)), sep="\n"
    )
