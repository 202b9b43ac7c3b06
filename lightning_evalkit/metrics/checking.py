"""Check a batch's shapes and dtypes against the plan and the earlier batches, changing nothing."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from lightning_evalkit.config.plan import Plan
from lightning_evalkit.errors import InputError, suggest
from lightning_evalkit.inputs.batch import Layout, Rows, arrange, as_keys, as_tensor, is_empty
from lightning_evalkit.tallies.state import Tallies
from lightning_evalkit.tasks.base import Task

# For `group` and `ids`, the text of each key that was a string.
Names = dict[str, dict[int, str]]


class Checked(NamedTuple):
    """A batch that may be added, and what it settles."""

    batch: Rows
    layout: Layout
    input_type: str | None
    class_dim: int | None
    width: int | None
    names: Names
    as_given: bool  # whether each tensor's values are those that were passed, in the same order


def check_batch(
    preds: Any, target: Any, extras: dict[str, Any], task: Task, tallies: Tallies, class_dim: int | None
) -> Checked | None:
    """An empty batch gives None."""
    if is_empty(preds) and is_empty(target):
        return None
    given = {"preds": preds, "target": target, **extras}
    preds = as_tensor(preds, "preds")
    target = as_tensor(target, "target", preds.device)
    plan = _plan_for(preds, task.plan)
    task = task if plan is task.plan else type(task)(plan)
    layout = task.layout(preds, target, class_dim)
    names: Names = {"group": {}, "ids": {}}
    batch = arrange(preds, target, layout, _read_extras(extras, task, names, preds.device, tallies.units))
    task.check(batch)
    width = batch["preds"].shape[-1] if task.fixes_width else None
    if tallies.width not in (None, width):
        raise InputError(f"Each row has {width} columns, but earlier rows had {tallies.width}. Call reset().")
    if layout.preds_dim is not None and preds.ndim > 2:
        class_dim = -1 if layout.preds_dim == preds.ndim - 1 else layout.preds_dim
    columns_last = layout.preds_dim in (None, preds.ndim - 1) and layout.target_dim in (None, target.ndim - 1)
    as_given = columns_last and all(_unchanged(given.get(name), values) for name, values in batch.items())
    return Checked(batch, layout, plan.input_type, class_dim, width, names, as_given)


def _plan_for(preds: Tensor, plan: Plan) -> Plan:
    if not plan.classifies:
        return plan
    implied = "probs" if preds.is_floating_point() else "labels"
    if plan.config.input_type is None and plan.input_type in ("probs", "labels") and plan.input_type != implied:
        raise InputError(f"preds is {preds.dtype}, but earlier batches were {plan.input_type}. Set input_type.")
    return plan.settled(implied)


def _read_extras(extras: dict[str, Any], task: Task, names: Names, device: torch.device, units: int) -> Rows:
    read = {}
    for name, values in extras.items():
        if values is None:
            continue
        if name not in task.keywords:
            remedy = suggest(name, sorted(task.keywords))
            raise InputError(f"{name} does not apply to task {task.plan.task!r}. {remedy}")
        read[name] = as_keys(values, name, names[name], device) if name in names else as_tensor(values, name, device)
    if task.plan.config.dedupe:
        if "ids" not in read:
            raise InputError("dedupe='ids' needs ids= with every batch: one for each sample.")
        read["unit"] = (torch.arange(read["ids"].numel(), device=device) + units).view(read["ids"].shape)
    return read


def _unchanged(given: Any, arranged: Tensor) -> bool:
    """Whether a tensor needed no converting, moving or broadcasting."""
    if type(given) is not Tensor:
        return False
    return (given.numel(), given.dtype, given.device) == (arranged.numel(), arranged.dtype, arranged.device)
