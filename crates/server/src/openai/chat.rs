//! `/v1/chat/completions`: translates the request into a [`ChatRequest`].

use axum::Json;
use axum::response::Response;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use skipfill_tasks::ChatRequest;
use skipfill_text::Effort;

use super::chat_reply::ChatReplies;
use super::envelope::{Envelope, prompt_text};
use super::{MAX_LOGPROBS, messages, tools, top_logprobs};
use crate::failure::Failure;
use crate::fields::Fields;
use crate::incoming::Incoming;
use crate::options::{Options, Route};
use crate::respond::respond;
use crate::start;

/// The `reasoning` field of OpenRouter and of OpenAI's Responses.
#[derive(Default, Deserialize)]
struct ReasoningSettings {
    effort: Option<Effort>,
    enabled: Option<bool>,
    exclude: Option<bool>,
    max_tokens: Option<Value>,
}

#[derive(Deserialize)]
struct Prediction {
    content: Value,
}

pub(super) async fn chat(incoming: Incoming) -> Result<Response, Failure> {
    let read = incoming.read_chat(|incoming, fields| {
        let engine = &incoming.served.engine;
        let mut options = Options { logprobs: logprobs(fields)?, ..Options::read(fields, engine, Route::Chat)? };
        options.fit_default_length(MAX_LOGPROBS);
        options.limit_logprobs(engine, 1, 0, MAX_LOGPROBS)?;
        let chat = ChatRequest { schema: options.schema.take(), ..read(fields)? }.prepare(engine)?;
        let object = if options.stream { "chat.completion.chunk" } else { "chat.completion" };
        let envelope = Envelope::new(incoming, fields, object, 1, options.choices)?;
        let choices = start::turns(incoming, &options, &chat)?;
        Ok((choices, ChatReplies::new(envelope, engine.clone(), options, chat.parser())))
    });
    let (choices, replies) = read.await?;
    respond(choices, replies).await
}

/// llama.cpp's route for a chat's prompt as text, by which llama.vscode counts its tokens.
pub(super) async fn apply_template(incoming: Incoming) -> Result<Json<Value>, Failure> {
    incoming
        .read_chat(|incoming, fields| {
            let engine = &incoming.served.engine;
            // What a chat would refuse is refused here too.
            Options::read(fields, engine, Route::Chat)?;
            Ok(Json(json!({ "prompt": prompt_text(engine.tokenizer(), read(fields)?.prepare(engine)?.prompt()) })))
        })
        .await
}

fn read(fields: &Fields) -> Result<ChatRequest, Failure> {
    let reasoning: ReasoningSettings = fields.structure("reasoning")?.unwrap_or_default();
    if reasoning.exclude == Some(true) || reasoning.max_tokens.is_some() {
        return Err(Failure::field("reasoning", "does not support \"exclude\" or \"max_tokens\": leave them out"));
    }
    let mut variables: Map<String, Value> = fields.structure("chat_template_kwargs")?.unwrap_or_default();
    if let Some(is_on) = fields.get::<bool>("enable_thinking")?.or(reasoning.enabled) {
        variables.entry("enable_thinking").or_insert(is_on.into());
    }
    Ok(ChatRequest {
        messages: messages::read(fields)?,
        tools: tools::read(fields)?,
        deferred_tools: Vec::new(),
        tool_choice: tools::choice(fields)?,
        schema: None,
        effort: fields.structure("reasoning_effort")?.or(reasoning.effort),
        variables,
        prediction: prediction(fields)?,
    })
}

fn logprobs(fields: &Fields) -> Result<Option<usize>, Failure> {
    match (fields.flag("logprobs")?, top_logprobs(fields, "top_logprobs")?) {
        (false, Some(1..)) => Err(Failure::field("top_logprobs", "needs \"logprobs\" to be true")),
        (is_wanted, top) => Ok(is_wanted.then(|| top.unwrap_or(0))),
    }
}

fn prediction(fields: &Fields) -> Result<Option<String>, Failure> {
    let text = fields.structure("prediction")?.map(|Prediction { content }| messages::text(content));
    text.transpose().map_err(|problem| Failure::field("prediction", format!("is invalid: {problem}")))
}
