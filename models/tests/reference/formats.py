#!/usr/bin/env python3
"""Save seeded blocks of GGUF's formats under their numbers, and the gguf package's values under their names.

pip install gguf safetensors
models/tests/reference/formats.py formats.safetensors
"""

import sys

import gguf
import numpy as np
from safetensors.numpy import save_file

# For each format: its blocks, and where a block has its 16-bit scales.
FORMATS = {
    "Q4_1": (4, [0, 2]),
    "Q5_1": (4, [0, 2]),
    "Q2_K": (2, [80, 82]),
    "Q3_K": (2, [108]),
    "IQ4_NL": (4, [0]),
    "IQ4_XS": (2, [0]),
    "IQ3_S": (8, [0]),
    "IQ3_XXS": (4, [0]),
    "MXFP4": (8, []),
}


def main() -> None:
    random = np.random.default_rng(0)
    saved: dict[str, np.ndarray] = {}
    for name, (count, scales) in FORMATS.items():
        kind = gguf.GGMLQuantizationType[name]
        blocks = random.integers(0, 256, (count, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)
        for at in scales:
            blocks[:, at : at + 2] = random.normal(0, 0.01, (count, 1)).astype(np.float16).view(np.uint8)
        if name == "IQ3_S":  # every entry of its grid, once
            blocks[:, 2:66] = np.arange(512).reshape(count, 64) % 256
            blocks[4:, 66:74] = ~blocks[:4, 66:74]
        if name == "IQ3_XXS":
            blocks[:, 2:66] = np.arange(256).reshape(count, 64)
        if name == "MXFP4":  # exponents, from the two that give subnormal scales
            blocks[:, 0] = [0, 1, 2, 110, 120, 127, 128, 250]
        saved |= {str(kind.value): blocks, name: gguf.dequantize(blocks, kind)}
    save_file(saved, sys.argv[1])


if __name__ == "__main__":
    main()
