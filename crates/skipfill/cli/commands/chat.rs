//! `skipfill chat`

use anyhow::{Result, ensure};
use clap::Args;
use skipfill::tasks::template_sampling;
use skipfill::{
    ChatReply, Engine, Error, Finish, Generation, Message, Question, Request, Sampling, TaskError, Template, catalog,
};

use crate::flags::{AnswerFlags, InstructionFlags, ModelFlags};
use crate::lines::Lines;
use crate::{answer, model, output, shutdown};

const EXAMPLES: &str = "\
Examples:
  skipfill chat -m smollm2-135m --system \"Answer in one sentence.\"
  printf 'Name a fruit.\\nName another.\\n' | skipfill chat -m smollm2-135m";

const HELP: &str = "Ctrl-C stops an answer, /clear starts a new conversation, and /exit or Ctrl-D leaves";

/// Talk with a model
///
/// Each line is a turn, and only the new turn is computed. /clear starts a new conversation, and /exit leaves.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Chat {
    #[command(flatten)]
    instructions: InstructionFlags,
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    answer: AnswerFlags,
}

impl Chat {
    pub fn run(self) -> Result<()> {
        let template = self.instructions.template()?;
        // A template that needs a file would refuse every turn.
        template.iter().try_for_each(|template| template.render(&[], "a turn").map(drop))?;
        let engine = model::load(&self.model, catalog::DEFAULT_INSTRUCT)?;
        shutdown::close_on_signal()?;
        ensure!(engine.has_chat_template(), "{}: use `skipfill run --raw`", Error::NoChatTemplate);
        let mut lines = Lines::open()?;
        if lines.are_typed() {
            output::note(HELP);
        }
        let (mut history, mut refused) = (Vec::new(), 0);
        while let Some(line) = lines.read()? {
            let mut messages = match (line.trim(), &template) {
                ("", _) => continue,
                ("/exit", _) => break,
                ("/clear", _) => {
                    history.clear();
                    continue;
                }
                (line, _) if lines.are_typed() && looks_like_command(line) => {
                    output::note(HELP);
                    continue;
                }
                (_, Some(template)) if history.is_empty() => template.render(&[], line.trim_end())?,
                _ => {
                    let earlier = if history.is_empty() { self.instructions.opening() } else { history.clone() };
                    [earlier, vec![Message::user(line.trim_end())]].concat()
                }
            };
            match self.start(&engine, template.as_ref(), messages.clone()) {
                Ok(generation) => {
                    let ChatReply { turn, reply, .. } = if lines.are_typed() {
                        shutdown::interruptible(generation.stopper(), || answer::stream(generation))?
                    } else {
                        answer::stream(generation)?
                    };
                    // A turn that was stopped before any answer is taken back.
                    if reply.finish != Finish::Interrupted || !turn.content.is_empty() {
                        messages.push(turn.into());
                        history = messages;
                    }
                }
                Err(TaskError::Engine(error @ (Error::PromptTooLong { .. } | Error::TextTooLong { .. }))) => {
                    output::error(format_args!("{error}; this turn is left out: shorten it, or /clear the others"));
                    refused += 1;
                }
                Err(error) => return Err(error.into()),
            }
        }
        // A person has seen each refusal. A script has only the exit status to go by.
        ensure!(refused == 0 || lines.are_typed(), "{refused} of the turns went unanswered");
        Ok(())
    }

    fn start(
        &self,
        engine: &Engine,
        template: Option<&Template>,
        messages: Vec<Message>,
    ) -> Result<Generation, TaskError> {
        let (request, sampling) = match template {
            Some(template) => {
                (Question::continuing(engine, template, messages)?.request(), template_sampling(template))
            }
            None => (Request::chat(messages), Sampling::default()),
        };
        Ok(engine.generate(self.answer.apply(request, sampling))?)
    }
}

/// Such as `/help`, `/?` or another program's `/quit`, which the model would only make up an answer to.
fn looks_like_command(line: &str) -> bool {
    line.strip_prefix('/').is_some_and(|name| name == "?" || name.chars().all(char::is_alphabetic))
}
