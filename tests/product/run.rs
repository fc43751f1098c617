//! `skipfill run`

use std::fs;
use std::io::{BufRead, BufReader, Write};

use skipfill::{Message, Request, Sampling};

use crate::harness::{Home, Outcome, printed};

/// [`GREEDY`](crate::harness::GREEDY), with every run cold.
const COLD: &str = "-m tiny -t 1 --temperature 0 -n 16 --no-disk-cache";

/// The run had exactly this request's prompt.
#[track_caller]
fn assert_asked(home: &Home, outcome: &Outcome, request: Request) {
    let expected = home.greedy(request);
    assert_eq!(outcome.succeeds(), printed(&expected.text));
    assert_eq!(outcome.token_counts(), [(0, expected.cache.prompt)]);
}

fn question(text: &str) -> Request {
    Request::chat([Message::user(text)])
}

#[test]
fn the_answer_goes_to_stdout_and_two_lines_to_stderr() {
    let home = Home::new();
    let outcome = home.run(&format!("run {COLD} Why not"), &["--system", "Be brief."]);
    assert_asked(&home, &outcome, Request::chat([Message::system("Be brief."), Message::user("Why not")]));
    let [device, cost] = outcome.stderr.lines().collect::<Vec<_>>()[..] else { panic!("{outcome:?}") };
    assert!(device.starts_with(&format!("tiny on {}, context 2048 (", home.engine().description())), "{device}");
    assert!(cost.contains("first token in ") && cost.contains("tokens/s"), "{cost}");
}

#[test]
fn files_then_stdin_come_before_the_question() {
    let home = Home::new();
    home.write("a b.md", "```\ncode\n```\n");
    home.write("c.txt", "last line");
    let outcome = home.pipe("piped\n", &format!("run {COLD} Why?"), &["--file", "a b.md", "-f", "c.txt"]);
    let expected = "a b.md\n````\n```\ncode\n```\n````\n\nc.txt\n```\nlast line\n```\n\npiped\n\nWhy?";
    assert_asked(&home, &outcome, question(expected));
    assert_asked(&home, &home.pipe("Why?\n", &format!("run {COLD}"), &[]), question("Why?"));
}

#[test]
fn a_file_gives_the_same_prompt_however_it_was_saved() {
    let home = Home::new();
    let windows = "\u{feff}café\r\nbar\r\n";
    let utf16 = |bytes: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(bytes).collect::<Vec<u8>>();
    for bytes in ["café\nbar".into(), windows.into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
        home.write("f", bytes);
        assert_asked(
            &home,
            &home.run(&format!("run {COLD} -f f Why?"), &[]),
            question("f\n```\ncafé\nbar\n```\n\nWhy?"),
        );
    }
}

#[test]
fn only_a_raw_prompt_spells_markers() {
    let home = Home::new();
    let (marker, spelled) = ("<|im_start|>", || b"<|im_start|>".map(u32::from).to_vec());
    let id = home.engine().tokenizer().marker(marker).unwrap();
    home.write("f", marker);
    let raw = format!("run {COLD} --raw");
    assert_asked(&home, &home.pipe(marker, &raw, &[]), Request::tokens([id]));
    assert_asked(&home, &home.run(&raw, &["-f", "f"]), Request::tokens(spelled()));
    let expected = Request::tokens([spelled(), spelled(), vec![id]].concat());
    assert_asked(&home, &home.pipe(marker, &raw, &["-f", "f", marker]), expected);

    let chat = || home.run(&format!("run {COLD} -f f"), &[]).token_counts();
    let with_marker_text = chat();
    home.write("f", "x".repeat(marker.len()));
    assert_eq!((with_marker_text.len(), &with_marker_text), (1, &chat()));
}

#[test]
fn a_slow_pipe_is_waited_for_with_a_note() {
    let home = Home::new();
    let mut child = home.command(&format!("run {COLD} Why?"), &[]).spawn().unwrap();
    let mut stderr = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(stderr.any(|line| line.contains("waiting for stdin") && line.contains("to skip it")));
    child.stdin.take().unwrap().write_all(b"late").unwrap();
    let outcome = Outcome { stderr: stderr.collect(), ..Outcome::of(child) };
    assert_asked(&home, &outcome, question("late\n\nWhy?"));
}

#[test]
fn all_files_after_the_flag_are_read_and_the_words_after_them_are_the_question() {
    let home = Home::new();
    ["a.py", "b c.py", "Makefile"].iter().for_each(|name| home.write(name, "x"));
    fs::create_dir(home.path("test")).unwrap();
    let cases: [(&[&str], &[&str], &str); 7] = [
        (
            &["--file", "a.py", "b c.py", "Makefile", "what do these do?"],
            &["a.py", "b c.py", "Makefile"],
            "what do these do?",
        ),
        (&["-f", "a.py", "Makefile", "compare", "with", "a.py"], &["a.py", "Makefile"], "compare with a.py"),
        (&["Why?", "-f", "a.py", "Makefile"], &["a.py", "Makefile"], "Why?"),
        (&["-f", "a.py", "test", "this"], &["a.py"], "test this"),
        (&["-f", "a.py", "explain", "the loop"], &["a.py"], "explain the loop"),
        (&["-f", "a.py", "os.path", "why?"], &["a.py"], "os.path why?"),
        (&["-f", "a.py", "--", "Makefile", "too?"], &["a.py"], "Makefile too?"),
    ];
    for (arguments, files, asked) in cases {
        let files: String = files.iter().map(|name| format!("{name}\n```\nx\n```\n\n")).collect();
        assert_asked(&home, &home.run(&format!("run {COLD}"), arguments), question(&(files + asked)));
    }
    for (unreadable, cause) in [("mistyped.py", "cannot read"), ("test", "no files to work through")] {
        home.run("run -m tiny -f a.py", &[unreadable, "what is it?"]).fails(&[cause, unreadable]);
    }
}

#[test]
fn the_sampling_flags_reach_the_engine() {
    let home = Home::new();
    let sampling = Sampling {
        temperature: 1.5,
        top_k: 30,
        top_p: 0.9,
        min_p: 0.1,
        repeat_penalty: 1.2,
        presence_penalty: -0.5,
        frequency_penalty: 0.25,
        penalty_window: 9,
        infill: false,
        seed: Some(3),
    };
    let request = Request::text("Hello").sampling(sampling).max_tokens(100);
    let text = home.engine().generate(request).unwrap().finish().unwrap().text;
    let words = "run -m tiny -t 1 --raw Hello -n 100 --temperature 1.5 --top-k 30 --top-p 0.9 --min-p 0.1 --seed 3 \
        --repeat-penalty 1.2 --presence-penalty -0.5 --frequency-penalty 0.25 --penalty-window 9";
    assert_eq!(home.run(words, &[]).succeeds(), printed(&text));

    let stop = text.matches(|letter: char| letter.is_ascii_graphic()).nth(3).unwrap();
    let outcome = home.run(words, &["--stop", "--absent--", "--stop", stop]);
    assert_eq!(outcome.succeeds(), printed(text.split_once(stop).unwrap().0));
}

#[test]
fn the_model_flags_reach_the_engine() {
    let home = Home::new();
    let run =
        |flags: &str| home.run(&format!("run -m tiny --raw --temperature 0 --no-answer-cache Hello {flags}"), &[]);
    let expected = run("-t 1 -n 64");
    assert_eq!(run("-t 2 -n 64 --block-size 16 --cache-ram 10MB").succeeds(), expected.succeeds());
    assert_ne!(run("-t 1 -n 64 --weights q4_0").succeeds(), expected.succeeds());
    let portable = skipfill::Engine::builder(home.path("tiny")).threads(2).kernels("portable".parse().unwrap());
    let stderr = run("-t 2 -c 6 --kernels portable").stderr;
    assert!(
        stderr.starts_with(&format!("tiny on {}, context 6\n", portable.build().unwrap().description())),
        "{stderr}"
    );
    assert!(stderr.ends_with("cut short by a full context\n"), "{stderr}");
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let home = Home::new();
    let mut child = home.command(&format!("run {COLD}"), &[]).spawn().unwrap();
    drop(child.stdout.take());
    child.stdin.take().unwrap().write_all(b"Why?").unwrap();
    let outcome = Outcome::of(child);
    assert_eq!((outcome.status.code(), outcome.stderr.lines().count()), (Some(0), 1), "{outcome:?}");
}

#[test]
fn many_files_are_refused_before_all_are_read() {
    let home = Home::new();
    home.write("f", "a".repeat(6_000_000));
    home.run("run -m tiny -f f -f f -f f -f absent Why?", &[]).fails(&["together are over the limit of 16"]);
}

#[test]
fn secret_rules_hold_with_any_line_ends() {
    for (rules, is_written) in
        [("# None", true), ("# Ours\r\nbadge ACME-[0-9]+\r\n", false), ("# Ours\rbadge ACME-[0-9]+\r", false)]
    {
        let home = Home::new();
        home.write("rules", rules);
        home.run("run -m tiny -t 1 -n 1 --raw --secret-rules rules", &["ACME-123456 is mine"]).succeeds();
        assert_eq!(home.cache_holds("123456"), is_written, "{rules:?}");
    }
}
