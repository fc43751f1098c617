//! The engine as a library user meets it.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

use skipfill_engine::{Engine, EngineBuilder, Error, Finish, Piece, Reply, Request, Sampling};
use skipfill_models::synthetic::Spec;
use skipfill_text::Message;

fn build(spec: &Spec, configure: impl FnOnce(EngineBuilder) -> EngineBuilder) -> Result<Engine, Error> {
    let folder = tempfile::tempdir().unwrap();
    spec.write(folder.path()).unwrap();
    configure(
        Engine::builder(folder.path())
            .device(skipfill_engine::Device::Cpu)
            .threads(1)
            .cache_ram(10_000_000)
            .answer_cache(false),
    )
    .build()
}

fn engine() -> Engine {
    build(&Spec::tiny(), |builder| builder).unwrap()
}

fn run(engine: &Engine, request: Request) -> Reply {
    engine.generate(request).unwrap().finish().unwrap()
}

/// Every token is about as likely as any other, broken characters and markers included.
fn noise(seed: u64) -> Request {
    Request::text("fn main() {").sampling(Sampling { temperature: 100.0, seed: Some(seed), ..Sampling::greedy() })
}

#[test]
fn pieces_add_up_to_the_reply() {
    let engine = engine();
    let mut generation = engine.generate(noise(1).ignore_end(true).logprobs(2)).unwrap();
    let pieces: Vec<Piece> = generation.by_ref().map(Result::unwrap).collect();
    let reply = generation.finish().unwrap();
    assert_eq!((reply.tokens.len(), reply.finish), (256, Finish::Length));
    assert_eq!(reply.text, pieces.iter().map(|piece| piece.text.as_str()).collect::<String>());
    assert!(pieces.iter().map(|piece| piece.token).eq(reply.tokens.iter().copied()));
    assert!(pieces.iter().map(|piece| piece.logprobs.as_ref().unwrap()).eq(&reply.logprobs));
    let shown = reply.tokens.iter().filter(|&&token| !engine.tokenizer().is_control(token));
    let bytes: Vec<u8> = shown.flat_map(|&token| engine.tokenizer().token_bytes(token)).copied().collect();
    assert_eq!(reply.text, String::from_utf8_lossy(&bytes));
}

#[test]
fn a_reply_repeats_from_its_reported_seed_and_differs_by_choice() {
    let engine = engine();
    let request = |seed| Request::chat([Message::user("Hello")]).sampling(Sampling { seed, ..Sampling::default() });
    let request = |seed| request(seed).max_tokens(30).ignore_end(true).logprobs(3);
    let first = run(&engine, request(None));
    let again = run(&engine, request(Some(first.seed)));
    assert_eq!((&first.tokens, &first.logprobs), (&again.tokens, &again.logprobs));
    assert_eq!((first.cache.reused, again.cache.reused), (0, again.cache.prompt - 1));
    assert_ne!(run(&engine, request(Some(1))).tokens, run(&engine, request(Some(1)).choice(1)).tokens);
}

#[test]
fn an_end_token_ends_the_reply_unless_it_is_ignored() {
    let engine = engine();
    let end = engine.tokenizer().marker("<|endoftext|>").unwrap();
    let ended = run(&engine, noise(2).max_tokens(2000).logprobs(1));
    assert_eq!(
        (ended.finish, ended.tokens.last(), ended.logprobs.len()),
        (Finish::End, Some(&end), ended.tokens.len())
    );
    let ignored = run(&engine, noise(2).max_tokens(ended.tokens.len() + 5).ignore_end(true));
    assert!(ignored.finish == Finish::Length && !ignored.tokens.contains(&end));

    let greedy = |prompt: [u32; 2]| Request::tokens(prompt).sampling(Sampling::greedy()).max_tokens(1).logprobs(2);
    let mut prompts = (0..4000).map(|index| [index / 256, index % 256]);
    let ending = prompts.find(|&prompt| run(&engine, greedy(prompt)).finish == Finish::End).unwrap();
    let end = run(&engine, greedy(ending)).tokens[0];
    let Reply { tokens, logprobs, .. } = run(&engine, greedy(ending).ignore_end(true));
    assert_eq!((logprobs[0].top[0].0, logprobs[0].top[1]), (end, (tokens[0], logprobs[0].chosen)));
}

#[test]
fn a_stop_string_cuts_the_text_and_an_unfinished_one_does_not() {
    let engine = engine();
    let request = || noise(3).ignore_end(true);
    let whole = run(&engine, request()).text;
    let start = whole.as_bytes().windows(3).position(|three| three.is_ascii()).unwrap();
    let stop = &whole[start..start + 3];
    let stopped = run(&engine, request().stop([stop]));
    assert_eq!((stopped.text.as_str(), stopped.finish), (&whole[..start], Finish::Stop(stop.to_owned())));
    assert_eq!(run(&engine, request().stop([format!("{whole}!")])).text, whole);
}

#[test]
fn padded_rows_of_the_embedding_are_tokens_without_text() {
    let engine = build(&Spec { vocabulary: 1024, ..Spec::tiny() }, |builder| builder).unwrap();
    let pieces = engine.generate(noise(4).max_tokens(20).ignore_end(true)).unwrap().map(Result::unwrap);
    let padded: Vec<u32> = pieces.filter(|piece| piece.token >= 300).map(|piece| piece.token).collect();
    assert!(padded.len() > 5);
    assert_eq!(run(&engine, Request::tokens(padded).max_tokens(1)).tokens.len(), 1);
}

#[test]
fn the_context_is_what_the_cache_holds_and_bounds_the_reply() {
    let block_bytes = engine().stats().block_bytes as u64;
    let engine = build(&Spec::tiny(), |builder| builder.cache_ram(3 * block_bytes - 1)).unwrap();
    assert_eq!((engine.context_length(), engine.stats().free_blocks), (64, 2));
    for (prompt, generated) in [(60, 4), (64, 0)] {
        let reply = run(&engine, Request::tokens(vec![1; prompt]).max_tokens(usize::MAX).ignore_end(true));
        assert_eq!((reply.finish, reply.tokens.len()), (Finish::ContextFull, generated));
    }
}

#[test]
fn bad_requests_are_refused_at_once() {
    let engine = engine();
    let cases = [
        (Request::text(""), "the prompt is empty"),
        (Request::tokens([]), "the prompt is empty"),
        (Request::chat([]), "the prompt is empty"),
        (Request::tokens([1, 272]), "token id 272 is outside the model's vocabulary of 272"),
        (Request::text("x".repeat(2049)), "the prompt has 2049 tokens, but the context holds 2048"),
        (Request::text("x".repeat(1_000_000)), "(1000000 bytes), but the context holds 2048"),
        (Request::chat([Message::user("x".repeat(1_000_000))]), "(1000000 bytes), but the context holds 2048"),
        (Request::chat(vec![Message::user("x"); 2049]), "2049 messages cannot fit a context of 2048 tokens"),
        (Request::text("x").stop(vec!["y"; 257]), "256 stop strings at most"),
        (Request::text("x").sampling(Sampling { top_p: 2.0, ..Sampling::default() }), "top_p must be from 0 to 1"),
    ];
    for (request, message) in cases {
        let error = engine.generate(request).err().unwrap();
        assert!(error.is_bad_request() && error.to_string().contains(message), "{error}");
    }
}

#[test]
fn absurd_settings_are_refused() {
    type Configure = fn(EngineBuilder) -> EngineBuilder;
    let cases: [(Configure, &str); 10] = [
        (|builder| builder.threads(0), "threads must be from 1 to 512, not 0"),
        (|builder| builder.threads(100_000), "threads must be from 1 to 512, not 100000"),
        (|builder| builder.block_size(0), "block size must be a multiple of 16"),
        (|builder| builder.block_size(24), "block size must be a multiple of 16"),
        (|builder| builder.block_size(1 << 40), "block size must be a multiple of 16"),
        (|builder| builder.cache_ram(100), "100 B is smaller than one block"),
        (|builder| builder.cache_ram(u64::MAX), "that the weights leave available"),
        (|builder| builder.context(0), "at least one token"),
        (|builder| builder.context(2049), "2049 tokens is more than the model's 2048"),
        (|builder| builder.context(2048).cache_ram(100_000), "needs a larger RAM cache"),
    ];
    for (configure, message) in cases {
        let error = build(&Spec::tiny(), configure).err().unwrap();
        assert!(error.to_string().contains(message), "{error}");
    }
}

#[test]
fn threads_that_share_an_engine_get_their_solo_replies() {
    let block_bytes = engine().stats().block_bytes as u64;
    let engine = build(&Spec::tiny(), |builder| builder.cache_ram(6 * block_bytes)).unwrap();
    let request = |seed| noise(seed).max_tokens(80).ignore_end(true).logprobs(1);
    let shared = &engine;
    let together = thread::scope(|scope| {
        [0, 1, 2, 3, 4, 5].map(|seed| scope.spawn(move || run(shared, request(seed)))).map(|run| run.join().unwrap())
    });
    for (seed, reply) in (0..).zip(together) {
        let alone = run(&engine.clone(), request(seed).use_cache(false));
        assert_eq!((reply.tokens, reply.logprobs), (alone.tokens, alone.logprobs));
    }
    let stats = engine.stats();
    assert_eq!((stats.free_blocks + stats.cached_blocks, stats.running, stats.waiting), (6, 0, 0));
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

fn block_on<T>(future: impl Future<Output = T> + Send) -> T {
    let (mut future, waker) = (pin!(future), Waker::from(Arc::new(Unpark(thread::current()))));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}

#[test]
fn the_async_calls_need_no_runtime() {
    let engine = engine();
    let request = || noise(5).max_tokens(20).ignore_end(true);
    let mut generation = engine.generate(request()).unwrap();
    let first = block_on(generation.next_async()).unwrap().unwrap();
    let reply = block_on(generation.finish_async()).unwrap();
    assert_eq!((first.token, &reply.tokens), (reply.tokens[0], &run(&engine, request()).tokens));
}
