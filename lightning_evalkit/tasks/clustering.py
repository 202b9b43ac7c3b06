"""Clustering: how well labels separate embeddings. ``update(embeddings, cluster_labels)``."""

from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import PositiveInt
from torch import Tensor

from lightning_evalkit.combine.agreement import Agreement
from lightning_evalkit.combine.ranks import Ranks
from lightning_evalkit.combine.rows import gather_rows
from lightning_evalkit.combine.summary import Summary
from lightning_evalkit.formulas.measure import Measured
from lightning_evalkit.inputs.batch import Layout, Rows, counted, flat
from lightning_evalkit.inputs.shapes import mismatch
from lightning_evalkit.inputs.values import Faults, read_common, set_aside
from lightning_evalkit.kernels.tensors import surely_finite, widened
from lightning_evalkit.registry import UNBOUNDED, register
from lightning_evalkit.tallies.state import Tallies
from lightning_evalkit.tallies.sums import MOMENTS, Adder
from lightning_evalkit.tasks.base import Outcome, Task
from lightning_evalkit.tasks.silhouette import mean_silhouette

_TASKS = ["clustering"]
_TOO_FEW = "{} is NaN: it needs two clusters or more, fewer clusters than rows, and rows that differ."


def _said_aloud(name: str, value: float) -> Measured:
    return Measured(np.array([value]), notes=[_TOO_FEW.format(name)] * bool(np.isnan(value)))


@register("calinski_harabasz", on="summary", tasks=_TASKS, bounds=UNBOUNDED, needs=["moments"])
def calinski_harabasz(s: Summary) -> Measured:
    """The spread between clusters over the spread within them, each for its degrees of freedom."""
    moments = s.extras.get("clusters", np.empty((0, 6, 1)))
    moments = moments[moments[:, 0, 0] > 0]
    sizes, means, within = moments[:, 0], moments[:, 1] - moments[:1, 1], moments[:, 3].sum()
    rows, clusters = sizes[:, 0].sum(), len(moments)
    between = (sizes * (means - (sizes * means).sum(0) / rows) ** 2).sum()
    value = between / (clusters - 1) / (within / (rows - clusters)) if 1 < clusters < rows else np.nan
    return _said_aloud("calinski_harabasz", value)


@register("silhouette", on="summary", tasks=_TASKS, bounds=(-1, 1), needs=["kept"])
def silhouette(
    s: Summary,
    *,
    distance: Literal["euclidean", "cosine"] = "euclidean",
    sample_size: PositiveInt | None = None,
    seed: int = 0,
) -> Measured:
    """How much nearer a row is to its own cluster than to the next, on average. It may use a seeded sample."""
    return _said_aloud("silhouette", s.extras.get(("silhouette", distance, sample_size, seed), np.nan))


class Clustering(Task):
    keywords = frozenset({"mask", "ids"})
    fixes_width = True

    @property
    def subgroup(self) -> str | None:  # type: ignore[override]
        return "cluster" if "moments" in self.plan.needs else None

    @staticmethod
    def default_metrics(input_type: str | None) -> list[str]:
        return ["silhouette", "calinski_harabasz"]

    def layout(self, preds: Tensor, target: Tensor, class_dim: int | None) -> Layout:
        if preds.ndim < 2 or target.shape not in (preds.shape[:-1], (*preds.shape[:-1], 1)):
            raise mismatch(preds, target, "Pass embeddings of [N, D], and then cluster labels of [N].")
        return Layout(preds.ndim - 1)

    def read(self, batch: Rows, faults: Faults) -> Rows:
        rows = read_common(batch, self.plan.config.ignore_index, faults)
        points, labels = widened(flat(batch["preds"])), rows.pop("target")
        if labels.is_floating_point():
            faults.note("target", labels, labels != labels.long(), rows.get("keep"))
        if not surely_finite(points):
            set_aside(rows, ~points.isfinite().all(1, keepdim=True))
        return rows | {"points": points, "cluster": labels.long()}

    def add(self, rows: Rows, adder: Adder) -> None:
        if adder.slots is not None:
            adder.moments(rows["points"])

    def keep(self, rows: Rows, tallies: Tallies) -> None:
        if "kept" in self.plan.needs:
            rows = counted(rows)
            tallies.keep_rows({name: rows[name] for name in ("points", "cluster")})

    def summarise(self, tallies: Tallies, agreed: Agreement, ranks: Ranks) -> Outcome:
        outcome = super().summarise(tallies, agreed, ranks)
        extras: dict = {"clusters": outcome.groups.sums[MOMENTS]} if outcome.groups else {}
        specs = [spec for spec in self.plan.specs if spec.formula.name == "silhouette"]
        if specs and "dropped" not in agreed.flags and (chunks := gather_rows(tallies.kept, ranks)):
            points, labels = (np.concatenate([chunk[name] for chunk in chunks]) for name in ("points", "cluster"))
            for spec in specs:
                options = [spec.options.get(name, each.default) for name, each in spec.formula.options.items()]
                extras["silhouette", *options] = mean_silhouette(points, labels[:, 0], ranks, tallies.device, *options)
        return Outcome(replace(outcome.overall, extras=extras))

    def complaint(self, kind: str, value: float) -> str:
        if kind == "target":
            return "The cluster labels hold {value}, which is not a whole number. Pass (embeddings, labels)."
        return super().complaint(kind, value)


TASK = Clustering
