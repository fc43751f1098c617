// Paged flash attention with grouped queries.
//
// Positions are cut into spans. Each span's maximum, sum and output start from nothing, and `Fold` joins them from
// left to right. A long run does that as it goes. A short run is split, as in flash decoding: every span gets a thread
// block of its own, and `fold_spans` joins their partial results, with the same bits.
//
// `rope.cu` says how queries and keys are stored.
#include "common.cuh"

constexpr unsigned SPAN = 64;
// Each warp loads 16 tokens of a span, which are always in one block, and computes 16 queries.
constexpr unsigned ATTENTION_THREADS = 128;
constexpr unsigned UNSPLIT = 0xFFFFFFFFu;

// A thread block's work, for each KV head. A run's queries are counted by row, then by head within the group.
struct Task {
    unsigned query_row, output_row, position, table;
    unsigned first_query, queries, first_span, end_span;
    // The index of the run's first partial result, or UNSPLIT, and how many of them each row has room for.
    unsigned partial, partials_in_row;
};

struct SplitRow {
    unsigned query_row, output_row, partial, spans;
};

struct Attention {
    const Task* tasks;
    const SplitRow* split_rows;
    const unsigned* tables;
    const Half* queries;
    const Scale* query_scales;
    // This layer's keys in the first slot, which its values follow, and its keys' scales. `blocks.rs` has the layout.
    const Half* layer;
    const Scale* key_scales;
    // If the output is gated, the first gate among the step's projections. `rope.cu` has their layout.
    const float* gates;
    // For each span and head: the output, the maximum and the sum.
    float* partials;
    Half* output;
    unsigned output_stride, slot_values, block_size, heads, kv_heads, head_width;
};

struct Fold {
    float maximum = minus_infinity(), sum = 0.0f, old_weight = 0.0f, new_weight = 0.0f;

    DEVICE void add_span(float span_maximum, float span_sum) {
        float highest = fmaxf(maximum, span_maximum);
        old_weight = power_of_two(maximum - highest), new_weight = power_of_two(span_maximum - highest);
        maximum = highest, sum = join(sum, span_sum);
    }
    DEVICE float join(float before, float span) const { return fmaf(before, old_weight, span * new_weight); }
    DEVICE float finish(float output) const { return output * (1.0f / sum); }
};

// Where a position's slot starts, in 16-bit values.
DEVICE Wide slot_start(const Attention& attention, unsigned table, unsigned position) {
    Wide block = attention.tables[table + position / attention.block_size];
    return (block * attention.block_size + position % attention.block_size) * attention.slot_values;
}

// A span's keys or values in shared memory. Heads narrower than WIDTH are padded with zeros.
template <int WIDTH> struct SpanTile {
    static constexpr unsigned PIECES = WIDTH / 8;
    uint4* pieces;

    // Swizzled, so that the same piece of 8 neighbouring tokens lies in different banks.
    DEVICE uint4* at(unsigned token, unsigned piece) const { return pieces + token * PIECES + (piece ^ token % 8); }

    // Slots from `end` on are never read, since a recycled block may hold NaN there.
    DEVICE void start_load(const Attention& attention, const Half* head, unsigned table, unsigned span, unsigned end) {
        unsigned first = span * SPAN + 16 * warp();
        const Half* page = head + (first < end ? slot_start(attention, table, first) : 0);
#pragma unroll(WIDTH > 128 ? 1 : __CUDA_ARCH__ < 800 ? 2 : 4)
        for (unsigned index = lane(); index < 16 * PIECES; index += 32) {
            unsigned token = index / PIECES, piece = index % PIECES;
            bool present = first + token < end && 8 * piece < attention.head_width;
            const Half* from = present ? page + (Wide)token * attention.slot_values + 8 * piece : head;
            start_copy(at(16 * warp() + token, piece), (const uint4*)from, present);
        }
        group_copies();
    }
};

// One of a lane's two queries. Those past the task's last repeat it, and their results are dropped.
struct Query {
    unsigned row, head, position;
    bool exists;
    // Its index among all queries of the step.
    unsigned index;
};

DEVICE Query find_query(const Attention& attention, const Task& task, unsigned which) {
    unsigned index = 16 * warp() + lane() / 4 + 8 * which, query = task.first_query + min(index, task.queries - 1);
    unsigned group_size = attention.heads / attention.kv_heads;
    unsigned row = query / group_size, head = blockIdx.y * group_size + query % group_size;
    return {row, head, task.position + row, index < task.queries, (task.query_row + row) * attention.heads + head};
}

// 32 channels of a warp's 16 queries, as two operands.
struct QueryBytes {
    unsigned high[4], low[4];

    DEVICE void load(const Attention& attention, const Query (&queries)[2], unsigned step) {
        const unsigned* words = (const unsigned*)attention.queries;
        bool present = 32 * step < attention.head_width;
#pragma unroll
        for (unsigned index = 0; index < 4; index++) {
            unsigned head = queries[index % 2].index * (attention.head_width / 2);
            unsigned word = head + 16 * step + index / 2 * 4 + lane() % 4;
            high[index] = present ? words[word] : 0, low[index] = present ? words[word + 8] : 0;
        }
    }

    // Adds their products with 8 keys, divided by 256. Even the widest head then stays within 31 bits.
    DEVICE void add_products(int (&sums)[4], const unsigned (&key)[4]) const {
        int highs[4] = {}, lows[4] = {};
        multiply_byte_tiles(highs, high, key[0], key[1]);
        multiply_byte_tiles(sums, high, key[2], key[3]);
        multiply_byte_tiles(lows, low, key[2], key[3]);
        multiply_byte_tiles(sums, low, key[0], key[1]);
#pragma unroll
        for (unsigned index = 0; index < 4; index++) sums[index] += highs[index] * 256 + (lows[index] >> 8);
    }
};

// The scales of a span's keys 2 * lane and the next, in one word. Turing's shared memory has no room for them.
DEVICE unsigned load_key_scales(const Attention& attention, unsigned table, unsigned span, unsigned end) {
    unsigned position = span * SPAN + 2 * lane();
    if (position >= end) return 0;
    const Scale* scale = attention.key_scales + slot_start(attention, table, position) + blockIdx.y;
    return scale[0] | (position + 1 < end ? (unsigned)scale[attention.slot_values] << 16 : 0);
}

DEVICE void scale_by_keys(float (&scores)[SPAN / 8][4], const int (&products)[SPAN / 8][4], unsigned key_scales) {
#pragma unroll
    for (unsigned eight = 0; eight < SPAN / 8; eight++) {
        unsigned two = __shfl_sync(WHOLE_WARP, key_scales, 4 * eight + lane() % 4);
#pragma unroll
        for (unsigned index = 0; index < 4; index++) {
            scores[eight][index] = (float)products[eight][index] * from_scale(index % 2 ? two >> 16 : two);
        }
    }
}

// Turns one query's scores into weights, and gives their maximum and sum. The maximum drops a NaN; the sum keeps it.
DEVICE float2 weigh(float (&scores)[SPAN / 8][4], unsigned which, unsigned visible, float scale) {
    float maximum = minus_infinity(), sum = 0.0f;
#pragma unroll
    for (unsigned index = 0; index < SPAN / 4; index++) {
        float& score = scores[index / 2][2 * which + index % 2];
        score = index / 2 * 8 + lane() % 4 * 2 + index % 2 < visible ? score * scale : minus_infinity();
        maximum = fmaxf(maximum, score);
    }
    maximum = fmaxf(maximum, __shfl_xor_sync(WHOLE_WARP, maximum, 1));
    maximum = fmaxf(maximum, __shfl_xor_sync(WHOLE_WARP, maximum, 2));
#pragma unroll
    for (unsigned index = 0; index < SPAN / 4; index++) {
        float& score = scores[index / 2][2 * which + index % 2];
        score = power_of_two(score - maximum);
        sum += score;
    }
    return {maximum, sum_over_lanes<4>(sum)};
}

DEVICE unsigned partial_offset(const Attention& attention, unsigned partial, unsigned head) {
    return (partial * attention.heads + head) * (attention.head_width + 2);
}

DEVICE Half* find_output(const Attention& attention, unsigned row, unsigned head) {
    return attention.output + (Wide)row * attention.output_stride + head * attention.head_width;
}

// What a head's output is multiplied by the sigmoid of. There must be gates.
DEVICE const float* find_gates(const Attention& attention, Wide query_row, unsigned head) {
    return attention.gates + (query_row * (attention.heads + attention.kv_heads) + head) * 2 * attention.head_width;
}

template <int WIDTH> DEVICE void attend(const Attention& attention) {
    constexpr unsigned STEPS = WIDTH / 16, KEY_STEPS = WIDTH / 32;
    // The widest heads have no registers to spare for their queries, and Turing's copies go through registers too.
    constexpr bool KEEPS_QUERIES = WIDTH <= (__CUDA_ARCH__ < 800 ? 64 : 128);
    const Task task = attention.tasks[blockIdx.x];
    if (task.queries == 0) return;
    const unsigned group_size = attention.heads / attention.kv_heads, width = attention.head_width;
    const unsigned end = task.position + (task.first_query + task.queries - 1) / group_size + 1;
    const bool computes = 16 * warp() < task.queries, split = task.partial != UNSPLIT;
    const float scale = 256.0f * LOG2_E / sqrtf((float)width);
    const Query queries[2] = {find_query(attention, task, 0), find_query(attention, task, 1)};
    const Half* key_head = attention.layer + blockIdx.y * width;
    SpanTile<WIDTH> keys = {(uint4*)shared_memory()}, values = {keys.pieces + SPAN * keys.PIECES};

    keys.start_load(attention, key_head, task.table, task.first_span, end);
    QueryBytes kept_queries[KEY_STEPS];
#pragma unroll
    for (unsigned step = 0; step < KEY_STEPS; step++) {
        if (KEEPS_QUERIES) kept_queries[step].load(attention, queries, step);
    }
    // A split task has one span, and so one partial result for each query.
    float2* const partials = (float2*)attention.partials;
    auto partial_start = [&](unsigned which, unsigned span) {
        unsigned partial = task.partial + queries[which].row * task.partials_in_row + span;
        return partial_offset(attention, partial, queries[which].head) / 2;
    };
    Fold folds[2];
    float outputs[2 * STEPS][4] = {};
    for (unsigned span = task.first_span; span < task.end_span; span++) {
        // Values arrive while scores are computed, and the next keys while values are summed.
        values.start_load(attention, key_head + attention.kv_heads * width, task.table, span, end);
        const unsigned key_scales = computes ? load_key_scales(attention, task.table, span, end) : 0;
        finish_copies<1>();
        __syncthreads();
        Pair weights[SPAN / 16][4];
        bool sees[2];
        if (computes) {
            int products[SPAN / 8][4] = {};
#pragma unroll(KEEPS_QUERIES ? KEY_STEPS : 1)
            for (unsigned step = 0; step < KEY_STEPS; step++) {
                QueryBytes& query = kept_queries[KEEPS_QUERIES ? step : 0];
                if (!KEEPS_QUERIES) query.load(attention, queries, step);
#pragma unroll
                for (unsigned eight = 0; eight < SPAN / 8; eight++) {
                    unsigned key[4];
                    load_matrices(key, keys.at(8 * eight + lane() % 8, 4 * step + lane() / 8));
                    query.add_products(products[eight], key);
                }
            }
            float scores[SPAN / 8][4];
            scale_by_keys(scores, products, key_scales);
#pragma unroll
            for (unsigned which = 0; which < 2; which++) {
                const Query& query = queries[which];
                sees[which] = query.exists && query.position >= span * SPAN;
                unsigned visible = query.position + 1 - min(query.position, span * SPAN);
                float2 summary = weigh(scores, which, visible, scale * from_scale(attention.query_scales[query.index]));
                if (sees[which] && split && lane() % 4 == 0) partials[partial_start(which, span) + width / 2] = summary;
                if (sees[which]) folds[which].add_span(summary.x, summary.y);
            }
#pragma unroll
            for (unsigned index = 0; index < SPAN / 4; index++) {
                const float* two = scores[index / 2] + index % 2 * 2;
                weights[index / 4][index % 4] = to_pair(two[0], two[1]);
            }
        }
        finish_copies<0>();
        __syncthreads();
        if (span + 1 < task.end_span) keys.start_load(attention, key_head, task.table, span + 1, end);
        if (computes) {
#pragma unroll
            for (unsigned step = 0; step < STEPS; step++) {
                float sums[2][4] = {};
#pragma unroll
                for (unsigned page = 0; page < SPAN / 16; page++) {
                    Pair value[4];
                    load_matrices_transposed(value, values.at(16 * page + lane() % 16, 2 * step + lane() / 16));
                    multiply_tiles(sums[0], weights[page], value[0], value[1]);
                    multiply_tiles(sums[1], weights[page], value[2], value[3]);
                }
#pragma unroll
                for (unsigned index = 0; index < 4; index++) {
                    unsigned eight = 2 * step + index / 2, which = index % 2;
                    float2 two = {sums[index / 2][2 * which], sums[index / 2][2 * which + 1]};
                    float2* partial = partials + partial_start(which, span) + lane() % 4;
                    if (sees[which] && split && 8 * eight < width) partial[4 * eight] = two;
                    float* output = outputs[eight] + 2 * which;
                    if (sees[which]) output[0] = folds[which].join(output[0], two.x);
                    if (sees[which]) output[1] = folds[which].join(output[1], two.y);
                }
            }
        }
        __syncthreads();
    }
#pragma unroll
    for (unsigned which = 0; which < 2; which++) {
        if (split || !queries[which].exists) continue;
        const Query& query = queries[which];
        Pair* pairs = (Pair*)find_output(attention, task.output_row + query.row, query.head) + lane() % 4;
        const float2* gates = (const float2*)find_gates(attention, task.query_row + query.row, query.head) + lane() % 4;
        // Gates are loaded a group at a time, since no load may pass a store that could alias it.
        constexpr unsigned GROUP = 4;
#pragma unroll
        for (unsigned start = 0; start < 2 * STEPS; start += GROUP) {
            if (8 * start >= width) break;
            float2 loaded[GROUP];
#pragma unroll
            for (unsigned ahead = 0; ahead < GROUP; ahead++) {
                loaded[ahead] = attention.gates ? gates[4 * (start + ahead)] : float2{};
            }
#pragma unroll
            for (unsigned ahead = 0; ahead < GROUP; ahead++) {
                const float* sums = outputs[start + ahead] + 2 * which;
                float2 two = {folds[which].finish(sums[0]), folds[which].finish(sums[1])};
                if (attention.gates) two.x *= sigmoid(loaded[ahead].x), two.y *= sigmoid(loaded[ahead].y);
                pairs[4 * (start + ahead)] = to_pair(two.x, two.y);
            }
        }
    }
}

KERNEL(ATTENTION_THREADS, 2) attend_64(Attention attention) { attend<64>(attention); }
KERNEL(ATTENTION_THREADS, 2) attend_128(Attention attention) { attend<128>(attention); }
KERNEL(ATTENTION_THREADS, 2) attend_256(Attention attention) { attend<256>(attention); }

// A block for each split row and head, with a thread for each channel.
KERNEL(256, 1) fold_spans(Attention attention) {
    // Spans loaded before any is folded, since the fold itself is a chain.
    constexpr unsigned DEPTH = 16;
    if (threadIdx.x >= attention.head_width) return;
    const SplitRow row = attention.split_rows[blockIdx.x];
    const float gate = attention.gates ? sigmoid(find_gates(attention, row.query_row, blockIdx.y)[threadIdx.x]) : 1.0f;
    Fold fold;
    float output = 0.0f;
    for (unsigned start = 0; start < row.spans; start += DEPTH) {
        float2 summaries[DEPTH];
        float outputs[DEPTH];
#pragma unroll
        for (unsigned ahead = 0; ahead < DEPTH; ahead++) {
            unsigned span = min(start + ahead, row.spans - 1);
            const float* partial = attention.partials + partial_offset(attention, row.partial + span, blockIdx.y);
            summaries[ahead] = *(const float2*)(partial + attention.head_width), outputs[ahead] = partial[threadIdx.x];
        }
        start_all_loads();
#pragma unroll
        for (unsigned ahead = 0; ahead < DEPTH; ahead++) {
            if (start + ahead >= row.spans) break;
            fold.add_span(summaries[ahead].x, summaries[ahead].y);
            output = fold.join(output, outputs[ahead]);
        }
    }
    find_output(attention, row.output_row, blockIdx.y)[threadIdx.x] = to_half(fold.finish(output) * gate);
}
