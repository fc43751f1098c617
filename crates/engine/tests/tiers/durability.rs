//! What must stay off the disk.

use skipfill_text::{Label, Message, Prompt, SecretRules};

use super::*;

const CANARY: &str = "Q7CANARY";

/// Put together here, so that no scanner finds a key in this file.
fn key() -> String {
    format!("ghp_{}", CANARY.repeat(5))
}

#[test]
fn nothing_from_a_secret_onward_reaches_the_disk_but_ram_serves_it() {
    let text = format!("{}{}\nafterwards\n{}", lines(70), key(), lines(100));
    let ids: Vec<u32> = text.bytes().map(u32::from).collect();
    // A template's markers and role come before the message.
    for (request, secret) in
        [(Request::text(&text), 70), (Request::tokens(ids), 70), (Request::chat([Message::user(&text)]), 76)]
    {
        let machine = Machine::new();
        let engine = machine.builder().answer_cache(true).build().unwrap();
        let cold = run(&engine, exact(request.clone()));
        assert_eq!(
            cold.cache.secret.as_ref().map(|found| (&*found.rule, found.position)),
            Some(("github-token", secret))
        );
        assert_eq!(run(&engine, exact(request.clone()).refresh(true)).cache.ram, cold.cache.prompt - 1);
        assert_eq!(run(&engine, exact(request.clone())).cache.answer, cold.cache.prompt);
        drop(engine);

        let later = once(machine.builder().answer_cache(true), exact(request));
        assert_same(&later, &cold);
        assert_eq!((later.cache.reused, later.cache.miss), (secret, Some(Miss::Secret)));
        assert!(machine.holds("line 0001") && !machine.holds(CANARY) && !machine.holds("afterwards"));
        assert_eq!(machine.block_files().len(), 3);
    }
}

#[test]
fn a_prompt_that_ends_within_a_key_keeps_it_off_the_disk_whatever_is_generated() {
    let machine = Machine::new();
    let text = lines(70) + &key()[..12];
    machine.once(ask(&text));
    assert_eq!((machine.once(ask(&text)).cache.disk, machine.holds(CANARY)), (70, false));
}

#[test]
fn a_generated_secret_keeps_its_blocks_and_its_answer_off_the_disk() {
    let machine = Machine::new();
    let sampling = Sampling { temperature: 100.0, seed: Some(1), ..Sampling::greedy() };
    let request = || Request::text(lines(50)).sampling(sampling).max_tokens(80).ignore_end(true);
    let reply = once(machine.ram_only(), request());
    let secret = 30 + reply.tokens[30..].windows(4).position(|four| four.iter().all(|&id| id < 256)).unwrap();
    let pattern: String = reply.tokens[secret..secret + 4].iter().map(|byte| format!("\\x{byte:02x}")).collect();
    let mut rules = SecretRules::default();
    rules.extend(&format!("generated {pattern}")).unwrap();
    let found = once(machine.builder().answer_cache(true).secret_rules(rules), request()).cache.secret.unwrap();
    assert_eq!((found.to_string(), found.position), ("rule generated in the reply".to_owned(), 50 + secret));

    let whole: Vec<u32> = lines(50).bytes().map(u32::from).chain(reply.tokens).collect();
    assert_eq!(machine.once(Request::tokens(whole).max_tokens(0)).cache.disk, 50 + secret);
    assert_eq!(once(machine.builder().answer_cache(true), request()).cache.answer, 0);
}

#[test]
fn text_from_the_cursor_marker_on_stays_in_ram() {
    let machine = Machine::new();
    let text = format!("{}<|fim_prefix|>{CANARY}\n{}<|fim_suffix|><|fim_middle|>", lines(70), lines(100));
    let engine = machine.builder().answer_cache(true).build().unwrap();
    let cold = run(&engine, ask(&text));
    assert_eq!(run(&engine, ask(&text).refresh(true)).cache.ram, cold.cache.prompt - 1);
    drop(engine);
    assert_eq!(
        (once(machine.builder().answer_cache(true), ask(&text)).cache.reused, machine.holds(CANARY)),
        (70, false)
    );
}

#[test]
fn a_volatile_block_becomes_durable_when_a_durable_request_uses_it_and_a_secret_one_does_not() {
    let machine = Machine::new();
    let ids: Vec<u32> = [lines(100), key(), lines(50)].concat().bytes().map(u32::from).collect();
    let request = |volatile| {
        let mut prompt = Prompt::default();
        prompt.push(&ids[..40], Label::Raw, false);
        prompt.push(&ids[40..], Label::Raw, volatile);
        exact(Request::prompt(prompt))
    };
    machine.once(request(true));
    let engine = machine.builder().build().unwrap();
    assert_eq!(run(&engine, request(true)).cache.disk, 40);
    assert_eq!(run(&engine, request(false)).cache.ram, ids.len() - 1);
    drop(engine);
    assert_eq!(machine.once(request(true)).cache.disk, 100);
}

#[test]
fn bypassing_the_cache_neither_reads_nor_writes_the_disk() {
    let machine = Machine::new();
    machine.once(ask(&lines(100)));
    let cache =
        once(machine.builder().answer_cache(true), ask(&(lines(100) + CANARY + &lines(50))).use_cache(false)).cache;
    assert_eq!((cache.reused, cache.miss, machine.holds(CANARY)), (0, Some(Miss::Bypassed), false));
}
