import json
import zipfile

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from ipev_protocol.errors import IpevError, Untrusted
from ipev_protocol.transport.bundle import read_bundle, write_bundle
from ipev_protocol.trust.joining import Enrolment, Invitation, enrolment_for
from ipev_protocol.trust.signing import fingerprint, public_key, sign
from tests.coordinator.builders import PretendSite, contents, draft

KEY = Ed25519PrivateKey.generate()
ENVELOPES = [sign(Enrolment(lead="a" * 64, site=f"s{n}", token="0" * 32), KEY) for n in range(12)]


@pytest.fixture
def path(tmp_path):
    write_bundle(tmp_path / "bundle.zip", ENVELOPES)
    return tmp_path / "bundle.zip"


def test_a_bundle_keeps_its_order_and_can_be_read_without_ipev(path):
    with zipfile.ZipFile(path, "a") as bundle:
        bundle.writestr("__MACOSX/documents/._000001-enrolment.json", "debris")
        first = json.loads(bundle.read("documents/000001-enrolment.json"))
    assert json.loads(first["payload"])["site"] == "s0"
    assert read_bundle(path) == ENVELOPES


def test_a_bomb_is_refused(path):
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as bundle:
        bundle.writestr("documents/000013-release.json", b" " * 2**24)
    with pytest.raises(IpevError, match="unpacks to more"):
        read_bundle(path)


def test_a_member_that_understates_its_size_is_refused(path):
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as bundle:
        bundle.writestr("documents/000013-release.json", b" " * 2**24)
        bundle.infolist()[-1].file_size = 10
    with pytest.raises(IpevError, match="damaged"):
        read_bundle(path)


def test_other_files_are_named_for_what_they_are(path, tmp_path):
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(IpevError, match="damaged"):
        read_bundle(path)
    for name, message in (("data.csv", "not an ipev bundle"), ("README.txt", "this version")):
        with zipfile.ZipFile(path, "w") as bundle:
            bundle.writestr(name, "ipev bundle, format 2")
        with pytest.raises(IpevError, match=message):
            read_bundle(path)
    with pytest.raises(IpevError, match="No such file"):
        read_bundle(tmp_path / "absent.zip")


def test_a_lead_carries_a_sites_enrolment_and_releases(lead, a):
    enrolment = enrolment_for(Invitation.from_code(lead.invite("far")), KEY)
    assert lead.deliver([enrolment]) == (["far"], [])
    lead.confirm("far", fingerprint(public_key(KEY)))
    far = PretendSite("far", KEY, client=None)
    lead.post(draft(["a", "far"]))
    a.work(lead)
    assert contents(lead.documents_for("demo", "far")) == ["study 1", "a develop", "a develop"]

    study, progress = lead.progress("demo")
    releases = [far.release(study, step) for step in far.ready(study, progress)]
    forged = releases[0].model_copy(update={"payload": releases[0].payload.replace("505", "515")})
    with pytest.raises(Untrusted, match="bad_signature"):
        lead.deliver([forged])
    for _ in range(2):
        _, verdicts = lead.deliver([enrolment, *releases])
        assert [verdict.outcome for verdict in verdicts] == ["stored"] * 5
    assert len(lead.documents("demo")) == 1 + 3 + 5
    assert [site.last_contact is None for site in lead.sites()] == [False, True]
