"""The used rows of a matrix, stored by column in blocks that fit the processor's cache."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ipev_agent.learning.solver.vectors import WIDTH

BLOCK_ROWS = 8192
LARGEST_VALUE = 1e50
# Partial sums are taken over fixed strips of blocks, so that no sum depends on the thread count.
STRIPS = 16

Map = Callable[[Callable, Iterable], Iterable]


class Block(NamedTuple):
    """Two bytes for each nonzero. A column that holds only ones stores no values."""

    starts: np.ndarray
    rows: np.ndarray
    value_starts: np.ndarray
    values: np.ndarray


class BlockedMatrix:
    def __init__(self, x: sparse.csr_array, used: np.ndarray, threads: int, run: Map) -> None:
        self.x, self.used, self.threads, self.run = x, used, threads, run
        # Every block has a pointer for every column, so a very sparse matrix takes taller blocks.
        rows_to_fill_columns = 4 * x.shape[1] * x.shape[0] // max(x.nnz, 1)
        height = int(np.clip(rows_to_fill_columns, BLOCK_ROWS, 2**16))
        spans = [slice(start, start + height) for start in range(0, len(used), height)]
        blocks = list(zip(spans, run(lambda span: _block(x[used[span]]), spans), strict=True))
        self.strips = [blocks[first::STRIPS] for first in range(min(STRIPS, len(blocks)))]

    def total(
        self, shape: tuple[int, ...], add: Callable[[slice, Block, np.ndarray], None]
    ) -> np.ndarray:
        """The array that results when `add(rows, block, array)` has seen every block."""

        def strip_total(strip: list[tuple[slice, Block]]) -> np.ndarray:
            partial = aligned_zeros(*shape)
            for span, block in strip:
                add(span, block, partial)
            return partial

        return sum(self.run(strip_total, self.strips), np.zeros(shape))

    def take(self, rows: np.ndarray, columns: np.ndarray) -> sparse.csr_array:
        part = self.x[self.used[rows]][:, columns]
        part.sum_duplicates()
        return part


def aligned_zeros(*shape: int) -> np.ndarray:
    """Zeros of which no vector straddles two cache lines."""
    size = int(np.prod(shape))
    spare = np.zeros(size + WIDTH)
    start = -spare.ctypes.data // spare.itemsize % WIDTH
    return spare[start : start + size].reshape(shape)


def _block(part: sparse.csr_array) -> Block:
    by_column = part.tocsc()
    by_column.sum_duplicates()
    if not by_column.data.all():
        by_column.eliminate_zeros()
    starts, sizes = by_column.indptr.astype(np.int64), np.diff(by_column.indptr)
    has_values = np.zeros(len(sizes), bool)
    has_values[sizes > 0] = np.logical_or.reduceat(by_column.data != 1, starts[:-1][sizes > 0])
    values = by_column.data[np.repeat(has_values, sizes)].astype(np.float64)
    if not (np.abs(values) < LARGEST_VALUE).all():
        raise ValueError(f"x holds a value that is missing, infinite or beyond {LARGEST_VALUE}.")
    value_starts = np.concatenate([[0], np.cumsum(sizes * has_values, dtype=np.int64)])
    return Block(starts, by_column.indices.astype(np.uint16), value_starts, values)
