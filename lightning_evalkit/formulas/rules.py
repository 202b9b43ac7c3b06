"""Choose a cut on the rank table. Every rule is a merit; the strictest cut of highest merit wins."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from lightning_evalkit.combine.summary import Counts
from lightning_evalkit.combine.table import RankTable
from lightning_evalkit.config.plan import Plan
from lightning_evalkit.config.thresholds import Rule


def _merit(rule: Rule, at: Any) -> np.ndarray:
    tp, fp, positives, negatives = at.tp, at.fp, at.positives, at.negatives
    match rule.kind, rule.target:
        case "maximize", "f1":
            return tp / (tp + fp + positives)
        case "maximize", _:
            return np.where(negatives > 0, tp * negatives - fp * positives, -np.inf)
        case "equalize", _:
            return -np.maximum(fp / negatives, (positives - tp) / positives)
        case "recall", least:
            return np.where(tp / positives >= least, 0.0, -np.inf)
        case "precision", least:
            return np.where(tp / (tp + fp) >= least, tp, -np.inf)
        case "specificity", least:
            return np.where((negatives - fp) / negatives >= least, tp, -np.inf)
        case _, most:
            return np.where(fp / negatives <= most, tp, -np.inf)


@dataclass(frozen=True)
class OperatingPoint:
    """For each column: the key of the cut (-inf flags nothing) and its counts, all NaN where the rule cannot be met."""

    keys: np.ndarray
    counts: Counts


def operating_point(table: RankTable, rule: Rule) -> OperatingPoint:
    positives, negatives, zeros = table.positives, table.negatives, np.zeros(len(table))
    merits, cuts = table.best(lambda steps: _merit(rule, steps))
    with np.errstate(all="ignore"):
        flag_nothing = _merit(rule, SimpleNamespace(tp=zeros, fp=zeros, positives=positives, negatives=negatives))
    on_cut = merits > np.fmax(flag_nothing, -np.inf)
    met = (positives > 0) & (on_cut | (flag_nothing > -np.inf))
    keys = np.where(met, -np.inf, np.nan).astype(table.cuts.dtype)
    tp, fp = np.where(met, 0, np.nan), np.where(met, 0, np.nan)
    keys[on_cut], tp[on_cut], fp[on_cut] = (array[cuts[on_cut]] for array in (table.cuts, table.tp, table.fp))
    keys[on_cut] = keys[on_cut].clip(min=np.finfo(keys.dtype).min)  # a cut at an infinite score does flag it
    return OperatingPoint(keys, Counts(tp, fp, positives - tp, np.maximum(negatives - fp, 0)))


def cuts_of(keys: np.ndarray, label: int, plan: Plan) -> np.ndarray:
    """The thresholds on ``score_label``'s score that flag the rows of class ``label`` at or before these keys."""
    if plan.task == "binary" and label != plan.score_label:
        with np.errstate(over="ignore"):
            return np.where(keys == -np.inf, keys, np.nextafter(keys, keys.dtype.type(np.inf)))
    return 0 - keys


def too_few_negatives(rule: Rule, table: RankTable) -> str | None:
    rate = {"fpr": rule.target, "specificity": rule.kind == "specificity" and 1 - rule.target}.get(rule.kind)
    counted = table.negatives[table.positives > 0]
    if not rate or not counted.size or table.fp.dtype.kind == "f" or counted.min() * rate >= 1 - 1e-9:
        return None
    return (
        f"{rule} needs at least {round(1 / rate):,} negatives for one false positive to be allowed, and there are "
        f"{counted.min():,.0f}. The rate on new data may be far higher: add negatives, or loosen the target."
    )
