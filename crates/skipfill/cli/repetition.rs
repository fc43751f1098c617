//! Notices a reply that has begun to repeat itself, as those of small models do.

/// Less than this may be a table of zeros, or a rule of dashes.
const LEAST_BYTES: usize = 1000;
const LEAST_COPIES: usize = 5;
/// Of one copy. It bounds the work for each token.
const MOST_BYTES: usize = 2000;

/// Whether `text` ends in many exact copies of one passage.
pub fn is_looping(text: &str) -> bool {
    let bytes = text.as_bytes();
    (1..=MOST_BYTES).any(|period| {
        let start = bytes.len().checked_sub(LEAST_BYTES.max(LEAST_COPIES * period));
        start.is_some_and(|start| bytes[start + period..] == bytes[start..bytes.len() - period])
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_long_run_of_exact_copies_is_a_loop() {
        let numbered = |count| (0..count).map(|number| format!("Item {number} is good.\n")).collect::<String>();
        assert!(is_looping(&(numbered(9) + &"Très bien. ".repeat(90) + "Trè")));
        assert!(is_looping(&numbered(30).repeat(5)));
        for text in [String::new(), "0, ".repeat(256), numbered(30).repeat(4), numbered(900), "a".repeat(5000) + "b"] {
            assert!(!is_looping(&text), "{text}");
        }
    }
}
