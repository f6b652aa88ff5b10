"""A design matrix shaped like claims data, for the LASSO benchmark and tests.

Prevalences fall from 90% to 0.1% as a power law, which gives about 200 covariates a row from
9,000 columns. Frail people have more of everything, codes gather in diseases, and many columns are
subsets of a commoner one, as a code is of its ancestor and a short window of a long one.
"""

import numpy as np
from scipy import sparse
from scipy.optimize import brentq
from scipy.special import expit

DISEASES = 250
CAUSES = 400


def claims_matrix(
    rows: int,
    columns: int = 9000,
    incidence: float = 0.016,
    *,
    counts: int = 0,
    duplicates: int = 0,
    seed: int = 0,
) -> tuple[sparse.csr_array, np.ndarray]:
    """Age and binary columns, in no order, and an outcome. Some can be counts, and some copies."""
    random = np.random.default_rng(seed)
    frailty = random.lognormal(-0.2, 0.6, rows)
    people = [
        np.arange(rows, dtype=np.int32),
        *_people_with_each_code(frailty, columns - 1, random),
    ]
    values = [np.ones(len(own), np.float32) for own in people]
    values[0] *= np.clip(random.normal(50 + 3 * frailty, 9), 18, 90).round() / 90
    for column in 1 + random.choice(columns // 3, counts, replace=False):
        values[column] *= random.geometric(0.4, len(people[column]))

    sizes = np.array([len(own) for own in people])
    score = 0.25 * frailty + 3 * values[0]
    causes = min(CAUSES, columns // 10)
    for column in random.choice(columns, causes, replace=False, p=sizes**0.7 / (sizes**0.7).sum()):
        score[people[column]] += random.laplace(0.02, 0.13) * np.log2(1 + values[column])
    intercept = brentq(lambda shift: expit(score + shift).mean() - incidence, -60, 60)
    y = random.random(rows) < expit(score + intercept)

    order = random.permutation(np.r_[:columns, random.choice(columns // 3, duplicates)])
    by_column = sparse.csc_array(
        (
            np.concatenate([values[column] for column in order]),
            np.concatenate([people[column] for column in order]),
            np.cumsum(np.r_[0, sizes[order]], dtype=np.int32),
        ),
        shape=(rows, len(order)),
    )
    return by_column.tocsr(), y


def _people_with_each_code(
    frailty: np.ndarray, codes: int, random: np.random.Generator
) -> list[np.ndarray]:
    rows = len(frailty)
    tickets = np.repeat(np.arange(rows, dtype=np.int32), np.ceil(10 * frailty).astype(int))
    disease_shares = np.geomspace(0.45, 0.01, DISEASES)
    diseases = [np.flatnonzero(random.random(rows) < share * frailty) for share in disease_shares]
    people: list[np.ndarray] = []
    for rank, prevalence in enumerate(0.9 * (1 + 45 * np.arange(codes) / codes) ** -1.78):
        size = prevalence * rows
        has_code = np.zeros(rows, bool)
        if rank > 20 and random.random() < 0.4:
            pool, wanted = people[int(rank * random.uniform(0.85, 1))], size
        else:
            pool = diseases[random.integers(max(1, (disease_shares > prevalence).sum()))]
            wanted = 0.55 * size
            has_code[random.choice(tickets, random.poisson(0.55 * size))] = True
        has_code[pool[random.random(len(pool)) * len(pool) < wanted]] = True
        people.append(np.flatnonzero(has_code).astype(np.int32))
    return people
