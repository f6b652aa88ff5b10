"""The flaws that each site found in its CDM, among the people of each target."""

import pandas as pd

from ipev_coordinator.results.tables.network import Network
from ipev_protocol.releases.kinds import Summary
from ipev_protocol.releases.quality import OF_THE_SITE
from ipev_protocol.study.cohorts import Subset


def data_quality(network: Network) -> pd.DataFrame:
    """`people` is a band of 2k, out of the target's `of_people`, which is banded as all counts are.

    Where the bands cannot tell the flawed from everyone, the two are equal. A flaw that is counted
    over the whole site has no `of_people`.
    """
    records = {}
    for step, summary in network.finished("describe", Summary):
        target, k = network.study.named_targets[step.problem.target], network.floors[step.site]
        # A whole cohort is examined before anyone is left out for a flaw.
        is_part = network.study.sample or isinstance(target, Subset)
        counts = [each.patients for each in summary.attrition[:1]] if is_part else summary.inclusion
        everyone = counts[-1] if counts else None
        for flaw, people in summary.quality.items():
            of = None if flaw in OF_THE_SITE else everyone
            shown = of if of and of <= people + k else people
            records[step.problem.target, step.site, flaw.value] = shown, of, flaw.sentence
    columns = ["target", "site", "flaw", "people", "of_people", "meaning"]
    table = pd.DataFrame([(*place, *found) for place, found in records.items()], columns=columns)
    return table.astype({"people": "Int64", "of_people": "Int64"})
