//! Tasks on a real engine: a generated model, and for what takes trained weights SmolLM2-135M-Instruct.

mod agent;
mod batch;
mod chat;
mod complete;
mod parser;
mod trained;
mod validate;
mod warm;
mod xml;

use std::fs;
use std::path::PathBuf;

use skipfill_engine::Engine;
use skipfill_models::synthetic::Spec;
use skipfill_tasks::{Completer, Repo};
use tempfile::TempDir;

const MAIN: &str = "from shapes import area\n\nprint(area(2))\n";
const SHAPES: &str = "def area(side):\n    return side * side\n";

/// A generated model, and a repository in which `main.py` imports `shapes.py`.
struct Project(TempDir);

impl Project {
    fn new() -> Self {
        let project = Self(tempfile::tempdir().unwrap());
        Spec { context_length: 4096, ..Spec::tiny() }.write(&project.0.path().join("tiny")).unwrap();
        fs::create_dir(project.path("")).unwrap();
        for (name, text) in [("main.py", MAIN), ("shapes.py", SHAPES), (".gitignore", "built.py\n")] {
            fs::write(project.path(name), text).unwrap();
        }
        project
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join("repo").join(name)
    }

    fn engine(&self) -> Engine {
        Engine::builder(self.0.path().join("tiny")).threads(1).answer_cache(false).build().unwrap()
    }

    fn completer(&self) -> Completer {
        Completer::with_repo(self.engine(), Repo::open(self.path("")).unwrap(), None)
    }
}
