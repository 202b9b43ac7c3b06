"""Two models on the same rows: is the difference more than chance?"""

import math
from statistics import NormalDist
from typing import Any, NamedTuple, Unpack

import numpy as np

from lightning_evalkit.combine.summary import Summary
from lightning_evalkit.config.schema import Config, ConfigSource, Options
from lightning_evalkit.config.specs import Spec
from lightning_evalkit.errors import ConfigError, InputError
from lightning_evalkit.metrics.evaluation import Evaluation
from lightning_evalkit.metrics.paired import Model, paired_differences, per_row_outcomes
from lightning_evalkit.results.intervals import (
    FEW_ROWS,
    Interval,
    allowing_for_unseen_rows,
    check_independent,
    independent_rows,
    normal_quantile,
    uses_delong,
    wilson,
)


class Comparison(NamedTuple):
    """``difference`` is a - b, ``low`` and ``high`` its confidence limits, and ``p_value`` is two-sided."""

    difference: float
    low: float
    high: float
    p_value: float
    method: str


def compare(
    preds_a: Any,
    preds_b: Any,
    target: Any,
    config: ConfigSource = None,
    *,
    mask: Any = None,
    level: float = 0.95,
    resamples: int = 1000,
    seed: int = 0,
    **options: Unpack[Options],
) -> dict[str, Comparison]:
    """Compare two models' predictions of the same independent rows, metric by metric.

    Binary AUROC gets DeLong's paired test; a share of a fixed set of rows, such as accuracy or recall, McNemar's
    exact test; the rest a paired bootstrap, stratified by true class.
    """
    z, settings = normal_quantile(level), Config(config, **options)
    if settings.task in ("retrieval", "clustering") or settings.dedupe or settings.bins:
        raise ConfigError("compare takes classification or regression rows as they are, without bins or dedupe.")
    a, b = (Model(Evaluation(settings), preds, target, mask) for preds in (preds_a, preds_b))
    check_independent(a.result.summary)
    specs = [spec for spec in a.result.plan.specs if spec.name in b.result and not a.result[spec.name].ndim]
    for name, model in (("a", a), ("b", b)):
        model.result.warn(f"preds_{name}: ")
    defined = [spec for spec in specs if not math.isnan(a.result[spec.name] - b.result[spec.name])]
    if defined and not a.counts_the_cells_of(b):
        raise InputError("The models have NaN in different rows, so the rows are not paired. Mask them in both.")

    found = {spec.name: Comparison(math.nan, math.nan, math.nan, math.nan, "undefined") for spec in specs}
    resampled = []
    for spec in defined:
        difference = (a.result[spec.name] - b.result[spec.name]).item()
        if uses_delong(spec, a.result.summary):
            found[spec.name] = _guarded(_delong(a, b, difference, z), spec, a.result.summary, z)
        elif (outcomes := per_row_outcomes(spec, a, b)) is not None:
            found[spec.name] = _mcnemar(*outcomes, difference, level)
        else:
            resampled.append(spec)
    for spec, differences in paired_differences(resampled, a, b, resamples, seed):
        difference = (a.result[spec.name] - b.result[spec.name]).item()
        found[spec.name] = _guarded(_bootstrap(differences, difference, level), spec, a.result.summary, z)
    return found


def _delong(a: Model, b: Model, difference: float, z: float) -> Comparison:
    sides = [ours - theirs for ours, theirs in zip(a.placements(), b.placements(), strict=True)]
    error = math.sqrt(sum(side.var(ddof=1) / len(side) if len(side) > 1 else math.inf for side in sides))
    p_value = 2 * NormalDist().cdf(-abs(difference) / error) if error else float(not difference)
    return Comparison(difference, difference - z * error, difference + z * error, p_value, "delong")


def _mcnemar(a: np.ndarray, b: np.ndarray, difference: float, level: float) -> Comparison:
    """The limits are Newcombe's for paired shares (his method 10)."""
    from scipy.stats import binomtest

    both, only_a, only_b, neither = (int((x & y).sum()) for x in (a, ~a) for y in (b, ~b))
    p_value = binomtest(only_a, only_a + only_b).pvalue if only_a + only_b else 1.0
    margins = math.sqrt(math.prod(float(side.sum()) for side in (a, ~a, b, ~b)))
    agreement = both * neither - only_a * only_b
    correlation = (max(agreement - len(a) / 2, 0) if agreement > 0 else agreement) / margins if margins else 0
    (a_below, a_above), (b_below, b_above) = (
        np.abs(np.subtract(wilson(side.sum(), len(side), level)[:2], side.mean())) for side in (a, b)
    )
    below, above = (
        math.sqrt(max(x * x - 2 * correlation * x * y + y * y, 0)) for x, y in ((a_below, b_above), (a_above, b_below))
    )
    return Comparison(difference, difference - below, difference + above, float(p_value), "mcnemar")


def _bootstrap(differences: np.ndarray, difference: float, level: float) -> Comparison:
    unknown = np.isnan(differences)
    if unknown.mean() > (1 - level) / 2:
        return Comparison(difference, -math.inf, math.inf, 1.0, "paired bootstrap")
    known = differences[~unknown]
    low, high = np.quantile(known, [(1 - level) / 2, (1 + level) / 2])
    p_value = 2 * (1 + min((known <= 0).sum(), (known >= 0).sum())) / (1 + len(known))
    return Comparison(difference, float(low), float(high), min(float(p_value), 1.0), "paired bootstrap")


def _guarded(found: Comparison, spec: Spec, summary: Summary, z: float) -> Comparison:
    """Few rows, or rows that all moved alike, never give certainty: allow for unseen rows, as for one model."""
    reach, rows = spec.formula.bounds[1] - spec.formula.bounds[0], independent_rows(spec, summary)
    if rows >= FEW_ROWS and found.high > found.low:
        return found._replace(low=max(found.low, -reach), high=min(found.high, reach))
    wider = allowing_for_unseen_rows(Interval(found.low, found.high, ""), found.difference, (-reach, reach), rows, z)
    if math.isfinite(reach):  # the level at which the wider limits touch zero
        least_p = 2 * NormalDist().cdf(-math.sqrt(rows * abs(found.difference) / reach))
    else:  # the chance that so many coins fall the same way
        least_p = 2.0 ** (1 - rows)
    return found._replace(low=wider.low, high=wider.high, p_value=max(found.p_value, least_p))
