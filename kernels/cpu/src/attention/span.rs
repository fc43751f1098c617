//! Attention over one span of positions, and the formula that folds spans together.
//!
//! Both products are exact sums of 16-bit integers, so no tiling can change them. Queries and keys are scaled to a
//! length of at most 32,767, and a span's weights and values to sizes whose 256 products fit 32 bits.
//!
//! A token's V has a power of two as its scale. That power is added to the token's scores, so that the weights get
//! their bits where the output needs them, and is taken off again in their total.

use bytemuck::{Pod, Zeroable, cast_ref};
use skipfill_backend::Shape;

use super::{
    blocks::{Line, PAGE},
    products,
};
use crate::{
    rowwise::Lanes,
    simd::{LANES, LOWEST_POWER, Simd, prefetch, with_tile_size},
};

/// Positions in a span. A longer one spreads the cost of its reductions, and leaves fewer bits for each weight.
pub const SPAN: usize = 256;
pub const SPAN_PAGES: usize = SPAN / PAGE;

pub const LARGEST_VALUE: f32 = 2047.0;
const WEIGHT_BITS: u32 = 12;
const LARGEST_WEIGHT: f32 = (1 << WEIGHT_BITS) as f32;
const _: () = assert!(SPAN as f32 * LARGEST_VALUE * LARGEST_WEIGHT < i32::MAX as f32);

/// The most queries in a tile of any kernel set.
pub const MOST_QUERIES: usize = 8;
const MOST_HEAD_VECTORS: usize = Shape::MAX_HEAD_WIDTH / LANES;

/// Its size does not depend on the model, so that one register points at all the queries of a tile.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Query {
    /// Turns a product with a key into a power of two.
    pub scale: f32,
    pub position: u32,
    /// For paired [`products`].
    pub term: i32,
    /// Two channels in each.
    pub pairs: [i32; Shape::MAX_HEAD_WIDTH / 2],
}

impl Query {
    /// How many positions it sees from `start` on.
    #[inline(always)]
    fn visible(&self, start: usize) -> usize {
        (self.position as usize + 1).saturating_sub(start)
    }
}

/// The online softmax's running maximum and sum, for a query's unnormalized output over some positions.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct SoftmaxState {
    /// The highest score, rounded up. Output and total are relative to its power of two.
    top: f32,
    /// The sum of the weights.
    pub total: f32,
}

impl SoftmaxState {
    pub const EMPTY: Self = Self { top: f32::MIN, total: 0.0 };

    /// Folds the next span into `self` and `output`.
    #[inline(always)]
    pub fn fold<S: Simd>(&mut self, output: &mut [Lanes], span: &Self, sums: &[Line]) {
        let top = if span.top > self.top { span.top } else { self.top };
        let factor = |own: f32| f32::from_bits((((own - top).max(LOWEST_POWER) as i32 + 127) << 23) as u32);
        let (old, new) = (factor(self.top), factor(span.top));
        *self = Self { top, total: self.total * old + span.total * new };
        for (output, sums) in output.iter_mut().zip(sums) {
            let earlier = S::mul(S::load(output), S::splat(old));
            *output = S::lanes(S::mul_add(S::to_floats(S::load_ints(sums)), S::splat(new), earlier));
        }
    }
}

/// The pages of a span that are in use.
#[derive(Clone, Copy)]
pub struct KvSpan<'a> {
    /// Its first position.
    pub start: usize,
    pub pages: &'a [&'a [Line]],
    /// Whether the tile [has its terms](Tile::find_terms).
    pub paired: bool,
}

/// One tile's intermediate values and results.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct Tile {
    scores: [[Lanes; MOST_QUERIES]; SPAN_PAGES],
    weights: [[[i32; PAGE / 2]; MOST_QUERIES]; SPAN_PAGES],
    key_terms: [Line; SPAN_PAGES],
    value_terms: [Line; MOST_HEAD_VECTORS],
    pub sums: [[Line; MOST_HEAD_VECTORS]; MOST_QUERIES],
    pub softmaxes: [SoftmaxState; MOST_QUERIES],
}

impl Tile {
    /// Attends with `queries`, in order of position, over a span, and prefetches the `upcoming` pages.
    pub fn attend<S: Simd>(&mut self, queries: &[Query], span: KvSpan<'_>, upcoming: &[&[Line]]) {
        let seen = queries[queries.len() - 1].visible(span.start).min(SPAN).div_ceil(PAGE);
        let span = KvSpan { pages: &span.pages[..seen], ..span };
        with_tile_size!(queries.len(), S::ATTENTION_QUERIES, QUERIES => {
            let queries = queries.first_chunk::<QUERIES>().expect("that is their number");
            if span.paired {
                self.score::<S, QUERIES, true>(queries, span, upcoming);
            } else {
                self.score::<S, QUERIES, false>(queries, span, upcoming);
            }
            self.weigh::<S, QUERIES>(queries, span);
            // What an unseen slot holds may overflow a pair. In K that spoils only its own score, which is masked.
            if span.paired && queries[0].visible(span.start) >= SPAN {
                self.multiply_values::<S, QUERIES, true>(span.pages, upcoming);
            } else {
                self.multiply_values::<S, QUERIES, false>(span.pages, upcoming);
            }
        });
    }

    /// Works out what paired products need of a span's K and V.
    pub fn find_terms<S: Simd>(&mut self, pages: &[&[Line]]) {
        S::compile(
            #[inline(always)]
            move || {
                let (width, zero) = (pages[0].len() - 2, S::splat_int(0));
                let vectors = width / LANES;
                self.value_terms[..vectors].fill([0; LANES]);
                for (page, key_term) in pages.iter().zip(&mut self.key_terms) {
                    *key_term = S::int_lanes(products::add_term::<S>(zero, width / 8, |step| &page[step]));
                    for (vector, term) in self.value_terms[..vectors].iter_mut().enumerate() {
                        let line = |step| &page[width / 2 + step * vectors + vector];
                        *term = S::int_lanes(products::add_term::<S>(S::load_ints(term), PAGE / 8, line));
                    }
                }
            },
        );
    }

    fn score<S: Simd, const QUERIES: usize, const PAIRED: bool>(
        &mut self,
        queries: &[Query; QUERIES],
        span: KvSpan<'_>,
        upcoming: &[&[Line]],
    ) {
        S::compile(
            #[inline(always)]
            move || {
                let (pages, mut tops) = (span.pages, [S::splat(f32::MIN); QUERIES]);
                let quarter = (pages[0].len() / 8).min(Shape::MAX_HEAD_WIDTH / 8);
                for first in (0..pages.len()).step_by(S::ATTENTION_VECTORS) {
                    // Past the last page, the tile repeats it. No query sees those slots.
                    let pages = [first, (first + 1).min(pages.len() - 1)].map(|at| &pages[at][..8 * quarter + 2]);
                    let mut sums = [[S::splat_int(0); 2]; QUERIES];
                    if PAIRED {
                        for (sums, query) in sums.iter_mut().zip(queries) {
                            for (sum, term) in sums.iter_mut().zip(&self.key_terms[first..][..S::ATTENTION_VECTORS]) {
                                *sum = products::start::<S>(query.term, term);
                            }
                        }
                    }
                    let ahead = [0, 1].map(|at| upcoming.get(first + at).unwrap_or(&pages[at]).as_ptr());
                    (0..2 * S::ATTENTION_VECTORS)
                        .for_each(|at| _ = line_at::<PAIRED>(pages[at / 2], ahead[at / 2], 8 * quarter + at % 2));
                    let input = |query: usize, step: usize| queries[query].pairs[step];
                    products::add::<S, QUERIES, PAIRED>(&mut sums, quarter, input, |at, step| {
                        line_at::<PAIRED>(pages[at], ahead[at], step)
                    });
                    let scores = &mut self.scores[first..first + S::ATTENTION_VECTORS];
                    for at in 0..S::ATTENTION_VECTORS {
                        let [key_scales, value_powers] = scales::<S>(pages[at]);
                        for query in 0..QUERIES {
                            let product = S::mul(S::to_floats(sums[query][at]), key_scales);
                            scores[at][query] =
                                S::lanes(S::mul_add(product, S::splat(queries[query].scale), value_powers));
                        }
                    }
                    if queries[0].visible(span.start) < (first + S::ATTENTION_VECTORS) * PAGE {
                        mask::<S>(scores, queries, span.start + first * PAGE);
                    }
                    for scores in scores {
                        for (top, scores) in tops.iter_mut().zip(scores) {
                            *top = S::max(*top, S::load(scores));
                        }
                    }
                }
                for (softmax, top) in self.softmaxes.iter_mut().zip(tops) {
                    softmax.top = S::max_lane(top).ceil();
                }
            },
        );
    }

    /// Turns scores into integer weights for V. Slots that a query does not see get exactly 0.
    ///
    /// Neither the highest score nor an integer keeps a NaN. The total does, and it divides the whole output.
    fn weigh<S: Simd, const QUERIES: usize>(&mut self, queries: &[Query; QUERIES], span: KvSpan<'_>) {
        S::compile(
            #[inline(always)]
            move || {
                let (mut tops, mut totals) = ([S::splat(0.0); QUERIES], [S::splat(0.0); QUERIES]);
                tops.iter_mut().zip(self.softmaxes).for_each(|(top, softmax)| *top = S::splat(softmax.top));
                let starts = (span.start..).step_by(PAGE);
                for (((page, start), scores), weights) in
                    span.pages.iter().zip(starts).zip(&self.scores).zip(&mut self.weights)
                {
                    let inverses = S::power_of_two(S::sub(S::splat(WEIGHT_BITS as f32), scales::<S>(page)[1]));
                    let masked = queries[0].visible(start) < PAGE;
                    for (index, query) in queries.iter().enumerate() {
                        let weight = S::exp2(S::sub(S::load(&scores[index]), tops[index]));
                        weights[index] = bytemuck::cast(S::low_words(S::round_product(weight, LARGEST_WEIGHT)));
                        let inverses = if masked {
                            S::keep_first(query.visible(start).min(PAGE), inverses, 0.0)
                        } else {
                            inverses
                        };
                        totals[index] = S::mul_add(weight, inverses, totals[index]);
                    }
                }
                for (softmax, total) in self.softmaxes.iter_mut().zip(totals) {
                    softmax.total = S::sum_lanes(total);
                }
            },
        );
    }

    fn multiply_values<S: Simd, const QUERIES: usize, const PAIRED: bool>(
        &mut self,
        pages: &[&[Line]],
        upcoming: &[&[Line]],
    ) {
        S::compile(
            #[inline(always)]
            move || {
                let width = pages[0].len() - 2;
                let vectors = width / LANES;
                let terms = if PAIRED { self.weight_terms::<S>() } else { [0; _] };
                // A head is an even number of vectors, so no tile overhangs it.
                for first in (0..vectors).step_by(S::ATTENTION_VECTORS) {
                    let mut sums = [[S::splat_int(0); 2]; QUERIES];
                    if PAIRED {
                        for (sums, weight_term) in sums.iter_mut().zip(terms) {
                            for (sum, term) in sums.iter_mut().zip(&self.value_terms[first..][..S::ATTENTION_VECTORS]) {
                                *sum = products::start::<S>(weight_term, term);
                            }
                        }
                    }
                    for (at, (page, weights)) in pages.iter().zip(&self.weights).enumerate() {
                        let ahead = upcoming.get(at).unwrap_or(page).as_ptr();
                        let line = |at: usize, step: usize| {
                            line_at::<PAIRED>(page, ahead, width / 2 + first + step * vectors + at)
                        };
                        products::add::<S, QUERIES, PAIRED>(
                            &mut sums,
                            PAGE / 8,
                            |query, step| weights[query][step],
                            line,
                        );
                    }
                    for (sums, output) in sums.iter().zip(&mut self.sums) {
                        for (sum, line) in sums.iter().zip(&mut output[first..first + S::ATTENTION_VECTORS]) {
                            *line = S::int_lanes(*sum);
                        }
                    }
                }
            },
        );
    }

    /// Each query's term for paired products with V. A line of weights holds two queries' eight steps.
    #[inline(always)]
    fn weight_terms<S: Simd>(&self) -> [i32; MOST_QUERIES] {
        let mut terms = [[0; LANES]; MOST_QUERIES / 2];
        for weights in &self.weights {
            for (term, line) in terms.iter_mut().zip(cast_ref::<_, [Line; MOST_QUERIES / 2]>(weights)) {
                let partners = S::to_bits(S::swap_lanes(S::load(cast_ref(line)), 4));
                *term = S::int_lanes(S::dot_words(S::load_ints(term), S::load_ints(line), partners));
            }
        }
        bytemuck::cast::<_, [[i32; 8]; MOST_QUERIES]>(terms).map(|steps| steps[0].wrapping_add(steps[1]))
    }
}

/// Gives the lowest score to the slots that a query does not see, in pages from position `start` on.
#[inline(always)]
fn mask<S: Simd>(scores: &mut [[Lanes; MOST_QUERIES]], queries: &[Query], start: usize) {
    for (scores, start) in scores.iter_mut().zip((start..).step_by(PAGE)) {
        for (scores, query) in scores.iter_mut().zip(queries) {
            *scores = S::lanes(S::keep_first(query.visible(start).min(PAGE), S::load(scores), f32::MIN));
        }
    }
}

/// A page's scales of K and powers of V.
#[inline(always)]
fn scales<S: Simd>(page: &[Line]) -> [S::Floats; 2] {
    [S::load(cast_ref(&page[page.len() - 2])), S::load(cast_ref(&page[page.len() - 1]))]
}

/// Line `index` of `lines`. Unless `PAIRED`, which has no loads to spare, this prefetches the same line from `ahead`:
/// the processor drops prefetches that come many at once.
#[inline(always)]
fn line_at<const PAIRED: bool>(lines: &[Line], ahead: *const Line, index: usize) -> &Line {
    if !PAIRED {
        prefetch(ahead.wrapping_add(index).cast());
    }
    &lines[index]
}
