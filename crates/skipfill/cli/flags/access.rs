//! The flags that say who may use the server.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use clap::{Args, value_parser};
use skipfill::server::{Access, AllowedOrigin, ApiKey};

use crate::input;

#[derive(Args)]
#[command(next_help_heading = "Access")]
pub struct AccessFlags {
    /// Require one of these keys, each of which has a cache of its own; repeat it, or separate keys by commas
    #[arg(long, value_name = "KEY", value_delimiter = ',', env = "LLAMA_API_KEY", hide_env_values = true)]
    api_key: Vec<String>,
    /// The same from a file with a key on each line, which keeps them out of the process list
    #[arg(long, value_name = "FILE")]
    api_key_file: Vec<PathBuf>,
    /// As --api-key, for keys that may also see the text of --repo
    #[arg(long, value_name = "KEY", value_delimiter = ',')]
    repo_key: Vec<String>,
    /// The same from a file
    #[arg(long, value_name = "FILE")]
    repo_key_file: Vec<PathBuf>,
    /// A name other than localhost that clients know the server by; may be repeated
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,
    /// A web page or app that may use the server, such as http://localhost:3000 or vscode-webview://*; repeat it, or
    /// separate origins by commas
    #[arg(long, value_name = "ORIGIN", value_delimiter = ',')]
    allow_origin: Vec<AllowedOrigin>,
    /// How long a client may take to send a request, or to read on in a reply
    #[arg(long, value_name = "SECONDS", value_parser = value_parser!(u64).range(1..=86_400))]
    #[arg(default_value_t = Access::default().client_timeout.as_secs())]
    client_timeout: u64,
    /// The most connections that may be open; further ones are refused
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    #[arg(default_value_t = Access::default().connections as u16)]
    connections: u16,
}

impl AccessFlags {
    /// The keys' namespaces are particular to the server's own `namespace`.
    pub fn access(&self, namespace: &str) -> Result<Access> {
        let mut keys = Vec::new();
        for (secrets, files, sees_repo) in
            [(&self.api_key, &self.api_key_file, false), (&self.repo_key, &self.repo_key_file, true)]
        {
            let key = |secret: &str| ApiKey::new(secret.trim(), namespace, sees_repo);
            for secret in secrets {
                keys.push(key(secret)?);
            }
            for path in files {
                let (text, before) = (input::list(path)?, keys.len());
                for (line, number) in text.lines().map(str::trim).zip(1..) {
                    if !line.is_empty() && !line.starts_with('#') {
                        keys.push(key(line).map_err(|error| anyhow!("{}, line {number}: {error}", path.display()))?);
                    }
                }
                // Going on would leave the server open.
                ensure!(keys.len() > before, "{} holds no key", path.display());
            }
        }
        let (hosts, client_timeout) = (self.allow_host.clone(), Duration::from_secs(self.client_timeout));
        Ok(Access {
            keys,
            hosts,
            origins: self.allow_origin.clone(),
            client_timeout,
            connections: self.connections.into(),
        })
    }
}
