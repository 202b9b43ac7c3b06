"""Formulas that compare the groups passed as ``group=``."""

from collections.abc import Callable

import numpy as np

from lightning_evalkit.combine.summary import Counts, Summary
from lightning_evalkit.formulas.counts import Ratio, positive_rate, recall
from lightning_evalkit.registry import register


def _lowest_to_highest(s: Summary, rate: Callable[[Counts], Ratio]) -> Ratio:
    groups: Summary | None = s.extras.get("groups")
    if groups is None:  # within one group there is nothing to compare
        return np.full(s.size, np.nan), np.ones(s.size)
    rates = np.divide(*rate(groups.counts))[:, s.plan.positive]
    return np.fmin.reduce(rates, keepdims=True), np.fmax.reduce(rates, keepdims=True)


@register("demographic_parity", on="summary", tasks=["binary"], needs=["decisions", "groups"])
def demographic_parity(s: Summary) -> Ratio:
    """The lowest share of predicted positives in any group, over the highest."""
    return _lowest_to_highest(s, positive_rate)


@register("equal_opportunity", on="summary", tasks=["binary"], needs=["decisions", "groups"])
def equal_opportunity(s: Summary) -> Ratio:
    """The lowest recall of any group that has positives, over the highest."""
    return _lowest_to_highest(s, recall)
