"""A batch in one layout, whatever shape and type it came in."""

import math
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_evalkit.errors import InputError
from lightning_evalkit.kernels.tensors import moved, rows_with_any

# Named tensors that share their leading dimensions, the rows, and have one more: the columns of each row.
Rows = dict[str, Tensor]

_WITHOUT_OPERATORS = (torch.uint16, torch.uint32, torch.uint64)


@dataclass(frozen=True)
class Layout:
    """The dimension of ``preds`` and of ``target`` that runs within a row; None where a row has one value."""

    preds_dim: int | None = None
    target_dim: int | None = None


def flat(values: Tensor) -> Tensor:
    return values if values.ndim == 2 else values.reshape(-1, values.shape[-1])


def take(rows: Rows, index: Any) -> Rows:
    return {name: values[index] for name, values in rows.items()}


def counted(rows: Rows) -> Rows:
    """Only the rows that count. This waits for the device."""
    return take(rows, rows_with_any(rows["keep"])) if "keep" in rows else rows


def is_empty(values: Any) -> bool:
    return 0 in values.shape if hasattr(values, "shape") else isinstance(values, list | tuple) and not values


def as_tensor(values: Any, name: str, device: torch.device | None = None) -> Tensor:
    if not isinstance(values, Tensor):
        try:
            array = np.asarray(values)
            values = torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), ["C", "W"]))
        except (TypeError, ValueError, RuntimeError):
            raise InputError(
                f"{name} must be a tensor, or an array or list of numbers of one shape, not {values!r:.80}. "
                "Encode class names as label values, and name them in `classes`."
            ) from None
    if values.is_complex() or values.layout != torch.strided or hasattr(values, "full_tensor"):
        raise InputError(f"{name} must be a dense, real, unsharded tensor. Use to_dense(), abs() or full_tensor().")
    values = values.detach() if values.requires_grad else values
    values = values.long() if values.dtype in _WITHOUT_OPERATORS else values
    values = values if values.ndim else values.reshape(1)
    return values if device is None or values.device == device else moved(values, device)


def as_keys(values: Any, name: str, names: dict[int, str], device: torch.device) -> Tensor:
    """Integers as they are; strings as a hash that is the same on every rank, with their text put in ``names``."""
    if not isinstance(values, Tensor):
        array = np.asarray(values, dtype=None if hasattr(values, "dtype") else object)
        if array.dtype.kind in "OUT":
            items = array.ravel().tolist()
            if all(isinstance(item, str) for item in items):
                codes = {text: _hashed(text) for text in set(items)}
                names.update({code: str(text) for text, code in codes.items()})
                items = [codes[text] for text in items]
            array = np.reshape(items, array.shape)
        if array.dtype.kind not in "biu":
            raise InputError(f"{name} must be all integers or all strings. Give missing values a key of their own.")
        values = array
    keys = as_tensor(values, name, device)
    if keys.is_floating_point():
        raise InputError(f"{name} must hold integers or strings, not {keys.dtype}. Convert it with .long().")
    return keys.long()


def _hashed(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest(), signed=True)


def arrange(preds: Tensor, target: Tensor, layout: Layout, extras: Rows) -> Rows:
    """Views of the inputs with the columns last. Nothing is copied unless it has to be."""
    columns_last = _columns_last(target, layout.target_dim)
    batch = {"preds": _columns_last(preds, layout.preds_dim), "target": columns_last}
    rows = columns_last.shape[:-1]
    if batch["preds"].shape[:-1] != rows:  # they differ only in dimensions of size one
        batch["preds"] = batch["preds"].reshape(*rows, -1)
    for name, values in extras.items():
        shape = values.shape
        while len(shape) > 1 and shape[-1] == 1:
            shape = shape[:-1]
        if shape != target.shape[: len(shape)]:
            raise InputError(
                f"{name} has shape {list(values.shape)}. It needs the target's shape, {list(target.shape)}, "
                "or a leading part of it."
            )
        values = _columns_last(values.reshape(*shape, *[1] * (target.ndim - len(shape))), layout.target_dim)
        if values.shape[-1] > 1 and name not in ("mask", "sample_weight"):
            raise InputError(f"{name} must be the same for all the columns of a row: give it shape {list(rows)}.")
        batch[name] = values.expand(*rows, -1)
    return batch


def _columns_last(values: Tensor, dim: int | None) -> Tensor:
    if dim is None:
        return values.unsqueeze(-1)
    return values if dim == values.ndim - 1 else values.movedim(dim, -1)


def rows_per_sample(batch: Rows) -> int:
    return math.prod(batch["target"].shape[1:-1])
