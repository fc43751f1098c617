use skipfill_context::Template;
use skipfill_engine::Engine;
use skipfill_tasks::Batch;

use crate::Project;

#[test]
fn a_batch_keeps_within_the_engines_queue() {
    let project = Project::new();
    let engine = Engine::builder(project.0.path().join("tiny")).threads(1).queue_limit(1).build().unwrap();
    let template = &Template::find("explain", None).unwrap();
    let (commit, validators, max_tokens) = (None, &[], Some(2));
    let batch = Batch { engine: &engine, template, words: "", commit, validators, max_tokens, refresh: false };
    let paths = ["main.py", "shapes.py", ".gitignore"].map(|name| project.path(name));
    let answered: Vec<_> = batch.run(&paths).map(|(path, answer)| answer.map(|_| path).unwrap()).collect();
    assert_eq!(answered, paths);
}
