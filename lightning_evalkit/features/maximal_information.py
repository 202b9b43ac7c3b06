"""The maximal information coefficient, by the approximation of Reshef and others (Science, 2011)."""

from bisect import bisect_left
from typing import Any

import numpy as np
from scipy.special import xlogy
from torch import Tensor

from lightning_evalkit.errors import ConfigError, InputError
from lightning_evalkit.features.columns import score_columns
from lightning_evalkit.features.inputs import as_numbers, check_count, host_table
from lightning_evalkit.kernels.threads import spans

MOST_CUTS = 4096  # the time grows as the cube of this

_BLOCK_CELLS = 1 << 15


def mic(X: Any, y: Any, *, alpha: float = 0.6, c: int = 15) -> Tensor:
    """The MIC of each column with ``y``, from 0 to 1. A constant scores 0.

    Args:
        alpha: A grid has at most ``rows ** alpha`` cells.
        c: The search for a grid of m columns tries at most ``c * m`` places to cut.
    """
    check_count(c, "c")
    if not 0 < alpha <= 1:
        raise ConfigError(f"cannot be {alpha!r}. Give an exponent above 0 and up to 1.", "alpha")
    table = host_table(X)
    target = _Axis(as_numbers(y, len(table)))
    cells = int(max(len(table) ** alpha, 4))
    if (cuts := min(c * (cells // 2), len(table))) > MOST_CUTS:
        raise InputError(
            f"MIC of {len(table):,} rows would try {cuts:,} cuts, past the limit of {MOST_CUTS:,}. "
            "Pass a sample of the rows, lower alpha or c, or use distance_correlation."
        )

    def score(columns: np.ndarray) -> float:
        column = _Axis(columns[0])
        return min(max(_best_grid(column, target, cells, c), _best_grid(target, column, cells, c)), 1.0)

    return score_columns("MIC", score, table, cost=cuts // 16)


class _Axis:
    """A variable's order, and the edges of its runs of equal values, which no cut may part."""

    def __init__(self, values: np.ndarray) -> None:
        self.order = values.argsort()
        ordered = values[self.order]
        self.edges = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]))


def _even_parts(edges: np.ndarray, parts: int) -> np.ndarray:
    """Some of the edges, for at most so many parts. A run joins a part if that brings it nearer to its fair share."""
    middles, chosen = ((edges[:-1] + edges[1:]) / 2).data, [0]
    places = edges.data  # indexing a memoryview gives Python numbers, without converting the whole array
    while (last := chosen[-1]) < len(middles):
        share = (places[-1] - places[last]) / (parts - len(chosen) + 1)
        chosen.append(bisect_left(middles, places[last] + share, last + 1))
    return edges[chosen]


def _clumps(edges: np.ndarray, bins: np.ndarray) -> np.ndarray:
    """The edges that are worth a cut: all but those between two runs that lie wholly in one bin."""
    low, high = np.minimum.reduceat(bins, edges[:-1]), np.maximum.reduceat(bins, edges[:-1])
    alike = (low[:-1] == high[1:]) & (high[:-1] == low[1:])
    return edges[np.concatenate([[True], ~alike, [True]])]


def _best_grid(searched: _Axis, even: _Axis, cells: int, c: int) -> float:
    """The best normalised information of grids that cut one axis evenly, and the other as well as it can be."""
    points, best = len(even.order), 0.0
    n_log_n = xlogy(np.arange(points + 1.0), np.arange(points + 1.0))
    bin_of, tried = np.empty(points, np.int64), set()
    for wanted in range(2, cells // 2 + 1):
        sizes, most_columns = np.diff(_even_parts(even.edges, wanted)), cells // wanted
        # A variable with few values gives the same bins again and again.
        if len(sizes) < 2 or (key := (sizes.tobytes(), most_columns)) in tried:
            continue
        tried.add(key)
        bin_of[even.order] = np.arange(len(sizes)).repeat(sizes)
        bins = bin_of[searched.order]
        edges = _clumps(searched.edges, bins)
        if len(edges) - 1 > c * most_columns:
            edges = _even_parts(edges, c * most_columns)
        if len(edges) > 2:
            slots = bins * len(edges) + np.arange(1, len(edges)).repeat(np.diff(edges))
            before = np.bincount(slots, minlength=len(sizes) * len(edges)).reshape(len(sizes), -1).cumsum(1)
            left = _least_entropy(before, edges, most_columns, n_log_n)
            information = (left[0] - left[1:]) / points
            best = max(best, (information / np.log(np.arange(2, most_columns + 1).clip(max=len(sizes)))).max())
    return best


def _least_entropy(before: np.ndarray, edges: np.ndarray, most_columns: int, n_log_n: np.ndarray) -> np.ndarray:
    """The least entropy of the bins within at most 1, 2, ... columns, summed over the points.

    ``before`` counts each bin's points before each edge. Entropy adds up over columns, so the best way to reach an
    edge with m columns extends the best way to reach an earlier one with m - 1.
    """
    least = np.empty((most_columns, len(edges)))
    for ends in spans(len(edges), _BLOCK_CELLS // len(edges)):
        starts = slice(ends.stop)
        widths = edges[ends, None] - edges[starts]
        entropy = n_log_n.take(widths, mode="clip")
        for counts in before:
            entropy -= n_log_n.take(counts[ends, None] - counts[starts], mode="clip")
        entropy[widths < 0] = np.inf
        least[0, ends] = entropy[:, 0]
        for columns in range(1, most_columns):
            least[columns, ends] = (entropy + least[columns - 1, starts]).min(1)
    return least[:, -1]
