"""The ``torchmetrics.Metric`` protocol, over an Evaluation.

No state goes through ``add_state``. torchmetrics would cast it with the model, copy it in every ``forward``,
gather it whole, and fuse metrics of a collection whose states happen to match.
"""

from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import cached_property
from inspect import signature
from typing import Any, Unpack

import torch
from lightning_utilities import apply_to_collection
from torch import Tensor
from torchmetrics import Metric

from lightning_evalkit.combine.ranks import Ranks
from lightning_evalkit.config.reuse import config_of
from lightning_evalkit.config.schema import Config, ConfigSource, Options, options_in
from lightning_evalkit.errors import InputError
from lightning_evalkit.kernels.tensors import home
from lightning_evalkit.metrics.evaluation import Evaluation
from lightning_evalkit.results.result import Result

STATE_KEY = "tallies"

_ALONE = Ranks()
# Plain attributes, which can skip Module's slow assignment. A MetricCollection clears _computed on every update.
_BOOKKEEPING = frozenset({
    "_cache", "_computed", "_defaults", "_device", "_dtype", "_dtype_convert", "_enable_grad", "_forward_cache",
    "_is_synced", "_persistent", "_reductions", "_should_unsync", "_stores_state", "_to_sync", "_update_count",
    "_update_signature", "compute", "compute_on_cpu", "compute_with_cache", "dist_sync_fn", "dist_sync_on_step",
    "distributed_available_fn", "evaluation", "process_group", "sync_on_compute", "update",
})  # fmt: skip
_is_compiling = torch.compiler.is_dynamo_compiling


class TallyMetric(Metric):
    full_state_update = False
    is_differentiable = False

    def __init__(
        self,
        config: ConfigSource = None,
        *,
        process_group: Any = None,
        sync_on_compute: bool = True,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(sync_on_compute=sync_on_compute)
        self.process_group = process_group
        self._stores_state = False
        self.evaluation = Evaluation(config_of(config, options))
        self._unwrap()

    @cached_property
    def config(self) -> Config:
        """A copy, as other metrics may share the one in use."""
        shared = self.evaluation.config
        return type(shared)(deepcopy(options_in(shared)))

    def update(
        self,
        preds: Any,
        target: Any,
        *,
        sample_weight: Any = None,
        mask: Any = None,
        group: Any = None,
        ids: Any = None,
        n_relevant: Any = None,
    ) -> None:
        """Add a batch. A wrong shape raises here and changes nothing; a wrong value raises in ``compute``.

        Args:
            sample_weight: Weights, with the target's shape or a leading part of it.
            mask: True or 1 where a row counts; shaped like ``sample_weight``.
            group: Each row's subgroup, as integers or strings. For retrieval, its query.
            ids: Each sample's id, as integers or strings, for ``dedupe`` and ``keep_mistakes``.
            n_relevant: Retrieval only: the relevant items of each row's query, retrieved or not.
        """
        extras = None
        if not (sample_weight is None and mask is None and group is None and ids is None and n_relevant is None):
            extras = {
                "sample_weight": sample_weight,
                "mask": mask,
                "group": group,
                "ids": ids,
                "n_relevant": n_relevant,
            }
        if _is_compiling():
            torch.compiler.disable(self.evaluation.add)(preds, target, extras)
        else:
            self.evaluation.add(preds, target, extras)
        self.__dict__["_update_count"] += 1  # assigning to a Module costs as much as the whole update

    update.__signature__ = signature(update)  # type: ignore[attr-defined]  # or each new Metric works it out again

    def forward(self, preds: Any, target: Any, **keywords: Any) -> Any:
        """Add a batch, and give the value of that batch alone, on this process and without warnings."""
        batch_value = torch.compiler.disable(self._batch_value) if _is_compiling() else self._batch_value
        value = self.__dict__["_forward_cache"] = batch_value(preds, target, keywords)
        return value

    def _batch_value(self, preds: Any, target: Any, keywords: dict[str, Any]) -> Any:
        checked = self.evaluation.checked(preds, target, keywords)
        try:
            outcome = self.evaluation.alone(checked).finish(_ALONE)
        except InputError:
            if self._ranks(self.sync_on_compute).size == 1:
                raise
            # Raising on this rank alone would leave the others waiting. compute() raises on all of them.
            outcome = Evaluation(self.evaluation.config, None, checked and checked.input_type).finish(_ALONE)
        if checked:
            self.evaluation.accept(checked)
        self.__dict__["_update_count"] += 1
        return self._on_device(self._value_of(Result(outcome)))

    def result(self, sync: bool | None = None) -> Result:
        """The values and everything behind them. Every rank must call it, unless ``sync`` is False."""
        result = Result(
            self.evaluation.finish(self._ranks(self.sync_on_compute or self._is_synced if sync is None else sync))
        )
        result.warn()
        return result

    def compute(self) -> Any:
        """The value over every rank's rows since the last ``reset``. Every rank must call it."""
        return self._on_device(self._value_of(self.result()))

    def _value_of(self, result: Result) -> Any:
        raise NotImplementedError

    def _ranks(self, sync: bool) -> Ranks:
        return Ranks.of(self.process_group, self.evaluation.device) if sync else _ALONE

    def _on_device(self, value: Any) -> Any:
        device = home(self.evaluation.device if self.evaluation.device.type != "cpu" else self.device)
        return value if device.type == "cpu" else apply_to_collection(value, Tensor, Tensor.to, device)

    def reset(self) -> None:
        super().reset()
        self.evaluation = self.evaluation.emptied()

    def plot(self, kind: str | None = None, ax: Any = None, **options: Any) -> tuple[Any, Any]:
        """Draw ``result().plot(kind)``, by default the picture behind this metric. Returns the figure and the axes."""
        figure = self.result().plot(kind, ax=ax, **options)
        return figure, figure.axes[0] if ax is None else ax

    @property
    def metric_state(self) -> dict[str, Any]:
        return {STATE_KEY: self.evaluation.stored()}

    def merge_state(self, incoming_state: Mapping[str, Any] | Metric) -> None:
        """Add the rows of another metric with the same options, or of its ``state_dict`` or ``metric_state``."""
        state = incoming_state.metric_state if isinstance(incoming_state, Metric) else incoming_state
        if not isinstance(state, Mapping) or STATE_KEY not in state:
            raise ValueError("There is no state to merge. Pass a metric, or its state_dict() after persistent(True).")
        self.evaluation.merge(state[STATE_KEY])
        self._update_count += 1

    def persistent(self, mode: bool = False) -> None:
        self._stores_state = mode

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        if self._stores_state:
            destination[prefix + STATE_KEY] = self.evaluation.stored()

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        if prefix + STATE_KEY in state_dict:
            loaded = self.evaluation.emptied()
            loaded.merge(state_dict.pop(prefix + STATE_KEY))
            self.evaluation, self._update_count = loaded, 1
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        # A process group means nothing outside this process.
        ours = {"config": self.evaluation.config, "evaluation": self.evaluation.stored(), "process_group": None}
        return super().__getstate__() | ours

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        evaluation = Evaluation(state.pop("config"))
        evaluation.merge(state["evaluation"])
        super().__setstate__(state | {"evaluation": evaluation})
        self._unwrap()

    def __deepcopy__(self, memo: dict[int, Any]) -> "TallyMetric":
        copy = memo[id(self)] = object.__new__(type(self))
        copy.__setstate__(deepcopy(self.__getstate__(), memo) | {"process_group": self.process_group})
        return copy

    def _apply(self, fn: Callable[..., Any], *args: Any, **kwargs: Any) -> torch.nn.Module:
        before = self.device
        super()._apply(fn)
        if self.device != before and self.device.type == "cpu":  # give the accelerator its memory back
            self.evaluation.fold()
            self.evaluation.device = self.device
            self.evaluation.tallies.to(self.device)
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _BOOKKEEPING:
            self.__dict__[name] = value
        else:
            super().__setattr__(name, value)

    def _filter_kwargs(self, **kwargs: Any) -> dict[str, Any]:
        return kwargs and super()._filter_kwargs(**kwargs)

    def _unwrap(self) -> None:
        """Metric stores these on the instance, a cycle that would hold the scores until a full garbage collection."""
        del self.__dict__["update"], self.__dict__["compute"]

    def _wrap_update(self, update: Callable[..., None]) -> Callable[..., None]:
        return update

    def _wrap_compute(self, compute: Callable[..., Any]) -> Callable[..., Any]:
        return compute  # no cache: a rank that answered from it would leave the others waiting

    def _reduce_states(self, incoming_state: dict[str, Any]) -> None:
        raise TypeError(
            "This wrapper copies states that lightning_evalkit does not expose. For a running window, keep one metric "
            "for each step and add them up with merge_state."
        )
