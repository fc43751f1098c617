//! What users wrote for version 0.1.0, from its manual. Only the paths differ. `crates/cache/tests/format-1` is its
//! cache folder.

use std::error::Error;
use std::fs;

use skipfill_models::synthetic::Spec;

use crate::harness::{Home, Outcome, Serving};
use crate::several_models::{CHAT, answerer, listed};

const CONFIGURATION: &str = r#"
threads = 4
cache-dir = "~/scratch/skipfill"
no-answer-cache = true

[serve]
model = "qwen2.5-coder-1.5b-base"
allow-host = ["desk.local", "desk"]
alias = "coder"

[chat]
system = "Answer in one sentence."
"#;

const TEMPLATE: &str = r#"
version = 1
description = "Names the errors that a file can return"
stale_after = "30d"
system = "You list every error that the code can return."
user = """
{{ files }}

List the errors. {{ prompt }}"""

[sampling]
temperature = 0
"#;

#[test]
fn its_configuration_file_serves_the_same_models() {
    let home = Home::new();
    for name in ["qwen2.5-coder-1.5b-base", "qwen2.5-coder-1.5b"] {
        home.download(name, &Spec::tiny());
    }
    let serve = |configuration: &str, flags: &str| {
        home.write("config.toml", configuration);
        let mut command = home.command("serve --port 0", &Vec::from_iter(flags.split_whitespace()));
        Serving::start(command.env("SKIPFILL_CONFIG", home.path("config.toml")))
    };
    let server = serve(CONFIGURATION, "");
    assert_eq!(["/infill", CHAT].map(|path| answerer(server.client, path, "coder")), ["coder", "qwen2.5-coder-1.5b"]);
    assert_eq!(server.client.send("GET", "/health", &[("Host", "desk")], "").status, 200);

    // A typed model replaces the file's, as it did before the flag could be repeated.
    for configuration in ["model = 'qwen2.5-coder-1.5b'", "[serve]\nmodel = ['qwen2.5-coder-1.5b', '~/tiny']"] {
        let [configured, typed] = ["", "--model tiny"].map(|flags| serve(configuration, flags));
        assert_eq!(listed(configured.client).len(), 1 + configuration.matches(',').count());
        assert_eq!(listed(typed.client), ["tiny"]);
    }
}

#[test]
fn its_template_gives_the_same_prompt() {
    let home = Home::new();
    home.write("errors.toml", TEMPLATE);
    home.write("lib.rs", "fn f() {}\n");
    let mut command = home.command("context -m tiny --template errors.toml lib.rs --prompt", &["Be brief."]);
    assert_eq!(
        Outcome::of(command.spawn().unwrap()).succeeds(),
        "<|im_start|>system\nYou list every error that the code can return.<|im_end|>\n\
         <|im_start|>user\nlib.rs\n```\nfn f() {}\n```\n\nList the errors. Be brief.<|im_end|>\n<|im_start|>assistant\n"
    );
}

#[test]
fn its_library_examples_run() -> Result<(), Box<dyn Error>> {
    use skipfill::{Completer, Cursor, Editor, Engine, Fill, Grammar, Message, Repo, Request, Sampling, shared};

    let home = Home::new();
    let (model, project) = (home.path("model.gguf"), home.path("my-project"));
    Spec::tiny().write(&model)?;
    let engine = Engine::builder(&model).build()?;
    let mut reused = Vec::new();
    for prompt in ["def fibonacci(n):", "def fibonacci(n): # recursive"] {
        let reply = engine.generate(Request::text(prompt).max_tokens(32))?.finish()?;
        reused.push((reply.cache.reused >= 17, reply.cache.prompt));
    }
    assert_eq!(reused, [(false, 17), (true, 29)]);

    let chat = || Request::chat([Message::user("What is a trie?")]).sampling(Sampling::greedy());
    let mut printed = String::new();
    for piece in engine.generate(chat())? {
        printed += &piece?.text;
    }
    assert_eq!(printed, engine.generate(chat())?.finish()?.text);

    let schema = serde_json::json!({ "type": "array", "items": { "type": "integer" }, "maxItems": 5 });
    let request = Request::chat([Message::user("List some primes.")]).grammar(Grammar::json_schema(schema));
    assert!(engine.generate(request)?.finish()?.text.trim_start().starts_with('['));
    engine.generate(Request::text("fn main() {\n   ").spell_first(" pri"))?.finish()?;

    fs::create_dir_all(project.join("src"))?;
    fs::write(project.join("src/main.rs"), "fn main() {\n}\n")?;
    fs::write(project.join("src/config.rs"), "pub struct Config;\n")?;
    let completer = Completer::with_repo(engine, Repo::watch(&project)?, None);
    let fill = Fill {
        path: Some("src/main.rs".as_ref()),
        editor: Editor { open: vec!["src/config.rs".into()], edited: vec![] },
        ..Fill::new(Cursor::between("fn main() {\n    let config = Con", "\n}\n"))
    };
    completer.complete(&fill)?.finish()?;
    assert_eq!(Vec::from_iter(completer.prepare(&fill)?.chosen_paths()), ["src/config.rs"]);

    let (folder, key) = (home.path("store"), "0".repeat(64));
    fs::create_dir(&folder)?;
    let store = shared::Store::open(&format!("file://{}", folder.display()), key.parse()?, shared::Access::default())?;
    Engine::builder(model).shared_cache(store).build()?;
    Ok(())
}
