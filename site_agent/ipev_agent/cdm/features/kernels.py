"""The loops of `matrix.py`, compiled. Positions are unsigned, which spares a test on each use."""

from typing import Any

import numpy as np
from numba import boolean, uint64
from numba.extending import intrinsic

from ipev_agent.compiled import compiled

# Links are copied this many at a time: most items have fewer, so the loop is easy to predict.
STRIDE = 4

Array = np.ndarray


def _lowest_bit(_context: Any, word: Any) -> tuple[Any, Any]:
    """The position of a word's lowest set bit, in one instruction."""

    def build(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], context.get_constant(boolean, False))

    return word(word), build


lowest_bit: Any = intrinsic(_lowest_bit)


@compiled()
def number(
    keys: Array, done: int, numbers: Array, slots: Array, known: Array, count: int
) -> tuple[int, int]:
    """Look keys up in an open-addressing table, adding new ones until `known` is full."""
    last = len(slots) - 1
    for position in range(done, len(keys)):
        key = keys[uint64(position)]
        slot = ((key ^ (key >> 24)) * 0x2545F4914F6CDD1D >> 32) & last
        while slots[slot] >= 0 and known[uint64(slots[slot])] != key:
            slot = (slot + 1) & last
        if slots[slot] < 0:
            if count == len(known):
                return position, count
            slots[slot], known[count] = count, key
            count += 1
        numbers[uint64(position)] = slots[slot]
    return len(keys), count


@compiled()
def tally(groups: Array, sizes: Array) -> None:
    for group in groups:
        sizes[group] += 1


@compiled()
def place(groups: Array, members: Array, ends: Array, placed: Array) -> None:
    """Put each member at the end of its group."""
    for position, group in enumerate(groups):
        placed[uint64(ends[group])] = members[uint64(position)]
        ends[group] += 1


@compiled()
def drop_repeats(starts: Array, items: Array, item_count: int) -> int:
    seen_in = np.full(item_count, -1, np.int32)
    kept = 0
    for row in range(len(starts) - 1):
        own = items[starts[row] : starts[row + 1]]
        starts[row] = kept
        for item in own:
            items[uint64(kept)] = item
            kept += seen_in[item] != row
            seen_in[item] = row
    starts[-1] = kept
    return kept


@compiled()
def count_targets(
    starts: Array, items: Array, link_starts: Array, links: Array, width: int
) -> Array:
    seen_in = np.full(width, -1, np.int32)
    sizes = np.zeros(len(starts) - 1, np.int64)
    for row in range(len(sizes)):
        for item in items[starts[row] : starts[row + 1]]:
            for link in range(link_starts[item], link_starts[item + uint64(1)]):
                sizes[row] += seen_in[links[link]] != row
                seen_in[links[link]] = row
    return sizes


@compiled()
def write_rows(
    starts: Array,
    items: Array,
    link_starts: Array,
    links: Array,
    width: int,
    first_row: int,
    indptr: Array,
    indices: Array,
) -> int:
    """Write rows of columns until `indices` may be too short, and return the next row.

    Nothing is sorted: a row's columns set bits, which are read back in order. `used` has a bit
    for each word of `bits`, so that a row's cost hardly grows with the width.
    """
    bits = np.zeros(width // 64 + 1, np.uint64)
    used = np.zeros(width // 4096 + 1, np.uint64)
    # A row has each item once, so it cannot have more links than there are.
    columns = np.empty(len(links), np.uint32)
    one = uint64(1)
    for row in range(first_row, len(indptr) - 1):
        size = uint64(indptr[row])
        if indptr[row] + width > len(indices):
            return row
        found = uint64(0)
        for part in range(len(starts)):
            for item in items[starts[part, row] : starts[part, row + 1]]:
                first = uint64(link_starts[item])
                count = uint64(link_starts[item + one]) - first
                for block in range(0, max(count, one), STRIDE):
                    for step in range(STRIDE):
                        columns[found + uint64(block + step)] = links[first + uint64(block + step)]
                found += count
        for column in columns[:found]:
            bits[column >> uint64(6)] |= one << (column & uint64(63))
            used[column >> uint64(12)] |= one << (column >> uint64(6) & uint64(63))
        for block in range(len(used)):
            words, used[block] = used[block], 0
            while words:
                word = uint64(64 * block) + lowest_bit(words)
                words &= words - one
                remaining, bits[word] = bits[word], 0
                while remaining:
                    indices[size] = uint64(64) * word + lowest_bit(remaining)
                    remaining &= remaining - one
                    size += one
        indptr[row + 1] = size
    return len(indptr) - 1


@compiled()
def write_values(
    rows: Array, columns: Array, values: Array, indptr: Array, indices: Array, data: Array
) -> None:
    for position, row in enumerate(rows):
        own = indices[indptr[row] : indptr[row + 1]]
        data[indptr[row] + np.searchsorted(own, columns[position])] = values[position]
