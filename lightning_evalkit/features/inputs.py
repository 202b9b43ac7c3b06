"""Read a table and its target, whatever type they came in."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any, Literal

import numpy as np
from scipy.sparse import issparse
from torch import Tensor

from lightning_evalkit.errors import ConfigError, InputError, listing, suggest, warn
from lightning_evalkit.inputs.batch import as_tensor
from lightning_evalkit.kernels.tensors import to_numpy

TargetKind = Literal["classification", "regression"]


def as_table(X: Any) -> Tensor:
    """[rows, columns], in its own dtype and on its own device. The values are not checked."""
    if issparse(X):
        raise InputError("X is sparse, and these scores need it dense. Pass X.toarray(), a few columns at a time.")
    if not isinstance(X, Tensor):
        try:
            array = np.asarray(X)
            array = array.astype(np.float64) if array.dtype == object else array  # a frame of mixed dtypes
            transposed = array.ndim == 2 and array.flags.f_contiguous  # as frames are; reordering one is slow
            X = as_tensor(array.T, "X").T if transposed else as_tensor(array, "X")
        except (TypeError, ValueError):
            raise InputError("X must be a table of real numbers. Encode text, and fill in missing values.") from None
    table = as_tensor(X, "X")
    if table.ndim != 2 or not table.numel():
        raise InputError(f"X has shape {list(table.shape)}. Pass [rows, columns], with at least one of each.")
    return table


def host_table(X: Any) -> np.ndarray:
    table = to_numpy(as_table(X))
    check_finite(table)
    return table


def check_finite(table: np.ndarray) -> None:
    if not np.isfinite(table).all():
        columns = listing(np.flatnonzero(~np.isfinite(table).all(0)))
        raise InputError(f"X holds NaN or infinity in column {columns}. Fill those values in, or drop their rows.")


def _as_vector(y: Any, rows: int) -> np.ndarray:
    if y is None:
        raise InputError("This method requires y to be passed, but the target y is None. Only variance needs none.")
    values = to_numpy(y) if isinstance(y, Tensor) else np.asarray(y)
    if values.shape not in ((rows,), (rows, 1)):
        raise InputError(f"y has shape {list(values.shape)}, but X has {rows} rows. Pass one value for each row.")
    values = values.reshape(rows)
    if values.dtype == object:
        items = values.tolist()
        if len({isinstance(item, str) for item in items}) > 1 or any(item is None for item in items):
            raise InputError("y mixes text with numbers, or has missing values. Use one type, and drop such rows.")
        values = np.array(items)
    if values.dtype.kind not in "biufUST":
        raise InputError(f"y is {values.dtype}. Pass real numbers or class names, with no missing values.")
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise InputError("y holds NaN or infinity. Drop those rows.")
    return values


def as_numbers(y: Any, rows: int) -> np.ndarray:
    """float64. The names of two classes become 0 and 1, in sorted order."""
    values = _as_vector(y, rows)
    if values.dtype.kind not in "biuf":
        names, values = np.unique(values, return_inverse=True)
        if len(names) > 2:
            raise InputError(f"y names {len(names)} classes, which have no order. Use anova_f or mutual_info.")
    return values.astype(np.float64)


def as_classes(y: Any, rows: int) -> np.ndarray:
    """Each row's class, as 0, 1, ..."""
    values = _as_vector(y, rows)
    if values.dtype.kind == "f" and len(fractions := values[values != values.round()]):
        raise InputError(
            f"y holds {fractions[0]:.7g}, which is not a class. For a quantity use pearson or mutual_info."
        )
    return np.unique(values, return_inverse=True)[1].astype(np.int64, copy=False)


def as_target(y: Any, rows: int, task: TargetKind | None) -> np.ndarray:
    """int64 classes or a float64 quantity. Without ``task``, floats are a quantity and all else is classes."""
    if task not in (None, "classification", "regression"):
        raise ConfigError(f"cannot be {task!r}. {suggest(task, ['classification', 'regression'])}", "task")
    values = _as_vector(y, rows)
    if task == "regression" or (task is None and values.dtype.kind == "f"):
        return as_numbers(values, rows)
    classes = as_classes(values, rows)
    if task is None and 2 * (count := classes.max() + 1) > rows > 20:
        warn(f"y was read as {count} classes in {rows} rows. If it is a quantity, pass task='regression'.")
    return classes


def is_classes(target: np.ndarray) -> bool:
    return target.dtype.kind == "i"


def as_names(names: Iterable[Any] | None, columns: int) -> tuple[str, ...]:
    listed = tuple(f"x{column}" for column in range(columns)) if names is None else tuple(map(str, names))
    if len(listed) != columns:
        raise ConfigError(f"has {len(listed)} entries for {columns} columns. Give one for each.", "names")
    return listed


def check_count(value: Any, key: str) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or value < 1:
        raise ConfigError(f"cannot be {value!r}. Give a whole number, 1 or more.", key)


def centred(values: np.ndarray) -> np.ndarray:
    """float64 within [-1, 1] along the last axis, around the median: one outlier would drag a mean from the rest."""
    values, middle = np.array(values, np.float64, order="C"), values.shape[-1] // 2
    values -= np.partition(values, middle)[..., middle, None]
    values /= np.abs(values).max(-1, keepdims=True).clip(min=np.finfo(np.float64).tiny)
    return values


def standardised(values: np.ndarray) -> np.ndarray:
    """float64 with mean 0 and variance 1 along the last axis, at any scale. A constant becomes exactly 0."""
    values = np.array(values, np.float64, order="C")
    values -= values[..., :1].copy()
    values /= np.abs(values).max(-1, keepdims=True).clip(min=np.finfo(np.float64).tiny)
    values -= values.mean(-1, keepdims=True)
    spread = np.sqrt(np.square(values).mean(-1, keepdims=True))
    values /= np.where(spread > 0, spread, 1)
    return values
