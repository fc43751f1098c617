//! Keeps an editor's chunks where the cache has them.
//!
//! An editor's ring loses its oldest chunk for each that it gains, which would void the whole prompt. So a dropped
//! chunk is *retained* in its place and new ones are appended, until the retained ones outweigh the rest.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use blake3::Hash;

use super::excerpt::Excerpt;
use super::sender::Sender;

/// How many editors one namespace follows.
const MAX_RINGS: usize = 8;
/// Each retained chunk is compared with all later ones on every request.
const MAX_RETAINED: usize = 64;

/// A namespace's rings, the one changed last first.
#[derive(Default)]
pub(super) struct Rings(VecDeque<Ring>);

struct Ring {
    /// Who sent the last request.
    sender: Sender,
    /// The chunks of the last request, in its order.
    sent: Vec<Hash>,
    /// The chunks of the last prompt, in the order in which they were first seen.
    shown: Vec<Arc<Excerpt>>,
}

impl Rings {
    /// The chunks to show for a request that sends the distinct chunks `sent`. Retained ones take at most `room`
    /// tokens, and none resembles a later chunk or `must_go`.
    pub fn arrange(
        &mut self,
        sent: &[Arc<Excerpt>],
        sender: impl FnOnce() -> Sender,
        room: usize,
        must_go: impl Fn(&Excerpt) -> bool,
    ) -> Vec<Arc<Excerpt>> {
        if sent.is_empty() {
            return Vec::new();
        }
        let ids: Vec<Hash> = sent.iter().map(|chunk| chunk.id).collect();
        let sender = sender();
        let own_rings = || self.0.iter().enumerate().filter(|(_, ring)| ring.sender.may_be(&sender));
        let repeated = own_rings().find(|(_, ring)| ring.sent == ids).map(|(index, _)| index);
        let continued = repeated.or_else(|| {
            let kinships = own_rings().filter_map(|(index, ring)| Some((index, ring.kinship(sent)?)));
            kinships.rev().max_by_key(|&(_, shared)| shared).map(|(index, _)| index)
        });
        if let Some(index) = repeated {
            self.0[index].sender = sender;
        } else {
            let shown = continued.and_then(|index| self.0.remove(index)).map(|ring| ring.shown).unwrap_or_default();
            self.0.push_front(Ring { sender, sent: ids, shown });
            self.0.truncate(MAX_RINGS);
        }
        let ring = &mut self.0[repeated.unwrap_or(0)];
        ring.update(sent, room, must_go);
        ring.shown.clone()
    }
}

impl Ring {
    /// How many of `sent` the last request had too, in order, if that is more than half of either request.
    fn kinship(&self, sent: &[Arc<Excerpt>]) -> Option<usize> {
        let places: HashMap<Hash, usize> = self.sent.iter().copied().zip(0..).collect();
        // A licence header counts once, however many files it heads.
        let mut texts = HashSet::new();
        let shared = sent.iter().filter_map(|chunk| places.get(&chunk.id).filter(|_| texts.insert(chunk.text_id)));
        let in_order = longest_ascending(shared.copied());
        (2 * in_order > sent.len().max(self.sent.len())).then_some(in_order)
    }

    fn update(&mut self, sent: &[Arc<Excerpt>], room: usize, must_go: impl Fn(&Excerpt) -> bool) {
        let live: HashSet<Hash> = self.sent.iter().copied().collect();
        let is_live = |chunk: &Arc<Excerpt>| live.contains(&chunk.id);
        // A retained chunk is only there for the sake of the cached chunks after it.
        self.shown.truncate(self.shown.iter().rposition(is_live).map_or(0, |last| last + 1));
        let known: HashSet<Hash> = self.shown.iter().map(|chunk| chunk.id).collect();
        self.shown.extend(sent.iter().filter(|chunk| !known.contains(&chunk.id)).cloned());
        if self.shown.len() > sent.len() + MAX_RETAINED {
            self.shown.retain(is_live);
        }

        let is_outdated = |index: usize| {
            let (chunk, later) = (&self.shown[index], &self.shown[index + 1..]);
            let is_replaced_by =
                |newer: &Arc<Excerpt>| newer.text_id == chunk.text_id || newer.lines.resembles(&chunk.lines);
            !is_live(chunk) && (must_go(chunk) || later.iter().any(is_replaced_by))
        };
        // All after an outdated chunk is computed again anyway, so nothing there needs retaining.
        if let Some(outdated) = (0..self.shown.len()).find(|&index| is_outdated(index)) {
            let last_kept = self.shown[..outdated].iter().rposition(is_live);
            let later = self.shown.split_off(last_kept.map_or(0, |last| last + 1));
            self.shown.extend(later.into_iter().filter(is_live));
        }

        let (retained_tokens, retained_bytes) = size(self.shown.iter().filter(|chunk| !is_live(chunk)));
        let (sent_tokens, sent_bytes) = size(sent.iter());
        if retained_tokens > sent_tokens.min(room) || retained_bytes > sent_bytes {
            self.shown.retain(is_live);
        }
    }
}

/// Tokens, and bytes of text.
fn size<'a>(chunks: impl Iterator<Item = &'a Arc<Excerpt>>) -> (usize, usize) {
    chunks.fold((0, 0), |(tokens, bytes), chunk| (tokens + chunk.tokens.len(), bytes + chunk.text.len()))
}

/// The length of the longest ascending subsequence.
fn longest_ascending(values: impl Iterator<Item = usize>) -> usize {
    let mut lowest_ends: Vec<usize> = Vec::new();
    for value in values {
        let length = lowest_ends.partition_point(|&end| end < value);
        match lowest_ends.get_mut(length) {
            Some(end) => *end = value,
            None => lowest_ends.push(value),
        }
    }
    lowest_ends.len()
}
