//! Chooses where a window starts and where it splits, so that most of the prompt repeats an earlier one.
//!
//! The costs here count tokens that no remembered prompt began with. They never consult the real cache.

use std::collections::{HashMap, VecDeque};

use blake3::Hash;

use super::window::Before;

/// Typing replaces an anchor and a move adds one, so these reach back some hundreds of requests.
const MAX_ANCHORS: usize = 128;
/// The most tokens between the split and the cursor, with room for the healed ones: 256 in all.
const MAX_MIDDLE: usize = 253;
/// A new window starts this much earlier than it must, so that it still serves when the cursor moves up.
pub(super) const SLACK: usize = 192;
/// An anchor is found again by this many of its first tokens, since a request says nothing of line numbers.
const OPENING: usize = 12;
/// Bounds the search in text that repeats itself.
const MAX_PLACES: usize = 4;
/// A window that has lost its top this often is taken to slide. Once may be a deletion of the file's first line.
const SLIDING: usize = 2;
/// `<|fim_suffix|>` and `<|fim_middle|>` are computed with a suffix.
const MARKERS: usize = 2;

/// Places in [`Before::tokens`]: the prefix runs from `start` to `split`, and the middle from there to the end.
#[derive(Clone, Copy)]
pub(super) struct Cuts {
    pub start: usize,
    pub split: usize,
}

/// A namespace's latest prompts, newest first, with one entry for all that differ only in their middle.
#[derive(Default)]
pub(super) struct Anchors(VecDeque<Anchor>);

struct Anchor {
    /// Stands for all that the prompt has before its window.
    head: Hash,
    /// The prefix, then the middle.
    tokens: Vec<u32>,
    prefix_length: usize,
    suffix: Vec<u32>,
    /// How many starts in a row the editor's window had slid past when this one was chosen.
    slides: usize,
}

struct Candidate {
    cuts: Cuts,
    cost: usize,
    /// The anchor whose prefix and suffix it keeps.
    keeps: Option<usize>,
    slides: usize,
}

impl Anchors {
    /// The cheapest cuts that start at `earliest` or later. They are remembered.
    pub fn place(&mut self, head: Hash, before: &Before, suffix: &[u32], earliest: usize) -> Cuts {
        let Candidate { cuts, cost, keeps, slides } = self.cheapest(head, before, suffix, earliest);
        if cost > 0 {
            if let Some(index) = keeps {
                self.0.remove(index);
            }
            let (tokens, suffix) = (before.tokens[cuts.start..].to_vec(), suffix.to_vec());
            self.0.push_front(Anchor { head, tokens, prefix_length: cuts.split - cuts.start, suffix, slides });
            self.0.truncate(MAX_ANCHORS);
        }
        cuts
    }

    fn cheapest(&self, head: Hash, before: &Before, suffix: &[u32], earliest: usize) -> Candidate {
        let (tokens, end, latest) = (&before.tokens, before.tokens.len(), before.latest_start());
        let with_new_split = |start: usize, shared: usize, slides: usize| {
            // A new split goes before the last token's line: the next keystroke may change that token.
            let split = before.line_start(end.saturating_sub(1), latest.max(start));
            let cost = end - split.min(start + shared) + MARKERS + suffix.len();
            Candidate { cuts: Cuts { start, split }, cost, keeps: None, slides }
        };

        let (start, slides) = self.new_start(head, before, earliest);
        let mut best = with_new_split(start, 0, slides);
        let mut found: HashMap<(&[u32], usize), Vec<usize>> = HashMap::new();
        for (index, anchor) in self.0.iter().enumerate().filter(|(_, anchor)| anchor.head == head) {
            let opening = &anchor.tokens[..anchor.tokens.len().min(OPENING)];
            let last = match anchor.slides {
                // A shorter anchor began at the top of its file.
                _ if opening.len() < OPENING => 0,
                SLIDING.. => latest.max(end / 3),
                _ => latest,
            };
            let starts = found.entry((opening, last)).or_insert_with(|| {
                (earliest..=last)
                    .filter(|&start| start == 0 || shared_start(opening, &tokens[start..]) == OPENING)
                    .collect()
            });
            for &start in nearest(starts, end.saturating_sub(anchor.tokens.len())) {
                let shared = shared_start(&anchor.tokens, &tokens[start..]);
                let cuts = Cuts { start, split: start + anchor.prefix_length };
                let choice =
                    if shared >= anchor.prefix_length && end - cuts.split <= MAX_MIDDLE && anchor.suffix == suffix {
                        Candidate { cuts, cost: end - start - shared, keeps: Some(index), slides: anchor.slides }
                    } else {
                        with_new_split(start, shared.min(anchor.prefix_length), anchor.slides.max(slides))
                    };
                if choice.cost < best.cost {
                    best = choice;
                }
            }
        }
        best
    }

    /// A start at the very top of an editor's window is lost as soon as that window slides. So a window that keeps
    /// sliding gives up as much as a quarter, though that leaves less than usual. Also returns the new anchor's slides.
    fn new_start(&self, head: Hash, before: &Before, earliest: usize) -> (usize, usize) {
        let usual = before.latest_start().saturating_sub(SLACK).max(earliest);
        // What is left of a tiny window could not be found again.
        let room = if before.tokens.len() < 2 * OPENING { 0 } else { SLACK.min(before.tokens.len() / 4) };
        let previous = self.0.iter().find(|anchor| anchor.head == head);
        let outrun = previous.filter(|anchor| usual < room && before.starts_within(&anchor.tokens));
        match outrun.map_or(0, |anchor| anchor.slides + 1) {
            slides @ SLIDING.. => (before.line_start(room, earliest.max(before.cut_from(room / 2))), slides),
            slides => (before.line_start(usual, earliest), slides),
        }
    }
}

/// A few of the ascending `starts`, from around `expected`.
fn nearest(starts: &[usize], expected: usize) -> &[usize] {
    let first = starts.partition_point(|&start| start < expected).saturating_sub(MAX_PLACES / 2);
    &starts[first..starts.len().min(first + MAX_PLACES)]
}

fn shared_start(left: &[u32], right: &[u32]) -> usize {
    left.iter().zip(right).take_while(|(left, right)| left == right).count()
}
