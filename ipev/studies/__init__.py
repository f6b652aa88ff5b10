"""Packaged example studies. Each folder has a study, its cohorts and its simulated network."""

from pathlib import Path

from ipev_protocol.errors import IpevError

_FOLDER = Path(__file__).parent


def study_names() -> list[str]:
    return sorted(path.parent.name for path in _FOLDER.glob("*/study.yaml"))


def study_folder(name: str) -> Path:
    names = study_names()
    if name.lower() not in names:
        raise IpevError(f"There is no packaged study {name!r}. Use one of: {', '.join(names)}.")
    return _FOLDER / name.lower()
