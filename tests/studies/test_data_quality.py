"""A site that has lost records says so, and the report shows it beside the results."""

import pandas as pd

import ipev
from tests.agent.tiny_cdm import FIRST_PERSON, PREDICTORS
from tests.studies.tiny_study import tiny_network


def change(folder, table, edit):
    rows = pd.read_parquet(folder / f"{table}.parquet")
    edit(rows)
    rows.to_parquet(folder / f"{table}.parquet")


def test_flaws_leave_as_codes_with_wide_bands_and_a_rare_one_does_not_leave(tmp_path):
    study, sites = tiny_network(tmp_path, names="abc")

    def unmap(rows):
        rows.loc[rows["condition_concept_id"].isin(PREDICTORS[4:]), "condition_concept_id"] = 0

    def disown(rows):
        rows.loc[rows["person_id"] < FIRST_PERSON + 65, "person_id"] *= -1

    def spoil(rows):
        rows.loc[rows["person_id"] < FIRST_PERSON + 45, "year_of_birth"] = 0
        rows.loc[rows["person_id"] < FIRST_PERSON + 20, "gender_concept_id"] = 0

    change(sites["c"], "observation_period", disown)
    change(sites["b"], "condition_occurrence", unmap)
    change(sites["b"], "person", spoil)

    flaws = ipev.run(study, sites, tmp_path / "out").data_quality
    assert flaws[["site", "flaw", "people"]].to_numpy().tolist() == [
        ["b", "no_birth_year", 50],
        ["b", "lost_conditions", 895],
        ["c", "no_period", 70],
        ["c", "many_missed", 70],
    ]
    report = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert "At b, for many people: Over a tenth of the site&#39;s conditions" in report
    assert "895 (all, within a band)" in report and "70 in the whole site" in report
    assert "At c, for many people: Over a twentieth of the site&#39;s people lack an" in report
    assert ">a</th><td>No flaw was reported.</td>" in report
