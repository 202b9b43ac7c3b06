"""Sums and counts that never wait for a device."""

import numpy as np
import torch
from torch import Tensor

from lightning_evalkit.kernels.tensors import on_host

_FITS_A_BYTE = 128
_LANES, _SHORT_CHAIN = 32, 2048
_WORTH_A_SPARSE_MATRIX, _WIDE = 1 << 16, 32


def row_sums(terms: Tensor) -> Tensor:
    """Sums of [rows, columns] that lie in [0, 1], in fixed point.

    A float sum depends on its order, so batch size would move bits, and rows that are permutations would not tie.
    """
    scale = 2.0 ** (62 - terms.shape[1].bit_length())
    return (terms * scale).long().sum(1, keepdim=True).to(terms.dtype) / scale


def column_totals(values: Tensor) -> Tensor:
    """Sums of [rows, columns] over the rows, as [1, columns]; int64 for bools."""
    if values.dtype == torch.bool and on_host(values):
        flags = values.numpy()
        if flags.shape[1] == 1:
            return torch.from_numpy(np.array(np.count_nonzero(flags), np.int64, ndmin=2))
        whole = len(flags) // _FITS_A_BYTE * _FITS_A_BYTE
        bytewise = flags[:whole].view(np.uint8).reshape(_FITS_A_BYTE, -1).sum(0, dtype=np.uint8)
        totals = bytewise.reshape(-1, flags.shape[1]).sum(0, dtype=np.int64) + flags[whole:].sum(0)
        return torch.from_numpy(totals[None])
    return values.sum(0, keepdim=True)


def group_totals(values: Tensor, slots: Tensor, groups: int) -> Tensor:
    """Sums of [rows, columns] over the rows of each slot, as [groups, columns]."""
    rows, columns = values.shape
    scatters_well = rows * columns < _WORTH_A_SPARSE_MATRIX or (columns >= _WIDE and groups <= rows)
    if columns > 1 and on_host(values) and not scatters_well:
        from scipy.sparse import csc_array

        array = values.numpy()
        members = csc_array((np.ones(rows, array.dtype), slots.numpy(), np.arange(rows + 1)), (groups, rows))
        return torch.from_numpy(members @ array)
    totals = values.new_zeros(groups, columns)
    if columns > 1:
        return totals.scatter_add_(0, slots[:, None].expand_as(values), values)
    count_into(totals[:, 0], slots, values[:, 0])
    return totals


def count_into(totals: Tensor, index: Tensor, weight: Tensor | None) -> None:
    """Add each row's weight (None: 1; bool: 0 or 1) to ``totals[index]``. ``bincount`` would wait for a device."""
    (size,), (rows,) = totals.shape, index.shape
    amounts = totals.new_ones(1).expand(rows) if weight is None else weight.to(totals)
    if weight is not None and weight.is_floating_point() and max(size * _LANES, _SHORT_CHAIN) <= rows:
        lanes = torch.arange(rows, device=index.device) & (_LANES - 1)  # shorter chains of additions round less
        totals += (
            totals.new_zeros(_LANES * size)
            .index_add_(0, lanes.add_(index, alpha=_LANES), amounts)
            .view(size, -1)
            .sum(1)
        )
    else:
        totals.index_add_(0, index, amounts)
