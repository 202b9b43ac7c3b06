"""True or predicted labels: one class for each row, or a matrix of 0s and 1s."""

from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from lightning_evalkit.errors import ConfigError, InputError, listing
from lightning_evalkit.kernels.threads import spans
from lightning_evalkit.sklearn.arguments import BLOCK, as_array

_WIDEST_TABLE = 1 << 16


class Target:
    def __init__(self, given: Any, name: str) -> None:
        values = as_array(given, name)
        if values.ndim > 2:
            raise InputError(f"{name} has shape {values.shape}. Flatten it, or pass a 0/1 matrix of rows by labels.")
        self.name, self.multilabel = name, values.shape[1:] > (1,)
        self.values = values if self.multilabel else values.reshape(-1)
        self.textual = values.dtype.kind in "OUT"
        if values.dtype.kind == "f":
            self._check_whole()
        elif values.dtype.kind not in "biuU" and not (self.textual and self._all_strings()):
            raise InputError(
                f"{name} has dtype {values.dtype}, and labels of unknown or mixed type. "
                "Give integers or strings, with none missing; convert numbers with astype(int)."
            )
        if self.multilabel and (self.textual or len(self.classes) > 2):
            raise InputError(f"{name} is multiclass-multioutput, which is not supported. Pass one column at a time.")

    def __len__(self) -> int:
        return len(self.values)

    def _check_whole(self) -> None:
        flat = self.values.ravel("K")
        for span in spans(len(flat), BLOCK):
            block = flat[span]
            if not ((np.rint(block) == block) & np.isfinite(block)).all():
                raise InputError(
                    f"{self.name} is continuous, or contains NaN or infinity, but must hold labels. "
                    "If these are scores, threshold them or take the argmax; the order is (y_true, y_pred)."
                )

    def _all_strings(self) -> bool:
        return all(issubclass(kind, str) for kind in set(map(type, self.values.ravel().tolist())))

    @cached_property
    def _range(self) -> range | None:
        """From the lowest label to the highest, if they are numbers close enough to index a table."""
        if self.textual:
            return None
        low, high = int(self.values.min()), int(self.values.max())
        return range(low, high + 1) if high - low < _WIDEST_TABLE and max(-low, high) < 2**62 else None

    def _offsets(self, values: np.ndarray, start: int) -> np.ndarray:
        whole = values.astype(np.int64, copy=False)
        return whole - start if start else whole

    @cached_property
    def classes(self) -> list[Any]:
        """The distinct values, in order."""
        flat, span = self.values.ravel("K"), self._range
        if span is None:
            return sorted(set(flat.tolist())) if self.textual else np.unique(flat).tolist()
        found = np.array(span) if len(span) <= 2 else self._present(flat, span) + span.start
        return found.astype(flat.dtype).tolist()

    def _present(self, flat: np.ndarray, span: range) -> np.ndarray:
        # The first rows usually show every label in the range, and then the others need no reading.
        found = np.bincount(self._offsets(flat[: 64 * len(span)], span.start)).nonzero()[0]
        return found if len(found) == len(span) else np.bincount(self._offsets(flat, span.start)).nonzero()[0]

    def places(self, labels: list[Any]) -> np.ndarray:
        """Each row's place in ``labels``, as int64; ``len(labels)`` if it has none."""
        place, span = {label: index for index, label in enumerate(labels)}, self._range
        if self.textual:
            place = dict.fromkeys(self.classes, len(labels)) | place
            return np.fromiter(map(place.__getitem__, self.values.tolist()), np.int64, len(self))
        places = np.array([place.get(label, len(labels)) for label in self.classes], np.int64)
        classes = np.array(self.classes, self.values.dtype)
        if span is None:
            return places.take(classes.searchsorted(self.values))
        offsets = self._offsets(classes, span.start)
        if (places - offsets == places[0]).all():
            return self._offsets(self.values, span.start - int(places[0]))
        table = np.zeros(len(span), np.int64)
        table[offsets] = places
        return table.take(self._offsets(self.values, span.start))

    def holds(self, label: Any) -> np.ndarray:
        """Where the label is this one."""
        if label not in self.classes:
            return np.zeros(self.values.shape, bool)
        return self.values == np.array(self.classes[self.classes.index(label)], self.values.dtype)

    def flags(self) -> np.ndarray:
        """A multilabel matrix as bools."""
        if not set(self.classes) <= {0, 1}:
            raise InputError(f"{self.name} holds {listing(self.classes)}, not 0 and 1. Pass {self.name} == 1.")
        return self.values.astype(bool, copy=False)

    def named(self, labels: Any) -> list[Any]:
        """The ``labels`` argument, as a list of labels of this kind."""
        given = Target(labels, "labels")
        if given.multilabel or given.textual != self.textual:
            raise ConfigError(f"must be a list of labels like those of {self.name}: {self.classes!r:.80}.", "labels")
        return given.values.tolist()


def check_pos_label(pos_label: Any, classes: list[Any] | None = None) -> None:
    """With ``classes``, it must be one of them, unless only one occurs: then the positive may be the absent one."""
    if not isinstance(pos_label, Real | str | np.bool_):
        raise ConfigError(f"cannot be {pos_label!r}. Give one label: a number, a bool or a string.", "pos_label")
    if classes and len(classes) > 1 and pos_label not in classes:
        raise ConfigError(f"{pos_label!r} is not a valid label. Choose from {classes}.", "pos_label")
