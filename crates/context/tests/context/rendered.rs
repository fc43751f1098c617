//! Prompts that an editor rendered itself.

use skipfill_context::{Cursor, File, InfillRequest, Rendered};

use crate::fixtures::*;

#[test]
fn a_lone_file_is_taken_apart_even_if_its_first_marker_was_clipped() {
    let prompt = "<|fim_prefix|>a <|file_sep|> b<|fim_suffix|>c\n<|fim_middle|>";
    let expected = Rendered { cursor: Cursor::between("a <|file_sep|> b", "c\n"), name: None, chunks: Vec::new() };
    for clipped in [0, 1, 6, 12, 14] {
        assert_eq!(Rendered::parse(&prompt[clipped..]), Some(expected.clone()), "without {clipped} bytes");
    }
}

#[test]
fn other_files_come_in_one_order_and_without_the_cursors_own() {
    let sections = ["b.rs\nb\n", "main.rs\njust typed\n", "a.rs\nlon\n", "a.rs\nlonger\n"];
    for turn in 0..sections.len() {
        let files: String =
            sections.iter().cycle().skip(turn).take(4).flat_map(|file| ["<|file_sep|>", file]).collect();
        let prompt =
            format!("<|repo_name|>demo\n{files}<|file_sep|>main.rs\n<|fim_prefix|>x<|fim_suffix|><|fim_middle|>");
        let chunks = vec![File { path: "a.rs", text: "longer\n" }, File { path: "b.rs", text: "b\n" }];
        let expected = Rendered { cursor: Cursor::between("x", ""), name: Some("main.rs"), chunks };
        assert_eq!(Rendered::parse(&prompt), Some(expected));
    }
}

#[test]
fn markers_that_other_files_spell_stay_in_those_files() {
    let spelled = "S = \"<|file_sep|><|fim_prefix|>\"\nT = \"<|fim_suffix|>\"";
    let prompt = format!(
        "<|file_sep|>a.py\n{spelled}<|file_sep|>b.py\nb\n<|file_sep|>main.py\n<|fim_prefix|>x<|fim_suffix|><|fim_middle|>"
    );
    let chunks = vec![File { path: "a.py", text: spelled }, File { path: "b.py", text: "b\n" }];
    assert_eq!(
        Rendered::parse(&prompt),
        Some(Rendered { cursor: Cursor::between("x", ""), name: Some("main.py"), chunks })
    );
}

#[test]
fn another_format_or_a_doubtful_cursor_is_left_alone() {
    for prompt in [
        "",
        "def main():",
        "<|fim_prefix|>a<|fim_middle|>",
        "<|fim_prefix|>a<|fim_suffix|>b<|fim_middle|>c",
        "<|fim_prefix|>a<|fim_suffix|>b<|fim_suffix|>c<|fim_middle|>",
        "Be brief.<|fim_prefix|>a<|fim_suffix|>b<|fim_middle|>",
        "<|repo_name|>demo\nnotes\n<|fim_prefix|>a<|fim_suffix|>b<|fim_middle|>",
        "<|file_sep|>a.rs\nnotes\n<|fim_prefix|>a<|fim_suffix|>b<|fim_middle|>",
    ] {
        assert_eq!(Rendered::parse(prompt), None, "{prompt}");
    }
}

#[test]
fn a_chunk_whose_end_moves_is_held_still_and_an_edit_to_it_shows() {
    let (assembler, text) = (assembler(), source("other", 40));
    let shown = |sent: &str| {
        let chunks = &[File { path: "a.rs", text: sent }];
        let request = InfillRequest { chunks, chunks_are_trimmed: true, ..request("x", "") };
        let head = CODER.decode(parts(&assembler.assemble(&request).unwrap().prompt)[0]);
        let shown = head.split("<|file_sep|>").nth(1).unwrap().strip_prefix("a.rs\n").unwrap().trim_end().to_owned();
        assert!(sent.starts_with(&shown) && 2 * shown.len() + 2 >= sent.len(), "{shown:?} of {sent:?}");
        shown
    };
    // Text that is added to a file is no sign of trimming.
    assert_eq!([400, 500].map(|end| shown(&text[..end])), [400, 500].map(|end| text[..end].trim_end()));
    let steady = shown(&text[..495]);
    for end in [495, 490, 510, 470, 520] {
        assert_eq!(shown(&text[..end]), steady);
    }
    assert!(shown(&text[..500].replace("other_3 ", "renamed ")).contains("renamed"));
    assert_eq!(shown(&text), text.trim_end());
}
