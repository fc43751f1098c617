//! Two models on one runner: one budget, and turns on the device.

use super::*;

const BLOCKS: usize = 40;

/// The other model of a rig.
struct Other(ModelId, Arc<RequestConfig>, Arc<Mutex<Record>>);

impl Other {
    /// Makes it the model that requests go to.
    fn swap(&mut self, rig: &mut Rig) {
        std::mem::swap(&mut self.0, &mut rig.id);
        std::mem::swap(&mut self.1, &mut rig.config);
        std::mem::swap(&mut self.2, &mut rig.record);
    }
}

/// A model of 2 layers, and another of 8 whose blocks are four times as large.
fn models() -> [Tiny; 2] {
    [2, 8].map(|layers| Tiny::new(&Spec { layers, ..Spec::tiny() }))
}

fn rig([small, large]: &[Tiny; 2], blocks: usize) -> (Rig, Other) {
    let mut rig = Rig::new(small, one_thread(), capacity(blocks, 16));
    let (id, ram_bytes) = (ModelId(1), blocks * rig.stats().block_bytes);
    let (config, record) = load(&rig.inbox, id, (large, large.load(one_thread())), capacity(blocks / 4, 16), ram_bytes);
    _ = rig.runner.receive(Duration::ZERO);
    (rig, Other(id, config, record))
}

#[test]
fn requests_that_overfill_one_budget_equal_their_solo_runs() {
    let models = models();
    let (mut rig, mut other) = rig(&models, BLOCKS);
    let mut alone = models.each_ref().map(|tiny| Rig::new(tiny, one_thread(), capacity(BLOCKS, 16)));
    for kind in 0..12 {
        let request = request(&prompt(kind / 4, 20 + 5 * kind), 60).logprobs(2);
        alone[kind as usize % 2].run(request.clone());
        rig.submit(request);
        other.swap(&mut rig);
    }
    while !rig.runner.queues.is_empty() {
        rig.step();
        assert!(rig.ram_used.load(SeqCst) as usize <= BLOCKS * rig.stats().block_bytes);
    }
    assert!(rig.runner.models.values().any(|model| model.stats.preemptions > 0));
    for (index, caller) in rig.callers.iter().enumerate() {
        assert!(
            caller.pieces.len() == 60 && caller.pieces == alone[index % 2].callers[index / 2].pieces,
            "request {index}"
        );
    }
}

#[test]
fn the_budget_goes_to_the_model_that_is_used() {
    let (mut rig, mut other) = rig(&models(), BLOCKS);
    for _ in 0..2 {
        // Each model's prompts take the whole budget.
        for kinds in [10, 2] {
            let length = if kinds == 10 { 64 } else { 80 };
            let mut round = || (0..kinds).map(|kind| rig.run(request(&prompt(kind, length), 0))).sum::<usize>();
            assert_eq!([round(), round()], [0, (kinds * length) as usize]);
            other.swap(&mut rig);
            assert_eq!(rig.stats().cached_blocks, 0);
        }
    }
}

#[test]
fn a_keystroke_waits_for_one_layer_of_another_models_prefill_which_loses_nothing() {
    let (mut rig, mut other) = rig(&models(), 400);
    let keystroke = rig.prepare(request(&[1, 2], 1));
    other.swap(&mut rig);
    rig.submit(request(&prompt(0, 900), 1));
    rig.send_after_layer(2, keystroke);
    let cost_model = || CostModel::fixed(48, 8);
    assert_eq!([(); 2].map(|()| rig.step_at(cost_model())), [vec![], vec![(0, 2)]]);
    assert_eq!(rig.record.lock().unwrap().aborted[0].1, 2);
    assert_eq!(rig.drain_at(cost_model).concat().iter().sum::<usize>(), 900);
    assert_eq!(rig.record.lock().unwrap().aborted, []);
}
