//! `/v1/chat/completions`: the request.

use axum::Json;
use axum::response::Response;
use serde::Deserialize;
use serde_json::{Value, json};
use skipfill_engine::{Engine, Error, Request};
use skipfill_text::{Chat, ChatTemplate, Prompt, ReplyParser};

use super::chat_reply::ChatReplies;
use super::envelope::{Envelope, prompt_text};
use super::tools::Tools;
use super::{MAX_LOGPROBS, grammar, messages, top_logprobs};
use crate::call::Call;
use crate::failure::Failure;
use crate::fields::Fields;
use crate::options::{Options, Route};
use crate::respond::respond;
use crate::start;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct TemplateSettings {
    enable_thinking: Option<bool>,
}

/// A model either reasons or does not, so the other efforts cannot be honoured.
#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Effort {
    None,
    Medium,
}

#[derive(Deserialize)]
struct Prediction {
    content: Value,
}

pub(super) async fn chat(mut call: Call) -> Result<Response, Failure> {
    call.served = call.served.for_chat().await?;
    let (choices, replies) = call.read(|call, fields| {
        let engine = &call.served.engine;
        let mut options = Options { logprobs: logprobs(fields)?, ..Options::read(fields, engine, Route::Chat)? };
        options.limit_logprobs(engine, 1, 0, MAX_LOGPROBS)?;
        let (template, tools, prompt) = render(fields, engine)?;
        let (reasoning, format) = (prompt.kind.reasoning(), template.call_format());
        if tools.callable.is_empty() && !tools.declared.is_empty() {
            let call_marker = engine.tokenizer().marker(format.before.trim());
            options.logit_bias.extend(call_marker.map(|id| (id, f32::NEG_INFINITY)));
        }

        let grammar = grammar::for_reply(&tools, options.schema.take(), format, reasoning);
        let prediction = prediction(fields, engine)?;
        let object = if options.stream { "chat.completion.chunk" } else { "chat.completion" };
        let envelope = Envelope::new(call, fields, object, 1, options.choices)?;
        let choices = start::continuations(call, &mut options, &[prompt], |request| {
            let request = grammar.iter().cloned().fold(request, Request::grammar);
            prediction.iter().cloned().fold(request, Request::draft_from)
        })?;
        let parser = ReplyParser::new(reasoning, tools.names());
        Ok((choices, ChatReplies::new(envelope, engine.clone(), options, parser, tools.is_parallel)))
    })?;
    respond(choices, replies).await
}

/// llama.cpp's route for a chat's prompt as text, by which llama.vscode counts its tokens.
pub(super) async fn apply_template(mut call: Call) -> Result<Json<Value>, Failure> {
    call.served = call.served.for_chat().await?;
    call.read(|call, fields| {
        // What a chat would refuse is refused here too.
        Options::read(fields, &call.served.engine, Route::Chat)?;
        let (.., prompt) = render(fields, &call.served.engine)?;
        Ok(Json(json!({ "prompt": prompt_text(call.served.engine.tokenizer(), &prompt) })))
    })
}

fn render<'a>(fields: &Fields, engine: &'a Engine) -> Result<(&'a ChatTemplate, Tools, Prompt), Failure> {
    let (messages, tools) = (messages::read(fields)?, Tools::read(fields)?);
    let template = engine.chat_template().ok_or(Error::NoChatTemplate)?;
    engine.check_text_length(messages.iter().map(|message| message.content.len()).sum())?;
    let chat = Chat { messages: &messages, tools: &tools.declared, thinking: thinking(fields)? };
    let prompt = template.render_chat(engine.tokenizer(), chat)?;
    Ok((template, tools, prompt))
}

fn logprobs(fields: &Fields) -> Result<Option<usize>, Failure> {
    match (fields.flag("logprobs")?, top_logprobs(fields, "top_logprobs")?) {
        (false, Some(1..)) => Err(Failure::field("top_logprobs", "needs \"logprobs\" to be true")),
        (is_wanted, top) => Ok(is_wanted.then(|| top.unwrap_or(0))),
    }
}

fn thinking(fields: &Fields) -> Result<Option<bool>, Failure> {
    let settings: TemplateSettings = fields.structure("chat_template_kwargs")?.unwrap_or_default();
    let is_off = fields.structure("reasoning_effort")? == Some(Effort::None);
    Ok(settings.enable_thinking.or(fields.get("enable_thinking")?).or(is_off.then_some(false)))
}

/// Text that the client expects in the reply. It changes nothing but the time.
fn prediction(fields: &Fields, engine: &Engine) -> Result<Option<Vec<u32>>, Failure> {
    let Some(Prediction { content }) = fields.structure("prediction")? else { return Ok(None) };
    let text =
        messages::text(content).map_err(|problem| Failure::field("prediction", format!("is invalid: {problem}")))?;
    engine.check_text_length(text.len())?;
    // Each choice gets a copy, and no reply could repeat more.
    Ok(Some(engine.tokenizer().encode_text(&text)?.into_iter().take(engine.context_length()).collect()))
}
