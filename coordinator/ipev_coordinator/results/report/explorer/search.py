"""The features that the page can search, with the sites that proposed and that use each."""

from collections import defaultdict
from typing import Any

import pandas as pd

from ipev_coordinator.results.tables import features
from ipev_coordinator.results.tables.labels import design_label, problem_label
from ipev_coordinator.results.tables.tables import Tables
from ipev_protocol.planning.model_key import Origin
from ipev_protocol.study.definition import AGE_SEX_SET, ALL_SITES
from ipev_protocol.study.problems import Problem


def searchable(results: Tables) -> dict[str, Any]:
    """A list for each problem, and for each split where sites propose features for each."""
    study, selects = results.study, results.study.selects_features
    lists: dict[Any, dict[Any, list[str]]] = defaultdict(dict)
    for row in results.features.itertuples():
        split = (row.design, row.repeat) if selects else ()
        users = row.model_sites.split()
        users = ", ".join("the network" if each == ALL_SITES else each for each in users)
        held = (name for name in ("union", "intersect") if _is_true(getattr(row, name)))
        proposed = [
            *(it.replace(" ", ", ") for it in (row.chi_square_sites, row.pnf_sites)),
            ", ".join(held),
        ]
        line = [row.name, str(row.feature_id), *proposed * selects, users]
        lists[Problem.of(row), *split][row.kind, row.feature_id] = line
    splits = [(design.name, repeat) for design, repeat in study.splits] if selects else [()]
    for key, model in features.models(results.network).items():
        if key.origin is Origin.IMPORTED or key.feature_set == AGE_SEX_SET:
            user = key.model if key.origin is Origin.IMPORTED else "the baseline"
            for feature, name in features.predictor_names(results.network, key, model).items():
                for split in splits:
                    blank = [name, str(feature), *[""] * 3 * selects, ""]
                    line = lists[Problem.of(key), *split].setdefault(("covariate", feature), blank)
                    line[-1] = ", ".join(dict.fromkeys(filter(None, [*line[-1].split(", "), user])))
    proposers = ["Proposed by chi-square at", "Proposed by PNF at", "In supersets"]
    return {
        "header": ["Feature", "Id", *proposers * selects, "Used by"],
        "lists": [
            {
                "choice": vars(problem)
                | dict(zip(("design", "repeat"), map(str, split), strict=False)),
                "caption": problem_label(study, problem)
                + (f" · {design_label(split[0])}, repeat {split[1]}" if len(splits) > 1 else "")
                + f" · “Used by” covers any {'design, ' * (not selects)}learner and feature set",
                "lines": sorted(lines.values(), key=_most_wanted),
            }
            for (problem, *split), lines in lists.items()
        ],
    }


def _is_true(value: Any) -> bool:
    return bool(pd.notna(value) and value)


def _most_wanted(line: list[str]) -> tuple[int, str]:
    return -sum(text.count(",") + 1 for text in line[2:] if text), line[0]
