"""Hands a local agent's warnings to the run that started it."""

import json
import logging
from pathlib import Path

_FILE = "problems.jsonl"


class Recorder(logging.FileHandler):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder / _FILE, delay=True)
        self.setLevel(logging.WARNING)

    def format(self, record: logging.LogRecord) -> str:
        return json.dumps([getattr(record, "cause", record.getMessage()), record.getMessage()])


def take(folder: Path) -> list[str]:
    """Each cause once, and then they are forgotten."""
    file = folder / _FILE
    lines = file.read_bytes().splitlines() if file.exists() else []
    file.unlink(missing_ok=True)
    return list(dict(map(json.loads, lines)).values())
