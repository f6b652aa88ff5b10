"""Whom the lead should contact, and what to type. Words in backticks are typed as they stand."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ipev_coordinator.status.codes import CODES
from ipev_coordinator.status.sites import (
    Approval,
    Hindrance,
    SiteStatus,
    carries_files,
    is_silent,
)
from ipev_protocol.errors import Code
from ipev_protocol.study.definition import Study

_POST = "ipev study post STUDY.yaml"


class Advice(NamedTuple):
    """`commands` are the lead's own. `contact` names the sites whose staff must act first."""

    words: str
    commands: tuple[str, ...] = ()
    contact: tuple[str, ...] = ()


TO_EXTEND = Advice("To go on, give the study's file a later `expires`, and post it.", (_POST,))
TO_WIDEN = Advice("Trying again cannot help. Post other cohorts, features or sites.", (_POST,))


def advice_on_sites(study: Study, sites: Sequence[SiteStatus]) -> list[Advice]:
    """Sites that need the same are named together."""
    together: dict[tuple[str, bool], list[Advice]] = {}
    for site in sites:
        for each in (*_on_hindrance(study, site), *_on_gaps(study, site)):
            together.setdefault((each.words, bool(each.contact)), []).append(each)
    return [
        Advice(
            words,
            tuple({command: None for each in alike for command in each.commands}),
            tuple({site: None for each in alike for site in each.contact}),
        )
        for (words, _), alike in together.items()
    ]


def _on_hindrance(study: Study, status: SiteStatus) -> Iterator[Advice]:
    name, site, hindrance = study.name, status.site, status.hindrance
    review = f"`ipev agent review {name}`"
    if hindrance is Hindrance.REVOKED:
        words = "A revoked site can take no more steps. Post the study without it."
        yield Advice(words, (f"ipev site revoke {site}",))
    elif hindrance and carries_files(status.enrolled):
        words = "Send the site its file, for its steward to import and approve. Import its answer."
        commands = f"ipev study export {name} --site {site}", "ipev study import FILE"
        yield Advice(words, commands, (site,))
    elif hindrance:
        words = {
            Hindrance.TROUBLE: f"The agent is {status.held_up}. It has lost nothing, and goes on "
            "by itself once the site's staff have mended that.",
            Hindrance.TOO_OLD: f"Ask them to install ipev {study.needs_ipev} or later.",
            Hindrance.POLICY: f"The site's policy does not allow version {study.version}. {review} "
            "shows the steward which limit it exceeds. They can raise that, or you can post a "
            "version within it.",
            Hindrance.UNAPPROVED: f"Ask the steward to read version {study.version} with {review}, "
            "and to approve it.",
            Hindrance.SILENT: "The agent is silent. Ask whether it is in a long step, or must be "
            "started with `ipev agent run`. To go on without it, post a roster that lacks it.",
        }[hindrance]
        if hindrance is not Hindrance.SILENT and is_silent(status.enrolled):
            words += " The agent is silent, and may have to be started with `ipev agent run`."
        yield Advice(words, contact=(site,))


def _on_gaps(study: Study, status: SiteStatus) -> Iterator[Advice]:
    for code in () if status.is_revoked else status.codes:
        explanation = CODES[code]
        if explanation.change:
            yield Advice(f"A site gave the code `{code}`. {explanation.change}")
        elif explanation.ask:
            then, command = "Then have the steps tried again.", f"ipev study retry {study.name}"
            if status.approval is Approval.DECLINED or code is Code.POLICY_REFUSED:
                then, command = "Then post again, with or without a change.", f"{_POST} --ask-again"
            elif code is Code.DECLINED:
                command += f" --kept-back --site {status.site}"
            words = f"The site gave the code `{code}`. {explanation.ask} {then}"
            yield Advice(words, (command,), (status.site,))
