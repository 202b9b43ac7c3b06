"""Tally true against predicted labels."""

from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch

from lightning_evalkit.combine.summary import Counts, Summary
from lightning_evalkit.config.plan import Plan
from lightning_evalkit.config.schema import Config
from lightning_evalkit.errors import ConfigError, InputError
from lightning_evalkit.kernels.threads import spans
from lightning_evalkit.sklearn.arguments import BLOCK, as_tensor, as_weights, check_rows
from lightning_evalkit.sklearn.targets import Target
from lightning_evalkit.tallies.decisions import add_decisions, outcomes
from lightning_evalkit.tallies.sums import Adder, Sums


class Comparison:
    """``y_true``, ``y_pred`` and ``sample_weight``, checked against one another."""

    def __init__(self, y_true: Any, y_pred: Any, sample_weight: Any) -> None:
        truth, guess = self.truth, self.guess = Target(_dense(y_true), "y_true"), Target(_dense(y_pred), "y_pred")
        check_rows(guess.values, "y_pred", len(truth))
        if truth.values.shape != guess.values.shape:
            raise InputError(
                f"y_true has shape {truth.values.shape} and y_pred {guess.values.shape}. "
                "Give both as one label for each row (argmax a one-hot matrix), or both as 0/1 matrices of one shape."
            )
        if truth.textual != guess.textual:
            raise InputError("Mix of label input types (string and number). Encode y_true and y_pred alike.")
        self.multilabel, self.weights = truth.multilabel, as_weights(sample_weight, len(truth))

    @cached_property
    def classes(self) -> list[Any]:
        """The labels that occur on either side, in order; for multilabel, the columns."""
        if self.multilabel:
            return list(range(self.truth.values.shape[1]))
        return sorted({*self.truth.classes, *self.guess.classes})

    def chosen(self, labels: Any) -> list[Any]:
        chosen = self.classes if labels is None else self.truth.named(labels)
        if self.multilabel and not set(chosen) <= set(self.classes):
            raise ConfigError(f"are columns of a multilabel target: give 0 to {len(self.classes) - 1}.", "labels")
        return chosen

    def counts(self, labels: list[Any]) -> Counts:
        """Of each label against the rest."""
        if self.multilabel:
            weights = self.weights
            return Counts(
                *(
                    _sum("ij->j", flags) if weights is None else _sum("ij,i->j", flags, weights)
                    for flags in self._cells(labels)
                )
            )
        place = {label: index for index, label in enumerate(self.classes)}
        absent = len(place)  # one class more, which no row has, stands for the labels that do not occur
        counts = self._tally(self.classes, "f1", absent + 1).counts
        wanted = [place.get(label, absent) for label in labels]
        return Counts(*(array[0, wanted] for array in counts.arrays()))

    def counts_by_row(self, labels: list[Any]) -> Counts:
        """Of each row's labels. A row of no weight has none."""
        counted = True if self.weights is None else self.weights > 0
        return Counts(*(_sum("ij->i", flags) * counted for flags in self._cells(labels)))

    def _cells(self, labels: list[Any]) -> tuple[np.ndarray, ...]:
        truth, guess = self.truth.flags(), self.guess.flags()
        if labels != self.classes:
            truth, guess = (flags.take(np.array(labels, np.int64), 1) for flags in (truth, guess))
        return outcomes(truth, guess)

    def among(self, labels: list[Any]) -> Summary:
        """The matrix of the rows that have these labels on both sides, with one empty class after them."""
        return self._tally(labels, "confusion_matrix", len(labels) + 1)

    @torch.inference_mode()
    def _tally(self, labels: list[Any], metric: str, size: int) -> Summary:
        truth, guess = self.truth.places(labels), self.guess.places(labels)
        columns = {"truth": truth, "guess": guess}
        if not set(self.classes) <= set(labels):
            columns["keep"] = (truth < len(labels)) & (guess < len(labels))
        if self.weights is not None:
            columns["weight"] = self.weights
        sums, plan = Sums(), _plan(size, metric)
        for span in spans(len(truth), max(BLOCK, 4 * size)):
            rows = {name: as_tensor(values[span, None]) for name, values in columns.items()}
            add_decisions(rows, Adder.of(sums, rows), plan)
        return Summary(plan, 1, {name: values.double().numpy() for name, values in sums.values.items()}, frozenset())


@lru_cache(maxsize=64)
def _plan(classes: int, metric: str) -> Plan:
    return Config(task="multiclass", num_classes=classes, input_type="labels", metrics=[metric], max_memory="1PiB").plan


def _sum(subscripts: str, *operands: np.ndarray) -> np.ndarray:
    """Several times faster than ``sum`` on a narrow matrix."""
    return np.einsum(subscripts, *operands, dtype=np.float64)


def _dense(values: Any) -> Any:
    return values.toarray() if hasattr(values, "toarray") else values
