//! `skipfill chat`

mod conversation;
mod saved;

use std::ffi::OsStr;
use std::path::PathBuf;

use anyhow::{Result, anyhow, bail, ensure};
use clap::Args;
use skipfill::tasks::template_sampling;
use skipfill::{ChatReply, Engine, Error, Finish, Question, Request, Runtime, Sampling, TaskError, Template, catalog};

use self::conversation::Conversation;
use self::saved::Saved;
use crate::flags::{AnswerFlags, InstructionFlags, ModelFlags};
use crate::lines::Lines;
use crate::{answer, input, model, output, shutdown};

const EXAMPLES: &str = "\
Examples:
  skipfill chat -m smollm2-135m --system \"Answer in one sentence.\"
  skipfill chat -m smollm2-135m --file README.md
  printf 'Name a fruit.\\nName another.\\n' | skipfill chat -m smollm2-135m";

const HELP: &str = "\
/file PATH   show a file or a folder to the model, with your next message
/model NAME  go on with another model
/save NAME   save the conversation, for `skipfill chat --resume NAME`
/trim        forget the older half of the conversation
/clear       start a new conversation
/exit        leave, as Ctrl-D does
End a line with \\ to type another. Ctrl-C stops an answer.
";

const WAYS_ON: &str = "/trim forgets the older turns, and /clear all of them";

/// Talk with a model
///
/// Each line is a turn, and only the new turn is computed. /help lists the commands.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Chat {
    /// Text files, or folders of them, to put before your first message
    #[arg(short, long = "file", value_name = "PATH")]
    files: Vec<PathBuf>,
    /// Go on with a conversation that /save has saved, and with its model unless --model names another
    #[arg(long, value_name = "NAME")]
    resume: Option<String>,
    #[command(flatten)]
    instructions: InstructionFlags,
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    answer: AnswerFlags,
}

/// A chat in progress.
struct Session<'a> {
    flags: &'a Chat,
    template: Option<Template>,
    runtime: Runtime,
    engine: Engine,
    /// Where `engine` came from.
    source: String,
    conversation: Conversation,
    /// The one saved conversation that /save may replace.
    saved_as: Option<String>,
    lines: Lines,
}

impl Chat {
    pub fn run(self) -> Result<()> {
        ensure!(!self.files.iter().any(|path| input::is_stdin(path)), "--file cannot be stdin, which has the turns");
        let (template, mut conversation) = (self.instructions.template()?, Conversation::default());
        let saved = self.resume.as_deref().map(Saved::read).transpose()?;
        conversation.history = saved.as_ref().map(Saved::messages).transpose()?.unwrap_or_default();
        conversation.attach(&self.files)?;
        // A template that needs a file would refuse every turn.
        conversation.with_turn("a turn", template.as_ref(), &[])?;

        let source = self.model.name(saved.as_ref().map_or(catalog::DEFAULT_INSTRUCT, |saved| &saved.model));
        let runtime = self.model.runtime()?;
        let engine = self.load(source, &runtime)?;
        shutdown::close_on_signal()?;
        let (source, saved_as, lines) = (model::absolute_name(source), self.resume.clone(), Lines::open()?);
        Session { flags: &self, template, runtime, engine, source, conversation, saved_as, lines }.run()
    }

    fn load(&self, source: &OsStr, runtime: &Runtime) -> Result<Engine> {
        let engine = model::build(&self.model, || self.model.builder(source, runtime))?;
        ensure!(engine.has_chat_template(), "{}: use `skipfill run --raw`", Error::NoChatTemplate);
        shutdown::register(&engine);
        Ok(engine)
    }
}

impl Session<'_> {
    fn run(mut self) -> Result<()> {
        if self.lines.are_typed() {
            output::note("/help lists the commands, and Ctrl-D leaves");
        }
        let mut failures = 0;
        while let Some(line) = self.lines.read()? {
            let outcome = match as_command(&line) {
                Some(("exit", _)) => break,
                Some((name, argument)) => self.obey(name, argument),
                None if line.trim().is_empty() => continue,
                None => self.answer(line.trim_end())?,
            };
            if let Err(error) = outcome {
                output::error(error);
                failures += 1;
            }
        }
        // A person has seen each refusal. A script has only the exit status to go by.
        ensure!(failures == 0 || self.lines.are_typed(), "{failures} of the turns went unanswered");
        Ok(())
    }

    fn obey(&mut self, name: &str, argument: &str) -> Result<()> {
        match (name, argument) {
            ("help" | "?", _) => output::aside(HELP),
            ("clear", _) => (self.conversation, self.saved_as) = Default::default(),
            ("trim", _) => output::note(format_args!("turns forgotten: {}", self.conversation.trim())),
            ("file", "" | "-") => bail!("/file needs a path"),
            ("file", path) => {
                self.conversation.attach(&[path.into()])?;
                output::note(format_args!("{path} goes with your next message"));
            }
            ("model", "") => model::announce(&self.engine),
            ("model", source) => {
                let engine = self.flags.load(source.as_ref(), &self.runtime)?;
                std::mem::replace(&mut self.engine, engine).close();
                self.source = model::absolute_name(source.as_ref());
            }
            ("save", name) => {
                let name = self.saved_as.as_deref().filter(|_| name.is_empty()).unwrap_or(name).to_owned();
                let saved = Saved::new(self.source.clone(), &self.conversation.history);
                let path = saved.write(&name, self.saved_as.as_ref() == Some(&name))?;
                output::note(format_args!("saved in {}: go on with `skipfill chat --resume {name}`", path.display()));
                self.saved_as = Some(name);
            }
            _ => bail!("there is no command /{name}: /help lists them; to send it as text, put a space before it"),
        }
        Ok(())
    }

    /// The inner error refuses this turn, and the outer one ends the chat.
    fn answer(&mut self, words: &str) -> Result<Result<()>> {
        let template = self.template.as_ref();
        let mut messages = match self.conversation.with_turn(words, template, &self.flags.instructions.opening()) {
            Ok(messages) => messages,
            Err(error) => return Ok(Err(error)),
        };
        let start = || -> Result<_, TaskError> {
            let (request, sampling) = match template {
                Some(template) => (
                    Question::continuing(&self.engine, template, messages.clone())?.request(),
                    template_sampling(template),
                ),
                None => (Request::chat(messages.clone()), Sampling::default()),
            };
            Ok(self.engine.generate(self.flags.answer.apply(request, sampling))?)
        };
        let generation = match start() {
            Err(TaskError::Engine(error @ (Error::PromptTooLong { .. } | Error::TextTooLong { .. }))) => {
                let left_out = if self.conversation.drop_attached() > 0 { ", with its files" } else { "" };
                return Ok(Err(anyhow!(
                    "{error}; this turn is left out{left_out}: shorten it, or make room ({WAYS_ON})"
                )));
            }
            started => started?,
        };
        let ChatReply { turn, reply, .. } = if self.lines.are_typed() {
            shutdown::interruptible(generation.stopper(), || answer::stream_unless_it_loops(generation))?
        } else {
            answer::stream_unless_it_loops(generation)?
        };
        if reply.finish == Finish::ContextFull {
            output::note(format_args!("the context is full: {WAYS_ON}"));
        }
        // A turn that was stopped before any answer is taken back.
        if reply.finish != Finish::Interrupted || !turn.content.is_empty() {
            messages.push(turn.into());
            self.conversation.history = messages;
            self.conversation.drop_attached();
        }
        Ok(Ok(()))
    }
}

/// A command's name and the rest of its line. A line that starts with a path, such as `/usr/bin`, is text.
fn as_command(line: &str) -> Option<(&str, &str)> {
    let command = line.trim_end().strip_prefix('/').filter(|command| !command.contains('\n'))?;
    let (name, argument) = command.split_once(' ').unwrap_or((command, ""));
    let is_name = name == "?" || !name.is_empty() && name.chars().all(char::is_alphabetic);
    is_name.then(|| (name, argument.trim()))
}
