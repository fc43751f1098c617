//! Hands a request's choices to the engine. If one is refused, the others are cancelled.

use skipfill_engine::{Engine, Grammar, Request};
use skipfill_tasks::{Fill, PreparedChat, Stops};
use skipfill_text::Prompt;

use crate::choice::{Choice, Running};
use crate::failure::Failure;
use crate::incoming::Incoming;
use crate::monitor::Recorder;
use crate::options::{MAX_REPLIES, Options};
use crate::runtime::compilation;
use crate::warm_ups::{NextTurn, Turn};

/// A request's choices. Those with a grammar start only in [`started`](Self::started), since compiling one may take
/// seconds.
pub(crate) struct Choices {
    engine: Engine,
    recorder: Recorder,
    running: Vec<Running>,
    /// One for each prompt.
    with_grammar: Vec<Request>,
    per_prompt: u32,
    next_turn: Option<NextTurn>,
}

impl Choices {
    fn new(incoming: &Incoming, options: &Options, prompts: usize) -> Result<Self, Failure> {
        check_room(incoming, prompts * options.choices)?;
        let (engine, recorder, per_prompt) =
            (incoming.served.engine.clone(), incoming.recorder(), options.choices as u32);
        Ok(Self { engine, recorder, running: Vec::new(), with_grammar: Vec::new(), per_prompt, next_turn: None })
    }

    /// Adds the choices of one prompt.
    fn add(&mut self, request: Request, has_grammar: bool) -> Result<(), Failure> {
        if has_grammar {
            self.with_grammar.push(request);
        } else {
            for choice in 0..self.per_prompt {
                self.running.push(Running::Generation(self.engine.generate(request.clone().choice(choice))?.into()));
            }
        }
        Ok(())
    }

    /// Says whether they continue a fill-in-the-middle prompt that `/editor` could have laid out.
    pub fn of_rendered_prompt(mut self, is_rendered: bool) -> Self {
        self.recorder.is_rendered = is_rendered;
        self
    }

    /// Metrics count a request only once all its choices have started.
    pub async fn started(mut self) -> Result<Vec<Choice>, Failure> {
        for request in self.with_grammar {
            for choice in 0..self.per_prompt {
                let (engine, request) = (self.engine.clone(), request.clone().choice(choice));
                self.running.push(Running::Generation(compilation(move || engine.generate(request)).await?.into()));
            }
        }
        Ok(self
            .running
            .into_iter()
            .map(|work| Choice::new(work, self.recorder.clone(), self.next_turn.take()))
            .collect())
    }
}

/// Continues each prompt, after `adjust` has added what is particular to the route. The choices share one copy of
/// the schema, which is taken out of `options`.
pub(crate) fn continuations(
    incoming: &Incoming,
    options: &mut Options,
    prompts: &[Prompt],
    adjust: impl Fn(Request) -> Request,
) -> Result<Choices, Failure> {
    let (mut choices, grammar) =
        (Choices::new(incoming, options, prompts.len())?, options.schema.take().map(Grammar::json_schema));
    for prompt in prompts {
        let mut request = incoming.caller.scope(adjust(options.apply(Request::prompt(prompt.clone()))));
        if let Some(grammar) = &grammar {
            request = request.grammar(grammar.clone());
        }
        choices.add(request, grammar.is_some())?;
    }
    Ok(choices)
}

/// Answers a chat.
pub(crate) fn turns(incoming: &Incoming, options: &Options, chat: &PreparedChat) -> Result<Choices, Failure> {
    let mut choices = Choices::new(incoming, options, 1)?;
    let request = chat.request(|request| incoming.caller.scope(options.apply(request)));
    // Of several choices, nobody knows which will come back.
    if options.cache_prompt && options.choices == 1 {
        let turn = Turn { chat: chat.clone(), request: request.clone(), caller: incoming.caller.clone() };
        choices.next_turn = Some(incoming.served.warm_ups.begin(turn));
    }
    choices.add(request, chat.has_grammar())?;
    Ok(choices)
}

/// Fills in the middle, and gives the prompt as its caller may see it. The length, the stop strings and the caller are the
/// request's, whatever `fill` says.
pub(crate) fn suggestions(incoming: &Incoming, options: &Options, fill: Fill) -> Result<(Choices, Prompt), Failure> {
    if options.schema.is_some() {
        return Err(Failure::Invalid("a suggestion cannot be held to a JSON schema".to_owned()));
    }
    let mut choices = Choices::new(incoming, options, 1)?;
    let (caller, stops) = (incoming.caller.clone(), Stops { strings: options.stop.clone(), ..fill.stops });
    let prepared =
        incoming.served.completer.prepare(&Fill { caller, stops, max_tokens: options.max_tokens, ..fill })?;
    for choice in 0..choices.per_prompt {
        let completion = prepared.start(|prompt| options.apply(Request::prompt(prompt)).choice(choice))?;
        choices.running.push(Running::Completion(completion.into()));
    }
    Ok((choices, prepared.own_prompt()))
}

/// More replies than the queue can ever hold are a 400, since a 429 would ask the client to try again for ever.
fn check_room(incoming: &Incoming, replies: usize) -> Result<(), Failure> {
    let queue = incoming.served.engine.queue_limit();
    let limit = match replies {
        _ if replies > MAX_REPLIES => format!("the limit is {MAX_REPLIES}"),
        _ if replies > queue => format!("the server's --queue holds {queue}"),
        _ => return Ok(()),
    };
    Err(Failure::field("n", format!("times the number of prompts is {replies} replies, and {limit}")))
}
