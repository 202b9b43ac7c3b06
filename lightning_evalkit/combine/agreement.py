"""The first collective: ranks tell one another what they hold, so that all take the same steps or raise alike."""

from functools import reduce
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np
import torch

from lightning_evalkit.combine.ranks import Ranks
from lightning_evalkit.config.plan import difference
from lightning_evalkit.errors import ConfigError, InputError
from lightning_evalkit.tallies.state import Tallies
from lightning_evalkit.tallies.sums import Sums

# For each sum, its shape for one group.
Shapes = dict[str, tuple[int, ...]]


class Agreement(NamedTuple):
    """What holds for one rank, or for several together."""

    input_type: str | None
    width: int | None
    flags: frozenset[str]
    faults: dict[str, float]
    shapes: Shapes
    group_shapes: Shapes
    wide: bool  # whether any kept score is float64
    cells: int  # no fewer than the kept scores

    @property
    def key_dtype(self) -> type:
        return np.float64 if self.wide else np.float32

    @property
    def count_dtype(self) -> type:
        return np.float64 if "weighted" in self.flags else np.int32 if self.cells < 1 << 31 else np.int64

    def joined(self, other: "Agreement") -> "Agreement":
        faults = {kind: float(np.maximum(value, self.faults.get(kind, value))) for kind, value in other.faults.items()}
        return Agreement(
            _the_one(self.input_type, other.input_type, "input_type", "Set input_type, the same on every rank."),
            _the_one(self.width, other.width, "the number of columns of preds", "Pass the same outputs on each."),
            self.flags | other.flags,
            self.faults | faults,
            self.shapes | other.shapes,
            self.group_shapes | other.group_shapes,
            self.wide or other.wide,
            self.cells + other.cells,
        )


def shapes_of(sums: Sums) -> Shapes:
    return {name: tuple(values.shape)[1:] for name, values in sums.values.items()}


def agree(tallies: Tallies, ranks: Ranks) -> Agreement:
    keys = [chunk["keys"] for chunk in tallies.scores.chunks.read()]
    ours = Agreement(
        tallies.plan.input_type,
        tallies.width,
        frozenset(tallies.flags),
        tallies.faults.found(),
        shapes_of(tallies.sums),
        shapes_of(tallies.group_sums),
        torch.float64 in [each.dtype for each in keys],
        sum([each.numel() for each in keys] + [int(counts.sum()) for counts in tallies.scores.histograms.values()]),
    )
    if ranks.size == 1:
        return ours
    settings = tallies.plan.settings
    digest = blake2b(repr(settings).encode(), digest_size=8).digest()
    digests, everyone = zip(*ranks.gather((digest, ours)), strict=True)
    if len(set(digests)) > 1:
        first, *others = ranks.gather(settings)
        if unlike := next(filter(None, (difference(first, other) for other in others)), None):
            raise ConfigError(f"The ranks differ in {unlike}. Give every rank the same config.")
    return reduce(Agreement.joined, everyone)


def _the_one(first: Any, second: Any, what: str, remedy: str) -> Any:
    if first and second and first != second:
        raise InputError(f"The ranks differ in {what} ({min(first, second)} against {max(first, second)}). {remedy}")
    return first or second
