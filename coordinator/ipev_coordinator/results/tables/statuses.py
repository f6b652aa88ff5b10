"""Why a cell has no numbers, or why its numbers need care."""

from typing import Literal, NamedTuple

from ipev_protocol.errors import Code
from ipev_protocol.releases.follow_up import TOO_FEW_FOLLOWED
from ipev_protocol.study.features import AGE

Look = Literal["ok", "withheld", "failed", "pending", "none"]

# The share of a model's weight on features that a site never records, from which it is flagged.
LARGE_UNRECORDED_WEIGHT = 0.2


class Status(NamedTuple):
    look: Look
    short: str
    reason: str
    mark: str = ""


STATUSES: dict[str, Status] = {
    "ok": Status("ok", "ok", ""),
    "intercept_only": Status(
        "ok",
        "no predictors",
        "The model kept no predictor, so it gives everyone the same risk.",
        "†",
    ),
    "age_only": Status("ok", "age only", "This baseline has age but not sex.", "§"),
    "sex_only": Status("ok", "sex only", "This baseline has sex but not age.", "¶"),
    "mixed_baselines": Status(
        "none", "mixed", "Not averaged, since some sites' baselines lack age or sex."
    ),
    "few_risks": Status(
        "withheld",
        "small cell",
        "Withheld. The scores of so small a model would show a count of only a few people.",
    ),
    "revealing": Status(
        "withheld",
        "revealing",
        "Withheld. Too few people set this group apart, or stand behind its models' risks.",
    ),
    "described_before": Status(
        "withheld",
        "too alike",
        "Withheld. Only a few people tell this from an earlier problem or version at the site.",
    ),
    TOO_FEW_FOLLOWED: Status(
        "withheld",
        "short follow-up",
        "Too few people are followed to the risk window's end for its risk to be known.",
    ),
    "all_or_none": Status("none", "all or none", "The score puts everyone on one side of it."),
    "pending": Status("pending", "pending", "The result has not arrived."),
    "not_estimable": Status("none", "no fit", "This cannot be estimated from these predictions."),
    "not_measured": Status("none", "not measured", "The study does not take this measure here."),
    "own_model": Status("none", "own model", "The model that the others in its column meet."),
    "not_recorded": Status(
        "none", "not recorded", "The site records race, or ethnicity, for nobody."
    ),
    "few_carriers": Status("withheld", "few or none", "Hidden. It may never be recorded here."),
    "not_released": Status("withheld", "withheld", "The site's release leaves this group out."),
    "not_planned": Status("none", "n/a", "The study plans no such result."),
    Code.TOO_FEW_PATIENTS: Status(
        "withheld", "too few", "Withheld. Too few people have or lack the outcome."
    ),
    Code.DECLINED: Status("withheld", "declined", "The site declined the study."),
    Code.POLICY_REFUSED: Status("withheld", "refused", "The site's policy does not allow this."),
    Code.EMPTY_FEATURE_SET: Status("none", "no features", "The feature set is empty."),
    Code.INVALID_MODEL: Status("failed", "bad model", "The site refused the model as invalid."),
    Code.DATA_CHANGED: Status("failed", "new data", "The site's data changed during the study."),
    Code.CDM_UNREACHABLE: Status("failed", "unreachable", "The site could not reach its database."),
    Code.CDM_INVALID: Status("failed", "failed checks", "The site's database failed its checks."),
    Code.QUERY_FAILED: Status("failed", "failed", "A query failed at the site."),
    Code.NOT_CONVERGED: Status("failed", "diverged", "The fit did not converge."),
    Code.SINGLES_OUT: Status(
        "withheld", "refused", "The site refused coefficients that would single out a person."
    ),
    Code.MASKS_FAILED: Status(
        "failed", "bad masks", "The masks of the network's fit did not cancel, so it has no model."
    ),
    Code.FIT_ABANDONED: Status(
        "failed",
        "abandoned",
        "The network's fit has too few sites left, or has had these cases too often.",
    ),
    Code.LEARNER_FAILED: Status("failed", "failed", "The learner failed at the site."),
    Code.OUT_OF_MEMORY: Status("failed", "memory", "The site ran out of memory."),
    Code.AGENT_CRASHED: Status("failed", "crashed", "The site's agent stopped unexpectedly."),
    Code.INTERNAL_ERROR: Status("failed", "failed", "The site's agent met an internal error."),
}
# Results of a model that has predictors.
MEASURED = ["ok", "age_only", "sex_only"]


def baseline_status(covariates: set[int]) -> str:
    if AGE in covariates:
        return "ok" if len(covariates) > 1 else "age_only"
    return "sex_only" if covariates else "intercept_only"
