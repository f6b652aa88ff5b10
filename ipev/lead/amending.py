"""Turns a study file into the next version to sign."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from pydantic import ValidationError

from ipev_protocol.errors import IpevError
from ipev_protocol.planning.expectations import Unexpected, check_amendment
from ipev_protocol.study.definition import RosterEntry, Study, StudyDraft
from ipev_protocol.study.learners import FEDERATED, FEWEST_FEDERATED_SITES, MOST_FEDERATED_SITES
from ipev_protocol.versions import FIRST_RELEASE, in_order, release_needed

LIFETIME = timedelta(days=365)
FOLLOW_UP_SINCE = "0.3"


def next_version(
    draft: StudyDraft,
    versions: Sequence[Study],
    lead: str,
    confirmed: Mapping[str, str],
    releases: Mapping[str, str] = {},
) -> Study:
    """`releases` gives the ipev that a site's key is known to run."""
    previous = versions[-1] if versions else None
    roster = draft.sites or (previous.sites if previous else {})
    if not roster:
        raise IpevError(
            f"{draft.name} names no sites. Add `sites: {{NAME: {{}}}}` to its file, or give --site "
            f"NAME. Your confirmed sites are: {', '.join(confirmed) or 'none yet'}."
        )
    sites = {name: _with_key(name, site, confirmed) for name, site in roster.items()}
    contributors = draft.contributors
    if contributors is None:
        frozen = previous.contributors if previous else sites
        contributors = tuple(name for name in frozen if name in sites)

    today = datetime.now(UTC).date()
    running = previous.expires if previous and previous.expires >= today else None
    expires = draft.expires or running or today + LIFETIME
    if expires < today:
        raise IpevError(f"expires: {expires} has passed. Give a later date, or remove the line.")

    follow_up = draft.follow_up
    if follow_up is None and previous:
        follow_up = previous.measures_follow_up
    elif follow_up is None:
        # It alone must not shut out a site on an earlier release.
        known = (releases.get(site.key or "", FIRST_RELEASE) for site in sites.values())
        oldest = max(release_needed(draft), min(known, key=in_order), key=in_order)
        follow_up = in_order(oldest) >= in_order(FOLLOW_UP_SINCE)
    draft = draft.model_copy(update={"follow_up": follow_up or None})

    settled = {"sites": sites, "contributors": contributors, "expires": expires}
    heading = {"lead": lead, "version": len(versions) + 1, "needs_ipev": release_needed(draft)}
    study = _study(dict(draft) | settled | heading)
    if study.has_supersets and not study.contributors:
        raise IpevError("contributors: no site is left to propose features. Name some in the file.")
    if (
        study.federates
        and not FEWEST_FEDERATED_SITES <= len(study.federation) <= MOST_FEDERATED_SITES
    ):
        raise IpevError(
            f"contributors: {FEDERATED} needs {FEWEST_FEDERATED_SITES} to {MOST_FEDERATED_SITES} "
            f"contributors with the role develop, and this study has {len(study.federation)}. "
            "Change `contributors`, or remove that model."
        )
    keys = {name: key for version in versions for key, name in version.site_keys.items()}
    try:
        check_amendment(previous, study, keys)
    except Unexpected as error:
        raise IpevError(str(error)) from None
    return study


def surprises(versions: Sequence[Study], study: Study) -> Iterator[str]:
    """What a new version does that its file does not say."""
    if versions and study.is_grid != versions[-1].is_grid and not versions[-1].only_counts:
        yield (
            "People are split by another rule where a study has several targets or windows. So "
            "every model is fitted again, and its results will differ from the last version's."
        )
    if not study.corrects_drop_out:
        yield (
            "Its risks are OHDSI's, and are not corrected for people who leave. To correct them, "
            "put `correct_drop_out: true` under population, with no other rule on follow-up."
        )
    if not study.measures_follow_up:
        yield (
            "It does not count follow-up, so its report cannot show the corrected risk. Once every "
            f"site runs ipev {FOLLOW_UP_SINCE} or later, add `follow_up: true`."
        )


def is_unchanged(previous: Study, study: Study) -> bool:
    """Compared as text, since the order of a study's cohorts matters."""
    first, second = (each.model_dump_json(exclude={"version"}) for each in (previous, study))
    return first == second


def withdrawn(study: Study) -> Study:
    return _study(dict(study) | {"version": study.version + 1, "withdrawn": True})


def without_site(study: Study, site: str) -> Study:
    sites = {name: entry for name, entry in study.sites.items() if name != site}
    if not sites:
        return withdrawn(study)
    contributors = tuple(name for name in study.contributors if name != site)
    changes = {"sites": sites, "contributors": contributors, "version": study.version + 1}
    return _study(dict(study) | changes)


def _with_key(name: str, site: RosterEntry, confirmed: Mapping[str, str]) -> RosterEntry:
    if name not in confirmed:
        raise IpevError(
            f"sites: {name} is not confirmed. Invite it with `ipev site invite {name}`, then run "
            f"`ipev site confirm {name} FINGERPRINT`; or take it off the roster. A site that was "
            "revoked can return only under a new name."
        )
    if site.key not in (None, confirmed[name]):
        raise IpevError(
            f"sites.{name}.key is not the key that you confirmed, and a site's key cannot change "
            "within a study. Remove the line, or invite the site under a new name."
        )
    return RosterEntry(roles=site.roles, key=confirmed[name])


def _study(fields: dict[str, Any]) -> Study:
    try:
        # By way of its text, so that it equals what the sites will read.
        return Study.model_validate_json(Study(**fields).payload())
    except ValidationError as error:
        raise IpevError(error.errors()[0]["msg"].removeprefix("Value error, ") + ".") from None
