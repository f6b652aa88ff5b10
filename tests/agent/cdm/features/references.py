"""Compare with what FeatureExtraction gave, on any engine."""

import json

import pyarrow.parquet as pq

from ipev.formats.feature_settings import from_feature_extraction
from ipev_agent.cdm.features import extract_features

CASES = [
    f"{cdm}/{setting}"
    for cdm, settings in {
        "edge": "all default exclude hf hf_age_sex include include_descendants porpoise",
        "gibleed": "all default exclude_descendants hf hf_age_sex include",
        "synthea27nj": "all default exclude hf_age_sex include porpoise",
    }.items()
    for setting in settings.split()
]
UNSUPPORTED = {12: "CareSiteId", 926: "Hfrs"}
HASHED = {713, 714, 715, 716, 805, 806, 807, 808}


def read_settings(folder):
    stored = json.loads((folder / "settings.json").read_text(encoding="utf-8"))
    return from_feature_extraction(stored | dict.fromkeys(UNSUPPORTED.values(), False))


def read_values(path):
    rows = pq.read_table(path, columns=["row_id", "covariate_id", "value"]).to_pydict().values()
    return {(row, covariate): value for row, covariate, value in zip(*rows, strict=True)}


def as_values(covariates, row_ids):
    stored = covariates.values.tocoo()
    rows = [row_ids[row] for row in stored.row.tolist()]
    keys = zip(rows, covariates.ids[stored.col].tolist(), strict=True)
    values = dict(zip(keys, stored.data.tolist(), strict=True))
    assert len(values) == covariates.values.nnz
    return values


def without(values, analyses):
    return {key: value for key, value in values.items() if key[1] % 1000 not in analyses}


def assert_equals_reference(found, folder):
    """The stored hashed ids are rounded ones, unless the folder also has the truncated ones."""
    expected = without(read_values(folder / "covariates.parquet"), HASHED | set(UNSUPPORTED))
    truncated = folder / "value_as_concept_truncating_covariates.parquet"
    if truncated.exists():
        expected |= read_values(truncated)
    else:
        found = without(found, HASHED)
    extra, missing = found.items() - expected.items(), expected.items() - found.items()
    assert not extra and not missing, f"extra {sorted(extra)[:9]}, missing {sorted(missing)[:9]}"


def assert_case(cdm, reference, case):
    folder = reference / "features" / case
    index = pq.read_table(folder.parent / "cohort.parquet")
    covariates = extract_features(cdm, index, read_settings(folder))
    assert_equals_reference(as_values(covariates, index["row_id"].to_pylist()), folder)
    return covariates
