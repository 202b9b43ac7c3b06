"""Ordinary torchmetrics metrics that ride in the callback."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from lightning_evalkit.combine.ranks import Ranks
from lightning_evalkit.errors import ConfigError, InputError


def _with_parts(metric: Metric) -> list[Metric]:
    """A wrapper leaves its states, and their syncing, to the metrics inside it."""
    return [part for part in metric.modules() if isinstance(part, Metric)]


def check_riders(metrics: Mapping[str, Metric], ignore_index: int | None) -> None:
    for name, metric in metrics.items():
        ignored = [getattr(part, "ignore_index", None) for part in _with_parts(metric)]
        if ignore_index is not None and ignore_index not in ignored:
            raise ConfigError(
                f"{name} would count the rows whose target is {ignore_index}. Give it the same ignore_index, "
                "or a callback of its own whose extract= leaves them out.",
                "extra_metrics",
            )


class Riders:
    """Copies of the user's metrics, for one pass over one loader."""

    def __init__(self, metrics: Mapping[str, Metric], device: torch.device) -> None:
        self.metrics = {name: metric.clone().to(device) for name, metric in metrics.items()}
        for metric in self.metrics.values():
            metric.reset()
        self.has_rows = False

    def update(self, preds: Any, target: Any, extras: dict[str, Any] | None) -> None:
        self.has_rows = True
        for name, metric in self.metrics.items():
            taken = metric._filter_kwargs(**extras or {})
            if lost := sorted({"mask", "sample_weight"} & (extras or {}).keys() - taken.keys()):
                raise InputError(
                    f"{name} would ignore the step's {lost[0]}. Give it a callback of its own, with extract=."
                )
            metric.update(preds.detach(), target, **taken)

    def compute(self, ranks: Ranks) -> dict[str, Any]:
        return {name: _computed(metric, ranks, self.has_rows) for name, metric in self.metrics.items()}


def _computed(metric: Metric, ranks: Ranks, has_rows: bool) -> Any:
    """torchmetrics' own gather aborts on a rank that has no rows, so such ranks are left out of it."""

    def gather(state: Tensor, group: Any = None) -> list[Tensor]:
        return [each.to(state.device) for each in ranks.gather(state.cpu() if has_rows else None) if each is not None]

    if not any(ranks.gather(has_rows)):
        return torch.tensor(torch.nan)
    for part in _with_parts(metric):
        part.dist_sync_fn, part.distributed_available_fn = gather, lambda: ranks.size > 1
        part._update_count += 1  # or a rank with no rows would warn
    return metric.compute()
