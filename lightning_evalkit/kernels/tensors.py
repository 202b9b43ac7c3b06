"""Tensor primitives, each with a route for the host and one that never waits for an accelerator."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_evalkit.kernels.threads import in_threads, spans

# Tests clear this to send CPU tensors down the accelerator's route.
HOST_ROUTE = True

CPU = torch.device("cpu")

_CACHED_CELLS = 1 << 18
_CACHED_ROWS = 1 << 16
_FITS_A_BYTE = 128
_LANES = 32


def on_host(tensor: Tensor) -> bool:
    """Whether values can be read without waiting for a device."""
    return tensor.is_cpu and HOST_ROUTE


def home(device: torch.device) -> torch.device:
    """Where the tallies of a device's batches live. MPS has no float64."""
    return CPU if device.type == "mps" else device


def moved(tensor: Tensor, device: torch.device) -> Tensor:
    """A copy from the host does not wait for the device."""
    return tensor.to(device, non_blocking=tensor.is_cpu and device.type == "cuda")


def constant(values: Any, like: Tensor) -> Tensor:
    return moved(torch.tensor(values, dtype=like.dtype, device="cpu"), like.device)


def to_numpy(tensor: Tensor) -> np.ndarray:
    return widened(tensor).numpy(force=True) if tensor.is_floating_point() else tensor.numpy(force=True)


def widened(scores: Tensor) -> Tensor:
    """Scores in float32, or float64 where that would round them."""
    if scores.dtype in (torch.float32, torch.float64):
        return scores
    return scores.double() if scores.element_size() > 2 else scores.float()


def snapshot(tensor: Tensor) -> bytes | Tensor:
    """An owned, flat copy, as cheaply as it can be had."""
    if tensor.requires_grad:
        tensor = tensor.detach()
    if not (HOST_ROUTE and tensor.is_cpu):
        return tensor.clone(memory_format=torch.contiguous_format).view(-1)
    if tensor.dtype is torch.bfloat16:  # NumPy lacks it
        tensor = tensor.view(torch.int16)
    try:
        return tensor.numpy().tobytes()
    except TypeError:  # and 8-bit floats
        return tensor.view(torch.uint8).numpy().tobytes()


def joined(snapshots: list[Any], dtype: torch.dtype) -> Tensor:
    if isinstance(snapshots[0], bytes):
        return torch.frombuffer(bytearray().join(snapshots), dtype=dtype)
    return torch.cat(snapshots)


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


def surely_none(flags: Tensor) -> bool:
    return on_host(flags) and not flags.numpy().any()


def flagwise(logic: Callable[..., tuple[Any, ...]]) -> Callable[..., tuple[Tensor, ...]]:
    """Run operators on bools in NumPy where it can, which is several times quicker for them."""

    def run(*flags: Tensor) -> tuple[Tensor, ...]:
        return tuple(map(torch.from_numpy, logic(*map(Tensor.numpy, flags)))) if on_host(flags[0]) else logic(*flags)

    return run


def argmax(scores: Tensor) -> tuple[Tensor, Tensor]:
    """The largest score along the last dimension (NaN if there is one) and its lowest index, both as [rows, 1]."""
    if not on_host(scores):
        best, index = scores.max(-1)
    elif scores.stride(-1) != 1 or scores.shape[-1] <= 4:
        best, index = _argmax_of_planes(scores)
    else:
        rows = scores.reshape(-1, scores.shape[-1])
        found = np.empty((len(rows), 1), np.int64)

        def search(span: slice) -> None:
            to_numpy(rows[span]).argmax(1, out=found[span, 0])

        in_threads(search, spans(len(rows), _CACHED_CELLS // rows.shape[1]), rows.numel() // 4)
        index = torch.from_numpy(found)
        best = rows.gather(1, index)
    return best.reshape(-1, 1), index.reshape(-1, 1)


def _argmax_of_planes(scores: Tensor) -> tuple[Tensor, Tensor]:
    """A running maximum over the classes' planes, which reads each once and in order."""
    planes = to_numpy(scores.movedim(-1, 0))
    best, index = planes[0].copy(), np.zeros(planes.shape[1:], np.min_scalar_type(len(planes)))
    for span in spans(len(best), _CACHED_ROWS // max(best[:1].size, 1)):
        so_far, place, higher = best[span], index[span], np.empty(best[span].shape, bool)
        for number, plane in enumerate(planes[1:, span], 1):
            np.greater(plane, so_far, out=higher)
            np.maximum(so_far, plane, out=so_far)
            np.maximum(place, higher.view(np.uint8) * index.dtype.type(number), out=place)
    return torch.from_numpy(best), torch.from_numpy(index).long()


def transposed(values: Tensor) -> Tensor:
    """An owned, contiguous [columns, rows]. torch's own transposing copy is slow on one column."""
    return (values.reshape(1, -1) if values.shape[1] == 1 else values.T).clone(memory_format=torch.contiguous_format)


def row_sums(values: Tensor) -> Tensor:
    """Sums of [rows, columns] in a fixed order. ``sum`` picks its order by shape, so batch size would move bits."""
    while (width := values.shape[1]) > 1:
        halves = values[:, : width // 2] + values[:, width - width // 2 :]
        if width % 2:
            halves[:, 0] += values[:, width // 2]
        values = halves
    return values


def unit_vectors(vectors: Tensor) -> Tensor:
    """A zero vector stays zero. Scaling first keeps the squares of tiny or huge entries in range."""
    largest = vectors.abs().amax(-1, keepdim=True)
    scaled = vectors / largest.masked_fill(largest == 0, 1)
    return scaled / torch.linalg.vector_norm(scaled, dim=-1, keepdim=True).clamp(min=1)


def column_totals(values: Tensor) -> Tensor:
    """Sums of [rows, columns] over the rows, as [1, columns]; int64 for bools."""
    if values.dtype == torch.bool and on_host(values):
        flags = values.numpy()
        if flags.shape[1] == 1:
            return torch.from_numpy(np.array([[np.count_nonzero(flags)]]))
        whole = len(flags) // _FITS_A_BYTE * _FITS_A_BYTE
        bytewise = flags[:whole].view(np.uint8).reshape(_FITS_A_BYTE, -1).sum(0, dtype=np.uint8)
        totals = bytewise.reshape(-1, flags.shape[1]).sum(0, dtype=np.int64) + flags[whole:].sum(0)
        return torch.from_numpy(totals[None])
    return values.sum(0, keepdim=True)


def group_totals(values: Tensor, slots: Tensor, groups: int) -> Tensor:
    """Sums of [rows, columns] over the rows of each slot, as [groups, columns]."""
    if values.shape[1] > 1 and on_host(values):  # there a 2-D index_add_ starts an operator for each row
        from scipy.sparse import csc_array

        array, rows = values.numpy(), len(slots)
        members = csc_array((np.ones(rows, array.dtype), slots.numpy(), np.arange(rows + 1)), (groups, rows))
        return torch.from_numpy(members @ array)
    totals = values.new_zeros(groups, values.shape[1])
    if values.shape[1] > 1:
        return totals.index_add_(0, slots, values)
    count_into(totals[:, 0], slots, values[:, 0])
    return totals


def count_into(totals: Tensor, index: Tensor, weight: Tensor | None) -> None:
    """Add each row's weight (None: 1; bool: 0 or 1) to ``totals[index]``. ``bincount`` would wait for a device."""
    size = len(totals)
    if weight is not None and weight.is_floating_point():
        if size * _LANES <= len(index):  # shorter chains of additions round less
            lanes = torch.arange(len(index), device=index.device) % _LANES
            totals += (
                totals.new_zeros(_LANES * size).index_add_(0, index * _LANES + lanes, weight).view(size, -1).sum(1)
            )
        else:
            totals.index_add_(0, index, weight)
    else:
        totals.index_add_(0, index, totals.new_ones(1).expand(len(index)) if weight is None else weight.to(totals))


def pick(values: Tensor, marks: Tensor | None, wanted: int) -> tuple[np.ndarray, np.ndarray]:
    """The values with the wanted mark (without marks: all but NaN) and their flat positions, on the host."""
    if on_host(values):  # with no torch operator, as each thread that ran one would start threads of its own
        array = to_numpy(values)
        positions = (array == array if marks is None else marks.numpy() == wanted).ravel().nonzero()[0]
        return array.take(positions), positions
    found = (~values.isnan() if marks is None else marks == wanted).flatten().nonzero()[:, 0]
    return to_numpy(values.flatten()[found]), to_numpy(found)
