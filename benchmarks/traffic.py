"""Bytes and collectives of one ``compute()`` on real gloo ranks, beside torchmetrics and our formula."""

import statistics
import time
from contextlib import ExitStack
from unittest.mock import patch

import torch
import torch.distributed as dist

import lightning_evalkit as ek
from benchmarks.contenders import torchmetrics_collection
from benchmarks.data import binary, multiclass
from lightning_evalkit.combine.ranks import SLOT
from lightning_evalkit.config.plan import SMALL_MATRIX
from tests.ranks import World


class Traffic(ExitStack):
    """Counts collectives, and the bytes that they deliver to this rank: the others' parts, or the reduced tensor."""

    calls = received = 0

    def __enter__(self):
        sizes = {
            "all_gather": lambda parts, ours: sum(part.nbytes for part in parts) - ours.nbytes,
            "all_reduce": lambda tensor: tensor.nbytes,
            "barrier": lambda: 0,
        }
        for name, size in sizes.items():
            self.enter_context(patch.object(dist, name, self._counting(getattr(dist, name), size)))
        return self

    def _counting(self, collective, size):
        def counted(*args, **kwargs):
            self.calls += 1
            self.received += size(*args[: size.__code__.co_argcount])
            return collective(*args, **kwargs)

        return counted


def predicted_bytes(ranks, classes, positives):
    """The formula in docs/distributed.md, for float32 scores that are all distinct and evenly spread."""
    counts = 4 if classes == 1 else classes**2 if classes <= SMALL_MATRIX else 4 * classes
    gathered = positives * (4 if classes == 1 else 8) * (ranks - 1) / ranks
    return SLOT * (ranks - 1) + 8 * (counts + 2) + gathered + 4 * (2 * positives + classes)


WORK = {
    "20,000 x 1,000": (lambda: multiclass(20_000, 1000), {"task": "multiclass", "num_classes": 1000}),
    "binary 1e7, 1% positives": (lambda: binary(10**7, share=0.01), {"task": "binary"}),
}


def _on_each_rank(rank, size, work):
    make, options = WORK[work]
    preds, target = make()
    positives = len(target) if preds.ndim == 2 else int(target.sum())
    preds, target = preds[rank::size].clone(), target[rank::size].clone()
    found = {"formula": predicted_bytes(size, options.get("num_classes", 1), positives)}
    peers = {"torchmetrics": lambda: torchmetrics_collection(**options)} if size == 2 else {}
    for name, build in {"ours": lambda: ek.Evaluator(**options), **peers}.items():
        seconds = []
        for _ in range(3):
            metric = build()
            metric.update(preds, target)
            dist.barrier()
            with Traffic() as traffic:
                start = time.perf_counter()
                values = metric.compute()
                seconds.append(time.perf_counter() - start)
        found[name] = traffic.calls, traffic.received, statistics.median(seconds), [v.item() for v in values.values()]
    return found


def cases(device):
    world = World()
    for work in WORK:
        for size in (2, 4, 8):
            found = world.run(size, _on_each_rank, size, work, seconds=500)[0]
            calls, received, seconds, values = found["ours"]
            row = {"work": work, "ranks": size, "collectives": calls, "bytes": f"{received:,}"}
            row |= {"formula": f"{found['formula']:,.0f}"}
            if "torchmetrics" in found:
                their_calls, theirs, their_seconds, their_values = found["torchmetrics"]
                torch.testing.assert_close(values, their_values, atol=1e-4, rtol=0)
                row["compute, ms"] = f"{1000 * seconds:.0f}"
                row["torchmetrics"] = f"{their_calls} collectives, {theirs:,} bytes, {1000 * their_seconds:,.0f} ms"
                row["ratio"] = f"{theirs / received:.0f}x fewer bytes, {their_seconds / seconds:.0f}x faster"
            yield row
