//! OpenAI's Responses, with no stored state: translates the request into a [`ChatRequest`].

mod input;
mod item;
mod reply;
mod tools;

use axum::Router;
use axum::response::Response;
use axum::routing::post;
use serde::Deserialize;
use serde_json::{Value, json};
use skipfill_tasks::ChatRequest;
use skipfill_text::Effort;

use self::reply::ResponseReply;
use self::tools::{Name, Names, Tools};
use crate::conversation::tool_choice;
use crate::failure::Failure;
use crate::fields::Fields;
use crate::incoming::Incoming;
use crate::options::{Options, Route};
use crate::respond::respond;
use crate::{Served, start};

#[derive(Default, Deserialize)]
struct Reasoning {
    effort: Option<Effort>,
}

#[derive(Default, Deserialize)]
struct Text {
    format: Option<Format>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Format {
    Text,
    JsonObject,
    JsonSchema { schema: Value },
}

pub(crate) fn routes() -> Router<Served> {
    Router::new().route("/v1/responses", post(create))
}

async fn create(incoming: Incoming) -> Result<Response, Failure> {
    let read = incoming.read_chat(|incoming, fields| {
        let engine = &incoming.served.engine;
        let (mut options, (mut request, names)) = (Options::read(fields, engine, Route::Responses)?, read(fields)?);
        request.schema = request.schema.or(options.schema.take());
        let chat = request.prepare(engine)?;
        let choices = start::turns(incoming, &options, &chat)?;
        Ok((choices, ResponseReply::new(incoming, fields, options, &chat, names)?))
    });
    let (choices, reply) = read.await?;
    respond(choices, reply).await
}

fn read(fields: &Fields) -> Result<(ChatRequest, Names), Failure> {
    let mut declared = Tools::read(fields)?;
    let messages = input::read(fields, &mut declared)?;
    let (tools, deferred_tools) = declared.toolbox.into_lists();
    let schema = match fields.structure::<Text>("text")?.unwrap_or_default().format {
        None | Some(Format::Text) => None,
        Some(Format::JsonObject) => Some(json!({ "type": "object" })),
        Some(Format::JsonSchema { schema }) => Some(schema),
    };
    let request = ChatRequest {
        tools,
        deferred_tools,
        tool_choice: tool_choice(fields, Name::flat)?,
        schema,
        effort: fields.structure::<Reasoning>("reasoning")?.unwrap_or_default().effort,
        variables: fields.structure("chat_template_kwargs")?.unwrap_or_default(),
        ..ChatRequest::new(messages)
    };
    Ok((request, declared.names))
}
