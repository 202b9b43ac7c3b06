"""Seeded comparisons with scikit-learn, and with torchmetrics for what scikit-learn lacks."""

import numpy as np
import pytest
import torch
from scipy.special import expit, softmax
from torchmetrics.functional import classification as tm

import lightning_evalkit as ek
from tests import scikit as sk

pytestmark = pytest.mark.filterwarnings("ignore")
SEEDS = range(12)
RATIOS = {
    "precision": sk.precision_score,
    "recall": sk.recall_score,
    "f1": sk.f1_score,
    "fbeta": lambda *data, **options: sk.fbeta_score(*data, beta=0.5, **options),
    "jaccard": sk.jaccard_score,
}


def close(ours, reference):
    np.testing.assert_allclose(ours, reference, rtol=1e-11, atol=1e-12)


def weights_for(rng, count):
    return rng.random(count) + 0.01 if rng.random() < 0.5 else None


def value(preds, target, metric, **options):
    return next(iter(ek.evaluate(preds, target, metrics=[metric], **options).values()))


def check_ratios(preds, target, guess, averages, weights, reference, **options):
    for average in averages:
        for zero_division in (0, 1, np.nan):
            names = ["precision", "recall", "f1", {"metric": "fbeta", "beta": 0.5}, "jaccard"]
            result = ek.evaluate(
                preds,
                target,
                metrics=names,
                average=average,
                zero_division=zero_division,
                sample_weight=weights,
                **options,
            )
            for name, function in RATIOS.items():
                if name != "jaccard" or zero_division in (0, 1):
                    keywords = {"average": average, "zero_division": zero_division, "sample_weight": weights}
                    close(result[name], function(target, guess, **keywords, **reference))


@pytest.mark.parametrize("seed", SEEDS)
def test_binary(seed, route):
    rng = np.random.default_rng(seed)
    count, positive = rng.integers(4, 200), seed % 2
    target = np.append(rng.random(count - 2) < rng.random(), [0, 1]).astype(int)
    probs = (
        expit(rng.normal(size=count) + target).round(rng.integers(1, 4)).astype([np.float32, np.float64][seed % 3 > 0])
    )
    weights, guess = weights_for(rng, count), (probs >= 0.5).astype(int)
    check_ratios(probs, target, guess, ["binary"], weights, {"pos_label": positive}, pos_label=positive)
    if route == "host":
        check_ratios(probs, target, guess, ["macro", "micro", "weighted", None], weights, {})

    score = probs.astype(float) * (2 * positive - 1)  # scikit-learn 1.10 sums float32 scores' precision in float32
    tn, fp, fn, tp = sk.confusion_matrix(target == positive, guess == positive, sample_weight=weights).ravel()
    expected = {
        "accuracy": sk.accuracy_score(target, guess, sample_weight=weights),
        "balanced_accuracy": sk.balanced_accuracy_score(target, guess, sample_weight=weights),
        "mcc": sk.matthews_corrcoef(target, guess, sample_weight=weights),
        "kappa": sk.cohen_kappa_score(target, guess, sample_weight=weights),
        "specificity": tn / (tn + fp),
        "fpr": fp / (tn + fp),
        "fnr": fn / (tp + fn),
        "npv": tn / (tn + fn) if tn + fn else 0,
        "positive_rate": (tp + fp) / (tp + fp + fn + tn),
        "auroc": sk.roc_auc_score(target, probs, sample_weight=weights),
        "ap": sk.average_precision_score(target == positive, score, sample_weight=weights),
        "brier": np.average((probs.astype(float) - target) ** 2, weights=weights),
    }
    partial = {"metric": "auroc", "max_fpr": 0.3, "name": "partial"}
    result = ek.evaluate(probs, target, metrics=[*expected, partial], pos_label=positive, sample_weight=weights)
    expected["partial"] = sk.roc_auc_score(target == positive, score, sample_weight=weights, max_fpr=0.3)
    for name, reference in expected.items():
        close(result[name], reference)
    close(result.confusion.matrix, sk.confusion_matrix(target, guess, sample_weight=weights))
    fpr, tpr, _ = result.roc()
    close(sk.auc(fpr, tpr), expected["auroc"])
    precision, recall, _ = result.pr()
    close((recall.diff() * precision[1:]).sum(), expected["ap"])
    both = [
        sk.average_precision_score(target == c, probs.astype(float) * (2 * c - 1), sample_weight=weights)
        for c in (0, 1)
    ]
    close(value(probs, target, "ap", average="none", pos_label=positive, sample_weight=weights), both)


@pytest.mark.parametrize("seed", SEEDS)
def test_multiclass_counts_with_absent_classes(seed, route):
    rng = np.random.default_rng(seed)
    classes, count = [3, 8, 300][seed % 3], rng.integers(3, 60)
    target, guess = rng.integers(classes, size=(2, count))
    guess = np.where(rng.random(count) < 0.5, target, guess)
    weights, options = weights_for(rng, count), {"task": "multiclass", "num_classes": classes}
    if route == "host":
        check_ratios(guess, target, guess, ["macro", "micro", "weighted"], weights, {}, **options)
        check_ratios(
            guess, target, guess, ["macro", "micro"], weights, {"labels": [0, 2]}, average_over=[0, 2], **options
        )
    check_ratios(guess, target, guess, [None], weights, {"labels": range(classes)}, **options)
    expected = {
        "accuracy": sk.accuracy_score,
        "balanced_accuracy": sk.balanced_accuracy_score,
        "hamming_distance": sk.hamming_loss,
        "mcc": sk.matthews_corrcoef,
        "kappa": sk.cohen_kappa_score,
    }
    result = ek.evaluate(guess, target, metrics=list(expected), sample_weight=weights, **options)
    for name, function in expected.items():
        close(result[name], function(target, guess, sample_weight=weights))
    cells = sk.multilabel_confusion_matrix(target, guess, sample_weight=weights, labels=range(classes)).reshape(-1, 4)
    close(torch.stack([getattr(result.confusion, name) for name in ("tn", "fp", "fn", "tp")], 1), cells)
    for normalize in ("true", "pred", "all"):
        matrix = sk.confusion_matrix(target, guess, sample_weight=weights, labels=range(classes), normalize=normalize)
        entry = {"metric": "confusion_matrix", "normalize": normalize}
        close(value(guess, target, entry, sample_weight=weights, **options), matrix)
    for kind in ("linear", "quadratic"):
        kappa = sk.cohen_kappa_score(target, guess, labels=range(classes), weights=kind, sample_weight=weights)
        close(value(guess, target, {"metric": "kappa", "weights": kind}, sample_weight=weights, **options), kappa)


@pytest.mark.parametrize("seed", SEEDS)
def test_multiclass_scores(seed, route):
    rng = np.random.default_rng(seed)
    classes, count = rng.integers(3, 9), rng.integers(20, 120)
    target = np.append(rng.integers(classes, size=count - classes), range(classes))
    logits = rng.normal(size=(count, classes)) + np.eye(classes)[target]
    probs, weights, holds = softmax(logits, 1), weights_for(rng, count), np.eye(classes)[target]
    options = {"task": "multiclass", "num_classes": int(classes), "sample_weight": weights}
    for preds, kind, ranked in ((logits, "logits", probs), (probs.round(1), "probs", probs.round(1))):
        for average in ("macro", "micro", "weighted", None):
            result = ek.evaluate(preds, target, metrics=["auroc", "ap"], average=average, input_type=kind, **options)
            close(result["auroc"], sk.roc_auc_score(holds, ranked, average=average, sample_weight=weights))
            close(result["ap"], sk.average_precision_score(holds, ranked, average=average, sample_weight=weights))
    for preds, kind in ((logits, "logits"), (probs, "probs")):
        metrics = ["log_loss", "brier", "hinge", "f1", {"metric": "accuracy", "top_k": 2}]
        result = ek.evaluate(preds, target, metrics=metrics, input_type=kind, **options)
        close(result["log_loss"], sk.log_loss(target, probs, sample_weight=weights))
        close(result["brier"], np.average(((probs - holds) ** 2).sum(1), weights=weights))
        close(result["hinge"], sk.hinge_loss(target, preds, sample_weight=weights))
        close(result["f1"], sk.f1_score(target, probs.argmax(1), average="macro", sample_weight=weights))
        close(result["accuracy"], sk.top_k_accuracy_score(target, probs, k=2, sample_weight=weights))
    options["sample_weight"] = None
    one_vs_one = value(probs, target, {"metric": "auroc", "multi_class": "ovo"}, **options)
    close(one_vs_one, sk.roc_auc_score(target, probs, multi_class="ovo"))
    ece = tm.multiclass_calibration_error(torch.tensor(probs), torch.tensor(target), int(classes))
    assert value(logits, target, "ece", input_type="logits", **options) == pytest.approx(ece.item(), abs=1e-6)


@pytest.mark.parametrize("seed", SEEDS)
def test_multilabel(seed, route):
    rng = np.random.default_rng(seed)
    labels, count = int(rng.integers(3, 7)), rng.integers(10, 80)
    target = (rng.random((count, labels)) < 0.3).astype(int)
    probs, weights = expit(rng.normal(size=target.shape) + target).round(1), weights_for(rng, count)
    cuts, options = rng.integers(3, 8, labels) / 10, {"task": "multilabel", "num_classes": labels}
    guess = (probs >= cuts).astype(int)
    averages = ["macro", "micro", "weighted", "samples", None] if route == "host" else ["samples"]
    check_ratios(probs, target, guess, averages, weights, {}, threshold=cuts, **options)
    expected = {
        "accuracy": sk.accuracy_score(target, guess, sample_weight=weights),
        "hamming_accuracy": 1 - sk.hamming_loss(target, guess, sample_weight=weights),
        "coverage_error": sk.coverage_error(target, probs, sample_weight=weights),
        "lrap": sk.label_ranking_average_precision_score(target, probs, sample_weight=weights),
        "ranking_loss": sk.label_ranking_loss(target, probs, sample_weight=weights),
        "mcc": np.mean(
            [sk.matthews_corrcoef(t, g, sample_weight=weights) for t, g in zip(target.T, guess.T, strict=True)]
        ),
        "brier": np.average(((probs - target) ** 2).mean(1), weights=weights),
    }
    result = ek.evaluate(probs, target, metrics=list(expected), threshold=cuts, sample_weight=weights, **options)
    for name, reference in expected.items():
        close(result[name], reference)
    close(result.confusion.matrix, sk.multilabel_confusion_matrix(target, guess, sample_weight=weights))

    target[:, 0] = 1 - target[:, 1]  # every row and column now has both sides
    target[0], target[1] = np.arange(labels) % 2, 1 - np.arange(labels) % 2
    for average in ("macro", "micro", "weighted", "samples", None):
        result = ek.evaluate(probs, target, metrics=["auroc", "ap"], average=average, sample_weight=weights, **options)
        close(result["auroc"], sk.roc_auc_score(target, probs, average=average, sample_weight=weights))
        close(result["ap"], sk.average_precision_score(target, probs, average=average, sample_weight=weights))


def test_multilabel_cells_have_their_own_masks_and_weights(route):
    rng = np.random.default_rng(0)
    target, probs, weights = rng.integers(-1, 2, (80, 3)), rng.random((80, 3)), rng.random((80, 3))
    result = ek.evaluate(
        probs,
        target,
        task="multilabel",
        num_classes=3,
        ignore_index=-1,
        sample_weight=weights,
        metrics=["f1", "auroc", "log_loss"],
    )
    for label, known in enumerate((target >= 0).T):
        t, p, w = target[known, label], probs[known, label], weights[known, label]
        close(result.per_class["f1"][label], sk.f1_score(t, p >= 0.5, sample_weight=w))
        close(result.per_class["auroc"][label], sk.roc_auc_score(t, p, sample_weight=w))
        close(result.per_class["log_loss"][label], sk.log_loss(t, p, sample_weight=w))
    assert result.count == (target >= 0).any(1).sum()


@pytest.mark.parametrize("seed", range(4))
def test_binary_metrics_that_torchmetrics_defines(seed):
    generator = torch.manual_seed(seed)
    target, group = torch.randint(2, (2, 3000), generator=generator)
    logits = torch.randn(3000, generator=generator, dtype=torch.float64) + 2 * target - 1 + group / 2
    probs = logits.sigmoid()
    at = {"metric": "specificity", "at": {"sensitivity": 0.9}}, {"metric": "sensitivity", "at": {"specificity": 0.9}}
    metrics = ["ece", "log_auc", "hinge", "hamming_distance", "demographic_parity", "equal_opportunity", *at]
    result = ek.evaluate(probs, target, metrics=[*metrics, {"metric": "recall", "at": {"precision": 0.9}}], group=group)
    expected = {
        "ece": tm.binary_calibration_error(probs, target),
        "hinge": tm.binary_hinge_loss(probs, target),
        "hamming_distance": tm.binary_hamming_distance(probs, target),
        "specificity": tm.binary_specificity_at_sensitivity(probs, target, 0.9)[0],
        "sensitivity": tm.binary_sensitivity_at_specificity(probs, target, 0.9)[0],
        "recall": tm.binary_recall_at_fixed_precision(probs, target, 0.9)[0],
        **dict(zip(metrics[4:6], tm.binary_fairness(probs, target, group).values(), strict=True)),
    }
    for name, reference in expected.items():
        assert result[name] == pytest.approx(reference.item(), abs=1e-6), name
    fpr, tpr, _ = sk.roc_curve(target, probs)
    grid = np.logspace(-3, -1, 200_001)
    assert result["log_auc"] == pytest.approx(np.interp(grid, fpr, tpr).mean(), abs=1e-4)
    close(value(logits, target, "log_loss", input_type="logits"), sk.log_loss(target, probs))
    close(value(logits, target, "hinge", input_type="logits"), sk.hinge_loss(target, logits))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("weighted", [False, True])
def test_large_inputs_take_the_blocked_threaded_and_histogram_paths(dtype, weighted, route):
    generator = torch.manual_seed(0)
    count = 1_300_000 if dtype == torch.float32 and route == "host" else 400_000
    target = (torch.rand(count, generator=generator) < 0.45).long()
    scores = (torch.randn(count, generator=generator) + target).to(dtype)
    weights = torch.rand(count, generator=generator, dtype=torch.float64) if weighted else None
    result = ek.evaluate(scores, target, input_type="logits", metrics=["auroc", "ap"], sample_weight=weights)
    close(result["auroc"], sk.roc_auc_score(target, scores.double(), sample_weight=weights))
    close(result["ap"], sk.average_precision_score(target, scores.double(), sample_weight=weights))


def test_multiclass_histogram_is_exact(route):
    generator = torch.manual_seed(0)
    target = torch.randint(3, (400_000,), generator=generator)
    probs = (torch.randn(400_000, 3, generator=generator) + torch.eye(3)[target]).softmax(1).bfloat16()
    metric = ek.AUROC(task="multiclass", num_classes=3, average="none")
    for batch in zip(probs.split(50_000), target.split(50_000), strict=True):
        metric.update(*batch)
    close(metric.compute(), sk.roc_auc_score(np.eye(3)[target], probs.double(), average=None))
    assert metric.metric_state["tallies"]["scores"] == []


@pytest.mark.parametrize("scored", [0, 1])
def test_binary_micro_ranking_is_that_of_both_columns(scored, route):
    rng = np.random.default_rng(0)
    target = rng.integers(2, size=60)
    logits = rng.normal(size=60) + (target == scored)
    both = np.eye(2)[(target == scored) * 1], expit(np.stack([-logits, logits], 1))
    for preds, kind in ((logits, "logits"), (expit(logits), "probs")):
        result = ek.evaluate(
            preds, target, input_type=kind, score_label=scored, average="micro", metrics=["auroc", "ap"]
        )
        close(result["auroc"], sk.roc_auc_score(*both, average="micro"))
        close(result["ap"], sk.average_precision_score(*both, average="micro"))
    with pytest.raises(ek.ConfigError, match="one scale"):
        ek.AUROC(input_type="scores", average="micro")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_logits_that_are_permutations_or_shifts_tie(dtype):
    rng = np.random.default_rng(0)
    logits, target = rng.integers(3, size=(3000, 5)), rng.integers(5, size=3000)
    probs = softmax(logits, 1).round(10)
    ours = value(torch.tensor(logits, dtype=dtype), target, "ap", task="multiclass", num_classes=5, input_type="logits")
    close(ours, sk.average_precision_score(np.eye(5)[target], probs))


def test_one_common_label_among_many(route):
    rng = np.random.default_rng(0)
    target = rng.random((3000, 400)) < np.append(0.99, np.full(399, 0.005))
    probs = rng.random(target.shape).astype(np.float32)
    close(value(probs, target, "auroc", task="multilabel", num_classes=400), sk.roc_auc_score(target, probs))
