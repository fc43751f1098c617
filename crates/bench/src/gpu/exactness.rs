//! The promise on a GPU: small generated models give the same reply however the engine comes by it.

use anyhow::{Result, ensure};
use rand::{Rng, SeedableRng, rngs::StdRng};
use skipfill_engine::{CacheUse, Engine, Reply, Request, Sampling};
use skipfill_models::{Checkpoint, synthetic::Spec};

use super::{BLOCK_SIZE, Session};

/// Into a third span of attention, with rows enough for the kernel that takes many, and ending within a block.
const PROMPT: usize = 141;
const REPLY: usize = 8;

impl Session<'_> {
    pub(super) fn check_exactness(&mut self) -> Result<()> {
        let dense = Spec { heads: 4, kv_heads: 2, head_width: 64, ..Spec::tiny() };
        for (subject, spec) in [("exactness", dense), ("hybrid exactness", Spec::tiny_hybrid())] {
            (self.progress)(subject)?;
            if let Err(error) = self.compare_replies(subject, &spec) {
                self.add_check(subject, "the engine runs", Err(error));
            }
        }
        Ok(())
    }

    fn compare_replies(&mut self, subject: &str, spec: &Spec) -> Result<()> {
        let [model, cache] = ["model", "cache"].map(|name| self.folder.path().join(subject).join(name));
        spec.write(&model)?;
        let mut random = StdRng::seed_from_u64(0);
        let prompts: [Vec<u32>; 2] = [(); 2].map(|()| (0..PROMPT).map(|_| random.random_range(97..123)).collect());
        // The GPU holds one sequence, so each prompt pushes the other out.
        let room = self.cache_bytes(&Checkpoint::open(&model, None)?, PROMPT + REPLY)?;
        let tight = self.builder(&model).block_size(BLOCK_SIZE).cache_gpu(room).cache_dir(&cache).build()?;
        let [first, second] = prompts.each_ref().map(|prompt| run(&tight, exact(prompt).use_cache(false)));
        let expected = [first?, second?];

        let check = |name, engine: &Engine, which: usize, tier: fn(&CacheUse) -> usize| {
            let outcome = run(engine, exact(&prompts[which])).and_then(|reply| {
                ensure!(tier(&reply.cache) >= PROMPT - 1, "the prompt did not come from there: {:?}", reply.cache);
                same(&reply, &expected[which])
            });
            (name, outcome)
        };
        let mut checks = vec![
            check("computed into the cache", &tight, 0, |cache| cache.computed),
            check("reused on the GPU", &tight, 0, |cache| cache.gpu),
            check("computed while another prompt spills", &tight, 1, |cache| cache.computed),
            check("back from RAM", &tight, 0, |cache| cache.ram),
        ];
        drop(tight);
        let restarted = self.builder(&model).block_size(BLOCK_SIZE).cache_gpu(room).cache_dir(&cache).build()?;
        checks.push(check("back from disk, after a restart", &restarted, 1, |cache| cache.disk));

        // With no log probabilities to give, the logits stay on the GPU.
        let drawn = run(&restarted, sampled(&prompts[1]))?.tokens == expected[1].tokens;
        checks.push(("drawn from the GPU's best candidates", drawn.then_some(()).ok_or_else(differs)));

        let roomy = self.builder(&model).block_size(16).cache_gpu(4 * room).speculation(true).build()?;
        checks.push(("batched and speculated, in smaller blocks", together(&roomy, &prompts, &expected)));
        checks.into_iter().for_each(|(name, outcome)| self.add_check(subject, name, outcome));
        Ok(())
    }
}

/// Each request is given its own reply to draft from.
fn together(engine: &Engine, prompts: &[Vec<u32>], expected: &[Reply]) -> Result<()> {
    let start = |(prompt, reply): (&Vec<u32>, &Reply)| {
        engine.generate(exact(prompt).draft_from([&prompt[..], &reply.tokens].concat()))
    };
    let started = prompts.iter().zip(expected).map(start).collect::<Result<Vec<_>, _>>()?;
    started.into_iter().zip(expected).try_for_each(|(generation, expected)| same(&generation.finish()?, expected))
}

fn sampled(prompt: &[u32]) -> Request {
    let sampling = Sampling { seed: Some(1), ..Sampling::default() };
    Request::tokens(prompt).sampling(sampling).max_tokens(REPLY).ignore_end(true)
}

/// With every log probability, so that equal replies mean equal logits.
fn exact(prompt: &[u32]) -> Request {
    sampled(prompt).logprobs(usize::MAX)
}

pub(super) fn run(engine: &Engine, request: Request) -> Result<Reply> {
    Ok(engine.generate(request)?.finish()?)
}

pub(super) fn same(found: &Reply, expected: &Reply) -> Result<()> {
    (found.tokens == expected.tokens && found.logprobs == expected.logprobs).then_some(()).ok_or_else(differs)
}

fn differs() -> anyhow::Error {
    anyhow::anyhow!("the reply differs from that of a cold request on its own")
}
