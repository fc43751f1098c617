// From a token's projections to what attention reads: head norms, rope, and rounding to 16 bits.
//
// Values are stored as halves. Queries and keys are 16-bit integers with a scale for each head, because halves are too
// coarse for them: in Qwen2.5-1.5B a query times a key reaches 153,000, and a difference of 10 matters. Each 32
// channels are stored as 32 high bytes, then 32 low bytes, which are the operands of the 8-bit tensor cores.
#include "head.cuh"

// A channel is 256 * high + low, and both bytes are signed.
constexpr float LARGEST_INTEGER = 127.0f * 256.0f;

typedef HeadPart<256> AttentionHead;

struct Rotation {
    // For each row: its queries, keys and values.
    const float* projections;
    // For each row: its cosines, then its sines.
    const float* turns;
    const unsigned* slots;
    const float* query_norm;
    const float* key_norm;
    Half* queries;
    Scale* query_scales;
    // These two are as in `Attention`.
    Half* layer;
    Scale* key_scales;
    unsigned* not_finite;
    unsigned slot_values, heads, kv_heads, head_width, rope_width;
    // From one query of `projections` to the next: two heads if each query is followed by its gate.
    unsigned query_stride;
    // How many zeros follow this layer's key scales. They fill the slot, which would otherwise export stale bytes.
    unsigned slot_padding;
    float epsilon;
};

// Loads a query or a key, normalizes it if there are `weights`, and rotates it.
DEVICE AttentionHead load_rotated(const Rotation& rotation, const float* head, const float* weights) {
    const unsigned width = rotation.head_width, pairs = rotation.rope_width / 2;
    const float* turns = rotation.turns + (Wide)blockIdx.x * rotation.rope_width;
    AttentionHead part = AttentionHead::load(head, width), partners, cosines, sines;
    AttentionHead own_weights = AttentionHead::load(weights, weights ? width : 0), partner_weights;
#pragma unroll
    for (unsigned index = 0; index < AttentionHead::COUNT; index++) {
        unsigned channel = 32 * index + lane(), pair = channel < pairs ? channel : channel - pairs;
        unsigned partner = channel < pairs ? channel + pairs : pair;
        bool turned = channel < rotation.rope_width;
        partners[index] = turned ? head[partner] : 0.0f;
        partner_weights[index] = turned && weights ? weights[partner] : 0.0f;
        cosines[index] = turned ? turns[pair] : 1.0f, sines[index] = turned ? turns[pairs + pair] : 0.0f;
    }
    if (weights) {
        float scale = inverse_root_mean(part.sum_of_squares(), width, rotation.epsilon);
        part.scale(scale, own_weights), partners.scale(scale, partner_weights);
    }
#pragma unroll
    for (unsigned index = 0; index < AttentionHead::COUNT; index++) {
        float sine = 32 * index + lane() < pairs ? -sines[index] : sines[index];
        part[index] = fmaf(part[index], cosines[index], partners[index] * sine);
    }
    return part;
}

// Stores a head as integers, given its largest magnitude, and returns their scale.
DEVICE Scale store_integers(const AttentionHead& part, float largest, Half* head, unsigned width) {
    // Adding this rounds a float to an integer, and leaves that integer in its low bits.
    constexpr float ROUNDER = 12582912.0f;
    // The scale is rounded up, so that no integer overflows, and has a floor, so that its inverse is finite.
    Scale scale = (__float_as_uint(fmaxf(largest * (1.0f / LARGEST_INTEGER), 1e-30f)) >> 16) + 1;
    float inverse = 1.0f / from_scale(scale);
    unsigned char* bytes = (unsigned char*)head + lane();
#pragma unroll
    for (unsigned index = 0; index < AttentionHead::COUNT; index++) {
        unsigned integer = __float_as_uint(fmaf(part[index], inverse, ROUNDER));
        if (32 * index < width) bytes[64 * index] = (integer + 128) >> 8, bytes[64 * index + 32] = integer;
    }
    return scale;
}

// A warp for each query head, and one for each key head together with its values.
//
// An integer cannot be NaN, and a value must stay finite because earlier rows multiply it by zero. So a head that is
// not finite, or whose values do not fit a half, gets a scale of NaN. That spoils exactly the scores that use it.
KERNEL(HEAD_THREADS, 1) rope_and_store(Rotation rotation) {
    constexpr float ROUNDS_TO_INFINITE_HALF = 65520.0f;
    constexpr Scale NOT_A_NUMBER = 0x7FFF;
    const unsigned row = blockIdx.x, head = head_of_warp(), width = rotation.head_width;
    if (head >= rotation.heads + rotation.kv_heads) return;
    const bool is_query = head < rotation.heads;
    const unsigned kv_head = head - rotation.heads, first_key = rotation.heads * rotation.query_stride;
    const float* source = rotation.projections + (Wide)row * (first_key + 2 * rotation.kv_heads * width);
    source += is_query ? head * rotation.query_stride : first_key + kv_head * width;
    const Wide slot = (Wide)rotation.slots[row] * rotation.slot_values, query = (Wide)row * rotation.heads + head;
    AttentionHead values = AttentionHead::load(source + rotation.kv_heads * width, is_query ? 0 : width);
    AttentionHead part = load_rotated(rotation, source, is_query ? rotation.query_norm : rotation.key_norm);
    const float largest = part.largest_magnitude(), largest_value = values.largest_magnitude();
    const bool fits = is_finite(largest) && largest_value < ROUNDS_TO_INFINITE_HALF;
    if (!fits) part = {}, values = {};

    Half* integers = is_query ? rotation.queries + query * width : rotation.layer + slot + kv_head * width;
    Scale* scale = is_query ? rotation.query_scales + query : rotation.key_scales + slot + kv_head;
    Scale rounded = store_integers(part, fits ? largest : 0.0f, integers, width);
    if (lane() == 0) *scale = fits ? rounded : NOT_A_NUMBER;
    if (lane() == 0 && !fits) rotation.not_finite[row] = 1;
    if (!is_query) values.store_halves(integers + rotation.kv_heads * width, width);
    if (head + 1 < rotation.heads + rotation.kv_heads) return;
    for (unsigned index = lane(); index < rotation.slot_padding; index += 32) scale[1 + index] = 0;
}
