/* Times what moving bytes costs with no library in the way.
 *
 *     floors memcpy|socket BYTES...
 *
 * `memcpy` is one copy within a process. In `socket`, two processes, each on a core of its own if
 * there are two, send each other the bytes at once over loopback TCP, and never sleep. It prints
 * one JSON line a size.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "timing.h"

static long bytes;
static char *source, *target;
static int peer;

static _Noreturn void fail(const char *message) {
    fprintf(stderr, "floors: %s\n", message);
    exit(EXIT_FAILURE);
}

static int check(int result) {
    if (result < 0) fail(strerror(errno));
    return result;
}

static double now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

/* Whole pages: some processors copy many times slower between addresses that nearly alias. */
static char *filled(char value) {
    void *memory;
    if (posix_memalign(&memory, 4096, bytes)) fail("out of memory; try a smaller size");
    return memset(memory, value, bytes);
}

static double copies_us(long calls) {
    double start = now_us();
    for (long i = 0; i < calls; i++) {
        memcpy(target, source, bytes);
        __asm__ volatile("" ::: "memory"); /* Or all copies but one are optimised away. */
    }
    return now_us() - start;
}

static long moved(ssize_t result) {
    if (result == 0) fail("the other process has ended");
    if (result < 0 && errno != EAGAIN) fail(strerror(errno));
    return result < 0 ? 0 : result;
}

static void exchange(const char *out, char *in, long length) {
    for (long sent = 0, got = 0; sent < length || got < length;) {
        if (sent < length) sent += moved(send(peer, out + sent, length - sent, MSG_DONTWAIT));
        if (got < length) got += moved(recv(peer, in + got, length - got, MSG_DONTWAIT));
    }
}

static double larger_of_both(double own) {
    double other;
    exchange((char *)&own, (char *)&other, sizeof own);
    return own > other ? own : other;
}

static double exchanges_us(long calls) {
    larger_of_both(0); /* A barrier. */
    double start = now_us();
    for (long i = 0; i < calls; i++) exchange(source, target, bytes);
    return larger_of_both(now_us() - start);
}

static void bind_to_core(int nth) {
    cpu_set_t cores;
    check(sched_getaffinity(0, sizeof cores, &cores));
    if (CPU_COUNT(&cores) < 2) return;
    for (int core = 0; core < CPU_SETSIZE; core++)
        if (CPU_ISSET(core, &cores) && nth-- != 0) CPU_CLR(core, &cores);
    check(sched_setaffinity(0, sizeof cores, &cores));
}

/* Forks, with `peer` joining the two processes. Returns whether this one is the child. */
static int fork_connected(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    int listener = check(socket(AF_INET, SOCK_STREAM, 0)), ends[2], on = 1;
    check(bind(listener, (struct sockaddr *)&address, length));
    check(listen(listener, 1));
    check(getsockname(listener, (struct sockaddr *)&address, &length));
    ends[0] = check(socket(AF_INET, SOCK_STREAM, 0));
    check(connect(ends[0], (struct sockaddr *)&address, length));
    ends[1] = check(accept(listener, NULL, NULL));
    close(listener);
    int is_child = check(fork()) == 0;
    peer = ends[is_child];
    close(ends[!is_child]);
    check(setsockopt(peer, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on));
    return is_child;
}

int main(int argc, char **argv) {
    if (argc < 3 || (strcmp(argv[1], "memcpy") && strcmp(argv[1], "socket")))
        fail("usage: floors memcpy|socket BYTES...");
    int is_socket = !strcmp(argv[1], "socket"), is_child = is_socket && fork_connected();
    bind_to_core(is_child);
    for (int i = 2; i < argc; i++) {
        bytes = parse_bytes(argv[i]);
        source = filled(1);
        target = filled(2);
        double mean_us = time_us(is_socket ? exchanges_us : copies_us);
        long wrong = 0;
        for (long at = 0; at < bytes; at++) wrong += target[at] != 1;
        if (!is_child)
            printf("{\"bytes\": %ld, \"time_us\": %.4f, \"wrong\": %ld}\n", bytes, mean_us, wrong);
        free(source);
        free(target);
    }
    wait(NULL);
    return EXIT_SUCCESS;
}
