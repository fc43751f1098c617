//! Lazy grammars: a reply is free until its own text triggers a grammar, and is free again once that is satisfied.
//! Text outside a grammar needs no mask and no thread.

use std::fmt::Debug;
use std::sync::Arc;
use std::task::Waker;
use std::thread;

use skipfill_cache::Key;

use super::compiler::Compiler;
use super::grammar::Grammar;
use super::guide::Guide;
use crate::error::Error;

/// Holds parts of a reply to grammars, such as a tool's arguments once the model has named the tool.
///
/// It is no promise: if a grammar does not compile, or the text already breaks it, the reply stays free. The debug
/// form must cover all that shapes a reply, since it enters the key of a stored answer.
pub trait LazyGrammar: Debug + Send + Sync {
    /// A watcher for one reply.
    fn watcher(&self) -> Box<dyn ReplyWatcher>;
}

/// Reads one reply, token by token. It runs between the model's steps, so it must be quick.
pub trait ReplyWatcher: Send {
    /// Takes the text of the next token.
    fn push(&mut self, text: &str) -> Option<Trigger>;
}

/// What a token means for the tokens after it.
pub enum Trigger {
    /// They follow a grammar until it is satisfied.
    Begin {
        /// Writes the grammar, on another thread.
        grammar: Box<dyn FnOnce() -> Option<Grammar> + Send>,
        /// The start of the grammar's text, which the token already holds.
        written: String,
    },
    /// They are free, whether or not the grammar was satisfied.
    End,
}

pub(crate) struct Lazy {
    pub(super) state: State,
    watcher: Box<dyn ReplyWatcher>,
    audience: Key,
    compiler: Arc<Compiler>,
    runner: Waker,
}

pub(super) enum State {
    Free,
    Compiling(flume::Receiver<Result<Guide, Error>>),
    Held(Guide),
}

impl Lazy {
    pub(super) fn new(grammar: &dyn LazyGrammar, audience: Key, compiler: Arc<Compiler>, runner: Waker) -> Self {
        Self { state: State::Free, watcher: grammar.watcher(), audience, compiler, runner }
    }

    pub(super) fn poll_mask(&mut self) -> Result<(), Error> {
        if let State::Compiling(compiled) = &self.state {
            self.state = match compiled.try_recv() {
                Ok(Ok(guide)) => State::Held(guide),
                Ok(Err(error @ Error::Thread(_))) => return Err(error),
                Err(flume::TryRecvError::Empty) => return Ok(()),
                Ok(Err(_)) | Err(flume::TryRecvError::Disconnected) => State::Free,
            };
        }
        if let State::Held(guide) = &mut self.state
            && (guide.receive().is_err() || (!guide.is_working() && guide.next.is_satisfied))
        {
            self.state = State::Free;
        }
        Ok(())
    }

    pub(super) fn accept(&mut self, token: u32) -> Result<(), Error> {
        let tokenizer = self.compiler.tokenizer();
        let bytes = if tokenizer.is_control(token) { &[] } else { tokenizer.token_bytes(token) };
        let trigger = self.watcher.push(&String::from_utf8_lossy(bytes));
        if let State::Held(guide) = &mut self.state {
            guide.send(token);
        }
        match trigger {
            Some(Trigger::Begin { grammar, written }) => self.state = self.compile(grammar, written)?,
            Some(Trigger::End) => self.state = State::Free,
            None => {}
        }
        Ok(())
    }

    fn compile(&self, grammar: Box<dyn FnOnce() -> Option<Grammar> + Send>, written: String) -> Result<State, Error> {
        let (audience, compiler, runner) = (self.audience, self.compiler.clone(), self.runner.clone());
        let (sender, compiled) = flume::bounded(1);
        let compile = move || {
            if let Some(grammar) = grammar().filter(|grammar| grammar.check_size().is_ok()) {
                _ = sender.send(Guide::compile(grammar, written, audience, compiler, runner.clone()));
            }
            drop(sender);
            runner.wake();
        };
        thread::Builder::new().name("skipfill-grammar".to_owned()).spawn(compile).map_err(Error::Thread)?;
        Ok(State::Compiling(compiled))
    }
}
