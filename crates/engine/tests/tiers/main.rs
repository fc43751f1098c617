//! The disk, stored answers and miss reasons, as a library user meets them. A new engine stands for a new process.

mod answers;
mod disk;
mod durability;
mod hybrids;
mod misses;

use std::fs;
use std::path::PathBuf;

use skipfill_engine::{Engine, EngineBuilder, Miss, Reply, Request, Sampling};
use skipfill_models::synthetic::Spec;
use tempfile::TempDir;
use walkdir::WalkDir;

/// A checkpoint and a cache folder.
struct Machine(TempDir);

impl Machine {
    fn new() -> Self {
        Self::with(&Spec::tiny())
    }

    fn with(spec: &Spec) -> Self {
        let machine = Self(tempfile::tempdir().unwrap());
        spec.write(&machine.path("model")).unwrap();
        machine
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn ram_only(&self) -> EngineBuilder {
        Engine::builder(self.path("model"))
            .device(skipfill_engine::Device::Cpu)
            .threads(1)
            .cache_ram(10_000_000)
            .answer_cache(false)
    }

    fn builder(&self) -> EngineBuilder {
        self.ram_only().cache_dir(self.path("cache"))
    }

    /// Runs a request in an engine of its own.
    fn once(&self, request: Request) -> Reply {
        once(self.builder(), request)
    }

    fn files(&self) -> Vec<PathBuf> {
        let entries = WalkDir::new(self.path("cache")).sort_by_file_name().into_iter().map(Result::unwrap);
        entries.filter(|entry| entry.file_type().is_file()).map(|entry| entry.into_path()).collect()
    }

    fn block_files(&self) -> Vec<PathBuf> {
        self.files().into_iter().filter(|path| path.components().any(|part| part.as_os_str() == "blocks")).collect()
    }

    /// Whether any file or file name holds `text`, as bytes or as token ids.
    fn holds(&self, text: &str) -> bool {
        let ids: Vec<u8> = text.bytes().flat_map(|byte| u32::from(byte).to_le_bytes()).collect();
        self.files().iter().any(|path| {
            let content = [fs::read(path).unwrap(), path.to_str().unwrap().into()].concat();
            [text.as_bytes(), &ids].iter().any(|wanted| content.windows(wanted.len()).any(|found| found == *wanted))
        })
    }
}

fn run(engine: &Engine, request: Request) -> Reply {
    engine.generate(request).unwrap().finish().unwrap()
}

fn once(builder: EngineBuilder, request: Request) -> Reply {
    run(&builder.build().unwrap(), request)
}

/// Numbered lines, cut to `length` bytes. Each byte is one token.
fn lines(length: usize) -> String {
    (1..).flat_map(|line| format!("line {line:04}\n").into_bytes()).take(length).map(char::from).collect()
}

/// Greedy, with every log probability, so that equal replies mean equal logits.
fn exact(request: Request) -> Request {
    request.sampling(Sampling::greedy()).max_tokens(4).ignore_end(true).logprobs(usize::MAX)
}

fn ask(text: &str) -> Request {
    exact(Request::text(text))
}

#[track_caller]
fn assert_same(left: &Reply, right: &Reply) {
    assert_eq!((&left.text, &left.tokens, &left.finish), (&right.text, &right.tokens, &right.finish));
    assert!(left.logprobs == right.logprobs, "the logits differ");
}
