//! Shows an answer as it is written, then what it cost.

use std::mem;

use anyhow::Result;
use skipfill::{CacheUse, ChatEvent, ChatReply, ChatStream, Error, Finish, Generation, Piece, Reply};

use crate::{output, progress, repetition};

/// The answer goes to stdout. A model's reasoning goes to stderr, so that a pipe gets the answer alone.
pub fn stream(generation: Generation) -> Result<ChatReply> {
    stream_watched(generation, |_| {})
}

/// As [`stream`], but a reply that keeps repeating itself is cut.
pub fn stream_unless_it_loops(generation: Generation) -> Result<ChatReply> {
    let (stop, mut written, mut is_cut) = (generation.stopper(), String::new(), false);
    let chat = stream_watched(generation, |text| {
        written += text;
        if !is_cut && repetition::is_looping(&written) {
            is_cut = true;
            stop();
        }
    })?;
    if is_cut {
        output::note("the reply kept repeating itself, so it was cut: try a higher --temperature or --repeat-penalty");
    }
    Ok(chat)
}

fn stream_watched(generation: Generation, mut watch: impl FnMut(&str)) -> Result<ChatReply> {
    let (mut events, mut is_reasoning) = (ChatStream::new(generation), false);
    for event in after_prefill(&mut events) {
        match event? {
            ChatEvent::Reasoning(text) => {
                is_reasoning = true;
                output::aside(&text);
                watch(&text);
            }
            ChatEvent::Content(text) => {
                output::aside(if mem::take(&mut is_reasoning) { "\n\n" } else { "" });
                output::print(&text)?;
                watch(&text);
            }
            ChatEvent::Call { .. } | ChatEvent::Arguments { .. } => unreachable!("there are no tools"),
        }
    }
    let chat = events.finish()?;
    if is_reasoning {
        output::aside("\n");
    } else if !chat.turn.content.ends_with('\n') {
        output::print("\n")?;
    }
    output::note(summary(&chat.reply));
    Ok(chat)
}

pub fn print_pieces(pieces: impl Iterator<Item = Result<Piece, Error>>) -> Result<()> {
    after_prefill(pieces).try_for_each(|piece| output::print(&piece?.text))
}

/// Shows a spinner until the first item has come.
fn after_prefill<T>(mut items: impl Iterator<Item = T>) -> impl Iterator<Item = T> {
    let _spinner = progress::waiting("reading the prompt");
    items.next().into_iter().chain(items)
}

pub fn summary(reply: &Reply) -> String {
    let (reused, computed) = (reply.cache.reused, reply.cache.computed);
    let (first_token, generated) = (reply.timings.first_token.as_secs_f64() * 1000.0, reply.tokens.len());
    // The first token's time is the prompt's, so a rate needs a second one.
    let rate = match generated {
        0 | 1 => String::new(),
        _ if reply.cache.answer > 0 => String::new(),
        _ => format!(" at {:.1} tokens/s", (generated - 1) as f64 / reply.timings.generation.as_secs_f64()),
    };
    let cut = match reply.finish {
        Finish::Length => "; cut short by --max-tokens",
        Finish::ContextFull => "; cut short by a full context",
        Finish::TimedOut => "; cut short by --timeout",
        Finish::End | Finish::Stop(_) | Finish::Interrupted => "",
    };
    let (seed, why) = (reply.seed, explain(&reply.cache));
    let secret = reply.cache.secret.as_ref().map(|secret| format!("; {}", secret_note(secret)));
    format!(
        "{reused} tokens reused, {computed} computed ({why}); first token in {first_token:.0} ms; \
         {generated} generated{rate}; seed {seed}{}{cut}",
        secret.unwrap_or_default()
    )
}

/// Says why a restart will not find the rest of this prompt.
pub fn secret_note(secret: &skipfill::SecretMatch) -> String {
    format!("only the text before a secret is cached on disk ({secret})")
}

/// Which tiers served the prompt, and why they served no more.
fn explain(cache: &CacheUse) -> String {
    let tiers = [(cache.gpu, "the GPU"), (cache.ram, "RAM"), (cache.disk, "disk"), (cache.shared, "the shared cache")];
    let tiers =
        tiers.into_iter().filter(|&(tokens, _)| tokens > 0).map(|(tokens, tier)| format!("{tokens} from {tier}"));
    let source = if cache.answer_is_shared { " from the shared cache" } else { "" };
    let answer = (cache.answer > 0).then(|| format!("a stored answer{source}"));
    tiers.chain(answer).chain(cache.miss.as_ref().map(ToString::to_string)).collect::<Vec<_>>().join("; ")
}
