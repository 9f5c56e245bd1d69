// The calls of libcuda and NVML that we use, with the rules that cuda.h states for them.
// Where the manual leaves a result undefined, the call is refused.
#include "driver.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>
#include <map>
#include <set>

#include "machine.h"

namespace {

enum Status {
    OK = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NOT_INITIALIZED = 3,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    INVALID_IMAGE = 200,
    INVALID_CONTEXT = 201,
    NO_BINARY_FOR_GPU = 209,
    INVALID_HANDLE = 400,
    ILLEGAL_STATE = 401,
    NOT_FOUND = 500,
    LAUNCH_FAILED = 719,
    CAPTURE_UNSUPPORTED = 900,
    CAPTURE_INVALIDATED = 901,
};

constexpr unsigned DEFAULT_SHARED = 48 << 10;
// That of compute capabilities 8.6 and 8.9, the least among the GPUs that we support.
constexpr int MOST_SHARED = 99 << 10;
constexpr const char* PCI_ADDRESS = "00000000:3B:00.0";

struct Allocation {
    size_t bytes;
    bool is_pinned;
    int device;
};

struct Function {
    const machine::Entry* entry;
    std::string name;
    unsigned most_shared = DEFAULT_SHARED;
};

struct Graph {
    std::vector<Work> work;
    int collectives;
    bool is_instantiated;
};

const int CAPABILITY = std::stoi(setting("CAPABILITY", "89"));
const size_t MEMORY = std::stoul(setting("MEMORY_MIB", "96")) << 20;

const int DEVICES = std::stoi(setting("DEVICES", "1"));
constexpr int MOST_DEVICES = 8;

bool initialized;
// A device's context is the address of its count.
int retained[MOST_DEVICES];
thread_local int* context;
// After a kernel fails, every call does.
Status sticky = OK;
size_t used[MOST_DEVICES];
std::map<const char*, Allocation> allocations;
std::set<const void*> streams, graphs;
std::map<std::pair<void*, std::string>, Function> functions;
std::map<std::string, long> counts;

#define TRY(call) \
    if (const Status status = (call)) return status
#define REQUIRE(holds, status) \
    if (!(holds)) return fprintf(stderr, "stand-in: %s needs %s\n", __func__, #holds), status

const Allocation* holder(const void* start, size_t bytes) {
    auto after = allocations.upper_bound((const char*)start);
    if (after == allocations.begin()) return nullptr;
    const auto& [base, allocation] = *--after;
    const bool is_reachable = allocation.is_pinned || allocation.device == current_device();
    return is_reachable && (const char*)start + bytes <= base + allocation.bytes ? &allocation : nullptr;
}

Status in_context() {
    REQUIRE(initialized, NOT_INITIALIZED);
    REQUIRE(has_context(), INVALID_CONTEXT);
    return sticky;
}

Status on_stream(Stream* stream) {
    TRY(in_context());
    REQUIRE(is_stream(stream), INVALID_HANDLE);
    REQUIRE(!stream->capture_broken, CAPTURE_INVALIDATED);
    return OK;
}

// For a call that allocates or waits, which breaks any capture.
Status outside_capture() {
    TRY(in_context());
    for (const void* known : streams) {
        Stream* stream = (Stream*)known;
        if (stream->device != current_device()) continue;
        stream->capture_broken |= stream->capturing;
        REQUIRE(!stream->capturing, CAPTURE_UNSUPPORTED);
    }
    return OK;
}

Status allocate(void** out, size_t bytes, bool is_pinned) {
    LOCKED;
    TRY(outside_capture());
    REQUIRE(!has_pending_collective(), ILLEGAL_STATE);
    REQUIRE(bytes > 0, INVALID_VALUE);
    if (bytes > (is_pinned ? 8 * MEMORY : MEMORY - used[current_device()]) || posix_memalign(out, 256, bytes)) return OUT_OF_MEMORY;
    memset(*out, 0xff, bytes);
    allocations[(char*)*out] = {bytes, is_pinned, current_device()};
    used[current_device()] += is_pinned ? 0 : bytes;
    counts["allocations"]++;
    return OK;
}

Status release(void* start, bool is_pinned) {
    LOCKED;
    TRY(outside_capture());
    REQUIRE(!has_pending_collective(), ILLEGAL_STATE);
    const auto found = allocations.find((char*)start);
    REQUIRE(found != allocations.end() && found->second.is_pinned == is_pinned, INVALID_VALUE);
    used[found->second.device] -= is_pinned ? 0 : found->second.bytes;
    allocations.erase(found);
    free(start);
    return OK;
}

Status copy(void* to, const void* from, size_t bytes, Stream* stream, bool to_device) {
    LOCKED;
    TRY(on_stream(stream));
    if (bytes == 0) return OK;
    REQUIRE(is_on_device(to_device ? to : from, bytes), INVALID_VALUE);
    const Allocation* host = holder(to_device ? from : to, bytes);
    REQUIRE(!host || host->is_pinned, INVALID_VALUE);
    if (!host) TRY(outside_capture());
    counts[host ? "pinned copies" : "pageable copies"]++;
    counts["bytes to host"] += to_device ? 0 : bytes;
    stream->push([=] { memcpy(to, from, bytes); });
    return OK;
}

}  // namespace

std::recursive_mutex stand_in_mutex;
long launched_collectives[MOST_DEVICES], ended_collectives;

bool has_pending_collective() {
    return *std::max_element(launched_collectives, launched_collectives + DEVICES) > ended_collectives;
}

int current_device() { return context - retained; }
void count(const char* what) { counts[what]++; }

bool has_context() {
    LOCKED;
    return context && *context > 0;
}

bool is_stream(const void* stream) {
    LOCKED;
    return streams.count(stream) && ((const Stream*)stream)->device == current_device();
}

bool machine::is_reachable(const void* start, unsigned long bytes) { return holder(start, bytes); }

bool is_on_device(const void* start, size_t bytes) {
    LOCKED;
    const Allocation* allocation = holder(start, bytes);
    return allocation && !allocation->is_pinned;
}

extern "C" {

// For tests: how often something has happened.
long stand_in_count(const char* what) {
    LOCKED;
    return counts[what];
}

int cuGetErrorString(int status, const char** text) {
    return *text = status == OUT_OF_MEMORY ? "out of memory" : "refused by the stand-in", OK;
}

int cuDriverGetVersion(int* version) {
    LOCKED;
    REQUIRE(initialized, NOT_INITIALIZED);
    return *version = std::stoi(setting("DRIVER", "13000")), OK;
}

int cuInit(unsigned flags) {
    LOCKED;
    REQUIRE(flags == 0, INVALID_VALUE);
    const char* visible = getenv("CUDA_VISIBLE_DEVICES");
    initialized = !visible || *visible == '0';
    return initialized ? OK : NO_DEVICE;
}

int cuDeviceGet(int* device, int ordinal) {
    LOCKED;
    REQUIRE(initialized, NOT_INITIALIZED);
    REQUIRE(ordinal < DEVICES, INVALID_DEVICE);
    return *device = ordinal, OK;
}

int cuDeviceGetCount(int* count) { return *count = DEVICES, OK; }
int cuDeviceGetName(char* name, int length, int) { return snprintf(name, length, "stand-in (emulated on the CPU)"), OK; }
int cuDeviceTotalMem_v2(size_t* bytes, int) { return *bytes = MEMORY, OK; }

int cuDeviceGetAttribute(int* value, int attribute, int) {
    enum { CLOCK = 13, MULTIPROCESSORS = 16, BUS = 33, DEVICE, MEMORY_CLOCK = 36, WIDTH, DOMAIN = 50, MAJOR = 75, MINOR };
    const std::map<int, int> known{{CLOCK, 1000000}, {MULTIPROCESSORS, 1},    {BUS, 0x3b},
                                   {DEVICE, 0},      {MEMORY_CLOCK, 1000000}, {WIDTH, 64},
                                   {DOMAIN, 0},      {MAJOR, CAPABILITY / 10}, {MINOR, CAPABILITY % 10}};
    REQUIRE(known.count(attribute), INVALID_VALUE);
    return *value = known.at(attribute), OK;
}

// Retaining does not make it current.
int cuDevicePrimaryCtxRetain(void** out, int device) {
    LOCKED;
    REQUIRE(initialized, NOT_INITIALIZED);
    return *out = &retained[device], retained[device]++, OK;
}

int cuDevicePrimaryCtxRelease_v2(int device) {
    LOCKED;
    REQUIRE(retained[device]-- > 0, INVALID_CONTEXT);
    const bool is_in_use = std::any_of(retained, retained + DEVICES, [](int count) { return count > 0; });
    counts["leaks"] += is_in_use ? 0 : allocations.size() + streams.size() + graphs.size() + functions.size();
    return OK;
}

int cuCtxSetCurrent(int* wanted) { return context = wanted, OK; }

int cuMemGetInfo_v2(size_t* free, size_t* total) {
    LOCKED;
    TRY(in_context());
    return *free = MEMORY - used[current_device()], *total = MEMORY, OK;
}

int cuMemAlloc_v2(void** out, size_t bytes) { return allocate(out, bytes, false); }
int cuMemHostAlloc(void** out, size_t bytes, unsigned) { return allocate(out, bytes, true); }
int cuMemFree_v2(void* start) { return release(start, false); }
int cuMemFreeHost(void* start) { return release(start, true); }
int cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t bytes, Stream* on) { return copy(to, from, bytes, on, true); }
int cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes, Stream* on) { return copy(to, from, bytes, on, false); }

int cuStreamCreate(Stream** out, unsigned flags) {
    LOCKED;
    TRY(in_context());
    REQUIRE(flags <= 1, INVALID_VALUE);
    return streams.insert(*out = new Stream{current_device(), {}, {}}), OK;
}

int cuStreamDestroy_v2(Stream* stream) {
    LOCKED;
    TRY(on_stream(stream));
    return streams.erase(stream), delete stream, OK;
}

int cuStreamSynchronize(Stream* stream) {
    LOCKED;
    TRY(on_stream(stream));
    TRY(outside_capture());
    for (const Work& work : stream->waiting)
        if (!sticky) work();
    stream->waiting.clear();
    counts["waits"]++;
    return sticky;
}

int cuStreamBeginCapture_v2(Stream* stream, int mode) {
    LOCKED;
    TRY(on_stream(stream));
    REQUIRE(mode >= 0 && mode <= 2, INVALID_VALUE);
    REQUIRE(!stream->capturing, ILLEGAL_STATE);
    return stream->capturing = true, counts["captures"]++, OK;
}

int cuStreamEndCapture(Stream* stream, Graph** out) {
    LOCKED;
    TRY(in_context());
    REQUIRE(is_stream(stream) && stream->capturing, ILLEGAL_STATE);
    const Stream ended = *stream;
    *stream = Stream{ended.device, ended.waiting, {}};
    REQUIRE(!ended.capture_broken, CAPTURE_INVALIDATED);
    return graphs.insert(*out = new Graph{ended.captured, ended.captured_collectives, false}), OK;
}

int cuGraphInstantiateWithFlags(Graph** out, Graph* graph, unsigned long long flags) {
    LOCKED;
    TRY(in_context());
    REQUIRE(graphs.count(graph) && !graph->is_instantiated && flags == 0, INVALID_VALUE);
    REQUIRE(!has_pending_collective(), ILLEGAL_STATE);
    return graphs.insert(*out = new Graph{graph->work, graph->collectives, true}), OK;
}

int cuGraphUpload(Graph* graph, Stream* stream) {
    LOCKED;
    TRY(on_stream(stream));
    REQUIRE(graphs.count(graph) && graph->is_instantiated, INVALID_VALUE);
    return OK;
}

int cuGraphLaunch(Graph* graph, Stream* stream) {
    LOCKED;
    TRY(Status(cuGraphUpload(graph, stream)));
    for (const Work& work : graph->work) stream->push(work);
    launched_collectives[stream->device] += graph->collectives;
    return counts["graph launches"]++, OK;
}

int cuGraphDestroy(Graph* graph) {
    LOCKED;
    REQUIRE(graphs.count(graph) && !graph->is_instantiated, INVALID_VALUE);
    return graphs.erase(graph), delete graph, OK;
}

int cuGraphExecDestroy(Graph* graph) {
    LOCKED;
    REQUIRE(graphs.count(graph) && graph->is_instantiated, INVALID_VALUE);
    return graphs.erase(graph), delete graph, OK;
}

int cuModuleLoadData(void** module, const ImageHeader* image) {
    LOCKED;
    TRY(outside_capture());
    REQUIRE(!has_pending_collective(), ILLEGAL_STATE);
    REQUIRE(memcmp(image->magic, ImageHeader{}.magic, 4) == 0, INVALID_IMAGE);
    REQUIRE(image->capability <= CAPABILITY, NO_BINARY_FOR_GPU);
    REQUIRE(image->is_ptx || image->capability / 10 == CAPABILITY / 10, NO_BINARY_FOR_GPU);
    // The file stays open, so that no later module has its name.
    const int file = memfd_create("module", 0);
    REQUIRE(write(file, image + 1, image->bytes) == ssize_t(image->bytes), INVALID_IMAGE);
    *module = dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW);
    return *module ? OK : (fprintf(stderr, "stand-in: %s\n", dlerror()), INVALID_IMAGE);
}

int cuModuleUnload(void* module) {
    LOCKED;
    TRY(in_context());
    for (auto at = functions.begin(); at != functions.end();) at = at->first.first == module ? functions.erase(at) : ++at;
    return OK;
}

int cuModuleGetFunction(Function** out, void* module, const char* name) {
    LOCKED;
    TRY(in_context());
    const auto* entry = (const machine::Entry*)dlsym(module, (std::string("entry_") + name).c_str());
    REQUIRE(entry, NOT_FOUND);
    return *out = &functions.try_emplace({module, name}, Function{entry, name}).first->second, OK;
}

int cuFuncSetAttribute(Function* function, int attribute, int value) {
    LOCKED;
    constexpr int MAX_DYNAMIC_SHARED_SIZE_BYTES = 8;
    TRY(in_context());
    REQUIRE(attribute == MAX_DYNAMIC_SHARED_SIZE_BYTES && value >= 0 && value <= MOST_SHARED, INVALID_VALUE);
    return function->most_shared = value, OK;
}

struct LaunchAttribute {
    int id;
    alignas(8) int value[16];
};

struct LaunchConfig {
    unsigned x, y, z, threads, threads_y, threads_z, shared;
    Stream* stream;
    const LaunchAttribute* attributes;
    unsigned attribute_count;
};

// A kernel that may start early never does so here.
int cuLaunchKernelEx(const LaunchConfig* config, Function* function, void** given, void** extra) {
    LOCKED;
    constexpr int PROGRAMMATIC_STREAM_SERIALIZATION = 6;
    const unsigned x = config->x, y = config->y, z = config->z, threads = config->threads, shared = config->shared;
    Stream* stream = config->stream;
    TRY(on_stream(stream));
    for (unsigned i = 0; i < config->attribute_count; i++) {
        REQUIRE(config->attributes[i].id == PROGRAMMATIC_STREAM_SERIALIZATION && CAPABILITY >= 90, INVALID_VALUE);
    }
    const machine::Entry* entry = function->entry;
    REQUIRE(x > 0 && y > 0 && z > 0 && x < 1u << 31 && y < 1 << 16 && z < 1 << 16, INVALID_VALUE);
    REQUIRE(threads > 0 && threads <= 1024 && int(threads) <= entry->most_threads, INVALID_VALUE);
    REQUIRE(config->threads_y == 1 && config->threads_z == 1 && !extra, INVALID_VALUE);
    REQUIRE(shared <= function->most_shared, INVALID_VALUE);
    std::array<machine::Slot, machine::MAX_ARGUMENTS> slots;
    for (int i = 0; i < entry->count; i++) memcpy(slots[i].bytes, given[i], entry->arguments[i].size);
    stream->push([=, name = function->name] {
        const char* fault = nullptr;
        for (int i = 0; i < entry->count; i++) {
            const void* pointer = entry->arguments[i].is_pointer ? *(void* const*)slots[i].bytes : nullptr;
            if (pointer && !holder(pointer, 0)) fault = "an argument points to memory that the device cannot reach";
        }
        fault = fault ? fault : machine::run(*entry, slots.data(), {x, y, z}, threads, shared);
        if (fault) fprintf(stderr, "stand-in: %s failed: %s\n", name.c_str(), fault), sticky = LAUNCH_FAILED;
    });
    return counts["kernel launches"]++, OK;
}

int nvmlInit_v2() { return OK; }
int nvmlShutdown() { return OK; }
int nvmlSystemGetDriverVersion(char* version, unsigned length) { return snprintf(version, length, "0.0 (stand-in)"), OK; }
int nvmlDeviceGetClockInfo(void*, int, unsigned* mhz) { return *mhz = 900, OK; }
int nvmlDeviceGetUtilizationRates(void*, unsigned* gpu_and_memory) { return gpu_and_memory[0] = 25, gpu_and_memory[1] = 5, OK; }

int nvmlDeviceGetHandleByPciBusId_v2(const char* address, void** device) {
    constexpr int NVML_ERROR_NOT_FOUND = 6;
    return *device = &retained, strcasecmp(address, PCI_ADDRESS) ? NVML_ERROR_NOT_FOUND : int(OK);
}
}
