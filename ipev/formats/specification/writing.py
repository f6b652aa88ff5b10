"""Writes an imported study: its file, its cohorts and copies of its saved models."""

import json
import re
import shutil
import textwrap
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml
from pydantic import BaseModel

from ipev.formats.cohort_file import expression_in
from ipev.formats.names import common_words, new_name
from ipev.formats.specification.designs import Translation
from ipev.formats.study_file import read_study
from ipev_protocol.atlas import CohortDefinition
from ipev_protocol.document import digest_of
from ipev_protocol.errors import IpevError
from ipev_protocol.releases.values import plain_text
from ipev_protocol.study.cohorts import PERSON_WORDS
from ipev_protocol.study.features import NAMED_FEATURES, FeatureSettings

WIDTH = 100
_MODEL_FILES = ("*.json", "covariateImportance.csv")
_ROSTER = """
# Each site must be invited and confirmed first: see `ipev site list`.
# sites:
#   hospital-a: {}
#   hospital-b: {roles: [validate]}
"""


def write_study(
    study: dict[str, Any], translation: Translation, source: str, folder: Path
) -> list[str]:
    """Returns what `ipev study check` will warn of."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".ipev-", dir=folder.parent) as temporary:
        (draft := Path(temporary, "study")).mkdir()
        settings = _Files(draft, translation).plain(study)
        lines = [f"# Imported from {plain_text(source)}. What is not exactly as it says:"]
        for note in translation.notes:
            lines += textwrap.wrap(note, WIDTH, initial_indent="# - ", subsequent_indent="#   ")
        text = "\n".join([*lines, "", _as_yaml(settings)]) + _ROSTER
        (draft / "study.yaml").write_text(text, encoding="utf-8")
        try:
            warnings = list(read_study(draft / "study.yaml").comparator_warnings())
        except IpevError as error:
            # Which key is at fault is of use, but its line in a file that is never kept is not.
            cause = re.sub(rf"{re.escape(str(draft))}\S*(, line \d+)?: ", "", str(error))
            raise IpevError(f"{source} cannot be imported: {cause}") from None
        shutil.copytree(draft, folder, dirs_exist_ok=True)
    return warnings


class _Files:
    """Turns documents into plain values, and writes each cohort and model as a file on the way."""

    def __init__(self, folder: Path, translation: Translation) -> None:
        self._folder, self._cohorts = folder, translation.cohorts
        self._common_words = common_words(self._cohorts.labels)
        self._written: dict[object, str] = {}

    def plain(self, value: Any) -> Any:
        match value:
            case CohortDefinition():
                return self._cohort(value)
            case Path():
                return self._model(value)
            case FeatureSettings():
                return self._features(value)
            case BaseModel():
                return self.plain(_stated(value))
            case dict():
                return {key: self.plain(each) for key, each in value.items()}
            case list() | tuple():
                return [self.plain(each) for each in value]
            case float() if value.is_integer():
                return int(value)
        return value

    def _features(self, features: FeatureSettings) -> Any:
        if name := next((name for name, it in NAMED_FEATURES.items() if it == features), None):
            return name
        blocks = [{"analyses": each.analyses} | _stated(each) for each in features.blocks]
        blocks[0].pop("merged", None)
        return self.plain(blocks if features.merged else blocks[0])

    def _cohort(self, definition: CohortDefinition) -> str:
        if (key := digest_of(definition)) not in self._written:
            label, logic = self._cohorts.used[key]
            label = new_name(label, common=self._common_words)
            path = self._new_path(key, "cohorts", label, ".json")
            path.write_text(json.dumps(expression_in(logic), indent=2) + "\n", encoding="utf-8")
        return self._written[key]

    def _model(self, source: Path) -> str:
        if source not in self._written:
            (copy := self._new_path(source, "models", source.name)).mkdir()
            for file in (each for pattern in _MODEL_FILES for each in source.glob(pattern)):
                shutil.copyfile(file, copy / file.name)
        return self._written[source]

    def _new_path(self, key: object, kind: str, label: str, suffix: str = "") -> Path:
        (parent := self._folder / kind).mkdir(exist_ok=True)
        name = new_name(label, (each.stem for each in parent.iterdir()))
        self._written[key] = f"{kind}/{name}{suffix}"
        return parent / f"{name}{suffix}"


def _stated(document: BaseModel) -> dict[str, Any]:
    """What is not at its default, with words for the concepts that have one."""
    stated = {}
    for name, field in type(document).model_fields.items():
        if (value := getattr(document, name)) != field.get_default(call_default_factory=True):
            words = {concept: word for word, concept in PERSON_WORDS.get(name, {}).items()}
            stated[field.alias or name] = [words.get(it, it) for it in value] if words else value
    return stated


def _as_yaml(settings: dict[str, Any]) -> str:
    """A mapping is written on one line where it fits."""

    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: Any) -> bool:
            return True

    def mapping(dumper: Dumper, data: dict[str, Any]) -> yaml.Node:
        line = json.dumps(data, default=str).replace('"', "")
        fits = len(line) < WIDTH - 25 and data is not settings
        return dumper.represent_mapping("tag:yaml.org,2002:map", data.items(), flow_style=fits)

    Dumper.add_representer(dict, mapping)
    return yaml.dump(
        settings, Dumper=Dumper, default_flow_style=None, width=WIDTH, allow_unicode=True
    )
