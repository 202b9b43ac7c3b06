"""One process's evaluation: stage batches, fold them into tallies, and finish with the other ranks."""

import math
from typing import Any

import torch
from torch import Tensor

from lightning_evalkit.combine.agreement import Agreement, agree
from lightning_evalkit.combine.ranks import Ranks
from lightning_evalkit.combine.rows import unique_rows
from lightning_evalkit.config.plan import Plan
from lightning_evalkit.config.schema import Config
from lightning_evalkit.config.thresholds import Threshold
from lightning_evalkit.errors import InputError
from lightning_evalkit.inputs.batch import Layout, Rows, arrange, as_tensor, rows_per_sample, take
from lightning_evalkit.inputs.repeats import Repeats
from lightning_evalkit.inputs.staging import LARGEST_STAGED, Stage, cost_of
from lightning_evalkit.inputs.values import LARGEST
from lightning_evalkit.kernels.tensors import CPU, home, on_host
from lightning_evalkit.kernels.threads import spans
from lightning_evalkit.metrics.checking import Checked, check_batch
from lightning_evalkit.tallies.state import Tallies, check_format
from lightning_evalkit.tasks.base import Outcome, Task

# Cells of preds that are folded at once, which bounds the temporaries.
_HOST_FOLD, _DEVICE_FOLD = 1 << 20, 1 << 26
_CELLS_OF_A_ROW = 4  # what a row counts for, where only its argmax is taken


class Evaluation:
    def __init__(self, config: Config, earlier: "Evaluation | None" = None, input_type: str | None = None) -> None:
        """It has no rows, but knows the class dimension that an ``earlier`` one settled."""
        self.config, self.device, self.stage, self.repeats = config, CPU, Stage(), Repeats()
        self.class_dim: int | None = earlier.class_dim if earlier else None
        # The last batch's layout, and its signature if it was too large to stage and had no keywords.
        self._last_large: tuple[Any, Layout] = None, Layout()
        self._use(config.plan.settled(input_type))

    def _use(self, plan: Plan) -> None:
        self.plan, self.tallies = plan, Tallies(plan)
        self.task: Task = plan.task_type(plan)

    def emptied(self) -> "Evaluation":
        return Evaluation(self.config, self)

    def alone(self, checked: Checked | None) -> "Evaluation":
        """A new evaluation of one batch, or of none."""
        single = Evaluation(self.config, self, checked.input_type if checked else self.plan.input_type)
        if checked:
            single.accept(checked, stage=False)
        return single

    def settle(self, input_type: str | None) -> None:
        """Fix the input type, if no config or batch has yet."""
        if (plan := self.plan.settled(input_type)) is not self.plan:
            self._use(plan)

    def add(self, preds: Any, target: Any, extras: dict[str, Any] | None = None) -> None:
        # A batch with the shapes and dtypes of an earlier one needs no checks. This part avoids every call it can.
        signature: Any = None
        if type(preds) is Tensor is type(target):
            devices = (preds.is_cpu and target.is_cpu) or (preds.device, target.device)
            signature = preds.shape, preds.dtype, target.shape, target.dtype, devices
            if extras:
                signature += tuple(map(_signature_of, extras.items()))
            if append := self.stage.known.get(signature):
                try:
                    room = append(self.stage, preds, target, extras)
                except RuntimeError:  # a sparse tensor, say, which the checks will name
                    pass
                else:
                    if room <= 0:
                        self._unstage()
                    return
            elif signature == self._last_large[0]:
                self._take(arrange(as_tensor(preds, "preds"), as_tensor(target, "target"), self._last_large[1], {}))
                return
        if checked := self.checked(preds, target, extras or {}):
            self.accept(checked, signature=checked.as_given and signature)

    def checked(self, preds: Any, target: Any, extras: dict[str, Any]) -> Checked | None:
        return check_batch(preds, target, extras, self.task, self.tallies, self.class_dim)

    def accept(self, checked: Checked, stage: bool = True, signature: Any = None) -> None:
        self.settle(checked.input_type)
        if checked.class_dim != self.class_dim:  # ambiguous shapes are now read the other way
            self.stage.known.clear()
        batch, tallies = checked.batch, self.tallies
        self.device, self.class_dim, tallies.width = batch["preds"].device, checked.class_dim, checked.width
        tallies.flags.update(["nested"] * (rows_per_sample(batch) > 1), ["weighted"] * ("sample_weight" in batch))
        if not self.task.uses_ids():
            batch.pop("ids", None)
        small = stage and cost_of(batch) <= LARGEST_STAGED
        kind = small and Stage.kind_of(batch)
        if not small or kind != self.stage.kind:
            self._unstage()
        tallies.units += batch["unit"].numel() if "unit" in batch else 0
        tallies.group_names |= checked.names["group"]
        tallies.id_names |= checked.names["ids"] if "ids" in batch else {}
        self._last_large = signature if not small and len(batch) == 2 else None, checked.layout
        if not small:
            self._take(batch)
        elif self.stage.add(batch, kind, signature) <= 0:
            self._unstage()

    def fold(self) -> None:
        """Bring the tallies up to date."""
        self._unstage()
        for batch in self.repeats.drain():
            with torch.inference_mode():
                self._fold(batch)

    def _unstage(self) -> None:
        if (batch := self.stage.drain()) is not None:
            self._take(batch)

    def _take(self, batch: Rows) -> None:
        with torch.inference_mode():  # the one mode in which state made in any mode can be changed in place
            if not (self.task.counts_repeats(batch, self.tallies) and self.repeats.add(batch)):
                self._fold(batch)

    def _fold(self, batch: Rows) -> None:
        device, tallies = home(batch["preds"].device), self.tallies
        if device != batch["preds"].device:
            batch = {name: values.to(device) for name, values in batch.items()}
        tallies.to(device)
        preds = batch["preds"]
        cells = math.prod(preds.shape[1:]) if self.task.reads_every_cell else rows_per_sample(batch) * _CELLS_OF_A_ROW
        step = (_HOST_FOLD if on_host(preds) else _DEVICE_FOLD) // cells
        for span in spans(len(preds), step):
            rows = self.task.read(batch if step >= len(preds) else take(batch, span), tallies.faults)
            if self.config.dedupe:
                tallies.keep_rows(rows)
            elif len(next(iter(rows.values()))):
                self.task.tally(rows, tallies)
        tallies.forget_ids()

    def stored(self) -> dict[str, Any]:
        self.fold()
        return self.tallies.stored() | {"class_dim": self.class_dim}

    def merge(self, stored: Any) -> None:
        check_format(stored)
        self.tallies.check_fits(stored)
        self.settle(stored["input_type"])
        self.fold()
        with torch.inference_mode():
            self.tallies.merge(stored)
        self.class_dim = self.class_dim or stored["class_dim"]

    def finish(self, ranks: Ranks, fitted: Threshold | None = None) -> Outcome:
        """Collective. The tallies stay as they are, so more batches may follow."""
        self.fold()
        with torch.inference_mode():
            tallies, agreed = self.tallies, agree(self.tallies, ranks)
            task = type(self.task)(self.plan.settled(agreed.input_type), fitted)
            _raise_faults(agreed, task)
            if self.config.dedupe and "dropped" not in agreed.flags:
                tallies = Tallies(task.plan)
                tallies.to(self.tallies.device)
                tallies.flags, tallies.width = set(agreed.flags), agreed.width
                for rows in unique_rows(self.tallies.kept, ranks):
                    task.tally({name: values.to(tallies.device) for name, values in rows.items()}, tallies)
                tallies.group_names, tallies.id_names = self.tallies.group_names, self.tallies.id_names
                agreed = agree(tallies, ranks)
            outcome = task.summarise(tallies, agreed, ranks)
        if self.config.nan_policy == "raise" and (rows_with_nan := int(outcome.overall.sum("nan")[0, 0])):
            raise InputError(f"{rows_with_nan} rows have NaN predictions. To leave them out, set nan_policy='omit'.")
        return outcome


def _signature_of(keyword: tuple[str, Any]) -> Any:
    name, values = keyword
    return (name, values.shape, values.dtype, values.device) if type(values) is Tensor else values is None


def _raise_faults(agreed: Agreement, task: Task) -> None:
    for kind, value in sorted(agreed.faults.items()):
        shown = (
            "-inf"
            if value == -LARGEST
            else f"{value:.0f}"
            if abs(value) < 1e15 and value.is_integer()
            else f"{value:.7g}"
        )
        raise InputError(task.complaint(kind, value).replace("{value}", shown))
