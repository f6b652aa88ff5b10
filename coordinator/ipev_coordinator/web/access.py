"""All that a web page can read. Each answer is limited to the lead who is signed in."""

from collections.abc import Iterator

from flask import abort, g

from ipev_coordinator.http.context import current
from ipev_coordinator.status import StudyStatus, summarise
from ipev_coordinator.store import feeds, members
from ipev_coordinator.store.members import Caller, StudyLead
from ipev_protocol.transport.wire import SiteList, StudyHead
from ipev_protocol.trust.signing import Envelope


def signed_in_lead() -> StudyLead:
    return g.lead


def my_studies() -> list[StudyHead]:
    caller = Caller(signed_in_lead().key, is_lead=True)
    return list(feeds.listing(current().database, caller).studies)


def my_study(study_id: str) -> StudyHead:
    return next((head for head in my_studies() if head.id == study_id), None) or abort(404)


def my_sites(study_id: str | None = None) -> SiteList:
    return members.sites_of(current().database, signed_in_lead().key, study_id)


def envelopes(study_id: str) -> Iterator[Envelope]:
    head = my_study(study_id)
    return feeds.every_document(current().database, head.lead, head.id)


def status_of(study_id: str) -> StudyStatus:
    study, progress = current().intake.progress_of(my_study(study_id).id)
    return summarise(study, progress, my_sites(study_id))
