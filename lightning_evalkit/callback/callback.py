"""The Lightning callback."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal, Unpack

from torchmetrics import Metric

from lightning_evalkit.callback.figures import log_figure
from lightning_evalkit.callback.frameworks import (
    AnyCallback,
    loaders_of,
    ranks_of,
    rewind_validation,
    stored_callback_state,
)
from lightning_evalkit.callback.outputs import STEPS
from lightning_evalkit.callback.passes import Pass
from lightning_evalkit.callback.riders import Riders, check_riders
from lightning_evalkit.callback.scalars import log_scalars
from lightning_evalkit.callback.shards import combined_shard, length_of, shard_of
from lightning_evalkit.config.plan import difference
from lightning_evalkit.config.schema import OPTIONS_HELP, Config, Options
from lightning_evalkit.config.thresholds import Threshold
from lightning_evalkit.errors import ConfigError, suggest, warn
from lightning_evalkit.metrics.evaluation import Evaluation
from lightning_evalkit.results.plots import check_plots
from lightning_evalkit.results.result import Result
from lightning_evalkit.tallies.state import FORMAT_VERSION, check_format

_SPLITS = ("auto", "sharded", "replicated")
_BEHIND_A_THRESHOLD = ("task", "num_classes", "classes", "pos_label", "score_label", "threshold")


class EvalCallback(AnyCallback):
    """Logs metrics each epoch from what the steps return, counting each sample once on any number of devices.

    A step returns a mapping with ``logits`` or ``preds``, ``target`` or ``labels``, and any of ``update``'s keywords.

    Args:
        config: A config file, mapping or Config. The options override it.
        stages: Any of train, val and test.
        name: Goes into each key, as in ``val/<name>/f1``.
        extract: Turns ``(outputs, batch)`` into that mapping, for a step that returns something else.
        log_per_class: Also log ``val/f1/<class name>``.
        log_intervals: Also log 95% limits, as ``val/f1_low`` and ``val/f1_high``.
        plots: The kinds of ``Result.plot`` to send to the loggers.
        prog_bar: Show the values in the progress bar.
        extra_metrics: Ordinary torchmetrics metrics by name, which get the same rows without the padding.
        split: For a loader that does not show it: whether each rank has its own samples or all of them.
    """

    def __init__(
        self,
        config: str | Path | Mapping[str, Any] | Config | None = None,
        *,
        stages: Sequence[str] = ("val", "test"),
        name: str | None = None,
        extract: Callable[[Any, Any], Mapping[str, Any]] | None = None,
        log_per_class: bool = False,
        log_intervals: bool = False,
        plots: Sequence[str] = (),
        prog_bar: bool = True,
        extra_metrics: Mapping[str, Metric] | None = None,
        split: Literal["auto", "sharded", "replicated"] = "auto",
        **options: Unpack[Options],
    ) -> None:
        self.stages, self.plots = ((each,) if isinstance(each, str) else tuple(each) for each in (stages, plots))
        for key, value, known in [*(("stages", stage, STEPS) for stage in self.stages), ("split", split, _SPLITS)]:
            if value not in known:
                raise ConfigError(f"cannot be {value!r}. {suggest(value, known)}", key)
        for key in options.keys() - Config.model_fields.keys():
            own = inspect.signature(EvalCallback).parameters
            if (remedy := suggest(key, own)).startswith("Did"):
                raise ConfigError(f"is not an option. {remedy}", key)
        self.config = Config(config, **options)
        check_plots(self.config.plan, self.plots)
        if self.config.plan.rule and "val" not in self.stages and "test" not in self.stages:
            raise ConfigError("a threshold rule is fitted on validation. Add val.", "stages")
        self.name, self.extract, self.split, self.prog_bar = name, extract, split, prog_bar
        self.log_per_class, self.log_intervals = log_per_class, log_intervals
        self.extra_metrics = dict(extra_metrics or {})
        check_riders(self.extra_metrics, self.config.ignore_index)
        self.results: dict[str, Result] = {}
        self.threshold: Threshold | None = None  # what the rule gave on the last validation
        self._restored = False
        self._validated: dict[Any, Threshold] = {}  # the checkpoint that validate() last ran on, with its cut
        self._passes: dict[str, dict[str, Pass]] = {}
        self._running: dict[str, list[Pass]] = {}
        self._told: set[str] = set()

    def monitor(self, metric: str, stage: str = "val", loader: str | int | None = None) -> dict[str, str]:
        """Keywords for ModelCheckpoint and EarlyStopping, such as ``{"monitor": "val/f1", "mode": "max"}``."""
        better = {spec.name: spec.formula.higher_is_better for spec in self.config.plan.specs if spec.average != "none"}
        better |= {name: rider.higher_is_better for name, rider in self.extra_metrics.items()}
        if better.get(metric) is None:
            known = [name for name, direction in better.items() if direction is not None]
            raise ConfigError(
                f"monitor takes a metric's name, not {metric!r}. {suggest(metric.rpartition('/')[2], known)}"
            )
        if stage not in self.stages:
            raise ConfigError(f"does not include {stage!r}. Add it, or monitor one of {self.stages}.", "stages")
        key = f"{self._prefix(stage, '' if loader is None else str(loader))}/{metric}"
        return {"monitor": key, "mode": "max" if better[metric] else "min"}

    def _prefix(self, stage: str, loader: str) -> str:
        return "/".join(filter(None, (stage, self.name, loader)))

    def _keys(self) -> list[str]:
        plan = self.config.plan
        names = [*(spec.name for spec in plan.specs), *self.extra_metrics, *["threshold"] * bool(plan.rule)]
        return [f"{self._prefix(stage, '')}/{name}" for stage in self.stages for name in names]

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        self._restored, self._running = False, {}
        logged = [key for other in trainer.callbacks if isinstance(other, EvalCallback) for key in other._keys()]
        for key in self._keys():
            if logged.count(key) > 1:
                raise ConfigError(f"{key} would be logged twice. Give each EvalCallback a name, as name='head'.")

    def _begin(self, trainer: Any, module: Any, stage: str) -> None:
        if stage not in self.stages:
            return
        if stage == "val":
            rewind_validation(trainer)
        ranks, (loaders, mode) = ranks_of(trainer), loaders_of(trainer, stage)
        own_batches = "dataloader_iter" in inspect.signature(getattr(module, STEPS[stage])).parameters
        dedupes = bool(self.config.dedupe)
        shards = {name: shard_of(loader, ranks, self.split, dedupes, own_batches) for name, loader in loaders.items()}
        lengths = {name: length_of(loader) for name, loader in loaders.items()}
        if len(loaders) > 1 and mode != "sequential":
            shards, lengths = {"": combined_shard(list(shards.values()), set(lengths.values()), mode, dedupes)}, {}
        earlier = self._passes.get(stage, {})
        self._passes[stage] = {}
        for name, shard in shards.items():
            key = name if len(shards) > 1 else ""
            evaluation = earlier[key].evaluation.emptied() if key in earlier else Evaluation(self.config)
            riders = Riders(self.extra_metrics, module.device)
            whole = None if stage == "train" or trainer.fast_dev_run else lengths.get(name)
            self._passes[stage][key] = Pass(stage, evaluation, shard, riders, whole)
        self._running[stage] = list(self._passes[stage].values())

    def _add(self, stage: str, outputs: Any, batch: Any, batch_idx: int, loader: int) -> None:
        if (running := self._running.get(stage)) is not None:
            if batch_idx and not running[loader].shard.batches:
                running[loader].shard.notes.append(
                    "this epoch was resumed midway, so its values cover only part of it."
                )
            running[loader].add(outputs if self.extract is None else self.extract(outputs, batch))

    def _end(self, trainer: Any, module: Any, stage: str) -> None:
        if self._running.pop(stage, None) is None:
            return
        # The progress bar reads these on rank 0 alone, which runs the collectives of any logged with sync_dist.
        trainer.callback_metrics  # noqa: B018
        ranks, speaks = ranks_of(trainer), trainer.is_global_zero and not trainer.sanity_checking
        fitted = None if stage == "val" else self.threshold
        for loader, finished in self._passes[stage].items():
            prefix = self._prefix(stage, loader)
            result = Result(finished.evaluation.finish(ranks, fitted))
            finished.evaluation = finished.evaluation.emptied()
            self.results["/".join(filter(None, (stage, loader)))] = result
            if stage == "val" and result.plan.rule and fitted is None:
                fitted = result.threshold
                if not trainer.sanity_checking:
                    self.threshold = fitted
                    self._validated = {str(trainer.ckpt_path): fitted} if trainer.state.fn == "validate" else {}
            riders = finished.riders.compute(ranks)
            log_scalars(module, prefix, result, riders, self.log_per_class, self.log_intervals, self.prog_bar)
            notes = [f"{prefix}: {note}" for note in (*finished.notes(ranks), " ".join(result.warnings)) if note]
            if speaks:
                for note in notes:
                    if note not in self._told:
                        warn(note)
                self._told.update(notes)
                for kind in self.plots if "dropped" not in result.summary.flags and result.count else ():
                    log_figure(trainer, f"{prefix}/{kind}", result.plot(kind))

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        """The weights are about to change, so an earlier cut lapses, unless this run resumes and will refit it."""
        self._validated = {}
        if not (self._restored and trainer.enable_validation):
            self.threshold = None

    def on_train_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        self._begin(trainer, pl_module, "train")

    def on_train_batch_end(self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if "train" not in self._running:  # a resumed epoch has no start
            self._begin(trainer, pl_module, "train")
        if not outputs and pl_module.automatic_optimization and "train" in self._running:
            self._running["train"][0].shard.batches += 1  # the step returned None to skip this batch
        else:
            self._add("train", outputs, batch, batch_idx, 0)

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self._end(trainer, pl_module, "train")

    def on_validation_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        self._begin(trainer, pl_module, "val")

    def on_validation_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        self._add("val", outputs, batch, batch_idx, dataloader_idx)

    def on_validation_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self._end(trainer, pl_module, "val")

    def on_test_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        if "test" in self.stages and self.config.plan.rule:
            if trainer.ckpt_path is not None and str(trainer.ckpt_path) in self._validated:
                self.threshold = self._validated[str(trainer.ckpt_path)]
            elif trainer.ckpt_path is not None and not self._restored:
                self.threshold = None  # a cut fitted on other weights than the checkpoint's would be silently wrong
                if state := stored_callback_state(trainer, self.state_key):
                    self.load_state_dict(state)
            if self.threshold is None:
                raise ConfigError(
                    f"the rule {self.config.plan.rule} is never fitted on test, and no cut has been fitted for these "
                    "weights. Run trainer.validate() first, pass the ckpt_path of a full checkpoint that was saved "
                    "with this callback, or give a number.",
                    "threshold",
                )
        self._begin(trainer, pl_module, "test")

    def on_test_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        self._add("test", outputs, batch, batch_idx, dataloader_idx)

    def on_test_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self._end(trainer, pl_module, "test")

    @property
    def state_key(self) -> str:
        """Only a fitted threshold is stored. Without a rule, the key has only to differ from other callbacks'."""
        return f"EvalCallback[{self.name or ''}]" + ("" if self.config.plan.rule else f" at {id(self)}")

    def _settings(self) -> dict[str, Any]:
        return {key: value for key, value in self.config.plan.settings.items() if key in _BEHIND_A_THRESHOLD}

    def state_dict(self) -> dict[str, Any]:
        if self.threshold is None:
            return {}
        return {"format": FORMAT_VERSION, "settings": self._settings(), "threshold": asdict(self.threshold)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        check_format(state_dict)
        if unlike := difference(self._settings(), state_dict["settings"]):
            raise ConfigError(
                f"This callback and the checkpoint's differ in {unlike}. Use the config that it was saved with, "
                "or give this callback another name to fit afresh."
            )
        self.threshold, self._restored = Threshold(**state_dict["threshold"]), True

    def __getstate__(self) -> dict[str, Any]:
        # Lightning binds log and log_dict to the module, which would be pickled with them.
        state = {key: value for key, value in self.__dict__.items() if key not in ("log", "log_dict")}
        return state | {"_passes": {}, "_running": {}}


EvalCallback.__doc__ = f"{EvalCallback.__doc__}{OPTIONS_HELP}"
