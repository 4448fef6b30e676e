// The C interface of rankwise. docs/c.md has the rules that all these functions share.
// Generated from bindings/c/src by `UPDATE_HEADER=1 cargo test -p rankwise-c`.

#ifndef RANKWISE_H
#define RANKWISE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// For a receive or a probe.
#define RANKWISE_ANY_PEER SIZE_MAX
#define RANKWISE_ANY_TAG (-1)

// The type of elements of any `bytes`, from 1 to 2^31 - 1, such as a struct's. Calls refuse other sizes.
#define RANKWISE_RECORD(bytes) ((rankwise_type)(0x80000000u | ((uint64_t)(bytes) >> 31 ? 0 : (uint64_t)(bytes))))

// What every call returns. Later versions may add codes.
typedef enum {
  RANKWISE_OK = 0,
  // An argument or a setting of this rank is wrong.
  RANKWISE_INVALID_ARGUMENT = 1,
  // Ranks disagree about a call, or another rank's arguments were wrong.
  RANKWISE_MISMATCH = 2,
  // A rank died, or left while it was still needed.
  RANKWISE_PEER_LOST = 3,
  // A rank stayed silent or absent for longer than the timeout.
  RANKWISE_TIMEOUT = 4,
  // A peer sent what this version never sends, or it was corrupted on the way.
  RANKWISE_PROTOCOL = 5,
  // The system refused a socket, an address or memory.
  RANKWISE_IO = 6,
  // A rank called `rankwise_abort`.
  RANKWISE_ABORTED = 7,
  // A bug in rankwise.
  RANKWISE_INTERNAL = 8,
  // Ranks wait for each other. Only a job that looks for deadlocks gives this.
  RANKWISE_DEADLOCK = 9,
} rankwise_code;

// One rank's handle on a group of ranks.
typedef struct rankwise_comm rankwise_comm;

// A call that goes on while the program computes. Each must be waited for, or cancelled, once.
typedef struct rankwise_request rankwise_request;

// A type of element: one of the constants, or `RANKWISE_RECORD(bytes)`.
typedef uint32_t rankwise_type;

// An operator: one of the constants, or one from `rankwise_op_new`.
typedef uint64_t rankwise_op;

// What is known about a tagged message.
typedef struct {
  size_t peer;
  uint32_t tag;
  // How many elements it has.
  size_t count;
} rankwise_status;

// Combines `count` elements of `left` with those of `right`, and leaves the results in `left`.
//
// It must be associative. It may run on another thread, and must not call rankwise, throw or jump out.
typedef void (*rankwise_reducer)(void *left, const void *right, size_t count, void *context);

#define RANKWISE_SUM 101

#define RANKWISE_PROD 102

#define RANKWISE_MIN 103

#define RANKWISE_MAX 104

// On floats.
#define RANKWISE_AVG 105

#define RANKWISE_BIT_AND 106

#define RANKWISE_BIT_OR 107

#define RANKWISE_BIT_XOR 108

// On 16-bit floats: it accumulates in 32 bits, and rounds once.
#define RANKWISE_SUM_IN_F32 109

#define RANKWISE_I8 1

#define RANKWISE_I16 2

#define RANKWISE_I32 3

#define RANKWISE_I64 4

#define RANKWISE_U8 5

#define RANKWISE_U16 6

#define RANKWISE_U32 7

#define RANKWISE_U64 8

#define RANKWISE_F16 9

#define RANKWISE_BF16 10

#define RANKWISE_F32 11

#define RANKWISE_F64 12

#define RANKWISE_F8E4M3 13

#define RANKWISE_F8E5M2 14

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Gives every rank the reduction of all ranks' `input`, which may be `output`.
rankwise_code rankwise_allreduce(const rankwise_comm *comm,
                                 const void *input,
                                 void *output,
                                 size_t count,
                                 rankwise_type type,
                                 rankwise_op op,
                                 rankwise_request **request);

// Gives the root the reduction of all ranks' `input`, which may be `output`.
rankwise_code rankwise_reduce(const rankwise_comm *comm,
                              const void *input,
                              void *output,
                              size_t count,
                              rankwise_type type,
                              rankwise_op op,
                              size_t root,
                              rankwise_request **request);

// Replaces `data` with the reduction of this rank's and all lower ranks'.
rankwise_code rankwise_scan(const rankwise_comm *comm,
                            void *data,
                            size_t count,
                            rankwise_type type,
                            rankwise_op op,
                            rankwise_request **request);

// Replaces `data` with the reduction of all lower ranks'. Rank 0's stays as it is.
rankwise_code rankwise_exscan(const rankwise_comm *comm,
                              void *data,
                              size_t count,
                              rankwise_type type,
                              rankwise_op op,
                              rankwise_request **request);

// Gives rank i the reduction of block i of all ranks' `input`. A block has `count` elements.
rankwise_code rankwise_reduce_scatter(const rankwise_comm *comm,
                                      const void *input,
                                      void *output,
                                      size_t count,
                                      rankwise_type type,
                                      rankwise_op op,
                                      rankwise_request **request);

// The same, where block i has `counts[i]` elements.
rankwise_code rankwise_reduce_scatterv(const rankwise_comm *comm,
                                       const void *input,
                                       void *output,
                                       const size_t *counts,
                                       rankwise_type type,
                                       rankwise_op op,
                                       rankwise_request **request);

// Replaces `data` with the root's.
rankwise_code rankwise_broadcast(const rankwise_comm *comm,
                                 void *data,
                                 size_t count,
                                 rankwise_type type,
                                 size_t root,
                                 rankwise_request **request);

// Fills `output` with the `count` elements of each rank's `input`, in rank order.
rankwise_code rankwise_allgather(const rankwise_comm *comm,
                                 const void *input,
                                 void *output,
                                 size_t count,
                                 rankwise_type type,
                                 rankwise_request **request);

// The same, where rank i brings `counts[i]` elements.
rankwise_code rankwise_allgatherv(const rankwise_comm *comm,
                                  const void *input,
                                  void *output,
                                  const size_t *counts,
                                  rankwise_type type,
                                  rankwise_request **request);

// Fills the root's `output` with the `count` elements of each rank's `input`.
rankwise_code rankwise_gather(const rankwise_comm *comm,
                              const void *input,
                              void *output,
                              size_t count,
                              rankwise_type type,
                              size_t root,
                              rankwise_request **request);

// The same, where rank i brings `counts[i]` elements.
rankwise_code rankwise_gatherv(const rankwise_comm *comm,
                               const void *input,
                               void *output,
                               const size_t *counts,
                               rankwise_type type,
                               size_t root,
                               rankwise_request **request);

// Gives rank i block i of the root's `input`. A block has `count` elements.
rankwise_code rankwise_scatter(const rankwise_comm *comm,
                               const void *input,
                               void *output,
                               size_t count,
                               rankwise_type type,
                               size_t root,
                               rankwise_request **request);

// The same, where block i has `counts[i]` elements.
rankwise_code rankwise_scatterv(const rankwise_comm *comm,
                                const void *input,
                                void *output,
                                const size_t *counts,
                                rankwise_type type,
                                size_t root,
                                rankwise_request **request);

// Makes block j of rank i's `input` block i of rank j's `output`. A block has `count` elements.
rankwise_code rankwise_alltoall(const rankwise_comm *comm,
                                const void *input,
                                void *output,
                                size_t count,
                                rankwise_type type,
                                rankwise_request **request);

// The same, where `send_counts[i]` elements go to rank i, and `recv_counts[i]` come from it.
rankwise_code rankwise_alltoallv(const rankwise_comm *comm,
                                 const void *input,
                                 const size_t *send_counts,
                                 void *output,
                                 const size_t *recv_counts,
                                 rankwise_type type,
                                 rankwise_request **request);

// Ends once every rank has entered.
rankwise_code rankwise_barrier(const rankwise_comm *comm, rankwise_request **request);

// Why this thread's last failed call has failed. It lasts until another fails.
const char *rankwise_error_message(void);

// How many ranks were at fault for that. `ranks`, unless it is null, is pointed at them, sorted.
size_t rankwise_error_ranks(const size_t **ranks);

// Joins the job that the environment describes, and returns once all its ranks have.
//
// `settings` is null, or a list that ends in null, of texts like "RANKWISE_TIMEOUT=30s" or "RANK=0"
// that override the environment.
rankwise_code rankwise_init(const char *const *settings, rankwise_comm **comm);

// Spends `seconds` of virtual time, as if this simulated rank computed. In a real job it does nothing.
rankwise_code rankwise_compute(double seconds);

// Leaves the group, after delivering what was sent. Null is ignored.
void rankwise_free(rankwise_comm *comm);

// This rank's number, from 0. For null, 0.
size_t rankwise_rank(const rankwise_comm *comm);

// How many ranks the group has. For null, 0.
size_t rankwise_size(const rankwise_comm *comm);

// A new group of the same ranks, whose traffic never mixes with this one's. All ranks call it.
rankwise_code rankwise_dup(const rankwise_comm *comm, rankwise_comm **twin);

// A new group of the ranks that pass the same `color`, numbered by `key`. All ranks call it.
rankwise_code rankwise_split(const rankwise_comm *comm,
                             uint32_t color,
                             int64_t key,
                             rankwise_comm **part);

// A new group of `count` `ranks`, numbered in that order. Only they call it.
rankwise_code rankwise_subgroup(const rankwise_comm *comm,
                                const size_t *ranks,
                                size_t count,
                                rankwise_comm **subgroup);

// After an error: a new group of the surviving ranks, in their old order. They all call it.
rankwise_code rankwise_shrink(const rankwise_comm *comm, rankwise_comm **survivors);

// A new group of the surviving ranks and then `count` newcomers, whose `rankwise_init` gives them the same
// group. They are processes with RANKWISE_JOIN=1. All members call it, after an error too.
rankwise_code rankwise_grow(const rankwise_comm *comm,
                            size_t count,
                            rankwise_comm **grown);

// Whether this is the group in which this process was admitted by `rankwise_grow`. False for null.
bool rankwise_is_newcomer(const rankwise_comm *comm);

// Replaces `flag` with whether it is true on all surviving ranks. It works after an error too.
// If it fails itself, `flag` is false.
rankwise_code rankwise_agree(const rankwise_comm *comm, bool *flag);

// Fails all unfinished and later calls of this group, on every rank. Any thread may call it.
rankwise_code rankwise_abort(const rankwise_comm *comm);

// Sends `count` elements to `peer`. It may wait until that receives them.
rankwise_code rankwise_send(const rankwise_comm *comm,
                            const void *data,
                            size_t count,
                            rankwise_type type,
                            size_t peer,
                            uint32_t tag,
                            rankwise_request **request);

// Receives a message of up to `count` elements. `peer` may be `RANKWISE_ANY_PEER`, and `tag`
// `RANKWISE_ANY_TAG`. `status` may be null; with a `request`, it is `rankwise_wait` that gives it.
rankwise_code rankwise_recv(const rankwise_comm *comm,
                            void *data,
                            size_t count,
                            rankwise_type type,
                            size_t peer,
                            int64_t tag,
                            rankwise_status *status,
                            rankwise_request **request);

// Describes a message without receiving it. If `has_come` is null this waits for one.
rankwise_code rankwise_probe(const rankwise_comm *comm,
                             size_t peer,
                             int64_t tag,
                             rankwise_status *status,
                             bool *has_come);

// Makes an operator on `type`. Unless it `is_commutative`, `left` always comes from the lower ranks.
rankwise_code rankwise_op_new(rankwise_type type,
                              rankwise_reducer reducer,
                              void *context,
                              bool is_commutative,
                              rankwise_op *op);

// Forgets an operator of your own. Calls that are running go on using its reducer and its context.
void rankwise_op_free(rankwise_op op);

// Waits for `*request`, frees it and sets it to null. If it is null already, this does nothing.
// `status`, unless it is null, describes what a receive has got.
rankwise_code rankwise_wait(rankwise_request **request, rankwise_status *status);

// Whether `rankwise_wait` would return at once.
bool rankwise_test(const rankwise_request *request);

// Like `rankwise_wait`, but takes back a receive that no message has matched, and says whether it did.
rankwise_code rankwise_cancel(rankwise_request **request,
                              bool *is_cancelled,
                              rankwise_status *status);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* RANKWISE_H */
