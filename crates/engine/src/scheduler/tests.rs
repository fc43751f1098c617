//! The policies, with no model. Those of one small type are tested beside it.

use std::time::Duration;

use super::*;

/// Its name, its budget of 10 bytes, and what it lacks of that. A capital letter names a warm-up, and those from `x` on
/// go to a second model, which gets 4 bytes free of charge.
struct Fake(char, usize, usize);

impl Schedulable for Fake {
    fn model(&self) -> u64 {
        u64::from(self.0.to_ascii_lowercase() >= 'x')
    }
    fn is_background(&self) -> bool {
        self.0.is_uppercase()
    }
    fn resume(&mut self) {}
    fn suspend(&mut self) {}
    fn demands(&self) -> impl Iterator<Item = Demand> {
        [Demand {
            budget: self.1,
            missing_bytes: self.2,
            available_bytes: 10,
            uncharged_bytes: 4 * self.model() as usize,
        }]
        .into_iter()
    }
}

fn admit(queues: &mut Queues<Fake>, arrivals: impl IntoIterator<Item = Fake>, spare_bytes: usize) -> String {
    queues.waiting.extend(arrivals);
    queues.admit(spare_bytes);
    queues.running.iter().map(|fake| fake.0).chain(['|']).chain(queues.waiting.iter().map(|fake| fake.0)).collect()
}

#[test]
fn requests_start_in_order_while_their_own_budget_has_room() {
    let arrivals = || [Fake('a', 0, 6), Fake('b', 1, 9), Fake('c', 0, 5), Fake('d', 0, 1)];
    assert_eq!([0, 2].map(|spare| admit(&mut Queues::new(), arrivals(), spare)), ["ab|cd", "a|bcd"]);
}

#[test]
fn the_youngest_on_a_short_budget_is_preempted_and_is_next_in_line() {
    let mut queues = Queues::new();
    admit(&mut queues, [Fake('a', 0, 5), Fake('b', 0, 5), Fake('c', 1, 5), Fake('d', 1, 9)], 0);
    assert!(queues.preempt().is_none());
    queues.running[0].2 += 1;
    assert_eq!(queues.preempt().map(|fake| fake.0), Some('b'));
    assert!(queues.preempt().is_none());
    queues.take_ended(|fake| fake.0 == 'a');
    assert_eq!(admit(&mut queues, [], 0), "cb|d");
}

#[test]
fn what_a_model_gets_free_of_charge_counts_once_and_holds_no_other_model_up() {
    let arrivals = [Fake('x', 0, 4), Fake('a', 0, 9), Fake('y', 0, 1), Fake('z', 0, 1)];
    assert_eq!(admit(&mut Queues::new(), arrivals, 0), "xay|z");
}

#[test]
fn a_warm_up_runs_beside_another_models_request_unless_that_needs_its_memory() {
    let mut queues = Queues::new();
    assert_eq!(admit(&mut queues, [Fake('A', 0, 6), Fake('x', 0, 5)], 0), "xA|");
    queues.running[0].2 += 4;
    assert_eq!(queues.preempt().map(|fake| fake.0), Some('A'));
    queues.running[0].2 -= 4;
    assert_eq!([admit(&mut queues, [], 0), admit(&mut queues, [Fake('y', 0, 6)], 0)], ["xA|", "xy|A"]);
}

#[test]
fn a_warm_up_runs_alone_and_only_while_its_model_has_no_request() {
    let mut queues = Queues::new();
    assert_eq!(admit(&mut queues, [Fake('A', 0, 1), Fake('B', 0, 1)], 0), "A|B");
    assert_eq!(admit(&mut queues, [Fake('c', 1, 1)], 0), "c|AB");
    queues.take_ended(|fake| fake.0 != 'B');
    assert_eq!(admit(&mut queues, [], 0), "B|");
}

const LAYERS: usize = 24;

fn planner() -> StepPlanner {
    StepPlanner::new(CostModel::fixed(48, LAYERS), 516)
}

fn with_remaining(remaining: &[usize]) -> Vec<SequenceCounts> {
    remaining.iter().map(|&remaining| SequenceCounts { remaining, ..SequenceCounts::default() }).collect()
}

fn plan(planner: &mut StepPlanner, remaining: &[usize]) -> StepPlan {
    planner.plan(&with_remaining(remaining), |_, _| false)
}

#[test]
fn decoding_goes_first_then_a_quarter_for_the_oldest_and_then_the_shortest() {
    assert_eq!(plan(&mut planner(), &[900, 1, 300, 20, 0]).rows, [12, 1, 15, 20, 0]);
    assert_eq!(plan(&mut planner(), &[[1; 40].as_slice(), &[100]].concat()).rows[40], 44);
    assert_eq!(planner().plan(&with_remaining(&[300, 200, 1]), |_, _| true).rows, [0, 47, 1]);
}

#[test]
fn a_first_token_has_a_step_to_itself_but_not_two_in_a_row() {
    let (mut planner, mut running) = (planner(), with_remaining(&[900, 5, 1]));
    running[1].awaits_first_token = true;
    assert_eq!([(); 3].map(|()| planner.plan(&running, |_, _| false).rows), [[0, 5, 1], [42, 5, 1], [0, 5, 1]]);
}

#[test]
fn a_step_is_long_only_while_nobody_decodes_or_would_wait_for_it() {
    let rows = |remaining: &[usize]| plan(&mut planner(), remaining).rows.iter().sum::<usize>();
    assert_eq!([rows(&[512]), rows(&[900, 200]), rows(&[900, 1]), rows(&[900, 0])], [512, 200, 48, 48]);
    let (mut on_gpu, mut running) = (StepPlanner::new(CostModel::for_gpu(516), 516), with_remaining(&[900]));
    assert_eq!(on_gpu.plan(&running, |_, _| false).rows, [512]);
    running[0].is_background = true;
    assert_eq!(on_gpu.plan(&running, |_, _| false).rows, [64]);
}

#[test]
fn a_step_is_finished_if_that_takes_no_longer_than_a_short_one() {
    // A layer of 384 rows is worth 16, so a small chunk is three, the one in which the request came included.
    let long = plan(&mut planner(), &[384]);
    assert_eq!(
        [21, 22].map(|done| [long.may_pause(done, LAYERS), long.should_abort(done, LAYERS)]),
        [[true; 2], [false; 2]]
    );
    assert!(!plan(&mut planner(), &[900, 1]).may_pause(1, LAYERS));
}

#[test]
fn beside_a_smaller_model_even_a_decode_step_pauses_but_is_not_aborted() {
    let mut planner = planner();
    planner.max_wait_ratio = 0.125;
    let decode = plan(&mut planner, &[1]);
    assert!(decode.may_pause(1, LAYERS) && !decode.should_abort(1, LAYERS));
    assert_eq!(plan(&mut planner, &[1 << 20]).rows, [72]);
}

#[test]
fn steps_are_short_after_an_abort_and_grow_again_with_finished_work_and_idle_time() {
    let mut planner = planner();
    let long = plan(&mut planner, &[1 << 20]);
    planner.record_aborted(&long, 12, LAYERS);
    let short = plan(&mut planner, &[1 << 20]);
    assert_eq!([long.rows[0], short.rows[0]], [516, 48]);
    (0..16).for_each(|_| planner.record_finished(&short, 48, Duration::from_millis(48)));
    assert_eq!(plan(&mut planner, &[1 << 20]).rows, [96]);
    planner.record_idle(Duration::from_secs(2));
    assert_eq!(plan(&mut planner, &[1 << 20]).rows, [336]);
}
