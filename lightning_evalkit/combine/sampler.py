"""A sampler that shards an evaluation without repeating any sample."""

from collections.abc import Iterator, Sized
from typing import Any

from torch.utils.data import DistributedSampler

from lightning_evalkit.combine.ranks import Ranks


class EvalSampler(DistributedSampler[int]):
    """Deals the samples out to the ranks in turn, and never pads, so shards may differ in length by one.

    It looks up its rank when it is read, so it can be built before the process group is, or without one.
    It is a ``DistributedSampler`` so that Lightning leaves it in place.
    """

    shuffle = drop_last = False

    def __init__(self, dataset: Sized, process_group: Any = None) -> None:
        self.dataset: Any = dataset
        self.process_group = process_group

    @property
    def num_replicas(self) -> int:  # type: ignore[override]
        return Ranks.of(self.process_group).size

    @property
    def rank(self) -> int:  # type: ignore[override]
        return Ranks.of(self.process_group).rank

    def __iter__(self) -> Iterator[int]:
        return iter(self._indices())

    def __len__(self) -> int:
        return len(self._indices())

    def _indices(self) -> range:
        return range(self.rank, len(self.dataset), self.num_replicas)
