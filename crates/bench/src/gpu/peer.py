"""Times transformers on a model of random weights, for `skipfill bench gpu`.

The one argument is the job as JSON, and the output is the seconds of each round.
"""

import json
import sys
import time

import torch
import transformers


def generate(model: transformers.PreTrainedModel, prompt: int, tokens: int) -> tuple[float, float]:
    """The seconds to the first token, and from there to the last."""
    ids = torch.randint(model.config.vocab_size, (1, prompt), device=model.device)
    ids.sum().item()  # Reading a value waits for the GPU.
    cache = None
    times = [time.perf_counter()]
    for _ in range(tokens):
        output = model.model(input_ids=ids, past_key_values=cache, use_cache=True)
        cache = output.past_key_values
        # Only the last row needs logits.
        ids = model.lm_head(output.last_hidden_state[:, -1:]).argmax(-1)
        ids.item()
        times.append(time.perf_counter())
    return times[1] - times[0], times[-1] - times[1]


def main() -> None:
    job = json.loads(sys.argv[1])
    config = transformers.AutoConfig.for_model(**job["config"])
    torch.set_default_dtype(torch.bfloat16)
    with torch.device(job["device"]):
        model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="sdpa")
    model = model.to(torch.bfloat16).eval()
    # The first round pays for whatever is done lazily, and is left out.
    rounds = range(job["rounds"] + 1)
    with torch.inference_mode():
        decode = [generate(model, 1, job["decode"])[1] for _ in rounds]
        prefill = [generate(model, job["prefill"], 1)[0] for _ in rounds]
    versions = f"transformers {transformers.__version__}, torch {torch.__version__}"
    result = {"versions": versions, "decode": decode[1:], "prefill": prefill[1:]}
    print(json.dumps(result))


if __name__ == "__main__":
    main()
