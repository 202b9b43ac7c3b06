"""Finish what classification keeps beside its sums: rank tables, a fitted threshold, and the worst mistakes."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from lightning_evalkit.combine.agreement import Agreement, shapes_of
from lightning_evalkit.combine.ranks import Ranks
from lightning_evalkit.combine.summary import Summary
from lightning_evalkit.combine.sums import add_sums
from lightning_evalkit.combine.table import RankTable
from lightning_evalkit.combine.views import Views
from lightning_evalkit.config.plan import Plan
from lightning_evalkit.config.thresholds import Threshold
from lightning_evalkit.formulas.rules import cuts_of, operating_point
from lightning_evalkit.inputs.batch import Rows, counted
from lightning_evalkit.inputs.scores import decided
from lightning_evalkit.tallies.chunks import Chunk
from lightning_evalkit.tallies.decisions import add_decisions
from lightning_evalkit.tallies.mistakes import strongest
from lightning_evalkit.tallies.state import Tallies
from lightning_evalkit.tallies.sums import NO_KEYS, Adder, Sums
from lightning_evalkit.tasks.base import Outcome


def with_rankings(
    outcome: Outcome, tallies: Tallies, agreed: Agreement, ranks: Ranks, fitted: Threshold | None
) -> Outcome:
    plan = outcome.overall.plan
    chunks = [] if "dropped" in agreed.flags else tallies.scores.read()
    views = Views(chunks, plan, agreed, ranks, tallies.device)
    overall = replace(outcome.overall, tables=views.tables())
    if fitted:
        overall = replace(overall, threshold=fitted.on(plan.input_type or fitted.scale))
    elif plan.rule:
        overall = replace(overall, threshold=_fitted(overall.tables["classes"], plan), flags=overall.flags | {"fitted"})
    overall = _with_second_pass(overall, views)
    if outcome.groups is None:
        return replace(outcome, overall=overall)
    views = replace(
        views, chunks=[chunk for chunk in chunks if "group" in chunk], groups=outcome.groups.extras["codes"]
    )
    groups = replace(outcome.groups, tables=views.tables(), threshold=overall.threshold)
    return replace(outcome, overall=overall, groups=_with_second_pass(groups, views))


def _fitted(table: RankTable, plan: Plan) -> Threshold:
    assert plan.rule is not None
    if plan.task == "binary":
        table = table.columns(plan.ranked.index(plan.positive))
    cuts = cuts_of(operating_point(table, plan.rule).keys, plan.positive, plan)
    return Threshold(tuple(cuts.tolist()), plan.input_type or "probs", plan.score_label, fitted=True)


def _with_second_pass(summary: Summary, views: Views) -> Summary:
    """Tally what could not be while the batches came: decisions at a fitted cut, and rankings within each row."""
    plan, threshold = summary.plan, summary.threshold
    by_row = [spec for spec in plan.specs if spec.average == "samples" and spec.formula.on == "ranking"]
    if not plan.rule and not by_row:
        return summary
    sums = Sums(None if views.groups is None else NO_KEYS)
    for chunk in views.chunks:
        chunk = {name: values.cpu() for name, values in chunk.items()}
        rows = _rows_of(chunk, plan)
        if by_row:
            table = views.by_row(chunk)
            with np.errstate(all="ignore"):
                rows |= {f"value:{spec.name}": torch.from_numpy(spec(table))[:, None] for spec in by_row}
        rows = rows if views.groups is None else counted(rows)
        if not len(rows["truth"]):
            continue
        adder = Adder.of(sums, rows, None if views.groups is None else "group")
        if plan.rule and threshold:
            add_decisions(rows | {"guess": decided(rows["score"].double(), threshold)}, adder, plan)
        for spec in by_row:
            adder.whole_rows().mean_of_defined(f"samples:{spec.name}", rows[f"value:{spec.name}"])
    shapes = {name: shape for each in views.ranks.gather(shapes_of(sums)) for name, shape in each.items()}
    summary = replace(summary, sums=summary.sums | add_sums(sums, shapes, views.ranks, views.groups))
    if plan.rule and threshold and (unmet := np.isnan(threshold.cuts)).any():
        for name, values in summary.sums.items():
            if name in ("tp", "fp", "fn", "tn"):
                values[:, unmet] = np.nan
            elif name == "exact" or (name.startswith("samples:") and name[8:] not in [spec.name for spec in by_row]):
                values[:] = np.nan
    return summary


def _rows_of(chunk: Chunk, plan: Plan) -> Rows:
    """Undo ``chunk_of``, for a task with a threshold."""
    if plan.task == "binary":
        column = plan.ranked.index(plan.positive)
        chunk = {name: values[column, None] if len(values) > 1 else values for name, values in chunk.items()}
    keys, truth = chunk["keys"].T, chunk["truth"].T
    rows = {"score": -keys if plan.positive == plan.score_label else keys, "truth": truth == plan.positive}
    return rows | {"keep": truth >= 0} | {name: chunk[name].T for name in ("weight", "group") if name in chunk}


def with_mistakes(outcome: Outcome, tallies: Tallies, ranks: Ranks) -> Outcome:
    ours = {name: values.cpu() for name, values in tallies.mistakes.items()}
    wanted = ours["ids"].flatten().tolist() if ours else []
    names = {code: tallies.id_names[code] for code in wanted if code in tallies.id_names}
    everyone: list[Any] = ranks.gather(({name: values.numpy() for name, values in ours.items()}, names))
    parts = [{name: torch.from_numpy(values) for name, values in part.items()} for part, _ in everyone if part]
    lists = strongest(parts, outcome.overall.plan.config.keep_mistakes or 0) if parts else {}
    outcome.overall.extras["mistakes"] = {name: values.numpy() for name, values in lists.items()}
    outcome.overall.extras["id_names"] = {code: text for _, each in everyone for code, text in each.items()}
    return outcome
