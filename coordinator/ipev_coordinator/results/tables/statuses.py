"""Why a cell has no numbers, or why its numbers need care."""

from typing import Literal, NamedTuple

from ipev_protocol.errors import Code
from ipev_protocol.planning.plan import Step

Look = Literal["ok", "withheld", "failed", "pending", "none"]

# The share of a model's weight on features that a site never records, from which it is flagged.
LARGE_UNRECORDED_WEIGHT = 0.2


class Status(NamedTuple):
    look: Look
    short: str
    reason: str


STATUSES: dict[str, Status] = {
    "ok": Status("ok", "ok", ""),
    "intercept_only": Status(
        "ok", "no predictors", "The model kept no predictor, so it gives everyone the same risk."
    ),
    "pending": Status("pending", "pending", "The result has not arrived yet."),
    "not_estimable": Status("none", "no fit", "This cannot be estimated from these predictions."),
    "not_released": Status("withheld", "withheld", "The site's release leaves this group out."),
    "not_planned": Status("none", "n/a", "The study plans no such result."),
    Code.TOO_FEW_PATIENTS: Status(
        "withheld",
        "too few",
        "Withheld. Too few people have or lack the outcome, or the group is too like another.",
    ),
    Code.DECLINED: Status("withheld", "declined", "The site declined the study."),
    Code.POLICY_REFUSED: Status("withheld", "refused", "The site's policy does not allow this."),
    Code.EMPTY_FEATURE_SET: Status("none", "no features", "The feature set is empty."),
    Code.INVALID_MODEL: Status("failed", "bad model", "The site refused the model as invalid."),
    Code.DATA_CHANGED: Status("failed", "new data", "The site's data changed during the study."),
    Code.CDM_UNREACHABLE: Status("failed", "no CDM", "The site could not reach its database."),
    Code.CDM_INVALID: Status("failed", "bad CDM", "The site's database failed its checks."),
    Code.QUERY_FAILED: Status("failed", "failed", "A query failed at the site."),
    Code.NOT_CONVERGED: Status("failed", "diverged", "The fit did not converge."),
    Code.LEARNER_FAILED: Status("failed", "failed", "The learner failed at the site."),
    Code.OUT_OF_MEMORY: Status("failed", "memory", "The site ran out of memory."),
    Code.AGENT_CRASHED: Status("failed", "crashed", "The site's agent stopped unexpectedly."),
    Code.INTERNAL_ERROR: Status("failed", "failed", "The site's agent met an internal error."),
}


def step_status(step: Step) -> tuple[str, str | None]:
    """A step's status, and the sites where it failed or for which it waits."""
    if step.code:
        return step.code.value, step.cause
    if step.state == "done":
        return "ok", None
    return "pending", " ".join(step.waiting_for) or step.site
