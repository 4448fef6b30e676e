/* Small blocking calls allocate nothing, once they have been made before. */
#include "check.h"

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);

static _Thread_local int allocations;

void *malloc(size_t bytes) { return allocations++, __libc_malloc(bytes); }
void *calloc(size_t count, size_t bytes) { return allocations++, __libc_calloc(count, bytes); }
void *realloc(void *old, size_t bytes) { return allocations++, __libc_realloc(old, bytes); }

/* A table may still grow now and then, as ranks get further apart than before. */
#define SPARES(call) do { \
    FOR(i, 1000) call; \
    allocations = 0; \
    FOR(i, 1000) call; \
    if (allocations >= 100) fprintf(stderr, "%d allocations in 1000 of %s\n", allocations, #call), status = 3; \
} while (0)

int main(void) {
    start(MPI_THREAD_SINGLE);
    double own = 1, all[MOST], other[MOST] = {0};
    int status = 0, flag;
    MPI_Comm twin;
    MPI_Comm_dup(WORLD, &twin);
    SPARES(MPI_Allreduce(&own, all, 1, MPI_DOUBLE, MPI_SUM, WORLD));
    SPARES(MPI_Allreduce(MPI_IN_PLACE, &own, 1, MPI_DOUBLE, MPI_MAX, twin));
    SPARES(MPI_Barrier(WORLD));
    SPARES((MPI_Bcast(&own, 1, MPI_DOUBLE, i % size, WORLD)));
    SPARES((MPI_Reduce(&own, all, 1, MPI_DOUBLE, MPI_SUM, i % size, WORLD)));
    SPARES(MPI_Allgather(&own, 1, MPI_DOUBLE, all, 1, MPI_DOUBLE, WORLD));
    SPARES(MPI_Alltoall(other, 1, MPI_DOUBLE, all, 1, MPI_DOUBLE, WORLD));
    SPARES(MPI_Sendrecv(&own, 1, MPI_DOUBLE, next, 0, all, 1, MPI_DOUBLE, previous, 0, WORLD, MPI_STATUS_IGNORE));
    SPARES(MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &flag, MPI_STATUS_IGNORE));
    MPI_Finalize();
    return status;
}
