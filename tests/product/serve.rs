//! `skipfill serve`: who may connect, what it refuses, and how it ends.

use serde_json::json;

use crate::harness::Home;
use crate::http::with;

#[test]
fn without_a_key_it_listens_on_loopback_only() {
    let home = Home::new();
    let server = home.serve("--host localhost");
    assert!(home.serve("").client.address.ip().is_loopback());
    assert_eq!(server.client.send("GET", "/health", &[], "").body, r#"{"status":"ok"}"#);
    home.run("serve -m tiny --port 0 --host 0.0.0.0", &[]).fails(&["0.0.0.0", "--api-key"]);
    let taken = server.client.address.port().to_string();
    home.run("serve -m tiny --port", &[&taken]).fails(&["cannot listen", &taken]);
}

#[test]
fn a_foreign_host_or_origin_is_forbidden_on_every_route() {
    let home = Home::new();
    let server = home.serve("");
    for (method, path) in [
        ("GET", "/health"),
        ("POST", "/completion"),
        ("POST", "/v1/chat/completions"),
        ("OPTIONS", "/completion"),
        ("GET", "/absent"),
    ] {
        server.client.send(method, path, &[("Host", "example.com")], "").refuses(403, &["Host"]);
        server.client.send(method, path, &[("Origin", "https://example.com")], "").refuses(403, &["Origin"]);
    }
    let own = format!("http://{}", server.client.address);
    assert_eq!(server.client.send("GET", "/health", &[("Origin", &own)], "").status, 200);
}

#[test]
fn a_bad_request_is_refused_with_its_cause() {
    let home = Home::new();
    let server = home.serve("--context 64");
    let cases = [
        (json!({ "prompt": "" }), "empty"),
        (json!({ "prompt": [] }), "empty"),
        (json!({ "prompt": null }), "\"prompt\" is missing"),
        (json!({ "prompt": 5 }), "\"prompt\" must be"),
        (json!({ "prompt": [1.5] }), "\"prompt\" must be"),
        (json!({ "prompt": [1, [2]] }), "\"prompt\" must be"),
        (json!({ "prompt": ["a", ""] }), "empty"),
        (json!({ "prompt": [65, 272] }), "272 is outside"),
        (json!({ "prompt": [-1] }), "-1 is outside"),
        (json!({ "prompt": [1_u64 << 32] }), "4294967296 is outside"),
        (json!({ "n_predict": "many" }), "\"n_predict\" must be a whole number"),
        (json!({ "top_k": 1.5 }), "\"top_k\" must be a whole number"),
        (json!({ "top_p": 3 }), "top_p must be from 0 to 1"),
        (json!({ "temperature": 1e300 }), "temperature"),
        (json!({ "stop": [1] }), "\"stop\" must be"),
        (json!({ "cache_prompt": "no" }), "\"cache_prompt\" must be true or false"),
        (json!({ "samplers": ["temperature", "top_k"] }), "in this order"),
        (json!({ "grammar": "root ::= \"a\"" }), "\"grammar\" is not supported"),
        (json!({ "logit_bias": [[65]] }), "\"logit_bias\" must"),
        (json!({ "mirostat": 2 }), "\"mirostat\" is not supported"),
        (json!({ "n_indent": 2 }), "\"n_indent\" is not supported"),
    ];
    for stream in [false, true] {
        let post = |fields| server.client.post(&with(&json!({ "prompt": "a", "stream": stream }), fields));
        for (fields, cause) in &cases {
            assert_eq!(post(fields.clone()).refuses(400, &[cause])["type"], "invalid_request_error");
        }
        post(json!({ "prompt": "a".repeat(1_000_000) })).refuses(400, &["has at least", "1000000 bytes", "64"]);
        let error = post(json!({ "prompt": "a".repeat(65) })).refuses(400, &["65", "64"]);
        assert_eq!(
            error,
            with(&error, json!({ "type": "exceed_context_size_error", "n_prompt_tokens": 65, "n_ctx": 64 }))
        );
    }

    let send = |body: &str| server.client.send("POST", "/completion", &[], body);
    send("").refuses(400, &["not valid JSON"]);
    send(r#"{"prompt": "a""#).refuses(400, &["not valid JSON"]);
    send("[]").refuses(400, &["JSON object"]);
    assert_eq!(send(r#"{"prompt": "\ud83d", "n_predict": 0}"#).json()["prompt"], "\u{FFFD}");
    let deep = "[".repeat(100_000) + &"]".repeat(100_000);
    for field in ["prompt", "stop", "logit_bias"] {
        send(&format!(r#"{{"prompt": "a", "{field}": {deep}}}"#)).refuses(400, &[field]);
    }
    send(&" ".repeat((8 << 20) + 1)).refuses(413, &["8388608"]);
    server.client.send("GET", "/completion", &[], "").refuses(405, &["method"]);
    server.client.send("GET", "/absent", &[], "").refuses(404, &["route"]);
    server.client.complete(&json!({ "prompt": "still serving", "n_predict": 1 }));
}

#[test]
fn a_field_that_only_other_routes_take_is_refused() {
    let home = Home::new();
    let server = home.serve("");
    let routes = [
        ("/completion", json!({ "prompt": "a" })),
        ("/infill", json!({ "input_prefix": "a", "input_suffix": "" })),
        ("/v1/completions", json!({ "prompt": "a" })),
        ("/v1/chat/completions", json!({ "messages": [{ "role": "user", "content": "a" }], "logprobs": true })),
    ];
    for (name, value, takers) in [
        ("n_probs", json!(2), &["/completion", "/infill"][..]),
        ("input_suffix", json!("b"), &["/infill"]),
        ("input_extra", json!([{ "text": "b" }]), &["/infill"]),
        ("suffix", json!("b"), &["/v1/completions"]),
        ("echo", json!(true), &["/v1/completions"]),
        ("tools", json!([{ "type": "function", "function": { "name": "f" } }]), &["/v1/chat/completions"]),
        ("top_logprobs", json!(2), &["/v1/chat/completions"]),
        ("prompt_logprobs", json!(2), &[]),
    ] {
        for (path, body) in &routes {
            let response = server.client.post_to(path, &with(body, json!({ name: value, "max_tokens": 1 })));
            if takers.contains(path) {
                response.json();
            } else {
                response.refuses(400, &[name, "not supported"]);
            }
        }
    }
}

#[cfg(unix)]
#[test]
fn a_signal_ends_it_after_the_reply_in_progress_and_no_prompt_is_logged() {
    use std::io::{Read, Write};
    use std::net::TcpStream;

    let home = Home::new();
    for signal in ["TERM", "INT"] {
        let mut server = home.serve("");
        server.client.post(&json!({ "prompt": ["a private matter", -1] })).refuses(400, &["-1"]);
        let body = json!({ "prompt": "a private matter", "n_predict": 20, "ignore_eos": true }).to_string();
        // The body is held back until the server is stopping, or the reply could be over before the signal.
        let head = "POST /completion HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\nContent-Length";
        let (mut socket, mut reply) = (TcpStream::connect(server.client.address).unwrap(), String::new());
        socket.write_all(format!("{head}: {}\r\n\r\n", body.len()).as_bytes()).unwrap();
        socket.read_exact(&mut [0]).unwrap();
        server.signal(signal);
        crate::harness::wait_until(|| TcpStream::connect(server.client.address).is_err());
        socket.write_all(body.as_bytes()).unwrap();
        socket.read_to_string(&mut reply).unwrap();
        assert!(reply.contains(r#""stop":true,"model":"tiny","tokens_predicted":20,"#), "{reply}");
        let (status, log) = server.wait();
        assert_eq!((status.code(), log.as_str()), (Some(0), ""));
    }
}
