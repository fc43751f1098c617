#!/usr/bin/env python3
"""Counts the tokens that a server computes for a hybrid model, and the bytes that skipfill writes for it.

    python3 benches/hybrid_reuse.py --program target/release/skipfill MODEL [PART...]
    python3 benches/hybrid_reuse.py --url http://127.0.0.1:8080 MODEL changes conversations

With `--url` it asks a running server that speaks llama.cpp's protocol, and the parts that restart one cannot run.
"""

import argparse
import http.client
import json
import random
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

IDLE_SECONDS = 3
WORDS = ["the", "cache", "holds", "every", "token", "of", "a", "long", "prompt", "and", "its", "state", "\n"]


class Server:
    def __init__(self, url: str, pid: int = 0) -> None:
        self.address, self.pid = urlsplit(url).netloc, pid

    def post(self, path: str, body: dict[str, Any]) -> dict[str, Any]:
        connection = http.client.HTTPConnection(self.address, timeout=3600)
        connection.request("POST", path, json.dumps(body | {"temperature": 0}), {"Content-Type": "application/json"})
        reply: dict[str, Any] = json.load(connection.getresponse())
        return reply

    def complete(self, tokens: list[int], reply_tokens: int = 1) -> tuple[int, list[int]]:
        """The prompt tokens that were computed, and the reply."""
        options = {"n_predict": reply_tokens, "ignore_eos": True, "return_tokens": True, "cache_prompt": True}
        reply = self.post("/completion", {"prompt": tokens} | options)
        return reply["timings"]["prompt_n"], reply["tokens"]

    def chat(self, *texts: str) -> tuple[int, int]:
        """The tokens computed, and all tokens, for a system text and then turns of the user and the assistant."""
        roles = ["system", *["user", "assistant"] * len(texts)]
        messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]
        usage = self.post("/v1/chat/completions", {"messages": messages, "max_tokens": 40})["usage"]
        return usage["prompt_tokens"] - usage["prompt_tokens_details"]["cached_tokens"], usage["prompt_tokens"]

    def written_bytes(self) -> int:
        """All that the process has written to files, on Linux."""
        counts = dict(line.split(": ") for line in Path(f"/proc/{self.pid}/io").read_text().splitlines())
        return int(counts["wchar"])


class Bench:
    def __init__(self, arguments: argparse.Namespace, folder: str) -> None:
        self.arguments, self.folder, self.random = arguments, folder, random.Random(1)

    @contextmanager
    def serve(self) -> Iterator[Server]:
        """A server on the one cache folder, which ends with `kill -9`."""
        if self.arguments.url:
            yield Server(self.arguments.url)
            return
        command = [self.arguments.program, "serve", "--port", "0", "--no-answer-cache", "--cache-dir", self.folder]
        with subprocess.Popen([*command, "--model", self.arguments.model], stderr=subprocess.PIPE, text=True) as child:
            try:
                listening = next(line for line in child.stderr or [] if "listening on " in line)
                yield Server(listening.split("listening on ")[1].split()[0], child.pid)
            finally:
                child.kill()

    def tokens(self, count: int) -> list[int]:
        return [self.random.randrange(300, 30_000) for _ in range(count)]

    def text(self, words: int) -> str:
        return " ".join(self.random.choices(WORDS, k=words))


def changes(bench: Bench) -> None:
    with bench.serve() as server:
        prompt = bench.tokens(3000)
        server.complete(prompt)
        computed, reply = server.complete(prompt, 30)
        print(f"a repeated prompt of 3000 tokens: {computed}")
        print(f"its reply and 100 new tokens: {server.complete(prompt + reply + bench.tokens(100))[0]}")
        for distance in (5, 50, 200, 700, 1500, 2500):
            prompt = bench.tokens(3000)
            server.complete(prompt)
            prompt[-distance] += 1
            print(f"a change {distance} before the end: {server.complete(prompt)[0]}")


def conversations(bench: Bench) -> None:
    with bench.serve() as server:
        system = bench.text(2000)
        for number in (1, 2, 3):
            print(f"conversation {number} on one system text: {server.chat(system, f'{number} {bench.text(700)}')}")


def restart(bench: Bench) -> None:
    system, question, prompt = bench.text(2000), bench.text(700), bench.tokens(1000)
    with bench.serve() as server:
        first_turn = server.chat(system, question)[1]
        reply = server.complete(prompt, 200)[1]
        time.sleep(IDLE_SECONDS)
    with bench.serve() as server:
        print(f"after kill -9, 100 tokens after a reply: {server.complete(prompt + reply + bench.tokens(100))[0]}")
        computed, total = server.chat(system, question, "An altered reply.", bench.text(100))
        print(f"after kill -9, a next turn of {total - first_turn} new tokens: {computed}")
        print(f"after kill -9, a new conversation on that system text: {server.chat(system, '2 ' + bench.text(700))}")


def agent(bench: Bench) -> None:
    """100 steps that grow to 30,000 tokens, with ten pauses."""
    with bench.serve() as server:
        before, tokens, computed = server.written_bytes(), bench.tokens(6000), 0
        for step in range(1, 101):
            tokens += bench.tokens(200)
            count, reply = server.complete(tokens, 40)
            tokens, computed = tokens + reply, computed + count
            time.sleep(IDLE_SECONDS if step % 10 == 0 else 0)
        files = [path for path in Path(bench.folder).rglob("*") if path.parent.name == "blocks"]
        blocks, written = sum(path.stat().st_size for path in files), server.written_bytes() - before
        print(f"{len(tokens)} tokens, of which {computed} were computed as prompts")
        print(f"{written / 1e6:.0f} MB written for {blocks / 1e6:.0f} MB of blocks")


def main() -> None:
    parts: dict[str, Callable[[Bench], None]] = {
        part.__name__: part for part in (changes, conversations, restart, agent)
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--program", default="skipfill")
    parser.add_argument("--url")
    parser.add_argument("model")
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    arguments = parser.parse_args()
    for name in arguments.parts or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Bench(arguments, folder))


if __name__ == "__main__":
    main()
