"""A model's rows, kept so that two models can be resampled alike."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from lightning_evalkit.combine.agreement import shapes_of
from lightning_evalkit.combine.ranks import Ranks
from lightning_evalkit.combine.summary import Counts, Summary
from lightning_evalkit.combine.sums import add_sums
from lightning_evalkit.combine.views import view_name
from lightning_evalkit.config.specs import Spec
from lightning_evalkit.formulas.measure import measure
from lightning_evalkit.inputs.batch import Rows, counted, take
from lightning_evalkit.inputs.scores import decided
from lightning_evalkit.kernels.sorting import paired
from lightning_evalkit.kernels.tensors import to_numpy
from lightning_evalkit.kernels.threads import spans
from lightning_evalkit.metrics.evaluation import Evaluation
from lightning_evalkit.results.intervals import NoInterval
from lightning_evalkit.results.resampling import Strata, TableSampler
from lightning_evalkit.results.result import Result
from lightning_evalkit.tallies.scores import chunk_of
from lightning_evalkit.tallies.sums import Adder, Sums

_CELLS_AT_ONCE = 1 << 20


class Model:
    def __init__(self, evaluation: Evaluation, preds: Any, target: Any, mask: Any) -> None:
        evaluation.add(preds, target, {"mask": mask})
        self.result = Result(evaluation.finish(Ranks()))
        self.task, self.plan = evaluation.task, self.result.plan
        self._given = evaluation, preds, target, mask

    @cached_property
    def rows(self) -> Rows:
        """The rows that count, with ``ids`` giving each one's place in the input."""
        evaluation, preds, target, mask = self._given
        batch = evaluation.checked(preds, target, {"mask": mask, "ids": np.arange(len(target))}).batch  # type: ignore[union-attr]
        with torch.inference_mode():
            rows = counted(self.task.read({name: x.cpu() for name, x in batch.items()}, evaluation.tallies.faults))
        if self.plan.rule:
            rows["guess"] = decided(rows["score"], self.result.threshold)
        return rows

    @cached_property
    def cells(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """For the positives and then the negatives: each cell's row, and its place among the rank table's cells."""
        table, chunk = self.result.summary.tables["classes"], chunk_of(self.rows, self.plan)
        keys = to_numpy(chunk["keys"]).astype(table.cuts.dtype)
        truth = to_numpy(chunk["truth"]) if "truth" in chunk else np.isnan(keys).astype(np.int8)
        if "own" in chunk:
            keys = np.where(truth, to_numpy(chunk["own"]), keys)
        cuts = paired(np.arange(len(table)).repeat(np.diff(table.starts)), table.cuts)
        found: list[np.ndarray] = []
        for side in (1, 0):
            column, row = (truth == side).nonzero()
            ours = paired(column, keys[column, row])
            found += [row, cuts.searchsorted(ours) + (0 if side else cuts.searchsorted(ours, "right") + column)]
        return found[0], found[1], found[2], found[3]

    def counts_the_cells_of(self, other: "Model") -> bool:
        ours, theirs = (model.rows.get("keep", torch.tensor(True)) for model in (self, other))
        return torch.equal(self.rows["ids"], other.rows["ids"]) and bool((ours == theirs).all())

    def placements(self) -> tuple[np.ndarray, np.ndarray]:
        """DeLong's: each positive's share of negatives outranked, and each negative's share of positives above it."""
        table = self.result.summary.tables["classes"].columns(0)  # either class's column gives the same test
        steps, (_, cuts, _, gaps) = table.steps(), self.cells
        above = np.append(np.column_stack([steps.tp_above, (steps.tp_above + steps.tp) / 2]), table.positives)
        outranked = table.negatives - (steps.fp_above + steps.fp) / 2
        return outranked[cuts[cuts < len(outranked)]] / table.negatives, above[
            gaps[gaps < len(above)]
        ] / table.positives

    def summed(self, rows: Rows, weights: np.ndarray) -> Summary:
        """The sums of these rows, once for each row of ``weights``."""
        count, size = weights.shape
        repeated = take(rows, torch.arange(size).repeat(count))
        repeated |= {
            "weight": torch.from_numpy(weights).reshape(-1, 1),
            "draw": torch.arange(count).repeat_interleave(size)[:, None],
        }
        sums = Sums(torch.arange(count))
        self.task.add_all(repeated, replace(Adder.of(sums, repeated), slots=repeated["draw"][:, 0]))
        return replace(self.result.summary, size=count, sums=add_sums(sums, shapes_of(sums), Ranks()), tables={})

    def ranked(self, weights: np.ndarray) -> Summary:
        sampler, (positive_rows, cuts, negative_rows, gaps) = self._sampler, self.cells
        hits = np.stack([np.bincount(cuts, each[positive_rows], len(sampler.positives.cells)) for each in weights])
        cells = np.stack([np.bincount(gaps, each[negative_rows], len(sampler.negatives.cells)) for each in weights])
        return sampler.summary_of(self.result.summary, hits, cells)

    @cached_property
    def _sampler(self) -> TableSampler:
        return TableSampler(self.result.summary.tables["classes"])


def per_row_outcomes(spec: Spec, a: Model, b: Model) -> tuple[np.ndarray, np.ndarray] | None:
    """Each model's hit or miss on each row, if the metric is a share of rows that are the same for both."""
    plan = a.plan
    if not spec.formula.proportion or spec.at or (plan.task == "multilabel" and "whole_rows" not in spec.needs):
        return None
    if spec.formula.on == "rows":
        return to_numpy(a.rows[f"value:{spec.name}"])[:, 0], to_numpy(b.rows[f"value:{spec.name}"])[:, 0]
    truth, guesses = to_numpy(a.rows["truth"]), [to_numpy(model.rows["guess"]) for model in (a, b)]
    if spec.formula.on == "summary":
        counts = to_numpy(a.rows["keep"]) if "keep" in a.rows else True
        first, second = (((guess != truth) & counts).any(1) != spec.formula.higher_is_better for guess in guesses)
        return first, second
    if spec.average != "binary":
        return None

    def ratio(true: np.ndarray, said: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return spec(Counts(*(1 * x for x in (true & said, ~true & said, true & ~said, ~true & ~said))))

    positive = truth[:, 0] == plan.positive
    among = ratio(positive, positive)[1] > 0
    if (among != (ratio(positive, ~positive)[1] > 0)).any() or not among.any():
        return None
    first, second = (ratio(positive, guess[:, 0] == plan.positive)[0][among] > 0 for guess in guesses)
    return first, second


def paired_differences(specs: list[Spec], a: Model, b: Model, resamples: int, seed: int) -> Iterator[tuple[Spec, Any]]:
    """a - b on resamples that draw the same rows for both."""
    rng = np.random.default_rng(seed)
    ranking = [spec for spec in specs if "ranking" in spec.needs]
    for spec in ranking:
        if view_name(spec) != "classes" or spec.average == "samples":
            raise NoInterval(f"{spec.name} cannot be compared with this average. Use macro or weighted.")
    summed = [spec for spec in specs if spec not in ranking]
    if summed:
        wanted = {"truth", "guess", "keep", "preds", "target"} | {f"value:{spec.name}" for spec in summed}
        wanted |= {"stated"} if any("calibration" in spec.needs for spec in summed) else set()
        parts = [{name: x for name, x in model.rows.items() if name in wanted} for model in (a, b)]
        # Rows that both models treat alike are one cell, so count metrics cost next to nothing.
        content = np.column_stack([_stratum(a), *(to_numpy(x) for part in parts for x in part.values())])
        cells, first, sizes = np.unique(content, axis=0, return_index=True, return_counts=True)
        strata = Strata(sizes, _starts(cells[:, 0]))
        parts = [take(part, torch.from_numpy(first)) for part in parts]
        blocks = (strata.draw(span.stop - span.start, rng) for span in spans(resamples, _CELLS_AT_ONCE // cells.size))
        yield from _differences(summed, ((a.summed(parts[0], w), b.summed(parts[1], w)) for w in blocks))
    if ranking:
        order = _stratum(a).argsort(kind="stable")
        strata, back = Strata(np.ones(len(order)), _starts(_stratum(a)[order])), order.argsort()
        step = _CELLS_AT_ONCE // (8 * len(order) * a.plan.columns)
        blocks = (strata.draw(span.stop - span.start, rng)[:, back] for span in spans(resamples, step))
        yield from _differences(ranking, ((a.ranked(w), b.ranked(w)) for w in blocks))


def _stratum(model: Model) -> np.ndarray:
    if model.plan.task in ("binary", "multiclass"):
        return to_numpy(model.rows["truth"])[:, 0].astype(np.int64)
    return np.zeros(len(model.rows["ids"]), np.int64)


def _starts(strata: np.ndarray) -> np.ndarray:
    return np.append(np.unique(strata, return_index=True)[1], len(strata))


def _differences(specs: list[Spec], pairs: Iterator[tuple[Summary, Summary]]) -> Iterator[tuple[Spec, Any]]:
    blocks = [[measure(spec, a).value - measure(spec, b).value for spec in specs] for a, b in pairs]
    yield from zip(specs, map(np.concatenate, zip(*blocks, strict=True)), strict=True)
