// Gated DeltaNet, in three kernels: the convolution, the recurrence, and the gated norm of its output.
//
// The recurrence goes token by token in prefill as in decode, so a state has the same bits wherever a run ends. The
// other two kernels take all rows at once.
//
// A state slot has, for each layer, the convolution's window (the last three tokens' projections, oldest first) and
// then the heads' matrices. A matrix has a column for each value channel, and a column a float for each key channel.
#include "head.cuh"

constexpr unsigned TAPS = 4, WIDEST_DELTA_HEAD = 128;
constexpr unsigned NONE = 0xFFFFFFFFu;

struct StateWrite {
    unsigned tokens, slot;
};

struct DeltaRun {
    // `read` is a state slot, or NONE for the zero state.
    unsigned first_row, rows, read, first_write, end_write;
};

struct DeltaRow {
    // Its row of `projections`, and how many tokens of its run come before it.
    unsigned source, earlier;
    // Its run's state slot, and the writes that want the state after this row.
    unsigned read, first_write, end_write;
    // Its row of `replay_inputs`, or NONE.
    unsigned replay_row;
};

struct Delta {
    const DeltaRun* runs;
    const DeltaRow* rows;
    const StateWrite* writes;
    // For each row: the convolution's channels, each value head's alpha, each one's beta, and the output's gates.
    const float* projections;
    // Copies of those rows without the output's gates. A replay takes them as its `projections`.
    float* replay_inputs;
    const float* taps;
    const float* alpha_biases;
    const float* decay_rates;
    const float* head_norm;
    // For each row: queries, keys and values, then 4 floats for each value head that start with its decay and strength.
    float* convolved;
    float* outputs;
    Half* gated;
    // This layer's part of the first state slot.
    float* states;
    unsigned* not_finite;
    Wide state_values;
    unsigned projection_stride, gated_stride, key_heads, value_heads, head_width;
    // Whether value heads go with key heads 0, 1, 0, 1. Otherwise they go with 0, 0, 1, 1.
    unsigned tiled;
    float epsilon;
    unsigned padding;

    DEVICE unsigned key_width() const { return key_heads * head_width; }
    DEVICE unsigned value_width() const { return value_heads * head_width; }
    DEVICE unsigned channels() const { return 2 * key_width() + value_width(); }
    DEVICE unsigned replay_stride() const { return channels() + 2 * value_heads; }
    DEVICE float* convolved_row(Wide row) const { return convolved + row * (channels() + 4 * value_heads); }
    DEVICE float* window(unsigned slot) const { return states + slot * state_values; }
    DEVICE float* matrices(unsigned slot) const { return window(slot) + (TAPS - 1) * channels(); }
};

typedef HeadPart<WIDEST_DELTA_HEAD> DeltaHead;

// ---- The convolution: a warp for each head of queries, keys or values in a row. ----

// log(1 + exp(value)). The GPU's own logarithm is too coarse near 1, which is where heads with a long memory are.
DEVICE float softplus(float value) {
    float small = power_of_two(fabsf(value) * -LOG2_E), ratio = small / (2.0f + small), series = 0.0f;
    // log(1 + small) is 2 * atanh(ratio), and the ratio is at most 1/3.
#pragma unroll
    for (int power = 15; power > 0; power -= 2) series = fmaf(series, ratio * ratio, 2.0f / power);
    return fmaf(series, ratio, fmaxf(value, 0.0f));
}

// `DeltaGates` in the backend crate has the formula.
DEVICE float4 delta_gates(float rate, float alpha, float beta) {
    float decay = power_of_two(rate * softplus(alpha) * LOG2_E);
    return {is_finite(rate + alpha) ? decay : not_a_number(), sigmoid(beta), 0.0f, 0.0f};
}

KERNEL(HEAD_THREADS, 1) convolve(Delta delta) {
    constexpr float LENGTH_EPSILON = 1e-6f;
    const unsigned head = head_of_warp(), width = delta.head_width, first = head * width, channels = delta.channels();
    if (first >= channels) return;
    const DeltaRow row = delta.rows[blockIdx.x];
    const float* own = delta.projections + (Wide)row.source * delta.projection_stride;
    DeltaHead inputs[TAPS], taps[TAPS], part = {};
#pragma unroll
    for (unsigned tap = 0; tap < TAPS; tap++) {
        unsigned back = TAPS - 1 - tap;
        bool in_run = back <= row.earlier;
        const float* token = in_run ? own - (Wide)back * delta.projection_stride
                                    : delta.window(row.read) + (tap + row.earlier) * channels;
        inputs[tap] = DeltaHead::load(token + first, in_run || row.read != NONE ? width : 0);
        taps[tap] = DeltaHead::load(delta.taps + tap * channels + first, width);
    }
#pragma unroll
    for (unsigned index = 0; index < DeltaHead::COUNT; index++) {
#pragma unroll
        for (unsigned tap = 0; tap < TAPS; tap++) part[index] = fmaf(inputs[tap][index], taps[tap][index], part[index]);
        part[index] = silu(part[index]);
    }

    float* convolved = delta.convolved_row(blockIdx.x);
    float* kept = row.replay_row == NONE ? nullptr : delta.replay_inputs + (Wide)row.replay_row * delta.replay_stride();
    if (head < 2 * delta.key_heads) {
        float squares = part.sum_of_squares() + LENGTH_EPSILON;
        float scale = inverse_root(head < delta.key_heads ? squares * (float)width : squares);
#pragma unroll
        for (unsigned index = 0; index < DeltaHead::COUNT; index++) part[index] *= scale;
    } else if (lane() == 0) {
        unsigned value_head = head - 2 * delta.key_heads, at = channels + value_head;
        float alpha = own[at], beta = own[at + delta.value_heads];
        float4 gates = delta_gates(delta.decay_rates[value_head], alpha + delta.alpha_biases[value_head], beta);
        ((float4*)(convolved + channels))[value_head] = gates;
        if (kept) kept[at] = alpha, kept[at + delta.value_heads] = beta;
    }
    part.store(convolved + first, width);
    if (kept) inputs[TAPS - 1].store(kept + first, width);
    for (unsigned write = row.first_write; write < row.end_write; write++) {
        float* window = delta.window(delta.writes[write].slot) + first;
#pragma unroll
        for (unsigned tap = 1; tap < TAPS; tap++) inputs[tap].store(window + (tap - 1) * channels, width);
    }
}

// ---- The recurrence: a thread block for each run and each strip of 32 columns, which stay in registers. ----
// Eight lanes share two columns. Fewer lanes would leave most of a GPU idle during one prompt, more would lengthen each
// token's chain of shuffles, and with one column the reads of shared memory would set the speed.

constexpr unsigned STRIP_COLUMNS = 32, COLUMN_LANES = 8, COLUMN_PAIRS = STRIP_COLUMNS / 2;
constexpr unsigned RECURRENCE_THREADS = COLUMN_LANES * COLUMN_PAIRS;
// Tokens reach shared memory this many at a time, while the stage before them is computed.
constexpr unsigned STAGE_TOKENS = 8;
static_assert(STAGE_TOKENS == COLUMN_LANES, "each thread adds up one token's outputs for one pair of columns");

// What a strip needs of a token. Heads narrower than the widest are padded with zeros.
struct StagedToken {
    float4 query[WIDEST_DELTA_HEAD / 4], key[WIDEST_DELTA_HEAD / 4];
    float2 values[COLUMN_PAIRS];
    float4 gates;
};

// Starts to copy the stage that begins at the run's token `start`. Each warp takes whole tokens.
DEVICE void stage_tokens(StagedToken* stage, const Delta& delta, const DeltaRun& run, unsigned start) {
    const unsigned column = blockIdx.y * STRIP_COLUMNS, head = column / delta.head_width;
    const unsigned key_head = delta.tiled ? head % delta.key_heads : head / (delta.value_heads / delta.key_heads);
    const bool present = 4 * lane() < delta.head_width, takes_gates = lane() == STRIP_COLUMNS / 4;
    const unsigned query = key_head * delta.head_width + (present ? 4 * lane() : 0);
    const unsigned value = takes_gates ? delta.channels() + 4 * head : 2 * delta.key_width() + column + 4 * lane();
    for (unsigned token = warp(); token < STAGE_TOKENS && start + token < run.rows; token += RECURRENCE_THREADS / 32) {
        const float* row = delta.convolved_row(run.first_row + start + token);
        start_copy((uint4*)stage[token].query + lane(), (const uint4*)(row + query), present);
        start_copy((uint4*)stage[token].key + lane(), (const uint4*)(row + delta.key_width() + query), present);
        uint4* piece = takes_gates ? (uint4*)&stage[token].gates : (uint4*)stage[token].values + lane();
        if (lane() <= STRIP_COLUMNS / 4) start_copy(piece, (const uint4*)(row + value), true);
    }
    group_copies();
}

DEVICE float4 multiply_add(float4 left, float4 right, float4 addend) {
    return {fmaf(left.x, right.x, addend.x), fmaf(left.y, right.y, addend.y), fmaf(left.z, right.z, addend.z),
            fmaf(left.w, right.w, addend.w)};
}

// One lane's share of its two columns: every eighth group of four key channels.
struct Columns {
    static constexpr unsigned FOURS = WIDEST_DELTA_HEAD / 4 / COLUMN_LANES;
    float4 fours[2][FOURS];

    // Calls `action` with each group that the head has, and its address in a state slot.
    template <typename Action> DEVICE void each_in_slot(const Delta& delta, unsigned slot, Action action) {
        unsigned column = blockIdx.y * STRIP_COLUMNS + threadIdx.x / COLUMN_LANES * 2;
        float4* first = (float4*)(delta.matrices(slot) + column * delta.head_width) + lane() % COLUMN_LANES;
#pragma unroll
        for (unsigned index = 0; index < 2 * FOURS; index++) {
            unsigned which = index / FOURS, four = index % FOURS;
            float4* address = first + which * delta.head_width / 4 + four * COLUMN_LANES;
            if (4 * COLUMN_LANES * four < delta.head_width) action(fours[which][four], address);
        }
    }

    static DEVICE float dot(const float4 (&left)[FOURS], const float4 (&right)[FOURS]) {
        float4 sums = {};
#pragma unroll
        for (unsigned four = 0; four < FOURS; four++) sums = multiply_add(left[four], right[four], sums);
        return (sums.x + sums.y) + (sums.z + sums.w);
    }

    // Adds a token, and returns this lane's terms of the two columns' outputs.
    DEVICE float2 advance(const StagedToken& token) {
        float4 key[FOURS], query[FOURS];
#pragma unroll
        for (unsigned four = 0; four < FOURS; four++) {
            unsigned index = four * COLUMN_LANES + lane() % COLUMN_LANES;
            key[four] = token.key[index], query[four] = token.query[index];
        }
        const float2 values = token.values[threadIdx.x / COLUMN_LANES];
        const float decay = token.gates.x, strength = token.gates.y;
        // The decay is applied to the sum, so that the state's own decay is computed while the shuffles take place.
        float recalled[2] = {dot(fours[0], key), dot(fours[1], key)};
#pragma unroll
        for (int distance = 1; distance < COLUMN_LANES; distance *= 2) {
            recalled[0] += __shfl_xor_sync(WHOLE_WARP, recalled[0], distance);
            recalled[1] += __shfl_xor_sync(WHOLE_WARP, recalled[1], distance);
        }
#pragma unroll
        for (unsigned which = 0; which < 2; which++) {
            float change = strength * fmaf(-decay, recalled[which], which ? values.y : values.x);
#pragma unroll
            for (unsigned four = 0; four < FOURS; four++) {
                float4 old = fours[which][four], decayed = {old.x * decay, old.y * decay, old.z * decay, old.w * decay};
                fours[which][four] = multiply_add(key[four], {change, change, change, change}, decayed);
            }
        }
        return {dot(fours[0], query), dot(fours[1], query)};
    }
};

// Where a stage keeps one lane's terms of the outputs. Swizzled, so that neither writes nor reads share a bank.
DEVICE unsigned term_index(unsigned token, unsigned pair, unsigned column_lane) {
    return (token * COLUMN_LANES + column_lane) * COLUMN_PAIRS + (pair ^ 2 * column_lane);
}

// The next token does not depend on the outputs, so they are added up once for each stage and take no shuffles.
DEVICE void add_terms(const float2* terms, const Delta& delta, unsigned first_row, unsigned tokens) {
    const unsigned token = threadIdx.x / COLUMN_PAIRS, pair = threadIdx.x % COLUMN_PAIRS;
    if (token >= tokens) return;
    float2 sums = {};
#pragma unroll
    for (unsigned column_lane = 0; column_lane < COLUMN_LANES; column_lane++) {
        float2 two = terms[term_index(token, pair, column_lane)];
        sums.x += two.x, sums.y += two.y;
    }
    float* row = delta.outputs + (Wide)(first_row + token) * delta.value_width();
    ((float2*)row)[blockIdx.y * COLUMN_PAIRS + pair] = sums;
}

KERNEL(RECURRENCE_THREADS, 3) recur(Delta delta) {
    const DeltaRun run = delta.runs[blockIdx.x];
    StagedToken* const stages = (StagedToken*)shared_memory();
    float2* const terms = (float2*)(stages + 2 * STAGE_TOKENS);
    auto own_terms = [&](unsigned token) {
        return terms + term_index(token, threadIdx.x / COLUMN_LANES, lane() % COLUMN_LANES);
    };
    auto write_at = [&](unsigned index) { return index < run.end_write ? delta.writes[index] : StateWrite{NONE, 0}; };
    Columns columns = {};
    if (run.read != NONE) columns.each_in_slot(delta, run.read, [](float4& four, float4* stored) { four = *stored; });
    unsigned write_index = run.first_write;
    StateWrite write = write_at(write_index);
    stage_tokens(stages, delta, run, 0);
    for (unsigned start = 0; start < run.rows; start += STAGE_TOKENS) {
        finish_copies<0>();
        __syncthreads();
        stage_tokens(stages + (start + STAGE_TOKENS) % (2 * STAGE_TOKENS), delta, run, start + STAGE_TOKENS);
        const StagedToken* stage = stages + start % (2 * STAGE_TOKENS);
        const unsigned tokens = min(STAGE_TOKENS, run.rows - start);
        if (tokens == STAGE_TOKENS && write.tokens > start + STAGE_TOKENS) {
            // With no branch or store between tokens, the compiler overlaps each with the next.
            float2 outputs[STAGE_TOKENS];
#pragma unroll
            for (unsigned token = 0; token < STAGE_TOKENS; token++) outputs[token] = columns.advance(stage[token]);
#pragma unroll
            for (unsigned token = 0; token < STAGE_TOKENS; token++) *own_terms(token) = outputs[token];
        } else {
#pragma unroll 1
            for (unsigned token = 0; token < tokens; token++) {
                *own_terms(token) = columns.advance(stage[token]);
                for (; write.tokens == start + token + 1; write = write_at(++write_index)) {
                    columns.each_in_slot(delta, write.slot, [](float4& four, float4* stored) { *stored = four; });
                }
            }
        }
        __syncthreads();
        add_terms(terms, delta, run.first_row + start, tokens);
    }
}

// ---- The gated norm: a warp for each value head in a row. ----

KERNEL(HEAD_THREADS, 1) gate_outputs(Delta delta) {
    const Wide row = blockIdx.x;
    const unsigned width = delta.head_width, first = head_of_warp() * width;
    if (first >= delta.value_width()) return;
    const float* gate_row = delta.projections + row * delta.projection_stride + delta.replay_stride();
    DeltaHead part = DeltaHead::load(delta.outputs + row * delta.value_width() + first, width);
    DeltaHead weights = DeltaHead::load(delta.head_norm, width), gates = DeltaHead::load(gate_row + first, width);
    // Every value of the state is a factor in some output, so a state that is not finite shows here.
    if (!is_finite(part.largest_magnitude()) && lane() == 0) delta.not_finite[row] = 1;
    part.scale(inverse_root_mean(part.sum_of_squares(), width, delta.epsilon), weights);
#pragma unroll
    for (unsigned index = 0; index < DeltaHead::COUNT; index++) part[index] *= silu(gates[index]);
    part.store_halves(delta.gated + row * delta.gated_stride + first, width);
}
