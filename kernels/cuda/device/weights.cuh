// Packed weights, and how they become operands of the tensor cores. `matrix.rs` writes what this reads.
//
// A matrix is cut into tiles of 16 outputs, and a tile into chunks of 64 columns. Of a chunk, a lane has columns
// 16 (lane % 4) to 16 (lane % 4) + 15 of outputs lane / 4 and lane / 4 + 8. That is not the order in which the
// instruction numbers columns, which is harmless since inputs are read in the same order. In return a lane's weights
// share their scales, and its inputs lie together.
#pragma once
#include "common.cuh"

constexpr unsigned TILE_OUTPUTS = 16;
constexpr unsigned CHUNK_COLUMNS = 64;

template <int LOW, int HIGH, int SCALES, bool MINIMUMS, bool LEVELS = false> struct Layout {
    static constexpr int LOW_BITS = LOW, HIGH_BITS = HIGH, SCALE_WORDS = SCALES;
    static constexpr bool HAS_MINIMUMS = MINIMUMS, HAS_LEVELS = LEVELS;
    // In words: 16-byte pieces of low bits, words of high bits, scales, and negated minimums, each in lane order.
    static constexpr int HIGH_START = 32 * LOW, SCALE_START = HIGH_START + 32 * HIGH;
    static constexpr int MINIMUM_START = SCALE_START + SCALES;
    static constexpr int PIECES = (MINIMUM_START + (MINIMUMS ? 16 : 0)) / 4;
};

// Calls `action` with a value of the layout that `matrix.rs` numbers `index`.
template <typename Action> DEVICE void with_layout(unsigned index, Action action) {
    switch (index) {
    case 0: return action(Layout<16, 0, 0, false>());
    case 1: return action(Layout<8, 0, 16, false>());
    case 2: return action(Layout<4, 0, 16, false>());
    case 3: return action(Layout<4, 1, 16, false>());
    case 4: return action(Layout<4, 0, 16, true>());
    case 5: return action(Layout<4, 1, 16, true>());
    case 6: return action(Layout<4, 2, 32, false>());
    default: return action(Layout<4, 0, 16, false, true>());
    }
}

// For each of the low four nibbles, a byte: the level of IQ4_NL that it stands for, plus 128.
DEVICE unsigned look_up_levels(unsigned nibbles) {
    unsigned lower = __byte_perm(0x3F2D1801, 0x766A5D4F, nibbles & 0x7777);
    unsigned upper = __byte_perm(0xA6998D81, 0xF1D9C5B5, nibbles & 0x7777);
    return __byte_perm(lower, upper, 0x3210 | (nibbles & 0x8888) >> 1);
}

// One lane's 32 weights of a chunk, still packed.
template <typename L> struct LaneWeights {
    unsigned low[L::LOW_BITS];
    unsigned high[2];
    // For the lane's two outputs.
    Pair scales, minimums;

    DEVICE void load(const uint4* chunk, unsigned owner) {
        const unsigned* words = (const unsigned*)chunk;
#pragma unroll
        for (int index = 0; index < L::LOW_BITS / 4; index++) {
            uint4 piece = chunk[32 * index + owner];
            low[4 * index] = piece.x, low[4 * index + 1] = piece.y;
            low[4 * index + 2] = piece.z, low[4 * index + 3] = piece.w;
        }
        if constexpr (L::HIGH_BITS > 0) high[0] = words[L::HIGH_START + owner];
        if constexpr (L::HIGH_BITS > 1) high[1] = words[L::HIGH_START + 32 + owner];
        if constexpr (L::SCALE_WORDS > 0) scales = words[L::SCALE_START + owner * L::SCALE_WORDS / 32];
        minimums = L::HAS_MINIMUMS ? words[L::MINIMUM_START + owner / 2] : 0;
    }

    // Pair `index` of the 16: two neighbouring columns, from 2 (index / 2), of the lane's output index % 2.
    DEVICE Pair pair(int index) const {
        if constexpr (L::LOW_BITS == 16) {
            return low[index];
        } else {
            // An integer in the mantissa of 1024 is a half with no conversion.
            constexpr unsigned BASE = 0x6400, BITS = L::HAS_LEVELS ? 8 : L::LOW_BITS + L::HIGH_BITS;
            constexpr unsigned ZERO = L::HAS_MINIMUMS ? 0 : 1 << (BITS - 1);
            Pair integers = subtract_pairs(BASE * 0x10001 | unsigned_integers(index), (BASE + ZERO) * 0x10001);
            return multiply_add_pairs(integers, twice(scales, index % 2), twice(minimums, index % 2));
        }
    }

    // The operand for the lane's columns 4 step to 4 step + 3.
    DEVICE void unpack(Pair (&operand)[4], int step) const {
#pragma unroll
        for (int index = 0; index < 4; index++) operand[index] = pair(4 * step + index);
    }

    DEVICE unsigned unsigned_integers(int index) const {
        if constexpr (L::HAS_LEVELS) {
            // The four pairs of a word share these two look-ups.
            unsigned firsts = look_up_levels(low[index / 4]), seconds = look_up_levels(low[index / 4] >> 16);
            return __byte_perm(firsts, seconds, 0x0400 + index % 4 * 0x0101) & 0x00FF00FF;
        } else if constexpr (L::HIGH_BITS > 0) {
            return field<L::LOW_BITS>(low, index) | field<L::HIGH_BITS>(high, index) << L::LOW_BITS;
        } else {
            return field<L::LOW_BITS>(low, index);
        }
    }

    template <int BITS> static DEVICE unsigned field(const unsigned* words, int index) {
        return words[index * BITS / 16] >> index * BITS % 16 & ((1u << BITS) - 1) * 0x10001;
    }

    static DEVICE Pair twice(Pair pair, int which) { return __byte_perm(pair, 0, which ? 0x3232 : 0x1010); }
};
