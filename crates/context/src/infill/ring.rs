//! Keeps an editor's chunks where the cache has them.
//!
//! An editor's ring loses its oldest chunk for each that it gains, which would void the whole prompt. So a dropped
//! chunk is *retained* in its place and new ones are appended, until the retained ones outweigh the rest.
//!
//! A repository's files join the same sequence, after the chunks that came before them. Opening a file then leaves
//! the chunks cached, and a new chunk leaves the files cached.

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
    /// The chunks and files of the last prompt, in the order in which they were first seen.
    shown: Vec<Entry>,
}

/// What a request has besides its window.
#[derive(Clone, Copy)]
pub(super) struct Contents<'a> {
    /// The distinct chunks that the editor sent.
    pub chunks: &'a [Arc<Excerpt>],
    /// The files that were chosen from a repository.
    pub files: &'a [Arc<Excerpt>],
    /// The most tokens that retained entries may take.
    pub room: usize,
}

#[derive(Clone)]
pub(super) struct Entry {
    pub excerpt: Arc<Excerpt>,
    /// Whether the latest request has it. If not, it is retained.
    pub is_live: bool,
    is_file: bool,
}

impl Entry {
    fn chunk(excerpt: &Arc<Excerpt>) -> Self {
        Self { excerpt: excerpt.clone(), is_live: true, is_file: false }
    }

    fn file(excerpt: &Arc<Excerpt>) -> Self {
        Self { is_file: true, ..Self::chunk(excerpt) }
    }

    fn key(&self) -> (Hash, bool) {
        (self.excerpt.id, self.is_file)
    }

    /// Whether this is a live file that has all of the chunk `other`.
    fn holds(&self, other: &Self) -> bool {
        self.is_file && self.is_live && !other.is_file && self.excerpt.holds(&other.excerpt)
    }

    fn replaces(&self, older: &Self) -> bool {
        let (new, old) = (&self.excerpt, &older.excerpt);
        match (self.is_file, older.is_file) {
            (true, true) => new.path == old.path,
            (false, false) => new.text_id == old.text_id || new.lines.resembles(&old.lines),
            _ => false,
        }
    }
}

impl Rings {
    /// The chunks and files to show. No retained one resembles a later one or `must_go`, and no retained file
    /// `is_unwanted`.
    pub fn arrange(
        &mut self,
        contents: Contents,
        sender: impl FnOnce() -> Sender,
        must_go: impl Fn(&Excerpt) -> bool,
        is_unwanted: impl Fn(&Excerpt) -> bool,
    ) -> Vec<Entry> {
        let sent = contents.chunks;
        if sent.is_empty() {
            return contents.files.iter().map(Entry::file).collect();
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
        ring.update(contents, |entry| must_go(&entry.excerpt) || entry.is_file && is_unwanted(&entry.excerpt));
        ring.without_repeats()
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

    fn update(&mut self, contents: Contents, must_go: impl Fn(&Entry) -> bool) {
        let (chunks, files) = (contents.chunks.iter().map(Entry::chunk), contents.files.iter().map(Entry::file));
        let live: Vec<Entry> = chunks.chain(files).collect();
        let live_keys: HashSet<_> = live.iter().map(Entry::key).collect();
        self.shown.iter_mut().for_each(|entry| entry.is_live = live_keys.contains(&entry.key()));
        self.cut_after(|entry| entry.is_live, self.shown.len(), &live);
        if self.shown.len() > live.len() + MAX_RETAINED {
            self.start_afresh(&live);
        }

        let is_outdated = |index: usize| {
            let (entry, later) = (&self.shown[index], &self.shown[index + 1..]);
            !entry.is_live && (must_go(entry) || later.iter().any(|newer| newer.replaces(entry)))
        };
        // All after an outdated entry is computed again anyway, so nothing there needs retaining.
        if let Some(outdated) = (0..self.shown.len()).find(|&index| is_outdated(index)) {
            self.cut_after(|entry| entry.is_live, outdated, &live);
        }

        let (retained_tokens, retained_bytes) = size(self.shown.iter().filter(|entry| !entry.is_live));
        let (live_tokens, live_bytes) = size(live.iter());
        if retained_tokens > live_tokens.min(contents.room) || retained_bytes > live_bytes {
            self.start_afresh(&live);
        }
        // The files after the last chunk keep the order of their choice, so that going back to a file finds it cached.
        self.cut_after(|entry| entry.is_live && !entry.is_file, self.shown.len(), &live);
    }

    /// Drops all retained entries.
    fn start_afresh(&mut self, live: &[Entry]) {
        let first_retained = self.shown.iter().position(|entry| !entry.is_live).unwrap_or(self.shown.len());
        self.cut_after(|entry| entry.is_live, first_retained, live);
    }

    /// Keeps the first `limit` entries up to the last that `is_worth_keeping`, since a retained entry is only there for
    /// the sake of the cached ones after it. The other `live` chunks follow in their order, and then the files.
    fn cut_after(&mut self, is_worth_keeping: impl Fn(&Entry) -> bool, limit: usize, live: &[Entry]) {
        let kept = self.shown[..limit].iter().rposition(is_worth_keeping).map_or(0, |last| last + 1);
        let later = self.shown.split_off(kept).into_iter().filter(|entry| entry.is_live && !entry.is_file);
        let mut known: HashSet<_> = self.shown.iter().map(Entry::key).collect();
        // A chunk that a file holds goes behind that file, where it is left out.
        let is_held = |entry: &Entry| live.iter().any(|file| file.holds(entry));
        let (held, others): (Vec<_>, Vec<_>) =
            later.chain(live.iter().cloned()).filter(|entry| known.insert(entry.key())).partition(is_held);
        self.shown.extend(others.into_iter().chain(held));
    }

    /// Leaves out each chunk that an earlier file holds. One before its file stays, since it is cached there.
    fn without_repeats(&self) -> Vec<Entry> {
        let mut entries: Vec<Entry> = Vec::new();
        for entry in &self.shown {
            if !entries.iter().any(|file| file.holds(entry)) {
                entries.push(entry.clone());
            }
        }
        entries
    }
}

/// Tokens, and bytes of text.
fn size<'a>(entries: impl Iterator<Item = &'a Entry>) -> (usize, usize) {
    let add =
        |(tokens, bytes), Entry { excerpt, .. }: &Entry| (tokens + excerpt.tokens.len(), bytes + excerpt.text.len());
    entries.fold((0, 0), add)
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
