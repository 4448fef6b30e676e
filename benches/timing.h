/* The timing method of `time_us` in src/cli/bench/mod.rs, and sizes on the command line. */
#include <limits.h>
#include <stdlib.h>

enum { WARM_UP_US = 10000, TIMED_US = 40000, LEAST_CALLS = 3 };

static _Noreturn void fail(const char *message);

/* The mean time of a call. `batch_us` times so many back-to-back calls on the slowest rank, and
 * gives every rank the same answer. The batch doubles until it is long enough to be the warm-up. */
static double time_us(double (*batch_us)(long calls)) {
    long calls = 1;
    double warm_up_us;
    while ((warm_up_us = batch_us(calls)) < WARM_UP_US) calls *= 2;
    calls = calls * (TIMED_US / warm_up_us);
    if (calls < LEAST_CALLS) calls = LEAST_CALLS;
    return batch_us(calls) / calls;
}

static long parse_bytes(const char *text) {
    char *end;
    long bytes = strtol(text, &end, 10);
    if (*end || bytes <= 0 || bytes % sizeof(float) || bytes / sizeof(float) > INT_MAX)
        fail("a size is a positive multiple of 4 bytes, below 8 GiB");
    return bytes;
}
