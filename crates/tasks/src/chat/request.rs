//! What a caller asks of a chat model.

use std::sync::Arc;

use serde_json::{Map, Value};
use skipfill_engine::{Engine, Grammar, Request};
use skipfill_text::{Chat, ChatTemplate, Effort, Message, Prompt};

use super::grammar::{self, Calls, LazyCalls};
use super::parser::ReplyParser;
use super::stream::ChatStream;
use super::tool::{Tool, ToolChoice};
use crate::Error;

const ENABLE_THINKING: &str = "enable_thinking";

/// A conversation, and the form that the next turn must have. Set the fields that differ from [`ChatRequest::new`].
#[derive(Clone, Debug, Default)]
pub struct ChatRequest {
    /// The turns so far. An [`AssistantTurn`](super::AssistantTurn) converts into one.
    pub messages: Vec<Message>,
    /// What the model is told that it can call.
    pub tools: Vec<Tool>,
    /// Further tools that it can call. The template is not given them, so a message must describe them. Adding one then
    /// leaves the cached start of the prompt as it is.
    pub deferred_tools: Vec<Tool>,
    /// What it may or must call.
    pub tool_choice: ToolChoice,
    /// The answer must be JSON under this schema, unless it consists of calls.
    pub schema: Option<Value>,
    /// How long the model should reason. It becomes the nearest effort that the template knows, and turns reasoning on
    /// or off. `None` leaves both to the template.
    pub effort: Option<Effort>,
    /// The template's own settings. Its `enable_thinking` and `reasoning_effort` win over `effort`.
    pub variables: Map<String, Value>,
    /// Text that the reply is expected to repeat. It changes nothing but the time.
    pub prediction: Option<String>,
}

/// A chat that has been rendered, and may be started any number of times.
#[derive(Clone)]
pub struct PreparedChat {
    pub(super) engine: Engine,
    pub(super) chat: Arc<ChatRequest>,
    prompt: Arc<Prompt>,
    grammar: Option<Grammar>,
    lazy_calls: Option<Arc<LazyCalls>>,
    /// The token that opens a call, if the prompt shows tools and none may be called.
    banned_token: Option<u32>,
    prediction: Option<Vec<u32>>,
    parser: ReplyParser,
}

impl ChatRequest {
    /// A chat with no tools and the template's defaults.
    pub fn new(messages: impl Into<Vec<Message>>) -> Self {
        Self { messages: messages.into(), ..Self::default() }
    }

    /// Renders the prompt on this thread, and works out the rules for the reply.
    pub fn prepare(&self, engine: &Engine) -> Result<PreparedChat, Error> {
        let template = engine.chat_template().ok_or(skipfill_engine::Error::NoChatTemplate)?;
        let callable: Arc<[Tool]> = self.tool_choice.callable(&self.tools, &self.deferred_tools)?.into();
        let prompt = self.render(engine)?;
        let reasoning = prompt.kind.reasoning();
        let calls = (!callable.is_empty()).then(|| Calls {
            tools: &callable,
            format: template.capabilities().call_format,
            are_required: self.tool_choice.is_required,
            // The client will send the turn back, so it must be one that the template can show.
            are_parallel: !self.tool_choice.is_single && template.capabilities().parallel_calls,
        });
        let grammar = grammar::for_reply(calls.as_ref(), self.schema.clone(), reasoning)?;
        // Otherwise the grammar above holds every call.
        let is_free = !self.tool_choice.is_required && self.schema.is_none();
        let lazy = |calls: &Calls| LazyCalls { tools: callable.clone(), format: calls.format, reasoning };
        let lazy_calls = calls.as_ref().filter(|_| is_free).map(lazy).map(Arc::new);
        let are_parallel = calls.is_some_and(|calls| calls.are_parallel);
        let forbids_calls = callable.is_empty() && !(self.tools.is_empty() && self.deferred_tools.is_empty());
        Ok(PreparedChat {
            engine: engine.clone(),
            chat: Arc::new(self.clone()),
            prompt: Arc::new(prompt),
            grammar,
            lazy_calls,
            banned_token: engine.tokenizer().marker("<tool_call>").filter(|_| forbids_calls),
            prediction: self.prediction.as_deref().map(|text| prediction_tokens(engine, text)).transpose()?,
            parser: ReplyParser::new(reasoning, callable).expecting_calls(self.tool_choice.is_required, are_parallel),
        })
    }

    pub(super) fn render(&self, engine: &Engine) -> Result<Prompt, Error> {
        let template = engine.chat_template().ok_or(skipfill_engine::Error::NoChatTemplate)?;
        engine.check_text_length(self.messages.iter().map(|message| message.content.len()).sum())?;
        let tools: Vec<Value> = self.tools.iter().map(Tool::declaration).cloned().collect();
        let variables = self.template_variables(template)?;
        let chat = Chat { messages: &self.messages, tools: &tools, variables: Some(&variables) };
        Ok(template.render_chat(engine.tokenizer(), chat)?)
    }

    fn template_variables(&self, template: &ChatTemplate) -> Result<Map<String, Value>, Error> {
        let invalid = |problem| Err(Error::InvalidChat { field: "chat_template_kwargs", problem });
        let mut variables = self.variables.clone();
        variables.retain(|_, value| !value.is_null());
        if let Some(name) = Chat::RESERVED.iter().find(|name| variables.contains_key(**name)) {
            return invalid(format!("cannot set \"{name}\", which comes from the request itself"));
        }
        if variables.get(ENABLE_THINKING).is_some_and(|value| !value.is_boolean()) {
            return invalid(format!("must have true or false for \"{ENABLE_THINKING}\""));
        }
        // A word that is no effort here may still be one to the template, and is passed on as it is.
        let named = variables.get(Effort::VARIABLE).map(|name| serde_json::from_value(name.clone()).ok());
        if let Some(effort) = named.unwrap_or(self.effort) {
            variables.entry(ENABLE_THINKING).or_insert((effort != Effort::None).into());
            variables.remove(Effort::VARIABLE);
            let known = (effort != Effort::None).then(|| template.capabilities().nearest_effort(effort)).flatten();
            variables.extend(known.map(|known| (Effort::VARIABLE.to_owned(), known.name().into())));
        }
        Ok(variables)
    }
}

impl PreparedChat {
    /// The prompt.
    pub fn prompt(&self) -> &Prompt {
        &self.prompt
    }

    /// Whether a grammar holds the reply. Starting it may then take long, while the grammar is compiled.
    pub fn has_grammar(&self) -> bool {
        self.grammar.is_some()
    }

    /// Starts a reply, which may be as long as the context. `adjust` may set its length, sampling, stop strings and
    /// use of the cache.
    pub fn start(&self, adjust: impl FnOnce(Request) -> Request) -> Result<ChatStream, Error> {
        Ok(ChatStream::with_parser(self.engine.generate(self.request(adjust))?, self.parser()))
    }

    /// The request that [`start`](Self::start) gives the engine, for a caller that wants the tokens as well as the
    /// events. Its text goes through a [`parser`](Self::parser).
    pub fn request(&self, adjust: impl FnOnce(Request) -> Request) -> Request {
        let mut request = adjust(Request::prompt(self.prompt().clone()).max_tokens(self.engine.context_length()));
        if let Some(grammar) = &self.grammar {
            request = request.grammar(grammar.clone());
        }
        if let Some(calls) = &self.lazy_calls {
            request = request.lazy_grammar(calls.clone());
        }
        if let Some(token) = self.banned_token {
            request = request.ban_token(token);
        }
        if let Some(tokens) = &self.prediction {
            request = request.draft_from(tokens.clone());
        }
        request
    }

    /// A new parser for one reply.
    pub fn parser(&self) -> ReplyParser {
        self.parser.clone()
    }
}

fn prediction_tokens(engine: &Engine, text: &str) -> Result<Vec<u32>, Error> {
    engine.check_text_length(text.len())?;
    // Each reply gets a copy, and none could repeat more than this.
    Ok(engine.tokenizer().encode_text(text)?.into_iter().take(engine.context_length()).collect())
}
