"""scorer() inside scikit-learn's model selection, against scikit-learn's own scorers."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets, metrics
from sklearn.cluster import KMeans
from sklearn.feature_selection import RFECV
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from lightning_evalkit import ConfigError, InputError
from lightning_evalkit.sklearn import scorer

X, Y = datasets.make_classification(150, 6, weights=[0.3], flip_y=0.2, random_state=0)
_, THREE = np.divmod(Y + 2 * (X[:, 0] > 0.5), 3)
RECALL_OF_ZERO = metrics.make_scorer(metrics.recall_score, pos_label=0)


def assert_folds_match(ours, theirs, model, y=Y, their_y=None):
    found = cross_val_score(model, X, y, scoring=ours, cv=3, error_score="raise")
    expected = cross_val_score(model, X, y if their_y is None else their_y, scoring=theirs, cv=3, error_score="raise")
    np.testing.assert_allclose(found, expected, rtol=1e-9)


@pytest.mark.parametrize("model", [LogisticRegression(), GaussianNB(), RidgeClassifier()])
def test_follows_the_positive_label(model):
    assert_folds_match(scorer("recall", pos_label=0), RECALL_OF_ZERO, model)
    assert_folds_match(scorer("recall"), "recall", model)
    assert_folds_match(scorer("auroc", pos_label=0), "roc_auc", model)
    assert_folds_match(scorer("ap", pos_label=0), "average_precision", model, their_y=1 - Y)
    assert_folds_match(scorer("ap", pos_label=0, score_label=0), "average_precision", model, their_y=1 - Y)


@pytest.mark.parametrize(
    ("options", "flagged"),
    [
        ({"score_label": 0}, lambda model: model.predict_proba(X)[:, 0] >= 0.3),
        ({"score_label": 1}, lambda model: model.predict_proba(X)[:, 1] < 0.3),
        ({"score_label": 0, "input_type": "logits"}, lambda model: model.predict_proba(X)[:, 0] >= 0.3),
        ({"score_label": 0, "input_type": "scores"}, lambda model: -model.decision_function(X) >= 0.3),
        ({"score_label": 1, "input_type": "scores"}, lambda model: model.decision_function(X) < 0.3),
    ],
)
def test_follows_the_threshold(options, flagged):
    model = LogisticRegression().fit(X, Y)
    expected = metrics.f1_score(Y == 0, flagged(model))
    assert scorer("f1", pos_label=0, threshold=0.3, **options)(model, X, Y) == pytest.approx(expected)
    assert scorer("auroc", pos_label=0, threshold=0.3, **options)(model, X, Y) == pytest.approx(
        metrics.roc_auc_score(Y, model.decision_function(X))
    )


def test_margins_declared_as_logits_and_rules():
    model = RidgeClassifier().fit(X, Y)
    margin = model.decision_function(X)
    expected = metrics.f1_score(Y, margin >= np.log(0.6 / 0.4))
    assert scorer("f1", threshold=0.6, input_type="logits")(model, X, Y) == pytest.approx(expected)
    precision, recall, _ = metrics.precision_recall_curve(Y, margin)
    best = (2 * precision * recall / (precision + recall)).max()
    assert scorer("f1", threshold={"maximize": "f1"})(model, X, Y) == pytest.approx(best)


def test_names_from_a_file_need_not_be_alphabetical(tmp_path):
    path = tmp_path / "config.yaml"
    path.write_text("classes: [sick, fine]\npos_label: sick\nmetrics: [{metric: fbeta, beta: 2, name: f2}]")
    names, model = pd.Series(np.array(["sick", "fine"])[Y]), GaussianNB()
    f2 = pickle.loads(pickle.dumps(scorer("f2", path)))
    assert_folds_match(f2, metrics.make_scorer(metrics.fbeta_score, beta=2, pos_label="sick"), model, names)
    assert_folds_match(scorer("ap", path), "average_precision", model, names, 1 - Y)
    assert_folds_match(scorer("ap", path), "average_precision", RidgeClassifier(), names, 1 - Y)
    assert_folds_match(scorer("auroc", classes={-1: "a", 1: "b"}), "roc_auc", model, 2 * Y - 1)


@pytest.mark.parametrize(
    ("metric", "options", "theirs", "model", "y"),
    [
        ("log_loss", {}, "neg_log_loss", LogisticRegression(), Y),
        ("brier", {"pos_label": 0}, "neg_brier_score", LogisticRegression(), Y == 1),
        ("mae", {"task": "regression"}, "neg_mean_absolute_error", LinearRegression(), X[:, 0] ** 2),
        ("f1", {"task": "multiclass", "num_classes": 3}, "f1_macro", GaussianNB(), THREE),
        ("auroc", {"task": "multiclass", "num_classes": 3}, "roc_auc_ovr", LogisticRegression(), THREE),
        ({"metric": "accuracy", "top_k": 2}, {"task": "multiclass", "num_classes": 3}, "top_k_accuracy", SVC(), THREE),
    ],
)
def test_other_metrics_and_their_signs(metric, options, theirs, model, y):
    assert_folds_match(scorer(metric, **options), theirs, model, y)


def test_hinge_is_on_the_margin():
    model = LogisticRegression().fit(X, Y)
    assert scorer("hinge")(model, X, Y) == pytest.approx(-metrics.hinge_loss(Y, model.decision_function(X)))
    model, many = model.fit(X, THREE), scorer("hinge", task="multiclass", num_classes=3)
    assert many(model, X, THREE) == pytest.approx(-metrics.hinge_loss(THREE, model.decision_function(X)))


@pytest.mark.parametrize(
    "model", [DecisionTreeClassifier(max_depth=2, random_state=0), OneVsRestClassifier(GaussianNB())]
)
def test_multilabel(model):
    y, options = np.stack([Y, THREE == 2, X[:, 1] > X[:, 2]], 1), {"task": "multilabel", "num_classes": 3}
    assert_folds_match(scorer("auroc", **options), "roc_auc", model, y)
    assert_folds_match(scorer("f1", average="micro", **options), "f1_micro", model, y)


def test_a_class_missing_from_training_and_pooled_classes():
    model = GaussianNB().fit(X[THREE > 0], THREE[THREE > 0])
    expected = metrics.roc_auc_score(np.eye(3)[THREE], np.pad(model.predict_proba(X), [(0, 0), (1, 0)]))
    assert scorer("auroc", task="multiclass", num_classes=3)(model, X, THREE) == pytest.approx(expected)
    expected = metrics.f1_score(THREE > 0, model.fit(X, THREE).predict_proba(X)[:, 0] <= 0.5)
    assert scorer("f1", num_classes=3, pos_label=[1, 2])(model, X, THREE) == pytest.approx(expected)


def test_clustering():
    model = KMeans(3, n_init=1, random_state=0).fit(X)
    assert scorer("silhouette", task="clustering")(model, X) == pytest.approx(
        metrics.silhouette_score(X, model.labels_)
    )


def test_searches():
    found, weight = [], np.linspace(1, 3, len(Y))
    for scoring in (scorer("recall", pos_label=0), RECALL_OF_ZERO):
        grid = GridSearchCV(LogisticRegression(), {"C": [0.01, 1]}, scoring={"r": scoring}, refit="r", cv=2)
        rfe = RFECV(RidgeClassifier(), step=2, scoring=scoring, cv=2).fit(X, Y)
        grid = pickle.loads(pickle.dumps(grid.fit(X, Y, sample_weight=weight)))
        weighted = scoring(grid, X, Y, sample_weight=weight)
        found.append([*grid.cv_results_["mean_test_r"], *rfe.cv_results_["mean_test_score"], *rfe.ranking_, weighted])
    np.testing.assert_allclose(*found)


@pytest.mark.parametrize(
    ("metric", "options", "message"),
    [
        ("f11", {}, "Did you mean"),
        ("confusion_matrix", {}, "neither"),
        ("f1", {"average": "none"}, "one number"),
        ("precision", {"task": "retrieval"}, "group"),
    ],
)
def test_refused_when_made(metric, options, message):
    with pytest.raises(ConfigError, match=message):
        scorer(metric, **options)


@pytest.mark.parametrize(
    ("scoring", "model", "y", "message"),
    [
        (scorer("f1", threshold=0.3), RidgeClassifier(), Y, "needs predict_proba"),
        (scorer("f1", threshold=0, input_type="scores"), GaussianNB(), Y, "needs decision_function"),
        (scorer("auroc"), GaussianNB(), Y + 1, "`classes`"),
        (scorer("f1"), GaussianNB(), np.array(["a", "b"])[Y], "`classes`"),
        (scorer("auroc", task="multiclass", num_classes=3), SVC(decision_function_shape="ovo"), THREE, "pairs"),
    ],
)
def test_refused_when_called(scoring, model, y, message):
    with pytest.raises(InputError, match=message):
        scoring(model.fit(X, y), X, y)
