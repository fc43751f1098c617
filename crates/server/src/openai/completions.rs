//! `/v1/completions`.

use axum::response::Response;
use serde::Serialize;
use serde_json::{Map, Value, json};
use skipfill_engine::{Engine, Logprobs, Reply, Request};
use skipfill_tasks::{Cursor, Fill, Stops};
use skipfill_text::Prompt;

use super::envelope::{Envelope, choice, finished, prompt_text, token_text};
use super::{MAX_LOGPROBS, top_logprobs};
use crate::choice::Update;
use crate::editor::{self, PromptText};
use crate::failure::{Failure, Protocol};
use crate::fields::{Fields, Strings};
use crate::incoming::Incoming;
use crate::options::{Options, Route};
use crate::prompt;
use crate::respond::{Events, ReplyFormat, respond};
use crate::start::{self, Choices};

pub(super) async fn complete(incoming: Incoming) -> Result<Response, Failure> {
    let read = incoming.read(|incoming, fields| {
        let (engine, echo) = (incoming.served.engine.clone(), fields.flag("echo")?);
        let logprobs = top_logprobs(fields, "logprobs")?;
        let mut options = Options { logprobs, ..Options::for_completion(fields, incoming, Route::TextCompletion)? };
        let (choices, prompts) = match fields.get::<String>("suffix")? {
            Some(_) if echo => return Err(Failure::field("suffix", "cannot be used together with \"echo\"")),
            Some(suffix) => fill(incoming, fields, &options, &suffix)?,
            None => continue_prompts(incoming, fields, &mut options, echo)?,
        };
        let envelope = Envelope::new(incoming, fields, "text_completion", prompts.len(), options.choices)?;
        let offsets = vec![0; prompts.len() * options.choices];
        Ok((choices, Completions { envelope, engine, options, prompts, echo, offsets }))
    });
    let (choices, completions) = read.await?;
    respond(choices, completions).await
}

type Started = (Choices, Vec<Prompt>);

fn continue_prompts(
    incoming: &Incoming,
    fields: &Fields,
    options: &mut Options,
    echo: bool,
) -> Result<Started, Failure> {
    let text = PromptText::read(fields);
    // An echo is of the prompt as it was sent.
    let rendered = text.rendered(incoming)?.filter(|_| !echo);
    if let Some(rendered) = rendered.as_ref().filter(|_| incoming.is_for_editor()) {
        options.limit_logprobs(&incoming.served.engine, 1, 0, MAX_LOGPROBS)?;
        return editor::suggest(incoming, options, rendered).map(|(choices, prompt)| (choices, vec![prompt]));
    }
    let prompts = prompt::read(fields, &incoming.served.engine)?;
    let echoed = if echo { prompts.iter().map(|prompt| prompt.tokens.len()).sum() } else { 0 };
    options.limit_logprobs(&incoming.served.engine, prompts.len(), echoed, MAX_LOGPROBS)?;
    let scored = options.logprobs.filter(|_| echo);
    let score = |request: Request| if let Some(top) = scored { request.prompt_logprobs(top) } else { request };
    Ok((start::continuations(incoming, options, &prompts, score)?.of_rendered_prompt(rendered.is_some()), prompts))
}

/// Even an empty suffix asks for the middle.
fn fill(incoming: &Incoming, fields: &Fields, options: &Options, suffix: &str) -> Result<Started, Failure> {
    let engine = &incoming.served.engine;
    let prefixes = fields.get::<Strings>("prompt").ok().flatten().map(Vec::from).unwrap_or_default();
    let [prefix] = &prefixes[..] else { return Err(Failure::field("prompt", "must be one text if there is a suffix")) };
    options.limit_logprobs(engine, 1, 0, MAX_LOGPROBS)?;
    let stops = Stops { indent: Some(0), ..Stops::default() };
    let (choices, _) =
        start::suggestions(incoming, options, Fill { stops, ..Fill::new(Cursor::between(prefix, suffix)) })?;
    // It serves only to count the offsets of log probabilities.
    let before = if options.logprobs.is_some() { engine.tokenizer().encode_text(prefix)? } else { Vec::new() };
    Ok((choices, vec![Prompt::from_tokens(before)]))
}

struct Completions {
    envelope: Envelope,
    engine: Engine,
    options: Options,
    /// What each choice's text follows.
    prompts: Vec<Prompt>,
    echo: bool,
    /// For each streamed choice, the characters of its prompt and its tokens so far.
    offsets: Vec<usize>,
}

/// A token and its log probabilities, which a prompt's first token lacks.
type Scored<'a> = (u32, Option<&'a Logprobs>);

impl ReplyFormat for Completions {
    const PROTOCOL: Protocol = Protocol::OpenAi;

    fn options(&self) -> &Options {
        &self.options
    }

    fn whole<'a>(&'a self, replies: &'a [Reply]) -> impl Serialize {
        let translate = |(index, reply): (usize, &Reply)| {
            let (text, echoed, mut offset) = self.opening(index, &reply.prompt_logprobs);
            let generated = reply.tokens.iter().copied().zip(reply.logprobs.iter().map(Some));
            let logprobs = self.logprobs(echoed.into_iter().chain(generated), &mut offset);
            finished(choice(index, "text", (text + &reply.text).into(), logprobs), &(&reply.finish).into(), reply)
        };
        self.envelope.whole(replies.iter().enumerate().map(translate).collect(), replies)
    }

    fn update(&mut self, index: usize, update: Update) -> Events {
        let (text, tokens, mut offset) = match &update {
            Update::Start { prompt_logprobs, .. } => self.opening(index, prompt_logprobs),
            Update::Piece(piece) => {
                (piece.text.clone(), vec![(piece.token, piece.logprobs.as_ref())], self.offsets[index])
            }
            Update::End(reply) => {
                let last = finished(choice(index, "text", "".into(), Value::Null), &(&reply.finish).into(), reply);
                return self.envelope.end(index, last, reply);
            }
        };
        let is_empty = text.is_empty() && (tokens.is_empty() || self.options.logprobs.is_none());
        let logprobs = self.logprobs(tokens.into_iter(), &mut offset);
        self.offsets[index] = offset;
        Vec::from_iter((!is_empty).then(|| self.envelope.event(choice(index, "text", text.into(), logprobs))))
    }
}

impl Completions {
    /// The text and the tokens that a choice echoes, and the offset at which its first token stands.
    fn opening<'a>(&self, index: usize, logprobs: &'a [Logprobs]) -> (String, Vec<Scored<'a>>, usize) {
        let prompt = &self.prompts[index / self.options.choices];
        let tokens = prompt.tokens.iter().copied();
        if !self.echo {
            let offset = self.options.logprobs.map_or(0, |_| tokens.map(|id| self.characters(id)).sum());
            return (String::new(), Vec::new(), offset);
        }
        let scored = tokens.zip([None].into_iter().chain(logprobs.iter().map(Some))).collect();
        (prompt_text(self.engine.tokenizer(), prompt), scored, 0)
    }

    fn logprobs<'a>(&self, tokens: impl Iterator<Item = Scored<'a>>, offset: &mut usize) -> Value {
        if self.options.logprobs.is_none() {
            return Value::Null;
        }
        let text = |id| token_text(self.engine.tokenizer(), id).into_owned();
        let mut columns: [Vec<Value>; 4] = Default::default();
        for (id, logprobs) in tokens {
            let likeliest = |Logprobs { chosen, top }: &Logprobs| {
                top.iter()
                    .chain([&(id, *chosen)])
                    .map(|&(id, logprob)| (text(id), logprob.into()))
                    .collect::<Map<_, _>>()
            };
            let chosen = logprobs.map(|logprobs| logprobs.chosen);
            let row = [text(id).into(), chosen.into(), logprobs.map(likeliest).into(), json!(offset)];
            columns.iter_mut().zip(row).for_each(|(column, cell)| column.push(cell));
            *offset += self.characters(id);
        }
        ["tokens", "token_logprobs", "top_logprobs", "text_offset"].into_iter().zip(columns).collect()
    }

    /// The characters that begin in a token. The start token is no part of the text.
    fn characters(&self, id: u32) -> usize {
        let tokenizer = self.engine.tokenizer();
        let bytes = if tokenizer.start_token() == Some(id) { &[] } else { tokenizer.token_bytes(id) };
        bytes.iter().filter(|&&byte| byte & 0xC0 != 0x80).count()
    }
}
