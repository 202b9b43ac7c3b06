"""Each sample once, in real multi-process Trainers: the value equals one process's, or the user is told once."""

import warnings

import pytest
import pytorch_lightning as pl
import torch
import torchmetrics
from pytest import approx
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint, TQDMProgressBar
from torch.utils import data
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, StackDataset

import lightning_evalkit as ek
from tests.lightning_models import Echo, loader, reference, rows_of, trainer

ROWS, TOKENS, TINY = rows_of(50), rows_of(23, 5), {"logits": torch.tensor([-1.0, 1]), "target": torch.tensor([0, 1])}
PIXELS = rows_of(11, 4, 4)
DATA, WITH_IDS = StackDataset(**ROWS), ROWS | {"ids": [f"row {index}" for index in range(50)]}
OFF = {"use_distributed_sampler": False}


class Stream(data.IterableDataset):
    def __init__(self, indices):
        self.indices = indices

    def __iter__(self):
        return (DATA[index] for index in self.indices)


class Backwards(DistributedSampler):
    def __iter__(self):
        return reversed(list(super().__iter__()))


class BackwardBatches(BatchSampler):
    def __iter__(self):
        return reversed(list(super().__iter__()))


class Flattening(Echo):
    def validation_step(self, batch, batch_idx):
        return {
            name: values.flatten()
            if name != "ids"
            else values.repeat_interleave(5) * 5 + torch.arange(5).repeat(len(values))
            for name, values in batch.items()
        }


class Drawing(Echo):
    def validation_step(self, dataloader_iter):
        return next(dataloader_iter)[0]


def collate_backwards(samples):
    return data.default_collate(samples[::-1])


def collate_forwards(samples):
    return data.default_collate(samples)


def case(make, told=None, rows=ROWS, module=Echo, callback=None, **options):
    """``make(rank, size)`` gives the loader. Where ``told`` is None, the value must be exact and nothing is said."""
    return {"make": make, "told": told, "rows": rows, "module": module, "callback": callback or {}, "options": options}


def seeded(seed):
    return DataLoader(DATA, 8, sampler=data.SubsetRandomSampler(range(50), torch.Generator().manual_seed(seed)))


CASES = {
    "plain": case(lambda *_: loader(ROWS)),
    "padding alone in its batch": case(lambda *_: loader(ROWS, 4)),
    "shuffle": case(lambda *_: loader(ROWS, shuffle=True)),
    "own DistributedSampler": case(lambda *_: DataLoader(DATA, 8, sampler=DistributedSampler(DATA))),
    "wrapped fixed sampler": case(lambda *_: DataLoader(DATA, 8, sampler=range(49, -1, -1))),
    "batch_size=None": case(lambda *_: loader(ROWS, None)),
    "unrepeated": case(
        lambda *_: DataLoader(DATA, 8, sampler=pl.overrides.distributed.UnrepeatedDistributedSampler(DATA))
    ),
    "EvalSampler": case(lambda *_: DataLoader(DATA, 4, sampler=ek.EvalSampler(DATA))),
    "fewer samples than ranks": case(lambda *_: loader(TINY), rows=TINY),
    "stock BatchSampler": case(
        lambda *_: DataLoader(DATA, batch_sampler=BatchSampler(DistributedSampler(DATA), 8, False)), **OFF
    ),
    "tokens": case(lambda *_: loader(TOKENS), rows=TOKENS),
    "pixels": case(lambda *_: loader(PIXELS), rows=PIXELS),
    "keywords": case(lambda *_: loader(WITH_IDS | {"group": WITH_IDS["ids"], "mask": torch.ones(50)})),
    "flattened": case(lambda *_: loader(TOKENS), "before it is flattened", module=Flattening),
    "flattened, ids": case(
        lambda *_: loader(TOKENS | {"ids": range(23)}), rows=TOKENS, module=Flattening, callback={"dedupe": "ids"}
    ),
    "tokens, ids": case(lambda *_: loader(TOKENS | {"ids": range(23)}), rows=TOKENS, callback={"dedupe": "ids"}),
    "sampler drop_last": case(
        lambda *_: DataLoader(DATA, 8, sampler=DistributedSampler(DATA, drop_last=True)), "loses 2 samples"
    ),
    "loader drop_last": case(lambda *_: loader(ROWS, drop_last=True), "drop_last loses"),
    "limit_val_batches": case(lambda *_: loader(ROWS), "limit_", limit_val_batches=1),
    "random sampler, one seed": case(lambda *_: seeded(0)),
    "random sampler, a seed each": case(lambda rank, _: seeded(rank), "drew differently"),
    "custom batch sampler": case(
        lambda *_: DataLoader(DATA, batch_sampler=BackwardBatches(range(50), 8, False)), "cannot tell which"
    ),
    "custom batch sampler, ids": case(
        lambda *_: DataLoader(StackDataset(**WITH_IDS), batch_sampler=BackwardBatches(range(50), 8, False)),
        callback={"dedupe": "ids"},
    ),
    "own __iter__": case(lambda *_: DataLoader(DATA, 8, sampler=Backwards(DATA)), "cannot tell which"),
    "all the data": case(lambda *_: loader(ROWS), "split='replicated'", **OFF),
    "all the data, said": case(lambda *_: loader(ROWS), callback={"split": "replicated"}, **OFF),
    "all the data, ids": case(lambda *_: loader(WITH_IDS), callback={"dedupe": "ids"}, **OFF),
    "iterable": case(lambda *_: DataLoader(Stream(range(50)), 8), "split='sharded'"),
    "iterable, sharded": case(
        lambda rank, size: DataLoader(Stream(range(rank, 50, size)), 4), callback={"split": "sharded"}
    ),
    "iterable, empty ranks": case(
        lambda rank, _: DataLoader(Stream(range(50 * (rank == 1))), 8), callback={"split": "sharded"}
    ),
    "dataloader_iter": case(lambda *_: loader(ROWS), "dataloader_iter", module=Drawing),
    "in_order=False": case(
        lambda *_: loader(ROWS, num_workers=1, in_order=False, multiprocessing_context="fork"), "in_order"
    ),
    "sorting collate_fn": case(lambda *_: loader(ROWS, 5, collate_fn=collate_backwards), "collate_fn"),
    "orderly collate_fn, said": case(
        lambda *_: loader(ROWS, 5, collate_fn=collate_forwards), callback={"split": "sharded"}
    ),
}


def ddp(size, *callbacks, **options):
    return trainer(*callbacks, **{"devices": size, "strategy": "ddp"} | options)


def run_cases(rank, size):
    found = {}
    for name, each in CASES.items():
        callback = ek.EvalCallback(**each["callback"])
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for _ in range(2):
                runner = ddp(size, callback, **each["options"])
                (values,) = runner.validate(each["module"](), each["make"](rank, size), verbose=False)
        said = [str(one.message) for one in caught if one.category is ek.EvalWarning or "sync_dist" in str(one.message)]
        found[name] = values, callback.results["val"].count, said
    return found


@pytest.fixture(scope="module", params=[3, 4])
def everyone(request, world):
    return world.run(request.param, run_cases, request.param)


@pytest.mark.parametrize("name", CASES)
def test_each_sample_counts_once_or_the_user_is_told_once(name, everyone):
    values, counts, said = zip(*(found[name] for found in everyone), strict=True)
    said, each = [message for messages in said for message in messages], CASES[name]
    assert all(one == values[0] for one in values)
    if each["told"]:
        assert len(said) == 1
        assert each["told"] in said[0]
    else:
        assert (said, counts[0]) == ([], each["rows"]["target"].numel())
        assert values[0] == approx(reference(each["rows"]), abs=1e-15)


def seven_positives(rank, size):
    rows = {"preds": torch.tensor([0, 0, 1, 1, 1, 1, 1]), "target": torch.ones(7)}
    return ddp(size, ek.EvalCallback()).validate(Echo(), loader(rows), verbose=False)[0]["val/recall"]


@pytest.mark.parametrize("size", [1, 2, 3])
def test_five_of_seven(size, world):
    assert world.run(size, seven_positives, size) == [5 / 7] * size


class Ranked(torchmetrics.classification.BinaryAUROC):
    def update(self, preds, target):
        super().update(preds.sigmoid(), target)  # it would guess for each batch whether these are logits


class LogsLoss(Echo):
    def training_step(self, batch):
        outputs = super().training_step(batch)
        self.log("loss", outputs["loss"], on_step=False, on_epoch=True, sync_dist=True, prog_bar=True, batch_size=1)
        return outputs

    def configure_callbacks(self):
        riders = {"theirs": Ranked()}
        return ek.EvalCallback(stages=["train", "val"], threshold={"maximize": "f1"}, extra_metrics=riders)


def fit_beside_the_progress_bar(rank):
    best = ModelCheckpoint(monitor="val/f1", mode="max")
    callbacks = TQDMProgressBar(), best, EarlyStopping("val/f1", mode="max", patience=1)
    runner = ddp(3, *callbacks, max_epochs=5, enable_progress_bar=True, enable_checkpointing=True)
    runner.fit(LogsLoss(), loader(ROWS), loader(ROWS))
    values, epochs = {key: value.item() for key, value in runner.callback_metrics.items()}, runner.current_epoch
    (tiny,) = ddp(3).validate(LogsLoss(), loader(TINY), verbose=False)
    alone = trainer(ek.EvalCallback()).validate(Echo(), loader(TINY)) if rank == 0 else None
    return values, epochs, tiny["val/theirs"], alone


def test_fit_does_not_deadlock_and_ranks_agree(world):
    everyone = world.run(3, fit_beside_the_progress_bar)
    expected = ek.evaluate(ROWS["logits"], ROWS["target"], input_type="logits", threshold={"maximize": "f1"})
    for values, epochs, on_an_empty_rank, _ in everyone:
        for stage in ("train", "val"):
            assert {name: values[f"{stage}/{name}"] for name in expected} == expected.to_dict()
            assert values[f"{stage}/theirs"] == approx(reference(ROWS)["val/auroc"])
        assert (epochs, on_an_empty_rank) == (2, 1)
    assert everyone[0][3] == [reference(TINY)]  # one device, though a process group is still open


class Parallel(Echo):
    def configure_model(self): ...


def tensor_parallel(rank):
    strategy = pl.strategies.ModelParallelStrategy(data_parallel_size=2, tensor_parallel_size=2)
    callback = ek.EvalCallback()
    (values,) = ddp(4, callback, strategy=strategy).validate(Parallel(), loader(TOKENS), verbose=False)
    return values, callback.results["val"].count


@pytest.mark.skipif(not hasattr(pl.strategies, "ModelParallelStrategy"), reason="it came with Lightning 2.3")
def test_only_the_data_parallel_ranks_are_added(world):
    assert world.run(4, tensor_parallel) == [(approx(reference(TOKENS), abs=1e-15), 115)] * 4


def test_ddp_spawn(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    values = ddp(2, ek.EvalCallback(), strategy="ddp_spawn").validate(Echo(), loader(TOKENS), verbose=False)
    assert values == [approx(reference(TOKENS), abs=1e-15)]
