"""A bounded buffer of small batches. At batch size 64, dispatch would otherwise be the whole cost."""

from typing import Any

from torch import Tensor

from lightning_evalkit.inputs.batch import Rows
from lightning_evalkit.kernels.snapshots import contents, empty_store, joined
from lightning_evalkit.kernels.tensors import on_host

CAPACITY = 1 << 18  # cells of preds
LARGEST_STAGED = CAPACITY // 4  # about where copying a batch costs as much as folding it alone
_LEAST_COST = 64  # what one batch counts for, which bounds their number too
_DEVICE_DISCOUNT = 64  # an accelerator pays for each launch, and hardly for each cell


def cost_of(batch: Rows) -> int:
    preds = batch["preds"]
    return preds.numel() // (1 if on_host(preds) else _DEVICE_DISCOUNT)


class Stage:
    def __init__(self) -> None:
        self.kind: Any = None
        self.columns: dict[str, Any] = {}
        self.room, self._last_cost = CAPACITY, 0

    @staticmethod
    def kind_of(batch: Rows) -> Any:
        """What batches must share to be joined."""
        return batch["preds"].device, [(name, values.dtype, values.shape[-1]) for name, values in batch.items()]

    def add(self, batch: Rows, kind: Any) -> int:
        """Returns the room that is left."""
        parts = {name: contents(values) for name, values in batch.items()}  # first, so that a failure adds nothing
        if kind != self.kind:
            self.kind, self.columns = kind, {name: empty_store(values) for name, values in batch.items()}
        for name, part in parts.items():
            self.columns[name] += part
        self._last_cost = cost_of(batch) + _LEAST_COST
        self.room -= self._last_cost
        return self.room

    def add_alike(self, preds: Tensor, target: Tensor) -> int:
        """Add a batch whose shapes and dtypes are those of the last one, and whose columns are last already."""
        columns, first, second = self.columns, contents(preds), contents(target)
        columns["preds"] += first
        columns["target"] += second
        self.room -= self._last_cost
        return self.room

    def drain(self) -> Rows | None:
        if self.room == CAPACITY:
            return None
        batch = {name: joined(self.columns[name], dtype).view(-1, width) for name, dtype, width in self.kind[1]}
        self.columns, self.room = {name: store[:0] for name, store in self.columns.items()}, CAPACITY
        return batch
