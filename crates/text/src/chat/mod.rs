//! Messages to a prompt, through the model's own template.

mod guard;
mod jinja;
mod message;
mod reply;
mod spans;
mod tojson;
mod tools;

use std::sync::OnceLock;

use serde_json::Value;

use self::jinja::Jinja;
pub use self::message::{Message, Role};
pub use self::reply::{JsonNesting, Part, ReplyParser};
use crate::reasoning::{END_THINK, THINK};
use crate::{Error, Label, Prompt, PromptKind, Reasoning, Tokenizer};

/// A model's Jinja chat template, rendered as transformers renders it but without a clock: `strftime_now` is not
/// defined, so the same messages always give the same prompt.
#[derive(Clone, Debug)]
pub struct ChatTemplate {
    jinja: Jinja,
    source: String,
    takes_tools: OnceLock<bool>,
}

/// All that a template is given. Marker text anywhere in it stays text.
#[derive(Clone, Copy, Debug, Default)]
pub struct Chat<'a> {
    /// The turns so far.
    pub messages: &'a [Message],
    /// What the model may call, each as `{"type": "function", "function": {"name": …, "parameters": …}}`. If the
    /// template takes no tools, the system message describes them.
    pub tools: &'a [Value],
    /// The template's `enable_thinking`, or `None` for its default.
    pub thinking: Option<bool>,
}

/// How a model is taught to write a call: `before`, `{"name": …, "<arguments_key>": …}`, then `after`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallFormat {
    /// What precedes the JSON.
    pub before: &'static str,
    /// The key of the arguments.
    pub arguments_key: &'static str,
    /// What follows the JSON.
    pub after: &'static str,
}

impl ChatTemplate {
    /// Compiles a template. The two tokens are the texts of its `bos_token` and `eos_token` variables.
    pub fn new(source: String, bos_token: Option<String>, eos_token: Option<String>) -> Result<Self, Error> {
        Ok(Self { jinja: Jinja::new(&source, bos_token, eos_token)?, source, takes_tools: OnceLock::new() })
    }

    /// Its Jinja text.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// The prompt that asks for the assistant's next turn.
    ///
    /// Its ids are those of the whole rendered text, except that marker text from a message stays text.
    pub fn render(&self, tokenizer: &Tokenizer, messages: &[Message]) -> Result<Prompt, Error> {
        self.render_chat(tokenizer, Chat { messages, ..Chat::default() })
    }

    /// [`render`](Self::render), with tools and settings.
    pub fn render_chat(&self, tokenizer: &Tokenizer, chat: Chat) -> Result<Prompt, Error> {
        if (chat.tools.is_empty() && !chat.messages.iter().any(tools::is_about_tools)) || self.takes_tools() {
            return self.render_as_it_is(tokenizer, chat);
        }
        let (messages, added) = tools::spell_out(chat.messages, chat.tools);
        let mut prompt = self.render_as_it_is(tokenizer, Chat { messages: &messages, tools: &[], ..chat })?;
        for span in &mut prompt.spans {
            if let Label::Message { index, .. } = span.label {
                let original = |index: usize| Label::Message { index, role: chat.messages[index].role };
                span.label = index.checked_sub(added).map_or(Label::Template, original);
            }
        }
        Ok(prompt)
    }

    fn render_as_it_is(&self, tokenizer: &Tokenizer, chat: Chat) -> Result<Prompt, Error> {
        let text = self.jinja.render(chat)?;
        let quoted = guard::openers_from_chat(&self.jinja, chat, tokenizer.marker_openers(), &text)?;
        let tokens = tokenizer.encode(&text, |offset| quoted.binary_search(&offset).is_err())?;
        let prompt = spans::label(tokenizer, tokens, &text, spans::locate(&self.jinja, chat, &text))?;
        Ok(Prompt { kind: PromptKind::Chat(self.reasoning(tokenizer, &prompt)), ..prompt })
    }

    fn takes_tools(&self) -> bool {
        *self.takes_tools.get_or_init(|| tools::are_shown_by(&self.jinja))
    }

    /// Qwen's tags, unless the template takes tools in another way: then Llama 3's bare JSON.
    pub fn call_format(&self) -> CallFormat {
        if !self.takes_tools() || self.source.contains("<tool_call>") {
            CallFormat { before: "<tool_call>\n", arguments_key: "arguments", after: "\n</tool_call>" }
        } else {
            let arguments_key = if self.source.contains("\"parameters\"") { "parameters" } else { "arguments" };
            CallFormat { before: "", arguments_key, after: "" }
        }
    }

    /// Whether the reply to `prompt`, which this template rendered, starts with reasoning.
    fn reasoning(&self, tokenizer: &Tokenizer, prompt: &Prompt) -> Reasoning {
        if !self.source.contains("think>") && tokenizer.marker(THINK).is_none() {
            return Reasoning::Absent;
        }
        let last = prompt.spans.last().filter(|span| span.label == Label::Template);
        let opening = last.map(|span| tokenizer.decode(&prompt.tokens[span.tokens.clone()])).unwrap_or_default();
        match opening.trim_end() {
            opening if opening.ends_with(THINK) => Reasoning::Begun,
            opening if opening.ends_with(END_THINK) => Reasoning::Absent,
            _ => Reasoning::Possible,
        }
    }
}
