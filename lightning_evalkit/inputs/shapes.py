"""Which dimension holds the classes. Only shapes and dtypes are read here."""

import torch
from torch import Tensor

from lightning_evalkit.config.plan import Plan
from lightning_evalkit.errors import InputError
from lightning_evalkit.inputs.batch import Layout


def alike(preds: Tensor, target: Tensor) -> bool:
    """Whether the shapes are equal but for dimensions of size one after the first."""
    if preds.shape == target.shape:
        return True
    return len(preds) == len(target) and preds.squeeze().shape == target.squeeze().shape


def mismatch(preds: Tensor, target: Tensor, remedy: str) -> InputError:
    return InputError(f"preds of shape {list(preds.shape)} do not fit a target of shape {list(target.shape)}. {remedy}")


def check_holds_labels(values: Tensor, name: str, labels: list[int | None]) -> None:
    if values.is_floating_point():
        exact = 2 / torch.finfo(values.dtype).eps
        for label in labels:
            if label is not None and abs(label) > exact:
                raise InputError(f"{name} is {values.dtype}, which cannot hold the label {label}. Keep it integer.")


def classification_layout(plan: Plan, preds: Tensor, target: Tensor, settled: int | None) -> Layout:
    classes = len(plan.given)
    extremes: list[int | None] = [] if plan.task == "multilabel" else [plan.given.labels[0], plan.given.labels[-1]]
    check_holds_labels(target, "target", [*extremes, plan.config.ignore_index])
    if plan.input_type == "labels":
        check_holds_labels(preds, "preds", extremes)

    if plan.task == "multilabel":
        dims = [dim for dim in _candidates(plan, preds) if preds.shape == target.shape and preds.shape[dim] == classes]
        if not dims:
            raise mismatch(preds, target, f"Multilabel needs both as [N, {classes}, ...], the target of 0s and 1s.")
        dim = _choose(dims, preds, settled)
        return Layout(dim, dim)

    if (plan.task == "binary" or plan.input_type == "labels") and alike(preds, target):
        one_hot = preds.ndim == 2 and preds.shape[1] == classes
        if one_hot and plan.task == "binary":
            raise mismatch(
                preds,
                target,
                "The target may be one-hot: pass target.argmax(1). If each cell is a row of its own, flatten both; "
                "if the columns are two labels, set `task: multilabel`.",
            )
        if one_hot and torch.bool in (preds.dtype, target.dtype):
            raise mismatch(preds, target, "These look one-hot: pass argmax(1) of both.")
        return Layout()

    def rest(dim: int, kept: tuple[int, ...]) -> tuple[int, ...]:
        return (*preds.shape[:dim], *kept, *preds.shape[dim + 1 :])

    dims = [
        dim
        for dim in _candidates(plan, preds)
        if preds.shape[dim] == classes and target.shape in (rest(dim, ()), rest(dim, (1,)))
    ]
    if not dims or plan.input_type == "labels":
        raise mismatch(preds, target, _remedy(plan, preds, target))
    return Layout(_choose(dims, preds, settled))


def given_class_dim(plan: Plan, preds: Tensor) -> int | None:
    given = plan.config.class_dim
    if given is not None and (not -preds.ndim <= given < preds.ndim or given % preds.ndim == 0):
        raise InputError(f"class_dim is {given}, but preds has shape {list(preds.shape)}, with the samples first.")
    return given and given % preds.ndim


def _candidates(plan: Plan, preds: Tensor) -> list[int]:
    if given := given_class_dim(plan, preds):
        return [given]
    return sorted({1, preds.ndim - 1}) if preds.ndim > 1 else []


def _choose(dims: list[int], preds: Tensor, settled: int | None) -> int:
    if len(dims) == 1 or preds.shape[1] == 1:
        return dims[0]
    if settled is None:
        raise InputError(
            f"In preds of shape {list(preds.shape)} the classes could be dimension 1 or the last. "
            "Set class_dim to 1 or -1."
        )
    return settled % preds.ndim


def _remedy(plan: Plan, preds: Tensor, target: Tensor) -> str:
    classes = len(plan.given)
    if target.ndim > preds.ndim and target.shape[-1] > 1:
        return "The order is (preds, target). If the target is one-hot, pass target.argmax(-1)."
    if len(preds) != len(target):
        return "Both need one entry for each sample, in dimension 0."
    if plan.input_type == "labels":
        return "Integer preds are labels, one for each target. If they are scores, set `input_type: scores`."
    if preds.shape == target.shape and preds.ndim > 1:
        return "If the target is one-hot, pass target.argmax(1); if several classes can hold, set `task: multilabel`."
    if alike(preds, target):
        return f"Pass {classes} scores for each row. If these are predicted labels, set `input_type: labels`."
    if plan.task == "binary":
        return f"A binary task takes 1 or {classes} scores for each row. For more set `task: multiclass`."
    return f"Each row needs {classes} scores, in dimension 1 or the last. Check num_classes and class_dim."
