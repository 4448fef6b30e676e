/* The order of calls, and buffering. */
#include "corpus.h"

CORRECT(send_then_receive, 2) { rank ? RECV(data, 0, 0) : SEND(1, 0); }
BUGGY(both_receive_first, 2, "Deadlock: 0 → 1 → 0.*order.c:5") { RECV(data, other, 0), SEND(other, 0); }
BUGGY(both_send_first, 2, "Deadlock.*if sends and collectives wait") { SEND(other, 0), RECV(data, other, 0); }
BUGGY(ring_of_sends, 4, "Deadlock: 0 → 1 → 2 → 3 → 0") { SEND((rank + 1) % 4, 0), RECV(data, (rank + 3) % 4, 0); }
BUGGY(nobody_sends, 2, "Deadlock.*receive from rank 0") { rank && RECV(data, 0, 0); }
BUGGY(nobody_receives, 2, "does not receive|send to rank 0") { rank && SEND(0, 0); }
BUGGY(both_probe_first, 2, "Deadlock.*probe") { MPI_Probe(other, 0, WORLD, IGNORE), SEND(other, 0), RECV(data, other, 0); }

BUGGY(both_send_synchronously, 2, "Deadlock") {
    MPI_Ssend(&rank, 1, MPI_INT, other, 0, WORLD);
    RECV(data, other, 0);
}

CORRECT(both_send_buffered, 2) {
    char buffer[MPI_BSEND_OVERHEAD + sizeof(int)], *detached;
    MPI_Buffer_attach(buffer, sizeof buffer);
    MPI_Bsend(&rank, 1, MPI_INT, other, 0, WORLD);
    RECV(data, other, 0);
    MPI_Buffer_detach(&detached, more);
    assert(*data == other);
}

CORRECT(ring_of_exchanges, 4) {
    *data = rank;
    MPI_Sendrecv_replace(data, 1, MPI_INT, (rank + 1) % 4, 0, (rank + 3) % 4, 0, WORLD, IGNORE);
    assert(*data == (rank + 3) % 4);
}

CORRECT(receive_posted_first, 2) { IRECV(data, other, 0, &request), SEND(other, 0), WAIT(&request); }
BUGGY(wait_before_the_send, 2, "Deadlock") { IRECV(data, other, 0, &request), WAIT(&request), SEND(other, 0); }

BUGGY(tags_in_crossed_order, 2, "Deadlock") {
    rank ? (RECV(data, 0, 2), RECV(data, 0, 1)) : (SEND(1, 1), SEND(1, 2));
}

BUGGY(send_across_a_barrier, 2, "Deadlock.*barrier") {
    rank ? (MPI_Barrier(WORLD), RECV(data, 0, 0)) : (SEND(1, 0), MPI_Barrier(WORLD));
}

CORRECT(request_across_a_barrier, 2) {
    if (rank == 0) ISEND(data, 1, 0, &request);
    MPI_Barrier(WORLD);
    rank ? RECV(data, 0, 0) : WAIT(&request);
}

BUGGY(send_behind_a_broadcast, 2, "Deadlock.*broadcast") {
    if (rank == 1) RECV(more, 0, 0);
    MPI_Bcast(data, 1, MPI_INT, 0, WORLD);
    if (rank == 0) SEND(1, 0);
}

BUGGY(one_skips_a_barrier, 3, "Deadlock.*MPI_Finalize") { rank != 1 && MPI_Barrier(WORLD); }
BUGGY(only_the_root_broadcasts, 2, "broadcast") { rank || MPI_Bcast(data, 1, MPI_INT, 0, WORLD); }

BUGGY(collectives_in_crossed_order, 2, "barrier.*broadcast|broadcast.*barrier") {
    if (rank) MPI_Barrier(WORLD);
    MPI_Bcast(data, 1, MPI_INT, 0, WORLD);
    if (!rank) MPI_Barrier(WORLD);
}

BUGGY(communicators_in_crossed_order, 2, "Deadlock") {
    MPI_Comm both[2] = {WORLD};
    MPI_Comm_dup(WORLD, both + 1);
    MPI_Barrier(both[rank]), MPI_Barrier(both[other]);
    MPI_Comm_free(both + 1);
}

CORRECT(requests_of_communicators_in_crossed_order, 2) {
    MPI_Comm both[2] = {WORLD};
    MPI_Comm_dup(WORLD, both + 1);
    MPI_Ibarrier(both[rank], requests), MPI_Ibarrier(both[other], requests + 1), WAITALL(2);
    MPI_Comm_free(both + 1);
}

CORRECT(every_collective, 4) {
    int counts[] = {1, 1, 1, 1}, offsets[] = {3, 2, 1, 0};
    MPI_Allgather(&rank, 1, MPI_INT, data, 1, MPI_INT, WORLD);
    MPI_Alltoallv(data, counts, offsets, MPI_INT, more, counts, offsets, MPI_INT, WORLD);
    assert(data[2] == 2 && more[0] == 3 - rank);
    MPI_Scatter(data, 1, MPI_INT, more, 1, MPI_INT, 1, WORLD);
    MPI_Gatherv(more, 1, MPI_INT, data, counts, offsets, MPI_INT, 2, WORLD);
    assert(*more == rank && *data == (rank == 2 ? 3 : 0));
    MPI_Reduce(&rank, more, 1, MPI_INT, MPI_MAX, 3, WORLD);
    MPI_Scan(&rank, more + 1, 1, MPI_INT, MPI_SUM, WORLD);
    MPI_Exscan(&rank, more + 2, 1, MPI_INT, MPI_SUM, WORLD);
    MPI_Reduce_scatter_block(offsets, more + 3, 1, MPI_INT, MPI_SUM, WORLD);
    assert(*more == rank && more[1] == rank * (rank + 1) / 2 && more[3] == 4 * (3 - rank));
    assert(rank == 0 || more[2] == more[1] - rank);
}

CORRECT(halves_work_apart, 4) {
    MPI_Comm half;
    MPI_Comm_split(WORLD, rank % 2, 0, &half);
    rank % 2 ? MPI_Barrier(half) : MPI_Allreduce(&rank, data, 1, MPI_INT, MPI_SUM, half);
    assert(*data == (rank % 2 ? 0 : 2));
    MPI_Comm_free(&half);
}

CORRECT(neighbours_on_a_line, 3) {
    MPI_Comm line;
    MPI_Cart_create(WORLD, 1, &size, (int[]){0}, 0, &line);
    MPI_Neighbor_allgather(&rank, 1, MPI_INT, data, 1, MPI_INT, line);
    assert(rank != 1 || data[1] == 2);
    MPI_Comm_free(&line);
}

BUGGY(blocking_meets_non_blocking, 2, "never match") {
    rank ? MPI_Barrier(WORLD) : (MPI_Ibarrier(WORLD, &request), WAIT(&request));
}

CORRECT(many_buffered_sends, 2) {
    char buffer[20 * (MPI_BSEND_OVERHEAD + sizeof(int))], *detached;
    MPI_Buffer_attach(buffer, sizeof buffer);
    for (int nth = 0; nth < 20; nth++) rank ? RECV(data, 0, 0) : MPI_Bsend(data, 1, MPI_INT, 1, 0, WORLD);
    MPI_Buffer_detach(&detached, more);
}
