//! The user's turns in a chat: typed with line editing and history on a terminal, or else one for each line of stdin.

use std::io::{self, IsTerminal};

use anyhow::Result;
use rustyline::error::ReadlineError;
use rustyline::{Behavior, Config, DefaultEditor};

use crate::input;

pub enum Lines {
    Typed(Box<DefaultEditor>),
    Piped,
}

impl Lines {
    pub fn open() -> Result<Self> {
        if !io::stdin().is_terminal() {
            return Ok(Self::Piped);
        }
        // The editor draws on the terminal itself, so a redirected stdout gets only the answers.
        let config = Config::builder().behavior(Behavior::PreferTerm).auto_add_history(true).build();
        Ok(Self::Typed(Box::new(DefaultEditor::with_config(config)?)))
    }

    pub fn are_typed(&self) -> bool {
        matches!(self, Self::Typed(_))
    }

    /// The next turn, or `None` at the end of the input. A paste is one turn, whatever line breaks it has.
    pub fn read(&mut self) -> Result<Option<String>> {
        let Self::Typed(editor) = self else { return input::line() };
        let mut turn = String::new();
        loop {
            match editor.readline(if turn.is_empty() { "> " } else { ". " }) {
                Err(ReadlineError::Eof) => return Ok(None),
                // Ctrl-C abandons the turn, as in a shell.
                Err(ReadlineError::Interrupted) => return Ok(Some(String::new())),
                line => turn += &line?,
            }
            match turn.strip_suffix('\\') {
                Some(start) => turn = format!("{start}\n"),
                None => return Ok(Some(turn)),
            }
        }
    }
}
