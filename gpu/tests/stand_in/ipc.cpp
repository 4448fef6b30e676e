// Sharing between processes: an allocation is a memory file, which a peer opens through /proc.

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <map>
#include <mutex>

#include "driver.h"

struct Handle {
    u64 process, file, inode, start, bytes, unused[3];

    std::string path() const { return "/proc/" + std::to_string(process) + "/fd/" + std::to_string(file); }

    // Once the allocation is freed, its descriptor may be anything else.
    bool is_allocated() const {
        struct stat status;
        return !stat(path().c_str(), &status) && status.st_ino == inode;
    }

    // The driver maps whole blocks, which small allocations share.
    bool shares_a_block(const Handle &other) const {
        const u64 BLOCK = 2 << 20;
        auto precedes = [](auto &a, auto &b) { return (a.start + a.bytes - 1) / BLOCK < b.start / BLOCK; };
        return process == other.process && !precedes(*this, other) && !precedes(other, *this);
    }
};

struct Mapping {
    Handle handle;
    Context *context;
    int openings;
};

static std::mutex mutex;
static auto &mappings = *new std::map<u64, Mapping>;

static u64 inode_of(int file) {
    struct stat status;
    return fstat(file, &status) ? 0 : status.st_ino;
}

API cuIpcGetMemHandle(Handle *handle, u64 address) {
    auto region = region_of(address);
    if (!region || region->kind != Region::PLAIN || region->context != current()) return INVALID_VALUE;
    *handle = {(u64)getpid(), (u64)region->file, inode_of(region->file), region->start, region->bytes, {}};
    return SUCCESS;
}

API cuIpcOpenMemHandle_v2(u64 *address, Handle handle, u32) {
    if (handle.process == (u64)getpid()) return INVALID_CONTEXT;
    if (getenv("STAND_IN_REFUSES_IPC")) return PEER_ACCESS_UNSUPPORTED;
    std::lock_guard lock(mutex);
    for (auto &[here, old] : mappings) {
        if (old.context != current()) continue;
        if (old.handle.inode == handle.inode) return old.openings++, *address = here, SUCCESS;
        if (old.handle.shares_a_block(handle) && !old.handle.is_allocated()) return ALREADY_MAPPED;
    }
    int file = handle.is_allocated() ? open(handle.path().c_str(), O_RDWR | O_CLOEXEC) : -1;
    if (inode_of(file) != handle.inode) return close(file), INVALID_HANDLE;
    // As behind an IOMMU: the mapping succeeds, and shows other memory.
    if (getenv("STAND_IN_GARBLES_IPC")) close(file), file = -1;
    Status status = add_region(address, Region::IMPORTED, handle.bytes, file);
    if (status == SUCCESS) mappings[*address] = {handle, current(), 1};
    return status;
}

API cuIpcCloseMemHandle(u64 address) {
    cuCtxSynchronize();
    std::lock_guard lock(mutex);
    if (!mappings.count(address) || mappings[address].context != current()) fault("this context has no such mapping to close");
    if (--mappings[address].openings) return SUCCESS;
    return mappings.erase(address), remove_region(address, {Region::IMPORTED});
}
