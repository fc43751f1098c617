//! Drafts change the number of steps and nothing else. The exactness workloads mix them with all the rest.

use rand::{Rng, SeedableRng, rngs::StdRng};
use serde_json::json;

use super::*;
use crate::{Drafts, Finish, Grammar};

/// Adds a random choice of the settings that shape a reply.
pub fn steer(request: Request, random: &mut StdRng) -> Request {
    let base = if random.random() { Sampling::greedy() } else { request.options.sampling };
    let penalized = Sampling { repeat_penalty: 1.3, frequency_penalty: 0.2, ..base };
    let request = request.sampling(if random.random() { base } else { penalized }).logprobs(2);
    match random.random_range(0..5) {
        0 => request.spell_first("  fn é"),
        1 => request.stop(["a", "e", "Z9"]),
        2 => request.logit_bias((0..128).map(|id| (id, if id % 2 == 0 { 1.5 } else { f32::NEG_INFINITY }))),
        3 => request.ignore_end(false),
        _ => request,
    }
}

/// `tokens` with about one in twelve changed.
pub fn with_errors(tokens: &[u32], random: &mut StdRng) -> Vec<u32> {
    tokens.iter().map(|&token| token ^ u32::from(random.random_ratio(1, 12))).collect()
}

fn speculating(blocks: usize) -> Rig {
    let mut rig = Rig::with_blocks(blocks);
    rig.model().speculation = true;
    rig
}

/// A prompt of 40 tokens and what follows it.
fn known(kind: u32, length: usize) -> (Request, Vec<u32>) {
    let (mut rig, request) = (Rig::with_blocks(30), request(&prompt(kind, 40), length));
    rig.run(request.clone());
    (request, rig.callers.remove(0).tokens)
}

#[test]
fn right_drafts_spare_most_steps_and_stop_at_the_limit() {
    let ((request, tokens), (_, longer), mut rig) = (known(0, 200), known(0, 250), speculating(30));
    rig.submit(request.draft_from(longer));
    let steps = rig.drain();
    let Drafts { proposed, accepted } = rig.summary(0).drafts;
    assert_eq!((&rig.callers[0].tokens, proposed, steps.len() + accepted), (&tokens, accepted, 200));
    assert!(steps.len() <= 16 && steps[1..].iter().all(|rows| rows[0] <= 24), "{steps:?}");
}

#[test]
fn rejected_drafts_never_reach_the_cache() {
    let (request_for_ten, mut guess) = known(0, 10);
    let last = guess.len() - 1;
    guess[last - 4] ^= 1;
    let mut rig = speculating(30);
    rig.run(request_for_ten.draft_from(&guess[..]));
    let Drafts { proposed, accepted } = rig.summary(0).drafts;
    assert!(accepted >= 4 && proposed > accepted, "{accepted} of {proposed}");
    assert_eq!((rig.stats().cached_blocks, rig.run(request(&guess, 0))), (4, last - 4));
}

#[test]
fn drafts_that_keep_failing_are_given_up() {
    // Each token of the reply is found at the end of a long match, with a wrong one after it.
    let ((request, tokens), mut rig) = (known(0, 300), speculating(30));
    let misleading = (40..tokens.len()).flat_map(|end| [&tokens[end - 8..end], &[tokens[end] ^ 1]].concat());
    let sources: Vec<u32> = misleading.collect();
    rig.submit(request.draft_from(sources));
    let steps = rig.drain();
    assert_eq!(rig.callers[0].tokens, tokens);
    assert!(steps[1][0] > 1 && steps[100..].iter().all(|rows| rows == &[1]), "{steps:?}");
}

#[test]
fn a_crowded_step_has_no_drafts() {
    let (drafted, tokens) = known(0, 8);
    for (others, length, has_drafts) in [(1, 1, true), (30, 1, false), (1, 600, false)] {
        let mut rig = speculating(200);
        rig.submit(drafted.clone().draft_from(&tokens[..]));
        rig.step();
        (1..=others).for_each(|kind| _ = rig.submit(request(&prompt(kind, length), 9)));
        rig.drain();
        assert_eq!(rig.summary(0).drafts.proposed > 0, has_drafts, "{others} others of {length} tokens");
    }
}

#[test]
fn an_id_outside_the_vocabulary_is_never_drafted() {
    let ((request, mut tokens), mut rig) = (known(0, 20), speculating(30));
    tokens[45] = u32::MAX;
    rig.run(request.draft_from(tokens));
    assert!(rig.summary(0).finish == Finish::Length && rig.summary(0).drafts.accepted > 0);
}

#[test]
fn replies_under_a_grammar_are_the_same_with_drafts() {
    let item = json!({ "type": "object", "properties": { "a_long_name": { "type": "string", "maxLength": 12 } },
        "required": ["a_long_name"], "additionalProperties": false });
    let grammar = Grammar::json_schema(json!({ "type": "array", "items": item, "minItems": 3, "maxItems": 4 }));
    let (mut random, mut plain, mut rig) = (StdRng::seed_from_u64(0), Rig::with_blocks(40), speculating(400));
    for kind in 0..8 {
        let request = request(&prompt(kind, 20), 400).grammar(grammar.clone()).logprobs(1);
        let request = if kind % 2 == 0 { request.sampling(Sampling::greedy()) } else { request };
        plain.run(request.clone());
        rig.submit(request.draft_from(with_errors(&plain.callers[kind as usize].tokens, &mut random)));
        if kind % 2 == 1 {
            rig.drain();
        }
    }
    assert!(rig.callers.iter().map(|caller| &caller.pieces).eq(plain.callers.iter().map(|caller| &caller.pieces)));
    let drafts = (0..8).map(|caller| rig.summary(caller).drafts);
    assert!(
        drafts.clone().any(|drafts| drafts.accepted > 0)
            && drafts.clone().any(|drafts| drafts.proposed > drafts.accepted)
    );
}
