//! The promise. Random workloads go through the scheduler, and each row of logits must equal, bit for bit, what one
//! cold prefill of the same tokens gives: alone, on one thread, in one block, and with no scheduler or cache.
//! Half of the requests are also run alone and without speculation, and must give the same reply.

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng, rngs::StdRng};
use skipfill_backend::Step;
use skipfill_cache::shared_start;

use super::probe::{Digest, Fault, digest};
use super::speculation::{steer, with_errors};
use super::*;

/// Two and a half of the CPU's attention spans.
const CONTEXT: usize = 640;
const REQUESTS: usize = 14;
const SEEDS: std::ops::Range<u64> = 0..16;

/// Evidence that the workloads reached what they are meant to test.
#[derive(Debug, Default)]
pub(super) struct Seen {
    pub cold: usize,
    pub warm_within_block: usize,
    warm_from_generated: usize,
    pub evicted: usize,
    pub restored: usize,
    preempted: usize,
    cancelled: usize,
    pub aborted: usize,
    pub decode_beside_prefill: usize,
    past_two_spans: usize,
    drafts_accepted: usize,
    drafts_rejected: usize,
    scored: usize,
}

impl Seen {
    fn assert_all_reached(&self) {
        let reuse = [self.cold, self.warm_within_block, self.warm_from_generated, self.evicted];
        let scheduling = [self.preempted, self.cancelled, self.decode_beside_prefill, self.past_two_spans];
        let extras = [self.drafts_accepted, self.drafts_rejected, self.scored, self.aborted];
        assert!(![&reuse[..], &scheduling, &extras].concat().contains(&0), "{self:?}");
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum Mismatch {
    Logits,
    Reply,
    Failed(String),
}

pub(super) struct Workload {
    random: StdRng,
    rig: Rig,
    alone: Rig,
    /// Callers of `rig`, each with the caller of `alone` that made the same request.
    twins: Vec<(usize, usize)>,
    block_size: usize,
    longest_reply: usize,
    /// For each caller: the length of its prompt, and how much of that earlier requests had computed.
    prompts: Vec<(usize, usize)>,
    /// What finished requests have written to the cache, each with the length of its prompt.
    written: Vec<(Vec<u32>, usize)>,
    uses_cache: Vec<bool>,
    /// The callers that were not cancelled.
    completed: Vec<usize>,
}

impl Workload {
    /// The seed fixes everything. Odd seeds get a cache of one context or less, which forces eviction and preemption.
    fn new(tiny: &Tiny, kernels: KernelSet, seed: u64) -> Self {
        let (block_size, roomy) = ([16, 32, 48, 128][seed as usize / 4 % 4], CONTEXT * 2 * REQUESTS);
        let blocks = [roomy, CONTEXT, roomy, 240][seed as usize % 4].div_ceil(block_size);
        let options = CpuOptions { threads: (1 + seed as usize % 3).try_into().ok(), kernels: Some(kernels) };
        let rig = Rig::new(tiny, options, capacity(blocks, block_size));
        let alone = Rig::new(tiny, with_kernels(kernels), capacity(rig.config.prompts.context / 16, 16));
        Self { block_size, ..Self::over(rig, alone, seed, usize::MAX) }
    }

    /// For rigs with blocks of 16 tokens.
    pub fn over(mut rig: Rig, alone: Rig, seed: u64, longest_reply: usize) -> Self {
        rig.model().speculation = true;
        let (twins, prompts, written, uses_cache, completed) = Default::default();
        Self {
            random: StdRng::seed_from_u64(seed),
            rig,
            alone,
            twins,
            block_size: 16,
            longest_reply,
            prompts,
            written,
            uses_cache,
            completed,
        }
    }

    /// Prompts repeat, cut, edit and extend earlier ones and their replies, and hold equal blocks after unequal ones.
    fn next_prompt(&mut self) -> Vec<u32> {
        let random = &mut self.random;
        let mut tokens = self.rig.callers.choose(random).map(|caller| caller.tokens.clone()).unwrap_or_default();
        match random.random_range(0..7) {
            0 | 1 => tokens.clear(),
            2 => tokens.truncate(random.random_range(0..=tokens.len())),
            3 | 4 if tokens.len() > self.block_size => {
                let edited = [0, self.block_size - 1, random.random_range(0..tokens.len())];
                tokens[*edited.choose(random).unwrap()] ^= 1;
            }
            _ => {}
        }
        if tokens.is_empty() || random.random_bool(0.5) {
            let most = *[3, 40, 200, 600].choose(random).unwrap();
            let length = tokens.len() + random.random_range(1..=most);
            while tokens.len() < length {
                tokens.extend(prompt(random.random_range(0..3), self.block_size as u32));
            }
            tokens.truncate(length);
        }
        tokens.truncate(self.rig.config.prompts.context - 3);
        tokens
    }

    fn submit(&mut self, seen: &mut Seen) {
        let tokens = self.next_prompt();
        let (max_tokens, use_cache) =
            (*[0, 1, 5, 30, 150, 150].choose(&mut self.random).unwrap(), self.random.random_ratio(7, 8));
        let is_scored = self.random.random_ratio(1, 10);
        let reusable = if use_cache && !is_scored { &tokens[..tokens.len() - 1] } else { &[] };
        let shared = self.written.iter().map(|(written, prompt)| (shared_start(written, reusable), *prompt));
        seen.warm_from_generated += usize::from(shared.clone().any(|(shared, prompt)| shared > prompt));
        self.prompts.push((tokens.len(), shared.map(|(shared, _)| shared).max().unwrap_or(0)));
        self.uses_cache.push(use_cache);

        let mut request = request(&tokens, max_tokens.min(self.longest_reply))
            .choice(self.random.random_range(0..2))
            .use_cache(use_cache);
        if is_scored {
            request = request.prompt_logprobs(2);
        }
        if self.random.random_ratio(1, 8) {
            request = request.background();
        }
        if is_scored || self.random.random_bool(0.5) {
            request = steer(request, &mut self.random);
            let twin = self.alone.submit(request.clone().use_cache(false));
            self.alone.drain();
            self.twins.push((self.rig.callers.len(), twin));
            request = request.draft_from(with_errors(&self.alone.callers[twin].tokens, &mut self.random));
        }
        self.rig.submit(request);
    }

    /// Takes note of the requests that have just ended.
    fn collect(&mut self, seen: &mut Seen) -> Result<(), Mismatch> {
        for (index, caller) in self.rig.callers.iter_mut().enumerate() {
            let Some(end) = caller.end.take() else { continue };
            let Summary { cache, drafts, .. } = *end.map_err(|error| Mismatch::Failed(error.to_string()))?;
            let reused = cache.reused;
            seen.drafts_accepted += drafts.accepted;
            seen.drafts_rejected += drafts.proposed - drafts.accepted;
            seen.scored += caller.scores.len();
            let (prompt, computed_before) = self.prompts[index];
            seen.restored += cache.ram;
            seen.cold += usize::from(reused == 0);
            seen.warm_within_block += usize::from(reused % self.block_size > 0);
            seen.evicted += usize::from(reused < computed_before);
            caller.events = None;
            self.completed.push(index);
            if self.uses_cache[index] {
                self.written.push((caller.tokens[..prompt.max(caller.tokens.len() - 1)].to_vec(), prompt));
            }
        }
        Ok(())
    }

    pub fn check(mut self, oracle: &mut Oracle, seen: &mut Seen) -> Result<(), Mismatch> {
        let (mut generated, mut disturbances) = (Vec::new(), self.random.clone());
        while self.rig.callers.len() < REQUESTS || !self.rig.runner.queues.is_empty() {
            let arrivals = if self.random.random_ratio(1, 8) { self.random.random_range(1..5) } else { 0 };
            (0..arrivals.min(REQUESTS - self.rig.callers.len())).for_each(|_| self.submit(seen));
            let victim = self.random.random_range(0..50 * REQUESTS);
            if self.rig.callers.get(victim).is_some_and(|caller| caller.events.is_some()) {
                self.rig.cancel(victim);
                seen.cancelled += 1;
            }
            let rows = *[1, 3, 16, 37, 100, 255, 504].choose(&mut self.random).unwrap();
            let layers = if disturbances.random_ratio(1, 5) { 30 } else { 1 };
            if layers > 1 && disturbances.random() {
                self.rig.abort_after_layer(1);
            }
            generated.extend(self.rig.step_at(CostModel::fixed(rows, layers)));
            self.collect(seen)?;
        }
        let record = self.rig.record.lock().unwrap();
        let is_mixed = |rows: &&Vec<usize>| rows.contains(&1) && rows.iter().any(|&rows| rows > 1);
        seen.decode_beside_prefill += record.rows.iter().filter(is_mixed).count();
        seen.aborted += record.aborted.len();
        seen.preempted += self.rig.stats().preemptions as usize;
        seen.past_two_spans += generated.iter().filter(|&&(_, position)| position > 512).count();

        // A step's runs are in order of arrival, and so are the callers.
        let callers = self.rig.callers.iter().zip(&self.prompts);
        let expected: Vec<_> = callers.map(|(caller, &(prompt, _))| oracle.logits(&caller.tokens, prompt)).collect();
        // The rows in between are those of scored prompts and of rejected drafts.
        let mut computed = record.logits.iter();
        let mut expected = generated.iter().map(|&(caller, at)| &expected[caller][at - self.prompts[caller].0]);
        if !expected.all(|expected| computed.any(|computed| computed == expected)) {
            return Err(Mismatch::Logits);
        }
        let agrees = |&(caller, twin): &(usize, usize)| {
            let may_be_short = !self.completed.contains(&caller);
            let (caller, twin) = (&self.rig.callers[caller], &self.alone.callers[twin]);
            let is_whole = (caller.pieces.len(), caller.scores.len()) == (twin.pieces.len(), twin.scores.len());
            twin.pieces.starts_with(&caller.pieces)
                && twin.scores.starts_with(&caller.scores)
                && (is_whole || may_be_short)
        };
        if self.twins.iter().all(agrees) { Ok(()) } else { Err(Mismatch::Reply) }
    }
}

pub(super) struct Oracle(Box<dyn Model>);

impl Oracle {
    fn new(tiny: &Tiny, kernels: KernelSet) -> Self {
        Self::over(tiny.load(with_kernels(kernels)), CONTEXT)
    }

    pub fn over(mut model: Box<dyn Model>, context: usize) -> Self {
        model
            .device()
            .reserve(Capacity { blocks: 1, block_size: context, states: 0, rows: context, wanted_rows: 160 })
            .unwrap();
        Self(model)
    }

    /// The logits from which each token after the prompt was chosen.
    fn logits(&mut self, tokens: &[u32], prompt: usize) -> Vec<Digest> {
        if tokens.len() == prompt {
            return Vec::new();
        }
        let mut step = Step::default();
        let wanted = step.push(&tokens[..tokens.len() - 1], 0, &[0], tokens.len() - prompt);
        self.0.forward(&step).unwrap();
        wanted.map(|index| digest(self.0.device().logits(index).unwrap())).collect()
    }
}

fn tiny() -> Tiny {
    Tiny::new(&Spec { context_length: CONTEXT, heads: 4, kv_heads: 2, ..Spec::tiny() })
}

#[test]
fn logits_depend_on_the_tokens_alone() {
    let tiny = tiny();
    for kernels in KernelSet::available() {
        let (mut oracle, mut seen) = (Oracle::new(&tiny, kernels), Seen::default());
        for seed in SEEDS {
            let evicted = seen.evicted;
            let outcome = Workload::new(&tiny, kernels, seed).check(&mut oracle, &mut seen);
            assert_eq!(outcome, Ok(()), "{kernels:?}, seed {seed}");
            assert!(seed % 2 == 1 || seen.evicted == evicted, "seed {seed} missed with room in the cache");
        }
        seen.assert_all_reached();
    }
}

fn tiny_hybrid() -> Tiny {
    Tiny::new(&Spec { context_length: CONTEXT, ..Spec::tiny_hybrid() })
}

fn assert_exact(tiny: &Tiny) {
    for kernels in KernelSet::available() {
        let (mut oracle, mut seen) = (Oracle::new(tiny, kernels), Seen::default());
        for seed in SEEDS {
            let outcome = Workload::new(tiny, kernels, seed).check(&mut oracle, &mut seen);
            assert_eq!(outcome, Ok(()), "{kernels:?}, seed {seed}");
        }
        seen.assert_all_reached();
    }
}

#[test]
fn a_hybrids_logits_depend_on_the_tokens_alone() {
    assert_exact(&tiny_hybrid());
}

#[test]
fn with_experts_logits_depend_on_the_tokens_alone() {
    for spec in [Spec::tiny_experts(), Spec { layers: 2, ..Spec::tiny_hybrid_experts() }] {
        assert_exact(&Tiny::new(&Spec { context_length: CONTEXT, feed_forward_width: 32, ..spec }));
    }
}

#[test]
fn a_wrong_state_and_one_a_token_off_are_caught() {
    assert_caught(&tiny_hybrid(), Fault::WrongState, &Mismatch::Logits);
    assert_caught(&tiny_hybrid(), Fault::SnapshotOneTokenEarly, &Mismatch::Logits);
}

/// Every kernel set must catch the fault in the same way.
fn assert_caught(tiny: &Tiny, fault: Fault, expected: &Mismatch) {
    for kernels in KernelSet::available() {
        let workload = Workload::new(tiny, kernels, SEEDS.start);
        workload.rig.record.lock().unwrap().fault = Some(fault);
        let outcome = workload.check(&mut Oracle::new(tiny, kernels), &mut Seen::default());
        assert_eq!(outcome.as_ref(), Err(expected), "{kernels:?}");
    }
}

#[test]
fn a_broken_key_is_caught() {
    assert_caught(&tiny(), Fault::KeyWithoutParent, &Mismatch::Logits);
}

#[test]
fn a_broken_mask_is_caught_by_the_nan_behind_it() {
    assert_caught(&tiny(), Fault::MaskOneTooWide, &Mismatch::Failed(Error::NotFinite.to_string()));
}
