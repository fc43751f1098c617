"""Types an editing trace into `skipfill lsp`, and prints the tokens computed and the time outside the engine.

A suggestion of one token is asked for at the last edit of each recorded time, as for the tables in docs/context.md.
"""

import argparse
import gzip
import json
import statistics
import subprocess
import time
from pathlib import Path
from typing import Any

Json = dict[str, Any]


class Editor:
    def __init__(self, command: list[str], file: Path, text: str) -> None:
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.document, self.text, self.changes = {"uri": file.as_uri()}, text, list[Json]()
        capabilities = {"general": {"positionEncodings": ["utf-8"]}, "window": {"workDoneProgress": True}}
        self.send("initialize", {"capabilities": capabilities, "rootUri": file.parent.as_uri(), "trace": "messages"}, 0)
        self.send("initialized", {})
        jobs = 2  # The model and the index.
        while jobs:
            jobs -= self.receive().get("params", {}).get("value") == {"kind": "end"}
        self.send("textDocument/didOpen", {"textDocument": self.document | {"text": text}})

    def send(self, method: str, params: Json, request: int | None = None) -> None:
        assert self.process.stdin
        message = {"jsonrpc": "2.0", "method": method, "params": params}
        body = json.dumps(message if request is None else message | {"id": request}).encode()
        self.process.stdin.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
        self.process.stdin.flush()

    def receive(self) -> Json:
        assert self.process.stdout
        length = int(self.process.stdout.readline().split()[1])
        message: Json = json.loads(self.process.stdout.read(2 + length))
        if message.get("method") == "window/showMessage" or "error" in message:
            raise SystemExit(message)
        return message

    def position(self, offset: int) -> Json:
        line_start = self.text.rfind("\n", 0, offset) + 1
        return {"line": self.text.count("\n", 0, offset), "character": len(self.text[line_start:offset].encode())}

    def edit(self, start: int, end: int, text: str) -> None:
        self.changes.append({"range": {"start": self.position(start), "end": self.position(end)}, "text": text})
        self.text = self.text[:start] + text + self.text[end:]

    def suggest(self, cursor: int) -> tuple[int, float]:
        """Sends the edits so far and a request. Gives the tokens computed, and the milliseconds outside the engine."""
        position, start = self.position(cursor), time.perf_counter()
        self.send("textDocument/didChange", {"textDocument": self.document, "contentChanges": self.changes})
        self.send("textDocument/inlineCompletion", {"textDocument": self.document, "position": position}, 1)
        trace, _ = self.receive(), self.receive()
        elapsed, self.changes = time.perf_counter() - start, []
        words = trace["params"]["message"].split()
        return int(words[3]), 1000 * elapsed - float(words[5])


def spread(values: tuple[float, ...]) -> Json:
    cuts = statistics.quantiles(values, n=100, method="inclusive")
    return {"mean": round(statistics.mean(values), 2), "p50": round(cuts[49], 2), "p90": round(cuts[89], 2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path, help="a .json.gz file of josephg/editing-traces")
    parser.add_argument("file", type=Path, help="the name to type under; its folder is the workspace")
    parser.add_argument("command", nargs="+", help="after --, such as: skipfill lsp --model some.gguf")
    parser.add_argument("--skip", type=int, default=0, help="requests to leave out at the start")
    parser.add_argument("--count", type=int, help="requests to send (default: all)")
    parser.add_argument("--lines-above", type=int, default=0, help="lines of code to put above the trace's text")
    args = parser.parse_args()

    above = "".join(f"    let value_{line} = compute(input, {line});\n" for line in range(args.lines_above))
    editor = Editor([*args.command, "--suggestion-tokens=1"], args.file.absolute(), above)
    edits = json.loads(gzip.decompress(args.trace.read_bytes()))["txns"]
    requests, results = 0, list[tuple[int, float]]()
    for edit, following in zip(edits, [*edits[1:], None], strict=True):
        for at, deleted, inserted in edit["patches"]:
            editor.edit(len(above) + at, len(above) + at + deleted, inserted)
        if following is None or following["time"] != edit["time"]:
            requests += 1
            if requests > args.skip:
                results.append(editor.suggest(len(above) + at + len(inserted)))
            if len(results) == args.count:
                break
    editor.process.terminate()
    computed, outside = zip(*results, strict=True)
    print(json.dumps({"requests": len(results), "computed": spread(computed), "ms_outside_engine": spread(outside)}))


if __name__ == "__main__":
    main()
