//! Paged attention: shares queries and spans out among the threads, and folds each query's spans left to right.

mod blocks;
mod products;
mod span;
mod store;

use std::ops::Range;

pub use blocks::Blocks;
use blocks::{Line, PAGE, Track};
use skipfill_backend::{AttentionSpec, Capacity, Result, Run, Shape};
use span::{Query, SPAN, SPAN_PAGES, Span, Summary, Tile};
pub use store::Token;

use crate::{
    memory::{Arena, Buffer},
    pool::Pool,
    rowwise::Lanes,
    simd::{LANES, Simd},
};

/// Queries that go through a span together, while it is in the nearest caches.
const BUNDLE_QUERIES: usize = 192;

/// With fewer, working out the terms of paired [`products`] takes longer than they save.
const FEWEST_PAIRED_QUERIES: usize = 24;

/// Room for the results of single spans, in bytes. A step that would need more has enough bundles to share out.
const PARKED_BYTES: usize = 4 << 20;

pub struct Attention {
    spec: AttentionSpec,
    norm_epsilon: f32,
    pub blocks: Blocks,
    rows: usize,
    /// By K and V head, then row, then head of the group.
    queries: Buffer<Query>,
    bundles: Vec<Bundle>,
    /// One for each thread.
    tiles: Buffer<Tile>,
    /// `BUNDLE_QUERIES` outputs for each thread.
    outputs: Buffer<Lanes>,
    parked_summaries: Buffer<Summary>,
    parked_sums: Buffer<Line>,
}

/// Some queries of one run that read the same K and V. A run's queries are counted by row, then head of the group.
struct Bundle {
    run: Run,
    kv_head: usize,
    queries: Range<usize>,
    /// Positions that the last query sees.
    positions: usize,
    /// Spans, and results of single spans, in all earlier bundles.
    first_span: usize,
    first_parked: usize,
}

impl Bundle {
    fn spans(&self) -> usize {
        self.positions.div_ceil(SPAN)
    }

    fn parked(&self, span: usize, query: usize) -> usize {
        self.first_parked + span * self.queries.len() + query
    }
}

/// What one call of `attend` works on.
#[derive(Clone, Copy)]
pub struct Layer<'a> {
    pub index: usize,
    pub tables: &'a [u32],
    /// Gets the heads of each row, end to end.
    pub output: &'a Buffer<Lanes>,
}

impl Attention {
    pub fn new(shape: &Shape, capacity: &Capacity, threads: usize, arena: &mut Arena) -> Result<Self> {
        let (spec, purpose) = (shape.attention(), "activations");
        Ok(Self {
            spec: spec.clone(),
            norm_epsilon: shape.norm_epsilon,
            blocks: Blocks::new(shape, capacity)?,
            rows: capacity.rows,
            queries: arena.buffer(capacity.rows * spec.heads, purpose)?,
            bundles: Vec::new(),
            tiles: arena.buffer(threads, purpose)?,
            outputs: arena.buffer(threads * BUNDLE_QUERIES * spec.head_width / LANES, purpose)?,
            parked_summaries: arena.buffer(parked_limit(spec), purpose)?,
            parked_sums: arena.buffer(PARKED_BYTES / size_of::<Line>(), purpose)?,
        })
    }

    /// Divides the queries of `runs` into bundles, for all calls of `attend` until the next plan.
    pub fn plan(&mut self, runs: impl Iterator<Item = Run>) {
        self.bundles.clear();
        let (mut first_span, mut first_parked) = (0, 0);
        for run in runs {
            let count = run.rows.len() * self.spec.group_size();
            // Rows first, so that a thread mostly gets the rows that it had in the projections.
            let parts = count.div_ceil(BUNDLE_QUERIES);
            for part in 0..parts {
                for kv_head in 0..self.spec.kv_heads {
                    let queries = count * part / parts..count * (part + 1) / parts;
                    let positions = run.position + (queries.end - 1) / self.spec.group_size() + 1;
                    let bundle = Bundle { run: run.clone(), kv_head, queries, positions, first_span, first_parked };
                    (first_span, first_parked) = (first_span + bundle.spans(), bundle.parked(bundle.spans(), 0));
                    self.bundles.push(bundle);
                }
            }
        }
    }

    pub fn move_queries(&mut self, from_row: usize, to_row: usize) {
        for head in 0..self.spec.heads {
            self.queries.move_row(1, self.query_index(from_row, head), self.query_index(to_row, head));
        }
    }

    #[inline(always)]
    fn query_index(&self, row: usize, head: usize) -> usize {
        let group_size = self.spec.group_size();
        (head / group_size * self.rows + row) * group_size + head % group_size
    }

    pub fn attend<S: Simd>(&mut self, layer: Layer<'_>, pool: &mut Pool) {
        let Some(last) = self.bundles.last() else { return };
        let (bundles, spans) = (self.bundles.len(), last.first_span + last.spans());
        // A few long bundles would leave threads idle, so then each span is a task, and its result waits to be folded.
        let split = pool.threads() > 1
            && spans > bundles
            && bundles < 8 * pool.threads()
            && last.parked(last.spans(), 0) <= parked_limit(&self.spec);
        let this = &*self;
        if split {
            pool.for_each(spans, |task, thread| {
                let bundle = &this.bundles[this.bundles.partition_point(|bundle| bundle.first_span <= task) - 1];
                this.park_span::<S>(layer, bundle, task - bundle.first_span, thread);
            });
        }
        pool.for_each(bundles, |task, thread| this.finish_bundle::<S>(layer, &this.bundles[task], split, thread));
    }

    fn park_span<S: Simd>(&self, layer: Layer<'_>, bundle: &Bundle, span: usize, thread: usize) {
        self.attend_span::<S>(layer, bundle, span, thread, |query, summary, sums| {
            let at = bundle.parked(span, query);
            // SAFETY: only this task has this span of this bundle.
            unsafe {
                self.parked_summaries.share(at, 1)[0] = *summary;
                self.parked_sums.share(at * sums.len(), sums.len()).copy_from_slice(sums);
            }
        });
    }

    /// Folds the bundle's spans, computing them unless they are `parked`, and writes its outputs.
    fn finish_bundle<S: Simd>(&self, layer: Layer<'_>, bundle: &Bundle, parked: bool, thread: usize) {
        let vectors = self.spec.head_width / LANES;
        // SAFETY: these are this thread's.
        let outputs = unsafe { self.outputs.share(thread * BUNDLE_QUERIES * vectors, bundle.queries.len() * vectors) };
        outputs.fill([0.0; LANES]);
        let mut summaries = [Summary::EMPTY; BUNDLE_QUERIES];
        S::compile(
            #[inline(always)]
            || {
                for span in 0..bundle.spans() {
                    if parked {
                        for query in self.first_to_see(bundle, span)..bundle.queries.len() {
                            let at = bundle.parked(span, query);
                            let (summary, sums) =
                                (&self.parked_summaries.get(at, 1)[0], self.parked_sums.get(at * vectors, vectors));
                            summaries[query].fold::<S>(&mut outputs[query * vectors..], summary, sums);
                        }
                    } else {
                        self.attend_span::<S>(
                            layer,
                            bundle,
                            span,
                            thread,
                            #[inline(always)]
                            |query, summary, sums| {
                                summaries[query].fold::<S>(&mut outputs[query * vectors..], summary, sums)
                            },
                        );
                    }
                }
                for (query, (output, summary)) in outputs.chunks(vectors).zip(&summaries).enumerate() {
                    let (row, head) = self.row_and_head(bundle, query);
                    let factor = S::splat(1.0 / summary.total);
                    // SAFETY: a query is in one bundle.
                    let results = unsafe { layer.output.share((row * self.spec.heads + head) * vectors, vectors) };
                    for (result, output) in results.iter_mut().zip(output) {
                        *result = S::lanes(S::mul(S::load(output), factor));
                    }
                }
            },
        );
    }

    /// Gives `result` the outcome for each of the bundle's queries that sees the span.
    #[inline(always)]
    fn attend_span<S: Simd>(
        &self,
        layer: Layer<'_>,
        bundle: &Bundle,
        span: usize,
        thread: usize,
        mut result: impl FnMut(usize, &Summary, &[Line]),
    ) {
        let track =
            Track { table: &layer.tables[bundle.run.table.clone()], layer: layer.index, kv_head: bundle.kv_head };
        let mut pages: [&[Line]; 2 * SPAN_PAGES] = [&[]; _];
        let page_count = (bundle.positions.div_ceil(PAGE) - span * SPAN_PAGES).min(pages.len());
        (0..page_count).for_each(|page| pages[page] = self.blocks.page(track, span * SPAN_PAGES + page));
        let (pages, upcoming) = pages[..page_count].split_at(page_count.min(SPAN_PAGES));

        // SAFETY: it is this thread's.
        let tile = unsafe { &mut self.tiles.share(thread, 1)[0] };
        let (row, head) = self.row_and_head(bundle, 0);
        let queries = self.queries.get(self.query_index(row, head), bundle.queries.len());
        let first = self.first_to_see(bundle, span);
        let count = bundle.queries.len() - first;
        let paired = count >= FEWEST_PAIRED_QUERIES && S::pairs_products();
        if paired {
            tile.find_terms::<S>(pages);
        }
        // Tiles of equal size: a last one of a single query would wait on its own sums.
        let tiles = count.div_ceil(S::ATTENTION_QUERIES);
        for part in 0..tiles {
            let members = first + count * part / tiles..first + count * (part + 1) / tiles;
            // The first tile prefetches the next span.
            let span = Span { start: span * SPAN, pages, paired: paired && part > 0 };
            tile.attend::<S>(&queries[members.clone()], span, if part == 0 { upcoming } else { &[] });
            for (at, member) in members.enumerate() {
                result(member, &tile.summaries[at], &tile.sums[at][..self.spec.head_width / LANES]);
            }
        }
    }

    #[inline(always)]
    fn row_and_head(&self, bundle: &Bundle, query: usize) -> (usize, usize) {
        let (query, group_size) = (bundle.queries.start + query, self.spec.group_size());
        (bundle.run.rows.start + query / group_size, bundle.kv_head * group_size + query % group_size)
    }

    /// The first of the bundle's queries whose position is in the span or past it.
    fn first_to_see(&self, bundle: &Bundle, span: usize) -> usize {
        let rows_before = (span * SPAN).saturating_sub(bundle.run.position);
        (rows_before * self.spec.group_size()).saturating_sub(bundle.queries.start)
    }
}

fn parked_limit(spec: &AttentionSpec) -> usize {
    PARKED_BYTES / (spec.head_width * size_of::<i32>())
}
