"""Values that a reader can check with a pencil, and inputs that other libraries get wrong."""

import math
import re
from pathlib import Path

import pytest
import torch
from pytest import approx
from torchmetrics import MetricCollection

import lightning_evalkit as ek

CONFIGS = Path(__file__).parents[1] / "configs"
THREE = {"task": "multiclass", "num_classes": 3}


def test_a_hundred_rows():
    target, preds = [1] * 60 + [0] * 40, [1] * 40 + [0] * 20 + [1] * 10 + [0] * 30
    expected = {"accuracy": 0.7, "precision": 0.8, "recall": 2 / 3, "tpr": 2 / 3, "fnr": 1 / 3, "frr": 1 / 3}
    expected |= {"fpr": 0.25, "far": 0.25, "tnr": 0.75, "f1": 8 / 11}
    result = ek.evaluate(preds, target, metrics=list(expected))
    assert [getattr(result.confusion, cell) for cell in ("tp", "fn", "fp", "tn")] == [40, 20, 10, 30]
    assert result.to_dict() == approx(expected)
    assert result.count == 100


@pytest.mark.parametrize(("file", "order"), [("one_positive", "tn fp fn tp"), ("zero_positive", "tp fn fp tn")])
def test_the_matrix_keeps_its_order_whichever_class_is_positive(file, order):
    confusion = ek.evaluate([0, 0, 1, 0, 1, 0], [1, 0, 1, 1, 0, 1], CONFIGS / f"{file}.yaml").confusion
    assert confusion.matrix.flatten().tolist() == [1, 1, 3, 1]
    assert [getattr(confusion, cell) for cell in order.split()] == [1, 1, 3, 1]


def test_the_report():
    result = ek.evaluate([0, 1, 1, 1, 1, 1], [0, 0, 1, 1, 0, 1])
    rows = [re.split(r"\s{2,}", line) for line in result.report().splitlines()]
    assert ["0", "1.00", "0.33", "0.50", "3"] in rows
    assert ["1", "0.60", "1.00", "0.75", "3"] in rows
    assert ["weighted avg", "0.80", "0.67", "0.62", "6"] in rows
    assert "0.3333" in str(result)
    assert result.per_class["recall"].tolist() == approx([1 / 3, 1])


def test_logits_are_not_guessed_for_each_batch():
    metric = ek.AUROC(input_type="logits")
    for logit, label in zip([-2, 0.95, 1.2, 2.0], [0, 0, 1, 1], strict=True):
        metric.update([logit], [label])
    assert metric.compute() == 1


def test_rounding_overshoot_is_a_probability():
    assert ek.evaluate([1.00001, 0.2, 0.6, -1e-7], [1, 0, 1, 0])["f1"] == 1


@pytest.mark.parametrize("offset", [18, 40, 1000])
def test_saturated_logits_are_not_ties(offset):
    logits, target = torch.arange(4.0) + offset, torch.tensor([0, 0, 1, 1])
    options = {"input_type": "logits", "metrics": ["auroc", "ap"]}
    assert ek.evaluate(logits, target, **options).to_dict() == {"auroc": 1, "ap": 1}
    assert ek.evaluate(torch.stack([-logits, logits], 1), target, **options).to_dict() == {"auroc": 1, "ap": 1}
    many = torch.stack([logits * 0, logits, logits * 0 - math.inf], 1)
    assert ek.evaluate(many, target, average_over=[0, 1], **THREE, **options).to_dict() == {"auroc": 1, "ap": 1}


def test_roc_thresholds_are_on_the_scale_of_the_scores():
    fpr, tpr, thresholds = ek.ROC(input_type="scores")([-0.4, 0.1, 0.3], [0, 1, 1])
    assert thresholds.tolist() == [math.inf, 0.3, 0.1, -math.inf]
    assert (fpr.tolist(), tpr.tolist()) == ([0, 0, 0, 1], [0, 0.5, 1, 1])


def test_a_score_at_the_threshold_is_flagged():
    assert ek.Recall()([0.25, 0.5, 0.75], [0, 1, 1]) == 1
    assert ek.Recall(threshold=0.7)(torch.tensor([0.7]), [1]) == 1  # float32 0.7 is below float64 0.7
    assert ek.Recall(threshold=0.301)(torch.tensor([0.30078]).bfloat16(), [1]) == 0  # equal, were the cut bfloat16


def test_label_zero_as_the_positive_class():
    result = ek.evaluate([0.1, 0.3, 0.6, 0.8, 0.9], [0, 0, 0, 1, 1], pos_label=0)
    assert (result["auroc"], result["f1"]) == (1, 0.8)
    its_own_score = ek.evaluate([0.9, 0.7, 0.4, 0.2, 0.1], [0, 0, 0, 1, 1], pos_label=0, score_label=0)
    assert its_own_score.to_dict() == result.to_dict()


def test_pos_label_changes_the_point_of_view_only():
    probs, target = torch.rand(500, generator=torch.manual_seed(0)).round(decimals=1), torch.arange(500) % 3 == 0
    one, zero = (ek.evaluate(probs, target, pos_label=label, score_label=1, threshold=0.3) for label in (1, 0))
    a, b = one.confusion, zero.confusion
    assert (a.tp, a.fp, a.fn, a.tn) == (b.tn, b.fn, b.fp, b.tp)
    assert one["auroc"] == zero["auroc"]


def test_counts_past_float32():
    metric = ek.AUROC()
    metric.update(torch.full((2**24 + 3,), 0.75), torch.ones(2**24 + 3, dtype=torch.bool))
    metric.update(torch.tensor([0.25]), [0])
    result = metric.result()
    assert (result["auroc"], result.confusion.tp) == (1, 2**24 + 3)


def test_an_absent_class_stays_out_of_the_average():
    with pytest.warns(ek.EvalWarning, match="auroc is NaN for class 2"):
        result = ek.evaluate([[0.8, 0.1, 0.1], [0.1, 0.8, 0.1]], [0, 1], **THREE)
    assert (result["auroc"], result["f1"]) == (1, 1)
    with pytest.warns(ek.EvalWarning, match="f1 is 0/0 for class 2"):
        assert ek.evaluate([0, 1], [0, 1], average_over=[0, 1, 2], **THREE)["f1"] == approx(2 / 3)


def test_one_class_only():
    with pytest.warns(ek.EvalWarning, match="auroc is NaN"):
        assert ek.evaluate([0.3, 0.6, 0.8], [1, 1, 1])["auroc"].isnan()


def test_one_warning_names_every_undefined_class():
    with pytest.warns(ek.EvalWarning) as caught:
        ek.evaluate([0, 0, 0], [0, 1, 2], task="multiclass", classes=["a", "b", "c"])
    assert [str(each.message) for each in caught] == [
        "precision is 0/0 for classes b, c and counts as 0 (zero_division)."
    ]


def test_an_ignored_class_stays_out_of_the_average():
    assert ek.Recall(ignore_index=0, **THREE)([0, 1, 1, 2, 0], [0, 1, 1, 2, 2]) == 0.75


def test_everything_ignored():
    assert ek.Accuracy(ignore_index=-100, **THREE)([0, 1], [-100, -100]).isnan()


def test_one_nan():
    rows = [0.1, 0.2, 0.3, 0.9, math.nan], [0, 0, 0, 1, 0]
    with pytest.warns(ek.EvalWarning, match="1 of 5 rows"):
        assert ek.evaluate(*rows)["precision"].isnan()
    assert ek.evaluate(*rows, nan_policy="omit")["precision"] == 1


def test_a_collection_passes_weights_on():
    collection = MetricCollection([ek.AUROC(), ek.Recall()])
    collection.update([0.9, 0.2, 0.6, 0.1], [1, 1, 0, 0], sample_weight=[1, 9, 1, 1])
    assert collection.compute() == {"AUROC": 0.55, "Recall": 0.1}


def test_a_collection_does_not_fuse_different_settings():
    collection = MetricCollection({"loose": ek.Recall(threshold=0.5), "strict": ek.Recall(threshold=0.8)})
    collection.update([0.95, 0.05], [1, 0])
    collection.update([0.6, 0.7], [1, 1])
    assert collection.compute() == {"loose": 1, "strict": 1 / 3}


@pytest.mark.parametrize("bad", [([0.9, 0.9], [1]), ([0.9], [7]), ([3.0], [1])])
def test_a_rejected_forward_keeps_the_history(bad):
    metric = ek.Recall()
    metric([0.9] * 3, [1] * 3)
    with pytest.raises(ek.InputError):
        metric(*bad)
    assert metric([0.1], [1]) == 0
    assert metric.compute() == 0.75


def test_ties_go_to_the_lowest_index(route):
    for scores in (torch.ones(3, 3), torch.ones(3, 9), torch.ones(9, 3).T):
        options = {"task": "multiclass", "num_classes": scores.shape[1]}
        assert ek.ConfusionMatrix(**options)(scores, [0, 1, 2])[:3, 0].tolist() == [1, 1, 1]
        assert ek.Accuracy(top_k=2, **options)(scores / 9, [0, 1, 2]) == 2 / 3


def test_accuracy_ignores_the_average():
    assert ek.Accuracy(average="macro", **THREE)([0, 0, 0, 0], [0, 0, 0, 1]) == 0.75


def test_log_loss_of_extreme_logits():
    assert ek.LogLoss(input_type="logits")([200.0, -200.0], [0, 0]) == 100
    assert ek.LogLoss(input_type="logits", **THREE)([[0.0, 300.0, -math.inf]], [0]) == 300


def test_several_positive_classes_are_pooled():
    options = {"classes": ["none", "moderate", "severe"], "pos_label": ["moderate", "severe"]}
    probs = torch.tensor([[0.4, 0.3, 0.3], [0.7, 0.2, 0.1], [0.55, 0.05, 0.4], [0.2, 0.7, 0.1]])
    for preds, kind in ((probs, "probs"), (probs.log() + 5, "logits")):
        result = ek.evaluate(preds, [2, 0, 1, 0], input_type=kind, **options)
        assert result.confusion.matrix.tolist() == [[1, 1], [1, 1]]
        assert result["auroc"] == 0.5  # 0.6 and 0.45 against 0.3 and 0.8
    assert ek.evaluate([1, 0, 2, 2], [2, 0, 1, 0], **options)["precision"] == 2 / 3
    assert result.classes == ("none", "moderate+severe")
