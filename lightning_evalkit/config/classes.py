"""The classes of a task: their label values, their names, and which are positive."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from lightning_evalkit.errors import ConfigError, listing, suggest


@dataclass(frozen=True)
class Classes:
    """Label values in rising order. A class's index is its place here, and its column in the predictions."""

    labels: Sequence[int]
    given_names: tuple[str, ...] | None = None

    @classmethod
    def parse(cls, classes: Sequence[Any] | Mapping[int, Any] | None, count: int | None) -> "Classes":
        if classes is None:
            if count is None:
                raise ConfigError("is required. Give the number of classes, or name them in `classes`.", "num_classes")
            return cls(range(count))
        if not isinstance(classes, Mapping):
            if any(not isinstance(name, str) and repr(name) != str(label) for label, name in enumerate(classes)):
                raise ConfigError(
                    f"a list names the labels 0, 1, ... in order, so [{listing(classes)}] has two readings. "
                    "Quote names, or map label values to names, as in {1: low, 2: high}.",
                    "classes",
                )
            classes = dict(enumerate(classes))
        labels = sorted(classes)
        names = tuple(str(classes[label]) for label in labels)
        if not names or len(set(names)) < len(names):
            raise ConfigError(f"give each class a name of its own, not [{listing(names)}].", "classes")
        if count not in (None, len(names)):
            raise ConfigError(f"is {count}, but `classes` has {len(names)}. Remove it.", "num_classes")
        unbroken = labels[-1] - labels[0] == len(labels) - 1
        return cls(range(labels[0], labels[-1] + 1) if unbroken else tuple(labels), names)

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return self.given_names or tuple(map(str, self.labels))

    def listed(self, indices: Iterable[int]) -> str:
        """Some classes, for a message. It spells out only the few that are shown, of what may be thousands."""
        return listing(map((self.given_names or self.labels).__getitem__, indices))

    def index(self, written: int | str, key: str) -> int:
        """The index of a class given by label value or by name."""
        if isinstance(written, int):
            if written in self.labels:
                self._refuse_two_readings(written, key)
                return self.labels.index(written)
        elif written in self.names:
            return self.names.index(written)
        else:
            alike = [index for index, name in enumerate(self.names) if name.casefold() == written.strip().casefold()]
            if len(alike) == 1:
                return alike[0]
            if self.given_names:
                raise ConfigError(f"{written!r} is not a class. {suggest(written, self.names)}", key)
        raise ConfigError(
            f"{written!r} is not one of the labels {listing(self.labels)}. Use one, or list yours in `classes`.", key
        )

    def _refuse_two_readings(self, label: int, key: str) -> None:
        if self.given_names and str(label) in self.names and self.names[self.labels.index(label)] != str(label):
            raise ConfigError(f"{label} is one class's label and another's name. Use a name, in quotes.", key)

    def pooled(self, positives: Sequence[int]) -> "Classes":
        """The two sides of several classes against the rest."""
        rest = [index for index in range(len(self)) if index not in positives]
        return Classes(range(2), tuple("+".join(self.names[index] for index in side) for side in (rest, positives)))
