//! What limits the tokens that may come next: bytes to be spelled first, or a grammar.

mod grammar;
mod guide;
mod numbers;
mod spelling;

use std::sync::{Arc, mpsc};

pub(crate) use llguidance::toktrie::SimpleVob as Mask;

use crate::Error;
use crate::prompts::Prompts;
use crate::request::Options;
use crate::scheduler::Message;
pub(crate) use grammar::Compiler;
pub use grammar::Grammar;
use guide::Guide;
pub(crate) use spelling::SortedTokens;
use spelling::Spelling;

/// It only ever hears of tokens that were chosen, so a draft leaves no trace in it.
pub(crate) enum Constraint {
    Free,
    Spelling(Spelling),
    Grammar(Guide),
}

impl Constraint {
    /// It may take long, and so runs on the caller's thread.
    pub fn new(options: &Options, prompts: &Arc<Prompts>, scheduler: &mpsc::Sender<Message>) -> Result<Self, Error> {
        Ok(match &options.grammar {
            Some(grammar) => Self::Grammar(Guide::start(grammar.clone(), prompts.clone(), scheduler.clone())?),
            None if options.spell_first.is_empty() => Self::Free,
            None => Self::Spelling(Spelling::new(options.spell_first.clone(), prompts)?),
        })
    }

    /// Waits a moment for the next mask, if another thread is working on it.
    pub fn await_mask(&mut self) -> Result<(), Error> {
        if let Self::Grammar(guide) = self { guide.receive() } else { Ok(()) }
    }

    /// Fails if that thread has been at it for too long.
    pub fn check_progress(&self) -> Result<(), Error> {
        if let Self::Grammar(guide) = self { guide.check_progress() } else { Ok(()) }
    }

    /// Whether [`mask`](Self::mask) is that of the next token.
    pub fn is_ready(&self) -> bool {
        !matches!(self, Self::Grammar(guide) if guide.is_working())
    }

    /// The tokens that may come next, which are never none. `None` allows all.
    pub fn mask(&self) -> Option<&Mask> {
        match self {
            Self::Free => None,
            Self::Spelling(spelling) => Some(&spelling.mask),
            Self::Grammar(guide) => Some(&guide.next.mask),
        }
    }

    /// The next tokens, as far as there is no choice about them.
    pub fn forced(&self) -> &[u32] {
        if let Self::Grammar(guide) = self { &guide.next.forced } else { &[] }
    }

    /// How many bytes are still to be spelled.
    pub fn unspelled(&self) -> usize {
        if let Self::Spelling(spelling) = self { spelling.bytes.len() } else { 0 }
    }

    /// Moves past a token that the mask allowed.
    pub fn accept(&mut self, token: u32, prompts: &Prompts) -> Result<(), Error> {
        match self {
            Self::Free => {}
            Self::Spelling(spelling) => match spelling.bytes.get(prompts.text.tokenizer.token_bytes(token).len()..) {
                None | Some([]) => *self = Self::Free,
                Some(rest) => *spelling = Spelling::new(rest.to_vec(), prompts)?,
            },
            Self::Grammar(guide) => guide.send(token),
        }
        Ok(())
    }
}
