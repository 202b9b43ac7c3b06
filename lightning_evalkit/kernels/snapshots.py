"""Stores of owned, flat copies of small tensors. Every staged ``update`` adds two, so this is kept very short."""

import ctypes
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from lightning_evalkit.kernels import tensors


def empty_store(like: Tensor) -> Any:
    """For the tensors of this one's device."""
    return bytearray() if tensors.on_host(like) else []


def contents(tensor: Tensor) -> Any:
    """What ``store +=`` takes to add a copy of the tensor. It may point into the tensor, so use it at once."""
    if not (tensors.HOST_ROUTE and tensor.is_cpu):
        return [tensor.detach().clone(memory_format=torch.contiguous_format).view(-1)]
    if not tensor.is_contiguous():
        copy = tensor.contiguous()
        return bytes(contents(copy))
    if (address := tensor.data_ptr()) and not tensor.is_neg():
        return _bytes_at(tensor.nbytes)(address)
    # Lazily negated, all-zero and wrapped tensors do not have their values in memory.
    plain = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu").copy_(tensor.detach())
    return plain.view(-1).view(torch.uint8).numpy().data


@lru_cache(1024)
def _bytes_at(size: int) -> Any:
    """Reading memory so takes a quarter of the time of a clone, or of a detour through NumPy."""
    return (ctypes.c_char * size).from_address


def joined(store: Any, dtype: torch.dtype) -> Tensor:
    return torch.frombuffer(store, dtype=dtype) if isinstance(store, bytearray) else torch.cat(store)
