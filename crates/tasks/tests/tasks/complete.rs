use std::fs;
use std::path::Path;
use std::time::Duration;

use skipfill_engine::{Finish, Request, Sampling};
use skipfill_tasks::{Caller, Completer, Cursor, Ending, Error, File, Fill, Stops};

use crate::{MAIN, Project, SHAPES};

fn prompt(completer: &Completer, fill: &Fill) -> String {
    completer.engine().tokenizer().decode(&completer.prepare(fill).unwrap().prompt().tokens)
}

fn drawn(seed: u64) -> Sampling {
    Sampling { temperature: 5.0, seed: Some(seed), ..Sampling::greedy() }
}

#[test]
fn the_first_tokens_spell_the_healed_text_which_is_no_part_of_the_suggestion() {
    let completer = Completer::new(Project::new().engine());
    let fill = Fill { max_tokens: 4, ..Fill::new(Cursor::between("x = ab", "")) };
    assert_eq!(prompt(&completer, &fill), "<|fim_prefix|><|fim_suffix|><|fim_middle|>x =");
    let reply = completer.complete(&fill).unwrap().finish().unwrap();
    assert_eq!((&reply.tokens[..3], reply.tokens.len(), reply.finish), (&[32, 97, 98][..], 7, Finish::Length));
    assert_eq!(reply.text, completer.engine().tokenizer().decode(&reply.tokens[3..]));
}

#[test]
fn held_back_text_goes_with_the_last_piece_and_a_stop_ends_the_tokens() {
    let completer = Completer::new(Project::new().engine());
    let run = |stop: &str| {
        let stops = Stops { strings: vec![stop.to_owned()], indent: None };
        let fill = Fill { max_tokens: 12, stops, ..Fill::new(Cursor::between("x = ab", "")) };
        let mut completion = completer.complete(&fill).unwrap();
        let pieces: Vec<_> = completion.by_ref().map(Result::unwrap).collect();
        let reply = completion.finish().unwrap();
        assert_eq!(pieces.iter().map(|piece| piece.text.as_str()).collect::<String>(), reply.text);
        assert_eq!(Vec::from_iter(pieces.iter().map(|piece| piece.token)), reply.tokens);
        reply
    };
    let whole = run("never written");
    // All of the text may begin this stop string, so all of it is held back.
    assert_eq!(run(&format!("{} and more", whole.text)).text, whole.text);
    assert_eq!(run(" ab").text, whole.text);

    let (at, stop) = whole.text.char_indices().find(|(_, character)| character.is_ascii()).unwrap();
    let stopped = run(&stop.to_string());
    assert_eq!((stopped.text.as_str(), stopped.finish), (&whole.text[..at], Finish::Stop(stop.to_string())));
    assert_eq!((stopped.tokens.last(), whole.tokens.starts_with(&stopped.tokens)), (Some(&u32::from(stop)), true));
}

#[test]
fn past_its_time_limit_a_suggestion_ends_with_its_line() {
    let completer = Completer::new(Project::new().engine());
    let run = |seed, time_limit| {
        let fill =
            Fill { sampling: drawn(seed), time_limit, max_tokens: 64, ..Fill::new(Cursor::between("x = 1", "")) };
        let mut completion = completer.complete(&fill).unwrap();
        let text: String = completion.by_ref().map(|piece| piece.unwrap().text).collect();
        (text, completion.ending().cloned())
    };
    let has_lines = |text: &str| text.trim().contains('\n');
    let (seed, whole) = (0..100).map(|seed| (seed, run(seed, None).0)).find(|(_, text)| has_lines(text)).unwrap();
    assert_eq!(run(seed, Some(Duration::from_secs(3600))).0, whole);
    assert_eq!(run(seed, Some(Duration::ZERO)), (whole.lines().next().unwrap().to_owned(), Some(Ending::Line)));
}

#[test]
fn a_file_is_found_by_its_text_and_only_a_granted_caller_sees_its_imports() {
    let project = Project::new();
    let completer = project.completer();
    let chunks = [File { path: "built.py", text: "ignored = 1" }, File { path: "shapes.py", text: SHAPES }];
    let fill = Fill { chunks: &chunks, ..Fill::new(Cursor::at(MAIN, 2, 1).unwrap()) };
    assert!(
        prompt(&completer, &fill).starts_with(&format!("==> shapes.py <==\n{SHAPES}==> main.py <==\n<|fim_prefix|>"))
    );

    let fill = Fill { chunks: &[], caller: Caller { hide_repo: true, ..Caller::default() }, ..fill };
    assert!(prompt(&completer, &fill).starts_with("<|fim_prefix|>"));
}

#[test]
fn an_editor_on_another_project_is_shown_nothing_of_the_repository() {
    let project = Project::new();
    fs::write(project.path("billing.py"), "invoice_total = invoice_net + invoice_tax\n").unwrap();
    let completer = project.completer();
    let (alike, elsewhere) = ("print(invoice_net, invoice_tax, invoice_total)\n", project.path("../blog/main.py"));
    for (text, path) in [alike, ""].into_iter().flat_map(|text| [(text, None), (text, Some(&*elsewhere))]) {
        assert!(prompt(&completer, &Fill::new(Cursor::between(MAIN, ""))).contains(SHAPES));
        let fill = Fill { path, ..Fill::new(Cursor::between(text, "")) };
        assert_eq!(prompt(&completer, &fill), prompt(&Completer::new(completer.engine().clone()), &fill));
    }
    let inside = Fill { path: Some(Path::new("new.py")), ..Fill::new(Cursor::between(alike, "")) };
    assert!(prompt(&completer, &inside).contains("==> billing.py"));
}

#[test]
fn callers_share_neither_blocks_nor_rings() {
    let completer = Completer::new(Project::new().engine());
    let chunks = ["first chunk", "second chunk", "third chunk", "fourth chunk"].map(|text| File { path: "a", text });
    let fill = |chunks, namespace: Option<&str>, salt: &str| Fill {
        chunks,
        caller: Caller { namespace: namespace.map(str::to_owned), salt: salt.to_owned(), hide_repo: false },
        max_tokens: 1,
        ..Fill::new(Cursor::between("x", ""))
    };
    let reused = |fill: &Fill| completer.complete(fill).unwrap().finish().unwrap().cache.reused;
    assert_eq!(reused(&fill(&chunks[..3], Some("team"), "one")), 0);
    for (namespace, salt) in [(Some("team"), "two"), (Some("teamone"), ""), (None, "one")] {
        let other = fill(&chunks[1..], namespace, salt);
        assert_eq!((prompt(&completer, &other).contains("first"), reused(&other)), (false, 0));
    }
    let same = fill(&chunks[1..], Some("team"), "one");
    assert!(prompt(&completer, &same).contains("first") && reused(&same) > 60);
}

#[test]
fn one_prompt_starts_several_choices() {
    let completer = Completer::new(Project::new().engine());
    let fill = Fill { path: Some(Path::new("a.py")), max_tokens: 8, ..Fill::new(Cursor::between("x = ", "\n")) };
    let prepared = completer.prepare(&fill).unwrap();
    let choice = |index| {
        let request = |prompt| Request::prompt(prompt).sampling(drawn(1)).choice(index);
        prepared.start(request).unwrap().finish().unwrap().tokens
    };
    assert_eq!(choice(0), choice(0));
    assert_ne!(choice(0), choice(1));
}

#[test]
fn too_much_text_and_too_many_stop_strings_are_bad_requests() {
    let completer = Completer::new(Project::new().engine());
    let (long, huge) = ("1".repeat(5000), "1".repeat(5_000_000));
    let (long, huge) = ([File { path: "a", text: &long }], [File { path: "a", text: &huge }]);
    let fill = Fill::new(Cursor::between("x", ""));
    let stops = Stops { strings: vec![String::from("x"); 257], indent: None };
    for fill in [Fill { chunks: &long, ..fill.clone() }, Fill { chunks: &huge, ..fill.clone() }, Fill { stops, ..fill }]
    {
        assert!(matches!(completer.complete(&fill), Err(Error::Engine(error)) if error.is_bad_request()));
    }
}

#[test]
fn a_chunk_is_not_retained_once_its_file_is_ignored() {
    let chunks = ["first.txt", "b.txt", "c.txt", "d.txt"].map(|path| File { path, text: path });
    let fill = |chunks| Fill { chunks, ..Fill::new(Cursor::between("x", "")) };
    for sent in [&chunks[..], &chunks[1..]] {
        let project = Project::new();
        let completer = project.completer();
        assert!([&chunks[..], sent].iter().all(|sent| prompt(&completer, &fill(sent)).contains("first")));
        fs::write(project.path(".gitignore"), "first.txt\n").unwrap();
        completer.repo().unwrap().refresh();
        assert!(!prompt(&completer, &fill(sent)).contains("first"));
    }
}
