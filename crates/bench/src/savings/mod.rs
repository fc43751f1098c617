//! `skipfill bench savings`: what the cache saves on the user's own files, and that it changes no answer.

mod agent;
mod report;
mod typist;
mod workload;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use skipfill_engine::EngineBuilder;

use crate::client::Answer;
use crate::report::Series;
use crate::subject::{Hosted, NAME};
use crate::turns::{settle, turns};
use crate::{Client, Progress, Report, Subject};
pub use workload::Workload;
use workload::{Material, Script};

/// What to run.
#[derive(Clone, Debug)]
pub struct Settings {
    /// One at least.
    pub workloads: Vec<Workload>,
    /// The folder whose source files are typed in and asked about.
    pub repo: PathBuf,
    /// Recorded typing to replay, in place of simulated typing.
    pub trace: Option<PathBuf>,
    /// Requests to leave out at the trace's start.
    pub skip: usize,
    /// Requests in the typing workload. One at least.
    pub keystrokes: usize,
    /// Each workload runs with each of these. With none, it runs with the engine's default.
    pub block_sizes: Vec<usize>,
}

impl Default for Settings {
    fn default() -> Self {
        let (workloads, repo) = (Workload::ALL.into(), ".".into());
        Self { workloads, repo, trace: None, skip: 0, keystrokes: 60, block_sizes: Vec::new() }
    }
}

struct Source {
    path: String,
    text: String,
}

/// One workload's answers from one server, in one setting.
struct Pass {
    name: String,
    series: Series,
    answers: Vec<Answer>,
}

/// Runs each workload with the cache off and on, and on each of `peers`. It fails if the cache changes an answer.
///
/// Each engine has a temporary cache folder of its own, which is gone when this returns.
pub fn run(subject: &Subject, peers: &[Client], settings: &Settings, progress: Progress) -> Result<Report> {
    progress("reading the files")?;
    let material = Material::read(settings)?;
    let mut block_sizes: Vec<_> = settings.block_sizes.iter().copied().map(Some).collect();
    if block_sizes.is_empty() {
        block_sizes.push(None);
    }
    let bench = Bench { subject, progress };

    progress("loading")?;
    // A wrong size is refused now, not after minutes of work.
    block_sizes[1..].iter().try_for_each(|&size| bench.builder(size).build().map(drop))?;
    let (mut scripts, mut notes, engine) = (Vec::new(), Vec::new(), bench.builder(block_sizes[0]).build()?);
    for &workload in &settings.workloads {
        if workload == Workload::Typing || engine.chat_template().is_some() {
            scripts.push((workload, material.script(workload, &engine)?));
        } else {
            notes.push(format!("The {workload} workload is left out: the model has no chat template."));
        }
    }
    ensure!(!scripts.is_empty(), "the model has no chat template, so it can only run the typing workload");
    let setup = subject.setup(&engine, peers);
    drop(engine);

    let mut results = Vec::new();
    for (workload, script) in scripts {
        // A peer is skipped, since this program cannot restart it.
        let peers = peers.iter().zip(&setup.against).filter(|_| workload != Workload::Restart);
        let peers: Vec<_> = peers.map(|(client, peer)| (client.clone(), peer.name.clone())).collect();
        results.push((workload, bench.workload(workload, &script, &block_sizes, peers)?));
    }
    Ok(report::make(setup, &results, notes))
}

struct Bench<'a> {
    subject: &'a Subject,
    progress: Progress<'a>,
}

impl Bench<'_> {
    fn builder(&self, block_size: Option<usize>) -> EngineBuilder {
        block_size.into_iter().fold(self.subject.builder(), |builder, size| builder.block_size(size))
    }

    /// The passes: the cache off, the cache on with each block size, and the peers.
    fn workload(
        &self,
        workload: Workload,
        script: &Script,
        block_sizes: &[Option<usize>],
        peers: Vec<(Client, String)>,
    ) -> Result<Vec<Pass>> {
        let (clients, names): (Vec<_>, Vec<_>) = peers.into_iter().unzip();
        let pass = |name: String, series| Pass { name, series, answers: Vec::new() };
        let on =
            |size: &Option<usize>| size.map_or(format!("{NAME}, cache on"), |size| format!("{NAME}, blocks of {size}"));
        let mut off = pass(format!("{NAME}, cache off"), Series::Off);
        let mut ours: Vec<_> = block_sizes.iter().map(|size| pass(on(size), Series::Ours)).collect();
        let mut theirs: Vec<_> =
            names.into_iter().zip(0..).map(|(name, index)| pass(name, Series::Peer(index))).collect();
        for (index, (&size, on)) in block_sizes.iter().zip(&mut ours).enumerate() {
            let folder = tempfile::Builder::new().prefix("skipfill-bench-").tempdir()?;
            let start = || Hosted::start(self.builder(size).cache_dir(folder.path()));
            (self.progress)(&format!("{workload}: loading"))?;
            let mut hosted = start()?;
            if !script.before_restart.is_empty() {
                for ask in &script.before_restart {
                    (self.progress)(&format!("{workload}: filling the cache"))?;
                    hosted.client.stream(ask, 1, true)?;
                    hosted.client.wait_for_warm_ups()?;
                }
                // Closing waits for the disk.
                drop(hosted);
                hosted = start()?;
            }
            let mut players = vec![(&hosted.client, &mut *on)];
            if index == 0 {
                players.push((&hosted.client, &mut off));
                players.extend(clients.iter().zip(&mut theirs));
            }
            for request in 0..script.requests() {
                (self.progress)(&format!("{workload}: request {} of {}", request + 1, script.requests()))?;
                for turn in turns(players.len(), request) {
                    let (client, pass) = &mut players[turn];
                    settle(&clients);
                    let use_cache = pass.series != Series::Off;
                    pass.answers.push(client.stream(&script.next(&pass.answers), script.max_tokens, use_cache)?);
                    // A warm-up would slow down whoever comes next.
                    hosted.client.wait_for_warm_ups()?;
                }
            }
            check(workload, &off, on)?;
        }
        Ok([off].into_iter().chain(ours).chain(theirs).collect())
    }
}

fn check(workload: Workload, off: &Pass, on: &Pass) -> Result<()> {
    for ((cold, warm), number) in off.answers.iter().zip(&on.answers).zip(1..) {
        ensure!(cold.reused_tokens == Some(0), "request {number} of {workload} used the cache while it was off");
        let [expected, found] =
            [cold, warm].map(|answer| (&answer.text, answer.prompt_tokens, answer.generated_tokens));
        ensure!(
            expected == found,
            "the cache changed the answer to request {number} of {workload} ({}): {:?} became {:?}",
            on.name,
            cold.text,
            warm.text
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pass(answers: &[(&str, u64)]) -> Pass {
        let answer = |&(text, reused): &(&str, u64)| Answer {
            text: text.to_owned(),
            reused_tokens: Some(reused),
            ..Answer::default()
        };
        Pass { name: "on".to_owned(), series: Series::Ours, answers: answers.iter().map(answer).collect() }
    }

    #[test]
    fn a_changed_answer_or_a_cache_that_is_not_off_fails_the_run() {
        let problem = |off, on| check(Workload::Chat, &pass(off), &pass(on)).err().map(|error| error.to_string());
        assert_eq!(problem(&[("a", 0), ("b", 0)], &[("a", 0), ("b", 9)]), None);
        assert!(problem(&[("a", 0), ("b", 0)], &[("a", 0), ("c", 9)]).unwrap().contains("answer to request 2 of chat"));
        assert!(problem(&[("a", 1)], &[("a", 1)]).unwrap().contains("while it was off"));
    }
}
