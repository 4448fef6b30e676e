/* Times an MPI collective or a pattern of messages on f32, with the sizes, data and method of `rankwise bench`.
 *
 *     mpi_bench BENCHMARK BYTES...
 *
 * A size is that of a message, or of a collective's largest buffer on one rank. Where every rank has a block of
 * that, it is rounded down to equal blocks, but not to empty ones. Allreduce and broadcast are in place.
 *
 * For each size: one checked call, then the timed ones. Rank 0 prints one JSON line a size, with
 * the slowest rank's mean time a call or a message, and the number of wrong elements over all ranks.
 */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

#include "timing.h"

#define ALL MPI_COMM_WORLD

/* A stream has up to so many messages in flight, and so many bytes. A column has every so manyth element. */
enum { WINDOW = 64, WINDOW_BYTES = 4 << 20, STRIDE = 16 };

static int rank, ranks;
/* The elements of the largest buffer and of one rank's block of it, and the messages of a stream's window. */
static int count, block, window;
static float *input, *output;
static MPI_Datatype column_type;

static _Noreturn void fail(const char *message) {
    fprintf(stderr, "mpi_bench: %s\n", message);
    MPI_Abort(ALL, EXIT_FAILURE);
    exit(EXIT_FAILURE);
}

/* Repeated sums reach infinity, which vector units add at full speed. */
static void allreduce(void) { MPI_Allreduce(MPI_IN_PLACE, output, count, MPI_FLOAT, MPI_SUM, ALL); }
static void broadcast(void) { MPI_Bcast(output, count, MPI_FLOAT, 0, ALL); }
static void allgather(void) { MPI_Allgather(input, block, MPI_FLOAT, output, block, MPI_FLOAT, ALL); }
static void reduce_scatter(void) { MPI_Reduce_scatter_block(input, output, block, MPI_FLOAT, MPI_SUM, ALL); }
static void alltoall(void) { MPI_Alltoall(input, block, MPI_FLOAT, output, block, MPI_FLOAT, ALL); }
static void reduce(void) { MPI_Reduce(input, output, count, MPI_FLOAT, MPI_SUM, 0, ALL); }
static void gather(void) { MPI_Gather(input, block, MPI_FLOAT, output, block, MPI_FLOAT, 0, ALL); }
static void barrier(void) { MPI_Barrier(ALL); }

static void there_and_back(int elements, MPI_Datatype type) {
    if (rank % 2 == 0) MPI_Send(input, elements, type, rank ^ 1, 0, ALL);
    MPI_Recv(output, elements, type, rank ^ 1, 0, ALL, MPI_STATUS_IGNORE);
    if (rank % 2 == 1) MPI_Send(input, elements, type, rank ^ 1, 0, ALL);
}

static void pingpong(void) { there_and_back(count, MPI_FLOAT); }
static void column(void) { there_and_back(1, column_type); }

/* One window of messages, and an empty answer. */
static void stream(void) {
    MPI_Request requests[WINDOW];
    MPI_Status statuses[WINDOW];
    for (int i = 0; i < window; i++) {
        if (rank % 2) MPI_Isend(input, count, MPI_FLOAT, rank ^ 1, 0, ALL, &requests[i]);
        else MPI_Irecv(output + i * count, count, MPI_FLOAT, rank ^ 1, 0, ALL, &requests[i]);
    }
    MPI_Waitall(window, requests, statuses);
    if (rank % 2) MPI_Recv(NULL, 0, MPI_FLOAT, rank ^ 1, 1, ALL, MPI_STATUS_IGNORE);
    else MPI_Send(NULL, 0, MPI_FLOAT, rank ^ 1, 1, ALL);
}

static int neighbour(int side) { return (rank + (side ? 1 : ranks - 1)) % ranks; }

static void halo(void) {
    MPI_Request requests[4];
    MPI_Status statuses[4];
    for (int side = 0; side < 2; side++)
        MPI_Irecv(output + side * count, count, MPI_FLOAT, neighbour(side), side, ALL, &requests[side]);
    for (int side = 0; side < 2; side++)
        MPI_Isend(input, count, MPI_FLOAT, neighbour(side), 1 - side, ALL, &requests[2 + side]);
    MPI_Waitall(4, requests, statuses);
}

/* Small whole numbers, so that their sum is exact in any order. */
static float contribution(int from, int i) { return 1 + from % 97 + i % 251; }

static float sum(int i) {
    float total = 0;
    for (int from = 0; from < ranks; from++) total += contribution(from, i);
    return total;
}

/* What element `i` of the output must be. */
static float roots(int i) { return contribution(0, i); }
static float gathered(int i) { return contribution(i / block, i % block); }
static float own_sum(int i) { return sum(rank * block + i); }
static float transposed(int i) { return contribution(i / block, rank * block + i % block); }
static float partners(int i) { return contribution(rank ^ 1, i % count); }
static float partners_column(int i) { return i % STRIDE ? 0 : contribution(rank ^ 1, i); }
static float neighbours(int i) { return contribution(neighbour(i / count), i % count); }

/* The length of a buffer. */
enum Length { NONE, BLOCK, BLOCKS, ONE, TWO, STREAM, STRIDED };

static const struct Benchmark {
    const char *name;
    void (*call)(void);
    enum Length input, output;
    float (*expected)(int i);
    enum { EVERY_RANK, RANK_0 } result_on;
} BENCHMARKS[] = {
    {"allreduce", allreduce, NONE, ONE, sum, EVERY_RANK},
    {"broadcast", broadcast, NONE, ONE, roots, EVERY_RANK},
    {"allgather", allgather, BLOCK, BLOCKS, gathered, EVERY_RANK},
    {"reduce-scatter", reduce_scatter, BLOCKS, BLOCK, own_sum, EVERY_RANK},
    {"alltoall", alltoall, BLOCKS, BLOCKS, transposed, EVERY_RANK},
    {"reduce", reduce, ONE, ONE, sum, RANK_0},
    {"gather", gather, BLOCK, BLOCKS, gathered, RANK_0},
    {"barrier", barrier, NONE, NONE, NULL, EVERY_RANK},
    {"pingpong", pingpong, ONE, ONE, partners, EVERY_RANK},
    {"bandwidth", stream, ONE, STREAM, partners, RANK_0},
    {"message-rate", stream, ONE, STREAM, partners, RANK_0},
    {"halo", halo, ONE, TWO, neighbours, EVERY_RANK},
    {"column", column, STRIDED, STRIDED, partners_column, EVERY_RANK},
    {0},
}, *benchmark = BENCHMARKS;

static long elements(enum Length length) {
    long whole = count;
    return (long[]){0, block, block * ranks, whole, 2 * whole, window * whole, STRIDE * whole}[length];
}

static float *allocate(enum Length length) {
    float *memory = calloc(elements(length) + 1, sizeof(float));
    if (!memory) fail("out of memory; try a smaller size");
    return memory;
}

static double batch_us(long calls) {
    MPI_Barrier(ALL);
    double start = MPI_Wtime();
    for (long i = 0; i < calls; i++) benchmark->call();
    double elapsed_us = (MPI_Wtime() - start) * 1e6;
    MPI_Allreduce(MPI_IN_PLACE, &elapsed_us, 1, MPI_DOUBLE, MPI_MAX, ALL);
    return elapsed_us;
}

static long call_and_check(void) {
    int is_in_place = benchmark->input == NONE;
    long inputs = elements(is_in_place ? benchmark->output : benchmark->input), wrong = 0;
    long outputs = rank == 0 || benchmark->result_on == EVERY_RANK ? elements(benchmark->output) : 0;
    for (long i = 0; i < inputs; i++) (is_in_place ? output : input)[i] = contribution(rank, i);
    benchmark->call();
    for (long i = 0; i < outputs; i++) wrong += output[i] != benchmark->expected(i);
    MPI_Allreduce(MPI_IN_PLACE, &wrong, 1, MPI_LONG, MPI_SUM, ALL);
    return wrong;
}

static void bench(long bytes) {
    count = bytes / sizeof(float);
    block = count < ranks ? 1 : count / ranks;
    window = bytes > WINDOW_BYTES ? 1 : bytes * WINDOW > WINDOW_BYTES ? WINDOW_BYTES / bytes : WINDOW;
    MPI_Type_vector(count, 1, STRIDE, MPI_FLOAT, &column_type);
    MPI_Type_commit(&column_type);
    input = allocate(benchmark->input);
    output = allocate(benchmark->output);
    long wrong = call_and_check();
    void (*call)(void) = benchmark->call;
    double mean_us = time_us(batch_us) / (call == stream ? window : call == pingpong || call == column ? 2 : 1);
    if (rank == 0) printf("{\"bytes\": %ld, \"time_us\": %.4f, \"wrong\": %ld}\n", bytes, mean_us, wrong);
    MPI_Type_free(&column_type);
    free(input);
    free(output);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(ALL, &rank);
    MPI_Comm_size(ALL, &ranks);
    if (argc < 3) fail("usage: mpi_bench BENCHMARK BYTES...");
    while (benchmark->name && strcmp(argv[1], benchmark->name)) benchmark++;
    if (!benchmark->name) fail("no benchmark has that name");
    for (int i = 2; i < argc; i++) bench(parse_bytes(argv[i]));
    MPI_Finalize();
    return EXIT_SUCCESS;
}
