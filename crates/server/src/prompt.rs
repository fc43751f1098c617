//! A raw `prompt` field: text that may hold markers, token ids, a list of both, or a batch of such prompts.

use serde::Deserialize;
use serde_json::value::RawValue;
use skipfill_engine::Engine;
use skipfill_text::Prompt;

use crate::failure::Failure;
use crate::fields::Fields;
use crate::options::MAX_REPLIES;

const NAME: &str = "prompt";

/// At least one prompt.
pub(crate) fn read(fields: &Fields, engine: &Engine) -> Result<Vec<Prompt>, Failure> {
    let prompt = fields.raw(NAME).ok_or_else(|| Failure::field(NAME, "is missing"))?;
    // A list without a token id in it is a batch.
    let first = prompt.get().strip_prefix('[').map(str::trim_start);
    if first.is_some_and(|first| first.starts_with(['"', '['])) {
        let parts: Vec<&RawValue> = parse(NAME, prompt)?;
        if parts.iter().all(|part| is_text(part) || is_list(part)) {
            if parts.len() > MAX_REPLIES {
                return Err(Failure::field(NAME, format!("holds more than {MAX_REPLIES} prompts")));
            }
            return parts.into_iter().map(|part| one(part, engine)).collect();
        }
    }
    Ok(vec![one(prompt, engine)?])
}

/// As in llama.cpp, the model's start token is added only if the first part is text.
fn one(prompt: &RawValue, engine: &Engine) -> Result<Prompt, Failure> {
    let (tokenizer, mut text_bytes) = (engine.tokenizer(), 0);
    let tokens = tokens(NAME, prompt, |index, text| {
        text_bytes += text.len();
        engine.check_text_length(text_bytes)?;
        Ok(if index == 0 { Prompt::raw(tokenizer, text)?.tokens } else { tokenizer.encode_raw(text)? })
    });
    tokens.map(Prompt::from_tokens)
}

/// The tokens of a field that is text, or a list of token ids and text. `encode` gets each text with its index.
pub(crate) fn tokens(
    name: &'static str,
    value: &RawValue,
    mut encode: impl FnMut(usize, &str) -> Result<Vec<u32>, Failure>,
) -> Result<Vec<u32>, Failure> {
    let wrong_type = || Failure::field(name, "must be text, or a list of token ids and text");
    if is_text(value) {
        return encode(0, &parse::<String>(name, value)?);
    } else if !is_list(value) {
        return Err(wrong_type());
    } else if let Ok(ids) = serde_json::from_str(value.get()) {
        return Ok(ids);
    }
    let mut tokens = Vec::new();
    for (index, part) in parse::<Vec<&RawValue>>(name, value)?.into_iter().enumerate() {
        if is_text(part) {
            tokens.extend(encode(index, &parse::<String>(name, part)?)?);
        } else {
            let id: i128 = part.get().parse().map_err(|_| wrong_type())?;
            tokens.push(id.try_into().map_err(|_| unknown_token(name, id))?);
        }
    }
    Ok(tokens)
}

pub(crate) fn unknown_token(name: &'static str, id: i128) -> Failure {
    Failure::field(name, format!("is invalid: token id {id} is outside the model's vocabulary"))
}

fn parse<'body, T: Deserialize<'body>>(name: &'static str, value: &'body RawValue) -> Result<T, Failure> {
    serde_json::from_str(value.get()).map_err(|error| Failure::field(name, format!("is invalid: {error}")))
}

fn is_text(value: &RawValue) -> bool {
    value.get().starts_with('"')
}

fn is_list(value: &RawValue) -> bool {
    value.get().starts_with('[')
}
