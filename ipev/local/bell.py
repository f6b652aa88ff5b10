"""How a local run wakes an agent. Idle agents that polled would take the cores from the fits."""

import time
from pathlib import Path

LISTENING_SECONDS = 0.02


class Bell:
    """A file that grows by a byte at each ring, so that no ring is missed."""

    def __init__(self, folder: Path) -> None:
        self._file = folder / "bell"
        self._file.touch()
        self._heard = self._file.stat().st_size

    def ring(self) -> None:
        with self._file.open("ab") as file:
            file.write(b".")

    def wait(self, seconds: float) -> None:
        """Return at once if it has rung since the last wait."""
        end = time.monotonic() + seconds
        while (rings := self._file.stat().st_size) == self._heard and time.monotonic() < end:
            time.sleep(LISTENING_SECONDS)
        self._heard = rings
