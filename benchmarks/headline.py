"""Whole evaluations, beside the fastest peers."""

import logging

import numpy as np
import torch
import torchmetrics

import lightning_evalkit as ek
from benchmarks.contenders import COUNTS, NAMES, floor, one_read, streamed, torchmetrics_collection, whole_evaluation
from benchmarks.data import batched, binary, multiclass
from benchmarks.harness import Case

THOUSAND = {"task": "multiclass", "num_classes": 1000}


def cases(device):
    def target(on_cpu):
        return on_cpu if device.type == "cpu" else 10

    for size in (32, 64):
        yield whole_evaluation(f"binary 64,000, batches of {size}", batched(binary(64_000), size, device), target(15))
    probs, labels = binary(10**7)
    yield whole_evaluation("binary 1e7, batches of 65,536", batched((probs, labels), 65_536, device), target(15))
    # The peers round their own sums to bfloat16, and torchmetrics cuts above 0.5 where we cut at it.
    halves = batched((probs.bfloat16(), labels), 65_536, device)
    yield whole_evaluation("the same in bfloat16", halves, target(40), tolerance=5e-3)
    for name, logits, times in (("probabilities", False, 20), ("logits", True, 10)):
        batches = batched(multiclass(50_000, 1000, logits), 256, device)
        yield whole_evaluation(
            f"50,000 x 1,000 {name}, batches of 256", batches, target(times), logits=logits, **THOUSAND
        )
    batches = batched(binary(200_000, 0.1, [50]), 1024, device)
    yield whole_evaluation(
        "multilabel 200,000 x 50, batches of 1,024", batches, target(12), "multilabel", num_classes=50
    )
    yield _segmentation(device)
    yield _tokens(device)
    yield from _one_call(probs, labels) if device.type == "cpu" else [_hundred_million(device)]
    yield from _collections(batched(binary(64_000), 64, device))
    yield _callback(device)


def _segmentation(device):
    generator = torch.Generator().manual_seed(0)
    target = torch.randint(20, (8, 256, 256), generator=generator)
    batch = (
        torch.rand(8, 19, 256, 256, generator=generator).to(device),
        target.masked_fill(target == 19, 255).to(device),
    )
    name = "segmentation, 10 x [8, 19, 256, 256], counts"
    return whole_evaluation(name, [batch] * 10, 10, "multiclass", COUNTS, num_classes=19, ignore_index=255)


def _tokens(device):
    logits, target = multiclass(4096, 32_000, logits=True)
    batches = [(logits.view(8, 512, -1).to(device), target.view(8, 512).to(device))] * 2
    return one_read("tokens, 2 x [8, 512, 32000], counts", batches, target=0.5)


def _one_call(probs, labels):
    for name, weights, target in (("", None, 5), (", weighted", torch.rand(len(probs)), 2)):
        p, y, w = probs.numpy(), labels.bool().numpy(), None if weights is None else weights.numpy()

        def scors(p=p, y=y, w=w):
            import scors

            return [f(y.view(np.uint8), p, weights=w) for f in (scors.roc_auc, scors.average_precision)]

        def rapidstats(p=p, y=y, w=w):
            from rapidstats import metrics

            return [f(y, p, sample_weight=w) for f in (metrics.roc_auc, metrics.average_precision)]

        yield Case(
            f"one-call AUROC and AP, 1e7{name}",
            lambda p=p, y=y, w=w: list(ek.evaluate(p, y, metrics=["auroc", "ap"], sample_weight=w).values()),
            {"scors": scors, "rapidstats": rapidstats},
            target,
            floor([(probs, labels)]),
        )


def _hundred_million(device):
    rows = [values.to(device) for values in binary(10**8)]
    return Case(
        "AUROC, 1e8 float32 (the aim on an H100: 50 ms)", lambda: ek.evaluate(*rows, metrics=["auroc"])["auroc"]
    )


def _collections(batches):
    device = batches[0][0].device

    def ours():
        return torchmetrics.MetricCollection({f"{i}": getattr(ek, name)() for i, name in enumerate(NAMES.values())})

    for call in ("update", "forward"):
        yield Case(
            f"four classes in a MetricCollection, {call}",
            lambda call=call: streamed(ours(), batches, call),
            {"torchmetrics": lambda call=call: streamed(torchmetrics_collection("binary").to(device), batches, call)},
            target=4,
        )


def _callback(device):
    import pytorch_lightning as pl

    logging.disable(logging.WARNING)
    batches = torch.utils.data.DataLoader(batched(binary(128_000), 64, device), None, collate_fn=tuple)

    class Returns(pl.LightningModule):
        def validation_step(self, batch):
            return {"preds": batch[0], "target": batch[1]}

    class Logs(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.metrics = torchmetrics_collection("binary")

        def validation_step(self, batch):
            self.metrics.update(*batch)
            self.log_dict(self.metrics)

    def validate(module, *callbacks):
        quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
        trainer = pl.Trainer(accelerator=device.type, devices=1, callbacks=list(callbacks), **quiet)
        return list(trainer.validate(module, batches, verbose=False)[0].values())

    return Case(
        "time added to Trainer.validate, 2,000 batches of 64",
        lambda: validate(Returns(), ek.EvalCallback()),
        {"torchmetrics": lambda: validate(Logs())},
        target=10,
        baseline=lambda: validate(Returns()),
    )
