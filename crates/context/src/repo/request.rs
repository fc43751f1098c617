//! What a [`Repo`](super::Repo) is asked, and what it answers.

use std::path::Path;

use crate::File;

/// The file that the cursor is in.
#[derive(Clone, Copy, Debug, Default)]
pub struct Current<'a> {
    /// Absolute, or relative to the repository's root. Without one, the file is found by its text.
    pub path: Option<&'a Path>,
    /// The text that ends at the cursor, saved or not.
    pub before: &'a str,
    /// The text that starts at the cursor.
    pub after: &'a str,
    /// Whether the two make up the whole file. If they are a window, the rest is taken from disk.
    pub is_whole: bool,
}

/// How much of a prompt the other files may take.
#[derive(Clone, Copy)]
pub struct Budget<'a> {
    /// The most tokens. The files are chosen again if it changes, so it should not follow the cursor.
    pub tokens: usize,
    /// The tokens that a file takes in a prompt, its header included. It is not called on a keystroke.
    pub count: &'a dyn Fn(File) -> usize,
}

/// The other files for a prompt.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selection {
    /// The current file's path inside the repository, as given or as found by its text.
    pub path: Option<String>,
    /// In the prompt's order: by [`Relation::depth`], deepest first, and then by path.
    pub files: Vec<ChosenFile>,
}

impl Selection {
    /// The files as the [`Assembler`](crate::Assembler) takes them.
    pub fn as_files(&self) -> Vec<File<'_>> {
        self.files.iter().map(|file| File { path: &file.path, text: &file.text }).collect()
    }

    /// What the files take of the budget.
    pub fn tokens(&self) -> usize {
        self.files.iter().map(|file| file.tokens).sum()
    }
}

/// One of the other files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChosenFile {
    /// Relative to the repository's root, with `/` between components.
    pub path: String,
    /// Its text, or its outline.
    pub text: String,
    /// Whether `text` is only its declarations, or some of them.
    pub is_outline: bool,
    /// What ties it to the current file.
    pub relation: Relation,
    /// What [`Budget::count`] made of it.
    pub tokens: usize,
    /// The index's hash of the whole file when it was read.
    pub(super) content_hash: u64,
}

/// What ties a file to the current one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relation {
    /// An imported file imports it.
    IndirectImport,
    /// The current file imports it.
    Import,
    /// It was edited recently.
    Edited,
    /// It is open in the editor.
    Open,
    /// It uses the same uncommon words.
    Similar,
}

impl Relation {
    /// The imports between the current file and this one, or 0 if none lead there. What lies deeper changes less.
    pub fn depth(self) -> usize {
        match self {
            Self::IndirectImport => 2,
            Self::Import => 1,
            Self::Edited | Self::Open | Self::Similar => 0,
        }
    }
}
