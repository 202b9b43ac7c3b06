"""Owned, flat copies of small tensors, which are joined later. Every staged ``update`` makes two."""

import ctypes
from typing import Any

import torch
from torch import Tensor

from lightning_evalkit.kernels import tensors

# Slicing this reads a host tensor's bytes in a fifth of the time of a clone, or of a detour through NumPy.
_memory_at = (ctypes.c_char * (1 << 30)).from_address


def no_snapshots(like: Tensor) -> Any:
    """An empty store, to which ``+=`` adds the snapshots of tensors on this one's device."""
    return bytearray() if tensors.on_host(like) else []


def snapshot(tensor: Tensor) -> Any:
    if not (tensors.HOST_ROUTE and tensor.is_cpu):
        return [tensor.detach().clone(memory_format=torch.contiguous_format).view(-1)]
    # Its memory holds its values, in order, only if all this is true. Wrapped and all-zero tensors have no address.
    if tensor.is_contiguous() and not tensor.is_neg() and (address := tensor.data_ptr()):
        return _memory_at(address)[: tensor.nbytes]
    plain = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu").copy_(tensor.detach())
    return plain.view(-1).view(torch.uint8).numpy().tobytes()


def joined(snapshots: Any, dtype: torch.dtype) -> Tensor:
    return torch.frombuffer(snapshots, dtype=dtype) if isinstance(snapshots, bytearray) else torch.cat(snapshots)
