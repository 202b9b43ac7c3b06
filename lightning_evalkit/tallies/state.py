"""All the tallies of one evaluation on one process, and the plain form in which they are stored."""

from typing import Any

import torch

from lightning_evalkit.config.plan import Plan, difference
from lightning_evalkit.errors import warn
from lightning_evalkit.inputs.batch import Rows
from lightning_evalkit.inputs.values import Faults
from lightning_evalkit.kernels.tensors import CPU
from lightning_evalkit.tallies.chunks import Chunks
from lightning_evalkit.tallies.mistakes import strongest
from lightning_evalkit.tallies.scores import Scores
from lightning_evalkit.tallies.sums import NO_KEYS, Sums

FORMAT_VERSION = 1


def check_format(stored: Any) -> None:
    version = stored.get("format") if isinstance(stored, dict) else None
    if not isinstance(version, int):
        raise ValueError("This is not state that lightning_evalkit saved. Pass what state_dict() gave.")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"The saved state has format {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade lightning-evalkit."
        )


def dropped_message(plan: Plan) -> str:
    return (
        f"The kept scores passed max_memory ({plan.config.max_memory:,} bytes) and were dropped, so the metrics that "
        "need them are NaN. Set `bins` to rank in constant memory, take them out of `metrics`, or raise `max_memory`."
    )


class Tallies:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.device = CPU
        self.flags: set[str] = set()  # weighted, nested, dropped: each holds for the whole if it does for any part
        self.width: int | None = None  # columns of preds, where the config does not fix them
        self.units = 0  # ids handed out to samples so far, to tell their rows apart
        self.faults = Faults()
        self.sums = Sums()
        self.group_sums = Sums(NO_KEYS)
        self.scores = Scores(plan)
        self.kept = Chunks()  # whole rows, for what cannot be summarised on the way
        self.mistakes: Rows = {}
        self.group_names: dict[int, str] = {}
        self.id_names: dict[int, str] = {}

    def keep_rows(self, rows: Rows) -> None:
        if "dropped" not in self.flags:
            self.kept.append(
                {name: values.clone(memory_format=torch.contiguous_format) for name, values in rows.items()}
            )
            self._watch_memory()

    def keep_scores(self, chunk: Rows) -> None:
        if "dropped" not in self.flags:
            self.scores.add(chunk)
            self._watch_memory()

    def keep_mistakes(self, candidates: Rows) -> None:
        self.mistakes = strongest(
            [part for part in (self.mistakes, candidates) if part], self.plan.config.keep_mistakes or 0
        )

    def forget_ids(self) -> None:
        """Drop the text of ids that no kept row has."""
        if self.id_names and not self.kept:
            kept = self.mistakes["ids"].flatten().tolist() if self.mistakes else []
            self.id_names = {code: self.id_names[code] for code in kept if code in self.id_names}

    def _watch_memory(self) -> None:
        if "dropped" in self.flags or self.kept.nbytes + self.scores.nbytes > self.plan.config.max_memory:
            self.scores, self.kept = Scores(self.plan), Chunks()
            if "dropped" not in self.flags:
                self.flags.add("dropped")
                warn(dropped_message(self.plan))

    def to(self, device: torch.device) -> None:
        if device != self.device:
            self.device, self.sums, self.group_sums = device, self.sums.to(device), self.group_sums.to(device)
            if device.type == "cpu":
                for chunks in (self.kept, self.scores.chunks):
                    chunks.to_host()

    def stored(self) -> dict[str, Any]:
        """A copy that holds only CPU tensors and plain containers."""

        def copied(tensors: Rows) -> Rows:
            return {name: values.to("cpu", copy=True) for name, values in tensors.items()}

        return {
            "format": FORMAT_VERSION,
            "settings": self.plan.settings,
            "input_type": self.plan.input_type,
            "flags": sorted(self.flags),
            "width": self.width,
            "units": self.units,
            "faults": copied(self.faults.witnesses),
            "sums": copied(self.sums.values),
            "group_keys": self.group_sums.to(CPU).keys,
            "group_sums": copied(self.group_sums.values),
            "scores": [copied(chunk) for chunk in self.scores.chunks.read()],
            "histograms": copied(self.scores.histograms),
            "kept": [copied(chunk) for chunk in self.kept.read()],
            "mistakes": copied(self.mistakes),
            "group_names": dict(self.group_names),
            "id_names": dict(self.id_names),
        }

    def check_fits(self, stored: Any) -> None:
        check_format(stored)
        learned = {"input_type": self.plan.input_type, "width": self.width}
        known = [key for key, value in learned.items() if value and stored[key]]
        unlike = difference(
            {**self.plan.settings, **{key: learned[key] for key in known}},
            {**stored["settings"], **{key: stored[key] for key in known}},
        )
        if unlike:
            raise ValueError(f"This metric and the incoming state differ in {unlike}. Build both from one config.")

    def merge(self, stored: dict[str, Any]) -> None:
        self.flags.update(stored["flags"])
        self.width = self.width or stored["width"]
        for kind, witness in stored["faults"].items():
            self.faults.add(kind, witness)
        self.sums.merge(Sums(None, stored["sums"]).to(self.device))
        self.group_sums.merge(Sums(stored["group_keys"], stored["group_sums"]).to(self.device))
        self.scores.merge(stored["histograms"], stored["scores"])
        for chunk in stored["kept"]:
            self.kept.append(chunk | {"unit": chunk["unit"] + self.units} if "unit" in chunk else chunk)
        self.units += stored["units"]
        if stored["mistakes"]:
            self.keep_mistakes(stored["mistakes"])
        self.group_names |= stored["group_names"]
        self.id_names |= stored["id_names"]
        self._watch_memory()
