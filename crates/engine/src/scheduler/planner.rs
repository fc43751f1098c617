//! Chunked prefill: shares the token budget of one model's step among its running sequences.

use std::time::Duration;

use super::abort_bucket::AbortBucket;
use super::cost_model::{CostModel, FIRST_SMALL_CHUNK_ROWS};
use super::step_rows::TILE_ROWS;

/// The most rows of a step whose logits score a prompt. Each has a whole vocabulary of them, and costs more.
pub(crate) const MAX_SCORED_ROWS: usize = FIRST_SMALL_CHUNK_ROWS;

/// What the planner knows of a running sequence.
#[derive(Clone, Copy, Default)]
pub(crate) struct SequenceCounts {
    /// Tokens that are ready to be computed: 1 while it decodes, and 0 while it waits for another thread.
    pub remaining: usize,
    pub position: usize,
    /// Tokens of its prompt that came from the cache.
    pub reused: usize,
    pub is_background: bool,
    /// Whether its prompt's rows want logits.
    pub is_scoring: bool,
    pub awaits_first_token: bool,
}

pub(crate) struct StepPlan {
    /// The rows of each running sequence.
    pub rows: Vec<usize>,
    pub has_prefill: bool,
    /// The latest position at which a prompt goes on.
    position: usize,
    /// How long the step is expected to take, where a small chunk is 1.
    relative_duration: f64,
    max_wait_ratio: f64,
}

impl StepPlan {
    /// Whether the step should stop after a layer to let the runner look at what has come.
    pub fn may_pause(&self, layers_done: usize, layers: usize) -> bool {
        self.duration_left(layers_done, layers) > self.max_wait_ratio
    }

    /// Whether a paused step should be aborted for a new request to the same model.
    pub fn should_abort(&self, layers_done: usize, layers: usize) -> bool {
        self.duration_left(layers_done, layers) > 1.0
    }

    /// It counts the layer just done too, since a request may have been waiting since its start.
    fn duration_left(&self, layers_done: usize, layers: usize) -> f64 {
        self.relative_duration * (layers - layers_done + 1) as f64 / layers as f64
    }
}

pub(crate) struct StepPlanner {
    pub cost_model: CostModel,
    /// How long a new request may wait, as a share of a small chunk's time. It is below 1 beside a smaller model,
    /// whose keystrokes should wait no longer than for its own steps.
    pub max_wait_ratio: f64,
    abort_bucket: AbortBucket,
    /// Whether the last step left prefill out for the sake of a first token. Two in a row never do.
    has_deferred_prefill: bool,
}

impl StepPlanner {
    pub fn new(cost_model: CostModel, most_rows: usize) -> Self {
        Self {
            cost_model,
            max_wait_ratio: 1.0,
            abort_bucket: AbortBucket::full(most_rows),
            has_deferred_prefill: false,
        }
    }

    /// `running` is oldest first. `can_follow(leader, follower)` says whether one is about to compute the token that
    /// the other needs next.
    ///
    /// Every decoding sequence gets its row. Prefill fills the rest of the step, and goes to whoever has least left,
    /// so a short request passes a long one. A quarter of it is kept for the oldest, so that short ones starve nobody.
    pub fn plan(&mut self, running: &[SequenceCounts], can_follow: impl Fn(usize, usize) -> bool) -> StepPlan {
        let mut rows: Vec<usize> = running.iter().map(|counts| usize::from(counts.remaining == 1)).collect();
        let decoding: usize = rows.iter().sum();
        let leaders = leaders(running, can_follow);
        let position = leaders.iter().map(|&index| running[index].position).max().unwrap_or(0);

        // A large batch has long decode steps of its own, so prefill gets as many rows as it has.
        let small_chunk = self.cost_model.small_chunk_rows(position);
        let small_chunk =
            if small_chunk < 2 * decoding { (2 * decoding).next_multiple_of(TILE_ROWS) } else { small_chunk };
        let mut left = small_chunk.max(self.large_chunk_rows(running, position)) - decoding;
        let mut scored_left = MAX_SCORED_ROWS;
        let oldest = leaders.iter().min().map(|&index| (index, left.div_ceil(4)));
        for (index, most) in oldest.into_iter().chain(leaders.iter().map(|&index| (index, usize::MAX))) {
            let mut granted = left.min(most).min(running[index].remaining - rows[index]);
            if running[index].is_scoring {
                granted = granted.min(scored_left);
                scored_left -= granted;
            }
            rows[index] += granted;
            left -= granted;
        }
        self.has_deferred_prefill = !self.has_deferred_prefill && defer_prefill(running, &mut rows);

        let relative_duration = (rows.iter().sum::<usize>() as f64)
            .max(self.decode_rows(position).min(small_chunk as f64))
            / small_chunk as f64;
        StepPlan {
            rows,
            has_prefill: !leaders.is_empty(),
            position,
            relative_duration,
            max_wait_ratio: self.max_wait_ratio,
        }
    }

    /// While nobody decodes, the chunk is large. It is no longer than the shortest prompt, so it delays no first token.
    fn large_chunk_rows(&self, running: &[SequenceCounts], position: usize) -> usize {
        let least = running.iter().map(|counts| counts.remaining).min().unwrap_or(0);
        let would_hold_up = running.iter().any(|counts| counts.is_background) && !self.cost_model.can_abort();
        if least <= 1 || would_hold_up {
            return 0;
        }
        self.cost_model.large_chunk_rows(position, least, self.abort_bucket.rows(), self.max_wait_ratio)
    }

    /// The rows of prefill that take as long as a decode step. No step takes less.
    fn decode_rows(&self, position: usize) -> f64 {
        self.cost_model.row_cost(position).recip()
    }

    /// `rows` include any drafts.
    pub fn record_finished(&mut self, plan: &StepPlan, rows: usize, time: Duration) {
        self.abort_bucket.refill((rows as f64).max(self.decode_rows(plan.position)));
        self.cost_model.record(rows, plan.position, plan.has_prefill, time);
    }

    pub fn record_aborted(&mut self, plan: &StepPlan, layers_done: usize, layers: usize) {
        self.abort_bucket.drain((plan.rows.iter().sum::<usize>() * layers_done) as f64 / layers as f64);
    }

    pub fn record_idle(&mut self, time: Duration) {
        if let Some(seconds) = self.cost_model.token_seconds() {
            self.abort_bucket.refill(time.as_secs_f64() / f64::from(seconds));
        }
    }
}

/// The sequences that compute their prompts, least left first.
///
/// One sits out while another computes its next tokens, and finds them cached before the next step. Nothing records
/// who waits for whom, so if the other is cancelled this one simply carries on.
fn leaders(running: &[SequenceCounts], can_follow: impl Fn(usize, usize) -> bool) -> Vec<usize> {
    let mut prefilling: Vec<usize> = (0..running.len()).filter(|&index| running[index].remaining > 1).collect();
    // Of equals, the one that began carries on. If two took turns, both would report a cold prompt as partly reused.
    prefilling.sort_by_key(|&index| (running[index].remaining, running[index].reused));
    let mut leaders: Vec<usize> = Vec::new();
    for index in prefilling {
        if !leaders.iter().any(|&leader| can_follow(leader, index)) {
            leaders.push(index);
        }
    }
    leaders
}

/// Takes the rows of unfinished prompts out of a step that gives a request its first token, since that request has
/// already waited for the step before. Returns whether there were any.
fn defer_prefill(running: &[SequenceCounts], rows: &mut [usize]) -> bool {
    let gets_first_token =
        |(counts, &rows): (&SequenceCounts, &usize)| rows > 0 && rows == counts.remaining && counts.awaits_first_token;
    if !running.iter().zip(&*rows).any(gets_first_token) {
        return false;
    }
    let unfinished = running.iter().zip(rows).filter(|(counts, rows)| **rows < counts.remaining);
    unfinished.map(|(_, rows)| std::mem::take(rows)).sum::<usize>() > 0
}
