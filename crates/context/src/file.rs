//! A file that goes into a prompt, and what does not count as a change to it.

/// A named text: a whole file, or a chunk of one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct File<'a> {
    /// The name that the model and the user see. It may be empty.
    pub path: &'a str,
    /// The text, with either kind of line end. Marker text in it stays text.
    pub text: &'a str,
}

impl File<'_> {
    /// The path on one line, then the text in a Markdown fence that nothing in it can close.
    pub fn fenced(&self) -> String {
        let text = clean(self.text);
        let longest_run = text.split(|character| character != '`').map(str::len).fold(2, usize::max);
        let fence = "`".repeat(longest_run + 1);
        format!("{}\n{fence}\n{}\n{fence}", single_line(self.path), text.trim_end_matches('\n'))
    }
}

/// `text` without a byte order mark and with LF line ends.
pub(crate) fn clean(text: &str) -> String {
    without_mark(text).replace("\r\n", "\n")
}

/// `text` as a prompt shows a file other than the current one: no byte order mark, no white space at the end of a
/// line or of the whole, and LF after every line. So what a formatter changes there leaves the cache valid.
pub(crate) fn tidy(text: &str) -> String {
    without_mark(text).trim_end().lines().flat_map(|line| [line.trim_end(), "\n"]).collect()
}

pub(crate) fn without_mark(text: &str) -> &str {
    text.strip_prefix('\u{FEFF}').unwrap_or(text)
}

/// A path or a repository's name, which must not break out of the line that it is given.
pub(crate) fn single_line(name: &str) -> String {
    name.replace(char::is_control, " ")
}
