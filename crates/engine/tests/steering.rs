//! Healing, grammars, biases, prompt log probabilities, early ends and the queue's limit, as a library user meets them.

use std::fs;

use serde_json::{Value, json};
use skipfill_engine::{Engine, EngineBuilder, Error, Finish, Grammar, Miss, Reply, Request, Sampling};
use skipfill_models::synthetic::Spec;

fn build(configure: impl FnOnce(EngineBuilder) -> EngineBuilder) -> Engine {
    let folder = tempfile::tempdir().unwrap();
    Spec { context_length: 200_000, ..Spec::tiny() }.write(folder.path()).unwrap();
    let path = folder.path().join("tokenizer.json");
    let mut tokenizer: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    let added = tokenizer["added_tokens"].as_array_mut().unwrap();
    let mut tool_call = added[0].clone();
    (tool_call["id"], tool_call["content"], tool_call["special"]) = (266.into(), "<tool_call>".into(), false.into());
    added.push(tool_call);
    fs::write(path, tokenizer.to_string()).unwrap();
    configure(Engine::builder(folder.path()).device(skipfill_engine::Device::Cpu).threads(1).cache_ram(100_000_000))
        .build()
        .unwrap()
}

fn engine() -> Engine {
    build(|builder| builder)
}

fn run(engine: &Engine, request: Request) -> Reply {
    engine.generate(request).unwrap().finish().unwrap()
}

/// Every token is about as likely as any other.
fn noise(seed: u64) -> Request {
    Request::text("fn main() {").sampling(Sampling { temperature: 100.0, seed: Some(seed), ..Sampling::greedy() })
}

/// It would take far longer than any test.
fn endless(seed: u64) -> Request {
    noise(seed).ignore_end(true).max_tokens(usize::MAX)
}

fn refusal(engine: &Engine, request: Request) -> String {
    let error = engine.generate(request).err().expect("the request is refused");
    assert!(error.is_bad_request() && !error.to_string().contains('\n'), "{error}");
    error.to_string()
}

#[test]
fn healed_bytes_are_spelled_every_way_and_are_neither_text_nor_counted() {
    let engine = engine();
    let mut spellings = Vec::new();
    for seed in 0..200 {
        let reply = run(&engine, noise(seed).spell_first("   ").max_tokens(1).ignore_end(true));
        let (last, healing) = reply.tokens.split_last().unwrap();
        let spelled = engine.tokenizer().decode(healing);
        let shown = if engine.tokenizer().is_control(*last) { healing } else { &reply.tokens };
        let text = engine.tokenizer().decode(shown);
        assert_eq!(text.strip_prefix("   "), Some(&*reply.text));
        spellings.push(if spelled == "   " { healing.to_vec() } else { reply.tokens });
    }
    spellings.sort();
    spellings.dedup();
    // 256 and 257 are two and four spaces.
    let expected: [&[u32]; 9] = [
        &[32, 32, 32],
        &[32, 32, 256],
        &[32, 32, 257],
        &[32, 256],
        &[32, 257],
        &[256, 32],
        &[256, 256],
        &[256, 257],
        &[257],
    ];
    assert_eq!(spellings, expected);
}

#[test]
fn healing_spells_marker_text_as_text_and_outlasts_the_infill_rule() {
    let engine = engine();
    let sampling = Sampling { infill: true, ..Sampling::greedy() };
    let reply = run(&engine, noise(0).sampling(sampling).spell_first("<|im_end|>"));
    assert_eq!(reply.tokens[..10], b"<|im_end|>".map(u32::from));
    assert_eq!(run(&engine, noise(0).spell_first("\n").stop(["\n"]).logit_bias([(65, 1e6)]).max_tokens(2)).text, "AA");
    assert!(run(&engine, noise(0).spell_first("ab").max_tokens(0)).tokens.is_empty());
}

#[test]
fn noise_under_a_schema_is_valid_json() {
    let engine = engine();
    let properties = json!({ "name": { "type": "string", "maxLength": 8 }, "kind": { "enum": ["e\u{301}", "<|im_end|>"] },
        "size": { "type": "integer", "minimum": 3, "maximum": 70 } });
    let schema = json!({ "type": "object", "properties": properties, "required": ["name", "kind", "size"],
        "additionalProperties": false });
    for seed in 0..20 {
        let request =
            noise(seed).max_tokens(2000).ignore_end(seed % 2 == 0).grammar(Grammar::json_schema(schema.clone()));
        let reply = run(&engine, request);
        let value: Value = serde_json::from_str(&reply.text).unwrap();
        assert_eq!((reply.finish, value.as_object().unwrap().len()), (Finish::End, 3));
        assert!(
            value["name"].as_str().unwrap().chars().count() <= 8 && (3..=70).contains(&value["size"].as_i64().unwrap())
        );
        assert!(properties["kind"]["enum"].as_array().unwrap().contains(&value["kind"]), "{value}");
    }
}

#[test]
fn a_lark_grammar_names_tokens_and_embeds_a_schema() {
    let engine = engine();
    let grammar = Grammar::lark(r#"start: <|fim_prefix|> "<tool_call>" "fn é" %json {"const": [1]} /[a-c]{2}/"#);
    let reply = run(&engine, noise(0).grammar(grammar));
    assert_eq!(reply.tokens[..5], [263, 266, 258, 32, 259], "forced text has its usual tokens");
    let text: String = reply.text.split_whitespace().collect();
    let tail = text.strip_prefix("<tool_call>fné[1]").unwrap();
    assert!(tail.len() == 2 && tail.chars().all(|letter| "abc".contains(letter)) && reply.finish == Finish::End);
}

#[test]
fn faulty_and_oversized_settings_are_refused_in_one_line() {
    let engine = engine();
    let (schema, lark) =
        (|schema| noise(0).grammar(Grammar::json_schema(schema)), |text: &str| noise(0).grammar(Grammar::lark(text)));
    let cases = [
        (schema(json!({ "type": "strnig" })), "strnig"),
        (schema(json!({ "type": "array", "uniqueItems": true })), "uniqueItems"),
        (schema(json!({ "$ref": "#/$defs/missing" })), "missing"),
        (schema(json!(false)), "grammar"),
        (schema(json!(7)), "grammar"),
        (schema(json!({ "description": "x".repeat(300_000) })), "limit is 256000"),
        (schema(json!({ "enum": [i64::MIN] })), "too far below zero"),
        (lark(&format!("start: %json {{\"const\": {}}}", i64::MIN)), "too far below zero"),
        (lark("start: missing"), "missing"),
        (lark("start: (\n\"a\""), "grammar"),
        (lark("start: <|nothing|>"), "<|nothing|>"),
        (lark("start: \"a\"").spell_first("a"), "healing"),
        (noise(0).spell_first(vec![b'a'; 70_000]), "65536"),
        (noise(0).logit_bias([(272, 1.0)]), "272"),
        (noise(0).logit_bias([(3, f32::NAN)]), "logit_bias"),
        (noise(0).logit_bias([(3, f32::INFINITY)]), "logit_bias"),
        (Request::tokens(vec![1; 100_000]).prompt_logprobs(200), "log probabilities"),
    ];
    for (request, cause) in cases {
        let message = refusal(&engine, request);
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn the_longest_chain_of_rules_that_fits_compiles() {
    let chain: String = (0..17_000).map(|rule| format!("r{rule}:r{}\n", rule + 1)).collect();
    let grammar = Grammar::lark(format!("start: r0\n{chain}r17000: \"ok\""));
    assert_eq!(run(&engine(), noise(0).grammar(grammar)).text, "ok");
}

#[test]
fn an_accepted_grammar_finishes_though_it_grows_wide_in_mid_reply() {
    let branches: Vec<String> = (0..10_000).map(|branch| format!("\"{branch}\" \".\"")).collect();
    // One mask tries each letter, and each opens all the branches, as a comma does among optional properties.
    let letters = Vec::from_iter(('c'..='n').map(|letter| format!("\"{letter}\" wide"))).join(" | ");
    let grammar = Grammar::lark(format!("start: /[ab]{{20}}/ ({letters})\nwide: {}", branches.join(" | ")));
    let reply = run(&engine(), noise(0).grammar(grammar));
    assert!(reply.finish == Finish::End && reply.text.ends_with('.'), "{}", reply.text);
}

#[test]
fn requests_that_share_a_compiled_grammar_reply_as_they_do_alone() {
    let request = |seed| noise(seed).grammar(Grammar::lark("start: /[a-z]{8}/ \"-\" /[0-9]{8}/"));
    let shared = engine();
    // Cancelling the request that compiled it must not cancel the copies.
    drop(shared.generate(request(0)).unwrap());
    let together =
        [1, 2, 3].map(|seed| shared.generate(request(seed)).unwrap()).map(|reply| reply.finish().unwrap().text);
    assert_eq!(together, [1, 2, 3].map(|seed| run(&engine(), request(seed)).text));
}

#[test]
fn a_grammar_that_grows_too_costly_fails_its_own_request_alone() {
    let engine = engine();
    let grammar = Grammar::lark("start: /[ab]{20}/ (/c{1000}/){300}");
    let failing = engine.generate(noise(0).grammar(grammar)).unwrap();
    assert_eq!(run(&engine, endless(1).max_tokens(300)).tokens.len(), 300);
    assert!(matches!(failing.finish(), Err(Error::Grammar(_))));
}

#[test]
fn a_grammar_that_forces_text_without_end_is_stopped() {
    let engine = engine();
    let lark = |text: &str| noise(0).grammar(Grammar::lark(text));
    assert!(refusal(&engine, lark("start: (/a{1000}/){300}")).contains("forces over"));
    let endless = engine.generate(lark("start: /[ab]/ (/c{9999}/){2000000000}")).unwrap();
    let message = endless.finish().unwrap_err().to_string();
    assert!(message.contains("forces over"), "{message}");
}

#[test]
fn a_schema_may_have_the_bounds_of_a_64_bit_integer() {
    let schema = json!({ "type": "integer", "minimum": i64::MIN, "maximum": i64::MAX });
    run(&engine(), noise(0).grammar(Grammar::json_schema(schema))).text.trim().parse::<i64>().unwrap();
}

#[test]
fn a_schema_may_have_a_thousand_optional_properties() {
    let properties: Value = (0..1000).map(|index| (format!("p{index}"), json!({ "type": "boolean" }))).collect();
    let schema = json!({ "type": "object", "properties": properties, "additionalProperties": false });
    let reply = run(&engine(), noise(0).max_tokens(9000).grammar(Grammar::json_schema(schema)));
    assert!(serde_json::from_str::<Value>(&reply.text).unwrap().is_object());
}

#[test]
fn biases_force_and_ban_tokens_and_leave_logprobs_alone() {
    let engine = engine();
    let greedy = || noise(0).sampling(Sampling::greedy()).max_tokens(5).logprobs(2);
    let plain = run(&engine, greedy());
    let banned = run(&engine, greedy().logit_bias([(plain.tokens[0], f32::NEG_INFINITY)]));
    assert_eq!((banned.tokens[0], banned.logprobs[0].chosen), plain.logprobs[0].top[1]);
    assert_eq!(run(&engine, greedy().logit_bias([(65, 100.0)])).text, "AAAAA");
}

#[test]
fn a_cached_prompt_is_scored_as_its_tokens_were_generated() {
    let engine = engine();
    let generated = run(&engine, Request::tokens([5]).max_tokens(100).ignore_end(true).logprobs(3));
    let tokens = [&[5], &generated.tokens[..]].concat();
    for max_tokens in [0, 1, 1] {
        let request = Request::tokens(&tokens[..]).sampling(Sampling::greedy()).max_tokens(max_tokens);
        let mut generation = engine.generate(request.prompt_logprobs(3)).unwrap();
        assert_eq!(generation.next().is_some(), max_tokens > 0);
        assert_eq!(generation.prompt_logprobs(), generated.logprobs);
        let reply = generation.finish().unwrap();
        assert_eq!((&reply.prompt_logprobs, reply.cache.miss), (&generated.logprobs, Some(Miss::Bypassed)));
    }
    assert_eq!(run(&engine, Request::tokens([5]).max_tokens(0).prompt_logprobs(3)).prompt_logprobs, []);
}

#[test]
fn all_that_shapes_an_answer_is_in_its_key_and_hints_are_not() {
    let engine = engine();
    let base = || noise(0).max_tokens(4);
    let long_enum = |last: u32| Grammar::json_schema(json!({ "enum": (0..500).chain([last]).collect::<Vec<_>>() }));
    let variants = [
        base(),
        base().spell_first("a"),
        base().spell_first("b"),
        base().logit_bias([(1, 1.0)]),
        base().logit_bias([(1, 1.5)]),
        base().sampling(Sampling::greedy()),
        base().sampling(Sampling { infill: true, ..Sampling::greedy() }),
        base().grammar(Grammar::lark("start: \"a\"")),
        base().grammar(Grammar::lark("start: \"b\"")),
        base().grammar(long_enum(700)),
        base().grammar(long_enum(701)),
    ];
    for request in variants {
        let (fresh, stored) = (run(&engine, request.clone()), run(&engine, request.background().draft_from([1, 2])));
        assert_eq!((fresh.cache.answer, stored.cache.answer, fresh.text), (0, stored.cache.prompt, stored.text));
    }
}

#[test]
fn a_stopped_generation_replies_with_the_pieces_taken_and_is_not_stored() {
    let engine = engine();
    // The short one ends by itself meanwhile, and is a stored answer in the last case.
    let short = || noise(0).ignore_end(true).max_tokens(6);
    for (request, runs_first) in [(endless(0), false), (short(), false), (short(), true)] {
        assert!(!runs_first || run(&engine, short()).cache.answer == 0);
        let mut generation = engine.generate(request).unwrap();
        assert_eq!(generation.cache_use(), None);
        let taken: Vec<u32> = generation.by_ref().take(3).map(|piece| piece.unwrap().token).collect();
        let early = generation.cache_use();
        generation.stop();
        assert!(generation.next().is_none());
        let reply = generation.finish().unwrap();
        assert_eq!((reply.tokens, reply.finish, reply.cache.answer > 0), (taken, Finish::Interrupted, runs_first));
        assert_eq!((early, engine.stats().blocks_in_use), (Some(reply.cache), 0));
    }
}

#[test]
fn another_thread_can_stop_a_generation_before_its_first_token() {
    let generation = engine().generate(Request::tokens(vec![1; 190_000])).unwrap();
    std::thread::spawn(generation.stopper());
    let reply = generation.finish().unwrap();
    assert_eq!((reply.finish, reply.tokens.len()), (Finish::Interrupted, 0));
}

#[test]
fn a_full_queue_refuses_until_a_request_ends() {
    let engine = build(|builder| builder.queue_limit(2));
    let _warm_ups = [0, 1].map(|seed| engine.generate(endless(seed).background()).unwrap());
    let [mut first, _second] = [2, 3].map(|seed| engine.generate(endless(seed)).unwrap());
    for request in [noise(4), noise(4).background()] {
        assert!(matches!(engine.generate(request), Err(error @ Error::Busy { limit: 2 }) if !error.is_bad_request()));
    }
    first.stop();
    first.finish().unwrap();
    refusal(&engine, noise(5).grammar(Grammar::lark("")));
    (5..8).for_each(|seed| assert_eq!(run(&engine, noise(seed).max_tokens(1)).tokens.len(), 1));
}
