import csv
import io

import pytest

from ipev_coordinator.results.tables.exports import exports
from ipev_coordinator.results.tables.features import overlaps, proposals
from ipev_coordinator.results.tables.spreadsheets import as_csv
from ipev_protocol.errors import Code
from tests.coordinator.results.builder import PENDING, make_study, results_of, run_study

LISTS = {"north": ([1, 2, 3], [1, 4]), "south": ([1, 2], [1, 4]), "east": ([1, 5], [])}
NAMES = {1: "=cmd|' /C calc'!A0", 2: "-2+3", 3: "@SUM(A1)", 4: " +1", 5: 'Plain, "quoted"'}


def selected(east=None):
    def change(step, body):
        if step.kind == "propose":
            body["chi_square"], body["pnf"] = LISTS[step.site]
            body["names"] = NAMES
            return east if step.site == "east" else None
        return None

    study = make_study(feature_sets=["union"], selection={"by": "concept"})
    return results_of(run_study(study, change))


@pytest.fixture(scope="module")
def results():
    return selected()


def members(results, column):
    return results.features.loc[results.features[column], "feature_id"].tolist()


def test_features_say_who_proposed_them_and_which_sets_hold_them(results):
    table = results.features.set_index("feature_id")
    assert table.loc[2, ["chi_square_sites", "pnf_sites"]].tolist() == ["north south", ""]
    assert members(results, "union") == [1, 2, 3, 5]
    assert members(results, "intersect") == [1, 2, 4]
    assert members(results, "common_risk_factors") == [1]


def test_a_predictor_that_names_no_concept_is_listed_as_a_covariate():
    coded_result = 4194304000 + 5 * 1000 + 713

    def change(step, body):
        if step.kind == "develop" and step.model.feature_set == "union":
            body["model"]["coefficients"][coded_result] = 0.5

    study = make_study(["a"], feature_sets=["union"], selection={"by": "concept"})
    table = results_of(run_study(study, change)).features
    covariates = table.loc[table["kind"] == "covariate", ["feature_id", "model_sites"]]
    assert covariates.to_numpy().tolist() == [[coded_result, "a"]]


def test_a_site_whose_list_was_withheld_has_not_proposed():
    results = selected(east=Code.TOO_FEW_PATIENTS)
    assert results.sites["proposed"].tolist() == [True, True, False]
    assert not results.metrics.query("validated_at == 'east'")["proposed"].any()


def test_overlaps_count_each_feature_once(results):
    (lists,) = proposals(results.network).values()
    assert dict(overlaps(lists.by_site, "chi_square")) == {
        ("north", "south", "east"): 1,
        ("north", "south"): 1,
        ("north",): 1,
        ("east",): 1,
    }


def test_supersets_wait_for_silence_but_not_for_a_refusal():
    assert selected(east=PENDING).features["union"].isna().all()
    assert members(selected(east=Code.TOO_FEW_PATIENTS), "union") == [1, 2, 3]


def test_no_name_becomes_a_formula_in_a_spreadsheet(results):
    rows = csv.DictReader(io.StringIO(as_csv(results.features).decode()))
    names = [row["name"] for row in rows][:5]
    assert names == [*("'" + NAMES[concept] for concept in (1, 2, 3, 4)), NAMES[5]]


def test_the_network_average_waits_for_its_contributors_and_leaves_out_late_sites():
    study = make_study(leave_one_out="uniform", contributors=["north", "south"])
    name = "stroke.lasso.all.cv3_test.1.all_sites.json"
    network = results_of(run_study(study)).network
    own = {key.developed_at: each.model for key, each in network.developments.items()}
    assert exports(network)[name].model.members == (own["north"], own["south"])
    slow = run_study(study, lambda step, body: PENDING if step.site == "south" else None)
    assert name not in exports(results_of(slow).network)
