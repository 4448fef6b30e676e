/* Rank 0 of 3 fails, and the launcher's newcomer takes its place. */

#include <rankwise.h>
#include <stdio.h>

int main(void) {
    rankwise_comm *first, *grown;
    if (rankwise_init(NULL, &first) != RANKWISE_OK) return 1;
    if (rankwise_is_newcomer(first)) {
        grown = first;
    } else if (rankwise_rank(first) == 0 || rankwise_grow(first, 1, &grown) != RANKWISE_OK) {
        return 1;
    }
    if (rankwise_barrier(grown, NULL) != RANKWISE_OK) return 1;
    if (rankwise_is_newcomer(grown)) printf("a newcomer is rank %zu of %zu\n", rankwise_rank(grown), rankwise_size(grown));
    return 0;
}
