//! What limits the tokens that may come next: token healing, or a grammar.

mod compiled;
mod compiler;
mod grammar;
mod guide;
mod healing;
mod lazy;
mod numbers;

use std::sync::Arc;
use std::task::Waker;

pub(crate) use llguidance::toktrie::SimpleVob as Mask;
use skipfill_cache::Key;

use crate::error::Error;
use crate::prompts::Prompts;
use compiler::Compiler;
pub use grammar::Grammar;
use guide::Guide;
use healing::{Healing, SortedTokens};
use lazy::{Lazy, State};
pub use lazy::{LazyGrammar, ReplyWatcher, Trigger};

/// The tables of one model's vocabulary that its requests' constraints share.
pub(crate) struct Constraints {
    compiler: Arc<Compiler>,
    sorted_tokens: Arc<SortedTokens>,
}

impl Constraints {
    pub fn new(prompts: &Arc<Prompts>) -> Self {
        Self {
            compiler: Compiler::new(prompts.clone()).into(),
            sorted_tokens: SortedTokens::new(prompts.clone()).into(),
        }
    }

    pub fn prepare_healing(&self) {
        self.sorted_tokens.ids();
    }

    /// It may take long. Requests of one `audience` share compiled grammars.
    pub fn start(
        &self,
        grammar: Option<&Grammar>,
        lazy: Option<&dyn LazyGrammar>,
        healed: &[u8],
        audience: Key,
        runner: &Waker,
    ) -> Result<Constraint, Error> {
        let constraint = match grammar {
            Some(grammar) => {
                Constraint::Grammar(Guide::start(grammar.clone(), audience, self.compiler.clone(), runner.clone())?)
            }
            None if healed.is_empty() => Constraint::Free,
            None => Constraint::Healing(Healing::new(healed.to_vec(), self.sorted_tokens.clone())?),
        };
        let Some(lazy) = lazy else { return Ok(constraint) };
        let lazy = Lazy::new(lazy, audience, self.compiler.clone(), runner.clone());
        Ok(Constraint::Lazy { lazy: lazy.into(), outer: constraint.into() })
    }
}

/// It is told only of accepted tokens, so a rejected draft never has to be undone.
pub(crate) enum Constraint {
    Free,
    Healing(Healing),
    Grammar(Guide),
    /// `outer` holds the reply outside the lazy grammars. It is not told of the tokens inside them.
    Lazy {
        lazy: Box<Lazy>,
        outer: Box<Constraint>,
    },
}

impl Constraint {
    /// Waits a moment for the next mask, if another thread is working on it.
    pub fn poll_mask(&mut self) -> Result<(), Error> {
        match self {
            Self::Free | Self::Healing(_) => Ok(()),
            Self::Grammar(guide) => guide.receive(),
            Self::Lazy { lazy, outer } => lazy.poll_mask().and_then(|()| outer.poll_mask()),
        }
    }

    /// Fails if the next mask is overdue.
    pub fn check_progress(&self) -> Result<(), Error> {
        self.guide().map_or(Ok(()), Guide::check_progress)
    }

    /// Whether [`mask`](Self::mask) is that of the next token.
    pub fn is_ready(&self) -> bool {
        let is_compiling = matches!(self, Self::Lazy { lazy, .. } if matches!(lazy.state, State::Compiling(_)));
        !is_compiling && !self.guide().is_some_and(Guide::is_working)
    }

    /// The tokens that may come next, which are never none. `None` allows all.
    pub fn mask(&self) -> Option<&Mask> {
        match self {
            Self::Free => None,
            Self::Healing(healing) => Some(&healing.mask),
            Self::Grammar(guide) => Some(&guide.next.mask),
            Self::Lazy { outer, .. } => self.guide().map(|guide| &guide.next.mask).or_else(|| outer.mask()),
        }
    }

    /// The next tokens, as far as there is no choice about them.
    pub fn forced(&self) -> &[u32] {
        self.guide().map_or(&[], |guide| &guide.next.forced)
    }

    /// How many bytes token healing must still produce.
    pub fn bytes_to_heal(&self) -> usize {
        match self {
            Self::Free | Self::Grammar(_) => 0,
            Self::Healing(healing) => healing.bytes.len(),
            Self::Lazy { outer, .. } => outer.bytes_to_heal(),
        }
    }

    /// Moves past a token that the mask allowed.
    pub fn accept(&mut self, token: u32) -> Result<(), Error> {
        match self {
            Self::Free => {}
            Self::Healing(healing) => *self = healing.after(token)?.map_or(Self::Free, Self::Healing),
            Self::Grammar(guide) => guide.send(token),
            Self::Lazy { lazy, outer } => {
                if !matches!(lazy.state, State::Held(_)) {
                    outer.accept(token)?;
                }
                lazy.accept(token)?;
            }
        }
        Ok(())
    }

    /// The guide of the grammar that holds the next token.
    fn guide(&self) -> Option<&Guide> {
        match self {
            Self::Free | Self::Healing(_) => None,
            Self::Grammar(guide) => Some(guide),
            Self::Lazy { lazy, outer } => match &lazy.state {
                State::Held(guide) => Some(guide),
                State::Free | State::Compiling(_) => outer.guide(),
            },
        }
    }
}
