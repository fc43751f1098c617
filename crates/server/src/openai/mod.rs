//! OpenAI's protocol.

mod chat;
mod chat_reply;
mod completions;
mod envelope;
mod messages;
mod tools;

use axum::extract::{Path, State};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};

use crate::Served;
use crate::failure::Failure;
use crate::fields::{Fields, WholeNumber};
use crate::served::{Model, Task};

/// OpenAI's own limit for a chat.
const MAX_TOP_LOGPROBS: usize = 20;
/// In one reply, at some hundred bytes each.
const MAX_LOGPROBS: usize = 1 << 19;

pub(crate) fn routes() -> Router<Served> {
    Router::new()
        .route("/v1/models", get(models))
        .route("/models", get(models))
        .route("/v1/models/{*name}", get(model))
        .route("/v1/completions", post(completions::complete))
        .route("/v1/chat/completions", post(chat::chat))
        .route("/chat/completions", post(chat::chat))
        .route("/apply-template", post(chat::apply_template))
}

async fn models(State(served): State<Served>) -> Json<Value> {
    Json(json!({ "object": "list", "data": served.models().iter().map(|model| describe(model)).collect::<Value>() }))
}

async fn model(State(served): State<Served>, Path(name): Path<String>) -> Result<Json<Value>, Failure> {
    Ok(Json(describe(&*served.find(Some(&name), Task::Chat)?)))
}

/// Clients look for the context under either key.
fn describe(model: &Model) -> Value {
    let context = model.engine.context_length();
    json!({
        "id": *model.name,
        "object": "model",
        "created": 0,
        "owned_by": "skipfill",
        "max_model_len": context,
        "meta": { "n_ctx": context, "n_ctx_train": context },
    })
}

fn top_logprobs(fields: &Fields, name: &'static str) -> Result<Option<usize>, Failure> {
    match fields.get::<WholeNumber>(name)?.map(|count| count.or(usize::MAX)) {
        Some(top) if top > MAX_TOP_LOGPROBS => {
            Err(Failure::field(name, format!("must be from 0 to {MAX_TOP_LOGPROBS}")))
        }
        top => Ok(top),
    }
}
