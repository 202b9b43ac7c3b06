"""Tensors kept from batch to batch, on the device while they are few and in host memory after that."""

import torch
from torch import Tensor

Chunk = dict[str, Tensor]

DEVICE_BUDGET = 256 << 20
_SLABS_FROM, _SLAB, _ALIGNMENT = 256 << 20, 64 << 20, 64
_NO_ROOM = torch.empty(0, dtype=torch.uint8, device="cpu")


def size_of(chunk: Chunk) -> int:
    return sum(values.nbytes for values in chunk.values())


class Chunks:
    """A chunk is never changed once it is here, so merged tallies can share it."""

    def __init__(self) -> None:
        self.nbytes = 0
        self._chunks: list[Chunk] = []
        self._slab = _NO_ROOM
        self._on_device = 0
        self._sending: set[torch.device] = set()

    def __bool__(self) -> bool:
        return bool(self._chunks)

    def append(self, chunk: Chunk) -> None:
        size, device = size_of(chunk), next(iter(chunk.values())).device
        if not size:
            return
        self.nbytes += size
        if device.type == "cpu":
            if self.nbytes > _SLABS_FROM:
                chunk = {name: self._room_for(values).copy_(values) for name, values in chunk.items()}
        elif self._on_device + size <= DEVICE_BUDGET:
            self._on_device += size
        else:
            chunk = {name: values.to("cpu", non_blocking=True) for name, values in chunk.items()}
            self._sending.add(device)
        self._chunks.append(chunk)

    def _room_for(self, values: Tensor) -> Tensor:
        """A part of a large slab. Chunks scattered among a fold's temporaries would pin half as much memory again."""
        if len(self._slab) < values.nbytes:
            self._slab = _NO_ROOM.new_empty(max(values.nbytes, _SLAB))
        room, self._slab = self._slab[: values.nbytes], self._slab[-(-values.nbytes // _ALIGNMENT) * _ALIGNMENT :]
        return room.view(values.dtype).view(values.shape)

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
        self._chunks, self._slab, self.nbytes, self._on_device = [], _NO_ROOM, 0, 0
        return chunks
