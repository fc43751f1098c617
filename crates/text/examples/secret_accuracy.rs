//! Counts the misses and false alarms of the built-in secret rules on labelled snippets: `secret_accuracy FILE`.
//!
//! Each line is `+` for a secret or `-` for none, a space, and the snippet. `⏎` is a line break. `‹h32›`, `‹u16›`,
//! `‹a40›` and `‹b44›` stand for so many random hex, upper-case, alphanumeric or base64 characters, so that the file
//! holds nothing that a scanner would report.

use std::error::Error;
use std::{env, fs};

use rand::seq::IndexedRandom;
use rand::{SeedableRng, rngs::StdRng};
use regex::{Captures, Regex};
use serde_json::json;
use skipfill_text::SecretRules;

const BASE64: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789abcdefghijklmnopqrstuvwxyz+/";

fn main() -> Result<(), Box<dyn Error>> {
    let snippets = fs::read_to_string(env::args().nth(1).ok_or("give the file of labelled snippets")?)?;
    let (rules, gap, mut random) =
        (SecretRules::default(), Regex::new("‹([huab])([0-9]+)›")?, StdRng::seed_from_u64(1));
    for (label, outcome) in [("+ ", "missed"), ("- ", "false alarms")] {
        let (mut total, mut wrong) = (0, 0);
        for snippet in snippets.lines().filter_map(|line| line.strip_prefix(label)) {
            let text = gap.replace_all(snippet, |gap: &Captures| noise(gap, &mut random)).replace('⏎', "\n");
            let is_right = |text: &String| rules.find(text.as_bytes()).is_some() == (label == "+ ");
            total += 1;
            if !wrapped(&text).iter().all(is_right) {
                wrong += 1;
                eprintln!("{label}{snippet}");
            }
        }
        println!("{outcome}: {wrong} of {total}");
    }
    Ok(())
}

fn noise(gap: &Captures, random: &mut StdRng) -> String {
    let alphabet = match &gap[1] {
        "h" => &BASE64[26..42],
        "u" => &BASE64[..36],
        "a" => &BASE64[..62],
        _ => BASE64,
    };
    let length = gap[2].parse().expect("the pattern takes only digits");
    (0..length).filter_map(|_| alphabet.choose(random).copied().map(char::from)).collect()
}

/// The snippet plain, behind line numbers, in a diff and in grep's output, each also inside a JSON string.
fn wrapped(snippet: &str) -> Vec<String> {
    let prefixed = |prefix: &str| snippet.lines().map(|line| format!("{prefix}{line}\n")).collect::<String>();
    let plain = ["", "    12\t", "+", "src/app:12:"].map(prefixed);
    plain.into_iter().flat_map(|text| [json!({ "output": text }).to_string(), text]).collect()
}
