// MPI tells GPU pointers from the host's by itself.

#include "../check.h"

// From the driver, so that no toolkit is needed.
int cuInit(unsigned), cuDevicePrimaryCtxRetain(void **, int), cuCtxSetCurrent(void *), cuMemAlloc_v2(int **, size_t);
int cuMemcpyHtoDAsync_v2(int *, const int *, size_t, void *), cuMemcpyDtoHAsync_v2(int *, const int *, size_t, void *);

enum { COUNT = 100003 };

static int host[MOST * COUNT];

// `blocks` times COUNT of `value`. The copy may still be on its way.
static int *on_gpu(int value, int blocks) {
    int *data;
    FOR(i, blocks * COUNT) host[i] = value;
    CHECK(!cuMemAlloc_v2(&data, sizeof(int) * blocks * COUNT));
    CHECK(!cuMemcpyHtoDAsync_v2(data, host, sizeof(int) * blocks * COUNT, NULL));
    return data;
}

static int host_has(int value) {
    int wrong = 0;
    FOR(i, COUNT) wrong += host[i] != value;
    return !wrong;
}

static int has(const int *data, int value) {
    return !cuMemcpyDtoHAsync_v2(host, data, sizeof(int) * COUNT, NULL) && host_has(value);
}

int main(void) {
    void *context;
    start(MPI_THREAD_SINGLE);
    MPI_Barrier(WORLD);
    CHECK(MPIX_Query_cuda_support());
    CHECK(!cuInit(0) && !cuDevicePrimaryCtxRetain(&context, 0) && !cuCtxSetCurrent(context));

    int *own = on_gpu(rank + 1, 1), *result = on_gpu(0, 1), *ones = on_gpu(1, 1);
    MPI_Request requests[2];
    MPI_Iallreduce(MPI_IN_PLACE, ones, COUNT, MPI_INT, MPI_SUM, WORLD, &requests[0]);
    MPI_Allreduce(own, result, COUNT, MPI_INT, MPI_MAX, WORLD);
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    CHECK(has(ones, size) && has(result, size));

    int *all = on_gpu(rank, size);
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, all, COUNT, MPI_INT, WORLD);
    FOR(peer, size) CHECK(has(all + peer * COUNT, peer));
    MPI_Alltoall(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, all, COUNT, MPI_INT, WORLD);
    FOR(peer, size) CHECK(has(all + peer * COUNT, rank));

    // Only rank 1 brings anything.
    int counts[MOST] = {0, COUNT}, offsets[MOST] = {0};
    MPI_Gatherv(rank == 1 ? own : own + COUNT, counts[rank], MPI_INT, result, counts, offsets, MPI_INT, 0, WORLD);
    CHECK(rank != 0 || has(result, 2));

    MPI_Irecv(result, COUNT, MPI_INT, previous, 0, WORLD, &requests[0]);
    MPI_Isend(own, COUNT, MPI_INT, next, 0, WORLD, &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    CHECK(has(result, previous + 1));
    MPI_Sendrecv(own, COUNT, MPI_INT, previous, 1, host, COUNT, MPI_INT, next, 1, WORLD, MPI_STATUS_IGNORE);
    CHECK(host_has(next + 1));
    MPI_Sendrecv_replace(own, COUNT, MPI_INT, next, 2, previous, 2, WORLD, MPI_STATUS_IGNORE);
    CHECK(has(own, previous + 1));

    // Each type reduces to the host's bits, though the core compares them by other names.
    struct { MPI_Datatype type; MPI_Op op; int count; } reductions[] = {
        {MPI_C_DOUBLE_COMPLEX, MPI_SUM, 16}, {MPI_C_FLOAT_COMPLEX, MPI_SUM, 32}, {MPI_INT8_T, MPI_SUM, 256},
        {MPI_BYTE, MPI_BXOR, 256}, {MPI_UNSIGNED, MPI_PROD, 64}, {MPI_UNSIGNED_SHORT, MPI_MAX, 128},
    };
    FOR(which, 6) {
        int due[64], count = reductions[which].count;
        FOR(i, 64) due[i] = 0x3f80f123 + 0x1457 * i * (rank + 1);
        CHECK(!cuMemcpyHtoDAsync_v2(result, due, sizeof due, NULL));
        MPI_Allreduce(MPI_IN_PLACE, result, count, reductions[which].type, reductions[which].op, WORLD);
        MPI_Allreduce(MPI_IN_PLACE, due, count, reductions[which].type, reductions[which].op, WORLD);
        CHECK(!cuMemcpyDtoHAsync_v2(host, result, sizeof due, NULL) && !memcmp(host, due, sizeof due));
    }

    MPI_Datatype column = every_other(2);
    int position = 0;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    CHECK(class_of(MPI_Send(own, 1, column, next, 3, WORLD)) == MPI_ERR_UNSUPPORTED_OPERATION);
    CHECK(class_of(MPI_Pack(own, 1, MPI_INT, host, sizeof host, &position, WORLD)) == MPI_ERR_UNSUPPORTED_OPERATION);
    // What is refused fails its own communicator, on every rank, and no other.
    FOR(which, 3) {
        MPI_Comm twin;
        MPI_Comm_dup(WORLD, &twin);
        if (which == 0) CHECK(MPI_Allreduce(own, result, 1, MPI_C_FLOAT_COMPLEX, MPI_PROD, twin));
        if (which == 1) CHECK(MPI_Allreduce(own, result, 1, MPI_INT, MPI_LAND, twin));
        if (which == 2) CHECK(MPI_Allreduce(own, result, rank ? 2 : 1, rank ? MPI_INT : column, MPI_SUM, twin));
        if (which == 2) CHECK(class_of(MPI_Barrier(twin)) == MPI_ERR_NOT_SAME);
        CHECK(!MPI_Barrier(WORLD));
        MPI_Comm_free(&twin);
    }
    MPI_Type_free(&column);
    return MPI_Finalize();
}
