"""Where a study stands and what to do next, for the terminal and the web pages alike."""

from ipev_coordinator.status.sites import TROUBLES, SiteStatus, last_contact, some_of
from ipev_coordinator.status.study import State, StudyStatus, kinds_among, summarise

__all__ = [
    "TROUBLES",
    "SiteStatus",
    "State",
    "StudyStatus",
    "kinds_among",
    "last_contact",
    "some_of",
    "summarise",
]
