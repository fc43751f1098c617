//! `serve` with several models: which one answers, and what the monitors say of each.

use serde_json::{Value, json};
use skipfill_models::synthetic::Spec;

use crate::checkpoint::write_checkpoint;
use crate::harness::{Home, wait_until};
use crate::http::{Client, with};
use crate::monitor::metric;

pub const CHAT: &str = "/v1/chat/completions";

/// A body that every generating route takes.
pub fn ask(path: &str, model: &str) -> Value {
    let input = match path {
        CHAT => json!({ "messages": [{ "role": "user", "content": "Why?" }] }),
        "/infill" => json!({ "input_prefix": "a =", "input_suffix": "" }),
        _ => json!({ "prompt": "Once upon" }),
    };
    with(&input, json!({ "model": model, "max_tokens": 12, "temperature": 0 }))
}

/// The name of the model that answers.
#[track_caller]
pub fn answerer(client: Client, path: &str, model: &str) -> String {
    client.call(path, &ask(path, model))["model"].as_str().unwrap().to_owned()
}

pub fn listed(client: Client) -> Vec<String> {
    let list = client.send("GET", "/v1/models", &[], "").json();
    list["data"].as_array().unwrap().iter().map(|model| model["id"].as_str().unwrap().to_owned()).collect()
}

fn other(seed: u64) -> Spec {
    Spec { seed, layers: 3, context_length: 2048, ..Spec::tiny() }
}

#[test]
fn a_requests_model_chooses_and_each_answers_as_it_does_alone() {
    let home = Home::new();
    write_checkpoint(&other(1), &home.path("second"));
    let both = home.serve("--model ./second --no-disk-cache");
    assert_eq!(listed(both.client), ["tiny", "second"]);

    let mut texts = Vec::new();
    for name in ["tiny", "second"] {
        let alone = home.serve_model(name, 1, "--no-disk-cache");
        for (path, text) in [
            ("/completion", "/content"),
            ("/infill", "/content"),
            ("/v1/completions", "/choices/0/text"),
            (CHAT, "/choices/0/message/content"),
        ] {
            let [shared, solo] = [&both, &alone].map(|server| server.client.call(path, &ask(path, name)));
            assert_eq!((&shared["model"], shared.pointer(text)), (&json!(name), solo.pointer(text)), "{path}");
            texts.push(shared.pointer(text).unwrap().clone());
        }
    }
    assert_ne!(texts[..4], texts[4..]);
    assert_eq!(answerer(both.client, "/completion", "./second"), "second");
    let get = |path: &str| both.client.send("GET", path, &[], "").json();
    assert_eq!(get("/props?model=second")["default_generation_settings"]["n_ctx"], 2048);
    assert_eq!(get("/v1/models/second")["max_model_len"], 2048);
    assert_eq!(get("/health")["models"], json!([{ "id": "tiny", "status": "ok" }, { "id": "second", "status": "ok" }]));
}

#[test]
fn another_name_gets_the_routes_default_in_either_order_and_opens_no_path() {
    let home = Home::new();
    home.download("smollm2-135m-base", &other(1));
    for name in ["coder-base.d", "Coder-Instruct"] {
        write_checkpoint(&other(2), &home.path(name));
    }
    let unserved = home.path("Coder-Instruct").display().to_string();
    for (completes, chats) in [("smollm2-135m-base", "tiny"), ("coder-base.d", "tiny"), ("tiny", "Coder-Instruct")] {
        for [first, second] in [[completes, chats], [chats, completes]] {
            let server = home.serve_model(first, 1, &format!("-m {second}"));
            for name in ["", "gpt-4o", "../tiny", "synthetic:0.5b", "some/repository", &unserved] {
                let answerers = ["/completion", "/infill", CHAT].map(|path| answerer(server.client, path, name));
                assert_eq!(answerers, [completes, completes, chats], "{first}, {second}: {name}");
            }
            assert_eq!(listed(server.client), [first, second]);
        }
    }
}

#[test]
fn a_catalog_model_loads_on_demand_once_it_is_on_disk() {
    let home = Home::new();
    let server = home.serve("");
    let client = server.client;
    let error = client.post_to(CHAT, &ask(CHAT, "smollm2-360m")).refuses(404, &["`skipfill pull smollm2-360m`"]);
    assert_eq!(error["code"], "model_not_found");
    client.send("GET", "/v1/models/smollm2-360m", &[], "").refuses(404, &["not loaded"]);

    home.download("smollm2-360m", &other(1));
    // A folder of that name is not the catalog's model.
    write_checkpoint(&Spec::tiny(), &home.path("smollm2-360m"));
    for name in ["smollm2-360m", "SmolLM2-360M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct", "smollm2-360m-base"] {
        assert_eq!(answerer(client, CHAT, name), "smollm2-360m");
    }
    assert_eq!(client.send("GET", "/v1/models/smollm2-360m", &[], "").json()["max_model_len"], 2048);
    assert_eq!(listed(client), ["tiny", "smollm2-360m"]);
    assert_eq!(answerer(client, CHAT, "gpt-4o"), "tiny");
}

#[test]
fn with_keys_only_a_base_models_sibling_loads_on_demand() {
    let home = Home::new();
    for name in ["smollm2-135m-base", "smollm2-135m", "smollm2-360m"] {
        home.download(name, &Spec::tiny());
    }
    for name in ["any", "smollm2-135m-base", "smollm2-135m"] {
        let server = home.serve_model("smollm2-135m-base", 1, "--api-key key");
        let client = server.client.with_key("key");
        client.post_to(CHAT, &ask(CHAT, "smollm2-360m")).refuses(404, &["`--model smollm2-360m`"]);
        assert_eq!(answerer(client, CHAT, name), "smollm2-135m");
        assert_eq!(server.client.send("GET", "/health", &[], "").body, r#"{"status":"ok"}"#);
        assert_eq!(client.send("GET", "/health", &[], "").json()["models"][1]["id"], "smollm2-135m");
    }
}

#[test]
fn aliases_name_the_models_in_order_and_may_be_catalog_names() {
    let home = Home::new();
    write_checkpoint(&other(1), &home.path("more/tiny"));
    let server = home.serve("-m more/tiny --alias qwen3-4b");
    assert_eq!(listed(server.client), ["qwen3-4b", "tiny"]);
    assert_eq!(["qwen3-4b", "tiny"].map(|name| answerer(server.client, CHAT, name)), ["qwen3-4b", "tiny"]);
    home.run("serve --port 0 -m tiny -m more/tiny", &[]).fails(&["two models are called tiny", "--alias"]);
    home.run("serve --port 0 -m tiny -a one -a two", &[]).fails(&["more of --alias"]);
    assert_eq!(home.run("run -m tiny -m more/tiny Why?", &[]).status.code(), Some(2));
}

#[test]
fn the_monitors_count_each_model() {
    let home = Home::new();
    write_checkpoint(&other(1), &home.path("second"));
    let server = home.serve("-m second --no-disk-cache");
    let client = server.client;
    for (model, tokens) in [("tiny", 100), ("second", 70), ("second", 70)] {
        client.complete(&json!({ "model": model, "prompt": vec![65; tokens], "n_predict": 1 }));
    }
    let computed = |model| metric(client, &format!("prompt_tokens_total{{source=\"computed\",model=\"{model}\"}}"));
    assert_eq!((["tiny", "second"].map(computed), metric(client, "model_up")), ([100.0, 71.0], 2.0));

    let data = |query: &str| client.send("GET", &format!("/dashboard/data/300{query}"), &[], "").json();
    let computed = ["", "?model=tiny", "?model=second"].map(|query| data(query)["period"]["total"]["computed"].take());
    assert_eq!(computed, [171, 100, 71]);
    assert_eq!(data("?model=tiny")["recent"][0]["model"], "tiny");
    assert!(data("?model=second")["period"]["total"]["lookup"]["median_seconds"].as_f64() > Some(0.0));
    assert_eq!(data("?model=absent")["recent"], json!([]));
}

/// Prompts of 512 tokens that share none, numbered from 0.
fn distinct(model: &str, number: u32) -> Value {
    let prompt = Vec::from_iter([number].into_iter().chain((1..512).map(|place| (place * (number + 1)) % 251)));
    json!({ "model": model, "prompt": prompt, "n_predict": 4, "temperature": 0, "ignore_eos": true })
}

#[test]
fn under_one_cap_the_cache_follows_the_busier_model_and_no_reply_changes() {
    const PROMPTS: u32 = 6;
    let home = Home::new();
    write_checkpoint(&Spec { seed: 1, ..Spec::tiny() }, &home.path("second"));
    let stats = home.engine().stats();
    // Room for one model's prompts and a third of the other's.
    let cap = 8 * (512 / stats.block_size + 1) * stats.block_bytes;
    let server = home.serve(&format!("-m second --no-disk-cache --cache-ram {cap} --context 1024"));
    let client = server.client;
    let round =
        |client: Client, model| Vec::from_iter((0..PROMPTS).map(|number| client.complete(&distinct(model, number))));
    let field =
        |replies: &[Value], pointer| Vec::from_iter(replies.iter().map(|reply| reply.pointer(pointer).cloned()));

    for (busy, quiet) in [("tiny", "second"), ("second", "tiny"), ("tiny", "second")] {
        let alone = home.serve_model(busy, 1, "--no-disk-cache");
        let alone = round(alone.client, busy);
        let [cold, warm] = [(); 2].map(|()| round(client, busy));
        assert_eq!(
            [&cold, &warm].map(|replies| field(replies, "/content")),
            [(); 2].map(|()| field(&alone, "/content"))
        );
        assert_eq!(cold[0]["timings"]["cache_n"], 0, "the other model had taken the memory");
        assert_eq!(field(&warm, "/timings/cache_n"), vec![Some(json!(511)); PROMPTS as usize]);
        let held = |model| metric(client, &format!("model_cache_bytes{{tier=\"ram\",model=\"{model}\""));
        assert!(held(busy) > 2.0 * held(quiet));
        let [used, capacity] =
            ["used", "capacity"].map(|kind| metric(client, &format!("tier_{kind}_bytes{{tier=\"ram\"")));
        assert!(used <= capacity && capacity == cap as f64, "{used} of {capacity}");
    }
}

#[test]
fn a_keystroke_passes_another_models_long_prefill() {
    const CONTEXT: usize = 1 << 17;
    let home = Home::with(&Spec { context_length: CONTEXT, ..Spec::tiny() });
    write_checkpoint(&other(1), &home.path("second"));
    let server = home.serve("-m second --no-disk-cache");
    let running = || metric(server.client, "running_requests{model=\"tiny\"");
    let _prefill = server.client.open(&json!({ "prompt": vec![65; CONTEXT - 1], "n_predict": 1 }));
    wait_until(|| running() == 1.0);
    assert_eq!(answerer(server.client, "/infill", "second"), "second");
    assert_eq!(metric(server.client, "requests_total{route=\"/completion\""), 0.0, "it waited for the prefill");
}
