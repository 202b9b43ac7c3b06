"""Which bucket each value falls in, among fixed edges."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from lightning_evalkit.kernels.tensors import moved, on_host, widened
from lightning_evalkit.kernels.threads import spans

_LOW_BITS = 14
_BLOCK = 1 << 15


class Buckets:
    """``edges`` are float32 and rise to infinity. A value's bucket is that of the first edge at or above it."""

    def __init__(self, edges: Tensor) -> None:
        self.edges = edges

    def of(self, values: Tensor) -> Tensor:
        """NaN gets some bucket too."""
        values = widened(values)
        if not on_host(values) or values.dtype != torch.float32 or values.numel() < _BLOCK:
            return torch.bucketize(values, moved(self.edges, values.device)).clamp_(max=len(self.edges) - 1)
        # A binary search mispredicts at every step. A value's leading bits say where to start, and one step does it.
        flat, edges = values.numpy().ravel(), self.edges.numpy()
        found = np.empty(len(flat), np.int64)
        for span in spans(len(flat), _BLOCK):
            block = flat[span]
            slots = self._lowest.take(block.view(np.uint32) >> _LOW_BITS).astype(np.int64)
            slots += block > edges.take(slots)
            further = (block > edges.take(slots)).nonzero()[0]
            slots[further] = edges.searchsorted(block.take(further))
            found[span] = slots
        return torch.from_numpy(found).view(values.shape)

    @cached_property
    def _lowest(self) -> np.ndarray:
        """For each pattern of leading bits, the bucket of the lowest value that has it."""
        first = np.arange(1 << (32 - _LOW_BITS), dtype=np.uint32) << _LOW_BITS
        last = first | ((1 << _LOW_BITS) - 1)
        lowest = np.where(first >> 31, last, first).view(np.float32)
        return np.where(np.isnan(lowest), 0, self.edges.numpy().searchsorted(lowest)).astype(np.int32)
