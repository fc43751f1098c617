//! `launch`, with a shell script in each agent's place. The script shows what it was given, then waits for stdin.

use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command};
use std::thread;

use serde_json::{Value, json};
use skipfill_models::synthetic::Spec;

use crate::harness::{Home, Outcome, Serving, signal};
use crate::http::Client;

const SCRIPT: &str = r#"#!/bin/sh
trap 'exit 9' TERM
env
for word in "$@"; do printf 'word=%s\n' "$word"; done
[ -z "$QWEN_CODE_SYSTEM_SETTINGS_PATH" ] || printf 'file=%s\n' "$(cat "$QWEN_CODE_SYSTEM_SETTINGS_PATH")"
echo ready
read -r status
exit "${status:-0}"
"#;
const AGENTS: [&str; 4] = ["claude", "codex", "opencode", "qwen"];

fn home() -> Home {
    let home = Home::new();
    fs::create_dir(home.path("bin")).unwrap();
    // A file that this process had open for writing could be busy in a child that another test has just forked.
    home.write("agent.sh", SCRIPT);
    for agent in AGENTS {
        let copy = Command::new("install").arg(home.path("agent.sh")).arg(home.path("bin").join(agent)).status();
        assert!(copy.unwrap().success());
    }
    home
}

fn path(home: &Home) -> String {
    format!("{}:/usr/bin:/bin", home.path("bin").display())
}

fn launch(home: &Home, agent: &str, rest: &[&str]) -> Command {
    let mut command = home.command(&format!("launch {agent} -m tiny -t 1 --context 400"), rest);
    command.env("PATH", path(home));
    command
}

/// A script that is waiting for its exit status.
struct Started {
    child: Child,
    values: HashMap<String, String>,
    words: Vec<String>,
}

impl Started {
    fn new(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        let split = |line: String| line.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned()));
        let pairs: Vec<_> = lines.take_while(|line| line != "ready").filter_map(split).collect();
        assert!(!pairs.is_empty(), "{:?}", Outcome::of(child));
        let words = pairs.iter().filter(|(name, _)| name == "word").map(|(_, word)| word.clone()).collect();
        Self { child, values: pairs.into_iter().collect(), words }
    }

    fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.values[name]).unwrap()
    }

    fn exit(mut self, status: i32) -> Option<i32> {
        writeln!(self.child.stdin.take().unwrap(), "{status}").unwrap();
        self.child.wait().unwrap().code()
    }
}

fn url(server: &Serving) -> String {
    format!("http://{}", server.client.address)
}

#[test]
fn it_serves_the_model_for_as_long_as_the_agent_runs_and_ends_with_its_status() {
    let home = home();
    let mut command = launch(&home, "claude", &["--", "-p", "two words"]);
    let agent = Started::new(command.env("ANTHROPIC_API_KEY", "real").env("NO_PROXY", "example.com"));
    let names = ["ANTHROPIC_API_KEY", "ANTHROPIC_MODEL", "CLAUDE_CODE_MAX_CONTEXT_TOKENS", "no_proxy"];
    assert_eq!(names.map(|name| &agent.values[name]), ["", "tiny", "13400", "example.com,127.0.0.1,::1"]);
    assert_eq!(agent.words[2..], ["-p", "two words"]);

    // Ctrl-C is the agent's to handle.
    signal(&agent.child, "INT");
    let client = Client::new(agent.values["ANTHROPIC_BASE_URL"].strip_prefix("http://").unwrap().parse().unwrap());
    assert_eq!(client.send("GET", "/v1/models", &[], "").json()["data"][0]["max_model_len"], 400);
    assert_eq!(agent.exit(7), Some(7));
}

#[test]
fn claude_code_is_told_the_true_context_if_that_can_spare_its_margin() {
    let home = Home::with(&Spec { context_length: 49_152, ..Spec::tiny() });
    for (context, window) in [(32_768, 45_768), (49_152, 49_152)] {
        let printed = home.run(&format!("launch claude -m tiny -t 1 --context {context} --print"), &[]);
        assert!(
            printed.succeeds().contains(&format!("export CLAUDE_CODE_MAX_CONTEXT_TOKENS={window}\n")),
            "{printed:?}"
        );
    }
}

#[test]
fn sigterm_reaches_the_agent() {
    let home = home();
    let mut agent = Started::new(&mut launch(&home, "codex", &[]));
    let _open = agent.child.stdin.take();
    signal(&agent.child, "TERM");
    assert_eq!(agent.child.wait().unwrap().code(), Some(9));
}

#[test]
fn it_uses_a_running_server_only_if_that_has_the_model() {
    let home = home();
    let server = home.serve("--context 320 --alias a\"b");
    let record = home.path(&format!(".local/state/skipfill/servers/{}.json", server.client.address.port()));
    assert_eq!(fs::metadata(record).unwrap().permissions().mode() & 0o077, 0);
    let agent = Started::new(&mut launch(&home, "codex", &[]));
    let settings = agent.words.iter().skip(1).step_by(2).cloned().collect::<Vec<_>>().join("\n");
    let settings: toml::Table = settings.parse().unwrap();
    assert_eq!(settings["model_providers"]["skipfill"]["base_url"], format!("{}/v1", url(&server)).into());
    assert_eq!([&settings["model"], &settings["model_context_window"]], [&"a\"b".into(), &320.into()]);
    assert_eq!(settings["tool_output_token_limit"], 40.into());
    agent.exit(0);

    home.download("smollm2-135m", &skipfill_models::synthetic::Spec::tiny());
    let other = Started::new(home.command("launch claude -m smollm2-135m", &[]).env("PATH", path(&home)));
    assert_ne!(other.values["ANTHROPIC_BASE_URL"], url(&server));
    other.exit(0);
}

#[test]
fn a_server_that_would_store_the_prompts_otherwise_is_not_used() {
    let home = home();
    home.write("rules", "");
    let server = home.serve("");
    for flag in ["--no-disk-cache", "--namespace=mine", "--secret-rules=rules", "--cache-dir=other"] {
        let agent = Started::new(&mut launch(&home, "claude", &[flag]));
        assert_ne!(agent.values["ANTHROPIC_BASE_URL"], url(&server), "{flag}");
        agent.exit(0);
    }
}

#[test]
fn a_stranger_on_a_killed_servers_port_is_not_used() {
    let home = home();
    let address = home.serve("").client.address;
    let stranger = TcpListener::bind(address).unwrap();
    let asked = thread::spawn(move || {
        let (mut socket, mut request) = (stranger.accept().unwrap().0, [0; 11]);
        socket.read_exact(&mut request).unwrap();
        write!(socket, "HTTP/1.1 200 OK\r\nContent-Length: 64\r\n\r\n{}", "0".repeat(64)).unwrap();
        (request, socket)
    });
    let agent = Started::new(&mut launch(&home, "claude", &[]));
    assert_ne!(agent.values["ANTHROPIC_BASE_URL"], format!("http://{address}"));
    assert_eq!(&asked.join().unwrap().0, b"GET /proof/");
    agent.exit(0);
}

#[test]
fn settings_that_restrict_an_agent_are_kept() {
    let home = home();
    let theirs = r#"{"permission": {"bash": "deny"}, /* theirs */ "model": "cloud/large"}"#;
    let opencode = Started::new(launch(&home, "opencode", &[]).env("OPENCODE_CONFIG_CONTENT", theirs));
    let settings = opencode.json("OPENCODE_CONFIG_CONTENT");
    assert_eq!([&settings["permission"]["bash"], &settings["model"]], ["deny", "skipfill/tiny"]);
    opencode.exit(0);

    home.write("system.json", r#"{"permissions": {"deny": ["Bash"]}}"#);
    let qwen = Started::new(launch(&home, "qwen", &[]).env("QWEN_CODE_SYSTEM_SETTINGS_PATH", home.path("system.json")));
    assert_eq!(qwen.json("file")["permissions"], json!({ "deny": ["Bash"] }));
    assert_eq!(qwen.json("file")["modelProviders"]["openai"][0]["generationConfig"]["contextWindowSize"], 400);
    assert_eq!(home.path("system-defaults.json"), *qwen.values["QWEN_CODE_SYSTEM_DEFAULTS_PATH"]);
    qwen.exit(0);
}

#[test]
fn the_printed_commands_start_each_agent_as_launch_does() {
    let home = home();
    let _server = home.serve("--alias it's$(x)");
    for agent in AGENTS {
        let script = Outcome::from(launch(&home, agent, &["--print", "--", "a 'b'"]).output().unwrap());
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", script.succeeds()]).env_clear().env("PATH", path(&home)).env("TMPDIR", home.path(""));
        let printed = Started::new(shell.stdin(std::process::Stdio::piped()).stdout(std::process::Stdio::piped()));
        let launched = Started::new(&mut launch(&home, agent, &["--", "a 'b'"]));
        assert_eq!(printed.words, launched.words);
        for name in ["ANTHROPIC_MODEL", "OPENCODE_CONFIG_CONTENT", "OPENAI_BASE_URL", "NO_PROXY", "file"] {
            assert_eq!(printed.values.get(name), launched.values.get(name), "{agent}: {name}");
        }
        assert_eq!([printed.exit(0), launched.exit(0)], [Some(0); 2]);
    }
}

#[test]
fn a_missing_agent_is_reported_before_any_download() {
    Home::new().run("launch claude", &[]).fails(&["npm install --global @anthropic-ai/claude-code"]);
}
