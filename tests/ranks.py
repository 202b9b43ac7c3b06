"""Real gloo processes, forked from a server that has done the slow imports once."""

import multiprocessing
import os
import pickle
import tempfile
import time
import traceback
import warnings
from pathlib import Path

import torch
import torch.distributed as dist

_PRELOADED = ["lightning_evalkit.callback.callback", "pandas", "pytest", "sklearn.metrics", "torch._dynamo"]


def _rank_main(rank, size, folder, backend, function, args):
    os.environ.update(LOCAL_RANK=str(rank), RANK=str(rank), WORLD_SIZE=str(size), GLOO_SOCKET_IFNAME="lo")
    os.environ["NODE_RANK"] = "0"
    os.chdir(folder)
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    try:
        if backend == "nccl":
            torch.cuda.set_device(rank)
        dist.init_process_group(backend, f"file://{folder}/store", rank=rank, world_size=size)
        outcome = True, function(rank, *args)
        dist.barrier()
    except BaseException:
        outcome = False, traceback.format_exc()
    Path(folder, f"outcome{rank}").write_bytes(pickle.dumps(outcome))
    os._exit(0 if outcome[0] else 1)


class World:
    def __init__(self):
        self.context = multiprocessing.get_context("forkserver")
        self.context.set_forkserver_preload(_PRELOADED)

    def run(self, size, function, *args, backend="gloo", seconds=150):
        """``function(rank, *args)`` on each rank; their results, in order. A hang fails, and its ranks are killed."""
        with tempfile.TemporaryDirectory() as folder:
            processes = [
                self.context.Process(target=_rank_main, args=(rank, size, folder, backend, function, args))
                for rank in range(size)
            ]
            for process in processes:
                process.start()
            deadline = time.monotonic() + seconds
            for process in processes:
                process.join(max(deadline - time.monotonic(), 0))
            for process in processes:
                process.kill()  # deadlocked ranks ignore TERM
            outcomes = [pickle.loads(path.read_bytes()) for path in sorted(Path(folder).glob("outcome*"))]
        failures = [value for succeeded, value in outcomes if not succeeded]
        assert not failures, "\n".join(failures)
        assert len(outcomes) == size, "a rank hung or died"
        return [value for _, value in outcomes]
