#!/usr/bin/env python3
"""Counts the tokens that a server computes for a coding agent's requests, or times a turn of a very long conversation.

    python3 benches/agent_turns.py --command 'skipfill serve -m MODEL --port {port} --cache-dir {cache}' replay FILE...
    python3 benches/agent_turns.py --command 'llama-server -m MODEL --port {port} --ctx-size 32768' replay FILE...
    python3 benches/agent_turns.py --command 'skipfill serve -m MODEL --port {port} --cache-dir {cache}' overhead

Each FILE is one conversation, with a line {"route": ..., "body": ...} for each request. The requests go out as
they were recorded, so the replies in their history count as new text.
For `overhead`, give the smallest model that has a real tokenizer and template, and a context of 150,000 tokens.
"""

import argparse
import http.client
import json
import random
import shlex
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

Json = dict[str, Any]
CHAT = "/v1/chat/completions"
TOOLS, MESSAGES, TIMED_TURNS = 150, 500, 20


class Server:
    def __init__(self, port: int) -> None:
        self.port = port

    def send(self, method: str, route: str, body: bytes | None = None) -> tuple[int, str]:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=3600)
        connection.request(method, route, body, {"Content-Type": "application/json"})
        response = connection.getresponse()
        return response.status, response.read().decode(errors="replace")

    def is_ready(self) -> bool:
        with suppress(ConnectionError):
            return self.send("GET", "/health")[0] == 200
        return False

    def wait_for_warm_ups(self) -> None:
        def is_pending(line: str) -> bool:
            return line.startswith("skipfill_pending_warm_ups") and not line.endswith(" 0")

        while any(map(is_pending, self.send("GET", "/metrics")[1].splitlines())):
            time.sleep(0.01)

    def ask(self, route: str, body: Json) -> tuple[int, int, float]:
        """The prompt's tokens, those that were computed, and the seconds until a reply of one token."""
        limit = "max_output_tokens" if "responses" in route else "max_tokens"
        body = {key: value for key, value in body.items() if key != "stream_options"} | {"stream": False, limit: 1}
        encoded, start = json.dumps(body).encode(), time.perf_counter()
        status, text = self.send("POST", route, encoded)
        seconds = time.perf_counter() - start
        if status != 200:
            raise SystemExit(f"{route}: {status}: {text:.300}")
        self.wait_for_warm_ups()
        usage = json.loads(text)["usage"]
        if "messages" in route:
            computed = usage["input_tokens"] + (usage.get("cache_creation_input_tokens") or 0)
            return computed + usage["cache_read_input_tokens"], computed, seconds
        name = "prompt_tokens" if "prompt_tokens" in usage else "input_tokens"
        return usage[name], usage[name] - usage[f"{name}_details"]["cached_tokens"], seconds


@contextmanager
def serve(command: str, cache: str) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        server = Server(probe.getsockname()[1])
    words = [word.format(port=server.port, cache=cache) for word in shlex.split(command)]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
        try:
            while not server.is_ready():
                if child.poll() is not None:
                    raise SystemExit(f"the server ended with status {child.returncode}: {shlex.join(words)}")
                time.sleep(0.05)
            yield server
        finally:
            child.terminate()


def replay(command: str, cache: str, files: list[Path]) -> None:
    with serve(command, cache) as server:
        for file in files:
            requests = [request for request in map(json.loads, file.read_text().splitlines()) if request.get("body")]
            counts = [server.ask(request["route"], request["body"]) for request in requests]
            print(f"{file.stem}:", *(f"{computed}/{prompt}" for prompt, computed, _ in counts), flush=True)


def overhead(command: str, cache: str) -> None:
    rng, lines = random.Random(1), Path(__file__).read_text().splitlines(keepends=True)

    def code(count: int) -> str:
        return "".join(f"{rng.randrange(1000)}\t{line}" for line in rng.choices(lines, k=count))

    def tool(number: int) -> Json:
        properties = {key: {"type": "string", "description": f"The {key} to work on"} for key in ("path", "pattern")}
        parameters = {"type": "object", "properties": properties, "required": ["path"]}
        function = {"name": f"tool_{number}", "description": code(5), "parameters": parameters}
        return {"type": "function", "function": function}

    def step(number: int, result_lines: int) -> list[Json]:
        function = {"name": f"tool_{number % TOOLS}", "arguments": json.dumps({"path": f"src/part_{number}.py"})}
        calls = [{"id": str(number), "type": "function", "function": function}]
        turn = {"role": "assistant", "content": "", "reasoning_content": "I will read it.", "tool_calls": calls}
        return [turn, {"role": "tool", "tool_call_id": str(number), "content": code(result_lines)}]

    messages = [{"role": "system", "content": code(100)}, {"role": "user", "content": "Fix the bug."}]
    messages += [message for number in range(MESSAGES // 2) for message in step(number, 20)]
    body = {"messages": messages, "tools": [tool(number) for number in range(TOOLS)]}
    with serve(command, cache) as server:
        tokens, turns, repeats = server.ask(CHAT, body)[0], [], []
        for number in range(TIMED_TURNS):
            messages += step(number, 1)
            turns.append(server.ask(CHAT, body))
            repeats.append(server.ask(CHAT, body))
    print(f"{tokens} tokens, {MESSAGES} messages, {TOOLS} tools")
    for name, results in ("a new turn", turns), ("the same again", repeats):
        computed, seconds = (statistics.median(result[field] for result in results) for field in (1, 2))
        print(f"{name}: {1000 * seconds:.1f} ms for the whole request, with {computed:.0f} tokens computed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--command", required=True, help="starts the server, with {port} and {cache} filled in")
    parser.add_argument("--restart", action="store_true", help="restart the server after each conversation")
    parser.add_argument("part", choices=["replay", "overhead"])
    parser.add_argument("files", nargs="*", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        if arguments.part == "replay":
            for files in [[file] for file in arguments.files] if arguments.restart else [arguments.files]:
                replay(arguments.command, cache, files)
        else:
            overhead(arguments.command, cache)


if __name__ == "__main__":
    main()
