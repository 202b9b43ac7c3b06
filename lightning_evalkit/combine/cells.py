"""Positives or negatives picked out of score chunks, and put in order."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lightning_evalkit.kernels.sorting import (
    bracket,
    column_starts,
    paired,
    running_sums,
    sort_in_place,
    sorted_with,
)
from lightning_evalkit.kernels.tensors import pick, to_numpy
from lightning_evalkit.kernels.threads import in_threads
from lightning_evalkit.tallies.chunks import Chunk

# Sortable keys, and their weights if they have any.
Cells = tuple[np.ndarray, np.ndarray | None]

# From a chunk and some cells' classes and rows to their columns in a table; -1 leaves a cell out.
Placement = Callable[[Chunk, np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class View:
    """How the cells of chunks fall into the columns of a table. By default each class is a column."""

    columns: int
    key_dtype: Any
    placement: Placement | None = None

    def cells(self, chunks: list[Chunk], positive: bool) -> Cells:
        elements = sum(chunk["keys"].numel() for chunk in chunks) if chunks and "truth" in chunks[0] else 0
        parts = in_threads(lambda chunk: self._cells_of(chunk, positive), chunks, elements // 4)
        nothing = np.empty(0, self.key_dtype)
        return concatenated([(nothing if self.columns == 1 else paired(nothing, nothing), None), *parts])

    def _cells_of(self, chunk: Chunk, positive: bool) -> Cells:
        own = positive and "own" in chunk
        values = chunk["own" if own else "keys"]
        keys, found = pick(values, chunk.get("truth"), int(positive))
        keys, weights = keys.astype(self.key_dtype, copy=False), None
        if self.columns == 1 and self.placement is None and "weight" not in chunk:
            return keys, None
        positions = to_numpy(found)
        classes = positions // values.shape[1]  # several times quicker than divmod
        rows = positions - classes * values.shape[1]
        classes = to_numpy(chunk["label"])[0, rows] if own else classes
        columns = classes if self.placement is None else self.placement(chunk, classes, rows)
        wanted = columns >= 0
        if "weight" in chunk:
            weights = to_numpy(chunk["weight"])
            weights = weights.take(rows if len(weights) == 1 else positions)
            wanted &= weights > 0
        if not wanted.all():
            keys, columns, weights = keys[wanted], columns[wanted], None if weights is None else weights[wanted]
        return keys if self.columns == 1 else paired(columns, keys), weights


def concatenated(parts: Iterable[Cells]) -> Cells:
    keys, weights = zip(*parts, strict=True)
    if all(part is None for part in weights):
        return np.concatenate(keys), None
    filled = [np.ones(len(k), np.int8) if w is None else w for k, w in zip(keys, weights, strict=True)]
    return np.concatenate(keys), np.concatenate(filled)


class Ordered:
    """Cells sorted by column and key. It takes over the array of keys."""

    def __init__(self, cells: Cells, columns: int = 1) -> None:
        self.keys, weights = cells
        if weights is None:
            sort_in_place(self.keys)
        else:
            self.keys, weights = sorted_with(self.keys, weights)
        self.starts = np.array([0, len(self.keys)]) if columns == 1 else column_starts(self.keys, columns)
        self._running = None if weights is None or not len(weights) else running_sums(weights, self.starts)

    def mass(self, ends: np.ndarray, columns: Any = 0) -> np.ndarray:
        """The weight of the cells from the start of their column up to each end."""
        first = self.starts[columns]
        if self._running is None:
            return ends if len(self.starts) == 2 else ends - first
        return np.where(ends > first, self._running.take(ends - 1), 0)

    def totals(self) -> np.ndarray:
        return self.mass(self.starts[1:], np.arange(len(self.starts) - 1))

    def count(self, cuts: np.ndarray, columns: Any = 0) -> tuple[np.ndarray, np.ndarray]:
        """The weight before each sorted cut, and the weight before or at it."""
        below, through = bracket(self.keys, cuts)
        return self.mass(below, columns), self.mass(through, columns)
