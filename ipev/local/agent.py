"""The process of one local site: `python -m ipev.local.agent FOLDER`."""

import logging
import os
import sys
import threading
import time
from pathlib import Path

from site_agent.logs import start_log
from site_agent.loop import Agent
from site_agent.site import open_site

POLL_SECONDS = 0.25


def _end_with_parent() -> None:
    """The pipe closes however the parent ends. Stopping at any moment loses nothing."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def main(folder: Path) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with open_site(folder) as site:
        start_log(site.folder.log_file, echo=False)
        agent = Agent(site, POLL_SECONDS)
        try:
            while True:
                agent.run(until_idle=True)
                time.sleep(POLL_SECONDS)
        except Exception as error:
            logging.getLogger("site_agent").exception("The agent stopped: %s", error)
            sys.exit(1)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
