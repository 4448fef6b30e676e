/* One f32 allreduce under SimGrid SMPI, timing only.
 *
 *     smpi_allreduce BYTES
 *
 * Every rank prints its own virtual time as a JSON line: gathering the times would put more
 * messages on the network under test.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int bytes = argc == 2 ? atoi(argv[1]) : 0;
    if (bytes <= 0) {
        fprintf(stderr, "usage: smpi_allreduce BYTES\n");
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    }
    /* The contents do not matter, so all ranks share the same pages. */
    float *input = SMPI_SHARED_MALLOC(bytes);
    float *output = SMPI_SHARED_MALLOC(bytes);

    double start = MPI_Wtime();
    MPI_Allreduce(input, output, bytes / sizeof(float), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    printf("{\"time_us\": %.3f}\n", (MPI_Wtime() - start) * 1e6);

    SMPI_SHARED_FREE(input);
    SMPI_SHARED_FREE(output);
    MPI_Finalize();
    return EXIT_SUCCESS;
}
