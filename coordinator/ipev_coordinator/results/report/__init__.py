"""The report: one page, as a self-contained file or inside the coordinator's web pages."""

import base64
import hashlib
from collections.abc import Collection, Iterator, Mapping
from importlib.resources import files
from itertools import count
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from ipev_coordinator.results.answers import answers
from ipev_coordinator.results.answers.claims import Answer
from ipev_coordinator.results.answers.doubts import doubts, warnings
from ipev_coordinator.results.figures import FIGURES
from ipev_coordinator.results.report.comparisons import matrices
from ipev_coordinator.results.report.explorer import explorer_data, pack
from ipev_coordinator.results.report.formulas import formula
from ipev_coordinator.results.report.layout import Table
from ipev_coordinator.results.report.methods import definitions, methods
from ipev_coordinator.results.report.sections import (
    COUNTING_SECTIONS,
    OF_THE_FEATURED_MODEL,
    READINGS,
    SECTIONS,
    Section,
)
from ipev_coordinator.results.report.terms import Glossary
from ipev_coordinator.results.report.tripod import checklist
from ipev_coordinator.results.tables.exports import Export, ModelTexts, exports
from ipev_coordinator.results.tables.labels import model_label, problem_label
from ipev_coordinator.results.tables.tables import Tables
from ipev_coordinator.results.tables.views import View, recipes_of

SCRIPTS = ("data.js", "choices.js", "charts.js", "cell.js", "heatmap.js", "search.js", "page.js")
STYLE = "report.css"
MOST_EMBEDDED_MODEL_BYTES = 8 * 2**20

Pictures = Mapping[str, tuple[str, Mapping[str, str]]]
_TEMPLATES = Environment(
    loader=PackageLoader(__name__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals.update(model_label=model_label)


class Picture(NamedTuple):
    """`downloads` gives an address for each format, where a server can draw it."""

    name: str
    title: str
    note: str
    source: str
    downloads: Mapping[str, str]


class Item(NamedTuple):
    label: str
    part: Picture | Table
    is_folded: bool


def asset(name: str) -> str:
    return (files(__name__) / "static" / name).read_text(encoding="utf-8")


def script() -> str:
    return "\n".join(map(asset, SCRIPTS))


def body(
    results: Tables, view: View, pictures: Pictures, model_files: Collection[str], **links: Any
) -> Markup:
    """`pictures` gives each figure's source and downloads; `links`, the server's addresses."""
    study, found = results.study, answers(results, view)
    plan = COUNTING_SECTIONS if study.only_counts else SECTIONS
    if results.models.empty:
        plan = {name: each for name, each in plan.items() if name not in OF_THE_FEATURED_MODEL}
    if results.linear_view(view) != view:  # These would be of another model than the featured one.
        pictures = {it: pictures[it] for it in pictures if it not in ("coefficients", "predictors")}
    numbers = {"Figure": count(1), "Table": count(1)}
    items = {name: list(_items(it, results, view, pictures, numbers)) for name, it in plan.items()}
    models = _models(results, view)
    has_content = {name: bool(each) for name, each in items.items()}
    has_content |= dict.fromkeys(("heatmap", "methods", "tripod", "files"), True)
    has_content |= {"features": bool(models or items.get("features")), "models": bool(models)}
    has_content["problems"] = bool(items.get("problems") or found.further)
    headings = {name: each.heading for name, each in plan.items() if has_content[name]}
    if len(study.problems) == 1 and "problems" in headings:
        headings["problems"] = "Further answers"
    headings = {"findings": "The answer"} | headings
    own = next((each for each in models.items() if each[1].key == view.released), None)
    return Markup(
        _TEMPLATES.get_template("body.html").render(
            study=study,
            fingerprint=results.lead_fingerprint,
            documents=len(results.network.envelopes),
            warnings=list(warnings(results)),
            answers=found,
            doubts=doubts(results, view),
            picture=pictures.get("answer"),
            explain=Glossary().explain,
            words_of=_words_of,
            headings=headings,
            items=items,
            featured=f"{model_label(view.key())} · {problem_label(study, view)}",
            matrices=matrices(results, view),
            own=own and (own[0], own[1].key, formula(results.network, own[1])),
            is_stand_in=view.key() != view.released,
            models=models,
            on_offer=set(model_files),
            methods=methods(results),
            definitions=definitions(study),
            checklist=checklist(results, view, headings),
            data=explorer_data(results, view, model_files),
            links=links,
        )
    )


def _items(
    section: Section,
    results: Tables,
    view: View,
    pictures: Pictures,
    numbers: Mapping[str, Iterator[int]],
) -> Iterator[Item]:
    for part in (*section.shown, *section.folded):
        is_folded = part in section.folded
        if not isinstance(part, str):
            if (table := part(results, view)).rows:
                yield Item(f"Table {next(numbers['Table'])}", table, is_folded)
        elif part in pictures:
            picture = Picture(part, FIGURES[part].title, READINGS[part], *pictures[part])
            yield Item(f"Figure {next(numbers['Figure'])}", picture, is_folded)


def _words_of(*parts: Answer | Picture | Table) -> str:
    """All that may hold a term."""
    words = []
    for part in parts:
        if isinstance(part, Answer):
            strips = (
                it for each in part.strips for it in (each.title, *(m.label for m in each.marks))
            )
            words += [part.headline, *part.points, *part.points.values(), *strips]
        else:
            words += [part.title, part.note]
        if isinstance(part, Table):
            words += [*part.header, *{text for row in part.rows for text in row}]
    return "\n".join(words)


def _models(results: Tables, view: View) -> dict[str, Export]:
    """The models of the view's problem, design and repeat, the featured kind first."""
    order = list(dict.fromkeys([view.recipe, *recipes_of(results.study, view)]))
    shown = [
        (name, each)
        for name, each in exports(results.network).items()
        if not each.recalibrated_at and each.key == view.key(each.key.developed_at, each.key.recipe)
    ]
    return dict(sorted(shown, key=lambda item: order.index(item[1].key.recipe)))


def self_contained(
    results: Tables, view: View, svgs: Mapping[str, bytes], texts: ModelTexts
) -> str:
    """report.html. Model files ride along while there is room, the featured problem's first."""
    pictures: Pictures = {
        name: ("data:image/svg+xml;base64," + base64.b64encode(svg).decode(), {})
        for name, svg in svgs.items()
    }
    tails, room = {}, MOST_EMBEDDED_MODEL_BYTES
    for key in sorted(
        texts.tails, key=lambda it: (it != view.released, it.outcome != view.outcome)
    ):
        if len(texts.tails[key]) <= room:
            tails[key], room = texts.tails[key], room - len(texts.tails[key])
    places = {key: place for place, key in enumerate(tails)}
    heads = {
        name: (texts.heads[name], places[each.key])
        for name, each in texts.exports.items()
        if each.key in tails
    }
    code, style = script(), asset(STYLE)
    return _TEMPLATES.get_template("report.html").render(
        title=results.study.title or results.study.name,
        policy=f"default-src 'none'; img-src data:; script-src {_hash(code)}; "
        f"style-src {_hash(style)}; base-uri 'none'; form-action 'none'",
        style=Markup(style),
        script=Markup(code),
        body=body(results, view, pictures, heads),
        models=pack({"heads": heads, "tails": list(tails.values())}),
    )


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
