// A kernel's threads, as fibers. Each warp runs alone up to the next barrier, as far apart as a GPU may take them.
// Blocks, warps and lanes go forwards in some launches and backwards in others, so a result that depends on their
// order shows as a difference between two runs.
#include <ucontext.h>

#include <cstdio>

#include "emulator.h"

namespace emulator {

const Launch* running;
unsigned running_thread;

namespace {

constexpr unsigned MOST_THREADS = 256;

enum State { AT_WARP_INSTRUCTION, AT_BARRIER, ENDED };

// `swapcontext` makes a system call, which would be most of the emulator's time. It only starts the fibers.
struct Fiber {
    void* resume[5];
    State state;
    void (*operation)(void* const (&)[32]);
    void* brought;
};

Fiber fibers[MOST_THREADS], scheduler;
// The odd size keeps the tops of the stacks out of each other's cache sets.
alignas(64) char stacks[MOST_THREADS][(64 << 10) + 1088];
bool started, faulted;
Index block;

// With `noipa`, callers assume nothing about the registers that another fiber leaves.
__attribute__((noipa, noreturn)) void jump(Fiber& to) { __builtin_longjmp(to.resume, 1); }

__attribute__((noipa)) void transfer(Fiber& from, Fiber& to) {
    if (!__builtin_setjmp(from.resume)) jump(to);
}

void yield(State state) {
    fibers[running_thread].state = state;
    transfer(fibers[running_thread], scheduler);
}

void live() {
    while (true) {
        yield(ENDED);
        running->kernel->run(running->argument);
    }
}

__attribute__((noipa)) void start_fiber() {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {stacks[running_thread], 0, sizeof stacks[0]};
    makecontext(&context, live, 0);
    if (!__builtin_setjmp(scheduler.resume)) setcontext(&context);
}

void report(const char* what) {
    const char* kernel = running->kernel->name;
    fprintf(stderr, "%s, block (%u, %u), thread %u: %s\n", kernel, block.x, block.y, running_thread, what);
    faulted = true;
}

// Runs a warp to a barrier or to its end.
State run_warp(unsigned warp, unsigned flip) {
    Fiber* lanes = fibers + 32 * warp;
    while (true) {
        for (unsigned lane = 0; lane < 32 && !faulted; lane++) {
            running_thread = 32 * warp + (lane ^ (flip & 31));
            transfer(scheduler, fibers[running_thread]);
        }
        for (unsigned lane = 0; lane < 32 && !faulted; lane++) {
            bool same_operation = lanes->state != AT_WARP_INSTRUCTION || lanes[lane].operation == lanes->operation;
            if (lanes[lane].state != lanes->state || !same_operation) report("the lanes of a warp have diverged");
        }
        if (faulted || lanes->state != AT_WARP_INSTRUCTION) return lanes->state;
        void* brought[32];
        for (unsigned lane = 0; lane < 32; lane++) brought[lane] = lanes[lane].brought;
        lanes->operation(brought);
    }
}

void run_block(bool backwards) {
    unsigned warps = running->threads / 32;
    begin_block();
    while (!faulted) {
        unsigned ended = 0;
        for (unsigned warp = 0; warp < warps && !faulted; warp++) {
            ended += run_warp(backwards ? warps - 1 - warp : warp, backwards ? 31 : 0) == ENDED;
        }
        if (ended == warps || faulted) return;
        if (ended > 0) report("some warps have ended while others wait at a barrier");
        pass_barrier();
    }
}

}

bool run(const Launch& launch) {
    static unsigned launches;
    bool backwards = ++launches * 0x9E3779B9u >> 31;
    for (running_thread = 0; !started && running_thread < MOST_THREADS; running_thread++) start_fiber();
    running = &launch, faulted = false;
    unsigned blocks = launch.grid.x * launch.grid.y;
    for (unsigned count = 0; count < blocks && !faulted; count++) {
        unsigned index = backwards ? blocks - 1 - count : count;
        block = {index % launch.grid.x, index / launch.grid.x};
        run_block(backwards);
    }
    // A fault leaves fibers in the middle of the kernel.
    started = !faulted;
    return !faulted;
}

void fault(const char* what) {
    report(what);
    jump(scheduler);
}

void barrier() { yield(AT_BARRIER); }

void join_warp(void (*operation)(void* const (&)[32]), void* brought) {
    fibers[running_thread].operation = operation, fibers[running_thread].brought = brought;
    yield(AT_WARP_INSTRUCTION);
}

Index thread_index() { return {running_thread, 0}; }
Index block_index() { return block; }
Index block_size() { return {running->threads, 1}; }
Index grid_size() { return running->grid; }

}
