"""The exceptions and the warning that the package raises."""

import warnings
from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType


class ConfigError(ValueError):
    """An option is unknown, has a wrong value, or contradicts another."""

    def __init__(self, message: str, key: str | None = None) -> None:
        super().__init__(f"{key}: {message}" if key else message)
        self.key = key


class InputError(ValueError):
    """A batch has a wrong shape, dtype or value."""


class NotTallied(KeyError, ValueError):
    """A Result was asked for something that its evaluation did not keep."""

    __str__ = ValueError.__str__


class EvalWarning(UserWarning):
    """A value is undefined, or may not cover the rows that you meant it to."""


def warn(message: str) -> None:
    warnings.warn(message, EvalWarning, stacklevel=3)


def suggest(name: object, known: Iterable[str], closeness: float = 0.7) -> str:
    """The remedy for an unknown name: the nearest known one, or all of them."""
    known = list(known)
    nearest = get_close_matches(str(name), known, n=1, cutoff=closeness)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from {listing(known, most=60)}."


def listing(items: Iterable[object], most: int = 8) -> str:
    items = list(items)
    return ", ".join(map(str, items[:most])) + (f" and {len(items) - most} more" if len(items) > most else "")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the extra that installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module.partition('.')[0]}, from the {extra!r} extra of lightning-evalkit: "
            f"install it again with [{extra}] after the path or URL that you installed it from."
        ) from error
