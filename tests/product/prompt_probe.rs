//! Checks the prompt that a protocol gives the model, on a route that has no `/apply-template`.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::http::{Client, with};
use crate::openai_chat::CHAT;

/// `body` on `route` has the same prompt as `chat`, token for token: they are equally long, and one is cached by the other.
#[track_caller]
pub fn assert_same_prompt(client: Client, route: &str, body: &Value, chat: &Value) {
    // Each check starts with an empty cache.
    static CHECKS: AtomicUsize = AtomicUsize::new(0);
    let short = json!({ "max_tokens": 1, "cache_salt": CHECKS.fetch_add(1, Ordering::Relaxed).to_string() });
    let length = client.call(CHAT, &with(chat, short.clone()))["usage"]["prompt_tokens"].as_u64().unwrap();
    let timings = client.call(route, &with(body, short))["timings"].take();
    assert_eq!([&timings["cache_n"], &timings["prompt_n"]], [length - 1, 1], "{body}");
}
