import os
import textwrap
from datetime import UTC, datetime, timedelta

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from sqlalchemy import update

from ipev.lead import Lead
from ipev_client.client import Client, Unreachable
from ipev_coordinator.operator.setup import invite_lead, revoke_lead
from ipev_coordinator.store.tables import invitations
from ipev_protocol.errors import IpevError
from ipev_protocol.trust.joining import Invitation, checked_address, enrolment_for
from ipev_protocol.trust.keys import create_key, load_key
from ipev_protocol.trust.signing import fingerprint, public_key
from tests.coordinator.builders import draft, join, refused
from tests.coordinator.databases import on_both_databases

INVITATION = Invitation(
    address="https://ipev.example.org",
    ca=None,
    lead="ab" * 32,
    lead_name="cardio",
    site="hospital-a",
    token="cd" * 16,
    expires=datetime(2200, 1, 1, tzinfo=UTC),
)


def enrol(invitation, key=None):
    key = key or Ed25519PrivateKey.generate()
    Client(invitation.address, key).enrol(enrolment_for(invitation, key))
    return key


@pytest.mark.parametrize(
    "mangle",
    [
        lambda code: "\r\n".join(textwrap.wrap(code, 72)),
        lambda code: textwrap.indent("\n".join(textwrap.wrap(code, 60)), "> "),
        lambda code: f"Here is your code: “{code}”.\nBest wishes, the study office (room 101)",
        lambda code: "\u200b".join(code.upper()),
    ],
)
def test_a_code_survives_email(mangle):
    assert Invitation.from_code(mangle(INVITATION.code())) == INVITATION


def test_a_code_cut_anywhere_says_so():
    code = INVITATION.code()
    for length in range(len(Invitation.prefix), len(code)):
        with pytest.raises(IpevError, match="cut short"):
            Invitation.from_code(code[:length])


def test_a_code_with_a_changed_letter_is_refused():
    code = INVITATION.code()
    with pytest.raises(IpevError, match=r"damaged|cut short"):
        Invitation.from_code(code[:200] + ("b" if code[200] == "a" else "a") + code[201:])


def test_an_expired_code_is_refused():
    old = INVITATION.model_copy(update={"expires": datetime.now(UTC) - timedelta(minutes=1)})
    with pytest.raises(IpevError, match="expired"):
        Invitation.from_code(old.code())


def test_the_wrong_kind_of_code_names_the_right_command(tmp_path, folder):
    with pytest.raises(IpevError, match="ipev lead init"):
        Invitation.from_code(invite_lead(folder, "cardio"))
    with pytest.raises(IpevError, match="ipev agent init"):
        Lead.create(tmp_path / "lead", INVITATION.code())


def test_an_address_has_one_spelling():
    assert checked_address(" HTTPS://Ipev.Example.org:443/ ") == "https://ipev.example.org"
    assert checked_address("http://[::1]:8000") == "http://[::1]:8000"


@pytest.mark.parametrize(
    "address",
    [
        "http://ipev.example.org",
        "http://127.0.0.1.example.org",
        "http://localhost@example.org",
        "https://example.org/ipev",
        "https://example.org:70000",
        "ftp://example.org",
    ],
)
def test_plain_http_and_odd_addresses_are_refused(address):
    with pytest.raises(IpevError):
        checked_address(address)


def test_a_key_is_private_and_never_replaced(tmp_path):
    path = tmp_path / "keys" / "site.key"
    assert public_key(create_key(path)) == public_key(load_key(path))
    with pytest.raises(IpevError, match="never replaced"):
        create_key(path)
    if os.name == "posix":
        assert path.stat().st_mode & 0o777 == 0o600
        path.chmod(0o644)
        with pytest.raises(IpevError, match="chmod 600"):
            load_key(path)
    path.write_text("not a key")
    with pytest.raises(IpevError, match="not a key"):
        load_key(path)


@on_both_databases
def test_an_invitation_works_once_but_its_user_may_ask_again(lead):
    invitation = Invitation.from_code(lead.invite("a"))
    key = enrol(invitation)
    enrol(invitation, key)
    with refused("invitation_not_valid"):
        enrol(invitation)
    assert [site.key for site in lead.sites()] == [public_key(key)]


def test_a_leads_invitation_works_once(tmp_path, folder, address):
    code = invite_lead(folder, "cardio")
    Lead.create(tmp_path / "first", code)
    with refused("invitation_not_valid"):
        Lead.create(tmp_path / "second", code)


def test_a_leads_folder_can_be_enrolled_again_but_not_taken_over(tmp_path, folder, lead):
    assert Lead.create(tmp_path / "cardio", invite_lead(folder, "cardio")).key == lead.key
    with pytest.raises(IpevError, match="already holds cardio"):
        Lead.create(tmp_path / "cardio", invite_lead(folder, "renal"))


def test_the_coordinator_refuses_expired_and_replaced_invitations(lead, database):
    replaced, latest = (Invitation.from_code(lead.invite("a")) for _ in range(2))
    with refused("invitation_not_valid"):
        enrol(replaced)
    with database.writing() as connection:
        connection.execute(update(invitations).values(expires=1))
    with refused("invitation_not_valid"):
        enrol(latest)


def test_an_invitation_is_good_for_one_name_and_one_lead(lead, other_lead):
    invitation = Invitation.from_code(lead.invite("a"))
    for change in ({"site": "b"}, {"lead": other_lead.key}):
        with refused("invitation_not_valid"):
            enrol(invitation.model_copy(update=change))
    enrol(invitation)


def test_only_the_sites_own_fingerprint_confirms_it(lead):
    key = public_key(enrol(Invitation.from_code(lead.invite("a"))))
    with pytest.raises(IpevError, match="not confirmed"):
        lead.post(draft(["a"]))
    for wrong in (fingerprint(lead.key), fingerprint(key)[:-1], ""):
        with pytest.raises(IpevError, match="not the fingerprint"):
            lead.confirm("a", wrong)
    lead.confirm("a", fingerprint(key).upper().replace("-", " "))
    assert lead.post(draft(["a"])).sites["a"].key == key


def test_one_key_serves_several_leads(lead, other_lead, a):
    join(other_lead, "elsewhere", a.key)
    lead.post(draft(["a"]))
    other_lead.post(draft(["elsewhere"]))
    assert {head.lead for head in a.client.studies()} == {lead.key, other_lead.key}
    with refused("already_enrolled"):
        join(lead, "twin", a.key)


def test_failed_enrolments_are_rate_limited_and_good_ones_are_not(lead):
    for number in range(22):
        join(lead, f"site-{number}")
    wrong = Invitation.from_code(lead.invite("a")).model_copy(update={"token": "0" * 32})
    for _ in range(20):
        with refused("invitation_not_valid"):
            enrol(wrong)
    with pytest.raises(Unreachable, match="429"):
        enrol(wrong)
    assert len(lead.sites()) == 22


def test_a_revoked_lead_and_their_studies_are_no_longer_served(folder, lead, a):
    lead.post(draft(["a"]))
    revoke_lead(folder, "cardio")
    assert a.client.studies() == []
    with refused("unknown_key"):
        lead.sites()
