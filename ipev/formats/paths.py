"""Finds the files that a study file names."""

from pathlib import Path, PureWindowsPath


def path_in(folder: Path, written: str) -> Path:
    """A study written on Windows, with backslashes, must open elsewhere too."""
    return folder / Path(PureWindowsPath(written).as_posix()).expanduser()
