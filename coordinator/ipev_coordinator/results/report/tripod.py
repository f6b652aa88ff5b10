"""Where the report answers each item of TRIPOD+AI (Collins and others, BMJ 2024;385:e078378)."""

from collections.abc import Collection
from typing import NamedTuple

from ipev_coordinator.results.tables.tables import Tables
from ipev_coordinator.results.tables.views import View


class Item(NamedTuple):
    """`section` is where the report answers it, and `to_add` what only the authors can say."""

    number: str
    topic: str
    section: str = ""
    to_add: str = ""


_ITEMS = (
    Item("1", "Title", to_add="Name the population, the outcome and the kind of study."),
    Item("2", "Abstract", "findings", "Write the abstract."),
    Item("3a", "Context and rationale", to_add="Explain the need, and cite existing models."),
    Item("3b", "Intended population and use", to_add="Say who would use the model, and when."),
    Item("3c", "Health inequalities", to_add="Describe those that are known."),
    Item("4", "Objectives", to_add="State them."),
    Item("5a", "Sources of data", to_add="Describe each database, and why it was chosen."),
    Item("5b", "Dates", "methods", "Give the years that each database covers."),
    Item("6a", "Setting", to_add="Give each site's country and kind of care."),
    Item("6b", "Eligibility", "methods"),
    Item("6c", "Treatments received", to_add="Describe any that matter."),
    Item("7", "Data preparation", "methods", "Describe each site's mapping and quality checks."),
    Item("8a", "Outcome", "methods", "Say why it was chosen, and how it was validated."),
    Item("8b, c", "Outcome assessors and blinding", to_add="Say how outcomes came to be recorded."),
    Item("9a", "Choice of predictors", "methods"),
    Item("9b", "Definition of predictors", "methods"),
    Item("9c", "Predictor assessors", to_add="Say whether any predictor rests on judgement."),
    Item("10", "Sample size", "methods", "Say why it is enough."),
    Item("11", "Missing data", "methods"),
    Item("12a", "Use and partition of the data", "methods"),
    Item("12b", "Handling of predictors", "methods"),
    Item("12c", "Model type, tuning and internal validation", "methods", "Say why these."),
    Item("12d", "Handling of heterogeneity", "methods"),
    Item("12e", "Measures and plots", "methods"),
    Item("12f", "Model updating", "methods"),
    Item("12g", "How predictions were calculated", "models"),
    Item("13", "Class imbalance", "methods"),
    Item("14", "Fairness", to_add="Describe how it was addressed."),
    Item("15", "Model output", "methods"),
    Item("16", "Development against evaluation data", "people", "Compare the sites' settings."),
    Item("17", "Ethical approval", to_add="Name each site's board, and the consent or waiver."),
    Item("18a", "Funding", to_add="Give the sources and their role."),
    Item("18b", "Conflicts of interest", to_add="Declare them."),
    Item("18c", "Protocol", "files", "Say where the signed study is published."),
    Item("18d", "Registration", to_add="Give the register and number."),
    Item("18e", "Data sharing", to_add="Say how each site's data can be reached."),
    Item("18f", "Code sharing", "files"),
    Item("19", "Patient and public involvement", to_add="Describe it, or say there was none."),
    Item("20a", "Flow of participants", "people", "Summarise follow-up, if it applies."),
    Item("20b", "Characteristics at each site", "people", "Add key dates and follow-up time."),
    Item("20c", "Comparison of case mix", "people"),
    Item("21", "People and events in each analysis", "performance"),
    Item("22", "The full model", "models", "State any limits on its reuse."),
    Item("23a", "Performance, with intervals", "performance"),
    Item("23b", "Heterogeneity between sites", "performance"),
    Item("24", "Results of updating", "calibration"),
    Item("25", "Interpretation", to_add="Interpret the results, fairness included."),
    Item("26", "Limitations", to_add="Discuss them."),
    Item("27a, b, c", "Use in care, and next steps", to_add="Discuss inputs, users and research."),
)


def checklist(results: Tables, view: View, sections: Collection[str]) -> list[Item]:
    """Some items depend on what the study asked for, and on which `sections` have results."""
    study, cells = results.study, results.model_cells(view).values()
    answers: dict[str, tuple[str, str]] = {}
    if not any(cell.observed_expected_lower > 0 for cell in cells):
        answers["23a"] = ("performance", "Add intervals for calibration: this model has none.")
    if len(results.external_cells(view)) < 2:
        answers["23b"] = ("", "Say that too few sites gave results to compare.")
    if not study.recalibration:
        answers |= dict.fromkeys(("12f", "24"), ("", "Say that no model was updated."))
    if study.measures_follow_up:
        answers |= {
            "5b": ("people", "Give the years that each whole database covers."),
            "20a": ("people", ""),
            "20b": ("people", ""),
        }
    if study.reports_quality:
        answers["7"] = ("people", "Describe each site's mapping, and its own quality checks.")
    if "fairness" in sections:
        answers["14"] = ("fairness", "Say why these groups, and what follows from any difference.")
    if study.thresholds:
        answers["15"] = ("methods", "Say why these thresholds were chosen.")
    items = (Item(*item[:2], *answers.get(item.number, item[2:])) for item in _ITEMS)
    lacking = {"section": "", "to_add": "Say why the study has no such results."}
    return [it if it.section in ("", *sections) else it._replace(**lacking) for it in items]
