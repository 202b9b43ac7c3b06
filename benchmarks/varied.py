"""Inputs that nothing was tuned to. No row may be slower than its peer."""

import torch

from benchmarks.contenders import COUNTS, whole_evaluation
from benchmarks.data import batched, binary, multiclass


def cases(device):
    def case(name, rows, size, **options):
        return whole_evaluation(name, batched(rows, size, device), 1, large=False, **options)

    yield case("binary 101, one batch", binary(101), 101)
    yield case("binary 10,007, batches of 7", binary(10_007), 7)
    for name, share in (("0.1%", 0.001), ("90%", 0.9)):
        yield case(f"binary 2,000,003, {name} positives", binary(2_000_003, share), 9973)
    probs, target = binary(2_000_003)
    yield case("heavy ties", ((probs * 10).floor() / 10 + 0.05, target), 9973)
    yield case("sorted", (probs.sort().values, target[probs.argsort()]), 9973)
    yield case("float64", (probs.double(), target), 9973)
    yield case("non-contiguous", (probs.repeat_interleave(2)[::2], target.repeat_interleave(2)[::2]), 9973)
    three = {"task": "multiclass", "num_classes": 3}
    yield case("1,000,003 x 3", multiclass(1_000_003, 3, skill=1), 1009, **three)
    yield case("the same from logits", multiclass(1_000_003, 3, True, 1), 1009, logits=True, **three)
    yield case("10,000 x 10, batches of 32", multiclass(10_000, 10), 32, task="multiclass", num_classes=10)
    yield case("20,000 x 300, no skill", multiclass(20_000, 300, skill=0), 100, task="multiclass", num_classes=300)
    many = {"task": "multiclass", "num_classes": 20_000}
    # The peers average over absent classes too, so only the counts case has comparable values.
    yield case("2,000 x 20,000", multiclass(2000, 20_000), 100, tolerance=None, **many)
    labels = torch.arange(1_000_000) % 20_000
    guesses = labels.where(torch.rand(1_000_000) < 0.7, labels.flip(0))
    yield case("1e6 labels of 20,000 classes, counts", (guesses, labels), 100_000, metrics=COUNTS, **many)
    yield case("multilabel 5,000 x 2,000", binary(5000, 0.01, [2000]), 50, task="multilabel", num_classes=2000)
