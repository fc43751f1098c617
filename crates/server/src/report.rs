//! What a reply says of its cost, in every protocol.

use std::time::Duration;

use axum::response::AppendHeaders;
use serde_json::{Value, json};
use skipfill_engine::{CacheUse, Miss, Reply};

/// A detail may name a client's file, and proxies refuse long headers.
const MAX_DETAIL_BYTES: usize = 512;

pub(crate) fn headers(cache: &CacheUse) -> AppendHeaders<Vec<(&'static str, String)>> {
    let status = match cache.miss {
        None => "hit",
        Some(Miss::Bypassed) => "bypass",
        Some(_) if cache.reused > 0 => "partial",
        Some(_) => "miss",
    };
    let mut headers =
        vec![("x-skipfill-cache", status.to_owned()), ("x-skipfill-cached-tokens", cache.reused.to_string())];
    if let Some(miss) = &cache.miss {
        headers.push(("x-skipfill-miss-reason", miss.name().to_owned()));
        headers.push(("x-skipfill-miss-detail", detail(miss)));
    }
    headers.extend(cache.secret.as_ref().map(|secret| ("x-skipfill-secret", detail(secret))));
    AppendHeaders(headers)
}

fn detail(text: impl ToString) -> String {
    text.to_string().escape_default().take(MAX_DETAIL_BYTES).collect()
}

/// Which tiers served the prompt, and why they served no more. llama.cpp has no such field.
pub(crate) fn cache(Reply { cache, timings, .. }: &Reply) -> Value {
    json!({
        "gpu": cache.gpu,
        "ram": cache.ram,
        "disk": cache.disk,
        "shared": cache.shared,
        "answer": cache.answer,
        "answer_is_shared": cache.answer_is_shared,
        "without_snapshot": cache.without_snapshot,
        "miss": cache.miss.as_ref().map(Miss::name),
        "explanation": cache.miss.as_ref().map(Miss::to_string),
        "secret": cache.secret.as_ref().map(|secret| {
            let place = secret.place.as_ref().map_or("the reply".to_owned(), ToString::to_string);
            json!({ "rule": secret.rule, "place": place })
        }),
        "lookup_ms": timings.lookup.as_secs_f64() * 1000.0,
    })
}

/// llama.cpp's, which it gives on OpenAI's routes too.
pub(crate) fn timings(reply: &Reply) -> Value {
    let milliseconds = |time: Duration| time.as_secs_f64() * 1000.0;
    let ratio = |amount: f64, over: f64| if over > 0.0 { amount / over } else { 0.0 };
    let computed = reply.cache.computed;
    let (prompt_ms, predicted_ms) = (milliseconds(reply.timings.first_token), milliseconds(reply.timings.generation));
    // The first token's time is the prompt's.
    let decode_steps = reply.tokens.len().saturating_sub(1) as f64;
    let mut timings = json!({
        "cache_n": reply.cache.reused,
        "prompt_n": computed,
        "prompt_ms": prompt_ms,
        "prompt_per_token_ms": ratio(prompt_ms, computed as f64),
        "prompt_per_second": ratio(1000.0 * computed as f64, prompt_ms),
        "predicted_n": reply.tokens.len(),
        "predicted_ms": predicted_ms,
        "predicted_per_token_ms": ratio(predicted_ms, decode_steps),
        "predicted_per_second": ratio(1000.0 * decode_steps, predicted_ms),
    });
    if reply.drafts.proposed > 0 {
        timings["draft_n"] = reply.drafts.proposed.into();
        timings["draft_n_accepted"] = reply.drafts.accepted.into();
    }
    timings
}
