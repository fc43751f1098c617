// The driver's functions that skipfill calls, with the signatures, codes and limits of cuda.h.
// A stream does its work only when somebody waits for it, so a missing wait shows.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "emulator.h"

using namespace emulator;

namespace {

enum Status {
    SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, STUB_LIBRARY = 34, INVALID_DEVICE = 101, INVALID_CONTEXT = 201,
    NO_BINARY_FOR_GPU = 209, INVALID_HANDLE = 400, ILLEGAL_STATE = 401, NOT_FOUND = 500, NOT_READY = 600,
    ILLEGAL_ADDRESS = 700, STREAM_CAPTURE_UNSUPPORTED = 900,
};

constexpr size_t MEMORY = 256 << 20;

// In the order of the constants in lib.rs. A GPU is its own context.
struct Gpu {
    const char* name;
    int architecture;
    bool inexact = false, failing = false;
    size_t used = 0;
} gpus[] = {{"Emulated Hopper", 90}, {"Emulated Turing", 75}, {"Emulated Volta", 70}, {"Emulated inexact", 90, true},
             {"Emulated fragile", 90}};

struct Function {
    const Kernel* kernel;
    Gpu* gpu;
    unsigned shared_limit = 48 << 10;
};

typedef std::deque<Function> Module;
typedef std::function<bool()> Work;
typedef std::vector<Work> Graph;

struct Queue {
    std::deque<Work> work;
    size_t done = 0;
    Status status = SUCCESS;

    Status run_until(size_t count) {
        for (; done < count; done++, work.pop_front()) {
            if (status == SUCCESS && !work.front()()) status = ILLEGAL_ADDRESS;
        }
        return status;
    }
    size_t end() const { return done + work.size(); }
};

struct Stream {
    Gpu* gpu;
    std::shared_ptr<Queue> queue = std::make_shared<Queue>();
    Graph* capture = nullptr;

    Status add(Work work) {
        capture ? capture->push_back(work) : queue->work.push_back(work);
        return queue->status;
    }
};

struct Event {
    std::shared_ptr<Queue> queue;
    size_t end = 0;
    bool polled = false;
};

enum Count { LAUNCHES, GRAPHS, REPLAYS, RESOURCES };

std::mutex lock;
thread_local Gpu* current;
thread_local int driver_version = 13000, visible_gpus = std::size(gpus);
thread_local unsigned counts[4];

template <typename T> Status make(T** handle, T value) { return counts[RESOURCES]++, *handle = new T(value), SUCCESS; }
template <typename T> Status destroy(T* handle) { return counts[RESOURCES]--, delete handle, SUCCESS; }

Status copy(void* to, const void* from, size_t bytes, Stream* stream, const void* on_gpu, const void* also_on_gpu) {
    auto in_bounds = [=] { return is_allocated(on_gpu, bytes) && is_allocated(also_on_gpu, bytes); };
    if (!in_bounds()) return INVALID_VALUE;
    return stream->add([=] { return in_bounds() && memmove(to, from, bytes); });
}

}

#define IN_CONTEXT                           \
    std::lock_guard<std::mutex> guard(lock); \
    if (!current) return INVALID_CONTEXT
#define ON(stream) \
    IN_CONTEXT;    \
    if (stream->gpu != current) return INVALID_HANDLE

EXPORT unsigned emulator_count(unsigned index) { return counts[index]; }
EXPORT unsigned emulator_set_visible_gpus(unsigned count) { return visible_gpus = count; }
EXPORT unsigned emulator_set_driver_version(unsigned version) { return driver_version = version; }

EXPORT unsigned emulator_set_failing(unsigned failing) {
    std::lock_guard<std::mutex> guard(lock);
    return gpus[4].failing = failing;
}

EXPORT Status cuInit(unsigned flags) { return flags ? INVALID_VALUE : driver_version ? SUCCESS : STUB_LIBRARY; }
EXPORT Status cuDriverGetVersion(int* version) { return *version = driver_version, SUCCESS; }
EXPORT Status cuGetErrorString(Status, const char** text) { return *text = "the emulator refused", SUCCESS; }

EXPORT Status cuGetErrorName(Status status, const char** name) {
    static thread_local char text[32];
    return snprintf(text, sizeof text, "error %d", status), *name = text, SUCCESS;
}

EXPORT Status cuDeviceGetCount(int* count) { return *count = visible_gpus, SUCCESS; }
EXPORT Status cuDeviceGet(int* device, int at) { return *device = at, at < visible_gpus ? SUCCESS : INVALID_DEVICE; }
EXPORT Status cuDeviceGetName(char* name, int size, int at) { return strncpy(name, gpus[at].name, size), SUCCESS; }
EXPORT Status cuDeviceGetUuid_v2(char* uuid, int device) { return memset(uuid, device, 16), SUCCESS; }
EXPORT Status cuDeviceTotalMem_v2(size_t* bytes, int) { return *bytes = MEMORY, SUCCESS; }

EXPORT Status cuDeviceGetAttribute(int* value, int attribute, int device) {
    // The memory's clock and bus width, which are an H100's, and the compute capability.
    int architecture = gpus[device].architecture;
    std::map<int, int> known = {{36, 2619000}, {37, 5120}, {75, architecture / 10}, {76, architecture % 10}};
    return known.count(attribute) ? (*value = known[attribute], SUCCESS) : INVALID_VALUE;
}

EXPORT Status cuDevicePrimaryCtxRetain(Gpu** context, int device) {
    return counts[RESOURCES]++, *context = gpus + device, SUCCESS;
}

EXPORT Status cuDevicePrimaryCtxRelease_v2(int) { return counts[RESOURCES]--, SUCCESS; }
EXPORT Status cuCtxSetCurrent(Gpu* context) { return current = context, SUCCESS; }

EXPORT Status cuMemGetInfo_v2(size_t* free, size_t* total) {
    IN_CONTEXT;
    return *free = MEMORY - current->used, *total = MEMORY, SUCCESS;
}

EXPORT Status cuMemAlloc_v2(void** start, size_t bytes) {
    IN_CONTEXT;
    if (bytes == 0) return INVALID_VALUE;
    if (bytes > MEMORY - current->used || !(*start = allocate(bytes))) return OUT_OF_MEMORY;
    return counts[RESOURCES]++, current->used += bytes, SUCCESS;
}

EXPORT Status cuMemFree_v2(void* start) {
    IN_CONTEXT;
    size_t bytes = release(start);
    return bytes ? (counts[RESOURCES]--, current->used -= bytes, SUCCESS) : INVALID_VALUE;
}

EXPORT Status cuMemHostAlloc(void** start, size_t bytes, unsigned) {
    IN_CONTEXT;
    return (*start = malloc(bytes)) ? (counts[RESOURCES]++, SUCCESS) : OUT_OF_MEMORY;
}

EXPORT Status cuMemFreeHost(void* start) {
    IN_CONTEXT;
    return counts[RESOURCES]--, free(start), SUCCESS;
}

EXPORT Status cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t bytes, Stream* stream) {
    ON(stream);
    return copy(to, from, bytes, stream, to, to);
}

EXPORT Status cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes, Stream* stream) {
    ON(stream);
    return copy(to, from, bytes, stream, from, from);
}

EXPORT Status cuMemcpyDtoDAsync_v2(void* to, const void* from, size_t bytes, Stream* stream) {
    ON(stream);
    return copy(to, from, bytes, stream, to, from);
}

EXPORT Status cuMemsetD8Async(void* start, unsigned char byte, size_t bytes, Stream* stream) {
    ON(stream);
    return stream->add([=] { return is_allocated(start, bytes) && memset(start, byte, bytes); });
}

EXPORT Status cuModuleLoadData(Module** module, const char* cubin) {
    IN_CONTEXT;
    int architecture = 0;
    sscanf(cubin, "--gpu-architecture=sm_%d", &architecture);
    if (architecture != current->architecture) return NO_BINARY_FOR_GPU;
    Module functions;
    for (const Kernel* kernel = architecture < 80 ? kernels_750 : kernels_900; kernel->name; kernel++) {
        functions.push_back({kernel, current});
    }
    return make(module, functions);
}

EXPORT Status cuModuleUnload(Module* module) { return destroy(module); }

EXPORT Status cuModuleGetFunction(Function** found, Module* module, const char* name) {
    for (Function& function : *module) {
        if (strcmp(function.kernel->name, name) == 0) return *found = &function, SUCCESS;
    }
    return NOT_FOUND;
}

EXPORT Status cuFuncSetAttribute(Function* function, int attribute, unsigned bytes) {
    // The limits of Turing, and of the smallest of the later GPUs.
    constexpr int MAX_DYNAMIC_SHARED_SIZE_BYTES = 8;
    unsigned limit = (function->gpu->architecture < 80 ? 64 : 99) << 10;
    if (attribute != MAX_DYNAMIC_SHARED_SIZE_BYTES || bytes > limit) return INVALID_VALUE;
    return function->shared_limit = bytes, SUCCESS;
}

EXPORT Status cuLaunchKernel(Function* function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned threads,
                             unsigned threads_y, unsigned threads_z, unsigned shared_bytes, Stream* stream,
                             void** parameters, void** extra) {
    ON(stream);
    if (function->gpu != current) return INVALID_HANDLE;
    bool emulated = grid_z == 1 && threads_y == 1 && threads_z == 1 && threads % 32 == 0 && threads <= 256 && !extra;
    bool allowed = grid_x > 0 && grid_y > 0 && grid_y <= 65535 && shared_bytes <= function->shared_limit;
    if (!emulated || !allowed) return INVALID_VALUE;
    Launch launch = {function->kernel, {grid_x, grid_y}, threads, shared_bytes, current->inexact, {}};
    memcpy(launch.argument, parameters[0], function->kernel->argument_bytes);
    counts[LAUNCHES]++;
    return stream->add([launch, gpu = current] { return !gpu->failing && run(launch); });
}

EXPORT Status cuStreamCreate(Stream** stream, unsigned) {
    IN_CONTEXT;
    return make(stream, Stream{current});
}

EXPORT Status cuStreamDestroy_v2(Stream* stream) {
    ON(stream);
    return stream->queue->run_until(stream->queue->end()), destroy(stream);
}

EXPORT Status cuStreamSynchronize(Stream* stream) {
    ON(stream);
    return stream->capture ? STREAM_CAPTURE_UNSUPPORTED : stream->queue->run_until(stream->queue->end());
}

EXPORT Status cuStreamBeginCapture_v2(Stream* stream, int) {
    ON(stream);
    return stream->capture ? ILLEGAL_STATE : make(&stream->capture, Graph());
}

EXPORT Status cuStreamEndCapture(Stream* stream, Graph** graph) {
    ON(stream);
    return stream->capture ? (*graph = stream->capture, stream->capture = nullptr, SUCCESS) : ILLEGAL_STATE;
}

EXPORT Status cuGraphInstantiateWithFlags(Graph** executable, Graph* graph, unsigned long long) {
    IN_CONTEXT;
    return counts[GRAPHS]++, make(executable, *graph);
}

EXPORT Status cuGraphDestroy(Graph* graph) { return destroy(graph); }
EXPORT Status cuGraphExecDestroy(Graph* executable) { return destroy(executable); }

EXPORT Status cuGraphLaunch(Graph* executable, Stream* stream) {
    ON(stream);
    for (const Work& work : *executable) stream->add(work);
    return counts[REPLAYS]++, stream->queue->status;
}

EXPORT Status cuEventCreate(Event** event, unsigned) {
    IN_CONTEXT;
    return make(event, Event());
}

EXPORT Status cuEventDestroy_v2(Event* event) { return destroy(event); }

EXPORT Status cuEventRecord(Event* event, Stream* stream) {
    ON(stream);
    return *event = {stream->queue, stream->queue->end()}, stream->queue->status;
}

EXPORT Status cuEventSynchronize(Event* event) {
    IN_CONTEXT;
    return event->queue->run_until(event->end);
}

// Unfinished work takes one poll to finish.
EXPORT Status cuEventQuery(Event* event) {
    IN_CONTEXT;
    if (event->queue->done < event->end && !event->polled) return event->polled = true, NOT_READY;
    return event->queue->run_until(event->end);
}
