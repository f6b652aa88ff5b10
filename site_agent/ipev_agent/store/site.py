"""One site's folder, opened: its settings, key, inbox, outbox and ledger."""

import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from ipev_agent.store.database import connect
from ipev_agent.store.inbox import Inbox, StoredStudy
from ipev_agent.store.ledger import Ledger
from ipev_agent.store.outbox import Outbox
from ipev_agent.store.settings import AgentFolder, Settings
from ipev_protocol.study.definition import Heading
from ipev_protocol.trust.keys import load_key
from ipev_protocol.trust.signing import public_key

SNAPSHOT_ROWS = "rows"


class Site:
    def __init__(self, path: Path) -> None:
        self.folder = AgentFolder(path)
        settings = self.folder.read_settings()
        self._settings_time = self.folder.settings_file.stat().st_mtime_ns
        self.key = load_key(self.folder.key_file)
        self.public_key = public_key(self.key)
        self.folder.patient_data.mkdir(mode=0o700, exist_ok=True)
        self.database = connect(self.folder.database)
        self.ledger = Ledger(self.database)
        self.inbox = Inbox(self.database, settings, self.public_key)
        self.outbox = Outbox(self.database, self.inbox, self.key)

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
        steps = self.inbox.step_counts(stored)
        return self.settings.policy.objections(stored.study, steps, stored.k)

    def lead_name(self, study: Heading) -> str:
        membership = self.settings.membership(study.lead)
        return membership.lead_name if membership else "a lead whom this site has left"

    def allows(self, stored: StoredStudy) -> bool:
        return stored.is_approved and not self.objections(stored)

    def may_keep_rows(self, stored: StoredStudy) -> bool:
        """A version that waits for approval neither extends the last one nor undoes a rejection."""
        if stored.ended or not stored.approved or self.last_decision_was_to_reject(stored):
            return False
        return not self.inbox.version(stored.approved).has_expired

    def last_decision_was_to_reject(self, stored: StoredStudy) -> bool:
        approved, rejected = (
            self.inbox.version(digest).version if digest else 0
            for digest in (stored.approved, stored.rejected)
        )
        return rejected >= max(approved, 1)

    def delete_what_has_ended(self) -> None:
        for stored in self.inbox.studies():
            if not self.may_keep_rows(stored):
                self.delete_patient_data(stored.heading)

    def delete_patient_data(self, study: Heading) -> None:
        """The snapshot's fingerprint stays, so that a later version cannot mix two extracts."""
        # On Windows a file in use cannot be deleted. The loop tries again at each poll.
        shutil.rmtree(self.folder.snapshot(study.id) / SNAPSHOT_ROWS, ignore_errors=True)
        if self.outbox.held_steps(study):
            with self.database:
                self.outbox.discard_held(study)


@contextmanager
def open_site(path: Path) -> Iterator[Site]:
    site = Site(path)
    with closing(site.database):
        yield site
