"""Plots and tables: what they show, and that users' text stays text."""

import io

import numpy as np
import pytest
import torch

import lightning_evalkit as ek
from benchmarks.data import binary, multiclass
from lightning_evalkit.results.plots import KINDS
from tests import scikit as sk

NAMES = ["<b>", r"$\frac$", "_a/b"]
METRICS = ["auroc", "f1", "ece", "confusion_matrix"]
RESULTS = {
    "binary": lambda: ek.evaluate(*binary(200), classes=NAMES[:2], pos_label=0, metrics=METRICS),
    "multiclass": lambda: ek.evaluate(*multiclass(90, 3), task="multiclass", classes=NAMES, metrics=METRICS),
    "many": lambda: ek.evaluate(*multiclass(600, 300), task="multiclass", num_classes=300, metrics=METRICS),
    "multilabel": lambda: ek.evaluate(*binary(90, 0.4, [3]), task="multilabel", classes=NAMES, metrics=METRICS),
}


def lines(figure):
    return {line.get_label(): line.get_xydata() for line in figure.axes[0].lines}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("task", RESULTS)
def test_every_plot_renders(kind, task):
    figure = RESULTS[task]().plot(kind)
    figure.savefig(io.BytesIO(), dpi=30)  # bad mathematics in a name would raise here
    ax = figure.axes[0]
    assert ax.get_xlabel()
    assert ("positive class: <b>" in ax.get_title()) == (task == "binary")
    if kind == "roc":
        legend = " ".join(text.get_text() for text in ax.get_legend().texts)
        assert "chance" in legend
        assert "operating point" in legend
        assert task in ("binary", "many") or "_a/b" in legend


def test_a_long_curve_is_thinned_and_keeps_its_area():
    metric = ek.AUROC()
    metric.update(*binary(300_000))
    figure, _ = metric.plot()
    curve = next(iter(lines(figure).values()))
    assert len(curve) < 3000
    assert sk.auc(*curve.T) == pytest.approx(metric.compute().item(), abs=1e-4)


@pytest.mark.parametrize("positive", [0, 1])
def test_the_threshold_plot_shows_the_recall_at_each_threshold(positive):
    probs, target = binary(40)
    cuts, drawn = lines(ek.evaluate(probs, target, pos_label=positive).plot("threshold"))["recall"][1:-1:20].T
    assert drawn.tolist() == [sk.recall_score(target, probs.double() >= cut, pos_label=positive) for cut in cuts]


def test_the_notebook_table_escapes_names():
    page = ek.evaluate(
        [0, 1], [0, 1], classes=NAMES[:2], pos_label=0, group=["<i>", "1e3"], zero_division=1
    )._repr_html_()
    assert "<table>" in page
    assert "&lt;b&gt;" in page
    assert "1e3" in page
    assert "<b>" not in page
    assert "<i>" not in page


def test_the_report_names_the_worst_group_and_the_most_confused_pairs():
    target = torch.arange(600) % 6
    guess = target.masked_fill((target == 4) & (torch.arange(600) < 300), 2)
    report = ek.evaluate(
        guess, target, task="multiclass", classes=list("abcdef"), metrics=["accuracy"], group=np.arange(600) // 300
    ).report()
    rows = [line.split() for line in report.splitlines()]
    assert ["e", "taken", "for", "c", "50"] in rows
    assert ["0", "300", "0.83"] in rows
    assert ["worst", "group", "0"] in rows
