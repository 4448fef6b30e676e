/* Times an MPI collective on f32 by the method of `rankwise bench`.
 *
 *     mpi_bench allreduce BYTES...
 *
 * For each size: one checked call on non-zero data, a warm-up, a barrier, then back-to-back
 * calls. Rank 0 prints one JSON line a size, with the slowest rank's mean time a call and the
 * number of wrong elements over all ranks.
 */
#include <limits.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int rank, ranks;

static _Noreturn void fail(const char *message) {
    fprintf(stderr, "mpi_bench: %s\n", message);
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    exit(EXIT_FAILURE);
}

static long parse_bytes(const char *text) {
    char *end;
    long bytes = strtol(text, &end, 10);
    if (*end || bytes <= 0 || bytes % sizeof(float) || bytes / sizeof(float) > INT_MAX)
        fail("a size is a positive multiple of 4 bytes, below 8 GiB");
    return bytes;
}

static long iterations_for(long bytes) {
    long iterations = (256L << 20) / bytes;
    return iterations < 5 ? 5 : iterations > 2000 ? 2000 : iterations;
}

/* Small whole numbers, so that their sum is exact in any order. */
static float contribution(int from, int index) { return 1 + from % 7 + index % 251; }

static void allreduce(float *data, int count) {
    MPI_Allreduce(MPI_IN_PLACE, data, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

static long count_wrong(const float *data, int count) {
    long wrong = 0;
    for (int i = 0; i < count; i++) {
        float expected = 0;
        for (int from = 0; from < ranks; from++) expected += contribution(from, i);
        wrong += data[i] != expected;
    }
    return wrong;
}

static void bench(long bytes) {
    int count = bytes / sizeof(float);
    float *data = malloc(bytes);
    if (!data) fail("out of memory; try a smaller size");
    for (int i = 0; i < count; i++) data[i] = contribution(rank, i);
    allreduce(data, count);
    long wrong = count_wrong(data, count);

    /* Repeated sums reach infinity, which vector units add at full speed. */
    long iterations = iterations_for(bytes);
    long warm_up = iterations / 10 < 2 ? 2 : iterations / 10;
    for (long i = 0; i < warm_up; i++) allreduce(data, count);
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    for (long i = 0; i < iterations; i++) allreduce(data, count);
    double time_us = (MPI_Wtime() - start) * 1e6 / iterations;

    MPI_Allreduce(MPI_IN_PLACE, &time_us, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    MPI_Allreduce(MPI_IN_PLACE, &wrong, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0)
        printf("{\"bytes\": %ld, \"time_us\": %.3f, \"wrong\": %ld}\n", bytes, time_us, wrong);
    free(data);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (argc < 3 || strcmp(argv[1], "allreduce")) fail("usage: mpi_bench allreduce BYTES...");
    for (int i = 2; i < argc; i++) bench(parse_bytes(argv[i]));
    MPI_Finalize();
    return EXIT_SUCCESS;
}
