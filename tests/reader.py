"""Follows a page of the manual, as a new user would.

A `sh` block is typed, and a `python` block is run. A `text` block is part of what the block before
it prints, with `...` for what it leaves out. A block after "Save this as `NAME`:" is that file.
"""

import os
import re
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from ipev_coordinator.operator.server import free_port

BLOCK = re.compile(r"(?ms)(?:Save this as `([^`]+)`:\s+)?^```(\w+)\n(.*?)^```")
# What a reader pastes in place of each word: the last of its kind that was printed.
PASTED = {"CODE": r"\bipev(?:lead|site)\w{50,}", "FINGERPRINT": r"(?:\w{4}-){7}\w{4}"}
PATIENCE = 600


class Reader(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.port, self.screen, self.server = folder, free_port(), "", None
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        self.terminal = {"cwd": folder, "env": os.environ | {"PATH": path, "COLUMNS": "100"}}

    def follow(self, page, instead):
        for written, typed in instead.items():
            assert written in page
            page = page.replace(written, typed)
        printed = ""
        for name, language, block in BLOCK.findall(page):
            if name:
                (self.folder / name).write_text(block, encoding="utf-8")
            elif language == "sh":
                printed = "".join(map(self.type, block.replace("\\\n", "").splitlines()))
            elif language == "python":
                printed = self.run(sys.executable, "-c", block)
            else:
                assert language == "text"
                assert shows(printed, block), f"The page shows:\n{block}\nIt printed:\n{printed}"

    def type(self, line):
        for word, pattern in PASTED.items():
            if word in line:
                line = line.replace(word, re.findall(pattern, self.screen)[-1])
        if line.endswith("&"):
            self.serve(line.removesuffix("&"))
            return ""
        if self.server:
            line = line.replace("$!", str(self.server.pid))
        return self.run("sh", "-c", line)

    def run(self, *command):
        done = subprocess.run(
            command, capture_output=True, encoding="utf-8", timeout=PATIENCE, **self.terminal
        )
        assert done.returncode == 0, f"{command[-1]}\n{done.stdout}{done.stderr}"
        self.screen += done.stdout
        return done.stdout

    def serve(self, line):
        self.server = self.enter_context(
            subprocess.Popen(["sh", "-c", f"exec {line}"], **self.terminal)
        )
        self.callback(self.server.terminate)
        deadline = time.monotonic() + PATIENCE
        while not is_open(self.port):
            assert self.server.poll() is None and time.monotonic() < deadline
            time.sleep(0.1)


def is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def shows(printed, shown):
    """Whatever the spaces and line breaks, which follow the terminal's width."""
    parts = (r"\s+".join(map(re.escape, part.split())) for part in shown.split("..."))
    return re.search(".*?".join(parts), printed, re.DOTALL)
