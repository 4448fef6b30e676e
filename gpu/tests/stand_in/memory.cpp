// Allocations and copies.

#include <sys/mman.h>
#include <unistd.h>

#include <map>
#include <mutex>

#include "driver.h"

static std::mutex mutex;
// By their starts. Never destroyed, as streams may still be at work when the process exits.
static auto &regions = *new std::map<u64, std::shared_ptr<Region>>;

std::shared_ptr<Region> region_of(u64 address) {
    std::lock_guard lock(mutex);
    auto after = regions.upper_bound(address);
    if (after == regions.begin()) return nullptr;
    auto region = std::prev(after)->second;
    return address - region->start < region->bytes ? region : nullptr;
}

u8 *View::reach(u64 address, u64 bytes) {
    auto region = region_of(address);
    if (!region) fault("an access to memory that is not allocated");
    if (bytes > region->start + region->bytes - address) fault("an access beyond the end of an allocation");
    if (region->context != context) fault("an access to another context's memory");
    return touched.emplace_back(region)->data + (address - region->start);
}

View::~View() {
    for (auto &region : touched) {
        if (region->is_freed) fault("memory was freed while it was in use");
    }
}

Region::~Region() {
    munmap(data, bytes);
    if (kind != PINNED) munmap((void *)start, bytes);
    if (file >= 0) close(file);
}

Status add_region(u64 *address, Region::Kind kind, u64 bytes, int file) {
    static std::atomic<u64> ids;
    if (current()->do_allocations_synchronise) cuCtxSynchronize();
    int flags = file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
    void *data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags | MAP_POPULATE, file, 0);
    if (data == MAP_FAILED) return OUT_OF_MEMORY;
    // So that whatever reads it before writing it goes wrong.
    if (kind != Region::IMPORTED) memset(data, 0xa5, bytes);
    *address = (u64)(kind == Region::PINNED ? data : mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    count_costly_call();
    std::lock_guard lock(mutex);
    regions[*address].reset(new Region{kind, current(), ++ids, *address, bytes, (u8 *)data, file, false});
    return SUCCESS;
}

Status remove_region(u64 address, std::set<Region::Kind> kinds) {
    auto region = region_of(address);
    if (!region || region->start != address || !kinds.count(region->kind)) fault("a wrong address is freed or closed");
    region->is_freed = true;
    count_costly_call();
    std::lock_guard lock(mutex);
    return regions.erase(address), SUCCESS;
}

API standInRegions(u64 *count) {
    std::lock_guard lock(mutex);
    return *count = regions.size(), SUCCESS;
}

API cuMemAlloc_v2(u64 *address, u64 bytes) {
    if (bytes == 0) return INVALID_VALUE;
    int file = memfd_create("stand-in", MFD_CLOEXEC);
    return ftruncate(file, bytes) ? OUT_OF_MEMORY : add_region(address, Region::PLAIN, bytes, file);
}

API cuMemAllocAsync(u64 *address, u64 bytes, Stream *) {
    return bytes ? add_region(address, Region::POOLED, bytes) : (*address = 0, SUCCESS);
}

API cuMemHostAlloc(u64 *address, u64 bytes, u32) { return add_region(address, Region::PINNED, bytes); }

API cuMemFree_v2(u64 address) { return remove_region(address, {Region::PLAIN, Region::POOLED}); }
API cuMemFreeHost(u64 address) { return remove_region(address, {Region::PINNED}); }

API cuMemFreeAsync(u64 address, Stream *stream) {
    if (address) enqueue(stream, [=] { cuMemFree_v2(address); });
    return SUCCESS;
}

API cuPointerGetAttribute(void *value, int attribute, u64 address) {
    enum { CONTEXT = 1, MEMORY_TYPE, BUFFER_ID = 7, IS_MANAGED, DEVICE_ORDINAL, IS_LEGACY_CUDA_IPC_CAPABLE, RANGE_START_ADDR, RANGE_SIZE };
    auto region = region_of(address);
    switch (region ? attribute : 0) {
    case CONTEXT: return *(Context **)value = region->kind == Region::POOLED ? nullptr : region->context, SUCCESS;
    case MEMORY_TYPE: return *(u32 *)value = region->kind == Region::PINNED ? 1 : 2, SUCCESS;
    case IS_MANAGED: return *(u32 *)value = 0, SUCCESS;
    case BUFFER_ID: return *(u64 *)value = region->id, SUCCESS;
    case DEVICE_ORDINAL: return *(int *)value = region->context->device, SUCCESS;
    case IS_LEGACY_CUDA_IPC_CAPABLE: return *(int *)value = region->kind == Region::PLAIN, SUCCESS;
    case RANGE_START_ADDR: return *(u64 *)value = region->start, SUCCESS;
    case RANGE_SIZE: return *(u64 *)value = region->bytes, SUCCESS;
    default: return INVALID_VALUE;
    }
}

static Status on_stream(Stream *stream, u64 bytes, std::function<void(View &)> work) {
    if (bytes == 0) return SUCCESS;
    return enqueue(stream, [work = std::move(work), context = current()] {
        View view(context);
        work(view);
    });
}

API cuMemcpyAsync(u64 into, u64 from, u64 bytes, Stream *stream) {
    if (into < from + bytes && from < into + bytes) fault("a copy overlaps itself");
    // One end may be pageable memory.
    bool is_to_host = !region_of(into), is_from_host = !is_to_host && !region_of(from);
    return on_stream(stream, bytes, [=](View &view) {
        memcpy(is_to_host ? (u8 *)into : view.at(into, bytes), is_from_host ? (u8 *)from : view.at(from, bytes), bytes);
    });
}

API cuMemcpyDtoDAsync_v2(u64 into, u64 from, u64 bytes, Stream *stream) { return cuMemcpyAsync(into, from, bytes, stream); }

API cuMemsetD8Async(u64 into, u8 value, u64 bytes, Stream *stream) {
    return on_stream(stream, bytes, [=](View &view) { memset(view.at(into, bytes), value, bytes); });
}

// Pageable memory is read at once, and the copy happens later.
API cuMemcpyHtoDAsync_v2(u64 into, const u8 *from, u64 bytes, Stream *stream) {
    return on_stream(stream, bytes, [=, staged = std::vector(from, from + bytes)](View &view) {
        memcpy(view.at(into, bytes), staged.data(), bytes);
    });
}

// Pageable memory is written before this returns.
API cuMemcpyDtoHAsync_v2(u8 *into, u64 from, u64 bytes, Stream *stream) {
    on_stream(stream, bytes, [=](View &view) { memcpy(into, view.at(from, bytes), bytes); });
    return drain(stream);
}
