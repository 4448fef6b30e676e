// A stand-in for libcuda on the CPU, for testing where there is no GPU. See docs/gpu.md.
//
// It has only the functions that rankwise, its tests and UCX call. Where the real driver would return an
// error for a misuse, corrupt memory or happen to forgive, this ends the process.
#pragma once

#include <atomic>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <set>
#include <string>
#include <vector>

using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;

#define API extern "C" __attribute__((visibility("default"))) Status

enum Status {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201,
    ALREADY_MAPPED = 208,
    PEER_ACCESS_UNSUPPORTED = 217,
    INVALID_HANDLE = 400,
    NOT_FOUND = 500,
    NOT_READY = 600,
    ILLEGAL_ADDRESS = 700,
    NOT_SUPPORTED = 801,
};

[[noreturn]] void fault(const std::string &what);

// Counts a call of something that is slow or waits for the whole device.
void count_costly_call();

struct Context {
    int device;
    // Once set, its work no longer runs, and every call that queues or waits returns this.
    std::atomic<Status> error;
    std::atomic<bool> do_allocations_synchronise;
};

// This thread's context. It is a fault to have none.
Context *current();

struct Stream;

// The handles up to this one are names of default streams.
const u64 PER_THREAD = 2;

// Has the stream's thread do `work`, some time later.
Status enqueue(Stream *stream, std::function<void()> work);
Status drain(Stream *stream);

API cuCtxSynchronize();

// An allocation, or a mapping of another process's.
struct Region {
    enum Kind { PLAIN, POOLED, PINNED, IMPORTED } kind;
    Context *context;
    u64 id, start, bytes;
    // Where its bytes really are. Unless it is pinned, the host cannot touch `start`.
    u8 *data;
    int file;
    std::atomic<bool> is_freed;

    ~Region();
};

std::shared_ptr<Region> region_of(u64 address);
Status add_region(u64 *address, Region::Kind kind, u64 bytes, int file = -1);
// It is a fault unless a region of one of these kinds starts there.
Status remove_region(u64 address, std::set<Region::Kind> kinds);

// The memory as one piece of work sees it.
class View {
  public:
    explicit View(Context *context) : context(context) {}
    ~View();

    // It is a fault unless all of the range lies in one region that the context can reach.
    u8 *at(u64 address, u64 bytes) {
        for (auto &region : touched) {
            u64 offset = address - region->start;
            if (offset < region->bytes && bytes <= region->bytes - offset) return region->data + offset;
        }
        return reach(address, bytes);
    }

  private:
    u8 *reach(u64 address, u64 bytes);

    Context *context;
    std::vector<std::shared_ptr<Region>> touched;
};

// What one thread of a kernel is given.
struct Thread {
    View &view;
    const u64 *parameters;
    u32 tid, ntid, ctaid, nctaid;
};

struct Kernel {
    std::string name;
    std::vector<size_t> parameter_bytes;
    void (*run)(const Thread &);
};

// Made by translate.py from the PTX that rankwise embeds.
extern const std::vector<Kernel> KERNELS;
