//! The engine on an emulated GPU. Its streams work only when they are waited for, so a missing wait gives wrong bits.

use std::path::Path;

use skipfill_cuda::Gpu;
use skipfill_cuda_emulator::{FRAGILE, HOPPER, TURING, set_failing};
use walkdir::WalkDir;

use super::exactness::{Oracle, Seen, Workload};
use super::*;
use crate::{Device, Engine, EngineBuilder, Miss, Reply};

/// Two and a half of the GPU's attention spans.
const CONTEXT: usize = 160;
/// Two layers of K and V, of 32 values of 2 bytes, and the keys' scales.
const TOKEN_BYTES: u64 = (2 * 2 * 32 + 64) * 2;

/// The tests share it, so a GPU is checked once for each build of the kernels and the emulator.
fn kernel_folder() -> std::path::PathBuf {
    skipfill_cuda_emulator::install();
    skipfill_cuda_emulator::folder().join("kernels")
}

fn tiny() -> Tiny {
    Tiny::new(&Spec { context_length: CONTEXT, ..Spec::tiny() })
}

fn on_gpu(tiny: &Tiny) -> Box<dyn Model> {
    let gpu = Gpu::open(Some(HOPPER), Some(&kernel_folder())).unwrap();
    Box::new(tiny.checkpoint.load(gpu.backend(tiny.checkpoint.shape().clone()).unwrap(), &|_, _| {}).unwrap())
}

fn rig(tiny: &Tiny, blocks: usize, host_slots: usize) -> Rig {
    Rig::over(tiny, on_gpu(tiny), capacity(blocks, 16), Some(host_slots))
}

#[test]
fn logits_on_a_gpu_depend_on_the_tokens_alone() {
    let tiny = tiny();
    let (mut oracle, mut seen) = (Oracle::over(on_gpu(&tiny), CONTEXT), Seen::default());
    for (seed, host_slots) in [(0, 200), (1, 7)] {
        let workload = Workload::over(rig(&tiny, CONTEXT / 16, host_slots), rig(&tiny, CONTEXT / 16, 0), seed, 9);
        assert_eq!(workload.check(&mut oracle, &mut seen), Ok(()), "seed {seed}");
        assert_eq!(seen.evicted > 0, host_slots == 7, "only a RAM that is too small loses blocks");
    }
    assert!(![seen.cold, seen.warm_within_block, seen.restored, seen.decode_beside_prefill].contains(&0), "{seen:?}");
    assert_eq!(seen.aborted, 0, "a recorded step runs to its end");
}

#[test]
fn a_hybrids_logits_on_a_gpu_depend_on_the_tokens_alone() {
    let tiny = Tiny::new(&Spec { context_length: CONTEXT, ..Spec::tiny_hybrid() });
    let rig = |host_slots| {
        Rig::over(&tiny, on_gpu(&tiny), Capacity { states: 5, ..capacity(CONTEXT / 16, 16) }, Some(host_slots))
    };
    let (mut oracle, mut seen) = (Oracle::over(on_gpu(&tiny), CONTEXT), Seen::default());
    assert_eq!(Workload::over(rig(2000), rig(0), 0, 9).check(&mut oracle, &mut seen), Ok(()));
    assert!(![seen.cold, seen.warm_within_block, seen.restored].contains(&0), "{seen:?}");
}

#[test]
fn a_snapshot_that_the_gpu_has_evicted_comes_back_from_ram() {
    let tiny = Tiny::new(&Spec { context_length: CONTEXT, ..Spec::tiny_hybrid() });
    let engine = builder(&tiny, HOPPER).context(64).cache_gpu(64 << 10).build().unwrap();
    let cold = ask(&engine, "the first prompt, of some length").unwrap();
    ["a second", "and a third"].into_iter().for_each(|text| drop(ask(&engine, text).unwrap()));
    assert!(
        engine.stats().spilled_snapshots > 0
            && engine.tiers().iter().all(|tier| tier.used_bytes <= tier.capacity_bytes)
    );
    let again = ask(&engine, "the first prompt, of some length").unwrap();
    assert!(again.logprobs == cold.logprobs, "the logits differ");
    assert_eq!((again.cache.ram, again.cache.computed), (31, 1));
}

#[test]
fn a_prefix_comes_back_once_while_another_request_decodes() {
    let mut rig = rig(&tiny(), 6, 20);
    let first = rig.submit(request(&prompt(0, 40), 2));
    rig.drain();
    rig.run(request(&prompt(1, 90), 0));
    let decoding = rig.submit(request(&prompt(2, 1), 6));
    rig.step();
    let again = [(); 2].map(|()| rig.submit(request(&prompt(0, 33), 1)));
    assert_eq!(rig.step_at(fixed(48)), [(decoding, 2)]);
    rig.drain();
    let tiers = again.map(|caller| &rig.summary(caller).cache).map(|cache| (cache.ram, cache.gpu, cache.computed));
    assert_eq!(tiers, [(32, 0, 1), (0, 32, 1)]);

    rig.run(request(&prompt(3, 90), 0));
    let cancelled = rig.submit(request(&prompt(0, 40), 2));
    rig.step();
    rig.cancel(cancelled);
    let beside = rig.submit(request(&prompt(1, 90), 0));
    let last = rig.submit(request(&prompt(0, 40), 2));
    rig.drain();
    assert_eq!([beside, last].map(|caller| rig.summary(caller).cache.ram), [90, 39]);
    assert_eq!(rig.callers[last].tokens, rig.callers[first].tokens);
}

fn builder(tiny: &Tiny, gpu: usize) -> EngineBuilder {
    let builder = Engine::builder(tiny.folder.path()).device(Device::Cuda(Some(gpu))).kernel_dir(kernel_folder());
    builder.answer_cache(false).block_size(16)
}

fn ask(engine: &Engine, text: &str) -> Result<Reply, Error> {
    let request = Request::text(text).sampling(Sampling::greedy()).max_tokens(3).ignore_end(true);
    engine.generate(request.logprobs(usize::MAX))?.finish()
}

fn holds_blocks(folder: &Path) -> bool {
    WalkDir::new(folder).into_iter().any(|entry| entry.unwrap().path().parent().unwrap().ends_with("blocks"))
}

#[test]
fn a_prompt_goes_through_all_three_tiers_and_its_secret_stays_off_the_disk() {
    let (tiny, folder) = (tiny(), tempfile::tempdir().unwrap());
    let start = || builder(&tiny, HOPPER).cache_gpu(80 * TOKEN_BYTES).cache_dir(folder.path()).build().unwrap();
    let clean = "one line\nand a second line\nand a third\n";
    let (text, other) = (format!("{clean}AKIA{}\nend\n", "7".repeat(16)), "later text\n".repeat(7));
    let engine = start();
    let cold = ask(&engine, &text).unwrap();
    let served = |engine: &Engine| {
        let reply = ask(engine, &text).unwrap();
        assert!(reply.logprobs == cold.logprobs, "the logits differ");
        (reply.cache.gpu, reply.cache.ram, reply.cache.disk, reply.cache.miss)
    };
    assert_eq!(served(&engine), (text.len() - 1, 0, 0, None));
    ask(&engine, &other).unwrap();
    assert_eq!(served(&engine), (0, text.len() - 1, 0, None));
    let edited = ask(&engine, &other.replacen("text\nlater text\nlater", "text\nlater text\nLater", 1)).unwrap().cache;
    assert!(edited.ram == 22 && matches!(edited.miss, Some(Miss::Changed(_))), "{edited:?}");
    let tiers = engine.tiers();
    assert_eq!((tiers[0].name, tiers[0].capacity_bytes, tiers[1].name), ("gpu", 80 * TOKEN_BYTES, "ram"));
    assert!(tiers[1].used_bytes > 0);
    drop(engine);
    assert_eq!(served(&start()), (0, 0, clean.len(), Some(Miss::Secret)));
}

#[test]
fn a_gpu_that_fails_ends_its_requests_and_publishes_nothing() {
    let (tiny, folder) = (tiny(), tempfile::tempdir().unwrap());
    let engine = builder(&tiny, FRAGILE).cache_dir(folder.path()).build().unwrap();
    // This one's next request fails in the copy of a partial block, before any step.
    let warm = builder(&tiny, FRAGILE).build().unwrap();
    ask(&warm, "cached").unwrap();
    set_failing(true);
    assert!(matches!(ask(&warm, "cached"), Err(Error::Backend(_))) && warm.has_stopped());
    let started = [0, 0, 1].map(|kind| engine.generate(request(&prompt(kind, 40), 2)).unwrap());
    assert!(started.into_iter().all(|generation| matches!(generation.finish(), Err(Error::Backend(_)))));
    assert!(engine.has_stopped());
    assert_eq!((engine.stats().cached_blocks, engine.stats().blocks_in_use), (0, 0));
    drop(engine);
    assert!(!holds_blocks(folder.path()));
}

#[test]
fn the_cache_takes_half_of_what_is_free_and_a_model_that_does_not_fit_goes_to_the_cpu() {
    let tiny = tiny();
    let tiers = builder(&tiny, TURING).build().unwrap().tiers();
    // Of 256 MiB, the driver is left 16 and attention's buffer takes 91.
    assert!((71 << 20..75 << 20).contains(&tiers[0].capacity_bytes), "{tiers:?}");
    let problem = builder(&tiny, TURING).cache_gpu(1 << 30).build().err().unwrap().to_string();
    assert!(problem.starts_with("a GPU cache of 1.1 GB is more than the "), "{problem}");

    // The GPU has 256 MiB, and this context takes more.
    let long = Tiny::new(&Spec { context_length: 1 << 21, ..Spec::tiny() });
    let problem = builder(&long, TURING).context(1 << 21).build().err().unwrap().to_string();
    assert!(problem.starts_with("the model needs ") && problem.contains("use a smaller model"), "{problem}");
    let engine = builder(&long, TURING).context(1 << 21).device(Device::Auto).cache_ram(600_000_000).build().unwrap();
    assert!(engine.gpu().is_none() && engine.why_no_gpu().unwrap().reason.starts_with("the model needs "));
}
