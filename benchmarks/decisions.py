"""Curves, thresholds, intervals, groups, reports and plots, each on a small and a large input."""

import io
import subprocess
import sys
from functools import partial

import torch
from sklearn import metrics as sk
from torch.utils.data import DistributedSampler
from torchmetrics import classification
from torchmetrics.functional import classification as tm
from torchmetrics.retrieval import RetrievalAUROC

import lightning_evalkit as ek
from benchmarks.contenders import floor, one_class
from benchmarks.data import batched, binary, multiclass
from benchmarks.harness import Case


def cases(device):
    for name, rows in (("1,000", 1000), ("1e6", 10**6)):
        yield from _on_rows(name, *(values.to(device) for values in binary(rows)))
    yield from _small_classes(batched(binary(1000), 1000, device))
    probs, target = binary(10**5)

    def rapidstats():
        from rapidstats import Bootstrap

        lower, _, upper = Bootstrap(seed=0).average_precision(target.bool().numpy(), probs.numpy())
        return lower, upper

    yield Case(
        "1,000 bootstraps of AP, 1e5",
        lambda: ek.evaluate(probs, target, metrics=["ap"]).interval("ap")[:2],
        {"rapidstats": rapidstats},
        target=50,
        tolerance=3e-3,
    )
    yield Case("compare, four metrics, 1e5", lambda: ek.compare(probs, probs.roll(1) * 0.2 + 0.8 * probs, target))
    probs, target = binary(10**7)
    yield Case(
        "AUROC and its DeLong interval, 1e7",
        lambda: ek.evaluate(probs, target, metrics=["auroc"]).interval("auroc"),
        {"AUROC alone": lambda: ek.evaluate(probs, target, metrics=["auroc"])},
        target=0.67,
        floor=floor([(probs, target)]),
        tolerance=None,
    )
    for classes in (10, 1000):
        options = {"task": "multiclass", "num_classes": classes, "metrics": ["f1", "auroc", "ece", "confusion_matrix"]}
        result = ek.evaluate(*multiclass(50 * classes, classes), **options)
        yield Case(f"report, {classes} classes", result.report)
        yield Case(f"report with intervals, {classes} classes", lambda result=result: result.report(intervals=True))
        for kind in ("confusion", "roc"):
            yield Case(
                f"{kind} plot to PNG, {classes} classes", lambda r=result, k=kind: r.plot(k).savefig(io.BytesIO())
            )
    for name, size in (("1,000", 1000), ("1e6", 10**6)):
        theirs = DistributedSampler(range(size), 1, 0, shuffle=False)
        yield Case(
            f"EvalSampler, {name}",
            lambda size=size: sum(ek.EvalSampler(range(size))),
            {"DistributedSampler": lambda theirs=theirs: sum(theirs)},
        )
    yield Case(
        "import", _importing("lightning_evalkit"), {"torchmetrics alone": _importing("torchmetrics")}, tolerance=None
    )


def _small_classes(batch):
    """The one-call cases above race bare functions. These race the classes that hold the same metrics."""

    def peer(kind, **options):
        return partial(getattr(classification, kind), task="binary", validate_args=False, **options)

    yield one_class("ROC class, 1,000", batch, ek.ROC, peer("ROC"), tolerance=None)
    yield one_class("EER class, 1,000", batch, ek.EER, peer("EER"), tolerance=5e-3)
    yield one_class("ECE class, 1,000", batch, ek.CalibrationError, peer("CalibrationError"))
    binned = partial(ek.AUROC, bins=4096)
    yield one_class("binned AUROC class, 1,000", batch, binned, peer("AUROC", thresholds=200), tolerance=2e-3)


def _importing(module):
    return lambda: subprocess.run([sys.executable, "-c", f"import {module}"], check=True)


def _on_rows(size, probs, target):
    def value(metric, **options):
        return lambda: next(iter(ek.evaluate(probs, target, metrics=[metric], **options).values()))

    def peer(function, *args, pick=lambda found: found):
        return {"torchmetrics": lambda: pick(function(probs, target, *args, validate_args=False))}

    sort, read = floor([(probs, target)]), floor([(probs, target)], sorts=False)
    yield Case(
        f"ROC curve, {size}",
        lambda: ek.evaluate(probs, target, metrics=["auroc"]).roc(),
        peer(tm.binary_roc),
        1,
        sort,
        tolerance=None,
    )
    fixed = peer(tm.binary_specificity_at_sensitivity, 0.95, pick=lambda found: found[0])
    yield Case(f"threshold rule, {size}", value("specificity", threshold={"recall": 0.95}), fixed, 1, sort)
    yield Case(f"EER, {size}", value("eer"), peer(tm.binary_eer), 1, sort, tolerance=5e-3)
    yield Case(f"ECE, {size}", value("ece"), peer(tm.binary_calibration_error), 1, read, tolerance=1e-3)
    yield Case(
        f"log loss, {size}",
        value("log_loss"),
        {"scikit-learn": lambda: sk.log_loss(target.cpu(), probs.cpu())},
        1,
        read,
    )
    yield Case(
        f"AUROC in 4,096 bins, {size}",
        value("auroc", bins=4096),
        peer(tm.binary_auroc, None, 200),
        1,
        read,
        tolerance=2e-3,
    )
    yield Case(
        f"worst 20 mistakes, {size}",
        lambda: ek.evaluate(probs, target, metrics=["f1"], keep_mistakes=20).mistakes(),
        floor=read,
    )
    ids = torch.arange(len(target), device=target.device)
    yield Case(f"dedupe by ids, {size}", value("auroc", dedupe="ids", ids=ids), floor=sort)
    user = ids % (len(ids) // 10)
    yield Case(
        f"AUROC for each user of 10 rows, {size}",
        lambda: ek.evaluate(probs, target, metrics=["auroc"], group=user).groups.table()["auroc"].nanmean(),
        {"torchmetrics": lambda: RetrievalAUROC("skip")(probs, target, user)} if len(ids) < 10**5 else {},
        floor=sort,
        tolerance=None,
    )
