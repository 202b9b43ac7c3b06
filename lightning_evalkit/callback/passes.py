"""One pass over one loader: its rows without the padding, and what the user must hear about it."""

from typing import Any

from lightning_evalkit.callback.outputs import near_misses, read_outputs
from lightning_evalkit.callback.riders import Riders
from lightning_evalkit.callback.shards import Shard
from lightning_evalkit.combine.ranks import Ranks
from lightning_evalkit.errors import InputError
from lightning_evalkit.metrics.evaluation import Evaluation


class Pass:
    def __init__(self, stage: str, evaluation: Evaluation, shard: Shard, riders: Riders, batches: int | None) -> None:
        self.stage, self.evaluation, self.shard, self.riders, self.batches = stage, evaluation, shard, riders, batches
        self._logits: bool | None = None

    def add(self, outputs: Any) -> None:
        logits, preds, target, extras = read_outputs(outputs, self.stage)
        if logits is not self._logits:
            self._declare(logits)
            self.shard.notes += near_misses(outputs)
        samples = len(target) if getattr(target, "ndim", 1) else 1
        kept = self.shard.kept(samples)
        if kept <= 0:
            return
        if kept < samples:
            preds, target = preds[:kept], target[:kept]
            extras = extras and {key: values if values is None else values[:kept] for key, values in extras.items()}
        self.evaluation.add(preds, target, extras)
        if self.riders.metrics:
            self.riders.update(preds, target, extras)

    def _declare(self, logits: bool) -> None:
        evaluation = self.evaluation
        if self._logits is not None:
            raise InputError("The step returned 'logits' for some batches and 'preds' for others. Keep to one.")
        if logits and evaluation.plan.classifies:
            evaluation.settle("logits")
            if evaluation.plan.input_type != "logits":
                raise InputError(
                    f"The step returned 'logits', but the config has input_type: {evaluation.plan.input_type}. "
                    "Return them as 'preds', or remove input_type."
                )
        self._logits = logits

    def notes(self, ranks: Ranks) -> list[str]:
        """Collective: what any rank found."""
        shard, notes = self.shard, list(self.shard.notes)
        if ranks.size > 1 and self.batches is not None and shard.batches < self.batches:
            notes.append(
                "only some of its batches ran, and limit_*_batches counts them for each rank, so the samples depend "
                "on the number of ranks. For a fixed set, pass a Subset of the data."
            )
        everyone, orders = zip(*ranks.gather((notes, shard.order())), strict=True)
        notes = [note for each in everyone for note in each]
        if len(set(orders)) > 1:
            notes.append(
                "its sampler drew differently on each rank, so samples were repeated and lost. "
                "Give it a generator with the same seed on every rank, or use a Subset."
            )
        return list(dict.fromkeys(notes))
