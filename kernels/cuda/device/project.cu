// Matrix products: a step's rows times packed weights.
//
// Every output is summed in one way: its chunks are cut into SLICES slices, each slice is summed from zero by the same
// instructions, and the slices are added from left to right. For few rows each slice has a warp, so that enough loads
// are in flight to fill the memory bus. For many rows one warp takes the slices in turn.
#pragma once
#include "norm.cuh"

constexpr unsigned SLICES = 8;
constexpr unsigned PROJECT_THREADS = 32 * SLICES;
static_assert(PROJECT_THREADS == NORM_THREADS, "a projection may normalize its own input");
// A single row of up to this many columns is kept in shared memory.
constexpr unsigned WIDEST_SHARED_ROW = 20480;

// Products of the gate reach the tens of thousands, too near the largest half, so they are stored divided by this.
constexpr float GATED_SCALE = 16.0f;

enum Action : unsigned { STORE, ADD, ACTIVATE, GATE, ADD_GATED };

struct Part {
    const uint4* weights;
    const float* bias;
    // Halves for ACTIVATE and GATE, floats otherwise.
    void* output;
    unsigned outputs, stride, layout;
    Action action;
};

// The rows of one thread block, and the expert that they go through. A dense matrix is its own only expert.
struct RowTile {
    unsigned first, end, expert;
};

struct Projection {
    // Thread blocks are shared out among the parts, except that a GATE is done by the block that did the part before.
    Part first, second, third, fourth;
    const uint4* input;
    // If this has weights, there is only one row, and the kernel normalizes it itself and ignores `input`.
    Norm norm;
    unsigned rows, chunks;
    // With experts, the rows of each block. A part's weights are then one matrix after another.
    const RowTile* tiles;
    // If this is not 0, every tile is a single row, and this many neighbouring tiles read the same row of `input`.
    Wide tiles_for_row;
};

DEVICE RowTile find_rows(const Projection& projection, unsigned block_rows) {
    if (projection.tiles) return projection.tiles[blockIdx.x];
    return {blockIdx.x * block_rows, min((blockIdx.x + 1) * block_rows, projection.rows), 0};
}

template <typename L>
DEVICE const uint4* tile_weights(const Part& part, unsigned expert, unsigned tile, unsigned chunks) {
    return part.weights + (Wide)(expert * (part.outputs / TILE_OUTPUTS) + tile) * chunks * L::PIECES;
}

// The part for this block's first pass, and which of its groups of `group` outputs the block takes.
DEVICE Part find_part(const Projection& projection, unsigned group, unsigned& index) {
    index = blockIdx.y;
    if (index < divide_up(projection.first.outputs, group)) return projection.first;
    index -= divide_up(projection.first.outputs, group);
    if (index < divide_up(projection.second.outputs, group)) return projection.second;
    index -= divide_up(projection.second.outputs, group);
    if (index < divide_up(projection.third.outputs, group)) return projection.third;
    index -= divide_up(projection.third.outputs, group);
    return projection.fourth;
}

template <Action VALUE> struct Constant { static constexpr Action ACTION = VALUE; };

template <typename Body> DEVICE void with_action(Action action, Body body) {
    switch (action) {
    case STORE: return body(Constant<STORE>());
    case ADD: return body(Constant<ADD>());
    case ACTIVATE: return body(Constant<ACTIVATE>());
    case GATE: return body(Constant<GATE>());
    default: return body(Constant<ADD_GATED>());
    }
}

// Loads what a sum is combined with. It is separate from `finish`, so that many such loads can be in flight.
template <Action ACTION> DEVICE float fetch(const Part& part, unsigned row, Wide output) {
    Wide index = (Wide)row * part.stride + output;
    if (ACTION == GATE) return from_half(((const Half*)part.output)[index]);
    if (ACTION == ACTIVATE) return 0.0f;
    float bias = part.bias ? part.bias[output] : 0.0f;
    return ACTION == STORE ? bias : ((const float*)part.output)[index] + bias;
}

template <Action ACTION> DEVICE void finish(const Part& part, unsigned row, Wide output, float sum, float fetched) {
    Wide index = (Wide)row * part.stride + output;
    if (ACTION == ACTIVATE) ((Half*)part.output)[index] = to_half(silu(sum));
    else if (ACTION == GATE) ((Half*)part.output)[index] = to_half(fetched * sum * (1.0f / GATED_SCALE));
    else ((float*)part.output)[index] = fetched + (ACTION == ADD_GATED ? sum * GATED_SCALE : sum);
}

// Adds half a chunk: two operands of weights, times the 8 inputs that the lane has for them.
DEVICE void multiply_half_chunk(float (&sums)[4], const Pair (&weights)[2][4], uint4 inputs) {
    multiply_tiles(sums, weights[0], inputs.x, inputs.y);
    multiply_tiles(sums, weights[1], inputs.z, inputs.w);
}

// ---- Few rows: a block has one tile of outputs and 8 GROUPS rows, and weights go straight to registers. ----

template <typename L, int GROUPS>
DEVICE void sum_slice(float (&sums)[GROUPS][4], const uint4* tile, const uint4* input, unsigned rows, unsigned chunks) {
    // Chunks loaded before any is used: about 4 kB for each warp.
    constexpr unsigned DEPTH = L::LOW_BITS == 16 ? 2 : 4;
    unsigned length = divide_up(chunks, SLICES), end = min(chunks, (warp() + 1) * length);
    for (unsigned start = warp() * length; start < end; start += DEPTH) {
        LaneWeights<L> weights[DEPTH];
#pragma unroll
        for (unsigned ahead = 0; ahead < DEPTH; ahead++) {
            weights[ahead].load(tile + min(start + ahead, end - 1) * L::PIECES, lane());
        }
        start_all_loads();
#pragma unroll
        for (unsigned half = 0; half < 2 * DEPTH; half++) {
            if (start + half / 2 >= end) break;
            Pair operands[2][4];
            weights[half / 2].unpack(operands[0], half % 2 * 2);
            weights[half / 2].unpack(operands[1], half % 2 * 2 + 1);
#pragma unroll
            for (unsigned group = 0; group < GROUPS; group++) {
                // Padded rows repeat the last one, and their sums are dropped.
                unsigned row = min(8 * group + lane() / 4, rows - 1);
                uint4 inputs = input[(row * chunks + start + half / 2) * 8 + lane() % 4 * 2 + half % 2];
                multiply_half_chunk(sums[group], operands, inputs);
            }
        }
    }
}

template <int GROUPS> DEVICE void project_few(const Projection& projection) {
    constexpr unsigned SUMS = 8 * GROUPS * TILE_OUTPUTS;
    float* slice_sums = (float*)shared_memory();
    const RowTile own = find_rows(projection, 8 * GROUPS);
    unsigned tile, chunks = projection.chunks, first_row = own.first, rows = own.end - own.first;
    if (rows == 0) return;
    Part part = find_part(projection, TILE_OUTPUTS, tile);
    unsigned input_row = first_row / max(1u, (unsigned)projection.tiles_for_row);
    const uint4* input = projection.input + (Wide)input_row * chunks * 8;
    // A single row is copied to shared memory first. Otherwise each of its chunks would wait for the L2 cache in turn,
    // with no weights in flight.
    if (GROUPS == 1 && projection.tiles_for_row > 0 && chunks <= WIDEST_SHARED_ROW / CHUNK_COLUMNS) {
        // Keeps the memory bus busy until the row is there.
        with_layout(part.layout, [&](auto layout) {
            unsigned piece = warp() * divide_up(chunks, SLICES) * layout.PIECES + 8 * lane();
            const uint4* weights = tile_weights<decltype(layout)>(part, own.expert, tile, chunks);
            if (piece < chunks * layout.PIECES) prefetch(weights + piece);
        });
        float* warp_sums = slice_sums + SLICES * SUMS;
        uint4* row = (uint4*)(warp_sums + SLICES);
        if (projection.norm.weights) {
            normalize_row(projection.norm, 0, (Half*)row, warp_sums);
        } else {
            for (unsigned piece = threadIdx.x; piece < 8 * chunks; piece += PROJECT_THREADS) {
                start_copy(row + piece, input + piece, true);
            }
            group_copies();
            finish_copies<0>();
        }
        input = row;
        __syncthreads();
    }
    while (true) {
        float sums[GROUPS][4] = {};
        with_layout(part.layout, [&](auto layout) {
            const uint4* weights = tile_weights<decltype(layout)>(part, own.expert, tile, chunks);
            sum_slice<decltype(layout)>(sums, weights, input, rows, chunks);
        });
#pragma unroll
        for (unsigned index = 0; index < 4 * GROUPS; index++) {
            unsigned row = index / 4 * 8 + lane() % 4 * 2 + index % 2, output = lane() / 4 + index % 4 / 2 * 8;
            if (row < rows) slice_sums[warp() * SUMS + row * TILE_OUTPUTS + output] = sums[index / 4][index % 4];
        }
        __syncthreads();
        for (unsigned index = threadIdx.x; index < rows * TILE_OUTPUTS; index += PROJECT_THREADS) {
            unsigned row = first_row + index / TILE_OUTPUTS, output = tile * TILE_OUTPUTS + index % TILE_OUTPUTS;
            if (output >= part.outputs) continue;
            float total = 0.0f;
#pragma unroll
            for (unsigned slice = 0; slice < SLICES; slice++) total += slice_sums[slice * SUMS + index];
            with_action(part.action, [&](auto constant) {
                constexpr Action ACTION = decltype(constant)::ACTION;
                finish<ACTION>(part, row, output, total, fetch<ACTION>(part, row, output));
            });
        }
        if (part.action != ACTIVATE) return;
        part = projection.second;
        __syncthreads();
    }
}

KERNEL(PROJECT_THREADS, 3) project_8(Projection projection) { project_few<1>(projection); }
KERNEL(PROJECT_THREADS, 2) project_32(Projection projection) { project_few<4>(projection); }

// ---- Many rows: a block has 128 outputs of 128 rows, and a warp 32 outputs of 64 rows. ----
// A warp could not be given more: it holds each sum twice, for the slice and in total, in 128 of its registers.

constexpr unsigned BLOCK_TILES = 8, BLOCK_ROWS = 128, WARP_TILES = 2, WARP_GROUPS = 8;
constexpr unsigned INPUT_PIECES = BLOCK_ROWS * 8, STAGE_PIECES = INPUT_PIECES + BLOCK_TILES * 128;
// As many as fit: 64 kB on Turing, and 99 kB on the smallest of the later GPUs.
constexpr unsigned STAGES = __CUDA_ARCH__ < 800 ? 2 : 3;

typedef float WarpSums[WARP_TILES][WARP_GROUPS][4];

// Odd rows swap neighbouring pieces, so that the 8 lanes that are served together read different banks.
DEVICE unsigned input_index(unsigned row, unsigned piece) { return row * 8 + (piece ^ row % 2); }

template <typename L>
DEVICE void start_stage(const Projection& projection, RowTile own, const uint4* weights, unsigned chunk) {
    if (chunk < projection.chunks) {
        uint4* stage = (uint4*)shared_memory() + chunk % STAGES * STAGE_PIECES;
#pragma unroll
        for (unsigned pass = 0; pass < INPUT_PIECES / PROJECT_THREADS; pass++) {
            unsigned row = pass * (PROJECT_THREADS / 8) + threadIdx.x / 8, piece = threadIdx.x % 8;
            unsigned source = min(own.first + row, own.end - 1);
            const uint4* from = projection.input + ((Wide)source * projection.chunks + chunk) * 8 + piece;
            start_copy(stage + input_index(row, piece), from, true);
        }
        const uint4* from = weights + chunk * L::PIECES;
#pragma unroll
        for (unsigned start = 0; start < L::PIECES; start += 32) {
            unsigned piece = start + lane();
            if (piece < L::PIECES) start_copy(stage + INPUT_PIECES + warp() * L::PIECES + piece, from + piece, true);
        }
    }
    group_copies();
}

template <typename L> DEVICE void multiply_stage(WarpSums& sums, const uint4* stage) {
    LaneWeights<L> weights[WARP_TILES];
#pragma unroll
    for (unsigned tile = 0; tile < WARP_TILES; tile++) {
        weights[tile].load(stage + INPUT_PIECES + (warp() % 4 * WARP_TILES + tile) * L::PIECES, lane());
    }
#pragma unroll
    for (unsigned half = 0; half < 2; half++) {
        Pair operands[WARP_TILES][2][4];
#pragma unroll
        for (unsigned index = 0; index < 2 * WARP_TILES; index++) {
            weights[index / 2].unpack(operands[index / 2][index % 2], 2 * half + index % 2);
        }
#pragma unroll
        for (unsigned group = 0; group < WARP_GROUPS; group++) {
            unsigned row = (warp() / 4 * WARP_GROUPS + group) * 8 + lane() / 4;
            uint4 inputs = stage[input_index(row, lane() % 4 * 2 + half)];
            multiply_half_chunk(sums[0][group], operands[0], inputs);
            multiply_half_chunk(sums[1][group], operands[1], inputs);
        }
    }
}

template <typename L>
DEVICE void sum_slices(WarpSums& totals, const Projection& projection, RowTile own, const Part& part, unsigned first) {
    // Each warp copies one tile. Like rows, tiles past the end repeat the last one.
    unsigned copied = min(first + warp(), (part.outputs - 1) / TILE_OUTPUTS);
    const uint4* weights = tile_weights<L>(part, own.expert, copied, projection.chunks);
    unsigned length = divide_up(projection.chunks, SLICES);
#pragma unroll 1
    for (unsigned chunk = 0; chunk < STAGES - 1; chunk++) start_stage<L>(projection, own, weights, chunk);
    for (unsigned start = 0; start < projection.chunks; start += length) {
        WarpSums sums = {};
#pragma unroll 1
        for (unsigned chunk = start; chunk < min(start + length, projection.chunks); chunk++) {
            finish_copies<STAGES - 2>();
            __syncthreads();
            start_stage<L>(projection, own, weights, chunk + STAGES - 1);
            multiply_stage<L>(sums, (const uint4*)shared_memory() + chunk % STAGES * STAGE_PIECES);
        }
#pragma unroll
        for (unsigned index = 0; index < WARP_TILES * WARP_GROUPS * 4; index++) {
            unsigned tile = index / 4 / WARP_GROUPS, group = index / 4 % WARP_GROUPS;
            totals[tile][group][index % 4] += sums[tile][group][index % 4];
        }
    }
}

// A lane's sums for one tile. Both at once would take more registers than there are.
template <Action ACTION>
DEVICE void finish_tile(const float (&totals)[WARP_GROUPS][4], const Part& part, RowTile own, unsigned tile) {
    unsigned first_row = own.first + warp() / 4 * WARP_GROUPS * 8 + lane() % 4 * 2;
    Wide first_output = tile * TILE_OUTPUTS + lane() / 4;
    float fetched[WARP_GROUPS * 4];
#pragma unroll
    for (unsigned turn = 0; turn < 2 * WARP_GROUPS * 4; turn++) {
        unsigned index = turn % (WARP_GROUPS * 4), row = first_row + index / 4 * 8 + index % 2;
        Wide output = first_output + index % 4 / 2 * 8;
        bool exists = row < own.end && output < part.outputs;
        if (turn == index) fetched[index] = exists ? fetch<ACTION>(part, row, output) : 0.0f;
        else if (exists) finish<ACTION>(part, row, output, totals[index / 4][index % 4], fetched[index]);
    }
}

KERNEL(PROJECT_THREADS, 1) project_128(Projection projection) {
    // The rows are looked up wherever they are needed, since no register is left to hold them.
    auto own = [&] { return find_rows(projection, BLOCK_ROWS); };
    if (own().first == own().end) return;
    unsigned index;
    Part part = find_part(projection, BLOCK_TILES * TILE_OUTPUTS, index);
    while (true) {
        WarpSums totals = {};
        with_layout(part.layout, [&](auto layout) {
            sum_slices<decltype(layout)>(totals, projection, own(), part, index * BLOCK_TILES);
        });
        with_action(part.action, [&](auto constant) {
            unsigned first_tile = index * BLOCK_TILES + warp() % 4 * WARP_TILES;
            finish_tile<decltype(constant)::ACTION>(totals[0], part, own(), first_tile);
            finish_tile<decltype(constant)::ACTION>(totals[1], part, own(), first_tile + 1);
        });
        if (part.action != ACTIVATE) return;
        part = projection.second;
        __syncthreads();
    }
}
