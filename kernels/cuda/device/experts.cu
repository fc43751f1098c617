// A mixture of experts: what comes before and after the experts' own projections.
//
// A route is one row's use of one expert, and has a row of its own in those projections. Its place there changes no
// sum, so routes can be sorted by expert. The host never learns the routes, so no launch depends on them.
#include "project.cu"
#include "ranking.cu"

constexpr unsigned EXPERT_THREADS = 256;

struct Route {
    unsigned expert, place;
    float weight;
};

struct Experts {
    const float* scores;
    // For each row, `used` routes with the highest score first.
    Route* routes;
    RowTile* tiles;
    // For each place, its route's row.
    unsigned* sources;
    const Half* normalized;
    // For each place. These and the shared expert's outputs are divided by GATED_SCALE.
    const float* outputs;
    // Both are null without a shared expert.
    const float* shared_outputs;
    const float* shared_gate;
    float* residual;
    unsigned rows, width, count, used;
    // The most routes in a tile. With 1 they are not sorted, and each route has the place and the tile of its index.
    Wide tile_rows;
};

// A warp for each row, and a lane for each of its routes.
KERNEL(32, 1) choose_experts(Experts experts) {
    const float* scores = experts.scores + (Wide)blockIdx.x * experts.count;
    Wide highest = 0, own = 0, last = 0;
    for (unsigned turn = 0; turn < experts.used; turn++) {
        Wide best = 0;
        for (unsigned expert = lane(); expert < experts.count; expert += 32) {
            Wide rank = rank_of(scores[expert], expert);
            if (turn == 0 || rank < last) best = max(best, rank);
        }
        last = highest_in_warp(best);
        if (turn == 0) highest = last;
        if (turn == lane()) own = last;
    }
    // A score that is not finite leaves no choice to make. Any experts will do, with a weight that spoils the row.
    const bool finite = highest != NOT_FINITE_RANK, chosen = lane() < experts.used;
    const unsigned expert = finite ? ~(unsigned)own : lane();
    float weight = chosen && finite ? power_of_two((scores[expert] - scores[~(unsigned)highest]) * LOG2_E) : 0.0f;
    weight /= sum_over_lanes<32>(weight);
    if (!chosen) return;
    const unsigned index = blockIdx.x * experts.used + lane();
    experts.routes[index] = {expert, index, finite ? weight : not_a_number()};
    if (experts.tile_rows == 1) experts.tiles[index] = {index, index + 1, expert};
}

// A block for each expert gives its routes the places after those of all lower experts, and cuts them into tiles.
//
// An expert's first tile is its first place / tile_rows + its index. That leaves room for all its tiles with no word
// from another block, at the price of an empty tile at most for each expert.
KERNEL(EXPERT_THREADS, 1) group_routes(Experts experts) {
    uint2* counts = (uint2*)shared_memory();
    const unsigned expert = blockIdx.x, routes = experts.rows * experts.used, tile_rows = experts.tile_rows;
    unsigned lower = 0, equal = 0;
    for (unsigned index = threadIdx.x; index < routes; index += EXPERT_THREADS) {
        unsigned other = experts.routes[index].expert;
        lower += other < expert, equal += other == expert;
    }
    counts[threadIdx.x] = uint2{lower, equal};
    __syncthreads();
    unsigned first = 0, end = 0, place = 0;
    for (unsigned thread = 0; thread < EXPERT_THREADS; thread++) {
        uint2 count = counts[thread];
        first += count.x, end += count.x + count.y, place += count.x + (thread < threadIdx.x ? count.y : 0);
    }
    for (unsigned index = threadIdx.x; index < routes; index += EXPERT_THREADS) {
        if (experts.routes[index].expert != expert) continue;
        experts.routes[index].place = place;
        experts.sources[place++] = index / experts.used;
    }
    RowTile* tiles = experts.tiles + first / tile_rows + expert;
    for (unsigned tile = threadIdx.x; tile <= end / tile_rows - first / tile_rows; tile += EXPERT_THREADS) {
        unsigned start = min(first + tile * tile_rows, end);
        tiles[tile] = {start, min(start + tile_rows, end), expert};
    }
}

// The sigmoid of a row's product with the shared expert's gate.
DEVICE float shared_weight(const Experts& experts) {
    float* warp_sums = (float*)shared_memory();
    const Half* row = experts.normalized + (Wide)blockIdx.x * divide_up(experts.width, CHUNK_COLUMNS) * CHUNK_COLUMNS;
    float sum = 0.0f;
    for (unsigned column = threadIdx.x; column < experts.width; column += EXPERT_THREADS) {
        sum = fmaf(from_half(row[column]), experts.shared_gate[column], sum);
    }
    sum = sum_over_lanes<32>(sum);
    if (lane() == 0) warp_sums[warp()] = sum;
    __syncthreads();
    sum = 0.0f;
    for (unsigned index = 0; index < EXPERT_THREADS / 32; index++) sum += warp_sums[index];
    return sigmoid(sum);
}

// A thread for each column of each row adds the row's routes in their order, and then the shared expert.
KERNEL(EXPERT_THREADS, 1) add_experts(Experts experts) {
    const float weight = experts.shared_gate ? shared_weight(experts) : 0.0f;
    const unsigned column = blockIdx.y * EXPERT_THREADS + threadIdx.x;
    if (column >= experts.width) return;
    float sum = 0.0f;
    for (unsigned turn = 0; turn < experts.used; turn++) {
        Route route = experts.routes[blockIdx.x * experts.used + turn];
        sum = fmaf(route.weight, experts.outputs[(Wide)route.place * experts.width + column], sum);
    }
    const Wide index = (Wide)blockIdx.x * experts.width + column;
    if (experts.shared_gate) sum = fmaf(weight, experts.shared_outputs[index], sum);
    experts.residual[index] += sum * GATED_SCALE;
}
