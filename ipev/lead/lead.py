"""Everything that a study lead can do."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, Self

from pydantic import ValidationError

from ipev.lead import amending
from ipev.lead.following import FollowedStudy
from ipev.lead.records import Records
from ipev.lead.revoking import Consequence, consequence
from ipev_client.client import Client, Refused
from ipev_coordinator.status import StudyStatus, summarise
from ipev_protocol.document import Document, Name
from ipev_protocol.errors import Code, IpevError
from ipev_protocol.planning.progress import Progress, Receipt
from ipev_protocol.releases.release import FailedAttempt, Release, Retry
from ipev_protocol.study.definition import (
    ALL_SITES,
    IMPORTED,
    OTHER_SITES,
    Study,
    StudyDraft,
    study_id,
)
from ipev_protocol.transport import wire
from ipev_protocol.trust import joining
from ipev_protocol.trust.keys import create_key, load_key
from ipev_protocol.trust.private_files import write_private
from ipev_protocol.trust.signing import (
    Envelope,
    Signable,
    fingerprint,
    open_envelope,
    public_key,
    sign,
)
from ipev_protocol.versions import FIRST_RELEASE

SETTINGS_FILE = "lead.json"
KEY_FILE = "lead.key"


class LeadSettings(Document):
    format: Literal[1] = 1
    name: Name
    address: joining.Address
    ca: str | None
    ca_file: Path | None


class Lead:
    def __init__(self, folder: Path, address: str | None = None) -> None:
        path = folder / SETTINGS_FILE
        try:
            self.settings = settings = LeadSettings.model_validate_json(path.read_bytes())
        except FileNotFoundError:
            raise IpevError(
                f"{folder} holds no study lead. Run `ipev lead init --invite CODE`, or give the "
                "right --folder."
            ) from None
        except ValidationError:
            raise IpevError(f"{path} is damaged. Restore it from a backup.") from None
        self._private_key = load_key(folder / KEY_FILE)
        self.key = public_key(self._private_key)
        self.client = Client(
            address or settings.address, self._private_key, settings.ca, settings.ca_file
        )
        self._records = Records(folder / "records.sqlite")
        self._followed: dict[str, FollowedStudy] = {}

    @classmethod
    def create(cls, folder: Path, invite_code: str, ca_file: Path | None = None) -> Self:
        """A lead may join their coordinator again, as after its restore, and keeps their key."""
        invitation = joining.LeadInvitation.from_code(invite_code)
        if (folder / SETTINGS_FILE).exists():
            own = cls(folder).settings
            if (own.name, own.address) != (invitation.lead_name, invitation.address):
                raise IpevError(
                    f"{folder} already holds {own.name}, a study lead at {own.address}. "
                    "Give another --folder."
                )
        # After a lost answer, the invitation is good only for the key that first used it.
        path = folder / KEY_FILE
        key = load_key(path) if path.exists() else create_key(path)
        client = Client(invitation.address, key, invitation.ca, ca_file)
        client.call("/leads", wire.Done, wire.LeadEnrolment(token=invitation.token))
        settings = LeadSettings(
            name=invitation.lead_name,
            address=invitation.address,
            ca=invitation.ca,
            ca_file=ca_file and ca_file.absolute(),
        )
        write_private(folder / SETTINGS_FILE, settings.model_dump_json(indent=2).encode())
        return cls(folder)

    def invite(self, site: str, days: int = joining.INVITATION_DAYS) -> str:
        if joining.checked_name(site).lower() in (ALL_SITES, OTHER_SITES, IMPORTED):
            raise IpevError(f"Results use the name {site} for something else. Choose another.")
        address, ca, name = self.client.address, self.settings.ca, self.settings.name
        invitation = joining.Invitation.new(
            days, address=address, ca=ca, lead=self.key, lead_name=name, site=site
        )
        digest = joining.token_digest(invitation.token)
        announcement = wire.NewInvitation(site=site, token_digest=digest, days=days)
        self.client.call("/invitations", wire.Done, announcement)
        return invitation.code()

    def sites(self) -> list[wire.EnrolledSite]:
        """What the coordinator says. A key counts only once it is among the `confirmed`."""
        return list(self.client.call("/sites", wire.SiteList).sites)

    def site_list(self, study: Study) -> wire.SiteList:
        for objecting in (True, None):  # An earlier coordinator knows of no objections.
            try:
                return self.client.call(
                    "/sites", wire.SiteList, study=study.id, objecting=objecting
                )
            except Refused as refusal:
                if refusal.code not in ("invalid_request", "no_such_study"):
                    raise
        return self.client.call("/sites", wire.SiteList)  # It was restored to before the study.

    def status(self, name: str) -> StudyStatus:
        followed = self._posted(name)
        versions = list(followed.versions)
        return summarise(versions, followed.progress, self.site_list(versions[-1]))

    def confirmed(self) -> dict[str, str]:
        return self._records.confirmed()

    def confirm(self, site: str, site_fingerprint: str) -> None:
        """The fingerprint must come from the site itself, and not by way of the coordinator."""
        keys = [each.key for each in self.sites() if each.name == site and not each.revoked]
        if not keys:
            raise IpevError(
                f"No site has enrolled as {site!r}. It must first run `ipev agent init` with your "
                "invitation; if it has no connection, import its file with `ipev study import`."
            )
        for key in keys:
            if _digits(fingerprint(key)) == _digits(site_fingerprint):
                self._records.confirm(site, key)
                with suppress(Refused):  # An earlier coordinator's pages do not show it.
                    self.client.call("/confirmations", wire.Done, wire.Confirmation(key=key))
                return
        raise IpevError(
            f"That is not the fingerprint of the key enrolled as {site}. Check all eight groups "
            f"with the site. If they are right, someone else used the invitation: run `ipev site "
            f"revoke {site}` and invite it again."
        )

    def if_revoked(self, site: str) -> list[Consequence]:
        names = (name for name in self.study_names() if site in self.study(name).sites)
        return [consequence(site, self.status(name), self.progress(name)[1]) for name in names]

    def revoke(
        self, site: str, tell: Callable[[Consequence], object] = lambda _: None
    ) -> list[Study]:
        """Shut a site out, and post a version without it of each study that is still running."""
        revocation = wire.Revocation(site=joining.checked_name(site))
        self.client.call("/revocations", wire.Done, revocation)
        self._records.forget(site)
        consequences = self.if_revoked(site)
        for each in consequences:
            tell(each)
        return [self._publish(each.successor) for each in consequences if each.successor]

    def without_revoked(self, study: Study) -> Study:
        """A study that had finished when a site was revoked still names that site."""
        revoked = {each.key for each in self.sites() if each.revoked}
        sites = {name: site for name, site in study.sites.items() if site.key not in revoked}
        contributors = tuple(name for name in study.contributors if name in sites)
        return study.model_copy(
            update={"sites": sites or study.sites, "contributors": contributors}
        )

    def study_names(self) -> list[str]:
        return sorted({*self._records.cursors(), *(head.name for head in self.client.studies())})

    def versions(self, name: str) -> list[Study]:
        """Every version so far, or none if the study has not been posted."""
        return list(self._follow(name).versions)

    def study(self, name: str) -> Study:
        return self._posted(name).versions[-1]

    def post(self, draft: StudyDraft, ask_again: bool = False) -> Study:
        """`ask_again` makes a version even if nothing changed, for a site that has declined."""
        versions = self.versions(draft.name)
        previous = versions[-1] if versions else None
        if previous and not draft.sites:
            previous = self.without_revoked(previous)
            draft = draft.model_copy(update={"sites": previous.sites})
        study = amending.next_version(draft, versions, self.key, self.confirmed(), self.releases())
        if previous and amending.is_unchanged(previous, study) and not ask_again:
            return versions[-1]
        self._publish(study)
        # The first release of ipev never answers twice, so the study would wait on it for ever.
        standing = self.site_list(study).standing
        releases = standing.releases.items() if standing else ()
        self.ask_again(study.name, [site for site, it in releases if it != FIRST_RELEASE])
        return study

    def releases(self) -> dict[str, str]:
        """The ipev that each site's key is known to run."""
        try:
            return self.client.call("/site-releases", wire.SiteReleases).releases
        except Refused:
            return {}  # An earlier coordinator does not know.

    def kept_back(self, name: str) -> list[Receipt]:
        """The releases that stewards declined, and have not been asked for again."""
        study, progress = self.progress(name)
        declined = (each for each in progress.failures() if each.code is Code.DECLINED)
        return [each for each in declined if each.kind != "consent" and each.site in study.sites]

    def ask_again(self, name: str, sites: Collection[str]) -> list[FailedAttempt]:
        declined = (each for each in self.kept_back(name) if each.site in sites)
        return self._allow_another_attempt(name, declined)

    def withdraw(self, name: str) -> Study:
        study = self.study(name)
        return study if study.withdrawn else self._publish(amending.withdrawn(study))

    def documents(self, name: str) -> list[Envelope]:
        """Every version, retry note and release, verified, in the order of their arrival."""
        return self._posted(name).envelopes()

    def progress(self, name: str) -> tuple[Study, Progress]:
        followed = self._posted(name)
        return followed.versions[-1], followed.progress

    def retry(self, name: str, site: str | None = None) -> list[FailedAttempt]:
        """Let each failed step be tried once more, unless the disclosure gate refused it."""
        status = self.status(name)
        if site and site not in (study := status.study).sites:
            raise IpevError(f"{name} has no site {site!r}. Its sites: {', '.join(study.sites)}.")
        failed = (
            step.receipt
            for each in status.sites
            if site in (None, each.site) and not each.is_revoked
            for step in each.failures
            if step.receipt and step.code and step.code.may_retry
        )
        return self._allow_another_attempt(name, failed)

    def _allow_another_attempt(self, name: str, failed: Iterable[Receipt]) -> list[FailedAttempt]:
        failures = [FailedAttempt(site=it.site, step=it.step, attempt=it.attempt) for it in failed]
        if failures:
            self._send(name, Retry(study=name, failures=tuple(failures)))
        return failures

    def sign_in_link(self, name: str | None = None) -> str:
        request = wire.SignInRequest(study=self._posted(name).id if name else None)
        token = self.client.call("/sign-in-links", wire.SignInToken, request).token
        return f"{self.client.address}/sign-in?token={token}"

    def documents_for(self, name: str, site: str) -> list[Envelope]:
        """What a site would fetch for itself, if it had a connection."""
        followed = self._posted(name)
        if not any(site in version.sites for version in followed.versions):
            raise IpevError(f"{site!r} is not a site of {name}. Add it to the roster and post.")
        pages = self.client.feed(followed.id, site=site)
        return [envelope for page in pages for envelope in page.documents]

    def deliver(self, envelopes: Sequence[Envelope]) -> tuple[list[str], list[wire.Verdict]]:
        """Hand in carried documents. Returns the sites enrolled, and the releases' verdicts."""
        confirmed = set(self.confirmed().values())
        enrolled = []
        releases = defaultdict(list)
        for envelope in envelopes:
            if envelope.type == "enrolment":
                enrolment = open_envelope(envelope, joining.Enrolment, [envelope.signer])
                if enrolment.lead == self.key:
                    self.client.enrol(envelope)
                    enrolled.append(enrolment.site)
            elif envelope.type == "release":
                release = open_envelope(envelope, Release, confirmed)
                if release.lead == self.key:
                    releases[study_id(self.key, release.study)].append(envelope)
        uploads = (self.client.upload(study, batch) for study, batch in releases.items())
        return enrolled, [verdict for verdicts in uploads for verdict in verdicts]

    def resend(self, name: str) -> list[wire.Verdict]:
        """Give a coordinator that was restored from a backup the documents that it has lost."""
        followed = self._posted(name)
        return self.client.upload(followed.id, followed.envelopes())

    def _follow(self, name: str) -> FollowedStudy:
        if name not in self._followed:
            self._followed[name] = FollowedStudy(name, self.key, self.client, self._records)
        self._followed[name].refresh()
        return self._followed[name]

    def _posted(self, name: str) -> FollowedStudy:
        followed = self._follow(name)
        if not followed.versions:
            known = ", ".join(self.study_names()) or "none yet"
            raise IpevError(f"You have posted no study named {name!r}. Your studies: {known}.")
        return followed

    def _publish(self, study: Study) -> Study:
        self._send(study.name, study)
        return study

    def _send(self, name: str, document: Signable) -> None:
        envelope = sign(document, self._private_key)
        (verdict,) = self.client.upload(study_id(self.key, name), [envelope])
        if verdict.reason and verdict.reason.startswith("too_new"):
            raise IpevError(
                "The coordinator's ipev is too old for this. Ask its operator to upgrade."
            )
        if verdict.outcome != "stored":
            raise IpevError(f"The coordinator refused: {verdict.reason}")
        self._follow(name)


def _digits(text: str) -> str:
    return re.sub(r"[\W_]", "", text.lower())
