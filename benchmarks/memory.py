"""Peak resident size of an exact or binned AUROC, each in a process of its own. Linux only."""

import multiprocessing
import re
import time
from pathlib import Path

import torch

import lightning_evalkit as ek

BATCH = 100_000
WORK = [
    ("float32", 10**7, torch.float32, {}),
    ("float32", 10**8, torch.float32, {}),
    ("bfloat16", 10**8, torch.bfloat16, {}),
    ("bfloat16", 10**9, torch.bfloat16, {}),
    ("float32, 4,096 bins", 10**8, torch.float32, {"bins": 4096}),
]


def _resident(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def _run(name, rows, dtype, options):
    generator = torch.Generator().manual_seed(0)
    target, noise = torch.rand(BATCH, generator=generator) < 0.3, torch.empty(BATCH)
    evaluator, seconds = ek.Evaluator(input_type="logits", **options), 0.0
    ek.evaluate(noise.normal_().to(dtype), target, evaluator.config)  # loads code and starts threads
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _resident("VmRSS")
    for _ in range(rows // BATCH):
        logits = noise.normal_(generator=generator).add_(target).to(dtype)
        start = time.perf_counter()
        evaluator.update(logits, target)
        seconds += time.perf_counter() - start
    updated, start = _resident("VmRSS") - before, time.perf_counter()
    evaluator.compute()
    seconds, peak = seconds + time.perf_counter() - start, _resident("VmHWM") - before
    state = evaluator.evaluation.tallies.scores.nbytes
    return {
        "scores": name,
        "rows": f"{rows:.0e}",
        "state, MB": f"{state / 1e6:.3g}",
        "resident after updates, MB": f"{updated / 1e6:.0f}",
        "peak in compute, MB": f"{peak / 1e6:.0f}",
        "peak / state": f"{peak / state:.1f}" if state > 10**7 else "",
        "seconds": f"{seconds:.3g}",
    }


def cases(device):
    for work in WORK:
        # The fastest of three: a virtual machine can take seconds to hand over memory that it has never used.
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            yield min((pool.apply(_run, work) for _ in range(3)), key=lambda row: float(row["seconds"]))
