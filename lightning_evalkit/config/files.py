"""Read a config file into a plain mapping. No format here can run code."""

import json
import tomllib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from lightning_evalkit.errors import ConfigError
from lightning_evalkit.registry import TASKS

LARGEST_FILE = 16 << 20


def folded(value: Any) -> Any:
    """A keyword as the schema spells it."""
    return value.strip().lower() if isinstance(value, str) else value


def unique_keys(pairs: Iterable[tuple[Any, Any]], spell: Callable[[Any], Any] = folded) -> dict[Any, Any]:
    options: dict[Any, Any] = {}
    for key, value in pairs:
        if spell(key) in options:
            raise ConfigError("is given twice. Keep one.", str(key))
        options[spell(key)] = value
    return options


def _yaml(text: str) -> Any:
    return YAML(typ="safe", pure=True).load(text)


def _json(text: str) -> Any:
    return json.loads(text, object_pairs_hook=lambda pairs: unique_keys(pairs, str))


_PARSERS: dict[str, Callable[[str], Any]] = {".yaml": _yaml, ".yml": _yaml, ".toml": tomllib.loads, ".json": _json}


def read_options(path: Path) -> dict[str, Any]:
    parse = _PARSERS.get(path.suffix.lower())
    if parse is None:
        raise ConfigError(
            f"the first argument is a config file, ending in {', '.join(_PARSERS)}. "
            f"Options go in keywords, as task={path.name if path.name in TASKS else 'binary'!r}."
        )
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise ConfigError(f"is larger than {LARGEST_FILE >> 20} MiB. Check that it is the config file.")
        content = parse(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"{error.strerror}. Check the path, which starts from {Path.cwd()}.") from None
    except UnicodeDecodeError:
        raise ConfigError("is not UTF-8 text. Save it with the UTF-8 encoding.") from None
    except (YAMLError, tomllib.TOMLDecodeError, json.JSONDecodeError) as error:
        raise ConfigError(f"is not valid {path.suffix[1:].upper()}. Correct this: {error}") from None
    if not content:
        raise ConfigError("is empty. Write an option such as `pos_label: 1`, or pass no file for the defaults.")
    if not isinstance(content, dict):
        raise ConfigError("must map options to values, as in `pos_label: 1` (with a space after the colon).")
    options = unique_keys(content.items())
    for key, value in options.items():
        if value is None and key != "average":  # an unfinished `pos_label:` must not pass for the default
            raise ConfigError("has no value. Write one, or remove the line.", str(key))
    return options
