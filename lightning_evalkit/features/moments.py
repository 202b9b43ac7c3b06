"""The scores that follow from means and spreads. Their formulas serve both one call and ``FeatureScores``."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_evalkit.errors import InputError, listing, warn
from lightning_evalkit.features.inputs import as_classes, as_numbers, as_table, check_finite
from lightning_evalkit.kernels.adding import group_totals
from lightning_evalkit.kernels.tensors import home, on_host, to_numpy
from lightning_evalkit.kernels.threads import spans
from lightning_evalkit.tallies.moments import FIELDS, merged_moments
from lightning_evalkit.tallies.sums import MOMENTS, Adder, Sums

NEGATIVE = "chi2 needs counts or frequencies, but the features hold {value}. For signed values use anova_f."

_HOST_BLOCK, _DEVICE_BLOCK = 1 << 17, 1 << 24  # cells

# Each of FIELDS, as [classes, columns]. There is one class for a score that ignores them.
Moments = dict[str, np.ndarray]


def _variance(m: Moments) -> np.ndarray:
    return (m["spread_x"] / m["weight"])[0]


def _pearson(m: Moments) -> np.ndarray:
    scale = np.sqrt(m["spread_x"]) * np.sqrt(m["spread_y"])
    return np.where((scale > 0) & (scale < np.inf), m["spread_xy"] / scale, np.nan)[0].clip(-1, 1)


def _between_classes(m: Moments) -> np.ndarray:
    sizes, means = m["weight"], m["mean_x"] - m["mean_x"][:1]  # so that equal means leave exactly nothing
    spread = (sizes * (means - (sizes * means).sum(0) / sizes.sum(0)) ** 2).sum(0)
    return spread if len(sizes) > 1 else spread * np.nan


def _anova_f(m: Moments) -> np.ndarray:
    rows, classes, within = m["weight"].sum(0), len(m["weight"]), m["spread_x"].sum(0)
    ratio = _between_classes(m) / (classes - 1) / (within / (rows - classes))
    return np.where((rows > classes) & (within < np.inf), ratio, np.nan)


def _chi2(m: Moments) -> np.ndarray:
    # A class's total is size * its mean, and size * the overall mean is expected.
    return _between_classes(m) / ((m["weight"] * m["mean_x"]).sum(0) / m["weight"].sum(0))


@dataclass(frozen=True)
class Score:
    formula: Callable[[Moments], np.ndarray]
    by_class: bool
    requirement: str


SCORES = {
    "variance": Score(_variance, False, "values whose squares fit in float64"),
    "pearson": Score(_pearson, False, "a column and a target that both vary"),
    "anova_f": Score(_anova_f, True, "a column that varies, two classes or more, and more rows than classes"),
    "chi2": Score(_chi2, True, "a column that is not all zero, and two classes or more"),
}


def apply_formula(name: str, moments: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """The score of each column, and what the user must be told."""
    present = moments[moments[:, 0, 0] > 0]
    with np.errstate(all="ignore"):
        values = SCORES[name].formula(dict(zip(FIELDS, present.swapaxes(0, 1), strict=True)))
    if not np.isnan(values).any():
        return values, []
    columns = listing(np.flatnonzero(np.isnan(values)))
    return values, [f"{name} is NaN for column {columns}: it needs {SCORES[name].requirement}."]


def _blocks(table: Tensor, least_rows: int = 64) -> list[slice]:
    """A block should fit the cache, yet outweigh the sums that it is added to."""
    return spans(len(table), max((_HOST_BLOCK if on_host(table) else _DEVICE_BLOCK) // table.shape[1], least_rows))


def _moments(table: Tensor, y: Tensor | None = None) -> Tensor:
    adder = Adder(Sums(), None, None, None)
    for span in _blocks(table):
        adder.moments(table[span], None if y is None else y[span, None])
    return adder.sums.values[MOMENTS]


def _class_moments(table: Tensor, classes: Tensor) -> Tensor:
    count = int(classes.max()) + 1

    def of_block(span: slice) -> Tensor:
        adder = Adder(Sums(torch.arange(count)), None, None, classes[span])
        adder.moments(table[span])
        return adder.sums.values[MOMENTS]

    return reduce(merged_moments, map(of_block, _blocks(table, max(64, 8 * count))))


def _class_means(table: Tensor, classes: Tensor) -> Tensor:
    """The tally without its spreads, which chi2 does not read and which take most of the time."""
    sizes = classes.bincount()[:, None]
    blocks = _blocks(table, max(64, 8 * len(sizes)))
    totals = sum(group_totals(table[span].double(), classes[span], len(sizes)) for span in blocks)
    moments = table.new_zeros(len(sizes), len(FIELDS), table.shape[1], dtype=torch.float64)
    moments[:, FIELDS.index("weight")], moments[:, FIELDS.index("mean_x")] = sizes, totals / sizes
    return moments


def _joint_moments(table: Tensor, y: Tensor) -> Tensor:
    """The tally in a third of its passes. With every row at hand, a typical value can stand in for the mean."""
    if table.numel() <= _HOST_BLOCK // 8:  # too few cells to repay the extra steps
        return _moments(table, y)
    rows, sample = len(table), slice(None, None, len(table) // 16 + 1)
    near_x, near_y = table[sample].double().median(0).values, y[sample].median()
    dy = y - near_y
    factors, sums = torch.stack([torch.ones_like(dy), dy]), near_x.new_zeros(3, table.shape[1])
    for span in _blocks(table):
        dx = table[span].double() - near_x
        sums[:2].addmm_(factors[:, span], dx)
        sums[2:].addmm_(factors[:1, span], dx.mul_(dx))
    (sum_x, sum_xy, sum_xx), (sum_y, sum_yy) = sums, factors @ dy
    gap_x, gap_y = sum_x / rows, sum_y / rows
    spreads = sum_xx - gap_x * sum_x, sum_yy - gap_y * sum_y, sum_xy - gap_x * sum_y
    return torch.stack(torch.broadcast_tensors(y.new_tensor(rows), near_x + gap_x, near_y + gap_y, *spreads))[None]


def _score(name: str, tally: Callable[..., Tensor], table: Tensor, *target: np.ndarray) -> Tensor:
    table = table.to(home(table.device))
    moments = to_numpy(tally(table, *(torch.from_numpy(y).to(table.device) for y in target)))
    if not np.isfinite(moments).all():  # a bad value shows here, which saves a pass over a good table
        check_finite(to_numpy(table))
    values, notes = apply_formula(name, moments)
    for note in notes:
        warn(note)
    return torch.from_numpy(values)


def variance(X: Any, y: Any = None) -> Tensor:
    """The variance of each column, divided by the number of rows. ``y`` is ignored.

    >>> variance([[0, 5], [2, 5]]).tolist()
    [1.0, 0.0]
    """
    return _score("variance", _moments, as_table(X))


def pearson(X: Any, y: Any, *, absolute: bool = False) -> Tensor:
    """Pearson's correlation of each column with ``y``. For ``SelectKBest`` you will want it ``absolute``."""
    table = as_table(X)
    scores = _score("pearson", _joint_moments, table, as_numbers(y, len(table)))
    return scores.abs() if absolute else scores


def anova_f(X: Any, y: Any) -> Tensor:
    """The one-way ANOVA F of each column across the classes in ``y``."""
    table = as_table(X)
    return _score("anova_f", _class_moments, table, as_classes(y, len(table)))


def chi2(X: Any, y: Any) -> Tensor:
    """Chi-squared between each column's totals in the classes of ``y`` and the classes' sizes."""
    table = as_table(X)
    if (least := table.min().item()) < 0:
        raise InputError(NEGATIVE.format(value=f"{least:.7g}"))
    return _score("chi2", _class_means, table, as_classes(y, len(table)))
