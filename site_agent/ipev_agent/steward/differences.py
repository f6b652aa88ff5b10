"""What differs between two reviews, line by line."""

from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import chain


def differences(before: list[str], after: list[str]) -> Iterator[str]:
    """Cohorts have many lines in common, so each is compared only with the one of its name."""
    old, new = _paragraphs(before), _paragraphs(after)
    names = ([lines[0].partition(" (")[0] for lines in each] for each in (old, new))
    for is_same, was, now in _runs(*names):
        if is_same:
            pairs = list(zip(old[was], new[now], strict=True))
        else:
            pairs = [(list(chain(*old[was])), list(chain(*new[now])))]
        yield from (line for pair in pairs for line in _changed_lines(*pair))


def _paragraphs(lines: list[str]) -> list[list[str]]:
    """Each line, with the indented ones that follow it."""
    paragraphs: list[list[str]] = []
    for line in lines:
        if not (paragraphs and line.startswith(" ")):
            paragraphs.append([])
        paragraphs[-1].append(line)
    return paragraphs


def _changed_lines(old: list[str], new: list[str]) -> Iterator[str]:
    for is_same, was, now in _runs(old, new):
        if not is_same:
            yield from (f"was: {line.strip()}" for line in old[was])
            yield from (f"now: {line.strip()}" for line in new[now])


def _runs(old: list[str], new: list[str]) -> Iterator[tuple[bool, slice, slice]]:
    for tag, *ends in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        yield tag == "equal", slice(*ends[:2]), slice(*ends[2:])
