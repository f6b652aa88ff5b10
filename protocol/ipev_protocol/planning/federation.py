"""The rounds in which the sites fit one problem's models together.

In each round the steering sites release trial coefficients, and then the others their shares.
A phase ends only when every site in it has answered or failed. So all agree on who is left,
in whatever order they hear of it.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ipev_protocol.document import digest_of
from ipev_protocol.errors import Code
from ipev_protocol.planning.model_key import ModelKey
from ipev_protocol.planning.step import Round, Step, StepAt, Sum, successes
from ipev_protocol.study.definition import ALL_SITES, OTHER_SITES
from ipev_protocol.study.learners import FEWEST_FEDERATED_SITES

MOST_RESTARTS = 2
# These judge the fit, and not its steering site.
_VERDICTS = (Code.NOT_CONVERGED, Code.EMPTY_FEATURE_SET)


def member_sets(sites: Sequence[str]) -> dict[str | None, tuple[str, ...]]:
    """The sites of each sum, by the one that it leaves out."""
    left_out = [None, *(sites if len(sites) > FEWEST_FEDERATED_SITES else ())]
    return {without: tuple(site for site in sites if site != without) for without in left_out}


class Federation:
    """`work(kind, settings, model, earlier=steps, round=at)` plans work that waits for others.

    `models` has the steps that give each model, by feature set and by the site left out.
    """

    def __init__(
        self,
        work: Callable[..., StepAt],
        offers: Sequence[Step],
        proposals: Sequence[Step],
        keys: Sequence[ModelKey],
        rounds: int,
        population: str,
    ) -> None:
        self._work, self._keys, self._rounds = work, keys, rounds
        self._offers, self._proposals, self._population = offers, proposals, population
        self._phases: list[tuple[list[str], StepAt]] = []
        self.models: dict[tuple[str, str | None], Step] = {}
        self.members = [offer.site for offer in offers if not offer.code]
        lost = [offer for offer in offers if offer.code]
        for _ in range(1 + MOST_RESTARTS):
            if len(self.members) < FEWEST_FEDERATED_SITES:
                break
            if not (failed := self._attempt()):
                return
            lost += failed
            # Whose mask is wrong cannot be told, so there is nobody to go on without.
            if any(step.code is Code.MASKS_FAILED for step in failed):
                self._end(Code.MASKS_FAILED, failed)
                return
            self.members = [site for site in self.members if site not in {it.site for it in failed}]
        self._end(Code.FIT_ABANDONED, lost)

    def steps(self, site: str) -> list[Step]:
        """Made only when asked for, since one site's plan needs no other's future rounds."""
        later = (step_at(site) for sites, step_at in self._phases if site in sites)
        return [*(offer for offer in self._offers if offer.site == site), *later]

    def _attempt(self) -> list[Step]:
        """Plan every round for the present members, up to the steps that cost a restart."""
        offers, proposals = (
            [step for step in steps if step.site in self.members]
            for steps in (self._offers, self._proposals)
        )
        size = {step.site: step.receipt.events if step.receipt else 0 for step in offers}
        sums = tuple(
            Sum(without, members, max(members, key=size.__getitem__))
            for without, members in member_sets(self.members).items()
        )
        # Until every offer is in, any site may turn out to have either part.
        is_elected = not any(step.is_open for step in offers)
        steering = {it.steerer for it in sums}
        sharing = {site for it in sums for site in it.members if site != it.steerer}
        at = Round(0, self._rounds, sums, self._population, successes(offers), successes(proposals))
        settings = digest_of(self._rounds, [key.feature_set for key in self._keys], self.members)
        earlier = [*offers, *proposals]
        is_waiting = any(step.is_open for step in earlier)
        for number in range(1, self._rounds + 1):
            at = at._replace(number=number)
            for kind, sites in (("steer", steering), ("share", sharing)):
                taking = [site for site in self.members if site in sites or not is_elected]
                step_at = self._add(taking, kind, settings, None, earlier=earlier, round=at)
                if is_waiting:
                    continue
                earlier = list(map(step_at, taking))
                is_waiting = any(step.is_open for step in earlier)
                if not is_waiting and (failed := [step for step in earlier if step.code]):
                    return failed
                if kind == "steer":
                    at = at._replace(steerings=(*at.steerings, successes(earlier)))
                else:
                    at = at._replace(shares=(*at.shares, successes(earlier)))
        for key in self._keys:
            for it in sums:
                model = replace(key, developed_at=OTHER_SITES if it.without else ALL_SITES)
                own = digest_of(settings, key.feature_set, it.without)
                taking = [it.steerer] if is_elected else list(it.members)
                last = at._replace(without=it.without)
                step_at = self._add(taking, "conclude", own, model, earlier=earlier, round=last)
                self.models[key.feature_set, it.without] = step_at(taking[-1])
        whole = [self.models[key.feature_set, None] for key in self._keys]
        is_over = not (is_waiting or any(step.is_open for step in self.models.values()))
        if is_over and all(step.code not in (None, *_VERDICTS) for step in whole):
            self.models.clear()
            return whole
        return []

    def _add(self, sites: list[str], *work: Any, **needs: Any) -> StepAt:
        self._phases.append((sites, step_at := self._work(*work, **needs)))
        return step_at

    def _end(self, code: Code, lost: Sequence[Step]) -> None:
        """No site takes these steps. They tell those who would validate why there is no model."""
        self.members = [offer.site for offer in self._offers]
        cause = " ".join(dict.fromkeys(step.site for step in lost)) or "the lead"
        ended = replace(self._work("conclude", "")(""), state="blocked", code=code)
        for key in self._keys:
            for without in member_sets(self.members):
                self.models[key.feature_set, without] = replace(ended, cause=cause)
