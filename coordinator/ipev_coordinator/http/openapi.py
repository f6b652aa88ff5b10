"""The OpenAPI document, made from the routes and their pydantic models."""

from functools import cache
from typing import Any

from flask import Blueprint
from pydantic import TypeAdapter
from pydantic.json_schema import models_json_schema

from ipev_coordinator.http.api import ROUTES, SMALL_MESSAGE, Route
from ipev_coordinator.http.authentication import authenticate
from ipev_protocol.releases.release import Release, Retry
from ipev_protocol.study.definition import Study
from ipev_protocol.transport import wire
from ipev_protocol.trust.joining import Enrolment

_SCHEMAS = "#/components/schemas/"
_CALLERS = {
    "newcomer": "the holder of an invitation",
    "member": "a site or a lead",
    "lead": "a lead",
}
_REFUSALS = {
    "400": "The request is not valid.",
    "401": "The signature is missing, wrong, stale or replayed, or its key is not enrolled.",
    "403": "The caller may not do this.",
    "404": "No such study or site is open to the caller.",
    "409": "The request conflicts with an earlier one.",
    "413": f"The body is over {SMALL_MESSAGE} bytes, or {wire.LARGEST_MESSAGE} for an upload.",
    "415": "The body is compressed.",
    "429": "Too many requests, or too many failed attempts.",
    "503": "The database is down.",
}
_SIGNATURE = (
    "An RFC 9421 signature (Ed25519) with `created`, `nonce`, and the public key in hexadecimal as "
    f"`keyid`. It covers {', '.join(wire.SIGNED_COMPONENTS)} and content-digest. The header "
    f"{wire.ADDRESS_HEADER} holds the coordinator's address."
)

openapi = Blueprint("openapi", __name__, url_prefix=wire.API)


@openapi.get("/openapi.json")
def serve_document() -> dict[str, Any]:
    authenticate("member")
    return document()


@cache
def document() -> dict[str, Any]:
    messages = [route.messages.get(part) for route in ROUTES for part in ("body", "return")]
    payloads = [Study, Release, Retry, Enrolment]
    models: dict[Any, None] = dict.fromkeys([wire.Problem, *filter(None, messages), *payloads])
    _, schemas = models_json_schema(
        [(model, "validation") for model in models], ref_template=_SCHEMAS + "{model}"
    )
    paths: dict[str, dict[str, Any]] = {}
    for route in ROUTES:
        path = wire.API + route.path.replace("<study>", "{study}")
        paths.setdefault(path, {})[route.method.lower()] = _operation(route)
    signature = {"type": "apiKey", "in": "header", "name": "Signature", "description": _SIGNATURE}
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "ipev coordinator",
            "version": "1",
            "description": "An Envelope's payload is the JSON text of a Study, Release, Retry or "
            "Enrolment.",
        },
        "paths": paths,
        "security": [{"signature": []}],
        "components": {"schemas": schemas["$defs"], "securitySchemes": {"signature": signature}},
    }


def _operation(route: Route) -> dict[str, Any]:
    parameters = []
    if "study" in route.messages:
        schema = TypeAdapter(wire.StudyId).json_schema()
        parameters.append({"name": "study", "in": "path", "required": True, "schema": schema})
    if query := route.messages.get("query"):
        for name, schema in query.model_json_schema()["properties"].items():
            # A query has no null: an optional value is left out.
            parameters.append(
                {"name": name, "in": "query", "schema": schema.get("anyOf", [schema])[0]}
            )
    answers = {"200": ("Done.", route.messages["return"])}
    answers |= {status: (text, wire.Problem) for status, text in _REFUSALS.items()}
    operation = {
        "operationId": route.handler.__name__,
        "summary": route.handler.__doc__ or "",
        "description": f"For {_CALLERS[route.access]}.",
        "parameters": parameters,
        "responses": {
            status: {"description": text} | _content(model)
            for status, (text, model) in answers.items()
        },
    }
    if body := route.messages.get("body"):
        operation["requestBody"] = {"required": True} | _content(body)
    return operation


def _content(model: type) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": {"$ref": _SCHEMAS + model.__name__}}}}
