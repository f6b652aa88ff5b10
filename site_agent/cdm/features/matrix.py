"""From streams of records to one sorted sparse matrix, in linear time.

An *item* is a kind of record, such as "concept 7, inside the long window only". Millions of
records share few items, so a row keeps just the set of its items, and all that is known about
an item (its covariates, ancestors and score categories) is worked out once for all rows.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numba.cpython.unsafe.numbers import trailing_zeros
from scipy.sparse import csr_array

from protocol.analyses import ANALYSES, CONCEPT_FACTOR
from site_agent.covariates import Covariates

MIN_PENDING_RECORDS = 4_000_000


class Links(NamedTuple):
    """A row that has `items[i]` has the binary covariate, or other target, `ids[i]`."""

    items: np.ndarray
    ids: np.ndarray


class Numbers(NamedTuple):
    """Row `rows[i]` has `values[i]` for the covariate `ids[i]`."""

    rows: np.ndarray
    ids: np.ndarray
    values: np.ndarray


class Numbering:
    """Numbers 64-bit keys from 0, in order of first sight, over any number of batches."""

    def __init__(self) -> None:
        self._reserve(1024)

    def _reserve(self, capacity: int) -> None:
        self._keys = np.empty(capacity, np.int64)
        self._slots = np.full(4 * capacity, -1, np.int32)
        self._count = 0

    @property
    def keys(self) -> np.ndarray:
        return self._keys[: self._count]

    def number(self, keys: np.ndarray) -> np.ndarray:
        keys = np.require(keys, np.int64, ["C", "W"])
        numbers = np.empty(len(keys), np.int32)
        done = 0
        while True:
            done, self._count = _number(keys, done, numbers, self._slots, self._keys, self._count)
            if done == len(keys):
                return numbers
            known = self.keys
            self._reserve(2 * len(known))
            self.number(known)


class RowItems:
    """The set of items that each row has."""

    def __init__(self, row_count: int) -> None:
        self.row_count = row_count
        self._item_count = 0
        self._starts = np.zeros(row_count + 1, np.int64)
        self._items = np.empty(0, np.int32)

    def add(
        self, batches: Iterable[tuple[np.ndarray, np.ndarray]]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Take batches of (rows, keys), in any order. Return the new items and their keys."""
        numbering, first = Numbering(), self._item_count
        pending: list[tuple[np.ndarray, np.ndarray]] = []
        pending_count = 0
        for rows, keys in batches:
            pending.append((rows.astype(np.int32), numbering.number(keys) + first))
            pending_count += len(rows)
            self._item_count = first + len(numbering.keys)
            # Repeats are shed often enough to bound memory, and seldom enough to stay linear.
            if pending_count > max(MIN_PENDING_RECORDS, len(self._items) // 2):
                self._absorb(pending)
                pending_count = 0
        self._absorb(pending)
        return np.arange(first, self._item_count, dtype=np.int32), numbering.keys

    def _absorb(self, pending: list[tuple[np.ndarray, np.ndarray]]) -> None:
        if not pending:
            return
        sizes = np.diff(self._starts)
        for rows, _ in pending:
            _count_rows(rows, sizes)
        starts = _starts(sizes)
        self._items, ends = _spread(self._starts, self._items, starts)
        while pending:
            _append(*pending.pop(), ends, self._items)
        self._items = self._items[: _drop_repeats(starts, self._items, self._item_count)]
        self._starts = starts

    def count(self, links: Links) -> np.ndarray:
        """For each row, how many different targets its items are linked to."""
        targets, columns = np.unique(links.ids, return_inverse=True)
        return _count_columns(*self._operands(links.items, columns), len(targets))

    def matrix(self, links: Sequence[Links], numbers: Sequence[Numbers], dtype: Any) -> Covariates:
        numbering = Numbering()
        linked = _joined((numbering.number(part.ids) for part in links), np.int32)
        valued = _joined((numbering.number(part.ids) for part in numbers), np.int32)
        ids = np.sort(numbering.keys)
        column_of = np.searchsorted(ids, numbering.keys).astype(np.int32)

        operands = self._operands(_joined((p.items for p in links), np.int32), column_of[linked])
        rows = _joined((part.rows for part in numbers), np.int32)
        number_starts, order = _group(rows, self.row_count)
        number_values = _joined((part.values for part in numbers), dtype)[order]
        indptr = _starts(_count_columns(*operands, len(ids)) + np.diff(number_starts))
        index_type = np.int32 if indptr[-1] < 2**31 else np.int64
        indices, data = np.empty(indptr[-1], index_type), np.empty(indptr[-1], dtype)
        _fill(
            *operands,
            len(ids),
            number_starts,
            column_of[valued][order],
            number_values,
            indices,
            data,
        )
        values = csr_array((data, indices, indptr.astype(index_type)), (self.row_count, len(ids)))
        values.has_canonical_format = True
        return Covariates(ids, _concepts(ids), values)

    def _operands(self, items: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, ...]:
        link_starts, order = _group(items, self._item_count)
        return self._starts, self._items, link_starts, columns.astype(np.int32)[order]


def matches(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A join: every pair of positions at which the two arrays hold the same key."""
    order = np.argsort(right, kind="stable")
    first, last = (np.searchsorted(right[order], left, side) for side in ("left", "right"))
    sizes = last - first
    within = np.arange(sizes.sum()) - np.repeat(_starts(sizes)[:-1] - first, sizes)
    return np.repeat(np.arange(len(left)), sizes), order[within]


def _concepts(ids: np.ndarray) -> np.ndarray:
    factors = np.zeros(1000, np.int64)
    for analysis in ANALYSES.values():
        factors[analysis.id] = CONCEPT_FACTOR.get(analysis.shape, 0)
    factor = factors[ids % 1000]
    return np.floor_divide(ids, factor, out=np.zeros_like(ids), where=factor > 0)


def _joined(arrays: Iterable[np.ndarray], dtype: Any) -> np.ndarray:
    return np.concatenate([np.empty(0, dtype), *arrays], dtype=dtype)


def _starts(sizes: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(sizes)])


def _group(groups: np.ndarray, group_count: int) -> tuple[np.ndarray, np.ndarray]:
    """A counting sort: where each group starts, and the order that brings it together."""
    starts = _starts(np.bincount(groups, minlength=group_count))
    order = np.empty(len(groups), np.int32)
    _append(groups, np.arange(len(groups), dtype=np.int32), starts.copy(), order)
    return starts, order


@njit(cache=True, nogil=True)
def _number(
    keys: np.ndarray,
    done: int,
    numbers: np.ndarray,
    slots: np.ndarray,
    known: np.ndarray,
    count: int,
) -> tuple[int, int]:
    """Look keys up in an open-addressing table, adding new ones until `known` is full."""
    last = len(slots) - 1
    for position in range(done, len(keys)):
        key = keys[position]
        slot = ((key ^ (key >> 24)) * 0x2545F4914F6CDD1D >> 32) & last
        while slots[slot] >= 0 and known[slots[slot]] != key:
            slot = (slot + 1) & last
        if slots[slot] < 0:
            if count == len(known):
                return position, count
            slots[slot], known[count] = count, key
            count += 1
        numbers[position] = slots[slot]
    return len(keys), count


@njit(cache=True, nogil=True)
def _count_rows(rows: np.ndarray, sizes: np.ndarray) -> None:
    for row in rows:
        sizes[row] += 1


@njit(cache=True, nogil=True)
def _spread(
    old_starts: np.ndarray, old_items: np.ndarray, starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Copy each row to its new start, and tell where its free room begins."""
    items = np.empty(starts[-1], np.int32)
    ends = starts[:-1].copy()
    for row in range(len(ends)):
        old = old_items[old_starts[row] : old_starts[row + 1]]
        new = items[starts[row] :]
        for position in range(len(old)):
            new[position] = old[position]
        ends[row] += len(old)
    return items, ends


@njit(cache=True, nogil=True)
def _append(rows: np.ndarray, new_items: np.ndarray, ends: np.ndarray, items: np.ndarray) -> None:
    for position, row in enumerate(rows):
        items[ends[row]] = new_items[position]
        ends[row] += 1


@njit(cache=True, nogil=True)
def _drop_repeats(starts: np.ndarray, items: np.ndarray, item_count: int) -> int:
    seen_in = np.full(item_count, -1, np.int32)
    kept = 0
    for row in range(len(starts) - 1):
        own = items[starts[row] : starts[row + 1]]
        starts[row] = kept
        for item in own:
            items[kept] = item
            kept += seen_in[item] != row
            seen_in[item] = row
    starts[-1] = kept
    return kept


@njit(cache=True, nogil=True)
def _count_columns(
    starts: np.ndarray, items: np.ndarray, link_starts: np.ndarray, links: np.ndarray, width: int
) -> np.ndarray:
    seen_in = np.full(width, -1, np.int32)
    sizes = np.zeros(len(starts) - 1, np.int64)
    for row in range(len(sizes)):
        size = 0
        for item in items[starts[row] : starts[row + 1]]:
            for link in range(link_starts[item], link_starts[item + 1]):
                size += seen_in[links[link]] != row
                seen_in[links[link]] = row
        sizes[row] = size
    return sizes


@njit(cache=True, nogil=True)
def _fill(
    starts: np.ndarray,
    items: np.ndarray,
    link_starts: np.ndarray,
    links: np.ndarray,
    width: int,
    number_starts: np.ndarray,
    number_columns: np.ndarray,
    number_values: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
) -> None:
    """Write each row's columns in order with no sort: set their bits, then read the bits back.

    `used` has one bit for each word of `bits`, so a row's cost does not grow with the width.
    """
    bits = np.zeros(width // 64 + 1, np.int64)
    used = np.zeros(width // 4096 + 1, np.int64)
    value_of = np.ones(width, data.dtype)
    size = 0
    for row in range(len(starts) - 1):
        for item in items[starts[row] : starts[row + 1]]:
            for link in range(link_starts[item], link_starts[item + 1]):
                _set_bit(bits, used, links[link])
        for number in range(number_starts[row], number_starts[row + 1]):
            _set_bit(bits, used, number_columns[number])
            value_of[number_columns[number]] = number_values[number]
        for block in range(len(used)):
            while used[block]:
                word = 64 * block + trailing_zeros(used[block])
                used[block] &= used[block] - 1
                while bits[word]:
                    column = 64 * word + trailing_zeros(bits[word])
                    bits[word] &= bits[word] - 1
                    indices[size], data[size] = column, value_of[column]
                    size += 1


@njit(cache=True, inline="always")
def _set_bit(bits: np.ndarray, used: np.ndarray, column: int) -> None:
    bits[column >> 6] |= 1 << (column & 63)
    used[column >> 12] |= 1 << (column >> 6 & 63)
