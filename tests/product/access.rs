//! Keys and their namespaces, and the limits on what a client can hold on to.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::json;
use skipfill_models::synthetic::Spec;

use crate::harness::{Home, lines, wait_until};
use crate::http::{Client, with};

#[test]
fn every_route_but_health_needs_a_key() {
    let home = Home::new();
    home.write("keys", "\u{feff}# The team\r\n\r\n third \r\n");
    let server = home.serve("--api-key first,second --api-key-file keys");
    let routes =
        "/props /completion /infill /tokenize /detokenize /v1/models /v1/completions /v1/chat/completions /absent";
    for path in routes.split(' ') {
        for sent in [None, Some("Bearer "), Some("Bearer firs"), Some("Bearer first,second"), Some("Basic first")] {
            let response =
                server.client.send("POST", path, &Vec::from_iter(sent.map(|key| ("Authorization", key))), "{}");
            response.refuses(401, &["API key"]);
            assert_eq!(response.header("www-authenticate"), "Bearer");
        }
    }
    assert_eq!(server.client.send("GET", "/health", &[], "").status, 200);
    for header in [("Authorization", "Bearer first"), ("Authorization", "bearer second"), ("X-Api-Key", "third")] {
        assert_eq!(server.client.send("GET", "/props", &[header], "").status, 200, "{header:?}");
    }
}

#[test]
fn keys_that_would_leave_the_server_open_are_refused() {
    let home = Home::new();
    home.write("none", "# Nobody yet\n");
    home.write("spaced", "one\ntwo words\n");
    home.run("serve -m tiny --port 0 --api-key", &[""]).fails(&["API key"]);
    home.run("serve -m tiny --port 0 --api-key-file none", &[]).fails(&["none", "no key"]);
    home.run("serve -m tiny --port 0 --api-key-file spaced", &[]).fails(&["spaced, line 2"]);
    home.run("serve -m tiny --port 0 --api-key-file absent", &[]).fails(&["absent"]);
}

#[cfg(unix)]
#[test]
fn each_key_has_its_own_cache_which_a_signal_flushes_to_disk() {
    let home = Home::new();
    let reuses = |client: Client, path, body: &_| client.post_to(path, body).header("x-skipfill-cached-tokens") != "0";
    let text = json!({ "prompt": lines(40), "max_tokens": 1 });
    let chat = json!({ "messages": [{ "role": "user", "content": lines(40) }], "max_tokens": 1 });
    let fill = with(&text, json!({ "suffix": "" }));

    let mut server = home.serve("--api-key secret-ada,secret-bob");
    for (path, body) in [("/completion", &text), ("/v1/chat/completions", &chat), ("/v1/completions", &fill)] {
        let keys = ["secret-ada", "secret-ada", "secret-bob"];
        assert_eq!(keys.map(|key| reuses(server.client.with_key(key), path, body)), [false, true, false], "{path}");
    }
    server.signal("TERM");
    assert!(server.wait().0.success());
    assert!(!home.cache_holds("secret-ada"));

    for (flags, key, is_shared) in [
        ("--api-key secret-eve,secret-ada", "secret-eve", false),
        ("--api-key secret-eve,secret-ada", "secret-ada", true),
        ("--api-key secret-ada --namespace other", "secret-ada", false),
        ("", "secret-ada", false),
    ] {
        assert_eq!(reuses(home.serve(flags).client.with_key(key), "/completion", &text), is_shared, "{flags}");
    }
}

#[test]
fn a_name_can_be_allowed() {
    let home = Home::new();
    let server = home.serve("--allow-host box.example");
    let status = |host| server.client.send("GET", "/health", &[("Host", host)], "").status;
    assert_eq!(["box.example:8012", "other.example"].map(status), [200, 403]);
}

#[test]
fn an_origin_is_refused_until_it_is_allowed() {
    let home = Home::new();
    let (app, page) = (("Origin", "app://obsidian.md"), ("Origin", "http://localhost:3000"));
    let asks = [("Access-Control-Request-Method", "POST"), ("Access-Control-Request-Headers", "authorization, x-own")];
    let closed = home.serve("");
    for response in [
        closed.client.send("OPTIONS", "/v1/models", &[app, asks[0]], ""),
        closed.client.send("GET", "/props", &[app], ""),
    ] {
        response.refuses(403, &[app.1, "--allow-origin"]);
        assert_eq!(response.header("access-control-allow-origin"), "");
    }

    let server = home.serve("--api-key key --allow-origin app://obsidian.md,vscode-webview://*");
    let preflight = server.client.send("OPTIONS", "/v1/chat/completions", &[app, asks[0], asks[1]], "");
    let granted =
        ["origin", "methods", "headers"].map(|name| preflight.header(&format!("access-control-allow-{name}")));
    assert_eq!((preflight.status, granted), (204, [app.1, "GET, POST", asks[1].1]));
    let body = json!({ "prompt": "a", "max_tokens": 1, "stream": true }).to_string();
    for (key, origin, status, shared_with) in [
        ("key", app, 200, app.1),
        ("key", ("Origin", "vscode-webview://1a2b"), 200, "vscode-webview://1a2b"),
        ("wrong", app, 401, app.1),
        ("key", page, 403, ""),
    ] {
        let response = server.client.with_key(key).send("POST", "/completion", &[origin], &body);
        assert_eq!((response.status, response.header("access-control-allow-origin")), (status, shared_with));
    }
    server.client.send("GET", "/health", &[app, ("Host", "other.example")], "").refuses(403, &["--allow-host"]);
    assert_eq!(home.run("serve -m tiny --allow-origin localhost:3000", &[]).status.code(), Some(2));
}

#[test]
fn a_reply_names_a_secrets_rule_and_place_but_not_its_text() {
    let home = Home::new();
    let text = format!("{}password: swordfish\n", lines(3));
    let server = home.serve("");
    let reply = server.client.complete(&json!({ "prompt": text, "max_tokens": 1 }));
    assert_eq!(reply["cache"]["secret"], json!({ "rule": "password", "place": "the prompt, line 4, column 1" }));
    assert!(server.client.complete(&json!({ "prompt": lines(3), "max_tokens": 1 }))["cache"]["secret"].is_null());
    for stream in [false, true] {
        let chat = json!({ "messages": [{ "role": "user", "content": text }], "max_tokens": 1, "stream": stream });
        let response = server.client.post_to("/v1/chat/completions", &chat);
        assert_eq!(response.header("x-skipfill-secret"), "rule password at message 1 (user), line 4, column 1");
    }
    home.write("config.yml", &text);
    for words in ["run -f config.yml Why?", "batch --template explain config.yml"] {
        let stderr = home.run(&format!("{words} -m tiny -t 1 -n 1"), &[]).stderr;
        assert!(stderr.contains("rule password at config.yml, line 4, column 1"), "{stderr}");
        assert!(!stderr.contains("swordfish") && !home.cache_holds("swordfish"), "{stderr}");
    }
}

#[test]
fn a_full_queue_refuses_until_a_reader_that_has_stopped_is_dropped() {
    let home = Home::with(&Spec { context_length: 1 << 17, ..Spec::tiny() });
    let short = json!({ "prompt": "a", "max_tokens": 1, "stream": true });
    let stall = |client_timeout: u32| {
        let server = home.serve(&format!("--queue 1 --client-timeout {client_timeout}"));
        // Large events fill the socket's buffers long before the context.
        let endless = with(&short, json!({ "n_predict": 60_000, "n_probs": 272, "ignore_eos": true }));
        let mut stalled = server.client.open(&endless);
        stalled.read_exact(&mut [0]).unwrap();
        (server, stalled)
    };
    // The refusal must not race the timeout, so each has a server of its own.
    let (server, stalled) = stall(86_400);
    let refusal = server.client.post_to("/v1/completions", &short);
    assert_eq!(refusal.refuses(429, &["1"])["code"], "rate_limit_exceeded");
    assert_eq!(refusal.header("retry-after"), "1");
    drop((server, stalled));

    let (server, mut stalled) = stall(3);
    wait_until(|| server.client.post(&short).status == 200);
    let mut rest = Vec::new();
    _ = stalled.read_to_end(&mut rest);
    assert!(!String::from_utf8_lossy(&rest).contains(r#""stop":true"#));
}

#[test]
fn a_connection_past_the_limit_is_refused_until_another_closes() {
    let home = Home::new();
    let server = home.serve("--connections 2 --client-timeout 600");
    let health = || server.client.send("GET", "/health", &[], "");
    let [first, _second] = [(); 2].map(|()| TcpStream::connect(server.client.address).unwrap());
    // More than can be refused at once.
    for _ in 0..100 {
        let refusal = health();
        refusal.refuses(429, &["2 connections"]);
        assert_eq!(refusal.header("retry-after"), "1");
    }
    assert_eq!(server.client.post_to("/v1/completions", &json!({})).refuses(429, &[])["code"], "rate_limit_exceeded");
    drop(first);
    wait_until(|| health().status == 200);
}

#[test]
fn log_probabilities_are_limited_for_all_of_a_requests_replies_together() {
    let home = Home::new();
    let server = home.serve("");
    let body = json!({ "prompt": vec!["a"; 8], "n": 16, "n_predict": 2000, "n_probs": 200 });
    for (stream, limit) in [(false, "4194304"), (true, "16777216")] {
        server.client.post(&with(&body, json!({ "stream": stream }))).refuses(400, &["51200000", limit]);
    }
}

#[test]
fn a_request_that_stalls_or_declares_too_much_is_ended() {
    let home = Home::new();
    let server = home.serve("--client-timeout 1");
    let head = "POST /completion HTTP/1.1\r\nHost: localhost\r\n";
    let endings = [("", ""), ("Content-Length: 9\r\n\r\n{", "408"), ("Content-Length: 99999999999\r\n\r\n", "413")];
    let sockets = endings.map(|(rest, status)| {
        let mut socket = TcpStream::connect(server.client.address).unwrap();
        socket.write_all(format!("{head}{rest}").as_bytes()).unwrap();
        (socket, status)
    });
    for (mut socket, status) in sockets {
        let mut reply = String::new();
        socket.read_to_string(&mut reply).unwrap();
        assert_eq!(reply.split(' ').nth(1).unwrap_or(""), status, "{reply}");
    }
    let server = home.serve("");
    server.client.send("POST", "/completion", &[], &" ".repeat(30 << 20)).refuses(413, &["8388608"]);

    let nested =
        |depth| format!(r#"{{"prompt": "[[[", "n_predict": 0, "other": {}{}}}"#, "[".repeat(depth), "]".repeat(depth));
    assert_eq!(server.client.send("POST", "/completion", &[], &nested(64)).status, 200);
    server.client.send("POST", "/completion", &[], &nested(65)).refuses(400, &["other", "64 deep"]);
}

#[test]
fn more_replies_than_the_queue_holds_are_a_bad_request_and_not_a_reason_to_retry() {
    let home = Home::new();
    let server = home.serve("--queue 2");
    let messages = json!([{ "role": "user", "content": "a" }]);
    for (path, body) in [
        ("/completion", json!({ "prompt": "a" })),
        ("/infill", json!({ "input_prefix": "a", "input_suffix": "" })),
        ("/v1/completions", json!({ "prompt": "a", "suffix": "" })),
        ("/v1/chat/completions", json!({ "messages": messages })),
    ] {
        server.client.post_to(path, &with(&body, json!({ "n": 3 }))).refuses(400, &["3 replies", "--queue holds 2"]);
        server.client.call(path, &with(&body, json!({ "n": 2, "max_tokens": 1, "ignore_eos": true })));
    }
    server.client.post(&json!({ "prompt": ["a", "b"], "n": 2 })).refuses(400, &["4 replies"]);
}

#[test]
fn a_small_body_cannot_ask_for_much_memory_or_work() {
    let home = Home::new();
    let server = home.serve("");
    let (chat, many, deep_path) = ("/v1/chat/completions", json!(vec![[0]; 1 << 17]), "a/".repeat(65));
    let call = json!({ "function": { "name": "f", "arguments": json!(vec![0; 100_000]).to_string() } });
    let too_many = "more than 262144 JSON values";
    for (path, fields, cause) in [
        ("/completion", json!({ "json_schema": { "enum": many } }), too_many),
        ("/completion", json!({ "lora": [many] }), too_many),
        (chat, json!({ "messages": [{ "role": "user", "content": many }] }), too_many),
        (chat, json!({ "messages": [{ "role": "assistant", "tool_calls": [call, call, call] }] }), too_many),
        (chat, json!({ "messages": [{ "role": "user", "content": ",".repeat(300_000) }] }), "context size"),
        (chat, json!({ "messages": [{ "role": "x".repeat(100_000) }] }), "[0].role: unknown variant"),
        ("/completion", json!({ "response_fields": vec![""; 257] }), "256 entries"),
        ("/completion", json!({ "cache_salt": "s".repeat(1025) }), "1024 bytes"),
        ("/completion", json!({ "logit_bias": [["x".repeat(100_000), 1]] }), "too long"),
        ("/infill", json!({ "path": deep_path }), "64 components"),
        ("/infill", json!({ "open_files": ["a".repeat(4097)] }), "4096 bytes"),
        ("/infill", json!({ "input_extra": [{ "text": "", "filename": deep_path }] }), "[0].filename"),
        ("/tokenize", json!({ "content": [[1]] }), "a list of token ids and text"),
        ("/detokenize", json!({ "tokens": vec![262; 900_000] }), "9000000 bytes"),
    ] {
        let body = with(&json!({ "prompt": "a", "input_prefix": "", "input_suffix": "" }), fields);
        let response = server.client.post_to(path, &body);
        response.refuses(400, &[cause]);
        assert!(response.body.len() < 500, "{cause}");
    }
}
