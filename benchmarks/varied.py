"""Inputs unlike the headline's. No row may be slower than its peer."""

from functools import partial

import torch
import torchmetrics
from torchmetrics.classification import MultilabelCoverageError

import lightning_evalkit as ek
from benchmarks.contenders import COUNTS, one_class, one_read, whole_evaluation
from benchmarks.data import batched, binary, multiclass


def cases(device):
    def case(name, rows, size, **options):
        return whole_evaluation(name, batched(rows, size, device), 1, **options)

    yield case("binary 101, one batch", binary(101), 101)
    yield case("binary 10,007, batches of 7", binary(10_007), 7)
    sizes = torch.randint(20, 80, (1200,), generator=torch.manual_seed(0)).tolist()
    ragged = list(zip(*(values.to(device).split(sizes) for values in binary(sum(sizes))), strict=True))
    yield whole_evaluation("binary, 1,200 batches of 20 to 79", ragged, 1)
    probs, target = binary(64_000)
    yield case("binary 64,000, batches of 64, strided", (probs.repeat_interleave(2)[::2], target), 64)
    yield case("the same with ignore_index", (probs, target.where(probs.roll(1) < 0.8, -100)), 64, ignore_index=-100)
    for name, share in (("0.1%", 0.001), ("90%", 0.9)):
        yield case(f"binary 2,000,003, {name} positives", binary(2_000_003, share), 9973)
    probs, target = binary(2_000_003)
    yield case("heavy ties", ((probs * 10).floor() / 10 + 0.05, target), 9973)
    yield case("sorted", (probs.sort().values, target[probs.argsort()]), 9973)
    yield case("float64", (probs.double(), target), 9973)
    yield case("non-contiguous", (probs.repeat_interleave(2)[::2], target.repeat_interleave(2)[::2]), 9973)
    yield case("counts only", (probs, target), 9973, metrics=COUNTS)
    yield case("float16", (probs.half(), target), 9973, tolerance=5e-3)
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
    images = batched(multiclass(25_600, 1000, logits=True), 256, device)
    for name, kind, options in (
        ("accuracy", "Accuracy", {}),
        ("top-5 accuracy", "Accuracy", {"top_k": 5}),
        ("ECE", "CalibrationError", {}),
    ):
        options |= {"task": "multiclass", "num_classes": 1000}
        ours = partial(getattr(ek, kind), input_type="logits", **options)
        theirs = partial(getattr(torchmetrics, kind), validate_args=False, **options)
        yield one_class(f"{name}, 25,600 x 1,000 logits, batches of 256", images, ours, theirs)
    yield one_class(
        "coverage error, 20,000 x 50",
        batched(binary(20_000, 0.3, [50]), 256, device),
        partial(ek.MultilabelCoverageError, num_classes=50),
        partial(MultilabelCoverageError, 50, validate_args=False),
    )
    logits, target = (values.to(device).unflatten(0, (8, 512)) for values in multiclass(4096, 32_000, logits=True))
    for dtype in ("float32", "bfloat16"):
        shifted = [(logits.to(getattr(torch, dtype))[:, :-1], target[:, 1:])]
        yield one_read(f"tokens, {dtype} logits[:, :-1] of [8, 512, 32000], counts", shifted)
