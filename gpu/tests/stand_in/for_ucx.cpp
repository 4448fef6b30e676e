// What UCX's CUDA module needs beyond rankwise's own calls. It is enough for its copies, and not for its IPC.

#include "driver.h"

extern "C" Status cuCtxGetCurrent(Context **), cuCtxSetCurrent(Context *), cuStreamSynchronize(Stream *);

static thread_local std::vector<Context *> pushed;

API cuCtxPushCurrent_v2(Context *context) { return cuCtxGetCurrent(&pushed.emplace_back()), cuCtxSetCurrent(context); }

API cuCtxPopCurrent_v2(Context **popped) {
    if (pushed.empty()) return INVALID_CONTEXT;
    if (popped) cuCtxGetCurrent(popped);
    cuCtxSetCurrent(pushed.back());
    return pushed.pop_back(), SUCCESS;
}

API cuCtxGetId(Context *context, u64 *id) { return *id = 1 + (context ? context : current())->device, SUCCESS; }
API cuDevicePrimaryCtxGetState(int, u32 *flags, int *is_active) { return *flags = 0, *is_active = 1, SUCCESS; }
API cuDeviceTotalMem_v2(u64 *bytes, int) { return *bytes = 1ull << 34, SUCCESS; }

API cuMemGetAddressRange_v2(u64 *start, u64 *bytes, u64 address) {
    auto region = region_of(address);
    if (region && start) *start = region->start;
    if (region && bytes) *bytes = region->bytes;
    return region ? SUCCESS : NOT_FOUND;
}

// Unlike its singular, it gives zeros for memory that the driver does not know.
API cuPointerGetAttributes(u32 count, const int *attributes, void **values, u64 address) {
    enum { CONTEXT = 1, MEMORY_TYPE, IS_MANAGED = 8, DEVICE_ORDINAL, MEMPOOL_HANDLE = 17 };
    auto region = region_of(address);
    for (u32 nth = 0; nth < count; nth++) {
        switch (void *value = values[nth]; attributes[nth]) {
        case CONTEXT: *(Context **)value = region ? region->context : nullptr; break;
        case MEMORY_TYPE: *(u32 *)value = !region ? 0 : region->kind == Region::PINNED ? 1 : 2; break;
        case IS_MANAGED: *(u32 *)value = 0; break;
        case DEVICE_ORDINAL: *(int *)value = region ? region->context->device : -2; break;
        case MEMPOOL_HANDLE: *(void **)value = nullptr; break;
        default: return INVALID_VALUE;
        }
    }
    return SUCCESS;
}

API cuStreamAddCallback(Stream *stream, void (*callback)(Stream *, Status, void *), void *argument, u32) {
    return enqueue(stream, [=] { callback(stream, SUCCESS, argument); }), SUCCESS;
}

// Copies take any host memory, and are never implicitly synchronous.
API cuMemHostRegister_v2() { return SUCCESS; }
API cuMemHostUnregister() { return SUCCESS; }
API cuPointerSetAttribute() { return SUCCESS; }

extern "C" __attribute__((visibility("default"))) const char *nvmlErrorString(int) { return "the stand-in refuses"; }

// The module binds all its symbols as it loads.
#define REFUSED(name) API name() { return NOT_SUPPORTED; }
REFUSED(cuDeviceGetUuid_v2) REFUSED(cuGetProcAddress_v2) REFUSED(cuMemAddressFree) REFUSED(cuMemAddressReserve)
REFUSED(cuMemAllocManaged) REFUSED(cuMemCreate) REFUSED(cuMemExportToShareableHandle) REFUSED(cuMemGetAllocationGranularity)
REFUSED(cuMemGetAllocationPropertiesFromHandle) REFUSED(cuMemImportFromShareableHandle) REFUSED(cuMemMap)
REFUSED(cuMemPoolDestroy) REFUSED(cuMemPoolExportPointer) REFUSED(cuMemPoolExportToShareableHandle)
REFUSED(cuMemPoolImportFromShareableHandle) REFUSED(cuMemPoolImportPointer) REFUSED(cuMemPoolSetAccess)
REFUSED(cuMemRangeGetAttribute) REFUSED(cuMemRelease) REFUSED(cuMemSetAccess) REFUSED(cuMemUnmap) REFUSED(cuMemcpyHtoD_v2)

API cuMemRetainAllocationHandle() { return INVALID_VALUE; }
