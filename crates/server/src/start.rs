//! Hands a request's choices to the engine. If one is refused, the others are cancelled.

use skipfill_engine::{Grammar, Request};
use skipfill_tasks::{Fill, Stops};
use skipfill_text::Prompt;

use crate::call::Call;
use crate::choice::{Choice, Work};
use crate::failure::Failure;
use crate::options::{MAX_REPLIES, Options};

/// Continues each prompt, after `adjust` has added what is particular to the route. The choices share one copy of
/// the schema, which is taken out of `options`.
pub(crate) fn continuations(
    call: &Call,
    options: &mut Options,
    prompts: &[Prompt],
    adjust: impl Fn(Request) -> Request,
) -> Result<Vec<Choice>, Failure> {
    check_room(call, prompts.len() * options.choices)?;
    let (grammar, options) = (options.schema.take().map(Grammar::json_schema), &*options);
    let start = &|prompt: &Prompt, choice| {
        let request = grammar.iter().cloned().fold(options.request(prompt.clone(), choice), Request::grammar);
        Ok(Work::Plain(call.served.engine.generate(call.caller.scope(adjust(request)))?.into()))
    };
    recorded(call, prompts.iter().flat_map(|prompt| (0..options.choices).map(move |choice| start(prompt, choice))))
}

/// Fills in the middle, and gives the prompt as its caller may see it. The length, the stop strings and the caller are the
/// request's, whatever `fill` says.
pub(crate) fn suggestions(call: &Call, options: &Options, fill: Fill) -> Result<(Vec<Choice>, Prompt), Failure> {
    if options.schema.is_some() {
        return Err(Failure::Invalid("a suggestion cannot be held to a JSON schema".to_owned()));
    }
    check_room(call, options.choices)?;
    let (caller, stops) = (call.caller.clone(), Stops { strings: options.stop.clone(), ..fill.stops });
    let prepared = call.served.completer.prepare(&Fill { caller, stops, max_tokens: options.max_tokens, ..fill })?;
    let start = |choice| Ok(Work::Fill(prepared.start(|prompt| options.request(prompt, choice))?.into()));
    Ok((recorded(call, (0..options.choices).map(start))?, prepared.own_prompt()))
}

/// More replies than the queue has seats would be told to try again for ever.
fn check_room(call: &Call, replies: usize) -> Result<(), Failure> {
    let queue = call.served.engine.queue_limit();
    let limit = match replies {
        _ if replies > MAX_REPLIES => format!("the limit is {MAX_REPLIES}"),
        _ if replies > queue => format!("the server's --queue holds {queue}"),
        _ => return Ok(()),
    };
    Err(Failure::field("n", format!("times the number of prompts is {replies} replies, and {limit}")))
}

/// A request that is refused in part counts as none.
fn recorded(call: &Call, started: impl Iterator<Item = Result<Work, Failure>>) -> Result<Vec<Choice>, Failure> {
    let started = started.collect::<Result<Vec<_>, _>>()?;
    Ok(started.into_iter().map(|work| Choice::new(work, call.recorder())).collect())
}
