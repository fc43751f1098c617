//! While a typist pauses, caches the prompts for the places to which the cursor is likely to move.

use std::collections::HashMap;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;
use std::time::{Duration, Instant};

use skipfill_context::Vicinity;
use skipfill_engine::{Error, Request};
use skipfill_text::Prompt;

use super::{Caller, Completer, Shared};

/// Keys within a word follow each other faster than this, and each of them makes all guesses useless.
const PAUSE: Duration = Duration::from_millis(300);
/// A guess that waited behind a long chat seems to have taken as long as the chat.
const LONGEST_GUESS: Duration = Duration::from_secs(30);

/// The end of the guessing thread that keystrokes talk to.
pub(super) struct Guesser {
    events: Sender<Event>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    keystrokes: u64,
    /// Stops the latest guess.
    stop: Option<Box<dyn Fn() + Send>>,
    /// By namespace. Those come from API keys, so there are few.
    computed: HashMap<Option<String>, u64>,
}

enum Event {
    Started,
    Answered(Keystroke),
}

/// A request whose suggestion is running.
pub(super) struct Keystroke {
    guesser: Weak<Guesser>,
    number: u64,
    vicinity: Vicinity,
    caller: Caller,
}

impl Completer {
    /// From now on, uses pauses after a suggestion to cache the prompts for up to six places near its cursor. That takes
    /// at most `share` of the time, from 0 to 1, and changes no later prompt. Only the first call with a share counts.
    /// Its thread ends with the last clone of this completer.
    pub fn guess_when_idle(&self, share: f64) -> Result<(), Error> {
        if !(0.0..=1.0).contains(&share) {
            return Err(Error::InvalidSetting(format!("{share} is not a share from 0 to 1")));
        }
        let (events, received) = mpsc::channel();
        if share > 0.0 && self.0.guesser.set(Arc::new(Guesser { events, state: Mutex::default() })).is_ok() {
            let worker = Worker { shared: Arc::downgrade(&self.0), events: received, share, rested: Instant::now() };
            let thread = thread::Builder::new().name("skipfill-guesser".to_owned());
            thread.spawn(|| worker.run()).map_err(Error::Thread)?;
        }
        Ok(())
    }

    /// The prompt tokens that guesses have computed for the namespace of `caller`.
    pub fn guessed_tokens(&self, caller: &Caller) -> u64 {
        self.0.guesser.get().and_then(|guesser| guesser.state().computed.get(&caller.namespace).copied()).unwrap_or(0)
    }
}

impl Guesser {
    /// Ends the guesses for earlier keystrokes.
    pub fn start(self: &Arc<Self>, vicinity: Vicinity, caller: Caller) -> Keystroke {
        let mut state = self.state();
        state.keystrokes += 1;
        if let Some(stop) = state.stop.take() {
            stop();
        }
        _ = self.events.send(Event::Started);
        Keystroke { guesser: Arc::downgrade(self), number: state.keystrokes, vicinity, caller }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Keystroke {
    /// Starts the pause in which its guesses are computed, unless a later keystroke has come.
    pub fn answered(self) {
        if let Some(guesser) = self.guesser.upgrade().filter(|guesser| guesser.state().keystrokes == self.number) {
            _ = guesser.events.send(Event::Answered(self));
        }
    }
}

struct Worker {
    shared: Weak<Shared>,
    events: Receiver<Event>,
    share: f64,
    /// When the next guess may start.
    rested: Instant,
}

impl Worker {
    fn run(mut self) -> Option<()> {
        let mut event = self.events.recv().ok()?;
        loop {
            event = match event {
                Event::Started => self.events.recv().ok()?,
                Event::Answered(keystroke) => self.follow(&keystroke)?,
            };
        }
    }

    /// Guesses until the next event, and returns that event. `None` once the completer has been dropped.
    fn follow(&mut self, keystroke: &Keystroke) -> Option<Event> {
        self.rested = self.rested.max(Instant::now() + PAUSE);
        let mut prompts = None;
        loop {
            match self.events.recv_timeout(self.rested.saturating_duration_since(Instant::now())) {
                Err(RecvTimeoutError::Timeout) => {}
                received => return received.ok(),
            }
            let (started, shared) = (Instant::now(), self.shared.upgrade()?);
            let prompts = prompts.get_or_insert_with(|| shared.assembler.guesses(&keystroke.vicinity).into_iter());
            let Some(prompt) = prompts.next() else { break };
            if let Err(error) = compute(shared, keystroke, prompt) {
                tracing::debug!("a guess was not cached: {error}");
            }
            self.rested = Instant::now() + rest_after(started.elapsed(), self.share);
        }
        self.events.recv().ok()
    }
}

fn compute(shared: Arc<Shared>, keystroke: &Keystroke, prompt: Prompt) -> Result<(), Error> {
    let Some(guesser) = keystroke.guesser.upgrade() else { return Ok(()) };
    let request = keystroke.caller.scope(Request::prompt(prompt).max_tokens(0).background());
    let generation = {
        // Under the lock, a keystroke either comes first or finds the guess to stop.
        let mut state = guesser.state();
        if state.keystrokes != keystroke.number {
            return Ok(());
        }
        let generation = shared.engine.generate(request)?;
        state.stop = Some(Box::new(generation.stopper()));
        generation
    };
    let computed = generation.finish()?.cache.computed as u64;
    *guesser.state().computed.entry(keystroke.caller.namespace.clone()).or_default() += computed;
    Ok(())
}

/// How long to rest after `work`, so that it takes `share` of the time.
fn rest_after(work: Duration, share: f64) -> Duration {
    const LONGEST_REST: f64 = 1e6;
    Duration::from_secs_f64((work.min(LONGEST_GUESS).as_secs_f64() * (1.0 - share) / share).min(LONGEST_REST))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guess_and_its_rest_keep_to_the_share() {
        let rests = [0.25, 0.5, 1.0, 1e-300].map(|share| rest_after(Duration::from_secs(2), share).as_secs());
        assert_eq!(rests, [6, 2, 0, 1_000_000]);
    }
}
