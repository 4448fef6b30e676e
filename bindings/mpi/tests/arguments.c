/* Bad arguments give their error classes through the handler, and the communicator goes on. */
#include <limits.h>

#include "check.h"

int MPI_Win_fence(int assertion, int window);

static int handled;

static void note(MPI_Comm *comm, int *code, ...) {
    CHECK(*comm == WORLD);
    handled = *code;
}

#define FAILS(class, call) (handled = 0, code = call, CHECK(class_of(code) == (class) && handled == code))

int main(void) {
    start(MPI_THREAD_SINGLE);
    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(note, &handler);
    MPI_Comm_set_errhandler(WORLD, handler);
    MPI_Errhandler_free(&handler);

    int code, word = 1, words[MOST] = {0}, negative[MOST] = {-1}, len;
    MPI_Comm comm, stale;
    MPI_Datatype loose, huge;
    MPI_Group group, other;
    MPI_Request request = 12345;
    MPI_Comm_dup(WORLD, &comm);
    stale = comm;
    MPI_Comm_free(&comm);
    MPI_Comm_dup(WORLD, &comm);
    MPI_Type_contiguous(2, MPI_INT, &loose);
    MPI_Type_contiguous(INT_MAX, MPI_DOUBLE, &huge);
    MPI_Comm_group(WORLD, &group);

    FAILS(MPI_ERR_COMM, MPI_Barrier(MPI_COMM_NULL));
    FAILS(MPI_ERR_COMM, MPI_Barrier(stale));
    FAILS(MPI_ERR_COMM, MPI_Barrier(MPI_INT));
    FAILS(MPI_ERR_COMM, MPI_Comm_size(group, &word));
    FAILS(MPI_ERR_COMM, MPI_Comm_free((MPI_Comm[]){WORLD}));
    FAILS(MPI_ERR_COUNT, MPI_Send(&word, -1, MPI_INT, next, 0, WORLD));
    FAILS(MPI_ERR_COUNT, MPI_Send(&word, INT_MAX, committed(huge), next, 0, WORLD));
    FAILS(MPI_ERR_COUNT, MPI_Allgatherv(&word, 0, MPI_INT, words, negative, words, MPI_INT, WORLD));
    FAILS(MPI_ERR_COUNT, MPI_Allgather(words, 2, MPI_INT, words, 1, MPI_INT, WORLD));
    FAILS(MPI_ERR_COUNT, MPI_Type_vector_c(1LL << 62, 4, 4, MPI_INT, &huge));
    FAILS(MPI_ERR_RANK, MPI_Send(&word, 1, MPI_INT, size, 0, WORLD));
    FAILS(MPI_ERR_RANK, MPI_Send(&word, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD));
    FAILS(MPI_ERR_RANK, MPI_Group_incl(group, 2, words, &other));
    FAILS(MPI_ERR_RANK, MPI_Group_range_incl(group, 1, (int[][3]){{0, INT_MAX, 1}}, &other));
    FAILS(MPI_ERR_TAG, MPI_Send(&word, 1, MPI_INT, next, MPI_ANY_TAG, WORLD));
    FAILS(MPI_ERR_TAG, MPI_Recv(&word, 1, MPI_INT, next, INT_MAX, WORLD, MPI_STATUS_IGNORE));
    FAILS(MPI_ERR_ROOT, MPI_Bcast(&word, 1, MPI_INT, size, WORLD));
    FAILS(MPI_ERR_TYPE, MPI_Bcast(words, 1, loose, 0, WORLD));
    FAILS(MPI_ERR_TYPE, MPI_Bcast(words, 1, MPI_DATATYPE_NULL, 0, WORLD));
    FAILS(MPI_ERR_TYPE, MPI_Allgather(&word, 1, MPI_FLOAT, words, 1, MPI_INT, WORLD));
    FAILS(MPI_ERR_BUFFER, MPI_Bcast(NULL, 1, MPI_INT, 0, WORLD));
    FAILS(MPI_ERR_BUFFER, MPI_Allreduce(&word, MPI_IN_PLACE, 1, MPI_INT, MPI_SUM, WORLD));
    FAILS(MPI_ERR_BUFFER, MPI_Bsend(&word, 1, MPI_INT, next, 0, WORLD));
    FAILS(MPI_ERR_OP, MPI_Allreduce(&word, words, 1, MPI_FLOAT, MPI_BAND, WORLD));
    FAILS(MPI_ERR_OP, MPI_Allreduce(&word, words, 1, MPI_INT, MPI_OP_NULL, WORLD));
    FAILS(MPI_ERR_REQUEST, MPI_Wait(&request, MPI_STATUS_IGNORE));
    FAILS(MPI_ERR_ARG, MPI_Isend(&word, 1, MPI_INT, next, 0, WORLD, NULL));
    FAILS(MPI_ERR_ARG, MPI_Comm_rank(WORLD, NULL));
    FAILS(MPI_ERR_DIMS, MPI_Dims_create(7, 2, (int[]){2, 0}));
    FAILS(MPI_ERR_TOPOLOGY, MPI_Cart_shift(WORLD, 0, 1, &word, &len));
    FAILS(MPI_ERR_KEYVAL, MPI_Comm_set_attr(WORLD, MPI_TAG_UB, &word));
    FAILS(MPI_ERR_UNSUPPORTED_OPERATION, MPI_Win_fence(0, 0));

    char text[MPI_MAX_ERROR_STRING];
    MPI_Error_string(code, text, &len);
    CHECK(strstr(text, "MPI_Win_fence") && len == (int)strlen(text));
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &len, MPI_STATUS_IGNORE);
    CHECK(!len);
    CHECK(MPI_Allreduce(MPI_IN_PLACE, &word, 1, MPI_INT, MPI_SUM, WORLD) == MPI_SUCCESS && word == size);
    return MPI_Finalize();
}
