//! `skipfill complete`

use std::io::{self, IsTerminal};

use anyhow::{Result, ensure};
use clap::{Args, ValueHint};
use skipfill::{Fill, Finish, Request, Sampling, Stops};

use crate::flags::{AnswerFlags, CursorFlags, ModelFlags};
use crate::{answer, output, shutdown};

const EXAMPLES: &str = "\
Examples:
  skipfill complete -m smollm2-135m Cargo.toml:2:8
  skipfill complete --repo . --open src/config.rs src/main.rs:40:17";

/// Suggest text at a position in a file
///
/// Prints exactly what belongs at the cursor, with the file's line ends. The file is not changed.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Complete {
    /// Lines and columns count from 1, and columns count bytes. The file `-` is stdin
    #[arg(value_name = "FILE:LINE:COLUMN", value_hint = ValueHint::FilePath, allow_hyphen_values = true)]
    position: String,
    #[command(flatten)]
    prompt: CursorFlags,
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    answer: AnswerFlags,
}

impl Complete {
    pub fn run(self) -> Result<()> {
        let (cursor, completer) = self.prompt.open(&self.position, &self.model)?;
        shutdown::close_on_signal()?;
        let fill = cursor.fill()?;
        let stops = Stops { strings: self.answer.stop.clone(), indent: None };
        let fill = Fill { max_tokens: self.answer.max_tokens.unwrap_or(fill.max_tokens), stops, ..fill };
        let request = |prompt| self.answer.apply(Request::prompt(prompt), Sampling::greedy());
        let mut completion = completer.prepare(&fill)?.start(request)?;
        answer::print_pieces(&mut completion)?;
        let reply = completion.finish()?;
        // A program that inserts the suggestion must get nothing more.
        if io::stdout().is_terminal() {
            output::print("\n")?;
        }
        output::note(answer::summary(&reply));
        ensure!(reply.finish != Finish::TimedOut, "the suggestion was not complete within --timeout");
        Ok(())
    }
}
