"""Formulas on true and predicted classes. A pair is a numerator and a denominator."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from lightning_evalkit.combine.summary import Counts, Summary
from lightning_evalkit.errors import NotTallied
from lightning_evalkit.registry import register

Ratio = tuple[Any, Any]


@register("precision", on="counts", aliases=["ppv"], proportion=True)
def precision(c: Counts) -> Ratio:
    """The share of predicted positives that are right."""
    return c.tp, c.tp + c.fp


@register("recall", on="counts", aliases=["tpr", "sensitivity", "tar"], proportion=True)
def recall(c: Counts) -> Ratio:
    """The share of positives that are found."""
    return c.tp, c.tp + c.fn


@register("specificity", on="counts", aliases=["tnr"], proportion=True)
def specificity(c: Counts) -> Ratio:
    """The share of negatives that are predicted negative."""
    return c.tn, c.tn + c.fp


@register("fpr", on="counts", aliases=["far"], higher_is_better=False, proportion=True)
def fpr(c: Counts) -> Ratio:
    """The share of negatives that are predicted positive."""
    return c.fp, c.tn + c.fp


@register("fnr", on="counts", aliases=["frr"], higher_is_better=False, proportion=True)
def fnr(c: Counts) -> Ratio:
    """The share of positives that are missed."""
    return c.fn, c.tp + c.fn


@register("npv", on="counts", proportion=True)
def npv(c: Counts) -> Ratio:
    """The share of predicted negatives that are right."""
    return c.tn, c.tn + c.fn


@register("positive_rate", on="counts", higher_is_better=None, proportion=True)
def positive_rate(c: Counts) -> Ratio:
    """The share of rows that are predicted positive."""
    return c.tp + c.fp, c.tp + c.fp + c.fn + c.tn


@register("fbeta", on="counts")
def fbeta(c: Counts, *, beta: Annotated[float, Field(ge=0, le=1e100)]) -> Ratio:
    """The harmonic mean of precision and recall, with recall `beta` times as important."""
    return (1 + beta**2) * c.tp, (1 + beta**2) * c.tp + beta**2 * c.fn + c.fp


@register("f1", on="counts", aliases=["dice"])
def f1(c: Counts) -> Ratio:
    """The harmonic mean of precision and recall."""
    return fbeta(c, beta=1)


@register("jaccard", on="counts", aliases=["iou"], proportion=True)
def jaccard(c: Counts) -> Ratio:
    """The intersection of true and predicted positives over their union."""
    return c.tp, c.tp + c.fp + c.fn


@register("balanced_accuracy", on="agreement")
def balanced_accuracy(c: Counts) -> Ratio:
    """The mean recall of the classes that occur."""
    support = c.tp + c.fn
    return np.where(support == 0, 0, c.tp / support).sum(-1), (support != 0).sum(-1)


def _above_chance(c: Counts) -> np.ndarray:
    """Rows times right ones, less the chance agreement, written so that large terms do not cancel."""
    return (c.tp * c.tn - c.fp * c.fn).sum(-1)


@register("mcc", on="agreement", bounds=(-1, 1))
def mcc(c: Counts) -> Ratio:
    """Matthews' correlation between truth and prediction."""
    true, predicted = c.tp + c.fn, c.tp + c.fp
    return _above_chance(c), np.sqrt(_pairs(true, true) * _pairs(predicted, predicted))


@register("kappa", on="agreement", bounds=(-1, 1))
def kappa(c: Counts) -> Ratio:
    """Cohen's agreement beyond chance."""
    return _above_chance(c), _pairs(c.tp + c.fn, c.tp + c.fp)


def _pairs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The pairs, one from each tally, whose classes differ."""
    return (first * (second.sum(-1, keepdims=True) - second)).sum(-1)


@register("kappa", on="summary", when="weights", bounds=(-1, 1), tasks=["multiclass"], needs=["decisions", "matrix"])
def weighted_kappa(s: Summary, *, weights: Literal["linear", "quadratic"]) -> Ratio:
    """Kappa for ordered classes, where an error costs its distance or the square of it."""
    order = np.arange(s.plan.columns)
    cost = np.abs(order[:, None] - order) ** (1 if weights == "linear" else 2)
    chance = (s.matrix.sum(2) @ cost * s.matrix.sum(1)).sum(1)
    return chance - (s.matrix * cost).sum((1, 2)) * s.matrix.sum((1, 2)), chance


@register("hamming_accuracy", on="summary", needs=["decisions"], proportion=True)
def hamming_accuracy(s: Summary) -> Ratio:
    """The share of right labels: multilabel cells, and otherwise rows."""
    c = s.counts
    right, wrong = (c.tp + c.tn, c.fp + c.fn) if s.plan.task == "multilabel" else (c.tp, c.fn)
    return right.sum(1), (right + wrong).sum(1)


@register("hamming_distance", on="summary", needs=["decisions"], higher_is_better=False, proportion=True)
def hamming_distance(s: Summary) -> Ratio:
    """The share of wrong labels."""
    right, total = hamming_accuracy(s)
    return total - right, total


@register("accuracy", on="summary", needs=["decisions", "whole_rows"], proportion=True)
def accuracy(s: Summary) -> Ratio:
    """The share of right rows. A multilabel row is right if all its labels are."""
    return (s.sum("exact")[:, 0], s.sum("weight")[:, 0]) if s.plan.task == "multilabel" else hamming_accuracy(s)


@register("confusion_matrix", on="summary", needs=["decisions", "matrix"], higher_is_better=None, bounds=(0, np.inf))
def confusion_matrix(s: Summary, *, normalize: Literal["true", "pred", "all", "none"] = "none") -> Any:
    """Truth in rows and prediction in columns, in label order."""
    if not s.has_matrix:
        raise NotTallied(
            "The matrix is kept for up to 256 classes, and not for groups. List confusion_matrix in `metrics`."
        )
    if normalize == "none":
        return s.matrix
    totals = s.matrix.sum({"true": -1, "pred": -2, "all": (-2, -1)}[normalize], keepdims=True)  # type: ignore[call-overload]
    return s.matrix / np.where(totals > 0, totals, 1)
