"""Intervals and comparisons: coverage by simulation, and tests against SciPy or a plain bootstrap of rows."""

import numpy as np
import pytest
from scipy import stats

import lightning_evalkit as ek
from tests import scikit as sk

pytestmark = pytest.mark.filterwarnings("ignore::lightning_evalkit.EvalWarning")
TRIALS = 200
# A true 95% falls below this once in a thousand runs of 200.
LEAST_COVERAGE = 0.90


def binary(rng, scale=1, shift=1.5):
    target = np.repeat([0, 1], [120 * scale, 50 * scale])
    return rng.normal(size=len(target)) + shift * (target - 0.5), target


def multiclass(rng, scale=1, classes=4):
    target = np.arange(30 * classes * scale) % classes
    return rng.normal(size=(len(target), classes)) + 1.5 * np.eye(classes)[target], target


def multilabel(rng, scale=1):
    """Labels that err together, which independent resampling would miss."""
    logits, target = binary(rng, scale)
    return logits[:, None] + 0.1 * rng.normal(size=(len(target), 3)), target[:, None].repeat(3, 1)


@pytest.mark.parametrize(
    ("draw", "options", "metrics"),
    [
        (binary, {}, ["recall", "f1", "mcc", "auroc", "ap", "eer", "log_loss", {"metric": "tar", "at": {"fpr": 0.2}}]),
        (lambda rng, scale=1: binary(rng, scale, 3.5), {}, ["f1", "auroc", "ap"]),
        (multiclass, {"task": "multiclass", "num_classes": 4}, ["accuracy", "f1", "kappa", "auroc"]),
        (
            lambda rng, scale=1: multiclass(rng, max(scale // 20, 1), 40),
            {"task": "multiclass", "num_classes": 40},
            ["f1", "mcc"],
        ),
        (multilabel, {"task": "multilabel", "num_classes": 3}, ["f1", "hamming_accuracy", "auroc"]),
    ],
    ids=["binary", "nearly perfect", "multiclass", "many classes", "multilabel"],
)
def test_coverage(draw, options, metrics):
    rng, config = np.random.default_rng(0), ek.Config(input_type="logits", metrics=metrics, **options)
    truth = ek.evaluate(*draw(rng, 3000), config).to_dict()
    limits = {name: [] for name in truth}
    estimates = []
    for _ in range(TRIALS):
        result = ek.evaluate(*draw(rng), config)
        estimates.append(result.to_dict())
        for name in truth:
            limits[name].append(result.interval(name, resamples=200)[:2])
    for name, value in truth.items():
        low, high = np.transpose(limits[name])
        assert np.mean((low <= value) & (value <= high)) >= LEAST_COVERAGE, name
        if truth.get("auroc", 0) < 0.99:  # and not by being uselessly wide
            assert np.mean(high - low) < 2 * 3.92 * np.std([each[name] for each in estimates]), name


def test_the_bootstrap_of_tallies_is_the_bootstrap_of_rows():
    scores, target = binary(np.random.default_rng(1), 4)
    scores = scores.round(1)

    def average_precision(positives, negatives):
        return sk.average_precision_score([1] * len(positives) + [0] * len(negatives), np.append(positives, negatives))

    sides = scores[target == 1], scores[target == 0]
    expected = stats.bootstrap(sides, average_precision, n_resamples=1000, method="percentile", random_state=0)
    result = ek.evaluate(scores, target, input_type="logits", metrics=["ap"])
    assert result.interval("ap", resamples=4000)[:2] == pytest.approx(expected.confidence_interval, abs=0.008)
    assert result.interval("ap") == result.interval("ap") != result.interval("ap", seed=1)


def test_few_rows_never_give_certainty():
    twenty = ek.evaluate(
        [0.9] * 20 + [0.1] * 20, [1] * 20 + [0] * 20, metrics=["recall", "f1", "mcc", "ap", "fpr", "brier"]
    )
    assert twenty.interval("recall") == (pytest.approx(20 / (20 + 1.959964**2)), 1, "wilson")
    for name in twenty:
        low, high, _ = twenty.interval(name)
        assert high - low > 0.1, name
    assert ek.evaluate([0.1, 0.2, 0.8, 0.9], [0, 0, 1, 1]).interval("auroc").low < 0.5
    for name, found in ek.compare([0.1, 0.2, 0.8, 0.9], [0.9, 0.8, 0.2, 0.1], [0, 0, 1, 1]).items():
        assert found.p_value > 0.05, name
        assert found.low < 0.5, name


def test_dependent_or_weighted_rows_are_refused_with_the_reason():
    rng = np.random.default_rng(0)
    pixels = rng.random((4, 8, 8)), rng.integers(2, size=(4, 8, 8))
    with pytest.raises(ValueError, match="not independent"):
        ek.evaluate(*pixels).interval("f1")
    with pytest.raises(ValueError, match="not independent"):
        ek.compare(pixels[0], *pixels)
    weighted = ek.evaluate([0.2, 0.7], [0, 1], sample_weight=[1, 2])
    assert "Weighted rows get no interval" in weighted.report(intervals=True)
    with pytest.raises(ValueError, match=r"such as 0\.95"):
        weighted.interval("f1", 95)


def test_mcnemar():
    # Of 50 positives, both find 20, a alone 12, b alone 2, and neither 16.
    a, b, target = np.repeat([[1, 1, 0, 0, 0], [1, 0, 1, 0, 0], [1, 1, 1, 1, 0]], [20, 12, 2, 16, 30], 1)
    found = ek.compare(a, b, target, metrics=["recall", "fnr", "accuracy", "precision"])
    exact = 2 * (1 + 14 + 91) / 2**14
    assert found["recall"].difference == pytest.approx(0.2)
    assert [found[name].p_value for name in ("recall", "fnr", "accuracy")] == pytest.approx([exact] * 3)
    assert found["fnr"][:3] == pytest.approx((-0.2, -found["recall"].high, -found["recall"].low))
    assert found["accuracy"].low < 0.125 < found["accuracy"].high
    assert [each.method for each in found.values()] == ["mcnemar"] * 3 + ["paired bootstrap"]


@pytest.mark.parametrize(
    ("draw", "options", "metrics"),
    [
        (binary, {"pos_label": 0}, ["auroc", "accuracy", "f1", "ap", "brier"]),
        (multiclass, {"task": "multiclass", "num_classes": 4}, ["f1", "auroc"]),
        (multilabel, {"task": "multilabel", "num_classes": 3}, ["accuracy", "f1", "ap"]),
    ],
    ids=["binary", "multiclass", "multilabel"],
)
def test_equal_models_are_rarely_told_apart_and_unequal_ones_are(draw, options, metrics):
    rng, rejected, missed, trials = np.random.default_rng(0), [], [], 100
    options = {"input_type": "logits", "metrics": metrics, "resamples": 100, **options}
    for _ in range(trials):
        logits, target = draw(rng)
        a, b = logits + 0.5 * rng.normal(size=(2, *logits.shape))
        found = ek.compare(a, b, target, **options).values()
        rejected.append([each.p_value < 0.05 for each in found])
        missed.append([not each.low <= 0 <= each.high for each in found])
    assert np.mean(rejected, 0).max() <= 0.12
    assert np.mean(missed, 0).max() <= 0.12
    logits, target = draw(rng, 20)
    for name, each in ek.compare(logits, logits + rng.normal(size=logits.shape), target, **options).items():
        assert each.p_value < 0.05, name
        assert each.high < 0 if name == "brier" else each.low > 0, name


def test_compare_regression():
    rng = np.random.default_rng(0)
    target = rng.normal(size=400)
    a, b = target + rng.normal(size=(2, 400)) * [[0.5], [0.7]]
    found = ek.compare(a, b, target, task="regression", metrics=["mae", "r2"])
    paired = stats.ttest_rel(np.abs(a - target), np.abs(b - target)).confidence_interval()
    assert found["mae"][1:3] == pytest.approx(paired, abs=0.01)
    assert found["r2"].difference == pytest.approx(sk.r2_score(target, a) - sk.r2_score(target, b))
    assert found["r2"].low > 0


def test_cells_that_only_one_model_lacks_are_not_paired():
    logits, target = multilabel(np.random.default_rng(0))
    holed = logits.copy()
    holed[0, 0] = np.nan
    with pytest.raises(ek.InputError, match="not paired"):
        ek.compare(logits, holed, target, task="multilabel", num_classes=3, input_type="logits", nan_policy="omit")


def test_a_label_with_no_cut_outside_the_average():
    options = {"task": "multilabel", "num_classes": 2, "average_over": [0], "threshold": {"maximize": "f1"}}
    low, high, _ = ek.evaluate([[0.9, 0.2], [0.1, 0.3], [0.8, 0.4]], [[1, 0], [0, 0], [1, 0]], **options).interval("f1")
    assert low < high == 1
