// Instructions, as the PTX manual defines them. Where it leaves rounding open this picks one way, not a GPU's.
#include <array>
#include <cmath>
#include <cstring>

#include "emulator.h"

namespace emulator {
namespace {

const std::array<float, 65536> HALVES = [] {
    std::array<float, 65536> values;
    for (int bits = 0; bits < 65536; bits++) {
        int exponent = bits >> 10 & 31, fraction = bits & 1023;
        float size = exponent ? std::ldexp(1024.0f + fraction, exponent - 25) : std::ldexp((float)fraction, -24);
        if (exponent == 31) size = fraction ? NAN : INFINITY;
        values[bits] = bits >> 15 ? -size : size;
    }
    return values;
}();

struct Shuffle {
    uint64_t value, result;
    unsigned distance;
};

void shuffle(void* const (&lanes)[32]) {
    for (unsigned lane = 0; lane < 32; lane++) {
        Shuffle* own = (Shuffle*)lanes[lane];
        own->result = ((Shuffle*)lanes[lane ^ own->distance])->value;
    }
}

struct Load {
    unsigned short row[8];
    Words result;
};

// "Warp-level matrix load instruction: ldmatrix". Lanes 8m to 8m + 7 name the rows of matrix m. Lane l gets elements
// 2 (l % 4) and the next of row l / 4, or of that column if transposed.
template <bool TRANSPOSED> void load(void* const (&lanes)[32]) {
    for (unsigned lane = 0; lane < 32; lane++) {
        for (unsigned matrix = 0; matrix < 4; matrix++) {
            auto element = [&](unsigned next) -> unsigned {
                unsigned across = lane / 4, along = lane % 4 * 2 + next;
                return ((Load*)lanes[8 * matrix + (TRANSPOSED ? along : across)])->row[TRANSPOSED ? across : along];
            };
            ((Load*)lanes[lane])->result.values[matrix] = element(0) | element(1) << 16;
        }
    }
}

struct Fragments {
    Floats sums;
    unsigned short a[8], b[4];
};

// "Matrix Fragments for mma.m16n8k16 with floating point type". Those of m16n8k8 are the first half of each.
template <unsigned DEPTH> void multiply(void* const (&lanes)[32]) {
    float a[16][DEPTH], b[DEPTH][8], products[16][8] = {};
    for (unsigned lane = 0; lane < 32; lane++) {
        const Fragments& own = *(Fragments*)lanes[lane];
        unsigned group = lane >> 2, thread = lane % 4;
        for (unsigned i = 0; i < DEPTH / 2; i++) {
            unsigned row = i < 2 || (4 <= i && i < 6) ? group : group + 8;
            a[row][thread * 2 + (i & 1) + (i < 4 ? 0 : 8)] = HALVES[own.a[i]];
        }
        for (unsigned i = 0; i < DEPTH / 4; i++) b[thread * 2 + (i & 1) + (i < 2 ? 0 : 8)][group] = HALVES[own.b[i]];
    }
    for (unsigned inner = 0; inner < DEPTH; inner++) {
        for (unsigned row = 0; row < 16; row++) {
            for (unsigned column = 0; column < 8; column++) products[row][column] += a[row][inner] * b[inner][column];
        }
    }
    for (unsigned row = 0; row < 16 && running->inexact; row++) products[row][7] *= 1.0f + 0x1p-22f;
    for (unsigned lane = 0; lane < 32; lane++) {
        float* sums = ((Fragments*)lanes[lane])->sums.values;
        for (unsigned i = 0; i < 4; i++) sums[i] += products[(lane >> 2) + (i < 2 ? 0 : 8)][lane % 4 * 2 + (i & 1)];
    }
}

struct ByteFragments {
    Words sums;
    signed char a[16], b[8];
};

// "Matrix Fragments for mma.m16n8k32", for .s8. Those of m8n8k16 are the first register of `a` and of `b`.
template <unsigned ROWS> void multiply_bytes(void* const (&lanes)[32]) {
    constexpr unsigned DEPTH = 2 * ROWS;
    short a[ROWS][DEPTH], b[8][DEPTH];
    for (unsigned lane = 0; lane < 32; lane++) {
        const ByteFragments& own = *(ByteFragments*)lanes[lane];
        unsigned group = lane >> 2, thread = lane % 4;
        for (unsigned i = 0; i < ROWS * DEPTH / 32; i++) {
            unsigned row = i < 4 || (8 <= i && i < 12) ? group : group + 8;
            a[row][thread * 4 + (i & 3) + (i < 8 ? 0 : 16)] = own.a[i];
        }
        for (unsigned i = 0; i < DEPTH / 4; i++) b[group][thread * 4 + (i & 3) + (i < 4 ? 0 : 16)] = own.b[i];
    }
    for (unsigned lane = 0; lane < 32; lane++) {
        for (unsigned i = 0; i < ROWS / 4; i++) {
            const short *row = a[(lane >> 2) + (i < 2 ? 0 : 8)], *column = b[lane % 4 * 2 + (i & 1)];
            int sum = 0;
            for (unsigned inner = 0; inner < DEPTH; inner++) sum += row[inner] * column[inner];
            ((ByteFragments*)lanes[lane])->sums.values[i] += sum;
        }
    }
}

}

unsigned short to_half(float value) {
    unsigned bits = __builtin_bit_cast(unsigned, value), sign = bits >> 16 & 0x8000;
    float size = std::fabs(value);
    if (size != size) return 0x7FFF;
    if (size >= 65520.0f) return sign | 0x7C00;
    // Beside 0.5, a float's last place is the smallest half.
    if (size < 0x1p-14f) return sign | (__builtin_bit_cast(unsigned, size + 0.5f) & 0x7FF);
    bits &= 0x7FFFFFFF;
    return sign | (bits + 0xFFF + (bits >> 13 & 1) - (112u << 23)) >> 13;
}

float from_half(unsigned short half) { return HALVES[half]; }

float power_of_two(float exponent) { return exponent < -126.0f ? 0.0f : (float)std::exp2((double)exponent); }

unsigned multiply_add_pairs(unsigned left, unsigned right, unsigned addend) {
    auto one = [=](int shift) -> unsigned {
        return to_half(from_half(left >> shift) * from_half(right >> shift) + from_half(addend >> shift));
    };
    return one(0) | one(16) << 16;
}

uint64_t shuffle_xor(unsigned mask, uint64_t value, unsigned distance) {
    if (mask != ~0u || distance >= 32) fault("only shuffles of a whole warp are emulated");
    Shuffle own = {value, 0, distance};
    join_warp(shuffle, &own);
    return own.result;
}

Words load_matrices(const void* row, bool transposed) {
    Load own;
    check_shared_read(row, sizeof own.row, running_thread);
    memcpy(own.row, row, sizeof own.row);
    join_warp(transposed ? load<true> : load<false>, &own);
    return own.result;
}

Floats mma(unsigned depth, Floats sums, Words a, unsigned b0, unsigned b1) {
    Fragments own;
    own.sums = sums;
    memcpy(own.a, &a, sizeof a), memcpy(own.b, &b0, sizeof b0), memcpy(own.b + 2, &b1, sizeof b1);
    join_warp(depth == 8 ? multiply<8> : multiply<16>, &own);
    return own.sums;
}

Words mma_bytes(unsigned rows, Words sums, Words a, unsigned b0, unsigned b1) {
    ByteFragments own;
    own.sums = sums;
    memcpy(own.a, &a, sizeof a), memcpy(own.b, &b0, sizeof b0), memcpy(own.b + 4, &b1, sizeof b1);
    join_warp(rows == 8 ? multiply_bytes<8> : multiply_bytes<16>, &own);
    return own.sums;
}

}
