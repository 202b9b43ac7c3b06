"""AUROC and average precision, from the rank table."""

import math
from collections.abc import Callable
from functools import partial
from itertools import permutations
from numbers import Real
from typing import Any

import numpy as np
import torch

from lightning_evalkit.combine.cells import View
from lightning_evalkit.combine.ranking import rank_table
from lightning_evalkit.combine.ranks import Ranks
from lightning_evalkit.combine.table import RankTable
from lightning_evalkit.errors import ConfigError, InputError
from lightning_evalkit.formulas.ranking import auroc, average_precision, partial_auroc
from lightning_evalkit.kernels.threads import in_threads, spans
from lightning_evalkit.sklearn.arguments import BLOCK, as_column, as_scores, as_tensor, as_weights, check_choice
from lightning_evalkit.sklearn.targets import Target, check_pos_label
from lightning_evalkit.sklearn.undefined import warn, warn_undefined

_AVERAGES = ("micro", "macro", "weighted", "samples", None)

Formula = Callable[[RankTable], np.ndarray]


def roc_auc_score(
    y_true: Any,
    y_score: Any,
    *,
    average: str | None = "macro",
    sample_weight: Any = None,
    max_fpr: float | None = None,
    multi_class: str = "raise",
    labels: Any = None,
) -> Any:
    """The area under the ROC curve. A single score speaks for the larger label.

    >>> roc_auc_score([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8])
    0.75
    """
    check_choice("average", average, *_AVERAGES)
    check_choice("multi_class", multi_class, "raise", "ovr", "ovo")
    if max_fpr is not None and not (isinstance(max_fpr, Real) and 0 < max_fpr <= 1):
        raise ConfigError(f"cannot be {max_fpr!r}. Give a rate above 0 and up to 1, or None.", "max_fpr")
    formula: Formula = auroc if max_fpr is None or max_fpr == 1 else partial(partial_auroc, max_fpr=float(max_fpr))
    target = Target(y_true, "y_true")
    scores, weights = as_scores(y_score, len(target)), as_weights(sample_weight, len(target))
    if target.multilabel:
        values, shares = _by_label(formula, target.flags(), scores, weights, average)
    elif len(target.classes) <= 2 and scores.shape[1:] <= (2,):
        values, shares, average = _binary(formula, target.holds(target.classes[-1]), scores, weights), None, "macro"
    else:
        if formula is not auroc:
            raise ConfigError("does not apply to a multiclass target. Remove it, or pass one class.", "max_fpr")
        check_choice("multi_class", multi_class, "ovr", "ovo")
        check_choice("average", average, *["micro"] * (multi_class == "ovr"), "macro", "weighted", None)
        if multi_class == "ovo" and average is None:
            raise NotImplementedError("One-vs-one has no value for each class. Set average, or multi_class='ovr'.")
        classes = _column_labels(target, labels, scores)
        _check_probabilities(scores, getattr(y_score, "dtype", None))
        if multi_class == "ovr":
            values, shares = _by_label(formula, _one_hot(target, classes), scores, weights, average)
        elif weights is not None:
            raise ConfigError("does not apply to one-vs-one. Remove it, or set multi_class='ovr'.", "sample_weight")
        else:
            values, shares = _by_pair(target.places(classes), scores, average)
    if np.isnan(values).any():
        warn_undefined("Only one class is present in y_true, or has any weight, so ROC AUC is NaN there.")
    return _averaged(values, shares, average)


def average_precision_score(
    y_true: Any, y_score: Any, *, average: str | None = "macro", pos_label: Any = 1, sample_weight: Any = None
) -> Any:
    """The mean of the precision at each positive. A single score speaks for ``pos_label``.

    >>> average_precision_score([0, 1, 0, 1], [0.1, 0.2, 0.3, 0.4], pos_label=0)
    0.5
    """
    check_choice("average", average, *_AVERAGES)
    target = Target(y_true, "y_true")
    scores, weights = as_scores(y_score, len(target)), as_weights(sample_weight, len(target))
    if not target.multilabel and len(target.classes) <= 2:
        check_pos_label(pos_label, target.classes)
        values, shares, average = _binary(average_precision, target.holds(pos_label), scores, weights), None, "macro"
    elif pos_label != 1:
        raise ConfigError("applies only to a binary target. Remove it.", "pos_label")
    else:
        truth = target.flags() if target.multilabel else _one_hot(target, _column_labels(target, None, scores))
        values, shares = _by_label(average_precision, truth, scores, weights, average)
    if np.isnan(values).any():
        warn("No positive class found in y_true, so average precision counts as 0 there.")
    return _averaged(np.nan_to_num(values), shares, average)


def _column_labels(target: Target, labels: Any, scores: np.ndarray) -> list[Any]:
    classes = target.classes if labels is None else target.named(labels)
    if classes != sorted({*classes, *target.classes}):
        raise ConfigError("must list each class of y_true, once and in sorted order.", "labels")
    if scores.shape[1:] != (len(classes),):
        raise InputError(
            f"y_score has shape {scores.shape}, but there are {len(classes)} classes. Give one column for each; "
            "if y_true lacks some, list them all in roc_auc_score's `labels`, or pass y_true one-hot."
        )
    return classes


def _check_probabilities(scores: np.ndarray, dtype: Any) -> None:
    # A 16-bit softmax sums to 1 only as closely as its own precision allows.
    slack = {"bfloat16": 2**-7, "float16": 2**-10}.get(str(dtype).removeprefix("torch."), 1e-5)
    if not np.allclose(1, np.einsum("ij->i", scores), rtol=slack):
        raise InputError("Multiclass scores must be probabilities that sum to 1 in each row. Apply a softmax.")


def _one_hot(target: Target, classes: list[Any]) -> np.ndarray:
    return (np.arange(len(classes))[:, None] == target.places(classes)).T


def _binary(formula: Formula, truth: np.ndarray, scores: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    return _ranked(formula, truth[None], as_column(scores, "y_score")[None], weights)[0]


def _by_label(
    formula: Formula, truth: np.ndarray, scores: np.ndarray, weights: np.ndarray | None, average: str | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """The values that enter an average over [rows, labels], and their shares if those are unequal."""
    if scores.shape != truth.shape:
        raise InputError(f"y_score has shape {scores.shape} and y_true {truth.shape}. Give one score for each cell.")
    if average == "micro":
        cell_weights = None if weights is None else weights.repeat(truth.shape[1])
        return _binary(formula, truth.ravel(), scores.ravel(), cell_weights), None
    if average == "samples":
        return _ranked(formula, truth, scores, None)[0], weights
    values, positives = _ranked(formula, truth.T, scores.T, weights)
    return values, positives if average == "weighted" else None


def _by_pair(places: np.ndarray, scores: np.ndarray, average: str | None) -> tuple[np.ndarray, np.ndarray | None]:
    """The AUROC of each class against each other one that occurs, and the rows of the two."""
    members = {place: scores.compress(places == place, 0).T for place in np.bincount(places).nonzero()[0].tolist()}
    if len(members) < 2:
        return np.array([math.nan]), None

    def against(pair: tuple[int, ...]) -> tuple[float, int]:
        ours, theirs = (members[place][pair[0]] for place in pair)
        both = np.concatenate([ours, theirs])
        return _binary(auroc, np.arange(len(both)) < len(ours), both, None)[0], len(both)

    values, sizes = np.array(in_threads(against, permutations(members, 2), scores.size)).T
    return values, sizes if average == "weighted" else None


def _ranked(formula: Formula, truth: np.ndarray, scores: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """For each ranking of [rankings, entries], its value (NaN if undefined) and its positives, as [2, rankings]."""

    def measure(span: slice) -> np.ndarray:
        table = _table(truth[span], scores[span], weights)
        with np.errstate(all="ignore"):
            return np.stack([formula(table), table.positives])

    return np.concatenate(in_threads(measure, spans(len(scores), BLOCK // 4 // scores.shape[1]), scores.size), 1)


def _table(truth: np.ndarray, scores: np.ndarray, weights: np.ndarray | None) -> RankTable:
    chunk = {"keys": as_tensor(np.negative(scores, order="C")), "truth": as_tensor(truth.view(np.int8))}
    if weights is not None:
        chunk["weight"] = as_tensor(weights.astype(np.float64, copy=False))[None]
    # With a placement, short rankings are sorted together rather than one by one.
    view = View(len(scores), scores.dtype, None if len(scores) == 1 else lambda _, columns, rows: columns)
    count_dtype = np.float64 if weights is not None else np.int32 if scores.size < 2**31 else np.int64
    return rank_table([chunk], view, count_dtype, Ranks(), torch.device("cpu"))


def _averaged(values: np.ndarray, shares: np.ndarray | None, average: str | None) -> Any:
    if average is None:
        return values
    if shares is None:
        return float(values.mean())
    return float(np.average(np.where(shares > 0, values, 0), weights=shares)) if shares.any() else 0.0
