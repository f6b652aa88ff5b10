"""What a study found, in plain sentences that claim only what its intervals support."""

from functools import lru_cache
from typing import NamedTuple

from ipev_coordinator.results.answers.claims import Answer, Strip
from ipev_coordinator.results.answers.comparisons import designs_answer, feature_sets_answer
from ipev_coordinator.results.answers.feasibility import feasibility_answer
from ipev_coordinator.results.answers.model import model_answer
from ipev_coordinator.results.answers.network import network_answer
from ipev_coordinator.results.answers.overview import overview_answer
from ipev_coordinator.results.answers.periods import periods_answer, view_for_advice
from ipev_coordinator.results.tables.tables import Tables
from ipev_coordinator.results.tables.views import View


class Answers(NamedTuple):
    """`first` is the first screen, and `further` the rest."""

    first: list[Answer]
    further: list[Answer]

    @property
    def strips(self) -> list[Strip]:
        return [strip for answer in self.first for strip in answer.strips]


@lru_cache(maxsize=1)
def answers(results: Tables, view: View) -> Answers:
    """The study's own question leads, and the featured model follows. Page and picture both ask."""
    if results.study.only_counts:
        return Answers([feasibility_answer(results)], [])
    kinds = (designs_answer, feature_sets_answer, network_answer, periods_answer)
    own = [answer for kind in kinds if (answer := kind(results, view))]
    model = model_answer(results, view_for_advice(results, view))
    overview = overview_answer(results, view)
    # Designs are compared over all the problems, and periods that are targets are the problems.
    over_periods = len(results.study.problems) == len(results.study.periods) > 1 and own
    if overview and not (results.study.compare_designs or over_periods):
        return Answers([overview], [*own, model])
    return Answers([*own[:1], model], own[1:])
