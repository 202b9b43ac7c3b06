"""Regression, retrieval and clustering."""

import torch
import torchmetrics
from sklearn import metrics as sk
from torchmetrics import retrieval

import lightning_evalkit as ek
from benchmarks.contenders import floor, one_class, streamed
from benchmarks.data import batched, binary
from benchmarks.harness import Case

REGRESSION = {"mae": "MeanAbsoluteError", "mse": "MeanSquaredError", "r2": "R2Score", "pearson": "PearsonCorrCoef"}


def cases(device):
    generator = torch.Generator().manual_seed(0)
    for name, rows, size, target in (
        ("64,000, batches of 64", 64_000, 64, 5),
        ("1e7, batches of 65,536", 10**7, 65_536, 1),
    ):
        truth = torch.randn(rows, generator=generator)
        batches = batched((truth + torch.randn(rows, generator=generator), truth), size, device)
        for metrics in (["mae", "mse"], list(REGRESSION)):
            yield _regression(f"{', '.join(metrics)}: {name}", batches, metrics, target)
    vectors = batched(torch.randn(2, 20_000, 128, generator=generator), 256, device)
    yield one_class("mse, 20,000 x 128", vectors, ek.MeanSquaredError, torchmetrics.MeanSquaredError)
    yield one_class("cosine, 20,000 x 128", vectors, ek.CosineSimilarity, lambda: torchmetrics.CosineSimilarity("mean"))
    for queries in (20, 10_000):
        yield _retrieval(queries, device)
    for rows, target in ((300, 1), (20_000, 4)):
        labels = torch.arange(rows) % 10
        points = torch.randn(rows, 128, generator=generator) + torch.randn(10, 128, generator=generator)[labels]
        yield from _clustering(points, labels, target, device)


def _regression(name, batches, metrics, target):
    def theirs():
        members = {f"{i}": getattr(torchmetrics, REGRESSION[metric])() for i, metric in enumerate(metrics)}
        return streamed(torchmetrics.MetricCollection(members).to(batches[0][0].device), batches)

    return Case(
        name,
        lambda: streamed(ek.Evaluator(task="regression", metrics=metrics), batches),
        {"torchmetrics": theirs},
        target,
        floor(batches, sorts=False),
        tolerance=1e-3,
    )


def _retrieval(queries, device):
    scores, relevant = (values.to(device) for values in binary(100 * queries))
    query = torch.arange(100 * queries, device=device) % queries

    def theirs():
        metrics = retrieval.RetrievalMAP(), retrieval.RetrievalMRR()
        for metric in metrics:
            metric.update(scores, relevant, query)
        return [metric.compute() for metric in metrics]

    return Case(
        f"MAP and MRR, {queries:,} queries of 100",
        lambda: list(ek.evaluate(scores, relevant, task="retrieval", group=query).values()),
        {"torchmetrics": theirs},
        1,
        floor([(scores, relevant)]),
    )


def _clustering(points, labels, target, device):
    on_device, size = (points.to(device), labels.to(device)), f"{len(points):,} x 128"
    for distance in ("euclidean", "cosine"):
        yield Case(
            f"silhouette, {distance}, {size}",
            lambda d=distance: ek.evaluate(
                *on_device, task="clustering", metrics=[{"metric": "silhouette", "distance": d}]
            )["silhouette"],
            {"scikit-learn": lambda d=distance: sk.silhouette_score(points, labels, metric=d)},
            target,
            floor([on_device], sorts=False),
        )
    yield Case(
        f"Calinski-Harabasz, {size}",
        lambda: ek.evaluate(*on_device, task="clustering", metrics=["calinski_harabasz"])["calinski_harabasz"],
        {"scikit-learn": lambda: sk.calinski_harabasz_score(points, labels)},
        1,
        floor([on_device], sorts=False),
    )
