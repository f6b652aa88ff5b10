"""Verifies that a document is signed by the right key, and belongs to its study."""

from ipev_protocol.errors import Untrusted
from ipev_protocol.releases.release import Release, Retry
from ipev_protocol.study.definition import Heading, Study
from ipev_protocol.trust.signing import Envelope, open_envelope
from ipev_protocol.versions import THIS_RELEASE, __version__


def open_heading(envelope: Envelope, lead: str) -> Heading:
    """The whole study, unless it needs a later release of ipev."""
    heading = open_envelope(envelope, Heading, [lead])
    if heading.lead != lead:
        raise Untrusted("wrong_study", f"{heading.name} names another lead than its signer.")
    if heading.is_too_new_for(THIS_RELEASE):
        return heading
    return open_envelope(envelope, Study, [lead])


def upgrade_advice(heading: Heading) -> str:
    return (
        f"{heading.name} version {heading.version} needs ipev {heading.needs_ipev} or later, and "
        f"this is {__version__}. Upgrade ipev here: its folder and keys stay as they are."
    )


def whole(heading: Heading) -> Study:
    if not isinstance(heading, Study):
        raise Untrusted("too_new", upgrade_advice(heading))
    return heading


def open_study(envelope: Envelope, lead: str) -> Study:
    return whole(open_heading(envelope, lead))


def open_retry(envelope: Envelope, study: Heading) -> Retry:
    retry = open_envelope(envelope, Retry, [study.lead])
    if retry.study != study.name:
        raise Untrusted("wrong_study", f"The retry is for {retry.study}, not for {study.name}.")
    return retry


def open_release(envelope: Envelope, study: Heading) -> Release:
    """Verify that a roster site signed this release, as itself and for this study."""
    sites = study.site_keys
    release = open_envelope(envelope, Release, sites)
    if (release.study, release.lead) != (study.name, study.lead):
        raise Untrusted("wrong_study", f"The release belongs to another study than {study.name}.")
    if release.site != sites[envelope.signer]:
        raise Untrusted(
            "wrong_site", f"{sites[envelope.signer]} signed a release as {release.site}."
        )
    if release.k < study.k:
        raise Untrusted("invalid_content", f"The release's bands are narrower than {study.k}.")
    return release
