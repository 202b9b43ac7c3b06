"""The most confident errors, in bounded memory and whatever the order of the rows."""

import math

import torch

from lightning_evalkit.config.plan import Plan
from lightning_evalkit.inputs.batch import Rows, counted
from lightning_evalkit.inputs.values import both
from lightning_evalkit.kernels.tensors import on_host, widened

NO_ID = torch.iinfo(torch.int64).max


def candidates(rows: Rows, plan: Plan) -> Rows:
    """Lists of rows, one to a column, whose ``merit`` is how strongly the score speaks against the truth.

    With a threshold, each label has a list of its negatives and one of its positives. Under a rule, which of them
    are errors is left to the end, when it has chosen its cut.
    """
    if "weight" in rows:
        rows = rows | {"keep": both(rows["weight"] > 0, rows.get("keep"))}
    if "guess" in rows:
        rows = rows | {"keep": both(rows["truth"] != rows["guess"], rows.get("keep"))}
    if plan.task == "binary" and on_host(rows["truth"]):  # most rows are right, and each is cheap to pick
        rows = counted(rows)
    truth, score, keep = rows["truth"], widened(rows["score"]), rows.get("keep")
    if plan.task == "multiclass":
        merit, listed = score.gather(1, rows["guess"]), rows["keep"]
        lists = {"truth": truth, "guess": rows["guess"]}
    else:
        holds = truth if plan.score_label else ~truth
        merit, listed = torch.cat([score, -score], 1), torch.cat([both(~holds, keep), both(holds, keep)], 1)
        lists = {}
    ids = rows["ids"] if "ids" in rows else torch.full_like(truth[:, :1], NO_ID, dtype=torch.int64)
    return {**lists, "ids": ids.expand_as(merit), "merit": merit.double().where(listed, math.nan)}


def strongest(parts: list[Rows], most: int) -> Rows:
    """The ``most`` rows of highest merit in each list. NaN marks an empty place; ties go by the other fields."""
    lists = {name: torch.cat([part[name].to(parts[-1][name].device) for part in parts]) for name in parts[0]}
    rank = (-lists["merit"]).nan_to_num(nan=math.inf, posinf=1e308)
    if on_host(rank) and len(rank) > 4 * most:
        bar = rank.topk(most, 0, largest=False).values[-1].clamp(max=1e308)
        contenders = (rank <= bar).any(1)
        lists, rank = {name: values[contenders] for name, values in lists.items()}, rank[contenders]
    order = torch.arange(len(rank), device=rank.device)[:, None].expand_as(rank)
    for key in [*(lists[name] for name in ("guess", "truth", "ids") if name in lists), rank]:
        order = order.gather(0, key.gather(0, order).argsort(dim=0, stable=True))
    return {name: values.gather(0, order[:most]) for name, values in lists.items()}
