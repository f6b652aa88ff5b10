"""Signed documents for any study, made by following its plan with invented numbers."""

import random
from collections.abc import Callable
from datetime import date
from functools import cache
from math import exp, log

from ipev_coordinator.results import Results
from ipev_coordinator.results.tables.network import verify
from ipev_protocol.errors import Code
from ipev_protocol.planning.plan import plan_network
from ipev_protocol.planning.progress import Progress, Receipt
from ipev_protocol.planning.step import Step
from ipev_protocol.releases.release import Release
from ipev_protocol.releases.values import significant
from ipev_protocol.study.definition import Study
from ipev_protocol.study.features import AGE_SEX
from ipev_protocol.trust.signing import public_key, sign
from tests.protocol.builders import key_of

PENDING = "pending"
COHORT = {
    "ConceptSets": [],
    "PrimaryCriteria": {
        "CriteriaList": [{"ConditionOccurrence": {}}],
        "ObservationWindow": {"PriorDays": 0, "PostDays": 0},
        "PrimaryCriteriaLimit": {"Type": "First"},
    },
}
HOSTILE = '=1+1 </script><img src=x onerror="alert(1)"> $a^$ {{7*7}}'
CONCEPTS = range(1001, 1401)


def make_study(sites=("north", "south", "east"), lead="lead", keys="", **settings):
    """`sites` are names, or a mapping to their roles. Other `keys` give other site keys."""
    roles = sites if isinstance(sites, dict) else dict.fromkeys(sites, ("develop", "validate"))
    roster = {s: {"roles": r, "key": public_key(key_of(s + keys))} for s, r in roles.items()}
    usual = {
        "name": "example",
        "title": "An example study",
        "target": COHORT,
        "outcomes": {"stroke": COHORT},
        "contributors": tuple(roster),
        "version": 1,
        "expires": date(2100, 1, 1),
    }
    return Study.model_validate(
        usual | {"sites": roster, "lead": public_key(key_of(lead))} | settings
    )


def run_study(study, change: Callable[[Step, dict], object] = lambda step, body: None, **options):
    """`change` may edit a step's body, or return a Code to fail it or PENDING to hold it back."""
    lead, keys = options.pop("lead", "lead"), options.pop("keys", "")
    signers = {site: key_of(site + keys) for site in study.sites}
    invent, progress, held = Inventor(study, **options), Progress(), set()
    envelopes = [sign(study, key_of(lead))]
    while ready := [
        step
        for steps in plan_network(study, progress).values()
        for step in steps
        if step.state == "ready" and (step.site, step.digest) not in held
    ]:
        # As at a real site, nothing else is tried before the population is described.
        for step in [step for step in ready if step.kind == "describe"] or ready:
            body = invent.body(step)
            verdict = change(step, body)
            if verdict == PENDING:
                held.add((step.site, step.digest))
                continue
            if isinstance(verdict, Code):
                body = {"kind": "failure", "code": verdict}
            release = Release(
                **{"study": study.name, "lead": study.lead, "site": step.site, "kind": step.kind},
                **{"step": step.digest, "attempt": step.attempt, "k": study.k, "body": body},
            )
            envelopes.append(sign(release, signers[step.site]))
            progress.add(Receipt.of(release, envelopes[-1]))
    return envelopes


@cache
def mixed_study():
    """Four sites with every kind of cell, and text that would like to be markup or a formula."""

    def change(step, body):
        if step.model is None or step.model.feature_set != "all" or step.kind == "compare":
            return None
        cell = step.model.developed_at, step.site
        if cell == ("east", "south"):
            for evaluation in body["evaluations"]:
                evaluation |= {"performance": None, "events": None}
        if step.site == "west":
            body["feature_use"]["unrecorded_weight"] = 0.4
        return {("north", "east"): Code.QUERY_FAILED, ("west", "north"): PENDING}.get(cell)

    study = make_study(
        ["north", "south", "east", "west"],
        title=HOSTILE,
        subgroups={"diabetes": COHORT},
        leave_one_out="uniform",
        context=True,
    )
    names = {"concept_name": lambda concept: f"$x^{concept}$ <b>\x07", "vocabulary": HOSTILE}
    return tuple(run_study(study, change, predictors=5, **names))


def results_of(envelopes):
    return Results(verify(envelopes))


def one_cell(results, **place):
    cells = results.metrics
    for column, value in ({"feature_set": "all", "group": "target"} | place).items():
        cells = cells[cells[column] == value]
    (cell,) = (cells if "recalibrated" in place else cells[~cells["recalibrated"]]).itertuples()
    return cell


def band(count):
    return None if count < 11 else (int(count) - 1) // 10 * 10 + 5


def set_auroc(body, auroc, half_width=0.02):
    for evaluation in body["evaluations"]:
        limits = {"auroc_lower": round(auroc - half_width, 3)}
        limits["auroc_upper"] = round(auroc + half_width, 3)
        evaluation["performance"]["discrimination"] |= {"auroc": auroc, **limits}


class Inventor:
    def __init__(self, study, predictors=30, vocabulary="v5.0 01-JAN-25", concept_name=None):
        self.study, self.predictors, self.vocabulary = study, predictors, vocabulary
        self.concept_name = concept_name or (lambda concept: f"Finding number {concept}")

    def body(self, step):
        self.random = random.Random(f"{step.site} {step.label}")
        site = random.Random(step.site)
        self.people, self.ease = site.randrange(20_000, 200_000), site.gauss(0, 0.025)
        position = list(self.study.outcomes).index(step.problem.outcome)
        self.incidence = site.uniform(0.02, 0.06) / 1.2 ** (position % 21)
        return {"kind": step.kind, **getattr(self, step.kind)(step)}

    def describe(self, step):
        people, events = self.people, self.people * self.incidence
        shares = {"start": 1.3, "washout": 1.2, "prior_outcome": 1.1, "time_at_risk": 1}
        female = self.random.uniform(0.4, 0.65)
        return {
            "vocabulary_version": self.vocabulary,
            "derived_tables": [],
            "inclusion": [band(people * 1.3)],
            "attrition": [
                {"step": name, "patients": band(people * share), "events": band(events * share)}
                for name, share in shares.items()
            ],
            "characteristics": {
                "patients": band(people),
                "events": band(events),
                "female": band(people * female),
                "male": band(people * (1 - female)),
                "age_groups": [None] * 4 + [band(people / 15)] * 15,
                "subgroups": {name: band(people / 5) for name in self.study.subgroups},
                "conditions": {name: band(people / 8) for name in self.study.table1},
                "age": {"mean": round(self.random.uniform(45, 70), 1), "sd": 12.5},
                "days_of_prior_observation": {"mean": 1200.0, "sd": 800.0},
            },
        }

    def propose(self, step):
        factor, analysis = (1, 0) if self.study.selection.by == "concept" else (1000, 210)
        lists = {
            "chi_square": self.random.sample(CONCEPTS[:150], 60),
            "pnf": self.random.sample(CONCEPTS[:150], 25),
        }
        ids = {name: sorted(c * factor + analysis for c in each) for name, each in lists.items()}
        return ids | {"names": self._names([*lists["chi_square"], *lists["pnf"]])}

    def develop(self, step):
        study, ids = self.study, self._covariates(step.model)
        baseline = step.model.feature_set == "age_sex"
        return {
            "model": {
                "kind": "linear",
                "features": AGE_SEX if baseline else study.features,
                "intercept": -4.2,
                "coefficients": {i: significant(self.random.gauss(0.1, 0.3), 3) for i in ids},
            },
            "names": {8507: "MALE"} if baseline else self._names(i // 1000 for i in ids),
            "tuning": {"penalty": 0.001},
            "usable_features": len(ids),
            "evaluations": [self._evaluation(step, *each) for each in step.evaluations],
            "feature_use": self._use(step),
        }

    def validate(self, step):
        evaluations = [self._evaluation(step, *each) for each in step.evaluations]
        return {"evaluations": evaluations, "feature_use": self._use(step)}

    def compare(self, step):
        gap = round(self.random.gauss(-0.01, 0.01), 3)
        limits = {"lower": round(gap - 0.01, 3), "upper": round(gap + 0.01, 3)}
        return {"difference": gap, "p_value": 0.12, **limits}

    def _names(self, concepts):
        return {concept: self.concept_name(concept) for concept in concepts}

    def _covariates(self, key):
        if key.feature_set == "age_sex":
            return [1002, 8507001]
        if key.feature_set == "imported":
            return list(self.study.comparators[key.model].model.coefficients)
        count = self.study.parsimonious if key.feature_set == "parsimonious" else self.predictors
        return [concept * 1000 + 210 for concept in random.Random(str(key)).sample(CONCEPTS, count)]

    def _use(self, step):
        ids = self._covariates(step.model)[:20]
        carriers = {i: band(self.people * self.random.random() ** 4 / 2) for i in ids}
        return {"patients": band(self.people), "carriers": carriers, "unrecorded_weight": 0.02}

    def _evaluation(self, step, group, rows):
        gauss = self.random.gauss
        people = self.people * (0.25 if rows == "test" else 1) * (1 if group == "target" else 0.3)
        skill = {"age_sex": 0.64, "parsimonious": 0.73}.get(step.model.feature_set, 0.77)
        skill += random.Random(step.model.developed_at + step.model.model).gauss(0, 0.012)
        auroc = skill + self.ease + gauss(0, 0.008) + 0.08 * (rows == "train")
        margin = 0.5 / (people * self.incidence) ** 0.5
        performance = {
            "discrimination": {
                "auroc": round(auroc, 4),
                "auroc_lower": round(auroc - margin, 3),
                "auroc_upper": round(min(auroc + margin, 1), 3),
                "interval": "fold_spread" if rows == "cv" else "delong",
                "auprc": significant(self.incidence * 4 * auroc, 3),
            },
            "calibration": self._calibration(step, people, auroc, exp(gauss(0, 0.25))),
        }
        if self.study.recalibration and step.kind == "validate":
            performance["recalibrated"] = self._calibration(step, people, auroc, 1)
        if self.study.context:
            performance["case_mix"] = {"log_odds_sd": 1.1, "model_based_c": round(skill, 3)}
        counts = {"patients": band(people), "events": band(people * self.incidence)}
        return {"group": group, "rows": rows, "performance": performance, **counts}

    def _calibration(self, step, people, auroc, bias):
        gauss, incidence = self.random.gauss, self.incidence
        numbers = {
            "brier": incidence * (0.95 + 0.1 * abs(bias - 1)),
            "e_avg": incidence * (0.05 + abs(bias - 1)),
            "e_90": incidence * (0.1 + 2 * abs(bias - 1)),
            "mean_risk": incidence * bias,
            "in_the_large": -log(bias),
            "intercept": gauss(-log(bias), 0.05),
            "slope": gauss(1, 0.02 if bias == 1 else 0.12),
            "slope_se": 1.2 / (people * incidence) ** 0.5,
        }
        calibration = {name: significant(value, 3) for name, value in numbers.items()}
        if step.repeat > 1:
            return calibration

        def counts(risk, size):
            events = max(11, gauss(size * risk, (size * risk) ** 0.5))
            mean_risk = significant(risk * bias, 2)
            return {"events": band(events), "non_events": band(size), "mean_risk": mean_risk}

        bins = max(2, min(20, int(people * incidence / 40)))
        shape = [exp(13 * (auroc - 0.5) * place / bins) for place in range(bins)]
        risks = [incidence * each * bins / sum(shape) for each in shape]
        edges = [0, *(significant(risk * bias * 1.05, 2) for risk in risks[:-1]), 1]
        calibration["risk_table"] = [
            {"lower": edges[n], "upper": edges[n + 1], **counts(risk, people / bins)}
            for n, risk in enumerate(risks)
        ]
        ages = [0, *range(40, 85, 5), None]
        calibration["by_age_and_sex"] = [
            {"sex": sex, "age_from": ages[n], "age_below": ages[n + 1]}
            | counts(incidence * level * 1.2**n, people / 20)
            for sex, level in (("female", 0.3), ("male", 0.45))
            for n in range(len(ages) - 1)
        ]
        return calibration
