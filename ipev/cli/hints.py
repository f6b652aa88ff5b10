"""Commands that are printed for pasting."""

import os
import shlex
import subprocess
from pathlib import Path


def folder_option(folder: Path, default: Path, variable: str) -> str:
    """What a next command needs to work on the same folder, which may be nothing."""
    if folder == Path(os.environ.get(variable) or default):
        return ""
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return f" --folder {join([str(folder)])}"
