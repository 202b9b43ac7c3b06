"""Regression: errors and correlation, for one output or several."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_evalkit.combine.summary import Summary
from lightning_evalkit.errors import InputError
from lightning_evalkit.inputs.batch import Layout, Rows, as_tensor, flat
from lightning_evalkit.inputs.shapes import alike, given_class_dim, mismatch
from lightning_evalkit.inputs.values import Faults, read_common, set_aside
from lightning_evalkit.kernels.tensors import surely_finite, unit_vectors, widened
from lightning_evalkit.registry import UNBOUNDED, register
from lightning_evalkit.tallies.moments import FIELDS
from lightning_evalkit.tallies.sums import MOMENTS, Adder
from lightning_evalkit.tasks.base import Task

_TASKS = ["regression"]
_FROM_MOMENTS = {"errors", "target_moments", "moments"}
_ERROR: dict[str, Any] = {"tasks": _TASKS, "higher_is_better": False, "bounds": UNBOUNDED}


@dataclass(frozen=True)
class Predicted:
    """What row formulas are given: float64 [rows, outputs], with zeros in the cells that do not count."""

    preds: Tensor
    target: Tensor
    error: Tensor


@register("mae", on="rows", **_ERROR)
def mae(batch: Predicted) -> Tensor:
    """The mean absolute error."""
    return batch.error.abs()


@register("mse", on="rows", **_ERROR)
def mse(batch: Predicted) -> Tensor:
    """The mean squared error."""
    return batch.error * batch.error


@register("cosine", on="rows", tasks=_TASKS, bounds=(-1, 1), needs=["vectors"])
def cosine(batch: Predicted) -> Tensor:
    """The mean cosine between each row's predicted and true vectors. A zero vector scores 0."""
    return (unit_vectors(batch.preds) * unit_vectors(batch.target)).sum(1, keepdim=True).clamp(-1, 1)


@register("rmse", on="parts", needs=["errors"], **_ERROR)
def rmse(s: Summary) -> np.ndarray:
    """The root of the mean squared error."""
    return np.sqrt(s.sum("squared_error") / _moment(s, "weight"))


@register("r2", on="parts", tasks=_TASKS, bounds=(-np.inf, 1), needs=["errors", "target_moments"])
def r2(s: Summary) -> np.ndarray:
    """The share of the target's variance that is explained. It is NaN for a constant target."""
    spread = _moment(s, "spread_y")
    return np.where(spread > 0, 1 - s.sum("squared_error") / spread, np.nan)


@register("pearson", on="parts", tasks=_TASKS, bounds=(-1, 1), needs=["moments"])
def pearson(s: Summary) -> np.ndarray:
    """Pearson's correlation. It is NaN if either side is constant."""
    return (_moment(s, "spread_xy") / np.sqrt(_moment(s, "spread_x")) / np.sqrt(_moment(s, "spread_y"))).clip(-1, 1)


def _moment(s: Summary, field: str) -> np.ndarray:
    return s.sums[MOMENTS][:, FIELDS.index(field)] if MOMENTS in s.sums else np.zeros((s.size, 1))


def pairwise_cosine(first: Any, second: Any, *, all_pairs: bool = False) -> Tensor:
    """The cosine of each row of ``first`` with the same row of ``second``, or with every row if ``all_pairs``.

    It works in float32 or wider, also under autocast, so that close scores do not become ties.

    >>> pairwise_cosine([[1.0, 0.0], [0.0, 0.0]], [[3.0, 4.0], [1.0, 1.0]]).tolist()
    [0.6, 0.0]
    """
    a = as_tensor(first, "first")
    b = as_tensor(second, "second", a.device)
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[1] or not (all_pairs or len(a) == len(b)):
        raise InputError(
            f"Shapes {list(a.shape)} and {list(b.shape)} are not pairs. Pass two [N, D], or set all_pairs=True."
        )
    dtype = torch.promote_types(widened(a[:0]).dtype, widened(b[:0]).dtype)
    with torch.autocast(a.device.type, enabled=False):
        a, b = unit_vectors(a.to(dtype)), unit_vectors(b.to(dtype))
        return (a @ b.T if all_pairs else (a * b).sum(1)).clamp(-1, 1)


class Regression(Task):
    fixes_width = True

    @staticmethod
    def default_metrics(input_type: str | None) -> list[str]:
        return ["mae", "mse"]

    def layout(self, preds: Tensor, target: Tensor, class_dim: int | None) -> Layout:
        dim = given_class_dim(self.plan, preds) or (1 if preds.ndim == 2 and preds.shape[1] > 1 else None)
        if not alike(preds, target) or (dim and preds.shape != target.shape):
            raise mismatch(preds, target, "Regression needs equal shapes; nothing is broadcast.")
        if dim is None and "vectors" in self.plan.needs:
            raise mismatch(preds, target, "cosine needs vectors: pass [N, D], or name their dimension in class_dim.")
        return Layout(dim, dim)

    def read(self, batch: Rows, faults: Faults) -> Rows:
        rows = read_common(batch, self.plan.config.ignore_index, faults)
        preds, target = flat(batch["preds"]).double(), rows.pop("target").double()
        error = preds - target
        if not surely_finite(error):
            faults.note("target", target, ~target.isfinite(), rows.get("keep"))
            set_aside(rows, ~preds.isfinite())
        if "keep" in rows:
            preds, target, error = (values.where(rows["keep"], 0) for values in (preds, target, error))
        pair = {"preds": preds, "target": target} if self.plan.needs & _FROM_MOMENTS else {}
        return rows | pair | self.row_values(Predicted(preds, target, error))

    def add(self, rows: Rows, adder: Adder) -> None:
        if "preds" in rows:
            adder.squares("squared_error", rows["preds"] - rows["target"])
            needs = self.plan.needs
            x = rows["preds"] if "moments" in needs else None
            y = rows["target"] if needs & {"moments", "target_moments"} else None
            adder.moments(x, y, like=rows["target"])

    def complaint(self, kind: str, value: float) -> str:
        if kind == "target":
            return "target holds {value}. Leave missing targets out with mask=target.isfinite()."
        return super().complaint(kind, value)


TASK = Regression
