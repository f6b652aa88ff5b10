"""Fetch, verify, take steps, store, send. It can be killed at any moment and started again."""

import logging
import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress
from threading import Event
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from ipev_agent.store import leftovers
from ipev_agent.store.inbox import StoredStudy
from ipev_agent.store.outbox import Basis
from ipev_agent.store.settings import Membership
from ipev_agent.store.site import Site
from ipev_agent.store.starts import counted_start
from ipev_agent.store.waits import Waits
from ipev_agent.transport import exchange
from ipev_client.client import Client, Refused
from ipev_protocol.errors import Code, IpevError, StepError
from ipev_protocol.planning.step import Step
from ipev_protocol.releases.kinds import KINDS, Body, Failure
from ipev_protocol.releases.opening import upgrade_advice
from ipev_protocol.transport.wire import Done, Objection

if TYPE_CHECKING:
    from ipev_agent.steps.runner import StepRunner

log = logging.getLogger(__name__)

TURN_SECONDS = 20  # Then other studies get a turn, and a withdrawal is noticed.
SEND_SECONDS = 1
LONGEST_PAUSE_SECONDS = 300
MOST_STARTS = 3

Action = Callable[[Site, Membership, Client], None]
Taken = tuple[Body, Basis | None]

_MENDABLE = (IpevError, OSError, sqlite3.OperationalError)


class Agent:
    """`stopping` is set by whoever interrupts it, since a library may disguise the interruption."""

    def __init__(self, site: Site, poll_seconds: float = 30, stopping: Event | None = None) -> None:
        self._site = site
        self._poll_seconds = poll_seconds
        self._stopping = stopping or Event()
        self._clients: dict[Membership, Client] = {}
        # Kept apart for each action, so that failing to send cannot hide a withdrawal.
        self._troubles: dict[tuple[Membership, Action], tuple[int, float]] = {}
        self._idle_at: dict[str, object] = {}
        self._objections_told: dict[str, Objection | None] = {}
        self._runner: StepRunner | None = None
        self._last_complaint = ""
        self._next_sweep = 0.0
        self.waits = Waits(site, poll_seconds)

    def run(self, until_idle: bool = False) -> bool:
        """Return whether any step was taken."""
        lock = FileLock(self._site.folder.lock_file, timeout=0)
        try:
            lock.acquire()
        except Timeout:
            raise IpevError(
                f"Another agent is running in {self._site.folder.path}. One is enough for all "
                "of a site's studies; stop it first to start this one."
            ) from None
        worked = False
        try:
            while True:
                if self.take_turn() if until_idle else self._take_turn_or_wait():
                    worked = True
                elif until_idle:
                    break
                else:
                    time.sleep(self._poll_seconds)
        except (KeyboardInterrupt, SystemExit):
            self._sweep()
            raise
        finally:
            lock.release()
        if wait := self.waits.longest:
            raise wait.error
        if self._troubles:
            raise IpevError(self._last_complaint)
        return worked

    def take_turn(self) -> bool:
        """Exchange documents and work on each study for a while. Say whether any step was taken."""
        site = self._site
        self._stop_if_asked()
        site.reload_settings()
        if self.waits.settings != site.settings:  # The change may be the remedy.
            self.waits = Waits(site, self._poll_seconds)
        self._exchange(self._fetch)
        if self._runner and not self._may_keep_rows(self._runner.study.id):
            self._runner = None  # Windows deletes no file that it still holds.
        site.delete_what_has_ended()
        self._sweep()
        self._exchange(exchange.send)
        told = self.waits.trouble
        worked = [self._work_or_wait(stored) for stored in site.inbox.studies()]
        self._exchange(exchange.send)
        if self.waits.trouble not in (told, None):
            self._exchange(self._fetch)
        return any(worked)

    def _take_turn_or_wait(self) -> bool:
        """A slip in the settings file is mended in place, with the agent running."""
        try:
            return self.take_turn()
        except _MENDABLE as error:
            self._complain(f"Paused until this is mended: {self.waits.passing(error) or error}")
            return False

    def _stop_if_asked(self) -> None:
        if self._stopping.is_set():
            raise KeyboardInterrupt

    def _may_keep_rows(self, study_id: str) -> bool:
        stored = self._site.inbox.study(study_id)
        return bool(stored and self._site.may_keep_rows(stored))

    def _sweep(self) -> None:
        if time.monotonic() >= self._next_sweep:
            try:
                leftovers.sweep(self._site.folder, self._site.settings.cdm)
            except (IpevError, OSError) as error:
                self._next_sweep = time.monotonic() + 30 * self._poll_seconds
                self._complain(str(error))

    def _fetch(self, site: Site, membership: Membership, client: Client) -> None:
        exchange.fetch(site, membership, client, self.waits.trouble)
        for stored in site.inbox.studies():
            if stored.heading.lead == membership.lead:
                self._tell_of_policy(stored, client)

    def _tell_of_policy(self, stored: StoredStudy, client: Client) -> None:
        """Otherwise the lead would wait for an approval that the steward cannot give."""
        word = None
        if not (stored.ended or self._site.allows(stored)):
            code = Code.POLICY_REFUSED if self._site.objections(stored) else None
            word = Objection(version=stored.heading.version, code=code)
        if word and word != self._objections_told.get(stored.id):
            with suppress(Refused):  # An earlier coordinator has no such route.
                client.call(f"/studies/{stored.id}/objections", Done, word)
        self._objections_told[stored.id] = word

    def _exchange(self, action: Action) -> None:
        for membership in self._site.settings.memberships:
            failures, quiet_until = self._troubles.get((membership, action), (0, 0))
            if membership.offline or time.monotonic() < quiet_until:
                continue
            try:
                if membership not in self._clients:
                    self._clients[membership] = exchange.client_for(self._site, membership)
                action(self._site, membership, self._clients[membership])
            except _MENDABLE as error:
                pause = min(self._poll_seconds * 2 ** min(failures, 4), LONGEST_PAUSE_SECONDS)
                self._troubles[membership, action] = (failures + 1, time.monotonic() + pause)
                self._clients.pop(membership, None)
                self._objections_told.clear()  # The coordinator may come back restored or upgraded.
                if not self._begin_wait((membership, action), error):
                    self._complain(str(error))
            else:
                self.waits.end((membership, action))
                if self._troubles.pop((membership, action), None) and action == self._fetch:
                    self._last_complaint = ""
                    log.info("The coordinator at %s answers again.", membership.address)

    def _begin_wait(self, work: object, error: Exception, wasted_seconds: float = 0) -> bool:
        if trouble := self.waits.passing(error):
            self.waits.begin(work, trouble, wasted_seconds)
            self._complain(f"Paused until this is mended: {trouble}")
        return bool(trouble)

    def _work_or_wait(self, stored: StoredStudy) -> bool:
        """One study's trouble holds up no other, which may need neither the CDM nor much room."""
        if stored.is_approved and self.waits.holds_back(stored.id):
            return False
        started = time.monotonic()
        try:
            worked = self._work_on(stored)
        except Exception as error:
            self._runner = None
            if not self._begin_wait(stored.id, error, time.monotonic() - started):
                raise
            return False
        if self.waits.end(stored.id):
            self._last_complaint = ""
        return worked

    def _work_on(self, stored: StoredStudy) -> bool:
        site = self._site
        if stored.ended or site.has_wrong_clock(stored):
            return False
        if stored.is_too_new:
            if self._idle_at.get(stored.id) != stored.current:
                log.warning("%s", upgrade_advice(stored.heading))
            self._idle_at[stored.id] = stored.current
            return False
        study, held = stored.study, site.outbox.held_steps(stored.heading)
        situation = (stored.approved, site.inbox.last_arrival(study), held, site.settings)
        if self._idle_at.get(study.id) == situation:
            return False
        ready = self._ready_steps(stored)
        lost = {step.problem for step in ready if KINDS[step.kind].blocks and held.get(step.digest)}
        steps = [step for step in ready if step.digest not in held and step.problem not in lost]
        if not steps:
            self._idle_at[study.id] = situation
            return False
        if not self._may_extract(stored):
            return False

        started = sent = time.monotonic()
        k = site.outbox.band_width(stored)
        for position, step in enumerate(steps):
            with counted_start(site.folder.snapshot(study.id), step.digest) as starts:
                body, basis = self._take(stored, step, steps[position:], starts)
                site.reload_settings()
                now = site.inbox.study(study.id)
                with site.database:
                    site.origins.record(study.id)
                    if not now or not self._is_still_wanted(stored, now, step, k):
                        break
                    site.outbox.submit(now, step, body, basis)
            # Other sites wait for what they read, and a failure may block the next steps.
            failed = isinstance(body, Failure) and KINDS[step.kind].blocks
            if KINDS[step.kind].read_by or time.monotonic() > sent + SEND_SECONDS:
                self._exchange(exchange.send)
                sent = time.monotonic()
            if failed or now.current != stored.current or time.monotonic() > started + TURN_SECONDS:
                break
        return True

    def _may_extract(self, stored: StoredStudy) -> bool:
        """A restored agent may know nothing of its first extract, until the coordinator answers."""
        site, lead = self._site, stored.heading.lead
        membership = site.settings.membership(lead)
        is_up_to_date = site.clock_agrees.get(lead) or (membership and membership.offline)
        return bool(is_up_to_date) or site.origins.is_extracted(stored.id)

    def _is_still_wanted(self, before: StoredStudy, now: StoredStudy, step: Step, k: int) -> bool:
        """The steward may have acted during the step, or a new version may have come.

        A result that the new version also needs is kept. It leaves only once that is approved.
        """
        site = self._site
        if not site.may_keep_rows(now) or site.objections(now) or site.outbox.band_width(now) != k:
            return False
        if now.current == before.current:
            return True
        steps = site.inbox.steps(now)
        return any(each.state == "ready" and each.digest == step.digest for each in steps)

    def _ready_steps(self, stored: StoredStudy) -> list[Step]:
        study = stored.study
        if not stored.is_approved:
            log.info("%s waits for approval: ipev agent review", study.name)
            return []
        if objections := self._site.objections(stored):
            log.warning("%s is paused by this site's policy. %s", study.name, " ".join(objections))
            return []
        steps = self._site.inbox.steps(stored)
        if not any(step.is_open for step in steps):
            log.info("%s version %d has no steps left here.", study.name, study.version)
            self._runner = None
        return [step for step in steps if step.state == "ready"]

    def _take(self, stored: StoredStudy, step: Step, upcoming: list[Step], starts: int) -> Taken:
        name = f"{stored.study.name}: {step.label}"
        if starts > MOST_STARTS:
            cause = f"The agent died {MOST_STARTS} times in this step. Is memory short?"
            return _failure(name, Code.AGENT_CRASHED, cause)
        try:
            runner = self._runner_for(stored)
            log.debug("%s: started", name)
            started, cpu = time.monotonic(), time.process_time()
            is_held = self._site.outbox.holds(stored, step)
            body = runner.take(step, upcoming, is_held)
            basis = runner.basis(step, body) if is_held else None
        except Exception as error:
            self._stop_if_asked()
            if isinstance(error, sqlite3.OperationalError) or self.waits.passing(error):
                raise
            return self._failure_of(name, error)
        self._stop_if_asked()
        took = (time.monotonic() - started, time.process_time() - cpu)
        log.info("%s: done in %.3f s (CPU %.3f s)", name, *took)
        return body, basis

    def _failure_of(self, name: str, error: Exception) -> Taken:
        if isinstance(error, StepError):
            return _failure(name, error.code, str(error))
        if isinstance(error, MemoryError):
            self._runner = None
            return _failure(name, Code.OUT_OF_MEMORY, "Give the agent more; the lead can retry.")
        return _failure(name, Code.INTERNAL_ERROR, "This is a bug in ipev.", error)

    def _runner_for(self, stored: StoredStudy) -> "StepRunner":
        # Imported here, so that an agent with nothing approved loads no database or learner.
        from ipev_agent.steps.runner import StepRunner

        site, runner = self._site, self._runner
        k = site.outbox.band_width(stored)
        folder, cdm = site.folder.snapshot(stored.id), site.settings.cdm
        cdm = cdm.model_copy(update={"scratch_folder": leftovers.scratch_folder(folder, cdm)})
        if not runner or runner.study is not stored.study or not runner.serves(cdm, k):
            site.origins.bind_snapshot(stored.id, site.inbox.has_results(stored))
            runner = self._runner = StepRunner(
                stored.study,
                cdm,
                k,
                folder,
                lambda receipt: site.inbox.release(stored.study, receipt),
                site.inbox.history(stored),
                site.key.private_bytes_raw(),
                lambda: site.inbox.rosters(stored.study),
            )
        return runner

    def _complain(self, message: str) -> None:
        if message != self._last_complaint:
            log.warning("%s", message)
        self._last_complaint = message


def _failure(step: str, code: Code, cause: str, error: Exception | None = None) -> Taken:
    """The cause stays in the site's log."""
    log.warning("%s: %s. %s", step, code, cause, exc_info=error, extra={"cause": cause})
    return Failure(code=code), None
