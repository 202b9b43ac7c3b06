"""Evaluators on real gloo processes."""

import pytest
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, StackDataset

import lightning_evalkit as ek
from benchmarks.traffic import Traffic, predicted_bytes
from tests.catalog import SETUPS, assert_same, observed, part

PROBS = torch.rand(1000, generator=torch.manual_seed(0)).bfloat16().float()
TARGET = (torch.rand(1000) < PROBS).long()


def shares(size):
    """Uneven, and from three ranks on, rank 1 has no rows."""
    owner = torch.arange(90) ** 2 % 11 % size
    return [(owner.masked_fill(owner == 1, 0) if size > 2 else owner) == rank for rank in range(size)]


def every_setup(rank, size):
    mine = shares(size)[rank]
    found = {}
    for setup in SETUPS:
        rows = setup.rows()
        with torch.inference_mode(rank % 2 == 0):
            found[setup.name] = observed(setup.fed(*[part(rows, mine)] * bool(mine.any())))
        overlapping = part(rows | {"ids": torch.arange(90)}, mine | (torch.arange(90) % 4 == rank))
        found[setup.name, "dedupe"] = observed(setup.fed(overlapping, dedupe="ids"))
    return found


@pytest.mark.parametrize("size", [1, 2, 3, 4, pytest.param(8, marks=pytest.mark.slow)])
def test_every_metric_equals_one_process(size, world):
    everyone = world.run(size, every_setup, size)
    for setup in SETUPS:
        expected, with_ids = (observed(setup.fed(setup.rows() | ids)) for ids in ({}, {"ids": torch.arange(90)}))
        for found in everyone:
            assert_same(setup, found[setup.name], expected)
            assert_same(setup, found[setup.name, "dedupe"], with_ids)


def unlike_ranks(rank):
    probs, target, found = PROBS[rank::3], TARGET[rank::3], {}

    def attempt(name, batch, call="update", **options):
        evaluator = ek.Evaluator(**options)
        if batch:
            getattr(evaluator, call)(**{"preds": probs, "target": target} | batch)
        try:
            found[name] = evaluator.result().to_dict()
        except ValueError as error:
            found[name] = str(error)

    plain = {"target": target}
    attempt("dtypes", {"preds": probs.to([torch.bfloat16, torch.float32, torch.float64][rank])})
    copies = 1200 if rank == 0 else 1  # enough for rank 0 alone to hold a histogram
    attempt("histogram", {"preds": probs.bfloat16().repeat(copies), "target": target.repeat(copies)})
    attempt("weights", {"sample_weight": torch.full_like(probs, 2.5)} if rank == 1 else plain)
    attempt("groups", {"group": ["only here"] * len(probs)} if rank == 2 else plain)
    attempt("labels", {"preds": probs > 0.5} if rank == 0 else None)
    attempt("nobody", None)
    attempt("dropped", plain, max_memory=100 if rank == 1 else 10**6)
    attempt("nan", {"preds": probs * torch.nan} if rank == 1 else plain)
    attempt("bad value", {"target": target * 7} if rank == 2 else plain)
    attempt("bad forward", {"target": target * 7} if rank == 2 else plain, call="forward")
    attempt("nan raise", {"preds": probs * torch.nan} if rank == 1 else plain, nan_policy="raise")
    attempt("config", plain, threshold=0.3 if rank == 1 else 0.5)
    attempt("input type", {"preds": target} if rank == 1 else plain)
    attempt("local", plain, sync_on_compute=False)
    return found


def test_ranks_that_differ_never_hang(world):
    first, *others = world.run(3, unlike_ranks)
    for rank, found in enumerate([first, *others]):
        assert found.pop("local") == ek.evaluate(PROBS[rank::3], TARGET[rank::3]).to_dict()
        assert repr(found) == repr(first)
    rank = torch.arange(1000) % 3
    assert first["dtypes"] == first["groups"] == ek.evaluate(PROBS, TARGET).to_dict()
    for name, weights in {"weights": 1 + 1.5 * (rank == 1), "histogram": 1 + 1199 * (rank == 0)}.items():
        assert first[name] == pytest.approx(ek.evaluate(PROBS, TARGET, sample_weight=weights).to_dict(), abs=1e-14)
    assert first["labels"] == ek.evaluate(PROBS[::3] > 0.5, TARGET[::3]).to_dict()
    assert str(list(first["dropped"].values())) == str([*list(first["dtypes"].values())[:3], float("nan")])
    assert all(value != value for name in ("nobody", "nan") for value in first[name].values())
    assert "target holds 7" in first["bad value"] == first["bad forward"]
    assert "333 rows have NaN" in first["nan raise"]
    assert "differ in threshold" in first["config"]
    assert "differ in input_type (labels against probs)" in first["input type"]


def traffic(rank, size):
    generator, found = torch.manual_seed(rank), {}
    target = torch.arange(20_000) < 100
    counts = ["accuracy", "precision", "recall", "f1", "mcc", "kappa", "jaccard", "specificity"]
    for name, metrics in {"counts": counts, "default": None, "many": [*counts, "auroc", "ap", "eer"]}.items():
        evaluator = ek.Evaluator(metrics=metrics)
        with Traffic() as updating:
            evaluator(torch.rand(20_000, generator=generator), target)
            evaluator.result(sync=False)
        for positives in (0, 1000):
            evaluator.update(torch.rand(positives, generator=generator), torch.ones(positives))
            with Traffic() as computing:
                evaluator.compute()
        found[name] = updating.calls, computing.calls, computing.received
    return found


@pytest.mark.parametrize("size", [2, 4])
def test_few_collectives_and_no_negatives_travel(size, world):
    for found in world.run(size, traffic, size):
        assert [calls[:2] for calls in found.values()] == [(0, 2), (0, 5), (0, 5)]
        assert found["default"][2] == pytest.approx(predicted_bytes(size, 1, 1100 * size), rel=0.05)


def subgroups(rank):
    group = [dist.new_group(ranks) for ranks in ([0, 1], [2, 3])][rank // 2]
    data = StackDataset(*(values[rank // 2 :: 2][:333] for values in (PROBS, TARGET)))
    metric = ek.AUROC(process_group=group).clone()
    for batch in DataLoader(data, 50, sampler=ek.EvalSampler(data, group)):
        metric.update(*batch)
    metric.persistent(True)
    return metric.compute(), metric.state_dict()


def finish_saved(rank, states):
    metric = ek.AUROC()
    for state in states[rank::3]:
        metric.merge_state(state)
    return metric.compute()


def test_subgroups_and_state_finished_on_another_world_size(world):
    values, states = zip(*world.run(4, subgroups), strict=True)
    for rank, value in enumerate(values):
        assert value == ek.AUROC()(PROBS[rank // 2 :: 2][:333], TARGET[rank // 2 :: 2][:333])
    assert world.run(3, finish_saved, states) == [ek.AUROC()(PROBS[:666], TARGET[:666])] * 3


def under_fabric(rank):
    from lightning import Fabric

    fabric = Fabric(accelerator="cpu", devices=3, strategy="ddp")
    fabric.launch()
    data, evaluator = StackDataset(PROBS, TARGET), ek.Evaluator()
    for batch in fabric.setup_dataloaders(DataLoader(data, 64, sampler=ek.EvalSampler(data))):
        evaluator.update(*batch)
    return evaluator.result().to_dict()


def test_fabric(world):
    assert world.run(3, under_fabric) == [ek.evaluate(PROBS, TARGET).to_dict()] * 3


def synced_by_hand(rank):
    metric = ek.Recall(sync_on_compute=False)
    metric.update([rank], [1])
    with metric.sync_context():
        together = metric.compute()
    return together, metric.compute()


def test_a_manual_sync_makes_compute_collective(world):
    assert world.run(2, synced_by_hand) == [(0.5, 0), (0.5, 1)]
