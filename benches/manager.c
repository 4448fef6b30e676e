/* A manager takes three messages from each worker, in any order. With an argument it times a small call instead. */
#include <mpi.h>
#include <stdio.h>

enum { MESSAGES = 3, TIMED_CALLS = 2000000 };

int main(int argc, char **argv) {
    int rank, size, value = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int nth = 0; nth < MESSAGES * (rank ? 1 : size - 1); nth++) {
        if (rank) MPI_Send(&rank, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
        else MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    if (argc > 1) {
        double start = MPI_Wtime();
        for (int call = 0; call < TIMED_CALLS; call++) MPI_Allreduce(&rank, &value, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        printf("%f\n", (MPI_Wtime() - start) * 1e9 / TIMED_CALLS);
    }
    return MPI_Finalize();
}
