"""Operator launches and host waits on the accelerator's route, counted with CPU tensors, beside torchmetrics'."""

from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import lightning_evalkit as ek
from benchmarks.contenders import torchmetrics_collection
from benchmarks.data import batched, binary, multiclass
from lightning_evalkit.kernels import tensors

# Operators whose output shape or value must reach the host.
_WAITING = {
    "_local_scalar_dense",
    "item",
    "is_nonzero",
    "nonzero",
    "bincount",
    "masked_select",
    "equal",
    "_unique2",
    "unique_consecutive",
}


class _Operators(TorchDispatchMode):
    launches = waits = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        name = op.overloadpacket.__name__
        masked = name == "index" and any(index is not None and index.dtype == torch.bool for index in args[1])
        self.launches += not op.is_view and "empty" not in name
        self.waits += name in _WAITING or masked
        return op(*args, **(kwargs or {}))


class _Transfers(TorchFunctionMode):
    waits = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.waits += getattr(function, "__name__", "") in ("numpy", "tolist")
        return function(*args, **(kwargs or {}))


def _counted(run, times=1):
    with _Transfers() as transfers, _Operators() as operators:
        run()
    return f"{operators.launches / times:.4g}, {(operators.waits + transfers.waits) / times:.3g}"


def cases(device):
    work = {
        "binary, 5,000 batches of 64": (batched(binary(320_000), 64), {"task": "binary"}),
        "100 classes, 500 batches of 64": (
            batched(multiclass(32_000, 100), 64),
            {"task": "multiclass", "num_classes": 100},
        ),
        "1,000 classes, 20 batches of 256": (
            batched(multiclass(5120, 1000), 256),
            {"task": "multiclass", "num_classes": 1000},
        ),
    }
    for name, (batches, options) in work.items():
        row = {"launches, waits": name}
        for library, metric in {
            "ours": ek.Evaluator(**options),
            "torchmetrics": torchmetrics_collection(**options),
        }.items():
            with patch.object(tensors, "HOST_ROUTE", False):
                row[f"{library}: update"] = _counted(
                    lambda m=metric, b=batches: [m.update(*batch) for batch in b], len(batches)
                )
                row[f"{library}: compute"] = _counted(metric.compute)
        yield row
