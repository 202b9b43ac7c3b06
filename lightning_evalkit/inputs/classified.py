"""A batch of a classification task, read into true classes, predicted classes and scores."""

import math
from functools import cached_property

import torch
from torch import Tensor

from lightning_evalkit.config.plan import Plan
from lightning_evalkit.inputs.batch import Rows, flat
from lightning_evalkit.inputs.scores import binary_score, decided, finite, log_odds
from lightning_evalkit.inputs.values import Faults, both, label_index, read_common, set_aside
from lightning_evalkit.kernels import tensors
from lightning_evalkit.kernels.argmax import argmax

# How far rounding may carry a probability past 0 or 1. 16-bit floats get two of their own steps instead.
OVERSHOOT = 1e-3


class Classified:
    """What row formulas are given. Everything is [rows, columns].

    Multiclass has one column of class indices in ``truth`` and ``guess``; the other tasks have bools that say
    whether the class is the larger label.
    """

    def __init__(self, batch: Rows, plan: Plan, faults: Faults) -> None:
        self.plan, self.multiclass = plan, plan.task == "multiclass"
        self.rows = read_common(batch, plan.config.ignore_index, faults)
        self.preds = batch["preds"]
        if plan.reads_scores and "keep" in self.rows and tensors.on_host(self.preds):
            self._skip_uncounted()
        if plan.input_type == "labels":
            self._read_labels(faults)
        else:
            self._read_scores(faults)
        self.truth = self.rows["truth"] = self._classes_of(self.rows.pop("target"), "target", faults)

    def _skip_uncounted(self) -> None:
        """Scores are costly to derive and to keep, and the host can leave rows out without waiting."""
        wanted = tensors.rows_with_any(self.rows["keep"])
        self.rows = {name: tensors.rows_at(values, wanted) for name, values in self.rows.items()}
        self.preds = tensors.rows_at(flat(self.preds), wanted)
        if self.rows["keep"].shape[1] == 1:
            del self.rows["keep"]

    def _read_labels(self, faults: Faults) -> None:
        preds = flat(self.preds)
        if preds.is_floating_point():
            set_aside(self.rows, preds.isnan())
        self.rows["guess"] = self._classes_of(preds, "preds", faults)

    def _read_scores(self, faults: Faults) -> None:
        plan, rows = self.plan, self.rows
        if not self.preds.is_floating_point() or self.preds.element_size() < 2:
            self.preds = tensors.widened(self.preds)
        # The argmax is the same on every scale, so it needs no declaration.
        bounded = plan.input_type == "probs" and (
            plan.reads_scores or not self.multiclass or bool(plan.config.input_type)
        )
        slack = max(OVERSHOOT, 2 * torch.finfo(self.preds.dtype).eps)
        low, high = (-slack, 1 + slack) if bounded else (-math.inf, math.inf)
        if self.multiclass:
            best, rows["guess"] = argmax(self.preds)
            if not tensors.surely_finite(best):
                set_aside(rows, best.isnan())
        if (bounded or not self.multiclass) and not tensors.surely_within(self.preds, low, high):
            preds = flat(self.preds)
            if not self.multiclass:
                set_aside(rows, preds.isnan() if plan.task == "multilabel" else preds.isnan().any(1, keepdim=True))
            if bounded:
                faults.note("probs", preds, (preds < low) | (preds > high), rows.get("keep"))
        if plan.threshold:
            rows["guess"] = decided(self.score, plan.threshold)

    def _classes_of(self, values: Tensor, kind: str, faults: Faults) -> Tensor:
        plan = self.plan
        labels = range(2) if plan.task == "multilabel" else plan.given.labels
        index = label_index(values, labels, kind, self.rows.get("keep"), faults)
        if self.multiclass:
            return index.long()
        if plan.pool:
            pooled = [column in plan.pool for column in range(len(labels))]
            return tensors.constant(pooled, index.new_empty(0, dtype=torch.bool))[index.long()]
        return index.bool()

    @cached_property
    def score(self) -> Tensor:
        """What ranks and is cut: log-odds for logits, otherwise the scores as given."""
        preds = flat(self.preds)
        if self.plan.task == "binary":
            return binary_score(preds, self.plan)
        return log_odds(preds, self.rows["guess"]) if self.multiclass and self.plan.input_type == "logits" else preds

    @cached_property
    def given(self) -> Tensor:
        """The scores of a multiclass row, as they came."""
        return flat(self.preds)

    @cached_property
    def holds(self) -> Tensor:
        """For each column of ``score``, whether its class is the true one."""
        if self.multiclass:
            return self.truth == torch.arange(self.plan.columns, device=self.truth.device)
        return self.truth if self.plan.score_label else ~self.truth

    @cached_property
    def probs(self) -> Tensor:
        """The probability of each column of ``score``, in float64."""
        if self.plan.input_type != "logits":
            return self.score.double().clamp(0, 1)
        return finite(self.given).double().softmax(1) if self.multiclass else self.score.double().sigmoid()

    @property
    def stated(self) -> Tensor:
        """The probability, in float64, of the predicted class (multiclass) or of the positive one."""
        if not self.multiclass:
            return self.probs if self.plan.positive == self.plan.score_label else 1 - self.probs
        if self.plan.input_type != "logits":
            return self.given.gather(1, self.rows["guess"]).double().clamp(0, 1)
        return self.probs.gather(1, self.rows["guess"])

    @cached_property
    def true_log_odds(self) -> Tensor:
        """The log-odds that logits give to what happened, in float64."""
        if self.multiclass:
            logits = finite(self.given.double())
            own = logits.gather(1, self.truth)
            top = logits.scatter_(1, self.truth, -math.inf).amax(1, keepdim=True)
            return own - top - logits.sub_(top).exp_().sum(1, keepdim=True).log_()
        return self.score.double().where(self.holds, -self.score.double())

    @property
    def counts(self) -> Tensor:
        """Whether each cell of ``score`` counts."""
        return both(torch.ones_like(self.holds), self.rows.get("keep"))
