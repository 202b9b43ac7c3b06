"""scikit-learn's metrics, taking tensors, which its older releases refuse."""

import torch
from sklearn import metrics


def _plain(value):
    return value.numpy() if isinstance(value, torch.Tensor) else value


def __getattr__(name):
    function = getattr(metrics, name)
    if name.startswith("_") or not callable(function):
        return function
    return lambda *args, **options: function(*map(_plain, args), **{key: _plain(v) for key, v in options.items()})
