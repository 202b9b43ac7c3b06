import itertools
import math

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn import feature_selection as reference
from sklearn.metrics import mutual_info_score

from lightning_evalkit import ConfigError, EvalWarning, InputError, features
from lightning_evalkit.features import moments
from lightning_evalkit.kernels import threads

NAMES = ["variance", "chi2", "anova_f", "pearson", "mutual_info", "mic", "distance_correlation"]
every_filter = pytest.mark.parametrize("score", [getattr(features, name) for name in NAMES], ids=NAMES)


def table(rows=120, seed=0):
    """Column 1 follows the quantity, and the classes cut that in three."""
    random = np.random.default_rng(seed)
    X = random.random((rows, 4))
    y = X[:, 1] + 0.1 * random.standard_normal(rows)
    return X, y, np.digitize(y, [0.3, 0.6])


def test_published_chi2(public):
    iris = public.table("iris")
    scores = features.chi2(iris.iloc[:, :4], iris["Species"])
    assert scores.tolist() == [public.published("iris", f"chi2 {name}") for name in iris.columns[:4]]


def test_published_mic(public):
    sine, names = public.table("minepy_sine"), ["y", "y_noisy"]
    scores = features.mic(sine[names], sine["x"]).tolist()
    assert scores == [public.published("minepy_sine", f"mic {name}") for name in names]
    assert scores[0] == pytest.approx(1, abs=1e-12)


def test_published_distance_correlation(public):
    iris = public.table("iris").iloc[:, :4]
    value = features.joint_distance_correlation(iris[:50], iris[50:100]).item()
    assert value == public.published("iris", "dcor rows 1-50 vs 51-100")


@pytest.mark.parametrize("block", [1, 1 << 17])
def test_moment_scores_match_scikit_learn(block, monkeypatch, route):
    monkeypatch.setattr(moments, "_HOST_BLOCK", block)
    X, y, classes = table(300)
    classes.sort()  # so that a block lacks some classes
    assert_allclose(features.variance(X), X.var(0), 1e-12)
    assert_allclose(
        features.pearson(X.astype("float32"), y), reference.r_regression(X.astype("float32").astype(float), y)
    )
    assert_allclose(features.pearson(-X, y), reference.r_regression(-X, y), 1e-10)
    assert_allclose(features.anova_f(X, classes), reference.f_classif(X, classes)[0], 1e-9)
    assert_allclose(features.chi2(X, classes), reference.chi2(X, classes)[0], 1e-9)


@pytest.mark.parametrize("name", sorted(set(NAMES) - {"chi2"}))
def test_distance_from_the_origin_changes_nothing(name, monkeypatch):
    monkeypatch.setattr(moments, "_HOST_BLOCK", 1)
    X, _, classes = table()
    X, score = (X * 1000).round(), getattr(features, name)
    assert_allclose(score(X + 1e10, classes), score(X, classes), 1e-5)


def textbook_distance_correlation(x, y):
    a, b = (np.linalg.norm(v.reshape(len(v), 1, -1) - v.reshape(1, len(v), -1), axis=2) for v in (x, y))
    a, b = (d - d.mean(0) - d.mean(1)[:, None] + d.mean() for d in (a, b))
    return math.sqrt((a * b).mean() / math.sqrt((a * a).mean() * (b * b).mean()))


@pytest.mark.parametrize("rows", [4, 8, 9, 16, 17, 65, 257, 600])
def test_distance_correlation_is_the_textbook_one(rows):
    X, y, _ = table(rows)
    X[:, 2], X[:, 3] = np.arange(rows) % 3, -(y**2)
    for target in (y, np.arange(rows) // 2 % 2):
        expected = [textbook_distance_correlation(x, target) for x in X.T]
        assert_allclose(features.distance_correlation(X * 1e-200, target), expected, atol=1e-7)
    assert_allclose(
        features.joint_distance_correlation(X, X[:, :2] ** 2), textbook_distance_correlation(X, X[:, :2] ** 2)
    )


@pytest.mark.parametrize("neighbors", [1, 3, 7])
def test_mutual_info_matches_scikit_learn_without_ties(neighbors):
    X, y, classes = table()
    classes[0] = 9  # a class of one row is left out
    expected = reference.mutual_info_regression(X, y, n_neighbors=neighbors, random_state=0)
    assert_allclose(features.mutual_info(X, y, neighbors=neighbors), expected, atol=1e-9)
    expected = reference.mutual_info_classif(X, classes, n_neighbors=neighbors, random_state=0)
    assert_allclose(features.mutual_info(X, classes, neighbors=neighbors), expected, atol=1e-9)
    assert_allclose(
        features.mutual_info(X, 1.0 * classes, neighbors=neighbors, task="classification"), expected, atol=1e-9
    )


def test_mutual_info_with_small_classes_by_hand():
    # Each row's one neighbour is 1 away with nothing nearer: psi(4) + psi(1) - psi(2) - psi(1) = 1/2 + 1/3.
    assert features.mutual_info([[0], [1], [10], [11]], ["a", "a", "b", "b"]).item() == pytest.approx(5 / 6)


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_mutual_info_of_tied_values_is_near_the_truth(task):
    y = np.arange(3000) % 2
    X = np.stack([y, np.arange(3000) // 2 % 3], 1)
    assert_allclose(features.mutual_info(X, y, task=task), [math.log(2), 0], atol=0.03)


def test_mutual_info_survives_an_outlier():
    X, _, classes = table()
    X[0] = 2
    expected = reference.mutual_info_classif(X, classes, random_state=0)
    X[0] = 1e15
    assert_allclose(features.mutual_info(X, classes), expected, atol=0.02)


def exhaustive_mic(x, y, cells):
    """Every way to cut one axis, against even bins of the other. The rows must divide evenly."""
    best = 0
    for first, second in ((x, y), (y, x)):
        ranks = first.argsort().argsort()
        for bins in range(2, cells // 2 + 1):
            even = second.argsort().argsort() * bins // len(x)
            for columns in range(2, cells // bins + 1):
                for cuts in itertools.combinations(range(1, len(x)), columns - 1):
                    best = max(best, mutual_info_score(np.digitize(ranks, cuts), even) / math.log(min(bins, columns)))
    return best


@pytest.mark.parametrize("seed", range(3))
def test_mic_finds_the_best_grid(seed):
    X, y, _ = table(12, seed)
    assert features.mic(X[:, :1], y, alpha=0.75).item() == pytest.approx(exhaustive_mic(X[:, 0], y, cells=6))


def test_mic_never_cuts_between_equal_values():
    x, y = np.array([0] * 8 + [1] * 8), np.array([0] * 6 + [1] * 2 + [0] * 2 + [1] * 6)
    assert features.mic(x[:, None], y).item() == pytest.approx(1 - stats.entropy([1, 3], base=2))


@every_filter
def test_row_order_and_threads_change_nothing(score, monkeypatch):
    X, _, classes = table()
    X, order = X.round(1), np.random.default_rng(1).permutation(len(X))
    expected = score(X, classes)
    monkeypatch.setattr(threads, "WORTH_A_THREAD", 1)
    assert_allclose(score(X[order], classes[order]), expected, 1e-11)


def test_row_order_does_not_change_mutual_info_with_a_tied_quantity():
    X, y = (values.round(1) for values in table()[:2])
    assert_allclose(features.mutual_info(X[::-1], y[::-1]), features.mutual_info(X, y), 1e-11)


@every_filter
def test_any_input_type_gives_the_same_and_is_left_alone(score):
    X, y, _ = table()
    X, y = (X * 255).round(), (y > 0.5).astype(int)
    kept, expected = X.copy(), score(X, y)
    assert expected.dtype == torch.float64
    tensor = torch.tensor(X)
    frame = pd.DataFrame(X).astype({0: "Int64"})
    for same in (X.tolist(), frame, pd.DataFrame(X), tensor.byte(), tensor.half(), tensor.bfloat16().requires_grad_()):
        assert_allclose(score(same, y), expected, 1e-12)
    for same in (y.tolist(), torch.tensor(y)[:, None], y == 1, pd.Series(np.array(["no", "yes"])[y])):
        assert_allclose(score(X, same), expected, 1e-12)
    assert_allclose(score(X > 99, y), score(1.0 * (X > 99), y), 1e-12)
    assert_array_equal(X, kept)


@every_filter
def test_select_k_best_takes_each_filter(score):
    X, _, classes = table()
    X[:, 1] *= 2
    assert reference.SelectKBest(score, k=1).fit(X, classes).get_support(indices=True).tolist() == [1]


@pytest.mark.parametrize("block", [1, 1 << 17])
def test_a_constant_column_is_zero_or_said_to_be_undefined(block, monkeypatch):
    monkeypatch.setattr(moments, "_HOST_BLOCK", block)
    X, _, classes = table()
    X[:, 2], X[:, 3] = 0.1, 0
    for name in ("variance", "mutual_info", "mic", "distance_correlation"):
        assert getattr(features, name)(X, classes)[2:].tolist() == [0, 0]
    for name, columns in (("pearson", [2, 3]), ("anova_f", [2, 3]), ("chi2", [3])):
        with pytest.warns(EvalWarning, match=f"{name} is NaN for column {str(columns)[1:-1]}:"):
            assert getattr(features, name)(X, classes).isnan().nonzero()[:, 0].tolist() == columns


@pytest.mark.parametrize("score", [features.anova_f, features.chi2, features.pearson])
def test_one_class_is_undefined(score):
    with pytest.warns(EvalWarning):
        assert score(table()[0], [3] * 120).isnan().all()


@every_filter
@pytest.mark.parametrize("wrong", [math.nan, math.inf])
def test_a_missing_value_is_refused_by_column(score, wrong):
    X, _, classes = table()
    X[5, 2] = wrong
    with pytest.raises(InputError, match=r"column 2\."):
        score(X, classes)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: features.variance([1, 2]), r"\[rows, columns\]"),
        (lambda: features.variance([["a"]]), "Encode text"),
        (lambda: features.variance(sparse.eye(2)), "toarray"),
        (lambda: features.chi2([[1], [-2]], [0, 1]), "hold -2"),
        (lambda: features.anova_f([[1], [2]], [0, 0.5]), "0.5, which is not a class"),
        (lambda: features.anova_f([[1], [2]], ["a", None]), "missing"),
        (lambda: features.pearson([[1], [2]], [0, math.nan]), "NaN"),
        (lambda: features.pearson([[1], [2]], [0]), "2 rows"),
        (lambda: features.pearson([[1], [2], [3]], list("abc")), "no order"),
        (lambda: features.mutual_info([[1], [2]], [0, 1]), "No class has two rows"),
        (lambda: features.mutual_info([[1], [2]], [0.0, 1.0]), "too few"),
        (lambda: features.mutual_info([[1], [2]], [0, 1], task="regresion"), "Did you mean 'regression'"),
        (lambda: features.mic([[1], [2]], [0, 1], alpha=2), "alpha"),
        (lambda: features.mic(np.zeros((40_000, 1)), np.zeros(40_000)), "past the limit"),
        (lambda: features.joint_distance_correlation(np.zeros((50_001, 1)), np.zeros(50_001)), "past the limit"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((InputError, ConfigError), match=message):
        call()


def test_an_integer_quantity_read_as_classes_is_pointed_out():
    X, y, _ = table()
    with pytest.warns(EvalWarning, match="task='regression'"):
        features.mutual_info(X, (y * 300).astype(int))
