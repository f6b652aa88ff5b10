"""How often a local process asks for news."""

import time

SHORTEST_SECONDS = 0.2
LONGEST_SECONDS = 2


def pause(quiet_since: float) -> None:
    """Wait a tenth of the quiet spell so far: polling must not take the cores from the fits."""
    quiet = time.monotonic() - quiet_since
    time.sleep(min(max(quiet / 10, SHORTEST_SECONDS), LONGEST_SECONDS))
