//! Files that hold credentials, known by name.

use std::path::Path;

use crate::extensions;

const FOLDERS: &[&str] = &[".aws", ".azure", ".git", ".gnupg", ".hg", ".kube", ".password-store", ".ssh", ".svn"];

const NAMES: &[&str] = &[
    ".dev.vars",
    ".dockercfg",
    ".envrc",
    ".flaskenv",
    ".git-credentials",
    ".htpasswd",
    ".my.cnf",
    ".netrc",
    ".npmrc",
    ".pgpass",
    ".pypirc",
    ".s3cfg",
    ".vault-token",
    "_netrc",
    "credentials",
    "kubeconfig",
];

/// These count wherever they stand among a name's extensions: `.env.local`, `prod.env`, `server.key.bak`.
const EXTENSIONS: &[&str] =
    &["asc", "env", "gpg", "jks", "kdbx", "key", "keystore", "p12", "p8", "pem", "pfx", "ppk", "tfstate", "tfvars"];

/// These count unless the file is source code: `secrets.yaml` holds secrets, `secrets.py` handles them.
const STEMS: &[&str] = &["credentials", "secret", "secrets", "service-account", "service_account"];
const PREFIXES: &[&str] = &[".env", "client_secret", "id_dsa", "id_ecdsa", "id_ed25519", "id_rsa"];

/// Whether `path` names a `.env` file, a key or another file of credentials, which never serves as context.
///
/// Only the name counts, in any letter case and with either kind of slash, so this also judges a path that an editor
/// sent from another machine.
pub fn is_private(path: impl AsRef<Path>) -> bool {
    let path = path.as_ref().to_string_lossy().to_lowercase();
    let mut components = path.rsplit(['/', '\\']).filter(|component| !matches!(*component, "" | "."));
    // Editors name their backups `NAME~` and `#NAME#`.
    let name = components.next().unwrap_or_default().trim_matches(['~', '#']);
    if NAMES.contains(&name) || components.any(|folder| FOLDERS.contains(&folder)) {
        return true;
    }
    let mut parts = name.split('.');
    let stem = parts.next().unwrap_or_default();
    let is_source = name.rsplit_once('.').is_some_and(|(_, extension)| extensions::is_source(extension));
    name.starts_with(".env.")
        || !is_source
            && (STEMS.contains(&stem)
                || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
                || parts.any(|extension| EXTENSIONS.contains(&extension)))
}

/// Whether `text` holds a private key in PEM or OpenPGP armour, whatever its file is called.
pub fn holds_private_key(text: &str) -> bool {
    text.match_indices("PRIVATE KEY").any(|(at, found)| {
        let after = &text[at + found.len()..];
        let Some(body) = after.strip_prefix("-----").or_else(|| after.strip_prefix(" BLOCK-----")) else {
            return false;
        };
        // Code that reads keys spells the armour too, but with no line of Base64 after it.
        let mut run = 0;
        body.bytes().take(256).any(|byte| {
            run = if byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/') { run + 1 } else { 0 };
            run >= 48
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn private_files_are_known_by_name() {
        let private = [
            ".env",
            "app/.ENV.local",
            ".env.js",
            "prod.env",
            ".env~",
            "#.env#",
            ".env-old",
            r"C:\me\.ssh\config",
            "id_rsa",
            "tls/server.key.bak",
            "a.pem",
            ".npmrc",
            "secrets.yaml",
            "/home/me/.aws/config",
            "client_secret_1.json",
        ];
        for path in private {
            assert!(is_private(path), "{path}");
        }
        for path in
            ["env.rs", "src/key.rs", "secrets.py", "vite.env.ts", "environment.md", "keys/mod.rs", "id_rsa.go", ""]
        {
            assert!(!is_private(path), "{path}");
        }
    }

    #[test]
    fn a_key_is_known_by_its_text_but_code_about_keys_is_not() {
        let key = format!("-----BEGIN {}-----\n{}", "RSA PRIVATE KEY", "Ab0+".repeat(16));
        assert!(holds_private_key(&key));
        assert!(holds_private_key(&serde_json::json!({ "private_key": key }).to_string()));
        assert!(!holds_private_key("if line == \"-----BEGIN PRIVATE KEY-----\" { start() }"));
    }
}
