// The best tokens of each row of logits, so that the logits need not leave the GPU.
//
// A token's rank is one integer: a higher logit makes it larger, and so does a lower id on a tie. A logit that is not
// finite has the highest rank of all, and 0 ranks no token.
#pragma once
#include "common.cuh"

constexpr unsigned RANKING_THREADS = 256;
constexpr unsigned SORTED = 1024, KEPT = 64;

// The grid is parts of a row by rows.
struct Ranking {
    // One of these two is the input.
    const float* logits;
    const Wide* ranks;
    Wide* best;
    Wide count;
};

constexpr Wide NOT_FINITE_RANK = ~0ull;

DEVICE Wide rank_of(float logit, unsigned index) {
    if (!is_finite(logit)) return NOT_FINITE_RANK;
    // Adding zero makes the two zeros tie.
    unsigned bits = __float_as_uint(logit + 0.0f);
    return (Wide)(bits >> 31 ? ~bits : bits | 0x80000000u) << 32 | ~index;
}

DEVICE Wide highest_in_warp(Wide rank) {
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) rank = max(rank, __shfl_xor_sync(WHOLE_WARP, rank, distance));
    return rank;
}

DEVICE Wide rank_at(const Ranking& ranking, unsigned index) {
    if (index >= ranking.count) return 0;
    if (ranking.ranks) return ranking.ranks[blockIdx.y * ranking.count + index];
    return rank_of(ranking.logits[blockIdx.y * ranking.count + index], index);
}

// The highest rank of each part.
KERNEL(RANKING_THREADS, 1) find_best(Ranking ranking) {
    Wide* highest = (Wide*)shared_memory();
    Wide best = 0;
    unsigned stride = gridDim.x * RANKING_THREADS;
#pragma unroll 8
    for (unsigned index = blockIdx.x * RANKING_THREADS + threadIdx.x; index < ranking.count; index += stride) {
        best = max(best, rank_at(ranking, index));
    }
    best = highest_in_warp(best);
    if (lane() == 0) highest[warp()] = best;
    __syncthreads();
    if (threadIdx.x > 0) return;
    for (unsigned index = 1; index < RANKING_THREADS / 32; index++) best = max(best, highest[index]);
    ranking.best[blockIdx.y * gridDim.x + blockIdx.x] = best;
}

// The KEPT highest of each SORTED ranks, highest first, by a bitonic sort.
KERNEL(RANKING_THREADS, 1) find_candidates(Ranking ranking) {
    Wide* ranks = (Wide*)shared_memory();
    for (unsigned index = threadIdx.x; index < SORTED; index += RANKING_THREADS) {
        ranks[index] = rank_at(ranking, blockIdx.x * SORTED + index);
    }
    __syncthreads();
    for (unsigned length = 2; length <= SORTED; length *= 2) {
        for (unsigned distance = length / 2; distance > 0; distance /= 2) {
            for (unsigned index = threadIdx.x; index < SORTED / 2; index += RANKING_THREADS) {
                unsigned left = 2 * index - (index & (distance - 1));
                Wide first = ranks[left], second = ranks[left + distance];
                if ((first < second) == ((left & length) == 0)) ranks[left] = second, ranks[left + distance] = first;
            }
            __syncthreads();
        }
    }
    Wide* kept = ranking.best + (blockIdx.y * gridDim.x + blockIdx.x) * KEPT;
    if (threadIdx.x < KEPT) kept[threadIdx.x] = ranks[threadIdx.x];
}
