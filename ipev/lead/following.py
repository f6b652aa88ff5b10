"""Follows one study at the coordinator, and believes only what its signatures prove."""

from ipev.lead.records import Records
from ipev_client.client import Client, Refused
from ipev_protocol.errors import Untrusted
from ipev_protocol.planning.progress import Progress, Receipt
from ipev_protocol.releases.opening import open_release, open_retry, open_study
from ipev_protocol.study.definition import Study, study_id
from ipev_protocol.trust.signing import Envelope


class FollowedStudy:
    def __init__(self, name: str, lead: str, client: Client, records: Records) -> None:
        self.id = study_id(lead, name)
        self.versions: list[Study] = []
        self.progress = Progress()
        self._name, self._lead, self._client, self._records = name, lead, client, records
        self._envelopes: list[Envelope] = []
        self._planned_up_to = self._read_up_to = 0

    def refresh(self) -> None:
        cursor = self._records.cursors().get(self._name, 0)
        self._load()
        try:
            for page in self._client.feed(self.id, cursor):
                if page.documents:
                    self._records.add(self._name, self._verified(page.documents), page.cursor)
                    self._load()
        except Refused as refusal:
            if refusal.code != "no_such_study":
                raise

    def envelopes(self) -> list[Envelope]:
        for number, envelope in self._records.envelopes(self._name, self._read_up_to):
            self._envelopes.append(envelope)
            self._read_up_to = number
        return list(self._envelopes)

    def _load(self) -> None:
        for number, document in self._records.for_planning(self._name, self._planned_up_to):
            if isinstance(document, Receipt):
                self.progress.add(document)
            elif document.type == "study":
                self.versions.append(open_study(document, self._lead))
            else:
                self.progress.allow(open_retry(document, self.versions[-1]))
            self._planned_up_to = number

    def _verified(self, envelopes: tuple[Envelope, ...]) -> list[tuple[Envelope, Receipt | None]]:
        versions = list(self.versions)
        verified: list[tuple[Envelope, Receipt | None]] = []
        for envelope in envelopes:
            receipt = None
            if envelope.type == "study":
                study = open_study(envelope, self._lead)
                if study.id == self.id and study.version == len(versions) + 1:
                    versions.append(study)
                elif study not in versions:
                    raise _out_of_order()
            elif not versions:
                raise _out_of_order()
            elif envelope.type == "retry":
                open_retry(envelope, versions[-1])
            else:
                # A site's key never changes, so any version that names it can vouch for it.
                named = (each for each in reversed(versions) if envelope.signer in each.site_keys)
                receipt = Receipt.of(open_release(envelope, next(named, versions[-1])), envelope)
            verified.append((envelope, receipt))
        return verified


def _out_of_order() -> Untrusted:
    return Untrusted(
        "wrong_study",
        "The coordinator's versions of the study do not follow from those that you signed. "
        "Tell its operator.",
    )
