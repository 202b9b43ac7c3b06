"""How much worse a torch model does when one of its inputs is shuffled."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any, Unpack

import torch
from tabulate import tabulate
from torch import Tensor, nn

from lightning_evalkit.combine.ranks import Ranks
from lightning_evalkit.config.schema import Config, ConfigSource, Options
from lightning_evalkit.errors import ConfigError, InputError
from lightning_evalkit.features.inputs import as_names, check_count
from lightning_evalkit.inputs.batch import as_tensor
from lightning_evalkit.kernels.progress import progress
from lightning_evalkit.metrics.base import TallyMetric
from lightning_evalkit.metrics.evaluation import Evaluation
from lightning_evalkit.results.result import Result


@dataclass(frozen=True, repr=False)
class Importance:
    """``drops`` is [inputs, repeats]: how much worse than ``baseline`` the metric was, whichever way it points."""

    baseline: float
    drops: Tensor
    names: tuple[str, ...]

    @property
    def mean(self) -> Tensor:
        return self.drops.mean(1)

    @property
    def std(self) -> Tensor:
        return self.drops.std(1, correction=0)

    @property
    def ranking(self) -> Tensor:
        """The inputs' indices, the most important first."""
        return (-self.mean).argsort(stable=True)

    def __repr__(self) -> str:
        rows = list(zip(self.names, self.mean.tolist(), self.std.tolist(), strict=True))
        return tabulate([rows[index] for index in self.ranking], ["input", "drop", "std"], floatfmt=".4g")


def permutation_importance(
    model: Callable[[Tensor], Any],
    loader: Iterable[Any],
    metric: str | Mapping[str, Any] | TallyMetric,
    config: ConfigSource = None,
    *,
    repeats: int = 5,
    seed: int = 0,
    dim: int = -1,
    names: Iterable[Any] | None = None,
    extract: Callable[[Any], Any] | None = None,
    **options: Unpack[Options],
) -> Importance:
    """Shuffle each input across all of this process's rows, and measure the harm. It never communicates.

    Args:
        model: Called on each batch's inputs; a module in evaluation mode, on the device of its parameters.
        loader: Batches of ``(inputs, target)``, or ``(inputs, target, keywords of update)``. It is read once, and
            kept on the host, within ``max_memory``: shuffling inside a batch would do nothing to sorted data.
        metric: A metric object, which is left as it was, or an entry of ``metrics`` for ``config`` and ``options``.
        dim: The dimension of the inputs to rank; 1 for the channels of images.
        extract: Turns any other batch into such a tuple.
    """
    check_count(repeats, "repeats")
    config = _config_of(metric, config, options)
    spec = config.plan.specs[0]
    inputs, batches = _read(loader if extract is None else map(extract, loader), config.max_memory)
    if not -inputs.ndim <= dim < inputs.ndim or dim % inputs.ndim == 0:
        raise ConfigError(f"is {dim}, and the inputs are {list(inputs.shape)}. Name a dimension after the rows.", "dim")
    names = as_names(names, inputs.shape[dim])
    tensors = chain(model.parameters(), model.buffers()) if isinstance(model, nn.Module) else ()
    placed = next(iter(tensors), None)

    def evaluated() -> Result:
        evaluation = Evaluation(config)
        for span, device, target, extras in batches:
            # A copy, because a model may change its input in place.
            evaluation.add(
                model(inputs[span].to(device if placed is None else placed.device, copy=True)), target, extras
            )
        return Result(evaluation.finish(Ranks()))

    with torch.no_grad(), _evaluation_mode(model):
        intact = evaluated()
        intact.warn()
        if (baseline := intact[spec.name]).numel() != 1:
            raise ConfigError(f"{spec.name} has {baseline.numel()} values. Give it an average.", "metric")
        values = torch.empty(len(names), repeats, dtype=torch.float64, device="cpu")
        generator = torch.Generator().manual_seed(seed)
        # The inputs share the shuffles, so that their differences owe less to luck.
        counts = torch.cat([_counts(target, extras, config.ignore_index) for _, _, target, extras in batches])
        shuffles = [_shuffle(counts, generator) for _ in range(repeats)]
        for index in progress("importance", range(len(names))):
            column = inputs.select(dim, index)
            original = column.clone()
            for repeat, shuffle in enumerate(shuffles):
                column.copy_(original.index_select(0, shuffle))
                shuffled = evaluated()
                values[index, repeat] = value = shuffled[spec.name].item()
                if math.isnan(value) and not baseline.isnan():
                    shuffled.warn(f"With {names[index]} shuffled: ")
            column.copy_(original)
    return Importance(baseline.item(), baseline - values if spec.formula.higher_is_better else values - baseline, names)


def _config_of(metric: Any, config: ConfigSource, options: Any) -> Config:
    if isinstance(metric, TallyMetric):
        if config is not None or options:
            raise ConfigError("is an object, which has its own options. Pass them to it, or name the metric.", "metric")
        config = metric.config
    elif isinstance(metric, str | Mapping):
        config = Config(config, **options | {"metrics": [metric]})
    else:
        raise ConfigError(f"is a {type(metric).__name__}. Pass a name, or a metric of lightning_evalkit.", "metric")
    specs = config.plan.specs
    if len(specs) != 1 or specs[0].formula.higher_is_better is None:
        raise ConfigError("must be one value that is better when higher or lower, such as f1 or mae.", "metric")
    return config


def _read(loader: Iterable[Any], max_memory: int) -> tuple[Tensor, list[tuple[slice, torch.device, Any, Any]]]:
    """All the inputs, and for each batch its rows among them, its device, its target and its keywords."""
    parts: list[Tensor] = []
    batches, rows, size = [], 0, 0
    for batch in loader:
        if not isinstance(batch, tuple | list) or not (len(batch) == 2 or (len(batch) == 3 and type(batch[2]) is dict)):
            raise InputError("Each batch must be (inputs, target). Adapt others with extract=lambda batch: (x, y).")
        x, target = as_tensor(batch[0], "inputs"), as_tensor(batch[1], "target").clone()
        if parts and x.shape[1:] != parts[0].shape[1:]:
            raise InputError(f"Batches of {list(parts[0].shape)} and {list(x.shape)} cannot swap rows. Pad them alike.")
        if (size := size + x.nbytes + target.nbytes) > max_memory:
            raise InputError(f"The batches pass max_memory ({max_memory:,} bytes). Raise it, or pass fewer of them.")
        parts.append(x.to("cpu", copy=True))
        batches.append((slice(rows, rows := rows + len(x)), x.device, target, batch[2] if len(batch) == 3 else None))
    if rows < 2:
        raise InputError(f"The loader gave {rows} rows, and shuffling needs two or more. Was it used up already?")
    return torch.cat(parts), batches


def _counts(target: Tensor, extras: dict[str, Any] | None, ignore_index: int | None) -> Tensor:
    """Whether any part of each sample enters the metric."""
    counts = torch.ones(len(target), dtype=torch.bool, device="cpu")
    flags = [(extras or {}).get("mask"), (extras or {}).get("sample_weight")]
    for flag in [*flags, None if ignore_index is None else target.cpu().double() != ignore_index]:
        if flag is not None and len(target):
            counts &= as_tensor(flag, "mask").reshape(len(target), -1).bool().any(1).cpu()
    return counts


def _shuffle(counts: Tensor, generator: torch.Generator) -> Tensor:
    """Rows that do not count may hold anything, so they stay where they are."""
    order, moving = torch.arange(len(counts), device="cpu"), counts.nonzero()[:, 0]
    order[moving] = moving[torch.randperm(len(moving), generator=generator, device="cpu")]
    return order


@contextmanager
def _evaluation_mode(model: Any) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()} if isinstance(model, nn.Module) else {}
    try:
        if modes:
            model.eval()
        yield
    finally:
        for module, training in modes.items():  # each its own: a frozen part may have been in evaluation mode
            module.training = training
