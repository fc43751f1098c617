#!/usr/bin/env python3
"""Save transformers' cosines and sines at one position, for several settings of YaRN.

pip install torch transformers
models/tests/reference/yarn.py > yarn.json
"""

import json
from typing import Any

import torch
from transformers.models.qwen2.configuration_qwen2 import Qwen2Config
from transformers.models.qwen2.modeling_qwen2 import Qwen2RotaryEmbedding

HEAD_WIDTH = 32
POSITION = 3
ORIGINAL = "original_max_position_embeddings"
SETTINGS: list[dict[str, Any]] = [
    {"factor": 4.0, ORIGINAL: 32768},
    {"factor": 2.5},
    {"factor": 4.0, ORIGINAL: 64},
    {"factor": 8.0, ORIGINAL: 4096, "beta_fast": 16.0, "beta_slow": 2.0},
    {"factor": 8.0, ORIGINAL: 4096, "truncate": False},
    {"factor": 4.0, ORIGINAL: 32768, "attention_factor": 0.9},
    {"factor": 40.0, ORIGINAL: 4096, "mscale": 1.0, "mscale_all_dim": 0.707},
]


def line(settings: dict[str, Any]) -> str:
    rope = {"rope_type": "yarn", "rope_theta": 1e6} | settings
    config = {"max_position_embeddings": 40960, "rope_parameters": rope}
    model = Qwen2Config.from_dict(config | {"rope_parameters": rope.copy(), "head_dim": HEAD_WIDTH})
    halves = Qwen2RotaryEmbedding(model)(torch.zeros(1), torch.tensor([[POSITION]]))
    cos_sin = [float(f"{value:.8g}") for half in halves for value in half[0, 0, : HEAD_WIDTH // 2].tolist()]
    return json.dumps({"config": config, "cos_sin": cos_sin})


if __name__ == "__main__":
    print("[\n" + ",\n".join(map(line, SETTINGS)) + "\n]")
