"""Each feature at its usual size and at ten times that, by each way of using it.

Ten times the work should take at most ten times the CPU and the memory. Each figure is from a new
process that has loaded the libraries. A run's CPU counts its agents, and its memory is the largest.

Run from the checkout: python -m benchmarks.growth [FEATURE ...]
"""

import argparse
import gc
import json
import logging
import resource
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from shutil import copytree
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import random_array
from scipy.special import expit
from typer.testing import CliRunner

import ipev
from benchmarks.measuring import cpu_seconds, in_new_process, peak_megabytes
from ipev.cli import app
from ipev.formats.study_file import read_study
from ipev.lead import Lead
from ipev.lead.drafting import with_sites
from ipev.simulation import Network, simulate
from ipev_coordinator.operator.server import on_loopback
from ipev_protocol.planning.plan import plan, plan_network
from ipev_protocol.planning.progress import Progress
from tests.coordinator.browser import signed_in
from tests.protocol import builders

SITES = ("medicare", "all-ages")
PEOPLE = 20_000
TARGET = "cohorts/second-line-treatment.json"
STUDY: dict[str, Any] = {
    "name": "growth",
    "target": TARGET,
    "outcomes": {"hf": "cohorts/heart-failure.json"},
    "features": {"analyses": ["DemographicsAge", "DemographicsGender", "DrugEraLongTerm"]},
    "population": {"risk_window": [1, 1825]},
}
LIBRARIES = ["ipev.local.run", "ipev.prediction", "ipev_coordinator.web.results", __name__]
Settings = dict[str, Any]


class Case(NamedTuple):
    """A feature at one size. `named` are the things that it has so many of."""

    folder: Path
    network: Network
    named: list[str]
    column: str

    @property
    def study(self) -> Path:
        return self.folder / "study.yaml"


def ipev_command(*arguments: object) -> str:
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def check(case: Case) -> None:
    assert "growth is valid" in ipev_command("study", "check", case.study)


def run(case: Case) -> None:
    sites = {name: case.network.sites[name] for name in SITES}
    results = ipev.run(case.study, sites, case.folder / "out", work=case.folder / "work")
    assert results.is_complete
    require_results(case, results)


def require_results(case: Case, results: Any) -> None:
    """Each named thing has a number: no speed is gained by withholding or skipping."""
    if case.column == "outcome":
        found = results.feasibility.dropna(subset="patients")
    else:
        found = results.metrics.dropna(subset="auroc")
    assert not (missing := set(case.named) - set(found[case.column])), missing


def load_results(case: Case) -> None:
    require_results(case, ipev.load_results(case.folder / "out"))


def pages(case: Case) -> None:
    with on_loopback(case.folder / "work/coordinator") as address:
        lead = Lead(case.folder / "work/lead", address)
        browser, home = signed_in(lead), f"{address}/studies/{lead.study('growth').id}"
        assert all(browser.get(home + path).status_code == 200 for path in ("", "/results"))
        served = browser.get(f"{home}/files/metrics.csv").content
    assert served == (case.folder / "out/metrics.csv").read_bytes()


def review(case: Case) -> None:
    asked = "agent", "review", "growth", "--folder", case.folder / "work/sites" / SITES[0]
    with on_loopback(case.folder / "work/coordinator"):
        text = ipev_command(*asked, "--details")
        ipev_command(*asked, "--html", page := case.folder / "review.html")
    expected = ["What will leave", *case.named]
    assert all(words in text and words in page.read_text("utf-8") for words in expected)


def amendment(case: Case) -> None:
    """The steward reads a version in which every outcome has the next one's definition."""
    with on_loopback(case.folder / "work/coordinator") as address:
        lead, draft = Lead(case.folder / "work/lead", address), read_study(case.study)
        moved = dict(zip(case.named, np.roll(case.named, 1), strict=True))
        outcomes = {name: draft.outcomes[other] for name, other in moved.items()}
        lead.post(with_sites(draft, SITES, {}).model_copy(update={"outcomes": outcomes}))
        text = ipev_command("agent", "review", "--folder", case.folder / "work/sites" / SITES[0])
    assert all(f"now: Outcome {name} (" in text for name in case.named)


def new_from(case: Case) -> None:
    ipev_command("study", "new", out := case.folder / "new", "--from", case.folder / "spec.json")
    problems = f"It has {len(case.named):,} problems"
    assert problems in ipev_command("study", "check", out / "study.yaml")


def load_model(case: Case) -> None:
    table = pd.read_csv(file := case.folder / "model.csv")
    values = random_array((10_000, len(table) - 1), density=100 / len(table), rng=0, format="csr")
    risks = ipev.load_model(file, features="default").risk(values, table["covariate_id"][1:])
    assert np.allclose(risks, expit(-3 + values @ table["coefficient"][1:].to_numpy()))


def predict(case: Case) -> None:
    asked = case.folder / "model.csv", case.network.sites["ehr"], "--features", "default"
    out = case.folder / "risks.parquet"
    ipev_command("predict", *asked, "--cohort", case.folder / TARGET, "--out", out)
    risks = pd.read_parquet(out)["risk"]
    assert len(risks) >= case.network.people["ehr"] and risks.nunique() > len(risks) / 2


def federated(case: Case) -> Any:
    sites = names("site", 20)
    outcomes = {name: builders.cohort(number + 1) for number, name in enumerate(case.named)}
    settings = {"sites": builders.roster(*sites), "contributors": sites, "outcomes": outcomes}
    return builders.study(**settings, models=[{"name": "federated_lasso"}], leave_one_out="uniform")


def plan_one_site(case: Case) -> None:
    steps = plan(federated(case), "site-0", Progress())
    assert sum(step.kind == "steer" for step in steps) == 12 * len(case.named)


def plan_all_sites(case: Case) -> None:
    steps = (it for own in plan_network(federated(case), Progress()).values() for it in own)
    assert sum(step.kind == "steer" for step in steps) == 12 * 20 * len(case.named)


def names(stem: str, count: int) -> list[str]:
    return [f"{stem}-{number}" for number in range(count)]


def common_conditions(case: Case) -> list[int]:
    records = pd.read_parquet(case.network.sites["ehr"] / "condition_era.parquet")
    return records["condition_concept_id"].value_counts().index.tolist()


def with_cohorts(case: Case, named: Iterable[str]) -> dict[str, str]:
    """The file of a cohort for each name: the people with one of the commonest conditions."""
    files = {name: f"{name}.json" for name in named}
    for file, concept in zip(files.values(), common_conditions(case)[5:], strict=False):
        (case.folder / file).write_text(json.dumps(builders.cohort(concept)), encoding="utf-8")
    return files


def periods(case: Case, **more: str) -> Settings:
    """These overlap, as the windows do, but by too little for a site to withhold one."""
    years = product(range(2002, 2009), range(2016, 2010, -1))
    spans = ({"from": f"{first}-01-01", "to": f"{last}-12-31"} | more for first, last in years)
    return dict(zip(case.named, spans, strict=False))


def subgroups(case: Case) -> Settings:
    ages = product(range(58, 72, 2), range(88, 71, -3))
    return {"subgroups": {it: {"age": age} for it, age in zip(case.named, ages, strict=False)}}


def windows(case: Case) -> Settings:
    days = product(range(1, 500, 150), range(1825, 700, -250))
    return {"population": None, "risk_windows": dict(zip(case.named, days, strict=False))}


def scores(case: Case) -> Settings:
    files = with_cohorts(case, names("predictor", 5 * len(case.named)))
    cohorts = {name: {"cohort": file, "days": [-365, -1]} for name, file in files.items()}
    comparators = {
        name: {
            "coefficients": {1002: 1} | dict.fromkeys(list(files)[number :: len(case.named)], 5),
            "intercept": -120,
            "divide_by": 20,
        }
        for number, name in enumerate(case.named)
    }
    return {"features": STUDY["features"] | {"cohorts": cohorts}, "comparators": comparators}


def grid(case: Case) -> Settings:
    """A comparator and five problems for each outcome, listed one by one as an import has them."""
    targets = list(files := with_cohorts(case, names("target", len(case.named) // 2)))
    model = {"intercept": -3, "coefficients": {1002: 0.01}}
    return {
        "target": None,
        "targets": files,
        "outcomes": dict.fromkeys(case.named, STUDY["outcomes"]["hf"]),
        "only": [
            {"target": targets[(number + step) % len(targets)], "outcome": name}
            for (number, name), step in product(enumerate(case.named), range(5))
        ],
        "comparators": {name: model | {"outcome": name} for name in case.named},
    }


def specification(case: Case) -> Settings:
    """Ten targets and two windows, with as many outcomes as give a design for each name."""
    numbers = range(1, 11 + len(case.named) // 20)
    cohorts = [
        {
            "cohortId": it,
            "cohortName": f"c{it}",
            "cohortDefinition": json.dumps(builders.cohort(it)),
        }
        for it in numbers
    ]
    features = {"DemographicsAge": True, "endDays": -1, "attr_fun": "getDbDefaultCovariateData"}
    model = {"settings": {"modelName": "lassoLogisticRegression"}}
    designs = [
        {"targetId": target, "outcomeId": outcome, "populationSettings": window}
        | {"covariateSettings": features, "modelSettings": model}
        for target in numbers[:10]
        for outcome in numbers[10:]
        for window in ({"riskWindowEnd": 365}, {"riskWindowEnd": 730})
    ]
    module = {"module": "PatientLevelPredictionModule", "settings": {"modelDesignList": designs}}
    whole = {"sharedResources": [{"cohortDefinitions": cohorts}], "moduleSpecifications": [module]}
    (case.folder / "spec.json").write_text(json.dumps(whole), encoding="utf-8")
    return {}


def model_table(case: Case) -> Settings:
    """Of the conditions in the year before: all that the site has, and then made-up ones."""
    concepts = list(dict.fromkeys([*common_conditions(case), *range(1, len(case.named))]))
    ids = [1000 * concept + 210 for concept in concepts[: len(case.named)]]
    weights = np.random.default_rng(0).normal(0, 0.1, len(ids))
    table = pd.DataFrame({"covariate_id": ["(Intercept)", *ids], "coefficient": [-3, *weights]})
    table.to_csv(case.folder / "model.csv", index=False)
    return {}


OF_A_STUDY = check, run, load_results, pages, review


class Feature(NamedTuple):
    usual: int
    unit: str
    settings: Callable[[Case], Settings]
    """Those that differ from STUDY's. It writes the files that they name."""
    column: str = ""
    ways: tuple[Callable[[Case], None], ...] = OF_A_STUDY
    fixed: list[str] | None = None
    """The names, where it is the people who grow."""


FEATURES = {
    "targets": Feature(
        2, "targets", lambda it: {"target": None, "targets": periods(it, cohort=TARGET)}, "target"
    ),
    "windows": Feature(2, "windows", windows, "risk_window"),
    "subgroups": Feature(4, "subgroups", subgroups, "group"),
    "periods": Feature(4, "periods", lambda it: {"validation_targets": periods(it)}, "group"),
    "scores": Feature(2, "scores of 5 cohorts each", scores, "model"),
    "feasibility": Feature(
        4,
        "outcomes",
        lambda it: {"outcomes": with_cohorts(it, it.named), "models": "none"},
        "outcome",
        (*OF_A_STUDY, amendment),
    ),
    "usefulness": Feature(
        PEOPLE,
        "people, with drop-out, thresholds, fairness and sample size",
        lambda _: {"thresholds": [0.02, 0.05, 0.1], "fairness": True},
        "group",
        fixed=["sex-female", "sex-male", "age-65-and-over"],
    ),
    "grid": Feature(20, "outcomes with their comparators", grid, ways=(check,)),
    "specification": Feature(100, "designs", specification, ways=(new_from,)),
    "model": Feature(5000, "coefficients", model_table, ways=(load_model,)),
    "predict": Feature(PEOPLE, "people", model_table, ways=(predict,), fixed=names("term", 500)),
    "planning": Feature(
        20, "federated problems at 20 sites", lambda _: {}, ways=(plan_one_site, plan_all_sites)
    ),
}


@cache
def network_of(people: int, scratch: Path) -> Network:
    folder = scratch / f"sites-{people}"
    return in_new_process(simulate, "hf-t2dm", folder, people, drop_out=0.1, deaths=0.02, years=5)


def prepared(name: str, size: int, scratch: Path) -> Case:
    feature = FEATURES[name]
    network = network_of(size if feature.fixed else PEOPLE, scratch)
    named = feature.fixed or names(name, size)
    case = Case(scratch / f"{name}-{size}", network, named, feature.column)
    copytree(network.study.parent / "cohorts", case.folder / "cohorts")
    settings = {key: it for key, it in (STUDY | feature.settings(case)).items() if it}
    case.study.write_text(json.dumps(settings), encoding="utf-8")
    return case


def measured(way: Callable[[Case], None], case: Case) -> tuple[float, float]:
    logging.getLogger("ipev").setLevel(logging.ERROR)
    gc.freeze()  # Or one walk over all the libraries' objects falls into some figures only.
    before = cpu_seconds()
    way(case)
    agents = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6
    return cpu_seconds() - before, max(peak_megabytes(), agents)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", nargs="*", default=FEATURES, help=", ".join(FEATURES))
    chosen = parser.parse_args().features
    context = get_context("forkserver")
    context.set_forkserver_preload(LIBRARIES)
    print(f"{'':16}{'CPU s':>7}{'at 10×':>8}{'ratio':>7}{'peak MB':>10}{'at 10×':>8}{'ratio':>7}")
    with (
        TemporaryDirectory() as scratch,
        ProcessPoolExecutor(1, context, max_tasks_per_child=1) as new,
    ):
        for name in chosen:
            feature = FEATURES[name]
            print(f"{name}: {feature.usual:,} {feature.unit}", flush=True)
            cases = [prepared(name, times * feature.usual, Path(scratch)) for times in (1, 10)]
            for way in feature.ways:
                usual, large = (new.submit(measured, way, case).result() for case in cases)
                print(
                    f"  {way.__name__:14}{usual[0]:7.2f}{large[0]:8.2f}{large[0] / usual[0]:7.1f}"
                    f"{usual[1]:10.0f}{large[1]:8.0f}{large[1] / usual[1]:7.1f}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
