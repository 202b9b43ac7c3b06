"""What is kept, counted in bytes of state. Peak resident sizes are in the benchmark."""

import subprocess
import sys

import pytest
import torch
from torch.utils._pytree import tree_leaves

import lightning_evalkit as ek
from tests import scikit as sk
from tests.catalog import SETUPS, observed


def state_bytes(metric):
    return sum(leaf.nbytes for leaf in tree_leaves(metric.metric_state) if isinstance(leaf, torch.Tensor))


def rare_events(count, generator, share=0.002):
    target = torch.rand(count, generator=generator) < share
    return torch.randn(count, generator=generator) * 1.5 - 7 + 3 * target, target


def test_five_bytes_a_row():
    metric = ek.Evaluator(input_type="logits")
    metric.update(*rare_events(100_000, torch.manual_seed(0)))
    assert 500_000 <= state_bytes(metric) <= 500_100


@pytest.mark.parametrize(
    ("options", "dtype"), [({}, torch.bfloat16), ({}, torch.float16), ({"bins": 1000}, torch.float32)]
)
def test_constant_memory(options, dtype):
    metric, generator, sizes = ek.Evaluator(input_type="logits", **options), torch.manual_seed(0), []
    for _ in range(3):
        logits, target = rare_events(400_000, generator)
        metric.update(logits.to(dtype), target)
        sizes.append(state_bytes(metric))
    assert sizes[0] == sizes[2] < 1.01 * 2**20


@pytest.mark.parametrize("kind", ["logits", "probs", "scores"])
@pytest.mark.parametrize("positive", [0, 1])
def test_bins_keep_rare_events_and_bound_their_error(kind, positive):
    logits, target = rare_events(500_000, torch.manual_seed(positive))
    preds, exact = logits.sigmoid() if kind == "probs" else logits, sk.roc_auc_score(target, logits)
    options = {"input_type": kind, "metrics": ["auroc"], "pos_label": positive}
    result = ek.evaluate(preds, target, bins=4096, **options)
    assert abs(result["auroc"] - exact) < min(1e-4, result.auroc_error_bound)
    with pytest.warns(ek.EvalWarning, match="few bins"):
        coarse = ek.evaluate(preds, target, bins=8, **options)
    assert 1e-4 < abs(coarse["auroc"] - exact) <= coarse.auroc_error_bound


def test_even_bins_would_tie_these():
    assert ek.AUROC(bins=200)([0.0005, 0.001, 0.003, 0.004], [0, 0, 1, 1]) == 1


def test_past_max_memory_counting_goes_on():
    evaluator, batch = (
        ek.Evaluator(max_memory="1MB"),
        (torch.tensor([0.9, 0.8, 0.1]).repeat(50_000), torch.tensor([1, 0, 0]).repeat(50_000)),
    )
    evaluator.update(*batch)
    with pytest.warns(ek.EvalWarning, match="max_memory.*`bins`.*`metrics`"):
        evaluator.update(*batch)
    evaluator.update(*batch)
    assert state_bytes(evaluator) < 100
    with pytest.warns(ek.EvalWarning, match="dropped"):
        result = evaluator.result()
    assert (result["precision"], result.count, result["auroc"].isnan()) == (0.5, 450_000, True)
    evaluator.reset()
    evaluator.update(*batch)
    assert evaluator.compute()["auroc"] == 1


@pytest.mark.parametrize("setup", SETUPS, ids=lambda setup: setup.name)
@pytest.mark.parametrize("dedupe", [None, "ids"])
def test_past_max_memory_every_value_is_right_or_nan(setup, dedupe):
    rows = setup.rows() | {"ids": torch.arange(90)}
    limited, full = observed(setup.fed(rows, max_memory=200, dedupe=dedupe)), observed(setup.fed(rows))
    for name in setup.config.plan.specs:
        value = limited[name.name]
        assert value.isnan().all() or torch.equal(value, full[name.name]), name.name


UNDER_A_CAP = """
import re, resource, torch, lightning_evalkit as ek
torch.set_num_threads(1)
evaluator, probs = ek.Evaluator(max_memory="40MB"), torch.rand(1_000_000)
evaluator.update(probs, probs > 0.5)
used = 1024 * int(re.search(r"VmData:\\s*(\\d+)", open("/proc/self/status").read())[1])
resource.setrlimit(resource.RLIMIT_DATA, (used + 200_000_000,) * 2)
for _ in range(99):  # 500 MB, if all were kept
    evaluator.update(probs, probs > 0.5)
print(evaluator.result().count, evaluator.compute()["f1"].item() > 0.99)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_max_memory_under_a_real_cap():
    run = subprocess.run([sys.executable, "-c", UNDER_A_CAP], capture_output=True, text=True, check=True)
    assert run.stdout.split() == ["100000000", "True"]


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize("classes", [2000, 250_000])
def test_counts_grow_with_the_classes_not_their_square(classes, deterministic, route):
    torch.use_deterministic_algorithms(deterministic)
    try:
        metric = ek.F1Score(task="multiclass", num_classes=classes)
        assert metric([0, classes - 1], [0, 5]) == 1 / 3
        assert state_bytes(metric) <= 32 * classes + 100
    finally:
        torch.use_deterministic_algorithms(False)


def test_a_matrix_that_cannot_fit_is_refused_at_once():
    with pytest.raises(ek.ConfigError, match=r"465\.7 GiB"):
        ek.ConfusionMatrix(task="multiclass", num_classes=250_000)


def test_many_groups():
    generator = torch.manual_seed(0)
    user, target = torch.arange(400_000) % 100_000, torch.arange(400_000) >= 200_000
    probs = torch.rand(400_000, generator=generator)
    groups = ek.evaluate(probs, target, group=user, metrics=["auroc"]).groups
    negatives, positives = probs.view(2, 2, -1)
    wins = (positives[:, None] > negatives) + 0.5 * (positives[:, None] == negatives)
    assert torch.equal(groups.table()["auroc"], wins.double().mean((0, 1)))
