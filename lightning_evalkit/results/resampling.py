"""Bootstrap the tallies rather than the rows. Each true class keeps its size."""

from dataclasses import replace
from typing import Any

import numpy as np

from lightning_evalkit.combine.summary import Counts, Summary
from lightning_evalkit.combine.table import RankTable
from lightning_evalkit.kernels.sorting import running_sums

Generator = np.random.Generator


class Strata:
    """Counts of rows in cells. The cells ``starts[i]:starts[i + 1]`` are one stratum."""

    def __init__(self, cells: np.ndarray, starts: np.ndarray) -> None:
        self.cells, self.starts = cells.astype(np.int64), starts
        bounds = np.append(0, self.cells.cumsum())[starts]
        self.totals = np.diff(bounds)
        # Drawing rows is quicker than a binomial for each cell, unless the rows far outnumber the cells.
        self._cell_of_row = None
        if bounds[-1] <= 8 * len(cells):
            self._cell_of_row = np.arange(len(cells)).repeat(self.cells)
            self._first, self._size = (
                x.repeat(self.totals) if len(x) > 1 else x[0] for x in (bounds[:-1], self.totals)
            )

    def draw(self, count: int, rng: Generator) -> np.ndarray:
        """[count, cells]."""
        drawn = np.zeros((count, len(self.cells)), np.int64)
        if self._cell_of_row is not None:
            for replicate in drawn if len(self._cell_of_row) else []:
                rows = rng.integers(self._size, size=len(self._cell_of_row))
                np.add.at(replicate, self._cell_of_row.take(np.add(rows, self._first, out=rows)), 1)
            return drawn
        for stratum in self.totals.nonzero()[0]:
            filled = self.starts[stratum] + self.cells[self.starts[stratum] : self.starts[stratum + 1]].nonzero()[0]
            drawn[:, filled] = rng.multinomial(self.totals[stratum], self.cells[filled] / self.totals[stratum], count)
        return drawn


def _sizes(summary: Summary, count: int) -> dict[str, np.ndarray]:
    return {name: summary.sums[name].repeat(count, 0) for name in ("rows", "weight")}


def resampled_counts(summary: Summary, count: int, rng: Generator) -> Summary:
    plan, c = summary.plan, summary.counts
    sums = _sizes(summary, count)

    def hits(right: np.ndarray, wrong: np.ndarray) -> np.ndarray:
        total = (right + wrong)[0]
        return rng.binomial(total.astype(np.int64), right[0] / np.maximum(total, 1), (count, len(total))).astype(float)

    if plan.task != "multiclass":
        tp, fp, fn, tn = (np.nan_to_num(summary.sum(name)) for name in ("tp", "fp", "fn", "tn"))
        found, cleared = hits(tp, fn), hits(tn, fp)
        if plan.columns > 1:  # labels of one row are not independent, so let their errors all rise and fall together
            found, cleared = np.sort(found, 0), np.sort(cleared, 0)
        resampled = replace(summary, size=count, sums=sums, tables={})
        return resampled.with_sides(Counts(found, tn + fp - cleared, tp + fn - found, cleared))
    if "matrix" in summary.sums and (plan.columns <= 32 or ("matrix" in plan.needs and plan.columns <= 256)):
        strata = Strata(summary.sums["matrix"][0], np.arange(plan.columns + 1) * plan.columns)
        sums["matrix"] = strata.draw(count, rng).astype(float)
    else:  # each class's misses are drawn, and then shared among the classes as the false positives were
        found = hits(c.tp, c.fn)
        missed = c.tp + c.fn - found
        shares = c.fp[0] / c.fp.sum() if c.fp.any() else np.full(plan.columns, 1 / plan.columns)
        wrong = rng.multinomial(missed.sum(1).astype(np.int64), shares)
        sums["by_truth"] = np.stack([found, missed], -1).reshape(count, -1)
        sums["by_guess"] = np.stack([found, wrong], -1).reshape(count, -1)
    return replace(summary, size=count, sums=sums, tables={})


class TableSampler:
    """Resamples the positives and the negatives of each column of a rank table."""

    def __init__(self, table: RankTable) -> None:
        self.table, steps = table, table.steps()
        columns = np.arange(len(table)).repeat(np.diff(table.starts))
        self.positives = Strata(steps.hits, table.starts)
        # A column's negatives lie before its first cut, at it, before the next, ..., and past the last.
        self.before = 2 * np.arange(len(table.cuts)) + columns
        starts = 2 * table.starts + np.arange(len(table) + 1)
        running = np.empty(starts[-1])
        running[self.before], running[self.before + 1], running[starts[1:] - 1] = (
            steps.fp_above,
            steps.fp,
            table.negatives,
        )
        cells = np.diff(running, prepend=0)
        cells[starts[:-1]] = running[starts[:-1]]
        self.negatives = Strata(cells, starts)

    def draw(self, count: int, rng: Generator, positives: bool = True, negatives: bool = True) -> tuple[Any, Any]:
        hits, cells = (
            strata.draw(count, rng) if varies else np.tile(strata.cells, (count, 1))
            for strata, varies in ((self.positives, positives), (self.negatives, negatives))
        )
        return hits, cells

    def summary_of(self, summary: Summary, hits: np.ndarray, cells: np.ndarray) -> Summary:
        """The table's columns once for each row of these cell counts, without the cuts that no positive has."""
        table, count = self.table, len(hits)

        def tiled(starts: np.ndarray) -> np.ndarray:
            return np.append((starts[:-1] + starts[-1] * np.arange(count)[:, None]).ravel(), starts[-1] * count)

        used = (hits.ravel() > 0).nonzero()[0]
        starts, cell_starts = used.searchsorted(tiled(table.starts)), tiled(self.negatives.starts)
        fp = running_sums(cells.ravel(), cell_starts)
        replicate, cut = (0, used) if count == 1 else np.divmod(used, max(len(table.cuts), 1))
        before = self.before.take(cut) + replicate * cells.shape[1]
        tp = running_sums(hits.take(used), starts)
        negatives = fp[cell_starts[1:] - 1].astype(np.float64)
        drawn = RankTable(starts, table.cuts.take(cut), tp, fp.take(before + 1), fp.take(before), negatives)
        return replace(summary, size=count, sums=_sizes(summary, count), tables={"classes": drawn})
