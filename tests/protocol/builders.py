import json
from datetime import date

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from ipev_protocol.document import digest_of
from ipev_protocol.planning.progress import Receipt
from ipev_protocol.study.definition import Study
from ipev_protocol.trust.signing import public_key


def key_of(name):
    return Ed25519PrivateKey.from_private_bytes(bytes.fromhex(digest_of(name)))


def cohort(concept, table="ConditionOccurrence"):
    """First records of one concept, as ATLAS exports them."""
    return {
        "ConceptSets": [
            {
                "id": 0,
                "name": "codes",
                "expression": {"items": [{"concept": {"CONCEPT_ID": concept}}]},
            }
        ],
        "PrimaryCriteria": {
            "CriteriaList": [{table: {"CodesetId": 0}}],
            "ObservationWindow": {"PriorDays": 0, "PostDays": 0},
            "PrimaryCriteriaLimit": {"Type": "First"},
        },
        "QualifiedLimit": {"Type": "First"},
        "ExpressionLimit": {"Type": "First"},
        "InclusionRules": [],
        "CensoringCriteria": [],
        "CollapseSettings": {"CollapseType": "ERA", "EraPad": 0},
        "CensorWindow": {},
    }


def roster(*names, **roles):
    return {
        name: {"key": public_key(key_of(name)), "roles": roles.get(name, ["develop", "validate"])}
        for name in (*names, *roles)
    }


def study(**changes):
    settings = {
        "name": "trial",
        "lead": public_key(key_of("lead")),
        "version": 1,
        "expires": date(2999, 1, 1),
        "target": cohort(100),
        "outcomes": {"event": cohort(200)},
        "sites": roster("a", "b", "c"),
        "contributors": ["a", "b", "c"],
    }
    return Study.model_validate(settings | changes)


def receipt_for(step, code=None):
    digest = digest_of(step.site, step.digest, step.attempt, code)
    return Receipt(step.site, step.kind, step.digest, step.attempt, code, digest)


def write_study(folder, text, name="study.yaml"):
    for stem, concept in {"target": 100, "event": 200, "frail": 300}.items():
        (folder / f"{stem}.json").write_text(json.dumps(cohort(concept)), encoding="utf-8")
    (folder / name).write_text(text, encoding="utf-8")
    return folder / name
