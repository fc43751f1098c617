//! The real program and its server, driven as a user would, on generated checkpoints.

mod access;
mod anthropic;
mod bad_input;
mod bench;
mod cache_commands;
mod chat;
mod checkpoint;
mod clients;
mod complete;
mod completion;
#[cfg(unix)]
mod devices;
#[cfg(unix)]
mod downloads;
mod editor;
mod faults;
mod habits;
mod hang_up;
mod harness;
mod http;
mod infill;
#[cfg(target_os = "linux")]
mod launch;
mod lazy_calls;
mod load;
mod loading;
mod lsp;
mod lsp_client;
mod models;
mod monitor;
mod next_turn;
mod openai;
mod openai_chat;
mod prompt_probe;
mod reciter;
mod released;
#[cfg(target_os = "linux")]
mod resources;
mod responses;
mod restart;
mod run;
mod serve;
mod settings;
mod several_models;
mod templates;
mod tool_calls;
