//! Prompts that an editor has rendered itself. Under `/editor` they are taken apart, and laid out as `/infill` does.

use skipfill_tasks::{Fill, Rendered, Stops};
use skipfill_text::Prompt;

use crate::failure::Failure;
use crate::fields::{Fields, MAX_FILES, SentPath};
use crate::incoming::Incoming;
use crate::options::Options;
use crate::start::{self, Choices};

/// A request's `prompt`, if it is one text.
pub(crate) struct PromptText(Option<String>);

impl PromptText {
    /// A field of another type is reported when the plain route reads it.
    pub fn read(fields: &Fields) -> Self {
        Self(fields.get("prompt").ok().flatten())
    }

    /// Its parts, if it asks to fill in the middle. Under `/editor`, one that cannot be taken apart is refused: computed
    /// as it is, its private files would not be left out.
    pub fn rendered(&self, incoming: &Incoming) -> Result<Option<Rendered<'_>>, Failure> {
        let Some(prompt) = self.0.as_deref().filter(|prompt| Rendered::asks_for_middle(prompt)) else {
            return Ok(None);
        };
        match Rendered::parse(prompt) {
            None if incoming.is_for_editor() => Err(Failure::field(
                "prompt",
                "is not in Qwen's fill-in-the-middle format, or the cursor's file spells <|fim_suffix|>; \
                 without /editor in the URL it is computed as it is",
            )),
            rendered => Ok(rendered),
        }
    }
}

/// Starts the suggestions, and gives the prompt as its caller may see it.
pub(crate) fn suggest(
    incoming: &Incoming,
    options: &Options,
    rendered: &Rendered,
) -> Result<(Choices, Prompt), Failure> {
    if rendered.chunks.len() > MAX_FILES {
        return Err(Failure::field("prompt", format!("may hold {MAX_FILES} files at most")));
    }
    for path in rendered.chunks.iter().map(|chunk| chunk.path).chain(rendered.name) {
        SentPath::try_from(path.to_owned())
            .map_err(|limit| Failure::field("prompt", format!("is invalid: {limit}")))?;
    }
    let stops = Stops { indent: Some(0), ..Stops::default() };
    start::suggestions(incoming, options, Fill { stops, ..Fill::rendered(rendered) })
}
