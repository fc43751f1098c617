//! A failure reaches the requests that it concerns, and leaves nothing in the cache.

use super::probe::Fault;
use super::*;
use crate::engine::RequestSettings;
use crate::loading::Loaded;
use crate::{Engine, Runtime};

#[test]
fn a_value_that_is_not_finite_fails_its_own_request_and_is_not_cached() {
    // With one layer the NaN reaches the logits only, and the K and V are sound.
    let cases = KernelSet::available().into_iter().flat_map(|kernels| [(kernels, 2, 20), (kernels, 1, 25)]);
    for (kernels, layers, reused) in cases {
        let mut rig = Rig::new(&Tiny::new(&Spec { layers, ..Spec::tiny() }), with_kernels(kernels), capacity(20, 16));
        rig.run(request(&prompt(0, 20), 0));
        rig.record.lock().unwrap().fault = Some(Fault::NanFor(255));
        let doomed = [prompt(0, 20), vec![255; 6]].concat();
        let [failed, beside] = [&doomed, &prompt(1, 5)].map(|prompt| rig.submit(request(prompt, 1)));
        assert_eq!(rig.drain(), [[6, 5]]);
        assert!(matches!(rig.callers[failed].end, Some(Err(Error::NotFinite))), "{kernels:?}");
        assert!(matches!(rig.callers[beside].end, Some(Ok(_))));
        rig.record.lock().unwrap().fault = None;
        assert_eq!(rig.run(request(&doomed, 1)), reused);
    }
}

#[test]
fn a_device_error_fails_its_step_and_publishes_nothing() {
    let mut rig = Rig::with_blocks(20);
    rig.record.lock().unwrap().fault = Some(Fault::DeviceError);
    (0..3).for_each(|kind| _ = rig.submit(request(&prompt(kind % 2, 40), 1)));
    rig.drain();
    assert!(rig.callers.iter().all(|caller| matches!(caller.end, Some(Err(Error::Backend(_))))));
    rig.record.lock().unwrap().fault = None;
    assert_eq!((rig.stats().free_blocks, rig.run(request(&prompt(0, 40), 1))), (20, 0));
}

fn engine(runtime: &Runtime) -> (Engine, Arc<Mutex<Record>>) {
    let (tiny, capacity) = (Tiny::new(&Spec::tiny()), capacity(100, 16));
    let (mut probe, record) = Probe::new(tiny.load(one_thread()), capacity);
    probe.device().reserve(capacity).unwrap();
    let (ram_bytes, prompts) = (100 * probe.device().block_bytes(16) as u64, tiny.prompts(capacity));
    let (model, hardware, context) = (Box::new(probe), Default::default(), prompts.context);
    let loaded =
        Loaded { model, hardware, capacity, context, weight_bytes: 1, experts: ExpertCosts::default(), ram_bytes };
    let settings = RequestSettings { answers: false, ..RequestSettings::default() };
    let engine = Engine::start(runtime, loaded, prompts, Stores::default(), settings);
    (engine.unwrap(), record)
}

#[test]
fn a_panic_fails_every_request_to_its_model_and_no_other() {
    let runtime = Runtime::builder().threads(1).build().unwrap();
    let ((engine, record), (other, _)) = (engine(&runtime), engine(&runtime));
    record.lock().unwrap().fault = Some(Fault::Panic);
    let started: Vec<_> = (0..50).map(|kind| engine.generate(request(&[kind], 5))).collect();
    for mut generation in started.into_iter().flatten() {
        assert!(matches!(generation.next(), Some(Err(Error::Stopped))) && generation.next().is_none());
    }
    assert!(matches!(engine.generate(request(&[0], 5)).and_then(|started| started.finish()), Err(Error::Stopped)));
    assert!(engine.has_stopped() && !other.has_stopped());
    assert_eq!(other.generate(request(&[0], 5)).unwrap().finish().unwrap().tokens.len(), 5);
}

#[test]
fn the_model_lives_until_the_last_engine_and_generation_are_dropped() {
    let (engine, record) = engine(&Runtime::builder().threads(1).build().unwrap());
    let [finished, dropped] = [20, 1500].map(|tokens| engine.generate(request(&[0], tokens)).unwrap());
    assert!(!engine.has_stopped());
    drop(engine);
    assert_eq!(finished.finish().unwrap().tokens.len(), 20);
    assert_eq!(Arc::strong_count(&record), 2);
    drop(dropped);
    assert_eq!(Arc::strong_count(&record), 1);
}
