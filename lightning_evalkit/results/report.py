"""A Result as tables, in text or HTML."""

from __future__ import annotations

import html
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from tabulate import tabulate

from lightning_evalkit.config.specs import parse_spec
from lightning_evalkit.errors import listing
from lightning_evalkit.formulas.measure import measure
from lightning_evalkit.results.intervals import NoInterval

if TYPE_CHECKING:
    from lightning_evalkit.results.result import Result

_MOST_ROWS = 40  # a longer table shows only its worst rows
_WORST_SHOWN = 10
_MANY_CLASSES = 5


@dataclass(frozen=True)
class Table:
    headers: list[str]
    rows: list[list[str]]

    def drawn(self, style: str) -> str:
        align = ["left", *["right"] * (len(self.headers) - 1)]
        return str(tabulate(self.rows, self.headers, style, disable_numparse=True, colalign=align))


def as_text(result: Result, digits: int, intervals: bool) -> str:
    parts = _Report(result, digits).parts(intervals)
    return "\n\n".join(part.drawn("simple") if isinstance(part, Table) else part for part in parts)


def as_html(result: Result, digits: int) -> str:
    parts = _Report(result, digits).parts(intervals=False)
    # Notebooks would read text between dollar signs as mathematics.
    body = "\n".join(part.drawn("html") if isinstance(part, Table) else f"<p>{html.escape(part)}</p>" for part in parts)
    return f'<div class="tex2jax_ignore mathjax_ignore">\n{body}\n</div>'


class _Report:
    def __init__(self, result: Result, digits: int) -> None:
        self.result, self.summary, self.plan, self.digits = result, result.summary, result.plan, digits
        self.scalars = [name for name, value in result.items() if not value.ndim]

    def parts(self, intervals: bool) -> Iterator[str | Table]:
        yield self._heading()
        if self.scalars:
            yield from self._values(intervals)
        if self.plan.classifies and self.plan.decides:
            yield from self._classes()
            yield from self._confused_pairs()
        else:
            vectors = [(name, value) for name, value in self.result.items() if value.ndim == 1]
            yield from (f"{name}: {listing(map(self._number, value), _MOST_ROWS)}" for name, value in vectors)
        if self.result.has_groups:
            yield from self._groups()
        yield from self.result.warnings

    def _number(self, value: Any) -> str:
        return f"{float(value):.{self.digits}f}"

    def _amount(self, value: float) -> str:
        return f"{value:.7g}" if "weighted" in self.summary.flags else f"{value:.0f}"

    def _heading(self) -> str:
        plan, threshold = self.plan, self.summary.threshold
        facts = [plan.title, f"{self.result.count:,} rows", *["weighted"] * ("weighted" in self.summary.flags)]
        if plan.task == "binary":
            facts.append(f"positive class: {plan.classes.names[plan.positive]}")
        elif plan.classifies:
            facts.append(f"{plan.average} average")
        if threshold:
            score = f" on the score of {plan.classes.names[plan.score_label]}" * (plan.task == "binary")
            fitted = f" (fitted on these rows for {plan.rule}, so the values are optimistic)" * (
                "fitted" in self.summary.flags
            )
            facts.append(f"threshold: {listing(f'{cut:.4g}' for cut in threshold.tolist())}{score}{fitted}")
        if plan.config.bins and self.summary.tables:
            facts.append(f"{plan.config.bins} bins (AUROC within {self.result.auroc_error_bound:.1e})")
        return ", ".join(facts)

    def _values(self, intervals: bool) -> Iterator[str | Table]:
        rows, refused = [[name, self._number(self.result[name])] for name in self.scalars], []
        for row in rows if intervals else []:
            try:
                low, high, method = self.result.interval(row[0])
                row += [f"{self._number(low)} to {self._number(high)}", method]
            except NoInterval as reason:
                row += ["-", "-"]
                refused.append(str(reason))
        yield Table(["metric", "value", *["95% interval", "method"] * intervals], rows)
        yield from dict.fromkeys(refused)

    def _classes(self) -> Iterator[str | Table]:
        plan, summary = self.plan, self.summary
        specs = [parse_spec(name, plan.task, "none") for name in ("precision", "recall", "f1")]
        columns = [measure(spec, summary).value[0] for spec in specs]
        support = (summary.counts.tp + summary.counts.fn)[0]
        shown = np.arange(len(support))
        if len(shown) > _MOST_ROWS:
            shown = np.where(support > 0, columns[-1], np.inf).argsort(kind="stable")[:_WORST_SHOWN]
            yield f"The {len(shown)} classes of lowest f1, of {len(support):,}; per_class has them all."
        asked = [
            name
            for name in self.result.per_class
            if self.result.spec(name).at or name not in ("precision", "recall", "f1")
        ]
        asked = [name for name in asked if plan.task != "binary" or self.result.spec(name).average != "binary"]
        more = [self.result.per_class[name] for name in asked]
        rows = [
            [
                plan.classes.names[index],
                *(self._number(column[index]) for column in columns),
                self._amount(support[index]),
                *(self._number(column[index]) for column in more),
            ]
            for index in shown
        ]
        for average in ("macro", "weighted"):
            values = (measure(replace(spec, average=average), summary).value[0] for spec in specs)
            total = self._amount(support[plan.averaged].sum())
            rows.append([f"{average} avg", *map(self._number, values), total, *[""] * len(asked)])
        yield Table(["class", "precision", "recall", "f1", "support", *asked], rows)
        if not plan.averaged.all():
            yield f"Left out of the averages: {plan.classes.listed(np.flatnonzero(~plan.averaged))}."

    def _confused_pairs(self) -> Iterator[Table]:
        plan = self.plan
        if plan.task != "multiclass" or plan.columns < _MANY_CLASSES or not self.summary.has_matrix:
            return
        matrix = self.summary.matrix[0]
        truth, guess = np.nonzero(matrix * ~np.eye(plan.columns, dtype=bool))
        worst = (-matrix[truth, guess]).argsort(kind="stable")[:5]
        names, pairs = plan.classes.names, zip(truth[worst], guess[worst], strict=True)
        if rows := [
            [f"{names[true]} taken for {names[said]}", self._amount(matrix[true, said])] for true, said in pairs
        ]:
            yield Table(["most confused", "rows"], rows)

    def _groups(self) -> Iterator[str | Table]:
        keys, table = list(self.result.groups), self.result.groups.table()
        names = [name for name in self.scalars if name in table]
        badness = {
            name: table[name].numpy() * (-1 if better else 1)
            for name in names
            if (better := self.result.spec(name).formula.higher_is_better) is not None
        }
        shown = np.arange(len(keys))
        if len(keys) > _MOST_ROWS:
            first = next(iter(badness), "count")
            shown = (-badness.get(first, -table["count"].numpy())).argsort(kind="stable")[:_WORST_SHOWN]
            yield f"The {len(shown)} worst groups by {first}, of {len(keys):,}; groups.table() has them all."
        rows = [
            [str(keys[index]), str(table["count"][index].item()), *(self._number(table[name][index]) for name in names)]
            for index in shown
        ]
        worst = [
            "-" if np.isnan(badness.get(name, np.nan)).all() else str(keys[np.nanargmax(badness[name])])
            for name in names
        ]
        yield Table(["group", "count", *names], [*rows, ["worst group", "", *worst]])
