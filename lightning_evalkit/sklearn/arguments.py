"""Arguments as checked NumPy arrays. They may share memory with the caller's, so nothing may write to them."""

from typing import Any

import numpy as np
import torch

from lightning_evalkit.errors import ConfigError, InputError, listing
from lightning_evalkit.kernels.tensors import to_numpy

BLOCK = 1 << 15  # values whose temporaries stay in cache


def check_choice(name: str, value: Any, *choices: str | None) -> None:
    if not isinstance(value, str | None) or value not in choices:
        raise ConfigError(f"cannot be {value!r} here. Choose from {listing(map(repr, choices))}.", name)


def check_switch(name: str, value: Any) -> None:
    if not isinstance(value, bool | np.bool_):
        raise ConfigError(f"cannot be {value!r}. Give True or False.", name)


def as_array(values: Any, name: str) -> np.ndarray:
    if isinstance(values, list | tuple) and values and isinstance(values[0], torch.Tensor):
        values = [_on_host(value) for value in values]
    try:
        array = np.asarray(_on_host(values))
    except ValueError:
        raise InputError(f"The rows of {name} differ in length. Encode sets of labels as a 0/1 matrix.") from None
    if array.dtype == object and hasattr(values, "iloc") and array.ndim == 2:
        # A pandas frame of nullable or mixed numbers converts to objects.
        numeric = all(dtype.kind in "biuf" for dtype in values.dtypes)
        array = values.astype(np.float64).to_numpy() if numeric else array
    if not array.ndim:
        raise InputError(f"{name} must be a list, a dense array, a column or a tensor, not {values!r:.80}.")
    if not array.size:
        raise InputError(f"{name} is empty. Give at least one value.")
    return array


def _on_host(values: Any) -> Any:
    return to_numpy(values.detach().cpu().to_dense()) if isinstance(values, torch.Tensor) else values


def as_numbers(values: Any, name: str) -> np.ndarray:
    array = as_array(values, name)
    if array.dtype == object and not isinstance(array.flat[0], str):
        try:
            return array.astype(np.float64)
        except (TypeError, ValueError):
            pass
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, with none missing, but its dtype is {array.dtype}.")
    return array


def as_column(array: np.ndarray, name: str) -> np.ndarray:
    if array.shape[1:] not in ((), (1,)):
        raise InputError(f"{name} has shape {array.shape}. Pass one column; of two scores, the positive class's.")
    return array.reshape(-1)


def check_rows(array: np.ndarray, name: str, rows: int) -> None:
    if len(array) != rows:
        raise InputError(f"Inconsistent numbers of samples: {name} has {len(array)}, not {rows}. Give one for each.")


def as_scores(values: Any, rows: int) -> np.ndarray:
    """In float32 or float64, in the same order and with the same ties as given."""
    given = as_numbers(values, "y_score")
    check_rows(given, "y_score", rows)
    low, high = given.min(), given.max()
    if not (np.isfinite(low) and np.isfinite(high)):
        raise InputError("y_score contains NaN or infinity. Leave those rows out, or give them finite scores.")
    small = np.can_cast(given.dtype, np.float32)
    scores = given.astype(np.float32 if small else np.float64, copy=False)
    if (given.dtype.kind in "iu" and max(-int(low), int(high)) > 2**53) or (
        given.itemsize > 8 and (scores != given).any()
    ):
        raise InputError("y_score holds values that float64 would round into ties. Pass their ranks instead.")
    return scores


def as_weights(values: Any, rows: int) -> np.ndarray | None:
    """In float64, or in int64 if they are integers, which gives a confusion matrix of integers."""
    if values is None:
        return None
    weights = as_column(as_numbers(values, "sample_weight"), "sample_weight")
    check_rows(weights, "sample_weight", rows)
    low, high = weights.min(), weights.max()
    if not (low >= 0 and 0 < high < np.inf):
        raise InputError(f"sample_weight runs from {low} to {high}. Give finite weights, none negative, not all zero.")
    return weights.astype(np.float64 if weights.dtype.kind == "f" else np.int64, copy=False)


def as_tensor(array: np.ndarray) -> torch.Tensor:
    """pandas and joblib hand out read-only arrays, which torch warns about."""
    return torch.from_numpy(np.require(array, requirements=["C", "W"]))
