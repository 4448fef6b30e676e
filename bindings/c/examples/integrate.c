/* Integrates 4 / (1 + x^2) from 0 to 1 on all ranks, and finds the slowest rank with a reducer of its own.
 *
 *     cc integrate.c $(pkg-config --cflags --libs rankwise) -o integrate
 *     rankwise run -n 4 ./integrate
 */
#include <rankwise.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define STEPS 10000000

typedef struct {
    double seconds;
    size_t rank;
} lap;

static void check(rankwise_code code) {
    if (code != RANKWISE_OK) {
        fprintf(stderr, "integrate: %s\n", rankwise_error_message());
        exit(EXIT_FAILURE);
    }
}

static void keep_slower(void *left, const void *right, size_t count, void *context) {
    lap *ours = left;
    const lap *theirs = right;
    (void)context;
    for (size_t i = 0; i < count; i++) {
        if (theirs[i].seconds > ours[i].seconds) ours[i] = theirs[i];
    }
}

int main(void) {
    rankwise_comm *comm;
    check(rankwise_init(NULL, &comm));
    size_t rank = rankwise_rank(comm), size = rankwise_size(comm);

    clock_t start = clock();
    double area = 0;
    for (size_t step = rank; step < STEPS; step += size) {
        double x = ((double)step + 0.5) / STEPS;
        area += 4 / (1 + x * x) / STEPS;
    }
    lap own = {(double)(clock() - start) / CLOCKS_PER_SEC, rank}, slowest;

    /* With a request a call only starts; with NULL it waits. */
    rankwise_request *summing;
    check(rankwise_allreduce(comm, &area, &area, 1, RANKWISE_F64, RANKWISE_SUM, &summing));
    rankwise_op slower;
    check(rankwise_op_new(RANKWISE_RECORD(sizeof(lap)), keep_slower, NULL, false, &slower));
    check(rankwise_reduce(comm, &own, &slowest, 1, RANKWISE_RECORD(sizeof(lap)), slower, 0, NULL));
    check(rankwise_wait(&summing, NULL));

    if (rank == 0) {
        printf("pi is %.9f; rank %zu of %zu took longest\n", area, slowest.rank, size);
    }
    rankwise_op_free(slower);
    rankwise_free(comm);
    return EXIT_SUCCESS;
}
