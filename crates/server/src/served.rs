//! The models behind the routes.

use std::sync::Arc;

use skipfill_engine::Engine;
use skipfill_tasks::Completer;
use tokio::sync::OnceCell;

use crate::failure::Failure;
use crate::runtime::blocking;

/// What a [`Server`](crate::Server) serves.
#[derive(Clone)]
pub struct Served {
    pub(crate) engine: Engine,
    pub(crate) completer: Completer,
    pub(crate) model: Arc<str>,
    chat: Option<Arc<ChatModel>>,
}

struct ChatModel {
    load: Box<dyn Fn() -> Result<Engine, String> + Send + Sync>,
    loaded: OnceCell<Served>,
}

impl Served {
    /// Serves a completer's engine, whose model the replies call `model`.
    pub fn new(completer: Completer, model: &str) -> Self {
        Self { engine: completer.engine().clone(), completer, model: model.into(), chat: None }
    }

    /// Leaves chat to another model, which `load` starts when a chat first arrives. Its error refuses that chat, and
    /// the next one tries again.
    pub fn chat_with(self, load: impl Fn() -> Result<Engine, String> + Send + Sync + 'static) -> Self {
        Self { chat: Some(Arc::new(ChatModel { load: Box::new(load), loaded: OnceCell::new() })), ..self }
    }

    /// What serves a chat.
    pub(crate) async fn for_chat(&self) -> Result<Self, Failure> {
        let Some(chat) = &self.chat else { return Ok(self.clone()) };
        let serve = |engine: Engine| Self::new(Completer::new(engine.clone()), engine.model_name());
        let loaded = chat.loaded.get_or_try_init(async || blocking(|| (chat.load)().map(serve))).await;
        loaded.cloned().map_err(Failure::Invalid)
    }
}
