"""The models that a study yields as files: developed, averaged and recalibrated."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from ipev_coordinator.results.tables import features
from ipev_coordinator.results.tables.network import Network, release_of
from ipev_protocol.planning.model_key import ModelKey
from ipev_protocol.planning.step import Step
from ipev_protocol.releases.kinds import Development
from ipev_protocol.releases.model_file import ModelFile
from ipev_protocol.releases.supersets import are_alike, average_models
from ipev_protocol.study.definition import AGE_SEX_SET, ALL_SITES
from ipev_protocol.study.models import Model, Recalibration

_SHARED = {"model", "covariate_names"}  # The last fields of a file, and nearly all of its bytes.


class Export(NamedTuple):
    """`fitted_on` is the group and rows behind the line. The widest go unsaid in a file's name."""

    key: ModelKey
    model: Model
    recalibration: Recalibration | None = None
    recalibrated_at: str | None = None
    fitted_on: tuple[str, ...] = ()
    is_widest: bool = True


def exports(network: Network) -> dict[str, Export]:
    """Every model by the name of its file. One that leaves a site out only tests the method."""
    models: dict[ModelKey, Model] = {**features.models(network), **_network_averages(network)}
    every = [Export(key, model) for key, model in models.items()]
    for step in network.steps("validate"):
        if step.model and step.model in models:
            key, widest = step.model, step.evaluations[0]
            for place, line in _lines(network, step):
                every.append(Export(key, models[key], line, step.site, place, place == widest))
    stems = {key: network.study.name_of(key) for key in models}
    return {_file_name(stems[each.key], each): each for each in every}


def _file_name(stem: str, export: Export) -> str:
    site = ["recalibrated", export.recalibrated_at] if export.recalibrated_at else []
    return ".".join([stem, *site, *(() if export.is_widest else export.fitted_on), "json"])


class ModelTexts:
    """Each file as a head of its own, and a tail that its model's recalibrated copies share."""

    def __init__(self, network: Network) -> None:
        self.exports = exports(network)
        self.heads = {name: _head(network, each) for name, each in self.exports.items()}
        plain = (each for each in self.exports.values() if not each.recalibration)
        self.tails = {each.key: _tail(network, each) for each in plain}

    def text(self, name: str) -> str:
        return self.heads[name] + self.tails[self.exports[name].key]


def model_text(network: Network, export: Export) -> str:
    return _head(network, export) + _tail(network, export)


def _head(network: Network, export: Export) -> str:
    return _file(network, export).model_dump_json(exclude=_SHARED).removesuffix("}")


def _tail(network: Network, export: Export) -> str:
    names = features.predictor_names(network, export.key, export.model)
    file = _file(network, export, covariate_names=names)
    return f",{file.model_dump_json(include=_SHARED)[1:]}\n"


def _file(network: Network, export: Export, **more: Any) -> ModelFile:
    study, place = network.study, dict(vars(export.key))
    for axis, named in {"target": study.targets, "risk_window": study.risk_windows}.items():
        place[axis] = place[axis] if named else None
    return ModelFile(
        study=study.name,
        learner=place.pop("model"),
        fitted_at=network.fitted_at.get(export.key, ()),
        population=study.populations[export.key.risk_window],
        recalibration=export.recalibration,
        recalibrated_at=export.recalibrated_at,
        model=export.model,
        **place | more,
    )


def _network_averages(network: Network) -> dict[ModelKey, Model]:
    """The contributors' models, once each of them has released one or has failed to."""
    study, steps = network.study, defaultdict(list)
    if not study.leave_one_out:
        return {}
    for step in network.steps("develop"):
        if step.model and step.site in study.contributors:
            steps[replace(step.model, developed_at=ALL_SITES)].append(step)
    averages: dict[ModelKey, Model] = {}
    for key, asked in steps.items():
        members = [body for step in asked if (body := network.body(step, Development))]
        if key.feature_set == AGE_SEX_SET and not are_alike(members):
            continue
        if len(members) > 1 and not any(step.is_open for step in asked):
            averages[key] = average_models(members, study.leave_one_out)
    return averages


def _lines(network: Network, step: Step) -> Iterator[tuple[tuple[str, ...], Recalibration]]:
    """The site's calibration line in each group and on each kind of rows."""
    measured = network.measurements.get(release_of(step), {})
    for place in step.evaluations:
        raw, after = (measured.get((*place, each), {}) for each in (False, True))
        line = {name: raw.get(f"calibration_{name}") for name in ("intercept", "slope")}
        is_bounded = all(each is not None and abs(each) < 1e9 for each in line.values())
        if after.get("status") == "ok" and is_bounded:
            yield place, Recalibration.model_validate(line)
