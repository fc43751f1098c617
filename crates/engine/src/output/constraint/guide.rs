//! Follows a grammar on a thread of its own, so that a slow mask holds up no other request.

use std::sync::{Arc, PoisonError};
use std::task::Waker;
use std::thread;
use std::time::{Duration, Instant};

use llguidance::{CancellationHandle, Matcher};
use skipfill_cache::Key;

use super::compiled::Next;
use super::compiler::Compiler;
use super::grammar::{Grammar, MAX_BYTES};
use crate::error::{Error, grammar_error};

/// How long the runner waits for a mask. Most take far less, and a request whose mask is late skips a step.
const MASK_WAIT: Duration = Duration::from_millis(1);
/// A few bytes of grammar can force terabytes of text, which llguidance would spell out in memory. Only a clock can stop it.
const TIME_LIMIT: Duration = Duration::from_secs(2);
/// The compiler recurses along a chain of rules, and an overflow would end the process. So the stack grows with the
/// grammar. Untouched pages take no memory, but count against `ulimit -v`.
const BASE_STACK_BYTES: usize = 16 << 20;
const STACK_BYTES_PER_BYTE: usize = 1000;

/// The runner's handle on a grammar's thread. Dropping it ends the thread.
pub(crate) struct Guide {
    pub(super) next: Next,
    tokens: flume::Sender<u32>,
    results: flume::Receiver<Result<Next, Error>>,
    /// When the token was sent whose result has yet to come.
    asked: Option<Instant>,
    cancellation: CancellationHandle,
}

impl Guide {
    /// Waits for the compilation and the first mask.
    pub(super) fn start(
        grammar: Grammar,
        audience: Key,
        compiler: Arc<Compiler>,
        runner: Waker,
    ) -> Result<Self, Error> {
        let mut guide = Self::compile(grammar, String::new(), audience, compiler, runner)?;
        guide.receive_within(TIME_LIMIT)?;
        if guide.is_working() { Err(forces_too_much()) } else { Ok(guide) }
    }

    /// Waits for the compilation alone. The first mask is that of the token after `written`.
    pub(super) fn compile(
        grammar: Grammar,
        written: String,
        audience: Key,
        compiler: Arc<Compiler>,
        runner: Waker,
    ) -> Result<Self, Error> {
        let ((tokens, chosen), (sender, results)) = (flume::unbounded(), flume::unbounded());
        let (compiled, compilation) = flume::bounded(1);
        let stack_bytes = BASE_STACK_BYTES + STACK_BYTES_PER_BYTE * grammar.size();
        let follow = move || {
            let announce = |matcher: &Matcher| _ = compiled.send(Ok(matcher.cancellation_handle().unwrap_or_default()));
            let (mut matcher, first) = match begin(&grammar, audience, &compiler, announce) {
                Ok(begun) => begun,
                Err(error) => return drop(compiled.send(Err(error))),
            };
            _ = sender.send(if written.is_empty() { first } else { advance_past(&mut matcher, &written) });
            runner.wake_by_ref();
            for token in chosen {
                _ = sender.send(advance(&mut matcher, &[token]));
                runner.wake_by_ref();
            }
        };
        let thread = thread::Builder::new().name("skipfill-grammar".to_owned()).stack_size(stack_bytes);
        thread.spawn(follow).map_err(Error::Thread)?;
        let cancellation = compilation.recv().unwrap_or_else(|_| Err(crashed()))?;
        Ok(Self { next: Next::default(), tokens, results, asked: Some(Instant::now()), cancellation })
    }

    /// Fails once a mask is overdue.
    pub(super) fn check_progress(&self) -> Result<(), Error> {
        let is_overdue = self.asked.is_some_and(|asked| asked.elapsed() > TIME_LIMIT) && self.results.is_empty();
        if is_overdue { Err(forces_too_much()) } else { Ok(()) }
    }

    pub(super) fn is_working(&self) -> bool {
        self.asked.is_some()
    }

    pub(super) fn send(&mut self, token: u32) {
        _ = self.tokens.send(token);
        self.asked = Some(Instant::now());
    }

    pub(super) fn receive(&mut self) -> Result<(), Error> {
        self.receive_within(MASK_WAIT)
    }

    fn receive_within(&mut self, time: Duration) -> Result<(), Error> {
        let Some(asked) = self.asked else { return Ok(()) };
        match self.results.recv_deadline(asked + time) {
            Ok(next) => (self.next, self.asked) = (next?, None),
            Err(flume::RecvTimeoutError::Timeout) => {}
            Err(flume::RecvTimeoutError::Disconnected) => return Err(crashed()),
        }
        Ok(())
    }
}

impl Drop for Guide {
    fn drop(&mut self) {
        self.cancellation.cancel();
    }
}

/// A matcher of the request's own, and its first mask. `announce` is called between the two, so that a mask that takes
/// too long can be cancelled.
fn begin(
    grammar: &Grammar,
    audience: Key,
    compiler: &Compiler,
    announce: impl Fn(&Matcher),
) -> Result<(Matcher, Result<Next, Error>), Error> {
    let slot = compiler.compiled.slot(audience, grammar);
    let mut slot = slot.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((original, first)) = &*slot {
        // A shallow clone would share the lexer, and its lock, with every other request.
        let matcher = original.deep_clone();
        announce(&matcher);
        return Ok((matcher, Ok(first.clone())));
    }
    let mut matcher = compiler.compile(grammar)?;
    announce(&matcher);
    let first = advance(&mut matcher, &[]);
    *slot =
        first.as_ref().ok().map(|first| (matcher.deep_clone(), first.clone())).filter(|(copy, _)| !copy.is_cancelled());
    Ok((matcher, first))
}

fn advance_past(matcher: &mut Matcher, text: &str) -> Result<Next, Error> {
    let tokens = matcher.tok_env().map_err(grammar_error)?.tok_trie().greedy_tokenize(text.as_bytes());
    advance(matcher, &tokens)
}

fn advance(matcher: &mut Matcher, tokens: &[u32]) -> Result<Next, Error> {
    tokens.iter().try_for_each(|&token| matcher.consume_token(token)).map_err(grammar_error)?;
    // Forced text is tokenized anew for every token.
    if !matcher.is_stopped() && matcher.compute_ff_bytes().len() > MAX_BYTES {
        return Err(forces_too_much());
    }
    let forced = if matcher.is_stopped() { Vec::new() } else { matcher.compute_ff_tokens() };
    let mask = matcher.compute_mask_or_eos().map_err(grammar_error)?;
    Ok(Next { mask, forced, is_satisfied: matcher.is_stopped() || matcher.is_accepting().map_err(grammar_error)? })
}

fn forces_too_much() -> Error {
    grammar_error(format!("it forces over {MAX_BYTES} bytes of text, or takes over {TIME_LIMIT:?} for one token"))
}

fn crashed() -> Error {
    grammar_error("its matcher has crashed")
}
