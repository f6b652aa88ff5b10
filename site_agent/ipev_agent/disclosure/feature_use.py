"""What a site may say about how a model's features show in its own records."""

from heapq import nlargest
from weakref import WeakKeyDictionary

import numpy as np

from ipev_agent.compiled import compiled
from ipev_agent.disclosure.gate import Gate
from ipev_agent.evaluation.feature_weights import weight_shares
from ipev_agent.rows.covariates import Covariates
from ipev_agent.rows.people import count_people
from ipev_protocol.releases.evaluations import MOST_CARRIERS, FeatureUse
from ipev_protocol.releases.values import significant
from ipev_protocol.study.models import LinearModel, Model

# Hundreds of models visit one matrix, which is read once for all of them.
_COLUMNS: WeakKeyDictionary[Covariates, tuple[np.ndarray, np.ndarray]] = WeakKeyDictionary()


def release_feature_use(
    model: Model, covariates: Covariates, person: np.ndarray, gate: Gate
) -> FeatureUse:
    """`person` gives the person of each row. A carrier has a value other than zero."""
    if covariates not in _COLUMNS:
        values = covariates.values
        _COLUMNS[covariates] = _carriers_and_means(
            values.indptr, values.indices, values.data, person, len(covariates.ids)
        )
    carriers, means = _COLUMNS[covariates]
    used = np.isin(covariates.ids, np.fromiter(model.covariate_ids, np.int64))
    recorded = np.flatnonzero(used & (carriers > gate.k))
    ids = covariates.ids[recorded].tolist()
    counts = dict(zip(ids, carriers[recorded].tolist(), strict=True))
    # Only recorded features' means are used, and coarsely, since the share would betray them.
    typical = {
        covariate: significant(mean, 1)
        for covariate, mean in zip(ids, means[recorded].tolist(), strict=True)
        if mean != 1
    }
    shares = weight_shares(model, typical)
    listed = MOST_CARRIERS if isinstance(model, LinearModel) else 0
    largest = nlargest(listed, sorted(shares), key=shares.__getitem__)
    unrecorded = sum(share for covariate, share in shares.items() if covariate not in counts)
    return FeatureUse(
        patients=gate.band(count_people(person)),
        carriers={covariate: gate.band(counts.get(covariate, 0)) for covariate in sorted(largest)},
        unrecorded_weight=significant(unrecorded, 2),
    )


@compiled()
def _carriers_and_means(
    indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, person: np.ndarray, columns: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each column, the people with a value other than zero, and the mean size of those."""
    carriers, rows = np.zeros(columns, np.int64), np.zeros(columns, np.int64)
    last_seen, means = np.zeros(columns, np.int64), np.zeros(columns)
    for row in range(len(person)):
        for entry in range(indptr[row], indptr[row + 1]):
            column = indices[entry]
            if data[entry] != 0:
                carriers[column] += rows[column] == 0 or last_seen[column] != person[row]
                last_seen[column] = person[row]
                rows[column] += 1
                means[column] += abs(data[entry])
    for column in range(columns):
        means[column] /= max(rows[column], 1)
    return carriers, means
