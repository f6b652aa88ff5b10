"""What a site's code means to the study lead, and what can be done about it."""

from typing import NamedTuple

from ipev_protocol.errors import Code


class Explanation(NamedTuple):
    """`ask` is what to ask of the site. `change` is what the lead can do alone."""

    meaning: str
    ask: str = ""
    change: str = ""


_READ_THE_LOG = "Ask what the agent's log says, and have that mended."
_MORE_MEMORY = "Ask for more memory for the agent, or post a version with a `sample`."
_NEW_NAME = "Only a study with a new name can fill these steps."

CODES = {
    Code.TOO_FEW_PATIENTS: Explanation(
        "Too few people stand behind the result, or set it apart from an earlier one, so the site "
        "withholds it. It is never tried again."
    ),
    Code.EMPTY_FEATURE_SET: Explanation("No feature of the set is usable at the site."),
    Code.DECLINED: Explanation(
        "The site's steward rejected the study, or kept a release back.",
        ask="Ask the steward what would make it acceptable.",
    ),
    Code.POLICY_REFUSED: Explanation(
        "The site's steward rejected a study that is against the site's policy.",
        ask="Ask the steward which limit the study exceeds.",
    ),
    Code.INVALID_MODEL: Explanation(
        "Another site's model uses features that the study does not define.", _READ_THE_LOG
    ),
    Code.DATA_CHANGED: Explanation(
        "The site's database was refreshed after it extracted its rows.", change=_NEW_NAME
    ),
    Code.CDM_UNREACHABLE: Explanation("The agent could not reach its database.", _READ_THE_LOG),
    Code.CDM_INVALID: Explanation(
        "A table, column or value of the site's database is missing or unreadable.",
        ask="Ask them to run `ipev cdm check`, and to mend what it finds.",
    ),
    Code.QUERY_FAILED: Explanation("The site's database refused a query.", _READ_THE_LOG),
    Code.NOT_CONVERGED: Explanation(
        "The LASSO did not reach its optimum.",
        change="For the network's model, post more `rounds`. Otherwise report it as a bug.",
    ),
    Code.SINGLES_OUT: Explanation(
        "Trial coefficients of the network's fit would isolate a person, so the site left the fit."
    ),
    Code.MASKS_FAILED: Explanation(
        "The masked sums of the network's fit did not add up.",
        change="Find the faulty site, and post a version that leaves it out of `contributors`.",
    ),
    Code.FIT_ABANDONED: Explanation(
        "The network's fit has too few sites left, or has begun too often on these people.",
        change=_NEW_NAME,
    ),
    Code.LEARNER_FAILED: Explanation("A learner raised an error.", _READ_THE_LOG),
    Code.OUT_OF_MEMORY: Explanation("The agent ran out of memory.", _MORE_MEMORY),
    Code.AGENT_CRASHED: Explanation(
        "The agent died three times in the step, often for lack of memory.", _MORE_MEMORY
    ),
    Code.INTERNAL_ERROR: Explanation(
        "The agent met a bug in ipev.", ask="Ask them to report it, with the agent's log."
    ),
}
