"""Inputs as models give them, and ordinary mistakes."""

import numpy as np
import pandas as pd
import pytest
import torch

import lightning_evalkit as ek
from tests import scikit as sk

THREE = {"task": "multiclass", "num_classes": 3}
PROBS, TARGET = torch.tensor([0.125, 0.75, 0.25, 0.875, 0.625, 0.375]), torch.tensor([0, 1, 1, 1, 0, 0])
EXPECTED = pytest.approx({"precision": 2 / 3, "recall": 2 / 3, "f1": 2 / 3, "auroc": 7 / 9})

BINARY_FORMS = {
    "column": (PROBS[:, None], TARGET),
    "column target": (PROBS, TARGET[:, None]),
    "two columns": (torch.stack([1 - PROBS, PROBS], 1), TARGET),
    "two columns, column target": (torch.stack([1 - PROBS, PROBS], 1), TARGET[:, None]),
    "cells": (PROBS.view(2, 3), TARGET.view(2, 3)),
    "one channel": (PROBS.view(2, 1, 3), TARGET.view(2, 3)),
    "two channels": (torch.stack([1 - PROBS, PROBS]).view(2, 2, 3).transpose(0, 1), TARGET.view(2, 3)),
    "strided": (PROBS.repeat_interleave(2)[::2], TARGET.repeat_interleave(3)[::3]),
    "lists": (PROBS.tolist(), TARGET.tolist()),
    "reversed arrays": (PROBS.numpy()[::-1], TARGET.numpy()[::-1]),
    "read-only, big-endian": (np.broadcast_to(PROBS.numpy().astype(">f4"), 6), TARGET.numpy().astype(np.uint16)),
    "pandas": (pd.Series(PROBS), pd.Series(TARGET, index=range(6, 0, -1))),
    **{
        str(dtype): (PROBS.to(dtype), TARGET)
        for dtype in (torch.half, torch.bfloat16, torch.double, torch.float8_e4m3fn)
    },
    **{
        f"{dtype} target": (PROBS, TARGET.to(dtype)) for dtype in (torch.bool, torch.uint8, torch.bfloat16, torch.int32)
    },
}


@pytest.mark.parametrize("form", BINARY_FORMS)
def test_binary_forms(form, route):
    evaluator = ek.Evaluator()
    for _ in range(3):  # the later ones skip the checks
        evaluator.update(*BINARY_FORMS[form])
    assert evaluator.result().to_dict() == EXPECTED


def test_forms_may_change_between_batches(route):
    evaluator = ek.Evaluator()
    for form in [*BINARY_FORMS.values()] * 2:
        evaluator.update(*form)
    assert evaluator.result().to_dict() == EXPECTED
    assert evaluator.result().count == 12 * len(BINARY_FORMS)


@pytest.mark.parametrize("shape", [(4, 5), (4, 5, 6), (2, 150, 150)])
@pytest.mark.parametrize("channels_first", [True, False])
@pytest.mark.parametrize("metrics", [["f1"], ["f1", "auroc"]])
def test_tokens_and_pixels(shape, channels_first, metrics, route):
    generator = torch.manual_seed(0)
    probs = torch.rand(*shape, 7, generator=generator).round(decimals=1)
    target = torch.randint(-1, 7, shape, generator=generator)
    target.view(-1)[:7] = torch.arange(7)
    weights, counts = torch.rand(shape[0], generator=generator), target >= 0
    evaluator = ek.Evaluator(task="multiclass", num_classes=7, ignore_index=-1, metrics=metrics, zero_division=0)
    for _ in range(2):
        evaluator.update(probs.movedim(-1, 1).contiguous() if channels_first else probs, target, sample_weight=weights)
    truth, each = target[counts], weights.view(-1, *[1] * (len(shape) - 1)).expand(shape)[counts].double()
    values = evaluator.compute()
    assert values["f1"] == pytest.approx(
        sk.f1_score(truth, probs[counts].argmax(1), average="macro", sample_weight=each)
    )
    if "auroc" in metrics:
        assert values["auroc"] == pytest.approx(sk.roc_auc_score(np.eye(7)[truth], probs[counts], sample_weight=each))


def test_multilabel_channels_and_a_mask_from_the_left():
    generator = torch.manual_seed(0)
    probs, target = torch.rand(4, 3, 5, generator=generator), torch.randint(2, (4, 3, 5), generator=generator)
    known = torch.tensor([[1, 1, 0], [1, 0, 1], [1, 1, 1], [0, 1, 1]]).bool()
    result = ek.evaluate(probs, target, task="multilabel", num_classes=3, mask=known)
    for label in range(3):
        rows = known[:, label], label
        assert result.per_class["auroc"][label] == pytest.approx(
            sk.roc_auc_score(target[rows].flatten(), probs[rows].flatten())
        )


def test_an_ambiguous_class_dimension_is_settled_by_an_earlier_batch_or_refused():
    target = torch.tensor([[0, 1, 1]])
    square = torch.eye(3)[target]
    with pytest.raises(ek.InputError, match="Set class_dim"):
        ek.Accuracy(**THREE)(square, target)
    assert ek.Accuracy(class_dim=-1, **THREE)(square, target) == 1
    assert ek.Accuracy(class_dim=1, **THREE)(square, target) == 2 / 3
    metric = ek.Accuracy(**THREE)
    metric.update(square[:, :2], target[:, :2])
    metric.reset()
    assert metric(square, target) == 1


def test_other_label_values(route):
    result = ek.evaluate(PROBS, TARGET * 2 - 1, classes={-1: "clean", 1: "fraud"})
    assert result.to_dict() == EXPECTED
    matrix = ek.ConfusionMatrix(task="multiclass", classes={3: "c", 1: "a", 2: "b"})([1, 3, 3], [1, 2, 3])
    assert matrix.tolist() == [[1, 0, 0], [0, 0, 1], [0, 0, 1]]


def test_a_narrow_target_is_not_wrapped_onto_ignore_index():
    metric = ek.Accuracy(task="multiclass", num_classes=200, ignore_index=-100)
    assert metric(torch.tensor([0, 1]), torch.tensor([156, 1], dtype=torch.uint8)) == 0.5


def test_argmax_metrics_take_any_scale():
    assert ek.F1Score(**THREE)(torch.eye(3) * 50 - 20, [0, 1, 2]) == 1


SCORES = torch.rand(6, 3)
LABELS = torch.tensor([0, 1, 2, 0, 1, 2])


@pytest.mark.parametrize(
    ("options", "batch", "remedy"),
    [
        ({}, {"preds": PROBS[:5]}, "one entry for each sample"),
        ({}, {"preds": SCORES}, "task: multiclass"),
        ({}, {"preds": SCORES[:, :2], "target": torch.eye(2)[TARGET]}, r"one-hot: pass target.argmax"),
        ({}, {"target": ["a", "b"] * 3}, "name them in `classes`"),
        ({}, {"preds": TARGET}, "earlier batches were probs"),
        ({}, {"preds": PROBS.to(torch.complex64)}, "real"),
        ({}, {"mask": torch.ones(5)}, "mask has shape"),
        ({}, {"sample_weight": torch.ones(6, 2)}, "leading part"),
        ({}, {"group": PROBS}, "integers or strings"),
        ({}, {"group": ["a", None, 1, "b", "c", "d"]}, "all integers or all strings"),
        ({}, {"n_relevant": TARGET}, "does not apply"),
        (THREE, {"target": torch.eye(3)[LABELS]}, r"one-hot, pass target.argmax"),
        (THREE, {"preds": torch.rand(6, 4)}, "Check num_classes"),
        (THREE, {"preds": LABELS.float()}, "input_type: labels"),
        (THREE | {"input_type": "probs"}, {"preds": LABELS, "target": SCORES}, r"order is \(preds, target\)"),
        (THREE | {"ignore_index": 1000}, {"target": LABELS.bfloat16()}, "cannot hold the label 1000"),
    ],
)
def test_a_wrong_shape_or_dtype_raises_at_once_and_changes_nothing(options, batch, remedy):
    good = {"preds": SCORES, "target": LABELS} if options else {"preds": PROBS, "target": TARGET}
    evaluator = ek.Evaluator(**options, metrics=["accuracy"])
    evaluator.update(**good)
    for call in (evaluator.update, evaluator):
        with pytest.raises(ek.InputError, match=remedy):
            call(**good | batch)
    evaluator.update(**good)
    assert evaluator.result().count == 12


@pytest.mark.parametrize(
    ("options", "batch", "message"),
    [
        ({}, {"preds": PROBS * 8}, "holds 7, which is not a probability. Set input_type"),
        ({}, {"preds": PROBS - torch.inf}, "holds -inf"),
        ({}, {"target": TARGET + 1}, "holds 2, but the labels are 0, 1. If your labels start at 1"),
        ({}, {"target": TARGET * -100}, "holds -100.*ignore_index"),
        ({}, {"target": TARGET * torch.nan}, "holds nan.*mask="),
        ({}, {"preds": TARGET.float(), "target": PROBS}, "holds 0.875.*swap the arguments"),
        ({}, {"sample_weight": -PROBS}, "sample_weight holds -0.125"),
        ({}, {"sample_weight": PROBS * torch.inf}, "sample_weight holds inf"),
        ({}, {"mask": PROBS}, "belong in sample_weight"),
        (THREE, {"target": LABELS + 5}, "holds 7, but the labels are 0 to 2"),
        (THREE, {"preds": SCORES + 1}, "input_type"),
        (THREE | {"input_type": "labels"}, {"preds": LABELS + 1}, "preds holds 3"),
    ],
)
def test_a_wrong_value_raises_in_every_compute_until_reset(options, batch, message, route):
    good = {"preds": SCORES, "target": LABELS} if options else {"preds": PROBS, "target": TARGET}
    good |= {"preds": LABELS} if "input_type" in options else {}
    evaluator = ek.Evaluator(**options)
    evaluator.update(**good | batch)
    for _ in range(2):
        evaluator.update(**good)
        with pytest.raises(ek.InputError, match=message):
            evaluator.compute()
    evaluator.reset()
    assert evaluator(**good)["recall"] >= 0


def test_ranking_labels_is_refused():
    with pytest.raises(ek.ConfigError, match="auroc needs scores"):
        ek.AUROC().update(TARGET, TARGET)
    assert list(ek.evaluate(TARGET, TARGET)) == ["precision", "recall", "f1"]
    assert ek.AUROC(input_type="scores")(torch.tensor([2**24, 2**24 + 1]), [0, 1]) == 1


def test_what_was_not_tallied_says_how_to_tally_it():
    counts_only = ek.evaluate(PROBS, TARGET, metrics=["f1"])
    many = ek.evaluate([0], [0], task="multiclass", num_classes=257)
    for ask, remedy in [
        (counts_only.roc, "list auroc"),
        (lambda: counts_only["auroc"], "Add it to `metrics`"),
        (lambda: counts_only.per_class["auroc"], "Add it to `metrics`"),
        (lambda: counts_only.groups, "Pass group="),
        (counts_only.mistakes, "keep_mistakes"),
        (lambda: counts_only.plot("calibration"), "ece in `metrics`"),
        (lambda: many.confusion.matrix, "List confusion_matrix"),
        (lambda: many.threshold, "No threshold"),
        (lambda: ek.evaluate(PROBS, TARGET, metrics=["ap"]).per_class["ap"], "average: macro"),
    ]:
        with pytest.raises(ek.NotTallied, match=remedy):
            ask()
    assert "auroc" not in counts_only


def test_a_result_cannot_be_changed():
    evaluator = ek.Evaluator()
    evaluator.update(PROBS, TARGET)
    result = evaluator.result()
    for tensor in (result["f1"], result.confusion.matrix, result.per_class["f1"], *result.roc()):
        tensor.zero_()
    evaluator.update(PROBS, 1 - TARGET)
    evaluator.compute()
    assert result.to_dict() == EXPECTED
    assert result.confusion.matrix.tolist() == [[2, 1], [1, 2]]
