"""All that a web page can read. Each answer is limited to the lead who is signed in."""

from collections.abc import Iterator

from flask import abort, g

from coordinator.context import current
from coordinator.store import feeds, members
from coordinator.store.members import Caller, StudyLead
from protocol.progress import Progress
from protocol.signing import Envelope
from protocol.study import Study
from protocol.wire import EnrolledSite, StudyHead


def signed_in_lead() -> StudyLead:
    return g.lead


def my_studies() -> list[StudyHead]:
    caller = Caller(signed_in_lead().key, is_lead=True)
    return list(feeds.listing(current().database, caller).studies)


def my_study(study_id: str) -> StudyHead:
    return next((head for head in my_studies() if head.id == study_id), None) or abort(404)


def my_sites() -> list[EnrolledSite]:
    return members.sites_of(current().database, signed_in_lead().key)


def envelopes(study_id: str) -> Iterator[Envelope]:
    head = my_study(study_id)
    return feeds.every_document(current().database, head.lead, head.id)


def progress_of(study_id: str) -> tuple[Study, Progress]:
    return current().intake.progress_of(my_study(study_id).id)
