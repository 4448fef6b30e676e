/* A halo exchange on a ring, with an allreduce of the residual in each step. The argument is the count of steps. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { CELLS = 1024, HALO = 128 };

int main(int argc, char **argv) {
    int rank, size, steps = argc > 1 ? atoi(argv[1]) : 20;
    double cells[HALO + CELLS + HALO] = {0}, *own = cells + HALO, residual = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int left = (rank + size - 1) % size, right = (rank + 1) % size;
    for (int cell = 0; cell < CELLS; cell++) own[cell] = rank;

    for (int step = 0; step < steps; step++) {
        MPI_Request requests[4];
        MPI_Status statuses[4];
        MPI_Irecv(cells, HALO, MPI_DOUBLE, left, 0, MPI_COMM_WORLD, &requests[0]);
        MPI_Irecv(own + CELLS, HALO, MPI_DOUBLE, right, 1, MPI_COMM_WORLD, &requests[1]);
        MPI_Isend(own + CELLS - HALO, HALO, MPI_DOUBLE, right, 0, MPI_COMM_WORLD, &requests[2]);
        MPI_Isend(own, HALO, MPI_DOUBLE, left, 1, MPI_COMM_WORLD, &requests[3]);
        MPI_Waitall(4, requests, statuses);
        double change = 0;
        for (int cell = 0; cell < CELLS; cell++) {
            double step = (own[cell - 1] + own[cell + 1]) / 2 - own[cell];
            own[cell] += step, change += step * step;
        }
        MPI_Allreduce(&change, &residual, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    }
    if (rank == 0) printf("residual %.9g\n", residual);
    return MPI_Finalize();
}
