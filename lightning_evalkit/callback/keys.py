"""The scalars of a Result, under the keys that they are logged by."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from lightning_evalkit.results.intervals import NoInterval
from lightning_evalkit.results.result import Result


def spread(name: str, value: Any, labels: Sequence[str] = ()) -> Iterator[tuple[str, Tensor]]:
    """A number under its name, and a vector or mapping under one key for each entry. A matrix is not logged."""
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from spread(f"{name}/{key}", inner, labels)
    elif isinstance(value, Tensor) and value.ndim == 0:
        yield name, value.double()
    elif isinstance(value, Tensor) and value.ndim == 1:
        names = labels if len(labels) == len(value) else range(len(value))
        yield from ((f"{name}/{label}", entry) for label, entry in zip(names, value.double(), strict=True))


def details(result: Result, per_class: bool, intervals: bool) -> Iterator[tuple[str, Tensor]]:
    """What is logged beside the values, and kept off the progress bar."""
    for name, value in result.items():
        if value.ndim:
            yield from spread(name, value, result.classes)
            continue
        if per_class and name in result.per_class:
            yield from spread(name, result.per_class[name], result.classes)
        if intervals:
            with suppress(NoInterval):
                low, high = torch.tensor(result.interval(name)[:2], dtype=torch.float64)
                yield from ((f"{name}_low", low), (f"{name}_high", high))
    if result.plan.rule:
        cuts = torch.tensor(result.threshold.tolist(), dtype=torch.float64)
        yield from spread("threshold", cuts[0] if result.plan.task == "binary" else cuts, result.classes)
