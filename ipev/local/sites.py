"""Stands in for a data partner's staff: enrols a site, approves, and keeps its agent running."""

import logging
import os
import secrets
import subprocess
import sys
from collections.abc import Collection
from pathlib import Path

from filelock import FileLock

from ipev.lead import Lead
from ipev.local import problems
from ipev.local.bell import Bell
from ipev_agent.cdm.source import PASSWORD_VARIABLE, CdmSource
from ipev_agent.loop import MOST_STARTS
from ipev_agent.steward import actions
from ipev_agent.store import leftovers
from ipev_agent.store.settings import AgentFolder, Policy
from ipev_agent.store.site import open_site
from ipev_agent.transport import exchange
from ipev_coordinator.status import TROUBLES
from ipev_protocol.errors import Code, IpevError, Trouble
from ipev_protocol.planning.step import Step
from ipev_protocol.releases.kinds import KINDS, Failure
from ipev_protocol.study.definition import Study
from ipev_protocol.trust.joining import Invitation

log = logging.getLogger(__name__)

# Whoever runs a local network holds all of its data, and chose the study.
_NO_CAPS = {name: 10**9 for name in Policy.model_fields if name.startswith("max_")}


class LocalSite:
    def __init__(self, name: str, folder: Path, source: CdmSource) -> None:
        self.name = name
        self._folder = AgentFolder(folder)
        self._source = source.absolute()
        self._process: subprocess.Popen[bytes] | None = None
        # Each run has its own, so that no agent of a killed run takes the next for its parent.
        self._lifeline = FileLock(folder / f"parent-{secrets.token_hex(4)}.lock")
        self._ready: set[str | None] = set()
        self._deaths = 0
        self._finished_at_last_death = 0
        problems.take(folder)  # Those of a run that was cut short.

    def enrol(self, lead: Lead, address: str) -> None:
        folder = self._folder
        if not folder.settings_file.exists() or not folder.read_settings().memberships:
            invitation = Invitation.from_code(lead.invite(self.name))
            mark = actions.join(folder.path, invitation, self._source, policy=_NO_CAPS)
            lead.confirm(self.name, mark)
            return
        settings = folder.read_settings()
        if settings.cdm.location != self._source.location and any(folder.path.glob("*/*/origin*")):
            raise IpevError(
                f"In this work folder, {self.name} has already read {settings.cdm.location}. "
                "Give the same CDM to resume, or another --work folder to start afresh."
            )
        moved = settings.memberships[0].model_copy(update={"address": address})
        folder.write_settings(settings.joining(moved).model_copy(update={"cdm": self._source}))

    def approve(self, study: Study) -> None:
        self._ready = set()  # The agent may have stopped for this approval, and must be woken.
        with open_site(self._folder.path) as site:
            (membership,) = site.settings.memberships
            exchange.fetch(site, membership, exchange.client_for(site, membership))
            actions.approve_study(site, actions.find_study(site, study.id), study.version)

    def start(self) -> None:
        # Agents share the cores, so numerical libraries must not each claim them all.
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
        if self._source.password:
            environment[PASSWORD_VARIABLE] = self._source.password.get_secret_value()
        self._lifeline.acquire()
        arguments = [str(self._folder.path), self._lifeline.lock_file]
        with self._folder.log_file.open("ab") as output:
            self._process = subprocess.Popen(
                # -P: no file in the user's folder may stand in for a library.
                [sys.executable, "-P", "-m", "ipev.local.agent", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=environment,
            )

    def stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process = None
        self._lifeline.release(force=True)
        Path(self._lifeline.lock_file).unlink(missing_ok=True)

    def keep_working(self, study: Study, steps: list[Step]) -> None:
        """Wake the agent, or start it, again if it died. If it keeps dying, fail its open steps."""
        ready = {step.digest for step in steps if step.state == "ready"}
        is_news, self._ready = bool(ready - self._ready), ready
        if not ready:
            return None
        if self._process and self._process.poll() is None:
            return Bell(self._folder.path).ring() if is_news else None
        finished = sum(bool(step.receipt) for step in steps)
        if self._process:
            status = self._process.returncode
            self.stop()
            for trouble, its_status in problems.EXIT_STATUS.items():
                if status == its_status:
                    return self._give_up(study, trouble)
            self._deaths = 1 if finished > self._finished_at_last_death else self._deaths + 1
            self._finished_at_last_death = finished
        if self._deaths <= MOST_STARTS:
            return self.start()
        return self._fail_ready_steps(study, Code.AGENT_CRASHED)

    def _give_up(self, study: Study, trouble: Trouble) -> None:
        """A wrong address or password never passes, and must not cost other sites' results."""
        if trouble == Trouble.CDM_UNREACHABLE:
            return self._fail_ready_steps(study, Code.CDM_UNREACHABLE)
        stopped = f"The run has stopped, since {self.name} is still {TROUBLES[trouble]}."
        remedy = "Mend that and run it again. With --work, a run goes on from where it stopped."
        raise IpevError(" ".join([stopped, *self.problems()[-1:], remedy]))

    def problems(self) -> list[str]:
        found = problems.take(self._folder.path)
        if self._deaths > MOST_STARTS:
            text = self._folder.log_file.read_text(encoding="utf-8", errors="replace")
            last = text.strip().rpartition("\n")[2] or "nothing. Is memory short?"
            found.append(f"The agent kept dying. Its log ends with: {last}")
        return found

    def _fail_ready_steps(self, study: Study, code: Code) -> None:
        with open_site(self._folder.path) as site:
            (membership,) = site.settings.memberships
            client = exchange.client_for(site, membership)
            exchange.fetch(site, membership, client)
            stored = actions.find_study(site, study.id)
            ready = [step for step in site.inbox.steps(stored) if step.state == "ready"]
            with site.database:
                # A failure that blocks later steps stands for all of them.
                for step in [step for step in ready if KINDS[step.kind].blocks] or ready:
                    site.outbox.submit(stored, step, Failure(code=code))
            exchange.send(site, membership, client)


def sweep_sites(parent: Path, sources: Collection[CdmSource]) -> None:
    """Remove what killed agents left in their databases. `sources` may hold the passwords."""
    for folder in (AgentFolder(each.parent) for each in parent.glob("*/agent.yaml")):
        try:
            cdm = folder.read_settings().cdm
            password = next((it.password for it in sources if it.location == cdm.location), None)
            leftovers.sweep(folder, cdm.model_copy(update={"password": password}))
        except (IpevError, OSError) as error:
            log.warning("%s: %s", folder.path.name, error)
