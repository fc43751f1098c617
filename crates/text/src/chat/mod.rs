//! Messages to a prompt, through the model's own template.

mod adapt;
mod boundaries;
mod capabilities;
mod guard;
mod input;
mod jinja;
mod sentinels;
mod spans;
mod tojson;

use std::sync::OnceLock;

use self::adapt::Origin;
pub use self::capabilities::{CallFormat, Capabilities};
pub use self::input::Chat;
use self::jinja::Jinja;
use self::spans::Layout;
use crate::reasoning::{END_THINK, THINK};
use crate::{Error, Label, Message, Prompt, PromptKind, Reasoning, Tokenizer};

/// A model's Jinja chat template, rendered as transformers renders it but without a clock: `strftime_now` is not
/// defined, so the same messages always give the same prompt.
#[derive(Clone, Debug)]
pub struct ChatTemplate {
    jinja: Jinja,
    source: String,
    capabilities: OnceLock<Capabilities>,
}

impl ChatTemplate {
    /// Compiles a template. The two tokens are the texts of its `bos_token` and `eos_token` variables.
    pub fn new(source: String, bos_token: Option<String>, eos_token: Option<String>) -> Result<Self, Error> {
        Ok(Self { jinja: Jinja::new(&source, bos_token, eos_token)?, source, capabilities: OnceLock::new() })
    }

    /// Its Jinja text.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// What it can do. The first call finds that out by rendering a few small chats.
    pub fn capabilities(&self) -> &Capabilities {
        self.capabilities.get_or_init(|| Capabilities::of(&self.jinja, &self.source))
    }

    /// The prompt that asks for the assistant's next turn.
    ///
    /// Its ids are those of the whole rendered text, except that marker text from a message stays text. What the
    /// template has no [capability](Capabilities) for, such as tools or a second system message, is given to it in a
    /// form that it can show.
    pub fn render(&self, tokenizer: &Tokenizer, messages: &[Message]) -> Result<Prompt, Error> {
        self.render_chat(tokenizer, Chat { messages, ..Chat::default() })
    }

    /// [`render`](Self::render), with tools and settings.
    pub fn render_chat(&self, tokenizer: &Tokenizer, chat: Chat) -> Result<Prompt, Error> {
        if !adapt::may_be_needed(chat) {
            let origins: Vec<_> = chat.messages.iter().enumerate().map(Origin::of).collect();
            return self.render_adapted(tokenizer, chat, &origins, false);
        }
        let capabilities = self.capabilities();
        let (messages, origins): (Vec<_>, Vec<_>) = adapt::adapt(chat, capabilities).into_iter().unzip();
        let tools = if capabilities.tools { chat.tools } else { &[] };
        let starts_with_tools = tools.len() < chat.tools.len();
        self.render_adapted(tokenizer, Chat { messages: &messages, tools, ..chat }, &origins, starts_with_tools)
    }

    /// `starts_with_tools` says that the first message begins with a description of the tools.
    fn render_adapted(
        &self,
        tokenizer: &Tokenizer,
        chat: Chat,
        origins: &[Origin],
        starts_with_tools: bool,
    ) -> Result<Prompt, Error> {
        let text = self.jinja.render(chat)?;
        let quoted = guard::openers_from_chat(&self.jinja, chat, tokenizer.marker_openers(), &text)?;
        let tokens = tokenizer.encode(&text, |offset| quoted.binary_search(&offset).is_err())?;
        let mut layout = Layout::of(&self.jinja, chat, origins, &text);
        if starts_with_tools {
            layout.messages_before_tools = Some(0);
        }
        layout.count_in_tokens(tokenizer, &tokens, &text)?;
        let boundaries = boundaries::find(tokenizer, &tokens, &layout);
        let prompt = layout.label(tokens);
        Ok(Prompt { kind: PromptKind::Chat(self.reasoning(tokenizer, &prompt)), boundaries, ..prompt })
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
