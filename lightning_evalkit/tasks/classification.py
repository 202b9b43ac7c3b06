"""Binary, multiclass and multilabel classification."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from lightning_evalkit.combine.agreement import Agreement
from lightning_evalkit.combine.ranks import Ranks
from lightning_evalkit.errors import InputError, listing
from lightning_evalkit.formulas import counts, fairness, ranking, rowwise  # noqa: F401  (they register themselves)
from lightning_evalkit.inputs.batch import Layout, Rows
from lightning_evalkit.inputs.classified import Classified
from lightning_evalkit.inputs.shapes import classification_layout
from lightning_evalkit.inputs.values import Faults
from lightning_evalkit.tallies.decisions import add_decisions
from lightning_evalkit.tallies.mistakes import candidates
from lightning_evalkit.tallies.scores import chunk_of
from lightning_evalkit.tallies.state import Tallies
from lightning_evalkit.tallies.sums import Adder
from lightning_evalkit.tasks.base import Outcome, Task
from lightning_evalkit.tasks.kept_scores import with_mistakes, with_rankings


class Classification(Task):
    @staticmethod
    def default_metrics(input_type: str | None) -> list[str]:
        return ["precision", "recall", "f1", *["auroc"] * (input_type != "labels")]

    def layout(self, preds: Tensor, target: Tensor, class_dim: int | None) -> Layout:
        return classification_layout(self.plan, preds, target, class_dim)

    @property
    def reads_every_cell(self) -> bool:
        plan = self.plan
        return plan.task != "multiclass" or plan.reads_scores or plan.config.input_type == "probs"

    def counts_repeats(self, batch: Rows, tallies: Tallies) -> bool:
        preds = batch["preds"]
        alone = self.plan.task == "binary" and preds.shape[-1] == 1 and not self.uses_ids()
        return alone and tallies.scores.has_histogram_for(preds.dtype)

    def check(self, batch: Rows) -> None:
        if "groups" in self.plan.needs and "group" not in batch:
            raise InputError("The fairness metrics compare groups. Pass group= with every batch.")

    def read(self, batch: Rows, faults: Faults) -> Rows:
        plan = self.plan
        classified = Classified(batch, plan, faults)
        rows = classified.rows | self.row_values(classified)
        if "ranking" in plan.needs or plan.config.keep_mistakes:
            rows["score"] = classified.score
        if "calibration" in plan.needs:
            rows["stated"] = classified.stated.nan_to_num(0)
        return rows

    def add(self, rows: Rows, adder: Adder) -> None:
        plan = self.plan
        if "guess" in rows:
            add_decisions(rows, adder, plan)
        if "column_weight" in adder.sums.values:
            adder.total("support", rows["truth"])
        if "stated" in rows:
            self._add_calibration(rows, adder)

    def _add_calibration(self, rows: Rows, adder: Adder) -> None:
        plan, stated, truth = self.plan, rows["stated"], rows["truth"]
        happened = truth == rows["guess"] if plan.task == "multiclass" else truth if plan.positive else ~truth
        weight = adder.keep if adder.weight is None else adder.weight
        by_probability = replace(adder, weight=stated if weight is None else stated * weight)
        specs = [spec for spec in plan.specs if "calibration" in spec.needs]
        for bins in sorted({spec.options.get("n_bins", rowwise.CALIBRATION_BINS) for spec in specs}):
            slots = (stated * bins).long().clamp_(0, bins - 1)
            adder.count(f"outcomes:{bins}", torch.add(happened, slots, alpha=2), 2 * bins)
            by_probability.count(f"stated:{bins}", slots, bins)

    def keep(self, rows: Rows, tallies: Tallies) -> None:
        if "ranking" in self.plan.needs:
            tallies.keep_scores(chunk_of(rows, self.plan))
        if self.plan.config.keep_mistakes:
            tallies.keep_mistakes(candidates(rows, self.plan))

    def summarise(self, tallies: Tallies, agreed: Agreement, ranks: Ranks) -> Outcome:
        plan, outcome = self.plan, super().summarise(tallies, agreed, ranks)
        if "ranking" in plan.needs:
            outcome = with_rankings(outcome, tallies, agreed, ranks, self.fitted)
        if plan.config.keep_mistakes:
            outcome = with_mistakes(outcome, tallies, ranks)
        if outcome.groups:
            outcome.overall.extras["groups"] = outcome.groups
        return outcome

    def complaint(self, kind: str, value: float) -> str:
        plan = self.plan
        values = range(2) if plan.task == "multilabel" else plan.given.labels
        labels = f"{values[0]} to {values[-1]}" if isinstance(values, range) and len(values) > 2 else listing(values)
        if kind == "probs":
            return (
                "preds holds {value}, which is not a probability. Set input_type to 'logits' (in a Lightning step, "
                "return them under that key), or to 'scores' for any other scale."
            )
        if kind == "preds":
            return f"preds holds {{value}}, but the labels are {labels}. If these are scores, set input_type."
        if kind == "target":
            return f"target holds {{value}}, but the labels are {labels}. {_remedy_for_target(value, values)}"
        return super().complaint(kind, value)


def _remedy_for_target(value: float, labels: Sequence[int]) -> str:
    if math.isnan(value):
        return "Leave missing labels out with mask=~target.isnan()."
    if not value.is_integer():
        return "If it is a score, swap the arguments: the order is (preds, target). Round soft labels first."
    if value == labels[-1] + 1:
        return (
            "If your labels start at 1, subtract 1 or map them in `classes`, as in {1: cat, 2: dog}. If there are "
            "more classes, set task and num_classes. Only if it marks rows that do not count, set ignore_index."
        )
    return (
        "If it marks rows that do not count, set ignore_index. If it is a class, set task and num_classes, "
        "or map your labels in `classes`, as in {-1: clean, 1: fraud}."
    )


TASK = Classification
