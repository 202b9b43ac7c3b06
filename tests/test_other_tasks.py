"""Regression, retrieval and clustering. The laws that they share with classification are in test_laws.py."""

import numpy as np
import pytest
import torch
from pytest import approx
from scipy import stats

import lightning_evalkit as ek
from lightning_evalkit.tasks import silhouette
from tests import scikit as sk


@pytest.mark.parametrize("outputs", [1, 3])
@pytest.mark.parametrize("origin", [0, 1e8])
def test_regression(outputs, origin):
    rng = np.random.default_rng(0)
    target = rng.normal(size=(200, outputs)) * [1, 10, 0.1][:outputs] + origin
    preds, weights = target + rng.normal(size=target.shape), rng.random(200)
    functions = {
        "mae": sk.mean_absolute_error,
        "mse": sk.mean_squared_error,
        "rmse": sk.root_mean_squared_error,
        "r2": sk.r2_score,
    }
    evaluator = ek.Evaluator(task="regression", metrics=list(functions))
    for rows in np.array_split(range(200), 9):
        evaluator.update(preds[rows], target[rows], sample_weight=weights[rows])
        evaluator.result()  # folds, so that moments are merged
    result = evaluator.result()
    for name, function in functions.items():
        assert result[name] == approx(function(target, preds, sample_weight=weights), rel=1e-7)
        each = function(target, preds, sample_weight=weights, multioutput="raw_values")
        assert outputs == 1 or result.per_class[name].tolist() == approx(each, rel=1e-7)
    expected = [stats.pearsonr(p, t)[0] for p, t in zip(preds.T, target.T, strict=True)]
    assert ek.PearsonCorrCoef(average="none")(preds, target).tolist() == approx(expected, rel=1e-7)


def test_narrow_dtypes_neither_wrap_nor_overflow():
    assert ek.MeanAbsoluteError()(*torch.tensor([[0], [255]], dtype=torch.uint8)) == 255
    assert ek.MeanAbsoluteError()(torch.full((800,), 100.0).half(), torch.zeros(800).half()) == 100
    metric = ek.MeanAbsoluteError().to(torch.bfloat16)
    for _ in range(1000):
        metric.update(torch.ones(1).bfloat16(), torch.zeros(1).bfloat16())
    assert metric.compute() == 1


def test_masked_cells_and_images():
    preds, mask = torch.tensor([[1.0, 1, 7], [1, 1, 9]]), torch.tensor([[1, 1, 1], [1, 1, 0]])
    assert ek.MeanAbsoluteError()(preds, torch.zeros(2, 3), mask=mask) == 11 / 5
    images = torch.arange(3.0).view(1, 3, 1, 1).expand(2, 3, 4, 5)
    assert ek.MeanAbsoluteError()(images, 0 * images) == 1
    assert ek.MeanAbsoluteError(class_dim=1, average="none")(images, 0 * images).tolist() == [0, 1, 2]


def test_a_constant_target_is_said_aloud():
    with pytest.warns(ek.EvalWarning, match="constant"):
        result = ek.evaluate(np.arange(7.0), np.full(7, 0.1), task="regression", metrics=["r2", "pearson"])
    assert all(value.isnan() for value in result.values())


def test_cosine():
    a, b = torch.tensor([[3.0, 4], [0, 0], [1e30, 0]]), torch.tensor([[4.0, 3], [1, 1], [-1e-30, 0]])
    assert ek.CosineSimilarity()(a, b) == approx((0.96 + 0 - 1) / 3)
    assert ek.pairwise_cosine(a, b).tolist() == approx([0.96, 0, -1])
    x = torch.randn(5, 8, generator=torch.manual_seed(0)).bfloat16()
    with torch.autocast("cpu"):
        every_pair = ek.pairwise_cosine(x, x[:3], all_pairs=True)
    np.testing.assert_allclose(every_pair, sk.pairwise.cosine_similarity(x.double(), x[:3].double()), atol=1e-6)


@pytest.mark.parametrize(
    ("task", "batch", "remedy"),
    [
        ("regression", {"preds": torch.ones(4, 2), "target": torch.ones(4)}, "nothing is broadcast"),
        ("regression", {"preds": [1.0], "target": [np.nan]}, "mask=target.isfinite"),
        ("retrieval", {"preds": [0.3, 0.2], "target": [1, 0]}, "Pass group="),
        ("retrieval", {"preds": [[1, 0]], "target": [[0.3, 0.2]]}, "argument order"),
        ("retrieval", {"preds": [[0.3, 0.2]], "target": [[1, 1]], "n_relevant": [1]}, "below the relevant"),
        ("clustering", {"preds": [0, 1], "target": torch.ones(2, 3)}, "embeddings of"),
        ("clustering", {"preds": torch.ones(2, 3), "target": [0.5, 1]}, "whole number"),
    ],
)
def test_bad_input(task, batch, remedy):
    with pytest.raises(ek.InputError, match=remedy):
        ek.evaluate(**batch, task=task)


def test_retrieval_by_hand():
    scores, relevant = torch.tensor([[-1.0, -2, -3, -4], [-5, -5, -1, -9]]), torch.tensor([[1, 0, 2, 0], [0, 1, 0, 0]])
    metrics = [{"metric": "precision", "top_k": 1}, {"metric": "recall", "top_k": 3}, "map", "mrr"]
    expected = {"precision": 0.5, "recall": 1, "map": ((1 + 2 / 3) / 2 + 1 / 3) / 2, "mrr": (1 + 1 / 3) / 2}
    assert ek.evaluate(scores, relevant, task="retrieval", metrics=metrics).to_dict() == approx(expected)
    spanning = ek.Evaluator(task="retrieval", metrics=metrics)
    for column in (3, 1, 0, 2):
        spanning.update(scores[:, column], relevant[:, column], group=["q", "r"])
    assert spanning.result().to_dict() == approx(expected)
    assert ek.RetrievalRecall(top_k=3)(scores, relevant, n_relevant=[4, 1]) == 0.75
    assert ek.RetrievalMRR()(scores, relevant, mask=scores != -1) == 0.5
    assert ek.RetrievalMRR()([1.0, 1.0], [1, 0], group=[0, 0], ids=["b", "a"]) == 1


def test_retrieval_average_precision_is_scikit_learns_without_ties():
    rng = np.random.default_rng(0)
    scores, relevant = rng.normal(size=(30, 20)), rng.random((30, 20)) < 0.4
    assert ek.RetrievalMAP()(scores, relevant) == approx(
        sk.average_precision_score(relevant, scores, average="samples")
    )
    with pytest.warns(ek.EvalWarning, match="1 queries with nothing relevant"):
        assert ek.evaluate([[2, 1], [2, 1]], [[1, 0], [0, 0]], task="retrieval")["average_precision"] == 0.5


@pytest.mark.parametrize("clusters", [2, 7, 150])
@pytest.mark.parametrize("distance", ["euclidean", "cosine"])
def test_clustering(clusters, distance, monkeypatch):
    monkeypatch.setattr(silhouette, "_HOST_TILE", 37)
    rng = np.random.default_rng(clusters)
    labels = rng.integers(clusters, size=300) * 5 - 5
    points = rng.normal(size=(300, 6)) + rng.normal(size=(5 * clusters, 6))[labels]
    points[0] = 0
    result = ek.evaluate(
        points, labels, task="clustering", metrics=[{"metric": "silhouette", "distance": distance}, "calinski_harabasz"]
    )
    assert result["silhouette"] == approx(sk.silhouette_score(points, labels, metric=distance), abs=1e-10)
    assert result["calinski_harabasz"] == approx(sk.calinski_harabasz_score(points, labels), rel=1e-12)


def test_clusters_far_from_the_origin():
    labels = torch.arange(200) % 2
    points = 10_000 + labels[:, None] + 0.1 * torch.randn(200, 4, generator=torch.manual_seed(0))
    near = points.double() - 10_000
    result = ek.evaluate(points, labels, task="clustering")
    assert result["silhouette"] == approx(sk.silhouette_score(near, labels), abs=1e-10)
    assert result["calinski_harabasz"] == approx(sk.calinski_harabasz_score(near, labels), rel=1e-9)


def test_a_silhouette_sample_is_seeded_and_ignores_the_order():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=900)
    points = rng.normal(size=(900, 4)) + 2 * labels[:, None]
    first = ek.SilhouetteScore(sample_size=300)(points, labels)
    assert first == ek.SilhouetteScore(sample_size=300)(points[::-1], labels[::-1])
    assert first != ek.SilhouetteScore(sample_size=300, seed=1)(points, labels)
    assert first == approx(sk.silhouette_score(points, labels), abs=0.05)


def test_one_cluster():
    with pytest.warns(ek.EvalWarning, match="two clusters"):
        assert all(value.isnan() for value in ek.evaluate(torch.rand(5, 2), [3] * 5, task="clustering").values())
