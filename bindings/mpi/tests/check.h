/* What the test programs share. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define FOR(i, end) for (int i = 0; i < (end); i++)
#define CHECK(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "rank %d, line %d: not %s\n", rank, __LINE__, #condition), exit(3)))

/* The most ranks that a test runs on. */
enum { MOST = 8 };

static int rank, size, next, previous;

static void start(int thread_level) {
    int provided;
    MPI_Init_thread(NULL, NULL, thread_level, &provided);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    CHECK(provided >= thread_level && size <= MOST);
    next = (rank + 1) % size;
    previous = (rank + size - 1) % size;
}

static inline int class_of(int code) {
    int class;
    MPI_Error_class(code, &class);
    return class;
}

static inline MPI_Datatype committed(MPI_Datatype type) {
    MPI_Type_commit(&type);
    return type;
}

/* One int of every two. */
static inline MPI_Datatype every_other(int count) {
    MPI_Datatype type;
    MPI_Type_vector(count, 1, 2, MPI_INT, &type);
    return committed(type);
}
