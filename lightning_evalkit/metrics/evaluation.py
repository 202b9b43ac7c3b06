"""One process's evaluation: stage batches, fold them into tallies, and finish with the other ranks."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lightning_evalkit.combine.agreement import Agreement, agree
from lightning_evalkit.combine.ranks import Ranks
from lightning_evalkit.combine.rows import unique_rows
from lightning_evalkit.config.plan import Plan
from lightning_evalkit.config.schema import Config
from lightning_evalkit.config.thresholds import Threshold
from lightning_evalkit.errors import InputError, suggest
from lightning_evalkit.inputs.batch import Rows, arrange, as_keys, as_tensor, is_empty, rows_per_sample, take
from lightning_evalkit.inputs.repeats import Repeats
from lightning_evalkit.inputs.staging import LARGEST_STAGED, Stage, cost_of
from lightning_evalkit.inputs.values import LARGEST
from lightning_evalkit.kernels.tensors import CPU, home, on_host
from lightning_evalkit.kernels.threads import spans
from lightning_evalkit.tallies.state import Tallies, check_format
from lightning_evalkit.tasks.base import Outcome, Task

# Cells of preds that are folded at once, which bounds the temporaries.
_HOST_FOLD, _DEVICE_FOLD = 1 << 20, 1 << 26
_CELLS_OF_A_ROW = 4  # what a row counts for, where only its argmax is taken


class Checked(NamedTuple):
    """A batch that may be added, and what it settles."""

    batch: Rows
    input_type: str | None
    class_dim: int | None
    width: int | None
    names: dict[str, dict[int, str]]
    signature: Any  # False if a batch like it would still need arranging


class Evaluation:
    def __init__(self, config: Config, earlier: "Evaluation | None" = None, input_type: str | None = None) -> None:
        """It has no rows, but knows the class dimension that an ``earlier`` one settled."""
        self.config, self.device, self.stage, self.repeats = config, CPU, Stage(), Repeats()
        self.class_dim: int | None = earlier.class_dim if earlier else None
        self._last_seen: Any = None  # the shapes and dtypes of the last batch, if another like it needs no checks
        self._use(config.plan_for(input_type))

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

    def _plan_for(self, input_type: str | None) -> Plan:
        return self.plan if self.plan.input_type else self.config.plan_for(input_type)

    def settle(self, input_type: str | None) -> None:
        """Fix the input type, if no config or batch has yet."""
        if (plan := self._plan_for(input_type)) is not self.plan:
            self._use(plan)

    def add(self, preds: Any, target: Any, extras: dict[str, Any] | None = None) -> None:
        # This runs for every batch, so it avoids calls.
        if (
            extras is None
            and type(preds) is Tensor is type(target)
            and (preds.shape, preds.dtype, preds.device, target.shape, target.dtype, target.device) == self._last_seen
        ):
            if self.stage.add_alike(preds, target) <= 0:
                self._unstage()
        elif checked := self.checked(preds, target, extras or {}):
            self.accept(checked)

    def checked(self, preds: Any, target: Any, extras: dict[str, Any]) -> Checked | None:
        """Check shapes and dtypes, changing nothing. An empty batch gives None."""
        if is_empty(preds) and is_empty(target):
            return None
        preds = as_tensor(preds, "preds")
        target = as_tensor(target, "target", preds.device)
        plan = self._plan_for_dtype(preds)
        task = self.task if plan is self.plan else type(self.task)(plan)
        layout = task.layout(preds, target, self.class_dim)
        names: dict[str, dict[int, str]] = {"group": {}, "ids": {}}
        batch = arrange(preds, target, layout, self._read_extras(extras, names, preds.device))
        task.check(batch)
        width = batch["preds"].shape[-1] if task.fixes_width else None
        if self.tallies.width not in (None, width):
            raise InputError(f"Each row has {width} columns, but earlier rows had {self.tallies.width}. Call reset().")
        class_dim = self.class_dim
        if layout.preds_dim is not None and preds.ndim > 2:
            class_dim = -1 if layout.preds_dim == preds.ndim - 1 else layout.preds_dim
        columns_last = layout.preds_dim in (None, preds.ndim - 1) and layout.target_dim in (None, target.ndim - 1)
        signature = preds.shape, preds.dtype, preds.device, target.shape, target.dtype, target.device
        return Checked(batch, plan.input_type, class_dim, width, names, columns_last and not extras and signature)

    def accept(self, checked: Checked, stage: bool = True) -> None:
        self.settle(checked.input_type)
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
        self._last_seen = checked.signature if small else None
        if not small:
            self._take(batch)
        elif self.stage.add(batch, kind) <= 0:
            self._unstage()

    def _plan_for_dtype(self, preds: Tensor) -> Plan:
        if not self.plan.classifies:
            return self.plan
        implied = "probs" if preds.is_floating_point() else "labels"
        settled = self.plan.input_type
        if self.config.input_type is None and settled in ("probs", "labels") and settled != implied:
            raise InputError(f"preds is {preds.dtype}, but earlier batches were {settled}. Set input_type.")
        return self._plan_for(implied)

    def _read_extras(self, extras: dict[str, Any], names: dict[str, dict[int, str]], device: torch.device) -> Rows:
        read = {}
        for name, values in extras.items():
            if values is None:
                continue
            if name not in self.task.keywords:
                raise InputError(
                    f"{name} does not apply to task {self.plan.task!r}. {suggest(name, sorted(self.task.keywords))}"
                )
            read[name] = (
                as_keys(values, name, names[name], device) if name in names else as_tensor(values, name, device)
            )
        if self.config.dedupe:
            if "ids" not in read:
                raise InputError("dedupe='ids' needs ids= with every batch: one for each sample.")
            serial = torch.arange(read["ids"].numel(), device=device) + self.tallies.units
            read["unit"] = serial.view(read["ids"].shape)
        return read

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
            task = type(self.task)(self._plan_for(agreed.input_type), fitted)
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
