"""Tensors kept from batch to batch, on the device while they are few and in host memory after that."""

import torch
from torch import Tensor

Chunk = dict[str, Tensor]

DEVICE_BUDGET = 256 << 20


def size_of(chunk: Chunk) -> int:
    return sum(values.nbytes for values in chunk.values())


class Chunks:
    """A chunk is never changed once it is here, so merged tallies can share it."""

    def __init__(self) -> None:
        self.nbytes = 0
        self._chunks: list[Chunk] = []
        self._on_device = 0
        self._sending: set[torch.device] = set()

    def __bool__(self) -> bool:
        return bool(self._chunks)

    def append(self, chunk: Chunk) -> None:
        size, device = size_of(chunk), next(iter(chunk.values())).device
        self.nbytes += size
        if device.type != "cpu":
            if self._on_device + size <= DEVICE_BUDGET:
                self._on_device += size
            else:
                chunk = {name: values.to("cpu", non_blocking=True) for name, values in chunk.items()}
                self._sending.add(device)
        self._chunks.append(chunk)

    def read(self) -> list[Chunk]:
        """The chunks, once those on their way to the host have arrived."""
        while self._sending:
            torch.accelerator.synchronize(self._sending.pop())
        return self._chunks

    def to_host(self) -> None:
        self._chunks = [{name: values.cpu() for name, values in chunk.items()} for chunk in self.read()]
        self._on_device = 0

    def take(self) -> list[Chunk]:
        chunks = self.read()
        self._chunks, self.nbytes, self._on_device = [], 0, 0
        return chunks
