"""Thresholds as users state them: an exact cut, or a rule that finds one."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from lightning_evalkit.config.files import folded
from lightning_evalkit.errors import ConfigError, suggest

_TARGETS = {
    **dict.fromkeys(["recall", "tpr", "sensitivity", "tar"], "recall"),
    **dict.fromkeys(["precision", "ppv"], "precision"),
    **dict.fromkeys(["fpr", "far"], "fpr"),
    **dict.fromkeys(["specificity", "tnr"], "specificity"),
}
_CHOICES = {"maximize": ("f1", "youden"), "equalize": ("errors",)}


@dataclass(frozen=True)
class Rule:
    """How to choose a threshold from the rows, such as ``{recall: 0.95}``."""

    kind: str
    target: Any

    @classmethod
    def parse(cls, written: Any, key: str) -> "Rule":
        if not isinstance(written, Mapping) or len(written) != 1:
            raise ConfigError(f"a rule has one entry, such as {{recall: 0.95}}, not {written!r}.", key)
        ((kind, target),) = ((folded(kind), folded(target)) for kind, target in written.items())
        if kind in _CHOICES:
            if target not in _CHOICES[kind]:
                raise ConfigError(f"cannot {kind} {target!r}. {suggest(target, _CHOICES[kind])}", key)
            return cls(kind, target)
        if kind not in _TARGETS:
            raise ConfigError(f"unknown rule {kind!r}. {suggest(kind, [*_TARGETS, *_CHOICES])}", key)
        if isinstance(target, bool) or not isinstance(target, int | float) or not 0 <= target <= 1:
            raise ConfigError(f"{kind} takes a number from 0 to 1, such as 0.95, not {target!r}.", key)
        return cls(_TARGETS[kind], float(target))

    def __str__(self) -> str:
        return f"{{{self.kind}: {self.target}}}"


def sigmoid(logits: Any) -> np.ndarray:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-np.asarray(logits, dtype=np.float64)))


def as_number(cuts: Any, scale: str) -> np.ndarray:
    """Cuts as ``threshold`` takes them: probabilities, except on the user's own scale."""
    return sigmoid(cuts) if scale == "logits" else np.asarray(cuts, dtype=np.float64)


@dataclass(frozen=True)
class Threshold:
    """An exact cut, or one per label. Pass it as ``threshold`` to get the same decisions again.

    ``float()`` gives the number to show. It is rounded, so passing that back may move a row that lies at the cut.
    """

    cuts: tuple[float, ...]
    scale: str
    score_label: int = 1
    fitted: bool = False  # it was taken from scores, so it must not be rounded as a user's number is

    def on(self, scale: str) -> "Threshold":
        if scale == self.scale:
            return self
        if "scores" in (scale, self.scale):
            raise ConfigError(f"was fitted on {self.scale}, but the input is {scale}. Fit it again.", "threshold")
        cuts = sigmoid(self.cuts).tolist() if scale == "probs" else map(_logit, self.cuts)
        return Threshold(tuple(cuts), scale, self.score_label)

    def tolist(self) -> list[float]:
        return as_number(self.cuts, self.scale).tolist()

    def __float__(self) -> float:
        if len(self.cuts) > 1:
            raise TypeError("There is one threshold per label: use tolist().")
        return self.tolist()[0]

    def __format__(self, spec: str) -> str:
        return ", ".join(format(number, spec) for number in self.tolist())


def _logit(probability: float) -> float:
    if probability <= 0 or probability >= 1:
        return math.copysign(math.inf, probability - 0.5)
    return math.log(probability / (1 - probability))
