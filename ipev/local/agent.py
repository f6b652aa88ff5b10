"""The process of one local site: `python -m ipev.local.agent FOLDER`."""

import logging
import os
import sys
import threading
import time
from pathlib import Path

from filelock import FileLock
from numba.core.event import Event, Listener, register

from ipev.local import problems
from ipev.local.pacing import SHORTEST_SECONDS, pause
from ipev_agent.logs import start_log
from ipev_agent.loop import Agent
from ipev_agent.store.site import open_site


def _end_with_parent() -> None:
    """The pipe closes however the parent ends. Stopping at any moment loses nothing."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


class _OneCompilerAtATime(Listener):
    """On a first run, one agent compiles each kernel, and the others load it from the cache."""

    def __init__(self, path: Path) -> None:
        self._lock = FileLock(path)

    def on_start(self, event: Event) -> None:
        self._lock.acquire(poll_interval=0.01)

    def on_end(self, event: Event) -> None:
        self._lock.release()


def main(folder: Path) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    register("numba:compiler_lock", _OneCompilerAtATime(folder.parent / "compiler.lock"))
    with open_site(folder) as site:
        start_log(site.folder.log_file, echo=False)
        logging.getLogger().addHandler(problems.Recorder(folder))
        agent = Agent(site, SHORTEST_SECONDS)
        try:
            quiet_since = time.monotonic()
            while True:
                if agent.run(until_idle=True):
                    quiet_since = time.monotonic()
                else:
                    pause(quiet_since)
        except Exception as error:
            logging.getLogger("ipev_agent").exception("The agent stopped: %s", error)
            sys.exit(1)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
