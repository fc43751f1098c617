//! Runs a request's choices to their ends, as one body or as a stream of events.

use axum::Json;
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::future::try_join_all;
use futures_util::stream::{self, StreamExt};
use serde::Serialize;
use serde_json::Value;
use skipfill_engine::Reply;
use skipfill_tasks::coldest;
use tokio::time::{Instant, timeout_at};

use crate::choice::{Choice, Update};
use crate::failure::{Failure, Protocol};
use crate::options::Options;
use crate::report::headers;
use crate::runtime::blocking;
use crate::start::Choices;

pub(crate) type Events = Vec<Result<Event, axum::Error>>;

/// How a protocol writes the replies to one request. A choice's index counts through all prompts of a batch.
pub(crate) trait ReplyFormat: Send + 'static {
    const PROTOCOL: Protocol;

    fn options(&self) -> &Options;

    /// The body of an unstreamed reply.
    fn whole<'a>(&'a self, replies: &'a [Reply]) -> impl Serialize;

    /// The events for one step of a streamed reply.
    fn update(&mut self, index: usize, update: Update) -> Events;

    /// What breaks a long silence. It may come before the first update.
    fn keep_alive(&mut self) -> Events {
        vec![Ok(Event::DEFAULT_KEEP_ALIVE)]
    }

    /// The last events of a stream that has failed.
    fn failure(&mut self, failure: &Failure) -> Events {
        vec![Event::default().json_data(Self::PROTOCOL.body(failure))]
    }
}

/// There is at least one choice. The cache headers describe the first prompt.
pub(crate) async fn respond(choices: Choices, format: impl ReplyFormat) -> Result<Response, Failure> {
    let choices = choices.started().await?;
    if format.options().stream { streamed(choices, format).await } else { whole(choices, format).await }
}

async fn whole(choices: Vec<Choice>, format: impl ReplyFormat) -> Result<Response, Failure> {
    let replies = try_join_all(choices.into_iter().map(Choice::finish)).await?;
    let cache = coldest(replies[..format.options().choices].iter().map(|reply| &reply.cache));
    let body = || Json(format.whole(&replies)).into_response();
    let may_be_large = format.options().logprobs.is_some();
    Ok((cache.map(headers), if may_be_large { blocking(body) } else { body() }).into_response())
}

async fn streamed<Format: ReplyFormat>(choices: Vec<Choice>, format: Format) -> Result<Response, Failure> {
    let number = |(index, choice): (usize, Choice)| choice.updates().map(move |update| (index, update)).boxed();
    let mut updates: Vec<_> = choices.into_iter().enumerate().map(number).collect();
    // The headers wait for the first tokens, so that they can report the cache and an early failure gets its status.
    // They wait only until the first ping is due, since a proxy takes a long silence for a dead server.
    let &Options { choices, ping_interval, .. } = format.options();
    let (mut starts, deadline) = (Vec::new(), Instant::now() + ping_interval);
    for updates in &mut updates[..choices] {
        let Ok(start) = timeout_at(deadline, updates.next()).await else { break };
        starts.push(start.expect("a choice starts or fails").1?);
    }
    let caches =
        starts.iter().filter_map(|start| if let Update::Start { cache, .. } = start { cache.as_ref() } else { None });
    let headers = coldest(caches).filter(|_| starts.len() == choices).map(headers);

    let updates = stream::iter(starts.into_iter().map(Ok).enumerate()).chain(stream::select_all(updates));
    let events = stream::unfold(Some((updates, format, deadline)), move |state| async move {
        let (mut updates, mut format, deadline) = state?;
        let events = match timeout_at(deadline, updates.next()).await {
            Ok(Some((index, Ok(update)))) => format.update(index, update),
            Ok(Some((_, Err(error)))) => return Some((format.failure(&error.into()), None)),
            Ok(None) => return None,
            Err(_) => format.keep_alive(),
        };
        // Text that the parser holds back is silence to the client too.
        let deadline = if events.is_empty() { deadline } else { Instant::now() + ping_interval };
        Some((events, Some((updates, format, deadline))))
    });
    Ok((headers, Sse::new(events.flat_map(stream::iter))).into_response())
}

/// An event that is named after its `type`.
pub(crate) fn named_event(data: Value) -> Result<Event, axum::Error> {
    Event::default().event(data["type"].as_str().unwrap_or_default()).json_data(data)
}
