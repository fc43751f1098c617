//! The warm-up that the server starts after a chat's reply.

use serde_json::{Value, json};
use skipfill_models::synthetic::Spec;

use crate::harness::{Home, wait_until};
use crate::http::{Client, with};
use crate::monitor::metric;
use crate::openai_chat::CHAT;

const XML_CALLS: &str = include_str!("../../crates/text/tests/templates/xml_calls.jinja");
/// A token for each marker and each other byte.
const NEW_TOKENS: u64 = "\n[user\nWhy?]\n[assistant\n<think>\n".len() as u64;

fn wait_for_warm_ups(client: Client) {
    wait_until(|| metric(client, "pending_warm_ups") == 0.0);
}

/// The tokens computed for a second turn. The first reply is cut short within its reasoning, which the template closes.
fn computed_after(client: Client, salt: &str, first: Value) -> u64 {
    let user = json!({ "role": "user", "content": "Why?" });
    let body = json!({ "messages": [user], "max_tokens": 40, "temperature": 0, "cache_salt": salt });
    let turn = client.call(CHAT, &with(&body, json!({ "cache_prompt": false })))["choices"][0]["message"].take();
    assert_eq!(client.post_to(CHAT, &with(&body, first)).status, 200);
    wait_for_warm_ups(client);
    let usage = client.call(CHAT, &with(&body, json!({ "messages": [user, turn, user] })))["usage"].take();
    usage["prompt_tokens"].as_u64().unwrap() - usage["prompt_tokens_details"]["cached_tokens"].as_u64().unwrap()
}

#[test]
fn the_next_turn_computes_only_its_new_message_unless_the_request_rules_a_warm_up_out() {
    for spec in [Spec::tiny(), Spec::tiny_hybrid()] {
        let home = Home::with(&spec);
        home.write("tiny/chat_template.jinja", XML_CALLS);
        let server = home.serve("");
        assert_eq!(computed_after(server.client, "whole", json!({})), NEW_TOKENS);
        assert_eq!(computed_after(server.client, "streamed", json!({ "stream": true })), NEW_TOKENS);
        assert!(computed_after(server.client, "two", json!({ "n": 2 })) > NEW_TOKENS);
        assert!(computed_after(server.client, "bypass", json!({ "cache_prompt": false })) > NEW_TOKENS + 40);
    }
}

#[cfg(unix)]
#[test]
fn a_warm_up_counts_as_no_request() {
    let home = Home::new();
    home.write("tiny/chat_template.jinja", XML_CALLS);
    let mut server = home.serve("");
    server.client.call(CHAT, &json!({ "messages": [{ "role": "user", "content": "Why?" }], "max_tokens": 8 }));
    wait_for_warm_ups(server.client);
    server.signal("TERM");
    server.wait();
    let metrics: Value = serde_json::from_str(home.run("metrics --json", &[]).succeeds()).unwrap();
    assert_eq!(metrics["total"]["requests"], 1, "{metrics}");
}
