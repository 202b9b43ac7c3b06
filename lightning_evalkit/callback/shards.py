"""Which of a rank's samples are its own, which are a sampler's padding, and where that cannot be told."""

from collections.abc import Sized
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any

from torch.utils.data import (
    BatchSampler,
    DataLoader,
    DistributedSampler,
    IterableDataset,
    default_collate,
    default_convert,
)

from lightning_evalkit.callback.frameworks import in_each
from lightning_evalkit.combine.ranks import Ranks
from lightning_evalkit.combine.sampler import EvalSampler

_WRAPPERS = (
    *in_each("trainer.connectors.data_connector", "DistributedSamplerWrapper"),
    *in_each("overrides.distributed", "UnrepeatedDistributedSamplerWrapper"),
)
_UNPADDED = (EvalSampler, *in_each("overrides.distributed", "UnrepeatedDistributedSampler"))
# A subclass with its own __iter__ may put its padding anywhere.
_KNOWN_ORDERS = {kind.__iter__ for kind in (DistributedSampler, *_WRAPPERS, *_UNPADDED)}

_MEND = "Return 'ids' from the step and set dedupe='ids', or give the loader sampler=EvalSampler(dataset)."
_UNSPLIT = (
    "cannot tell whether each rank has its own samples or all of them. If each has its own, once, pass "
    "split='sharded'; if each has all, split='replicated'; otherwise return 'ids' from the step and set dedupe='ids'."
)
MISSHAPEN = (
    "the first dimension of the step's output is not the batch's samples, so the samples that DistributedSampler "
    f"repeats were counted twice. Return the output before it is flattened or filtered. Or: {_MEND}"
)


@dataclass
class Shard:
    """One rank's pass over one loader. ``notes`` say what may be off; the ranks pool them at the end."""

    notes: list[str] = field(default_factory=list)
    real: int | None = None  # how many of this rank's samples come before its padding; None keeps them all
    drawn: int = 0  # with the padding
    batch_size: int = 1
    skipped: bool = False
    wrapped: Any = None
    batches: int = 0

    def kept(self, samples: int) -> int:
        """How many of the next batch's leading samples count."""
        start, self.batches = self.batches * self.batch_size, self.batches + 1
        if self.real is not None and samples != min(self.batch_size, self.drawn - start):
            self.notes.append(MISSHAPEN)
            self.real = None
        return 0 if self.skipped else samples if self.real is None else min(samples, self.real - start)

    def order(self) -> bytes | None:
        """A digest of what a wrapped sampler drew. Ranks that drew differently have repeated and lost samples."""
        if self.wrapped is None:
            return None
        return blake2b(repr([self.wrapped[index] for index in range(len(self.wrapped))]).encode()).digest()


def shard_of(loader: Any, ranks: Ranks, split: str, dedupes: bool, draws_own_batches: bool) -> Shard:
    shard = Shard()
    sampler = _sampler_of(loader, shard)
    if ranks.size == 1:
        return shard
    known = type(sampler).__iter__ in _KNOWN_ORDERS if sampler is not None else False
    if not known or sampler.num_replicas != ranks.size:
        shard.skipped = split == "replicated" and ranks.rank > 0
        if split == "auto" and not dedupes:
            custom = isinstance(sampler, DistributedSampler) or (_has_indices(loader) and sampler is None)
            shard.notes.append(
                f"cannot tell which samples its sampler or batch sampler repeats or leaves out. {_MEND}"
                if custom
                else _UNSPLIT
            )
        return shard

    total = len(sampler.dataset)
    shard.wrapped = sampler.dataset if isinstance(sampler, _WRAPPERS) else None
    if sampler.drop_last and total % ranks.size:
        shard.notes.append(f"its sampler's drop_last loses {total % ranks.size} samples. Set drop_last=False.")
    elif total % ranks.size and not isinstance(sampler, _UNPADDED) and not dedupes:
        if draws_own_batches or (loader.num_workers and not getattr(loader, "in_order", True)):
            cause = "the step takes dataloader_iter" if draws_own_batches else "in_order is False"
            shard.notes.append(f"{cause}, so the samples that DistributedSampler repeats were counted twice. {_MEND}")
            return shard
        shard.real, shard.drawn = len(range(sampler.rank, total, ranks.size)), len(sampler)
        shares_last_batch = (shard.drawn - 1) % shard.batch_size
        if loader.collate_fn not in (default_collate, default_convert) and shares_last_batch and split == "auto":
            shard.notes.append(
                "the last sample of some ranks is padding and was removed, which is right only if your collate_fn "
                f"keeps the samples in order. If it does, pass split='sharded'. If not: {_MEND}"
            )
    return shard


def _has_indices(loader: Any) -> bool:
    return isinstance(loader, DataLoader) and not isinstance(loader.dataset, IterableDataset)


def _sampler_of(loader: Any, shard: Shard) -> Any:
    """The sampler whose order the batches follow, if there is one."""
    batches = getattr(loader, "batch_sampler", None)
    if not _has_indices(loader):
        if isinstance(loader, DataLoader) and loader.drop_last:
            shard.notes.append("drop_last loses any incomplete batch. Set drop_last=False.")
        return None
    if batches is None:
        return loader.sampler
    if type(batches).__iter__ is not BatchSampler.__iter__:
        return None
    shard.batch_size = batches.batch_size
    if batches.drop_last and len(batches.sampler) % batches.batch_size:
        shard.notes.append("drop_last loses the samples of the last batch. Set drop_last=False to count them.")
    return batches.sampler


def length_of(loader: Any) -> int | None:
    return len(loader) if _has_indices(loader) and isinstance(loader.sampler, Sized) else None


def combined_shard(shards: list[Shard], lengths: set[int | None], mode: str, dedupes: bool) -> Shard:
    """Loaders that give one batch together. Which rows came from which is unknown, so nothing is removed."""
    notes = [note for shard in shards for note in shard.notes]
    if len(lengths) > 1 and mode == "min_size":
        notes.append("the min_size mode loses the longer loaders' last samples. Use the sequential mode.")
    cycles = len(lengths) > 1 and mode == "max_size_cycle"
    if not dedupes and (cycles or any(shard.real is not None for shard in shards)):
        notes.append(
            "its loaders are combined, so samples that they repeat were counted twice. "
            "Use the sequential mode, or return 'ids' from the step and set dedupe='ids'."
        )
    return Shard(notes, skipped=all(shard.skipped for shard in shards))
