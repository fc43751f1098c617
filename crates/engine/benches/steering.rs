//! Times speculation, sharing, sampling and grammars: `cargo bench -p skipfill-engine -- MODEL [PART…]`.
//!
//! The parts are `speculation`, which needs trained weights, `sharing` and `sampling`.

use std::time::{Duration, Instant};
use std::{env, thread};

use serde_json::json;
use skipfill_engine::{Engine, Grammar, Reply, Request, Sampling};

const ROUNDS: usize = 7;
const FILE: &str = include_str!("../src/speculate/prompt_lookup.rs");

fn engine(model: &str, speculation: bool) -> Engine {
    Engine::builder(model).answer_cache(false).speculation(speculation).build().unwrap()
}

fn run(engine: &Engine, request: Request) -> Reply {
    engine.generate(request).unwrap().finish().unwrap()
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

/// Milliseconds for each token after the first.
fn decode_time(reply: &Reply) -> f64 {
    milliseconds(reply.timings.generation) / (reply.tokens.len() - 1) as f64
}

fn speculation(model: &str) {
    let engines = [engine(model, false), engine(model, true)];
    let renamed = FILE.replace("matched", "agreed");
    let begun = &renamed[..renamed.find("pub fn new").unwrap()];
    let rewrite =
        format!("```rust\n{FILE}```\n\nThe same file, with `matched` renamed to `agreed`:\n\n```rust\n{begun}");
    let sampled = |temperature| Sampling { temperature, top_k: 40, seed: Some(1), ..Sampling::greedy() };
    // Short matches abound, and what follows them is right once in sixteen times.
    let letters = engines[0].tokenizer().encode_text(" a b c d e f g h i j k l m n o p").unwrap();
    let letters = Request::text("Letters:").logit_bias(letters.into_iter().map(|id| (id, 1e5)));
    let cases = [
        ("random letters", letters.sampling(sampled(1000.0))),
        ("rewriting a file", Request::text(rewrite).sampling(Sampling::greedy())),
        ("a story, sampled", Request::text("The lighthouse keeper had not seen a ship for").sampling(sampled(1.0))),
        ("new code, sampled", Request::text(format!("{FILE}\n/// A pool of threads.\n")).sampling(sampled(1.5))),
    ];
    for (name, request) in cases {
        let request = request.max_tokens(256).ignore_end(true);
        let rounds = [(); ROUNDS].map(|()| engines.each_ref().map(|engine| run(engine, request.clone())));
        assert!(rounds.iter().all(|[off, on]| off.tokens == on.tokens));
        if name.starts_with("rewriting") {
            let uses = |word| rounds[0][0].text.matches(word).count();
            println!("the rewrite has the new name {} times, and the old one {}", uses("agreed"), uses("matched"));
        }
        let [off, on] = [0, 1].map(|side| median(rounds.iter().map(|replies| decode_time(&replies[side])).collect()));
        let speedup = median(rounds.iter().map(|[off, on]| decode_time(off) / decode_time(on)).collect());
        println!(
            "{name:20} {off:6.2} -> {on:6.2} ms a token, {speedup:.2} times as fast, {:?}",
            rounds[ROUNDS - 1][1].drafts
        );
    }
}

fn sharing(model: &str) {
    let engine = engine(model, false);
    let tokens = |kind: u32, length: u32| (0..length).map(|index| 300 + (kind + index * 7) % 9000).collect::<Vec<_>>();
    let typed = |keys: u32| Request::tokens(tokens(0, 1000 + 2 * keys)).max_tokens(1);
    let prefill = |kind| {
        2048.0 / run(&engine, Request::tokens(tokens(kind, 2048)).max_tokens(0)).timings.first_token.as_secs_f64()
    };
    let first = prefill(4);
    let decode = decode_time(&run(&engine, typed(0).max_tokens(20).ignore_end(true)));
    println!("decode step {decode:.1} ms; prefill {first:.0} tokens a second at first, then {:.0}", prefill(1));
    for streams in [6, 16] {
        let start = |choice| {
            engine.generate(
                Request::tokens([300]).max_tokens(40).ignore_end(true).choice(choice).sampling(Sampling::greedy()),
            )
        };
        let generations: Vec<_> = (0..streams).map(|choice| start(choice).unwrap()).collect();
        let times = generations.into_iter().map(|generation| decode_time(&generation.finish().unwrap())).collect();
        let alone = decode_time(&start(0).unwrap().finish().unwrap());
        println!("a step of {streams} rows with logits costs {:.2} decode steps", median(times) / alone);
    }

    let long = |kind| Request::tokens(tokens(kind, 8000)).max_tokens(0);
    let mut keys = 0;
    for (name, other) in
        [("alone", None), ("beside a prefill", Some(long(2))), ("beside a warm-up", Some(long(3).background()))]
    {
        let other = other.map(|request| engine.generate(request).unwrap());
        let keystroke = |index: u64| {
            thread::sleep(Duration::from_millis(100 + index * 37 % 90));
            keys += 1;
            milliseconds(run(&engine, typed(keys)).timings.first_token) / decode
        };
        let waits: Vec<f64> = (0..21).map(keystroke).collect();
        let worst = waits.iter().copied().fold(0.0, f64::max);
        println!("first token {name:16} median {:.1}, worst {worst:.1} decode steps", median(waits));
        drop(other);
    }
}

fn sampling(model: &str) {
    let engine = engine(model, false);
    let base = || Request::text("The answer, as JSON: ").max_tokens(16).ignore_end(true).sampling(Sampling::greedy());
    let plain = Sampling { temperature: 1.0, seed: Some(1), ..Sampling::greedy() };
    let schema = Grammar::json_schema(json!({ "type": "array", "items": { "type": "string" }, "minItems": 20 }));
    for name in ["the first grammar", "a later grammar"] {
        let started = Instant::now();
        let generation = engine.generate(base().grammar(schema.clone())).unwrap();
        println!("compiling {name:20} {:6.1} ms", milliseconds(started.elapsed()));
        generation.finish().unwrap();
    }
    let cases = [
        ("default sampling", base().sampling(Sampling::default())),
        ("top-p without top-k", base().sampling(Sampling { top_p: 0.95, ..plain })),
        ("logprobs", base().logprobs(10)),
        ("a JSON Schema", base().grammar(schema)),
    ];
    for (name, request) in cases {
        let extra = |_| decode_time(&run(&engine, request.clone())) - decode_time(&run(&engine, base()));
        println!("{name:20} {:+6.2} ms a token over greedy", median((0..2 * ROUNDS).map(extra).collect()));
    }
}

fn main() {
    let arguments: Vec<String> = env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let (model, wanted) = arguments.split_first().expect("usage: cargo bench -p skipfill-engine -- MODEL [PART…]");
    for (name, part) in [("speculation", speculation as fn(&str)), ("sharing", sharing), ("sampling", sampling)] {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            part(model);
        }
    }
}
