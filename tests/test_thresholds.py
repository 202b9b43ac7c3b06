"""Threshold rules and operating points, against a search over every cut."""

import math

import numpy as np
import pytest
import torch
from scipy.optimize import brentq

import lightning_evalkit as ek
from tests import scikit as sk

RULES = {
    "maximize f1": ({"maximize": "f1"}, lambda tp, fp, p, n: 2 * tp / (tp + fp + p)),
    "youden": ({"maximize": "youden"}, lambda tp, fp, p, n: tp * n - fp * p),
    "recall": ({"recall": 0.8}, lambda tp, fp, p, n: 0 if tp / p >= 0.8 else -1),
    "precision": ({"precision": 0.7}, lambda tp, fp, p, n: tp if tp and tp / (tp + fp) >= 0.7 else -1),
    "fpr": ({"fpr": 0.2}, lambda tp, fp, p, n: tp if fp / n <= 0.2 else -1),
    "errors": ({"equalize": "errors"}, lambda tp, fp, p, n: -max(fp / n, (p - tp) / p)),
}


def searched(scores, holds, merit):
    """tp and fp at the best cut; max() keeps the first, which is the strictest."""
    counts = [
        ((holds & (scores >= cut)).sum(), (~holds & (scores >= cut)).sum())
        for cut in [np.inf, *np.unique(scores)[::-1]]
    ]
    return max(counts, key=lambda pair: merit(*pair, holds.sum(), (~holds).sum()))


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(("positive", "scored"), [(1, 1), (0, 1), (0, 0), (1, 0)])
@pytest.mark.parametrize("seed", range(3))
def test_a_rule_finds_the_best_cut_and_its_threshold_reproduces_it(rule, positive, scored, seed):
    rng, (written, merit) = np.random.default_rng(seed), RULES[rule]
    target = rng.integers(2, size=80)
    logits = (rng.normal(size=80) + 2 * (target == scored) + [0, 40, -70][seed]).round(1).astype(np.float32)
    expected = searched(logits if positive == scored else -logits, target == positive, merit)
    options = {"input_type": "logits", "pos_label": positive, "score_label": scored}
    fitted = ek.evaluate(logits, target, threshold=written, **options)
    again = ek.evaluate(logits, target, threshold=fitted.threshold, **options)
    for result in (fitted, again):
        assert (result.confusion.tp, result.confusion.fp) == expected
    assert "fitted on these rows" in fitted.report()
    assert "fitted" not in again.report()
    assert ek.Recall(at=written, **options)(logits, target) == fitted["recall"]
    assert ek.Accuracy(at=written, **options)(logits, target) == fitted.confusion.matrix.trace().item() / 80


def test_multilabel_rules_fit_each_label_and_multiclass_points_each_class():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=90)
    holds = np.eye(3, dtype=bool)[labels]
    probs = (rng.random((90, 3)) * [0.3, 0.5, 0.7] + 0.25 * holds).round(2)
    expected = [searched(probs[:, c], holds[:, c], RULES["fpr"][1])[0] for c in range(3)]
    result = ek.evaluate(probs, holds, task="multilabel", num_classes=3, threshold={"fpr": 0.2}, metrics=["accuracy"])
    assert result.confusion.tp.tolist() == expected
    assert result["accuracy"] == sk.accuracy_score(holds, probs >= result.threshold.tolist())
    per_class = ek.Recall(task="multiclass", num_classes=3, at={"fpr": 0.2}, average="none")(probs, labels)
    assert per_class.tolist() == (expected / holds.sum(0)).tolist()


def test_groups_share_the_threshold_of_all_the_rows():
    result = ek.evaluate(
        [0.9, 0.6, 0.7, 0.5, 0.2, 0.1], [1, 1, 0, 1, 1, 0], group=list("aaabbb"), threshold={"recall": 0.75}
    )
    assert float(result.threshold) == 0.5
    assert result.groups.table()["recall"].tolist() == [1, 0.5]


@pytest.mark.parametrize("options", [{}, {"bins": 512}, {"pos_label": 0, "score_label": 1}, {"input_type": "logits"}])
@pytest.mark.filterwarnings("ignore:The scores crowd")
def test_each_threshold_of_a_curve_gives_its_point(options):
    rng = np.random.default_rng(1)
    target, probs = rng.integers(2, size=40), rng.uniform(0.1, 0.9, 40).round(1).astype(np.float32)
    result = ek.evaluate(probs, target, **options)
    for fpr, fnr, cut in list(zip(*result.det(), strict=True))[1:-1]:
        at = ek.evaluate(probs, target, metrics=["fpr", "fnr"], threshold=cut.item(), **options)
        assert (at["fpr"], at["fnr"]) == (fpr, fnr)


def test_an_unreachable_target_is_nan():
    rows = [0.9, 0.8, 0.1], [0, 1, 0]
    with pytest.warns(ek.EvalWarning, match="No threshold reaches {precision: 0.9}"):
        result = ek.evaluate(
            *rows, threshold={"precision": 0.9}, metrics=["recall", "accuracy", "mcc", "balanced_accuracy", "auroc"]
        )
    assert [math.isnan(value) for value in result.values()] == [True] * 4 + [False]
    with pytest.raises(ek.ConfigError, match="is NaN"):
        ek.Config(threshold=result.threshold)
    with pytest.warns(ek.EvalWarning, match="no threshold reaches"):
        assert ek.evaluate(*rows, metrics=[{"metric": "recall", "at": {"precision": 0.9}}])["recall"].isnan()


@pytest.mark.parametrize(
    "options", [{"threshold": {"fpr": 0.01}}, {"metrics": [{"metric": "tar", "at": {"far": 0.01}}]}]
)
def test_too_few_negatives_for_a_rate(options):
    with pytest.warns(ek.EvalWarning, match="at least 100 negatives.*there are 99"):
        ek.evaluate([0.9] + [0.1] * 99, [1] + [0] * 99, **options)
    assert ek.evaluate([0.9] + [0.1] * 100, [1] + [0] * 100, **options).warnings == []


@pytest.mark.parametrize("seed", range(6))
def test_eer_lies_on_the_roc_polygon(seed):
    rng = np.random.default_rng(seed)
    target = rng.integers(2, size=60)
    scores = (rng.normal(size=60) + target).round(seed % 3)
    fpr, tpr, _ = sk.roc_curve(target, scores)
    place = brentq(lambda at: np.interp(at, range(len(fpr)), fpr + tpr) - 1, 0, len(fpr) - 1)
    for positive in (0, 1):
        eer = ek.EER(input_type="scores", pos_label=positive)(scores, target)
        assert eer == pytest.approx(np.interp(place, range(len(fpr)), fpr))


def test_the_worst_mistakes():
    probs, target, ids = torch.tensor([0.9, 0.05, 0.6, 0.7, 0.2, 0.9]), [0, 1, 0, 1, 0, 0], list("fedcba")
    found = ek.evaluate(probs, target, ids=ids, keep_mistakes=3).mistakes()
    assert found[0] == ("e", 1, 0, pytest.approx(0.05), None)
    assert {mistake.id for mistake in found[1:]} == {"f", "a"}
    assert [mistake.id for mistake in ek.evaluate(probs, target, keep_mistakes=9, threshold=0.65).mistakes()] == [
        1,
        0,
        5,
    ]
    logits = torch.tensor([[0.0, 50, 0], [0, 0, 60], [70, 0, 0]])
    found = ek.evaluate(
        logits, [0, 0, 0], task="multiclass", num_classes=3, input_type="logits", metrics=["accuracy"], keep_mistakes=5
    ).mistakes()
    assert [mistake[:3] for mistake in found] == [(1, 0, 2), (0, 0, 1)]
    found = ek.evaluate(
        [[0.9, 0.4], [0.8, 0.7]], [[1, 1], [0, 0]], task="multilabel", classes=["x", "y"], keep_mistakes=2
    ).mistakes()
    assert [(mistake.id, mistake.label) for mistake in found] == [(1, "x"), (1, "y")]


def test_a_batch_without_mistakes_lists_none_and_hides_no_later_ones(route):
    evaluator = ek.Evaluator(keep_mistakes=2)
    evaluator.update([0.9, 0.1], [1, 0], ids=["a", "b"])
    assert evaluator.result().mistakes() == []
    evaluator.update([0.25, 0.1], [1, 0], ids=["c", "d"])
    assert evaluator.result().mistakes() == [("c", 1, 0, 0.25, None)]


def test_mistakes_take_bounded_memory():
    evaluator = ek.Evaluator(keep_mistakes=2, metrics=["f1"])
    for step in range(30):
        evaluator.update(torch.rand(500), torch.randint(2, (500,)), ids=[f"{step}-{row}" for row in range(500)])
    state = evaluator.metric_state["tallies"]
    assert len(state["id_names"]) <= 4
    assert state["mistakes"]["merit"].numel() == 4
    assert all(isinstance(mistake.id, str) for mistake in evaluator.result().mistakes())


@pytest.mark.parametrize("average", ["binary", "macro", "none"])
def test_at_moves_the_cut_of_whole_table_metrics_under_any_average(average):
    metrics = [{"metric": name, "at": {"recall": 1}} for name in ("accuracy", "mcc", "kappa", "balanced_accuracy")]
    assert set(
        ek.evaluate([0.1, 0.2, 0.3, 0.4], [0, 0, 1, 1], average=average, metrics=metrics).to_dict().values()
    ) == {1}
    with pytest.raises(ek.ConfigError, match="Give the rule as `threshold`"):
        ek.DemographicParity(at={"recall": 1})


@pytest.mark.parametrize("positive", [0, 1])
def test_a_cut_fitted_in_float64_holds_in_float32(positive):
    probs, target = torch.tensor([0.125, 0.3, 0.7, 0.875]), [0, 0, 1, 1]
    fitted = ek.evaluate(probs.tolist(), target, pos_label=positive, threshold={"recall": 1}, keep_mistakes=3)
    assert fitted.mistakes() == []
    assert ek.evaluate(probs, target, pos_label=positive, threshold=fitted.threshold)["f1"] == 1


@pytest.mark.filterwarnings("ignore::lightning_evalkit.EvalWarning")
@pytest.mark.parametrize("rule", [{"recall": 1}, {"recall": 0.5}, {"fpr": 0}])
@pytest.mark.parametrize("positive", [0, 1])
@pytest.mark.parametrize("target", [[0, 1, 1, 0], [1, 0, 0, 1]])
@pytest.mark.parametrize(("extreme", "bins"), [(math.inf, None), (70.0, 4096)])
def test_rules_at_the_ends_of_the_scale(rule, positive, target, extreme, bins):
    logits, holds = np.array([extreme, 1, 0, -extreme]), np.equal(target, positive)
    if "recall" in rule:
        expected = searched(
            np.array([3, 2, 1, 0]) * (2 * positive - 1), holds, lambda tp, fp, p, n: tp / p >= rule["recall"]
        )
    else:
        expected = (int(holds[0]), 0)
    options = {"input_type": "logits", "pos_label": positive, "bins": bins}
    fitted = ek.evaluate(logits, target, threshold=rule, **options)
    for result in (fitted, ek.evaluate(logits, target, threshold=fitted.threshold, **options)):
        assert (result.confusion.tp, result.confusion.fp) == expected
