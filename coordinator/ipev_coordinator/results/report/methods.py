"""A methods section, written from the signed study."""

from collections.abc import Iterator
from operator import attrgetter

from ipev_coordinator.results.tables.fairness import families
from ipev_coordinator.results.tables.labels import LEARNERS, counted, design_label, listed
from ipev_coordinator.results.tables.statuses import LARGE_UNRECORDED_WEIGHT
from ipev_coordinator.results.tables.tables import Tables
from ipev_protocol.releases.follow_up import MARKS
from ipev_protocol.study.cohorts import narrowings
from ipev_protocol.study.covariate_names import covariate_name
from ipev_protocol.study.definition import Study
from ipev_protocol.study.designs import Design
from ipev_protocol.study.features import FeatureSettings
from ipev_protocol.study.leakage import day_zero_notes
from ipev_protocol.study.learners import FEDERATED, FEWEST_FEDERATED_SITES
from ipev_protocol.study.population import PopulationSettings
from ipev_protocol.study.questions import hidden_up_to
from ipev_protocol.versions import __version__

_ANCHORS = {"cohort_start": "the index date", "cohort_end": "the end of the cohort entry"}


def methods(results: Tables) -> dict[str, str]:
    """A paragraph under each heading that applies to the study."""
    study = results.study
    paragraphs = {
        "Data sources": _sources(results),
        "Participants": _participants(study),
        "Outcomes": _outcomes(study),
        "Follow-up": _follow_up(results),
        "Predictors": _predictors(study),
        "Feature selection": _selection(study),
        "Model development": _development(results),
        "Validation": _validation(study),
        "Statistical analysis": _statistics(study),
        "Disclosure control": _disclosure(results),
    }
    if study.only_counts:
        paragraphs = dict(list(paragraphs.items())[:4]) | {"Analysis": _counting(results)}
    return {heading: text for heading, each in paragraphs.items() if (text := " ".join(each))}


def definitions(study: Study) -> dict[str, list[str]]:
    return {
        f"{'Cohort' if cohort is study.target else role.capitalize()}: {name}": cohort.describe()
        for role, name, cohort in study.named_cohorts()
    }


def _sources(results: Tables) -> Iterator[str]:
    study = results.study
    yield (
        f"This retrospective cohort study ran at {counted(len(study.sites), 'site')} with data in "
        f"the OMOP Common Data Model: {listed(list(study.sites), 60)}."
    )
    measured = set(results.cells.loc[results.cells["auroc"].notna(), "validated_at"])
    silent = [site for site in study.sites if site not in measured]
    if silent and not study.only_counts:
        yield f"No model's performance was released by {listed(silent, 60)}."
    if simulated := results.simulated_sites:
        yield f"The data of {listed(simulated)} are simulated."
    yield (
        f"Each site was given the same signed protocol (version {study.version}) and returned only "
        f"models and aggregates. This report was made with ipev {__version__}."
    )


def _participants(study: Study) -> Iterator[str]:
    if len(study.targets) > 1:
        yield f"There were {len(study.targets)} targets: {listed(list(study.targets), 30)}."
    yield "People entered a target cohort, defined below, on their index date."
    by_rules: dict[str, list[str]] = {}
    for name, population in study.populations.items():
        by_rules.setdefault(" ".join(_rules(population)), []).append(name)
    for rules, names in by_rules.items():
        yield f"For {listed(names, 20)}: " * (len(by_rules) > 1) + rules
    if study.sample:
        yield f"Each site drew a random sample of at most {study.sample:,} people."
    elif not any(it.sample for each in study.named_targets.values() for it in narrowings(each)):
        yield "Everyone eligible was included, so no sample size was calculated in advance."


def _rules(population: PopulationSettings) -> Iterator[str]:
    first, last = population.study_start_date, population.study_end_date
    if first or last:
        start, end = first or "the start of the data", last or "the end of the data"
        yield f"Index dates ran from {start} to {end}."
    else:
        yield "Only that definition limited the index dates."
    if population.first_exposure_only:
        yield "Only each person's first entry was used."
    if population.washout_days:
        yield f"Entries needed {population.washout_days} days of prior observation."
    if population.remove_prior_outcome:
        days = population.prior_outcome_lookback_days
        when = "at any time" if days >= 99_999 else f"in the {days} days"
        yield f"Entries with the outcome {when} before the time at risk were excluded."
    if population.require_time_at_risk and not population.correct_drop_out:
        unless = ", unless they had the outcome" if population.keep_all_outcomes else ""
        days = population.min_days_at_risk
        yield f"Entries with under {days} days at risk were excluded{unless}."


def _outcomes(study: Study) -> Iterator[str]:
    windows = []
    for name, population in study.populations.items():
        start, end = population.risk_window
        windows.append(
            f"from day {start} after {_ANCHORS[population.start_anchor]} to day {end} after "
            f"{_ANCHORS[population.end_anchor]}"
            + " or the end of the cohort entry, if earlier" * population.restrict_to_cohort_end
            + f" ({name})" * bool(study.risk_windows)
        )
    yield (
        f"The study {'counted' if study.only_counts else 'predicted'} "
        f"{counted(len(study.outcomes), 'outcome')} ({listed(list(study.outcomes), 30)}), "
        f"{listed(windows, 20)}, both included."
    )
    if study.is_grid:
        every = "not every" if study.only or study.leave_out else "every"
        yield (
            f"There were {counted(len(study.problems), 'problem')}: {every} combination of a "
            "target, an outcome and a risk window."
        )
    yield "Outcomes were found by the same computable definition at every site."


def _follow_up(results: Tables) -> Iterator[str]:
    study = results.study
    windows = [name for name, each in study.populations.items() if each.correct_drop_out]
    if len(windows) < len(study.populations):
        yield (
            f"{'Other than in ' + listed(windows, 20) + ', results' if windows else 'Results'} "
            "were not corrected for people who left the database."
        )
    if not study.measures_follow_up:
        return
    yield (
        "Each site estimated the risk by Aalen and Johansen's method, with death as a competing "
        f"event, from banded running totals at {len(MARKS)} points of the risk window. This "
        "assumes that leaving says nothing about a person's risk."
    )
    if windows:
        yield (
            "Entries were kept if they were followed to the outcome, death or the window's end. "
            "Where bands showed that people left, deaths were sampled at the rate at which others "
            "stayed to the end, and entries without the outcome were weighted to give the "
            "estimated risk. Each site and group had one weight, in every fit and measure. This "
            "also assumes that leaving is unrelated to the predictors, and that early and late "
            "cases are alike."
        )
    if lacking := [*results.risks.loc[~results.risks["records_deaths"], "site"].unique()]:
        yield f"At {listed(lacking, 60)}, no deaths were recorded, so they counted as leaving."


def _candidates(features: FeatureSettings) -> Iterator[str]:
    for block in filter(attrgetter("analyses"), features.blocks):
        yield (
            f"{'Candidate' if block is features else 'Further'} predictors followed "
            f"{len(block.analyses)} analyses of OHDSI's FeatureExtraction "
            f"({', '.join(block.analyses)}). The long, medium and short windows began on days "
            f"{block.long_term_start_days}, {block.medium_term_start_days} and "
            f"{block.short_term_start_days}, and ended on day {block.end_days}, where day 0 is "
            "the index date."
        )
        yield from (f"{name} began on day {day}." for name, day in block.start_days.items())
        if block.filters_concepts or block.included_covariates:
            yield "The protocol lists concepts or covariates to include or exclude."
    if names := [covariate_name(each.id, {}, features) for each in features.cohorts.values()]:
        yield f"These came from cohorts, defined below: {'; '.join(names)}."


def _predictors(study: Study) -> Iterator[str]:
    preprocessing = study.preprocessing
    if study.models or study.parsimonious:
        if study.uses_own_features:
            yield from _candidates(study.features)
        for name, features in study.compare_features.items():
            yield from (f"Feature set {name}:", *_candidates(features))
        if preprocessing.min_fraction:
            yield f"Features in under {100 * preprocessing.min_fraction:g}% of rows were dropped."
        if preprocessing.remove_redundancy:
            yield "Redundant features were dropped."
        if preprocessing.normalize:
            yield "Values were scaled by their maximum to fit; coefficients are given unscaled."
    yield from (f"On {note}" for note in day_zero_notes(study))
    yield "A feature that was not recorded counted as zero, and nothing was imputed."


def _selection(study: Study) -> Iterator[str]:
    if not study.selects_features:
        return
    selection = study.selection
    yield (
        f"The contributing sites ({listed(list(study.contributors), 60)}) scored each "
        f"{selection.by} on their training rows only, by an uncorrected chi-square test "
        f"(p < {selection.chi_square_p:g}) and by positive-negative frequency (PNF > "
        f"{selection.pnf:g})."
    )
    meanings = {
        "local": "The local set was a site's own chi-square list.",
        "union": "The union superset was the union of the chi-square lists.",
        "intersect": "The intersect superset held what at least two sites chose by chi-square, "
        "and what at least two chose by PNF.",
    }
    yield from (meanings[name] for name in study.feature_sets if name in meanings)
    if others := [site for site in study.sites if site not in study.contributors]:
        yield f"No features were proposed by {listed(others)}."


def _design(design: Design) -> str:
    if design.validation:
        return (
            f"{design.test:.0%} of people were held out for testing, and models were tuned on a "
            f"further {design.validation:.0%}"
        )
    tuning = f"models were tuned by {design.folds}-fold cross-validation"
    if design.test:
        return f"{design.test:.0%} of people were held out for testing, and {tuning} on the rest"
    return f"{tuning}, which also gave the internal estimate"


def _development(results: Tables) -> Iterator[str]:
    study = results.study
    if study.models or study.parsimonious:
        released = {key.developed_at for key in results.network.developments}
        developers = listed([site for site in study.sites if site in released], 60)
        if developers:
            yield f"Models were developed separately at {developers}."
        else:
            yield "No site has released a model of its own, so what follows is the plan."
        yield "The baseline used age in years and sex, or one alone where it is marked so."
        for learner in study.models:
            if learner.name == FEDERATED:
                yield from _federated(study, int(learner.grid["rounds"][0]))
                continue
            grid = "; ".join(
                f"{name} {', '.join(str(value).removesuffix('.0') for value in values)}"
                for name, values in learner.grid.items()
            )
            name = LEARNERS.get(learner.name, learner.name)
            name += " logistic regression" * (learner.name == "lasso")
            yield f"{name} was fitted" + (f" (grid: {grid})." if grid else ".")
        if study.parsimonious:
            yield f"A parsimonious LASSO model had at most {study.parsimonious} predictors."
        if compared := study.compare_designs:
            names = listed([design_label(design.name) for design in compared.designs], 20)
            yield f"Designs were compared with {counted(compared.repeats, 'repeat')} each: {names}."
        else:
            yield f"At each site, {_design(study.design)}."
            if study.repeats > 1:
                yield f"This was repeated with {study.repeats} different splits."
        if study.is_grid:
            yield (
                f"Each person was set aside at random (seed {study.seed}), alike in every problem. "
                "Folds were by person, stratified by outcome."
            )
        else:
            yield f"Splits and folds were by person, stratified by outcome (seed {study.seed})."
        yield "Preprocessing was learned from training rows only."
        weights = {w for learner in study.models for w in learner.grid.get("positive_weight", ())}
        if weights - {1}:
            yield "XGBoost weighted the outcome class as its grid says. No case was resampled."
        else:
            yield f"Classes were not rebalanced{', but for drop-out' * study.corrects_drop_out}."
    if study.comparators:
        yield f"Existing models were validated unchanged: {listed(list(study.comparators), 50)}."
        for name, each in study.comparators.items():
            if homes := [site for site in study.sites if site in each.homes]:
                yield f"{name} was not validated at {listed(homes, 20)}, where it was developed."
        yield from study.comparator_warnings()
    risks = listed([f"{100 * each:g}%" for each in sorted(study.thresholds)], 10)
    chosen = f"the protocol fixed thresholds of {risks}" if risks else "no threshold was chosen"
    yield f"Each model gives the probability of the outcome; {chosen}."


def _federated(study: Study, rounds: int) -> Iterator[str]:
    yield (
        f"A federated LASSO, with a small ridge, was fitted to the training rows of "
        f"{listed(study.federation, 60)} in {rounds} rounds of masked sums with added noise. It "
        "used the features that were eligible at two of them or more, each scaled to a round "
        "span, and age had a fifth of the penalty. The penalty minimised Stein's estimate of the "
        "loss. Each site had its own intercept in the fit; the released model has one for all."
    )
    yield "It was validated on those sites' held-out rows, and on all rows at any other site."
    if len(study.federation) > FEWEST_FEDERATED_SITES:
        yield "It was also fitted and tuned without each site in turn, and validated there."


def _validation(study: Study) -> Iterator[str]:
    validators = listed(study.sites_that("validate"), 60) or "no site"
    yield (
        "In iterative pairwise external validation, each released model was applied unchanged at "
        f"every other validating site ({validators}), with the same definitions."
    )
    if study.has_supersets:
        yield (
            "A superset model was validated at a proposing site on its held-out rows only. Other "
            "models were validated both on those and on the whole population, and feature sets "
            "were compared on the held-out rows."
        )
    if groups := [*study.subgroups, *study.validation_targets]:
        yield f"Models were also evaluated in {listed(groups, 60)}."
    if study.leave_one_out:
        weights = (
            "equal weights" if study.leave_one_out == "uniform" else "weights by internal AUROC"
        )
        yield f"At each site, the mean risk of the other sites' models ({weights}) was validated."
    if study.recalibration:
        yield (
            "Each validating site also refitted the intercept and slope on the logit scale, and "
            "judged this recalibration by cross-fitting. Discrimination is always the raw model's."
        )
    if study.context:
        yield (
            "Case mix was described by the SD of the log odds and the model-based c-statistic. "
            "Where a site had a test set, visiting models were compared with its own on those rows "
            "by DeLong's paired test."
        )
    yield (
        f"A result was flagged if {LARGE_UNRECORDED_WEIGHT:.0%} or more of the model's weight lay "
        "on features that the site hardly or never records."
    )


def _statistics(study: Study) -> Iterator[str]:
    how = "DeLong's method" if study.interval == "delong" else "2,000 stratified bootstrap samples"
    yield (
        f"Discrimination was measured by AUROC, with 95% intervals from {how}, and by AUPRC. "
        "Calibration was measured by the Brier score, the E-statistic, calibration in the large, "
        "and the calibration intercept and slope; clinical use by net benefit."
    )
    yield (
        "Intervals for observed ÷ expected, calibration in the large and the Brier score came from "
        "the released risk tables by the delta method, and allow for banding."
    )
    yield (
        "A model was said to beat treating all and treating none where 95% intervals put the risk "
        "of those above the threshold over it, and that of the rest under it. Its risks were said "
        "to be off where observed ÷ expected or the slope was outside 0.8 to 1.25 at a site, "
        "and its interval left out 1."
    )
    if study.thresholds:
        yield "Sensitivity, specificity and predictive values came from banded counts."
    if compared := families(study):
        yield (
            f"Groups by {listed(list(compared))} were compared in pairs, as independent samples, "
            "with no allowance for multiple tests."
        )
    yield (
        "The events needed to develop and to validate each model were worked out afterwards by "
        "Riley's criteria (BMJ 2020;368:m441, Stat Med 2021;40:4230)."
    )
    if any(design.folds and not design.test for design, _ in study.splits):
        yield "Cross-validated estimates show the mean ± 1.96 SD over folds, and were never pooled."
    yield (
        "Each model's external AUROCs (on the logit scale), ratios of observed to expected (on the "
        "log scale) and calibration slopes were pooled by "
        "random-effects meta-analysis, with REML and the Hartung-Knapp interval, its variance "
        "factor floored at 1. Standard errors of the AUROC came from the width of its interval. "
        "Prediction intervals needed three results. Models were ranked by mean external AUROC, "
        "adjusted by least squares for the sites that each one met; the best one's results are "
        "somewhat flattered by that choice. Paired t-tests used one value for each site."
    )


def _counting(results: Tables) -> Iterator[str]:
    yield (
        "No model was developed or validated, and no feature was extracted. Sites released counts "
        f"in bands of {_band_widths(results)}, and hid the smallest. Expected intervals "
        "follow Hanley and McNeil for the AUROC, and the binomial distribution for the risk."
    )


def _band_widths(results: Tables) -> str:
    divides = results.network.divides_people
    return " or ".join(str(hidden_up_to(k, divides)) for k in _every_k(results))


def _every_k(results: Tables) -> list[int]:
    return sorted({results.study.k, *results.network.band_widths.values()})


def _disclosure(results: Tables) -> Iterator[str]:
    k, width = " or ".join(map(str, _every_k(results))), _band_widths(results)
    yield (
        f"No patient-level data left a site. Counts were released in bands of {width}, with the "
        f"lowest hidden. A metric, coefficient or leaf needed more than {k} people with the "
        "outcome and as many without. Metrics that depend on incidence were reweighted to the "
        "banded counts, and models were evaluated as released, after rounding and pruning. "
        "An AUROC from very few people was rounded to two decimals. A model with few different "
        "risks had metrics only where each risk had as many people. With at most four risks, "
        "metrics on a whole population or on training rows came from its banded table. A group "
        "had metrics only if as many set it apart."
    )
    if results.network.divides_people:
        yield "As the study divides people, a group whose cases were hidden gave no metric."
