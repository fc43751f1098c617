//! Times transformers on the same shape, where a Python has it and PyTorch.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use skipfill_backend::{Mixer, Shape};
use skipfill_models::Checkpoint;

use super::speed::OUT_OF_TIME;
use super::{Session, Settings, Status};
use crate::quantile;
use crate::report::{figure, times};

const POLL: Duration = Duration::from_millis(50);

#[derive(Deserialize)]
struct Timings {
    versions: String,
    decode: Vec<f64>,
    prefill: Vec<f64>,
}

impl Session<'_> {
    pub(super) fn time_peer(&mut self, model: &OsStr, checkpoint: &Checkpoint) -> Result<()> {
        let subject = &model.display().to_string();
        (self.progress)(&format!("timing {subject} in transformers"))?;
        match self.run_script(checkpoint.shape()) {
            Ok(Timings { versions, decode, prefill }) => {
                let (decoded, prefilled) = (self.settings.decode - 1, self.settings.prefill);
                self.compare(subject, "decode", decoded, &decode, &versions);
                self.compare(subject, &format!("prefill {prefilled}"), prefilled, &prefill, &versions);
            }
            Err(error) => self.skip(subject, "transformers", error),
        }
        Ok(())
    }

    fn compare(&mut self, subject: &str, name: &str, tokens: usize, seconds: &[f64], versions: &str) {
        let rate = tokens as f64 / quantile(seconds, 0.5);
        let ours = self.rows.iter().find(|row| row.subject == subject && row.name == name);
        let ratio = ours.and_then(|row| row.figures["tokens_per_second"].as_f64()).map(|ours| ours / rate);
        let beside = ratio.map(|ratio| format!("; skipfill's speed is {}", times(ratio))).unwrap_or_default();
        let text = format!("{} tokens/s in bf16 with SDPA ({versions}){beside}", figure(rate));
        let figures = json!({ "tokens_per_second": rate, "skipfill_ratio": ratio, "seconds": seconds });
        self.add(subject, &format!("{name}, transformers"), Status::Ok, text, figures);
    }

    fn run_script(&self, shape: &Shape) -> Result<Timings> {
        ensure!(Instant::now() < self.deadline, OUT_OF_TIME);
        ensure!(shape.experts().is_none(), "the comparison has no mixtures of experts");
        let [script, output, errors] = ["peer.py", "peer.json", "peer.log"].map(|name| self.folder.path().join(name));
        fs::write(&script, include_str!("peer.py"))?;
        let python = &self.settings.python;
        let mut command = Command::new(python);
        command.arg(script).arg(self.job(shape).to_string()).env("HF_HUB_OFFLINE", "1").stdin(Stdio::null());
        command.stdout(File::create(&output)?).stderr(File::create(&errors)?);
        let mut child = command.spawn().map_err(|error| anyhow!("cannot run {}: {error}", python.display()))?;
        let status = loop {
            match child.try_wait()? {
                Some(status) => break status,
                None if Instant::now() < self.deadline => thread::sleep(POLL),
                None => {
                    child.kill().and_then(|()| child.wait())?;
                    bail!(OUT_OF_TIME);
                }
            }
        };
        let log = String::from_utf8_lossy(&fs::read(errors)?).into_owned();
        ensure!(status.success(), "{}", log.trim_end().lines().last().unwrap_or(&status.to_string()));
        let timings: Timings = serde_json::from_slice(&fs::read(output)?)?;
        ensure!(!timings.decode.is_empty() && !timings.prefill.is_empty(), "it gave no timings");
        Ok(timings)
    }

    fn job(&self, shape: &Shape) -> Value {
        let &Settings { prefill, decode, rounds, .. } = self.settings;
        let device = format!("cuda:{}", self.gpu.info().ordinal);
        json!({ "config": config(shape), "device": device, "prefill": prefill, "decode": decode, "rounds": rounds })
    }
}

/// transformers' configuration of a Qwen2 with this shape, or of a Qwen3.5 for a hybrid.
fn config(shape: &Shape) -> Value {
    let attention = shape.attention();
    let mut config = json!({
        "model_type": "qwen2",
        "num_hidden_layers": shape.layers.len(),
        "hidden_size": shape.width,
        "intermediate_size": shape.feed_forward_width(),
        "num_attention_heads": attention.heads,
        "num_key_value_heads": attention.kv_heads,
        "head_dim": attention.head_width,
        "vocab_size": shape.vocabulary,
    });
    if let Some(delta) = shape.delta() {
        let layer_types = shape.layers.iter().map(|layer| match layer.mixer {
            Mixer::Attention(_) => "full_attention",
            Mixer::DeltaNet(_) => "linear_attention",
        });
        config["model_type"] = json!("qwen3_5_text");
        config["layer_types"] = layer_types.collect();
        config["linear_num_key_heads"] = json!(delta.key_heads);
        config["linear_num_value_heads"] = json!(delta.value_heads);
        config["linear_key_head_dim"] = json!(delta.head_width);
        config["linear_value_head_dim"] = json!(delta.head_width);
    }
    config
}
