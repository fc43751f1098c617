#!/usr/bin/env python3
"""Replays recorded typing as each editor would send it, and reports the tokens computed and the time to the first text.

    python3 benches/replay_editors.py MODEL TRACE.json.gz [--editors llama.vim,zed] [--guess-shares 0,0.2 --pace 5]

The trace is one of josephg/editing-traces. One request goes out at the last edit of each recorded time. Each row starts
its own server, and counts the cold start.
"""

import argparse
import functools
import gzip
import http.client
import itertools
import json
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

Json = dict[str, Any]


class Server:
    def __init__(self, address: str) -> None:
        self.address = address
        self.count_tokens = functools.cache(self._count_tokens)

    def send(self, method: str, path: str, body: Json | None = None) -> http.client.HTTPResponse:
        connection = http.client.HTTPConnection(self.address, timeout=600)
        connection.request(method, path, json.dumps(body) if body else None)
        response = connection.getresponse()
        if response.status != 200:
            raise SystemExit(f"{path} failed: {response.read().decode()}")
        return response

    def _count_tokens(self, text: str) -> int:
        return len(json.load(self.send("POST", "/tokenize", {"content": text}))["tokens"])

    def suggest(self, path: str, body: Json) -> tuple[int, float]:
        """The prompt tokens computed, and the milliseconds until the first token that is not healed text."""
        start = time.perf_counter()
        reply = json.load(self.send("POST", path, body | {"max_tokens": 1}))
        milliseconds = 1000 * (time.perf_counter() - start)
        if "usage" in reply:
            usage = reply["usage"]
            return usage["prompt_tokens"] - usage["prompt_tokens_details"]["cached_tokens"], milliseconds
        return reply["timings"]["prompt_n"], milliseconds

    def guessed_tokens(self) -> int:
        lines = self.send("GET", "/metrics").read().decode().splitlines()
        return sum(int(line.split()[-1]) for line in lines if line.startswith("skipfill_guessed_prompt_tokens_total"))


@contextmanager
def serve(program: str, model: str, guess_share: str) -> Iterator[Server]:
    flags = ["--port", "0", "--no-disk-cache", "--no-answer-cache", "--guess-share", guess_share]
    with subprocess.Popen([program, "serve", "--model", model, *flags], stderr=subprocess.PIPE, text=True) as process:
        try:
            ready = next(line for line in process.stderr or [] if line.startswith(("listening on", "error")))
            if ready.startswith("error"):
                raise SystemExit(ready)
            yield Server(ready.strip().rsplit("/", 1)[1])
        finally:
            process.terminate()


def keystrokes(trace: Path) -> Iterator[tuple[str, str, float]]:
    """The text on each side of the cursor, and the recorded time."""
    recording = json.loads(gzip.decompress(trace.read_bytes()))
    text, cursor = recording.get("startContent", ""), 0
    for moment, edits in itertools.groupby(recording["txns"], key=lambda edit: str(edit["time"])):
        for at, deleted, inserted in (patch for edit in edits for patch in edit["patches"]):
            text, cursor = text[:at] + inserted + text[at + deleted :], at + len(inserted)
        yield text[:cursor], text[cursor:], datetime.fromisoformat(moment).timestamp()


def fill_in_the_middle(prefix: str, suffix: str) -> str:
    return f"<|fim_prefix|>{prefix}<|fim_suffix|>{suffix}<|fim_middle|>"


def llama_vim(_: Server, before: str, after: str) -> tuple[str, Json]:
    *above, line = before.split("\n")[-257:]
    prefix, suffix = ("".join(row + "\n" for row in rows) for rows in (above, after.split("\n")[:65]))
    return "/infill", {"input_prefix": prefix, "prompt": line, "input_suffix": suffix, "temperature": 0}


def continue_window(server: Server, before: str, after: str) -> tuple[str, str]:
    """Whole lines, within 30% and 20% of 1,024 tokens. Continue counts with a tokenizer of its own."""

    def within(budget: float, lines: list[str]) -> list[str]:
        totals = itertools.accumulate(server.count_tokens(line) + 1 for line in lines)
        return lines[: len(list(itertools.takewhile(lambda total: total - 1 <= budget, totals)))]

    above, below = within(0.3 * 1024, before.split("\n")[::-1]), within(0.2 * 1024, after.split("\n"))
    return "\n".join(above[::-1]), "\n".join(below) or "\n"


def continue_alone(server: Server, before: str, after: str) -> tuple[str, Json]:
    return "/editor/completion", {"prompt": fill_in_the_middle(*continue_window(server, before, after))}


def continue_with_files(server: Server, before: str, after: str) -> tuple[str, Json]:
    """An open file fills what the window leaves of the budget, and the line just edited comes as a file too."""
    prefix, suffix = continue_window(server, before, after)
    budget = 1024 - 20 - server.count_tokens(prefix + suffix)
    other, edited = Path(__file__).read_text()[: 4 * max(budget, 0)], prefix.rsplit("\n", 1)[-1]
    files = f"<|repo_name|>demo\n<|file_sep|>other.py\n{other}\n<|file_sep|>lib.rs\n{edited}\n<|file_sep|>lib.rs\n"
    return "/editor/completion", {"prompt": files + fill_in_the_middle(prefix, suffix)}


def zed(_: Server, before: str, after: str) -> tuple[str, Json]:
    """Whole lines on both sides in turn, within 512 tokens of three bytes. Zed also favours syntax nodes' ends."""
    (*above, start), (rest, *below) = before.split("\n"), after.split("\n")
    sides, taken = (below, above[::-1]), [0, 0]

    def cost(line: str) -> int:
        return max(len(line.encode()) // 3, 1)

    left = max(384 - cost(start + rest), 0)

    def take(side: int) -> bool:
        nonlocal left
        if taken[side] == len(sides[side]) or cost(sides[side][taken[side]]) > left:
            return False
        left -= cost(sides[side][taken[side]])
        taken[side] += 1
        return True

    while (open_sides := [side for side in (0, 1) if taken[side] < len(sides[side])]) and all(map(take, open_sides)):
        pass
    left += 128
    while take(1) | take(0):
        pass
    prefix, suffix = "\n".join([*above[len(above) - taken[1] :], start]), "\n".join([rest, *below[: taken[0]]])
    return "/editor/v1/completions", {"prompt": fill_in_the_middle(prefix, suffix)}


def tabby(_: Server, before: str, after: str) -> tuple[str, Json]:
    """Twenty lines on each side, of which the prompt keeps its last 1,536 bytes."""
    prefix, suffix = "\n".join(before.split("\n")[-20:]), "".join(after.splitlines(keepends=True)[:20])
    prompt = fill_in_the_middle(prefix, suffix or "\n").encode()[-1536:].decode(errors="ignore")
    return "/editor/completion", {"prompt": prompt, "temperature": 0.1}


EDITORS: dict[str, Callable[[Server, str, str], tuple[str, Json]]] = {
    "llama.vim": llama_vim,
    "continue": continue_alone,
    "continue-files": continue_with_files,
    "zed": zed,
    "tabby": tabby,
}


def spread(values: list[float]) -> str:
    cuts = statistics.quantiles(values, n=100, method="inclusive")
    return " | ".join(f"{value:.1f}" for value in (statistics.mean(values), cuts[49], cuts[74], cuts[89]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("trace", type=Path)
    parser.add_argument("--program", default="target/release/skipfill")
    parser.add_argument("--editors", default=",".join(EDITORS))
    parser.add_argument("--guess-shares", default="0")
    parser.add_argument("--skip", type=int, default=0, help="requests to leave out at the start")
    parser.add_argument("--count", type=int, help="requests to send (default: all)")
    parser.add_argument("--pace", type=float, default=0, help="keep the recorded pauses, cut to this many seconds")
    args = parser.parse_args()

    print("| editor | guess share | computed: mean | 50% | 75% | 90% | ms: mean | 50% | 75% | 90% | guessed |")
    for editor, share in itertools.product(args.editors.split(","), args.guess_shares.split(",")):
        with serve(args.program, args.model, share) as server:
            computed: list[float] = []
            times: list[float] = []
            recorded_last, sent_last = float("inf"), 0.0
            end = args.count and args.skip + args.count
            for before, after, recorded in itertools.islice(keystrokes(args.trace), args.skip, end):
                path, body = EDITORS[editor](server, before, after)
                time.sleep(max(0, min(recorded - recorded_last, args.pace) - (time.monotonic() - sent_last)))
                recorded_last, sent_last = recorded, time.monotonic()
                tokens, milliseconds = server.suggest(path, body)
                computed.append(tokens)
                times.append(milliseconds)
            row = [editor, share, spread(computed), spread(times), str(server.guessed_tokens())]
            print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
