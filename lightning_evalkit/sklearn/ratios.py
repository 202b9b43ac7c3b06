"""Precision, recall and F1 from counts, with scikit-learn's averages and its rules for 0/0."""

import math
from numbers import Real
from typing import Any

import numpy as np

from lightning_evalkit import registry
from lightning_evalkit.combine.summary import Counts
from lightning_evalkit.errors import ConfigError
from lightning_evalkit.sklearn.undefined import warn_undefined

# What a warning calls each metric, and what was missing.
_WORDS = {"precision": ("Precision", "predicted"), "recall": ("Recall", "true"), "f1": ("F-score", "true or predicted")}


def check_zero_division(value: Any) -> None:
    if not (
        value == "warn" if isinstance(value, str) else isinstance(value, Real) and (value in (0, 1) or value != value)
    ):
        raise ConfigError(f"cannot be {value!r}. Give 'warn', 0, 1 or np.nan.", "zero_division")


def ratio(metric: str, counts: Counts, average: str | None, zero_division: Any, weights: np.ndarray | None) -> Any:
    """``counts`` has an entry for each label; for the samples average, for each row, which ``weights`` then weigh."""
    if average == "micro":
        counts = counts.pooled(np.array(True))
    part, whole = registry.lookup("multiclass", metric).function(counts)
    fill = 0.0 if zero_division == "warn" else float(zero_division)
    values = np.divide(part, whole, out=np.full(len(whole), fill), where=whole != 0)
    if zero_division == "warn" and not whole.all():
        title, missing = _WORDS[metric]
        where = (
            f"in samples with no {missing} labels" if average == "samples" else f"in labels with no {missing} samples"
        )
        warn_undefined(f"{title} is ill-defined and being set to 0.0 {where}. Set zero_division to choose the value.")
    if average is None:
        return values
    return _mean(values, counts.tp + counts.fn if average == "weighted" else weights if average == "samples" else None)


def _mean(values: np.ndarray, shares: np.ndarray | None) -> float:
    """Of the values that are not NaN. If none of them has a share, they count equally."""
    defined = ~np.isnan(values)
    if not defined.any():
        return math.nan
    if shares is None or not shares[defined].any():
        return float(np.nanmean(values))
    return float(np.average(values[defined], weights=shares[defined]))
