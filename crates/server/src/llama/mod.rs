//! llama.cpp's protocol.

mod infill;
mod reply;
mod tokens;

use axum::extract::{Query, State};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};
use skipfill_engine::Sampling;
use skipfill_text::Capabilities;

use crate::editor::{self, PromptText};
use crate::failure::Failure;
use crate::fields::{Fields, WholeNumber};
use crate::incoming::Incoming;
use crate::options::{COMPLETION_TOKENS, Options, Route};
use crate::respond::respond;
use crate::runtime::long_read;
use crate::served::{Model, ModelQuery, Task};
use crate::{Served, prompt, start};
use reply::{Replies, sampling_settings};

pub(crate) fn routes() -> Router<Served> {
    Router::new()
        .route("/props", get(props))
        .route("/completion", post(completion))
        .route("/completions", post(completion))
        .route("/infill", post(infill::infill))
        .route("/warm", post(infill::warm))
        .route("/tokenize", post(tokens::tokenize))
        .route("/detokenize", post(tokens::detokenize))
}

/// Without a name, it describes the default model for completions, with the template of the one for chats.
async fn props(State(served): State<Served>, Query(query): Query<ModelQuery>) -> Result<Json<Value>, Failure> {
    let [model, chat_model] = [Task::Continue, Task::Chat].map(|task| served.find(query.model.as_deref(), task));
    let (Model { engine, name, .. }, chat_model) = (&*model?, chat_model?);
    let template = chat_model.engine.chat_template();
    let capabilities = long_read(|| template.map(|template| template.capabilities())).await;
    let mut params = sampling_settings(&Sampling::default());
    params["n_predict"] = COMPLETION_TOKENS.into();
    Ok(Json(json!({
        "default_generation_settings": { "params": params, "n_ctx": engine.context_length() },
        // There are no slots, and every request may have the whole context.
        "total_slots": 1,
        "model_alias": **name,
        "model_path": engine.model_name(),
        "modalities": { "vision": false, "audio": false },
        "chat_template": template.map_or("", |template| template.source()),
        "chat_template_caps": template_caps(capabilities),
        "build_info": concat!("skipfill ", env!("CARGO_PKG_VERSION")),
    })))
}

/// What a chat may hold, under llama.cpp's keys. skipfill adapts tools and content to any template, so those keys say
/// only that there is one. Zed turns tools off without them.
fn template_caps(template: Option<&Capabilities>) -> Value {
    let has = |capability: fn(&Capabilities) -> bool| template.is_some_and(capability);
    json!({
        "supports_string_content": has(|_| true),
        "supports_typed_content": has(|_| true),
        "supports_tools": has(|_| true),
        "supports_tool_calls": has(|_| true),
        "supports_object_arguments": has(|_| true),
        "supports_parallel_tool_calls": has(|template| template.parallel_calls),
        "supports_system_role": has(|template| template.system_role),
        "supports_preserve_reasoning": has(|template| template.keeps_reasoning),
        "supports_reasoning_effort": has(|template| !template.efforts.is_empty()),
    })
}

async fn completion(incoming: Incoming) -> Result<Response, Failure> {
    let read = incoming.read(|incoming, fields| {
        let text = PromptText::read(fields);
        let rendered = text.rendered(incoming)?;
        if let Some(rendered) = rendered.as_ref().filter(|_| incoming.is_for_editor()) {
            let options = read_options(fields, incoming, Route::Completion, 1)?;
            let (choices, prompt) = editor::suggest(incoming, &options, rendered)?;
            return Ok((choices, Replies::new(incoming, fields, options, vec![prompt])?));
        }
        let prompts = prompt::read(fields, &incoming.served.engine)?;
        let mut options = read_options(fields, incoming, Route::Completion, prompts.len())?;
        let choices = start::continuations(incoming, &mut options, &prompts, |request| request)?;
        Ok((choices.of_rendered_prompt(rendered.is_some()), Replies::new(incoming, fields, options, prompts)?))
    });
    let (choices, replies) = read.await?;
    respond(choices, replies).await
}

/// The options of a request that has this number of prompts.
fn read_options(fields: &Fields, incoming: &Incoming, route: Route, prompts: usize) -> Result<Options, Failure> {
    /// At about 70 bytes each.
    const MAX_LOGPROBS: usize = 1 << 22;

    let engine = &incoming.served.engine;
    let top = fields.first::<WholeNumber>(&["n_probs", "logprobs"])?.map(|count| count.or(0));
    let options = Options { logprobs: top.filter(|&top| top > 0), ..Options::for_completion(fields, incoming, route)? };
    options.limit_logprobs(engine, prompts, 0, MAX_LOGPROBS)?;
    Ok(options)
}
