"""Scores on the scale that ranks them. Logits never pass through a saturating sigmoid or softmax."""

import math
from functools import lru_cache, reduce

import numpy as np
import torch
from torch import Tensor

from lightning_evalkit.config.plan import Plan
from lightning_evalkit.config.thresholds import Threshold
from lightning_evalkit.kernels.adding import row_sums
from lightning_evalkit.kernels.tensors import at_least, widened


def finite(logits: Tensor) -> Tensor:
    """A contiguous copy in which infinite logits, as masking leaves them, can be subtracted."""
    logits = widened(logits)
    limit = torch.finfo(logits.dtype).max / 4
    return logits.clamp(-limit, limit).contiguous()


def binary_score(preds: Tensor, plan: Plan) -> Tensor:
    """The score of ``score_label``, from one column or from one for each class."""
    if preds.shape[1] == 1:
        return preds
    ours = plan.pool or [plan.score_label]
    if plan.input_type != "logits":
        preds = preds if len(ours) == 1 else widened(preds)
        return reduce(torch.add, [preds[:, column, None] for column in ours])
    logits, others = finite(preds), [column for column in range(preds.shape[1]) if column not in ours]
    return _log_sum_exp(_columns(logits, ours)) - _log_sum_exp(_columns(logits, others))


def _columns(values: Tensor, columns: list[int]) -> Tensor:
    return torch.stack([values[:, column] for column in columns], 1)


def _log_sum_exp(logits: Tensor) -> Tensor:
    if logits.shape[1] == 1:
        return logits
    top = logits.amax(1, keepdim=True)
    return top + row_sums((logits - top).exp_()).log_()


def log_odds(logits: Tensor, top_class: Tensor) -> Tensor:
    """``z_c - logsumexp(other z)`` for every class.

    The top class is left out of the sum of exponentials. Removing it afterwards would cancel every digit.
    """
    shifted = finite(logits)
    top = shifted.gather(1, top_class)
    shifted.scatter_(1, top_class, -math.inf)
    second = shifted.amax(1, keepdim=True)
    terms = (shifted - second).exp_()
    rest = row_sums(terms)
    others = torch.sub(rest, terms, out=terms).mul_((second - top).exp_()).add_(1).log_()
    return shifted.sub_(top).sub_(others).scatter_(1, top_class, top - second - rest.log())


@lru_cache(256)
def _in_dtype(threshold: Threshold, dtype: torch.dtype) -> list[float]:
    exact = np.array(threshold.cuts)
    with np.errstate(over="ignore"):
        cuts = exact.astype(np.float32 if dtype == torch.float32 else np.float64)
        if threshold.fitted:
            cuts = np.where(cuts < exact, np.nextafter(cuts, cuts.dtype.type(np.inf)), cuts)
            cuts[exact == np.inf] = np.nan  # it means that no score reaches it, not even an infinite one
    return cuts.tolist()


def decided(score: Tensor, threshold: Threshold) -> Tensor:
    """Where the larger label is predicted. ``score_label`` is, when its score reaches the cut."""
    score = widened(score)
    reached = at_least(score, _in_dtype(threshold, score.dtype))
    return reached if threshold.score_label else ~reached
