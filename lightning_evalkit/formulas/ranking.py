"""Formulas on the rank table. ``table.sum`` adds a term over each column's positives."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from lightning_evalkit.combine.table import RankTable, Steps
from lightning_evalkit.registry import register

Rate = Annotated[float, Field(ge=0, le=1)]


def outranked(step: Steps) -> np.ndarray:
    """The negatives that a positive outranks. A tie is a half."""
    return step.negatives - (step.fp_above + step.fp) / 2


@register("auroc", on="ranking", aliases=["auc", "roc_auc"], symmetric=True)
def auroc(table: RankTable) -> np.ndarray:
    """The area under the ROC curve: the chance that a positive outranks a negative."""
    return table.sum(outranked) / (table.positives * table.negatives)


@register(
    "auroc", on="ranking", aliases=["auc", "roc_auc"], when="multi_class", tasks=["multiclass"], needs=["balanced"]
)
def one_vs_one_auroc(table: RankTable, *, multi_class: Literal["ovo"]) -> np.ndarray:
    """Hand and Till's mean AUROC over pairs of classes."""
    return auroc(table)


@register("auroc", on="ranking", aliases=["auc", "roc_auc"], when="max_fpr")
def partial_auroc(table: RankTable, *, max_fpr: Rate, min_fpr: Rate = 0.0, standardize: bool = True) -> np.ndarray:
    """The area between two false positive rates: raw, or by McClish's scale, on which chance is 0.5."""

    def area_up_to(step: Steps, rate: float) -> np.ndarray:
        limit, width = rate * step.negatives, step.fp - step.fp_above
        ramp = np.where(width > 0, np.clip(limit - step.fp_above, 0, width) ** 2 / (2 * width), 0)
        return ramp + np.maximum(limit - step.fp, 0)

    area = table.sum(lambda step: area_up_to(step, max_fpr) - area_up_to(step, min_fpr))
    area = area / (table.positives * table.negatives)
    chance = (max_fpr**2 - min_fpr**2) / 2
    return (1 + (area - chance) / (max_fpr - min_fpr - chance)) / 2 if standardize else area


@register("log_auc", on="ranking")
def log_auc(
    table: RankTable, *, min_fpr: Annotated[float, Field(gt=0, lt=1)] = 0.001, max_fpr: Rate = 0.1
) -> np.ndarray:
    """The mean recall between two false positive rates, on a logarithmic axis."""

    def area(step: Steps) -> np.ndarray:
        start, end = step.fp_above / step.negatives, step.fp / step.negatives
        low, high = start.clip(min_fpr, max_fpr), end.clip(min_fpr, max_fpr)
        ramp = np.where(end > start, (high - low - start * np.log(high / low)) / (end - start), 0)
        return ramp + np.log(max_fpr / high)

    return table.sum(area) / (table.positives * np.log(max_fpr / min_fpr))


@register("average_precision", on="ranking", aliases=["ap", "auprc", "pr_auc"])
def average_precision(table: RankTable) -> np.ndarray:
    """The mean of the precision at each positive, without interpolation."""
    return table.sum(lambda step: step.tp / (step.tp + step.fp)) / table.positives


@register("eer", on="ranking", higher_is_better=False, symmetric=True)
def eer(table: RankTable) -> np.ndarray:
    """The rate at which false positives and false negatives are equal, on the ROC polygon."""

    def share_past_crossing(step: Steps) -> np.ndarray:
        before = step.fp_above / step.negatives + step.tp_above / step.positives - 1
        after = step.fp / step.negatives + step.tp / step.positives - 1
        return np.where(after == before, after > 0, after / (after - before)).clip(0, 1)

    return table.sum(share_past_crossing) / table.positives
