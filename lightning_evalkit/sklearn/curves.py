"""The ROC curve at every score, and the area under any curve."""

from typing import Any

import numpy as np

from lightning_evalkit.errors import ConfigError, InputError, listing
from lightning_evalkit.kernels.threads import spans
from lightning_evalkit.sklearn.arguments import (
    BLOCK,
    as_column,
    as_numbers,
    as_scores,
    as_weights,
    check_rows,
    check_switch,
)
from lightning_evalkit.sklearn.sweep import Points, counted_points, weighed_points
from lightning_evalkit.sklearn.targets import Target, check_pos_label
from lightning_evalkit.sklearn.undefined import warn_undefined


def roc_curve(
    y_true: Any, y_score: Any, *, pos_label: Any = None, sample_weight: Any = None, drop_intermediate: bool = True
) -> Points:
    """False positive rates, true positive rates and falling thresholds. The score speaks for ``pos_label``.

    >>> [part.tolist() for part in roc_curve([0, 1], [0.2, 0.7])]
    [[0.0, 0.0, 1.0], [0.0, 1.0, 1.0], [inf, 0.7, 0.2]]
    """
    check_switch("drop_intermediate", drop_intermediate)
    truth = _positives(Target(y_true, "y_true"), pos_label)
    scores, weights = as_column(as_scores(y_score, len(truth)), "y_score"), as_weights(sample_weight, len(truth))
    if weights is None:
        fp, tp, thresholds = counted_points(truth, scores, drop_intermediate)
    else:
        fp, tp, thresholds = weighed_points(truth, scores, weights, drop_intermediate)
    return _rate(fp, "negative", "false"), _rate(tp, "positive", "true"), np.append(np.array([np.inf]), thresholds)


def _positives(target: Target, pos_label: Any) -> np.ndarray:
    if target.multilabel:
        raise InputError("multilabel-indicator format is not supported. Pass one column of y_true and of y_score.")
    if pos_label is not None:
        check_pos_label(pos_label)
    elif not (set(target.classes) <= {0, 1} or set(target.classes) <= {-1, 1}):
        raise ConfigError(f"is required, as y_true holds {listing(target.classes)}. Name the positive.", "pos_label")
    return target.holds(1 if pos_label is None else pos_label)


def _rate(counts: np.ndarray, side: str, kind: str) -> np.ndarray:
    if not counts[-1]:
        warn_undefined(f"No {side} samples in y_true, so the {kind} positive rate is NaN. Check pos_label.")
        return np.full(len(counts) + 1, np.nan)
    rate = np.empty(len(counts) + 1)
    rate[0] = 0
    np.divide(counts, counts[-1], out=rate[1:])
    return rate


def auc(x: Any, y: Any) -> float:
    """The area under the straight lines between points, whose ``x`` either rises or falls.

    >>> auc([0, 0.5, 1], [0, 1, 1])
    0.75
    """
    x, y = as_column(as_numbers(x, "x"), "x"), as_column(as_numbers(y, "y"), "y")
    check_rows(y, "y", len(x))
    if len(x) < 2:
        raise InputError("At least 2 points are needed for an area, but x has 1.")
    area, rises, falls = 0.0, False, False
    for span in spans(len(x) - 1, BLOCK):
        across, up = (values[span.start : span.stop + 1].astype(np.float64, copy=False) for values in (x, y))
        widths = across[1:] - across[:-1]
        rises, falls = rises or not widths.max() <= 0, falls or (widths < 0).any()
        area += np.einsum("i,i", widths, up[1:] + up[:-1])
    if rises and falls:
        raise InputError("x is neither increasing nor decreasing. Sort the points by x.")
    return float(-area / 2 if falls else area / 2)
