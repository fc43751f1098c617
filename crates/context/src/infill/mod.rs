//! Fill-in-the-middle prompts that stay cached while someone types.

mod anchors;
mod excerpt;
mod format;
mod lines;
mod rendered;
mod request;
mod ring;
mod sender;
mod trims;
mod vicinity;
mod window;

use std::cell::LazyCell;
use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use lru::LruCache;
use skipfill_text::{Label, Prompt, PromptKind, Tokenizer};

use self::anchors::{Anchors, Cuts, SLACK};
use self::excerpt::{Excerpt, Excerpts};
use self::format::{Format, UNNAMED_FILE};
use self::lines::Lines;
pub use self::rendered::Rendered;
pub use self::request::{InfillRequest, Layout};
use self::ring::{Contents, Rings};
use self::sender::Sender;
use self::trims::Trims;
pub use self::vicinity::Vicinity;
use self::window::{After, Before, MAX_BEFORE, line_ends};
use crate::file::tidy;
use crate::manifest::hash_tokens;
use crate::suggestion::Surroundings;
use crate::{Error, File, Stops, Suggestion};

/// Each takes at most 1.2 MB for anchors, and for each of its rings one context's worth of tokens.
const MAX_NAMESPACES: NonZeroUsize = NonZeroUsize::new(64).unwrap();

/// What spans and miss reasons call a retained chunk, whose real name may be another editor's secret.
const RETAINED: &str = "an earlier chunk";

/// Assembles one model's fill-in-the-middle prompts. Threads may share it.
///
/// A prompt depends on its request and on the earlier ones of its namespace, never on a cache or a clock.
pub struct Assembler {
    tokenizer: Arc<Tokenizer>,
    format: Format,
    context: usize,
    excerpts: Excerpts,
    histories: Mutex<LruCache<blake3::Hash, Arc<Mutex<History>>>>,
}

#[derive(Default)]
struct History {
    anchors: Anchors,
    rings: Rings,
    trims: Trims,
}

/// An assembled prompt, and what it takes to turn the model's reply into a suggestion.
#[derive(Clone, Debug)]
pub struct Infill {
    /// Other files are durable spans. The text around the cursor is volatile.
    pub prompt: Prompt,
    /// The last text before the cursor, which the prompt leaves out. The first new tokens must be made to spell it;
    /// the last of them may go on beyond it.
    pub healed: String,
    /// The positions of the chunks and files that only earlier requests had, with their headings.
    retained: Vec<Range<usize>>,
    /// How many tokens come before the window.
    head_length: usize,
    surroundings: Surroundings,
}

impl Infill {
    /// The prompt without the chunks that only earlier requests sent. The protocol names no client, so those may have
    /// been another editor's, and a reply must not show them.
    pub fn own_prompt(&self) -> Prompt {
        let mut own = Prompt::default();
        own.kind = self.prompt.kind;
        for span in &self.prompt.spans {
            if !self.retained.iter().any(|chunk| chunk.contains(&span.tokens.start)) {
                own.push(&self.prompt.tokens[span.tokens.clone()], span.label.clone(), span.volatile);
            }
        }
        own
    }

    /// What it takes to guess the next prompts, given the `request` that this one was assembled for.
    pub fn vicinity(&self, request: &InfillRequest) -> Vicinity {
        Vicinity::new(request, &self.prompt.tokens[..self.head_length])
    }

    /// Starts to shape one reply to the prompt.
    pub fn suggestion(&self, stops: &Stops) -> Suggestion {
        Suggestion::new(self.surroundings.clone(), stops)
    }
}

/// The lines before and after the other files.
#[derive(Default)]
struct Headings {
    repository: Vec<u32>,
    file: Vec<u32>,
}

impl Assembler {
    /// An assembler for a model that takes `context` tokens, prompt and reply together.
    pub fn new(tokenizer: Arc<Tokenizer>, context: usize) -> Self {
        let (format, histories) = (Format::of(&tokenizer), Mutex::new(LruCache::new(MAX_NAMESPACES)));
        Self { tokenizer, format, context, excerpts: Excerpts::new(), histories }
    }

    /// Whether the model has fill-in-the-middle markers. Without them it only continues the text before the cursor.
    pub fn fills_middle(&self) -> bool {
        self.format.fill.is_some()
    }

    /// The prompt for a request. A request that is repeated or refused changes no later prompt.
    pub fn assemble(&self, request: &InfillRequest) -> Result<Infill, Error> {
        let (before, after) = self.window(request)?;
        #[cfg(feature = "repo")]
        let is_excluded = |path: &str| request.screened_by.is_some_and(|repo| repo.excludes(path));
        #[cfg(not(feature = "repo"))]
        let is_excluded = |_: &str| false;
        let mut chunks =
            self.excerpts(request.namespace, request.chunks.iter().filter(|chunk| !is_excluded(chunk.path)))?;
        let others = request.files.iter().filter(|file| Some(file.path) != request.path);
        let mut files = self.excerpts(request.namespace, others)?;
        let headings = self.headings(request, !files.is_empty(), !chunks.is_empty())?;

        let mut prompt = Prompt::default();
        prompt.kind = PromptKind::Infill;
        prompt.push(&[self.tokenizer.start_token().as_slice(), &headings.repository].concat(), Label::Template, false);
        let (end, latest) = (before.tokens.len(), before.latest_start());
        let closing = headings.file.len() + self.closing(&after);
        let sent: usize = chunks.iter().map(|chunk| chunk.tokens.len()).sum();
        let needed = prompt.tokens.len() + sent + end - latest + closing;
        if needed > self.context {
            return Err(Error::TooLong { prompt: needed, context: self.context });
        }

        // What is left goes to the reply, some play for the window, chosen files, retained chunks and a longer
        // window, in that order.
        let usable = self.usable(request.max_tokens);
        let mut spare = usable.saturating_sub(needed + latest.min(2 * SLACK));
        files.retain(|file| spare.checked_sub(file.tokens.len()).inspect(|&left| spare = left).is_some());

        let history = self.history(request.namespace);
        let mut history = history.lock().unwrap_or_else(PoisonError::into_inner);
        if request.chunks_are_trimmed {
            self.steady(&mut history.trims, request.namespace, &mut chunks);
        }
        let current = LazyCell::new(|| Lines::of(&[&*before.text, &after.text].concat()));
        let sender = || Sender::new(request.chunk_times, &before.text, &after.text);
        let must_go = |chunk: &Excerpt| chunk.lines.resembles(&current) || is_excluded(&chunk.path);
        // The repository's files stay out of another project's prompts, and a file is not its own context.
        let is_unwanted = |file: &Excerpt| request.repository.is_none() || Some(&*file.path) == request.path;
        let contents = Contents { chunks: &chunks, files: &files, room: spare };
        let mut retained = Vec::new();
        for entry in history.rings.arrange(contents, sender, must_go, is_unwanted) {
            let start = prompt.tokens.len();
            entry.excerpt.append_to(&mut prompt, if entry.is_live { &entry.excerpt.path } else { RETAINED });
            retained.extend((!entry.is_live).then_some(start..prompt.tokens.len()));
        }
        prompt.push(&headings.file, Label::Template, false);
        let head_length = prompt.tokens.len();
        let earliest = self.earliest_start(head_length, &before, &after, request.max_tokens);
        let cuts = match request.layout {
            Layout::Anchored => history.anchors.place(hash_tokens(&prompt.tokens), &before, &after, earliest),
            Layout::Classic => {
                Cuts { start: before.line_start(latest, earliest), split: end, suffix_length: after.tokens.len() }
            }
        };
        drop(history);

        self.append_window(&mut prompt, request, &before, &after, cuts);
        let surroundings = Surroundings::of(request.cursor);
        Ok(Infill { prompt, healed: before.healed, retained, head_length, surroundings })
    }

    /// The prompts that anchored requests would get next at a few places near a cursor, the likeliest first. Those that
    /// recent prompts have already paid for are left out. All their tokens are volatile, and no later prompt changes.
    pub fn guesses(&self, vicinity: &Vicinity) -> Vec<Prompt> {
        /// Less than this is computed as fast as a keystroke.
        const LEAST_COST: usize = 16;
        // A peek leaves the order in which histories are forgotten as it is.
        let key = blake3::hash(vicinity.namespace.as_bytes());
        let history = self.histories.lock().unwrap_or_else(PoisonError::into_inner).peek(&key).cloned();
        let head = hash_tokens(&vicinity.head);
        let guess = |cursor| {
            let request = InfillRequest::new(cursor);
            let (before, after) = self.window(&request).ok()?;
            let earliest = self.earliest_start(vicinity.head.len(), &before, &after, vicinity.max_tokens);
            let history = history.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner);
            let (cuts, cost) = history.anchors.preview(head, &before, &after, earliest);
            drop(history);
            let mut prompt = Prompt::default();
            prompt.kind = PromptKind::Infill;
            prompt.push(&vicinity.head, Label::Template, true);
            self.append_window(&mut prompt, &request, &before, &after, cuts);
            (cost >= LEAST_COST && prompt.tokens.len() <= self.context).then_some(prompt)
        };
        vicinity.next_places().into_iter().filter_map(guess).collect()
    }

    /// The durable start of a request's prompt: all that comes before the text around the cursor, if the request has
    /// no chunks. It changes no later prompt.
    pub fn opening(&self, request: &InfillRequest) -> Result<Prompt, Error> {
        // Only chunks and the anchored layout leave a trace.
        let Infill { mut prompt, .. } =
            self.assemble(&InfillRequest { chunks: &[], layout: Layout::Classic, ..*request })?;
        // A file with no others may have nothing before its window, and a prompt cannot be empty.
        prompt.spans.truncate(prompt.spans.iter().take_while(|span| !span.volatile).count().max(1));
        prompt.tokens.truncate(prompt.spans.last().map_or(0, |span| span.tokens.end));
        Ok(prompt)
    }

    /// The tokens that another file takes in a prompt, its heading included.
    pub fn count(&self, file: File) -> usize {
        self.format.file(&self.tokenizer, file.path, &tidy(file.text)).map_or(usize::MAX, |tokens| tokens.len())
    }

    fn window(&self, request: &InfillRequest) -> Result<(Before<'_>, After), Error> {
        let cursor = request.cursor;
        let mut before = Before::new(&self.tokenizer, cursor.before)?;
        let after = match (self.fills_middle(), request.layout) {
            (true, Layout::Classic) => After::new(&self.tokenizer, cursor.after)?,
            (true, Layout::Anchored) => {
                before.heal(0)?;
                // Editors add closers while one types, and each would change the suffix.
                After::new(&self.tokenizer, &cursor.after[cursor.closers().map_or(0, str::len)..])?
            }
            (false, _) => {
                // With no marker in the prompt, the model needs a token to continue from.
                before.heal(1)?;
                After::default()
            }
        };
        Ok((before, after))
    }

    /// The most tokens in a prompt that leaves room for its reply.
    fn usable(&self, max_tokens: usize) -> usize {
        self.context - max_tokens.min(self.context / 2)
    }

    /// The tokens of the suffix and the markers.
    fn closing(&self, after: &After) -> usize {
        after.tokens.len() + if self.fills_middle() { 3 } else { 0 }
    }

    /// Where the longest window starts that fits after `head_length` tokens.
    fn earliest_start(&self, head_length: usize, before: &Before, after: &After, max_tokens: usize) -> usize {
        let room = self.usable(max_tokens).saturating_sub(head_length + self.closing(after)).min(MAX_BEFORE);
        before.cut_from(before.tokens.len().saturating_sub(room)).min(before.latest_start())
    }

    /// Replaces each chunk whose end moves with a start of it that stays.
    fn steady(&self, trims: &mut Trims, namespace: &str, chunks: &mut Vec<Arc<Excerpt>>) {
        let mut seen = HashSet::new();
        chunks.retain_mut(|chunk| {
            let cut = |text: &str| {
                self.excerpts.get(&self.tokenizer, &self.format, namespace, File { path: &chunk.path, text }).ok()?
            };
            let steady = trims.steady(chunk, cut);
            if steady.tokens.len() <= chunk.tokens.len() {
                *chunk = steady;
            }
            seen.insert(chunk.id)
        });
    }

    /// The distinct `files` that may be shown.
    fn excerpts<'a>(
        &self,
        namespace: &str,
        files: impl Iterator<Item = &'a File<'a>>,
    ) -> Result<Vec<Arc<Excerpt>>, Error> {
        let (mut excerpts, mut seen) = (Vec::new(), HashSet::new());
        for &file in files {
            let excerpt = self.excerpts.get(&self.tokenizer, &self.format, namespace, file)?;
            excerpts.extend(excerpt.filter(|excerpt| seen.insert(excerpt.id)));
        }
        Ok(excerpts)
    }

    fn headings(&self, request: &InfillRequest, has_files: bool, has_chunks: bool) -> Result<Headings, Error> {
        // A lone file is in the model's file-level format, unless there is a name that the model can make use of.
        let is_named = request.path.or(request.repository).is_some() && self.format.knows_files();
        if !has_files && !has_chunks && !is_named {
            return Ok(Headings::default());
        }
        // An editor's chunks stay cached from file to file, also those that it warms before it names any file.
        let repository = request.repository.filter(|_| !has_chunks);
        Ok(Headings {
            repository: self.format.repository(&self.tokenizer, repository)?,
            file: self.format.file(&self.tokenizer, request.path.unwrap_or(UNNAMED_FILE), "")?,
        })
    }

    fn history(&self, namespace: &str) -> Arc<Mutex<History>> {
        let key = blake3::hash(namespace.as_bytes());
        self.histories.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(key, Arc::default).clone()
    }

    fn append_window(&self, prompt: &mut Prompt, request: &InfillRequest, before: &Before, after: &After, cuts: Cuts) {
        let count_lines = |text: &str| text.bytes().filter(|&byte| byte == b'\n').count();
        let cursor_line = 1 + count_lines(request.cursor.before);
        let label = |first_line| Label::File { path: request.path.unwrap_or(UNNAMED_FILE).to_owned(), first_line };
        let label_from = |start: usize| {
            label(cursor_line - count_lines(&before.healed) - line_ends(&self.tokenizer, &before.tokens[start..]))
        };
        let Some(markers) = self.format.fill else {
            prompt.push(&before.tokens[cuts.start..], label_from(cuts.start), true);
            if prompt.tokens.is_empty() {
                // In training, this is what comes before a document.
                prompt.push(self.tokenizer.marker("<|endoftext|>").as_slice(), Label::Template, true);
            }
            return;
        };
        prompt.push(&[markers.prefix], Label::Template, true);
        prompt.push(&before.tokens[cuts.start..cuts.split], label_from(cuts.start), true);
        prompt.push(&[markers.suffix], Label::Template, true);
        prompt.push(&after.tokens[..cuts.suffix_length], label(cursor_line), true);
        prompt.push(&[markers.middle], Label::Template, true);
        prompt.push(&before.tokens[cuts.split..], label_from(cuts.split), true);
    }
}
