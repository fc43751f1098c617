//! What stays out, also when an import or the editor names it.

use skipfill_context::repo::{Repo, SkipReason};

use crate::project::{Project, ROOMY, ask, at, budget, functions, open, paths};

fn made_up_key() -> String {
    format!("-----BEGIN {0}-----\n{1}\n-----END {0}-----\n", "RSA PRIVATE KEY", "Ab0+".repeat(16))
}

fn reasons(repo: &Repo) -> Vec<(String, SkipReason)> {
    repo.skipped().into_iter().map(|skipped| (skipped.path, skipped.reason)).collect()
}

#[test]
fn ignored_and_private_files_stay_out_with_or_without_git() {
    for is_checkout in [false, true] {
        let hidden = ["local.py", "build/out.py", "lib/made.py", ".env", "deploy.pem", "settings.py"];
        let project = Project::new(&[
            (".gitignore", "local.py\nbuild/\n*.gen.py\n!kept.gen.py\n"),
            ("lib/.gitignore", "made.py"),
            ("main.py", "import local, settings, lib.made"),
            ("kept.gen.py", "kept = 1"),
            ("../.gitignore", "*"),
        ]);
        hidden.iter().for_each(|path| project.write(path, format!("token = '{path}'")));
        project.write("settings.py", format!("KEY = '''{}'''", made_up_key()));
        if is_checkout {
            project.write(".git/HEAD", "");
        }
        let repo = project.open();
        let selection =
            repo.choose("", &at("main.py"), &open(&[&hidden[..], &["kept.gen.py"]].concat()), &budget(ROOMY));
        assert_eq!(paths(&selection), ["kept.gen.py"]);
        for path in hidden {
            assert!(repo.excludes(path) && repo.excludes(project.root.join(path)), "{path}");
            assert_eq!(repo.preview("", path, None, &budget(ROOMY)), None);
        }
        assert!(repo.excludes("build/not/yet/saved.py") && repo.excludes("lib/../local.py"));
        assert!(!repo.excludes("kept.gen.py") && !repo.excludes("new.py") && !repo.excludes("../elsewhere.py"));
    }
}

#[test]
fn a_folder_inside_a_checkout_obeys_the_rules_above_it() {
    let project = Project::new(&[
        (".git/HEAD", ""),
        (".gitignore", "/app/local.py"),
        ("app/local.py", "a"),
        ("app/main.py", "b"),
    ]);
    assert_eq!(Repo::open(project.root.join("app")).unwrap().recently_edited(9), ["main.py"]);
}

#[test]
fn unusable_files_are_listed_with_a_reason() {
    let project = Project::new(&[
        ("bundle.js", &"a=1;".repeat(2000)),
        ("garbled.rs", &") ] } => ? @ ; , ) # ) ]\n".repeat(50)),
        ("half_typed.py", &(functions("fine", 5) + "def broken(:\n")),
        ("huge.py", &"a = 1\n".repeat(100_000)),
        ("node_modules/left/index.js", "a"),
        (".cache/a.py", "a"),
    ]);
    project.write("image.py", b"\x89PNG\0\0");
    project.write("latin.py", b"caf\xe9");
    let repo = project.open();
    let named = open(&["bundle.js", "garbled.rs", "half_typed.py", "huge.py", "image.py", "latin.py", ".cache/a.py"]);
    assert_eq!(paths(&repo.choose("", &at("new.py"), &named, &budget(ROOMY))), ["half_typed.py"]);
    let listed: Vec<String> = reasons(&repo).iter().map(|(path, reason)| format!("{path}: {reason}")).collect();
    let expected = [
        ".cache: it is hidden",
        "bundle.js: it is minified",
        "garbled.rs: it cannot be parsed",
        "huge.py: it is larger than 512 KiB",
        "image.py: it is not text",
        "latin.py: it is not text",
        "node_modules: it holds installed packages",
    ];
    assert_eq!(listed.len(), expected.len(), "{listed:?}");
    assert!(listed.iter().zip(expected).all(|(line, start)| line.starts_with(start)), "{listed:?}");
}

#[test]
fn a_missing_folder_or_a_file_is_refused_in_one_line() {
    let project = Project::new(&[("file.py", "")]);
    for name in ["missing\nfolder", "file.py"] {
        let message = Repo::open(project.root.join(name)).unwrap_err().to_string();
        assert!(message.starts_with("cannot read the repository") && !message.contains('\n'), "{message}");
    }
}

#[cfg(unix)]
#[test]
fn nothing_outside_the_folder_is_read() {
    let project = Project::new(&[
        ("../outside/far.js", "export let far;"),
        ("main.js", "import '../outside/far';\nimport './door/far';\nimport './link';\nimport './swapped';"),
        ("swapped.js", "export let near;"),
        ("deep/real.js", "export let real;"),
        ("two\nlines.js", "export let odd;"),
        (".env", "A=1"),
    ]);
    let far = project.around.path().join("outside/far.js");
    let link = |name: &str, target: &str| std::os::unix::fs::symlink(target, project.root.join(name)).unwrap();
    for (name, target) in [("door", "../outside"), ("link.js", "../outside/far.js"), ("deep/up", ".."), ("me", "me")] {
        link(name, target);
    }
    link("alias.js", "deep/real.js");
    link("harmless.txt", ".env");
    let repo = project.open();
    std::fs::remove_file(project.root.join("swapped.js")).unwrap();
    link("swapped.js", "../outside/far.js");

    let named =
        open(&["../outside/far.js", far.to_str().unwrap(), "link.js", "door/far.js", "harmless.txt", "alias.js"]);
    assert_eq!(paths(&repo.choose("", &at("main.js"), &named, &budget(ROOMY))), ["deep/real.js"]);
    assert_eq!(repo.preview("", &far, None, &budget(ROOMY)), None);
    assert!(repo.excludes("harmless.txt"));
    let through_alias = repo.choose("", &at("alias.js"), &open(&["deep/real.js"]), &budget(ROOMY));
    assert_eq!((through_alias.path.as_deref(), paths(&through_alias)), (Some("deep/real.js"), vec![]));

    let expected = [
        (".env", SkipReason::Private),
        ("alias.js", SkipReason::Link),
        ("deep/up", SkipReason::LinkLoop),
        ("door", SkipReason::LinkOutside),
        ("harmless.txt", SkipReason::Link),
        ("link.js", SkipReason::LinkOutside),
        ("me", SkipReason::LinkLoop),
        ("two\nlines.js", SkipReason::OddName),
    ];
    assert_eq!(reasons(&repo), expected.map(|(path, reason)| (path.to_owned(), reason)));
}

#[test]
fn a_broken_manifest_is_named_once_an_import_has_needed_it() {
    let project = Project::new(&[("Cargo.toml", "[package\n"), ("src/main.rs", "use other::Item;\n")]);
    let repo = project.open();
    ask(&repo, at("src/main.rs"));
    let skipped: Vec<_> = repo.skipped().into_iter().map(|skipped| (skipped.path, skipped.reason)).collect();
    assert_eq!(skipped, [("Cargo.toml".to_owned(), SkipReason::Unparsable)]);
}
