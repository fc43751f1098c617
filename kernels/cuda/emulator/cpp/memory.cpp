// The GPU's memory, and the checks on each access that a kernel makes to it.
#include <sys/mman.h>

#include <cstring>
#include <deque>

#include "emulator.h"

namespace emulator {
namespace {

// Each allocation starts a region of its own, so that a stray access lands in none.
constexpr size_t REGION = 512 << 20, REGIONS = 4096;
char* const global = (char*)mmap(nullptr, REGION * REGIONS, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
size_t sizes[REGIONS], last_region;

// Shared memory is the start of this, and the rest catches overruns.
constexpr size_t SHARED_AND_MARGIN = 1 << 20;
alignas(16) char shared[SHARED_AND_MARGIN];

// The last accesses to 4 bytes of shared memory. Times count barriers.
struct History {
    uint64_t written, read;
    unsigned writer, reader;
};
constexpr uint64_t ARRIVING = ~0ull;
constexpr unsigned SEVERAL = ~0u;
History histories[SHARED_AND_MARGIN / 4];
uint64_t now, block_start;

// `cp.async` writes as late as it may.
struct Copy {
    char* to;
    char bytes[16];
    unsigned group;
};
struct Copies {
    std::deque<Copy> pending;
    unsigned groups;
} copies[256];
unsigned pending_copies;

History* history_of(const void* start) { return histories + ((const char*)start - shared) / 4; }

void check_shared(const void* start, size_t bytes, unsigned thread, bool writes) {
    if ((size_t)((const char*)start - shared) + bytes > running->shared_bytes) fault("shared memory is overrun");
    for (History *at = history_of(start), *last = history_of((const char*)start + bytes - 1); at <= last; at++) {
        if (at->written == ARRIVING) fault("shared memory is used before its copy has arrived");
        if (at->written == now && at->writer != thread) fault("a barrier is missing after a write to shared memory");
        if (writes) {
            if (at->read == now && at->reader != thread) fault("a barrier is missing after a read of shared memory");
            at->written = now, at->writer = thread;
        } else {
            if (at->written < block_start) fault("shared memory is read before it is written");
            at->reader = at->read == now && at->reader != thread ? SEVERAL : thread, at->read = now;
        }
    }
}

// Any other address is a thread's own variable, or the kernel's argument.
inline void check(const void* start, size_t bytes, bool writes) {
    if ((uintptr_t)start - (uintptr_t)global < REGION * REGIONS) {
        if (!is_allocated(start, bytes)) fault("global memory is overrun");
    } else if ((uintptr_t)start - (uintptr_t)shared < SHARED_AND_MARGIN) {
        check_shared(start, bytes, running_thread, writes);
    }
}

}

void* allocate(size_t bytes) {
    // Regions are used in turn, so that freed memory stays out of reach for long.
    for (size_t tried = 0; tried < REGIONS && bytes <= REGION / 2; tried++) {
        last_region = (last_region + 1) % REGIONS;
        char* start = global + last_region * REGION;
        if (last_region == 0 || sizes[last_region] || mprotect(start, bytes, PROT_READ | PROT_WRITE)) continue;
        sizes[last_region] = bytes;
        return memset(start, 0xFF, bytes);
    }
    return nullptr;
}

size_t release(void* start) {
    size_t offset = (char*)start - global;
    if (!is_allocated(start, 1) || offset % REGION) return 0;
    size_t bytes = sizes[offset / REGION];
    sizes[offset / REGION] = 0;
    mmap(start, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    return bytes;
}

bool is_allocated(const void* start, size_t bytes) {
    size_t offset = (uintptr_t)start - (uintptr_t)global;
    return offset < REGION * REGIONS && offset % REGION + bytes <= sizes[offset / REGION];
}

char* shared_memory() { return shared; }

void begin_block() {
    block_start = ++now;
    for (Copies* own = copies; pending_copies > 0; own++) {
        for (Copy& copy : own->pending) memset(history_of(copy.to), 0, 4 * sizeof(History)), pending_copies--;
        own->pending.clear();
    }
}

void pass_barrier() { now++; }

void check_shared_read(const void* start, size_t bytes, unsigned thread) {
    if ((uintptr_t)start % bytes) fault("an access is misaligned");
    check_shared(start, bytes, thread, false);
}

void copy_async(void* to, const void* from, unsigned bytes) {
    if (((uintptr_t)to | (uintptr_t)from) % 16) fault("an access is misaligned");
    if (!is_allocated(from, bytes ? bytes : 1)) fault("global memory is overrun");
    check_shared(to, 16, running_thread, true);
    for (int word = 0; word < 4; word++) history_of(to)[word].written = ARRIVING;
    Copies& own = copies[running_thread];
    own.pending.push_back({(char*)to, {}, own.groups}), pending_copies++;
    memcpy(own.pending.back().bytes, from, bytes);
}

void commit_group() { copies[running_thread].groups++; }

void wait_group(unsigned pending) {
    Copies& own = copies[running_thread];
    for (; !own.pending.empty() && own.groups - own.pending[0].group > pending; own.pending.pop_front()) {
        memcpy(own.pending[0].to, own.pending[0].bytes, 16), pending_copies--;
        for (int word = 0; word < 4; word++) history_of(own.pending[0].to)[word].written = now;
    }
}

// What GCC's instrumentation calls.
#define HOOKS(bytes)                                                                      \
    extern "C" void __tsan_read##bytes(void* start) { check(start, bytes, false); }       \
    extern "C" void __tsan_write##bytes(void* start) { check(start, bytes, true); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
extern "C" void __tsan_read_range(void* start, size_t bytes) { check(start, bytes, false); }
extern "C" void __tsan_write_range(void* start, size_t bytes) { check(start, bytes, true); }
extern "C" void __tsan_init() {}
extern "C" void __ubsan_handle_type_mismatch_v1(void*, void*) { fault("an access is misaligned"); }

}
