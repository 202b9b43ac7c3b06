"""Stores of owned, flat copies of small tensors. Every staged ``update`` adds two, so this is kept very short."""

import ctypes
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from lightning_evalkit.kernels.tensors import on_host

# Gives what ``store +=`` takes to add a copy of a tensor. That may point into the tensor, so use it at once.
Reader = Callable[[Tensor], Any]


def empty_store(like: Tensor) -> Any:
    """For the tensors of this one's device."""
    return bytearray() if on_host(like) else []


def reader(like: Tensor) -> Reader:
    """It must be given only tensors of this one's size, dtype and device."""
    return _host_reader(like.nbytes, like.is_floating_point()) if on_host(like) else _cloned


def _cloned(tensor: Tensor) -> list[Tensor]:
    return [tensor.detach().clone(memory_format=torch.contiguous_format).view(-1)]


@lru_cache(1024)
def _host_reader(size: int, floats: bool) -> Reader:
    # Reading memory so takes a quarter of the time of a clone, or of a detour through NumPy.
    bytes_at = (ctypes.c_char * size).from_address

    def read(tensor: Tensor) -> Any:
        if not tensor.is_contiguous():
            copy = tensor.contiguous()
            return bytes(read(copy))
        if (address := tensor.data_ptr()) and not (floats and tensor.is_neg()):
            return bytes_at(address)
        # All-zero and wrapped tensors, and the imaginary part of a conjugate, do not have their values in memory.
        plain = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu").copy_(tensor.detach())
        return plain.view(-1).view(torch.uint8).numpy().data

    return read


def joined(store: Any, dtype: torch.dtype) -> Tensor:
    return torch.frombuffer(store, dtype=dtype) if isinstance(store, bytearray) else torch.cat(store)
