"""Read what a step returned."""

from collections.abc import Mapping
from typing import Any

from lightning_evalkit.errors import InputError

_KEYWORDS = frozenset({"sample_weight", "mask", "group", "ids", "n_relevant"})
_NEAR_MISSES = {"masks": "mask", "groups": "group", "id": "ids"}
_NEAR_MISSES |= dict.fromkeys(["sample_weights", "weight", "weights"], "sample_weight")
STEPS = {"train": "training_step", "val": "validation_step", "test": "test_step"}


def read_outputs(outputs: Any, stage: str) -> tuple[bool, Any, Any, dict[str, Any] | None]:
    """Whether the predictions are declared to be logits; the predictions; the target; and ``update``'s keywords."""
    if type(outputs) is not dict and not isinstance(outputs, Mapping):
        raise _nothing_to_read(stage, "nothing" if outputs is None else f"a {type(outputs).__name__}")
    logits, preds, target, labels = map(outputs.get, ("logits", "preds", "target", "labels"))
    for names, first, second in (("preds and logits", preds, logits), ("target and labels", target, labels)):
        if first is None and second is None:
            raise _nothing_to_read(stage, f"the keys {list(outputs)}")
        if first is not None and second is not None:
            raise InputError(f"{STEPS[stage]} returned both {names}. Return one, or choose with extract=.")
    extras = {key: outputs[key] for key in outputs if key in _KEYWORDS} or None
    return logits is not None, preds if logits is None else logits, labels if target is None else target, extras


def near_misses(outputs: Mapping[str, Any]) -> list[str]:
    """Other keys are the step's own business, but these look as if they were meant for us."""
    return [
        f"the step's {key!r} is not read. If it should apply to the metrics, return it as {meant!r}."
        for key, meant in _NEAR_MISSES.items()
        if key in outputs and meant not in outputs
    ]


def _nothing_to_read(stage: str, found: str) -> InputError:
    loss = '"loss": loss, ' * (stage == "train")
    return InputError(
        f"EvalCallback needs predictions and a target, but {STEPS[stage]} (or extract) returned {found}. End it with\n"
        f'    return {{{loss}"logits": self(x), "target": y}}\n'
        'using "preds" for probabilities, scores or labels; or pass extract=lambda outputs, batch: {...}.'
    )
