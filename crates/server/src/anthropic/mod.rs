//! Anthropic's Messages: translates the request into a [`ChatRequest`].

mod messages;
mod reply;
mod tools;

use axum::response::Response;
use axum::routing::post;
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use skipfill_tasks::ChatRequest;
use skipfill_text::{Effort, Role};

use self::reply::MessageReply;
use crate::failure::Failure;
use crate::fields::Fields;
use crate::incoming::Incoming;
use crate::options::{Options, Route};
use crate::respond::respond;
use crate::{Served, start};

#[derive(Deserialize)]
struct Thinking {
    r#type: String,
}

#[derive(Default, Deserialize)]
struct OutputConfig {
    effort: Option<Effort>,
    format: Option<Format>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Format {
    JsonSchema { schema: Value },
}

pub(crate) fn routes() -> Router<Served> {
    Router::new().route("/v1/messages", post(create)).route("/v1/messages/count_tokens", post(count_tokens))
}

async fn create(incoming: Incoming) -> Result<Response, Failure> {
    let read = incoming.read_chat(|incoming, fields| {
        let engine = &incoming.served.engine;
        let (mut options, mut request) = (Options::read(fields, engine, Route::Messages)?, read(fields)?);
        if request.messages.last().is_some_and(|last| last.role == Role::Assistant) {
            let problem = "must end with the user's message: continuing the assistant's is not supported";
            return Err(Failure::field("messages", problem));
        }
        request.schema = request.schema.or(options.schema.take());
        let chat = request.prepare(engine)?;
        Ok((start::turns(incoming, &options, &chat)?, MessageReply::new(incoming, options, &chat)))
    });
    let (choices, reply) = read.await?;
    respond(choices, reply).await
}

async fn count_tokens(incoming: Incoming) -> Result<Json<Value>, Failure> {
    let count = |incoming: &Incoming, fields: &Fields| {
        Ok(read(fields)?.prepare(&incoming.served.engine)?.prompt().tokens.len())
    };
    Ok(Json(json!({ "input_tokens": incoming.read_chat(count).await? })))
}

fn read(fields: &Fields) -> Result<ChatRequest, Failure> {
    let OutputConfig { effort, format } = fields.structure("output_config")?.unwrap_or_default();
    // In this protocol a model reasons only when it is asked to, and clients take the first block for the answer.
    let reasons = fields.structure::<Thinking>("thinking")?.is_some_and(|thinking| thinking.r#type != "disabled");
    let mut variables: Map<String, Value> = fields.structure("chat_template_kwargs")?.unwrap_or_default();
    variables.entry("enable_thinking").or_insert(reasons.into());
    let toolbox = tools::read(fields)?;
    let messages = messages::read(fields, &toolbox)?;
    let (tools, deferred_tools) = toolbox.into_lists();
    Ok(ChatRequest {
        tools,
        deferred_tools,
        tool_choice: tools::choice(fields)?,
        schema: format.or(fields.structure("output_format")?).map(|Format::JsonSchema { schema }| schema),
        effort: effort.filter(|_| reasons),
        variables,
        ..ChatRequest::new(messages)
    })
}
