"""One site's folder, opened: its settings, key, inbox, outbox and ledger."""

import logging
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from ipev_agent.store import leftovers
from ipev_agent.store.database import connect
from ipev_agent.store.disk import full_disk, is_full_disk
from ipev_agent.store.inbox import Inbox, StoredStudy
from ipev_agent.store.ledger import Ledger
from ipev_agent.store.ledger_copy import LedgerCopy
from ipev_agent.store.origins import Origins
from ipev_agent.store.outbox import Outbox
from ipev_agent.store.settings import SNAPSHOT_ROWS, AgentFolder, Policy, Settings
from ipev_protocol.errors import IpevError
from ipev_protocol.study.definition import Heading
from ipev_protocol.trust.keys import load_key
from ipev_protocol.trust.signing import public_key

log = logging.getLogger(__name__)

_NEW_KEY = "If it is lost, ask the lead to invite this site anew, and give `init` a new --folder."


class Site:
    def __init__(self, path: Path) -> None:
        self.folder = AgentFolder(path)
        settings = self.folder.read_settings()
        self._settings_time = self.folder.settings_file.stat().st_mtime_ns
        self.key = load_key(self.folder.key_file, if_lost=_NEW_KEY)
        self.public_key = public_key(self.key)
        self.folder.patient_data.mkdir(mode=0o700, exist_ok=True)
        # By lead: whether its coordinator's last answer bore this machine's clock out.
        self.clock_agrees: dict[str, bool] = {}
        self._told: set[str] = set()
        self._objections: dict[object, tuple[Policy, list[str]]] = {}
        with ExitStack() as stack:
            self.database = stack.enter_context(closing(connect(self.folder.database)))
            copy = LedgerCopy(self.folder.ledger_copy, self.database)
            self.ledger_copy = stack.enter_context(closing(copy))
            self.ledger = Ledger(self.database)
            self.inbox = Inbox(self.database, settings, self.public_key)
            self.outbox = Outbox(self.database, self.inbox, self.key)
            self.origins = Origins(self.database, self.folder)
            self._catch_up()
            self.close = stack.pop_all().close

    def _catch_up(self) -> None:
        """Any of the folder's files may have come from a backup, or from an earlier ipev."""
        self.ledger_copy.mend_original(self.inbox)
        if self.ledger.enrolled_key() not in (None, self.public_key):
            raise IpevError(
                f"{self.folder.key_file} is not the key with which this site enrolled. Restore "
                f"that key from a backup. {_NEW_KEY}"
            )
        with self.database:
            for snapshot in self.folder.patient_data.glob("*/"):
                if snapshot.is_dir():
                    self.origins.record(snapshot.name)

    @property
    def settings(self) -> Settings:
        return self.inbox.settings

    def reload_settings(self) -> None:
        """A stricter policy must bind a running agent from its very next release."""
        changed = self.folder.settings_file.stat().st_mtime_ns
        if changed != self._settings_time:
            self.inbox.settings = self.folder.read_settings()
            self._settings_time = changed

    def objections(self, stored: StoredStudy) -> list[str]:
        if stored.site is None or stored.is_too_new:
            return []
        # Asked at every poll and step, and it digests every cohort.
        policy, asked = self.settings.policy, (stored.current, stored.k)
        if self._objections.get(asked, (None,))[0] != policy:
            steps = self.inbox.step_counts(stored)
            self._objections[asked] = policy, policy.objections(stored.study, steps, stored.k)
        return self._objections[asked][1]

    def lead_name(self, study: Heading) -> str:
        membership = self.settings.membership(study.lead)
        return membership.lead_name if membership else "a lead whom this site has left"

    def allows(self, stored: StoredStudy) -> bool:
        return stored.is_approved and not self.objections(stored)

    def may_keep_rows(self, stored: StoredStudy) -> bool:
        """A version that waits for approval neither extends the last one nor undoes a rejection."""
        return self._has_consent(stored) and not self._has_expired(stored)

    def has_wrong_clock(self, stored: StoredStudy) -> bool:
        return self.clock_agrees.get(stored.heading.lead) is False

    def _has_consent(self, stored: StoredStudy) -> bool:
        is_over = stored.ended_by_decision or self.last_decision_was_to_reject(stored)
        return bool(stored.approved) and not is_over

    def _has_expired(self, stored: StoredStudy) -> bool:
        versions = (self.inbox.version(each) for each in (stored.current, stored.approved) if each)
        return any(version.has_expired for version in versions)

    def last_decision_was_to_reject(self, stored: StoredStudy) -> bool:
        approved, rejected = (
            self.inbox.version(digest).version if digest else 0
            for digest in (stored.approved, stored.rejected)
        )
        return rejected >= max(approved, 1)

    def delete_what_has_ended(self) -> None:
        """Rows can be extracted again, so only a clock that is known to be wrong keeps them.

        Held releases may not be made again, so they go only by a clock that is known to be right.
        """
        for stored in self.inbox.studies():
            study = stored.heading
            if self.may_keep_rows(stored):
                continue
            if not self._has_consent(stored) or self.clock_agrees.get(study.lead):
                self.delete_rows(study)
                if self.outbox.held_steps(study):
                    with self.database:
                        self.outbox.discard_held(study)
            elif not self.has_wrong_clock(stored):
                self.delete_rows(study)
            elif self._has_rows(study):
                self._tell_once(
                    f"{study.name} has expired by a clock that may be wrong, so its patient rows "
                    f"are kept. Set the clock, or delete them with: ipev agent reject {study.name}"
                )

    def delete_rows(self, study: Heading) -> None:
        """The snapshot's fingerprint stays, so that a later version cannot mix two extracts."""
        if not self._has_rows(study):
            return
        snapshot = self.folder.snapshot(study.id)
        if leftovers.delete_rows(snapshot):
            log.warning("%s has ended here. Its extracted patient rows are deleted.", study.name)
        else:
            self._tell_once(
                f"Patient rows of {study.name} remain in {snapshot / SNAPSHOT_ROWS}. Close the "
                "program that is using them, or delete that folder."
            )

    def _has_rows(self, study: Heading) -> bool:
        return (self.folder.snapshot(study.id) / SNAPSHOT_ROWS).exists()

    def _tell_once(self, message: str) -> None:
        if message not in self._told:
            log.warning("%s", message)
        self._told.add(message)


@contextmanager
def open_site(path: Path) -> Iterator[Site]:
    try:
        with closing(Site(path)) as site:
            yield site
            with suppress(sqlite3.Error):  # It is brought up to date before any sending.
                site.ledger_copy.update()
    except sqlite3.DatabaseError as error:
        if is_full_disk(error):
            raise full_disk(path) from None
        raise IpevError(
            f"The agent's database in {path} failed: {error}. Check the folder's rights and its "
            "disk. If the database is damaged, restore it from a backup."
        ) from None
