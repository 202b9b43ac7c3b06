"""A buffer for 16-bit scores with targets of 0 and 1. However many they are, only 131,072 such rows can differ."""

import torch

from lightning_evalkit.inputs.batch import Rows
from lightning_evalkit.kernels.adding import count_into
from lightning_evalkit.kernels.halves import HALF_VALUES, half_slots, half_values
from lightning_evalkit.kernels.tensors import surely_within


class Repeats:
    """It counts how often each row comes, so that each is checked and tallied once, with its number of ``copies``."""

    def __init__(self) -> None:
        self._counts: dict[torch.dtype, torch.Tensor] = {}

    def add(self, batch: Rows) -> bool:
        """Take a batch of one 16-bit score a row, unless its rows have more to them. Returns whether it did."""
        preds, target = batch["preds"], batch["target"]
        if len(batch) > 2 or not surely_within(target, 0, 1) or (target.is_floating_point() and target.frac().any()):
            return False
        if preds.dtype not in self._counts:
            self._counts[preds.dtype] = target.new_zeros(2 * HALF_VALUES, dtype=torch.int64)
        index = half_slots(preds).add_(target.int(), alpha=HALF_VALUES)
        count_into(self._counts[preds.dtype], index.flatten(), None)
        return True

    def drain(self) -> list[Rows]:
        batches = []
        while self._counts:
            dtype, counts = self._counts.popitem()
            seen = counts.nonzero()
            preds, target = half_values(seen % HALF_VALUES, dtype), seen // HALF_VALUES
            batches.append({"preds": preds, "target": target, "copies": counts[seen]})
        return batches
