"""Signatures, replays, clocks and limits, on the wire."""

import gzip
import http.client
import re
import subprocess
import sys
from datetime import datetime, timedelta

import pytest
import requests
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from limits import parse
from requests_http_signature import HTTPSignatureAuth

from ipev_client.client import Client, Unreachable
from ipev_coordinator.app import create_app
from ipev_coordinator.http import authentication
from ipev_coordinator.settings import load_settings
from ipev_protocol.transport import wire
from tests.coordinator.browser import new_browser
from tests.coordinator.builders import draft, refused


def signed(client, method, path, **more):
    request = requests.Request(method, client.address + wire.API + path, **more)
    return client._session.prepare_request(request)


def send(request):
    response = new_browser().send(request)
    return response.status_code, response.json().get("code")


def test_every_route_but_health_and_sign_in_needs_authentication(folder, database):
    app = create_app(load_settings(folder), database)
    app.config["WTF_CSRF_ENABLED"] = False
    open_routes = set()
    for rule in app.url_map.iter_rules():
        for method in rule.methods - {"OPTIONS"}:
            path = re.sub(r"<(?:any\((\w+))?[^>]+>", lambda part: part[1] or "0" * 32, rule.rule)
            if app.test_client().open(path, method=method).status_code != 401:
                open_routes.add(rule.rule)
    assert open_routes == {"/health", "/sign-in", "/sign-out"}


def test_a_key_that_is_not_enrolled_is_refused(address):
    with refused("unknown_key"):
        Client(address, Ed25519PrivateKey.generate()).studies()


def test_a_request_cannot_be_replayed(a):
    request = signed(a.client, "GET", "/studies")
    assert [send(request), send(request)] == [(200, None), (401, "replayed")]


def test_a_request_cannot_be_changed_on_the_way(lead, a):
    revocation = signed(lead.client, "POST", "/revocations", data=b'{"site":"x"}')
    revocation.body = b'{"site":"a"}'
    elsewhere = signed(lead.client, "GET", "/studies")
    elsewhere.url = elsewhere.url.replace("studies", "sites")
    other_query = signed(lead.client, "GET", "/studies?cursor=1")
    other_query.url += "0"
    borrowed = signed(a.client, "GET", "/sites")
    named = borrowed.headers["Signature-Input"]
    borrowed.headers["Signature-Input"] = named.replace(lead.confirmed()["a"], lead.key)
    for request in (revocation, elsewhere, other_query, borrowed):
        assert send(request) == (401, "bad_signature")


@pytest.mark.parametrize("weaker", [{"use_nonce": False}, {"covered_component_ids": ["@method"]}])
def test_a_signature_must_have_a_nonce_and_cover_the_address(a, weaker):
    vars(a.client._session.auth).update(weaker)
    with refused("bad_signature"):
        a.client.studies()


def test_a_request_for_another_coordinator_is_refused(a):
    headers = {wire.ADDRESS_HEADER: "https://other.example"}
    assert send(signed(a.client, "GET", "/studies", headers=headers)) == (401, "wrong_address")


@pytest.mark.parametrize("direction", [1, -1])
def test_clocks_may_be_minutes_apart_but_no_more(monkeypatch, a, direction):
    def skew(minutes):
        wrong = datetime.now() + direction * timedelta(minutes=minutes)
        monkeypatch.setattr(HTTPSignatureAuth, "get_created", lambda *_: wrong)

    skew(14)
    assert a.client.studies() == []
    skew(16)
    with refused("wrong_clock"):
        a.client.studies()


def test_large_deep_and_compressed_bodies_are_refused(lead, a):
    path = f"/studies/{lead.post(draft(['a'])).id}/documents"
    deep = b'{"documents":' + b"[" * 100_000 + b"]" * 100_000 + b"}"
    assert send(signed(a.client, "POST", path, data=deep)) == (400, "invalid_request")
    bomb = {"data": gzip.compress(b" " * 2**20), "headers": {"Content-Encoding": "gzip"}}
    assert send(signed(a.client, "POST", path, **bomb)) == (415, "compressed")
    assert send(signed(a.client, "POST", "/enrolments", data=b" " * 2**17)) == (413, "http_413")


@pytest.mark.parametrize("excess", [1, 2**40])
def test_an_oversized_upload_is_refused_before_it_is_sent(a, excess):
    request = signed(a.client, "POST", f"/studies/{'0' * 32}/documents", data=b"{}")
    request.headers["Content-Length"] = str(wire.LARGEST_MESSAGE + excess)
    connection = http.client.HTTPConnection(a.client.address.removeprefix("http://"), timeout=10)
    connection.request("POST", request.path_url, headers=request.headers)
    assert connection.getresponse().status == 413
    connection.close()


def test_oversized_headers_are_refused(address):
    assert new_browser().get(f"{address}/health", headers={"X": "x" * 2**15}).status_code == 413


def test_one_key_cannot_flood_the_coordinator(monkeypatch, a, b):
    monkeypatch.setattr(authentication, "REQUESTS_PER_KEY", parse("2/hour"))
    a.client.studies(), a.client.studies()
    with pytest.raises(Unreachable, match="429"):
        a.client.studies()
    assert b.client.studies() == []


def test_the_server_loads_no_numerical_library():
    code = "import sys, ipev_coordinator.operator.server\n"
    code += "print({'pandas', 'matplotlib'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
