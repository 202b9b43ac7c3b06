"""Apply a formula to a Summary: per class, averaged, and with what was undefined said aloud."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from lightning_evalkit.combine.summary import Counts, Summary
from lightning_evalkit.combine.views import view_name
from lightning_evalkit.config.specs import Spec
from lightning_evalkit.formulas.rules import operating_point, too_few_negatives


@dataclass
class Measured:
    """The first axis of each array is the Summary's."""

    value: np.ndarray
    per_class: np.ndarray | None = None
    ratio: tuple[np.ndarray, np.ndarray] | None = None  # where the value is one plain fraction
    notes: list[str] = field(default_factory=list)


def measure(spec: Spec, summary: Summary) -> Measured:
    with np.errstate(all="ignore"):
        measured = _Measurement(spec, summary).run()
    void = is_void(spec, summary)
    if void.any():
        measured.value, measured.ratio = _blanked(measured.value, void), None
        measured.per_class = None if measured.per_class is None else _blanked(measured.per_class, void)
        measured.notes = [] if void.all() else measured.notes
    return measured


def is_void(spec: Spec, summary: Summary) -> np.ndarray:
    """Where there is nothing to measure. The Result gives the reason once, not for each metric."""
    plan = summary.plan
    void = summary.sum("weight")[:, 0] == 0
    if "nan" in summary.sums and plan.config.nan_policy == "propagate":
        void = void | (summary.sums["nan"][:, 0] > 0)
    if "dropped" in summary.flags:
        refitted = plan.rule and "decisions" in spec.needs
        void = void | bool(plan.config.dedupe or refitted or spec.needs & {"ranking", "kept"})
    return void


def _blanked(values: np.ndarray, void: np.ndarray) -> np.ndarray:
    return np.where(void.reshape(-1, *[1] * (values.ndim - 1)), np.nan, values)


class _Measurement:
    def __init__(self, spec: Spec, summary: Summary) -> None:
        self.spec, self.summary, self.plan = spec, summary, summary.plan
        self.fill = float(self.plan.config.zero_division)
        self.notes: list[str] = []
        # Whether an `at` rule has only the positive class's cut to find, rather than one for each class.
        self.one_cut = self.plan.task == "binary" and (spec.average == "binary" or spec.formula.on != "counts")

    def run(self) -> Measured:
        spec, plan = self.spec, self.plan
        if spec.at and self.one_cut:
            at = self._counts_at_rule()
            side = Counts(*(array[:, [plan.ranked.index(plan.positive)]] for array in at.arrays()))
            self.summary = self.summary.with_sides(side if plan.positive else side.flipped())
        measured: Measured = getattr(self, f"_on_{spec.formula.on}")()
        measured.notes = self.notes
        return measured

    def _on_summary(self) -> Measured:
        outcome = self.spec(self.summary)
        if isinstance(outcome, Measured):
            self.notes += outcome.notes
            return outcome
        return self._single(outcome)

    def _on_counts(self) -> Measured:
        return self._by_class(self.spec)

    def _on_agreement(self) -> Measured:
        if self.plan.task == "multilabel":
            return self._by_class(lambda counts: self.spec(counts.both_sides()))
        return self._single(self.spec(self.summary.counts))

    def _single(self, outcome: Any) -> Measured:
        if not isinstance(outcome, tuple):
            return Measured(outcome)
        value, undefined = self._divided(outcome)
        self._note_division(undefined.any(), "")
        return Measured(value, ratio=outcome)

    def _divided(self, outcome: Any) -> tuple[np.ndarray, np.ndarray]:
        if not isinstance(outcome, tuple):
            return outcome, np.zeros(outcome.shape, bool)
        undefined = outcome[1] == 0
        return np.where(undefined, self.fill, outcome[0] / outcome[1]), undefined

    def _by_class(self, formula: Any) -> Measured:
        spec, plan = self.spec, self.plan
        counts = self._counts_at_rule() if spec.at and not self.one_cut else self.summary.counts
        outcome = formula(counts)
        values, undefined = self._divided(outcome)
        if spec.average == "binary":
            self._note_division(undefined[:, plan.positive].any(), f" for class {plan.classes.names[plan.positive]}")
            ratio = (outcome[0][:, plan.positive], outcome[1][:, plan.positive]) if isinstance(outcome, tuple) else None
            return Measured(values[:, plan.positive], values, ratio)
        included = plan.averaged[None]
        if spec.at:
            included = included & (self._table().positives > 0).reshape(values.shape)
        elif plan.task != "multilabel" and plan.average_over is None:
            included = included & (counts.tp + counts.fp + counts.fn != 0)
        if spec.average == "micro":
            outcome = formula(counts.pooled(included))
            outcome = tuple(part[:, 0] for part in outcome) if isinstance(outcome, tuple) else outcome[:, 0]
            return replace(self._single(outcome), per_class=values, ratio=None)
        if spec.average == "samples":
            return Measured(self._over_samples(self.fill), values)
        named = undefined & (plan.averaged if spec.average == "none" else included)
        self._note_division(named.any(), f" for {self._classes(named)}")
        included = included & ~(undefined & np.isnan(values))
        return Measured(self._averaged(values, included, counts.tp + counts.fn), values)

    def _on_ranking(self) -> Measured:
        spec, plan, size = self.spec, self.plan, self.summary.size
        table = self._table("balanced" if "balanced" in spec.needs else "classes")
        values = self._ranked(table).reshape(size, -1)
        if spec.average in ("binary", "micro", "samples"):
            per_class = values if len(plan.ranked) == len(plan.classes) else None
            if per_class is None and spec.formula.symmetric:
                per_class = values.repeat(2, 1)
            if spec.average == "samples":
                return Measured(self._over_samples(np.nan), per_class)
            value = (
                self._ranked(self._table("pooled"))
                if spec.average == "micro"
                else values[:, plan.ranked.index(plan.positive)]
            )
            if np.isnan(value).any():
                self.notes.append(f"{spec.name} is NaN: it needs both positives and negatives.")
            return Measured(value, per_class)
        undefined = np.isnan(values) & plan.averaged
        if undefined.any():
            self.notes.append(
                f"{spec.name} is NaN for {self._classes(undefined)}, with no positives or no negatives"
                + ("." if spec.average == "none" else "; the average is over the rest.")
            )
        included = plan.averaged & ~undefined
        return Measured(self._averaged(values, included, table.positives.reshape(size, -1)), values)

    def _ranked(self, table: Any) -> np.ndarray:
        outcome = self.spec(table)
        return outcome[0] / outcome[1] if isinstance(outcome, tuple) else outcome

    def _on_rows(self) -> Measured:
        """A formula gave one value for each row, or one for each of its columns."""
        spec, plan = self.spec, self.plan
        each_label = plan.task == "multilabel" and "whole_rows" not in spec.needs
        each_output = plan.task == "regression" and "vectors" not in spec.needs
        totals = self.summary.sum(f"total:{spec.name}", plan.columns if each_label else 1)
        weights = self.summary.sum("column_weight" if totals.shape[1] > 1 else "weight")
        if totals.shape[1] == 1 and not (spec.average == "none" and (each_label or each_output)):
            return Measured(totals[:, 0] / weights[:, 0], ratio=(totals[:, 0], weights[:, 0]))
        values = totals / weights
        included = (weights > 0) & (plan.averaged if plan.classifies else True)
        if spec.average == "none":
            return Measured(values, values)
        by_label = {"macro": np.ones_like(weights), "weighted": self.summary.sum("support")}
        shares = by_label.get(spec.average, weights) if plan.classifies else weights
        return Measured(_mean(values, included, shares), values)

    def _on_parts(self) -> Measured:
        """A formula gave one value for each output or query."""
        spec, outcome = self.spec, self.spec(self.summary)
        values, undefined = self._divided(outcome)
        parts = "queries" if self.plan.task == "retrieval" else "outputs"
        self._note_division(undefined.any(), f" for {undefined.sum()} {parts} with nothing relevant")
        if (np.isnan(values) & ~undefined).any():
            self.notes.append(
                f"{spec.name} is NaN for {parts} that are constant or empty; an average is over the rest."
            )
        value = values if spec.average == "none" else _mean(values, ~np.isnan(values), np.ones_like(values))
        return Measured(value, values if parts == "outputs" else None)

    def _averaged(self, values: np.ndarray, included: np.ndarray, support: np.ndarray) -> np.ndarray:
        if self.spec.average == "none":
            return values
        plain = _mean(values, included, np.ones_like(values))
        if self.spec.average == "macro":
            return plain
        return np.where(np.where(included, support, 0).sum(1) == 0, plain, _mean(values, included, support))

    def _over_samples(self, fill: float) -> np.ndarray:
        total, defined, undefined = self.summary.sum(f"samples:{self.spec.name}", 3).T
        if undefined.any():
            outcome = "stay out of the average" if np.isnan(fill) else f"count as {fill:g} (zero_division)"
            self.notes.append(f"{self.spec.name} is undefined for some rows, which {outcome}.")
        return total / defined if np.isnan(fill) else (total + fill * undefined) / (defined + undefined)

    def _table(self, name: str | None = None) -> Any:
        return self.summary.tables[name or view_name(self.spec)]

    def _counts_at_rule(self) -> Counts:
        rule, table = self.spec.at, self._table()
        assert rule is not None
        counts = Counts(
            *(array.reshape(self.summary.size, -1) for array in operating_point(table, rule).counts.arrays())
        )
        unmet = np.isnan(counts.tp)
        if self.one_cut:
            unmet = unmet[:, [self.plan.ranked.index(self.plan.positive)]]
        if unmet.any():
            where = "" if self.one_cut else f" for {self._classes(unmet)}"
            self.notes.append(f"{self.spec.name} is NaN{where}: no threshold reaches {rule}.")
        if scarce := too_few_negatives(rule, table):
            self.notes.append(f"{self.spec.name}: {scarce}")
        return counts

    def _classes(self, flags: np.ndarray) -> str:
        found = np.flatnonzero(flags.any(0))
        return f"class{'es' * (len(found) > 1)} {self.plan.classes.listed(found.tolist())}"

    def _note_division(self, undefined: Any, where: str) -> None:
        if undefined:
            self.notes.append(f"{self.spec.name} is 0/0{where} and counts as {self.fill:g} (zero_division).")


def _mean(values: np.ndarray, included: np.ndarray, shares: np.ndarray) -> np.ndarray:
    included = included & (shares != 0)
    return np.where(included, values * shares, 0).sum(1) / np.where(included, shares, 0).sum(1)
