#!/usr/bin/env python3
"""Serves OpenVINO GenAI on loopback, so that `skipfill bench speed --against` can take turns with it.

    pip install openvino-genai numpy
    python3 benches/openvino_server.py MODEL.gguf --port 8013

It answers only what that benchmark sends: greedy, unstreamed completions of token ids. It neither tokenizes nor
turns ids back into text, and batches all requests in flight, with prefix caching on.

One thread takes requests between the engine's steps. Threads of their own would wait for the interpreter's lock, and
join the batch several steps late.
"""

import argparse
import contextlib
import itertools
import json
import select
import socket
import sys
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import numpy
import openvino
import openvino_genai
from openvino_genai.py_openvino_genai import GenerationHandle

BATCH_TOKENS = 512
CACHE_GIGABYTES = 2
# How long a long reply's first step waits for one more request, so that streams sent together start together.
GATHER_SECONDS = 0.001


@dataclass
class Job:
    """A request in the engine."""

    connection: socket.socket
    prompt_tokens: int
    handle: GenerationHandle


class Request(BaseHTTPRequestHandler):
    """Only reads a request, since the reply comes later."""

    timeout = 5
    path = ""
    body = b""

    def do_GET(self) -> None:
        pass

    def do_POST(self) -> None:
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))


def reply(connection: socket.socket, body: dict[str, object], status: HTTPStatus = HTTPStatus.OK) -> None:
    content = json.dumps(body)
    head = f"HTTP/1.0 {status.value} {status.phrase}\r\nContent-Type: application/json\r\n"
    with connection, contextlib.suppress(OSError):
        connection.sendall(f"{head}Content-Length: {len(content)}\r\n\r\n{content}".encode())


class Adapter:
    """The engine and its socket."""

    def __init__(self, model: Path, port: int, threads: int | None) -> None:
        self.listener = socket.create_server(("127.0.0.1", port), backlog=256)
        scheduler = openvino_genai.SchedulerConfig()
        scheduler.enable_prefix_caching = True
        scheduler.max_num_batched_tokens = BATCH_TOKENS
        scheduler.cache_size = CACHE_GIGABYTES
        properties = {"INFERENCE_NUM_THREADS": threads} if threads else {}
        self.pipeline = openvino_genai.ContinuousBatchingPipeline(model, scheduler, "CPU", properties)
        self.name = model.name
        self.numbers = itertools.count()
        self.jobs: list[Job] = []

    def run(self) -> None:
        while True:
            timeout = 0.0
            while select.select([self.listener], [], [], timeout if self.jobs else None)[0]:
                timeout = GATHER_SECONDS if self.accept() > 1 else 0.0
            self.step()

    def accept(self) -> int:
        """Answers a request or starts it. Returns the tokens that it will generate."""
        connection, address = self.listener.accept()
        try:
            request = Request(connection, address, self)  # type: ignore[arg-type]
            if request.path == "/v1/models":
                reply(connection, {"data": [{"id": self.name, "owned_by": "OpenVINO"}]})
                return 0
            body = json.loads(request.body)
            if request.path != "/v1/completions" or body.get("stream"):
                raise ValueError("this adapter serves only the requests of `skipfill bench speed`")
            ids, tokens = numpy.array([body["prompt"]], dtype=numpy.int64), int(body["max_tokens"])
            settings = openvino_genai.GenerationConfig(max_new_tokens=tokens, ignore_eos=body.get("ignore_eos", False))
            handle = self.pipeline.add_request(next(self.numbers), openvino.Tensor(ids), settings)
        except (AttributeError, KeyError, OSError, OverflowError, RuntimeError, TypeError, ValueError) as error:
            reply(connection, {"error": {"message": str(error)}}, HTTPStatus.BAD_REQUEST)
            return 0
        self.jobs.append(Job(connection, ids.size, handle))
        return tokens

    def step(self) -> None:
        self.pipeline.step()
        for job in [job for job in self.jobs if job.handle.get_status() != openvino_genai.GenerationStatus.RUNNING]:
            self.jobs.remove(job)
            generated = sum(len(output.generated_ids) for output in job.handle.read_all())
            usage = {"prompt_tokens": job.prompt_tokens, "completion_tokens": generated}
            reply(job.connection, {"choices": [{"text": ""}], "usage": usage})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path, help="a GGUF file, or a folder with an OpenVINO model")
    parser.add_argument("--port", type=int, default=8013, help="0 picks a free one")
    parser.add_argument("--threads", type=int, help="threads that compute (default: OpenVINO's choice)")
    arguments = parser.parse_args()
    adapter = Adapter(arguments.model, arguments.port, arguments.threads)
    print(f"listening on http://127.0.0.1:{adapter.listener.getsockname()[1]}", file=sys.stderr, flush=True)
    adapter.run()


if __name__ == "__main__":
    main()
