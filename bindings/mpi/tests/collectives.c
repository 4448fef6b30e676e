/* Collectives on the data that mpi4py's suite leaves out: scattered, long, in place, and with C's own types. */
#include <complex.h>
#include <stddef.h>

#include "check.h"

enum { LONG = 300000 };

static void scattered_data_is_reduced_and_its_gaps_are_kept(void) {
    static int data[2 * LONG];
    MPI_Datatype type = every_other(LONG);
    MPI_Request request;
    FOR(i, 2 * LONG) data[i] = i % 2 ? -rank : i + rank;
    MPI_Iallreduce(MPI_IN_PLACE, data, 1, type, MPI_SUM, WORLD, &request);
    MPI_Type_free(&type);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    FOR(i, 2 * LONG) CHECK(data[i] == (i % 2 ? -rank : i * size + size * (size - 1) / 2));
}

static void other_datatypes_of_the_same_primitives_match(void) {
    int data[8] = {1, 0, 2, 0, 3, 0, 4, 0};
    MPI_Datatype type = every_other(4);
    if (rank == 0) MPI_Bcast(data, 1, type, 0, WORLD);
    else if (rank == 1) MPI_Bcast(data, 4, MPI_UNSIGNED, 0, WORLD);
    else MPI_Bcast(data, 16, MPI_BYTE, 0, WORLD);
    FOR(i, 4) CHECK(data[rank == 0 ? 2 * i : i] == i + 1);
    MPI_Type_free(&type);
}

/* The map x -> a x + b, with a gap. */
struct line { int a; double b; };

static void compose(void *left, void *right, int *count, MPI_Datatype *type) {
    struct line *f = left, *g = right;
    int bytes;
    MPI_Type_size(*type, &bytes);
    CHECK(bytes == 12);
    FOR(i, *count) g[i] = (struct line){f[i].a * g[i].a, f[i].a * g[i].b + f[i].b};
}

static void an_operator_of_our_own_keeps_rank_order(void) {
    MPI_Datatype type, fields[] = {MPI_INT, MPI_DOUBLE};
    MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, offsetof(struct line, b)}, fields, &type);
    MPI_Op op;
    MPI_Op_create(compose, 0, &op);
    struct line own[3], all[3], before[3];
    FOR(i, 3) own[i] = before[i] = (struct line){2, rank + i};
    MPI_Allreduce(own, all, 3, type = committed(type), op, WORLD);
    MPI_Exscan(own, before, 3, type, op, WORLD);
    FOR(i, 3) {
        double sum = 0;
        FOR(r, size) {
            CHECK(r != rank || before[i].b == (rank ? sum : i));
            sum += (1 << r) * (r + i);
        }
        CHECK(all[i].a == 1 << size && all[i].b == sum);
    }
    MPI_Op_free(&op);
    MPI_Type_free(&type);
}

static void every_kind_of_predefined_operator_works(void) {
    struct { long double value; int index; } extreme[2] = {{rank / 2, rank}, {-rank, rank}};
    MPI_Allreduce(MPI_IN_PLACE, extreme, 2, MPI_LONG_DOUBLE_INT, MPI_MINLOC, WORLD);
    CHECK(extreme[0].value == 0 && extreme[0].index == 0 && extreme[1].index == size - 1);
    struct { short value; int index; } greatest = {(short)(rank > 0), rank};
    MPI_Allreduce(MPI_IN_PLACE, &greatest, 1, MPI_SHORT_INT, MPI_MAXLOC, WORLD);
    CHECK(greatest.index == (size > 1));
    long double complex turn = I, due = 1;
    FOR(r, size) due *= I;
    MPI_Allreduce(MPI_IN_PLACE, &turn, 1, MPI_C_LONG_DOUBLE_COMPLEX, MPI_PROD, WORLD);
    CHECK(turn == due);
    int flag = 2 + rank;
    MPI_Allreduce(MPI_IN_PLACE, &flag, 1, MPI_INT, MPI_LXOR, WORLD);
    CHECK(!flag == (size % 2 == 0));
    unsigned most = rank ? 1 : ~0u;
    MPI_Allreduce(MPI_IN_PLACE, &most, 1, MPI_UNSIGNED, MPI_MAX, WORLD);
    CHECK(most == ~0u);
}

static void only_the_root_needs_the_counts_and_blocks_may_be_in_any_order(void) {
    int counts[MOST], places[MOST], all[MOST * MOST] = {0}, own[MOST], root = size - 1;
    FOR(r, size) counts[r] = r, places[r] = MOST * (root - r);
    FOR(i, rank) own[i] = all[i] = 10 * rank + i;
    if (rank == root) MPI_Gatherv(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, all, counts, places, MPI_INT, root, WORLD);
    else MPI_Gatherv(own, rank, MPI_INT, NULL, NULL, NULL, MPI_DATATYPE_NULL, root, WORLD);
    FOR(r, size) FOR(i, r) CHECK(rank != root || all[places[r] + i]++ == 10 * r + i);
    if (rank == root) MPI_Scatterv(all, counts, places, MPI_INT, MPI_IN_PLACE, 0, MPI_INT, root, WORLD);
    else MPI_Scatterv(NULL, NULL, NULL, MPI_DATATYPE_NULL, own, rank, MPI_INT, root, WORLD);
    FOR(i, rank) CHECK((rank == root ? all : own)[i] == 10 * rank + i + 1);
}

static void each_pair_may_have_its_own_type(void) {
    double mine = rank, all[MOST];
    int counts[MOST], places[MOST], none[MOST] = {0}, one[MOST] = {1};
    MPI_Datatype own = rank % 2 ? MPI_DOUBLE : MPI_INT64_T, owns[MOST], theirs[MOST];
    for (int peer = 0; peer < size; peer++) {
        counts[peer] = 8, places[peer] = 8 * peer;
        owns[peer] = own, theirs[peer] = peer % 2 ? MPI_DOUBLE : MPI_INT64_T;
    }
    MPI_Gatherv(&mine, 1, own, all, counts, places, MPI_PACKED, 0, WORLD);
    for (int peer = 0; peer < size; peer++) counts[peer] = rank == 0;
    MPI_Alltoallw(&mine, one, none, owns, all, counts, places, theirs, WORLD);
    CHECK(rank > 0 || all[size - 1] == size - 1);
}

static void persistent_collectives_start_in_any_order(void) {
    MPI_Request requests[2];
    int sum, word;
    MPI_Allreduce_init(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, WORLD, MPI_INFO_NULL, &requests[rank % 2]);
    MPI_Bcast_init(&word, 1, MPI_INT, 0, WORLD, MPI_INFO_NULL, &requests[1 - rank % 2]);
    FOR(round, 3) {
        sum = round, word = round + rank;
        MPI_Startall(2, requests);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        CHECK(sum == round * size && word == round);
    }
    FOR(i, 2) MPI_Request_free(&requests[i]);
}

static void a_ring_tells_its_two_neighbours_apart(void) {
    MPI_Comm pair, ring;
    MPI_Comm_split(WORLD, rank / 2, 0, &pair);
    int count, own, sent[2], got[2];
    MPI_Comm_size(pair, &count);
    MPI_Comm_rank(pair, &own);
    MPI_Cart_create(pair, 1, &count, (int[]){1}, 0, &ring);
    FOR(side, 2) sent[side] = 10 * own + side;
    MPI_Neighbor_alltoall(sent, 1, MPI_INT, got, 1, MPI_INT, ring);
    FOR(side, 2) CHECK(got[side] == 10 * (count - 1 - own) + 1 - side);
    MPI_Comm_free(&ring);
    MPI_Comm_free(&pair);
}

static void two_groups_reduce_for_each_other(void) {
    MPI_Comm half, inter, merged;
    MPI_Comm_split(WORLD, rank % 2, 0, &half);
    MPI_Intercomm_create(half, 0, WORLD, 1 - rank % 2, 7, &inter);
    int sum, due = 0, place;
    FOR(r, size) due += r % 2 != rank % 2 ? r : 0;
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, inter);
    CHECK(sum == due);
    MPI_Intercomm_merge(inter, rank % 2 == 0, &merged);
    MPI_Comm_rank(merged, &place);
    CHECK(place == rank / 2 + (rank % 2 ? 0 : size / 2));
    FOR(i, 3) MPI_Comm_free((MPI_Comm *[]){&half, &inter, &merged}[i]);
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    scattered_data_is_reduced_and_its_gaps_are_kept();
    other_datatypes_of_the_same_primitives_match();
    an_operator_of_our_own_keeps_rank_order();
    every_kind_of_predefined_operator_works();
    only_the_root_needs_the_counts_and_blocks_may_be_in_any_order();
    each_pair_may_have_its_own_type();
    persistent_collectives_start_in_any_order();
    a_ring_tells_its_two_neighbours_apart();
    if (size > 1) two_groups_reduce_for_each_other();
    return MPI_Finalize();
}
