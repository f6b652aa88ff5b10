"""What leaves a site, who sees it, and what risks remain. The manual uses the same words."""

from collections import Counter
from collections.abc import Iterator

from ipev_protocol.releases.follow_up import MARKS
from ipev_protocol.releases.kinds import KINDS
from ipev_protocol.study.definition import Study
from ipev_protocol.study.questions import hidden_up_to
from ipev_protocol.trust.signing import fingerprint

PROMISE = (
    "No patient row leaves. Counts of people leave only in bands of {floor}, and 0 to {floor} "
    "are hidden. Further rules guard against working out a count of 1 to {k} from one study's "
    "releases. They are audited, but they are not a proof."
)
RISKS = (
    "A large count can sometimes be worked out exactly, and many releases together might narrow "
    "a small one.",
    "Another study on nearly the same people, or a rerun on refreshed data, can show what changed.",
    "A model is not anonymous: with someone's record, one might tell that it was trained on them.",
    "A dishonest lead or site could build a model or cohort that asks about one person.",
)


def what_leaves(study: Study, steps: Counter[str], k: int) -> Iterator[str]:
    floor = hidden_up_to(k, study.divides_people)
    yield PROMISE.format(k=k, floor=floor)
    planned = (f"{steps[name]:,} × {kind.contents}" for name, kind in KINDS.items() if steps[name])
    yield f"Releases, at most: {'; '.join(planned)}."
    yield (
        f"Counts, where {floor + 1} to {2 * floor} people all read {3 * floor // 2}: those left "
        "after each rule, with and without the outcome, and by age group, sex and subgroup. Also "
        "the average and spread of age and of time on record."
    )
    if study.divides_people:
        yield f"  In a random part, like a test set, a count as low as {k + 1} can be shown."
    if study.table1:
        yield f"  Also people with {', '.join(study.table1)}."
    if study.measures_follow_up:
        yield (
            f"Follow-up, in bands of {2 * k}: how many have left the database, and how many have "
            f"died, by {len(MARKS)} points of the risk window. Also the first and last year in "
            f"which over {2 * k} entered, whether leaving differs by age or sex, and risks "
            "corrected for those who leave."
        )
    if study.reports_quality:
        yield (
            "Flaws of your CDM, such as unmapped drugs or impossible dates: a fixed code for each "
            f"that touches over {2 * k} of these patients, or of all yours if it keeps them out of "
            f"cohorts, with their number in bands of {2 * k}. One says whether those are over 5%."
        )
    if steps["propose"]:
        yield "Feature lists: the medical codes that predict an outcome here, with no counts."
    if steps["develop"]:
        yield (
            f"The models, rounded. Each code in one is held, and is lacked, by more than {k} "
            f"people with the outcome and more than {k} without. Fewer may share a combination of "
            "codes. Where a sex is rare, the baseline's term for it comes from banded counts."
        )
        if any(learner.name == "naive_bayes" for learner in study.models):
            yield "  A naive Bayes model holds a banded table of each of its codes by outcome."
        if any("trees" in learner.grid for learner in study.models):
            yield (
                f"  A tree model describes many groups of more than {2 * k} people, which can "
                "overlap in a few."
            )
    if steps["offer"]:
        yield from _rounds(k)
    if steps["develop"] or steps["validate"]:
        yield (
            "For each model: rounded scores of how well it predicts, and banded counts by level of "
            "risk, by age and sex, and for its 20 weightiest codes. Scores are withheld for a "
            "group that is too small, or too like another."
        )
        if study.thresholds:
            risks = ", ".join(f"{100 * each:g}%" for each in study.thresholds)
            yield f"  Also banded counts at or above these risks: {risks}."
    yield "Your vocabulary's version, and names of standard codes. Of an error, only a fixed code."


def _rounds(k: int) -> Iterator[str]:
    yield (
        "For the network's model: first an offer, with your banded number of outcomes and the "
        f"codes that more than {k} people with the outcome, and more than {k} without, hold and "
        f"lack. For a count or a measured value, it has a rounded range that all but {k} lie in. "
        "Then rounds. In each, the site with most outcomes sends a trial formula, and the "
        "others answer with a sum over their patients for each code that two sites offered."
    )
    yield (
        "  Your sums leave masked: alone they are random numbers. The site that sent the formula "
        "reads the total of all sites, and totals that each leave one site out. From those it can "
        f"estimate your counts, even of codes that few hold here, with an error of {3 * k // 10} "
        "people or more (one SD), which comes from added noise."
    )
    yield (
        "  Your agent refuses a formula that would single out a patient. If a site drops out, the "
        "rounds begin again with more noise, twice at most. Sites that collude could undo masks "
        "and noise."
    )


def who_sees(study: Study, steps: Counter[str], name: str, address: str) -> Iterator[str]:
    yield f"The lead and the operator of {address} see all of it. The lead may publish it."
    yield "They also learn your ipev release, your approval, a refusal by policy, and why you wait."
    if study.has_supersets and steps["propose"]:
        yield "Every site below receives your feature lists."
    if steps["develop"]:
        yield "Sites below that validate receive your models, with their scores and counts here."
    if steps["offer"]:
        yield "Every site below receives your offer, your masked sums and any trial formulas."
    yield "Every site below learns if you decline, or cannot describe a population."
    for other, entry in study.sites.items():
        roles = [*entry.roles, *["contribute"] * (other in study.contributors)]
        key = "this site" if other == name else fingerprint(entry.key or "")
        yield f"  {other}: {', '.join(roles) or 'no role'} ({key})"
