"""The first collective: ranks tell one another what they hold, so that all take the same steps or raise alike."""

from dataclasses import dataclass
from hashlib import blake2b
from typing import Any

import numpy as np
import torch

from lightning_evalkit.combine.ranks import Ranks
from lightning_evalkit.config.plan import difference
from lightning_evalkit.errors import ConfigError, InputError
from lightning_evalkit.tallies.state import Tallies
from lightning_evalkit.tallies.sums import Sums

# For each sum, its shape for one group.
Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Agreement:
    """What holds for the ranks together."""

    input_type: str | None
    width: int | None
    flags: frozenset[str]
    faults: dict[str, float]
    shapes: Shapes
    group_shapes: Shapes
    key_dtype: type[np.floating[Any]]
    count_dtype: type[np.number[Any]]


def shapes_of(sums: Sums) -> Shapes:
    return {name: tuple(values.shape)[1:] for name, values in sums.values.items()}


def joint_shapes(each: list[Shapes]) -> Shapes:
    return {name: shape for shapes in each for name, shape in shapes.items()}


def agree(tallies: Tallies, ranks: Ranks) -> Agreement:
    chunks, settings = tallies.scores.chunks.read(), tallies.plan.settings
    headers = ranks.gather(
        {
            "settings": ranks.size > 1 and blake2b(repr(settings).encode(), digest_size=8).digest(),
            "input_type": tallies.plan.input_type,
            "width": tallies.width,
            "flags": tallies.flags,
            "faults": tallies.faults.found(),
            "shapes": shapes_of(tallies.sums),
            "group_shapes": shapes_of(tallies.group_sums),
            "wide": any(chunk["keys"].dtype == torch.float64 for chunk in chunks),
            "cells": sum(chunk["keys"].numel() for chunk in chunks)
            + sum(int(h.sum()) for h in tallies.scores.histograms.values()),
        }
    )

    def each(key: str) -> list[Any]:
        return [header[key] for header in headers]

    if len(set(each("settings"))) > 1:
        first, *others = ranks.gather(settings)
        unlike = next(filter(None, (difference(first, other) for other in others)), "their options")
        raise ConfigError(f"The ranks differ in {unlike}. Give every rank the same config.")
    flags = frozenset().union(*each("flags"))
    faults: dict[str, float] = {}
    for kind, value in (item for found in each("faults") for item in found.items()):
        faults[kind] = float(np.maximum(value, faults.get(kind, value)))
    return Agreement(
        _the_one(each("input_type"), "input_type", "Set input_type, the same on every rank."),
        _the_one(each("width"), "the number of columns of preds", "Pass the same outputs on every rank."),
        flags,
        faults,
        joint_shapes(each("shapes")),
        joint_shapes(each("group_shapes")),
        np.float64 if any(each("wide")) else np.float32,
        np.float64 if "weighted" in flags else np.int32 if sum(each("cells")) < 1 << 31 else np.int64,
    )


def _the_one(values: list[Any], what: str, remedy: str) -> Any:
    known = sorted({value for value in values if value is not None})
    if len(known) > 1:
        raise InputError(f"The ranks differ in {what} ({known[0]} against {known[1]}). {remedy}")
    return known[0] if known else None
