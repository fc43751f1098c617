// The real kernels, compiled once for each __CUDA_ARCH__.
#include "emulator.h"

namespace {
#include "kernels.cu"
#include "mistakes.cu"

template <typename Argument> Argument argument_of(void (*)(Argument));

template <auto KERNEL_FUNCTION> constexpr emulator::Kernel entry(const char* name) {
    using Argument = decltype(argument_of(KERNEL_FUNCTION));
    static_assert(sizeof(Argument) <= sizeof(emulator::Launch::argument));
    return {name, sizeof(Argument), [](const void* argument) { KERNEL_FUNCTION(*(const Argument*)argument); }};
}
}

#define ENTRY(name) entry<name>(#name)
#define PASTE(first, second) first##second
#define TABLE(architecture) PASTE(kernels_, architecture)

constexpr emulator::Kernel emulator::TABLE(__CUDA_ARCH__)[] = {
    ENTRY(embed), ENTRY(normalize), ENTRY(keep_rows), ENTRY(rope_and_store),
    ENTRY(project_8), ENTRY(project_32), ENTRY(project_128),
    ENTRY(attend_64), ENTRY(attend_128), ENTRY(attend_256), ENTRY(fold_spans),
    ENTRY(convolve), ENTRY(recur), ENTRY(gate_outputs),
    ENTRY(choose_experts), ENTRY(group_routes), ENTRY(add_experts),
    ENTRY(find_best), ENTRY(find_candidates),

    ENTRY(no_mistake), ENTRY(reads_before_barrier), ENTRY(writes_before_barrier), ENTRY(reads_unwritten_shared),
    ENTRY(overruns_shared), ENTRY(overruns_global), ENTRY(is_misaligned), ENTRY(diverges),
    ENTRY(reads_before_copy_arrives),
    {},
};
