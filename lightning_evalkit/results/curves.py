"""ROC, precision-recall and detection error curves, from the corners of the ROC polygon."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_evalkit.combine.summary import Summary
from lightning_evalkit.config.plan import Plan
from lightning_evalkit.config.thresholds import as_number
from lightning_evalkit.errors import NotTallied
from lightning_evalkit.formulas.rules import cuts_of
from lightning_evalkit.tallies.scores import key_bins


class Roc(NamedTuple):
    fpr: Tensor
    tpr: Tensor
    thresholds: Tensor


class PrecisionRecall(NamedTuple):
    precision: Tensor
    recall: Tensor
    thresholds: Tensor


class Det(NamedTuple):
    fpr: Tensor
    fnr: Tensor
    thresholds: Tensor


@dataclass(frozen=True)
class Polygon:
    """The counts at each corner, from flagging nothing to flagging everything, and a threshold that gives them."""

    tp: np.ndarray
    fp: np.ndarray
    thresholds: np.ndarray

    @classmethod
    def of(cls, summary: Summary, label: int) -> "Polygon":
        plan = summary.plan
        if "dropped" in summary.flags:
            raise NotTallied("The scores passed max_memory and were dropped. Raise it, or set `bins`.")
        if "classes" not in summary.tables:
            raise NotTallied("No scores were kept. Pass scores, not labels, and list auroc in `metrics`.")
        if label not in plan.ranked:
            raise NotTallied("Only the positive class was ranked. Change pos_label, or set `average: macro` for both.")
        table = summary.tables["classes"].columns(plan.ranked.index(label))
        steps, corners = table.steps(), np.empty((3, 2 * len(table.cuts) + 2))
        corners[:, 0], corners[:, -1] = (0, 0, -np.inf), (table.positives[0], table.negatives[0], np.inf)
        corners[:, 1:-1:2] = steps.tp_above, steps.fp_above, _just_stricter(table.cuts, plan)
        corners[:, 2:-1:2] = steps.tp, steps.fp, table.cuts
        moves = np.append(True, (corners[:2, 1:] != corners[:2, :-1]).any(0))
        tp, fp, keys = corners.compress(moves, 1)
        cuts = cuts_of(keys.astype(table.cuts.dtype), label, plan)
        if summary.sum("nan").any() and plan.config.nan_policy == "propagate":
            tp, fp = tp * np.nan, fp * np.nan
        return cls(tp, fp, as_number(cuts, plan.input_type or "probs"))

    def roc(self) -> Roc:
        return Roc(_ratio(self.fp, self.fp[-1]), _ratio(self.tp, self.tp[-1]), torch.from_numpy(self.thresholds))

    def det(self) -> Det:
        return Det(self.roc().fpr, _ratio(self.tp[-1] - self.tp, self.tp[-1]), torch.from_numpy(self.thresholds))

    def pr(self) -> PrecisionRecall:
        precision = _ratio(self.tp, self.tp + self.fp)
        precision[0] = 1
        return PrecisionRecall(precision, _ratio(self.tp, self.tp[-1]), torch.from_numpy(self.thresholds))


def _just_stricter(cuts: np.ndarray, plan: Plan) -> np.ndarray:
    """The corner before a cut is at a negative's score, which is not kept. This key gives the same counts."""
    if not plan.config.bins:
        return np.nextafter(cuts, cuts.dtype.type(-np.inf))
    edges = key_bins(plan.config.bins, plan.input_type).edges.numpy()
    return np.append(np.float32(-np.inf), edges)[edges.searchsorted(cuts)]


def _ratio(part: np.ndarray, whole: np.ndarray) -> Tensor:
    with np.errstate(all="ignore"):
        return torch.from_numpy(part / whole)
