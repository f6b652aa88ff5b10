"""One problem's rows at a site: its population, its splits and the groups that are evaluated."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ipev_agent.disclosure.gate import Gate
from ipev_agent.disclosure.overlap import (
    Counts,
    counts_under_floor,
    have_nearly_the_same_cases,
    lent_rows,
    people_apart,
    twin_counts,
)
from ipev_agent.evaluation.groups import Group
from ipev_agent.rows.people import count_people
from ipev_agent.rows.splits import Split, split_people
from ipev_agent.steps.cases import Cases
from ipev_agent.steps.snapshot import Snapshot
from ipev_protocol.errors import Code, StepError
from ipev_protocol.releases.evaluations import Rows
from ipev_protocol.study.definition import Study
from ipev_protocol.study.designs import Design
from ipev_protocol.study.problems import Problem
from ipev_protocol.study.questions import TARGET


@dataclass(frozen=True)
class PlacedGroup:
    """`kept` picks the group from the population of `target`, and `positions` from its entries.

    A group that is too like another is withheld, and has `stand_in` counts.
    """

    group: Group
    target: str
    kept: np.ndarray
    positions: np.ndarray
    stand_in: Counts | None


class ProblemRows:
    """The same outcome's rows that have been described bind these.

    `earlier` holds this problem's in earlier versions, and `beside` other targets' and windows'.
    """

    def __init__(
        self,
        study: Study,
        problem: Problem,
        snapshot: Snapshot,
        gate: Gate,
        earlier: Sequence["ProblemRows"] = (),
        beside: Sequence["ProblemRows"] = (),
    ) -> None:
        self._study = study
        self._snapshot = snapshot
        self._gate = gate
        self._earlier, self._beside = earlier, beside
        self._settings = study.populations[problem.risk_window]
        self._cohorts = study.cohorts_scored(problem.target)
        self._outcome_rows = snapshot.cohort(study.outcomes[problem.outcome])
        self.target = self._cases(TARGET)
        self._divisions: dict[tuple[Design, int], list[PlacedGroup]] = {}
        self._splits: dict[tuple[Design, int], Split] = {}

    @cached_property
    def subgroups(self) -> dict[str, np.ndarray]:
        """Masks over the target's entries."""
        return {
            name: self._snapshot.subgroup(self._cohorts[TARGET], subgroup)
            for name, subgroup in self._study.subgroups.items()
        }

    @cached_property
    def _samples(self) -> dict[str, np.ndarray]:
        """Each subgroup's rows, as a mask over the target's population."""
        return {name: self.target.sample_of(members) for name, members in self.subgroups.items()}

    @cached_property
    def _validation_targets(self) -> dict[str, Cases]:
        return {name: self._cases(name) for name in self._study.validation_targets}

    def _cases(self, target: str) -> Cases:
        cohort = self._cohorts[target]
        entries = self._snapshot.entries(cohort)
        is_followed = self._settings.correct_drop_out or (
            target == TARGET and self._study.measures_follow_up
        )
        died = self._snapshot.deaths(cohort)[0] if is_followed else None
        settings = self._settings.among(cohort)
        return Cases(entries, self._outcome_rows, settings, died, self._gate, self._study.seed)

    @cached_property
    def whole(self) -> list[PlacedGroup]:
        """The target, each subgroup and each validation target, on all of their rows."""
        placed = self._within_target("all", np.ones(len(self.target.person), bool), [])
        for name, cases in self._validation_targets.items():
            placed.append(self._place(name, name, "all", np.ones(len(cases.person), bool), placed))
        return placed

    @property
    def corrected(self) -> Group:
        """The whole population, as it is corrected for drop-out or as it would be."""
        group = self.whole[0].group
        if self._settings.correct_drop_out:
            return group
        return replace(group, reweighting=self.target.would_be_reweighting(group))

    def split(self, design: Design, repeat: int) -> Split:
        if (design, repeat) not in self._splits:
            people, study = (self.target.person, self.target.outcome), self._study
            self._splits[design, repeat] = split_people(
                *people, design, study.seed, repeat, by_id=study.is_grid
            )
        return self._splits[design, repeat]

    def require_distinct(self, design: Design) -> None:
        """Two models whose training rows differ by a few people would describe those few."""
        k, people = self._gate.k, self._gate.lower_edge(count_people(self.target.person))
        studies = (rows._study for rows in (*self._earlier, self))
        splits = (
            each for study in studies if study.seed == self._study.seed for each in study.splits
        )
        shares = list(dict.fromkeys(each.set_aside for each, _ in splits))
        for earlier in shares[: shares.index(design.set_aside)]:
            # One design's training rows lie within the other's. Each class rounds by under one.
            if abs(earlier - design.set_aside) * people < k + 2:
                raise StepError(
                    Code.TOO_FEW_PATIENTS,
                    "Too few people tell these training rows from those of an earlier design. "
                    "Use a wider cohort, or test shares that are equal or further apart.",
                )

    def group(self, name: str, rows: Rows, design: Design | None, repeat: int) -> PlacedGroup:
        """`test` rows are of the people whom no model of the split was fitted or tuned on."""
        placed = self._divided(design, repeat) if design and rows != "all" else self.whole
        return next(each for each in placed if (each.group.name, each.group.rows) == (name, rows))

    def rest_of(self, placed: PlacedGroup, design: Design | None, repeat: int) -> np.ndarray | None:
        """For a subgroup, a mask of the target's other rows of the same kind."""
        if placed.group.name not in self._study.subgroups:
            return None
        members = self.subgroups[placed.group.name][self.target.population.rows]
        return self.group(TARGET, placed.group.rows, design, repeat).kept & ~members

    def _divided(self, design: Design, repeat: int) -> list[PlacedGroup]:
        """Steps come in order of split, so only the latest and its first repeat are kept."""
        if (design, repeat) not in self._divisions:
            division, kept = self._divide(design, repeat), {}
            if repeat > 1:
                first = kept[design, 1] = self._divided(design, 1)
                division = _counted_as(first, division)
            self._divisions = kept | {(design, repeat): division}
        return self._divisions[design, repeat]

    def _divide(self, design: Design, repeat: int) -> list[PlacedGroup]:
        target, split = self.target, self.split(design, repeat)
        held_out = self._within_target("test", split.test, self.whole) if design.test else []
        seen = target.person[~split.test]
        for name, cases in self._validation_targets.items():
            unseen = ~np.isin(cases.person, seen)
            held_out.append(self._place(name, name, "test", unseen, [*self.whole, *held_out]))
        earlier, trained = [*self.whole, *held_out], []
        if not design.test and design.folds:
            trained = self._within_target("cv", split.train, earlier, split.fold)
        elif not design.test or self._study.subgroups:
            trained = self._within_target("train", split.train, earlier)
        return [*held_out, *trained]

    def _within_target(
        self,
        rows: Rows,
        kept: np.ndarray,
        earlier: list[PlacedGroup],
        fold: np.ndarray | None = None,
    ) -> list[PlacedGroup]:
        left_out = self._left_out if kept.all() else {}
        placed = [self._place(TARGET, TARGET, rows, kept, earlier, fold, left_out.get(TARGET))]
        for name, members in self._samples.items():
            within, before = kept & members, [*earlier, *placed]
            placed.append(self._place(name, TARGET, rows, within, before, fold, left_out.get(name)))
        return placed

    def _place(
        self,
        name: str,
        target: str,
        rows: Rows,
        kept: np.ndarray,
        earlier: list[PlacedGroup],
        fold: np.ndarray | None = None,
        left_out: np.ndarray | None = None,
    ) -> PlacedGroup:
        cases = self.target if target == TARGET else self._validation_targets[target]
        group = replace(
            cases.group.part(kept), name=name, rows=rows, fold=None if fold is None else fold[kept]
        )
        if left_out is not None and len(left_out):
            has_outcome = np.isin(left_out, cases.population.rows[cases.outcome])
            counted = replace(cases.every_entry.part(left_out), outcome=has_outcome)
            group = replace(group, left_out=counted)
        if rows == "all":
            reweighting = cases.reweighting(group, self._members(name, left_out))
        else:
            reweighting = self.group(name, "all", None, 1).group.reweighting
        group = replace(group, reweighting=reweighting)
        stand_in = self._stand_in(group, earlier)
        return PlacedGroup(group, target, kept, cases.population.rows[kept], stand_in)

    def _members(self, name: str, left_out: np.ndarray | None) -> np.ndarray | None:
        """For a subgroup, a mask of the entries that are counted with it."""
        if name not in self.subgroups:
            return None
        members = self.subgroups[name].copy()
        members[[] if left_out is None else left_out] = True
        return members

    def _stand_in(self, group: Group, earlier: list[PlacedGroup]) -> Counts | None:
        rows = group.rows
        whole = {it.group.name: it for it in earlier if it.group.rows == "all"}.get(group.name)
        if counts := counts_under_floor(whole.group if whole else group, group, self._gate):
            return counts
        before = [each for version in self._earlier for each in version.whole if rows == "all"]
        released = [each.group for each in earlier if not each.stand_in]
        siblings = [each for each in released if each.rows == rows]
        others = [each for each in released if each.rows != rows]
        others += [each.group for each in before if not each.stand_in]
        if counts := twin_counts(group, siblings, others, self._gate):
            return counts
        if whole is None:
            return self._twin_beside(group)
        # A twin stays withheld in every part. Which parts happen to hold none of the few people
        # who set it apart would tell how few they are.
        return group.counts if whole.stand_in else None

    def _twin_beside(self, group: Group) -> Counts | None:
        """The counts of another problem's group with nearly the same cases, if there is one."""
        for rows in self._beside:
            for other in (each.group for each in rows.whole if not each.stand_in):
                if have_nearly_the_same_cases(group, other, self._gate):
                    is_same_window = rows._settings == self._settings
                    if not is_same_window or any(people_apart(group, other, self._gate)):
                        return other.counts
        return None

    @cached_property
    def _left_out(self) -> dict[str, np.ndarray]:
        """For the target and each subgroup, entries that are counted with it but in no metric."""
        few, entries = self.target.few_left_out, self.target.population.rows
        left_out = {name: few[members[few]] for name, members in self.subgroups.items()}
        for rows in (entries, entries[self.target.outcome]):
            parts = {name: members[rows] for name, members in self.subgroups.items()}
            lent = lent_rows(self.target.every_entry.person[rows], parts, self._gate)
            left_out = {name: np.union1d(own, rows[lent[name]]) for name, own in left_out.items()}
        return left_out | {TARGET: few}


def _counted_as(first: list[PlacedGroup], later: list[PlacedGroup]) -> list[PlacedGroup]:
    return [
        replace(
            placed,
            group=replace(placed.group, counted_as=counted.group),
            stand_in=counted.stand_in or (placed.stand_in and counted.group.counts),
        )
        for counted, placed in zip(first, later, strict=True)
    ]
