//! Large chunks, and what aborts them. Time is counted in rows: a layer of a step costs its share of them.

use skipfill_cache::lower::Export;

use super::*;
use crate::Finish;

const LAYERS: usize = 24;
const SHORT: usize = 48;

fn rig() -> Rig {
    let tiny = Tiny::new(&Spec { layers: LAYERS, context_length: 4096, ..Spec::tiny() });
    Rig::new(&tiny, one_thread(), capacity(600, 16))
}

fn cost_model() -> CostModel {
    CostModel::fixed(SHORT, LAYERS)
}

fn aborted(rig: &Rig) -> Vec<(usize, usize)> {
    rig.record.lock().unwrap().aborted.clone()
}

#[test]
fn one_cold_prompt_after_another_takes_even_large_chunks_from_the_first() {
    let mut rig = rig();
    rig.submit(request(&prompt(0, 512), 2));
    assert_eq!(rig.drain_at(cost_model), [[512], [1]]);
    rig.submit(request(&prompt(1, 530), 0).background());
    assert_eq!(rig.drain_at(cost_model), [[276], [254]]);
}

#[test]
fn a_large_chunk_is_aborted_for_a_request_and_changes_no_reply() {
    let (mut rig, mut undisturbed) = (rig(), rig());
    let requests = [request(&prompt(0, 400), 5).logprobs(3), request(&prompt(0, 20), 5).logprobs(3)];
    rig.submit(requests[0].clone());
    let newcomer = rig.prepare(requests[1].clone());
    rig.send_after_layer(12, newcomer);
    rig.step_at(cost_model());
    assert_eq!((aborted(&rig), rig.stats().cached_blocks), (vec![(400, 12)], 0));
    assert_eq!(rig.drain_at(cost_model)[0], [20]);
    assert_eq!(rig.reused(1), 0);
    for (caller, request) in requests.into_iter().enumerate() {
        undisturbed.run(request.use_cache(false));
        assert_eq!(rig.callers[caller].pieces, undisturbed.callers[caller].pieces);
    }
}

#[test]
fn a_cancelled_large_chunk_stops_after_its_layer_and_publishes_nothing() {
    let mut rig = rig();
    rig.run(request(&prompt(0, 21), 0));
    let cancelled = rig.submit(request(&prompt(0, 400), 1));
    let events = rig.callers[cancelled].events.take();
    rig.after_layer(3, move || drop(events));
    assert_eq!((rig.drain_at(cost_model).len(), aborted(&rig)), (0, vec![(379, 3)]));
    assert_eq!(rig.run(request(&prompt(0, 100), 1)), 21);
}

#[test]
fn a_step_is_finished_if_that_takes_no_longer_than_a_short_one() {
    // A layer of 384 rows is worth 16, so a small chunk is three, the one in which the request came included.
    for (layer, expected) in [(21, 1), (22, 0)] {
        let mut rig = rig();
        rig.submit(request(&prompt(0, 384), 1));
        let newcomer = rig.prepare(request(&[1], 1));
        rig.send_after_layer(layer, newcomer);
        rig.step_at(cost_model());
        assert_eq!(aborted(&rig).len(), expected);
    }
}

#[test]
fn warm_ups_and_mere_messages_wait_for_the_end_of_a_large_chunk() {
    let mut rig = rig();
    let warm_up = rig.prepare(request(&prompt(9, 30), 0).background());
    for (kind, message, expected) in [(0, Message::Wake, vec![[200]]), (1, warm_up, vec![[200], [30]])] {
        rig.submit(request(&prompt(kind, 200), 1));
        rig.send_after_layer(1, message);
        assert_eq!(rig.drain_at(cost_model), expected);
    }
    assert_eq!(aborted(&rig), []);
}

#[test]
fn a_large_chunk_pauses_for_an_export_which_leaves_its_own_rows_out() {
    let (mut rig, tokens) = (rig(), prompt(0, 400));
    let (sender, exports) = mpsc::channel();
    rig.model().exports = exports;
    // The first step ends within a block, which the long one goes on filling.
    rig.submit(request(&tokens, 1));
    rig.step_at(fixed(21));
    let (parent, block_bytes) = (rig.runner.queues.running[0].lease.frontier().unwrap().1, rig.stats().block_bytes);
    let ask = || {
        let (export, reply) = Export::new(parent, &tokens[16..21], None, block_bytes);
        sender.send(export).map(|()| reply).unwrap()
    };
    let during = ask();
    rig.send_after_layer(5, Message::Wake);
    rig.step_at(cost_model());
    let during = during.try_recv().expect("it has not waited for the end of the step");
    assert_eq!(aborted(&rig), [(379, 5)]);
    assert_eq!((rig.drain_at(cost_model), aborted(&rig)), (vec![vec![21], vec![379]], vec![]));

    let after = ask();
    rig.step();
    assert!(during == after.try_recv().unwrap());
}

#[test]
fn a_deadline_stops_a_large_chunk_after_its_layer() {
    let mut rig = rig();
    Arc::get_mut(&mut rig.config).unwrap().timeout = Some(Duration::from_secs(5));
    let (caller, now) = (rig.submit(request(&prompt(0, 400), 1)), rig.now.clone());
    rig.after_layer(7, move || *now.lock().unwrap() += Duration::from_secs(5));
    assert_eq!((rig.drain_at(cost_model).len(), aborted(&rig)), (0, vec![(400, 7)]));
    assert_eq!(rig.summary(caller).finish, Finish::TimedOut);
}

#[test]
fn a_waiting_request_that_hangs_up_costs_a_large_chunk_nothing() {
    let mut rig = rig();
    rig.submit(request(&prompt(0, 200), 1));
    let warm_up = rig.submit(request(&prompt(1, 30), 0).background());
    let events = rig.callers[warm_up].events.take();
    rig.after_layer(1, move || drop(events));
    assert_eq!((rig.drain_at(cost_model), aborted(&rig)), (vec![vec![200]], vec![]));
}

#[test]
fn cold_requests_that_arrive_together_compute_their_shared_start_once_in_large_chunks() {
    let mut rig = rig();
    rig.submit(request(&prompt(0, 600), 1));
    let second = rig.prepare(request(&prompt(0, 610), 1));
    rig.send_after_layer(1, second);
    assert_eq!((rig.drain_at(cost_model), aborted(&rig)), (vec![vec![300], vec![300], vec![10]], vec![(300, 1)]));
}

/// Has `disturb` make something happen each time that `interval` rows of time have passed, until a prompt of `length`
/// is computed. Returns the rows that were lost.
fn lost_rows(length: u32, interval: usize, disturb: fn(&mut Rig, u32) -> Box<dyn FnOnce() + Send>) -> usize {
    let mut rig = rig();
    rig.submit(request(&prompt(0, length), 1));
    let (clock, due) = (Arc::new(Mutex::new(0)), Arc::new(Mutex::new(None::<Box<dyn FnOnce() + Send>>)));
    let (ticking, pending) = (clock.clone(), due.clone());
    rig.record.lock().unwrap().between_layers = Some(Box::new(move |rows, _| {
        let mut clock = ticking.lock().unwrap();
        *clock += rows;
        if *clock >= interval * LAYERS {
            *clock = 0;
            pending.lock().unwrap().take().into_iter().for_each(|happen| happen());
        }
    }));
    for _ in 0..1000 {
        if has_passed(&rig, length) {
            return aborted(&rig).iter().map(|(rows, layers)| rows * layers / LAYERS).sum();
        }
        due.lock().unwrap().get_or_insert_with(|| disturb(&mut rig, length));
        rig.step_at(cost_model());
    }
    panic!("the prompt makes no progress");
}

fn has_passed(rig: &Rig, length: u32) -> bool {
    let finished: usize = rig.record.lock().unwrap().rows.iter().flatten().filter(|&&rows| rows > 2).sum();
    finished + 2 >= length as usize
}

#[test]
fn a_typist_and_steady_arrivals_lose_one_step_and_little_more() {
    let resend = |rig: &mut Rig, length| -> Box<dyn FnOnce() + Send> {
        let events = rig.callers.last_mut().unwrap().events.take();
        let (sender, next) = (rig.inbox.clone(), rig.prepare(request(&prompt(0, length), 1)));
        Box::new(move || {
            drop(events);
            assert!(sender.send(next));
        })
    };
    let arrive = |rig: &mut Rig, _| -> Box<dyn FnOnce() + Send> {
        let (sender, next) = (rig.inbox.clone(), rig.prepare(request(&[1, 2], 1)));
        Box::new(move || assert!(sender.send(next)))
    };
    for disturb in [resend, arrive] {
        for interval in [10, 170, 450] {
            let lost = lost_rows(1500, interval, disturb);
            assert!(lost > 0 && lost <= interval + 1500 / 16, "{lost} rows were lost at an interval of {interval}");
        }
    }
}

#[test]
fn steps_grow_long_again_after_a_loss() {
    let mut rig = rig();
    rig.submit(request(&prompt(0, 4000), 0));
    rig.abort_after_layer(12);
    let steps = rig.drain_at(cost_model).concat();
    assert!(steps[..8] == [SHORT; 8] && steps[steps.len() - 2] > 5 * SHORT, "{steps:?}");
}
