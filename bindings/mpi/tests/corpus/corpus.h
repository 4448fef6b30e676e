/* Each case is a small MPI program, which the first argument picks. Without one, they are listed. */
#include <assert.h>
#include <mpi.h>
#include <stdio.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define ANY MPI_ANY_SOURCE
#define IGNORE MPI_STATUS_IGNORE

static int rank, size, other, data[8], more[8];
static MPI_Request request, requests[4];

static struct { const char *name, *finding; int ranks, is_bare; void (*run)(void); } cases[64];
static int case_count;

#define CASE(name, ranks, finding, is_bare)                                          \
    static void name(void);                                                          \
    __attribute__((constructor)) static void add_##name(void) {                      \
        cases[case_count++] = (__typeof__(*cases)){#name, finding, ranks, is_bare, name}; \
    }                                                                                \
    static void name(void)

#define CORRECT(name, ranks) CASE(name, ranks, "", 0)
/* `finding` is a pattern that the report must match. */
#define BUGGY(name, ranks, finding) CASE(name, ranks, finding, 0)
/* It calls MPI_Init and MPI_Finalize itself, or does not. */
#define BARE(name, ranks, finding) CASE(name, ranks, finding, 1)

#define SEND(peer, tag) MPI_Send(&rank, 1, MPI_INT, peer, tag, WORLD)
#define RECV(place, peer, tag) MPI_Recv(place, 1, MPI_INT, peer, tag, WORLD, IGNORE)
#define ISEND(place, peer, tag, request) MPI_Isend(place, 1, MPI_INT, peer, tag, WORLD, request)
#define IRECV(place, peer, tag, request) MPI_Irecv(place, 1, MPI_INT, peer, tag, WORLD, request)
#define WAIT(request) MPI_Wait(request, IGNORE)
#define WAITALL(count) MPI_Waitall(count, requests, MPI_STATUSES_IGNORE)

int main(int argc, char **argv) {
    (void)data, (void)more, (void)request, (void)requests;
    for (int nth = 0; nth < case_count; nth++) {
        if (argc == 1) printf("%s %d %s\n", cases[nth].name, cases[nth].ranks, cases[nth].finding);
        if (argc == 1 || strcmp(argv[1], cases[nth].name)) continue;
        if (cases[nth].is_bare) return cases[nth].run(), 0;
        MPI_Init(&argc, &argv);
        MPI_Comm_rank(WORLD, &rank);
        MPI_Comm_size(WORLD, &size);
        other = 1 - rank;
        cases[nth].run();
        return MPI_Finalize();
    }
    return argc > 1;
}
