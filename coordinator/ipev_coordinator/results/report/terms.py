"""The report's terms, each explained where a reader first meets it."""

import re

# Each term's pattern, and its meaning.
TERMS = {
    "AUROC": (
        "AUROC",
        "the chance that a person with the outcome is ranked above one without. 0.5 is a coin "
        "toss, and 1 is perfect.",
    ),
    "Recalibrate": (
        "(?<!not )[Rr]ecalibrat",
        "refit a model's risks to one site, keeping its ranking.",
    ),
    "95% CI": ("95% CI", "the confidence interval, or the values that the data leave plausible."),
    "LASSO": ("LASSO", "a logistic regression that keeps only the most useful predictors."),
    "Federated": ("Federated", "fitted to all the sites at once, from masked sums."),
    "Network less a site": (
        "Network less",
        "the network's model, fitted again without that site, to show how it does at a new one.",
    ),
    "Parsimonious": ("parsimonious", "limited to a few predictors."),
    "Superset": (
        "[Ss]uperset",
        "features merged from the sites' lists. The union has those of any site, and the intersect "
        "those of two or more.",
    ),
    "Problem": (r"\b[Pp]roblems?\b", "an outcome, in one group of people, over one span of time."),
    "Event": (r"\b[Ee]vents\b", "a person with the outcome."),
    "Internal, external": (
        r"\b([Ii]nternal|[Ee]xternal)\b",
        "tested at a site that developed the model, or at another.",
    ),
    "Held-out rows": ("held-out|test set", "people set aside, to whom the model was not fitted."),
    "CV": (
        r"\bCV\b|cross-validat",
        "cross-validation. Each part, or fold, tests a fit to the rest.",
    ),
    "Folds": ("folds:", "the mean ± 1.96 SD over the folds, which is no confidence interval."),
    "Baseline": ("[Bb]aseline", "a model of age and sex, or of one alone where it is marked so."),
    "Pooled": ("[Pp]ooled", "averaged over sites by random-effects meta-analysis."),
    "Prediction interval": ("[Pp]rediction interval", "where 95% of new sites should fall."),
    "I²": ("I²", "the share of the spread between sites that is not chance."),
    "O ÷ E": (
        "O ÷ E|[Oo]bserved ÷ expected",
        "observed over expected risk. Above 1, the model's risks are too low.",
    ),
    "Slope": (r"\b[Ss]lope", "below 1, the model's risks are too extreme; above 1, too alike."),
    "In the large": ("[Ii]n the large", "the shift in log odds that makes the mean risk right."),
    "Brier score": ("Brier", "the mean squared error of the risks. Lower is better."),
    "E-statistic": ("E-statistic", "the mean gap between predicted and observed risk."),
    "AUPRC": (
        "AUPRC",
        "the area under the precision-recall curve. Chance gives the observed risk.",
    ),
    "Net benefit": (
        "[Nn]et benefit",
        "true positives, less false ones weighted by the threshold's odds. Treating none gives 0.",
    ),
    "Sensitivity, specificity": (
        "[Ss]ensitivity",
        "the share of those with the outcome who are treated, and of those without who are not.",
    ),
    "PPV, NPV": (
        "PPV",
        "the share of the treated who have the outcome, and of the rest who do not.",
    ),
    "Bands": (r"\bband(s|ed)?\b", "sites give each count only as a range. Its middle is shown."),
    "Model-based c": (
        "[Mm]odel-based c",
        "the AUROC that a site's mix of people allows a true model.",
    ),
    "Chi-square": ("[Cc]hi-square", "a test of whether a feature goes with the outcome."),
    "PNF": (
        "PNF",
        "positive-negative frequency. From 0 to 2, it scores how much commoner a feature is among "
        "people with the outcome.",
    ),
    "Index date": (
        "[Ii]ndex (date|year)",
        "the day on which a person enters, and is given a risk.",
    ),
}


class Glossary:
    """A reader may never unfold a part, so a term that is explained in one is said again."""

    def __init__(self) -> None:
        self._in_view: set[str] = set()
        self._anywhere: set[str] = set()

    def explain(self, text: str, is_folded: bool = False) -> dict[str, str]:
        known = self._anywhere if is_folded else self._in_view
        new = {
            term: meaning
            for term, (pattern, meaning) in TERMS.items()
            if term not in known and re.search(pattern, text)
        }
        known.update(new)
        self._anywhere.update(new)
        return new
