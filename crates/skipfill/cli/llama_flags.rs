//! Lets a command line that was written for llama-server start `skipfill serve`. clap cannot read flags such as `-hf`.

use std::ffi::OsString;

use crate::output;

/// They take a value, and tune something that skipfill decides for itself or does not have.
const UNNEEDED_SETTINGS: &str = "-np --parallel -b --batch-size -ub --ubatch-size -tb --threads-batch --cache-reuse \
    -ctk --cache-type-k -ctv --cache-type-v -md --model-draft -hfd --hf-repo-draft -ngld --gpu-layers-draft \
    --draft --draft-max --draft-min";
const UNNEEDED_SWITCHES: &str = "--jinja --mlock --no-mmap -cb --cont-batching -kvu --kv-unified --metrics";
const FIM_PRESETS: [(&str, &str); 6] = [
    ("--fim-qwen-1.5b-default", "qwen2.5-coder-1.5b-base"),
    ("--fim-qwen-3b-default", "qwen2.5-coder-3b-base"),
    ("--fim-qwen-7b-default", "qwen2.5-coder-7b-base"),
    ("--fim-qwen-7b-spec", "qwen2.5-coder-7b-base"),
    ("--fim-qwen-14b-spec", "ggml-org/Qwen2.5-Coder-14B-Q8_0-GGUF"),
    ("--fim-qwen-30b-default", "qwen3-coder-30b-a3b"),
];

/// Rewrites the flags of a `serve` command, and says which it has left out.
pub fn translate(words: Vec<OsString>) -> Vec<OsString> {
    if words.get(1).is_none_or(|command| command != "serve") {
        return words;
    }
    let (mut words, mut kept, mut ignored) = (words.into_iter().peekable(), Vec::new(), Vec::new());
    while let Some(word) = words.next() {
        let flag = word.to_str().unwrap_or_default();
        let is_in = |flags: &str| flags.split(' ').any(|known| known == flag);
        if let Some((_, model)) = FIM_PRESETS.iter().find(|(preset, _)| *preset == flag) {
            kept.push(format!("--model={model}").into());
        } else if is_in("-hf -hfr --hf-repo") {
            kept.push("--model".into());
        } else if is_in("-ngl --gpu-layers --n-gpu-layers") {
            match words.next() {
                Some(layers) if layers == "0" => kept.push("--device=cpu".into()),
                _ => ignored.push(word),
            }
        } else if is_in("-fa --flash-attn") {
            // Older versions took no value.
            words.next_if(|value| !value.as_encoded_bytes().starts_with(b"-"));
            ignored.push(word);
        } else if is_in(UNNEEDED_SETTINGS) {
            words.next();
            ignored.push(word);
        } else if is_in(UNNEEDED_SWITCHES) {
            ignored.push(word);
        } else {
            kept.push(word);
        }
    }
    if !ignored.is_empty() {
        output::note(format_args!(
            "these llama-server flags have no effect here: {}",
            ignored.join(" ".as_ref()).display()
        ));
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    fn translated(line: &str) -> OsString {
        translate(line.split(' ').map(OsString::from).collect()).join(" ".as_ref())
    }

    #[test]
    fn flags_are_renamed_or_left_out_with_their_values() {
        assert_eq!(translated("_ serve -hf a/b -ngl 99 -fa -np -1 --jinja -c 0"), "_ serve --model a/b -c 0");
        assert_eq!(translated("_ serve -fa on -ngl 0 --port 1"), "_ serve --device=cpu --port 1");
        assert_eq!(translated("_ run what is -ngl 0"), "_ run what is -ngl 0");
    }

    #[test]
    fn every_preset_names_a_repository_or_a_model_of_the_catalog() {
        for (preset, model) in FIM_PRESETS {
            assert_eq!(translated(&format!("_ serve {preset}")), *format!("_ serve --model={model}"));
            assert!(model.contains('/') || skipfill::catalog::find(model).is_some(), "{model}");
        }
    }
}
