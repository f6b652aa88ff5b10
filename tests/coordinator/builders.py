"""Small studies, and sites that release made-up results with real keys."""

import json
from contextlib import contextmanager
from dataclasses import dataclass

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from ipev_client.client import Client, Refused
from ipev_protocol.errors import Code
from ipev_protocol.planning.plan import consent_step, plan
from ipev_protocol.releases.kinds import AGE_GROUPS
from ipev_protocol.releases.release import Release
from ipev_protocol.study.definition import StudyDraft
from ipev_protocol.study.features import AGE_SEX
from ipev_protocol.trust.joining import Invitation, enrolment_for
from ipev_protocol.trust.signing import fingerprint, public_key, sign


def cohort(concept):
    items = [{"concept": {"CONCEPT_ID": concept}, "includeDescendants": True}]
    return {
        "ConceptSets": [{"id": 0, "name": "codes", "expression": {"items": items}}],
        "PrimaryCriteria": {
            "CriteriaList": [{"ConditionOccurrence": {"CodesetId": 0}}],
            "ObservationWindow": {"PriorDays": 0, "PostDays": 0},
            "PrimaryCriteriaLimit": {"Type": "First"},
        },
    }


def draft(sites=("a", "b"), **settings):
    roster = sites if isinstance(sites, dict) else {name: {} for name in sites}
    basics = {"name": "demo", "target": cohort(201826), "outcomes": {"hf": cohort(316139)}}
    return StudyDraft.model_validate(basics | {"sites": roster} | settings)


def body_for(kind):
    bins = [
        {"lower": n / 20, "upper": (n + 1) / 20, "events": 25, "non_events": 475, "mean_risk": 0.05}
        for n in range(20)
    ]
    discrimination = {"auroc": 0.7123, "auroc_lower": 0.69, "auroc_upper": 0.734, "auprc": 0.123}
    calibration = dict.fromkeys(
        ("brier", "e_avg", "e_90", "mean_risk", "in_the_large", "intercept", "slope", "slope_se"),
        0.0456,
    )
    performance = {
        "discrimination": discrimination | {"interval": "delong"},
        "calibration": calibration | {"risk_table": bins},
    }
    counts = {"patients": 10_005, "events": 505}
    rows = "test" if kind == "develop" else "all"
    evaluated = {
        "evaluations": [{"group": "target", "rows": rows, "performance": performance} | counts],
        "feature_use": {"patients": 10_005, "carriers": {}, "unrecorded_weight": 0},
    }
    model = {"kind": "linear", "features": AGE_SEX, "intercept": -3, "coefficients": {1002: 0.02}}
    table1 = dict.fromkeys(("female", "male", "age", "days_of_prior_observation")) | counts
    table1 |= {"age_groups": [None] * len(AGE_GROUPS), "subgroups": {}, "conditions": {}}
    return {"kind": kind} | {
        "describe": {
            "vocabulary_version": "v5",
            "derived_tables": [],
            "inclusion": [],
            "attrition": [],
            "characteristics": table1,
        },
        "propose": {"chi_square": [1002], "pnf": [1002], "names": {}},
        "develop": {"model": model, "names": {}, "tuning": {}, "usable_features": 1} | evaluated,
        "validate": evaluated,
    }[kind]


@dataclass
class PretendSite:
    name: str
    key: Ed25519PrivateKey
    client: Client

    def release(self, study, step, /, code=None, **changes):
        body = {"kind": "failure", "code": code} if code else body_for(step.kind)
        fields = {"kind": step.kind, "step": step.digest, "attempt": step.attempt, "body": body}
        return self._signed(study, fields | changes)

    def refusal(self, study, code=Code.DECLINED):
        body = {"kind": "failure", "code": code}
        fields = {"kind": "consent", "step": consent_step(study), "attempt": 1, "body": body}
        return self._signed(study, fields)

    def _signed(self, study, fields):
        place = {"study": study.name, "lead": study.lead, "site": self.name, "k": study.k}
        return sign(Release.model_validate(place | fields), self.key)

    def ready(self, study, progress):
        return [step for step in plan(study, self.name, progress) if step.state == "ready"]

    def send(self, study, *envelopes):
        return [verdict.outcome for verdict in self.client.upload(study.id, envelopes)]

    def work(self, lead, name="demo"):
        """Release every step that is ready, and return how many there were."""
        study, progress = lead.progress(name)
        releases = [self.release(study, step) for step in self.ready(study, progress)]
        assert self.send(study, *releases) == ["stored"] * len(releases)
        return len(releases)

    def read(self, study, cursor=0):
        pages = list(self.client.feed(study.id, cursor))
        return [envelope for page in pages for envelope in page.documents], pages[-1].cursor


def join(lead, name, key=None):
    invitation = Invitation.from_code(lead.invite(name))
    key = key or Ed25519PrivateKey.generate()
    client = Client(invitation.address, key, invitation.ca)
    client.enrol(enrolment_for(invitation, key))
    lead.confirm(name, fingerprint(public_key(key)))
    return PretendSite(name, key, client)


def finish(lead, sites, name="demo"):
    while sum(site.work(lead, name) for site in sites):
        pass


def contents(envelopes):
    """Each document in two words, such as "study 2" or "a develop"."""

    def words(envelope, fields):
        if envelope.type == "release":
            return f"{fields['site']} {fields['kind']}"
        return f"{envelope.type} {fields.get('version', '')}".strip()

    return [words(each, json.loads(each.payload)) for each in envelopes]


@contextmanager
def refused(code):
    with pytest.raises(Refused) as caught:
        yield
    assert caught.value.code == code
