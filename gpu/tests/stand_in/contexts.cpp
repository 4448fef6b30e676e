// Devices, their contexts, and errors.

#include <cstdio>
#include <cstdlib>

#include "driver.h"

static Context contexts[] = {{0, SUCCESS}, {1, SUCCESS}};
static thread_local Context *bound;
static std::atomic<u64> costly_calls;

void fault(const std::string &what) {
    fprintf(stderr, "stand-in driver: %s\n", what.c_str());
    abort();
}

void count_costly_call() { costly_calls++; }

Context *current() {
    if (!bound) fault("a call on a thread that has no context");
    return bound;
}

static int device_count() { return getenv("STAND_IN_TWO_GPUS") ? 2 : 1; }

API standInCostlyCalls(u64 *count) { return *count = costly_calls, SUCCESS; }

// As if a kernel had faulted in this thread's context.
API standInBreakContext() { return current()->error = ILLEGAL_ADDRESS, SUCCESS; }

// From now on, an allocation in this thread's context waits for all its streams.
API standInSynchroniseInAllocations() { return current()->do_allocations_synchronise = true, SUCCESS; }

API cuInit(u32) { return SUCCESS; }
API cuGetErrorString(Status, const char **text) { return *text = "the stand-in refuses", SUCCESS; }
API cuGetErrorName(Status, const char **name) { return *name = "STAND_IN_ERROR", SUCCESS; }

API cuDeviceGetCount(int *count) { return *count = device_count(), SUCCESS; }
API cuDeviceGetName(char *name, int room, int) { return snprintf(name, room, "no GPU, but a stand-in"), SUCCESS; }

API cuDeviceGet(int *device, int ordinal) {
    *device = ordinal;
    return ordinal >= 0 && ordinal < device_count() ? SUCCESS : INVALID_DEVICE;
}

API cuDeviceGetAttribute(int *value, int attribute, int) {
    const int MEMORY_POOLS_SUPPORTED = 115;
    return *value = attribute == MEMORY_POOLS_SUPPORTED, SUCCESS;
}

API cuDevicePrimaryCtxRetain(Context **context, int device) { return *context = &contexts[device], SUCCESS; }
API cuDevicePrimaryCtxRelease_v2(int) { return SUCCESS; }

API cuCtxCreate_v2(Context **context, u32, int device) { return *context = bound = new Context{device, SUCCESS}, SUCCESS; }
API cuCtxGetCurrent(Context **context) { return *context = bound, SUCCESS; }
API cuCtxSetCurrent(Context *context) { return bound = context, SUCCESS; }
API cuCtxGetDevice(int *device) { return bound ? (*device = bound->device, SUCCESS) : INVALID_CONTEXT; }
