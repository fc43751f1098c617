//! `skipfill bench speed`: how fast a miss is, beside other servers and beside the machine's limit.

mod gauge;
mod report;
mod rows;

use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};
use rand::seq::IndexedRandom;
use skipfill_engine::Engine;
use skipfill_models::{Checkpoint, store};

use crate::client::Ask;
use crate::subject::Hosted;
use crate::turns::{settle, turns};
use crate::{Client, Progress, Report, Subject};
use gauge::Gauge;
use rows::{Model, Row};

/// Prompts keep to ids that nearly every vocabulary has, so that another server may run another model.
const HIGHEST_ID: usize = 32_000;
/// The prompt and the reply of a first request, which pays for whatever a server does lazily.
const WARM_UP: (usize, usize) = (64, 2);

/// The lengths of the rows, in tokens, and how often they are timed. None may be 0.
#[derive(Clone, Debug)]
pub struct Settings {
    /// A row for each of these prompts, with nothing cached.
    pub prefill: Vec<usize>,
    /// The cached prefix of the two rows that start from a long context.
    pub depth: usize,
    /// The new tokens that follow that prefix.
    pub extension: usize,
    /// What each request of the decode rows generates.
    pub decode: usize,
    /// Requests at once in the last row.
    pub streams: usize,
    /// Timings of each row on each server.
    pub rounds: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self { prefill: vec![512, 4096], depth: 4096, extension: 16, decode: 64, streams: 8, rounds: 5 }
    }
}

/// One row on one server.
#[derive(Clone, Default)]
struct Timings {
    seconds: Vec<f64>,
    /// The memory's rate right after each of our own timings, in bytes a second.
    bandwidths: Vec<f64>,
    /// The fewest tokens that the server said it reused.
    reused: Option<u64>,
}

/// Times each row on `subject` and on each of `peers`, taking turns.
pub fn run(subject: &Subject, peers: &[Client], settings: &Settings, progress: Progress) -> Result<Report> {
    let rows = Row::all(settings);
    let checkpoint = Checkpoint::open(&store::locate(&subject.model)?, subject.weights)?;
    check_lengths(&rows, checkpoint.context_length())?;
    progress("loading")?;
    let hosted = Hosted::start(subject.builder())?;
    check_lengths(&rows, hosted.engine().context_length())?;
    let model = Model { shape: checkpoint.shape().clone(), step_bytes: checkpoint.step_bytes() };
    let mut gauge = Gauge::new(hosted.engine(), subject.cpu, model.step_bytes)?;

    let servers: Vec<&Client> = [&hosted.client].into_iter().chain(peers).collect();
    let noise = Noise::new(hosted.engine());
    let deep_start = noise.tokens(settings.depth);
    for server in &servers {
        server.complete(&Ask::Tokens(noise.tokens(WARM_UP.0.min(settings.depth))), WARM_UP.1)?;
    }
    let mut timings = vec![vec![Timings::default(); servers.len()]; rows.len()];
    for round in 0..settings.rounds {
        settle(peers);
        gauge.measure();
        for (row, timings) in rows.iter().zip(&mut timings) {
            let cached = &deep_start[..row.cached];
            let asks: Vec<_> =
                (0..row.streams).map(|_| Ask::Tokens([cached, &noise.tokens(row.new)].concat())).collect();
            for index in turns(servers.len(), round) {
                progress(&format!(
                    "round {} of {}: {}, {}",
                    round + 1,
                    settings.rounds,
                    row.name,
                    servers[index].name
                ))?;
                settle(peers);
                // The prefix is sent before each timing, since a server may have evicted it.
                if !cached.is_empty() {
                    servers[index].complete(&Ask::Tokens(cached.to_vec()), 1)?;
                }
                timings[index].add(servers[index], &asks, row.generated)?;
                if index == 0 {
                    timings[index].bandwidths.push(gauge.bandwidth_now());
                }
            }
        }
    }
    settle(peers);
    let limits = gauge.measure();
    Ok(report::make(subject.setup(hosted.engine(), peers), &model, limits, rows.into_iter().zip(timings)))
}

fn check_lengths(rows: &[Row], context: usize) -> Result<()> {
    for Row { name, cached, new, generated, .. } in rows {
        let length = cached.saturating_add(*new).saturating_add(*generated);
        ensure!(length <= context, "the row \"{name}\" takes {length} tokens, and the context holds {context}");
    }
    Ok(())
}

impl Timings {
    /// Sends all of `asks` at once, and notes the time until the last reply.
    fn add(&mut self, server: &Client, asks: &[Ask], tokens: usize) -> Result<()> {
        let start = Instant::now();
        let answers = thread::scope(|scope| {
            let send = |ask| thread::Builder::new().spawn_scoped(scope, move || server.complete(ask, tokens));
            let requests = asks.iter().map(send).collect::<Result<Vec<_>, _>>()?;
            requests.into_iter().map(|request| request.join().expect("no request panics")).collect::<Result<Vec<_>>>()
        })?;
        self.seconds.push(start.elapsed().as_secs_f64());
        self.reused = answers.iter().filter_map(|answer| answer.reused_tokens).chain(self.reused).min();
        Ok(())
    }
}

/// Prompts that no server has seen. They differ from run to run, since a peer outlives a run.
pub(crate) struct Noise(Vec<u32>);

impl Noise {
    pub fn new(engine: &Engine) -> Self {
        let tokenizer = engine.tokenizer();
        Self((0..tokenizer.vocabulary_size().min(HIGHEST_ID) as u32).filter(|&id| !tokenizer.is_control(id)).collect())
    }

    pub fn tokens(&self, count: usize) -> Vec<u32> {
        (0..count).filter_map(|_| self.0.choose(&mut rand::rng()).copied()).collect()
    }
}
