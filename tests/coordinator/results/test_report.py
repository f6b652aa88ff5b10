"""The report's words and figures, without a browser."""

import io
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.image import imread
from matplotlib.lines import Line2D

from ipev_coordinator.results import folder as results_folder
from ipev_coordinator.results.answers.doubts import warnings
from ipev_coordinator.results.figures.canvas import MARGIN, Canvas
from ipev_coordinator.results.figures.panel import Panel
from ipev_coordinator.results.report.methods import methods
from ipev_coordinator.results.report.terms import TERMS
from ipev_coordinator.results.report.tripod import checklist
from ipev_protocol.errors import Code, IpevError
from ipev_protocol.study.features import AGE_SEX
from tests.coordinator.results.builder import (
    COHORT,
    PENDING,
    make_study,
    mixed_study,
    results_of,
    run_study,
)

BOTH, VALIDATES = ("develop", "validate"), ("validate",)
SCORE = {"features": AGE_SEX, "intercept": -5, "coefficients": {1002: 0.03}}


def texts(svg):
    return [node.text for node in ElementTree.fromstring(svg).findall(".//{*}text")]


def test_the_methods_name_the_sites_that_gave_nothing():
    documents = run_study(
        make_study(), lambda step, _: Code.CDM_INVALID if step.site == "east" else None
    )
    text = " ".join(methods(results_of(documents)).values())
    assert "separately at north and south." in text and "was released by east." in text


def test_a_term_is_explained_once_in_view_and_no_later_than_its_first_use(folder):
    page = (folder / "report.html").read_text(encoding="utf-8")
    page = re.sub(r"(?s)<(script|style|nav|details)\b.*?</\1>|<img [^>]*>", "", page)
    explained = re.findall("<dfn>(.*?)</dfn>", page)
    assert len(explained) == len(set(explained)) > 10
    for section in page.split("<section "):
        explained = {
            term for term in TERMS if f"<dfn>{term}<" in page[: page.index(section) + len(section)]
        }
        used = {term for term, (pattern, _) in TERMS.items() if re.search(pattern, section)}
        assert used <= explained, section[:30]


def test_the_checklist_claims_only_what_the_report_holds():
    results = results_of(run_study(make_study(["a", "b"], repeats=2)))
    sections = ["performance", "methods"]
    first, second = (
        {item.number: item for item in checklist(results, results.view(repeat=repeat), sections)}
        for repeat in (1, 2)
    )
    assert {item.section for item in first.values()} == {"", *sections}
    assert all(item.section or item.to_add for item in first.values())
    assert not first["23a"].to_add and "intervals for calibration" in second["23a"].to_add
    assert first["14"].to_add and first["23b"].to_add


@pytest.mark.slow
def test_a_model_of_trees_is_not_shown_with_another_models_coefficients():
    def change(step, body):
        if step.kind == "develop" and step.model.model == "xgboost":
            leaf = {"feature": [0], "threshold": [0], "left": [-1], "right": [-1], "value": [0]}
            trees = {"scale": "log_odds", "base": -3, "trees": [leaf | {"weight": 1}]}
            body["model"] = {"kind": "trees", "features": body["model"]["features"], **trees}

    results = results_of(run_study(make_study(["a", "b"], models=["lasso", "xgboost"]), change))
    for model, is_shown in (("lasso", True), ("xgboost", False)):
        files = dict(results_folder.files(results, results.view(model=model), formats=["svg"]))
        assert "LASSO" in " ".join(texts(*files["figures/coefficients.svg"]))
        assert (b"figures/coefficients" in b"".join(files["report.html"])) == is_shown


def test_a_figure_draws_each_value_where_its_scale_says():
    """In pixels, since a mark can be in a file and still be clipped away."""
    canvas = Canvas(2, 2, "", "", least_width=2)
    panel = Panel(canvas, 0, 0, 2, 2)
    panel.dots([15], [0.75], "#ff0000")
    panel.scale((10, 30), (0, 1))
    canvas.write(1.5, 1.5, "8888", ha="center", color="#0000ff")
    pixels = imread(io.BytesIO(canvas.render("png")))[..., :3]
    inch = len(pixels) / canvas.get_figheight()
    for colour, place in (((1, 0, 0), 0.5), ((0, 0, 1), 1.5)):
        found = np.argwhere(abs(pixels - colour).sum(axis=2) < 0.5)
        assert found.mean(axis=0) / inch - MARGIN == pytest.approx([place] * 2, abs=0.015)


def test_simulated_data_is_declared_in_the_report_and_on_each_figure():
    real, simulated = (
        results_of(run_study(make_study(["a"]), vocabulary=version))
        for version in ("v5.0", "SIMULATED 1")
    )
    assert [*warnings(real)] == [] and "Simulated data at every site" in next(warnings(simulated))
    assert "SIMULATED DATA" in texts(simulated.heatmap().render("svg"))
    assert "SIMULATED DATA" not in texts(real.heatmap().render("svg"))


def test_the_methods_follow_the_study():
    population = {"risk_window": [90, 180], "min_days_at_risk": 90, "washout_days": 365}
    study = make_study(population=population, interval="bootstrap", recalibration=False, k=20)
    text = " ".join(methods(results_of(run_study(study)[:1])).values())
    for phrase in ("from day 90", "365 days of prior", "bootstrap", "bands of 20", "25% of people"):
        assert phrase in text
    assert "recalibration" not in text and "superset" not in text


def test_the_heatmap_prints_every_value_and_reason(folder):
    drawn = texts((folder / "figures" / "heatmap.svg").read_bytes())
    results = results_of(mixed_study())
    for feature_set in ("all", "age_sex"):
        for value in results.matrix(feature_set=feature_set).stack().dropna():
            assert {f"{value:.3f}", f"{value:.3f}*"} & set(drawn)
    assert {"failed", "pending", "too few", "failed: A query failed at the site."} < set(drawn)


def test_a_concepts_name_stays_text_in_a_figure(folder):
    drawn = texts((folder / "figures" / "coefficients.svg").read_bytes())
    assert sum("$x^" in text and "$ <b>" in text for text in drawn) == 5


@pytest.mark.parametrize(("name", "font"), [("Ménière", b"/Helvetica"), ("Eβ", b"/FontFile2")])
def test_a_pdf_has_real_fonts_that_hold_its_text(name, font, caplog):
    study = make_study(["a"])
    figure = results_of(run_study(study, concept_name=lambda _: name)).figure("coefficients")
    pdf = figure.render("pdf")
    assert font in pdf and b"/Type3" not in pdf
    assert pdf == figure.render("pdf") and not caplog.records


def test_one_group_of_all_ages_is_drawn_at_no_one_age():
    def change(step, body):
        for evaluation in body.get("evaluations", ()):
            groups = evaluation["performance"]["calibration"]["by_age_and_sex"]
            groups[:] = [each | {"age_below": None} for each in groups if each["age_from"] == 0]

    figure = results_of(run_study(make_study(["a"]), change)).figure("calibration-age-sex")
    lines = [each for each in figure.artists if isinstance(each, Line2D) and each.get_clip_box()]
    drawn = [list(line.get_xdata()) for line in lines if line.get_xdata()[0] >= 0]
    assert drawn == [[0, 100]] * 4  # From edge to edge, for each sex, predicted and observed.


def test_a_figure_with_nothing_in_it_is_refused_by_name():
    with pytest.raises(IpevError, match=r"no figure 'upset'\. Use one of: answer"):
        results_of(mixed_study()).figure("upset")


def hide_small_things(step, body):
    for evaluation in body.get("evaluations", ()):
        for kind in {"calibration", "recalibrated"} & set(evaluation["performance"]):
            calibration = evaluation["performance"][kind]
            calibration |= {
                "slope": None,
                "slope_se": None,
                "intercept": None,
                "by_age_and_sex": [],
            }
            calibration["risk_table"] = calibration.get("risk_table", [])[:1]
    if step.kind == "propose":
        body |= {"chi_square": [], "pnf": []}
    if step.kind == "describe":
        body["characteristics"] |= {"age": None, "female": None}


def fail(kind, code):
    return lambda step, body: code if step.kind == kind else None


CROSS_SITE = {
    "sites": {"a": BOTH, "b": VALIDATES, "late": VALIDATES},
    "contributors": ["a", "b"],
    "feature_sets": ["local", "union", "intersect"],
    "models": ["lasso", "xgboost"],
    "subgroups": {"old": COHORT},
    "validation_targets": {"everyone": COHORT},
    "comparators": {"score": {"outcome": "stroke", "model": SCORE}},
}
DESIGNS = {
    "sites": {"a": BOTH, "b": VALIDATES},
    "outcomes": {f"outcome-{n}": COHORT for n in range(2)},
    "compare_designs": {"repeats": 2, "designs": ["none", "cv3", "validation_test"]},
}
EXISTING = {"models": [], "comparators": CROSS_SITE["comparators"], "recalibration": False}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "change", "figures", "phrase"),
    [
        (CROSS_SITE, None, ["upset", "calibration-subgroups"], "has not proposed features"),
        (CROSS_SITE, hide_small_things, ["upset", "decision"], "Sizes of the merged sets"),
        (CROSS_SITE, fail("propose", PENDING), [], "not finished"),
        (CROSS_SITE, fail("describe", Code.TOO_FEW_PATIENTS), [], "described_before"),
        (DESIGNS, None, ["designs-auroc", "optimism"], "No validation (optimistic)"),
        (DESIGNS, fail("validate", PENDING), ["roc"], "no result at another site yet"),
        (DESIGNS, fail("develop", Code.NOT_CONVERGED), ["case-mix"], "did not converge"),
        (EXISTING, None, ["forest", "coefficients"], "validated unchanged: score"),
        ({"sites": {"a": VALIDATES}, "parsimonious": 5}, None, [], "No model has been released"),
        ({"sites": [f"site-{n}" for n in range(14)]}, None, ["pooled"], "at all 13 sites"),
    ],
)
def test_every_kind_of_study_gives_a_report(settings, change, figures, phrase):
    results = results_of(run_study(make_study(**settings), change or fail("", None)))
    files = dict(results_folder.files(results, results.view(), formats=["svg"]))
    assert {f"figures/{name}.svg" for name in figures} <= set(files)
    assert phrase in b"".join(files["report.html"]).decode()
