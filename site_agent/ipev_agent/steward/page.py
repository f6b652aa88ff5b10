"""The review as one printable page, for a governance committee. It holds no patient figures."""

from datetime import UTC, datetime

from jinja2 import Environment, PackageLoader, StrictUndefined

from ipev_agent.steward.review import cohort_logic, feature_lists, review, settings_of
from ipev_agent.store.inbox import StoredStudy
from ipev_agent.store.site import Site
from ipev_protocol.errors import IpevError
from ipev_protocol.versions import __version__


def review_page(site: Site, stored: StoredStudy) -> str:
    study = stored.study
    if stored.site is None:
        raise IpevError(f"This site is no longer part of {study.name}: there is nothing to review.")
    templates = Environment(
        loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined
    )
    return templates.get_template("review.html").render(
        study=study,
        stored=stored,
        sections=review(site, stored),
        annexes={
            "The cohorts in words": list(cohort_logic(study)),
            "The features": list(feature_lists(study)),
            "Other settings": list(settings_of(study)),
        },
        written=f"{datetime.now(UTC):%Y-%m-%d} by ipev {__version__}",
    )
