"""All that a web page can read. Each answer is limited to the lead who is signed in."""

from collections.abc import Iterator

from flask import abort, g

from ipev_coordinator.http.context import current
from ipev_coordinator.status import StudyStatus, summarise
from ipev_coordinator.status.sites import Member, member
from ipev_coordinator.store import feeds, members, standing
from ipev_coordinator.store.members import Caller, StudyLead
from ipev_protocol.study.definition import Study
from ipev_protocol.transport.wire import StudyHead
from ipev_protocol.trust.signing import Envelope


def signed_in_lead() -> StudyLead:
    return g.lead


def my_studies() -> list[StudyHead]:
    caller = Caller(signed_in_lead().key, is_lead=True)
    return list(feeds.listing(current().database, caller).studies)


def my_study(study_id: str) -> StudyHead:
    return next((head for head in my_studies() if head.id == study_id), None) or abort(404)


def my_sites() -> list[Member]:
    database, lead = current().database, signed_in_lead().key
    confirmed = members.confirmed_keys(database, lead)
    releases = standing.releases_of(database, lead).releases
    return [member(site, confirmed, releases) for site in members.sites_of(database, lead).sites]


def envelopes(head: StudyHead, up_to: int) -> Iterator[Envelope]:
    return feeds.every_document(current().database, head.lead, head.id, up_to)


def versions_of(head: StudyHead) -> list[tuple[Study, int]]:
    """Each version, with its place in the study's feed."""
    versions, _ = current().intake.history_of(head.id)
    # A version may arrive between the two reads.
    return list(zip(versions, feeds.version_cursors(current().database, head), strict=False))


def status_of(head: StudyHead) -> StudyStatus:
    sites = members.sites_of(current().database, head.lead, head.id, objecting=True)
    return summarise(*current().intake.history_of(head.id), sites)
