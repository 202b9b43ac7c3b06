"""Warnings in scikit-learn's categories, so that existing filters keep working."""

import inspect
import warnings

from lightning_evalkit.errors import EvalWarning


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the caller's line, however deep in this package the cause was found."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def warn_undefined(message: str) -> None:
    try:
        from sklearn.exceptions import UndefinedMetricWarning as category
    except ImportError:
        category = EvalWarning
    warn(message, category)
