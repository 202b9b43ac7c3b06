"""Mutual information from the distances to nearest neighbours."""

from typing import Any

import numpy as np
from scipy.spatial import KDTree
from scipy.special import digamma
from torch import Tensor

from lightning_evalkit.errors import InputError
from lightning_evalkit.features.columns import score_columns
from lightning_evalkit.features.inputs import TargetKind, as_target, centred, check_count, host_table, is_classes

_JITTER = 1e-8  # relative; the estimators assume that no two distances tie


def mutual_info(X: Any, y: Any, *, task: TargetKind | None = None, neighbors: int = 3, seed: int = 0) -> Tensor:
    """The mutual information of each column with ``y``, in nats. A negative estimate, or a constant, gives 0.

    For a quantity this is the first estimator of Kraskov, Stögbauer and Grassberger; for classes it is Ross's, which
    leaves out a class of one row. Seeded noise breaks ties, and the order of the rows does not matter.

    Args:
        task: What ``y`` is. By default floats are a quantity (``regression``) and all else is ``classification``.
    """
    check_count(neighbors, "neighbors")
    table = host_table(X)
    target = as_target(y, len(table), task)
    by_target = target.argsort()
    if is_classes(target):
        sizes = np.bincount(target)
        by_target, sizes = by_target[sizes[target[by_target]] > 1], sizes[sizes > 1]
        if not len(sizes):
            raise InputError("No class has two rows. If y is a quantity, pass task='regression'.")
    elif len(table) <= neighbors:
        raise InputError(f"{len(table)} rows are too few for {neighbors} neighbors. Pass more rows, or lower that.")
    target = target[by_target]
    noise = _JITTER * np.random.default_rng(seed).standard_normal((2, len(target)))

    def score(columns: np.ndarray) -> float:
        column = columns[0].take(by_target)
        if column.min() == column.max() or target[0] == target[-1]:
            return 0.0
        if is_classes(target):
            return max(_with_classes(column, sizes, neighbors, noise[0]), 0.0)
        return max(_with_quantity(column, target, neighbors, noise), 0.0)

    return score_columns("mutual information", score, table, cost=16)


def _jittered(values: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """With variance 1. The noise follows the typical value, as one outlier would make it drown the rest."""
    values = centred(values)
    sizes = np.abs(values)
    return (values + noise * sizes.clip(min=np.median(sizes[sizes > 0]))) / values.std()


def _with_quantity(column: np.ndarray, target: np.ndarray, neighbors: int, noise: np.ndarray) -> float:
    order = np.lexsort((column, target))  # a row's noise then follows from its values, not from its position
    x, y = _jittered(column[order], noise[0]), _jittered(target, noise[1])
    points = np.stack([x, y], 1)
    radius = KDTree(points, balanced_tree=False).query(points, [neighbors + 1], p=np.inf)[0][:, 0]
    return digamma(len(x)) + digamma(neighbors) - _crowding(x, radius) - _crowding(y, radius)


def _with_classes(column: np.ndarray, sizes: np.ndarray, neighbors: int, noise: np.ndarray) -> float:
    bounds = sizes.cumsum()[:-1]
    for part in np.split(column, bounds):
        part.sort()  # a row's noise then follows from its values, not from its position
    x, used = _jittered(column, noise), np.minimum(neighbors, sizes - 1)
    radius = np.concatenate([_reach(part, count) for part, count in zip(np.split(x, bounds), used, strict=True)])
    return digamma(len(x)) + np.average(digamma(used) - digamma(sizes), weights=sizes) - _crowding(x, radius)


def _reach(values: np.ndarray, neighbors: int) -> np.ndarray:
    """Sort in place, and give each value's distance to its k-th neighbour: the tightest window of k + 1 around it."""
    values.sort()
    radius, windows = np.full(len(values), np.inf), len(values) - neighbors
    for offset in range(neighbors + 1):
        inside = slice(offset, offset + windows)
        farthest = np.maximum(values[inside] - values[:windows], values[neighbors:] - values[inside])
        np.minimum(radius[inside], farthest, out=radius[inside])
    return radius


def _crowding(values: np.ndarray, radius: np.ndarray) -> float:
    """The mean digamma of how many values lie strictly within each one's radius, itself included."""
    order = values.argsort()
    values, radius = values[order], radius[order].clip(min=np.finfo(np.float64).tiny)
    counts = _ends(values, radius) + _ends(-values[::-1], radius[::-1])[::-1] - len(values)
    tally = np.bincount(counts)[1:]
    return (tally * digamma(np.arange(1, len(tally) + 1))).sum() / len(values)


def _ends(values: np.ndarray, radius: np.ndarray) -> np.ndarray:
    """Where each radius ends among sorted values. A neighbour lies right on it, so differences decide, not sums."""
    ends = values.searchsorted(values + radius, "right")
    while (outside := values[ends - 1] - values >= radius).any():
        ends -= outside
    return ends
