"""Confidence intervals from the tallies."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from lightning_evalkit.combine.summary import Summary
from lightning_evalkit.combine.table import RankTable
from lightning_evalkit.config.specs import Spec
from lightning_evalkit.formulas.measure import Measured, measure
from lightning_evalkit.kernels.threads import in_threads, spans
from lightning_evalkit.results.notes import auroc_error_bound
from lightning_evalkit.results.resampling import TableSampler, resampled_counts

FEW_ROWS = 30
_CELLS_AT_ONCE = 1 << 15


class Interval(NamedTuple):
    low: float
    high: float
    method: str


class NoInterval(ValueError):
    """No valid method exists for this metric on these rows."""


def normal_quantile(level: float) -> float:
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level}.")
    return NormalDist().inv_cdf((1 + level) / 2)


def check_independent(summary: Summary) -> None:
    if "weighted" in summary.flags:
        raise NoInterval("Weighted rows get no interval: the tallies do not say how many independent rows they are.")
    if "nested" in summary.flags:
        raise NoInterval(
            "The rows of one sample (pixels, tokens) are not independent, so an interval would be too narrow. "
            "Pass group= with each sample's id, and use the spread of groups.table()."
        )


def interval(spec: Spec, summary: Summary, level: float, resamples: int, seed: int) -> Interval:
    z, plan, measured = normal_quantile(level), summary.plan, measure(spec, summary)
    check_independent(summary)
    if measured.value.ndim > 1:
        raise NoInterval(f"{spec.name} is not one number. Give it an average.")
    value = float(measured.value[0])
    if math.isnan(value):
        return Interval(math.nan, math.nan, "undefined")
    cells_of_rows = plan.task == "multilabel" and "whole_rows" not in spec.needs
    if spec.formula.proportion and measured.ratio and not spec.at and not cells_of_rows:
        found = wilson(float(measured.ratio[0][0]), float(measured.ratio[1][0]), level)
    else:
        if spec.formula.on == "rows" and measured.per_class is None:
            found = _of_a_mean(spec, summary, value, z)
        elif uses_delong(spec, summary):
            spread = z * math.sqrt(
                delong_variance(summary.tables["classes"].columns(plan.ranked.index(plan.positive)), value)
            )
            found = Interval(value - spread, value + spread, "delong")
        else:
            found = _bootstrap(spec, summary, value, level, resamples, seed)
        found = allowing_for_unseen_rows(found, value, spec.formula.bounds, independent_rows(spec, summary), z)
    if spec.formula.name == "auroc" and (bound := auroc_error_bound(summary)):
        found = Interval(max(found.low - bound, 0), min(found.high + bound, 1), found.method)
    fitted = "fitted" in summary.flags and "decisions" in spec.needs
    return found._replace(method=f"{found.method}, threshold held fixed") if fitted else found


def wilson(hits: float, rows: float, level: float) -> Interval:
    from scipy.stats import binomtest

    low, high = binomtest(round(hits), round(rows)).proportion_ci(level, "wilson") if rows else (0, 1)
    return Interval(float(low), float(high), "wilson")


def uses_delong(spec: Spec, summary: Summary) -> bool:
    plain = spec.formula.name == "auroc" and spec.formula.when is None
    return plain and summary.plan.task == "binary" and spec.average in ("binary", "macro", "weighted")


def delong_variance(table: RankTable, auroc: float) -> float:
    """The variance of each positive's share of negatives outranked, and of each negative's share of positives."""
    positives, negatives = table.positives[0], table.negatives[0]
    if min(positives, negatives) < 2:
        return math.inf
    among_positives = table.sum(lambda s: (1 - (s.fp_above + s.fp) / (2 * negatives) - auroc) ** 2)[0]
    # Summed by parts: each cut raises the share of the negatives at it by half its step, and of those below by all.
    squares = table.sum(
        lambda s: (s.tp_above + s.tp) * (negatives - s.fp) + (s.tp_above + s.hits / 4) * (s.fp - s.fp_above)
    )[0]
    among_negatives = max(squares / positives**2 - negatives * auroc**2, 0)
    return among_positives / (positives * (positives - 1)) + among_negatives / (negatives * (negatives - 1))


def _of_a_mean(spec: Spec, summary: Summary, mean: float, z: float) -> Interval:
    rows = summary.sum("rows")[0, 0]
    if rows < FEW_ROWS:
        raise NoInterval(f"An interval for {spec.name}, a mean, needs {FEW_ROWS} rows, and there are {rows:.0f}.")
    spread = z * math.sqrt(max(summary.sum(f"squares:{spec.name}")[0, 0] / rows - mean**2, 0) / (rows - 1))
    return Interval(mean - spread, mean + spread, "normal")


def _bootstrap(spec: Spec, summary: Summary, value: float, level: float, resamples: int, seed: int) -> Interval:
    plan = summary.plan
    ranks = "ranking" in spec.needs
    pooled_cells = ranks and (spec.average == "micro" or "balanced" in spec.needs)
    if not (ranks or "decisions" in spec.needs) or "groups" in spec.needs or pooled_cells or spec.average == "samples":
        raise NoInterval(f"{spec.name} has no interval: its tallies do not hold what a valid bootstrap needs.")
    if "matrix" in spec.needs and plan.columns > 256:
        raise NoInterval(f"{spec.name} has no interval beyond 256 classes.")
    if resamples * (1 - level) < 2:
        raise ValueError(f"{resamples} resamples are too few for the level {level}. Raise resamples.")
    if not ranks:
        drawn = [measure(spec, resampled_counts(summary, resamples, np.random.default_rng(seed))).value]
    elif plan.task == "multiclass":
        # Classes have their own positives but share their negatives, so the two spreads are found apart and added.
        drawn = [
            _ranked(spec, summary, resamples, seed, negatives=False, together=False),
            _ranked(spec, summary, resamples, seed, positives=False, together=True),
        ]
    else:
        drawn = [_ranked(spec, summary, resamples, seed, together=spec.average != "binary")]
    low = high = value
    for values in drawn:
        if np.isnan(values).mean() > (1 - level) / 2:  # a rule that many resamples cannot meet
            return Interval(-math.inf, math.inf, "bootstrap")
        lower, middle, upper = np.nanquantile(values, [(1 - level) / 2, 0.5, (1 + level) / 2])
        # Over many classes the resamples' small biases add up, so only their spread is used.
        centre = value if plan.task == "binary" else middle
        low, high = low + min(lower - centre, 0), high + max(upper - centre, 0)
    return Interval(float(low), float(high), "bootstrap")


def _ranked(spec: Spec, summary: Summary, resamples: int, seed: int, together: bool, **varied: bool) -> np.ndarray:
    """With ``together``, the classes' values rise and fall as one: the widest that any dependence could make it."""
    table = summary.tables["classes"]
    sampler = TableSampler(table)

    def block(span: slice) -> Measured:
        drawn = sampler.draw(span.stop - span.start, np.random.default_rng([seed, span.start]), **varied)
        return measure(spec, sampler.summary_of(summary, *drawn))

    size = len(table.cuts) + len(table)
    blocks = in_threads(block, spans(resamples, max(_CELLS_AT_ONCE, 1024 * len(table)) // size), resamples * size)
    if not together or blocks[0].per_class is None:
        return np.concatenate([each.value for each in blocks])
    per_class = np.sort(np.concatenate([each.per_class for each in blocks]), 0)
    included = summary.plan.averaged & ~np.isnan(per_class).all(0)
    return np.average(per_class[:, included], 1, table.positives[included] if spec.average == "weighted" else None)


def independent_rows(spec: Spec, summary: Summary) -> float:
    """How many rows the value rests on. A mean over classes rests on their harmonic mean, once for each."""
    plan, rows = summary.plan, float(summary.sum("rows")[0, 0])
    if not plan.classifies or spec.formula.on in ("rows", "summary"):
        return rows
    if "ranking" in spec.needs:
        table = summary.tables["classes"]
        support = np.minimum(table.positives, table.negatives)
    else:
        support = (summary.counts.tp + summary.counts.fn)[0]
        if spec.average == "binary" and spec.formula.on == "counts":
            return float(support[plan.positive])
    support = support[support > 0]
    if plan.task == "binary":
        return float(support.min(initial=rows))
    balanced = spec.average == "macro" or spec.formula.name == "balanced_accuracy"
    return min(rows, len(support) ** 2 / (1 / support).sum() if balanced and len(support) else support.sum())


def allowing_for_unseen_rows(
    found: Interval, value: float, bounds: tuple[float, float], rows: float, z: float
) -> Interval:
    """Widen an interval so that few rows never claim certainty, and keep it within the metric's range.

    By Wilson's bound, a share z²/(n + z²) of the population can be absent from n rows, and it might score the worst
    or the best. That shrinks faster than sampling error does, so it only shows on few rows or near a perfect score.
    """
    unseen = z * z / (rows + z * z)
    # Multiclass probabilities that do not sum to 1 can take a value past its usual range.
    lowest, highest = bounds if bounds[0] <= value <= bounds[1] else (-math.inf, math.inf)
    low = min(found.low, value - unseen * (value - lowest)) if math.isfinite(lowest) else found.low
    high = max(found.high, value + unseen * (highest - value)) if math.isfinite(highest) else found.high
    return Interval(float(max(low, lowest)), float(min(high, highest)), found.method)
