"""Value checks that never wait for the device: a wrong value is noted now, and raised by ``compute``."""

import math
import sys
from collections.abc import Sequence

import torch
from torch import Tensor

from lightning_evalkit.inputs.batch import Rows, flat
from lightning_evalkit.kernels.tensors import constant, surely_none, surely_within

LARGEST = sys.float_info.max


class Faults:
    """For each kind of wrong value, the largest one seen, so that every rank and batching names the same one."""

    def __init__(self) -> None:
        self.witnesses: dict[str, Tensor] = {}

    def note(self, kind: str, values: Tensor, wrong: Tensor, keep: Tensor | None = None) -> None:
        wrong = both(wrong, keep)
        if not surely_none(wrong):
            self.add(kind, values.double().clamp(min=-LARGEST).where(wrong, -math.inf).amax())

    def add(self, kind: str, witness: Tensor) -> None:
        known = self.witnesses.get(kind)
        self.witnesses[kind] = witness if known is None else known.to(witness.device).maximum(witness)

    def found(self) -> dict[str, float]:
        return {kind: value for kind, witness in self.witnesses.items() if (value := witness.item()) != -math.inf}


def both(flags: Tensor, more: Tensor | None) -> Tensor:
    return flags if more is None else flags & more


def read_common(batch: Rows, ignore_index: int | None, faults: Faults) -> Rows:
    """The parts of a row that every task has: whether it counts (``keep``), its weight and its keys."""
    rows = {name: flat(values) for name, values in batch.items() if name != "preds"}
    mask = rows.pop("mask", None)
    if mask is not None:
        if mask.dtype != torch.bool:
            faults.note("mask", mask, (mask != 0) & (mask != 1))
        rows["keep"] = mask != 0
    if ignore_index is not None:
        # A narrow integer dtype would wrap the comparison: uint8 156 equals -100.
        target = rows["target"] = rows["target"] if rows["target"].is_floating_point() else rows["target"].long()
        rows["keep"] = both(target != ignore_index, rows.get("keep"))
    weight = rows.pop("sample_weight", None)
    if weight is not None:
        weight = weight if weight.dtype == torch.float32 else weight.double()
        if not surely_within(weight, 0, LARGEST):
            valid = (weight >= 0) & weight.isfinite()
            faults.note("sample_weight", weight, ~valid, rows.get("keep"))
            weight = weight.where(valid, 0)
        rows["weight"] = weight
    return rows


def set_aside(rows: Rows, is_nan: Tensor) -> None:
    """Take NaN predictions out of the count, and mark the rows that had one."""
    is_nan = both(is_nan, rows.get("keep"))
    if not surely_none(is_nan):
        rows["nan"] = is_nan.any(1, keepdim=True)
        rows["keep"] = both(~is_nan, rows.get("keep"))


def label_index(values: Tensor, labels: Sequence[int], kind: str, keep: Tensor | None, faults: Faults) -> Tensor:
    """The index of each label value. Any other value is noted if it counts, and given an index in range."""
    first, last = labels[0], labels[-1]
    if values.dtype == torch.bool and first == 0 and labels[1] == 1:
        return values
    if isinstance(labels, range):
        if not values.is_floating_point() and surely_within(values, first, last):
            return values.long() - first if first else values
        nearest = values.long().clamp(first, last)
        index = nearest - first if first else nearest
    else:
        whole = values.long().contiguous()
        known = constant(labels, whole)
        index = torch.bucketize(whole, known).clamp_(max=len(labels) - 1)
        nearest = known[index]
    faults.note(kind, values, nearest != values, keep)
    return index
