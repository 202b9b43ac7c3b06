"""The rank table: all that ranking metrics, curves, operating points and their intervals need."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lightning_evalkit.kernels.threads import in_threads, spans

_BLOCK = 1 << 15


@dataclass(frozen=True)
class RankTable:
    """For each column (a class, or a class within a group), its distinct positive scores, strictest first.

    Column ``c`` has the cuts ``starts[c]:starts[c + 1]``.
    """

    starts: np.ndarray
    cuts: np.ndarray  # as keys: negated scores
    tp: np.ndarray  # the positives at or above each cut
    fp: np.ndarray  # the negatives at or above it
    fp_above: np.ndarray  # the negatives strictly above it
    negatives: np.ndarray  # float64, for each column

    @classmethod
    def joined(cls, tables: list["RankTable"]) -> "RankTable":
        """Their columns, one table's after another's."""
        lengths = np.concatenate([[0], *(np.diff(table.starts) for table in tables)])
        arrays = zip(*((t.cuts, t.tp, t.fp, t.fp_above, t.negatives) for t in tables), strict=True)
        return cls(lengths.cumsum(), *map(np.concatenate, arrays))

    def __len__(self) -> int:
        return len(self.negatives)

    @cached_property
    def positives(self) -> np.ndarray:
        positives, filled = np.zeros(len(self)), self.starts[1:] > self.starts[:-1]
        positives[filled] = self.tp[self.starts[1:][filled] - 1]
        return positives

    def columns(self, first: int, count: int = 1) -> "RankTable":
        starts = self.starts[first : first + count + 1]
        span = slice(starts[0], starts[-1])
        arrays = (self.cuts[span], self.tp[span], self.fp[span], self.fp_above[span])
        return RankTable(starts - starts[0], *arrays, self.negatives[first : first + count])

    def steps(self) -> "Steps":
        return Steps(self, slice(0, len(self.cuts)))

    def sum(self, term: Callable[["Steps"], np.ndarray]) -> np.ndarray:
        """For each column, the sum of ``term`` over its positives."""

        def partial(steps: Steps) -> np.ndarray:
            return np.add.reduceat(steps.hits * term(steps), steps.firsts)

        totals = np.zeros(len(self))
        for columns, part in self._blockwise(partial):
            totals[columns] += part
        return totals

    def best(self, merit: Callable[["Steps"], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """For each column, the highest merit and the strictest cut that has it. -inf and NaN are no merit."""

        def partial(steps: Steps) -> tuple[np.ndarray, np.ndarray]:
            merits = np.fmax(merit(steps), -np.inf)
            highest = np.maximum.reduceat(merits, steps.firsts)
            winners = np.flatnonzero(merits == steps.spread(highest))
            return highest, steps.span.start + winners[winners.searchsorted(steps.firsts)]

        merits, cuts = np.full(len(self), -np.inf), np.zeros(len(self), np.int64)
        for columns, (highest, where) in self._blockwise(partial):
            better = highest > merits[columns]
            merits[columns[better]], cuts[columns[better]] = highest[better], where[better]
        return merits, cuts

    def _blockwise(self, work: Callable[["Steps"], object]) -> list:
        """Blocks keep the temporaries in cache, and their size is fixed so that the bits are too."""

        def run(span: slice) -> tuple[np.ndarray, object]:
            steps = Steps(self, span)
            with np.errstate(all="ignore"):
                return steps.columns, work(steps)

        return in_threads(run, spans(len(self.cuts), _BLOCK), len(self.cuts))


class Steps:
    """A run of cuts in float64. At each, the ROC polygon climbs from (fp_above, tp_above) to (fp, tp)."""

    def __init__(self, table: RankTable, span: slice) -> None:
        self.table, self.span = table, span
        first, last = table.starts.searchsorted(span.start, "right") - 1, table.starts.searchsorted(span.stop)
        bounds = np.minimum(np.maximum(table.starts[first : last + 1], span.start), span.stop) - span.start
        filled = (bounds[1:] > bounds[:-1]).nonzero()[0]
        self.columns, self.firsts = first + filled, bounds[filled]
        self._lengths = bounds[filled + 1] - self.firsts
        self.tp, self.fp, self.fp_above = (x[span].astype(np.float64) for x in (table.tp, table.fp, table.fp_above))

    def spread(self, values: np.ndarray) -> np.ndarray:
        """From one value for each of these columns to one for each cut."""
        return values if len(values) == 1 else values.repeat(self._lengths)

    @cached_property
    def tp_above(self) -> np.ndarray:
        above = np.empty_like(self.tp)
        above[1:] = self.tp[:-1]
        above[self.firsts] = 0
        if len(above) and self.span.start > self.table.starts[self.columns[0]]:
            above[0] = self.table.tp[self.span.start - 1]
        return above

    @property
    def hits(self) -> np.ndarray:
        """The positives at each cut."""
        return self.tp - self.tp_above

    @property
    def positives(self) -> np.ndarray:
        return self.spread(self.table.positives[self.columns])

    @property
    def negatives(self) -> np.ndarray:
        return self.spread(self.table.negatives[self.columns])
