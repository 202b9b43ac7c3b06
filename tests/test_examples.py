"""The examples, run as a user would."""

import os
import re
import runpy
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"
CLEAN = {name: value for name, value in os.environ.items() if not name.startswith(("MASTER_", "PL_"))}


def outputs(folder, *commands):
    """Runs the commands side by side. Their processes are killed as groups, since deadlocked ranks ignore TERM."""
    options = {"cwd": folder, "env": CLEAN | {"GLOO_SOCKET_IFNAME": "lo"}, "text": True, "start_new_session": True}
    runs = [
        subprocess.Popen(
            [sys.executable, *map(str, command)], stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options
        )
        for command in commands
    ]
    try:
        printed = [run.communicate(timeout=200) for run in runs]
    finally:
        for run in runs:
            if run.returncode is None:
                os.killpg(run.pid, signal.SIGKILL)
    for run, (_, errors) in zip(runs, printed, strict=True):
        assert run.returncode == 0, errors
        assert "EvalWarning" not in errors
    return [text for text, _ in printed]


def report(text):
    return text[text.index("binary, ") :]


def test_the_demo_gives_the_same_report_on_1_2_and_3_processes(tmp_path):
    command = [EXAMPLES / "train.py", "--config", ROOT / "configs/zero_positive.yaml"]
    (trained,) = outputs(tmp_path, [*command, "--epochs", "2", "--devices", "2"])
    assert len(re.findall(r"val/precision .* val/recall .* val/f1 .* val/auroc", trained)) == 2
    assert "113 rows, positive class: 0" in trained
    checkpoint = re.search(r"Test report for (.*)", trained)[1]
    for devices in (1, 3):
        (tested,) = outputs(tmp_path, [*command, "--checkpoint", checkpoint, "--devices", devices])
        assert report(tested) == report(trained)


def run_here(script, *arguments):
    sys.argv[:] = [script, *arguments]
    runpy.run_path(str(EXAMPLES / script), run_name="__main__")


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr(sys, "argv", [])
    monkeypatch.setattr(os, "environ", dict(CLEAN))
    monkeypatch.setattr("torch.set_num_threads", lambda count: None)


def test_the_torch_loop_alone_and_on_two_torchrun_nodes(here, tmp_path, capsys):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    torchrun = ["-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    nodes = [
        [*torchrun, f"--node-rank={node}", f"--nproc-per-node={node + 1}", EXAMPLES / "torch_loop.py"]
        for node in (0, 1)
    ]
    run_here("torch_loop.py")
    assert report(outputs(tmp_path, *nodes)[0]) == report(capsys.readouterr().out)


def test_screening_on_two_processes(tmp_path):
    (text,) = outputs(tmp_path, [EXAMPLES / "screening.py", 2])
    assert all(part in report(text) for part in ("113 rows", "95% interval", "worst group", "Mistake(id="))
    assert len(list(tmp_path.glob("runs/screening/*/plots/test-*.png"))) == 3


PRINTS = {
    "digits.py": "most confused",
    "verification.py": "tar@0.1%",
    "two_heads.py": "multilabel, ",
    "regression.py": "pearson",
    "embeddings.py": "silhouette",
    "sklearn_functions.py": "precision",
    "rare_events.py": "Without the weights",
    "tokens.py": "micro average",
    "feature_selection.py": "worst",
}


@pytest.mark.filterwarnings("ignore:val/.* is 0/0")  # in the first epoch
@pytest.mark.parametrize("script", PRINTS)
def test_other_examples(script, here, capsys):
    run_here(script)
    printed = capsys.readouterr().out
    assert printed
    assert PRINTS[script] in printed


def test_the_cli_project(here, tmp_path):
    run_here("cli.py", "fit", "--config", str(EXAMPLES / "cli.yaml"))
    assert list(tmp_path.glob("runs/lightning_logs/*/checkpoints/*.ckpt"))
