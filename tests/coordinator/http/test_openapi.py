"""Schemathesis sends signed requests drawn from the published document, valid and not."""

import re
from pathlib import Path

import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.specs.openapi import checks

from ipev_coordinator import app
from ipev_coordinator.http.api import ROUTES
from ipev_coordinator.http.openapi import document
from ipev_protocol.transport import wire
from tests.coordinator.browser import new_browser
from tests.coordinator.builders import draft

CHECKS = [
    schemathesis.checks.not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
    checks.negative_data_rejection,
]


@pytest.fixture(autouse=True)
def patient_coordinator(monkeypatch):
    monkeypatch.setattr(app, "FAILED_ATTEMPTS", "10000/minute")


def test_the_served_document_is_valid_and_lists_the_routes_of_the_manual(address, lead):
    served = lead.client._session.get(f"{address}{wire.API}/openapi.json").json()
    schemathesis.openapi.from_dict(served).validate()
    manual = (Path(__file__).parents[3] / "docs" / "api.md").read_text(encoding="utf-8")
    documented = re.findall(r"^\| `(GET|POST) ([^`?]+)", manual, re.MULTILINE)
    listed = [(method.upper(), path) for path, own in served["paths"].items() for method in own]
    assert sorted(listed) == sorted((method, wire.API + path) for method, path in documented)


@pytest.mark.slow
@pytest.mark.parametrize("route", ROUTES, ids=lambda route: route.handler.__name__)
def test_answers_conform_to_the_document(address, lead, a, route):
    study = lead.post(draft(["a"]))
    a.work(lead)
    path = wire.API + route.path.replace("<study>", "{study}")
    schema = schemathesis.openapi.from_dict(document())
    schema.config.generation.update(with_security_parameters=False)  # The client signs each case.
    operation = schema[path][route.method]
    modes = list(GenerationMode) if route.messages.keys() - {"caller", "return"} else []
    cases = [operation.as_strategy(generation_mode=mode) for mode in modes]
    statuses = set()

    @settings(max_examples=40, suppress_health_check=list(HealthCheck))
    @given(st.one_of(cases or [operation.as_strategy()]), st.sampled_from([lead, a]), st.booleans())
    def check(case, caller, real_study):
        if real_study and "{study}" in path and case.meta.components["path"].mode.is_positive:
            case.path_parameters["study"] = study.id
        response = case.call(
            base_url=address,
            session=new_browser(),
            auth=caller.client._session.auth,
            headers={wire.ADDRESS_HEADER: address},
        )
        statuses.add(response.status_code)
        case.validate_response(response, checks=CHECKS)

    check()
    assert statuses - {401, 429}, "No request got past authentication."
