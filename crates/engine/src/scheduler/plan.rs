//! Shares out the rows of one step.

use super::Running;
use super::draft::MAX_DRAFT_ROWS;
use super::pace::{FIRST_SHORT_ROWS, Pace, TILE_ROWS};

/// The most rows of a step whose logits score a prompt. Each has a whole vocabulary of them, and costs more.
pub(super) const MAX_SCORED_ROWS: usize = FIRST_SHORT_ROWS;
/// A drafted row counts as this many of prefill: it needs logits, and its chance is only an estimate.
const DRAFT_CAUTION: f64 = 1.5;

pub(super) struct Shares {
    /// The rows of each running sequence.
    pub rows: Vec<usize>,
    /// The rows of a short step, if this one has prefill.
    pub short: Option<usize>,
}

/// `running` is oldest first, and a long step may have `stake` rows.
///
/// Every decoding sequence gets its row. Prefill fills the rest of the step, and goes to whoever has least left,
/// so a short request passes a long one. A quarter of it is kept for the oldest, so that short ones starve nobody.
pub(super) fn share_rows(running: &[Running], pace: &Pace, stake: usize) -> Shares {
    let mut rows: Vec<usize> = running.iter().map(|running| usize::from(running.remaining() == 1)).collect();
    let decoding: usize = rows.iter().sum();
    let leaders = leaders(running);
    let Some(depth) = leaders.iter().map(|&index| running[index].lease.position()).max() else {
        return Shares { rows, short: None };
    };

    // A large batch has long decode steps of its own, so prefill gets as many rows as it has.
    let short = pace.short_rows(depth);
    let short = if short < 2 * decoding { (2 * decoding).next_multiple_of(TILE_ROWS) } else { short };
    // If all have prompts to compute, a step that goes no further than the shortest delays no first token.
    let may_be_long = running
        .iter()
        .all(|running| running.remaining() > 1 && (pace.long_steps_give_way() || !running.sequence.is_background()));
    let long = if may_be_long { pace.long_rows(depth, running[leaders[0]].remaining(), stake) } else { 0 };
    let mut left = short.max(long) - decoding;
    let mut scored_left = MAX_SCORED_ROWS;
    let oldest = leaders.iter().min().map(|&index| (index, left.div_ceil(4)));
    for (index, most) in oldest.into_iter().chain(leaders.iter().map(|&index| (index, usize::MAX))) {
        let mut granted = left.min(most).min(running[index].remaining() - rows[index]);
        if running[index].sequence.is_scoring() {
            granted = granted.min(scored_left);
            scored_left -= granted;
        }
        rows[index] += granted;
        left -= granted;
    }
    Shares { rows, short: Some(short) }
}

/// Takes the rows of unfinished prompts out of a step that gives some request its first token, if it does and has
/// such rows. That request has already waited for the step before.
pub(super) fn hurry(running: &[Running], rows: &mut [usize]) -> bool {
    let gets_first_token = |(running, &rows): (&Running, &usize)| {
        rows > 0 && rows == running.remaining() && running.sequence.room() > 0 && !running.sequence.has_generated()
    };
    if !running.iter().zip(&*rows).any(gets_first_token) {
        return false;
    }
    let unfinished = running.iter().zip(rows).filter(|(running, rows)| **rows < running.remaining());
    unfinished.map(|(_, rows)| std::mem::take(rows)).sum::<usize>() > 0
}

/// Gives drafts to the sequences of a step that only decodes, for as long as a further row is expected to raise the
/// step's tokens by more than its time. The fuller the step, the surer a guess must be.
pub(super) fn add_drafts(running: &mut [Running], pace: &Pace) {
    let decoding = running.iter().filter(|running| running.remaining() == 1).count();
    let (mut tokens, mut rows) = (decoding as f64, decoding);
    for running in running.iter_mut().filter(|running| running.remaining() == 1 && running.sequence.has_generated()) {
        let Running { sequence, draft, .. } = running;
        sequence.drafter.search(&sequence.tokens, &sequence.ticket.hints.draft_sources);
        let forced = sequence.constraint.forced();
        let guessed = sequence.drafter.guesses().take(if forced.is_empty() { usize::MAX } else { 0 });
        let guesses = forced.iter().map(|&token| (token, 1.0)).chain(guessed).take(sequence.room() - 1);
        let cost = DRAFT_CAUTION * pace.row_cost(sequence.tokens.len());
        for (token, chance) in guesses.take_while(|&(token, _)| (token as usize) < sequence.ticket.prompts.vocabulary) {
            let time = 1.0 + cost * (rows - 1) as f64;
            if rows > MAX_DRAFT_ROWS || chance / tokens <= cost / time {
                break;
            }
            draft.push(token);
            (tokens, rows) = (tokens + chance, rows + 1);
        }
    }
}

/// The sequences with a prompt to compute, least left first.
///
/// One sits out while another computes its next tokens, and finds them cached before the next step. Nothing records
/// who waits for whom, so if the other is cancelled this one simply carries on.
fn leaders(running: &[Running]) -> Vec<usize> {
    let mut prefilling: Vec<usize> = (0..running.len()).filter(|&index| running[index].remaining() > 1).collect();
    // Of equals, the one that began carries on. If two took turns, both would report a cold prompt as partly reused.
    prefilling.sort_by_key(|&index| (running[index].remaining(), running[index].sequence.reused()));
    let mut leaders: Vec<usize> = Vec::new();
    for index in prefilling {
        if !leaders.iter().any(|&leader| can_wait_for(&running[leader], &running[index])) {
            leaders.push(index);
        }
    }
    leaders
}

/// Whether `leader` is about to compute the token that `follower` needs next.
pub(super) fn can_wait_for(leader: &Running, follower: &Running) -> bool {
    let frontier = follower.lease.frontier();
    let Some((start, _)) = frontier.filter(|_| frontier == leader.lease.frontier()) else { return false };
    let needed = follower.sequence.reusable().get(start..=follower.lease.position());
    needed.is_some_and(|needed| leader.sequence.tokens[start..].starts_with(needed))
}
