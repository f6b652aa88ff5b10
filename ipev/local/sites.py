"""Stands in for a data partner's staff: enrols a site, approves, and keeps its agent running."""

import os
import subprocess
import sys
from pathlib import Path

from ipev.lead import Lead
from ipev.local import problems
from ipev_agent.cdm.source import PASSWORD_VARIABLE, CdmSource
from ipev_agent.loop import MOST_STARTS
from ipev_agent.steward import actions
from ipev_agent.store.settings import AgentFolder, Policy
from ipev_agent.store.site import Site, open_site
from ipev_agent.transport import exchange
from ipev_protocol.errors import Code, IpevError
from ipev_protocol.releases.kinds import KINDS, Failure
from ipev_protocol.study.definition import Study
from ipev_protocol.trust.joining import Invitation

# Whoever runs a local network holds all of its data, and chose the study.
_NO_CAPS = {name: 10**9 for name in Policy.model_fields if name.startswith("max_")}


class LocalSite:
    def __init__(self, name: str, folder: Path, source: CdmSource) -> None:
        self.name = name
        self._folder = AgentFolder(folder)
        self._source = source.absolute()
        self._process: subprocess.Popen[bytes] | None = None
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
        with open_site(self._folder.path) as site:
            (membership,) = site.settings.memberships
            exchange.fetch(site, membership, exchange.client_for(site, membership))
            actions.approve_study(site, actions.find_study(site, study.id), study.version)

    def start(self) -> None:
        # Agents share the cores, so numerical libraries must not each claim them all.
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
        if self._source.password:
            environment[PASSWORD_VARIABLE] = self._source.password.get_secret_value()
        with self._folder.log_file.open("ab") as log:
            self._process = subprocess.Popen(
                # -P: no file in the user's folder may stand in for a library.
                [sys.executable, "-P", "-m", "ipev.local.agent", str(self._folder.path)],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=environment,
            )

    def stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()
            self._process = None

    def keep_working(self, study: Study, finished: int) -> None:
        """Start the agent, again if it died. If it keeps dying, say so for its open steps."""
        if self._process and self._process.poll() is None:
            return
        if self._process:
            self.stop()
            self._deaths = 1 if finished > self._finished_at_last_death else self._deaths + 1
            self._finished_at_last_death = finished
        if self._deaths <= MOST_STARTS:
            self.start()
            return
        with open_site(self._folder.path) as site:
            self._report_crash(site, study)

    def problems(self) -> list[str]:
        found = problems.take(self._folder.path)
        if self._deaths > MOST_STARTS:
            log = self._folder.log_file.read_text(encoding="utf-8", errors="replace")
            last = log.strip().rpartition("\n")[2] or "nothing. Is memory short?"
            found.append(f"The agent kept dying. Its log ends with: {last}")
        return found

    def _report_crash(self, site: Site, study: Study) -> None:
        (membership,) = site.settings.memberships
        client = exchange.client_for(site, membership)
        exchange.fetch(site, membership, client)
        stored = actions.find_study(site, study.id)
        ready = [step for step in site.inbox.steps(stored) if step.state == "ready"]
        with site.database:
            # A failure that blocks later steps stands for all of them.
            for step in [step for step in ready if KINDS[step.kind].blocks] or ready:
                site.outbox.submit(stored, step, Failure(code=Code.AGENT_CRASHED))
        exchange.send(site, membership, client)
