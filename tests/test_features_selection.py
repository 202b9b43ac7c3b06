import io
import math
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import RFE
from sklearn.linear_model import Lasso, LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import scale
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from tqdm import tqdm

import lightning_evalkit as ek
from lightning_evalkit.features import Selection, Selector, permutation_importance, select
from lightning_evalkit.kernels import progress

X = np.random.default_rng(0).random((150, 5))
QUANTITY = X[:, 1] - X[:, 3]
CLASSES = np.digitize(QUANTITY, [-0.2, 0.2])
MODELS = {
    "model": {"cv": 3},
    "rfe": {},
    "l1": {},
    "stability": {"resamples": 10, "alpha": 0.1},
    "tree": {"n_estimators": 20},
}
METHODS = {name: {} for name in ("anova_f", "pearson", "mutual_info", "mic", "distance_correlation")} | MODELS


@pytest.mark.parametrize("method", METHODS)
def test_each_method_finds_the_columns_that_matter_at_any_scale(method):
    table = X * [1e6, 1e-12, 1, 1, 1] + [0, 0, 0, 1e9, 0]
    for target in (CLASSES, *[QUANTITY * 1e-9] * (method != "anova_f")):
        assert select(table, target, method=method, k=2, **METHODS[method]).indices.tolist() == [1, 3]


def test_variance_and_chi2_select_by_hand():
    frame = pd.DataFrame({"same": [3, 3, 3, 3], "telling": [0, 0, 2, 2], "wide": [0, 8, 0, 8]})
    assert select(frame, method="variance", threshold=0).names == ("telling", "wide")
    chosen = select(frame, [0, 0, 1, 1], method="chi2", k=1)
    assert (chosen.names, chosen.scores.tolist()) == (("telling",), [0, 4, 0])


def test_model_scores_are_scikit_learns():
    folds = KFold(3)
    expected = [cross_val_score(LinearRegression(), x[:, None], QUANTITY, cv=folds).mean() for x in X.T]
    assert_allclose(select(X, QUANTITY, method="model", k=1, estimator=LinearRegression(), cv=folds).scores, expected)
    expected = np.abs(Lasso(0.1).fit(scale(X), scale(QUANTITY)).coef_)
    assert_allclose(select(X, QUANTITY, method="l1", threshold=0, alpha=0.1).scores, expected)
    ranking = RFE(LogisticRegression(), n_features_to_select=1).fit(X, CLASSES).ranking_
    assert_allclose(select(X, CLASSES, method="rfe", k=1, estimator=LogisticRegression()).scores, 5 - ranking)


def test_a_scoring_of_ones_own_is_in_the_targets_units():
    step = 1e-9 * (X[:, 0] > 0.5)
    scores = select(X[:, :2], step, method="model", k=1, scoring="neg_mean_absolute_error").scores
    assert -1e-10 < scores[0] <= 0 and scores[1] == pytest.approx(-0.5e-9, rel=0.2)


def test_stability_is_a_seeded_share_that_twins_divide():
    twins = X[:, [1, 1, 0]]
    first, again, other = (
        select(twins, X[:, 1], method="stability", k=1, resamples=20, seed=seed).scores for seed in (0, 0, 1)
    )
    assert first.equal(again) and not first.equal(other)
    assert first[0] + first[1] >= 1 and 0 < first[1] < 1 and first[2] == 0


def test_a_node_of_seven_is_never_split_into_one_and_six():
    # Column 0 can only split 1 from 6, which is perfect. Column 1 can only split 2 from 5.
    table, target = np.array([[1, 0, 0, 0, 0, 0, 0], [1, 1, 0, 0, 0, 0, 0]]).T, [1.0, 0, 0, 0, 0, 0, 0]

    def scores(**limits):
        return select(table, target, method="tree", k=2, n_estimators=5, bootstrap=False, **limits).scores.tolist()

    assert scores(min_samples_split=5, min_samples_leaf=1) == [1, 0]
    assert scores(min_samples_split=5, min_samples_leaf=2) == [0, 1]
    assert scores(min_samples_split=8, min_samples_leaf=1) == [0, 0]


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def no_delay(monkeypatch):
    monkeypatch.setattr(progress, "tqdm", lambda *args, **options: tqdm(*args, **options | {"delay": 0}))


@pytest.mark.parametrize("method", ["mic", "model", "rfe", "stability", "tree", "importance"])
def test_only_a_terminal_gets_a_progress_bar(method, no_delay, monkeypatch):
    for stream in (Terminal(), io.StringIO()):
        monkeypatch.setattr(sys, "stderr", stream)
        if method == "importance":
            permutation_importance(lambda x: x[:, 0], [(X, QUANTITY)], "mae", task="regression")
        else:
            select(X, CLASSES, method=method, k=2, **METHODS[method])
        assert (method in stream.getvalue().lower()) == stream.isatty()


def test_a_forest_grown_in_steps_for_the_bar_is_scikit_learns(monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    expected = RandomForestClassifier(20, random_state=3).fit(X, CLASSES).feature_importances_
    assert_allclose(select(X, CLASSES, method="tree", k=1, n_estimators=20, seed=3).scores, expected)


def test_ties_and_nan():
    assert Selection([math.nan, 1, 2, 1, -math.inf], k=2).indices.tolist() == [1, 2]
    assert Selection([math.nan, -math.inf], k=1).indices.tolist() == [1]
    assert Selection([math.nan, 1, 2], threshold=1).indices.tolist() == [2]
    for scores in ([1, 0, 0], [1, math.nan, math.nan]):
        with pytest.warns(ek.EvalWarning, match="only for their position"):
            Selection(scores, k=2)


def test_a_selection_opens_a_sequential_and_is_saved_with_it(tmp_path):
    model = nn.Sequential(Selection([0, 1e10, 0, 0.1], k=2, names="abcd"), nn.Linear(2, 1)).half()
    torch.save(model.state_dict(), tmp_path / "model")
    x = torch.rand(2, 3, 4, requires_grad=True)
    for start in (Selection(), Selection([3, 2, 1], k=1)):
        loaded = nn.Sequential(start, nn.Linear(2, 1))
        loaded.load_state_dict(torch.load(tmp_path / "model", weights_only=True))
        assert (start.names, start.scores.tolist()) == (("b", "d"), [0, 1e10, 0, 0.1])
        assert loaded(x).equal(loaded[1](x[..., [1, 3]]))
    loaded(x).sum().backward()
    assert x.grad[0, 0].ne(0).tolist() == [False, True, False, True]


def test_weight_averaging_keeps_the_columns():
    model = nn.Sequential(Selection(torch.arange(200) % 2, k=100), nn.Linear(100, 1))
    averaged = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.999), use_buffers=True)
    for _ in range(3):
        averaged.update_parameters(model)
    assert averaged.module[0].indices.tolist() == list(range(1, 200, 2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: select(X, CLASSES, method="anova", k=1), "Did you mean 'anova_f'"),
        (lambda: select(X, CLASSES, method="tree", k=1, min_sample_leaf=2), "Did you mean 'min_samples_leaf'"),
        (lambda: select(X, CLASSES, method="l1"), "either k"),
        (lambda: select(X, CLASSES, method="l1", k=1, threshold=0), "either k"),
        (lambda: select(X, CLASSES, method="l1", k=6), "5 columns"),
        (lambda: select(X, CLASSES, method="l1", k=0.5), "whole number"),
        (lambda: select(X, CLASSES, method="rfe", threshold=0), "Give k"),
        (lambda: select(X, method="tree", k=1), "requires y"),
        (lambda: select(X, [1] * 150, method="tree", k=1), "one class"),
        (lambda: select(X, method="variance", threshold=9), "no score exceeds 9"),
        (lambda: select(X, method="variance", k=1, names="ab"), "2 entries for 5"),
        (lambda: Selection([1, 2], k=1)(torch.ones(1, 3)), "3 columns"),
        (lambda: Selection()(torch.ones(1, 3)), "blank"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((ek.InputError, ek.ConfigError), match=message):
        call()


def test_a_pipeline_selects_inside_each_fold():
    noise, labels = np.random.default_rng(0).standard_normal((60, 2000)), np.arange(60) % 2
    leaked = select(noise, labels, method="anova_f", k=20)(noise).numpy()
    assert cross_val_score(LogisticRegression(), leaked, labels).mean() > 0.85
    pipeline = make_pipeline(Selector("anova_f", k=20), LogisticRegression())
    assert cross_val_score(pipeline, noise, labels).mean() < 0.7


def test_a_pipeline_can_be_searched_and_keeps_names():
    frame = pd.DataFrame(X, columns=list("abcde"))
    pipeline = make_pipeline(Selector("l1", options={"alpha": 0.1}), LinearRegression()).set_output(transform="pandas")
    best = GridSearchCV(pipeline, {"selector__k": [1, 2]}, cv=2).fit(frame, QUANTITY).best_estimator_
    assert tuple(best[0].transform(frame).columns) == best[0].selection_.names == ("b", "d")


def test_filters_work_without_scikit_learn():
    script = """
import sys
sys.modules["sklearn"] = None
import lightning_evalkit
assert "lightning_evalkit.features" not in sys.modules
from lightning_evalkit import features
X, y = [[0, 1], [1, 1], [8, 2], [9, 1]], [0, 0, 1, 1]
for method in features.methods.FILTERS:
    assert features.select(X, y, method=method, k=1).names == ("x0",)
for call in (lambda: features.select(X, y, method="tree", k=1), lambda: features.Selector):
    try:
        call()
    except ImportError as error:
        print(error)
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.stdout.count("'sklearn' extra") == 2, run.stderr
