import pytest

from ipev_coordinator.results.tables.network import verify
from ipev_protocol.errors import IpevError, Untrusted
from ipev_protocol.trust.signing import fingerprint, public_key, sign
from tests.coordinator.results.builder import key_of, make_study, results_of, run_study

LEAD = public_key(key_of("lead"))


@pytest.fixture(scope="module")
def envelopes():
    return run_study(make_study())


def refusal(envelopes, lead=None):
    with pytest.raises(Untrusted) as caught:
        verify(envelopes, lead)
    return caught.value.check


@pytest.mark.parametrize("position", [0, -1])
def test_an_edited_document_is_refused_even_beside_its_original(envelopes, position):
    original = envelopes[position]
    edited = original.model_copy(update={"payload": original.payload.replace("10", "20", 1)})
    assert refusal([*envelopes, edited]) == "bad_signature"


def test_a_release_from_a_key_off_every_roster_is_refused(envelopes):
    stranger = run_study(make_study(keys="other"), keys="other")[-1]
    assert refusal([*envelopes, stranger]) == "unknown_signer"


def test_a_newer_version_from_another_lead_is_refused(envelopes):
    usurper = sign(make_study(lead="other", version=2), key_of("other"))
    assert refusal([*envelopes, usurper]) == refusal([usurper, *envelopes]) == "unknown_signer"


def test_the_lead_can_be_pinned_by_key_or_fingerprint(envelopes):
    assert verify(envelopes, LEAD).study == verify(envelopes, fingerprint(LEAD).upper()).study
    assert refusal(envelopes, public_key(key_of("other"))) == "unknown_signer"


def test_two_studies_with_one_version_are_refused(envelopes):
    assert refusal([*envelopes, sign(make_study(seed=1), key_of("lead"))]) == "forked"


def test_documents_of_no_study_or_of_two_are_explained(envelopes):
    with pytest.raises(IpevError, match="hold no study"):
        verify(envelopes[1:])
    with pytest.raises(IpevError, match="mix the studies another, example"):
        verify([*envelopes, sign(make_study(name="another"), key_of("lead"))])


def test_a_removed_site_leaves_the_results_but_its_documents_are_kept(envelopes):
    smaller = sign(make_study(["north", "south"], version=2), key_of("lead"))
    results = results_of([smaller, *envelopes, *envelopes])
    assert list(results.matrix().columns) == ["north", "south"]
    assert results.is_complete
    assert results.network.envelopes == [smaller, *envelopes]
