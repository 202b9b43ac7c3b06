"""The combined tallies, on the host. This is all that formulas see."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from lightning_evalkit.combine.sums import Arrays
from lightning_evalkit.combine.table import RankTable
from lightning_evalkit.config.plan import Plan
from lightning_evalkit.config.thresholds import Threshold


@dataclass(frozen=True)
class Counts:
    """float64 arrays with the classes on the last axis, each class counted against the rest."""

    tp: np.ndarray
    fp: np.ndarray
    fn: np.ndarray
    tn: np.ndarray

    def arrays(self) -> tuple[np.ndarray, ...]:
        return self.tp, self.fp, self.fn, self.tn

    def flipped(self) -> "Counts":
        return Counts(self.tn, self.fn, self.fp, self.tp)

    def both_sides(self) -> "Counts":
        """Each column as two classes, on a new last axis: the rest, then itself."""
        sides = np.empty((4, *self.tp.shape, 2))
        sides[..., 0], sides[..., 1] = self.flipped().arrays(), self.arrays()
        return Counts(*sides)

    def pooled(self, included: np.ndarray) -> "Counts":
        return Counts(*(np.where(included, array, 0).sum(-1, keepdims=True) for array in self.arrays()))


@dataclass(frozen=True)
class Summary:
    """``size`` sets of tallies along the first axis: one for all the rows, or one for each group or resample."""

    plan: Plan
    size: int
    sums: Arrays
    flags: frozenset[str]
    tables: dict[str, RankTable] = field(default_factory=dict)
    threshold: Threshold | None = None
    extras: dict[Any, Any] = field(default_factory=dict)

    def sum(self, name: str, width: int = 1) -> np.ndarray:
        """A named sum as [size, width]. It is zero if no row added to it."""
        found = self.sums.get(name)
        return np.zeros((self.size, width)) if found is None else found

    def select(self, index: int) -> "Summary":
        sums = {name: values[index : index + 1] for name, values in self.sums.items()}
        widths = {name: len(table) // self.size for name, table in self.tables.items()}
        tables = {name: self.tables[name].columns(index * width, width) for name, width in widths.items()}
        return replace(self, size=1, sums=sums, tables=tables)

    def with_sides(self, counts: Counts) -> "Summary":
        """The same, but with these counts of label 1 (binary) or of each label (multilabel)."""
        return replace(self, sums=self.sums | dict(zip(("tp", "fp", "fn", "tn"), counts.arrays(), strict=True)))

    @cached_property
    def counts(self) -> Counts:
        """[size, classes]. A binary task has both of its classes."""
        classes = self.plan.columns
        if self.plan.task != "multiclass":
            tp, fp, fn, tn = (self.sum(name, classes) for name in ("tp", "fp", "fn", "tn"))
            if self.plan.task == "multilabel":
                return Counts(tp, fp, fn, tn)
            sides = np.concatenate([tn, tp, fn, fp], 1)
            return Counts(sides[:, :2], sides[:, 2:], sides[:, :1:-1], sides[:, 1::-1])
        if "matrix" in self.sums:
            matrix, errors = self.matrix, ~np.eye(classes, dtype=bool)
            tp, fp, fn = matrix.diagonal(0, 1, 2), matrix.sum(1, where=errors), matrix.sum(2, where=errors)
        else:
            by_truth, by_guess = self.sum("by_truth", 2 * classes), self.sum("by_guess", 2 * classes)
            tp, fp, fn = by_truth[:, ::2], by_guess[:, 1::2], by_truth[:, 1::2]
        support = tp + fn
        return Counts(tp, fp, fn, np.maximum(support.sum(1, keepdims=True) - support - fp, 0))

    @property
    def has_matrix(self) -> bool:
        return self.plan.task != "multiclass" or (self.plan.keeps_matrix and "by_truth" not in self.sums)

    @property
    def matrix(self) -> np.ndarray:
        """Rows are the truth and columns the prediction, in label order; multilabel has a 2 x 2 for each label."""
        classes = self.plan.columns
        if self.plan.task == "multiclass":
            return self.sum("matrix", classes * classes).reshape(self.size, classes, classes)
        cells = np.stack([self.sum(name, classes) for name in ("tn", "fp", "fn", "tp")], -1)
        return cells.reshape(self.size, *[classes] * (self.plan.task == "multilabel"), 2, 2)
