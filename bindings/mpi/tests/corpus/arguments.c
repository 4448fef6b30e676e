/* Arguments that are wrong, or that differ between ranks. */
#include "corpus.h"

BUGGY(negative_count, 2, "arguments.c:4.*MPI_Send.*MPI_ERR_COUNT") { MPI_Send(data, -1, MPI_INT, other, 0, WORLD); }
BUGGY(negative_tag, 2, "MPI_ERR_TAG") { SEND(other, -2); }
BUGGY(send_with_any_tag, 2, "MPI_ERR_TAG") { SEND(other, MPI_ANY_TAG); }
BUGGY(no_such_peer, 2, "MPI_ERR_RANK") { RECV(data, size, 0); }
BUGGY(no_such_root, 2, "MPI_ERR_ROOT") { MPI_Bcast(data, 1, MPI_INT, size, WORLD); }
BUGGY(null_buffer, 2, "MPI_ERR_BUFFER") { MPI_Bcast(NULL, 1, MPI_INT, 0, WORLD); }
BUGGY(null_datatype, 2, "MPI_ERR_TYPE") { MPI_Bcast(data, 1, MPI_DATATYPE_NULL, 0, WORLD); }
BUGGY(null_communicator, 2, "MPI_ERR_COMM") { MPI_Barrier(MPI_COMM_NULL); }
BUGGY(null_operator, 2, "MPI_ERR_OP") { MPI_Allreduce(data, more, 1, MPI_INT, MPI_OP_NULL, WORLD); }
BUGGY(bits_of_floats, 2, "MPI_ERR_OP") { MPI_Allreduce(data, more, 1, MPI_FLOAT, MPI_BXOR, WORLD); }
BUGGY(negative_colour, 2, "MPI_Comm_split") { MPI_Comm_split(WORLD, -10, 0, more); }
BUGGY(grid_too_large, 2, "MPI_Cart_create") { MPI_Cart_create(WORLD, 2, (int[]){2, 2}, data, 0, more); }
CORRECT(no_peer_and_no_data, 2) { SEND(MPI_PROC_NULL, 0), MPI_Bcast(NULL, 0, MPI_INT, 0, WORLD); }

BUGGY(an_error_is_ignored, 2, "MPI_ERR_RANK") {
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    SEND(7, 0);
}

BUGGY(freed_communicator, 2, "MPI_ERR_COMM") {
    MPI_Comm twin, copy;
    MPI_Comm_dup(WORLD, &twin), copy = twin, MPI_Comm_free(&twin), MPI_Barrier(copy);
}

BUGGY(uncommitted_datatype, 2, "MPI_ERR_TYPE") {
    MPI_Datatype pair;
    MPI_Type_contiguous(2, MPI_INT, &pair), MPI_Bcast(data, 1, pair, 0, WORLD), MPI_Type_free(&pair);
}

BUGGY(tags_differ, 2, "near miss|with tag 1") { rank ? RECV(data, 0, 1) : SEND(1, 2); }
BUGGY(types_differ, 2, "i32.*f32") { rank ? MPI_Recv(data, 1, MPI_FLOAT, 0, 0, WORLD, IGNORE) : SEND(1, 0); }
BUGGY(message_too_long, 2, "MPI_ERR_TRUNCATE") { rank ? RECV(data, 0, 0) : MPI_Send(data, 2, MPI_INT, 1, 0, WORLD); }
CORRECT(room_to_spare, 2) { rank ? MPI_Recv(data, 8, MPI_INT, 0, 0, WORLD, IGNORE) : SEND(1, 0); }
BUGGY(roots_differ, 2, "root 0.*root 1") { MPI_Bcast(data, 1, MPI_INT, rank, WORLD); }
BUGGY(counts_differ, 2, "1 x i32.*2 x i32") { MPI_Allreduce(data, more, 1 + rank, MPI_INT, MPI_SUM, WORLD); }
BUGGY(operators_differ, 2, "[Ss]um.*[Mm]ax") { MPI_Reduce(data, more, 1, MPI_INT, rank ? MPI_MAX : MPI_SUM, 0, WORLD); }
BUGGY(gathered_types_differ, 2, "f32") { MPI_Gather(data, 1, rank ? MPI_FLOAT : MPI_INT, more, 1, MPI_INT, 0, WORLD); }

BUGGY(communicators_differ, 2, "Deadlock") {
    MPI_Comm twin;
    MPI_Comm_dup(WORLD, &twin);
    rank ? MPI_Recv(data, 1, MPI_INT, 0, 0, twin, IGNORE) : SEND(1, 0);
    MPI_Comm_free(&twin);
}

CORRECT(a_column_arrives_as_a_row, 2) {
    MPI_Datatype column;
    MPI_Type_vector(2, 1, 3, MPI_INT, &column), MPI_Type_commit(&column);
    data[3] = 7;
    rank ? MPI_Recv(more, 2, MPI_INT, 0, 0, WORLD, IGNORE) : MPI_Send(data, 1, column, 1, 0, WORLD);
    assert(more[1] == 7 * rank);
    MPI_Type_free(&column);
}

CORRECT(a_constant_is_broadcast, 2) {
    static const int constant = 5;
    MPI_Bcast(rank ? data : (int *)&constant, 1, MPI_INT, 0, WORLD);
    assert(*data == 5 * rank);
}

static void append(void *left, void *right, int *count, MPI_Datatype *type) {
    int *digits = right, scale = 1;
    while (scale <= *digits) scale *= 10;
    *digits += *(int *)left * scale, (void)count, (void)type;
}

CORRECT(an_operator_keeps_its_order, 3) {
    MPI_Op op;
    *data = rank + 1;
    MPI_Op_create(append, 0, &op), MPI_Allreduce(MPI_IN_PLACE, data, 1, MPI_INT, op, WORLD), MPI_Op_free(&op);
    assert(*data == 123);
}
