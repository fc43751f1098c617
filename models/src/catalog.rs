//! Short names for models that are known to suit skipfill.
//!
//! Each comes from its makers' own repository, except the mixtures of experts. Those are 60 GB or more there, so they
//! come as 4-bit GGUF files.

/// The default model for completing code.
pub const DEFAULT_BASE: &str = "qwen2.5-coder-1.5b-base";
/// The default model for questions and chat.
pub const DEFAULT_INSTRUCT: &str = "qwen2.5-coder-1.5b";

/// What a model was trained to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Continue text.
    Base,
    /// Answer in a chat.
    Instruct,
}

/// A model in the catalog.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Its short name. A base model's is its instruct sibling's with `-base` added.
    pub name: &'static str,
    /// Its id on the hub.
    pub repository: &'static str,
    /// Its file there, if it is a GGUF.
    pub gguf: Option<&'static str>,
}

/// The whole catalog.
pub const ENTRIES: &[Entry] = &[
    entry("qwen2.5-coder-0.5b", "Qwen/Qwen2.5-Coder-0.5B-Instruct"),
    entry("qwen2.5-coder-0.5b-base", "Qwen/Qwen2.5-Coder-0.5B"),
    entry(DEFAULT_INSTRUCT, "Qwen/Qwen2.5-Coder-1.5B-Instruct"),
    entry(DEFAULT_BASE, "Qwen/Qwen2.5-Coder-1.5B"),
    entry("qwen2.5-coder-3b", "Qwen/Qwen2.5-Coder-3B-Instruct"),
    entry("qwen2.5-coder-3b-base", "Qwen/Qwen2.5-Coder-3B"),
    entry("qwen2.5-coder-7b", "Qwen/Qwen2.5-Coder-7B-Instruct"),
    entry("qwen2.5-coder-7b-base", "Qwen/Qwen2.5-Coder-7B"),
    entry("qwen3-0.6b", "Qwen/Qwen3-0.6B"),
    entry("qwen3-0.6b-base", "Qwen/Qwen3-0.6B-Base"),
    entry("qwen3-1.7b", "Qwen/Qwen3-1.7B"),
    entry("qwen3-1.7b-base", "Qwen/Qwen3-1.7B-Base"),
    entry("qwen3-4b", "Qwen/Qwen3-4B"),
    entry("qwen3-4b-base", "Qwen/Qwen3-4B-Base"),
    entry("qwen3.5-0.8b", "Qwen/Qwen3.5-0.8B"),
    entry("qwen3.5-0.8b-base", "Qwen/Qwen3.5-0.8B-Base"),
    entry("qwen3.5-2b", "Qwen/Qwen3.5-2B"),
    entry("qwen3.5-2b-base", "Qwen/Qwen3.5-2B-Base"),
    entry("qwen3.5-4b", "Qwen/Qwen3.5-4B"),
    entry("qwen3.5-4b-base", "Qwen/Qwen3.5-4B-Base"),
    entry("qwen3.5-9b", "Qwen/Qwen3.5-9B"),
    entry("qwen3.5-9b-base", "Qwen/Qwen3.5-9B-Base"),
    entry("qwen3.5-27b", "Qwen/Qwen3.5-27B"),
    entry("qwen3.6-27b", "Qwen/Qwen3.6-27B"),
    entry("qwen3.8-27b", "Qwen/Qwen3.8-27B"),
    gguf("qwen3.6-35b-a3b", "ggml-org/Qwen3.6-35B-A3B-GGUF", "Qwen3.6-35B-A3B-Q4_K_M.gguf"),
    gguf(
        "qwen3-coder-30b-a3b",
        "unsloth/Qwen3-Coder-30B-A3B-Instruct-GGUF",
        "Qwen3-Coder-30B-A3B-Instruct-Q4_K_M.gguf",
    ),
    entry("smollm2-135m", "HuggingFaceTB/SmolLM2-135M-Instruct"),
    entry("smollm2-135m-base", "HuggingFaceTB/SmolLM2-135M"),
    entry("smollm2-360m", "HuggingFaceTB/SmolLM2-360M-Instruct"),
    entry("smollm2-360m-base", "HuggingFaceTB/SmolLM2-360M"),
    entry("smollm2-1.7b", "HuggingFaceTB/SmolLM2-1.7B-Instruct"),
    entry("smollm2-1.7b-base", "HuggingFaceTB/SmolLM2-1.7B"),
];

const fn entry(name: &'static str, repository: &'static str) -> Entry {
    Entry { name, repository, gguf: None }
}

const fn gguf(name: &'static str, repository: &'static str, file: &'static str) -> Entry {
    Entry { name, repository, gguf: Some(file) }
}

impl Entry {
    /// Its name on the hub: `owner/name`, or `owner/name:file.gguf`.
    pub fn hub_name(&self) -> String {
        self.gguf.map_or_else(|| self.repository.to_owned(), |file| format!("{}:{file}", self.repository))
    }

    /// Whether it is the base model or the instruct one.
    pub fn kind(&self) -> Kind {
        if self.name.ends_with("-base") { Kind::Base } else { Kind::Instruct }
    }

    /// The model of the same family and size that is of this kind. The largest have no base model, and give themselves.
    pub fn sibling(&self, kind: Kind) -> &'static Entry {
        let family = |entry: &Entry| entry.name.trim_end_matches("-base");
        let sibling = ENTRIES.iter().find(|other| family(other) == family(self) && other.kind() == kind);
        sibling.or_else(|| find(self.name)).expect("an entry is in the catalog")
    }
}

/// The entry with this name or [hub name](Entry::hub_name), in any case. An instruct model's name may end in `-instruct`.
pub fn find(name: &str) -> Option<&'static Entry> {
    let name = name.to_ascii_lowercase();
    ENTRIES.iter().find(|entry| {
        let is_long_name = entry.kind() == Kind::Instruct && name.strip_suffix("-instruct") == Some(entry.name);
        name == entry.name || is_long_name || name.eq_ignore_ascii_case(&entry.hub_name())
    })
}

/// The catalog name that a mistyped one most likely meant.
pub(crate) fn suggest(name: &str) -> Option<&'static str> {
    let name = name.to_ascii_lowercase();
    let scored = ENTRIES.iter().map(|entry| (strsim::jaro_winkler(&name, entry.name), entry.name));
    scored.filter(|(score, _)| *score > 0.8).min_by(|left, right| right.0.total_cmp(&left.0)).map(|(_, name)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_model_is_found_and_has_its_siblings() {
        for entry in ENTRIES {
            assert_eq!(find(&entry.name.to_uppercase()), Some(entry));
            assert_eq!(find(&entry.hub_name()), Some(entry));
            assert_eq!(entry.sibling(entry.kind()), entry);
            assert_eq!(entry.sibling(Kind::Instruct).kind(), Kind::Instruct);
            let is_alone = entry.sibling(Kind::Base).repository == entry.sibling(Kind::Instruct).repository;
            assert_eq!(is_alone, entry.name.ends_with("-27b") || entry.name.ends_with("-a3b"));
        }
        assert_eq!(find(DEFAULT_INSTRUCT).unwrap().sibling(Kind::Base).name, DEFAULT_BASE);
        assert_eq!(find("smollm2-135m-instruct").unwrap().repository, "HuggingFaceTB/SmolLM2-135M-Instruct");
    }

    #[test]
    fn only_a_near_miss_gets_a_suggestion() {
        assert_eq!(suggest("smolm2-135m"), Some("smollm2-135m"));
        assert_eq!(suggest("qwen2.5-coder-7"), Some("qwen2.5-coder-7b"));
        assert_eq!(suggest("whisper"), None);
    }
}
