"""Construct, update and compute precision, recall, F1 and AUROC, in each library at its fastest settings."""

import torch
import torchmetrics

import lightning_evalkit as ek
from benchmarks.harness import Case

NAMES = {"precision": "Precision", "recall": "Recall", "f1": "F1Score", "auroc": "AUROC"}
ALL, COUNTS = tuple(NAMES), tuple(NAMES)[:3]
LARGE = 10**6  # cells


def torchmetrics_collection(task, num_classes=None, metrics=ALL, **options):
    if task != "binary":
        options |= {"num_classes" if task == "multiclass" else "num_labels": num_classes, "average": "macro"}
    members = {
        f"{i}": getattr(torchmetrics, NAMES[name])(task=task, validate_args=False, **options)
        for i, name in enumerate(metrics)
    }
    return torchmetrics.MetricCollection(members)


def streamed(metric, batches, call="update"):
    step = getattr(metric, call)
    for batch in batches:
        step(*batch)
    return list(metric.compute().values())


def torcheval(batches, task, num_classes=None, metrics=ALL, logits=False):
    from torcheval import metrics as library

    options = {"device": batches[0][0].device} | (
        {"num_classes": num_classes, "average": "macro"} if num_classes else {}
    )
    members = [getattr(library, task.capitalize() + NAMES[name])(**options) for name in metrics]
    for preds, target in batches:
        preds = preds.softmax(1) if logits else preds
        for member in members:
            member.update(preds, target)
    return [member.compute() for member in members]


def floor(batches, sorts=True):
    """For a large input: one read of it, and a bare sort of each class's scores where ranking needs one."""
    if sum(preds.numel() for preds, _ in batches) < LARGE:
        return None
    columns = torch.cat([preds for preds, _ in batches]).movedim(0, -1).contiguous() if sorts else None

    def run():
        for batch in batches:
            for values in batch:
                values.amax()
        if sorts:
            columns.sort() if columns.is_cuda else columns.numpy().copy().sort()

    return run


def whole_evaluation(name, batches, target=None, task="binary", metrics=ALL, logits=False, tolerance=1e-4, **options):
    device = batches[0][0].device
    ours = {"input_type": "logits"} if logits else {}
    peers = {
        "torchmetrics": lambda: streamed(torchmetrics_collection(task, metrics=metrics, **options).to(device), batches)
    }
    # torcheval has neither multilabel F1 nor ignore_index, and it fails on absent classes.
    if task != "multilabel" and "ignore_index" not in options and tolerance is not None:
        peers["torcheval"] = lambda: torcheval(batches, task, metrics=metrics, logits=logits, **options)
    sorts = "auroc" in metrics and batches[0][0].element_size() > 2
    return Case(
        name,
        lambda: streamed(ek.Evaluator(task=task, metrics=metrics, **ours, **options), batches),
        peers,
        target,
        floor(batches, sorts),
        tolerance,
    )


def one_class(name, batches, ours, theirs, tolerance=1e-3):
    """One of our classes beside torchmetrics' own. Both arguments construct one."""

    def run(construct):
        metric = construct().to(batches[0][0].device) if batches[0][0].is_cuda else construct()
        for batch in batches:
            metric.update(*batch)
        return metric.compute()

    return Case(
        name, lambda: run(ours), {"torchmetrics": lambda: run(theirs)}, 1, floor(batches, sorts=False), tolerance
    )


def one_read(name, batches, target=None):
    """Count metrics of token logits, beside reading them once."""
    options = {"task": "multiclass", "num_classes": batches[0][0].shape[-1], "metrics": COUNTS}
    peers = {"one read": floor(batches, sorts=False)}
    return Case(name, lambda: streamed(ek.Evaluator(**options), batches), peers, target, tolerance=None)
