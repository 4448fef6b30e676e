/* Jobs of three ranks that go wrong in the way that the argument names. run.sh checks what they say. */
#include <signal.h>

#include "check.h"

static void survive(void) {
    MPI_Comm comm;
    MPI_Group failed;
    int one = 1, sum, flag = 7 - rank, count;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    if (rank == 1) raise(SIGKILL);
    int class = class_of(MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, WORLD));
    CHECK(class == MPIX_ERR_PROC_FAILED || class == MPIX_ERR_REVOKED);
    MPIX_Comm_revoke(WORLD);
    CHECK(class_of(MPIX_Comm_agree(WORLD, &flag)) == MPIX_ERR_PROC_FAILED && flag == 5);
    MPIX_Comm_failure_ack(WORLD);
    MPIX_Comm_failure_get_acked(WORLD, &failed);
    MPI_Group_size(failed, &count);
    CHECK(count == 1 && MPIX_Comm_agree(WORLD, &flag) == MPI_SUCCESS);
    CHECK(MPIX_Comm_shrink(WORLD, &comm) == MPI_SUCCESS);
    CHECK(MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, comm) == MPI_SUCCESS);
    printf("%d survivors\n", sum);
}

int main(int count, char **words) {
#define IS(name) (count == 2 && !strcmp(words[1], name))
    int word = 1, sum;
    if (IS("early")) MPI_Barrier(WORLD);
    start(MPI_THREAD_SINGLE);
    if (IS("types")) MPI_Allreduce(&word, &sum, 1, rank == 2 ? MPI_FLOAT : MPI_INT, MPI_SUM, WORLD);
    if (IS("roots")) MPI_Bcast(&word, 1, MPI_INT, rank == 2, WORLD);
    if (IS("all-roots")) MPI_Bcast(&word, 1, MPI_INT, rank, WORLD);
    if (IS("roots-in-twin")) {
        MPI_Comm twin;
        MPI_Comm_dup(WORLD, &twin);
        MPI_Bcast(&word, 1, MPI_INT, rank, twin);
        if (rank > 0) MPI_Comm_free(&twin);
    }
    if (IS("neighbours")) {
        MPI_Comm ring;
        int in[2] = {0}, out[2];
        MPI_Cart_create(WORLD, 1, &size, &word, 0, &ring);
        (rank ? MPI_Neighbor_allgather : MPI_Neighbor_alltoall)(in, 1, MPI_INT, out, 1, MPI_INT, ring);
    }
    if (IS("revoked")) {
        MPI_Request request;
        MPI_Barrier_init(WORLD, MPI_INFO_NULL, &request);
        if (rank == 0) return MPIX_Comm_revoke(WORLD) + MPI_Finalize();
        MPI_Start(&request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    if (IS("message") && rank == 0) MPI_Send(&word, 1, MPI_INT, 1, 0, WORLD);
    if (IS("message") && rank == 1) MPI_Recv(&word, 1, MPI_FLOAT, 0, 0, WORLD, MPI_STATUS_IGNORE);
    if (IS("cycle")) MPI_Ssend(&word, 1, MPI_INT, next, 4, WORLD);
    if (IS("forgotten") && rank == 0) MPI_Recv(&word, 1, MPI_INT, MPI_ANY_SOURCE, 4, WORLD, MPI_STATUS_IGNORE);
    if (IS("killed") && rank == 1) raise(SIGKILL);
    if (IS("aborted") && rank == 1) MPI_Abort(WORLD, 42);
    if (IS("refused")) {
        MPI_Comm_set_errhandler(WORLD, rank == 1 ? MPI_ERRORS_RETURN : MPI_ERRORS_ARE_FATAL);
        MPI_Allreduce(&word, &sum, rank == 1 ? -1 : 1, MPI_INT, MPI_SUM, WORLD);
        if (rank == 1) MPI_Allreduce(&word, &sum, 1, MPI_INT, MPI_SUM, WORLD);
    }
    if (IS("survive")) survive();
    else if (!IS("forgotten") && !IS("all-roots")) MPI_Barrier(WORLD);
    return MPI_Finalize();
}
