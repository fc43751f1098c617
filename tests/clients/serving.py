"""Runs the release build on a trained model."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

PROGRAM = os.environ.get("SKIPFILL", "target/release/skipfill")
MODEL = "smollm2-135m"
# The user's own settings and keys stay out.
VARIABLES = {name: value for name, value in os.environ.items() if not name.startswith(("SKIPFILL_", "LLAMA_"))}
VARIABLES["SKIPFILL_CONFIG"] = ""


@contextmanager
def serve(*flags: str, model: str = MODEL) -> Iterator[str]:
    """Gives the URL of a server with an empty cache."""
    with tempfile.TemporaryDirectory() as folder:
        command = [PROGRAM, "serve", "--model", model, "--port", "0", "--context", "1024", "--cache-dir", folder]
        with subprocess.Popen([*command, *flags], env=VARIABLES, stderr=subprocess.PIPE, text=True) as server:
            try:
                yield wait_for_url(server)
            finally:
                server.terminate()


def wait_for_url(server: subprocess.Popen[str]) -> str:
    log = ""
    for line in server.stderr or []:
        log += line
        if line.startswith("listening on "):
            return line.split()[-1]
    raise RuntimeError(f"the server ended: {log}")
