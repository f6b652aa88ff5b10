import json
import re

import pytest

from ipev.formats.study_file import read_study
from ipev_protocol.errors import IpevError
from ipev_protocol.releases.opening import open_study
from ipev_protocol.trust.signing import sign
from tests.protocol.builders import key_of, study, write_study

START = "name: trial\ntarget: target.json\noutcomes:\n  event: event.json\n"
CLEAN = START + (
    "population:\n  risk_window: [1, 90]\n  min_days_at_risk: 13\n"
    "models: [lasso, {xgboost: {depth: [3]}}]\nfeature_sets: [local, union]\n"
    "design: {test: 0.2, folds: 5}\nsites: {a: {}, b: {roles: [validate]}}\n"
)


@pytest.mark.parametrize(
    "typed",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(" ", "\N{NO-BREAK SPACE}"),
        "# A title\n\n---\n" + CLEAN + "\n\n",
        CLEAN.replace("population:", "Population:").replace("risk_window", "Risk-Window"),
        CLEAN.replace("lasso", "LASSO").replace("[local, union]", "Local, Union"),
        CLEAN.replace("13", "013").replace("0.2", "2e-1").replace("[3]", "3"),
        CLEAN.replace("{test: 0.2, folds: 5}", "cv5_test"),
        CLEAN.replace("a: {}", "a: ").replace("[validate]", "Validate"),
        CLEAN.replace("target.json", ".\\target.json"),
        CLEAN + "subgroups:\nparsimonious: no\nleave_one_out: false\n",
    ],
)
def test_a_study_as_people_type_it_equals_the_clean_one(tmp_path, typed):
    clean = read_study(write_study(tmp_path, CLEAN))
    assert clean.population.min_days_at_risk == 13
    assert read_study(write_study(tmp_path, typed)) == clean


@pytest.mark.parametrize(
    ("addition", "message"),
    [
        ("population:\n  washot_days: 3", "line 6: population.washot_days: .*Write washout_days"),
        ("modles: [lasso]", "line 5: modles: not a setting. Write models"),
        ("models: [lassoo]", "line 5: models.0: 'lassoo' is not a learner. Use lasso"),
        ("models: [{xgboost: {depth: [99]}}]", "line 5: .*depth of xgboost takes whole numbers"),
        ("seed: soon", "line 5: seed: .*integer.*'soon'"),
        ("seed: 1\nSeed: 2", "line 6: Seed: given twice"),
        ("name: again", "line 5: name: given twice"),
        ("design: none", "line 5: design: .*clearly optimistic"),
        ("design: {test: 0, folds: 0}", "line 5: design: .*only within compare_designs"),
        ("design: {test: 25, folds: 3}", "line 5: design.test: .*0.5"),
        ("design: cv5\nfeature_sets: [union]", "line 6: feature_sets: .*would leak"),
        ("design: cv5\ncompare_designs: true", "line 6: compare_designs: .*Remove design"),
        ("compare_designs: {repeats: 11}", "line 5: compare_designs.repeats: .*10"),
        ("subgroups: {old: absent.json}", "line 5: subgroups.old: .*absent.json"),
        ("subgroups: {target: frail.json}", "line 5: subgroups: the name 'target' is already"),
        ("subgroups: {very old: frail.json}", "line 5: subgroups.very old: a name is"),
        ("features: {long_term_start_days: 365}", "line 5: features: .*write -365"),
        ("features: standard", "line 5: features: .*one of default"),
        ("features: {analyses: [Hfrs]}", "line 5: features.analyses: .*Hfrs"),
        ("k: 5", "line 5: k: .*10"),
        ("sites: [a]\ncontributors: [b]", "line 6: contributors: 'b' is not under sites"),
        ("expires: 01/02/2030", "line 5: expires: write the date as year-month-day"),
        ('title: "a\\e[2Jb"', "line 5: title: holds characters"),
        ("title: a\N{RIGHT-TO-LEFT OVERRIDE}b", "line 5: title: holds characters"),
        ("title: a\N{RIGHT-TO-LEFT ISOLATE}b", "line 5: title: holds characters"),
        ("title: a\N{ZERO WIDTH SPACE}b", "line 5: title: holds characters"),
        ("title: a: b", "line 5: not valid YAML"),
        ("seed: &s 1\nsample: *s", "line 6: sample: aliases"),
        ("seed: " + "[" * 20 + "]" * 20, "line 5: seed.0: nested over"),
        ("seed: " + "[" * 5000, "line 5: .*nest"),
        ("models: [" + "a," * 1_000_000 + "]", "line 5: models: over 200,000 values"),
        ("contributors: [" + "a," * 100_000 + "]", "line 5: contributors: .*at most 500"),
        ("---\nseed: 1", "several documents"),
        ("#" * 3_000_000, "over 2 MiB"),
    ],
    ids=lambda text: text[:30],
)
def test_a_mistake_names_the_file_the_key_and_the_fix(tmp_path, addition, message):
    path = write_study(tmp_path, f"{START}{addition}\n")
    with pytest.raises(IpevError, match=f"{re.escape(str(path))}.*{message}"):
        read_study(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "holds no settings"),
        (b"name: caf\xe9", "Save it as UTF-8"),
        (b"name: x", "target: missing"),
    ],
)
def test_a_file_that_is_no_study_says_so(tmp_path, content, message):
    (tmp_path / "study.yaml").write_bytes(content)
    with pytest.raises(IpevError, match=message):
        read_study(tmp_path / "study.yaml")


def test_features_may_be_a_feature_extraction_file(tmp_path):
    settings = {"DemographicsAge": True, "DrugEraLongTerm": True, "endDays": -1}
    (tmp_path / "covariates.json").write_text(json.dumps(settings))
    features = read_study(write_study(tmp_path, START + "features: covariates.json\n")).features
    assert (features.analyses, features.end_days) == (("DemographicsAge", "DrugEraLongTerm"), -1)


def test_the_signed_study_reads_back_unchanged(tmp_path):
    draft = read_study(write_study(tmp_path, CLEAN + "subgroups: {frail: frail.json}\n"))
    posted = study(**{key: getattr(draft, key) for key in draft.model_fields_set - {"sites"}})
    assert open_study(sign(posted, key_of("lead")), posted.lead) == posted


@pytest.mark.parametrize(
    ("name", "designs"), [("study", ["cv3_test"]), ("cross-site", ["cv5_test"])]
)
def test_the_gibleed_studies_read_unchanged(reference, name, designs):
    draft = read_study(reference.parent / "studies" / "gibleed" / f"{name}.yaml")
    assert [design.name for design, _ in draft.splits] == designs


def test_a_site_named_for_norway_keeps_its_name(tmp_path):
    path = write_study(tmp_path, CLEAN.split("sites:")[0] + "sites: [NO, SE]\ncontributors: [NO]")
    assert list(read_study(path).sites) == ["NO", "SE"]
    assert list(read_study(path).contributors) == ["NO"]


@pytest.mark.parametrize(
    "title", ["پیش\N{ZERO WIDTH NON-JOINER}بینی", "\N{WOMAN}\N{ZERO WIDTH JOINER}\N{MICROSCOPE}"]
)
def test_a_title_keeps_its_joiners(tmp_path, title):
    assert read_study(write_study(tmp_path, f"{START}title: {title}\n")).title == title
