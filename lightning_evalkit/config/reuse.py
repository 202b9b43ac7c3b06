"""Equal options share one Config, as checking them takes longer than evaluating a small batch."""

import pickle
from collections.abc import Mapping
from functools import lru_cache
from os import PathLike
from typing import Any

from lightning_evalkit import registry
from lightning_evalkit.config.schema import Config, ConfigSource, options_in


def config_of(source: ConfigSource, options: Mapping[str, Any]) -> Config:
    if isinstance(source, Config) and not options:
        return source
    if isinstance(source, str | PathLike):  # the file may have changed
        return Config(source, **options)
    written = {**options_in(source), **options}
    try:
        # Unlike equality, a pickle tells 1 from True and 1.0. It also holds none of the caller's lists.
        key = pickle.dumps(written)
    except Exception:  # such as a generator
        return Config(written)
    return _checked(key, registry.revision)


@lru_cache(64)
def _checked(pickled_options: bytes, revision: int) -> Config:
    return Config(pickle.loads(pickled_options))
