/* Point-to-point calls, where mpi4py's suite does not look. */
#include <pthread.h>

#include "check.h"

enum { LONG = 400000, THREADS = 4, ROUNDS = 200 };
static int sent[2 * LONG], got[2 * LONG];

static void a_truncated_receive_fails_alone(void) {
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    FOR(i, LONG) sent[i] = i;
    for (int count = 4; count <= LONG; count *= 10) {
        MPI_Status status;
        got[2] = -1;
        int code = MPI_Sendrecv(sent, count, MPI_INT, next, 5, got, 2, MPI_INT, previous, MPI_ANY_TAG, WORLD, &status);
        CHECK(class_of(code) == MPI_ERR_TRUNCATE && status.MPI_TAG == 5 && got[1] == 1 && got[2] == -1);
    }
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

static void scattered_data_is_replaced(void) {
    MPI_Datatype type = every_other(LONG);
    MPI_Request request;
    FOR(i, 2 * LONG) got[i] = i + rank;
    MPI_Isendrecv_replace(got, 1, type, next, 0, previous, 0, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    FOR(i, 2 * LONG) CHECK(got[i] == i + (i % 2 ? rank : previous));
    MPI_Type_free(&type);
}

static void a_message_may_end_within_a_struct(void) {
    struct { int whole; float part; } data[4] = {{1, 2}, {3, 4}}, copy[4] = {{0, 0}};
    MPI_Datatype one, two, fields[] = {MPI_INT, MPI_FLOAT, MPI_INT, MPI_FLOAT};
    MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, 4}, fields, &one);
    MPI_Type_create_struct(4, (int[]){1, 1, 1, 1}, (MPI_Aint[]){0, 4, 8, 12}, fields, &two);
    one = committed(one), two = committed(two);
    MPI_Status status;
    int count;
    MPI_Sendrecv(data, 1, two, next, 0, copy, 4, one, previous, 0, WORLD, &status);
    MPI_Get_count(&status, one, &count);
    CHECK(count == 2 && copy[1].part == 4);
    MPI_Sendrecv(data, 1, MPI_INT, next, 0, copy, 1, two, previous, 0, WORLD, &status);
    MPI_Get_count(&status, two, &count);
    CHECK(count == MPI_UNDEFINED);
    MPI_Get_elements(&status, two, &count);
    CHECK(count == 1);
    MPI_Type_free(&one);
    MPI_Type_free(&two);
}

static void a_synchronous_send_waits_and_a_buffered_one_does_not(void) {
    static char buffer[sizeof sent + MPI_BSEND_OVERHEAD];
    MPI_Request request;
    int flag, bytes;
    void *address;
    MPI_Buffer_attach(buffer, sizeof buffer);
    sent[LONG] = rank;
    MPI_Bsend(sent, 2 * LONG, MPI_INT, next, 1, WORLD);
    sent[LONG] = -1;
    MPI_Issend(sent, 1, MPI_INT, next, 2, WORLD, &request);
    MPI_Barrier(WORLD);
    MPI_Test(&request, &flag, MPI_STATUS_IGNORE);
    CHECK(!flag);
    MPI_Barrier(WORLD);
    FOR(i, 2) MPI_Recv(got, 2 * LONG, MPI_INT, previous, 2 - i, WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Buffer_detach(&address, &bytes);
    CHECK(got[LONG] == previous && address == buffer && bytes == sizeof buffer);
}

/* Each thread takes whichever message comes, and reduces on a communicator of its own. */
static void *work(void *argument) {
    int *total = argument;
    MPI_Comm own;
    MPI_Group all;
    MPI_Comm_group(WORLD, &all);
    MPI_Comm_create_group(WORLD, all, *total, &own);
    int thread = *total, word;
    *total = 0;
    FOR(round, ROUNDS) {
        MPI_Message message;
        MPI_Status status;
        MPI_Send(&round, 1, MPI_INT, next, round, WORLD);
        MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &message, &status);
        MPI_Mrecv(&word, 1, MPI_INT, &message, &status);
        CHECK(word == status.MPI_TAG);
        *total += word;
        MPI_Allreduce(&thread, &word, 1, MPI_INT, MPI_SUM, own);
        CHECK(word == thread * size);
    }
    MPI_Group_free(&all);
    MPI_Comm_free(&own);
    return NULL;
}

static void threads_call_at_once(void) {
    pthread_t threads[THREADS];
    int totals[THREADS], total = 0;
    MPI_Barrier(WORLD);
    FOR(i, THREADS) totals[i] = i, pthread_create(&threads[i], NULL, work, &totals[i]);
    FOR(i, THREADS) pthread_join(threads[i], NULL), total += totals[i];
    CHECK(total == THREADS * ROUNDS * (ROUNDS - 1) / 2);
}

static void *wait_until_cancelled(void *argument) {
    MPI_Status status;
    int is_cancelled;
    MPI_Wait(argument, &status);
    MPI_Test_cancelled(&status, &is_cancelled);
    CHECK(is_cancelled);
    return NULL;
}

static void one_thread_cancels_what_another_waits_for(void) {
    MPI_Request request, copy;
    pthread_t thread;
    MPI_Irecv(got, 1, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_SELF, &request);
    copy = request;
    pthread_create(&thread, NULL, wait_until_cancelled, &request);
    FOR(i, 100) MPI_Barrier(WORLD);
    MPI_Cancel(&copy);
    pthread_join(thread, NULL);
}

/* Programs do all this, and MPICH lets them. */
static void loose_ends_do_no_harm(void) {
    MPI_Comm twin;
    MPI_Request request;
    MPI_Comm_dup(WORLD, &twin);
    MPI_Isend(sent, LONG, MPI_INT, next, 0, twin, &request);
    MPI_Request_free(&request);
    MPI_Irecv(got, LONG, MPI_INT, previous, 0, twin, &request);
    MPI_Comm_free(&twin);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Comm_dup(WORLD, &twin);
    if (rank == 0) MPI_Comm_free(&twin);
    MPI_Barrier(WORLD);
    if (rank != 0) MPI_Send(sent, 1, MPI_INT, 0, 9, twin);
    MPI_Send(sent, 1, MPI_INT, next, 9, WORLD);
    MPI_Irecv(got, 1, MPI_INT, MPI_ANY_SOURCE, 10, WORLD, &request);
}

int main(void) {
    start(MPI_THREAD_MULTIPLE);
    a_truncated_receive_fails_alone();
    scattered_data_is_replaced();
    a_message_may_end_within_a_struct();
    a_synchronous_send_waits_and_a_buffered_one_does_not();
    threads_call_at_once();
    one_thread_cancels_what_another_waits_for();
    loose_ends_do_no_harm();
    return MPI_Finalize();
}
