//! `logit_bias`: OpenAI's object from ids to biases, or llama.cpp's list of pairs. llama.cpp also takes text for an id,
//! which stands for each of its tokens, and `false` for a bias, which bans them.

use serde_json::Value;
use skipfill_engine::Engine;

use crate::failure::Failure;
use crate::fields::Fields;

const NAME: &str = "logit_bias";

pub(super) fn read(fields: &Fields, engine: &Engine) -> Result<Vec<(u32, f32)>, Failure> {
    let invalid = || Failure::field(NAME, "must map token ids to numbers, or list pairs of a token and a number");
    let token = |key: String| key.parse::<i64>().map_or(Value::String(key), Value::from);
    let pairs: Vec<(Value, Value)> = match fields.structure(NAME)? {
        None => Vec::new(),
        Some(Value::Object(entries)) => entries.into_iter().map(|(key, bias)| (token(key), bias)).collect(),
        Some(list) => serde_json::from_value(list).map_err(|_| invalid())?,
    };
    let mut biases = Vec::new();
    for (token, bias) in pairs {
        let bias = if bias == false { f32::NEG_INFINITY } else { bias.as_f64().ok_or_else(invalid)? as f32 };
        let ids = match token {
            Value::String(text) => {
                engine.check_text_length(text.len()).map_err(|_| Failure::field(NAME, "holds too long a text"))?;
                engine.tokenizer().encode_raw(&text)?
            }
            id => vec![serde_json::from_value(id).map_err(|_| invalid())?],
        };
        biases.extend(ids.into_iter().map(|id| (id, bias)));
        if biases.len() > engine.tokenizer().vocabulary_size() {
            return Err(Failure::field(NAME, "names more tokens than the model has"));
        }
    }
    Ok(biases)
}
