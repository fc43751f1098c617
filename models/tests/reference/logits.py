#!/usr/bin/env python3
"""Save the log probabilities that transformers gives in f32 for a checkpoint, over 8,000 tokens of a text.

Only some positions are kept, evenly spread over the first 700 and the last 700. This makes one of the tests' files:

    pip install torch transformers
    cargo run --release --example write_generated -- /tmp/generated
    models/tests/reference/logits.py /tmp/generated/hybrid models/tests/checkpoints/sample.txt hybrid.safetensors
"""

import argparse
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save_file
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM

TOKENS, WINDOW = 8000, 700


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("text", type=Path, help="repeated if it is too short")
    parser.add_argument("output", type=Path)
    parser.add_argument("--positions", type=int, default=48, help="how many to keep at each end")
    arguments = parser.parse_args()

    ids = Tokenizer.from_file(str(arguments.folder / "tokenizer.json")).encode(arguments.text.read_text()).ids
    tokens = list(islice(cycle(ids), TOKENS))
    spread = np.linspace(0, WINDOW - 1, arguments.positions).round().astype(np.int64)
    positions = np.concatenate([spread, spread + TOKENS - WINDOW])

    model, report = AutoModelForCausalLM.from_pretrained(
        arguments.folder, dtype=torch.float32, output_loading_info=True
    )
    if report["missing_keys"]:
        raise SystemExit(f"transformers finds no {sorted(report['missing_keys'])}")
    with torch.inference_mode():
        logits = model(torch.tensor([tokens]), logits_to_keep=torch.from_numpy(positions), use_cache=False).logits[0]
    saved = {
        "tokens": np.array(tokens, np.uint32),
        "positions": positions.astype(np.uint32),
        "log_probabilities": logits.log_softmax(-1).numpy(),
    }
    save_file(saved, arguments.output)


if __name__ == "__main__":
    main()
