"""Formulas with one value for each row, or each cell. They run on the batch's device, and the metric is their mean."""

from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from lightning_evalkit.combine.summary import Summary
from lightning_evalkit.inputs.classified import Classified
from lightning_evalkit.inputs.scores import finite
from lightning_evalkit.kernels.tensors import widened
from lightning_evalkit.registry import UNBOUNDED, register

LOSS: dict[str, Any] = {"higher_is_better": False, "bounds": UNBOUNDED}
CALIBRATION_BINS = 15


@register("accuracy", on="rows", when="top_k", tasks=["multiclass"], needs=["scores"], proportion=True)
def top_k_accuracy(batch: Classified, *, top_k: PositiveInt) -> Tensor:
    """The share of rows whose class is among the `top_k` highest. Ties go to the lowest index."""
    scores = batch.given
    own, earlier = scores.gather(1, batch.truth), torch.arange(scores.shape[1], device=scores.device) < batch.truth
    return ((scores > own) | ((scores == own) & earlier)).sum(1, keepdim=True) < top_k


@register("log_loss", on="rows", needs=["probabilities"], **LOSS)
def log_loss(batch: Classified) -> Tensor:
    """The negative log of the probability given to the truth."""
    if batch.plan.input_type == "logits":
        return -torch.nn.functional.logsigmoid(batch.true_log_odds)
    if batch.multiclass:
        given = batch.given.gather(1, batch.truth).double()
    else:
        given = batch.probs.where(batch.holds, 1 - batch.probs)
    smallest = torch.finfo(widened(batch.preds[:0]).dtype).eps
    return -given.clamp(smallest, 1 - smallest).log()


@register("brier", on="rows", needs=["probabilities"], higher_is_better=False, bounds=(0, 2))
def brier(batch: Classified) -> Tensor:
    """The squared error of the probabilities, summed over the classes of a multiclass row."""
    errors = (batch.probs - batch.holds.double()).square()
    return errors.sum(1, keepdim=True) if batch.multiclass else errors


@register("hinge", on="rows", needs=["scores"], **LOSS)
def hinge(batch: Classified, *, squared: bool = False) -> Tensor:
    """How far the truth's margin falls short of 1, on the scores as given (multiclass: Crammer and Singer's)."""
    if batch.multiclass:
        scores = finite(batch.given).double()
        margin = scores.gather(1, batch.truth) - scores.masked_fill(batch.holds, -torch.inf).amax(1, keepdim=True)
    else:
        margin = batch.score.double().where(batch.holds, -batch.score.double())
    return (1 - margin).clamp(min=0) ** (1 + squared)


@register("ece", on="summary", needs=["probabilities", "calibration"], higher_is_better=False)
def ece(s: Summary, *, n_bins: Annotated[int, Field(gt=0, le=10_000)] = CALIBRATION_BINS) -> tuple[Any, Any]:
    """The mean gap between probability and frequency over even bins (multiclass: of the predicted class)."""
    weight, stated, happened = calibration(s, n_bins)
    return np.abs(stated - happened).sum(1), weight.sum(1)


def calibration(s: Summary, bins: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each bin: its rows, the sum of their probabilities, and how many of them came true."""
    outcomes = s.sum(f"outcomes:{bins}", 2 * bins)
    return outcomes[:, ::2] + outcomes[:, 1::2], s.sum(f"stated:{bins}", bins), outcomes[:, 1::2]


def _at_or_above(batch: Classified, among: Tensor) -> Tensor:
    """For each label, how many labels of ``among`` in its row score as high or higher."""
    keys = -finite(batch.score)
    return torch.searchsorted(keys.masked_fill(~among, torch.inf).sort(1).values, keys, right=True).double()


def _over_relevant(batch: Classified, values: Tensor, without_any: float) -> Tensor:
    relevant = batch.truth & batch.counts
    count = relevant.sum(1, keepdim=True)
    return (values.where(relevant, 0).sum(1, keepdim=True) / count).where(count > 0, without_any)


@register("coverage_error", on="rows", tasks=["multilabel"], needs=["scores", "whole_rows"], **LOSS)
def coverage_error(batch: Classified) -> Tensor:
    """How far down a row's ranking one must go to cover its true labels."""
    scores = finite(batch.score)
    lowest = scores.where(batch.truth & batch.counts, torch.inf).amin(1, keepdim=True)
    return ((scores >= lowest) & batch.counts).sum(1, keepdim=True)


@register(
    "ranking_average_precision", on="rows", tasks=["multilabel"], needs=["scores", "whole_rows"], aliases=["lrap"]
)
def ranking_average_precision(batch: Classified) -> Tensor:
    """The mean precision at each true label of a row; 1 for a row with none."""
    precision = _at_or_above(batch, batch.truth & batch.counts) / _at_or_above(batch, batch.counts)
    return _over_relevant(batch, precision, 1)


@register("ranking_loss", on="rows", tasks=["multilabel"], needs=["scores", "whole_rows"], higher_is_better=False)
def ranking_loss(batch: Classified) -> Tensor:
    """The share of a row's pairs of a true and a false label that are in the wrong order, or tied."""
    false = ~batch.truth & batch.counts
    return _over_relevant(batch, _at_or_above(batch, false) / false.sum(1, keepdim=True).clamp(min=1), 0)
