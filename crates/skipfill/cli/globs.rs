//! The shell turns `--file *.py` into `--file a.py b.py`, of which clap would give the flag only the first.

use std::any::TypeId;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::{Arg, ArgAction, Command};

/// Repeats each flag that takes files before each further file that follows it.
pub fn repeat_flags(program: &Command, words: Vec<OsString>) -> Vec<OsString> {
    let Some(command) = words.get(1).and_then(|name| program.find_subcommand(name)) else { return words };
    let takes_paths = |flag: &&Arg| {
        matches!(flag.get_action(), ArgAction::Append) && flag.get_value_parser().type_id() == TypeId::of::<PathBuf>()
    };
    // Where the command's own arguments are paths too, nothing tells the two apart.
    if command.get_positionals().next().is_some_and(|argument| takes_paths(&argument)) {
        return words;
    }
    let names = |flag: &Arg| {
        [flag.get_long().map(|long| format!("--{long}")), flag.get_short().map(|short| format!("-{short}"))]
    };
    let flags: Vec<String> = command.get_arguments().filter(takes_paths).flat_map(names).flatten().collect();

    let (mut repeated, mut rest) = (Vec::new(), &words[..]);
    while let [word, after @ ..] = rest
        && word != "--"
    {
        repeated.push(word.clone());
        rest = after;
        if let [first, after @ ..] = after
            && flags.iter().any(|flag| word == flag.as_str())
        {
            let values = after.iter().take_while(|word| !word.as_encoded_bytes().starts_with(b"-")).count();
            let further;
            (further, rest) = after.split_at(leading_paths(&after[..values]));
            repeated.push(first.clone());
            repeated.extend(further.iter().flat_map(|path| [word.clone(), path.clone()]));
        }
    }
    [&repeated, rest].concat()
}

/// How many of `words` are paths. The others are a question, whose first word may happen to name a folder.
fn leading_paths(words: &[OsString]) -> usize {
    let has_space = |word: &OsString| word.as_encoded_bytes().iter().any(u8::is_ascii_whitespace);
    let is_question_quoted = words.last().is_some_and(|last| has_space(last) && !Path::new(last).exists());
    let could_be_path = |word: &&OsString| {
        let path = Path::new(word);
        // A mistyped path is an error, and not the start of the question.
        path.exists() || is_question_quoted && !has_space(word) && (path.extension().is_some() || has_folder(path))
    };
    let is_path = |word: &OsString| is_question_quoted || !Path::new(word).is_dir() || has_folder(Path::new(word));
    let candidates = &words[..words.iter().take_while(could_be_path).count()];
    candidates.iter().rposition(is_path).map_or(0, |last| last + 1)
}

fn has_folder(path: &Path) -> bool {
    path.components().nth(1).is_some()
}
