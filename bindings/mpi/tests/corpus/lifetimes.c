/* Buffers in flight, requests, handles, and the library's own beginning and end. */
#include "corpus.h"

BUGGY(send_buffer_changed, 2, "lifetimes.c:5.*the send buffer") {
    rank ? RECV(data, 0, 0) : (ISEND(data, 1, 0, &request), ++*data, WAIT(&request));
}

CORRECT(send_buffer_changed_afterwards, 2) {
    rank ? RECV(data, 0, 0) : (ISEND(data, 1, 0, &request), WAIT(&request), ++*data);
}

BUGGY(receive_buffer_changed, 2, "the receive buffer") {
    rank ? SEND(0, 0) : (IRECV(data, 1, 0, &request), ++*data, WAIT(&request));
}

BUGGY(receive_buffer_read_early, 2, "Assertion") {
    rank ? SEND(0, 0) : IRECV(data, 1, 0, &request);
    if (!rank) assert(*data == 1), WAIT(&request);
}

BUGGY(collective_buffer_changed, 2, "buffer of this request is changed") {
    MPI_Iallreduce(data, more, 1, MPI_INT, MPI_SUM, WORLD, &request), ++*data, WAIT(&request);
}

BUGGY(receives_overlap, 2, "overlaps") {
    if (rank) return (void)(SEND(0, 0), SEND(0, 1));
    MPI_Irecv(data, 2, MPI_INT, 1, 0, WORLD, requests), IRECV(data + 1, 1, 1, requests + 1), WAITALL(2);
}

BUGGY(receive_into_a_send_buffer, 2, "overlaps") { ISEND(data, other, 0, &request), RECV(data, other, 0), WAIT(&request); }

CORRECT(sends_share_a_buffer, 3) {
    rank ? RECV(data, 0, 0) : (ISEND(data, 1, 0, requests), ISEND(data, 2, 0, requests + 1), WAITALL(2));
}

CORRECT(receives_interleave, 2) {
    MPI_Datatype every_other;
    MPI_Type_vector(2, 1, 2, MPI_INT, &every_other), MPI_Type_commit(&every_other);
    for (int nth = 0; nth < 2; nth++) {
        if (rank) MPI_Isend(data, 2, MPI_INT, 0, 0, WORLD, requests + nth);
        else MPI_Irecv(data + nth, 1, every_other, 1, 0, WORLD, requests + nth);
    }
    WAITALL(2), MPI_Type_free(&every_other);
}

BUGGY(missing_wait_for_a_send, 2, "neither completed nor freed") { rank ? RECV(data, 0, 0) : ISEND(data, 1, 0, &request); }
BUGGY(missing_wait_for_a_receive, 2, "neither completed nor freed") { rank ? SEND(0, 0) : IRECV(data, 1, 0, &request); }
BUGGY(missing_wait_for_a_collective, 2, "neither completed nor freed") { MPI_Ibarrier(WORLD, &request); }

BUGGY(request_overwritten, 2, "neither completed nor freed") {
    if (rank) return (void)(SEND(0, 0), SEND(0, 0));
    IRECV(data, 1, 0, &request), IRECV(more, 1, 0, &request), WAIT(&request);
}

CORRECT(a_send_is_freed, 2) { rank ? RECV(data, 0, 0) : (ISEND(data, 1, 0, &request), MPI_Request_free(&request)); }

static void persist(int starts) {
    rank ? MPI_Recv_init(data, 1, MPI_INT, 0, 0, WORLD, &request) : MPI_Send_init(data, 1, MPI_INT, 1, 0, WORLD, &request);
    for (int round = 0; round < 2; round++) starts && MPI_Start(&request), WAIT(&request);
}

CORRECT(persistent_requests, 2) { persist(1), MPI_Request_free(&request); }
BUGGY(persistent_request_leaked, 2, "neither completed nor freed") { persist(1); }
BUGGY(missing_start, 2, "Deadlock") { persist(rank), MPI_Request_free(&request); }
BUGGY(started_twice, 2, "MPI_ERR_REQUEST") { persist(1), MPI_Start(&request), MPI_Start(&request); }

BUGGY(communicator_leaked, 2, "communicator is never freed") { MPI_Comm_dup(WORLD, more); }
BUGGY(datatype_leaked, 2, "lifetimes.c.*datatype is never freed") { MPI_Type_contiguous(2, MPI_INT, more); }
BUGGY(group_leaked, 2, "group is never freed") { MPI_Comm_group(WORLD, more); }

CORRECT(a_datatype_outlives_its_handle, 2) {
    MPI_Datatype pair, quartet;
    MPI_Type_contiguous(2, MPI_INT, &pair), MPI_Type_contiguous(2, pair, &quartet), MPI_Type_free(&pair);
    MPI_Type_commit(&quartet), MPI_Ibcast(data, 1, quartet, 0, WORLD, &request), MPI_Type_free(&quartet);
    WAIT(&request);
}

BARE(call_before_init, 2, "lifetimes.c.*before MPI_Init") { MPI_Barrier(WORLD), MPI_Init(NULL, NULL), MPI_Finalize(); }
BARE(call_after_finalize, 2, "after MPI_Finalize") { MPI_Init(NULL, NULL), MPI_Finalize(), MPI_Barrier(WORLD); }
BARE(init_twice, 2, "initialized before") { MPI_Init(NULL, NULL), MPI_Init(NULL, NULL), MPI_Finalize(); }
BARE(missing_finalize, 2, "without calling MPI_Finalize") { MPI_Init(NULL, NULL); }
BARE(questions_at_any_time, 2, "") { MPI_Initialized(more), MPI_Init(NULL, NULL), MPI_Finalize(), MPI_Finalized(more); }

BUGGY(one_buffer_for_both, 2, "are the same") { MPI_Allreduce(data, data, 1, MPI_INT, MPI_SUM, WORLD); }
BUGGY(a_collective_is_freed, 2, "must be waited for") { MPI_Ibarrier(WORLD, &request), MPI_Request_free(&request); }

CORRECT(a_root_sends_what_it_broadcasts, 2) {
    rank ? IRECV(more, 0, 0, &request) : ISEND(data, 1, 0, &request);
    MPI_Bcast(data, 1, MPI_INT, 0, WORLD), WAIT(&request);
}
