"""The process of one local site: `python -m ipev.local.agent FOLDER PARENT_LOCK`."""

import logging
import os
import sys
import threading
from pathlib import Path

from filelock import FileLock
from numba.core.event import Event, Listener, register

from ipev.local import problems
from ipev.local.bell import Bell
from ipev.local.signals import stopping_on_signals
from ipev_agent.logs import start_log
from ipev_agent.loop import Agent
from ipev_agent.store.site import open_site
from ipev_protocol.errors import PassingTrouble, Trouble

RETRY_SECONDS = 0.2
IDLE_SECONDS = 10


def _end_with_parent(lock: Path) -> None:
    """Its lock is freed however the parent ends. Stopping at any moment loses nothing.

    A pipe would tell the same, but on Windows SciPy cannot load while a thread reads from stdin.
    """
    try:
        FileLock(lock).acquire(poll_interval=RETRY_SECONDS)
    finally:
        os._exit(0)


class _OneCompilerAtATime(Listener):
    """On a first run, one agent compiles each kernel, and the others load it from the cache."""

    def __init__(self, path: Path) -> None:
        self._lock = FileLock(path)

    def on_start(self, event: Event) -> None:
        self._lock.acquire(poll_interval=0.01)

    def on_end(self, event: Event) -> None:
        self._lock.release()


def main(folder: Path, parent_lock: Path) -> None:
    threading.Thread(target=_end_with_parent, args=[parent_lock], daemon=True).start()
    register("numba:compiler_lock", _OneCompilerAtATime(folder.parent / "compiler.lock"))
    try:
        with stopping_on_signals() as stopping, open_site(folder) as site:
            start_log(site.folder.log_file, echo=False)
            logging.getLogger().addHandler(problems.Recorder(folder))
            _work_while_patient(Agent(site, RETRY_SECONDS, stopping), Bell(folder))
    except PassingTrouble as error:
        sys.exit(problems.EXIT_STATUS[error.trouble])
    except Exception as error:
        logging.getLogger("ipev_agent").exception("The agent stopped: %s", error)
        sys.exit(1)


def _work_while_patient(agent: Agent, bell: Bell) -> None:
    """Somebody is waiting for a local run, so a trouble is waited out only for a few tries."""
    while True:
        try:
            agent.run(until_idle=True)
        except PassingTrouble as error:
            # A database may lock an account after a few wrong passwords.
            most_tries = 3 if error.trouble == Trouble.CDM_UNREACHABLE else 4
            if not agent.waits.longest or agent.waits.longest.tries >= most_tries:
                raise
        bell.wait(RETRY_SECONDS if agent.waits.longest else IDLE_SECONDS)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
