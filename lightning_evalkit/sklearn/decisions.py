"""The functions that compare predicted labels with true ones."""

from typing import Any

import numpy as np

from lightning_evalkit.errors import ConfigError, InputError, listing
from lightning_evalkit.formulas import counts as formulas
from lightning_evalkit.sklearn.arguments import check_choice, check_switch
from lightning_evalkit.sklearn.counting import Comparison
from lightning_evalkit.sklearn.ratios import check_zero_division, ratio
from lightning_evalkit.sklearn.targets import check_pos_label
from lightning_evalkit.sklearn.undefined import warn


def accuracy_score(y_true: Any, y_pred: Any, *, normalize: bool = True, sample_weight: Any = None) -> float:
    """The share of right rows, or their number. A multilabel row is right if all its labels are.

    >>> accuracy_score(["cat", "dog", "dog", "eel"], ["cat", "dog", "eel", "eel"])
    0.75
    """
    check_switch("normalize", normalize)
    rows = Comparison(y_true, y_pred, sample_weight)
    # Which classes there are makes no difference, and finding them would be most of the work.
    right = rows.truth.values == rows.guess.values
    right = right.all(1) if rows.multilabel else right
    if rows.weights is None:
        return float(np.count_nonzero(right)) / (len(right) if normalize else 1)
    return float((rows.weights * right).sum() / (rows.weights.sum() if normalize else 1))


def confusion_matrix(
    y_true: Any, y_pred: Any, *, labels: Any = None, sample_weight: Any = None, normalize: str | None = None
) -> np.ndarray:
    """Truth in rows and prediction in columns, in the order of ``labels``, or else sorted.

    >>> confusion_matrix([0, 0, 1], [0, 1, 1]).tolist()
    [[1, 1], [0, 1]]
    """
    check_choice("normalize", normalize, "true", "pred", "all", None)
    rows = Comparison(y_true, y_pred, sample_weight)
    if rows.multilabel:
        raise InputError("multilabel-indicator is not supported. Pass one column, or the argmax of a one-hot matrix.")
    chosen = rows.chosen(labels)
    if set(chosen).isdisjoint(rows.truth.classes):
        raise ConfigError(f"none of them is in y_true. Include one of {listing(rows.truth.classes)}.", "labels")
    if len(chosen) == 1:
        warn("A single label was found, so the confusion matrix is 1 x 1. List all the classes in `labels`.")
    matrix = formulas.confusion_matrix(rows.among(chosen), normalize=normalize or "none")  # type: ignore[arg-type]
    whole = normalize is None and (rows.weights is None or rows.weights.dtype.kind == "i")
    return matrix[0, :-1, :-1].astype(np.int64 if whole else np.float64)


def precision_score(
    y_true: Any,
    y_pred: Any,
    *,
    labels: Any = None,
    pos_label: Any = 1,
    average: str | None = "binary",
    sample_weight: Any = None,
    zero_division: float | str = "warn",
) -> Any:
    """The share of predicted positives that are right. A float, or an array by label if ``average`` is None.

    >>> precision_score([1, 1, 1, 1, 0], [1, 0, 0, 0, 1])
    0.5
    """
    return _score("precision", Comparison(y_true, y_pred, sample_weight), labels, pos_label, average, zero_division)


def recall_score(
    y_true: Any,
    y_pred: Any,
    *,
    labels: Any = None,
    pos_label: Any = 1,
    average: str | None = "binary",
    sample_weight: Any = None,
    zero_division: float | str = "warn",
) -> Any:
    """The share of positives that are found. A float, or an array by label if ``average`` is None.

    >>> recall_score([1, 1, 1, 1, 0], [1, 0, 0, 0, 1])
    0.25
    """
    return _score("recall", Comparison(y_true, y_pred, sample_weight), labels, pos_label, average, zero_division)


def f1_score(
    y_true: Any,
    y_pred: Any,
    *,
    labels: Any = None,
    pos_label: Any = 1,
    average: str | None = "binary",
    sample_weight: Any = None,
    zero_division: float | str = "warn",
) -> Any:
    """The harmonic mean of precision and recall. A float, or an array by label if ``average`` is None.

    >>> f1_score([1, 1, 1, 1, 0], [1, 0, 0, 0, 1])
    0.3333333333333333
    """
    return _score("f1", Comparison(y_true, y_pred, sample_weight), labels, pos_label, average, zero_division)


def _score(metric: str, rows: Comparison, labels: Any, pos_label: Any, average: str | None, zero_division: Any) -> Any:
    check_zero_division(zero_division)
    special = ["samples"] if rows.multilabel else ["binary"] if len(rows.classes) <= 2 else []
    if average == "binary" and special != ["binary"]:
        raise InputError(
            f"Target is {'multilabel-indicator' if rows.multilabel else 'multiclass'} but average='binary'. "
            "Set average to 'micro', 'macro', 'weighted' or None."
        )
    check_choice("average", average, *special, "micro", "macro", "weighted", None)
    if average == "binary":
        check_pos_label(pos_label, rows.classes)
    elif pos_label is not None:
        check_pos_label(pos_label)
        if pos_label != 1:
            warn(
                f"Note that pos_label is ignored when average={average!r}. For one class, pass labels=[{pos_label!r}]."
            )
    chosen = [pos_label] if average == "binary" else rows.chosen(labels)
    counts = rows.counts_by_row(chosen) if average == "samples" else rows.counts(chosen)
    return ratio(metric, counts, average, zero_division, rows.weights)
