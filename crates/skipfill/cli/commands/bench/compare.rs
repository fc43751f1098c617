//! What `bench speed` and `bench savings` share: the model, the other servers, and where the report goes.

use std::fs;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use skipfill::{ModelError, catalog, store};
use skipfill_bench::{Client, CpuOptions, Progress, Report, Subject};

use crate::flags::ComputeFlags;
use crate::{model, output, progress, report};

#[derive(Args)]
pub struct CompareFlags {
    /// Put the same work to the llama.cpp or OpenAI-style server at this address; may be repeated
    #[arg(long, value_name = "URL")]
    against: Vec<String>,
    /// The model to ask those servers for [default: the first that each lists]
    #[arg(long, value_name = "NAME", requires = "against")]
    against_model: Option<String>,
    /// Print JSON, with every timing
    #[arg(long)]
    json: bool,
    /// Also write one self-contained page of charts
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Also write that page's bar chart
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    #[command(flatten)]
    compute: ComputeFlags,
}

impl CompareFlags {
    pub fn run(&self, benchmark: impl FnOnce(&Subject, &[Client], Progress) -> Result<Report>) -> Result<()> {
        self.html.iter().chain(&self.svg).try_for_each(|path| check_place(path))?;
        let connect = |url: &String| Client::connect(url, self.against_model.as_deref());
        let peers = self.against.iter().map(connect).collect::<Result<Vec<_>>>()?;
        let subject = self.subject()?;
        let (spinner, interrupted) = (progress::waiting("starting"), watch_signals()?);
        let report = benchmark(&subject, &peers, &|doing| {
            ensure!(!interrupted.load(Ordering::SeqCst), "interrupted");
            spinner.set_message(output::one_line(doing));
            Ok(())
        })?;
        drop(spinner);

        let text = if self.json { format!("{:#}\n", report.json) } else { text(&report) };
        // Neither a closed pipe nor a full disk may cost the other's copy of a long run.
        let printed = output::print(&text);
        self.html.iter().try_for_each(|path| write(path, &report.html()))?;
        self.svg.iter().try_for_each(|path| write(path, &report.svg()))?;
        printed
    }

    fn subject(&self) -> Result<Subject> {
        let ComputeFlags { weights, device, threads, kernels, .. } = self.compute;
        ensure!(threads != Some(0), "the number of threads must be at least 1");
        let name = self.compute.name(catalog::DEFAULT_BASE);
        if let Err(ModelError::NotDownloaded { name }) = store::locate(name) {
            model::pull_to_run(&name, device, weights)?;
        }
        let cpu = CpuOptions { threads: threads.and_then(NonZeroUsize::new), kernels };
        Ok(Subject { model: name.to_owned(), weights, device, cpu })
    }
}

fn text(report: &Report) -> String {
    let lines = |lines: &[String]| report::table(lines.iter().map(|line| [line.clone()]));
    let table = report::titled(report.columns, report.rows.iter().cloned());
    format!("{}\n{table}\n{}", lines(std::slice::from_ref(&report.summary)), lines(&report.notes))
}

/// Finds the usual mistakes before the run, not after it.
fn check_place(path: &Path) -> Result<()> {
    let has_folder = std::path::absolute(path)?.parent().is_some_and(Path::is_dir);
    ensure!(has_folder && !path.is_dir(), "cannot write {}: name a file in a folder that exists", path.display());
    Ok(())
}

fn write(path: &Path, content: &str) -> Result<()> {
    fs::write(path, content).map_err(|error| anyhow!("cannot write {}: {error}", path.display()))
}

/// Has Ctrl-C and SIGTERM end the run after the request in progress, so that its temporary cache, which holds the
/// user's text, is removed. A second signal does not wait.
fn watch_signals() -> Result<Arc<AtomicBool>> {
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [signal_hook::consts::SIGINT, signal_hook::consts::SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, interrupted.clone())?;
        signal_hook::flag::register(signal, interrupted.clone())?;
    }
    Ok(interrupted)
}
