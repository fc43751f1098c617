//! The choice stands while a file is typed in, however the editor describes that file.

use std::path::Path;
use std::sync::Arc;

use skipfill_context::repo::{Current, Editor, Relation, Repo, Selection};

use crate::project::{Project, ROOMY, ask, at, budget, functions, open, paths, related};

const HEAD: &str = "import first\n";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Client {
    WholeFile,
    NamedWindow,
    NamelessWindow,
    /// A nameless window, from an editor that saves on each keystroke.
    Autosaving,
}

const CLIENTS: [Client; 4] = [Client::WholeFile, Client::NamedWindow, Client::NamelessWindow, Client::Autosaving];

fn body() -> String {
    functions("main", 30)
}

fn shop() -> Project {
    Project::new(&[
        ("main.py", &(HEAD.to_owned() + &body())),
        ("first.py", &functions("first", 3)),
        ("sec.py", &functions("sec", 3)),
        ("second.py", &functions("second", 3)),
        ("other.py", &format!("import second\n{}", functions("other", 30))),
    ])
}

/// Up to 24 lines above the cursor and 12 below.
fn window<'a>(before: &'a str, after: &'a str) -> Current<'a> {
    let start = before.rmatch_indices('\n').nth(24).map_or(0, |(at, _)| at + 1);
    let end = after.match_indices('\n').nth(12).map_or(after.len(), |(at, _)| at + 1);
    Current { before: &before[start..], after: &after[..end], ..Current::default() }
}

fn send(client: Client, project: &Project, repo: &Repo, before: &str, after: &str) -> Arc<Selection> {
    let path = Some(Path::new("main.py"));
    if client == Client::Autosaving {
        project.write("main.py", [before, after].concat());
        repo.refresh();
    }
    ask(
        repo,
        match client {
            Client::WholeFile => Current { path, before, after, is_whole: true },
            Client::NamedWindow => Current { path, ..window(before, after) },
            Client::NamelessWindow | Client::Autosaving => window(before, after),
        },
    )
}

#[test]
fn typing_and_moving_never_change_the_choice() {
    for client in CLIENTS {
        let (project, text) = (shop(), HEAD.to_owned() + &body());
        let repo = project.open();
        let first = send(client, &project, &repo, &text, "");
        assert_eq!((first.path.as_deref(), paths(&first)), (Some("main.py"), vec!["first.py"]));
        // More than a window of new text, in the words of other files.
        let typed = functions("second", 1) + &functions("fresh", 8) + "x = (sec_0, sec_1, sec_2";
        for length in (0..typed.len()).step_by(3) {
            let selection = send(client, &project, &repo, &(text.clone() + &typed[..length]), "");
            assert!(Arc::ptr_eq(&first, &selection), "{client:?} after {:?}", &typed[..length]);
        }
        let text = text + &typed;
        for cursor in (0..text.len()).step_by(41).chain([0, text.len(), 5]) {
            let selection = send(client, &project, &repo, &text[..cursor], &text[cursor..]);
            assert!(Arc::ptr_eq(&first, &selection), "{client:?} at {cursor}");
        }
    }
}

#[test]
fn an_import_counts_once_the_cursor_leaves_it_and_stays_when_out_of_sight() {
    for client in CLIENTS {
        for statement in ["import second", "from second import (\n    second_0,\n)"] {
            let project = shop();
            let repo = project.open();
            let rest = format!("\n{}", body());
            let first = send(client, &project, &repo, HEAD, &rest);
            for length in 0..=statement.len() {
                let selection = send(client, &project, &repo, &format!("{HEAD}{}", &statement[..length]), &rest);
                assert!(Arc::ptr_eq(&first, &selection), "{client:?} after {:?}", &statement[..length]);
            }
            let head = format!("{HEAD}{statement}\n");
            let second = send(client, &project, &repo, &head, &rest);
            assert_eq!(paths(&second), ["first.py", "second.py"], "{client:?}");
            assert!(Arc::ptr_eq(&second, &send(client, &project, &repo, &(head + &rest), "")), "{client:?}");
        }
    }
}

#[test]
fn a_deleted_import_goes_once_the_cursor_leaves_its_line() {
    for client in [Client::WholeFile, Client::Autosaving] {
        let (project, rest) = (shop(), format!("\n{}", body()));
        let repo = project.open();
        let first = send(client, &project, &repo, HEAD.trim_end(), &rest);
        for length in (0..HEAD.len()).rev() {
            assert!(Arc::ptr_eq(&first, &send(client, &project, &repo, &HEAD[..length], &rest)));
        }
        assert_eq!(paths(&first), ["first.py"]);
        assert!(send(client, &project, &repo, &rest, "").files.is_empty());
    }
}

#[test]
fn the_set_of_open_files_counts_but_not_their_order_nor_recent_edits() {
    let project = shop();
    let repo = project.open();
    let choose = |path, editor: &Editor| repo.choose("", &at(path), editor, &budget(ROOMY));
    let first = choose("main.py", &open(&["sec.py", "second.py"]));
    let edited = Editor { edited: vec!["other.py".into()], ..open(&["second.py", "main.py", "sec.py"]) };
    assert!(Arc::ptr_eq(&first, &choose("main.py", &edited)));
    assert_eq!(paths(&choose("main.py", &open(&["sec.py"]))), ["first.py", "sec.py"]);

    choose("other.py", &open(&["sec.py"]));
    let back = choose("main.py", &Editor { edited: vec!["other.py".into()], ..open(&["sec.py"]) });
    assert_eq!(related(&back, Relation::Edited), ["other.py"]);
}

#[test]
fn two_editors_in_turn_keep_their_choices() {
    let project = shop();
    let repo = project.open();
    let texts = [body(), functions("other", 30)];
    let first = texts.each_ref().map(|text| ask(&repo, window(text, "")));
    assert_eq!(first.each_ref().map(|selection| paths(selection)), [["first.py"], ["second.py"]]);
    for (text, first) in texts.iter().zip(&first) {
        assert!(Arc::ptr_eq(first, &ask(&repo, window(&format!("{text}typed"), ""))));
    }
}

#[test]
fn a_client_is_not_told_of_the_file_that_another_is_in() {
    let project = shop();
    let repo = project.open();
    repo.choose("one", &at("main.py"), &open(&["sec.py"]), &budget(ROOMY));
    let selection = repo.choose("two", &Current::default(), &open(&[]), &budget(ROOMY));
    assert_eq!(*selection, Selection { path: None, files: Vec::new() });
}

#[test]
fn a_licence_in_common_does_not_hide_a_switch_of_file() {
    let licence: String = (0..18).map(|line| format!("# Clause {line} of the licence.\n")).collect();
    let texts = [format!("{licence}import b\n{}", functions("apple", 1)), licence + &functions("berry", 1)];
    let project = Project::new(&[("a.py", &texts[0]), ("b.py", &texts[1])]);
    let repo = project.open();
    assert_eq!(paths(&ask(&repo, window(&texts[0], ""))), ["b.py"]);
    let in_b = ask(&repo, window(&texts[1].replace('\n', "\r\n"), "unsaved"));
    assert_eq!(in_b.path.as_deref(), Some("b.py"));
    assert!(!paths(&in_b).contains(&"b.py"));
}

#[test]
fn a_file_half_rewritten_is_still_found_and_is_never_its_own_context() {
    let project = shop();
    let text = functions("main", 4) + &functions("rewritten", 4);
    let selection = project.open().choose("", &window(&text, ""), &open(&["main.py"]), &budget(ROOMY));
    assert_eq!((selection.path.as_deref(), paths(&selection)), (Some("main.py"), vec!["first.py"]));
}

#[test]
fn an_unsaved_file_gets_no_files_until_it_is_saved() {
    let project = shop();
    let repo = project.open();
    let text = format!("import first\nsec_0(sec_1(sec_2(sec_in0, sec_out0)))\n{}", functions("draft", 30));
    let first = ask(&repo, window(&text[..120], ""));
    assert_eq!((first.path.as_deref(), paths(&first)), (None, vec![]));
    for cursor in [text.len(), 900, 20] {
        assert!(Arc::ptr_eq(&first, &ask(&repo, window(&text[..cursor], &text[cursor..]))));
    }
    project.write("draft.py", &text);
    repo.refresh();
    let saved = ask(&repo, window(&text, ""));
    assert_eq!((saved.path.as_deref(), related(&saved, Relation::Import)), (Some("draft.py"), vec!["first.py"]));
}

#[test]
fn what_any_project_could_hold_gets_none_of_these_files() {
    let licence: String = (0..8).map(|line| format!("# Clause {line} of the licence.\n")).collect();
    let (imports, project) = ("import json\nimport time\n", shop());
    let main = format!("{licence}{imports}{HEAD}{}", body());
    project.write("main.py", &main);
    project.write("licensed.py", licence.clone() + &functions("licensed", 3));
    project.write("tiny.py", "import sec\n");
    let same_words = format!("sec_0(sec_1(sec_2(sec_in0, sec_out0)))\n{}", functions("blog", 2));
    for (visited, text) in ["main.py", "tiny.py"].into_iter().flat_map(|visited| {
        [&licence, imports, &(licence.clone() + imports), "import sec\n", "\n", &same_words]
            .map(|text| (visited, text.to_owned()))
    }) {
        let repo = project.open();
        assert!(!ask(&repo, at(visited)).files.is_empty());
        assert_eq!(*ask(&repo, window(&text, "")), Selection { path: None, files: Vec::new() }, "{text}");
        assert_eq!(paths(&ask(&repo, window(&main, ""))), ["first.py"]);
    }
}

#[test]
fn another_projects_file_is_not_taken_for_one_of_this() {
    let (project, body) = (shop(), body());
    let repo = project.open();
    let found = |path: &str, before: &str| {
        ask(&repo, at("main.py"));
        let path = project.around.path().join(path);
        ask(&repo, Current { path: Some(&path), ..window(before, "") }).path.clone()
    };
    assert_eq!([found("blog/main.py", ""), found("blog/copy.py", &body)], [None, None]);
    assert_eq!(found("mounted/main.py", &body).as_deref(), Some("main.py"));
}
