// What the emulator's parts know of each other. Under the driver's lock, one thread block runs at a time.
#pragma once
#include <cstddef>
#include <cstdint>

#define EXPORT extern "C" __attribute__((visibility("default")))

namespace emulator {

struct Index { unsigned x, y; };
struct Floats { float values[4]; };
struct Words { unsigned values[4]; };

struct Kernel {
    const char* name;
    size_t argument_bytes;
    void (*run)(const void* argument);
};

// Each ends with an empty entry.
extern const Kernel kernels_750[], kernels_900[];

struct Launch {
    const Kernel* kernel;
    Index grid;
    unsigned threads, shared_bytes;
    bool inexact;
    alignas(16) char argument[512];
};

// ---- threads.cpp ----

// Whether it ran without a fault.
bool run(const Launch& launch);
// Reports a fault of the running kernel, and ends the kernel.
[[noreturn]] void fault(const char* what);
void barrier();
// Waits for the whole warp, which then calls `operation` once with what each lane brought.
void join_warp(void (*operation)(void* const (&lanes)[32]), void* brought);

extern const Launch* running;
extern unsigned running_thread;
// Constant for the life of a thread, as far as its code can tell.
__attribute__((const)) Index thread_index(), block_index(), block_size(), grid_size();

// ---- memory.cpp ----

// Holds NaN at first.
void* allocate(size_t bytes);
// The bytes freed, or 0 if this is no allocation.
size_t release(void* start);
bool is_allocated(const void* start, size_t bytes);
__attribute__((const)) char* shared_memory();
void begin_block(), pass_barrier();
void check_shared_read(const void* start, size_t bytes, unsigned thread);
void copy_async(void* shared, const void* global, unsigned bytes), commit_group(), wait_group(unsigned pending);

// ---- instructions.cpp ----

__attribute__((const)) unsigned short to_half(float value);
__attribute__((const)) float from_half(unsigned short half), power_of_two(float exponent);
__attribute__((const)) unsigned multiply_add_pairs(unsigned left, unsigned right, unsigned addend);
uint64_t shuffle_xor(unsigned mask, uint64_t value, unsigned distance);
Words load_matrices(const void* row, bool transposed);
Floats mma(unsigned depth, Floats sums, Words a, unsigned b0, unsigned b1);
Words mma_bytes(unsigned rows, Words sums, Words a, unsigned b0, unsigned b1);

}
