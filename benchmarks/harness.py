"""Times contenders side by side, checks that their values agree, and prints one table."""

import gc
import statistics
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch

Run = Callable[[], object]

_BUDGET_SECONDS = 1.5


@dataclass
class Case:
    """Each run does the whole job and returns numbers, which must agree with ours to ``tolerance``."""

    name: str
    ours: Run
    peers: dict[str, Run] = field(default_factory=dict)
    target: float | None = None  # times the fastest peer
    floor: Run | None = None
    tolerance: float | None = 1e-4  # None where the values are not comparable, such as two bootstraps
    baseline: Run | None = None  # work that all the contenders share, whose time is taken off each


def _timed(run: Run) -> tuple[float, object]:
    gc.collect()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    start = time.perf_counter()
    value = run()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start, value


def _numbers(value: object) -> np.ndarray:
    if isinstance(value, list | tuple):
        return np.concatenate([_numbers(part) for part in value])
    return np.ravel(value.double().cpu() if isinstance(value, torch.Tensor) else value).astype(float)


def measure(case: Case) -> dict[str, str]:
    """Medians of at least three runs, and up to 21 of a short one, with the contenders taking turns."""
    runs, times, values = {}, {}, {}
    gc.freeze()  # or each collection would walk every imported module, and empty the caches
    everything = {"ours": case.ours, "floor": case.floor, "baseline": case.baseline, **case.peers}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name, run in everything.items():
            try:
                if run:
                    seconds, values[name] = _timed(run)
                    runs[name], times[name] = run, [seconds] if seconds > _BUDGET_SECONDS else []  # else a warm-up
            except ImportError as error:
                if name not in case.peers:
                    raise
                print(f"skipping {name}: {error}")
        for _ in range(21):
            for name, run in runs.items():
                if len(times[name]) < 3 or sum(times[name]) < _BUDGET_SECONDS:
                    times[name].append(_timed(run)[0])
    medians = {name: statistics.median(each) for name, each in times.items()}
    shared = medians.get("baseline", 0)
    peers = {name: medians[name] - shared for name in case.peers if name in medians}
    for name in peers if case.tolerance is not None else ():
        ours, theirs = _numbers(values["ours"]), _numbers(values[name])
        np.testing.assert_allclose(ours, theirs, case.tolerance, case.tolerance, err_msg=f"{case.name}: {name}")
    seconds = medians["ours"] - shared
    ratio = min(peers.values()) / seconds if peers else None
    return {
        "work": case.name,
        "ours, ms": _ms(seconds),
        "floor, ms": _ms(medians["floor"]) if case.floor else "",
        "peers, ms": ", ".join(f"{name} {_ms(each)}" for name, each in peers.items()),
        "ratio": f"{ratio:.1f}x" if ratio else "",
        "target": f"{case.target:g}x" + (" missed" if ratio and ratio < case.target else "") if case.target else "",
    }


def _ms(seconds: float) -> str:
    return f"{1000 * seconds:,.0f}" if seconds >= 0.1 else f"{1000 * seconds:.3g}"
