//! `skipfill chat`

use skipfill::{Message, Request};

use crate::harness::{GREEDY, Home, Outcome, lines, printed};

#[test]
fn each_turn_follows_the_earlier_ones_and_reuses_them() {
    let home = Home::new();
    let opening = [Message::system("Be brief."), Message::user("One")];
    let first = home.greedy(Request::chat(opening.clone()));
    let second =
        home.greedy(Request::chat([opening, [Message::assistant(&first.text), Message::user("Two")]].concat()));

    let turns = "\u{feff}One\r\n\nTwo\n/clear\nOne\n/exit\nUnread\n";
    let outcome = home.pipe(turns, &format!("chat {GREEDY}"), &["--system", "Be brief."]);
    assert_eq!(outcome.succeeds(), [&first, &second, &first].map(|reply| printed(&reply.text)).concat());
    let [cold, (reused, computed), repeated] = outcome.token_counts()[..] else { panic!("{outcome:?}") };
    assert_eq!([cold, repeated], [(0, first.cache.prompt), (first.cache.prompt - 1, 1)]);
    assert!(reused >= first.cache.prompt && reused + computed == second.cache.prompt, "{outcome:?}");
}

#[test]
fn a_turn_that_is_too_long_is_left_out_and_the_chat_goes_on() {
    let home = Home::new();
    let chat = |turns: &str| home.pipe(turns, &format!("chat {GREEDY} --context 200"), &[]);
    let outcome = chat(&format!("One\n{}\nTwo", "a".repeat(300)));
    assert_eq!(outcome.stdout, chat("One\nTwo").succeeds());
    assert_eq!((outcome.token_counts().len(), outcome.status.code()), (2, Some(1)));
    assert!(outcome.stderr.contains("the context holds 200; this turn is left out"), "{outcome:?}");
}

#[test]
fn a_saved_conversation_resumes_with_its_model_and_from_the_disk_cache() {
    let home = Home::new();
    let chat = |turns: &str, flags: &[&str]| home.pipe(turns, &format!("chat {GREEDY}"), flags);
    let question = lines(20).replace('\n', " ");
    let first = chat(&format!("{question}\n/save work\n"), &[]);
    let resumed = home.pipe("Two\n/save\n", "chat -t 1 --temperature 0 -n 16 --resume work", &[]);
    assert!(resumed.token_counts()[0].0 >= 192, "{resumed:?}");
    assert_eq!(first.succeeds().to_owned() + resumed.succeeds(), chat(&format!("{question}\nTwo\n"), &[]).succeeds());

    for (command, cause) in [("/save work", "another conversation"), ("/save ../work", "needs a name")] {
        let refused = chat(command, &[]);
        assert!(refused.stderr.contains(cause) && !refused.status.success(), "{refused:?}");
    }
    chat("", &["--resume", "other"]).fails(&["other.json"]);
}

#[test]
fn files_go_with_the_next_turn_as_they_do_in_run() {
    let home = Home::new();
    home.write("a.txt", lines(3));
    let expected = home.run(&format!("run {GREEDY} --file a.txt Why?"), &[]);
    for (turns, flags) in [("/file a.txt\nWhy?", ""), ("Why?", "--file a.txt")] {
        let outcome = home.pipe(turns, &format!("chat {GREEDY} {flags}"), &[]);
        assert_eq!(outcome.succeeds(), expected.succeeds());
        assert_eq!(prompt_lengths(&outcome), prompt_lengths(&expected));
    }
}

fn prompt_lengths(outcome: &Outcome) -> Vec<usize> {
    outcome.token_counts().iter().map(|(reused, computed)| reused + computed).collect()
}

#[test]
fn commands_change_the_model_and_the_history_and_never_reach_the_model() {
    let home = Home::reciting("Quite so.");
    crate::checkpoint::write_checkpoint(&skipfill_models::synthetic::Spec::tiny(), &home.path("other"));
    let chat = |model: &str, turns: &str| home.pipe(turns, &format!("chat -m {model} -t 1 --temperature 0 -n 16"), &[]);
    let switched = chat("other", "/model missing.gguf\n/quit now\n/model tiny\n/usr/bin\n");
    assert_eq!(switched.stdout, "Quite so.\n");
    assert!(switched.stderr.contains("no command /quit") && switched.stderr.contains("2 of the turns"), "{switched:?}");

    let trimmed = prompt_lengths(&chat("tiny", "A long first turn\nTwo\n/trim\nThree\n"));
    assert_eq!(trimmed[2], prompt_lengths(&chat("tiny", "Two\nThree\n"))[1]);
}

#[cfg(target_os = "linux")]
#[test]
fn on_a_terminal_ctrl_c_stops_the_answer_and_the_chat_goes_on() {
    use std::io::{Read, Write};
    use std::process::{Command, Stdio};

    use skipfill_models::synthetic::Spec;

    let home = Home::with(&Spec { context_length: 1 << 20, ..Spec::tiny() });
    // The prompt `x` would take minutes to read.
    home.write("slow.toml", "version = 1\nuser = \"{{ prompt * 500000 if prompt == 'x' else prompt }}\"");
    let program = home.command("", &[]);
    let line = format!("exec {:?} chat {GREEDY} --template slow.toml", program.get_program());
    // util-linux's `script` gives it a terminal.
    let mut script = Command::new("script");
    script.args(["-qec", &line, "/dev/null"]).current_dir(home.path("")).env_clear().env("TERM", "xterm");
    script.envs(program.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let mut child = script.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut keyboard, mut screen) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
    let mut type_after = |awaited: &str, keys: &str| {
        let mut shown = Vec::new();
        while !shown.ends_with(awaited.as_bytes()) {
            assert_eq!(screen.by_ref().take(1).read_to_end(&mut shown).unwrap(), 1, "{}", shown.escape_ascii());
        }
        keyboard.write_all(keys.as_bytes()).unwrap();
    };
    type_after("> ", "/help\r");
    type_after("Ctrl-C stops an answer", "");
    type_after("> ", "x\r");
    type_after("reading the prompt", "\x03");
    type_after("> ", "y\r");
    type_after(" generated", "");
    // Two typed lines and a paste of two more make one turn.
    type_after("> ", "/clear\r");
    type_after("> ", "a\\\r");
    type_after(". ", "b\x1b[200~\rc\rd\x1b[201~\r");
    type_after(" generated", "");
    type_after("> ", "/save lines\r");
    type_after("--resume lines", "");
    let saved = std::fs::read_to_string(home.path(".local/share/skipfill/chats/lines.json")).unwrap();
    assert!(saved.contains(r#""a\nb\nc\nd""#), "{saved}");
    type_after("> ", "/exit\r");
    assert!(child.wait().unwrap().success());
}
