//! What each coding agent must be told to use a server. No setting here touches an agent's permissions.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use clap::ValueEnum;
use serde_json::{Map, Value, json};

use crate::input;

/// The agents insist on a key, and would otherwise send the user's real one.
const DUMMY_KEY: &str = "skipfill";
/// A cold prefill of a long conversation can take hours on a CPU.
const TIMEOUT_MS: u32 = 24 * 60 * 60 * 1000;
const MAX_REPLY_TOKENS: usize = 32_000;
/// Claude Code compacts this many tokens before it reaches the room for the reply.
const CLAUDE_MARGIN: usize = 13_000;
/// The smallest context that can spare that margin.
const CLAUDE_ROOMY_CONTEXT: usize = 49_152;
/// Codex's own limit on a tool's output.
const CODEX_MAX_OUTPUT_TOKENS: usize = 10_000;

#[derive(Clone, Copy, ValueEnum)]
pub enum Agent {
    /// Claude Code
    Claude,
    /// Codex
    Codex,
    /// opencode
    Opencode,
    /// Qwen Code
    Qwen,
}

/// The model that an agent is to use, and where.
pub struct Endpoint {
    pub url: String,
    pub model: String,
    pub context: usize,
}

/// How to start an agent.
#[derive(Default)]
pub struct Setup {
    pub variables: Vec<(&'static str, String)>,
    /// They go before the user's own.
    pub arguments: Vec<String>,
    /// A variable that must name a file, and that file's text.
    pub file: Option<(&'static str, String)>,
}

impl Agent {
    pub fn program(self) -> &'static str {
        match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
            Self::Opencode => "opencode",
            Self::Qwen => "qwen",
        }
    }

    pub fn npm_package(self) -> &'static str {
        match self {
            Self::Claude => "@anthropic-ai/claude-code",
            Self::Codex => "@openai/codex",
            Self::Opencode => "opencode-ai",
            Self::Qwen => "@qwen-code/qwen-code",
        }
    }

    pub fn setup(self, endpoint: &Endpoint) -> Result<Setup> {
        let mut setup = match self {
            Self::Claude => claude(endpoint),
            Self::Codex => codex(endpoint),
            Self::Opencode => opencode(endpoint)?,
            Self::Qwen => qwen(endpoint)?,
        };
        // A proxy would be sent the user's code. Programs differ in which spelling they read first.
        let exempt = ["NO_PROXY", "no_proxy"].into_iter().flat_map(env::var).filter(|hosts| !hosts.is_empty());
        let exempt = exempt.chain(["127.0.0.1,::1".to_owned()]).collect::<Vec<_>>().join(",");
        setup.variables.extend([("NO_PROXY", exempt.clone()), ("no_proxy", exempt)]);
        Ok(setup)
    }
}

impl Endpoint {
    fn openai_url(&self) -> String {
        format!("{}/v1", self.url)
    }

    /// Agents keep this much of the context free, and compact the conversation when the rest is full.
    fn reply_tokens(&self) -> usize {
        (self.context / 4).min(MAX_REPLY_TOKENS)
    }
}

fn claude(endpoint: &Endpoint) -> Setup {
    // In 32,768 tokens, its own instructions would be past the margin, and it would compact at every step and give up.
    let window = endpoint.context + if endpoint.context < CLAUDE_ROOMY_CONTEXT { CLAUDE_MARGIN } else { 0 };
    let mut variables = vec![
        ("ANTHROPIC_BASE_URL", endpoint.url.clone()),
        ("ANTHROPIC_AUTH_TOKEN", DUMMY_KEY.to_owned()),
        ("CLAUDE_CODE_MAX_CONTEXT_TOKENS", window.to_string()),
        ("CLAUDE_CODE_MAX_OUTPUT_TOKENS", endpoint.reply_tokens().to_string()),
        ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1".to_owned()),
        ("API_FORCE_IDLE_TIMEOUT", "0".to_owned()),
    ];
    let models = [
        "ANTHROPIC_MODEL",
        "ANTHROPIC_DEFAULT_FABLE_MODEL",
        "ANTHROPIC_DEFAULT_OPUS_MODEL",
        "ANTHROPIC_DEFAULT_SONNET_MODEL",
        "ANTHROPIC_DEFAULT_HAIKU_MODEL",
        "CLAUDE_CODE_SUBAGENT_MODEL",
    ];
    let timeouts = ["API_TIMEOUT_MS", "CLAUDE_STREAM_IDLE_TIMEOUT_MS", "CLAUDE_STREAM_FIRST_BYTE_TIMEOUT_MS"];
    // Each of these would send a real key, or choose another provider.
    let cleared = [
        "ANTHROPIC_API_KEY",
        "ANTHROPIC_CUSTOM_HEADERS",
        "ANTHROPIC_UNIX_SOCKET",
        "CLAUDE_CODE_OAUTH_TOKEN",
        "CLAUDE_CODE_USE_ANTHROPIC_AWS",
        "CLAUDE_CODE_USE_BEDROCK",
        "CLAUDE_CODE_USE_FOUNDRY",
        "CLAUDE_CODE_USE_GATEWAY",
        "CLAUDE_CODE_USE_VERTEX",
    ];
    variables.extend(models.map(|name| (name, endpoint.model.clone())));
    variables.extend(timeouts.map(|name| (name, TIMEOUT_MS.to_string())));
    variables.extend(cleared.map(|name| (name, String::new())));
    // The user's settings file overrides the environment, and this flag overrides that file.
    let env: Map<_, _> = variables.iter().map(|(name, value)| ((*name).to_owned(), json!(value))).collect();
    let arguments = vec!["--settings".to_owned(), json!({ "env": env, "apiKeyHelper": "" }).to_string()];
    Setup { variables, arguments, file: None }
}

fn codex(endpoint: &Endpoint) -> Setup {
    // Codex compacts by sending the whole conversation, so the output that fills it must still fit. It takes four bytes
    // for a token, which is too many for code.
    let tool_output_tokens = (endpoint.reply_tokens() / 2).min(CODEX_MAX_OUTPUT_TOKENS);
    let settings = toml::toml! {
        model = (endpoint.model.clone())
        model_provider = "skipfill"
        model_context_window = (endpoint.context as i64)
        model_auto_compact_token_limit = ((endpoint.context - endpoint.reply_tokens()) as i64)
        tool_output_token_limit = (tool_output_tokens as i64)
        web_search = "disabled"
        "model_providers.skipfill" = {
            name = "skipfill",
            base_url = (endpoint.openai_url()),
            env_key = "CODEX_SKIPFILL_KEY",
            stream_idle_timeout_ms = TIMEOUT_MS
        }
    };
    let arguments = settings.iter().flat_map(|(key, value)| ["--config".to_owned(), format!("{key}={value}")]);
    Setup { variables: vec![("CODEX_SKIPFILL_KEY", DUMMY_KEY.to_owned())], arguments: arguments.collect(), file: None }
}

fn opencode(endpoint: &Endpoint) -> Result<Setup> {
    const VARIABLE: &str = "OPENCODE_CONFIG_CONTENT";
    let model = format!("skipfill/{}", endpoint.model);
    let limit = json!({ "context": endpoint.context, "output": endpoint.reply_tokens() });
    let options = json!({
        "baseURL": endpoint.openai_url(), "apiKey": DUMMY_KEY, "timeout": false, "headerTimeout": false, "chunkTimeout": false,
    });
    let ours = json!({
        "model": model,
        "small_model": model,
        "enabled_providers": ["skipfill"],
        "provider": { "skipfill": {
            "npm": "@ai-sdk/openai-compatible", "options": options, "models": { &endpoint.model: { "limit": limit } },
        } },
    });
    let settings = overlay(VARIABLE, &env::var(VARIABLE).unwrap_or_default(), ours)?;
    Ok(Setup { variables: vec![(VARIABLE, settings)], ..Setup::default() })
}

/// Qwen Code takes the context size only from a settings file, and a provider in the user's file wins over its flags.
/// So it gets a copy of the system's settings, which override the user's.
fn qwen(endpoint: &Endpoint) -> Result<Setup> {
    const SETTINGS: &str = "QWEN_CODE_SYSTEM_SETTINGS_PATH";
    const DEFAULTS: &str = "QWEN_CODE_SYSTEM_DEFAULTS_PATH";
    let named = |variable| env::var_os(variable).filter(|path| !path.is_empty()).map(PathBuf::from);
    let system = named(SETTINGS).unwrap_or_else(|| qwen_system_folder().join("settings.json"));
    // Unless it is named, this file is looked for beside the other.
    let defaults = named(DEFAULTS).unwrap_or_else(|| system.with_file_name("system-defaults.json"));
    let generation = json!({ "contextWindowSize": endpoint.context, "timeout": TIMEOUT_MS, "streamIdleTimeoutMs": 0 });
    let ours = json!({
        "fastModel": "",
        "modelProviders": { "openai": [{
            "id": endpoint.model, "baseUrl": endpoint.openai_url(), "envKey": "OPENAI_API_KEY", "generationConfig": generation,
        }] },
    });
    let theirs = if system.try_exists()? { input::text(&system)? } else { String::new() };
    Ok(Setup {
        variables: vec![
            ("OPENAI_BASE_URL", endpoint.openai_url()),
            ("OPENAI_API_KEY", DUMMY_KEY.to_owned()),
            ("QWEN_CODE_MAX_OUTPUT_TOKENS", endpoint.reply_tokens().to_string()),
            ("QWEN_STREAM_MAX_LIFETIME_MS", "0".to_owned()),
            (DEFAULTS, defaults.display().to_string()),
        ],
        arguments: vec!["--auth-type=openai".to_owned(), format!("--model={}", endpoint.model)],
        file: Some((SETTINGS, overlay(&system.display().to_string(), &theirs, ours)?)),
    })
}

fn qwen_system_folder() -> &'static Path {
    Path::new(match env::consts::OS {
        "macos" => "/Library/Application Support/QwenCode",
        "windows" => r"C:\ProgramData\qwen-code",
        _ => "/etc/qwen-code",
    })
}

/// Adds our keys to the settings whose place they take, since those may restrict the agent.
fn overlay(origin: &str, theirs: &str, ours: Value) -> Result<String> {
    let parsed = jsonc_parser::parse_to_serde_value::<Option<Map<_, _>>>(theirs, &Default::default());
    let mut settings = parsed.map_err(|error| anyhow!("{origin}: {error}"))?.unwrap_or_default();
    settings.extend(serde_json::from_value::<Map<_, _>>(ours)?);
    Ok(Value::Object(settings).to_string())
}
