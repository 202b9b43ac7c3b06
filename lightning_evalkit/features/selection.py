"""Chosen columns, as a layer."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from lightning_evalkit.errors import ConfigError, InputError, listing, warn
from lightning_evalkit.features.inputs import as_names, check_count
from lightning_evalkit.inputs.batch import as_tensor

FORMAT_VERSION = 1


def check_rule(k: int | None, threshold: float | None, columns: int) -> None:
    if (k is None) == (threshold is None):
        raise ConfigError("Give either k, the number of columns to keep, or threshold, the score to exceed.")
    if k is not None:
        check_count(k, "k")
        if k > columns:
            raise ConfigError(f"is {k}, but there are {columns} columns. Lower it.", "k")


class Selection(nn.Module):
    """Keeps the ``k`` columns with the highest ``scores``, or those above ``threshold``, in their original order.

    Ties go to the lowest index, and NaN ranks last. ``Selection()`` is a blank for ``load_state_dict`` to fill.

    >>> selection = Selection([0.5, 0.1, 0.9], k=2, names=["age", "id", "dose"])
    >>> selection.names, selection(torch.tensor([[61, 7, 20]])).tolist()
    (('age', 'dose'), [[61, 20]])

    Attributes:
        scores: float64, for every input column.
        input_names: The name of every input column.
    """

    chosen: Tensor

    def __init__(
        self,
        scores: Any = None,
        *,
        k: int | None = None,
        threshold: float | None = None,
        names: Iterable[Any] | None = None,
    ) -> None:
        super().__init__()
        self.scores = as_tensor([] if scores is None else scores, "scores").to("cpu", copy=True).double()
        if self.scores.ndim != 1:
            raise InputError(f"scores has shape {list(self.scores.shape)}. Pass one score for each column.")
        self.input_names = as_names(names, len(self.scores))
        blank = scores is None and k is None and threshold is None
        chosen = self.scores if blank else self._choose(k, threshold)
        self.out_features = int(chosen.sum())
        # A buffer, so that DDP gives every rank the first one's choice; 0 and 1, as weight averaging rounds indices.
        self.register_buffer("chosen", chosen.float())

    def _choose(self, k: int | None, threshold: float | None) -> Tensor:
        check_rule(k, threshold, len(self.scores))
        order = (-self.scores).argsort(stable=True)  # NaN sorts last
        if threshold is not None:
            k = int((self.scores > threshold).sum())
            if not k:
                raise ConfigError(
                    f"no score exceeds {threshold}. The best is {self.scores[order[0]]:.7g}.", "threshold"
                )
        elif k != len(order):
            last, rival = self.scores[order[:k][-1]].item(), self.scores[order[k]].item()
            if math.isnan(last) or last == rival == 0:
                warn(f"Some of the {k} columns scored {last:g}, and were chosen only for their position. Lower k.")
        return torch.zeros_like(self.scores).index_fill_(0, order[:k], 1)

    @property
    def indices(self) -> Tensor:
        """The chosen columns, in rising order."""
        return (self.chosen < 0.5).byte().argsort(stable=True)[: self.out_features]  # nonzero would wait for a device

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the chosen columns."""
        return tuple(self.input_names[index] for index in self.indices.tolist())

    def forward(self, features: Any) -> Tensor:
        """From [..., input columns] to [..., out_features]."""
        features = features if isinstance(features, Tensor) else as_tensor(features, "features")
        if not self.out_features:
            raise InputError("This Selection is blank. Fill it with load_state_dict, or make one with select.")
        if features.shape[-1] != len(self.chosen):
            raise InputError(
                f"The input has {features.shape[-1]} columns, but these were chosen from {len(self.chosen)}. "
                "Pass every column, along the last dimension."
            )
        return features.index_select(-1, self.indices.to(features.device))

    def extra_repr(self) -> str:
        return f"{self.out_features} of {len(self.chosen)}: {listing(self.names)}"

    def get_extra_state(self) -> dict[str, Any]:
        # As a buffer, the scores would be cast with the model.
        return {"format": FORMAT_VERSION, "scores": self.scores.clone(), "names": list(self.input_names)}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        if state["format"] > FORMAT_VERSION:
            raise ValueError(f"The saved Selection has the later format {state['format']}. Upgrade lightning-evalkit.")
        self.scores, self.input_names = state["scores"].to("cpu", copy=True), tuple(state["names"])

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        if (saved := state_dict.get(prefix + "chosen")) is not None:
            self.chosen, self.out_features = self.chosen.new_empty(saved.shape), int((saved >= 0.5).sum())
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
