/* Times an MPI collective on f32, with the sizes, data and method of `rankwise bench`.
 *
 *     mpi_bench COLLECTIVE BYTES...
 *
 * A size is that of the largest buffer on one rank. Where every rank has a block of it, it is
 * rounded down to equal blocks, but not to empty ones. Allreduce and broadcast are in place.
 *
 * For each size: one checked call, then the timed ones. Rank 0 prints one JSON line a size, with
 * the slowest rank's mean time a call and the number of wrong elements over all ranks.
 */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

#include "timing.h"

enum Collective { ALLREDUCE, BROADCAST, ALLGATHER, REDUCE_SCATTER, ALLTOALL, COLLECTIVES };
static const char *NAMES[] = {"allreduce", "broadcast", "allgather", "reduce-scatter", "alltoall"};

static enum Collective collective;
static int rank, ranks;
/* The elements of the largest buffer, and of one rank's block of it. */
static int count, block;
static float *input, *output;

static _Noreturn void fail(const char *message) {
    fprintf(stderr, "mpi_bench: %s\n", message);
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    exit(EXIT_FAILURE);
}

static void *allocate(long bytes) {
    void *memory = calloc(bytes, 1);
    if (!memory) fail("out of memory; try a smaller size");
    return memory;
}

static void call(void) {
    MPI_Comm all = MPI_COMM_WORLD;
    switch (collective) {
    /* Repeated sums reach infinity, which vector units add at full speed. */
    case ALLREDUCE: MPI_Allreduce(MPI_IN_PLACE, output, count, MPI_FLOAT, MPI_SUM, all); break;
    case BROADCAST: MPI_Bcast(output, count, MPI_FLOAT, 0, all); break;
    case ALLGATHER: MPI_Allgather(input, block, MPI_FLOAT, output, block, MPI_FLOAT, all); break;
    case ALLTOALL: MPI_Alltoall(input, block, MPI_FLOAT, output, block, MPI_FLOAT, all); break;
    default: MPI_Reduce_scatter_block(input, output, block, MPI_FLOAT, MPI_SUM, all);
    }
}

static double batch_us(long calls) {
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    for (long i = 0; i < calls; i++) call();
    double elapsed_us = (MPI_Wtime() - start) * 1e6;
    MPI_Allreduce(MPI_IN_PLACE, &elapsed_us, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return elapsed_us;
}

/* Small whole numbers, so that their sum is exact in any order. Without sums, ranks all differ. */
static float contribution(int from, int index) {
    int is_summed = collective == ALLREDUCE || collective == REDUCE_SCATTER;
    return 1 + (is_summed ? from % 7 : from) + index % 251;
}

static float sum(int index) {
    float total = 0;
    for (int from = 0; from < ranks; from++) total += contribution(from, index);
    return total;
}

static float expected(int index) {
    switch (collective) {
    case ALLREDUCE: return sum(index);
    case BROADCAST: return contribution(0, index);
    case ALLGATHER: return contribution(index / block, index % block);
    case ALLTOALL: return contribution(index / block, rank * block + index % block);
    default: return sum(rank * block + index);
    }
}

/* Gives `input` and `output` fresh memory, and returns the elements of `output`. */
static int make_buffers(void) {
    int is_in_place = collective == ALLREDUCE || collective == BROADCAST;
    int inputs = collective == ALLGATHER ? block : count;
    int outputs = collective == REDUCE_SCATTER ? block : count;
    input = is_in_place ? NULL : allocate(inputs * sizeof(float));
    output = allocate(outputs * sizeof(float));
    for (int i = 0; i < inputs; i++) (is_in_place ? output : input)[i] = contribution(rank, i);
    return outputs;
}

static void bench(long bytes) {
    count = bytes / sizeof(float);
    block = count < ranks ? 1 : count / ranks;
    if (collective != ALLREDUCE && collective != BROADCAST) count = block * ranks;
    int outputs = make_buffers();
    call();
    long wrong = 0;
    for (int i = 0; i < outputs; i++) wrong += output[i] != expected(i);
    MPI_Allreduce(MPI_IN_PLACE, &wrong, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);

    double mean_us = time_us(batch_us);
    if (rank == 0)
        printf("{\"bytes\": %zu, \"time_us\": %.4f, \"wrong\": %ld}\n", count * sizeof(float),
               mean_us, wrong);
    free(input);
    free(output);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (argc < 3) fail("usage: mpi_bench COLLECTIVE BYTES...");
    while (collective < COLLECTIVES && strcmp(argv[1], NAMES[collective])) collective++;
    if (collective == COLLECTIVES)
        fail("use allreduce, broadcast, allgather, reduce-scatter or alltoall");
    for (int i = 2; i < argc; i++) bench(parse_bytes(argv[i]));
    MPI_Finalize();
    return EXIT_SUCCESS;
}
