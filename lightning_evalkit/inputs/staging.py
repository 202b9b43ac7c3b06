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
_MOST_SIGNATURES = 1024


def cost_of(batch: Rows) -> int:
    preds = batch["preds"]
    return preds.numel() // (1 if on_host(preds) else _DEVICE_DISCOUNT)


class Stage:
    def __init__(self) -> None:
        self.kind: Any = None
        self.columns: dict[str, Any] = {}
        self.room = CAPACITY
        # The shapes and dtypes of batches that passed the checks and needed no arranging, each with its cost.
        self.costs: dict[Any, int] = {}

    @staticmethod
    def kind_of(batch: Rows) -> Any:
        """What batches must share to be joined."""
        return batch["preds"].device, [(name, values.dtype, values.shape[-1]) for name, values in batch.items()]

    def add(self, batch: Rows, kind: Any, signature: Any) -> int:
        """Returns the room that is left. Later batches with this signature, if it is one, may use ``add_alike``."""
        if kind != self.kind:
            self.kind, self.costs = kind, {}
            self.columns = {name: empty_store(values) for name, values in batch.items()}
        cost = cost_of(batch) + _LEAST_COST
        if signature and len(self.costs) < _MOST_SIGNATURES:
            self.costs[signature] = cost
        return self.add_alike(batch["preds"], batch["target"], batch, cost)

    def add_alike(self, preds: Tensor, target: Tensor, extras: dict[str, Any] | None, cost: int) -> int:
        # All are read before any is added, so that a failure adds nothing.
        columns, first, second = self.columns, contents(preds), contents(target)
        if extras:
            for name, part in [(name, contents(extras[name])) for name in list(columns)[2:]]:
                columns[name] += part
        columns["preds"] += first
        columns["target"] += second
        self.room -= cost
        return self.room

    def drain(self) -> Rows | None:
        if self.room == CAPACITY:
            return None
        batch = {name: joined(self.columns[name], dtype).view(-1, width) for name, dtype, width in self.kind[1]}
        self.columns, self.room = {name: store[:0] for name, store in self.columns.items()}, CAPACITY
        return batch
