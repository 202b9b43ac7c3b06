"""Log the numbers of a Result, each under its key."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from lightning_evalkit.errors import ConfigError
from lightning_evalkit.results.intervals import NoInterval
from lightning_evalkit.results.result import Result


def log_scalars(
    module: Any, prefix: str, result: Result, riders: dict[str, Any], per_class: bool, intervals: bool, prog_bar: bool
) -> None:
    headline = {name: value for name, value in result.items() if not value.ndim}
    rest = [*_details(result, per_class, intervals)]
    rest += [item for name, value in riders.items() for item in _spread(name, value, result.classes)]
    logged: set[str] = set()
    for name, value in (*headline.items(), *rest):
        if name in logged:
            raise ConfigError(f"{prefix}/{name} would be logged twice. Give the metric another `name`.")
        logged.add(name)
        # The value is already the same on every rank. These arguments stop Lightning from averaging it again,
        # which would move its last bits, and from advising that it should.
        module.log(
            f"{prefix}/{name}",
            value.float() if module.device.type == "mps" else value,
            prog_bar=prog_bar and (name in headline or name in riders),
            sync_dist=True,
            rank_zero_only=True,
            batch_size=1,
            add_dataloader_idx=False,
        )


def _spread(name: str, value: Any, labels: Sequence[str] = ()) -> Iterator[tuple[str, Tensor]]:
    """A number under its name, and a vector or mapping under one key for each entry. A matrix is not logged."""
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _spread(f"{name}/{key}", inner, labels)
    elif isinstance(value, Tensor) and value.ndim == 0:
        yield name, value.double()
    elif isinstance(value, Tensor) and value.ndim == 1:
        names = labels if len(labels) == len(value) else range(len(value))
        yield from ((f"{name}/{label}", entry) for label, entry in zip(names, value.double(), strict=True))


def _details(result: Result, per_class: bool, intervals: bool) -> Iterator[tuple[str, Tensor]]:
    """What is logged beside the values, and kept off the progress bar."""
    for name, value in result.items():
        if value.ndim:
            yield from _spread(name, value, result.classes)
            continue
        if per_class and name in result.per_class:
            yield from _spread(name, result.per_class[name], result.classes)
        if intervals:
            with suppress(NoInterval):
                low, high = torch.tensor(result.interval(name)[:2], dtype=torch.float64)
                yield from ((f"{name}_low", low), (f"{name}_high", high))
    if result.plan.rule:
        cuts = torch.tensor(result.threshold.tolist(), dtype=torch.float64)
        yield from _spread("threshold", cuts[0] if result.plan.task == "binary" else cuts, result.classes)
