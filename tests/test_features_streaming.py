import math
import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn import feature_selection as reference
from torchmetrics import MetricCollection

from lightning_evalkit import ConfigError, EvalWarning, InputError
from lightning_evalkit.features import FeatureScores, Selection

ALL = ["variance", "pearson", "anova_f", "chi2"]
X = torch.tensor(np.random.default_rng(0).random((60, 3)))
Y = torch.tensor([-1, 4, 7]).repeat_interleave(20)  # sorted, so that most shards lack a class


def assert_scores(scores, x=X, y=Y):
    x, y = x.numpy(), y.numpy()
    expected = x.var(0), reference.r_regression(x, y), reference.f_classif(x, y)[0], reference.chi2(x, y)[0]
    assert list(scores) == ALL
    assert_allclose(torch.stack(list(scores.values())).cpu(), expected, 1e-9)


def fed(rows=slice(None), **options):
    metric = FeatureScores(ALL, **options)
    metric.update(X[rows], Y[rows])
    return metric


@pytest.mark.parametrize("size", [1, 7, 60])
def test_batches_add_up(size, route):
    metric = FeatureScores(ALL)
    for batch in zip(X.split(size), Y.split(size), strict=True):
        metric.update(*batch)
        metric.metric_state  # noqa: B018  (it folds the batch, so that moments are merged)
    assert_scores(metric.half().compute())


@pytest.mark.cuda
def test_batches_on_a_gpu():
    metric = FeatureScores(ALL)
    metric.update(X.cuda(), Y.cuda())
    assert_scores(metric.compute())


@pytest.mark.parametrize("name", ALL)
def test_a_score_alone_is_the_same(name):
    metric = FeatureScores(name)
    metric.update(X, Y)
    assert_allclose(metric.compute()[name], fed().compute()[name], 1e-12)


def test_variance_needs_no_target():
    metric = FeatureScores("variance")
    assert_allclose(metric(X.view(6, 10, 3))["variance"], X.var(0, correction=0))
    with pytest.raises(InputError, match="target"):
        FeatureScores("chi2").update(X)


def test_a_weight_is_a_count_of_rows():
    weights, metric = torch.arange(60) % 3, FeatureScores(ALL)
    metric.update(X, Y, sample_weight=weights)
    assert_scores(metric.compute(), X.repeat_interleave(weights, 0), Y.repeat_interleave(weights))


def test_rows_that_do_not_count_may_hold_anything(route):
    metric = fed(ignore_index=-100)
    junk = torch.tensor([[math.nan, -1, math.inf]])
    metric.update(junk, [0.5], mask=[False])
    metric.update(junk, [-100])
    assert_scores(metric.compute())


@pytest.mark.parametrize("wrong", [math.nan, math.inf])
def test_nan_policy(wrong):
    metrics = {policy: fed(nan_policy=policy) for policy in ("propagate", "omit", "raise")}
    for metric in metrics.values():
        metric.update(torch.tensor([[1, wrong, 1]]), [9])
    assert_scores(metrics["omit"].compute())
    with pytest.warns(EvalWarning, match="1 of 61 rows"):
        assert all(value.isnan().tolist() == [True] * 3 for value in metrics["propagate"].compute().values())
    with pytest.raises(InputError, match="1 rows"):
        metrics["raise"].compute()


def test_no_rows_give_nan():
    metric = fed()
    metric.reset()
    with pytest.warns(EvalWarning, match="No rows"):
        assert all(value.isnan().all() for value in metric.compute().values())


def test_forward_gives_the_batch_and_keeps_the_rest():
    metric = fed(slice(30))
    assert_scores(metric(X[30:], Y[30:]), X[30:], Y[30:])
    with pytest.raises(InputError, match="earlier rows had 3"):
        metric(X[:, :2], Y)
    assert_scores(metric.compute())


def test_state_can_be_stored_copied_and_merged(tmp_path):
    first, second = pickle.loads(pickle.dumps(fed(slice(25)))).clone(), fed(slice(25, 50))
    second.persistent(True)
    torch.save(second.state_dict(), tmp_path / "state")
    state, loaded = torch.load(tmp_path / "state", weights_only=True), FeatureScores(ALL)
    loaded.load_state_dict(state)
    for other in (loaded, FeatureScores(ALL), fed(slice(50, 60))):
        first.merge_state(other)
    assert_scores(first.compute())
    with pytest.raises(ValueError, match="differ"):
        FeatureScores("variance").merge_state(first)
    state["tallies"]["format"] += 1
    with pytest.raises(ValueError, match="Upgrade"):
        loaded.load_state_dict(state)


def test_in_a_collection():
    collection = MetricCollection({"scores": FeatureScores(ALL)})
    collection.update(X, Y)
    assert_scores(collection.compute())


@pytest.mark.parametrize(("x", "y", "message"), [(-2, 0, "hold -2"), (1, 0.5, "0.5, which is not a class")])
def test_a_wrong_value_raises_in_compute(x, y, message):
    metric = fed()
    metric.update([[x] * 3], [y])
    with pytest.raises(InputError, match=message):
        metric.compute()


def test_a_score_that_cannot_be_streamed_is_refused():
    with pytest.raises(ConfigError, match="Choose from variance"):
        FeatureScores("mic")


def on_a_rank(rank):
    metric = fed([slice(0), slice(13), slice(13, 60)][rank])
    scores = metric.compute()
    if rank == 1:
        metric.update([[-5, 0, 0]], [4])
    with pytest.raises(InputError, match="hold -5"):
        metric.compute()
    model = torch.nn.Sequential(Selection(torch.eye(3)[rank], k=1), torch.nn.Linear(1, 1))
    torch.nn.parallel.DistributedDataParallel(model)
    return scores, model[0].indices.tolist()


def test_ranks_agree_even_if_one_has_no_rows(world):
    for scores, chosen in world.run(3, on_a_rank):
        assert_scores(scores)
        assert chosen == [0]
