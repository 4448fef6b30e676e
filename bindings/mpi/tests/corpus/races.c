/* Wildcards, probes and tests. */
#include "corpus.h"

BUGGY(the_order_of_senders_matters, 3, "races.c.*Assertion") {
    rank ? SEND(0, 0) : (RECV(data, ANY, 0), RECV(more, ANY, 0));
    assert(rank || *data == 1);
}

CORRECT(the_order_of_senders_does_not_matter, 4) {
    for (int nth = 1; !rank && nth < size; nth++) RECV(data + nth, ANY, 0), *more += data[nth];
    rank ? (void)SEND(0, 0) : assert(*more == 6);
}

BUGGY(a_wildcard_takes_a_named_message, 3, "Deadlock.*does not receive") {
    rank ? SEND(0, 0) : (RECV(data, ANY, 0), RECV(data, 2, 0));
}

CORRECT(a_named_receive_comes_first, 3) { rank ? SEND(0, 0) : (RECV(data, 2, 0), RECV(data, ANY, 0)); }

BUGGY(a_wildcard_matches_across_a_barrier, 3, "Assertion") {
    if (rank == 0) IRECV(data, ANY, 0, &request);
    if (rank == 1) ISEND(&rank, 0, 0, &request);
    MPI_Barrier(WORLD);
    rank == 2 ? SEND(0, 0) : WAIT(&request);
    if (rank == 0) RECV(more, ANY, 0), assert(*data == 1);
}

CORRECT(a_barrier_separates_the_rounds, 3) {
    for (int round = 0; round < 2; round++) {
        if (rank) MPI_Send(&round, 1, MPI_INT, 0, 0, WORLD);
        for (int nth = 1; !rank && nth < size; nth++) RECV(data, ANY, 0), assert(*data == round);
        MPI_Barrier(WORLD);
    }
}

BUGGY(two_rounds_share_a_tag, 3, "Assertion") {
    for (int round = 0; round < 2; round++) {
        if (rank) MPI_Send(&round, 1, MPI_INT, 0, 0, WORLD);
        for (int nth = 1; !rank && nth < size; nth++) RECV(data, ANY, 0), assert(*data == round);
    }
}

CORRECT(one_sender_keeps_its_order, 2) {
    MPI_Status status;
    for (int tag = 0; tag < 3; tag++) {
        if (rank) SEND(0, tag);
        else MPI_Recv(data, 1, MPI_INT, ANY, MPI_ANY_TAG, WORLD, &status), assert(status.MPI_TAG == tag);
    }
}

CORRECT(a_probe_tells_the_length, 3) {
    MPI_Status status;
    if (rank) MPI_Send(data, rank, MPI_INT, 0, 0, WORLD);
    for (int nth = 1, count; !rank && nth < size; nth++) {
        MPI_Probe(ANY, 0, WORLD, &status), MPI_Get_count(&status, MPI_INT, &count);
        MPI_Recv(data, count, MPI_INT, status.MPI_SOURCE, 0, WORLD, IGNORE);
    }
}

CORRECT(a_matched_probe, 3) {
    MPI_Message message;
    for (int nth = 1; !rank && nth < size; nth++) {
        MPI_Mprobe(ANY, 0, WORLD, &message, IGNORE), MPI_Mrecv(data + nth, 1, MPI_INT, &message, IGNORE);
    }
    rank ? (void)SEND(0, 0) : assert(data[1] + data[2] == 3);
}

BUGGY(one_test_is_taken_to_succeed, 2, "Assertion") {
    rank ? SEND(0, 0) : IRECV(data, 1, 0, &request);
    if (!rank) MPI_Test(&request, more, IGNORE), assert(*more);
}

CORRECT(tests_in_a_loop, 2) {
    IRECV(data, other, 0, requests), ISEND(&rank, other, 0, requests + 1);
    while (!*more) MPI_Testall(2, requests, more, MPI_STATUSES_IGNORE);
    assert(*data == other);
}

BUGGY(probes_for_ever, 2, "Deadlock.*probe") { while (!*more) MPI_Iprobe(other, 0, WORLD, more, IGNORE); }

BUGGY(the_first_request_is_taken_to_end_first, 3, "Assertion") {
    if (rank) return (void)SEND(0, 0);
    IRECV(data, 1, 0, requests), IRECV(data + 1, 2, 0, requests + 1);
    MPI_Waitany(2, requests, more, IGNORE), WAITALL(2);
    assert(*more == 0);
}

CORRECT(requests_end_in_any_order, 3) {
    if (rank) return (void)SEND(0, 0);
    IRECV(data, 1, 0, requests), IRECV(data + 1, 2, 0, requests + 1);
    for (int left = 2, count; left; left -= count) MPI_Waitsome(2, requests, &count, more, MPI_STATUSES_IGNORE);
    assert(data[0] == 1 && data[1] == 2);
}

CORRECT(a_cancel_may_come_too_late, 2) {
    MPI_Status status;
    if (rank) return (void)SEND(0, 0);
    IRECV(data, 1, 0, &request), MPI_Cancel(&request), MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, more);
    if (*more) RECV(data, 1, 0);
    assert(*data == 1);
}

BUGGY(a_cancel_is_taken_to_fail, 2, "does not receive") {
    rank ? SEND(0, 0) : (IRECV(data, 1, 0, &request), MPI_Cancel(&request), WAIT(&request));
}
