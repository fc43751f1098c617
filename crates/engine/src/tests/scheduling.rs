//! Who computes what, and when. Steps are counted in rows, never timed.

use super::*;

fn total(steps: &[Vec<usize>]) -> usize {
    steps.iter().flatten().sum()
}

#[test]
fn a_lone_prompt_takes_small_chunks_and_then_costs_one_row() {
    let mut rig = Rig::with_blocks(200);
    for (length, cold) in [(110, vec![[48], [48], [14]]), (32, vec![[32]]), (1, vec![[1]])] {
        rig.submit(request(&prompt(length % 250, length), 1));
        assert_eq!(rig.drain(), cold);
        let warm = rig.submit(request(&prompt(length % 250, length), 1));
        assert_eq!(rig.drain(), [[1]]);
        assert_eq!(rig.reused(warm), length as usize - 1);
    }
}

#[test]
fn a_request_for_no_tokens_only_fills_the_cache() {
    let mut rig = Rig::with_blocks(8);
    assert_eq!(rig.run(request(&prompt(0, 40), 0)), 0);
    let again = rig.submit(request(&prompt(0, 40), 0));
    assert_eq!((rig.drain().len(), rig.reused(again), rig.callers[again].tokens.len()), (0, 40, 40));
}

#[test]
fn identical_prompts_together_are_computed_once() {
    let mut rig = Rig::with_blocks(200);
    let callers = [(); 4].map(|()| rig.submit(request(&prompt(0, 603), 3)));
    let steps = rig.drain();
    assert_eq!((&steps[0][..], total(&steps)), (&[48][..], 603 + 3 + 4 * 2));
    assert_eq!(callers.map(|caller| rig.reused(caller)), [0, 602, 602, 602]);
    assert!(rig.callers.iter().all(|caller| caller.tokens == rig.callers[0].tokens));
}

#[test]
fn whoever_begins_a_shared_prompt_computes_all_of_it() {
    let mut rig = Rig::with_blocks(200);
    let callers = [(); 2].map(|()| rig.submit(request(&prompt(0, 300), 1)));
    rig.step_at(fixed(100));
    rig.runner.queues.running.reverse();
    rig.drain();
    assert_eq!(callers.map(|caller| rig.reused(caller)), [0, 299]);
}

#[test]
fn prompts_that_part_within_a_block_compute_their_shared_start_once() {
    let mut rig = Rig::with_blocks(100);
    for ending in [[1, 9], [1, 7], [2, 2], [3, 30]] {
        rig.submit(request(&[prompt(0, 101), prompt(ending[0], ending[1])].concat(), 1));
    }
    assert_eq!(total(&rig.drain()), 101 + 9 + 2 + 30);
}

#[test]
fn generated_tokens_are_reused() {
    let mut rig = Rig::with_blocks(8);
    rig.run(request(&prompt(0, 10), 30));
    let follow_up = [rig.callers[0].tokens.clone(), prompt(1, 5)].concat();
    // The last token of a reply is chosen but never computed.
    assert_eq!(rig.run(request(&follow_up, 1)), 39);
}

#[test]
fn bypassing_the_cache_neither_reads_nor_writes_nor_shares() {
    let mut rig = Rig::with_blocks(20);
    let bypass = || request(&prompt(0, 40), 2).use_cache(false);
    rig.run(bypass());
    assert_eq!(rig.stats().free_blocks, 20);
    let callers = [bypass(), request(&prompt(0, 40), 2), bypass()].map(|request| rig.submit(request));
    rig.drain();
    assert_eq!((callers.map(|caller| rig.reused(caller)), rig.run(bypass())), ([0; 3], 0));
}

#[test]
fn a_short_request_passes_a_long_prefill_in_small_chunks() {
    // The long prompt starts like the short one in the second case, and must not make it wait.
    for short in [prompt(1, 12), [prompt(0, 3), prompt(1, 9)].concat()] {
        let mut rig = Rig::with_blocks(100);
        rig.submit(request(&prompt(0, 1200), 1));
        let short = rig.submit(request(&short, 3));
        (0..3).for_each(|_| rig.step());
        assert!(rig.callers[short].end.is_some());
        let steps = rig.drain();
        // Its first token has a step to itself, and the others share full ones.
        assert_eq!(steps[..4], [&[12][..], &[47, 1], &[47, 1], &[48]]);
    }
}

#[test]
fn a_stream_of_short_requests_starves_no_long_one() {
    let mut rig = Rig::with_blocks(400);
    let long = rig.submit(request(&prompt(0, 200), 1));
    for kind in 1..=50 {
        rig.submit(request(&prompt(kind, 36), 1));
        rig.step();
    }
    assert!(rig.callers[long].end.is_some());
}

#[test]
fn cancelling_stops_at_once_and_keeps_what_was_computed() {
    let mut rig = Rig::with_blocks(80);
    let [running, waiting] = [0, 1].map(|kind| rig.submit(request(&prompt(kind, 1200), 9)));
    rig.step_at(fixed(100));
    assert_eq!((rig.stats().running, rig.stats().waiting), (1, 1));
    rig.cancel(running);
    rig.cancel(waiting);
    assert_eq!(rig.drain(), [[100]]);
    assert_eq!(rig.run(request(&prompt(0, 200), 1)), 100);
}

#[test]
fn a_follower_takes_over_from_a_cancelled_leader() {
    let mut rig = Rig::with_blocks(100);
    let [leader, follower] = [(); 2].map(|()| rig.submit(request(&prompt(0, 300), 1)));
    rig.step_at(fixed(100));
    rig.cancel(leader);
    assert_eq!((rig.drain(), rig.reused(follower)), ([100, 48, 48, 48, 48, 8].map(|rows| vec![rows]).to_vec(), 100));
}

#[test]
fn requests_that_each_need_the_whole_cache_all_finish_as_they_would_alone() {
    let requests = || (0..5).map(|kind| request(&prompt(kind, 10), 100).use_cache(kind != 2));
    let (mut together, mut alone) = (Rig::with_blocks(6), Rig::with_blocks(6));
    requests().for_each(|request| _ = together.submit(request));
    together.drain();
    requests().for_each(|request| _ = alone.run(request));
    assert!(together.stats().preemptions >= 4 && alone.stats().preemptions == 0);
    for (caller, expected) in alone.callers.iter().enumerate() {
        assert_eq!((&together.callers[caller].tokens, expected.tokens.len()), (&expected.tokens, 96));
        assert_eq!(together.reused(caller), 0);
    }
}

#[test]
fn more_requests_than_a_batch_holds_wait_their_turn() {
    let mut rig = Rig::with_blocks(200);
    (0..MAX_RUNNING as u32 + 6).for_each(|kind| _ = rig.submit(request(&[kind], 2)));
    assert_eq!(rig.drain().iter().map(Vec::len).collect::<Vec<_>>(), [MAX_RUNNING, MAX_RUNNING, 6, 6]);
}

#[test]
fn a_large_batch_leaves_prefill_as_many_rows_as_it_has() {
    let mut rig = Rig::with_blocks(200);
    (0..40).for_each(|kind| _ = rig.submit(request(&[kind], 3)));
    rig.step();
    rig.submit(request(&prompt(50, 100), 1));
    assert_eq!(rig.drain()[1], [vec![1; 40], vec![44]].concat());
}

#[test]
fn a_warm_up_runs_only_between_requests_and_loses_no_work() {
    // The request needs the warm-up's place in the cache, in the second case.
    for (blocks, length) in [(100, 30), (16, 100)] {
        let mut rig = Rig::with_blocks(blocks);
        let warm_ups =
            [(0, 200), (1, 10)].map(|(kind, length)| rig.submit(request(&prompt(kind, length), 0).background()));
        rig.step();
        let real = rig.submit(request(&prompt(2, length), 2));
        (0..length.div_ceil(48) + 1).for_each(|_| rig.step());
        assert!(rig.callers[real].end.is_some());
        let steps = rig.drain();
        assert!(steps.iter().all(|rows| rows.len() == 1), "{steps:?}");
        assert_eq!((total(&steps), steps.last()), (200 + 10 + length as usize + 1, Some(&vec![10])));
        assert_eq!((warm_ups.map(|caller| rig.reused(caller)), rig.stats().preemptions), ([0, 0], 0));
    }
}

#[test]
fn nobody_waits_for_a_suspended_warm_ups_claim() {
    let (mut rig, folder, tokens) = (Rig::with_blocks(100), tempfile::tempdir().unwrap(), prompt(0, 400));
    rig.add_disk(folder.path());
    let store = Store::open(folder.path(), DEFAULT_CAP).unwrap();
    rig.submit(request(&tokens, 0).background());
    while rig.record.lock().unwrap().rows.is_empty() {
        rig.step();
    }
    let other_process = store.claim(&rig.runner.queues.running[0].request.root, &tokens);
    let should_wait = || other_process.should_wait(10, Duration::from_secs(3600));
    assert!(should_wait());
    rig.submit(request(&[1], 100));
    rig.step();
    // The claim's own thread removes it.
    while should_wait() {
        std::thread::yield_now();
    }
}

#[test]
fn a_request_takes_over_from_a_warm_up() {
    let mut rig = Rig::with_blocks(100);
    let warm_up = rig.submit(request(&prompt(0, 200), 0).background());
    rig.step_at(fixed(50));
    let real = rig.submit(request(&prompt(0, 210), 1));
    assert_eq!((total(&rig.drain()), rig.reused(real), rig.reused(warm_up)), (210, 50, 150));
}

#[test]
fn scored_prompts_share_a_bounded_number_of_rows_and_fill_the_cache() {
    let mut rig = Rig::with_blocks(100);
    rig.run(request(&prompt(0, 100), 0));
    let scored = [0, 0, 1].map(|kind| rig.submit(request(&prompt(kind, 100), 0).prompt_logprobs(1)));
    let steps = rig.drain();
    assert!(steps.iter().all(|rows| rows.iter().sum::<usize>() <= 25) && total(&steps) >= 3 * 99, "{steps:?}");
    assert_eq!(scored.map(|caller| rig.callers[caller].scores.len()), [99; 3]);
    assert_eq!(rig.run(request(&prompt(1, 100), 0)), 100);
}

#[test]
fn a_step_on_a_gpu_is_long_only_while_it_holds_no_running_request_up() {
    let first_step = |requests: Vec<Request>| {
        let mut rig = Rig::with_blocks(200);
        requests.into_iter().for_each(|request| _ = rig.submit(request));
        rig.step_at(CostModel::for_gpu(MAX_CPU_STEP_ROWS));
        rig.record.lock().unwrap().rows[0].iter().sum::<usize>()
    };
    let long = || request(&prompt(0, 900), 1);
    assert_eq!(first_step(vec![long()]), 512);
    assert_eq!(first_step(vec![long(), request(&prompt(1, 200), 1)]), 200);
    assert_eq!(first_step(vec![long(), request(&prompt(1, 1), 0)]), 64);
    assert_eq!(first_step(vec![long().background()]), 64);
}

#[test]
fn an_agents_step_does_not_wait_for_the_title_beside_it() {
    let mut rig = Rig::with_blocks(200);
    let history = prompt(0, 1000);
    rig.run(request(&history, 0));
    let title = rig.submit(request(&prompt(1, 600), 300));
    rig.step();
    let step = rig.submit(request(&[history, prompt(2, 30)].concat(), 20));
    // One step for its new tokens, and one for each further token of its reply.
    (0..20).for_each(|_| rig.step());
    assert_eq!((rig.reused(step), rig.callers[title].end.is_none()), (1000, true));
}
