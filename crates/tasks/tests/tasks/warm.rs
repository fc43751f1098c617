use std::fs;
use std::path::Path;

use skipfill_tasks::{Caller, Completer, Cursor, Editor, Error, Fill, Repo};

use crate::{MAIN, Project};

fn in_main<'a>() -> Fill<'a> {
    Fill { path: Some(Path::new("main.py")), max_tokens: 1, ..Fill::new(Cursor::at(MAIN, 3, 7).unwrap()) }
}

/// The tokens before the window.
fn opening(completer: &Completer, fill: &Fill) -> usize {
    let prepared = completer.prepare(fill).unwrap();
    prepared.prompt().spans.iter().find(|span| span.volatile).unwrap().tokens.start
}

#[test]
fn a_warmed_file_has_all_but_its_window_cached() {
    let project = Project::new();
    fs::write(project.path("notes.txt"), "Nothing imports this.\n").unwrap();
    let mut lengths = Vec::new();
    for open in [vec![], vec![project.path("notes.txt")]] {
        let (completer, fill) = (project.completer(), Fill { editor: Editor { open, edited: vec![] }, ..in_main() });
        let warmed = completer.warm(&project.path("main.py"), Some(&fill.editor), &Caller::default()).unwrap();
        let warmed = warmed.finish().unwrap().cache.prompt;
        assert_eq!(completer.complete(&fill).unwrap().finish().unwrap().cache.reused, warmed);
        assert_eq!(opening(&completer, &fill), warmed);
        lengths.push(warmed);
    }
    assert!(50 < lengths[0] && lengths[0] < lengths[1], "{lengths:?}");
}

#[test]
fn only_an_indexed_file_is_warmed_and_only_for_a_granted_caller() {
    let project = Project::new();
    for name in [".env", "built.py"] {
        fs::write(project.path(name), "A=1\n").unwrap();
    }
    let completer = project.completer();
    for name in [".env", "built.py", "missing.py", "../tiny/config.json"] {
        assert!(matches!(completer.warm(name.as_ref(), None, &Caller::default()), Err(Error::NotIndexed(_))));
    }
    let stranger = Caller { hide_repo: true, ..Caller::default() };
    assert!(matches!(completer.warm("main.py".as_ref(), None, &stranger), Err(Error::NoRepository)));
}

#[test]
fn an_edit_to_an_import_is_warmed_unasked() {
    let project = Project::new();
    let completer = Completer::with_repo(project.engine(), Repo::watch(project.path("")).unwrap(), None);
    let rounds = completer.keep_warm(vec![Caller::default()]).unwrap();
    let first = rounds.recv().unwrap();
    let longer: String = (0..12).map(|number| format!("def area{number}(side):\n    return {number}\n")).collect();
    fs::write(project.path("shapes.py"), &longer).unwrap();
    // An earlier round may have seen the file while it was empty.
    rounds.iter().find(|&tokens| tokens > first + 200).unwrap();
    assert!(completer.complete(&in_main()).unwrap().finish().unwrap().cache.reused > 6 * 32);
}
