from datetime import UTC, datetime, timedelta

import pytest

from ipev_agent.cdm.source import CdmSource
from ipev_agent.loop import Agent
from ipev_agent.steps import snapshot
from ipev_agent.steward import actions
from ipev_agent.store.site import open_site
from ipev_agent.transport import exchange
from ipev_protocol.planning.plan import plan
from ipev_protocol.releases.opening import open_release
from ipev_protocol.releases.release import FailedAttempt, Release, Retry
from ipev_protocol.transport.bundle import read_bundle, write_bundle
from ipev_protocol.trust.joining import Invitation, new_token
from ipev_protocol.trust.signing import public_key, sign
from tests.agent.tiny_cdm import ANALYSES, write_cdm
from tests.protocol.builders import key_of, roster, study


class CarriedSite:
    """A real agent named `a`. The test plays the lead, the other sites and the courier."""

    def __init__(self, site, folder, cdm):
        self.site = site
        self.folder = folder
        self.cdm = cdm
        self.connections = 0

    def study(self, **changes):
        sites = {"a": {"key": self.site.public_key}} | roster("b")
        usual = {"sites": sites, "contributors": ["a", "b"], "features": {"analyses": ANALYSES}}
        return study(**usual | changes)

    def carry_in(self, *envelopes):
        """Return the names of the checks that failed."""
        write_bundle(self.folder / "in.zip", envelopes)
        _, refusals = exchange.import_file(self.site, self.folder / "in.zip")
        return [refusal.check for refusal in refusals]

    def post(self, **changes):
        posted = self.study(**changes)
        assert self.carry_in(sign(posted, key_of("lead"))) == []
        return posted

    def approved(self, **changes):
        posted = self.post(**changes)
        actions.approve_study(self.site, self.stored, posted.version)
        return posted

    @property
    def stored(self):
        return actions.find_study(self.site, "trial")

    def steps(self, site="a"):
        posted = self.stored.study
        return plan(posted, site, self.site.inbox.progress(posted))

    def from_b(self, step, body, **changes):
        heading = {"study": "trial", "lead": public_key(key_of("lead")), "site": "b", "k": 10}
        answer = {"kind": step.kind, "step": step.digest, "attempt": 1, "body": body}
        return sign(Release.model_validate(heading | answer | changes), key_of("b"))

    def ask_again(self, kind):
        (step,) = (each for each in self.steps() if each.kind == kind)
        failure = FailedAttempt(site="a", step=step.digest, attempt=step.receipt.attempt)
        assert self.carry_in(sign(Retry(study="trial", failures=(failure,)), key_of("lead"))) == []

    def set_policy(self, **changes):
        settings = self.site.settings
        policy = settings.policy.model_copy(update=changes)
        self.site.folder.write_settings(settings.model_copy(update={"policy": policy}))
        self.site.reload_settings()

    def run(self):
        Agent(self.site).run(until_idle=True)

    def carry_out(self):
        file = self.folder / "out.zip"
        return read_bundle(file) if exchange.export_file(self.site, file) else []

    def released(self):
        releases = [each for each in self.carry_out() if each.type == "release"]
        return [open_release(each, self.stored.study) for each in releases]


def invitation(address="https://127.0.0.1:9"):
    return Invitation(
        address=address,
        ca=None,
        lead=public_key(key_of("lead")),
        lead_name="lead",
        site="a",
        token=new_token(),
        expires=datetime.now(UTC) + timedelta(days=1),
    )


@pytest.fixture
def carried(tmp_path, monkeypatch):
    cdm = write_cdm(tmp_path / "cdm")
    source = CdmSource(location=str(cdm), threads=1)
    actions.join(tmp_path / "agent", invitation(), source, policy={}, offline=True)
    with open_site(tmp_path / "agent") as site:
        carried = CarriedSite(site, tmp_path, cdm)
        open_cdm = snapshot.open_cdm

        def counted(source):
            carried.connections += 1
            return open_cdm(source)

        monkeypatch.setattr(snapshot, "open_cdm", counted)
        yield carried
