use std::fs;
use std::time::Duration;

use skipfill_context::{File, Template};
use skipfill_text::Message;

const FULL: &str = r#"version = 3
stale_after = "2d"
system = """
Be
brief."""
user = "{{ path }} <{{ text }}> {{ prompt }}"
examples = [{ user = "Q", assistant = "A" }]

[sampling]
temperature = 0.5
seed = 7
stop = ["END"]
"#;
const FILE: File = File { path: "a.rs", text: "\u{FEFF}{{ x }}\r\n```\r\n" };

fn parse(text: &str) -> Template {
    Template::parse("t", text.as_bytes()).unwrap()
}

#[test]
fn the_stable_part_comes_first_and_input_stays_text() {
    let template = parse(FULL);
    let messages = template.render(&[FILE], "{% if").unwrap();
    let stable = [Message::system("Be\nbrief."), Message::user("Q"), Message::assistant("A")];
    assert_eq!(messages, [&stable[..], &[Message::user("a.rs <{{ x }}\n```> {% if")]].concat());
    assert_eq!(template.render(&[File { text: FILE.text.trim_end(), ..FILE }], "{% if").unwrap(), messages);
    assert_eq!((template.version, template.stale_after), (3, Some(Duration::from_hours(48))));
    let sampling = template.sampling;
    assert_eq!((sampling.temperature, sampling.seed, sampling.top_k), (Some(0.5), Some(7), None));
    assert_eq!(sampling.stop, ["END"]);
}

#[test]
fn by_default_files_are_fenced_and_the_prompt_follows() {
    let user = |files: &[File]| parse("version = 1").render(files, "Why?").unwrap().remove(0).content;
    let second = File { path: "b\n.rs", text: "b" };
    assert_eq!(user(&[FILE, second]), "a.rs\n````\n{{ x }}\n```\n````\n\nb .rs\n```\nb\n```\n\nWhy?");
    assert_eq!(user(&[]), "Why?");
}

#[test]
fn the_hash_follows_the_text_and_not_how_it_was_saved() {
    let windows = format!("\u{FEFF}{}", FULL.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [windows.as_bytes(), &utf16] {
        let template = Template::parse("t", bytes).unwrap();
        assert_eq!(template.hash, parse(FULL).hash);
        assert_eq!(template.render(&[FILE], "").unwrap(), parse(FULL).render(&[FILE], "").unwrap());
    }
    assert_ne!(parse(&FULL.replace("0.5", "0.6")).hash, parse(FULL).hash);
}

#[test]
fn a_faulty_template_gets_one_line_that_names_the_cause() {
    for (text, cause) in [
        ("", "missing field `version`"),
        ("version = 1\nsytem = ''", "line 2: unknown field `sytem`"),
        ("version = 1\n[sampling]\ntop_k = -1", "line 3: "),
        ("version = 1\nstale_after = 'soon'", "`stale_after` is no time"),
        ("version = 1\nsystem = '{{ path }}'", "`system` names `path`, but must stay the same"),
        ("version = 1\nuser = '{{ now() }}'", "`user` names `now`, and the only variables are"),
        ("version = 1\nuser = '{{ prompt'", "line 1 of `user`: "),
        ("version = 1\nsystem = '{{ [1, 2] | random }}'", "random"),
        ("\0", "it is not text"),
    ] {
        let message = Template::parse("t", text.as_bytes()).unwrap_err().to_string();
        assert!(message.starts_with("template t: ") && message.contains(cause) && !message.contains('\n'), "{message}");
    }
}

#[test]
fn a_users_template_is_bounded_as_a_models_is() {
    let (double, end) = ("{% with a = [a, a] %}".repeat(40), "{% endwith %}".repeat(41));
    let text = |field, start| format!("version = 1\n{field} = '{{% with a = {start} %}}{double}{{{{ a ~ 1 }}}}{end}'");
    let refused = [
        Template::parse("t", text("system", "1").as_bytes()).unwrap_err(),
        parse(&text("user", "prompt")).render(&[], "a").unwrap_err(),
    ];
    assert!(refused.iter().all(|error| error.to_string().ends_with("too much work")), "{refused:?}");
    let chain = format!("version = 1\nuser = '{{{{ prompt{} }}}}'", "|trim".repeat(4_000));
    assert_eq!(parse(&chain).render(&[], " a ").unwrap()[0].content, "a");
}

#[test]
fn input_is_never_dropped() {
    for (user, files, prompt, cause) in [
        ("{{ prompt }}", &[FILE][..], "a", "no place for a file"),
        ("{{ files }}", &[FILE], "a", "no place for a prompt"),
        ("{{ text }}", &[FILE, FILE], "", "takes one file, and was given 2"),
        ("{{ files }}", &[], "", "no file and no prompt"),
    ] {
        let message = parse(&format!("version = 1\nuser = '{user}'")).render(files, prompt).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn built_in_templates_are_greedy_and_take_a_large_file_and_a_question() {
    let text = "fn a() {}\n".repeat(200_000);
    for name in ["docstring", "explain", "review"] {
        let template = Template::find(name, None).unwrap();
        assert_eq!((&*template.name, template.sampling.temperature), (name, Some(0.0)));
        let messages = template.render(&[File { path: "a.rs", text: &text }], "Why?").unwrap();
        assert!(messages.len() == 2 && messages[1].content.contains(&text) && messages[1].content.ends_with("Why?"));
    }
}

#[test]
fn a_name_is_sought_in_the_users_folder_and_a_path_as_it_is() {
    let folder = tempfile::tempdir().unwrap();
    let find = |name: &str| Template::find(name, Some(folder.path()));
    for name in ["review.toml", "mine.toml"] {
        fs::write(folder.path().join(name), FULL).unwrap();
    }
    assert_eq!(["review", "mine", "explain"].map(|name| find(name).unwrap().version), [3, 3, 1]);
    assert_eq!(Template::find(folder.path().join("mine.toml").to_str().unwrap(), None).unwrap().name, "mine");
    assert!(find("mine.toml").unwrap_err().to_string().starts_with("template mine.toml: "));
    // The tests' current folder holds a Cargo.toml, which the name must not reach.
    assert_eq!(
        find("Cargo").unwrap_err().to_string(),
        "there is no template named \"Cargo\"; the choices are docstring, explain, mine, review, or the path of a .toml file"
    );

    fs::write(folder.path().join("explain.toml"), "#".repeat(16_000_001)).unwrap();
    assert!(find("explain").unwrap_err().to_string().ends_with("explain.toml: it is over the limit of 16 MB"));
}
