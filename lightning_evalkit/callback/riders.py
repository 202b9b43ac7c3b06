"""Ordinary torchmetrics metrics that ride in the callback."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from lightning_evalkit.combine.ranks import Ranks
from lightning_evalkit.errors import InputError


class Riders:
    """Copies of the user's metrics, for one pass over one loader."""

    def __init__(self, metrics: Mapping[str, Metric], device: torch.device) -> None:
        self.metrics = {name: metric.clone().to(device) for name, metric in metrics.items()}
        for metric in self.metrics.values():
            metric.reset()

    def update(self, preds: Any, target: Any, extras: dict[str, Any] | None) -> None:
        for name, metric in self.metrics.items():
            taken = metric._filter_kwargs(**extras or {})
            if lost := sorted({"mask", "sample_weight"} & (extras or {}).keys() - taken.keys()):
                raise InputError(
                    f"{name} would ignore the step's {lost[0]}. Give it a callback of its own, with extract=."
                )
            metric.update(preds.detach(), target, **taken)

    def compute(self, ranks: Ranks) -> dict[str, Any]:
        return {name: _computed(metric, ranks) for name, metric in self.metrics.items()}


def _computed(metric: Metric, ranks: Ranks) -> Any:
    """torchmetrics' own gather aborts on a rank that has no rows, so such ranks are left out of it."""
    has_rows = metric.update_called

    def gather(state: Tensor, group: Any = None) -> list[Tensor]:
        return [each.to(metric.device) for each in ranks.gather(state.cpu() if has_rows else None) if each is not None]

    if not any(ranks.gather(has_rows)):
        return torch.tensor(torch.nan)
    metric.dist_sync_fn, metric.distributed_available_fn = gather, lambda: ranks.size > 1
    metric._update_count += 1
    return metric.compute()
