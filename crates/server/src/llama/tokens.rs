//! `/tokenize` and `/detokenize`.

use axum::Json;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde_json::json;
use skipfill_text::Tokenizer;

use crate::failure::Failure;
use crate::incoming::Incoming;
use crate::{MAX_BODY_BYTES, prompt};

/// Either way, the reply is many times the size of the request.
const MAX_TOKENS: usize = 1 << 20;

#[derive(Serialize)]
struct Tokens<T> {
    tokens: Vec<T>,
}

#[derive(Serialize)]
struct WithPiece<'a> {
    id: u32,
    piece: TokenText<'a>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum TokenText<'a> {
    Text(&'a str),
    Bytes(&'a [u8]),
}

pub(super) async fn tokenize(incoming: Incoming) -> Result<Response, Failure> {
    incoming
        .read(|incoming, fields| {
            let (tokenizer, mut tokens) = (incoming.served.engine.tokenizer(), Vec::new());
            if let Some(content) = fields.raw("content") {
                let has_markers = fields.get("parse_special")?.unwrap_or(true);
                let encode = if has_markers { Tokenizer::encode_raw } else { Tokenizer::encode_text };
                tokens.extend(fields.flag("add_special")?.then(|| tokenizer.start_token()).flatten());
                tokens.extend(prompt::tokens("content", content, |_, text| Ok(encode(tokenizer, text)?))?);
            }
            check("content", &tokens, tokenizer)?;
            if !fields.flag("with_pieces")? {
                return Ok(Json(Tokens { tokens }).into_response());
            }
            let with_piece = |id| {
                let bytes = tokenizer.token_bytes(id);
                WithPiece { id, piece: str::from_utf8(bytes).map_or(TokenText::Bytes(bytes), TokenText::Text) }
            };
            Ok(Json(Tokens { tokens: tokens.into_iter().map(with_piece).collect() }).into_response())
        })
        .await
}

pub(super) async fn detokenize(incoming: Incoming) -> Result<Response, Failure> {
    incoming
        .read(|incoming, fields| {
            let ids = fields.raw("tokens").map_or(Ok(Vec::new()), |ids| serde_json::from_str(ids.get()));
            let tokens = ids.map_err(|_| Failure::field("tokens", "must be a list of token ids"))?;
            let tokenizer = incoming.served.engine.tokenizer();
            check("tokens", &tokens, tokenizer)?;
            Ok(Json(json!({ "content": tokenizer.decode(&tokens) })).into_response())
        })
        .await
}

fn check(name: &'static str, tokens: &[u32], tokenizer: &Tokenizer) -> Result<(), Failure> {
    let bytes: usize = tokens.iter().map(|&id| tokenizer.token_bytes(id).len()).sum();
    if let Some(&id) = tokens.iter().find(|&&id| id as usize >= tokenizer.vocabulary_size()) {
        Err(prompt::unknown_token(name, id.into()))
    } else if tokens.len() > MAX_TOKENS {
        Err(Failure::field(name, format!("has {} tokens, and the limit is {MAX_TOKENS}", tokens.len())))
    } else if bytes > MAX_BODY_BYTES {
        Err(Failure::field(name, format!("decodes to {bytes} bytes, and the limit is {MAX_BODY_BYTES}")))
    } else {
        Ok(())
    }
}
