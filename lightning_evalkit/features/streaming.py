"""The moment-based scores across batches and ranks, as one more task for the core to run."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_evalkit.combine.agreement import Agreement
from lightning_evalkit.combine.ranks import Ranks
from lightning_evalkit.combine.summary import Summary
from lightning_evalkit.config.plan import Plan
from lightning_evalkit.config.schema import Config, NanPolicy
from lightning_evalkit.config.specs import Spec
from lightning_evalkit.errors import ConfigError, InputError, suggest
from lightning_evalkit.features.moments import NEGATIVE, SCORES, apply_formula
from lightning_evalkit.formulas.measure import Measured
from lightning_evalkit.inputs.batch import Layout, Rows, as_tensor, flat
from lightning_evalkit.inputs.shapes import mismatch
from lightning_evalkit.inputs.values import Faults, read_common, set_aside
from lightning_evalkit.kernels.tensors import surely_finite, surely_within, widened
from lightning_evalkit.metrics.base import TallyMetric
from lightning_evalkit.registry import UNBOUNDED, Formula
from lightning_evalkit.results.result import Result
from lightning_evalkit.tallies.state import Tallies
from lightning_evalkit.tallies.sums import MOMENTS, Adder
from lightning_evalkit.tasks.base import Outcome, Task

_COMPLAINTS = {
    "class": "target holds {value}, which is not a class. anova_f and chi2 need whole numbers; pearson takes any.",
    "target": "target holds {value}. Leave missing targets out with mask=target.isfinite().",
    "negative": NEGATIVE,
}


def _measured(name: str, s: Summary) -> Measured:
    moments = (s.extras if SCORES[name].by_class else s.sums).get(MOMENTS)
    if moments is None or not moments[:, 0].any():
        return Measured(np.full((1, s.extras["width"]), np.nan))
    values, notes = apply_formula(name, moments)
    return Measured(values[None], notes=notes)


class _Features(Task):
    keywords = frozenset({"sample_weight", "mask"})
    fixes_width = True
    subgroup = "class"

    @staticmethod
    def default_metrics(input_type: str | None) -> list[str]:
        return ["variance"]

    def layout(self, preds: Tensor, target: Tensor, class_dim: int | None) -> Layout:
        if preds.ndim < 2 or target.shape not in (preds.shape[:-1], (*preds.shape[:-1], 1)):
            raise mismatch(preds, target, "Pass features of [N, D], and then a target of [N].")
        return Layout(preds.ndim - 1)

    def read(self, batch: Rows, faults: Faults) -> Rows:
        rows, needs = read_common(batch, self.plan.config.ignore_index, faults), self.plan.needs
        points, target = widened(flat(batch["preds"])), rows.pop("target")
        if not surely_finite(points):
            set_aside(rows, ~points.isfinite().all(1, keepdim=True))
        if "chi2" in needs and not surely_within(points, 0, math.inf):
            faults.note("negative", points, points < 0, rows.get("keep"))
        if "pearson" in needs:
            rows["target"] = target.double()
            if not surely_finite(rows["target"]):
                faults.note("target", target, ~target.isfinite(), rows.get("keep"))
        if any(SCORES[name].by_class for name in needs):
            rows["class"] = target.long()
            faults.note("class", target, target != rows["class"], rows.get("keep"))
        return {"points": points} | rows

    def add(self, rows: Rows, adder: Adder) -> None:
        if adder.slots is not None:
            adder.moments(rows["points"])
        elif not all(SCORES[name].by_class for name in self.plan.needs):
            adder.moments(rows["points"], rows.get("target"))

    def summarise(self, tallies: Tallies, agreed: Agreement, ranks: Ranks) -> Outcome:
        outcome = super().summarise(tallies, agreed, ranks)
        by_class = outcome.groups.sums.get(MOMENTS) if outcome.groups else None
        return Outcome(replace(outcome.overall, extras={"width": agreed.width or 1, MOMENTS: by_class}))

    def complaint(self, kind: str, value: float) -> str:
        return _COMPLAINTS.get(kind) or super().complaint(kind, value)


class _FeaturePlan(Plan):
    @property
    def task_type(self) -> Any:
        return _Features

    @property
    def title(self) -> str:
        return "feature scores"

    def _specs(self) -> tuple[Spec, ...]:
        specs = []
        for name in dict.fromkeys(map(str, self.config.metrics or ())):
            if name not in SCORES:
                raise ConfigError(f"{name!r} is not a score that can be streamed. {suggest(name, SCORES)}", "scores")
            formula = Formula(
                name=name,
                function=partial(_measured, name),
                on="summary",
                aliases=(),
                higher_is_better=None,
                bounds=(-1, 1) if name == "pearson" else UNBOUNDED,
                tasks=(),
                needs=frozenset({name}),
                proportion=False,
                symmetric=False,
                when=None,
            )
            specs.append(Spec(name, formula, {}, self.average))
        return tuple(specs)


class _FeatureConfig(Config):
    @cached_property
    def plan(self) -> Plan:
        return _FeaturePlan(self)


class FeatureScores(TallyMetric):
    """Streams any of variance, pearson, anova_f and chi2. ``compute()`` maps each to a value for each column.

    >>> scores = FeatureScores(["variance"])
    >>> scores.update([[0.0, 5.0]])
    >>> scores.update([[2.0, 5.0]])
    >>> scores.compute()["variance"].tolist()
    [1.0, 0.0]
    """

    def __init__(
        self,
        scores: str | Sequence[str],
        *,
        ignore_index: int | None = None,
        nan_policy: NanPolicy = "propagate",
        process_group: Any = None,
        sync_on_compute: bool = True,
    ) -> None:
        if not scores:
            raise ConfigError(f"is empty. {suggest('', SCORES)}", "scores")
        options: Any = {"metrics": scores, "ignore_index": ignore_index, "nan_policy": nan_policy}
        # Clustering takes the same options and shapes; the plan replaces its Task and its formulas.
        config = _FeatureConfig(**options, task="clustering")
        super().__init__(config, process_group=process_group, sync_on_compute=sync_on_compute)

    def update(  # type: ignore[override]
        self, features: Any, target: Any = None, *, sample_weight: Any = None, mask: Any = None
    ) -> None:
        """Add features of [..., columns] and a target of [...]. A weight of 2 counts as two rows."""
        super().update(features, self._target(features, target), sample_weight=sample_weight, mask=mask)

    def forward(self, features: Any, target: Any = None, **keywords: Any) -> Any:  # type: ignore[override]
        return super().forward(features, self._target(features, target), **keywords)

    def _target(self, features: Any, target: Any) -> Any:
        if target is not None:
            return target
        if self.config.plan.needs != {"variance"} or self.config.ignore_index is not None:
            raise InputError("Only variance, without ignore_index, needs no target. Pass (features, target).")
        features = as_tensor(features, "features")
        return features.new_zeros(features.shape[:-1] or len(features), dtype=torch.uint8)

    def _value_of(self, result: Result) -> dict[str, Tensor]:
        return dict(result)

    def plot(self, kind: str | None = None, ax: Any = None, **options: Any) -> tuple[Any, Any]:
        raise NotImplementedError("FeatureScores has no plot. Draw a tensor from compute() as a bar chart.")
