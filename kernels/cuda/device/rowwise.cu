// The operations that go row by row. The first index of each grid is the row.
#include "norm.cuh"

struct Embedding {
    const uint4* weights;
    const unsigned* tokens;
    float* residual;
    unsigned* not_finite;
    unsigned width, layout;
};

KERNEL(256, 1) embed(Embedding embedding) {
    unsigned token = embedding.tokens[blockIdx.x], chunks = divide_up(embedding.width, CHUNK_COLUMNS);
    if (threadIdx.x == 0) embedding.not_finite[blockIdx.x] = 0;
    for (unsigned sixteen = threadIdx.x; sixteen < embedding.width / 16; sixteen += blockDim.x) {
        float2* output = (float2*)(embedding.residual + (Wide)blockIdx.x * embedding.width + 16 * sixteen);
        with_layout(embedding.layout, [&](auto layout) {
            LaneWeights<decltype(layout)> weights;
            Wide chunk = (Wide)(token / TILE_OUTPUTS) * chunks + sixteen / 4;
            weights.load(embedding.weights + chunk * layout.PIECES, token % 8 * 4 + sixteen % 4);
#pragma unroll
            for (int index = 0; index < 8; index++) {
                Pair pair = token % TILE_OUTPUTS < 8 ? weights.pair(2 * index) : weights.pair(2 * index + 1);
                output[index] = float2{from_half((Half)pair), from_half((Half)(pair >> 16))};
            }
        });
    }
}

struct Normalization {
    Norm norm;
    Half* output;
};

KERNEL(NORM_THREADS, 1) normalize(Normalization normalization) {
    Wide stride = divide_up(normalization.norm.width, CHUNK_COLUMNS) * CHUNK_COLUMNS;
    normalize_row(normalization.norm, blockIdx.x, normalization.output + blockIdx.x * stride, (float*)shared_memory());
}

struct Selection {
    const unsigned* rows;
    const float4* from;
    float4* to;
    Wide fours;
};

KERNEL(256, 1) keep_rows(Selection selection) {
    const float4* from = selection.from + selection.rows[blockIdx.x] * selection.fours;
    for (unsigned index = threadIdx.x; index < selection.fours; index += blockDim.x) {
        selection.to[blockIdx.x * selection.fours + index] = from[index];
    }
}
