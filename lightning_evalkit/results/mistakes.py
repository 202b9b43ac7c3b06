"""From the kept candidates to a list of errors."""

from typing import NamedTuple

import numpy as np
import torch

from lightning_evalkit.combine.summary import Summary
from lightning_evalkit.config.thresholds import as_number
from lightning_evalkit.errors import NotTallied
from lightning_evalkit.inputs.scores import decided
from lightning_evalkit.tallies.mistakes import NO_ID


class Mistake(NamedTuple):
    """``score`` is a probability, except on your own scale: of ``score_label``, or multiclass, of the prediction.

    ``target`` and ``predicted`` are label values. For multilabel they are 0 or 1, and ``label`` names the column.
    """

    id: int | str | None
    target: int
    predicted: int
    score: float
    label: str | None = None


def worst_mistakes(summary: Summary) -> list[Mistake]:
    plan, lists = summary.plan, summary.extras.get("mistakes")
    if lists is None:
        raise NotTallied("No mistakes were kept. Set keep_mistakes=k, and pass ids= with each batch.")
    if not lists:
        return []
    merit, scale = lists["merit"], plan.input_type or "probs"
    column = np.broadcast_to(np.arange(merit.shape[1]) % plan.columns, merit.shape)
    if plan.task == "multiclass":
        truth, guess, score, confidence, wrong = lists["truth"], lists["guess"], merit, merit, ~np.isnan(merit)
    else:
        assert summary.threshold is not None
        holds = np.broadcast_to(np.arange(merit.shape[1]) >= plan.columns, merit.shape)
        score, cuts = np.where(holds, -merit, merit), np.resize(summary.threshold.cuts, plan.columns)[column]
        wrong = ~np.isnan(merit)
        if plan.rule:
            sides = torch.from_numpy(score.reshape(-1, plan.columns))
            reached = decided(sides, summary.threshold).numpy().reshape(score.shape) == plan.score_label
            wrong &= (reached != holds) & ~np.isnan(cuts)
        with np.errstate(invalid="ignore"):
            confidence = {"probs": merit + holds, "logits": merit}.get(scale, np.abs(score - cuts))
        truth = np.where(holds, plan.score_label, 1 - plan.score_label)
        guess = 1 - truth
    ids, truth, guess, score, column = (array[wrong] for array in (lists["ids"], truth, guess, score, column))
    order = np.lexsort([guess, truth, column, ids, -confidence[wrong]])[: plan.config.keep_mistakes]
    labels = range(2) if plan.task == "multilabel" else plan.classes.labels
    return [
        Mistake(
            None if ids[row] == NO_ID else summary.extras["id_names"].get(ids[row], int(ids[row])),
            labels[truth[row]],
            labels[guess[row]],
            float(as_number(score[row], scale)),
            plan.classes.names[column[row]] if plan.task == "multilabel" else None,
        )
        for row in order
    ]
