//! The messages of a chat, and the files that wait for its next turn.

use std::path::PathBuf;

use anyhow::Result;
use skipfill::{File, Message, Role, Template};

use crate::{input, template};

#[derive(Default)]
pub struct Conversation {
    /// Empty until the first turn has been answered.
    pub history: Vec<Message>,
    /// The name and the text of each.
    attached: Vec<(String, String)>,
}

impl Conversation {
    pub fn attach(&mut self, paths: &[PathBuf]) -> Result<()> {
        let paths = input::with_folders_expanded(paths)?;
        self.attached.extend(paths.iter().map(|path| template::name_of(path)).zip(input::files(&paths)?));
        Ok(())
    }

    pub fn attached(&self) -> Vec<File<'_>> {
        self.attached.iter().map(|(path, text)| File { path, text }).collect()
    }

    /// The messages up to a new turn of the user's. The first turn fills in `template`, or else follows `opening`.
    pub fn with_turn(&self, words: &str, template: Option<&Template>, opening: &[Message]) -> Result<Vec<Message>> {
        let earlier = match template {
            _ if !self.history.is_empty() => &self.history,
            Some(template) => return Ok(template.render(&self.attached(), words)?),
            None => opening,
        };
        let files: String = self.attached().iter().map(|file| format!("{}\n\n", file.fenced().trim_end())).collect();
        Ok([earlier, &[Message::user(files + words)]].concat())
    }

    /// Returns how many files were waiting.
    pub fn drop_attached(&mut self) -> usize {
        self.attached.drain(..).count()
    }

    /// Forgets the older half of the turns, and returns how many. Trimming less would soon cost another prefill.
    pub fn trim(&mut self) -> usize {
        let is_question = |&index: &usize| self.history[index].role == Role::User;
        let starts: Vec<_> = (0..self.history.len()).filter(is_question).chain([self.history.len()]).collect();
        let dropped = starts.len() / 2;
        self.history.drain(starts[0]..starts[dropped]);
        dropped
    }
}
