"""Every field that can leave a site is marked as one of the kinds that may."""

from enum import Enum
from types import NoneType, UnionType
from typing import Annotated, Literal, Union, get_args, get_origin

import pytest
from pydantic import BaseModel, TypeAdapter, ValidationError, create_model

from ipev_protocol.document import Document
from ipev_protocol.releases import values as values
from ipev_protocol.releases.release import Release
from ipev_protocol.releases.values import Released
from ipev_protocol.transport.wire import Objection, Poll


def leaves(annotation, path, marks=()):
    """The path and mark of each value in a schema. Fixed codes need no mark."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if mark := next((each for each in marks if isinstance(each, Released)), None):
        yield path, mark
    elif origin is Annotated:
        yield from leaves(parts[0], path, parts[1:])
    elif origin in (Union, UnionType, tuple, list, dict):
        for part in parts:
            if part not in (NoneType, ...):
                yield from leaves(part, path)
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        if annotation.model_config.get("extra") != "forbid" or annotation.model_computed_fields:
            yield f"{path}.*", None
        for name, field in annotation.model_fields.items():
            yield from leaves(field.annotation, f"{path}.{name}", field.metadata)
    elif not (origin is Literal or (isinstance(annotation, type) and issubclass(annotation, Enum))):
        yield path, None


def marked(schema, mark):
    return {path for path, found in leaves(schema, "") if found is mark}


def test_every_field_of_a_release_is_marked():
    assert marked(Release, None) == set()
    counts = marked(Release, Released.BANDED_COUNT)
    assert ".body.evaluations.performance.recalibrated.risk_table.events" in counts


def test_a_poll_holds_only_a_release_number_and_approved_versions():
    assert dict(leaves(Poll, "")) == dict.fromkeys([".release", ".approved"], Released.IDENTIFIER)


def test_an_objection_holds_only_a_version_and_a_fixed_code():
    assert dict(leaves(Objection, "")) == {".version": Released.IDENTIFIER}


def test_only_two_kinds_of_text_and_only_models_leave_whole():
    assert marked(Release, Released.VOCABULARY_TEXT) == {".body.vocabulary_version", ".body.names"}
    assert marked(Release, Released.MODEL_STRUCTURE) == {".body.model", ".body.usable_features"}
    assert marked(Release, Released.MASKED_SUM) == {".body.sums"}


@pytest.mark.parametrize(
    "annotation", [int, str, float | None, tuple[int, ...], dict[str, values.Band], dict, object]
)
def test_the_walk_finds_an_unmarked_field(annotation):
    inner = create_model("Inner", __base__=Document, exact=(annotation, ...))
    leaky = create_model("Leaky", __base__=Release, more=(tuple[inner, ...] | None, None))
    assert marked(leaky, None) == {".more.exact"}


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (values.Band, 0),
        (values.Band, 5),
        (values.Band, 17),
        (values.TwoFigures, 0.123),
        (values.ThreeFigures, 1234.0),
        (values.OneDecimal, 61.25),
        (values.ThreeDecimals, 0.7001),
        (values.FourDecimals, 0.70001),
        (values.VocabularyText, "x" * 256),
        (values.ConceptNames, {2_000_000_000: "local"}),
    ],
)
def test_a_value_that_is_too_exact_is_refused(kind, value):
    with pytest.raises(ValidationError):
        TypeAdapter(kind).validate_python(value)
