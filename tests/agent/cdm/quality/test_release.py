import pytest

from ipev_agent.disclosure.gate import Gate
from ipev_agent.disclosure.quality import release_quality
from ipev_coordinator.results.answers.doubts import doubts
from ipev_coordinator.results.tables.quality import data_quality
from ipev_coordinator.results.tables.tables import Tables
from ipev_protocol.releases.quality import Flaw
from tests.coordinator.results.builder import make_study, run_study, verify


@pytest.mark.parametrize(
    ("k", "people", "band"),
    [
        (10, 0, None),
        (10, 11, None),
        (10, 20, None),
        (10, 21, 30),
        (10, 40, 30),
        (10, 41, 50),
        (20, 40, None),
        (20, 41, 60),
    ],
)
def test_a_flaw_is_listed_above_2k_in_bands_of_2k(k, people, band):
    expected = {Flaw.NO_SEX: band} if band else {}
    assert release_quality({Flaw.NO_SEX: people}, Gate(k)) == expected


def test_no_flaw_beside_the_attrition_proves_that_1_to_10_people_lack_it():
    gate, lacking = Gate(), {}
    for everyone in range(150):
        for flawed in range(everyone + 1):
            seen = gate.band(everyone), *release_quality({Flaw.NO_SEX: flawed}, gate).values()
            lacking.setdefault(seen, set()).add(everyone - flawed)
    assert not any(each <= set(range(1, 11)) for each in lacking.values())


def test_every_flaw_has_a_sentence_of_its_own():
    assert len({flaw.sentence for flaw in Flaw}) == len(Flaw)


def test_the_table_has_a_row_for_each_flaw_of_each_site():
    def change(step, body):
        if step.kind == "describe" and step.site == "south":
            body["quality"] = {"lost_drugs": 1230, "no_sex": 30}

    table = data_quality(verify(run_study(make_study(["north", "south"]), change)))
    assert table[["site", "flaw", "people"]].to_numpy().tolist() == [
        ["south", "lost_drugs", 1230],
        ["south", "no_sex", 30],
    ]
    assert "of the site's drugs" in table["meaning"][0]


def results_with(quality, everyone=895):
    def change(step, body):
        if step.kind == "describe":
            body |= {"quality": quality, "inclusion": [everyone]}
            body["attrition"] = [each | {"patients": 805} for each in body["attrition"]]

    return Tables(verify(run_study(make_study(["north"]), change)))


@pytest.mark.parametrize(("everyone", "people"), [(885, 885), (895, 895), (905, 890)])
def test_a_flaw_in_everyones_band_is_shown_as_everyones(everyone, people):
    (row,) = results_with({"lost_drugs": 890}, everyone).data_quality.itertuples()
    assert (row.people, row.of_people) == (people, everyone)


@pytest.mark.parametrize("flaw", ["no_period", "stray_records", "stray_deaths"])
@pytest.mark.parametrize("is_many", [False, True])
def test_a_flaw_of_the_whole_site_has_no_share_and_warns_if_the_site_finds_it_large(flaw, is_many):
    results = results_with({flaw: 2010} | ({"many_missed": 2010} if is_many else {}))
    assert set(results.data_quality["people"]) == {2010}
    assert results.data_quality["of_people"].isna().all()
    assert sum("for many people" in line for line in doubts(results, results.view())) == is_many
