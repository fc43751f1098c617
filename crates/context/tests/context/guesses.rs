//! The prompts for places near the cursor.

use skipfill_context::{Assembler, File, InfillRequest};
use skipfill_text::Prompt;

use crate::fixtures::*;

const LINE: &str = "    call(first, g()).second(2);\n";

fn text() -> String {
    [&source("above", 60), LINE, &source("below", 60)].concat()
}

/// The prompt for the place after `start` of `LINE`, and the guesses that follow it.
fn ask(assembler: &Assembler, start: &str) -> (Prompt, Vec<Prompt>) {
    let text = text();
    let (before, after) = text.split_at(text.find(LINE).unwrap() + start.len());
    let request = InfillRequest { chunks: &[File { path: "a.rs", text: "x" }], ..request(before, after) };
    let infill = assembler.assemble(&request).unwrap();
    (infill.prompt.clone(), assembler.guesses(&infill.vicinity(&request)))
}

#[test]
fn a_move_to_a_guessed_place_gets_the_guessed_prompt() {
    let next_line = format!("{LINE}    let below_0 = f();");
    for place in ["    call(first, g(", "    call(first, g()).second", &LINE[..30], &LINE[..31], &next_line] {
        let assembler = assembler();
        let (_, guesses) = ask(&assembler, "    call(first, g()");
        assert!(guesses.len() == 6 && guesses.iter().flat_map(|guess| &guess.spans).all(|span| span.volatile));
        let (prompt, _) = ask(&assembler, place);
        assert!(guesses.iter().any(|guess| guess.tokens == prompt.tokens), "{place}");
    }
}

#[test]
fn guessing_changes_no_later_prompt() {
    let (guessing, plain, text) = (assembler(), assembler(), text());
    for cursor in (0..60).map(|step| step * step * 7 % text.len()) {
        let request = request(&text[cursor.saturating_sub(500)..cursor], &text[cursor..]);
        let infill = guessing.assemble(&request).unwrap();
        assert!(!guessing.guesses(&infill.vicinity(&request)).is_empty());
        assert_eq!(infill.prompt, plain.assemble(&request).unwrap().prompt);
    }
}
