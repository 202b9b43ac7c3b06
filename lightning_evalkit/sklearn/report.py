"""The per-class report, laid out as scikit-learn prints it."""

from numbers import Integral
from typing import Any

import numpy as np

from lightning_evalkit.errors import ConfigError
from lightning_evalkit.sklearn.arguments import check_switch
from lightning_evalkit.sklearn.counting import Comparison
from lightning_evalkit.sklearn.ratios import check_zero_division, ratio
from lightning_evalkit.sklearn.undefined import warn

_METRICS = ("precision", "recall", "f1")
_HEADINGS = ("precision", "recall", "f1-score", "support")

# A name, and a number under each heading.
Line = tuple[Any, ...]


def classification_report(
    y_true: Any,
    y_pred: Any,
    *,
    labels: Any = None,
    target_names: Any = None,
    sample_weight: Any = None,
    digits: int = 2,
    output_dict: bool = False,
    zero_division: float | str = "warn",
) -> Any:
    """Precision, recall, F1 and support for each class, and their averages, as text or as a dict.

    >>> classification_report(["no", "no", "yes"], ["no", "yes", "yes"], output_dict=True)["no"]["recall"]
    0.5
    """
    check_switch("output_dict", output_dict)
    check_zero_division(zero_division)
    if not isinstance(digits, Integral) or digits < 0:
        raise ConfigError(f"cannot be {digits!r}. Give a whole number, 0 or more.", "digits")
    rows = Comparison(y_true, y_pred, sample_weight)
    chosen = rows.chosen(labels)
    counts = rows.counts(chosen)

    def measured(average: str | None) -> list[Any]:
        source = rows.counts_by_row(chosen) if average == "samples" else counts
        return [ratio(metric, source, average, zero_division, rows.weights) for metric in _METRICS]

    support = counts.tp + counts.fn
    # scikit-learn prints 3.0 for 3 when no row at all is right.
    if rows.weights is None and (rows.multilabel or counts.tp.any() or rows.counts(rows.classes).tp.any()):
        support = support.astype(np.int64)
    names = _names(chosen, target_names, labels is not None)
    classes = list(zip(names, *measured(None), support, strict=False))
    averages = ["micro", "macro", "weighted", *["samples"] * rows.multilabel]
    totals = [(f"{average} avg", *measured(average), support.sum()) for average in averages]
    if not rows.multilabel and set(chosen) >= set(rows.classes):
        totals[0] = ("accuracy", None, None, *totals[0][3:])
    width = max(digits, len("weighted avg"), *(len(str(name)) for name in names))
    return _as_dict(classes + totals) if output_dict else _as_text(classes, totals, digits, width)


def _names(labels: list[Any], names: Any, labels_given: bool) -> list[Any]:
    if names is None:
        return [str(label) for label in np.array(labels)]  # one dtype, so 1 beside 2.0 reads 1.0
    if isinstance(names, str) or not hasattr(names, "__len__"):
        raise ConfigError(f"cannot be {names!r}. Give a list with a name for each label.", "target_names")
    if len(names) != len(labels):
        problem = f"there are {len(names)} names for {len(labels)} labels. Give one for each entry of `labels`."
        if not labels_given:
            raise ConfigError(problem, "target_names")
        warn(f"target_names: {problem}")
    return list(names)


def _as_dict(lines: list[Line]) -> dict[Any, Any]:
    return {
        name: numbers[2] if numbers[0] is None else dict(zip(_HEADINGS, map(float, numbers), strict=True))
        for name, *numbers in lines
    }


def _as_text(classes: list[Line], totals: list[Line], digits: int, width: int) -> str:
    def aligned(name: Any, *cells: Any) -> str:
        return f"{name!s:>{width}} " + "".join(f" {cell:>9}" for cell in cells) + "\n"

    def block(lines: list[Line]) -> str:
        return "".join(
            aligned(name, *("" if value is None else f"{value:.{digits}f}" for value in values), support)
            for name, *values, support in lines
        )

    return "\n".join([aligned("", *_HEADINGS), block(classes), block(totals)])
