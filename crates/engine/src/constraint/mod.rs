//! What limits the tokens that may come next: token healing, or a grammar.

mod compiled;
mod compiler;
mod grammar;
mod guide;
mod healing;
mod numbers;

use std::sync::{Arc, mpsc};

pub(crate) use llguidance::toktrie::SimpleVob as Mask;
use skipfill_cache::Key;

use crate::Error;
use crate::prompts::Prompts;
use crate::request::Options;
use crate::scheduler::Message;
pub(crate) use compiler::Compiler;
pub use grammar::Grammar;
use guide::Guide;
use healing::Healing;
pub(crate) use healing::SortedTokens;

/// It is told only of accepted tokens, so a rejected draft never has to be undone.
pub(crate) enum Constraint {
    Free,
    Healing(Healing),
    Grammar(Guide),
}

impl Constraint {
    /// It may take long, and so runs on the caller's thread. Requests of one `audience` share compiled grammars.
    pub fn new(
        options: &Options,
        audience: Key,
        prompts: &Arc<Prompts>,
        scheduler: &mpsc::Sender<Message>,
    ) -> Result<Self, Error> {
        Ok(match &options.grammar {
            Some(grammar) => {
                Self::Grammar(Guide::start(grammar.clone(), audience, prompts.clone(), scheduler.clone())?)
            }
            None if options.spell_first.is_empty() => Self::Free,
            None => Self::Healing(Healing::new(options.spell_first.clone(), prompts)?),
        })
    }

    /// Waits a moment for the next mask, if another thread is working on it.
    pub fn await_mask(&mut self) -> Result<(), Error> {
        if let Self::Grammar(guide) = self { guide.receive() } else { Ok(()) }
    }

    /// Fails if the next mask is overdue.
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
            Self::Healing(healing) => Some(&healing.mask),
            Self::Grammar(guide) => Some(&guide.next.mask),
        }
    }

    /// The next tokens, as far as there is no choice about them.
    pub fn forced(&self) -> &[u32] {
        if let Self::Grammar(guide) = self { &guide.next.forced } else { &[] }
    }

    /// How many bytes token healing must still produce.
    pub fn unspelled(&self) -> usize {
        if let Self::Healing(healing) = self { healing.bytes.len() } else { 0 }
    }

    /// Moves past a token that the mask allowed.
    pub fn accept(&mut self, token: u32, prompts: &Prompts) -> Result<(), Error> {
        match self {
            Self::Free => {}
            Self::Healing(healing) => match healing.bytes.get(prompts.text.tokenizer.token_bytes(token).len()..) {
                None | Some([]) => *self = Self::Free,
                Some(rest) => *healing = Healing::new(rest.to_vec(), prompts)?,
            },
            Self::Grammar(guide) => guide.send(token),
        }
        Ok(())
    }
}
