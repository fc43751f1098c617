"""`skipfill lsp` in real Neovim and Helix, on a terminal, with the settings that the manual gives."""

import os
import re
import shlex
import subprocess
import tempfile
import time
import unittest
from collections.abc import Callable
from pathlib import Path

from serving import MODEL, PROGRAM, VARIABLES

# The emoji and the accent come before the cursor in its line, where bytes and characters differ.
SAVED = 'def greet():\n    print("😀 é", "Monday", "Tuesday", "Wednesday",\n'
TYPED = ' "Th'
SUGGESTED = 'ursday"'
TIMEOUT_SECONDS = 120


def settings(editor: str) -> str:
    """The first block of code under the editor's heading in the manual."""
    block = re.search(rf"### {editor}\n.*?```\w+\n(.*?)```", Path("docs/editors.md").read_text(), re.DOTALL)
    assert block, f"the manual has no settings for {editor}"
    return block[1]


class Editors(unittest.TestCase):
    def setUp(self) -> None:
        self.home = Path(self.enterContext(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        self.file = self.home / "project" / "days.py"
        (self.file.parent / ".git").mkdir(parents=True)
        self.variables = {
            "HOME": str(self.home),
            "LANG": "C.UTF-8",
            "PATH": f"{Path(PROGRAM).resolve().parent}{os.pathsep}{os.environ['PATH']}",
            "SKIPFILL_MODEL": subprocess.check_output([PROGRAM, "pull", MODEL], env=VARIABLES, text=True).strip(),
            "SKIPFILL_SUGGESTION_TOKENS": "8",
        }

    def tmux(self, *words: str) -> str:
        command = ["tmux", "-u", "-S", str(self.home / "tmux"), *words]
        return subprocess.check_output(command, env=self.variables, cwd=self.file.parent, text=True)

    def screen(self) -> str:
        return self.tmux("capture-pane", "-p")

    def start(self, program: str, settings_file: str, text: str, line_end: str) -> None:
        path = self.home / ".config" / settings_file
        path.parent.mkdir(parents=True)
        path.write_text(text)
        self.file.write_text(SAVED, newline=line_end)
        self.tmux("new-session", "-d", "-x", "160", "-y", "30", shlex.join([program, self.file.name]))
        self.addCleanup(self.tmux, "kill-server")
        self.wait_until(lambda: "Wednesday" in self.screen())

    def wait_until(self, condition: Callable[[], bool], retry: tuple[str, ...] = ()) -> None:
        """The keys in `retry` ask again, since a request gets no suggestion while the model is slow to load."""
        for tick in range(1, 10 * TIMEOUT_SECONDS):
            if condition():
                return
            if retry and tick % 100 == 0:
                self.tmux("send-keys", *retry)
            time.sleep(0.1)
        self.fail(f"it never happened:\n{self.screen()}")

    def assert_saves_suggestion(self, line_end: str) -> None:
        self.tmux("send-keys", "Escape")
        self.wait_until(lambda: "INS" not in self.screen())
        self.tmux("send-keys", ":w", "Enter")
        self.wait_until(lambda: TYPED in self.file.read_text())
        text = self.file.read_bytes().decode()
        self.assertTrue(text.startswith(SAVED.rstrip().replace("\n", line_end) + TYPED + SUGGESTED), text)
        self.assertEqual(set(re.findall(r"\r*\n", text)), {line_end})

    def test_neovim_shows_a_suggestion_and_tab_accepts_it(self) -> None:
        self.start("nvim", "nvim/init.lua", settings("Neovim"), "\r\n")
        self.tmux("send-keys", "jA", TYPED)
        self.wait_until(lambda: TYPED + SUGGESTED in self.screen(), retry=("Left", "End"))
        self.tmux("send-keys", "Tab")
        self.assert_saves_suggestion("\r\n")

    def test_helix_offers_a_suggestion_and_enter_accepts_it(self) -> None:
        self.start("hx", "helix/languages.toml", settings("Helix"), "\n")
        self.tmux("send-keys", "jA", TYPED)
        self.wait_until(lambda: "Thursday" in self.screen(), retry=("C-x",))
        self.tmux("send-keys", "Tab", "Enter")
        self.assert_saves_suggestion("\n")


if __name__ == "__main__":
    unittest.main()
