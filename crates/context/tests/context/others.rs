//! Files other than the current one.

use proptest::prelude::*;
use proptest::sample::select;
use skipfill_context::{Assembler, Error, File, InfillRequest};

use crate::fixtures::*;

fn head(assembler: &Assembler, files: &[File], chunks: &[File]) -> Vec<u32> {
    let request = InfillRequest { files, chunks, path: Some("main.rs"), ..request("a", "b") };
    parts(&assembler.assemble(&request).unwrap().prompt)[0].to_vec()
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn kept_ids_equal_those_of_tokenizing_afresh(
        requests in prop::collection::vec(
            prop::collection::btree_map(
                select(&["a", "al", "b;", "<|file_sep|>"]),
                prop::collection::vec(select(&["", "et", "let x;", "  é", "<|fim_prefix|>"]), 0..3),
                0..4,
            ),
            1..12,
        ),
        line_end in select(&["\n", "\r\n", " \t\n", " \r\n"]),
        mark in select(&["", "\u{FEFF}"]),
    ) {
        let assembler = assembler();
        for request in requests {
            let saved = |(path, lines): (&&str, &Vec<&str>)| {
                let text: String = lines.iter().flat_map(|line| [line, line_end]).collect();
                (path.to_string(), format!("{mark}{text}end"))
            };
            let mut expected = CODER.encode_raw("<|repo_name|>project\n").unwrap();
            for (path, lines) in &request {
                expected.extend(CODER.marker("<|file_sep|>"));
                expected.extend(CODER.encode_text(&[&[*path], &lines[..], &["end\n"]].concat().join("\n")).unwrap());
            }
            expected.extend(CODER.encode_raw("<|file_sep|>main.rs\n").unwrap());
            prop_assert_eq!(head(&assembler, &files(&Vec::from_iter(request.iter().map(saved))), &[]), expected);
        }
    }
}

#[test]
fn credentials_blanks_and_duplicates_stay_out() {
    let key = format!("-----BEGIN PRIVATE KEY-----\n{}\n", "A".repeat(64));
    let sent =
        [(".env", "A=1"), ("keys/id_rsa", "x"), ("notes.txt", &key), ("blank.rs", " \n"), ("", "x"), ("", "x \n")];
    let sent = sent.map(|(path, text)| File { path, text });
    let expected = "<|repo_name|>project\n<|file_sep|>untitled\nx\n<|file_sep|>main.rs\n";
    assert_eq!(CODER.decode(&head(&assembler(), &[], &sent)), expected);
    assert_eq!(CODER.decode(&head(&assembler(), &sent, &[])), expected);
}

#[test]
fn chosen_files_come_after_chunks_and_never_include_the_current_one() {
    let [current, chosen, chunk] = ["main.rs", "z.rs", "a.rs"].map(|path| File { path, text: &path[..1] });
    let expected = "<|repo_name|>project\n<|file_sep|>a.rs\na\n<|file_sep|>z.rs\nz\n<|file_sep|>main.rs\n";
    assert_eq!(CODER.decode(&head(&assembler(), &[current, chosen], &[chunk])), expected);
}

#[test]
fn a_model_without_markers_gets_plain_headings() {
    let request = InfillRequest { chunks: &[File { path: "a.rs", text: "x" }], ..request("1 2", "") };
    let prompt = Assembler::new(PLAIN.clone(), 4096).assemble(&request).unwrap().prompt;
    assert_eq!(PLAIN.decode(&prompt.tokens), "==> a.rs <==\nx\n==> untitled <==\n1 ");
}

#[test]
fn a_chosen_file_gives_way_and_a_sent_one_overflows() {
    let (assembler, long) = (Assembler::new(CODER.clone(), 1000), "1".repeat(1000));
    let [fits_only_without_a_reply, small] = [&long[..900], "x"].map(|text| File { path: "a.rs", text });
    assert_eq!(head(&assembler, &[fits_only_without_a_reply, small], &[]), head(&assembler, &[small], &[]));
    assert!(head(&assembler, &[], &[fits_only_without_a_reply]).len() > 900);
    let sent = InfillRequest { chunks: &[File { path: "a.rs", text: &long }], ..request("a", "b") };
    assert!(matches!(assembler.assemble(&sent), Err(Error::TooLong { prompt: 1001.., context: 1000 })));
}

#[test]
fn a_chunk_that_a_chosen_file_holds_appears_once() {
    let chosen = [File { path: "src/a.rs", text: "one\ntwo\nthree\n" }];
    let shown = |text| CODER.decode(&head(&assembler(), &chosen, &[File { path: "a.rs", text }]));
    let alone = CODER.decode(&head(&assembler(), &chosen, &[]));
    for held in ["one\ntwo\nthree\n", "two \r\nthree"] {
        assert_eq!(shown(held), alone);
    }
    for other in ["wo\nthree\n", "one\nthree\n"] {
        assert!(shown(other).contains(&format!("<|file_sep|>a.rs\n{other}")));
    }
}

#[test]
fn the_opening_is_all_that_comes_before_the_window() {
    let files = [File { path: "a.rs", text: "x \r\n" }];
    let request = InfillRequest { files: &files, path: Some("main.rs"), ..request("", "") };
    assert_eq!(assembler().opening(&request).unwrap().tokens, head(&assembler(), &files, &[]));
    assert_eq!(assembler().count(files[0]), CODER.encode_raw("<|file_sep|>a.rs\nx\n").unwrap().len());
}
