"""A bounded buffer of small batches. At batch size 64, dispatch would otherwise be the whole cost."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from lightning_evalkit.inputs.batch import Rows
from lightning_evalkit.kernels.snapshots import empty_store, joined, reader
from lightning_evalkit.kernels.tensors import on_host

CAPACITY = 1 << 18  # cells of preds
LARGEST_STAGED = 60_000  # past this, the copy and the larger temporaries cost more than the folds that they save
_LEAST_COST = 64  # what one batch counts for, which bounds their number too
_DEVICE_DISCOUNT = 64  # an accelerator pays for each launch, and hardly for each cell
_MOST_SIGNATURES = 1024

# Adds preds, target and keywords to a stage, and gives the room that is left.
Appender = Callable[["Stage", Tensor, Tensor, Any], int]


def cost_of(batch: Rows) -> int:
    preds = batch["preds"]
    return preds.numel() // (1 if on_host(preds) else _DEVICE_DISCOUNT)


class Stage:
    def __init__(self) -> None:
        self.kind: Any = None
        self.columns: dict[str, Any] = {}
        self.room = CAPACITY
        # By their shapes and dtypes: how to add batches like those that passed the checks and needed no arranging.
        self.known: dict[Any, Appender] = {}

    @staticmethod
    def kind_of(batch: Rows) -> Any:
        """What batches must share to be joined."""
        return batch["preds"].device, [(name, values.dtype, values.shape[-1]) for name, values in batch.items()]

    def add(self, batch: Rows, kind: Any, signature: Any) -> int:
        """Returns the room that is left. A batch with a signature makes that known."""
        if kind != self.kind:
            self.kind, self.known = kind, {}
            self.columns = {name: empty_store(values) for name, values in batch.items()}
        append = _appender(batch)
        if signature and len(self.known) < _MOST_SIGNATURES:
            self.known[signature] = append
        return append(self, batch["preds"], batch["target"], batch)

    def drain(self) -> Rows | None:
        if self.room == CAPACITY:
            return None
        batch = {name: joined(self.columns[name], dtype).view(-1, width) for name, dtype, width in self.kind[1]}
        self.columns, self.room = {name: store[:0] for name, store in self.columns.items()}, CAPACITY
        return batch


def _appender(like: Rows) -> Appender:
    cost = cost_of(like) + _LEAST_COST
    readers = {name: reader(values) for name, values in like.items()}
    read_preds, read_target = readers.pop("preds"), readers.pop("target")

    def append(stage: Stage, preds: Tensor, target: Tensor, keywords: Any) -> int:
        # All are read before any is added, so that a failure adds nothing.
        columns, first, second = stage.columns, read_preds(preds), read_target(target)
        if readers:
            for name, part in [(name, read(keywords[name])) for name, read in readers.items()]:
                columns[name] += part
        columns["preds"] += first
        columns["target"] += second
        stage.room = room = stage.room - cost
        return room

    return append
