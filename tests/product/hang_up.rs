//! A client that goes away. The server runs in this process, where the engine's state can be watched.

use std::io::{BufRead, BufReader};
use std::thread;

use serde_json::{Value, json};
use skipfill::server::{Access, Served, Server};
use skipfill::{Completer, Engine, Stats};
use skipfill_models::synthetic::Spec;

use crate::harness::{self, Home};
use crate::http::{Client, with};

/// Far more than can be computed between a request and its hang-up.
const CONTEXT: usize = 1 << 17;

fn wait_until(engine: &Engine, condition: impl Fn(Stats) -> bool) -> Stats {
    let mut stats = Stats::default();
    harness::wait_until(|| {
        stats = engine.stats();
        condition(stats)
    });
    stats
}

fn serve() -> (Engine, Client) {
    let engine = Home::with(&Spec { context_length: CONTEXT, ..Spec::tiny() }).engine();
    let server = Server::bind(([127, 0, 0, 1], 0).into(), Access::default()).unwrap();
    let (client, served) = (Client::new(server.address()), Served::new(Completer::new(engine.clone()), "tiny"));
    thread::spawn(|| server.run(served, std::future::pending()));
    (engine, client)
}

fn hang_up_on(body: &Value) {
    for (path, stream, choices) in [("/completion", false, 1), ("/completion", true, 1), ("/v1/completions", true, 2)] {
        let (engine, client) = serve();
        let socket = client.open_at(path, &with(body, json!({ "stream": stream, "n": choices })));
        wait_until(&engine, |stats| stats.blocks_in_use > 2);
        drop(socket);
        let after = wait_until(&engine, |stats| stats.running + stats.waiting + stats.blocks_in_use == 0);
        assert!(after.cached_blocks * after.block_size < CONTEXT / 2, "the work went on: {after:?}");

        let next = client.complete(&json!({ "prompt": vec![65; 33], "n_predict": 1 }));
        assert_eq!(next["timings"]["cache_n"], 32, "the finished blocks stay");
    }
}

#[test]
fn a_hang_up_stops_decoding() {
    hang_up_on(&json!({ "prompt": vec![65; 33], "n_predict": -1, "ignore_eos": true }));
}

#[test]
fn a_hang_up_stops_prefill() {
    hang_up_on(&json!({ "prompt": vec![65; CONTEXT - 1], "n_predict": 1 }));
}

#[test]
fn a_hang_up_leaves_the_queue_and_a_keystroke_passes_a_long_prefill() {
    let (engine, client) = serve();
    let _prefill = client.open(&json!({ "prompt": vec![65; CONTEXT - 1], "n_predict": 1 }));
    wait_until(&engine, |stats| stats.blocks_in_use > 2);
    assert_eq!(client.complete(&json!({ "prompt": "b", "n_predict": 4, "ignore_eos": true }))["tokens_predicted"], 4);

    let endless = json!({ "prompt": vec!["c"; 8], "n": 16, "max_tokens": -1, "ignore_eos": true });
    let queued = client.open_at("/v1/completions", &endless);
    wait_until(&engine, |stats| stats.waiting > 0);
    drop(queued);
    wait_until(&engine, |stats| (stats.running, stats.waiting) == (1, 0));
}

#[test]
fn a_stream_pings_while_its_prompt_is_computed() {
    let (engine, client) = serve();
    let socket = client.open(&json!({ "prompt": vec![7; CONTEXT - 1], "stream": true, "sse_ping_interval": 0.001 }));
    let mut lines = BufReader::new(&socket).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "HTTP/1.1 200 OK");
    let events = lines.filter(|line| line.starts_with(':') || line.starts_with("data:"));
    assert_eq!(events.take(3).collect::<Vec<_>>(), [":"; 3]);
    drop(socket);
    wait_until(&engine, |stats| stats.running + stats.waiting == 0);
}

#[test]
fn a_chat_is_kept_alive_by_events_and_a_retry_loses_no_work() {
    let messages = json!([{ "role": "user", "content": "a".repeat(CONTEXT - 200) }]);
    let (role, nothing) = (json!({ "role": "assistant", "content": "" }), json!({}));
    for (path, field, pointer, expected) in [
        ("/v1/messages", "messages", "/type", json!(["message_start", "ping", "ping"])),
        (
            "/v1/responses",
            "input",
            "/type",
            json!(["response.created", "response.in_progress", "response.in_progress"]),
        ),
        ("/v1/chat/completions", "messages", "/choices/0/delta", json!([role, nothing, nothing])),
    ] {
        let (engine, client) = serve();
        let socket = client.open_at(path, &json!({ field: messages, "stream": true, "sse_ping_interval": 0.001 }));
        let data = |line: String| serde_json::from_str::<Value>(line.strip_prefix("data: ")?).ok();
        let events = BufReader::new(&socket).lines().map(Result::unwrap).filter_map(data);
        assert_eq!(events.take(3).map(|event| event.pointer(pointer).cloned()).collect::<Value>(), expected);
        wait_until(&engine, |stats| stats.cached_blocks + stats.blocks_in_use > 2);
        drop(socket);
        let after = wait_until(&engine, |stats| stats.running + stats.waiting + stats.blocks_in_use == 0);

        // The retry ends just past what was computed, so that the test need not wait for the whole context.
        let computed = after.cached_blocks * after.block_size;
        let retry = json!({ field: [{ "role": "user", "content": "a".repeat(computed) }], "max_tokens": 1 });
        let reused = client.call(path, &retry)["timings"]["cache_n"].as_u64().unwrap() as usize;
        assert!(reused > 0 && reused + after.block_size >= computed, "{reused} of {computed}");
    }
}
