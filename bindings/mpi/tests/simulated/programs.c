/* Programs for the simulator, the hunt and recordings. The first argument picks one. */
#define _DEFAULT_SOURCE
#include <assert.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD

static int rank, size;

/* Rounds of all kinds of call, with several tags in flight at once. */
static void work(int rounds) {
    MPI_Comm half;
    MPI_Comm_split(WORLD, rank % 2, 0, &half);
    for (int round = 0; round < rounds; round++) {
        int got[2], sum, is_done = 0;
        MPI_Request requests[2];
        MPI_Irecv(got, 1, MPI_INT, MPI_ANY_SOURCE, round % 7, WORLD, requests);
        MPI_Irecv(got + 1, 1, MPI_INT, (rank + 1) % size, 9, WORLD, requests + 1);
        MPI_Send(&round, 1, MPI_INT, (rank + size - 1) % size, 9, WORLD);
        MPI_Send(&round, 1, MPI_INT, (rank + 1) % size, round % 7, WORLD);
        while (!is_done) MPI_Test(requests, &is_done, MPI_STATUS_IGNORE);
        MPI_Test(requests + 1, &is_done, MPI_STATUS_IGNORE);
        MPI_Wait(requests + 1, MPI_STATUS_IGNORE);
        MPI_Allreduce(got, &sum, 1, MPI_INT, MPI_MAX, round % 3 ? half : WORLD);
        assert(sum == round && got[1] == round);
    }
    MPI_Comm_free(&half);
}

/* It deadlocks if the message of rank 2 comes first. Only a real job waits for a `late` rank. */
static void race(int late) {
    int sender;
    if (rank == late) usleep(300000);
    if (rank) MPI_Ssend(&rank, 1, MPI_INT, 0, 0, WORLD);
    if (rank) return;
    MPI_Recv(&sender, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, MPI_STATUS_IGNORE);
    printf("rank %d came first\n", sender), fflush(stdout);
    MPI_Recv(&sender, 1, MPI_INT, 2, 0, WORLD, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank), MPI_Comm_size(WORLD, &size);
    int number = argc > 2 ? atoi(argv[2]) : -1, flag = 0;
    if (!strcmp(argv[1], "work")) work(number);
    if (!strcmp(argv[1], "race")) work(argc > 3 ? atoi(argv[3]) : 0), race(number);
    if (!strcmp(argv[1], "count-down")) {
        MPIX_Compute(size - rank);
        printf("rank %d at %.0f s\n", rank, MPI_Wtime());
    }
    if (!strcmp(argv[1], "watch-the-clock")) while (MPI_Wtime() < 5) {}
    if (!strcmp(argv[1], "poll")) while (!flag) MPI_Iprobe(MPI_ANY_SOURCE, 0, WORLD, &flag, MPI_STATUS_IGNORE);
    if (!strcmp(argv[1], "file")) {
        MPI_Bcast(&flag, 1, MPI_INT, 0, WORLD);
        if (rank == 1) fclose(fopen(argv[2], "w"));
        while (access(argv[2], F_OK)) usleep(20000);
    }
    if (!strcmp(argv[1], "linger")) printf("%d\n", getpid()), fflush(stdout), MPI_Barrier(WORLD), sleep(1000);
    return MPI_Finalize();
}
