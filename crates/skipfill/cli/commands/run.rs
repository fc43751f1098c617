//! `skipfill run`

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use clap::Args;
use skipfill::tasks::template_sampling;
use skipfill::{Engine, Error, File, Finish, Message, Prompt, Request, Sampling, Template, catalog, store};

use crate::flags::{AnswerFlags, InstructionFlags, ModelFlags};
use crate::input::{self, Piped};
use crate::{answer, model, shutdown, template};

const EXAMPLES: &str = "\
Examples:
  skipfill run -m smollm2-135m --file README.md \"What is this project for?\"
  head -5 Cargo.toml | skipfill run -m smollm2-135m \"What does this package do?\"
  skipfill run -m smollm2-135m --template explain -n 64 --file Cargo.toml
  skipfill run -m smollm2-135m --raw --temperature 0 -n 32 \"def fibonacci(n):\"";

/// Answer one question
///
/// The model reads the files, then whatever is piped in, then the question, so that another question about the same
/// files shares their prefix.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Run {
    /// The question, or with --raw the text to continue [default: stdin]
    prompt: Vec<String>,
    /// Text files, or folders of them, to put before the question, as in `--file src/*.py`; `-` is stdin
    #[arg(short, long = "file", value_name = "PATH")]
    files: Vec<PathBuf>,
    /// Continue the text, without the chat template. Markers such as <|im_start|> count in the prompt, never in a file
    #[arg(long, conflicts_with_all = ["system", "template"])]
    raw: bool,
    #[command(flatten)]
    instructions: InstructionFlags,
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    answer: AnswerFlags,
}

/// A `--file` in a prompt that has no template.
struct Document {
    name: String,
    /// All that the model reads of it.
    shown: String,
    /// That text from the file's first line on, by which a miss names its place.
    quoted: String,
}

impl Run {
    pub fn run(mut self) -> Result<()> {
        if let Some(word) = self.prompt.first().filter(|word| names_a_model(word)) {
            bail!("{word} is a model: write `-m {word}`, or quote the whole question if it starts with that word");
        }
        self.files = input::with_folders_expanded(&self.files)?;
        let template = self.instructions.template()?;
        let texts = input::files(&self.files)?;
        let mut prompt = self.prompt.join(" ");
        let mut piped = None;
        if self.prompt.is_empty() && self.files.is_empty() {
            ensure!(!io::stdin().is_terminal(), "there is no prompt: give one as an argument, or pipe it in");
            prompt = input::stdin()?;
        } else if !self.files.iter().any(|path| input::is_stdin(path)) {
            piped = Piped::start();
        }
        // Spares a download where it is already plain that there is nothing to answer.
        ensure!(piped.is_some() || !prompt.is_empty() || !texts.is_empty(), Error::EmptyPrompt);

        let engine = model::load(&self.model, catalog::DEFAULT_INSTRUCT)?;
        shutdown::close_on_signal()?;
        let piped = piped.map(Piped::finish).transpose()?;
        let request = match &template {
            Some(template) => self.templated(&engine, template, texts, piped, &prompt)?,
            None => self.answer.apply(self.plain(&engine, texts, piped, prompt)?, Sampling::default()),
        };
        let reply = answer::stream(engine.generate(request)?)?.reply;
        ensure!(reply.finish != Finish::TimedOut, "the answer was not complete within --timeout");
        Ok(())
    }

    /// What is piped in is one more file, unless it is the only input and the template takes no file.
    fn templated(
        &self,
        engine: &Engine,
        template: &Template,
        mut texts: Vec<String>,
        piped: Option<String>,
        prompt: &str,
    ) -> Result<Request> {
        let is_stdin_alone = self.prompt.is_empty() && self.files.is_empty();
        let (piped, prompt) = if is_stdin_alone && template.render(&[File { path: "", text: "" }], "").is_ok() {
            (Some(prompt.to_owned()), "")
        } else {
            (piped, prompt)
        };
        let piped = piped.filter(|text| !text.trim().is_empty());
        let paths: Vec<_> = self.files.iter().cloned().chain(piped.as_ref().map(|_| "-".into())).collect();
        texts.extend(piped);
        let question = template::question(engine, template, &paths, &texts, prompt)?;
        Ok(self.answer.apply(question.request(), template_sampling(template)))
    }

    fn plain(&self, engine: &Engine, texts: Vec<String>, piped: Option<String>, prompt: String) -> Result<Request> {
        let documents: Vec<_> = self.files.iter().zip(texts).map(|(path, text)| self.document(path, text)).collect();
        let parts: Vec<&str> = documents.iter().map(|document| &*document.shown).chain(piped.as_deref()).collect();
        let request = if self.raw {
            let before = parts.concat();
            engine.check_text_length(before.len() + prompt.len())?;
            Request::prompt(Prompt::raw_after(engine.tokenizer(), &before, &prompt)?)
        } else {
            self.question(engine, &parts, &prompt)?
        };
        Ok(documents
            .into_iter()
            .fold(request, |request, Document { name, quoted, .. }| request.quotes_file(name, quoted)))
    }

    fn document(&self, path: &Path, text: String) -> Document {
        let name = template::name_of(path);
        if self.raw || input::is_stdin(path) {
            let quoted = if self.raw { &text } else { text.trim_end() }.to_owned();
            return Document { name, shown: text, quoted };
        }
        let shown = File { path: &name, text: &text }.fenced();
        // It keeps the closing fence, which is where a cut shows.
        let quoted = shown.splitn(3, '\n').last().unwrap_or_default().to_owned();
        Document { name, shown, quoted }
    }

    fn question(&self, engine: &Engine, parts: &[&str], prompt: &str) -> Result<Request> {
        ensure!(engine.has_chat_template(), "{}: pass --raw", Error::NoChatTemplate);
        let parts = parts.iter().chain([&prompt]).map(|part| part.trim_end());
        let content = parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n");
        ensure!(!content.is_empty(), Error::EmptyPrompt);
        let mut messages = self.instructions.opening();
        messages.push(Message::user(content));
        Ok(Request::chat(messages))
    }
}

/// Ollama's `run` takes the model before the question.
fn names_a_model(word: &str) -> bool {
    let is_file = Path::new(word).extension().is_some_and(|extension| extension == "gguf") && Path::new(word).is_file();
    let is_tagged = || word.contains(':') && !Path::new(word).exists() && store::locate(word).is_ok();
    is_file || catalog::find(&word.replace(':', "-")).is_some() || is_tagged()
}
