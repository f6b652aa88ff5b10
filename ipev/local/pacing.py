"""How often a local process asks for news."""

import time

SHORTEST_SECONDS = 0.2
LONGEST_SECONDS = 2


def pause(quiet_since: float, cost: float = 0) -> None:
    """Polling must not take the cores from the fits.

    So wait a tenth of the quiet spell so far, or twenty times the CPU seconds that a look costs.
    """
    quiet = time.monotonic() - quiet_since
    time.sleep(min(max(quiet / 10, 20 * cost, SHORTEST_SECONDS), LONGEST_SECONDS))
