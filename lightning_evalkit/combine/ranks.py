"""The only module that knows torch.distributed."""

import pickle
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

# A message that fits here takes one collective; a longer one takes a second.
SLOT = 1024
_LENGTH = 8


def backend_device(backends: str, used: torch.device) -> torch.device:
    """Where a backend, written as ``cpu:gloo,cuda:nccl``, wants its tensors. A rank with no batch used only the CPU."""
    types = [entry.partition(":")[0] for entry in backends.split(",")]
    if "cpu" in types:
        return torch.device("cpu")
    return used if used.type in types else torch.device(types[0])


@dataclass(frozen=True)
class Ranks:
    """The processes that share an evaluation. The default is this process alone."""

    size: int = 1
    rank: int = 0
    group: Any = None
    device: torch.device | None = None

    @classmethod
    def of(cls, group: Any = None, used: torch.device | None = None) -> "Ranks":
        if not (dist.is_available() and dist.is_initialized()) or dist.get_world_size(group) < 2:
            return cls()
        device = backend_device(dist.get_backend_config(group), used or torch.device("cpu"))
        return cls(dist.get_world_size(group), dist.get_rank(group), group, device)

    def gather(self, message: Any) -> list[Any]:
        """Every rank's message, in rank order."""
        if self.size == 1:
            return [message]
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        data = len(data).to_bytes(_LENGTH) + data
        heads = self._exchange(data[:SLOT], SLOT)
        longest = _LENGTH + max(int.from_bytes(head[:_LENGTH]) for head in heads)
        if longest > SLOT:
            heads = [head + tail for head, tail in zip(heads, self._exchange(data[SLOT:], longest - SLOT), strict=True)]
        return [pickle.loads(memoryview(head)[_LENGTH:]) for head in heads]

    def add(self, values: np.ndarray) -> np.ndarray:
        """The sum of every rank's array. It may overwrite the one given."""
        if self.size == 1 or not values.size:
            return values
        tensor = torch.from_numpy(values).to(self.device)
        dist.all_reduce(tensor, group=self.group)
        return tensor.cpu().numpy()

    def _exchange(self, data: bytes, size: int) -> list[bytes]:
        ours = torch.frombuffer(bytearray(data.ljust(size)), dtype=torch.uint8).to(self.device)
        everyone = ours.new_empty(self.size, size)
        dist.all_gather(list(everyone), ours, group=self.group)
        return [row.tobytes() for row in everyone.cpu().numpy()]
