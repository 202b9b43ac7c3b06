import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import lightning_evalkit as ek
from lightning_evalkit.features import permutation_importance

X = torch.randn(2000, 3, generator=torch.Generator().manual_seed(0))
WEIGHTS = torch.tensor([1.0, 0, -2])


def linear():
    layer = nn.Linear(3, 1, bias=False)
    layer.weight.data = WEIGHTS[None].clone()
    return layer


def test_drops_are_what_the_weights_imply_whichever_way_the_metric_points():
    batches, names = list(zip(X.split(300), (X @ WEIGHTS).split(300), strict=True)), "abc"
    errors = permutation_importance(linear(), batches, "mse", task="regression", names=names)
    expected = 2 * WEIGHTS**2 * X.var(0)  # the mean square of w (x - x')
    assert_allclose(errors.mean, expected, 0.05)
    assert errors.baseline == pytest.approx(0, abs=1e-10)
    assert errors.drops.shape == (3, 5) and errors.std[0] > 0
    assert errors.ranking.tolist() == [2, 0, 1]
    assert [line[0] for line in repr(errors).splitlines()[2:]] == ["c", "a", "b"]
    explained = permutation_importance(linear(), batches, ek.R2Score())
    assert_allclose(explained.mean, expected / (X @ WEIGHTS).var(), 0.05)


def test_rows_are_shuffled_across_batches():
    y = torch.arange(400) // 200  # every batch has one class
    loader = DataLoader(TensorDataset(y[:, None] - 0.5, y), 100)
    importance = permutation_importance(nn.Identity(), loader, "accuracy", {"input_type": "logits"})
    assert importance.baseline == 1
    assert importance.mean.item() == pytest.approx(0.5, abs=0.06)


def test_the_model_the_data_the_metric_and_the_global_seed_are_left_alone():
    model = nn.Sequential(nn.ELU(inplace=True), nn.BatchNorm1d(3), nn.Dropout(), linear().eval())
    x, metric, random_state = X.clone(), ek.MeanAbsoluteError(), torch.get_rng_state()
    metric.update([1.0], [3.0])
    first, again, other = (permutation_importance(model, [(x, X[:, 0])], metric, seed=seed).drops for seed in (0, 0, 1))
    assert first.equal(again) and not first.equal(other) and not first[1].any()
    assert [layer.training for layer in model] == [True, True, True, False]
    assert model[1].num_batches_tracked == 0 and x.equal(X) and metric.compute() == 2
    assert torch.get_rng_state().equal(random_state)


def test_channels_of_other_batches_with_keywords():
    images = X.view(500, 3, 2, 2)
    target = images[:, 1, 0, 0].clone()
    target[0] = 1e6
    importance = permutation_importance(
        lambda x: x[:, 1, 0, 0],
        [{"image": images, "y": target}],
        ek.MeanAbsoluteError(),
        dim=1,
        extract=lambda batch: (batch["image"], batch["y"], {"mask": batch["y"] < 1e6}),
    )
    assert importance.baseline == 0
    assert importance.mean.sign().tolist() == [0, 1, 0]


@pytest.mark.parametrize("how", ["mask", "sample_weight", "ignore_index"])
def test_rows_that_do_not_count_are_not_shuffled_in(how):
    real = torch.arange(20) < 10
    x, y = torch.where(real, 1.0, 1e6)[:, None], torch.where(real, 1.0, -100)
    batch, options = ((x, y), {how: -100}) if how == "ignore_index" else ((x, y, {how: real}), {})
    assert not permutation_importance(nn.Identity(), [batch], ek.MeanAbsoluteError(**options)).drops.any()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"loader": []}, "0 rows"),
        ({"loader": [X]}, "extract="),
        ({"loader": [(X, X), (X[:, :2], X)]}, "Pad them"),
        ({"max_memory": 100}, "max_memory"),
        ({"dim": 0}, "after the rows"),
        ({"repeats": 0}, "whole number"),
        ({"average": "none"}, "3 values"),
        ({"metric": "confusion_matrix", "task": "binary"}, "one value"),
        ({"metric": ek.MeanAbsoluteError()}, "its own options"),
    ],
)
def test_refusals(changes, message):
    arguments = {"model": nn.Identity(), "loader": [(X, X)], "metric": "mae", "task": "regression"}
    with pytest.raises((ek.InputError, ek.ConfigError), match=message):
        permutation_importance(**arguments | changes)
