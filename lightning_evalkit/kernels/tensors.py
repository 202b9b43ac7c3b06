"""Moving, copying and inspecting tensors. What the host can simply read, an accelerator must not be asked for."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

# Tests clear this to send CPU tensors down the accelerator's route.
HOST_ROUTE = True

CPU = torch.device("cpu")


def on_host(tensor: Tensor) -> bool:
    """Whether values can be read without waiting for a device."""
    return tensor.is_cpu and HOST_ROUTE


def home(device: torch.device) -> torch.device:
    """Where the tallies of a device's batches live. MPS has no float64."""
    return CPU if device.type == "mps" else device


def moved(tensor: Tensor, device: torch.device) -> Tensor:
    """A copy from pageable memory need not wait. One from pinned memory must, or its owner could refill it first."""
    return tensor.to(device, non_blocking=tensor.is_cpu and device.type == "cuda" and not tensor.is_pinned())


def constant(values: Any, like: Tensor) -> Tensor:
    return moved(torch.tensor(values, dtype=like.dtype, device="cpu"), like.device)


def to_numpy(tensor: Tensor) -> np.ndarray:
    return widened(tensor).numpy(force=True) if tensor.is_floating_point() else tensor.numpy(force=True)


def widened(scores: Tensor) -> Tensor:
    """Scores in float32, or float64 where that would round them."""
    if scores.dtype in (torch.float32, torch.float64):
        return scores
    return scores.double() if scores.element_size() > 2 else scores.float()


def surely_within(values: Tensor, low: float, high: float) -> bool:
    """True only if every value is known to lie in the range, which NaN does not. It lets the host skip masks."""
    if not on_host(values):
        return False
    if not values.numel():
        return True
    if not values.is_contiguous():  # aminmax would copy
        return low <= values.amin().item() and values.amax().item() <= high
    least, most = torch.aminmax(values)
    return low <= least.item() and most.item() <= high


def surely_finite(values: Tensor) -> bool:
    """The same for floats and the range of all numbers. A sum shows it in a third of the time of their extremes."""
    return on_host(values) and math.isfinite(values.sum().item())


def surely_none(flags: Tensor) -> bool:
    return on_host(flags) and not flags.numpy().any()


def flagwise(logic: Callable[..., tuple[Any, ...]], *flags: Tensor) -> tuple[Tensor, ...]:
    """Run operators on bools in NumPy where it can, which is several times quicker for them."""
    return tuple(map(torch.from_numpy, logic(*map(Tensor.numpy, flags)))) if on_host(flags[0]) else logic(*flags)


def at_least(scores: Tensor, cuts: list[float]) -> Tensor:
    """Compare [rows, columns] in their own dtype with one cut, or one for each column. NumPy is five times quicker."""
    if on_host(scores):
        array = scores.numpy(force=True)
        return torch.from_numpy(array >= np.array(cuts, array.dtype))
    return scores >= (cuts[0] if len(cuts) == 1 else constant(cuts, scores))


def rows_with_any(flags: Tensor) -> Tensor:
    """The indices of the rows of [rows, columns] that have a true flag. This waits for the device."""
    flags = flags if flags.shape[1] == 1 else flags.any(1)
    return torch.from_numpy(np.flatnonzero(flags.numpy())) if on_host(flags) else flags.nonzero()[:, 0]


def rows_at(values: Tensor, index: Tensor) -> Tensor:
    """``values[index]``, which is slow on one column."""
    return values[:, 0].index_select(0, index)[:, None] if values.shape[1] == 1 else values.index_select(0, index)


def transposed(values: Tensor) -> Tensor:
    """An owned, contiguous [columns, rows]. torch's own transposing copy is slow on one column."""
    return (values.reshape(1, -1) if values.shape[1] == 1 else values.T).clone(memory_format=torch.contiguous_format)


def unit_vectors(vectors: Tensor) -> Tensor:
    """A zero vector stays zero. Scaling first keeps the squares of tiny or huge entries in range."""
    largest = vectors.abs().amax(-1, keepdim=True)
    scaled = vectors / largest.masked_fill(largest == 0, 1)
    return scaled / torch.linalg.vector_norm(scaled, dim=-1, keepdim=True).clamp(min=1)


def pick(values: Tensor, marks: Tensor | None, wanted: int) -> tuple[np.ndarray, Tensor]:
    """The values with the wanted mark (without marks: all but NaN), on the host, and their flat positions."""
    if on_host(values):  # with no torch operator, as each thread that ran one would start threads of its own
        array = to_numpy(values)
        positions = (array == array if marks is None else marks.numpy() == wanted).ravel().nonzero()[0]
        return array.take(positions), torch.from_numpy(positions)
    found = (~values.isnan() if marks is None else marks == wanted).flatten().nonzero()[:, 0]
    return to_numpy(values.flatten()[found]), found
