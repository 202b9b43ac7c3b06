"""The ten functions against scikit-learn's, on a million rows and on a hundred."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from scipy.special import expit, softmax
from sklearn import metrics

from benchmarks.harness import Case
from lightning_evalkit import sklearn as ours

CLASSES = 10


def _calls(rows: int) -> Iterator[tuple[str, str, tuple, dict]]:
    random = np.random.default_rng(0)
    truth, labels = random.integers(0, 2, rows), random.permutation(rows) % CLASSES
    logits = random.normal(size=rows) + 2 * truth - 1
    probs, guess = expit(logits), (logits > 0).astype(np.int64)
    table = softmax(random.normal(size=(rows, CLASSES)) + 2 * np.eye(CLASSES)[labels], 1)
    many = (labels, table.argmax(1))
    for name in ("accuracy_score", "confusion_matrix", "precision_score", "recall_score", "f1_score"):
        yield name, "binary", (truth, guess), {}
    yield "classification_report", f"{CLASSES} classes", many, {}
    for name in ("roc_auc_score", "average_precision_score", "roc_curve"):
        yield name, "float64 probabilities", (truth, probs), {}
        yield name, "float32 logits", (truth, logits.astype(np.float32)), {}
    yield "auc", "float64", (np.sort(probs), probs), {}
    yield "confusion_matrix", f"{CLASSES} classes", many, {}
    yield "f1_score", f"{CLASSES} classes", many, {"average": "macro"}
    yield "roc_auc_score", f"{CLASSES} classes", (labels, table), {"multi_class": "ovr"}
    weighted = {"sample_weight": random.random(rows)}
    yield "f1_score", "weighted", (truth, guess), weighted
    for name in ("roc_auc_score", "roc_curve"):
        yield name, "weighted", (truth, probs), weighted


def _run(module: object, name: str, data: tuple, options: dict) -> object:
    value = getattr(module, name)(*data, **options)
    return list(value.encode()) if isinstance(value, str) else value  # the harness compares numbers


def cases(device: torch.device) -> Iterator[Case]:
    for rows in (1_000_000, 100):
        for name, kind, data, options in _calls(rows):
            given = data if device.type == "cpu" else tuple(torch.from_numpy(part).to(device) for part in data)
            yield Case(
                f"{name}, {kind}, {rows:,} rows",
                partial(_run, ours, name, given, options),
                {"scikit-learn": partial(_run, metrics, name, data, options)},
                target=1 if rows == 100 or name == "auc" else 10,
                tolerance=1e-9,
            )
