//! Runs Qwen and Llama language models, and never computes the same prompt prefix twice. A cache hit changes nothing
//! but the time: the logits are the same, bit for bit.
//!
//! ```
//! use skipfill::{Engine, Request};
//!
//! # let folder = tempfile::tempdir()?;
//! # std::env::set_current_dir(&folder)?;
//! # skipfill_models::synthetic::Spec::tiny().write("qwen2.5-coder-1.5b-q8_0.gguf".as_ref())?;
//! let engine = Engine::builder("qwen2.5-coder-1.5b-q8_0.gguf").build()?;
//! let reply = engine.generate(Request::text("fn main() {").max_tokens(64))?.finish()?;
//! println!("{} ({} of {} tokens reused)", reply.text, reply.cache.reused, reply.cache.prompt);
//! # let again = engine.generate(Request::text("fn main() {").max_tokens(1))?.finish()?;
//! # assert_eq!((reply.cache.reused, again.cache.reused), (0, reply.cache.prompt - 1));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A [`Completer`] suggests text at a cursor. As someone types, only the last few tokens are computed:
//!
//! ```
//! use skipfill::{Completer, Cursor, Engine, Fill};
//!
//! # let folder = tempfile::tempdir()?;
//! # std::env::set_current_dir(&folder)?;
//! # skipfill_models::synthetic::Spec::tiny().write("qwen2.5-coder-1.5b-q8_0.gguf".as_ref())?;
//! let completer = Completer::new(Engine::builder("qwen2.5-coder-1.5b-q8_0.gguf").build()?);
//! let fill = Fill::new(Cursor::between("fn main() {\n    let total =", "\n}\n"));
//! println!("{}", completer.complete(&fill)?.finish()?.text);
//!
//! let fill = Fill::new(Cursor::between("fn main() {\n    let total = 1", "\n}\n"));
//! assert!(completer.complete(&fill)?.finish()?.cache.computed <= 3);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! An [`Engine`] is cheap to clone and share between threads. A [`Generation`] is an iterator over the reply's pieces,
//! and can be awaited on any async runtime. The library never prints, and downloads only when asked.
//!
//! | feature | adds |
//! | --- | --- |
//! | `cuda` | NVIDIA GPUs; without it, [`Device::Auto`] is the CPU |
//! | `repo` | `Repo`, the index that gives a completion a repository's other files, and `tasks::Sources` |
//! | `hub` | `store::pull`, which downloads a model |
//! | `server` | the `server` module, and `repo` |
//! | `shared` | the `shared` module and `EngineBuilder::shared_cache`, for a store that a team shares |
//! | `cli` (default) | the `skipfill` program, and all of the above |

pub use skipfill_cache::disk;
#[cfg(feature = "shared")]
pub use skipfill_cache::shared;
pub use skipfill_context as context;
pub use skipfill_context::Template;
pub use skipfill_engine::{
    CacheUse, Device, Drafts, Engine, EngineBuilder, Error, Finish, Generation, GpuInfo, Grammar, KernelSet, Logprobs,
    Miss, Piece, Provenance, Reply, Request, Runtime, RuntimeBuilder, Sampling, Stats, Tier, Timings, Unavailable,
    WeightFormat,
};
pub use skipfill_models::{Error as ModelError, catalog, store};
#[cfg(feature = "server")]
pub use skipfill_server as server;
pub use skipfill_tasks as tasks;
#[cfg(feature = "repo")]
pub use skipfill_tasks::Repo;
pub use skipfill_tasks::{
    AssistantTurn, Caller, ChatEvent, ChatReply, ChatRequest, ChatStream, Completer, Completion, Cursor, Editor,
    Ending, Error as TaskError, File, Fill, FinishReason, Layout, Question, Rendered, Stops, Tool, ToolCall,
    ToolChoice, Workspace,
};
pub use skipfill_text::{
    Boundary, Effort, Error as TextError, Label, Message, Place, Prompt, PromptKind, Reasoning, Role, SecretMatch,
    SecretRules, Span, Tokenizer,
};

/// Has the tests compile the examples in the README and the manual.
#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
#[doc = include_str!("../../docs/library.md")]
struct Manual;
