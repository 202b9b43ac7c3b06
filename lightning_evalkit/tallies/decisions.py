"""Tally true against predicted classes."""

from types import SimpleNamespace
from typing import Any

import torch

from lightning_evalkit.config.plan import Plan
from lightning_evalkit.inputs.batch import Rows
from lightning_evalkit.inputs.values import both
from lightning_evalkit.kernels.tensors import flagwise
from lightning_evalkit.tallies.sums import Adder


def outcomes(truth: Any, guess: Any) -> tuple[Any, ...]:
    """Where there is a true positive, a false positive, a false negative and a true negative."""
    return truth & guess, guess > truth, truth > guess, ~(truth | guess)


def add_decisions(rows: Rows, adder: Adder, plan: Plan) -> None:
    truth, guess, classes = rows["truth"], rows["guess"], plan.columns
    if plan.task != "multiclass":
        cells = dict(zip(("tp", "fp", "fn", "tn"), flagwise(outcomes, truth, guess), strict=True))
        for name, flags in cells.items():
            adder.total(name, flags)
        if plan.task == "multilabel" and any(spec.per_row for spec in plan.specs):
            _add_whole_rows({name: both(flags, adder.keep) for name, flags in cells.items()}, adder.whole_rows(), plan)
    elif plan.keeps_matrix and (adder.slots is None or "matrix" in plan.needs):
        adder.count("matrix", torch.add(guess, truth, alpha=classes), classes * classes)
    else:
        wrong = truth != guess
        adder.count("by_truth", torch.add(wrong, truth, alpha=2), 2 * classes)
        adder.count("by_guess", torch.add(wrong, guess, alpha=2), 2 * classes)


def _add_whole_rows(cells: Rows, adder: Adder, plan: Plan) -> None:
    """Exact matches, and the ratios of the samples average, which have one value for each row."""
    if any("whole_rows" in spec.needs for spec in plan.specs):
        adder.total("exact", ~(cells["fp"] | cells["fn"]).any(1, keepdim=True))
    specs = [spec for spec in plan.specs if spec.average == "samples" and spec.formula.on == "counts"]
    if not specs:
        return
    if plan.average_over is not None:
        cells = {
            name: torch.stack([flags[:, label] for label in plan.average_over], 1) for name, flags in cells.items()
        }
    counts = SimpleNamespace(**{name: flags.sum(1, keepdim=True).double() for name, flags in cells.items()})
    for spec in specs:
        value = spec(counts)
        adder.mean_of_defined(f"samples:{spec.name}", value[0] / value[1] if isinstance(value, tuple) else value)
