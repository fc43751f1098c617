//! Chooses where a window starts and where it splits, so that most of the prompt repeats an earlier one.
//!
//! The costs here count tokens that no remembered prompt began with. They never consult the real cache.

use std::collections::{HashMap, VecDeque};

use blake3::Hash;

use super::window::{After, Before, MIN_BEFORE};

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

/// The prefix runs from `start` to `split` in [`Before::tokens`], and the middle from there to the end.
#[derive(Clone, Copy)]
pub(super) struct Cuts {
    pub start: usize,
    pub split: usize,
    /// How many of [`After::tokens`] are the suffix.
    pub suffix_length: usize,
}

#[derive(Default)]
pub(super) struct Anchors {
    /// A namespace's latest prompts, newest first, with one entry for all that differ only in their middle.
    recent: VecDeque<Anchor>,
    sliding: Option<SlidingWindow>,
}

/// A short window that was seen to slide. Others of about its length are taken to come from the same client.
struct SlidingWindow {
    length: usize,
    /// Whether its end moves too. Zed has one budget for both sides, so its suffix loses lines as the cursor's line grows.
    end_moves: bool,
}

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
    reuse: Reuse,
    slides: usize,
}

/// What a candidate keeps of an earlier prompt.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reuse {
    /// At most some of its prefix.
    Start,
    /// Its prefix, and its suffix but for the end, which the client has moved.
    MostOfSuffix,
    /// The prefix and the suffix of the anchor with this index.
    Suffix(usize),
}

impl Anchors {
    /// The cheapest cuts that start at `earliest` or later. They are remembered.
    pub fn place(&mut self, head: Hash, before: &Before, after: &After, earliest: usize) -> Cuts {
        let Candidate { cuts, cost, reuse, slides } = self.cheapest(head, before, after, earliest);
        if cost > 0 {
            if let Reuse::Suffix(index) = reuse {
                self.recent.remove(index);
            }
            let (tokens, suffix) = (before.tokens[cuts.start..].to_vec(), after.tokens[..cuts.suffix_length].to_vec());
            self.recent.push_front(Anchor { head, tokens, prefix_length: cuts.split - cuts.start, suffix, slides });
            self.recent.truncate(MAX_ANCHORS);
            self.learn_window(before, slides, reuse);
        }
        cuts
    }

    /// What [`place`](Self::place) would choose, and the tokens that it would cost.
    pub fn preview(&self, head: Hash, before: &Before, after: &After, earliest: usize) -> (Cuts, usize) {
        let Candidate { cuts, cost, .. } = self.cheapest(head, before, after, earliest);
        (cuts, cost)
    }

    fn learn_window(&mut self, before: &Before, slides: usize, reuse: Reuse) {
        let length = before.tokens.len();
        if length >= MIN_BEFORE + SLACK {
            self.sliding = None;
        } else if slides >= SLIDING {
            let known = self.sliding_window(before);
            let end_moves = reuse == Reuse::MostOfSuffix || known.is_some_and(|window| window.end_moves);
            self.sliding = Some(SlidingWindow { length: known.map_or(length, |window| window.length), end_moves });
        }
    }

    fn sliding_window(&self, before: &Before) -> Option<&SlidingWindow> {
        self.sliding.as_ref().filter(|window| (window.length / 2..2 * window.length).contains(&before.tokens.len()))
    }

    fn cheapest(&self, head: Hash, before: &Before, after: &After, earliest: usize) -> Candidate {
        let (tokens, end, latest) = (&before.tokens, before.tokens.len(), before.latest_start());
        let sliding = self.sliding_window(before);
        // A suffix whose end moves gives up its last lines, so that it stays the same when the client drops them.
        let end_moves = sliding.is_some_and(|window| window.end_moves);
        let suffix = &after.tokens[..if end_moves { after.without_last_lines() } else { after.tokens.len() }];
        let is_whole_enough = |shown: &[u32]| {
            let least = if end_moves { after.least_shown() } else { after.tokens.len() };
            shown.len() >= least && after.tokens.starts_with(shown)
        };
        let with_new_split = |start: usize, shared: usize, slides: usize| {
            // A new split goes before the last token's line: the next keystroke may change that token.
            let split = before.line_start(end.saturating_sub(1), latest.max(start));
            let cost = end - split.min(start + shared) + MARKERS + suffix.len();
            Candidate { cuts: Cuts { start, split, suffix_length: suffix.len() }, cost, reuse: Reuse::Start, slides }
        };
        let from_anchor = |index: usize, anchor: &Anchor, start: usize, slides: usize| {
            let (shared, split) = (shared_start(&anchor.tokens, &tokens[start..]), start + anchor.prefix_length);
            let resplit = with_new_split(start, shared.min(anchor.prefix_length), slides);
            if shared < anchor.prefix_length || end - split > MAX_MIDDLE {
                return resplit;
            }
            if is_whole_enough(&anchor.suffix) {
                let cuts = Cuts { start, split, suffix_length: anchor.suffix.len() };
                return Candidate { cuts, cost: end - start - shared, reuse: Reuse::Suffix(index), slides };
            }
            let new_tokens = suffix.len() - shared_start(&anchor.suffix, suffix);
            let (cuts, cost) = (Cuts { split, ..resplit.cuts }, new_tokens + 1 + end - split);
            let is_cheaper = 2 * new_tokens < suffix.len() && cost < resplit.cost;
            if is_cheaper { Candidate { cuts, cost, reuse: Reuse::MostOfSuffix, slides } } else { resplit }
        };

        let (start, new_slides) = self.new_start(head, before, earliest);
        let mut best = with_new_split(start, 0, new_slides);
        let mut found: HashMap<(&[u32], usize), Vec<usize>> = HashMap::new();
        for (index, anchor) in self.recent.iter().enumerate().filter(|(_, anchor)| anchor.head == head) {
            let opening = &anchor.tokens[..anchor.tokens.len().min(OPENING)];
            let slides = if sliding.is_some() { anchor.slides.max(SLIDING) } else { anchor.slides };
            let last = match slides {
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
                let mut choice = from_anchor(index, anchor, start, slides);
                if choice.reuse == Reuse::Start {
                    choice.slides = slides.max(new_slides);
                }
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
        let previous = self.recent.iter().find(|anchor| anchor.head == head);
        let outrun = previous.filter(|anchor| usual < room && before.starts_within(&anchor.tokens));
        let known = if usual < room && self.sliding_window(before).is_some() { SLIDING } else { 0 };
        match outrun.map_or(0, |anchor| anchor.slides + 1).max(known) {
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
