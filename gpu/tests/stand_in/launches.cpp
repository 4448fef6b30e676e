// Modules and kernel launches. Any module has the kernels that translate.py was given.
// Loading waits for all streams, as the driver may.

#include <list>

#include "driver.h"

struct Function {
    Context *context;
    const Kernel *kernel;
};

struct Module {
    Context *context;
    std::list<Function> functions;
};

API cuModuleLoadData(Module **module, const void *) {
    cuCtxSynchronize();
    return *module = new Module{current(), {}}, SUCCESS;
}

API cuModuleUnload(Module *module) { return delete module, SUCCESS; }

API cuModuleGetFunction(Function **function, Module *module, const char *name) {
    cuCtxSynchronize();
    for (auto &kernel : KERNELS) {
        if (kernel.name == name) return *function = &module->functions.emplace_back(Function{module->context, &kernel}), SUCCESS;
    }
    return NOT_FOUND;
}

API cuLaunchKernel(Function *function, u32 blocks, u32 grid_y, u32 grid_z, u32 threads, u32 block_y, u32 block_z,
                   u32, Stream *stream, void **arguments, void **) {
    auto [context, kernel] = *function;
    if (context != current()) fault("a kernel is launched in another context than its module's");
    if ((u64)stream == PER_THREAD) fault("a kernel goes on a stream that the call's other threads cannot wait for");
    if (!blocks || blocks > INT32_MAX || !threads || threads > 1024 || grid_y * grid_z * block_y * block_z != 1) return INVALID_VALUE;
    std::vector<u64> parameters;
    for (size_t bytes : kernel->parameter_bytes) memcpy(&parameters.emplace_back(0), *arguments++, bytes);

    return enqueue(stream, [=, context = context, run = kernel->run] {
        View view(context);
        // Backwards, as threads may run in any order.
        for (u32 block = blocks; block--;) {
            for (u32 thread = threads; thread--;) run({view, parameters.data(), thread, threads, block, blocks});
        }
    });
}
