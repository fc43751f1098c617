//! Paged attention. Threads share out chunks of queries, or spans of positions. Each query's results over the spans
//! are then combined left to right by the online softmax, so the sharing changes no bit.

mod blocks;
mod products;
mod span;
mod store;

use std::ops::Range;

pub use blocks::Blocks;
use blocks::{HeadCache, Line, PAGE};
use skipfill_backend::{AttentionSpec, Capacity, Result, Run, Shape};
use span::{KvSpan, Query, SPAN, SPAN_PAGES, SoftmaxState, Tile};
pub use store::ProjectedRow;

use crate::{
    memory::{Arena, Buffer},
    pool::Pool,
    rowwise::Lanes,
    simd::{LANES, Simd},
};

/// Queries that go through a span together, while it is in the nearest caches.
const CHUNK_QUERIES: usize = 192;

/// With fewer, working out the terms of paired [`products`] takes longer than they save.
const FEWEST_PAIRED_QUERIES: usize = 24;

/// Bytes for *partials*: each query's result over one span, when threads share out the spans of a long context
/// (flash-decoding). A step that would need more has enough chunks to keep the threads busy.
const PARTIAL_BYTES: usize = 4 << 20;

pub struct Attention {
    spec: AttentionSpec,
    norm_epsilon: f32,
    pub blocks: Blocks,
    rows: usize,
    /// By KV head, then row, then head of the group.
    queries: Buffer<Query>,
    chunks: Vec<QueryChunk>,
    /// One for each thread.
    tiles: Buffer<Tile>,
    /// `CHUNK_QUERIES` outputs for each thread.
    outputs: Buffer<Lanes>,
    partial_softmaxes: Buffer<SoftmaxState>,
    partial_sums: Buffer<Line>,
}

/// Some queries of one run that read the same KV head. A run's queries are counted by row, then head of the group.
struct QueryChunk {
    run: Run,
    kv_head: usize,
    queries: Range<usize>,
    /// Positions that the last query sees.
    positions: usize,
    /// The numbers of spans and of partials in all earlier chunks.
    first_span: usize,
    first_partial: usize,
}

impl QueryChunk {
    fn spans(&self) -> usize {
        self.positions.div_ceil(SPAN)
    }

    fn partial_index(&self, span: usize, query: usize) -> usize {
        self.first_partial + span * self.queries.len() + query
    }
}

/// What one call of `attend` works on.
#[derive(Clone, Copy)]
pub struct AttendedLayer<'a> {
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
            chunks: Vec::new(),
            tiles: arena.buffer(threads, purpose)?,
            outputs: arena.buffer(threads * CHUNK_QUERIES * spec.head_width / LANES, purpose)?,
            partial_softmaxes: arena.buffer(partial_limit(spec), purpose)?,
            partial_sums: arena.buffer(PARTIAL_BYTES / size_of::<Line>(), purpose)?,
        })
    }

    /// Divides the queries of `runs` into chunks, for all calls of `attend` until the next plan.
    pub fn plan(&mut self, runs: impl Iterator<Item = Run>) {
        self.chunks.clear();
        let (mut first_span, mut first_partial) = (0, 0);
        for run in runs {
            let count = run.rows.len() * self.spec.group_size();
            // Rows first, so that a thread mostly gets the rows that it had in the projections.
            let parts = count.div_ceil(CHUNK_QUERIES);
            for part in 0..parts {
                for kv_head in 0..self.spec.kv_heads {
                    let queries = count * part / parts..count * (part + 1) / parts;
                    let positions = run.position + (queries.end - 1) / self.spec.group_size() + 1;
                    let chunk = QueryChunk { run: run.clone(), kv_head, queries, positions, first_span, first_partial };
                    (first_span, first_partial) = (first_span + chunk.spans(), chunk.partial_index(chunk.spans(), 0));
                    self.chunks.push(chunk);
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

    pub fn attend<S: Simd>(&mut self, layer: AttendedLayer<'_>, pool: &mut Pool) {
        let Some(last) = self.chunks.last() else { return };
        let (chunks, spans) = (self.chunks.len(), last.first_span + last.spans());
        // A few long chunks would leave threads idle, so then each span is a task, and its result waits to be folded.
        let split = pool.threads() > 1
            && spans > chunks
            && chunks < 8 * pool.threads()
            && last.partial_index(last.spans(), 0) <= partial_limit(&self.spec);
        let this = &*self;
        if split {
            pool.for_each(spans, |task, thread| {
                let chunk = &this.chunks[this.chunks.partition_point(|chunk| chunk.first_span <= task) - 1];
                this.store_partials::<S>(layer, chunk, task - chunk.first_span, thread);
            });
        }
        pool.for_each(chunks, |task, thread| this.finish_chunk::<S>(layer, &this.chunks[task], split, thread));
    }

    fn store_partials<S: Simd>(&self, layer: AttendedLayer<'_>, chunk: &QueryChunk, span: usize, thread: usize) {
        self.attend_span::<S>(layer, chunk, span, thread, |query, softmax, sums| {
            let at = chunk.partial_index(span, query);
            // SAFETY: only this task has this span of this chunk.
            unsafe {
                self.partial_softmaxes.share(at, 1)[0] = *softmax;
                self.partial_sums.share(at * sums.len(), sums.len()).copy_from_slice(sums);
            }
        });
    }

    /// Folds the chunk's spans, computing them unless it `has_partials`, and writes its outputs.
    fn finish_chunk<S: Simd>(&self, layer: AttendedLayer<'_>, chunk: &QueryChunk, has_partials: bool, thread: usize) {
        let vectors = self.spec.head_width / LANES;
        // SAFETY: these are this thread's.
        let outputs = unsafe { self.outputs.share(thread * CHUNK_QUERIES * vectors, chunk.queries.len() * vectors) };
        outputs.fill([0.0; LANES]);
        let mut softmaxes = [SoftmaxState::EMPTY; CHUNK_QUERIES];
        S::compile(
            #[inline(always)]
            || {
                for span in 0..chunk.spans() {
                    if has_partials {
                        for query in self.first_to_see(chunk, span)..chunk.queries.len() {
                            let at = chunk.partial_index(span, query);
                            let (softmax, sums) =
                                (&self.partial_softmaxes.get(at, 1)[0], self.partial_sums.get(at * vectors, vectors));
                            softmaxes[query].fold::<S>(&mut outputs[query * vectors..], softmax, sums);
                        }
                    } else {
                        self.attend_span::<S>(
                            layer,
                            chunk,
                            span,
                            thread,
                            #[inline(always)]
                            |query, softmax, sums| {
                                softmaxes[query].fold::<S>(&mut outputs[query * vectors..], softmax, sums)
                            },
                        );
                    }
                }
                for (query, (output, softmax)) in outputs.chunks(vectors).zip(&softmaxes).enumerate() {
                    let (row, head) = self.row_and_head(chunk, query);
                    let factor = S::splat(1.0 / softmax.total);
                    // SAFETY: a query is in one chunk.
                    let results = unsafe { layer.output.share((row * self.spec.heads + head) * vectors, vectors) };
                    for (result, output) in results.iter_mut().zip(output) {
                        *result = S::lanes(S::mul(S::load(output), factor));
                    }
                }
            },
        );
    }

    /// Gives `result` the outcome for each of the chunk's queries that sees the span.
    #[inline(always)]
    fn attend_span<S: Simd>(
        &self,
        layer: AttendedLayer<'_>,
        chunk: &QueryChunk,
        span: usize,
        thread: usize,
        mut result: impl FnMut(usize, &SoftmaxState, &[Line]),
    ) {
        let cache =
            HeadCache { table: &layer.tables[chunk.run.table.clone()], layer: layer.index, kv_head: chunk.kv_head };
        let mut pages: [&[Line]; 2 * SPAN_PAGES] = [&[]; _];
        let page_count = (chunk.positions.div_ceil(PAGE) - span * SPAN_PAGES).min(pages.len());
        (0..page_count).for_each(|page| pages[page] = self.blocks.page(cache, span * SPAN_PAGES + page));
        let (pages, upcoming) = pages[..page_count].split_at(page_count.min(SPAN_PAGES));

        // SAFETY: it is this thread's.
        let tile = unsafe { &mut self.tiles.share(thread, 1)[0] };
        let (row, head) = self.row_and_head(chunk, 0);
        let queries = self.queries.get(self.query_index(row, head), chunk.queries.len());
        let first = self.first_to_see(chunk, span);
        let count = chunk.queries.len() - first;
        let paired = count >= FEWEST_PAIRED_QUERIES && S::pairs_products();
        if paired {
            tile.find_terms::<S>(pages);
        }
        // Tiles of equal size: a last one of a single query would wait on its own sums.
        let tiles = count.div_ceil(S::ATTENTION_QUERIES);
        for part in 0..tiles {
            let members = first + count * part / tiles..first + count * (part + 1) / tiles;
            // The first tile prefetches the next span.
            let span = KvSpan { start: span * SPAN, pages, paired: paired && part > 0 };
            tile.attend::<S>(&queries[members.clone()], span, if part == 0 { upcoming } else { &[] });
            for (at, member) in members.enumerate() {
                result(member, &tile.softmaxes[at], &tile.sums[at][..self.spec.head_width / LANES]);
            }
        }
    }

    #[inline(always)]
    fn row_and_head(&self, chunk: &QueryChunk, query: usize) -> (usize, usize) {
        let (query, group_size) = (chunk.queries.start + query, self.spec.group_size());
        (chunk.run.rows.start + query / group_size, chunk.kv_head * group_size + query % group_size)
    }

    /// The first of the chunk's queries whose position is in the span or past it.
    fn first_to_see(&self, chunk: &QueryChunk, span: usize) -> usize {
        let rows_before = (span * SPAN).saturating_sub(chunk.run.position);
        (rows_before * self.spec.group_size()).saturating_sub(chunk.queries.start)
    }
}

fn partial_limit(spec: &AttentionSpec) -> usize {
    PARTIAL_BYTES / (spec.head_width * size_of::<i32>())
}
