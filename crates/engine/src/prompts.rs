//! Turns a request's input into tokens that the model can take. It runs on the caller's thread.

use skipfill_models::ModelText;
use skipfill_text::{Message, Prompt};

use crate::error::Error;

#[derive(Clone, Debug)]
pub(crate) enum Input {
    Text(String),
    Chat(Vec<Message>),
    Prompt(Prompt),
}

/// A model's text side, and the bounds on its prompts.
pub(crate) struct Prompts {
    pub text: ModelText,
    pub context: usize,
    /// The model's, which padding may make larger than the tokenizer's.
    pub vocabulary: usize,
    /// Covers what shapes a reply beside the logits and the request: the tokens' text, the end tokens, the context.
    pub fingerprint: [u8; 32],
    longest_token_bytes: usize,
}

impl Prompts {
    pub fn new(text: ModelText, context: usize, vocabulary: usize) -> Self {
        let ids = 0..text.tokenizer.vocabulary_size() as u32;
        let longest_token_bytes = ids.clone().map(|id| text.tokenizer.token_bytes(id).len()).fold(1, usize::max);
        let mut description = format!("{context} {:?}", text.end_tokens).into_bytes();
        for id in ids {
            let bytes = text.tokenizer.token_bytes(id);
            description.push(text.tokenizer.is_control(id).into());
            description.extend((bytes.len() as u32).to_le_bytes());
            description.extend(bytes);
        }
        let fingerprint = blake3::hash(&description).into();
        Self { text, context, vocabulary, fingerprint, longest_token_bytes }
    }

    pub fn prepare(&self, input: Input) -> Result<Prompt, Error> {
        let prompt = match input {
            Input::Prompt(prompt) => prompt,
            Input::Text(text) => {
                self.check_bytes(text.len())?;
                Prompt::raw(&self.text.tokenizer, &text)?
            }
            Input::Chat(messages) => {
                let template = self.text.chat_template.as_ref().ok_or(Error::NoChatTemplate)?;
                self.check_bytes(messages.iter().map(|message| message.content.len()).sum())?;
                if messages.len() > self.context {
                    let (count, context) = (messages.len(), self.context);
                    return Err(Error::InvalidRequest(format!(
                        "{count} messages cannot fit a context of {context} tokens"
                    )));
                }
                template.render(&self.text.tokenizer, &messages)?
            }
        };
        if prompt.tokens.is_empty() {
            Err(Error::EmptyPrompt)
        } else if prompt.tokens.len() > self.context {
            Err(Error::PromptTooLong { prompt: prompt.tokens.len(), context: self.context })
        } else if let Some(&id) = prompt.tokens.iter().find(|&&id| id as usize >= self.vocabulary) {
            Err(Error::UnknownToken { id, vocabulary: self.vocabulary })
        } else {
            Ok(prompt)
        }
    }

    /// Comes before tokenizing, which would hide an empty text behind a start token, and take long over a huge one.
    fn check_bytes(&self, bytes: usize) -> Result<(), Error> {
        if bytes == 0 { Err(Error::EmptyPrompt) } else { self.check_text_length(bytes) }
    }

    pub fn check_text_length(&self, bytes: usize) -> Result<(), Error> {
        let (prompt, context) = (bytes.div_ceil(self.longest_token_bytes), self.context);
        if prompt > context { Err(Error::TextTooLong { bytes, prompt, context }) } else { Ok(()) }
    }
}
