//! What a hybrid computes again, counted in rows, and which snapshots stay in memory.

use skipfill_text::{Label, Prompt};

use super::*;

/// Room for far more blocks and states than any test here needs.
const ROOMY: usize = 20_000;

fn rig(blocks: usize) -> Rig {
    let tiny = Tiny::new(&Spec { context_length: 8192, ..Spec::tiny_hybrid() });
    Rig::new(&tiny, one_thread(), capacity(blocks, 16))
}

/// Runs a request in large chunks, and returns how many tokens of its prompt it computed.
fn computed(rig: &mut Rig, tokens: &[u32], max_tokens: usize) -> usize {
    // A marker in a reply would make the next prompt volatile.
    let markers = (256..rig.config.prompts.vocabulary as u32).map(|id| (id, f32::NEG_INFINITY));
    let caller = rig.submit(request(tokens, max_tokens).logit_bias(markers));
    rig.drain_at(|| fixed(500));
    rig.summary(caller).cache.computed
}

fn last_tokens(rig: &Rig) -> Vec<u32> {
    rig.callers[rig.callers.len() - 1].tokens.clone()
}

#[test]
fn a_repeat_computes_one_token_and_a_next_turn_only_what_is_new() {
    let (mut rig, first) = (rig(ROOMY), prompt(0, 333));
    assert_eq!([(); 2].map(|()| computed(&mut rig, &first, 90)), [333, 1]);
    // The last token of a reply is chosen but never computed.
    let next_turn = [last_tokens(&rig), prompt(1, 20)].concat();
    assert_eq!(computed(&mut rig, &next_turn, 1), 21);
    assert_eq!(computed(&mut rig, &[first, prompt(2, 7)].concat(), 1), 8);
}

#[test]
fn a_change_computes_at_most_half_again_its_distance_from_the_end() {
    let (mut rig, mut tokens) = (rig(ROOMY), prompt(0, 100));
    // It grows turn by turn, so that its snapshots have been thinned.
    while tokens.len() < 3000 {
        computed(&mut rig, &tokens, 20);
        tokens = [last_tokens(&rig), prompt(1, 30)].concat();
    }
    computed(&mut rig, &tokens, 300);
    assert!(rig.stats().snapshots <= 30, "{:?}", rig.stats());
    for distance in (1..=tokens.len()).step_by(61).chain([2, 5, 50, 700]) {
        let mut changed = tokens.clone();
        changed[tokens.len() - distance] = 255;
        let computed = computed(&mut rig, &changed, 1);
        assert!((distance..=distance * 3 / 2 + 64).contains(&computed), "{computed} for a change {distance} back");
    }
}

#[test]
fn a_branch_that_was_taken_once_has_a_snapshot() {
    let mut rig = rig(ROOMY);
    let counts = [1, 2, 3].map(|kind| computed(&mut rig, &[prompt(0, 500), prompt(kind, 1000)].concat(), 1));
    assert!(counts[0] == 1500 && counts[1] > 1000 && counts[2] == 1000, "{counts:?}");
    assert_eq!(rig.summary(1).cache.without_snapshot, counts[1] - 1000);
}

#[test]
fn concurrent_misses_compute_what_they_share_once() {
    let mut rig = rig(ROOMY);
    for ending in [[1, 9], [1, 9], [1, 7], [2, 2], [3, 300]] {
        rig.submit(request(&[prompt(0, 601), prompt(ending[0], ending[1])].concat(), 1));
    }
    assert_eq!(rig.drain().concat().iter().sum::<usize>(), 601 + 9 + 1 + 2 + 300);
}

#[test]
fn typing_keeps_about_twenty_snapshots_and_computes_a_token_or_two() {
    let (mut rig, mut tokens) = (rig(ROOMY), prompt(0, 400));
    let mut typed = Prompt::from_tokens(prompt(1, 50));
    typed.push(&tokens, Label::Raw, true);
    rig.run(Request::prompt(typed.clone()).max_tokens(5));
    for key in 0..200 {
        // A key changes the last token or adds one, and every tenth deletes one.
        tokens.truncate(tokens.len() - [0, 1, 0, 1, 0, 0, 1, 0, 0, 2][key % 10]);
        tokens.push(key as u32);
        typed = Prompt::from_tokens(prompt(1, 50));
        typed.push(&tokens, Label::Raw, true);
        let length = typed.tokens.len();
        assert!(length - rig.run(Request::prompt(typed).max_tokens(5).ignore_end(true)) <= 2, "key {key}");
    }
    assert!(rig.stats().snapshots <= 64, "{:?}", rig.stats());
}

#[test]
fn with_less_memory_less_is_reused_and_no_context_is_lost() {
    let mut roomy = rig(ROOMY);
    let state_blocks = roomy.model().model.device().state_bytes().div_ceil(roomy.stats().block_bytes);
    let (tokens, blocks) = (prompt(0, 1590), 100);
    computed(&mut roomy, &tokens, 10);
    let costs = [0, 1, 3, 6, 12].map(|states| {
        let mut rig = rig(blocks + states * state_blocks);
        computed(&mut rig, &tokens, 10);
        assert_eq!(last_tokens(&rig), roomy.callers[0].tokens);
        assert!(rig.ram_used.load(SeqCst) as usize <= (blocks + states * state_blocks) * rig.stats().block_bytes);
        let changed = [&tokens[..1290], &prompt(1, 300)].concat();
        [computed(&mut rig, &tokens, 1), computed(&mut rig, &changed, 1)]
    });
    assert!(costs.is_sorted_by(|less, more| less[0] >= more[0] && less[1] >= more[1]), "{costs:?}");
    assert!(costs[0] == [1590; 2] && costs[1][0] < 800 && costs[2][0] == 1 && costs[4][1] <= 514, "{costs:?}");
}

#[test]
fn a_conversation_is_stored_once_it_has_paused_and_replaces_its_earlier_turns() {
    let (mut rig, folder) = (rig(ROOMY), tempfile::tempdir().unwrap());
    let store = rig.add_disk(folder.path());
    let root = RequestState::new(request(&[0], 0), rig.config.clone(), Instant::now()).unwrap().root.clone();
    let mut tokens = prompt(0, 20);
    for pause in [1400, 1600, 0, 1600] {
        let prompt_length = tokens.len();
        computed(&mut rig, &tokens, 41);
        *rig.now.lock().unwrap() += Duration::from_millis(pause);
        rig.step();
        rig.wait_for_writes();
        let stored = store.find_snapshots(&root, &last_tokens(&rig), 0..=usize::MAX);
        assert_eq!(stored == [prompt_length + 40, prompt_length - 1], pause > 1500, "{stored:?} after {pause} ms");
        tokens = [last_tokens(&rig), prompt(1, 10)].concat();
    }
}

#[test]
fn a_title_between_two_steps_evicts_nothing_that_the_second_needs() {
    let mut roomy = rig(ROOMY);
    let state_blocks = roomy.model().model.device().state_bytes().div_ceil(roomy.stats().block_bytes);
    // Both conversations' blocks fit, but not all of their snapshots.
    for states in [6, 12, 25] {
        let (mut rig, mut tokens) = (rig(280 + states * state_blocks), prompt(0, 2500));
        for step in 1..=4 {
            let count = computed(&mut rig, &tokens, 40);
            assert!(step == 1 || count == 31, "{count} tokens in step {step}, with {states} states");
            tokens = [last_tokens(&rig), prompt(step, 30)].concat();
            computed(&mut rig, &prompt(100 + step, 600), 400);
        }
    }
}
