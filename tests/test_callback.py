"""The callback in real Trainers, on one process."""

import pickle
import warnings

import lightning.pytorch
import pandas as pd
import pytest
import pytorch_lightning as pl
import torch
import torchmetrics
from pytest import approx
from pytorch_lightning.callbacks import EarlyStopping, LambdaCallback, ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger
from pytorch_lightning.utilities import CombinedLoader

import lightning_evalkit as ek
from tests import scikit as sk
from tests.lightning_models import Echo, UnifiedEcho, loader, reference, rows_of, trainer

ROWS, OTHER = rows_of(50), rows_of(37, seed=1)
PACKAGES = pytest.mark.parametrize(("package", "module"), [(pl, Echo), (lightning.pytorch, UnifiedEcho)])


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def exactly(values):
    return approx(values, abs=1e-15)


def logged(fitted):
    return {key: value.item() for key, value in fitted.callback_metrics.items()}


@PACKAGES
def test_validate_then_fit_then_test(package, module):
    callback, model = ek.EvalCallback(stages=["train", "val", "test"]), module()
    runner = trainer(callback, package=package, max_epochs=2)
    assert runner.validate(model, loader(ROWS)) == [exactly(reference(ROWS))]
    runner.fit(model, loader(OTHER), loader(ROWS))
    assert logged(runner) == exactly(reference(ROWS) | reference(OTHER, "train"))
    assert runner.test(model, loader(OTHER)) == [exactly(reference(OTHER, "test"))]
    assert {stage: result.count for stage, result in callback.results.items()} == {"val": 50, "train": 37, "test": 37}
    assert b"Echo" not in pickle.dumps(callback)
    assert package.Trainer(callbacks=callback, logger=False).callbacks[0] is callback


def test_a_healthy_run_adds_no_warning():
    def warned(*callbacks):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            one_class_first = {name: values[ROWS["target"].argsort()] for name, values in ROWS.items()}
            trainer(*callbacks, enable_progress_bar=True).fit(Echo(), loader(ROWS), loader(one_class_first))
        return {str(each.message) for each in caught}

    assert warned(ek.EvalCallback()) <= warned()


class Drifting(Echo):
    """Perfect in epoch 1, and backwards in every other."""

    def validation_step(self, batch, batch_idx):
        return {"preds": (batch["target"] == (self.current_epoch == 1)).float(), "labels": batch["target"]}

    def configure_optimizers(self):
        optimizer = super().configure_optimizers()
        scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, "max", patience=0)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "monitor": "val/f1"}}


def test_monitors_see_the_value_in_the_same_epoch():
    callback, bars = ek.EvalCallback(), []
    best = ModelCheckpoint(**callback.monitor("f1"))
    bar = LambdaCallback(on_validation_end=lambda t, _: bars.append(t.progress_bar_metrics["val/f1"]))
    stop = EarlyStopping(**callback.monitor("f1"), patience=1)
    runner = trainer(best, stop, bar, callback, max_epochs=9, enable_checkpointing=True, num_sanity_val_steps=0)
    runner.fit(Drifting(), loader(ROWS), loader(ROWS))
    assert bars == [0, 1, 0]
    assert "epoch=1" in best.best_model_path
    assert runner.optimizers[0].param_groups[0]["lr"] == approx(0.01)


def test_each_validation_within_an_epoch_stands_alone():
    callback, counts = ek.EvalCallback(stages=["train", "val"]), []
    counter = LambdaCallback(on_validation_end=lambda *_: counts.append(callback.results["val"].count))
    trainer(callback, counter, val_check_interval=0.5).fit(Echo(), loader(rows_of(48)), loader(ROWS))
    assert counts == [16, 50, 50]
    assert callback.results["train"].count == 48


@pytest.mark.parametrize(
    ("wrap", "names"),
    [
        (lambda a, b: [a, b], ["0", "1"]),
        (lambda a, b: {"z": a, "a": b}, ["z", "a"]),
        (lambda a, b: CombinedLoader({"x": [a], "y": b}, "sequential"), ["x/0", "y"]),
    ],
)
def test_several_loaders(wrap, names):
    callback = ek.EvalCallback(name="head")
    first, _ = trainer(callback).validate(Echo(), wrap(loader(ROWS), loader(OTHER)))
    assert first == exactly(reference(ROWS, f"val/head/{names[0]}") | reference(OTHER, f"val/head/{names[1]}"))
    assert list(callback.results) == [f"val/{name}" for name in names]
    assert callback.monitor("f1", loader=names[1])["monitor"] in first


@pytest.mark.parametrize(("mode", "message"), [("max_size_cycle", "counted twice"), ("min_size", "loses")])
def test_loaders_that_give_one_batch_together(mode, message):
    callback = ek.EvalCallback(extract=lambda outputs, batch: batch[1])

    class Combined(Echo):
        def validation_step(self, batch, batch_idx): ...

    with pytest.warns(ek.EvalWarning, match=message):
        trainer(callback).validate(Combined(), CombinedLoader([loader(ROWS), loader(OTHER)], mode))
    assert list(callback.results) == ["val"]


class Linear(Echo):
    def __init__(self):
        super().__init__()
        self.layer, self.seen, self.f1 = torch.nn.Linear(1, 1), [], ek.F1Score(input_type="logits")
        torch.nn.init.ones_(self.layer.weight), torch.nn.init.zeros_(self.layer.bias)

    def validation_step(self, batch, batch_idx):
        logits = self.layer(batch["logits"][:, None])
        self.seen.append(logits)
        self.f1(logits, batch["target"])
        self.log("own_f1", self.f1)
        return {"logits": logits, "target": batch["target"]}


@pytest.mark.parametrize("precision", ["bf16-mixed", "bf16-true", "64-true", "compiled"])
def test_precisions_compilation_and_self_log(precision):
    rows, model = rows_of(1500), Linear()
    rows["target"] = rows["target"].float()
    runner = trainer(ek.EvalCallback(), precision="32-true" if precision == "compiled" else precision)
    ran = torch.compile(model, backend="eager") if precision == "compiled" else model
    (values,) = runner.validate(ran, loader(rows, 500))
    expected = reference(rows | {"logits": torch.cat(model.seen)})
    assert values == exactly(expected | {"own_f1": expected["val/f1"]})
    assert model.f1.update_count == 0  # Lightning has reset it


@pytest.mark.parametrize(
    ("returned", "options", "message"),
    [
        (lambda batch: None, {}, r'(?s)returned nothing.*return \{"logits": self\(x\), "target": y\}'),
        (lambda batch: batch["logits"], {}, "returned a Tensor"),
        (lambda batch: {"loss": 0}, {}, r"the keys \['loss'\]"),
        (lambda batch: batch | {"preds": batch["logits"]}, {}, "both preds and logits"),
        (lambda batch: batch, {"input_type": "probs"}, "the config has input_type: probs"),
    ],
)
def test_a_step_without_usable_predictions_fails_on_its_first_batch(returned, options, message):
    class Wrong(Echo):
        def validation_step(self, batch, batch_idx):
            assert batch_idx == 0
            return returned(batch)

    with pytest.raises(ek.InputError, match=message):
        trainer(ek.EvalCallback(**options)).validate(Wrong(), loader(ROWS))


def test_two_heads_need_names():
    def flipped(outputs, batch):
        return {"logits": -outputs["logits"], "target": batch["target"]}

    (values,) = trainer(ek.EvalCallback(), ek.EvalCallback(name="b", extract=flipped)).validate(Echo(), loader(ROWS))
    assert values["val/auroc"] + values["val/b/auroc"] == approx(1)
    with pytest.raises(ek.ConfigError, match="val/f1 would be logged twice"):
        trainer(ek.EvalCallback(), ek.EvalCallback(metrics=["f1"])).validate(Echo(), loader(ROWS))


def test_wrong_options_fail_at_once():
    for options, message in [
        ({"stages": ["validation"]}, "Choose from train, val, test"),
        ({"log_perclass": True}, "Did you mean 'log_per_class'"),
        ({"pos_lable": 0}, "Did you mean 'pos_label'"),
        ({"plots": ["rock"]}, "Did you mean 'roc'"),
        ({"plots": ["calibration"]}, "ece in `metrics`"),
    ]:
        with pytest.raises(ValueError, match=message):
            ek.EvalCallback(**options)
    with pytest.raises(ek.ConfigError, match="Did you mean 'auroc'"):
        ek.EvalCallback().monitor("auc")


def test_classes_intervals_keywords_and_riders_are_logged():
    riders = {"theirs": torchmetrics.AUROC(task="binary")}
    callback = ek.EvalCallback(
        classes=["a/b", "<c>"],
        metrics=["recall", "confusion_matrix"],
        log_per_class=True,
        log_intervals=True,
        extra_metrics=riders,
    )
    (values,) = trainer(callback).validate(Echo(), loader(ROWS | {"group": ["x", "y"] * 25}))
    low, high, _ = callback.results["val"].interval("recall")
    recalls = sk.recall_score(ROWS["target"], ROWS["logits"] >= 0, average=None)
    expected = {
        "recall": recalls[1],
        "recall/a/b": recalls[0],
        "recall/<c>": recalls[1],
        "recall_low": low,
        "recall_high": high,
    }
    assert values == approx(
        {f"val/{key}": value for key, value in (expected | {"theirs": reference(ROWS)["val/auroc"]}).items()}
    )
    assert list(callback.results["val"].groups) == ["x", "y"]
    with pytest.raises(ek.InputError, match="would ignore the step's mask"):
        trainer(callback).validate(Echo(), loader(ROWS | {"mask": ROWS["target"]}))


def test_drop_last_is_mentioned_once():
    with pytest.warns(ek.EvalWarning, match="drop_last") as caught:
        trainer(ek.EvalCallback(), max_epochs=3).fit(Echo(), loader(ROWS), loader(ROWS, drop_last=True))
    assert sum(each.category is ek.EvalWarning for each in caught) == 1


SATURATED, SATURATED_TEST = ({**rows, "logits": rows["logits"] + 40} for rows in (ROWS, OTHER))
RULE = {"threshold": {"recall": 0.9}, "metrics": ["recall", "specificity"]}


def at_the_validation_cut(prefix):
    positives = SATURATED["logits"][SATURATED["target"] == 1]
    flagged = SATURATED_TEST["logits"] >= positives.sort(descending=True).values[29]  # 30 of 33 reach 0.9
    specificity, recall = sk.recall_score(OTHER["target"], flagged, average=None)
    return {f"{prefix}/recall": recall, f"{prefix}/specificity": specificity, f"{prefix}/threshold": 1}


def test_a_rule_is_fitted_on_the_first_validation_loader_and_travels_in_the_checkpoint():
    fitted = trainer(ek.EvalCallback(**RULE))
    fitted.fit(Echo(), loader(ROWS), [loader(SATURATED), loader(SATURATED_TEST)])
    assert logged(fitted).items() >= at_the_validation_cut("val/1").items()
    assert logged(fitted)["val/0/recall"] == 30 / 33
    fitted.save_checkpoint("full.ckpt"), fitted.save_checkpoint("weights.ckpt", weights_only=True)
    assert torch.load("full.ckpt", weights_only=True)["callbacks"]["EvalCallback[]"]["format"] == 1

    callback = ek.EvalCallback(**RULE)
    assert trainer(callback).test(Echo(), loader(SATURATED_TEST), ckpt_path="full.ckpt") == [
        at_the_validation_cut("test")
    ]
    assert "fitted" not in callback.results["test"].report()
    with pytest.raises(ek.ConfigError, match="no cut has been fitted for these weights"):
        trainer(callback).test(Echo(), loader(ROWS), ckpt_path="weights.ckpt")
    with pytest.raises(ek.ConfigError, match="differ in pos_label"):
        trainer(ek.EvalCallback(**RULE, pos_label=0)).test(Echo(), loader(ROWS), ckpt_path="full.ckpt")
    assert trainer().test(Echo(), loader(ROWS), ckpt_path="full.ckpt") == [{}]


def test_neither_the_sanity_check_nor_test_fits_a_rule():
    runner = trainer(ek.EvalCallback(**RULE), check_val_every_n_epoch=5)
    runner.fit(Echo(), loader(ROWS), loader(ROWS))
    with pytest.raises(ek.ConfigError, match=r"never fitted on test.*trainer.validate\(\)"):
        runner.test(Echo(), loader(ROWS))


@pytest.mark.parametrize("hook", ["on_train_batch_end", "on_validation_batch_end", "on_validation_end"])
@pytest.mark.parametrize("interval", [4, 1.0])
def test_validation_is_whole_after_a_mid_epoch_resume(hook, interval, recwarn):
    def save(runner, *_, **__):
        calls.append(hook)
        if len(calls) == (1 if hook == "on_validation_end" else 2):
            runner.save_checkpoint("midway.ckpt")

    calls, counts, options = [], [], {"val_check_interval": interval, "max_epochs": 2, "num_sanity_val_steps": 0}
    trainer(LambdaCallback(**{hook: save}), **options).fit(Echo(), loader(rows_of(64)), loader(ROWS))
    callback = ek.EvalCallback(stages=["train", "val"])
    counter = LambdaCallback(on_validation_end=lambda *_: counts.append(callback.results["val"].count))
    trainer(callback, counter, **options).fit(Echo(), loader(rows_of(64)), loader(ROWS), ckpt_path="midway.ckpt")
    assert set(counts) == {50}
    if interval == 4:
        assert "train: this epoch was resumed" in str(recwarn.pop(ek.EvalWarning).message)


@PACKAGES
def test_from_a_lightning_cli_file(package, module, tmp_path, monkeypatch):
    (tmp_path / "cli.yaml").write_text(
        """
trainer:
  logger: false
  accelerator: cpu
  callbacks:
    - class_path: lightning_evalkit.EvalCallback
      init_args:
        config: eval.yaml
        stages: [val]
    - class_path: lightning_evalkit.EvalCallback
      init_args:
        name: zero
        pos_label: 0
        metrics: [auroc, {metric: recall, name: found}]
"""
    )
    (tmp_path / "eval.yaml").write_text("pos_label: 1")
    monkeypatch.setattr("sys.argv", ["main"])
    cli = pytest.importorskip(f"{package.__name__}.cli").LightningCLI(
        module, args=["--config", "cli.yaml"], run=False, save_config_callback=None
    )
    (values,) = cli.trainer.validate(cli.model, loader(ROWS))
    found = sk.recall_score(ROWS["target"], ROWS["logits"] >= 0, pos_label=0)
    assert values == exactly(
        reference(ROWS) | {"val/zero/auroc": reference(ROWS)["val/auroc"], "val/zero/found": found}
    )


def fit_with_plots(logger):
    callback = ek.EvalCallback(plots=["roc"], stages=["train", "val"], name="a b")
    trainer(callback, logger=logger, max_epochs=2).fit(Echo(), loader(ROWS), loader(ROWS))


def test_plots_are_written_beside_a_csv_log_on_the_scalars_step(tmp_path):
    fit_with_plots(CSVLogger("logs", "", 0))
    table = pd.read_csv("logs/version_0/metrics.csv", float_precision="round_trip")
    expected = {
        f"{stage}-a%20b-roc-step{step}.png"
        for stage in ("train", "val")
        for step in table.dropna(subset=f"{stage}/a b/f1").step
    }
    assert {path.name for path in tmp_path.glob("logs/version_0/plots/*")} == expected
    assert len(expected) == 4
    assert table["val/a b/f1"].dropna().tolist() == exactly([reference(ROWS)["val/f1"]] * 2)


def test_plots_reach_tensorboard():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    fit_with_plots(pl.loggers.TensorBoardLogger("logs", "", 0))
    events = EventAccumulator("logs/version_0").Reload()
    assert (
        [image.step for image in events.Images("val/a b/roc")]
        == [scalar.step for scalar in events.Scalars("val/a b/f1")]
        == [6, 13]
    )


def test_plots_reach_wandb_offline(tmp_path, monkeypatch):
    for name, value in {"MODE": "offline", "ERROR_REPORTING": "false", "SILENT": "true"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path))
    import wandb

    try:
        fit_with_plots(pl.loggers.WandbLogger(offline=True, save_dir=tmp_path))
    finally:
        wandb.teardown()
    assert len(list(tmp_path.glob("wandb/offline-run-*/files/media/images/*/a b/roc*.png"))) == 4


def test_plots_reach_mlflow_offline(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    fit_with_plots(pl.loggers.MLFlowLogger(tracking_uri=(tmp_path / "mlruns").as_uri()))
    assert len(list(tmp_path.glob("mlruns/*/*/artifacts/plots/*roc-step*.png"))) == 4


def test_self_log_on_each_step():
    class Logs(Linear):
        def training_step(self, batch):
            self.f1(batch["logits"], batch["target"])
            self.log("f1", self.f1, on_step=True, on_epoch=True)
            return super().training_step(batch)

    runner = trainer()
    runner.fit(Logs(), loader(ROWS, 25))
    last_batch = {name: values[25:] for name, values in ROWS.items()}
    assert (logged(runner)["f1_step"], logged(runner)["f1_epoch"]) == (
        reference(last_batch)["val/f1"],
        reference(ROWS)["val/f1"],
    )


def test_a_near_miss_of_a_keyword_is_mentioned():
    with pytest.warns(ek.EvalWarning, match="'weights' is not read.*'sample_weight'"):
        trainer(ek.EvalCallback()).validate(Echo(), loader(ROWS | {"weights": torch.ones(50)}))


def test_wrapped_riders_and_ignored_rows():
    extremes = {"mae": torchmetrics.MinMaxMetric(torchmetrics.MeanAbsoluteError())}
    (values,) = trainer(ek.EvalCallback(extra_metrics=extremes)).validate(Echo(), loader(ROWS))
    assert values["val/mae/raw"] == approx((ROWS["logits"] - ROWS["target"]).abs().mean().item())
    with pytest.raises(ek.ConfigError, match="would count the rows whose target is -100"):
        ek.EvalCallback(ignore_index=-100, extra_metrics=extremes)


def test_a_training_step_may_skip_a_batch():
    class Skips(Echo):
        def training_step(self, batch, batch_idx):
            return None if batch_idx == 1 else super().training_step(batch)

    trainer(callback := ek.EvalCallback(stages="train")).fit(Skips(), loader(ROWS))
    assert callback.results["train"].count == 42


def test_the_cut_belongs_to_the_weights_and_to_their_last_validation():
    callback = ek.EvalCallback(**RULE)
    runner = trainer(callback)
    runner.validate(Echo(), loader(ROWS))
    runner.save_checkpoint("stored.ckpt")
    runner.validate(Echo(), loader(SATURATED), ckpt_path="stored.ckpt")
    assert runner.test(Echo(), loader(SATURATED_TEST), ckpt_path="stored.ckpt") == [at_the_validation_cut("test")]
    runner.fit(Echo(), loader(ROWS))
    with pytest.raises(ek.ConfigError, match="no cut has been fitted"):
        runner.test(Echo(), loader(ROWS))
