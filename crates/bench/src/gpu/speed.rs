//! Times one model on the GPU, through the engine.

use std::ffi::OsStr;
use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};
use flume::RecvTimeoutError;
use serde_json::json;
use skipfill_engine::{Engine, Error, Request, Sampling};
use skipfill_models::Checkpoint;

use super::exactness::{run, same};
use super::{BLOCK_SIZE, Session, Settings, Status};
use crate::quantile;
use crate::report::{figure, percent, times};
use crate::speed::Noise;

pub(super) const OUT_OF_TIME: &str = "the time limit was reached";

/// A hybrid's RAM cache also has room for this many snapshots: all that the two prefixes take.
const SNAPSHOTS: u64 = 48;

impl Session<'_> {
    pub(super) fn time(&mut self, model: &OsStr, checkpoint: &Checkpoint) -> Result<()> {
        let (subject, deadline) = (&model.display().to_string(), self.deadline);
        (self.progress)(&format!("timing {subject}"))?;
        if Instant::now() >= deadline {
            self.skip(subject, "speed", OUT_OF_TIME);
            return Ok(());
        }
        // The GPU holds one prefix, with a token of prompt and one of reply, so each pushes the other out.
        let context = self.settings.prefix + 2;
        let room = self.cache_bytes(checkpoint, context)?;
        let ram = 2 * room + SNAPSHOTS * checkpoint.shape().state_bytes() as u64;
        let builder = self.builder(model).block_size(BLOCK_SIZE).context(context).cache_gpu(room).cache_ram(ram);
        let outcome = builder.build().map_err(Into::into).and_then(|engine| {
            let (ended, end) = flume::bounded::<()>(0);
            thread::scope(|scope| {
                scope.spawn(|| (end.recv_deadline(deadline) == Err(RecvTimeoutError::Timeout)).then(|| engine.close()));
                let _ended = ended;
                self.time_rows(subject, &engine, checkpoint.step_bytes())
            })
        });
        if let Err(error) = outcome {
            match error.downcast_ref() {
                Some(Error::Closed) => self.skip(subject, "speed", OUT_OF_TIME),
                Some(Error::NoGpu(_) | Error::InvalidSetting(_)) => self.skip(subject, "speed", error),
                _ => self.add_check(subject, "speed", Err(error)),
            }
        }
        Ok(())
    }

    fn time_rows(&mut self, subject: &str, engine: &Engine, step_bytes: u64) -> Result<()> {
        let &Settings { prefill, decode, prefix, rounds, .. } = self.settings;
        let noise = Noise::new(engine);
        let request = |prompt: &[u32], tokens| {
            Request::tokens(prompt).sampling(Sampling::greedy()).max_tokens(tokens).ignore_end(true)
        };
        // The first round pays for whatever is done lazily, and is left out.
        let time = |prompt, tokens| {
            let round = |_| Ok(run(engine, request(&noise.tokens(prompt), tokens).use_cache(false))?.timings);
            Ok::<_, anyhow::Error>((0..=rounds).map(round).collect::<Result<Vec<_>>>()?.split_off(1))
        };

        let seconds = Vec::from_iter(time(1, decode)?.iter().map(|timings| timings.generation.as_secs_f64()));
        let rate = (decode - 1) as f64 / quantile(&seconds, 0.5);
        let share = rate * step_bytes as f64 / self.gpu.info().bandwidth as f64;
        let text = format!("{} tokens/s, {} of the rated bandwidth", figure(rate), percent(share));
        let figures = json!({ "tokens_per_second": rate, "share_of_bandwidth": share, "step_bytes": step_bytes, "seconds": seconds });
        self.add(subject, "decode", Status::Ok, text, figures);

        let seconds = Vec::from_iter(time(prefill, 1)?.iter().map(|timings| timings.first_token.as_secs_f64()));
        let rate = prefill as f64 / quantile(&seconds, 0.5);
        let figures = json!({ "tokens_per_second": rate, "seconds": seconds });
        self.add(subject, &format!("prefill {prefill}"), Status::Ok, format!("{} tokens/s", figure(rate)), figures);

        let prompts = [(); 2].map(|()| noise.tokens(prefix + 1));
        let ask = |which: usize| run(engine, request(&prompts[which], 1).logprobs(8));
        let (cold, mut seconds) = ([ask(0)?, ask(1)?], Vec::new());
        for which in (0..rounds).map(|round| round % 2) {
            let reply = ask(which)?;
            let is_restored = reply.cache.reused == prefix && reply.cache.gpu <= BLOCK_SIZE;
            ensure!(is_restored, "the prefix did not come back from RAM: {:?}", reply.cache);
            same(&reply, &cold[which])?;
            seconds.push(reply.timings.first_token.as_secs_f64());
        }
        // The first was computed into an empty cache, so its time holds no spilling.
        let (computing, restoring) = (cold[0].timings.first_token.as_secs_f64(), quantile(&seconds, 0.5));
        let [milliseconds, computed] = [restoring, computing].map(|seconds| figure(1000.0 * seconds));
        let sooner = times(computing / restoring);
        let text = format!("{milliseconds} ms, {sooner} sooner than computing it ({computed} ms), with the same reply");
        let figures =
            json!({ "times_sooner": computing / restoring, "computing_seconds": computing, "seconds": seconds });
        self.add(subject, &format!("{prefix} back from RAM"), Status::Ok, text, figures);
        Ok(())
    }
}
